"""A compiled kernel's parameters and variables, with the names and types of the C source."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from kaio_nb.errors import CompileError
from kaio_nb.frontends.cuda_c.annotation import shared_declaration
from kaio_nb.frontends.cuda_c.build import Build, KernelSource
from kaio_nb.frontends.cuda_c.probes import CType
from kaio_nb.frontends.protocol import Parameter
from kaio_nb.frontends.ptx.context import Context
from kaio_nb.frontends.ptx.definition import Input, distinct, storage_parameters
from kaio_nb.frontends.ptx.names import plain_name
from kaio_nb.frontends.ptx.regions import Declared
from kaio_nb.frontends.ptx.syntax import Variable
from kaio_nb.frontends.ptx.translation import Translation
from kaio_nb.source import Span

_MAX_ELEMENTS = 64


class Entry:
    """With `open_types`, which are yet to be deduced, there are only the parameters."""

    def __init__(
        self, build: Build, source: KernelSource, expression: str, open_types: frozenset[str]
    ) -> None:
        self.inputs = list(_inputs(build, source, expression, open_types))
        self.translation: Translation | None = None
        self.declared: dict[Variable, Declared] = {}
        self.storage: list[Parameter] = []
        if not open_types:
            context = Context(build.program, files=build.selection.sources, fallback=source.span)
            routine = build.program.routines[build.symbols[expression]]
            self.translation = Translation(context, routine)
            self.declared = {v: _declared(build, source, v) for v in self.translation.variables}
            self.storage = storage_parameters(self.translation, self.declared)
        self.parameters = distinct((*(input.parameter for input in self.inputs), *self.storage))


def _declared(build: Build, source: KernelSource, variable: Variable) -> Declared:
    name = plain_name(variable.name)
    if variable.space == "shared":
        return shared_declaration(
            name, source.declaration, build.selection.kept, build.outside.used
        )
    return Declared(build.variable_types().get(name, CType(None)).dtype)


def _inputs(
    build: Build, source: KernelSource, expression: str, open_types: frozenset[str]
) -> Iterator[Input]:
    types, params = build.parameter_types(expression), source.declaration.params
    for position, type in enumerate(types):
        name, span, is_open = f"arg{position}", source.span, False
        if len(params) == len(types):  # they differ where a macro stands for several
            param = params[position]
            name, span = param.name or name, source.unit.span(param.start, len(param.name))
            is_open = not open_types.isdisjoint(param.words)
        members = build.member_types(expression, position)
        parts = {f"{name}_{m}": found for m, found in members.items()} or {name: (type, 0)}
        for part, (part_type, offset) in parts.items():
            for input in _flattened(part, part_type, position, offset, span):
                yield _opened(input) if is_open and not members else input


def _opened(input: Input) -> Input:
    parameter = replace(input.parameter, dtype=None)
    if parameter.kind != "array":
        parameter = replace(parameter, kind="any")
    return replace(input, parameter=parameter)


def _flattened(name: str, type: CType, position: int, offset: int, span: Span) -> Iterator[Input]:
    """A vector such as a float3 is one parameter for each of its numbers."""
    if type.is_pointer:
        # Text comes as either kind of byte.
        dtype = None if type.is_plain_char else type.dtype
        parameter = Parameter(name, span, "array", dtype, flat=True)
        yield Input(parameter, position, offset, 8, read_only=type.is_const)
        return
    if type.dtype is None or type.count > _MAX_ELEMENTS:
        hint = "pass a pointer to it, or a struct of only numbers and pointers"
        raise CompileError(f"{name} has a type that cannot be passed by value", span, hint)
    for lane in range(type.count):
        suffix = f"_{lane}" if type.is_array else f"_{'xyzw'[lane]}" if type.count > 1 else ""
        parameter = Parameter(name + suffix, span, "scalar", type.dtype)
        yield Input(parameter, position, offset + lane * type.dtype.size, type.dtype.size)

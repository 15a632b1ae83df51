"""A __global__ function as a kernel."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio_nb import ir
from kaio_nb.frontends.cuda_c.annotation import annotated
from kaio_nb.frontends.cuda_c.as_written import read_as_written
from kaio_nb.frontends.cuda_c.build import Build, Cell, Instance, KernelSource
from kaio_nb.frontends.cuda_c.entry import AsDeclared, Entry, example
from kaio_nb.frontends.cuda_c.listing import listing
from kaio_nb.frontends.cuda_c.outside import C_TYPES, Outside
from kaio_nb.frontends.protocol import (
    NULL,
    ArgumentType,
    ArrayType,
    Lowered,
    Parameter,
    ScalarType,
    Specialisation,
    TupleType,
)
from kaio_nb.frontends.ptx.definition import POINTEES, Input, read_kernel
from kaio_nb.frontends.ptx.names import plain_name
from kaio_nb.frontends.ptx.variables import VariableValues
from kaio_nb.support.errors import CompileError, LaunchError

_CLOCK = "only on an NVIDIA GPU is this the time: other backends count the thread's instructions"


class CudaKernel:
    """`name` has the template's arguments where the user gave them. Else they come by name from
    the notebook, and a type that is not there is that of the array or number passed for it."""

    block = None

    def __init__(self, name: str, cell: Cell, source: KernelSource) -> None:
        self.name = name
        self.span = source.span
        self._cell = cell
        self._source = source
        self._is_open = source.declaration.template is not None and "<" not in name
        self._entries: dict[Build, Entry] = {}

    def parameters(self, constants: Mapping[str, object]) -> tuple[Parameter, ...]:
        _, entry = self._instance(constants, self._arguments(Outside(self._cell.scope, constants)))
        return entry.parameters

    def variables(self) -> dict[str, NDArray[Any]]:
        """The initial values of the `__constant__` and `__device__` variables that it uses."""
        if self._is_open:
            return {}
        return {
            name: np.frombuffer(v.data.ljust(v.size or 0, b"\0"), (declared.dtype or v.type).numpy)
            for v, declared in self._instance({}, {})[1].declared.items()
            if v.space in ("const", "global") and v.data is not None
            if (name := plain_name(v.name)).isidentifier()
        }

    def lower(self, specialisation: Specialisation, constants: Mapping[str, object]) -> Lowered:
        outside, types = Outside(self._cell.scope, constants), specialisation.arguments
        given = self._arguments(outside)
        inputs = self._instance(constants, given)[1].inputs
        arguments = {n: text or self._deduce(n, inputs, types) for n, text in given.items()}
        build, entry = self._instance(constants, arguments)
        if len(types) == len(entry.parameters) - 1 and entry.parameters[-1].name == POINTEES:
            types += (NULL,)  # it was not known before the template's types were
        if len(types) != len(entry.parameters):
            hint = f'give the types, as in entry="{example(self._source)}"'
            raise CompileError(
                f"the parameters of {self.name} depend on its types", self.span, hint
            )
        inputs, types = entry.with_settings(tuple(map(_agreed, entry.parameters, types)))
        assert entry.translation is not None
        set_to, scope = (AsDeclared(v, build, self.span) for v in (constants, self._cell.scope))
        values = VariableValues(
            entry.translation, entry.declared, set_to, scope, build.unset_variables
        )
        read = read_kernel(
            self._source.name.rpartition(":")[2],
            entry.translation,
            inputs,
            entry.storage,
            replace(specialisation, arguments=types),
            values,
        )

        def is_current() -> bool:
            return (
                outside.is_current(constants)
                and build.is_current(constants)
                and values.is_current()
            )

        used = {**build.outside.used, **outside.used, **values.used}
        function = annotated(read.function)
        clocks = (
            s for s in ir.walk(function.body) if isinstance(s, ir.Intrinsic) and s.name == "clock"
        )
        warnings = (*build.warnings(self._source), *((s.span, _CLOCK) for s in islice(clocks, 1)))
        as_written = partial(
            read_as_written, function.name, build, entry, inputs, types, values.declared
        )
        read = replace(read, function=function, constants=used, is_current=is_current)
        lines = partial(listing, build, entry.translation.entry.name, self.span)
        native = read.native and replace(read.native, image=build.image, lines=lines)
        read = replace(read, as_written=as_written, for_debugger=partial(as_written, True))
        return replace(read, native=native, warnings=warnings)

    def _arguments(self, outside: Outside) -> dict[str, str | None]:
        """The template's arguments. None is to be deduced."""
        declaration = self._source.declaration
        arguments: dict[str, str | None] = {}
        for param in declaration.template or () if self._is_open else ():
            text = outside.text(param.name, in_scope=not param.default)
            is_type = param.words[0] in ("class", "typename")
            is_passed = is_type and any(param.name in p.words for p in declaration.params)
            if is_passed and param.name not in outside.constants:
                outside.used.pop(param.name, None)
                text = None
            if text is not None or is_passed:
                arguments[param.name] = text
            elif param.default:
                arguments[param.name] = re.sub(
                    r"\w+", lambda w: arguments.get(w[0]) or w[0], param.default
                )
            else:
                raise CompileError(
                    f"nothing gives a value to the template parameter {param.name}",
                    self._source.unit.span(param.start, len(param.name)),
                    f"define {param.name} in the notebook, pass {param.name}=... to %%kernel, or "
                    f"name the entry in full, as in '{example(self._source)}'",
                )
        return arguments

    def _deduce(self, name: str, inputs: Sequence[Input], types: Sequence[ArgumentType]) -> str:
        """An array decides before a number does."""
        params, pairs = self._source.declaration.params, zip(inputs, types, strict=False)
        passed = [
            t
            for i, t in pairs
            if t != NULL and any(name in p.words for p in params[i.position :][:1])
        ]
        for type in sorted(passed, key=lambda type: not isinstance(type, ArrayType)):
            if isinstance(type, TupleType) and type.complex:
                type = type.items[0]
            if isinstance(type, ScalarType) and type.plain:
                return "float" if type.dtype.is_float else "int"
            if isinstance(type, (ArrayType, ScalarType)):
                return C_TYPES[type.dtype]
        raise CompileError(f"the type {name} cannot be worked out from the arguments", self.span)

    def _instance(
        self, constants: Mapping[str, object], arguments: Mapping[str, str | None]
    ) -> tuple[Build, Entry]:
        open_types = frozenset(name for name, text in arguments.items() if text is None)
        expression, instance = self.name, None
        if self._is_open:
            expression += f"<{', '.join(text or 'float' for text in arguments.values())}>"
        if self._source.declaration.template is not None:
            instance = Instance(self._source.name, expression, compiled=not open_types)
        build = self._cell.build(constants, instance)
        if build not in self._entries:
            if self._source.name not in build.kernels:
                raise CompileError(f"with these constants there is no {self.name}", self.span)
            source = build.kernels[self._source.name]
            self._entries = {b: e for b, e in self._entries.items() if b in self._cell.builds}
            self._entries[build] = Entry(build, source, expression, open_types)
        return build, self._entries[build]


def _agreed(parameter: Parameter, type: ArgumentType) -> ArgumentType:
    """Only an argument of a deduced type has not yet been checked against its parameter."""
    if type == NULL or parameter.kind == "const":
        return type
    if parameter.complex and parameter.dtype is not None:
        return TupleType((ScalarType(parameter.dtype),) * 2, complex=True)
    if not isinstance(type, (ArrayType, ScalarType)):
        raise LaunchError(f"{parameter.name} must be a number", parameter.span)
    if parameter.dtype is None or type.dtype is parameter.dtype:
        return type
    if isinstance(type, ScalarType):
        return ScalarType(parameter.dtype)
    raise LaunchError(
        f"an earlier argument makes {parameter.name} {parameter.dtype}, but it is {type.dtype}",
        parameter.span,
        f"give it the same dtype as that argument, which is {parameter.dtype.numpy_name}",
    )

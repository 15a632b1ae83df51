"""A `@triton.jit` function as a kernel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from triton.runtime import JITFunction

from kaio_nb import ir
from kaio_nb.frontends.protocol import (
    NO_DEFAULT,
    ArgumentType,
    ArrayType,
    ConstValue,
    Lowered,
    Parameter,
    ScalarType,
    Specialisation,
    TupleType,
)
from kaio_nb.frontends.ptx.definition import Input, read_kernel, storage_parameters
from kaio_nb.frontends.ptx.translation import Translation
from kaio_nb.frontends.ptx.variables import VariableValues
from kaio_nb.frontends.triton import places
from kaio_nb.frontends.triton.compiler import Compiler, Variant
from kaio_nb.frontends.triton.replicas import without_spare_loads
from kaio_nb.support.errors import CompileError

# The parameter that takes the `Variant`. It depends on the values of the other arguments, and as a
# constant it is part of every key that a launch is cached under. No name of the user's is like it.
VARIANT = "Triton assumes"
_OPTIONS = {"num_warps": 4, "num_stages": 3}
_NUMBERS = {
    **{f"{k}{8 * size}": ir.integer(size, k == "i") for k in "iu" for size in (1, 2, 4, 8)},
    "i1": ir.U8,
    "u1": ir.U8,
    "fp16": ir.F16,
    "bf16": ir.BF16,
    "fp32": ir.F32,
    "fp64": ir.F64,
}


class TritonFunction:
    """A `Definition`. Its block and its shared memory are those of the `Variant`."""

    block = None

    def __init__(self, jit: Any) -> None:
        self.jit, self.name, self.span = jit, jit.__name__, places.span_of(jit)
        if not isinstance(jit, JITFunction):
            raise CompileError(
                f"{self.name} cannot be compiled, since TRITON_INTERPRET is set",
                self.span,
                "restart without that variable, or run the cell without %%kernel",
            )
        self.compiler = Compiler(jit, self.span)
        options = {**_OPTIONS, VARIANT: None}
        self._parameters = (
            *(
                Parameter(p.name, self.span, "const", default=default)
                if p.is_constexpr
                else Parameter(p.name, self.span, flat=True, default=default)
                for p in jit.params
                for default in [p.default if p.has_default else NO_DEFAULT]
            ),
            *(
                Parameter(name, self.span, "const", default=default)
                for name, default in options.items()
                if name not in jit.arg_names
            ),
        )

    def parameters(self, constants: Mapping[str, object]) -> tuple[Parameter, ...]:
        return self._parameters

    def lower(self, specialisation: Specialisation, constants: Mapping[str, object]) -> Lowered:
        last = specialisation.arguments[-1]
        if not (isinstance(last, ConstValue) and isinstance(variant := last.value, Variant)):
            raise CompileError(
                "a Triton kernel is launched as in Triton, with kernel[grid](...)",
                self.span,
                "define it in a %%kernel cell, or call kaio_nb.emulate.install() first",
            )
        signature = variant.compiled.src.signature
        pairs = zip(self._parameters, specialisation.arguments, strict=True)
        passed = [
            (replace(parameter, name=name), part)
            for parameter, type in pairs
            for name, part in _passed(parameter.name, type, signature.get(parameter.name))
        ]
        inputs = [
            Input(parameter, at, 0, type.dtype.size if isinstance(type, ScalarType) else 8)
            for at, (parameter, type) in enumerate(passed)
        ]
        pointers = [(at, 0) for at, (_, type) in enumerate(passed) if isinstance(type, ArrayType)]
        translation = Translation(variant.context, variant.context.program.entries[0], pointers)
        if storage_parameters(translation, {}):
            raise CompileError(
                "kaio_nb cannot run a Triton kernel that loads its pointers from an array",
                self.span,
                "pass one array, and load offsets into it",
            )
        types = replace(specialisation, arguments=tuple(type for _, type in passed))
        values = VariableValues(translation, {}, {}, {})
        read = read_kernel(self.name, translation, inputs, (), types, values)
        function = without_spare_loads(read.function, variant.shape[0])
        return replace(
            read,
            function=replace(function, block=translation.entry.block),
            native=read.native and replace(read.native, lines=lambda _: variant.lines("ptx")),
        )


def _passed(name: str, type: ArgumentType, stated: Any) -> Iterator[tuple[str, ArgumentType]]:
    """The entry's parameters for one argument, given the type that Triton has `stated` for it."""
    if stated in (None, "constexpr"):
        return
    if isinstance(type, TupleType):
        for item in zip(type.names(name), type.items, stated, strict=True):
            yield from _passed(*item)
    else:
        yield name, type if isinstance(type, ArrayType) else ScalarType(_NUMBERS[stated])

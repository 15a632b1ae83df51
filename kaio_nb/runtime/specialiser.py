"""A parsed kernel, and its IR for each set of argument types that it has been given."""

from __future__ import annotations

import itertools
import math
import re
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kaio_nb import backends, codegen, ir
from kaio_nb.codegen.listing import Listing
from kaio_nb.frontends.protocol import (
    ArgumentType,
    ArrayType,
    ConstValue,
    Definition,
    Lowered,
    Module,
    Parameter,
    ScalarType,
    Specialisation,
    TupleType,
)
from kaio_nb.frontends.text import normalised, spelling
from kaio_nb.runtime import arguments, shape, variants
from kaio_nb.runtime.compiled import Compiled
from kaio_nb.runtime.placement import place
from kaio_nb.runtime.variants import Variant
from kaio_nb.support import profiler
from kaio_nb.support.bounded_cache import BoundedCache
from kaio_nb.support.errors import CompileError, Dim3, LaunchError
from kaio_nb.support.source import Source

_MAX_SPECIALISATIONS = 256


class Specialiser:
    """One that `is_library` is not the user's: no cell shows it or changes its helpers.

    `last_types` are those of the latest launch that was planned.
    """

    def __init__(
        self,
        module: Module,
        definition: Definition,
        constants: Mapping[str, object],
        is_library: bool = False,
    ) -> None:
        self.module, self.definition, self.constants = module, definition, dict(constants)
        self.name = self.__name__ = definition.name
        self.__doc__ = getattr(definition, "doc", None) or self.__doc__
        self.is_library = is_library
        self.last_types: tuple[ArgumentType, ...] = ()
        self._compiled: BoundedCache[Specialisation, Compiled] = BoundedCache(_MAX_SPECIALISATIONS)
        self._variants: BoundedCache[Hashable, Specialiser] = BoundedCache(_MAX_SPECIALISATIONS)
        self._origin: tuple[Specialiser, Variant] | None = None

    def spread(self, arguments: Mapping[str, object]) -> tuple[Specialiser, dict[str, object]]:
        """The kernel and its arguments, with a parameter for each array that was in a tuple."""
        adapters = {p.name: p.adapt for p in self.parameters if p.adapt and p.kind == "any"}
        arguments = {n: adapters[n](v) if n in adapters else v for n, v in arguments.items()}
        if not any(isinstance(value, (tuple, np.void)) for value in arguments.values()):
            return self, {**arguments}
        trees, leaves = variants.spread(self.parameters, arguments)
        return self._variant(Variant(self.definition, trees)) if any(trees) else self, leaves

    def with_scratch(self, scratch: tuple[Parameter, ...]) -> Specialiser:
        return self._variant(Variant(self.definition, (None,) * len(self.parameters), scratch))

    def varied_as(self, other: Specialiser) -> Specialiser:
        """With the parameters that planning gave another kernel of the same source."""
        if other._origin is None:
            return self
        kernel = self.varied_as(other._origin[0])
        return kernel._variant(replace(other._origin[1], definition=kernel.definition))

    def _variant(self, definition: Variant) -> Specialiser:
        key = definition.trees, len(definition.scratch)
        if (kernel := self._variants.get(key)) is None:
            kernel = self._variants[key] = type(self)(self.module, definition, {}, self.is_library)
            kernel.constants, kernel._origin = self.constants, (self, definition)
        return kernel

    def note_launch(self, types: tuple[ArgumentType, ...]) -> None:
        self.last_types = types
        if self._origin:
            kernel, variant = self._origin
            kernel.note_launch(variant.gathered(types))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.definition.parameters(self.constants)

    def match(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        span = self.definition.span
        return arguments.match(self.name, span, self.parameters, self.constants, args, kwargs)

    def set_constants(self, constants: Mapping[str, object]) -> None:
        self.constants = self.constants | respelt(
            constants, self.module.source, self.module.language
        )
        self.forget()

    def forget(self) -> None:
        """Drop all that was compiled."""
        self._compiled.clear()
        self._variants.clear()

    def specialise(self, specialisation: Specialisation) -> Compiled:
        compiled = self._compiled.get(specialisation)
        if compiled is None or not compiled.lowered.is_current():
            if compiled is not None:
                self.forget()
            start = time.perf_counter()
            with profiler.span("compile", f"lower {self.name}"):
                lowered = self._lower(specialisation)
            compiled = Compiled(lowered, time.perf_counter() - start)
            self._compiled[specialisation] = compiled
        return compiled

    def compiled_types(self) -> list[tuple[ArgumentType, ...]]:
        found = [specialisation.arguments for specialisation in self._compiled]
        for kernel in self._variants.values():
            assert kernel._origin is not None
            found += map(kernel._origin[1].gathered, kernel.compiled_types())
        return found

    def _lower(self, specialisation: Specialisation) -> Lowered:
        lowered = self.definition.lower(specialisation, self.constants)
        arguments = enumerate(zip(self.parameters, specialisation.arguments, strict=True))
        compiled_in = tuple(
            (at, p.name, repr(a.value)) for at, (p, a) in arguments if isinstance(a, ConstValue)
        )
        lowered = replace(lowered, function=replace(lowered.function, compiled_in=compiled_in))
        return replace(lowered, is_current=lambda: True) if self.is_library else lowered

    def listing(
        self,
        target: str = "ptx",
        arch: str | None = None,
        examples: Mapping[str, object] | None = None,
        block: Any = None,
        checked: bool = True,
        types: tuple[ArgumentType, ...] | None = None,
    ) -> Listing:
        """Code for launches of any size. `examples` may cover only some of the parameters."""
        write, passes_target = codegen.writer(target)[1], codegen.target_at(target, arch)
        try:
            types = self.argument_types(examples or {}) if types is None else types
        except TypesNeeded:
            if examples or not self.last_types:
                raise
            types = self.last_types
        compiled = self.specialise(Specialisation(types, passes_target.warp_size))
        if compiled.lowered.unreadable and (listing := compiled.native_listing(target, arch, None)):
            return listing
        block = self.definition.block if block is None else shape.dims(block, "block")
        if block is not None:
            self.check_block(block, compiled.lowered)
        return write(compiled.for_any_launch(passes_target, block, checked), arch)

    def check_block(self, block: Dim3, lowered: Lowered) -> None:
        """Refuse what CUDA's driver would: the code may count on the block that it declares."""
        declared, span = self.definition.block, self.definition.span
        if self.module.language == "ptx" and declared not in (None, block):
            raise LaunchError(
                f"{self.name} is written for block {shape.show(declared or block)}, as its "
                f"`.reqntid` says, and cannot run with block {shape.show(block)}",
                span,
                "leave the block out, and the one in the PTX is used",
            )
        if lowered.max_threads is not None and math.prod(block) > lowered.max_threads:
            bound = ".maxntid" if self.module.language == "ptx" else "__launch_bounds__"
            raise LaunchError(
                f"block {shape.show(block)} has {math.prod(block)} threads, and the `{bound}` of "
                f"{self.name} allows {lowered.max_threads}",
                span,
                "use a smaller block and a larger grid",
            )

    def argument_types(self, examples: Mapping[str, object]) -> tuple[ArgumentType, ...]:
        """Each parameter's type, from its example if it has one and else from its declaration."""
        kernel, examples = self.spread(examples)
        if kernel is not self and kernel._origin:
            return kernel._origin[1].gathered(kernel.argument_types(examples))
        parameters = self.parameters
        given = arguments.presets(parameters, self.constants)
        # A listing shows what the kernel does with an array that may be left out.
        optional = {p.name for p in parameters if p.default is None and p.dtype and p.flat}
        given = {name: given[name] for name in given if name not in optional} | {**examples}
        converted = {
            p.name: arguments.convert(p, given[p.name]) for p in parameters if p.name in given
        }
        _, types = place(parameters, converted, backends.get("sim"))
        groups = itertools.count(len({t.group for t in types.values() if isinstance(t, ArrayType)}))
        return tuple(types.get(p.name) or self._declared_type(p, groups) for p in parameters)

    def _declared_type(self, parameter: Parameter, groups: Iterator[int]) -> ArgumentType:
        kind, dtype, ndim = parameter.kind, parameter.dtype, 1 if parameter.flat else parameter.ndim
        if kind in ("int", "float"):
            return ScalarType(ir.I64 if kind == "int" else ir.F64, plain=True)
        if kind == "scalar" and dtype is not None:
            part = ScalarType(dtype)
            return TupleType((part, part), complex=True) if parameter.complex else part
        if kind == "array" and dtype is not None and ndim is not None:
            ndim += parameter.complex
            unit = ndim - 1 if ndim else None
            return ArrayType(dtype, ndim, unit, next(groups), complex=parameter.complex)
        names = ", ".join(p.name for p in self.parameters)
        raise TypesNeeded(
            f"the {'value' if kind == 'const' else 'type'} of {parameter.name} is not known",
            parameter.span,
            f'pass example arguments, as in {self.name}.emit("ptx", {names})',
        )


class TypesNeeded(CompileError):
    """A listing was asked of a kernel that specialises on arguments that it has not been given."""


def respelt(constants: Mapping[str, object], source: Source, language: str) -> dict[str, object]:
    """Python normalises names, in a kernel and in its caller. The other languages do not."""
    if language == "python" or source.text.isascii():
        return {normalised(name): value for name, value in constants.items()}
    words = dict.fromkeys(re.findall(r"\w+", source.text))
    return {spelling(name, words): value for name, value in constants.items()}

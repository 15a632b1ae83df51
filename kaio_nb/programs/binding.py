"""Makes a kernel of PTX and what a launch's parameters point to.

A parameter is a pointer if its value is an address of ours. Each allocation becomes one array,
however many parameters point into it, so that they still compare and subtract as they should.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kaio_nb import ir
from kaio_nb.frontends.cuda_c.annotation import annotated
from kaio_nb.frontends.protocol import ArrayType, Lowered, Parameter, Specialisation, array_param
from kaio_nb.frontends.ptx.definition import POINTEES, require_narrow_warps, storage_parameters
from kaio_nb.frontends.ptx.heap import HEAP
from kaio_nb.frontends.ptx.inlining import GRID_BARRIER
from kaio_nb.frontends.ptx.names import plain_name
from kaio_nb.frontends.ptx.regions import Declared, Extents
from kaio_nb.frontends.ptx.syntax import Variable
from kaio_nb.frontends.ptx.textures import Texture
from kaio_nb.frontends.ptx.translation import (
    MAX_CONSTANT_BYTES,
    Argument,
    EntryArguments,
    Inside,
    Null,
    Translation,
)
from kaio_nb.programs.device_code import DeviceKernel
from kaio_nb.programs.memory import MARGIN
from kaio_nb.programs.tolerance import tolerant

EXTENTS = "pointees_extents"


class Into(NamedTuple):
    """A pointer into the named array: to its start, or else to a multiple of `step` bytes."""

    array: str
    step: int


class Sampled(NamedTuple):
    """A texture or a surface, with the settings of a `Texture`."""

    filter: str = "point"
    address: str = "clamp"
    normalized: bool = False


# What a piece of the parameters holds. None is a number.
Role = Into | Sampled | Null | None


class Shape:
    """A kernel whose pieces have these `roles`. `variables` are those that need an allocation.

    The host has `registered` some. If the program `has_heap`, any pointer may lead into that.
    """

    def __init__(
        self,
        kernel: DeviceKernel,
        roles: Sequence[Role],
        registered: Collection[str],
        has_heap: bool,
    ) -> None:
        self.kernel, self.roles = kernel, roles
        pointers = [
            p for p, role in zip(kernel.pieces, roles, strict=True) if isinstance(role, Into)
        ]
        places = [(piece.position, piece.offset) for piece in pointers]
        t = Translation(kernel.context, kernel.entry, places, has_heap)
        if not has_heap and HEAP in t.changed_or_escaping:
            t = Translation(kernel.context, kernel.entry, places, keeps_heap=True)
        self.translation = t
        private = [v for v in t.variables if v.name == GRID_BARRIER and v.name not in registered]
        self.variables = [
            v for v in t.variables if v.name in registered or (v not in private and _lasts(v, t))
        ]
        if not kernel.is_library:  # the optimiser drops the store of a value that was never set
            dropped = kernel.module.named_as_written(kernel.symbol) - {v.name for v in t.variables}
            self.variables += [kernel.module.variable(s) for s in registered if s in dropped]
        is_given = any(isinstance(role, Into) and role.array == ir.HEAP for role in roles)
        self.uses_heap = t.uses_heap or is_given or (t.keeps_heap and t.follows_pointers)
        t.mutable_variables = private = private + [HEAP] * self.uses_heap
        storage = [p for p in storage_parameters(t, {}) if p.name != POINTEES]
        self.barrier = next((p.name for p in storage if p.is_grid_barrier), "")
        self.storage = [
            replace(p, is_grid_barrier=False, is_scratch=p.is_grid_barrier or not t.keeps_heap)
            for p in storage
        ]
        t.mutable_variables = [*self.variables, *private]
        self.types: dict[str, list[ir.Scalar]] = {}
        for piece, role in zip(kernel.pieces, roles, strict=True):
            if isinstance(role, Into) and role.array != ir.HEAP:
                type = piece.declared.of if piece.declared and piece.declared.is_pointer else None
                if type is None or type.size == 1:
                    type = t.commonest_types.get((piece.position, piece.offset), type or ir.U8)
                self.types.setdefault(role.array, []).append(type)
        taken = {piece.name for piece in kernel.pieces} | {p.name for p in self.storage}
        self.variable_names: list[str] = []
        for variable in self.variables:
            name = plain_name(variable.name)
            while name in taken:
                name = f"::{name}"
            self.variable_names.append(name)
            taken.add(name)


def _lasts(v: Variable, t: Translation) -> bool:
    """Whether it may change or be pointed to. Any other is compiled into the kernel."""
    is_static = v.name.startswith("_ZZ")  # in a function, which other kernels may call too
    is_large = (v.size or 0) > MAX_CONSTANT_BYTES
    return bool(v.links and not v.is_literal) or (
        v.space == "global" and (is_static or is_large or v in t.changed_or_escaping)
    )


def offset_name(piece: str) -> str:
    return f"{piece}_offset"


class BoundKernel:
    """A `Definition`. `aliases` has the variables that a parameter points into, with its array.

    If it follows pointers, they lead into an arena of `extents` allocations. A tolerant one goes
    on after the faults that a GPU would not notice, in all but the `strict` arrays.
    """

    block = None

    def __init__(
        self, shape: Shape, aliases: Mapping[str, str], extents: int, strict: frozenset[str] | None
    ) -> None:
        self.name, self.span = shape.kernel.name, shape.kernel.span
        self._shape, self._aliases, self._extents, self._strict = shape, aliases, extents, strict
        arrays = [*shape.types, *(name for name in shape.variable_names if name not in aliases)]
        arrays += [POINTEES, EXTENTS] * bool(extents)
        parameters = [Parameter(name, self.span, "array", flat=True) for name in arrays]
        for piece, role in zip(shape.kernel.pieces, shape.roles, strict=True):
            if role is None:
                parameters.append(Parameter(piece.name, self.span, "scalar", piece.type))
            elif isinstance(role, Sampled):
                parameters.append(Parameter(piece.name, self.span, "array"))
            elif isinstance(role, Into) and role.step:
                parameters.append(Parameter(offset_name(piece.name), self.span, "scalar", ir.I64))
        self._parameters = (*parameters, *shape.storage)

    def parameters(self, constants: Mapping[str, object]) -> tuple[Parameter, ...]:
        return self._parameters

    def lower(self, specialisation: Specialisation, constants: Mapping[str, object]) -> Lowered:
        translation = self._shape.translation
        require_narrow_warps(specialisation, translation)
        function = self._read(translation, {}, specialisation)
        function = function if self._strict is None else tolerant(function, self._strict)
        if self._shape.kernel.is_library:
            return Lowered(function)
        read = partial(self._as_written, specialisation)
        return Lowered(function, as_written=partial(read, False), for_debugger=partial(read, True))

    def _as_written(self, specialisation: Specialisation, for_debugger: bool) -> ir.Function:
        kernel = self._shape.kernel
        code, symbol = kernel.module.as_written(kernel.symbol, for_debugger)
        translation, declared = code.kernel(symbol, self._shape.translation, {})
        return self._read(translation, declared, specialisation, for_debugger)

    def _source_types(
        self, stored: Mapping[Variable, str], declared: Mapping[Variable, Declared]
    ) -> dict[str, ir.SourceType | None]:
        """Those of variables, and of allocations whose structs hold several types of number."""
        kernel = self._shape.kernel
        found = {name: declared.get(v, Declared()).source_type for v, name in stored.items()}
        parameters = kernel.module.parameters(kernel.symbol)
        for piece, role in zip(kernel.pieces, self._shape.roles, strict=True):
            if isinstance(role, Into) and not role.step and piece.declared:
                pointee = (parameter := parameters[piece.position]).pointee
                if parameter.type.is_pointer and pointee.members and not parameter.type.of:
                    found.setdefault(role.array, ir.SourceType(0, pointee))
        return found

    def _read(
        self,
        translation: Translation,
        declared: Mapping[Variable, Declared],
        types: Specialisation,
        for_debugger: bool = False,
    ) -> ir.Function:
        shape = self._shape
        bound = EntryArguments(arguments=[{} for _ in translation.params], declared=declared)
        bound.setup.span = self.span
        names = [*shape.variable_names, *(p.name for p in shape.storage)]
        stored = dict(zip(translation.mutable_variables, names, strict=True))
        unseen = {EXTENTS, *(name for v, name in stored.items() if v.space == "const")}
        as_declared = self._source_types(stored, declared) if for_debugger else {}
        arrays: dict[str, ir.ArrayParam] = {}
        numbers: dict[str, ir.Temp] = {}
        for parameter, type in zip(self._parameters, types.arguments, strict=True):
            name = parameter.name
            if isinstance(type, ArrayType):
                array = array_param(name, type, self.span)
                buffer = replace(
                    array.buffer, internal=name in unseen, source_type=as_declared.get(name)
                )
                bound.params.append(arrays.setdefault(name, replace(array, buffer=buffer)))
            else:
                assert parameter.dtype is not None
                numbers[name] = ir.Temp(parameter.dtype, name)
                bound.params.append(ir.ScalarParam(name, numbers[name]))
        bound.arrays = {v: arrays[self._aliases.get(name, name)] for v, name in stored.items()}
        if self._extents:
            bound.pointees = arrays[POINTEES]
            bound.extents = Extents(arrays[EXTENTS].buffer, self._extents, MARGIN)
        for piece, role in zip(shape.kernel.pieces, shape.roles, strict=True):
            argument: Argument
            if isinstance(role, Into):
                argument = arrays[role.array]
                if role.step:
                    steps = numbers[offset_name(piece.name)]
                    argument = Inside(argument, bound.setup.op("mul", steps, role.step))
            elif isinstance(role, Sampled):
                argument = Texture(arrays[piece.name], *role)
            else:
                argument = role or numbers[piece.name]
            bound.arguments[piece.position][piece.offset] = argument
        return annotated(translation.function(self.name, bound, for_debugger))

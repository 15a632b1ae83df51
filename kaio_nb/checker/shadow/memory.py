"""What both instrumented kernels need: shadow arrays, private copies, and a bound on loops."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from kaio_nb import ir
from kaio_nb.analysis.dependence import storage
from kaio_nb.analysis.induction import trip_count
from kaio_nb.backends.protocol import Backend, Launch, Memory, Pointer, Program
from kaio_nb.checker.detector import Site
from kaio_nb.passes.lowering.status import Record
from kaio_nb.passes.rewriting import rewritten

_ALIGNMENT = 16
_SHORT_ITERATIONS = 64
TOO_LONG = ("a thread runs for too long to be checked",)


class TooLarge(Exception):
    """The shadows would pass their budget."""


@dataclass(frozen=True)
class Shadow:
    """A tag for every `grain` bytes of `of`. Buffers that overlap share one `key`."""

    of: ir.Buffer
    key: Hashable
    grain: int
    buffer: ir.Buffer


class Shadows:
    """Arrays of tags that mirror the buffers of some `sites`. They become kernel parameters."""

    def __init__(self, function: ir.Function, sites: Iterable[Site], tag: ir.Scalar, wide: bool):
        self._function, self._tag, self._wide = function, tag, wide
        self._grains: dict[Hashable, int] = {}
        for access in (site.access for site in sites):
            grain, place = min(access.type.size, tag.size * access.unit), storage(access.buffer)
            grain = min(grain, access.buffer.dtype.size)
            self._grains[place] = min(grain, self._grains.get(place, grain))
        groups = (p.buffer.group for p in function.params if isinstance(p, ir.ArrayParam))
        self._first_group = max(groups, default=0) + 1
        self._groups: dict[Hashable, int] = {}
        self._shadows: dict[tuple[ir.Buffer, int], Shadow] = {}

    def new_buffer(self, name: str, type: ir.Scalar, key: Hashable) -> ir.Buffer:
        group = self._groups.setdefault(key, self._first_group + len(self._groups))
        return ir.Buffer(name, "global", type, group=group, wide=self._wide)

    def tags(self, out: ir.Builder, access: ir.Access, layer: int = 0) -> Iterator[ir.Access]:
        """The tags of the bytes that an access touches. They have its bounds checks."""
        of, size = access.buffer, self._tag.size
        key, grain = (storage(of), layer), self._grains[storage(of)]
        if (of, layer) not in self._shadows:
            buffer = self.new_buffer(f"shadow{len(self._shadows)}", self._tag, key)
            self._shadows[of, layer] = Shadow(of, key, grain, buffer)
        offset, axes, unit = access.offset, access.axes, min(access.unit, grain)
        if (scale := access.unit // unit) > 1:
            offset = out.op("mul", offset, scale)
            axes = tuple(replace(axis, stride=out.op("mul", axis.stride, scale)) for axis in axes)
        for byte in range(0, access.type.size, grain):
            start = out.op("add", offset, byte // unit) if byte else offset
            buffer = self._shadows[of, layer].buffer
            yield ir.Access(buffer, self._tag, size * unit // grain, start, axes)

    @property
    def all(self) -> list[Shadow]:
        return list(self._shadows.values())

    @property
    def params(self) -> list[ir.Param]:
        return [ir.ArrayParam(s.buffer.name, s.buffer, (), ()) for s in self.all]

    def allocate(self, backend: Backend, launch: Launch, most_tags: float) -> list[Pointer]:
        """Zeros, for each of `params`."""
        given = dict(zip(self._function.layout(), launch.values, strict=True))
        sizes, starts = {}, []
        for shadow in self._shadows.values():
            if isinstance(pointer := given.get(shadow.of), Pointer):
                lead = pointer.memory.address % _ALIGNMENT
                start, nbytes = lead + pointer.offset, lead + pointer.memory.nbytes
            else:
                start, nbytes = 0, shadow.of.nbytes or launch.shared_bytes
            sizes[shadow.key] = -(-nbytes // shadow.grain)
            starts.append((shadow.key, start // shadow.grain * self._tag.size))
        if sum(sizes.values()) > most_tags:
            raise TooLarge
        memory = {key: zeros(backend, count * self._tag.size) for key, count in sizes.items()}
        return [Pointer(memory[key], start) for key, start in starts]

    def find(self, name: str) -> tuple[int, int] | None:
        """Where that array's first shadow is in `params`, and its grain."""
        shadows = enumerate(self.all)
        return next(((at, s.grain) for at, s in shadows if s.of.name == name), None)


def is_wide(launch: Launch, tag: ir.Scalar) -> bool:
    """Whether a shadow's offsets may not fit an i32."""
    sizes = (v.memory.nbytes + _ALIGNMENT for v in launch.values if isinstance(v, Pointer))
    return max(sizes, default=0) * tag.size >= 2**31


def zeros(backend: Backend, nbytes: int) -> Memory:
    if backend.on_host:  # pages that nothing touches then cost nothing
        owner = np.zeros(nbytes // 8 + 1, np.uint64)
        return Memory(owner.ctypes.data, nbytes, owner)
    memory = backend.allocate(nbytes)
    backend.fill(memory, 0)
    return memory


def with_copies(
    backend: Backend, function: ir.Function, launch: Launch, written: Collection[Hashable]
) -> Launch:
    """The launch on copies of the `written` storage."""
    values, copies = list(launch.values), dict[Memory, Memory]()
    for at, (name, value) in enumerate(zip(function.layout(), values, strict=True)):
        if isinstance(name, ir.Buffer) and isinstance(value, Pointer) and storage(name) in written:
            memory, lead = value.memory, value.memory.address % _ALIGNMENT
            if memory not in copies:
                copies[memory] = backend.allocate(lead + memory.nbytes)
                copies[memory].may_be_unset = memory.may_be_unset
                backend.copy(copies[memory], lead, memory, 0, memory.nbytes)
            values[at] = Pointer(copies[memory], lead + value.offset)
    return replace(launch, values=values)


def run(
    backend: Backend, program: Program, launch: Launch, *more: Pointer | ir.Number
) -> Record | None:
    """Launch with further values, and give the fault, if any."""
    outcome = program.launch(replace(launch, values=[*launch.values, *more])) or backend.wait()
    return outcome.fault if outcome else None


def block_number(out: ir.Builder) -> ir.Operand:
    """The block's number in the grid, x fastest, as a u32."""
    number = out.op("block_idx.z")
    for axis in "yx":
        row = out.op("mul", number, out.op(f"grid_dim.{axis}"))
        number = out.op("add", row, out.op(f"block_idx.{axis}"))
    return out.cast(number, ir.U32)


def with_fuel(function: ir.Function, fixed: ir.Const | None = None) -> ir.Function:
    """A thread faults with `TOO_LONG` after as many loop iterations as an i32 says: the `fixed`
    one, or else a new last parameter."""
    limit, fuel = fixed or ir.Temp(ir.I32), ir.Slot(ir.I32)

    def change(s: ir.Statement) -> ir.Body | None:
        if not isinstance(s, (ir.Loop, ir.For)) or trip_count(s, math.inf) <= _SHORT_ITERATIONS:
            return None
        out = ir.Builder(s.span)
        out.write(fuel, left := out.op("sub", out.read(fuel), 1))
        out.emit(ir.Check("assertion", out.op("ge", left, 0), TOO_LONG, s.span))
        return (replace(s, body=out.body() + rewritten(s.body, change)),)

    body = (ir.Write(fuel, limit, ir.Builder().span), *rewritten(function.body, change))
    if isinstance(limit, ir.Const):
        return replace(function, body=body)
    return replace(function, params=(*function.params, ir.ScalarParam("fuel", limit)), body=body)

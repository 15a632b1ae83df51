"""Deals a block's threads into groups of lanes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from kaio_nb import ir
from kaio_nb.analysis.affine import access_spreads
from kaio_nb.analysis.control_flow import has_warp_op
from kaio_nb.analysis.dependence import MEMORY, Dependence
from kaio_nb.analysis.induction import iteration_strides, trip_count
from kaio_nb.analysis.uniformity import analyse
from kaio_nb.codegen.llvm.arithmetic import Arithmetic
from kaio_nb.codegen.llvm.machine import Machine
from kaio_nb.codegen.llvm.values import Affine, Value, number
from kaio_nb.passes.rewriting import rewritten
from kaio_nb.support.errors import Dim3

Row = tuple[Value, Value]  # z and y

_SCATTERED_COST = 6  # of an access that is not contiguous, beside 1 for one that is
_LOOP_WEIGHT = 8
_ROW_LANES = 16  # a group has more only where they divide a row
_WIDE_VARIABLES = 16
_LIST_STEP_BYTES = 32
_LIGHT_WORK = 16  # statements for each access
_CACHE_WAYS = 8  # rows that stay in the first-level cache together, whatever their stride
_SHORT_LOOP = 16  # iterations


@dataclass(frozen=True)
class Group:
    """`present` says which lanes hold a thread."""

    number: Value
    thread: Value
    present: Value
    positions: dict[str, Value]


@dataclass(frozen=True)
class Grouping:
    """A group lies within one row of the block, unless it is a warp that has to be `flat`.

    `axis` is the user's axis that has changed places with x, in `block` and in the positions.
    """

    block: Dim3
    width: int
    flat: bool
    axis: int = 0

    @staticmethod
    def choose(function: ir.Function, block: Dim3, machine: Machine) -> Grouping:
        if has_warp_op(function.body):
            return Grouping(block, 32, flat=block[0] % 32 != 0 and block[1:] != (1, 1))
        if _walks_own_lists(function):
            return Grouping(block, 1, flat=False)
        width = min(machine.width, _ROW_LANES)
        if max(block) < 4 and block[1:] != (1, 1):
            return Grouping(block, width, flat=True)
        body = function.body
        axis = _lane_axis(body, block, width)
        far = [(a, depth) for a, depth, spread in access_spreads(body) if spread.far >> axis & 1]
        if any(depth and access.buffer.space == "global" for access, depth in far):
            # A loop that goes along a row for each thread keeps a cache line in use for each lane.
            width = min(width, _CACHE_WAYS) if _is_light(body) else width
        elif not far and block[axis] % machine.width == 0 and _suits_wide_groups(body):
            width = machine.width
        width = min(width, 1 << (block[axis] - 1).bit_length())
        return Grouping(_swapped(block, axis), width, flat=False, axis=axis)

    def transposed(self, function: ir.Function) -> ir.Function:
        """The function with the lanes along x."""
        x, other = "thread_idx.x", f"thread_idx.{'xyz'[self.axis]}"
        names = {x: other, other: x}

        def exchanged(s: ir.Statement) -> ir.Body | None:
            if isinstance(s, ir.Op) and s.name in names:
                return (replace(s, name=names[s.name]),)
            return None

        body = rewritten(function.body, exchanged) if self.axis else function.body
        return replace(function, block=self.block, body=body)

    @property
    def shape(self) -> Dim3:
        """The threads along each axis that groups are dealt from."""
        return (math.prod(self.block), 1, 1) if self.flat else self.block

    @property
    def counts(self) -> Dim3:
        x, y, z = self.shape
        return -(-x // self.width), y, z

    def as_warps(self, function: ir.Function) -> ir.Function:
        """The function as uniformity analysis should see it, with a warp for each group."""
        _, y, z = self.block
        block = self.block if self.flat else (self.counts[0] * self.width, y, z)
        return replace(function, block=block, warp_size=self.width)

    @contextmanager
    def rows(self, op: Arithmetic) -> Iterator[Row]:
        _, ny, nz = self.counts
        with _counter(op, nz) as z, _counter(op, ny) as y:
            yield z, y

    @contextmanager
    def each(
        self, op: Arithmetic, only: Row | None = None, last: Value | None = None
    ) -> Iterator[Group]:
        """The loops over a block's groups, or over those of one row.

        Groups may be left out if all their threads have an x above `last`.
        """
        nx, (bx, by, _) = self.counts[0], self.shape
        times = nx if last is None or self.flat else self._reaching(op, last)
        with nullcontext(only) if only else self.rows(op) as (z, y), _counter(op, times) as column:
            x = op("add", op("mul", column, self.width), Affine(ir.I32, "", 0, 1))
            row = op("add", op("mul", z, by), y)
            thread: Value = number(ir.I32, 0)
            sizes, indices = _swapped(self.shape, self.axis), _swapped((0, 1, 2), self.axis)
            for size, index in zip(sizes[::-1], indices[::-1], strict=True):
                thread = op("add", op("mul", thread, size), (x, y, z)[index])
            present = op("lt", x, bx) if bx % self.width else number(ir.BOOL, True)
            place: list[Value] = [x, y, z]
            if self.flat:
                bx, by, _ = self.block
                rows = op("quot", x, bx)
                place = [op("rem", x, bx), op("rem", rows, by), op("quot", rows, by)]
            positions = {f"thread_idx.{axis}": v for axis, v in zip("xyz", place, strict=True)}
            positions["lane_id"] = op("and", thread, 31)
            yield Group(op("add", op("mul", row, nx), column), thread, present, positions)

    def _reaching(self, op: Arithmetic, x: Value) -> int | str:
        """The groups of a row, up to the one that holds `x`."""
        if x.known is not None:
            return max(0, min(int(x.known), self.block[0] - 1)) // self.width + 1
        inside = op.cast(op("max", op("min", x, self.block[0] - 1), 0), ir.I32)
        return op.lanes.scalar(op("add", op("shr", inside, self.width.bit_length() - 1), 1))


@contextmanager
def _counter(op: Arithmetic, times: int | str) -> Iterator[Value]:
    with op.lanes.code.count(times, "group") if times != 1 else nullcontext("") as index:
        yield Affine(ir.I32, index)


def _lane_axis(body: ir.Body, block: Dim3, width: int) -> int:
    """A kernel that indexes rows with x and columns with y, as many do, is contiguous along y."""
    if block[1:] == (1, 1):
        return 0
    costs = [1, 1, 1]
    for _, depth, spread in access_spreads(body):
        for axis in range(3):
            is_scattered = spread.scattered >> axis & 1
            costs[axis] += _LOOP_WEIGHT**depth * (_SCATTERED_COST if is_scattered else 1)
    return min(range(3), key=lambda axis: costs[axis] / min(block[axis], width))


def _suits_wide_groups(body: ir.Body) -> bool:
    """Variables need registers, and a flat index is slow in each group where a row ends."""
    divides = any(isinstance(s, ir.Op) and s.name in ("quot", "rem") for s in ir.walk(body))
    return not divides and len(ir.slots(body)) <= _WIDE_VARIABLES


def _is_light(body: ir.Body) -> bool:
    return sum(1 for _ in ir.walk(body)) <= _LIGHT_WORK * sum(1 for _ in ir.accesses(body))


def _walks_own_lists(function: ir.Function) -> bool:
    """Whether each thread mostly goes through a list whose bounds it has loaded, as in a sparse
    matrix or a graph. Vectors would gather every element, with half their lanes idle."""
    body = function.body
    loops = [s for s in ir.walk(body) if isinstance(s, (ir.Loop, ir.For))]
    loops = [loop for loop in loops if trip_count(loop, math.inf) > _SHORT_LOOP]
    accesses = list(ir.accesses(body))
    if not loops or not _is_light(body):
        return False
    if any(s.access.buffer.space == "shared" for s in accesses):
        return False
    loads, varies = [s.dest for s in accesses if isinstance(s, ir.Load)], analyse(function).varies
    loaded = Dependence(body).dependents((load for load in loads if varies(load)), MEMORY)
    return all(
        loop.label in loaded
        and any(
            0 < nbytes <= _LIST_STEP_BYTES
            and any(index in loaded and varies(index) for index in ir.index_operands(access))
            for access, nbytes in iteration_strides(loop)
        )
        for loop in loops
    )


def streams(body: ir.Body) -> bool:
    """Whether whole rows suit it better than tiles: it goes along x, and only a short way."""
    loops = (s for s in ir.walk(body) if isinstance(s, (ir.Loop, ir.For)))
    return (
        all(trip_count(loop, math.inf) <= _SHORT_LOOP for loop in loops)
        and not any(s.access.buffer.space == "shared" for s in ir.accesses(body))
        and not any(spread.far & 1 for _, _, spread in access_spreads(body))
    )


def _swapped(items: Dim3, axis: int) -> Dim3:
    result = list(items)
    result[0], result[axis] = result[axis], result[0]
    return result[0], result[1], result[2]

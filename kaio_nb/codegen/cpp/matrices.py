"""`mma` through wmma, rocWMMA or simdgroup matrices, which hide where their elements live.

A fragment of ours has a known layout, so the warp passes it through shared memory, in tiles of 16
rows, to the dialect's `kaio_mma`. Without a known block, or room there, it uses shuffles instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import ClassVar

from kaio_nb import ir
from kaio_nb.ir.intrinsics import LANES, column, run_of
from kaio_nb.passes.lowering.intrinsics.portable import Portable, Rows, Values

SIDE = 16


class Staging(Portable):
    """A dialect's pass is the `lower` of a subclass, which says what its matrices take."""

    shared_bytes: ClassVar[int]

    @classmethod
    def lower(cls, function: ir.Function) -> ir.Function:
        return cls(function).run()

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        shared = [buffer for buffer in ir.buffers(function.body) if buffer.space == "shared"]
        self.room = self.shared_bytes - sum(buffer.nbytes for buffer in shared)
        if any(buffer.shape is None for buffer in shared):  # a launch may ask for all the rest
            self.room = 0
        self.scratch: dict[ir.Scalar, tuple[ir.Buffer, ...]] = {}

    def passed_as(self, type: ir.Scalar) -> ir.Scalar | None:
        """The type in which `kaio_mma` gets such factors, if it can multiply them."""
        return type

    def depth(self, type: ir.Scalar) -> int:
        """The columns in a tile of factors."""
        return SIDE

    def arguments(self) -> tuple[ir.Operand, ...]:
        """What `kaio_mma` takes after the three buffers."""
        return ((self.warp * (SIDE * SIDE)).to(ir.I32).value,)

    def scratch_for(self, type: ir.Scalar, total: ir.Scalar) -> tuple[ir.Buffer, ...]:
        """Each warp's tiles of a, b.T and the sums, if they fit."""
        if type not in self.scratch and self.threads and self.threads % LANES == 0:
            rows, depth = self.threads // LANES * SIDE, self.depth(type)
            tiles = ("a", type, depth), ("b", type, depth), ("sums", total, SIDE)
            buffers = tuple(
                ir.Buffer(f"mma_{name}", "shared", dtype, (rows * n,), internal=True, tiled=True)
                for name, dtype, n in tiles
            )
            if (needed := sum(buffer.nbytes for buffer in buffers)) <= self.room:
                self.scratch[type], self.room = buffers, self.room - needed
        return self.scratch.get(type, ())

    def multiply(self, c: Rows, a: Rows, b: Rows) -> Values:
        passed = None if a[0][0].type is ir.F64 else self.passed_as(a[0][0].type)
        if passed is None or not (buffers := self.scratch_for(passed, c[0][0].type)):
            return super().multiply(c, a, b)
        if passed is ir.F32:
            a, b = self.widened_rows(a), self.widened_rows(b)
        depth, sums = self.depth(passed), [list(row) for row in c]
        for i, n in product(range(0, len(a), 2), range(0, len(b), 2)):
            self.put(buffers[2], SIDE, c, i, 2 * n)
            for k in range(0, len(a[0]), depth // 4):
                self.put(buffers[0], depth, a, i, k)
                self.put(buffers[1], depth, b, n, k)
                self.emit(ir.Barrier("warp", self.span))
                call = self.arguments(), self.span, ("kaio_mma",), buffers[:2], buffers[2:]
                self.emit(ir.Intrinsic((), "call", *call))
                self.emit(ir.Barrier("warp", self.span))
            for down, across, access in self.share(buffers[2], SIDE, 2):
                if 2 * n + across < len(c[0]):
                    sums[i + down][2 * n + across] = self.load(access)
        return [value for row in sums for value in row]

    def share(
        self, buffer: ir.Buffer, width: int, run: int
    ) -> Iterator[tuple[int, int, ir.Access]]:
        """Where a lane's two rows of values are in its warp's tile."""
        first = self.warp * (SIDE * width) + self.lane // 4 * width + self.lane % 4 * run
        for i, j in product(range(2), range(width // 4)):
            offset = first + (8 * width * i + column(j, run))
            yield i, j, ir.Access(buffer, buffer.dtype, buffer.dtype.size, offset.value, ())

    def put(self, buffer: ir.Buffer, width: int, rows: Rows, top: int, left: int) -> None:
        """Store part of a fragment, and zeros past its end."""
        for i, j, access in self.share(buffer, width, run_of(rows[0][0].type)):
            value: ir.Operand = ir.const(buffer.dtype, 0)
            if top + i < len(rows) and left + j < len(rows[0]):
                value = rows[top + i][left + j]
            self.store(access, value)

"""`mma` through wmma or simdgroup matrices, which hide where each of their elements lives.

A fragment of ours has a known layout, so the warp passes it through shared memory, in tiles of 16
by 16, to the dialect's `kaio_mma`. Without a known block, or room there, it uses shuffles instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from kaio_nb import ir
from kaio_nb.ir.intrinsics import LANES, column, run_of
from kaio_nb.passes.intrinsics.portable import Portable, Rows, Values
from kaio_nb.passes.intrinsics.rewriter import Int

SIDE = 16


@dataclass(frozen=True)
class Staging:
    """A dialect's pass. With `floats_only`, every float is passed as f32, and integers are not."""

    shared_bytes: int
    floats_only: bool = False

    def __call__(self, function: ir.Function) -> ir.Function:
        return _Staged(function, self).run()


class _Staged(Portable):
    def __init__(self, function: ir.Function, staging: Staging) -> None:
        super().__init__(function)
        self.floats_only = staging.floats_only
        used = sum(b.nbytes for b in ir.buffers(function.body) if b.space == "shared")
        self.room = staging.shared_bytes - used
        self.scratch: dict[ir.Scalar, tuple[ir.Buffer, ...]] = {}

    def scratch_for(self, type: ir.Scalar, total: ir.Scalar) -> tuple[ir.Buffer, ...]:
        """Each warp's tiles of a, b.T and the sums, if they fit."""
        if type not in self.scratch and self.threads and self.threads % LANES == 0:
            shape = (self.threads // LANES * SIDE * SIDE,)
            buffers = tuple(
                ir.Buffer(f"mma_{name}", "shared", dtype, shape, internal=True, tiled=True)
                for name, dtype in (("a", type), ("b", type), ("sums", total))
            )
            if (needed := sum(buffer.nbytes for buffer in buffers)) <= self.room:
                self.scratch[type], self.room = buffers, self.room - needed
        return self.scratch.get(type, ())

    def multiply(self, c: Rows, a: Rows, b: Rows) -> Values:
        type, total = a[0][0].type, c[0][0].type
        passed = ir.F32 if self.floats_only else type
        buffers = self.scratch_for(passed, total) if type.is_float == passed.is_float else ()
        if not buffers:
            return super().multiply(c, a, b)
        if passed is ir.F32:
            a, b = self.widened_rows(a), self.widened_rows(b)
        start, sums = self.warp * (SIDE * SIDE), [list(row) for row in c]
        for i, n in product(range(0, len(a), 2), range(0, len(b), 2)):
            self.put(buffers[2], start, c, i, 2 * n)
            for k in range(0, len(a[0]), SIDE // 4):
                self.put(buffers[0], start, a, i, k)
                self.put(buffers[1], start, b, n, k)
                self.emit(ir.Barrier("warp", self.span))
                call = (start.to(ir.I32).value,), self.span, ("kaio_mma",), buffers[:2], buffers[2:]
                self.emit(ir.Intrinsic((), "call", *call))
                self.emit(ir.Barrier("warp", self.span))
            for down, across, access in self.share(buffers[2], start, 2):
                if 2 * n + across < len(c[0]):
                    sums[i + down][2 * n + across] = self.load(access)
        return [value for row in sums for value in row]

    def share(
        self, buffer: ir.Buffer, start: Int, run: int
    ) -> Iterator[tuple[int, int, ir.Access]]:
        """Where a lane's two rows of four values are in its warp's tile."""
        first, type = start + self.lane // 4 * SIDE + self.lane % 4 * run, buffer.dtype
        for i, j in product(range(2), range(SIDE // 4)):
            offset = first + (8 * SIDE * i + column(j, run))
            yield i, j, ir.Access(buffer, type, type.size, offset.value, ())

    def put(self, buffer: ir.Buffer, start: Int, rows: Rows, top: int, left: int) -> None:
        """Store part of a fragment, and zeros past its end."""
        for i, j, access in self.share(buffer, start, run_of(rows[0][0].type)):
            value: ir.Operand = ir.const(buffer.dtype, 0)
            if top + i < len(rows) and left + j < len(rows[0]):
                value = rows[top + i][left + j]
            self.store(access, value)

"""What each intrinsic does, in loads, stores, shuffles and scalar arithmetic.

Nothing here is asynchronous: the work is done at once, and a wait has nothing left to do.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

from kaio_nb import ir
from kaio_nb.ir.intrinsics import LANES, WINDOW, column, run_of
from kaio_nb.passes.lowering.intrinsics.rewriter import Int, Rewriter, Window, tile_shape

Values = Sequence[ir.Operand]
Rows = Sequence[Values]

_TF32_DROPPED_BITS = 13


def in_rows(values: Values, length: int) -> Rows:
    return [values[start : start + length] for start in range(0, len(values), length)]


def operands_of_mma(s: ir.Intrinsic) -> tuple[Rows, Rows, Rows]:
    """The rows of a lane's share of c, a and b.T."""
    m, n, k = s.options
    a_start, b_start = m * n // LANES, m * (n + k) // LANES
    c, a, b = s.args[:a_start], s.args[a_start:b_start], s.args[b_start:]
    return in_rows(c, n // 4), in_rows(a, k // 4), in_rows(b, k // 4)


class Portable(Rewriter):
    def load_fragment(self, s: ir.Intrinsic) -> Values:
        return self.read_fragment(self.window(s.reads[0], s.args), *s.options)

    def read_fragment(self, window: Window, rows: int, columns: int, run: int) -> Values:
        return [self.element(window, *place) for place in self.places(window, rows, columns, run)]

    def store_fragment(self, s: ir.Intrinsic) -> None:
        window = self.window(s.writes[0], s.args)
        for (row, col), value in zip(self.places(window, *s.options), s.args[WINDOW:], strict=True):
            with self.when(self.holds(window, row, col)):
                self.store(window.access(row, col), value)

    def places(
        self, window: Window, rows: int, columns: int, run: int
    ) -> Iterator[tuple[Int, Int]]:
        """Where this lane's values are in the view."""
        top, left = window.row + self.lane // 4, window.column + self.lane % 4 * run
        down = [top + 8 * i for i in range(rows // 8)]
        return product(down, [left + column(j, run) for j in range(columns // 4)])

    def holds(self, window: Window, row: Int, col: Int) -> ir.Operand:
        """Whether the view has the element. The front end checks that a tile has them all."""
        if window.buffer.tiled:
            return ir.TRUE
        return (row.within(window.rows) & col.within(window.columns)).value

    def element(self, window: Window, row: Int, col: Int) -> ir.Operand:
        if window.buffer.tiled:
            return self.load(window.access(row, col))
        (slot,) = self.variables([ir.const(window.buffer.dtype, 0)])
        with self.when(self.holds(window, row, col)):
            self.write(slot, self.load(window.access(row, col)))
        return self.read(slot)

    def mma(self, s: ir.Intrinsic) -> Values:
        return self.multiply(*operands_of_mma(s))

    def multiply(self, c: Rows, a: Rows, b: Rows) -> Values:
        """The four lanes that share a row of an operand each hand over their part in turn."""
        a, b = self.widened_rows(a), self.widened_rows(b)
        sums = [self.variables(row) for row in c]
        with self.count(self.number(0), 4) as quarter:
            own, *others = (self.lane_in(row, quarter) for row in self.rows_needed())
            for k in range(len(a[0])):
                lefts = [self.op("shfl_idx", row[k], own) for row in a]
                rights = [self.op("shfl_idx", row[k], lane) for row in b for lane in others]
                self.accumulate(sums, lefts, rights)
        return [self.read(slot) for row in sums for slot in row]

    def rows_needed(self) -> list[Int]:
        """Among each eight rows: the one of a, and the two of b.T, that this lane's sums need."""
        first = self.lane % 4 * 2
        return [self.lane // 4, first, first + 1]

    def lane_in(self, row: Int, part: Int) -> ir.Operand:
        lane = row * 4 + part
        if self.function.warp_size > LANES:
            lane += self.thread & LANES
        return lane.to(ir.I32).value

    def widened_rows(self, rows: Rows) -> Rows:
        return [[self.widened(value) for value in row] for row in rows]

    def widened(self, value: ir.Operand) -> ir.Operand:
        """An operand as the multiplier sees it. An f32 is rounded to tf32, ties away from zero."""
        if value.type is ir.F64:
            return value
        if value.type is not ir.F32:
            return self.cast(value, ir.F32 if value.type.is_float else ir.I32)
        unit = 1 << _TF32_DROPPED_BITS
        bits = (Int(self, self.op("bitcast", value, type=ir.U32)) + unit // 2) & -unit
        rounded = self.op("bitcast", bits.value, type=ir.F32)
        return self.op("select", self.op("eq", value, value), rounded, value)

    def accumulate(self, sums: list[list[ir.Slot]], lefts: Values, rights: Values) -> None:
        for row, left in zip(sums, lefts, strict=True):
            for slot, right in zip(row, rights, strict=True):
                if slot.type.is_float:
                    self.write(slot, self.op("fma", left, right, self.read(slot)))
                else:
                    self.write(slot, self.op("add", self.op("mul", left, right), self.read(slot)))

    def operands_of_async(self, s: ir.Intrinsic) -> tuple[Rows, Window | Rows, Window]:
        """The rows of c, the window or the rows of a, and the window of b.T."""
        n, k = s.options
        c, rest = in_rows(s.args[: n // 2], n // 4), s.args[n // 2 :]
        b, a = self.window(s.reads[0], rest), rest[WINDOW:]
        return c, self.window(s.reads[1], a) if s.reads[1:] else in_rows(a, k // 4), b

    def own_rows(self, a: Window | Rows, depth: int) -> Rows:
        """This warp's fragment of the first operand."""
        if not isinstance(a, Window):
            return a
        mine = a._replace(row=self.warp * 16)
        return in_rows(self.read_fragment(mine, 16, depth, run_of(a.buffer.dtype)), depth // 4)

    def mma_async(self, s: ir.Intrinsic) -> Values:
        (n, depth), (c, a, b) = s.options, self.operands_of_async(s)
        sums = [self.variables(row) for row in c]
        own, *others = self.rows_needed()
        rows = [other + start for start in range(0, n, 8) for other in others]

        def step(lefts: Values, k: Int) -> None:
            rights = [self.widened(self.load(b.access(row, k))) for row in rows]
            self.accumulate(sums, lefts, rights)

        if isinstance(a, Window):
            top = self.warp * 16 + own
            with self.count(self.number(0), depth) as k:
                step([self.widened(self.load(a.access(top + i, k))) for i in (0, 8)], k)
        else:
            with self.count(self.number(0), 4) as quarter:
                lane = self.lane_in(own, quarter)
                for j in range(depth // 4):
                    lefts = [self.op("shfl_idx", self.widened(row[j]), lane) for row in a]
                    step(lefts, quarter * 2 + column(j, 2))
        return [self.read(slot) for row in sums for slot in row]

    def copy_async(self, s: ir.Intrinsic) -> None:
        source, (rows, columns) = self.window(s.reads[0], s.args), tile_shape(s.writes[0])
        sizes = map(self.number, (rows, columns, columns, 1, 0, 0))
        tile = Window(s.writes[0], Int(self, s.args[WINDOW]), *sizes)
        with self.count(self.thread, rows * columns, self.block_size) as index:
            row, col = index // columns, index % columns
            value = self.element(source, source.row + row, source.column + col)
            self.store(tile.access(row, col), value)

    def copy_wait(self, s: ir.Intrinsic) -> None:
        pass

    def mma_wait(self, s: ir.Intrinsic) -> None:
        pass

    def clock(self, s: ir.Intrinsic) -> Values:
        return s.args

    def inline_ptx(self, s: ir.Intrinsic) -> Values:
        from kaio_nb.passes.lowering.intrinsics.assembly import read_back

        return read_back(self, s)

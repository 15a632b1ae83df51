"""mma.sync, ldmatrix and cp.async, which sm_80 and all later GPUs have."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product

from kaio_nb import ir
from kaio_nb.codegen.ptx.tensor.tiles import PIECE, Layout
from kaio_nb.codegen.ptx.tensor.turing import Turing, vector
from kaio_nb.ir.intrinsics import WINDOW, depth_of, run_of
from kaio_nb.passes.lowering.intrinsics.portable import Rows, Values, in_rows
from kaio_nb.passes.lowering.intrinsics.rewriter import Int, Window

_MMA_TYPES = {
    ir.F16: "f32.f16.f16.f32",
    ir.BF16: "f32.bf16.bf16.f32",
    ir.F32: "f32.tf32.tf32.f32",
    ir.F64: "f64.f64.f64.f64",
    ir.I8: "s32.s8.s8.s32",
}


class Ampere(Turing):
    sm = 80

    def begin(self) -> None:
        self.statements = list(ir.walk(self.function.body))
        self.intrinsics = [s for s in self.statements if isinstance(s, ir.Intrinsic)]
        multiplied = {
            buffer
            for s in self.intrinsics
            if s.name in ("load_fragment", "mma_async")
            for buffer in s.reads
            if buffer.dtype.size <= 2
        }
        buffers = ir.buffers(self.function.body)
        self.layouts = {b: Layout.of(b, b in multiplied) for b in buffers if b.tiled}
        used = dict.fromkeys(b for s in self.intrinsics for b in s.reads + s.writes)
        self.bases = {b: self.base(b) for b in used if b.tiled or b.space == "global"}
        self._words: dict[tuple[ir.Operand, ...], ir.Operand] = {}
        self._rounded: dict[ir.Operand, ir.Operand] = {}  # the f32 behind each f16 or bf16

    def base(self, buffer: ir.Buffer) -> Int:
        type = ir.I64 if buffer.space == "global" else ir.I32
        text = f"mov.b{type.bits} $0, $b0;"
        return Int(self, self.instruction(text, gives=[type], reads=[buffer], sm=0)[0])

    @contextmanager
    def count(self, start: Int, stop: int, step: Int | None = None) -> Iterator[Int]:
        """These loops are the slow paths, which should stay small."""
        with super().count(start, stop, step) as index:
            self.instruction('.pragma "nounroll";', sm=0)
            yield index

    def plain(self, s: ir.Statement) -> None:
        if isinstance(s, ir.Op) and s.name == "cast" and s.args[0].type is ir.F32:
            self._rounded[s.dest] = s.args[0]
        self.emit(s)

    def emit(self, statement: ir.Statement) -> None:
        if isinstance(statement, (ir.Load, ir.Store, ir.Atomic)):
            layout = self.layouts.get(statement.access.buffer)
            if layout and layout.swizzled:
                statement = replace(statement, access=self._swizzled(statement.access, layout))
        super().emit(statement)

    def _swizzled(self, access: ir.Access, layout: Layout) -> ir.Access:
        """The axes stay only for their checks."""
        index = self.linear(access).to(ir.I32)
        within = index % (layout.rows * layout.columns)
        byte = layout.place(within // layout.columns, within % layout.columns)
        offset = (index - within) * layout.size + byte
        axes = tuple(replace(a, stride=ir.const(ir.I32, 0)) for a in access.axes if a.checked)
        return replace(access, unit=1, offset=offset.value, axes=axes)

    def tile_start(self, tile: ir.Buffer, offset: Int) -> Int:
        return self.bases[tile] + offset * tile.dtype.size

    def word(self, parts: Values) -> ir.Operand:
        """The values side by side in a register, the first lowest."""
        type, gives = parts[0].type, [ir.U32]
        if tuple(parts) in self._words:
            return self._words[tuple(parts)]
        if type.size == 4:
            return self.op("bitcast", parts[0], type=ir.U32)
        if type.size == 1:
            word = self.number(0, ir.U32)
            for at, part in enumerate(parts):
                word |= (Int(self, part).to(ir.U32) & 0xFF).op("shl", 8 * at)
            return word.value
        if type.is_float and all(part in self._rounded for part in parts):
            low, high = (self._rounded[part] for part in parts)
            return self.instruction(f"cvt.rn.{type}x2.f32 $0, $1, $2;", high, low, gives=gives)[0]
        halves = [self.op("bitcast", part, type=ir.F16) for part in parts]
        return self.instruction("mov.b32 $0, {$1, $2};", *halves, gives=gives)[0]

    def parts(self, word: ir.Operand, type: ir.Scalar) -> Values:
        """What `word` undoes. It gives this very register back, so the parts often go unused."""
        narrow = ir.integer(type.size, signed=False)
        fields = (self.op("shr", word, shift) for shift in range(0, 32, type.bits))
        parts = tuple(self.op("bitcast", self.cast(f, narrow), type=type) for f in fields)
        self._words[parts] = word
        return parts

    def registers(self, rows: Rows) -> Rows:
        """An operand as mma.sync takes it. Wide factors both reorder k alike, which is free."""
        if rows[0][0].type is ir.F64:
            return rows
        if rows[0][0].type is ir.F32:
            text = "cvt.rna.tf32.f32 $0, $1;"
            return [[self.instruction(text, x, gives=[ir.U32])[0] for x in row] for row in rows]
        return [[self.word(run) for run in in_rows(row, run_of(row[0].type))] for row in rows]

    def multiply(self, c: Rows, a: Rows, b: Rows) -> Values:
        type, sums = a[0][0].type, [list(row) for row in c]
        a, b = self.registers(a), self.registers(b)
        for k, i, n in product(range(0, len(a[0]), 2), range(0, len(a), 2), range(len(b))):
            top, bottom, pair = sums[i], sums[i + 1], slice(2 * n, 2 * n + 2)
            left = a[i][k], a[i + 1][k], a[i][k + 1], a[i + 1][k + 1]
            new = self.product(type, left, b[n][k : k + 2], (*top[pair], *bottom[pair]))
            top[pair], bottom[pair] = new[:2], new[2:]
        return [value for row in sums for value in row]

    def product(self, type: ir.Scalar, a: Values, b: Values, c: Values) -> Values:
        """Of 16 rows and 8 columns. Before sm_90, f64 takes four smaller instructions."""
        if type is not ir.F64 or self.sm >= 90:
            operands = ", ".join(vector(range(*n)) for n in ((4,), (4, 8), (8, 10), (10, 14)))
            text = f"mma.sync.aligned.m16n8k{depth_of(type)}.row.col.{_MMA_TYPES[type]} {operands};"
            sm = 90 if type is ir.F64 else 80
            return self.instruction(text, *a, *b, *c, gives=[c[0].type] * 4, sm=sm)
        text = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {$0, $1}, {$2}, {$3}, {$4, $5};"
        halves = [c[:2], c[2:]]
        for k, i in product(range(2), range(2)):
            halves[i] = self.instruction(text, a[2 * k + i], b[k], *halves[i], gives=[type] * 2)
        return [*halves[0], *halves[1]]

    def mma_async(self, s: ir.Intrinsic) -> Values:
        (n, depth), (c, a, b) = s.options, self.operands_of_async(s)
        a = self.own_rows(a, depth)
        for k in range(0, depth, 16):
            right = self.read_fragment(b._replace(column=b.column + k), n, 16, 2)
            left = [row[k // 4 : k // 4 + 4] for row in a]
            c = in_rows(self.multiply(c, left, in_rows(right, 4)), n // 4)
        return [value for row in c for value in row]

    def read_fragment(self, window: Window, rows: int, columns: int, run: int) -> Values:
        """ldmatrix moves blocks of eight rows by 16 bytes. Each lane names one row of one block."""
        type, flipped = window.buffer.dtype, not window.is_tile
        stored = window.transposed() if flipped else window
        if not stored.is_tile or run * type.size != 4 or (flipped and type.size != 2):
            return super().read_fragment(window, rows, columns, run)
        layout, across = self.layouts[window.buffer], PIECE // type.size
        height, width = (columns // 8, rows // 8) if flipped else (rows // 8, columns // across)
        high, wide = 2 - height % 2, 2 - width % 2
        block = self.lane // 8
        # The blocks of one instruction come in the order in which mma.sync takes its first factor.
        row = stored.row + block % high * 8 + self.lane % 8
        column = stored.column + block // high % wide * across
        count, start = high * wide, self.tile_start(window.buffer, window.offset)
        opcode = f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * flipped}.shared.b16"
        words = {}
        for j in range(0, width, wide):
            address = start + layout.place(row, column + j * across)
            for i in range(0, height, high):
                text = f"{opcode} {vector(range(count))}, [${count}+{8 * i * layout.width}];"
                got = self.instruction(text, address, gives=[ir.U32] * count, reads=[stored.buffer])
                for (right, down), word in zip(product(range(wide), range(high)), got, strict=True):
                    words[(j + right, i + down) if flipped else (i + down, j + right)] = word
        return [part for place in sorted(words) for part in self.parts(words[place], type)]

    def is_aligned(self, window: Window, to: int) -> Int:
        """Whether every row of a window in global memory starts at a multiple of `to` bytes."""
        elements = window.offset | window.row_stride | window.column
        bits = self.bases[window.buffer] | elements * window.buffer.dtype.size
        return (bits & to - 1).op("eq", 0)

    def address(self, window: Window, row: Int, column: Int) -> Int:
        elements = window.offset + row * window.row_stride + column
        return self.bases[window.buffer] + elements * window.buffer.dtype.size

    def store_fragment(self, s: ir.Intrinsic) -> None:
        """Eight bytes a lane fill whole sectors, so narrow values first trade places in pairs."""
        window, (rows, columns, run) = self.window(s.writes[0], s.args), s.options
        size = window.buffer.dtype.size
        if not (
            window.buffer.space == "global"
            and window.column_stride.known == 1
            and run == 2
            and (size >= 4 or (size == 2 and columns % 16 == 0))
        ):
            super().store_fragment(s)
            return
        inside = window.row.within(window.rows, rows) & window.column.within(
            window.columns, columns
        )
        with self.when((inside & self.is_aligned(window, max(8, 2 * size))).value):
            odd = (self.lane & 1).op("eq", 1).value
            left = self.lane % 4 * 2 if size >= 4 else (self.lane & 1) * 8 + (self.lane & 2) * 2
            for i, values in enumerate(in_rows(s.args[WINDOW:], columns // 4)):
                at = self.address(window, window.row + self.lane // 4 + 8 * i, window.column + left)
                words = values if size == 8 else list(map(self.word, in_rows(values, 4 // size)))
                for j, (first, second) in enumerate(in_rows(words, 2)):
                    if size == 2:
                        given = self.op("select", odd, first, second)
                        got = self.op("shfl_xor", given, ir.const(ir.I32, 1))
                        first = self.op("select", odd, got, first)
                        second = self.op("select", odd, second, got)
                    bits = first.type.bits
                    text = f"st.global.v2.b{bits} [$0+{bits * j}], {{$1, $2}};"
                    self.instruction(text, at, first, second, writes=s.writes, sm=0)
        with self.otherwise():
            super().store_fragment(s)

    def copy_async(self, s: ir.Intrinsic) -> None:
        source = self.window(s.reads[0], s.args)
        if source.column_stride.known == 1:
            with self.when(self.is_aligned(source, PIECE).value):
                self._copy_pieces(source, s.writes[0], Int(self, s.args[WINDOW]))
            with self.otherwise():
                self.copy_elements(s)
        else:
            self.copy_elements(s)
        self.instruction("cp.async.commit_group;")

    def copy_elements(self, s: ir.Intrinsic) -> None:
        """For a source of any layout. A thread takes eight rows of a column at a time.

        cp.async moves no less than 4 bytes. Narrower elements go through registers, and all eight
        loads start before the first store waits for one.
        """
        source, tile, offset = self.window(s.reads[0], s.args), s.writes[0], s.args[WINDOW]
        layout, start = self.layouts[tile], Int(self, offset).to(ir.I32) * tile.dtype.size
        with self.count(self.thread, layout.rows // 8 * layout.columns, self.block_size) as index:
            top, column = index // layout.columns * 8, index % layout.columns
            places = [start + layout.place(top + i, column) for i in range(8)]
            rows, column = [source.row + top + i for i in range(8)], source.column + column
            if layout.size < 4:
                values = [self.element(source, row, column) for row in rows]
                for place, value in zip(places, values, strict=True):
                    access = ir.Access(tile, tile.dtype, 1, place.value, (), tile.name)
                    super().emit(ir.Store(access, value, self.span))
                return
            text = f"cp.async.ca.shared.global [$0], [$1], {layout.size}, $2;"
            sizes = ir.const(ir.I32, layout.size), ir.const(ir.I32, 0)
            for place, row in zip(places, rows, strict=True):
                size = self.op("select", self.holds(source, row, column), *sizes)
                at = self.address(source, row, column * source.column_stride)
                args = self.bases[tile] + place, at, size
                self.instruction(text, *args, reads=s.reads, writes=s.writes)

    def _copy_pieces(self, source: Window, tile: ir.Buffer, offset: Int) -> None:
        layout, start = self.layouts[tile], self.tile_start(tile, offset)
        length = PIECE // layout.size
        across = layout.columns // length

        def copy(to: Int, row: Int, column: Int) -> None:
            """cp.async fills what it is told not to read with zeros."""
            row, column = source.row + row, source.column + column
            left = (source.columns - column).op("max", 0).op("min", length) * layout.size
            inside = row.within(source.rows) & column.op("ge", 0)
            size = self.op("select", inside.value, left.to(ir.I32).value, ir.const(ir.I32, 0))
            args = to, self.address(source, row, column), size
            text = "cp.async.cg.shared.global [$0], [$1], 16, $2;"
            self.instruction(text, *args, reads=[source.buffer], writes=[tile])

        down, spare = divmod(self.threads or 0, across)
        if spare or not down or layout.rows % down:
            with self.count(self.thread, layout.rows * across, self.block_size) as piece:
                row, column = piece // across, piece % across * length
                copy(start + layout.place(row, column), row, column)
            return
        row, column = self.thread // across, self.thread % across * length
        for step in range(0, layout.rows, down):
            place = layout.place(row + step % 8, column) + (step - step % 8) * layout.width
            copy(start + place, row + step, column)

    def copy_wait(self, s: ir.Intrinsic) -> None:
        self.instruction(f"cp.async.wait_group {s.options[0]};")

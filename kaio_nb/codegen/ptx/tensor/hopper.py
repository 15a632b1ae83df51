"""wgmma and bulk tensor copies, which only sm_90a has.

Both need whole warps that keep together, so where that is not proved, `Ampere` does the work.

The first warp starts every bulk copy and is the only one to wait for it; the barrier of `copy_wait`
tells the others. So no thread can wait for a copy that another has failed to start.
"""

from __future__ import annotations

from kaio_nb import ir
from kaio_nb.analysis import uniformity
from kaio_nb.codegen.ptx.tensor.ampere import Ampere
from kaio_nb.codegen.ptx.tensor.needs import TensorMap
from kaio_nb.codegen.ptx.tensor.tiles import ALIGNMENT, PIECE, WIDEST
from kaio_nb.codegen.ptx.tensor.turing import vector
from kaio_nb.ir.intrinsics import LANES, WINDOW
from kaio_nb.passes.lowering.intrinsics.portable import Rows, Values
from kaio_nb.passes.lowering.intrinsics.rewriter import Int, Window

_GROUP = 4 * LANES  # the threads that one wgmma takes
_WIDEST_PRODUCT = 256
_LARGEST_BOX = 256
_RING = 16  # mbarriers, one for each copy that may be running
_FAR = 1 << 30  # a coordinate outside every array that has a tensor map
_PROXY_FENCE = "fence.proxy.async.shared::cta;"

# While $1 < $2, wait for the copy numbered $1. Its mbarrier is in the ring at $3.
_WAIT = f"""{{
.reg .pred %done;
.reg .b32 %barrier, %parity;
mov.b32 $0, $1;
$next_copy:
setp.ge.s32 %done, $0, $2;
@%done bra $copied;
and.b32 %barrier, $0, {_RING - 1};
mad.lo.s32 %barrier, %barrier, 8, $3;
bfe.u32 %parity, $0, {_RING.bit_length() - 1}, 1;
mbarrier.try_wait.parity.shared::cta.b64 %done, [%barrier], %parity;
@%done add.s32 $0, $0, 1;
bra $next_copy;
$copied:
}}"""


class Hopper(Ampere):
    sm = 90

    def begin(self) -> None:
        super().begin()
        levels = uniformity.analyse(self.function)

        def all_together(name: str, multiple: int) -> bool:
            found = [s for s in self.intrinsics if s.name == name]
            whole = bool(found and self.threads and self.threads % multiple == 0)
            return whole and all(levels.complete(s) >= uniformity.Level.BLOCK for s in found)

        self.by_groups = all_together("mma_async", _GROUP) and all(
            self._suits_wgmma(s) for s in self.intrinsics if s.name == "mma_async"
        )
        self.in_bulk = all_together("copy_async", LANES) and all(
            self._map(s) for s in self.intrinsics if s.name == "copy_async"
        )
        # Where the engine cannot take an array of wide elements, cp.async copies it.
        copied = (s.writes[0] for s in self.intrinsics if s.name == "copy_async")
        self.has_groups = not self.in_bulk or any(tile.dtype.size >= 4 for tile in copied)
        stored = (s for s in self.statements if isinstance(s, (ir.Store, ir.Atomic)))
        written = [s.access.buffer for s in stored]
        written += [b for s in self.intrinsics if s.name == "store_fragment" for b in s.writes]
        self.fences = (self.by_groups or self.in_bulk) and (
            not self.in_bulk or any(buffer.tiled for buffer in written)
        )
        if self.by_groups or self.in_bulk:  # the shuffle shows ptxas that the warp agrees on it
            warp = self.op("shfl_idx", self.warp.to(ir.I32).value, ir.const(ir.I32, 0))
            self.own_warp = Int(self, warp)
        if self.in_bulk:
            self._start_ring()

    def extend(self, body: ir.Body) -> None:
        """A wait that follows a loop is repeated on the way out of it.

        Otherwise ptxas merges running accumulators with those of a loop that had no iterations, and
        then has to run each wgmma alone.
        """
        statements: list[ir.Statement] = []
        for s, following in zip(body, (*body[1:], None), strict=False):
            match s, following:
                case ir.For(direction=1) as loop, ir.Intrinsic(name="mma_wait") as wait if (
                    self.by_groups and len(body) > 2  # the branch made here has only these two
                ):
                    runs = ir.Op(ir.Temp(ir.BOOL), "lt", (loop.start, loop.stop), loop.span)
                    statements += [runs, ir.If(runs.dest, (loop, wait), (), loop.span)]
                case _:
                    statements.append(s)
        super().extend(tuple(statements))

    def plain(self, s: ir.Statement) -> None:
        if self.fences and (
            isinstance(s, ir.Barrier)
            or (isinstance(s, ir.Collective) and ir.OPERATIONS[s.name].effect == "block")
        ):
            self.instruction(_PROXY_FENCE, sm=90)
        super().plain(s)

    def _suits_wgmma(self, s: ir.Intrinsic) -> bool:
        layouts = [self.layouts[tile] for tile in s.reads]
        wide = all(layout.swizzled and layout.width == WIDEST for layout in layouts)
        return wide and s.options[0] <= _WIDEST_PRODUCT

    def mma_async(self, s: ir.Intrinsic) -> Values:
        if not self.by_groups:
            return super().mma_async(s)
        (n, depth), (c, a, b) = s.options, self.operands_of_async(s)
        order = [(i, j + e) for j in range(0, n // 4, 2) for i in (0, 1) for e in (0, 1)]
        sums = [c[i][j] for i, j in order]
        fresh = all(isinstance(x, ir.Const) and not x.bits for x in sums)
        args: list[ir.Operand | Int] = [] if fresh else [*sums]
        lines = [f"mov.f32 ${at}, ${len(sums) + at};" for at in range(len(args))]
        lines.append("wgmma.fence.sync.aligned;")

        def operands(*values: ir.Operand | Int) -> range:
            args.extend(values)
            return range(len(sums) + len(args) - len(values), len(sums) + len(args))

        type = b.buffer.dtype
        opcode = f"wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{type}.{type}"
        words: Rows = [] if isinstance(a, Window) else self.registers(a)
        for k in range(0, depth, 16):
            if isinstance(a, Window):
                left = f"${operands(self._descriptor(a, k, self.own_warp // 4))[0]}"
                flips = f"{int(not a.is_tile)}, {int(not b.is_tile)}"
            else:
                left = vector(operands(*(row[k // 8 + j] for j in (0, 1) for row in words)))
                flips = f"{int(not b.is_tile)}"
            right, keep = operands(self._descriptor(b, k))[0], int(k > 0 or not fresh)
            total = vector(range(len(sums)))
            lines.append(f"{opcode} {total}, {left}, ${right}, {keep}, 1, 1, {flips};")
        lines.append("wgmma.commit_group.sync.aligned;")
        gives = [ir.F32] * len(sums)
        results = self.instruction("\n".join(lines), *args, gives=gives, sm=90, reads=s.reads)
        return [result for _, result in sorted(zip(order, results, strict=True))]

    def _descriptor(self, window: Window, k: int, group: Int | None = None) -> Int:
        """16 columns from `k` on, of a warpgroup's rows (PTX ISA, "Matrix Descriptor Format")."""
        layout = self.layouts[window.buffer]
        if window.is_tile:
            panel, column = divmod(k, layout.panel_columns)
            start, step = panel * layout.panel_bytes + column * layout.size, 64 * WIDEST
        else:
            start, step = k * WIDEST, layout.panel_bytes
        address = self.tile_start(window.buffer, window.offset)
        address += group * step if group else 0
        leading = 1 if window.is_tile else layout.panel_bytes // PIECE
        low = (address & 0x3FFFF) // PIECE + (start // PIECE + (leading << 16))
        return low.to(ir.U32).to(ir.U64) | ((1 << 62) + (ALIGNMENT // PIECE << 32))

    def mma_wait(self, s: ir.Intrinsic) -> None:
        if self.by_groups:
            self.instruction(f"wgmma.wait_group.sync.aligned {min(s.options[0], 7)};", sm=90)

    def _map(self, s: ir.Intrinsic) -> TensorMap | None:
        """The host describes the source, so its sizes must be among the launch's values."""
        values, source = self.function.layout(), self.window(s.reads[0], s.args)
        layout, sizes = self.layouts[s.writes[0]], s.args[1:4]
        if (
            source.column_stride.known != 1
            or any(size not in values for size in sizes)
            or max(layout.rows, layout.panel_columns) > _LARGEST_BOX
        ):
            return None
        base, rows, columns, stride = map(values.index, (source.buffer, *sizes))  # type: ignore[arg-type]
        box, swizzle = (layout.rows, layout.panel_columns), layout.width * layout.swizzled
        return TensorMap(base, rows, columns, stride, layout.size, box, swizzle)

    def _start_ring(self) -> None:
        ring = ir.Buffer("copies", "shared", ir.U64, (_RING,), internal=True, span=self.span)
        self.ring = self.base(ring)
        self.started, self.arrived = self.variables([ir.const(ir.I32, 0)] * 2)
        self.in_first_warp = self.own_warp.op("eq", 0).value
        with self.when(self.thread.op("lt", _RING).value):
            barrier = self.ring + self.thread * 8
            self.instruction("mbarrier.init.shared::cta.b64 [$0], 1;", barrier, sm=90)
            self.instruction(_PROXY_FENCE, sm=90)
        self.emit(ir.Barrier("warp", self.span))

    def _await(self, pending: int) -> None:
        args = self.read(self.arrived), Int(self, self.read(self.started)) - pending, self.ring
        self.write(self.arrived, self.instruction(_WAIT, *args, gives=[ir.I32], sm=90)[0])

    def copy_async(self, s: ir.Intrinsic) -> None:
        if not self.in_bulk:
            super().copy_async(s)
            return
        source, tile, described = self.window(s.reads[0], s.args), s.writes[0], self._map(s)
        layout, number = self.layouts[tile], Int(self, self.read(self.started))
        text = "ld.param.u32 $0, [$m_valid];"
        (valid,) = self.instruction(
            text, gives=[ir.I32], sm=90, reads=s.reads, tensor_map=described
        )
        # The map's third axis steps by 16 bytes, which reaches any matrix of a stack.
        steps = source.offset * layout.size // PIECE
        bits = (source.offset | source.column) * layout.size & PIECE - 1
        fits = Int(self, valid).op("ne", 0) & bits.op("eq", 0) & steps.within(self.number(_FAR))
        barrier = self.ring + number % _RING * 8
        with self.when(self.op("not", fits.value)):
            self.copy_elements(s)
            self.instruction(_PROXY_FENCE, sm=90)
        if self.has_groups:
            self.instruction("cp.async.commit_group;")
        with self.when(self.in_first_warp):
            self._await(_RING - 1)
            size = ir.const(ir.I32, layout.rows * layout.columns * layout.size)
            expected = self.op("select", fits.value, size, ir.const(ir.I32, 0))
            (chosen,) = self.instruction("elect.sync _|$0, -1;", gives=[ir.BOOL], sm=90)
            with self.when(chosen):
                text = "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;"
                self.instruction(text, barrier, expected, sm=90)
                with self.when(fits.value):
                    self._copy_panels(s, steps, barrier)
        self.write(self.started, (number + 1).value)

    def _copy_panels(self, s: ir.Intrinsic, steps: Int, barrier: Int) -> None:
        source, tile, described = self.window(s.reads[0], s.args), s.writes[0], self._map(s)
        layout, start = self.layouts[tile], self.tile_start(tile, Int(self, s.args[WINDOW]))
        text = "mov.b64 $0, $m;\ncvta.param.u64 $0, $0;"
        (address,) = self.instruction(text, gives=[ir.U64], sm=90, tensor_map=described)
        row, column = (x.op("max", -_FAR).op("min", _FAR).to(ir.I32) for x in source[-2:])
        for panel, left in enumerate(range(0, layout.columns, layout.panel_columns)):
            self.instruction(
                "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                "[$0], [$1, {$2, $3, $4}], [$5];",
                *(start + panel * layout.panel_bytes, address),
                *(column + left, row, steps.to(ir.I32), barrier),
                sm=90,
                reads=s.reads,
                writes=s.writes,
            )

    def copy_wait(self, s: ir.Intrinsic) -> None:
        if self.in_bulk:
            with self.when(self.in_first_warp):
                self._await(*s.options)
        if self.has_groups:
            super().copy_wait(s)

    def end(self) -> None:
        """A block must not give up its shared memory while a copy is on its way there."""
        if self.in_bulk:
            with self.when(self.in_first_warp):
                self._await(0)

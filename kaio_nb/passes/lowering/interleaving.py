"""Strip-mines the loops that stride far through memory, so that a block's threads take turns.

A GPU's warps run a loop side by side, and together they read whole rows. Were each warp to run all
its iterations before the next, it would take a sliver from each of many distant places, and those
would have left the cache when its neighbour came for the rest. So each warp runs a strip of a few
iterations, and then the next warp runs the same strip. That is loop tiling across threads.

Each thread does the same things in the same order, so only a race can tell.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial

from kaio_nb import ir
from kaio_nb.analysis.control_flow import has_block_barrier, outward_exits
from kaio_nb.analysis.induction import iteration_strides, trip_count
from kaio_nb.analysis.intervals import UNKNOWN
from kaio_nb.analysis.ranges import StaticRanges
from kaio_nb.analysis.uniformity import Level, Uniformity, analyse
from kaio_nb.passes.lowering import status
from kaio_nb.passes.rewriting import i32

_FAR_BYTES = 4096
_STRIP_ACCESSES = 8  # far ones. With a stride that is a power of two, a cache set holds no more
_SHORT_LOOP = 16  # iterations
_MAX_WORK = 32  # statements for each far access. More of them hide its latency
_MAX_LOCAL_BYTES = 64  # since every warp's is then in use at once
_MAX_CARRIED = 16  # variables, which each turn loads and stores


def interleave(function: ir.Function) -> tuple[ir.Function, dict[ir.Label, ir.Slot]]:
    """The function with barriers that start no phase, and the labels of the `Block` statements that
    must be repeated until every live thread has set their variable.

    The barriers may be divergent, and then the result is of no use.
    """
    statements = list(ir.walk(function.body))
    if (
        not any(isinstance(s, (ir.Loop, ir.For)) for s in statements)
        or any(isinstance(s, ir.Print) for s in statements)
        or sum(b.nbytes for b in ir.buffers(function.body) if b.space == "local") > _MAX_LOCAL_BYTES
    ):
        return function, {}
    strips = _Strips(function)
    body = strips.rewrite(function.body)
    return replace(function, body=body) if strips.found else function, strips.repeated


class _Strips(ir.Builder):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.function = function
        self.repeated: dict[ir.Label, ir.Slot] = {}
        self.found = False

    @cached_property
    def uniformity(self) -> Uniformity:
        return analyse(self.function)

    @cached_property
    def ranges(self) -> StaticRanges:
        return StaticRanges(self.function)

    def is_common(self, *operands: ir.Operand) -> bool:
        """Whether the whole block agrees on them."""
        return all(self.uniformity.value(operand) >= Level.BLOCK for operand in operands)

    def rewrite(self, body: ir.Body, is_last: bool = True) -> ir.Body:
        """Threads that skip the kernel's last branch only end, so it need not be uniform."""
        with self.nested() as out:
            for s in body:
                self.span = s.span
                ends = is_last and s is body[-1]
                if isinstance(s, ir.Block) or (
                    isinstance(s, ir.If) and (ends or self.is_common(s.condition))
                ):
                    self.emit(ir.map_bodies(s, partial(self.rewrite, is_last=ends)))
                elif isinstance(s, (ir.Loop, ir.For)) and (length := self.strip_length(s)):
                    self.found = True
                    if isinstance(s, ir.For) and self.is_counted_together(s):
                        self.counted(s, length)
                    else:
                        self.resumed(s, length)
                else:
                    self.emit(s)
        return tuple(out)

    def strip_length(self, loop: ir.Loop | ir.For) -> int:
        """0 for a loop that is better left whole."""
        far, inside = self.far_accesses(loop), list(ir.walk(loop.body))
        loops = (s for s in inside if isinstance(s, (ir.Loop, ir.For)))
        if (
            not far
            or len(inside) > far * _MAX_WORK
            or self.is_short(loop)
            or not all(map(self.is_short, loops))
            or has_block_barrier(loop.body)
            or len({s.slot for s in inside if isinstance(s, ir.Write)}) > _MAX_CARRIED
            or any(not isinstance(exit, ir.Return) for exit in outward_exits((loop,)))
        ):
            return 0
        return max(1, _STRIP_ACCESSES // far)

    def far_accesses(self, loop: ir.Loop | ir.For) -> int:
        return sum(
            access.buffer.space == "global"
            and nbytes >= _FAR_BYTES
            and not self.is_common(*ir.index_operands(access))
            for access, nbytes in iteration_strides(loop)
        )

    def is_short(self, loop: ir.Loop | ir.For) -> bool:
        """As is the loop for the iterations that unrolling has left over."""
        low, high = self.ranges.of(loop.index) if isinstance(loop, ir.For) else UNKNOWN
        return trip_count(loop, high - low + 1) <= _SHORT_LOOP

    def is_counted_together(self, loop: ir.For) -> bool:
        """A loop of the whole block cannot let faulted threads out, so it must end by itself."""
        return (
            loop.step == ir.const(loop.index.type, 1)
            and self.is_common(loop.start, loop.stop)
            and (loop.bounded or not status.sites(self.function))
            and not any(isinstance(exit, ir.Break) for exit in outward_exits(loop.body))
        )

    def turn(self) -> None:
        self.emit(ir.Barrier("block", replace(self.span, via=status.VOTE)))

    def counted(self, loop: ir.For, length: int) -> None:
        """The block counts the strips. The gap between the bounds may need all its bits."""
        type, unsigned = loop.index.type, ir.integer(loop.index.type.size, signed=False)
        end = self.op("max", loop.stop, loop.start)
        gap = self.cast(self.op("sub", end, loop.start), unsigned)
        rest = self.op("min", self.op("rem", gap, length), 1)
        count, strip = self.op("add", self.op("quot", gap, length), rest), ir.Temp(unsigned)
        with self.nested() as body:
            taken = self.op("mul", strip, length)
            start = self.op("add", loop.start, self.cast(taken, type))
            size = self.op("min", self.op("sub", gap, taken), length)
            stop = self.op("add", start, self.cast(size, type))
            self.emit(replace(loop, start=start, stop=stop, bounded=True))
            self.turn()
        zero, one = (ir.const(unsigned, number) for number in (0, 1))
        label, bounded = ir.Label("strips"), loop.bounded
        self.emit(ir.For(label, strip, zero, count, one, tuple(body), self.span, 1, False, bounded))

    def resumed(self, loop: ir.Loop | ir.For, length: int) -> None:
        """Each thread notes whether it has left the loop."""
        type = loop.index.type if isinstance(loop, ir.For) else ir.I32
        done, taken, step = ir.Slot(ir.BOOL), ir.Slot(type), ir.Temp(ir.I32)
        self.write(done, ir.FALSE)
        self.write(taken, ir.const(type, 0))
        self.turn()
        with self.nested() as turn:
            self.write(taken, self.op("add", before := self.read(taken), length))
            with self.when(self.op("not", self.read(done))):
                self.write(done, ir.TRUE)
                with self.nested() as head:
                    with self.when(self.op("eq", step, length)):
                        self.write(done, ir.FALSE)
                        self.emit(ir.Break(loop.label, self.span))
                    if isinstance(loop, ir.For):
                        self.index(loop, self.op("add", before, self.cast(step, type)))
                bounded = isinstance(loop, ir.For) and loop.bounded
                bounds, body = (i32(0), i32(length + 1), i32(1)), (*head, *loop.body)
                self.emit(ir.For(loop.label, step, *bounds, body, self.span, 1, False, bounded))
        label = ir.Label("turn")
        self.repeated[label] = done
        self.emit(ir.Block(label, tuple(turn), self.span))

    def index(self, loop: ir.For, iteration: ir.Operand) -> None:
        moved = self.op("mul", iteration, loop.step)
        self.emit(ir.Op(loop.index, "add", (loop.start, moved), self.span))
        with self.when(self.op("ge" if loop.direction > 0 else "le", loop.index, loop.stop)):
            self.emit(ir.Break(loop.label, self.span))

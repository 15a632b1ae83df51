"""Finds barriers and warp operations that only some of their threads reach, or others too."""

from __future__ import annotations

import numpy as np

from kaio_nb import ir
from kaio_nb.checker.detector import Detector
from kaio_nb.checker.report import Finding
from kaio_nb.sim.observer import Arrivals, Watcher
from kaio_nb.sim.state import Batch, ThreadGroup
from kaio_nb.sim.values import Value, ballot, bits, number

_BARRIER_HINT = (
    "every thread of a block must reach the same barrier: move it out of the branch, or give the "
    "loop the same number of iterations in every thread"
)
_COLLECTIVE_HINT = (
    "{} has a barrier inside, so every thread of the block must call it: move it out of the "
    "branch, and let a thread with no data pass a neutral value, such as 0 for a sum"
)
_MEMBERS_HINT = (
    "every lane in the mask must make the call: move it out of the branch, or pass a mask of just "
    "the lanes that take the branch"
)
_CALLER_HINT = (
    "a lane that makes the call must be in its mask: pass a mask of all the lanes that come here, "
    "or put the call in a branch that only the mask's lanes take"
)


class Divergence(Detector):
    def begin(self, batch: Batch) -> None:
        self._alive = np.zeros(batch.size, bool)
        self._alive[batch.lanes] = True

    def ended(self, group: ThreadGroup) -> None:
        self._alive[group.lanes] = False

    def barrier(self, batch: Batch, arrivals: Arrivals) -> None:
        barriers = list(dict.fromkeys(barrier for barrier, _ in arrivals))
        if len(barriers) == 1:
            return
        waits_at = np.full(batch.size, -1)
        for barrier, lanes in arrivals:
            waits_at[lanes] = barriers.index(barrier)
        rows = waits_at.reshape(len(batch.blocks), -1)
        leaders = (rows >= 0).argmax(axis=1)
        strays = (rows >= 0) & (rows != rows[np.arange(len(rows)), leaders][:, None])
        split = strays.any(axis=1) & ~batch.halted
        if split.any():
            # Whatever such a block did next would only be a consequence.
            batch.halted |= split
            row = int(split.argmax())
            pair = [row * batch.stride + int(t) for t in (leaders[row], strays[row].argmax())]
            self._report(batch, [(barriers[waits_at[lane]], lane) for lane in pair])

    def _report(self, batch: Batch, pair: list[tuple[ir.Barrier, int]]) -> None:
        # The earlier barrier is the one that some threads skipped.
        order = list(ir.walk(self.subject.function.body))
        (skipped, one), (reached, other) = sorted(pair, key=lambda p: order.index(p[0]))
        message = (
            f"{self.subject.thread(batch, one)} waits at the barrier at line {skipped.span.line}, "
            f"while {self.subject.thread(batch, other)} waits at another, at line "
            f"{reached.span.line}"
        )
        call = skipped.span.via
        hint = _COLLECTIVE_HINT.format(call) if call.startswith("block_") else _BARRIER_HINT
        events = tuple(self.subject.event(batch, lane, barrier.span) for barrier, lane in pair)
        finding = Finding("barrier-divergence", message, skipped.span, hint, reached.span, events)
        self.by_line.setdefault((skipped.span.source, skipped.span.line), finding)

    def watch(self, statement: ir.Statement) -> Watcher | None:
        if not isinstance(statement, (ir.Collective, ir.Barrier)) or statement.members is None:
            return None
        span, width = statement.span, self.subject.function.warp_size
        position = len(ir.operands(statement)) - 1
        weights = np.uint64(1) << np.arange(width, dtype=np.uint64)
        names_all = statement.members == ir.from_bits(ir.lane_mask(width), -1)
        key = span.source, span.line

        def report(group: ThreadGroup, lane: int, message: str, hint: str) -> None:
            events = (self.subject.event(group.batch, lane, span),)
            self.by_line[key] = Finding("barrier-divergence", message, span, hint, None, events)

        def compare(group: ThreadGroup, *values: Value) -> None:
            if key in self.by_line:
                return
            lanes, masks = group.lanes, values[position]
            if not names_all and (left_out := bits(masks) & weights[lanes % width] == 0).any():
                at = int(left_out.argmax())
                message = (
                    f"{self.subject.thread(group.batch, lanes[at])} is lane {lanes[at] % width}, "
                    f"which the mask {number(bits(masks), at):#010x} of this warp "
                    "operation leaves out"
                )
                report(group, lanes[at], message, _CALLER_HINT)
                return
            if len(lanes) == len(group.batch.lanes):
                return
            alive = (self._alive.reshape(-1, width) @ weights)[lanes // width]
            missing = bits(masks) & alive & ~ballot(lanes, width, np.ones(1, bool))
            if missing.any():
                at = int((missing != 0).argmax())
                mask, lane = int(number(missing, at)), int(lanes[at])
                absent = lane - lane % width + (mask & -mask).bit_length() - 1
                message = (
                    f"{self.subject.thread(group.batch, lane)} reaches this warp operation with "
                    f"a mask that names {self.subject.thread(group.batch, absent)}, which does "
                    "not reach it"
                )
                report(group, lane, message, _MEMBERS_HINT)

        return compare

"""Marks what a shuffle takes from a lane that is absent or outside its mask.

In PTX, and so in CUDA C and numba, that value is undefined. Our own `shfl_*` gives the caller's
value instead, which is noted only where it is added up, and so counts twice.
"""

from __future__ import annotations

import numpy as np

from kaio_nb import ir
from kaio_nb.checker.detector import Detector, Subject
from kaio_nb.checker.report import Finding
from kaio_nb.checker.taint import Level, Origin, Taint, Use
from kaio_nb.sim.observer import Watcher
from kaio_nb.sim.state import ThreadGroup
from kaio_nb.sim.values import Value, bits, shuffle_sources

_HINT = (
    "use the value only where that lane takes part; or launch whole warps and let all their lanes "
    "make the call{}, where those with no data pass a neutral value, such as 0 for a sum"
)
_NOTE_HINT = "call warp_reduce_sum(), which adds each lane once; or " + _HINT.format("")


class Shuffles(Detector):
    def __init__(self, subject: Subject, taint: Taint) -> None:
        super().__init__(subject)
        self._taint = taint

    def watch(self, statement: ir.Statement) -> Watcher | None:
        s, function = statement, self.subject.function
        if not (isinstance(s, ir.Collective) and s.name.startswith("shfl")) or s.span.via:
            return None
        is_defined, width = s.members is None and not self.subject.is_ptx, function.warp_size
        if is_defined and not self._is_summed(s.dest):
            return None
        level = Level.NOTE if is_defined else Level.STORED
        origin = Origin(s, level, lambda use: self._explain(use, s, is_defined))
        names_all = s.members in (None, ir.from_bits(ir.lane_mask(width), -1))

        def test(group: ThreadGroup, value: Value, n: Value, *rest: Value) -> None:
            lanes = group.lanes
            if names_all and len(lanes) == group.batch.size:
                return
            source, _, present = shuffle_sources(s.name, lanes, width, n)
            unnamed = np.zeros(len(lanes), bool)
            if not names_all:
                unnamed = bits(rest[0]) >> (source % width).astype(np.uint64) & np.uint64(1) == 0
            lacking = (source >= 0) & (source < width) & (unnamed | ~present)
            if is_defined:
                lacking &= value != 0
            if lacking.any():
                self._taint.mark(origin, lanes[lacking], (2 * source + unnamed)[lacking])

        return test

    def _is_summed(self, result: ir.Temp) -> bool:
        """Whether it, or a copy of it, is an operand of an addition."""
        flow = self.subject.flow
        copies, pending = {result}, [result]
        while pending:
            for user in flow.users.get(pending.pop(), ()):
                made: list[ir.Temp] = []
                if isinstance(user, ir.Write):
                    reads = (s for s in ir.walk(flow.function.body) if isinstance(s, ir.Read))
                    made = [read.dest for read in reads if read.slot is user.slot]
                elif isinstance(user, ir.Op) and user.name in ("cast", "select"):
                    made = [user.dest]
                elif isinstance(user, ir.Op) and user.name == "add":
                    return True
                pending += [temp for temp in made if temp not in copies]
                copies.update(made)
        return False

    def _explain(self, use: Use, shuffle: ir.Collective, is_defined: bool) -> Finding:
        source, unnamed = divmod(use.detail, 2)
        why = "is not in the mask" if unnamed else "does not take part"
        start = (
            f"{self.subject.thread(use.batch, use.lane)} shuffles from lane {source}, which {why}"
        )
        if is_defined:
            message = f"{start}, so it gets its own value back, which a sum counts again: {use}"
            return Finding("absent-lane", message, shuffle.span, _NOTE_HINT, use.span)
        message = f"{start}, so what it gets is undefined: {use}"
        hint = _HINT.format(" with a full mask")
        events = (self.subject.event(use.batch, use.lane, shuffle.span, phase=None),)
        return Finding("undefined-shuffle", message, shuffle.span, hint, use.span, events)

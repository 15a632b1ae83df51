"""Finds where lanes can leave each statement for, and whether others stay behind when they do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from kaio_nb import ir
from kaio_nb.analysis.control_flow import EXITS, NESTED, Destination, destination, outward_exits
from kaio_nb.analysis.uniformity import Uniformity
from kaio_nb.passes.lowering.status import starts_phase

RETURN: Destination = (ir.Return, None)
DROP: Destination = (ir.Check, None)  # where a `Loop` sends faulted lanes, once it has no others

_WORK = (ir.Load, ir.Store, ir.Atomic, ir.Collective, ir.Loop, ir.For)


def after_faults(body: ir.Body, reached: bool = False) -> Iterator[ir.Statement]:
    """The statements that a lane may run after an access of its own has failed its check."""
    for s in body:
        fails = any(inner.access.checked for inner in ir.accesses((s,)))
        inside = reached or (fails and isinstance(s, (ir.Loop, ir.For)))
        if inside:
            yield s
        for nested in ir.bodies(s):
            yield from after_faults(nested, inside)
        reached = fails or (reached and not starts_phase(s))


def unmasked_writes(body: ir.Body) -> set[ir.Write]:
    """The writes that may change lanes that are off too, which keeps the mask out of a loop's
    dependency chain. Those lanes are outside the loop, and only the loop reads the variable."""
    reads = _reads(body)
    found: set[ir.Write] = set()

    def visit(body: ir.Body, repeats: bool) -> None:
        fresh: set[ir.Slot] = set()  # set again before a lane comes back to a loop in this body
        for s in body:
            if isinstance(s, ir.Write):
                fresh.add(s.slot)
            is_loop = isinstance(s, (ir.Loop, ir.For))
            for nested in ir.bodies(s):
                visit(nested, repeats or is_loop)
                if is_loop and not any(isinstance(e, ir.Continue) for e in outward_exits(nested)):
                    inside = _reads(nested)
                    found.update(
                        write
                        for write in nested
                        if isinstance(write, ir.Write)
                        and inside[write.slot] == reads[write.slot]
                        and (write.slot in fresh or not repeats)
                    )

    visit(body, repeats=False)
    return found


def _reads(body: ir.Body) -> Counter[ir.Slot]:
    return Counter(s.slot for s in ir.walk(body) if isinstance(s, ir.Read))


class Flow:
    """
    divergent   the goals that some lanes may reach before others
    escapes   for a statement or a goal, the outer goals that are reached from inside it
    size      the statements in a statement, itself included
    dropping  the loops that may send lanes to DROP
    working   the statements that run faster with all lanes on: they hold accesses or loops
    """

    def __init__(self, body: ir.Body, uniformity: Uniformity, dropping: set[ir.Statement]) -> None:
        self.uniformity = uniformity
        self.dropping = dropping
        self.divergent: set[Destination] = set()
        self.escapes: dict[ir.Statement | Destination, set[Destination]] = {}
        self.size: dict[ir.Statement, int] = {}
        self.working: set[ir.Statement] = set()
        self._body(body)

    def _body(self, body: ir.Body) -> set[Destination]:
        goals: set[Destination] = set()
        for s in body:
            self.size[s] = 1
            if isinstance(s, _WORK):
                self.working.add(s)
            if isinstance(s, EXITS):
                goals.add(destination(s))
            elif isinstance(s, NESTED):
                self.escapes[s] = self._nested(s)
                goals |= self.escapes[s]
        return goals

    def _nested(self, s: ir.If | ir.Block | ir.Loop | ir.For) -> set[Destination]:
        goals: set[Destination] = set()
        for body in ir.bodies(s):
            goals |= self._body(body)
            self.size[s] += sum(self.size[inner] for inner in body)
            if not self.working.isdisjoint(body):
                self.working.add(s)
        if isinstance(s, ir.If):
            if self.uniformity.varies(*ir.operands(s)):
                self.divergent |= goals
            return goals
        if s in self.dropping:
            goals.add(DROP)
        if self.uniformity.varies(*ir.operands(s)):
            self.divergent.add((ir.Break, s.label))
        for own in ((ir.Continue, s.label), (ir.Break, s.label)):
            goals = self.escapes[own] = goals - {own}
            if own in self.divergent:
                self.divergent |= goals
        return goals

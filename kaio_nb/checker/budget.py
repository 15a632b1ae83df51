"""Stops a check after a fixed amount of work.

Work is counted in the source's terms (accesses, loop iterations and lines), never in time or in the
IR's operations, so a check stops at the same point on every machine and in later releases.
"""

from __future__ import annotations

from kaio_nb import ir
from kaio_nb.analysis.dependence import storage, written_storage
from kaio_nb.checker.detector import Site, is_visible
from kaio_nb.sim.observer import Arrivals, Observer, Watcher
from kaio_nb.sim.state import Batch, ThreadGroup

_VECTOR_STEPS = 1000  # what anything costs, however few threads do it
_LINES_PER_STEP = 4
_FIRST_ITERATION_FACTOR = 4
_AMPLE = 8
_MAX_LOGGED = 1 << 22  # accesses that the search for races keeps, at about 40 bytes each
_ACCESS_STEPS = {ir.Load: 1, ir.Store: 3, ir.Atomic: 10}  # writes have to be searched for races


class OutOfSteps(Exception):
    pass


class Budget(Observer):
    """A step is one thread's access, barrier or few lines. `fixed` counts the further steps that
    do not grow with the threads of a batch. A run that `logs` accesses, to find races, also stops
    when its log is full, and has longer to get once round a loop with a barrier: only then does a
    missing barrier at the end of that loop show."""

    def __init__(self, function: ir.Function, limit: int | None, logs: bool = True) -> None:
        self.limit = limit
        self.steps = self.fixed = self._logged = 0
        self._written = written_storage(function.body) if logs else set()
        self._entry = _weight(function.body)
        loops = (s for s in ir.walk(function.body) if logs and isinstance(s, (ir.Loop, ir.For)))
        self._opened = {
            s: 0 for loop in loops for s in ir.walk(loop.body) if isinstance(s, ir.Barrier)
        }
        self._factor = 1

    def covers(self, times: float, batches: int) -> bool:
        """Whether there is ample room left for `times` the work so far, done in `batches`."""
        needed = self.steps * times + self.fixed * batches
        return self.limit is None or (
            self.steps + self.fixed + 2 * needed <= self.limit
            and self._logged * times <= _MAX_LOGGED
        )

    def _spend(self, threads: int, weight: int = 1) -> None:
        self.steps += weight * threads
        self.fixed += weight * _VECTOR_STEPS
        if self.limit is not None and (
            self.steps + self.fixed > self._factor * self.limit or self._logged > _MAX_LOGGED
        ):
            raise OutOfSteps

    def watch_access(self, statement: Site) -> Watcher | None:
        if not is_visible(statement, "global", "shared", "local", "const"):
            return None
        weight = _ACCESS_STEPS[type(statement)]
        buffer = statement.access.buffer
        logged = buffer.space == "global" and storage(buffer) in self._written

        def spend(group: ThreadGroup, *values: object) -> None:
            self._logged += logged * len(group.lanes)
            self._spend(len(group.lanes), weight)

        return spend

    def watch_iteration(self, statement: ir.Loop | ir.For) -> Watcher | None:
        if statement.span.via not in ("", "range"):
            return None
        weight = _weight(statement.body)
        return lambda group: self._spend(len(group.lanes), weight)

    def begin(self, batch: Batch) -> None:
        self.steps += self._entry * len(batch.lanes)

    def barrier(self, batch: Batch, arrivals: Arrivals) -> None:
        for barrier in self._opened.keys() & {barrier for barrier, _ in arrivals}:
            self._opened[barrier] += 1
        self._factor = _FIRST_ITERATION_FACTOR if max(self._opened.values(), default=0) == 1 else 1
        if threads := sum(len(lanes) for barrier, lanes in arrivals if not barrier.span.via):
            self._spend(threads)


def surely_covers(function: ir.Function, threads: int, limit: int) -> bool:
    """Whether `Budget.covers` would hold, with no need of a sample: the kernel has no loop."""
    steps = _weight(function.body)
    for s in ir.walk(function.body):
        if isinstance(s, Site) and s.access.buffer.space == "global":
            steps += _ACCESS_STEPS[type(s)]
        elif isinstance(s, (Site, ir.Loop, ir.For, ir.Barrier)):
            return False
    return _AMPLE * steps * threads <= min(limit, _MAX_LOGGED)


def _weight(body: ir.Body) -> int:
    """A call that works across threads, such as a reduction, counts as many lines."""
    statements = list(ir.walk(body))
    lines = {(s.span.source.name, s.span.line) for s in statements}
    calls = {s.span for s in statements if isinstance(s, ir.Collective) and s.span.via}
    return 1 + len(lines) // _LINES_PER_STEP + 8 * len(calls)

"""Explains a read of unset shared memory by the return or the guard that kept its writer away.

Threads that leave before a barrier are legal, so they are blamed only where one of them would have
written the element: the addresses of the others' store, extended to that thread, must reach it.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from kaio_nb import ir
from kaio_nb.analysis.dependence import storage
from kaio_nb.checker.detector import Detector, Site, Subject, is_visible
from kaio_nb.checker.report import Finding
from kaio_nb.sim.observer import Watcher
from kaio_nb.sim.state import Batch, ThreadGroup
from kaio_nb.sim.values import Value, spread
from kaio_nb.support.source import Span

_STORES_KEPT = 64  # for each store in the source
_RETURN = re.compile(r"[^\n#]*?[\s{]*\breturn\b")  # on a test's line, or first in its branch


@dataclass(frozen=True, repr=False)
class EarlyExit(Finding):
    """`symptoms` are the findings that it stands for."""

    symptoms: tuple[Finding, ...] = ()


class EarlyExits(Detector):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._has_barrier = bool(_barrier(subject.function.body))
        self._around_barriers = {
            s.label
            for s in (ir.walk(subject.function.body) if self._has_barrier else ())
            if isinstance(s, (ir.Block, ir.Loop, ir.For)) and _barrier(s.body)
        }

    def _jumps_past_barrier(self, arm: ir.Body) -> bool:
        if arm and isinstance(arm[-1], (ir.Break, ir.Continue)):
            return arm[-1].label in self._around_barriers
        return bool(arm) and isinstance(arm[-1], ir.Return)

    def begin(self, batch: Batch) -> None:
        # The lanes that each branch has led past a barrier, and the lanes and addresses of stores.
        self._left: dict[ir.If, Value] = defaultdict(lambda: np.zeros(batch.size, bool))
        self._stores: dict[ir.Store, deque[tuple[Value, Value]]] = defaultdict(
            lambda: deque(maxlen=_STORES_KEPT)
        )

    def watch_branch(self, statement: ir.If | ir.For) -> Watcher | None:
        if not (self._has_barrier and isinstance(statement, ir.If)):
            return None
        arms = statement.then, statement.otherwise
        leaves = [
            not _barrier(arm) and bool(_barrier(other) or self._jumps_past_barrier(arm))
            for arm, other in (arms, arms[::-1])
        ]

        def note(group: ThreadGroup, condition: Value) -> None:
            if len(condition) > 1:
                self._left[statement][group.lanes[condition == leaves[0]]] = True

        return note if leaves[0] != leaves[1] else None

    def watch_access(self, statement: Site) -> Watcher | None:
        if not (isinstance(statement, ir.Store) and is_visible(statement, "shared")):
            return None

        def keep(group: ThreadGroup, address: Value, before: Value, after: Value) -> None:
            if self._left and len(group.lanes) < len(group.batch.lanes):
                self._stores[statement].append((group.lanes, address))

        return keep if self._has_barrier else None

    def explain(
        self, symptom: Finding, buffer: ir.Buffer, batch: Batch, reader: int, address: int
    ) -> Finding:
        """The cause of the `symptom`, or else the symptom itself."""
        first = reader - reader % batch.stride
        block = slice(first, first + math.prod(batch.launch.block))
        guards = {guard: left[block] for guard, left in self._left.items() if not left[block].all()}
        absent = np.any(list(guards.values()), axis=0)
        if not absent.any():
            return symptom
        writer = self._writer(storage(buffer), batch, first, absent, address)
        if writer is None:
            return symptom
        guard = next(guard for guard, left in guards.items() if left[writer])
        thread = self.subject.thread(batch, first + writer)
        sync, name = self.subject.spell("sync_threads()"), buffer.name
        fill = f"let a thread with no data store a neutral value, such as 0, in {name}"
        span, barrier = _return(guard), _barrier((guard,))
        if span:
            cause = f"returns at line {span.line}, before the barrier"
            hint = (
                f"take out the return, so that every thread reaches {sync}: {fill}, and guard "
                "only the accesses to the other arrays"
            )
        else:
            span = barrier.span if barrier else guard.span
            cause = f"skips the barrier because of the test at line {guard.span.line}"
            hint = f"put {sync} where every thread reaches it, and before it {fill}"
        message = (
            f"{thread} {cause}, and leaves its part of {name} uninitialized: {symptom.message}"
        )
        events = self.subject.event(batch, first + writer, guard.span, phase=None), *symptom.events
        return EarlyExit(
            "barrier-divergence", message, span, hint, symptom.span, events, symptoms=(symptom,)
        )

    def _writer(
        self, place: Hashable, batch: Batch, first: int, absent: Value, address: int
    ) -> int | None:
        """The `absent` thread that would have stored there, by a store that all the others made."""
        positions = np.unravel_index(np.arange(len(absent)), batch.launch.block, order="F")
        terms = np.column_stack([np.ones(len(absent)), *positions])
        for store, runs in self._stores.items():
            for lanes, addresses in runs if storage(store.access.buffer) == place else ():
                here = (first <= lanes) & (lanes < first + len(absent))
                threads, known = lanes[here] - first, spread(addresses, len(lanes))[here]
                if not np.array_equal(threads, np.flatnonzero(~absent)):
                    continue
                fit, _, rank, _ = np.linalg.lstsq(terms[threads], known, rcond=None)
                reach = np.rint(terms @ fit)
                if rank < np.linalg.matrix_rank(terms):  # too few threads are left to tell
                    return int(absent.argmax())
                if np.array_equal(reach[threads], known) and address in reach[absent]:
                    return int((absent & (reach == address)).argmax())
        return None


def merged(findings: list[Finding]) -> list[Finding]:
    """The first for each line. An early exit stands for all the reads that it left unset."""
    by_line: dict[Hashable, Finding] = {}
    for finding in findings:
        key = finding.span.source, finding.line, finding.kind
        known = by_line.setdefault(key, finding)
        if known is not finding and isinstance(known, EarlyExit) and isinstance(finding, EarlyExit):
            by_line[key] = replace(known, symptoms=known.symptoms + finding.symptoms)
    return list(by_line.values())


def _barrier(body: ir.Body) -> ir.Barrier | None:
    barriers = (s for s in ir.walk(body) if isinstance(s, ir.Barrier) and s.scope == "block")
    return next(barriers, None)


def _return(guard: ir.If) -> Span | None:
    """Where the source returns. NVRTC makes a return and a guard alike, so its text is asked."""
    source, number = guard.span.source, guard.span.line
    if found := _RETURN.match("\n".join(source.lines[number - 1 :])):
        return Span(source, number + found[0].count("\n"))
    exits = (arm[-1].span for arm in (guard.then, guard.otherwise) if arm and not _barrier(arm))
    return next((span for span in exits if span.text.startswith("return")), None)

"""The simulator's scheduler, made to pause, and to put two threads' accesses in a given order.

All the threads that are at a line run it together. To order two accesses, the thread that is to
come second sleeps just before its own, with its warp if the other thread is not in that. A GPU may
do the same, so whatever comes of it can really happen.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from kaio_nb import ir
from kaio_nb.backends.protocol import Launch
from kaio_nb.backends.sim import arguments
from kaio_nb.checker.detector import Observers, Site, verb
from kaio_nb.checker.overlay import Overlay
from kaio_nb.checker.report import Event
from kaio_nb.debugger.memory import Memory
from kaio_nb.debugger.recorder import Recorded, Recorder
from kaio_nb.passes.lowering.status import Record
from kaio_nb.sim.access import AccessStep
from kaio_nb.sim.observer import Arrivals, Observer, Watcher
from kaio_nb.sim.scheduler import NobodyLeft, Scheduler
from kaio_nb.sim.segments import Segment, is_warp_operation
from kaio_nb.sim.simulation import Simulation
from kaio_nb.sim.state import Batch, ThreadGroup
from kaio_nb.sim.steps import Executable
from kaio_nb.sim.values import Value, spread

_STEPS_AT_ONCE = 64

Order = tuple[Event, Event]


class _Paused(Exception):
    pass


class _Debugging(Simulation):
    def report(self, fault: Record) -> bool:
        """Other threads go on after a fault, as far as the next barrier."""
        return False


def is_site_of(event: Event, s: ir.Statement) -> bool:
    return (
        isinstance(s, Site)
        and (s.span.line, s.span.source) == (event.span.line, event.span.source)
        and (s.access.buffer.name, verb(s)) == (event.array, event.verb)
    )


def reaches(event: Event, lane: int, site: Site, lanes: Value, addresses: Value) -> bool:
    """Whether the event's `lane` is among these, and touches the event's byte."""
    own = spread(addresses, len(lanes))[lanes == lane]
    return bool(len(own)) and 0 <= event.address - own[0] < site.access.type.size


class _Leader(Observer):
    """Tells the playback of the access that is to come first, and of barriers after it."""

    playback: Playback

    def __init__(self, event: Event) -> None:
        self._event = event

    def watch_access(self, statement: Site) -> Watcher | None:
        def look(group: ThreadGroup, addresses: Value, *values: Value) -> None:
            lane = self.playback.lane(self._event)
            if reaches(self._event, lane, statement, group.lanes, addresses):
                self.playback.lead()

        return look if is_site_of(self._event, statement) else None

    def watch(self, statement: ir.Statement) -> Watcher | None:
        if not isinstance(statement, ir.Barrier):
            return None
        return lambda group, *members: self.playback.synchronise(group.lanes, group.batch.warp_size)

    def barrier(self, batch: Batch, arrivals: Arrivals) -> None:
        for _, lanes in arrivals:
            self.playback.synchronise(lanes, batch.stride)


class Playback(Scheduler):
    """Runs `blocks` under a recorder. `met` has the two steps of the `order`, once it has held."""

    def __init__(
        self,
        function: ir.Function,
        launch: Launch,
        blocks: Sequence[int],
        recorder: Recorder,
        order: Order | None,
    ) -> None:
        leader = _Leader(order[0]) if order else None
        cuts = {
            s
            for s in (ir.walk(function.body) if order else ())
            if order and (is_warp_operation(s) or is_site_of(order[1], s))
        }
        code = Executable(function, Observers(recorder, *[leader] if leader else []), cuts)
        values = arguments(function, launch, Overlay(function).attach)
        super().__init__(_Debugging(code, launch, values), np.array(blocks))
        self.contents = Memory(self, function, launch)
        recorder.start(self.simulation, self, self.contents)
        self._recorder, self._order, self._pause_at = recorder, order, 0
        self.met: tuple[Recorded, Recorded] | None = None
        self._led: Recorded | None = None
        self._follower: tuple[Segment, ThreadGroup] | None = None
        self._is_let_go = self._is_split = False
        self._waited: set[Segment] = set()
        for segment in code.segments:
            gates = [partial(self._pause, segment)]
            if order and segment.statements and segment.statements[0] in cuts:
                is_access = isinstance(segment.statements[0], Site)
                gate = self._follow if is_access else self._converge
                gates.append(partial(gate, segment, segment.steps[:1]))
            segment.steps[:0] = gates
        if leader:
            leader.playback = self

    def lane(self, event: Event) -> int:
        return int(np.flatnonzero(self.blocks == event.block)[0]) * self.stride + event.thread

    def play(self) -> bool | None:
        """Some more steps. Then true if all threads have ended, and false if none can go on."""
        self._pause_at = len(self._recorder.steps) + _STEPS_AT_ONCE
        try:
            with np.errstate(all="ignore"):
                while not self.run(patient=True):
                    if self._follower is None or self._is_let_go:
                        return False
                    self._is_let_go = True  # The leader is waiting for it, so not this time.
        except _Paused:
            return None
        return True

    def lead(self) -> None:
        """The first access has been made."""
        if self.met is None:
            self._led = self._recorder.steps[-1]
            self._wake()

    def synchronise(self, lanes: Value, size: int) -> None:
        """A barrier for each `size` lanes orders what comes before it, so that was not the race."""
        assert self._order
        first, second = map(self.lane, self._order)
        if first // size == second // size and first in lanes and second in lanes:
            self._led = None

    def _pause(self, segment: Segment, group: ThreadGroup) -> None:
        if len(self._recorder.steps) >= self._pause_at:
            self._send(segment, group)
            raise _Paused

    def _wake(self) -> None:
        if self._follower in self._asleep:
            self._asleep.remove(self._follower)
            self._send(*self._follower)

    def _follow(self, segment: Segment, steps: Sequence[object], group: ThreadGroup) -> None:
        """Before an access that may be the second."""
        access = steps[0]
        assert self._order and isinstance(access, AccessStep)
        first, second = map(self.lane, self._order)
        addresses = access.address(group.registers)
        if self.met or not reaches(
            self._order[1], second, access.statement, group.lanes, addresses
        ):
            return
        if self._led or self._is_let_go:
            if self._follower:
                self._recorder.close()
            self._follower, self._is_let_go = None, False
            if self._led:
                self.met = self._led, self._recorder.visit(access.statement.span, group.lanes)
            return
        is_split = first // self.warp_size == second // self.warp_size
        size = 1 if is_split else self.warp_size
        held = group.lanes // size == second // size
        self._is_split |= is_split
        self._follower = segment, group.subset(held, segment.live)
        self._asleep.append(self._follower)
        if held.all():
            raise NobodyLeft
        group.keep(~held)

    def _converge(self, segment: Segment, steps: object, group: ThreadGroup) -> None:
        """Before a warp operation. The lanes of a warp that we have split must all come to it."""
        if not self._is_split:
            return
        assert self._order
        self._advanced = True
        if self._follower:
            self._is_let_go = True
            self._wake()
        elif segment in self._waited:
            self._waited.remove(segment)
            self._is_split = not np.isin([*map(self.lane, self._order)], group.lanes).all()
            return
        self._waited.add(segment)
        self._asleep.append((segment, group))
        raise NobodyLeft

"""Runs the threads of some blocks together: branches, barriers, waiting loops and faults.

Threads run in rounds. In a round each runs until it ends, reaches a block barrier, or falls asleep
in a loop that waits for another thread. Between rounds, barriers open and sleepers wake.
"""

from __future__ import annotations

import zlib

import numpy as np

from kaio_nb import ir
from kaio_nb.analysis.dependence import storage
from kaio_nb.passes.lowering import status
from kaio_nb.passes.lowering.status import Record
from kaio_nb.sim.memory import Copies
from kaio_nb.sim.segments import Segment
from kaio_nb.sim.simulation import Simulation
from kaio_nb.sim.state import Batch, ThreadGroup, merge
from kaio_nb.sim.values import Value, number, spread
from kaio_nb.sim.waiting import Wait, is_explicit

_ITERATIONS_AWAKE = (
    64  # a loop that polls gives way this often, even if it is not seen to be stalled
)
_STALLED_ROUNDS = 3  # rounds without progress after which no more can be expected
_IDLE_ROUNDS = 2048  # the same, where the loops are not seen to be stalled
_CONTENDED_LANES = 1 << 11  # an iteration of a spin lock costs as much as the lanes that wait on it
_RESIDENT_LANES = 1 << 18  # about as many threads as a large GPU holds at once


def run(simulation: Simulation) -> None:
    """Run a launch's blocks, a batch at a time in rising order, up to the first fault."""
    spins = any(is_explicit(poll) for w in simulation.code.waits.values() for poll in w.polls)
    size = simulation.blocks_per_batch(_CONTENDED_LANES) if spins else simulation.blocks_per_batch()
    upcoming = simulation.batches(size)
    waiting: list[Scheduler] = []
    with np.errstate(all="ignore"):
        while simulation.fault is None:
            # Blocks that wait for a later one stay resident while it starts, as on a GPU.
            if sum(batch.size for batch in waiting) < _RESIDENT_LANES:
                if (blocks := next(upcoming, None)) is not None:
                    waiting.append(Scheduler(simulation, blocks))
                elif not waiting:
                    break
            waiting = [batch for batch in waiting if not batch.run()]


class NobodyLeft(Exception):
    """Every thread of the running group has been dropped."""


class Scheduler(Batch):
    def __init__(self, simulation: Simulation, blocks: Value) -> None:
        width = simulation.code.function.warp_size
        super().__init__(simulation.launch, width, blocks, simulation.registers)
        self.simulation = simulation
        self.memory.update(simulation.memory)
        self._allocate()
        self._segments = simulation.code.segments
        self._observer = simulation.code.observer
        self._ready = {0: [ThreadGroup(self, self.lanes, simulation.registers.copy())]}
        self._parked: list[tuple[Segment, ThreadGroup]] = []  # each with its barrier's segment
        self._asleep: list[tuple[Segment, ThreadGroup]] = []
        self._held: list[tuple[Segment, ThreadGroup]] = []  # waiting for sleepers of their warp
        self._spinning = np.zeros(len(blocks), bool)  # blocks with threads in a stalled loop
        self._holding = True
        self._advanced = self._busy = False
        self.stalled: tuple[Wait, int] | None = None  # the last loop seen to stall, and a lane

    def _allocate(self) -> None:
        copies = {}
        for buffer in self.simulation.code.buffers:
            if buffer.space in ("shared", "local"):
                if (key := storage(buffer)) not in copies:
                    sharers = self.stride if buffer.space == "shared" else 1
                    copies[key] = Copies(self.simulation.nbytes(buffer), self.size, sharers)
                self.memory[buffer] = copies[key]

    @property
    def in_step(self) -> bool:
        return not (self._asleep or self._held)

    def run(self, patient: bool = False) -> bool:
        """True once all threads have ended, and false if those left are waiting in vain.

        If `patient`, only loops that are seen to be stalled count as that. It can be called again.
        """
        idle = stalled = 0
        sleepers: list[tuple[int, int]] = []
        while True:
            self._advanced = self._busy = False
            while self._ready:
                segment = self._segments[min(self._ready)]
                self._advance(segment, merge(self._ready.pop(segment.number), segment.live))
            if self._advanced:
                self._spinning[:] = False
            if self._open_barriers() or self._advanced:
                idle = stalled = 0
            if self.in_step:
                if not self._ready:
                    return True
                continue
            before, sleepers = sleepers, [(s.number, len(c.lanes)) for s, c in self._asleep]
            if sleepers != before:
                self._spinning[:] = False
                idle = stalled = 0
            else:
                idle, stalled = idle + 1, 0 if self._busy else stalled + 1
            in_vain = stalled >= _STALLED_ROUNDS or idle >= _IDLE_ROUNDS
            # Lanes held back for the sleepers' sake may be the ones that they are waiting for.
            self._holding = not (in_vain and self._held)
            for segment, group in self._asleep + self._held:
                self._send(segment, group)
            self._asleep, self._held = [], []
            if in_vain and self._holding and (stalled or not patient):
                return False

    def _advance(self, segment: Segment, group: ThreadGroup) -> None:
        """Run a group until it splits, stops, or catches up with other threads."""
        ready = self._ready
        while True:
            if segment.reconverges and self._asleep and self._holding:
                free = self._hold_back(segment, group)
                if free is None:
                    return
                group = free
            try:
                for step in segment.steps:
                    step(group)
            except NobodyLeft:
                return
            if segment.leaves:
                self._advanced = True
            if segment.enters:
                self.progress[segment.enters].last = -1
            onward = segment.next
            if onward is None:
                self._observer.ended(group)
                return
            if segment.otherwise:
                condition = group.registers[segment.condition_register]
                passing = np.count_nonzero(condition)
                if not passing:
                    onward = segment.otherwise
                elif passing < len(condition):
                    self._send(onward, group.subset(condition, onward.live))
                    self._send(segment.otherwise, group.subset(~condition, segment.otherwise.live))
                    return
            elif segment.repeats:
                if segment.wait and self._gives_way(segment.wait, group):
                    self._asleep.append((onward, group))
                    return
            elif segment.control:
                self._parked.append((segment, group))
                return
            if ready and onward.number >= min(ready):
                self._send(onward, group)
                return
            segment = onward

    def _send(self, segment: Segment, group: ThreadGroup) -> None:
        if segment.is_end:
            self._observer.ended(group)
        elif len(group.lanes):
            self._ready.setdefault(segment.number, []).append(group)

    def _gives_way(self, wait: Wait, group: ThreadGroup) -> bool:
        seen = self.progress[wait]
        digest = zlib.crc32(group.lanes.tobytes(), seen.digest)
        same = digest == seen.last
        seen.digest, seen.last, seen.count = 0, digest, seen.count + 1
        if same:
            self.stalled = wait, int(group.lanes[0])
            self._spinning[group.lanes // self.stride] = wait.has_barrier
            return True
        self._advanced |= wait.has_barrier
        if wait.polls and seen.count % _ITERATIONS_AWAKE == 0:
            self._busy = True
            return True
        return False

    def _hold_back(self, segment: Segment, group: ThreadGroup) -> ThreadGroup | None:
        """The part of a group whose warps have nobody asleep."""
        width = self.simulation.code.function.warp_size
        sleeping = np.zeros(self.size // width, bool)
        for _, sleeper in self._asleep:
            sleeping[sleeper.lanes // width] = True
        held = sleeping[group.lanes // width]
        if not held.any():
            return group
        self._held.append((segment, group.subset(held, segment.live)))
        return None if held.all() else group.subset(~held, segment.live)

    def _open_barriers(self) -> bool:
        """Open the barriers of the blocks in which every live thread is at one.

        True if that is progress, which it is not for a block that spins through a barrier.
        """
        if not self._parked:
            return False
        opening = np.ones(len(self.blocks), bool)
        for _, group in self._asleep + self._held:
            opening[group.lanes // self.stride] = False
        passing, self._parked = self._partition(self._parked, opening)
        if not passing:
            return False
        self._observer.barrier(
            self, [(s.control, c.lanes) for s, c in passing if isinstance(s.control, ir.Barrier)]
        )
        self.phases += opening
        for segment, group in self._partition(passing, ~self.halted)[0]:
            assert segment.next
            self._send(segment.next, group)
        spinning = self._spinning
        return not (
            spinning.any() and all(spinning[c.lanes // self.stride].all() for _, c in passing)
        )

    def _partition(
        self, parked: list[tuple[Segment, ThreadGroup]], chosen: Value
    ) -> tuple[list[tuple[Segment, ThreadGroup]], list[tuple[Segment, ThreadGroup]]]:
        """The parked threads of the `chosen` blocks, and those of the others."""
        if chosen.all():
            return parked, []
        inside: list[tuple[Segment, ThreadGroup]] = []
        outside: list[tuple[Segment, ThreadGroup]] = []
        for segment, group in parked:
            assert segment.next
            here = chosen[group.lanes // self.stride]
            for side, part in ((inside, here), (outside, ~here)):
                if part.all():
                    side.append((segment, group))
                elif part.any():
                    side.append((segment, group.subset(part, segment.next.live)))
        return inside, outside

    def record(self, group: ThreadGroup, site: status.Site, at: int) -> Record:
        """A site's values for the thread at position `at` of the group."""
        position, thread = divmod(int(group.lanes[at]), self.stride)
        of = self.simulation.code.registers.of
        values = tuple(number(group.registers[of[o]], at) for o in status.recorded(site))
        return Record(site, int(self.blocks[position]), int(self.phases[position]), thread, values)

    def print(self, group: ThreadGroup, site: ir.Print) -> None:
        simulation, count = self.simulation, len(group.lanes)
        kept = min(count, simulation.max_prints - len(simulation.prints))
        simulation.prints += [self.record(group, site, at) for at in range(kept)]
        simulation.prints_dropped += count - kept

    def fail(self, group: ThreadGroup, site: status.Site, passed: Value) -> None:
        passed = spread(passed, len(group.lanes))
        self.halted[group.lanes[~passed] // self.stride] = True
        record = self.record(group, site, int(passed.argmin()))
        self._observer.fault(record)
        self._observer.ended(ThreadGroup(self, group.lanes[~passed], []))
        if self.simulation.report(record):
            limit = int(group.lanes[passed.argmin()])
            if self.simulation.code.prints:
                limit += self.stride - record.thread
            passed = passed & (group.lanes < limit)
            self._drop_from(limit)
        if not passed.any():
            raise NobodyLeft
        group.keep(passed)

    def _drop_from(self, limit: int) -> None:
        def survives(group: ThreadGroup) -> bool:
            if group.lanes[0] < limit <= group.lanes[-1]:
                group.keep(group.lanes < limit)
            return bool(group.lanes[0] < limit)

        for stopped in (self._parked, self._asleep, self._held):
            stopped[:] = [(segment, group) for segment, group in stopped if survives(group)]
        for place, groups in list(self._ready.items()):
            groups[:] = filter(survives, groups)
            if not groups:
                del self._ready[place]

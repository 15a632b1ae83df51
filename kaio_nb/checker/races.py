"""Logs the accesses to memory that the kernel writes, and finds those that nothing orders."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np

from kaio_nb import ir
from kaio_nb.analysis.dependence import storage, written_storage
from kaio_nb.checker import conflicts
from kaio_nb.checker.causality import Causality, Event, Reach, Repair, Side
from kaio_nb.checker.conflicts import Accesses
from kaio_nb.checker.detector import Detector, Site, Subject, is_visible
from kaio_nb.checker.idioms import Idioms
from kaio_nb.checker.ordering import LANE_BITS, Ordering
from kaio_nb.sim import arithmetic
from kaio_nb.sim.observer import Arrivals, Watcher
from kaio_nb.sim.state import Batch, ThreadGroup
from kaio_nb.sim.values import UNSIGNED, Value, bits, run_starts, spread

WARP, BLOCK, GRID = range(3)
_PENDING_LIMIT = 1 << 20
_SAMPLED_PAIRS = 256
_FEW_EVENTS = 1 << 14  # so few that a replay of them all is quick


@dataclass(frozen=True)
class Handover:
    """A `write` and a `read` of one location, which would order a race but for what it `lacks`."""

    lacks: Repair
    write: Site
    read: Site


@dataclass(frozen=True)
class Race:
    """`scope` is the smallest group that holds both threads. `addresses` are the accesses'."""

    first: Site
    second: Site
    first_thread: tuple[int, int]  # (thread, block)
    second_thread: tuple[int, int]
    addresses: tuple[int, int]
    scope: int
    time: int
    handover: Callable[[], Handover | None]


@dataclass
class _Log:
    """The accesses to some buffers that may overlap, cut into pieces of `grain` bytes."""

    number: int
    shared: bool
    grain: int = 8
    pending: list[tuple[int, int, Value, Value, Value, Value]] = field(default_factory=list)
    count: int = 0
    phase_start: int = 0
    phase_writes: bool = False
    recent: list[Accesses] = field(default_factory=list)  # what is left of this batch's
    finished: list[Accesses] = field(default_factory=list)  # and of each earlier batch's


class Races(Detector):
    """`met` has the sites of all conflicts, racing or not, and `excused` the storage where some
    that nothing orders did no harm on this run's data."""

    def __init__(self, subject: Subject, budget: int | None) -> None:
        super().__init__(subject)
        self._budget = budget
        self.idioms = Idioms(subject.flow)
        self.found: dict[tuple[int, int], Race] = {}
        self.met: set[Site] = set()
        self.excused: set[Hashable] = set()
        body = subject.function.body
        written = written_storage(body)
        self._sites = [
            s
            for s in ir.accesses(body)
            if is_visible(s, "global", "shared") and storage(s.access.buffer) in written
        ]
        self._numbers = {site: number for number, site in enumerate(self._sites)}
        self.kinds = {site: self._kind(site) for site in self._sites}
        self._kinds = np.array(list(self.kinds.values()), np.int8)
        self._logs: dict[Hashable, _Log] = {}
        for site in self._sites:
            buffer = site.access.buffer
            log = self._logs.setdefault(
                storage(buffer), _Log(len(self._logs), buffer.space == "shared")
            )
            log.grain = min(log.grain, site.access.type.size)
        tests = {s: self.idioms.only_test(s) for s in self._sites if isinstance(s, ir.Load)}
        self._tests = {load: test for load, test in tests.items() if test}
        self._compared: dict[ir.Statement, Value | None] = dict.fromkeys(self._tests.values())
        self._syncs_warps = any(
            isinstance(s, ir.Barrier) and s.scope == "warp" for s in ir.walk(body)
        )
        self._clock = 0
        self._log_count = len(self._logs)
        self._strong = {s: _reach(s) for s in self._sites if self.idioms.is_strong(s)}
        self._fences = {s.scope for s in ir.walk(body) if isinstance(s, ir.Fence)}
        self._signalled: dict[int, Site] = {}  # by step
        self._causality: Causality | None = None

    @property
    def gave_up(self) -> bool:
        """Whether some pairs of accesses were taken to be ordered for lack of steps."""
        return bool(self._causality and self._causality.gave_up)

    def _kind(self, site: Site) -> int:
        reads = isinstance(site, ir.Load)
        if not self.idioms.is_atomic(site):
            return conflicts.READ if reads else conflicts.WRITE
        if _reach(site) == Reach.BLOCK:
            return conflicts.BLOCK_READ if reads else conflicts.BLOCK_WRITE
        return conflicts.ATOMIC_READ if reads else conflicts.ATOMIC_WRITE

    def _tick(self) -> int:
        self._clock += 1 << LANE_BITS
        return self._clock

    def begin(self, batch: Batch) -> None:
        self._batch = batch
        self._threads = (batch.blocks[:, None] * batch.stride + np.arange(batch.stride)).ravel()
        function = self.subject.function
        self._ordering = Ordering(batch.stride, function.warp_size)
        if self.idioms.signals:
            if self._causality is None:
                narrow = Reach.BLOCK in self._strong.values() or "block" in self._fences
                self._causality = Causality(batch.stride, function.warp_size, narrow, self._budget)
            self._causality.begin(self._tick())

    def watch(self, statement: ir.Statement) -> Watcher | None:
        if isinstance(statement, ir.Barrier):
            return self._warp_barrier
        if isinstance(statement, ir.Fence):
            return partial(self._fence, Reach.BLOCK if statement.scope == "block" else Reach.DEVICE)
        if (
            isinstance(statement, ir.Collective)
            and self.idioms.signals
            and statement.dest in self.idioms.informed
        ):
            return lambda group, *values: self._meet(Event.SHUFFLE, group)
        if statement in self._compared:
            return lambda group, value, other, result: self._compared.update({statement: other})
        return None

    def _fence(self, reach: Reach, group: ThreadGroup) -> None:
        if self._causality:
            self._causality.add(Event.FENCE, self._threads[group.lanes], self._tick(), reach)

    def _warp_barrier(self, group: ThreadGroup, *members: Value) -> None:
        self.ended(group)
        if self._syncs_warps:
            self._meet(Event.WARP_BARRIER, group)

    def _meet(self, event: Event, group: ThreadGroup) -> None:
        if self._causality:
            threads = self._threads[group.lanes]
            leaders = threads[run_starts(threads // self._ordering.warp_size)]
            self._causality.add(event, leaders, self._tick())

    def ended(self, group: ThreadGroup) -> None:
        """A thread that ends counts as having reached its warp's next barrier."""
        if self._syncs_warps:
            self._ordering.warp_barriers.add(self._threads[group.lanes], self._tick())

    def watch_access(self, statement: Site) -> Watcher | None:
        if statement not in self._numbers:
            return None
        site, place = self._numbers[statement], storage(statement.access.buffer)
        log, writes = self._logs[place], not isinstance(statement, ir.Load)
        signal = self._signal(statement, log) if place in self.idioms.signals else None

        def record(group: ThreadGroup, address: Value, before: Value, after: Value) -> None:
            lanes, now = group.lanes, self._tick()
            log.pending.append((site, now, lanes, address, before, after))
            log.count += len(lanes)
            log.phase_writes |= writes
            if signal:
                signal(lanes, address, before, after)
            if log.count > _PENDING_LIMIT and log.count > sum(map(len, log.recent)):
                log.recent = [conflicts.latest(self._flush(log), self._kinds, per_thread=True)]

        return record

    def _signal(self, site: Site, log: _Log) -> Watcher | None:
        """Logs a strong access, or a store that is meant as one: that is a race of its own.
        Only a write that changes the element can be waited for."""
        if site not in self._strong and not self.idioms.is_signal(site):
            return None
        reach, acquires = _reach(site), self.idioms.acquires(site)
        read, write = Event.READ, Event.WRITE
        if self.idioms.takes_lock(site):
            read, write = Event.TRY_LOCK, Event.TAKE_LOCK

        def signal(lanes: Value, address: Value, before: Value, after: Value) -> None:
            assert self._causality
            self._signalled[self._clock >> LANE_BITS] = site
            threads, times = self._threads[lanes], self._clock + lanes
            offset = spread(address, len(lanes)) + self._batch.memory[site.access.buffer].base
            locations = self._locations(offset, site.access.type.size, log)
            if acquires:
                self._causality.add(read, threads, times, reach, locations)
            if not isinstance(site, ir.Load):
                new = spread(bits(before) != bits(after), len(lanes))
                self._causality.add(write, threads[new], times[new], reach, locations[new])

        return signal

    def _locations(self, offset: Value, size: Value | int, log: _Log) -> Value:
        """A number for each element, which tells apart the arrays but not the blocks."""
        offset = offset % (1 << 32) if log.shared else offset
        locations: Value = (offset - offset % size) * self._log_count + log.number
        return locations

    def barrier(self, batch: Batch, arrivals: Arrivals) -> None:
        opening = np.zeros(len(batch.blocks), bool)
        for _, lanes in arrivals:
            opening[lanes // batch.stride] = True
        leaders = batch.blocks[opening] * batch.stride
        self._ordering.barriers.add(leaders, self._tick())
        if self._causality:
            self._causality.add(Event.BLOCK_BARRIER, leaders, self._clock)
        if batch.in_step:
            for log in self._logs.values():
                if log.shared and not log.phase_writes:
                    log.count -= sum(len(entry[2]) for entry in log.pending[log.phase_start :])
                    del log.pending[log.phase_start :]
                log.phase_start, log.phase_writes = len(log.pending), False

    def end(self, batch: Batch) -> None:
        for log in self._logs.values():
            if log.pending or log.recent:
                accesses, log.recent = self._flush(log), []
                if not log.shared:
                    if log.finished:
                        log.finished[-1] = conflicts.latest(log.finished[-1], self._kinds, False)
                    log.finished.append(accesses)

    def finish(self) -> None:
        """Compare the batches with each other."""
        for log in self._logs.values():
            ranges = sorted((part.place[0], part.place[-1]) for part in log.finished)
            if any(low <= high for (_, high), (low, _) in pairwise(ranges)):
                self._search(Accesses.by_place(log.finished), log, across_batches=True)
        self._logs.clear()

    def _flush(self, log: _Log) -> Accesses:
        """Search what is pending, and give it sorted."""
        accesses = Accesses.by_place(log.recent + self._tabulate(log))
        log.pending, log.count, log.phase_start = [], 0, 0
        self._search(accesses, log)
        return accesses

    def _tabulate(self, log: _Log) -> list[Accesses]:
        if not log.pending:
            return []
        piece = UNSIGNED[log.grain]
        rows = []
        for site, _, lanes, address, before, after in log.pending:
            access, count = self._sites[site].access, len(lanes)
            offset = spread(address, count) + self._batch.memory[access.buffer].base
            if (pieces := access.type.size // log.grain) > 1:
                offset = (offset[:, None] + np.arange(pieces) * log.grain).ravel()
                lanes = lanes.repeat(pieces)
            rows.append((lanes, offset, *(spread(v, count).view(piece) for v in (before, after))))
        lanes, offset, before, after = map(np.concatenate, zip(*rows, strict=True))
        counts = [len(row[0]) for row in rows]
        sites = np.array([entry[0] for entry in log.pending], np.int32).repeat(counts)
        times = np.array([entry[1] for entry in log.pending]).repeat(counts) + lanes
        if log.shared:
            offset += lanes // self._batch.stride << 32
        return [Accesses(offset // log.grain, self._threads[lanes], times, sites, before, after)]

    def _search(self, log: Accesses, source: _Log, across_batches: bool = False) -> None:
        first, second = conflicts.conflicts(log, self._kinds, self._ordering.stride)
        if across_batches:
            apart = self._scopes(log.thread[first], log.thread[second]) == GRID
            first, second = first[apart], second[apart]
        if not len(first):
            return
        for side in (first, second):
            self.met.update(self._sites[n] for n in np.flatnonzero(np.bincount(log.site[side])))
        racing = ~self._ordering.orders(
            log.thread[first], log.time[first], log.thread[second], log.time[second]
        )
        first, second = first[racing], second[racing]
        pairs = log.site[first].astype(np.int64) * len(self._sites) + log.site[second]
        racing = np.ones(len(pairs), bool)
        for pair in np.unique(pairs).tolist():
            rows = pairs == pair
            racing[rows] = self._harmful(log, first[rows], second[rows])
            sites = [self._sites[number] for number in divmod(pair, len(self._sites))]
            if not racing[rows].all() and not all(map(self.idioms.is_mark, sites)):
                self.excused.add(storage(sites[0].access.buffer))
        if self._causality:
            informed = np.array([site in self.idioms.informed for site in self._sites])
            asked = racing & informed[log.site[second]]
            if not self._fences:
                asked &= np.array([site in self._strong for site in self._sites])[log.site[first]]
            if asked.any():
                racing[asked] = self._unsynchronised(
                    log, first[asked], second[asked], pairs[asked], source
                )
        for pair in np.unique(pairs[racing]).tolist():
            rows = racing & (pairs == pair)
            self._keep(log, first[rows], second[rows], source)

    def _unsynchronised(
        self, log: Accesses, first: Value, second: Value, sites: Value, source: _Log
    ) -> Value:
        """Marks pairs that no lock or flag orders. To be sure of that is costly, so for each pair
        of `sites` it takes ever more pairs, in `_ranked` order, until it has found some."""
        assert self._causality
        ranked, racing = self._ranked(log, first, second), np.zeros(len(first), bool)
        queues = [ranked[sites[ranked] == pair] for pair in np.unique(sites)]
        count = _SAMPLED_PAIRS if self._causality.event_count < _FEW_EVENTS else 4
        are_first = True
        while queues:
            rows = np.concatenate([queue[:count] for queue in queues])
            sides = (self._side(log, side[rows], source) for side in (first, second))
            if (ordered := self._causality.orders(*sides, are_first=are_first)) is None:
                break
            racing[rows], are_first = ~ordered, False
            queues = [q[count:] for q in queues if len(q) > count and not racing[q[:count]].any()]
            count *= 16
        return racing

    def _ranked(self, log: Accesses, first: Value, second: Value) -> Value:
        """The pairs whose threads are furthest apart come first, and of those the earliest."""
        scopes = self._scopes(log.thread[first], log.thread[second])
        return np.lexsort([log.time[first], log.time[second], -scopes])

    def _side(self, log: Accesses, rows: Value, source: _Log) -> Side:
        idioms, sites = self.idioms, self._sites
        size, reach, exempt, locked = (
            np.array(column)[log.site[rows]]
            for column in (
                [s.access.type.size for s in sites],
                [self._strong.get(s, Reach.NONE) for s in sites],
                [idioms.needs_no_acquire_fence(s) for s in sites],
                [s in idioms.locked and s not in self._strong for s in sites],
            )
        )
        locations = self._locations(log.place[rows] * source.grain, size, source)
        return Side(log.thread[rows], log.time[rows], locations, reach, exempt, locked)

    def _scopes(self, first: Value, second: Value) -> Value:
        sizes = self._ordering.warp_size, self._ordering.stride
        scopes: Value = np.sum([first // size != second // size for size in sizes], axis=0)
        return scopes

    def _harmful(self, log: Accesses, first: Value, second: Value) -> Value:
        """Which of these unordered pairs, all between the same two sites, can change a result."""
        if all(self._kinds[log.site[side[0]]] == conflicts.WRITE for side in (first, second)):
            differs: Value = log.after[first] != log.after[second]
            return differs
        for read, write in ((first, second), (second, first)):
            load, store = self._sites[log.site[read[0]]], self._sites[log.site[write[0]]]
            if isinstance(store, ir.Store) and store in self._strong and self._is_poll(load):
                counts = isinstance(load, ir.Atomic) and load.name == "atomic_add"
                changes: Value = counts & (log.before[read] != log.after[read])
                return changes
            if not (isinstance(load, ir.Load) and isinstance(store, ir.Store)):
                continue
            if self.idioms.is_test_and_mark(load, store):
                return np.zeros(len(read), bool)
            harmful = ~conflicts.reads_own_value(log, self._kinds, read, write)
            test = self._tests.get(load)
            other = self._compared[test] if test else None
            whole = log.after.itemsize == load.access.type.size == store.access.type.size
            if test and other is not None and whole and self.idioms.is_mark(store):
                old, new = (
                    arithmetic.function(test)(
                        column[write].view(load.access.type.numpy).astype(other.dtype), other[:1]
                    )
                    for column in (log.before, log.after)
                )
                harmful &= old != new
            return harmful
        return np.ones(len(first), bool)

    def _is_poll(self, site: Site) -> bool:
        """Whether it is meant to meet another thread's store to a flag."""
        return self.kinds[site] == conflicts.ATOMIC_READ or self.idioms.is_awaited(site)

    def _keep(self, log: Accesses, first: Value, second: Value, source: _Log) -> None:
        """Remember the earliest of the pairs whose threads are furthest apart."""
        ranked = self._ranked(log, first, second)
        a, b = first[ranked[0]], second[ranked[0]]
        scope = int(self._scopes(log.thread[a], log.thread[b]))
        key = int(log.site[a]), int(log.site[b])
        if key in self.found and self.found[key].scope >= scope:
            return
        site, stride = self._sites[key[1]], self._batch.stride
        offset = int(log.place[b]) * source.grain
        causality = self._causality if site in self.idioms.informed else None
        some = ranked[:_SAMPLED_PAIRS]
        sides = [self._side(log, rows[some], source) for rows in (first, second) if causality]

        def address(site: Site) -> int:
            base = self._batch.memory[site.access.buffer].base
            return offset % (1 << 32) if source.shared else offset - base

        def handover() -> Handover | None:
            if not (repair := causality and causality.repair(*sides)):
                return None
            return Handover(repair[0], *(self._signalled[time >> LANE_BITS] for time in repair[1]))

        self.found[key] = Race(
            self._sites[key[0]],
            site,
            divmod(int(log.thread[a]), stride)[::-1],
            divmod(int(log.thread[b]), stride)[::-1],
            (address(self._sites[key[0]]), address(site)),
            scope,
            int(log.time[b]),
            handover,
        )


def _reach(site: Site) -> Reach:
    if site.access.buffer.space == "shared":
        return Reach.SHARED
    return Reach.BLOCK if site.scope == "block" else Reach.DEVICE

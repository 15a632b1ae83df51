"""The order that CUDA promises between streams and the host, and the races that it leaves open.

Work is done as soon as it is submitted, which is one order that a GPU may choose. Vector clocks
say which other orders it could have chosen.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kaio_nb.checker.shadow.footprints import Footprint
from kaio_nb.programs.findings import Site
from kaio_nb.programs.memory import Allocation
from kaio_nb.sim.values import Value

_MAX_PENDING = 1024  # uses of one allocation in one stream


@dataclass(eq=False)
class Stream:
    """One that `is_blocking` takes turns with the default stream. `clock` is its last work's."""

    name: str
    is_blocking: bool = False
    clock: Clock = field(default_factory=dict)


# How much of each stream's work is certain to be over.
Clock = dict[Stream, int]


@dataclass(frozen=True, eq=False)
class Use:
    """It lies within bytes `start` to `end`. `footprint` is exact, but may cost a launch."""

    allocation: Allocation
    start: int
    end: int
    writes: bool
    footprint: Callable[[], Footprint]


class Work(NamedTuple):
    """A launch or a copy, which is `number` in its stream."""

    name: str
    site: Site
    stream: Stream
    number: int


class Race(NamedTuple):
    earlier: Work
    byte: int
    verbs: tuple[str, str]  # the earlier work's, and the later's


def joined(*clocks: Clock) -> Clock:
    result = dict(clocks[0])
    for clock in clocks[1:]:
        for stream, number in clock.items():
            if number > result.get(stream, 0):
                result[stream] = number
    return result


def first_in_common(a: Value, b: Value) -> int | None:
    """The first byte that is in both lists of runs."""
    following = np.searchsorted(b[:, 1], a[:, 0], "right")
    a, b = a[following < len(b)], b[following[following < len(b)]]
    starts = np.maximum(a[:, 0], b[:, 0])[b[:, 0] < a[:, 1]]
    return int(starts[0]) if starts.size else None


class Order:
    """`host` is what any of the host's threads has waited for."""

    def __init__(self) -> None:
        self.default = Stream("default stream")
        self.host: Clock = {}
        self.submitted: Clock = {}
        self._blocking: Clock = {}
        self._pending: defaultdict[Allocation, dict[Stream, dict[Use, Work]]] = defaultdict(dict)

    def start_of(self, stream: Stream) -> Clock:
        """What is over before the stream's next work starts."""
        if stream is self.default:
            return joined(stream.clock, self.host, self._blocking)
        return joined(stream.clock, self.host, self.default.clock if stream.is_blocking else {})

    def follow(self, stream: Stream, clock: Clock) -> None:
        """The stream's later work starts after that point."""
        stream.clock = joined(self.start_of(stream), clock)
        if stream.is_blocking:
            self._blocking = joined(self._blocking, stream.clock)

    def submit(self, stream: Stream, name: str, site: Site) -> Work:
        number = self.submitted[stream] = self.submitted.get(stream, 0) + 1
        self.follow(stream, {stream: number})
        return Work(name, site, stream, number)

    def is_over(self, clock: Clock) -> bool:
        return all(number <= self.host.get(stream, 0) for stream, number in clock.items())

    def wait(self, clock: Clock) -> list[Allocation]:
        """Gives the allocations that had work pending."""
        self.host, touched = joined(self.host, clock), list(self._pending)
        for allocation, streams in list(self._pending.items()):
            for stream, uses in list(streams.items()):
                done = self.host.get(stream, 0)
                streams[stream] = {use: work for use, work in uses.items() if work.number > done}
                if not streams[stream]:
                    del streams[stream]
            if not streams:
                del self._pending[allocation]
        return touched

    def pending(self, allocation: Allocation, clock: Clock) -> Iterator[tuple[Use, Work]]:
        """The uses of it that need not be over at that point, in each stream the latest first."""
        for stream, uses in self._pending.get(allocation, {}).items():
            for use, work in reversed(uses.items()):
                if work.number <= clock.get(stream, 0):
                    break
                yield use, work

    def note(self, use: Use, work: Work) -> None:
        uses = self._pending[use.allocation].setdefault(work.stream, {})
        uses.pop(use, None)
        uses[use] = work
        if len(uses) > _MAX_PENDING:
            del uses[next(iter(uses))]

    def race(self, use: Use, work: Work) -> Race | None:
        for other, earlier in self.pending(use.allocation, work.stream.clock):
            if (use.writes or other.writes) and use.start < other.end and other.start < use.end:
                first, second = other.footprint(), use.footprint()
                for a, b in ((1, 1), (1, 0), (0, 1), (1, 2), (2, 1), (2, 0), (0, 2)):
                    may_write = (a and other.writes) or (b and use.writes)
                    if may_write and (byte := first_in_common(first[a], second[b])) is not None:
                        return Race(earlier, byte, (_VERBS[a], _VERBS[b]))
        return None


_VERBS = ("reads", "writes", "updates")

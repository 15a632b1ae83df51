"""The state of one program's CUDA runtime, and what all calls do with it."""

from __future__ import annotations

import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kaio_nb.backends.protocol import Backend
from kaio_nb.checker.report import Finding
from kaio_nb.programs.channel import BadAddress, Channel
from kaio_nb.programs.errors import Code, Failed
from kaio_nb.programs.findings import Log, Site
from kaio_nb.programs.guard import Guard
from kaio_nb.programs.memory import Allocation, Memory
from kaio_nb.programs.streams import Clock, Order, Stream, Use

T = TypeVar("T")
MAX_ACTIVITIES = 500
_FIRST_HANDLE = 0x3F7C_B850_0000
_LEGACY, _PER_THREAD = 1, 2  # the handles of those default streams
_ORDER_STREAMS = (
    "streams run in any order: put both in one stream, or record an event after the first and "
    "make the other stream wait for it with cudaStreamWaitEvent"
)


class Operation(NamedTuple):
    """Work for a stream. `perform` does it, and gives the memory that it used."""

    kind: str
    name: str
    site: Site
    perform: Callable[[], Sequence[Use]]


@dataclass(frozen=True)
class Activity:
    """An operation that was done. Times are in seconds, less compiling and checking."""

    kind: str
    name: str
    site: Site
    stream: str
    start: float
    seconds: float


@dataclass(eq=False)
class Node:
    """Of a graph. It is an operation, a graph, or only a point in the order."""

    work: Operation | Graph | None
    after: list[Node]


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)
    is_broken: bool = False


class Capture(NamedTuple):
    """A stream's work is going into a graph, after these nodes."""

    graph: Graph
    last: list[Node]


class Runtime:
    """`thread`, `site` and `types` are those of the call that is being served.

    A kernel's `fault` shows when the host next waits, and is `sticky` from then on.
    """

    def __init__(
        self,
        backend: Backend,
        channel: Channel,
        file: int,
        log: Log,
        checks: bool,
        is_per_thread: bool,
    ) -> None:
        self.backend, self.channel, self.log, self.checks = backend, channel, log, checks
        self.memory, self.order = Memory(backend, channel, file, marks=checks), Order()
        self.guard = Guard(channel, self.order)
        self.thread = 0
        self.site: Site = ()
        self.types = 0, 0, 0
        self.fault = self.sticky = 0
        self.last_errors: dict[int, int] = {}
        self.handles: dict[int, Any] = {}
        self.symbols: dict[int, Callable[[], Allocation]] = {}  # by the host's address for each
        self.limits: dict[int, int] = {}  # by cudaLimit
        self.captures: dict[Stream, Capture] = {}
        self.prints: list[tuple[str, int, Site]] = []  # each with its file's number and its launch
        self.activities: list[Activity] = []
        self.operations = 0
        self.is_timed = False  # whether an event has been given a time
        self.working = self.order.default  # the stream of the operation that is being done
        self.short_copies: dict[Allocation, tuple[Site, int, int]] = {}  # bytes, and an element's
        self.unwritten: dict[Allocation, tuple[int, Finding]] = {}  # a note, and for which version
        self._is_per_thread = is_per_thread
        self._thread_streams: dict[int, Stream] = {}
        self._next_handle = _FIRST_HANDLE
        self._untimed = time.perf_counter()

    def now(self) -> float:
        return time.perf_counter() - self._untimed

    @contextmanager
    def untimed(self) -> Iterator[None]:
        start = self.now()
        try:
            yield
        finally:
            self._untimed = time.perf_counter() - start

    def put(self, address: int, format: str, *values: float) -> None:
        """Give a result through a pointer."""
        data = np.frombuffer(struct.pack(format, *values), np.uint8)
        self.memory.write(self._on_host(address, data.size), data)

    def take(self, address: int, format: str) -> tuple[Any, ...]:
        data = np.empty(struct.calcsize(format), np.uint8)
        if data.size:
            self.memory.read(self._on_host(address, data.size), data)
        return struct.unpack(format, data.data)

    def _on_host(self, address: int, nbytes: int) -> int:
        if not address:
            raise Failed(Code.InvalidValue, "it was given a null pointer")
        a = self.memory.find(address)
        if a and (
            a.kind == "device"
            or a.freed is not None
            or not 0 <= address - a.address <= a.size - nbytes
        ):
            raise BadAddress(address)
        return address

    def new_handle(self, out: int, thing: object) -> int:
        self._next_handle += 16
        self.put(out, "Q", self._next_handle)
        self.handles[self._next_handle] = thing
        return self._next_handle

    def get(self, handle: int, type: type[T]) -> T:
        if not isinstance(thing := self.handles.get(handle), type):
            what = type.__name__.lower()
            message = f"this call is given a handle that is no {what}, or one that was destroyed"
            self.log.report("invalid-handle", message, self.site, f"create the {what} first")
            raise Failed(Code.InvalidResourceHandle)
        return thing

    def stream(self, handle: int) -> Stream:
        if handle == _PER_THREAD or (self._is_per_thread and not handle):
            own = Stream(f"default stream {len(self._thread_streams) + 1}", is_blocking=True)
            return self._thread_streams.setdefault(self.thread, own)
        return self.order.default if handle in (0, _LEGACY) else self.get(handle, Stream)

    def submit(self, stream: Stream, operation: Operation) -> None:
        if capture := self.captures.get(stream):
            capture.graph.nodes.append(node := Node(operation, capture.last))
            self.captures[stream] = Capture(capture.graph, [node])
            return
        if stream is self.order.default:
            self.refuse_capture([other for other in self.captures if other.is_blocking])
        work, start = self.order.submit(stream, operation.name, operation.site), self.now()
        if self.fault:
            return
        self.working = stream
        uses = operation.perform()
        self.operations += 1
        if len(self.activities) < MAX_ACTIVITIES:
            self.activities.append(Activity(*operation[:3], stream.name, start, self.now() - start))
        for use in uses:
            use.allocation.is_dirty |= use.writes
            use.allocation.version += use.writes
            if self.checks and len(self.order.submitted) > 1:
                with self.untimed():
                    race = self.order.race(use, work)
                if race:
                    self.log.report(
                        "stream-race",
                        f"{work.name} in {_the(stream)} {race.verbs[1]} byte {race.byte:,} of "
                        f"{self.describe(use.allocation)}, which {race.earlier.name} in "
                        f"{_the(race.earlier.stream)} {race.verbs[0]}, and nothing orders the two",
                        work.site,
                        _ORDER_STREAMS,
                        race.earlier.site,
                    )
        for use in uses:
            self.order.note(use, work)
            self.guard.add(use)
        self.memory.give_back("registered")  # whose pages are not ours to protect

    def wait(self, clock: Clock | None = None) -> None:
        """The host waits for that point, or for everything."""
        touched = self.order.wait(self.order.submitted if clock is None else clock)
        self.memory.give_back()
        for allocation in touched:
            self.guard.update(allocation)
        for text, file, _ in self.prints:
            self.channel.print(text, file)
        self.prints.clear()
        if self.fault:
            self.sticky = self.fault
            raise Failed(self.sticky)

    def wait_for(self, stream: Stream) -> None:
        self.refuse_capture([stream] * (stream in self.captures))
        self.wait(self.order.start_of(stream))

    def refuse_capture(self, streams: Sequence[Stream]) -> None:
        """These streams are being captured, and the call would have to wait for them."""
        for stream in streams:
            self.captures[stream].graph.is_broken = True
        if streams:
            why = f"{streams[0].name} is being captured into a graph"
            raise Failed(Code.StreamCaptureUnsupported, why)

    def describe(self, a: Allocation) -> str:
        return f"`{a.name}`" if a.name else f"the {a.kind} memory from {self.log.line(a.site)}"


def _the(stream: Stream) -> str:
    return f"the {stream.name}" if stream.name == "default stream" else stream.name

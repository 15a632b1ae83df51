"""What the parts of the checker have in common."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

from kaio_nb import frontends, ir
from kaio_nb.analysis.dependence import Dependence, storage
from kaio_nb.backends.messages import thread_name
from kaio_nb.backends.protocol import Launch
from kaio_nb.checker.elements import layouts
from kaio_nb.checker.report import Event, Finding
from kaio_nb.passes.lowering.status import Record
from kaio_nb.sim.observer import Arrivals, Observer, Watcher
from kaio_nb.sim.state import Batch, ThreadGroup
from kaio_nb.sim.waiting import find_waits, is_explicit
from kaio_nb.support.source import Span

Site = ir.Load | ir.Store | ir.Atomic

_DIALECTS = ("numba", "cuda", "ptx")
_SPELLINGS = {
    "sync_threads()": ("cuda.syncthreads()", "__syncthreads()", "bar.sync"),
    "sync_warp()": ("cuda.syncwarp()", "__syncwarp()", "bar.warp.sync"),
    "threadfence()": ("cuda.threadfence()", "__threadfence()", "fence.acq_rel.gpu"),
    "atomic_add": ("cuda.atomic.add", "atomicAdd", "atom.add"),
    "atomic_min": ("cuda.atomic.min", "atomicMin", "atom.min"),
    "atomic_max": ("cuda.atomic.max", "atomicMax", "atom.max"),
    "atomic_exch": ("cuda.atomic.exch", "atomicExch", "atom.exch"),
    "atomic_cas": ("cuda.atomic.cas", "atomicCAS", "atom.cas"),
}
_CUBE_SPELLINGS = {
    "sync_threads()": "sync_{}()",
    "sync_warp()": "sync_plane()",
    **{f"atomic_{name}": f"Atomic::fetch_{name}" for name in ("add", "min", "max")},
    "atomic_exch": "Atomic::exchange",
    "atomic_cas": "Atomic::compare_exchange_weak",
}


class DataFlow(Dependence):
    """A kernel's dependence graph, with the loops that wait for other threads as its locks."""

    def __init__(self, function: ir.Function) -> None:
        self.function = function
        self.waits = find_waits(function, every_loop=False)
        locks = {label for label, wait in self.waits.items() if any(map(is_explicit, wait.polls))}
        super().__init__(function.body, locks)

    def unstable(self, seeds: Iterable[Hashable] = ()) -> frozenset[str]:
        """The written array parameters that depend on `seeds` or on the order of atomics."""
        seeds = list(seeds)
        for s in ir.accesses(self.function.body):
            if isinstance(s, ir.Atomic) and s.span.via != ir.HEAP:
                seeds.append(s.dest)
                if s.name in ("atomic_exch", "atomic_cas") and isinstance(s.args[-1], ir.Temp):
                    seeds.append(s)
        return self.results(seeds)

    def results(self, seeds: Iterable[Hashable]) -> frozenset[str]:
        """The written array parameters that depend on `seeds`."""
        reached, written = self.dependents(seeds), ir.written_buffers(self.function.body)
        return frozenset(
            p.name
            for p in self.function.params
            if isinstance(p, ir.ArrayParam) and p.buffer in written and storage(p.buffer) in reached
        )


def unstable_arrays(function: ir.Function) -> frozenset[str]:
    """The array parameters that depend on the order of atomics: all that is known without a run."""
    if not any(isinstance(s, ir.Atomic) for s in ir.accesses(function.body)):
        return frozenset()
    return DataFlow(function).unstable()


class Subject:
    """The launch that is being checked. It `needs_labels` once it has met an undefined value."""

    def __init__(self, function: ir.Function, launch: Launch) -> None:
        self.function = function
        self.launch = launch
        self.layouts = layouts(function, launch)
        self.is_ptx = function.wraps  # as the user wrote it, or from CUDA C
        self.needs_labels = False

    @cached_property
    def flow(self) -> DataFlow:
        return DataFlow(self.function)

    def thread(self, batch: Batch, lane: int) -> str:
        position, thread = divmod(int(lane), batch.stride)
        return thread_name(thread, int(batch.blocks[position]), self.launch)

    def event(self, batch: Batch, lane: int, span: Span, **known: Any) -> Event:
        position, thread = divmod(int(lane), batch.stride)
        known.setdefault("phase", int(batch.phases[position]))
        return Event(span, int(batch.blocks[position]), thread, **known)

    @cached_property
    def dialect(self) -> str:
        text = self.function.source.text
        language = "cuda" if "__global__" in text else frontends.detect(text)
        if language == "rust" and (found := re.search(r"#\[(cube|ruda)\b", text)):
            return found[1]
        return "numba" if language == "python" and re.search(r"\bcuda\.\w", text) else language

    def spell(self, name: str) -> str:
        """An operation's name in the dialect that the user writes."""
        if self.dialect == "triton":
            return (
                f"tl.{name.replace('exch', 'xchg')}" if "atomic" in name else "tl.debug_barrier()"
            )
        if self.dialect in _DIALECTS:
            return _SPELLINGS[name][_DIALECTS.index(self.dialect)]
        if self.dialect in ("cube", "ruda"):
            return _CUBE_SPELLINGS.get(name, name).format(self.dialect)
        return "bar_sync()" if (name, self.dialect) == ("sync_threads()", "rust") else name


def verb(site: Site) -> str:
    if isinstance(site, ir.Atomic):
        return "updates"
    return "reads" if isinstance(site, ir.Load) else "writes"


def is_visible(site: Site, *spaces: str) -> bool:
    """Whether it is the user's own access to one of these spaces."""
    buffer = site.access.buffer
    return buffer.space in spaces and not buffer.internal and site.span.via != ir.HEAP


class Detector(Observer):
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.by_line: dict[Hashable, Finding] = {}  # for those that report each line only once


class Observers(Observer):
    """Passes each event on to several observers, in order."""

    def __init__(self, *observers: Observer) -> None:
        self.observers = observers

    def watch(self, statement: ir.Statement) -> Watcher | None:
        return _joined(o.watch(statement) for o in self.observers)

    def watch_access(self, statement: Site) -> Watcher | None:
        return _joined(o.watch_access(statement) for o in self.observers)

    def watch_branch(self, statement: ir.If | ir.For) -> Watcher | None:
        return _joined(o.watch_branch(statement) for o in self.observers)

    def watch_iteration(self, statement: ir.Loop | ir.For) -> Watcher | None:
        return _joined(o.watch_iteration(statement) for o in self.observers)

    def begin(self, batch: Batch) -> None:
        for observer in self.observers:
            observer.begin(batch)

    def barrier(self, batch: Batch, arrivals: Arrivals) -> None:
        for observer in self.observers:
            observer.barrier(batch, arrivals)

    def ended(self, group: ThreadGroup) -> None:
        for observer in self.observers:
            observer.ended(group)

    def fault(self, record: Record) -> None:
        for observer in self.observers:
            observer.fault(record)

    def end(self, batch: Batch) -> None:
        for observer in self.observers:
            observer.end(batch)


def _joined(candidates: Iterable[Watcher | None]) -> Watcher | None:
    watchers = [watcher for watcher in candidates if watcher]
    if len(watchers) < 2:
        return watchers[0] if watchers else None

    def each(*args: object) -> None:
        for watcher in watchers:
            watcher(*args)

    return each

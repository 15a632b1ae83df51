"""The quick test of a whole launch: do two threads share an element that one of them writes?

The kernel is sliced down to what decides its addresses and its checks, and runs twice. The first
run tags each element with a thread that writes it, and the second faults where an access finds
another thread's tag. Whichever writer won the tag, any other shows, so no atomics are needed.
Where an atomic's result picks the element, no two runs agree, and tags are exchanged in the first.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from kaio_nb import ir
from kaio_nb.analysis.dependence import Dependence, storage, written_storage
from kaio_nb.backends.protocol import Backend, Launch, Program
from kaio_nb.checker.detector import Site
from kaio_nb.checker.elements import Layout
from kaio_nb.checker.shadow import alarms, memory
from kaio_nb.passes.optimising.dead_code import remove_dead_code
from kaio_nb.passes.rewriting import rewritten
from kaio_nb.sim.values import Value
from kaio_nb.support.bounded_cache import BoundedCache

_ATOMICS = ir.const(ir.U32, ir.U32.max)  # the tag that all threads' atomics share


@dataclass(frozen=True)
class Native:
    """A launch as a compiling backend gets it: specialised, with the checks that may fail.

    `launch` sends the arrays there.
    """

    backend: Backend
    function: ir.Function
    launch: Callable[[], Launch]

    @property
    def may_fault(self) -> bool:
        """Or overflow, which the screening treats as a fault."""
        body = self.function.body
        return any(map(_may_fault, ir.walk(body))) or bool(alarms.may_overflow(self.function))


@dataclass(frozen=True)
class _Screen:
    """`kept` is the storage whose contents matter, so that it is still written."""

    program: Program
    shadows: memory.Shadows
    kept: set[Hashable]
    runs: int


_screens: BoundedCache[Hashable, _Screen] = BoundedCache(16)


class Screening:
    """Screens the arrays with these `names`. `is_clean` if nothing is shared or faults."""

    def __init__(self, native: Native, names: frozenset[str], fuel: int, most_tags: float) -> None:
        backend, function, launch = native.backend, native.function, native.launch()
        key = backend, function, names, memory.is_wide(launch, ir.U32)
        with backend.lock:
            if key not in _screens:
                _screens[key] = _compile(*key)
            screen = _screens[key]
            tags = screen.shadows.allocate(backend, launch, most_tags)
            self.is_clean = self._has_tags = True
            for compares in range(screen.runs):
                private = memory.with_copies(backend, function, launch, screen.kept)
                if memory.run(backend, screen.program, private, *tags, compares, fuel):
                    self.is_clean, self._has_tags = False, bool(compares)
                    break
        self._backend, self._shadows, self._tags = backend, screen.shadows, tags

    def written(self, layout: Layout) -> Value | None:
        """Whether any thread wrote each element of an array, if that was screened."""
        if not (self._has_tags and (found := self._shadows.find(layout.name))):
            return None
        pointer, grain = self._tags[found[0]], found[1]
        data = np.empty(pointer.memory.nbytes, np.uint8)
        with self._backend.lock:
            self._backend.download(pointer.memory, 0, data)
        strides = [4 * stride * layout.size // grain for stride in layout.strides]
        tags: Value = np.ndarray(layout.shape, np.uint32, data, pointer.offset, strides)
        return tags.astype(bool)


def _may_fault(s: ir.Statement) -> bool:
    return isinstance(s, ir.Check) or (isinstance(s, Site) and s.access.checked)


def _with_overflow_checks(function: ir.Function) -> ir.Function:
    overflows = alarms.may_overflow(function)

    def change(s: ir.Statement) -> ir.Body | None:
        if not isinstance(s, (ir.Op, ir.Atomic)) or s not in overflows:
            return None
        out = ir.Builder(s.span)
        out.emit(ir.Check("race", out.op("not", alarms.overflowed(out, s)), (), s.span))
        return (s, *out.body())

    return replace(function, body=rewritten(function.body, change)) if overflows else function


def _compile(backend: Backend, function: ir.Function, names: frozenset[str], wide: bool) -> _Screen:
    function = _with_overflow_checks(function)
    accesses = [s for s in ir.accesses(function.body) if s.access.buffer.space == "global"]
    sites = {s for s in accesses if s.access.buffer.name in names}
    shadows = memory.Shadows(function, sites, ir.U32, wide)
    needed = backward_slice(function.body, sites)
    kept = written_storage(function.body) & needed
    ticketed = _ticketed(function.body, sites)
    phase, out = ir.Temp(ir.I32), ir.Builder()
    compares = out.op("ne", phase, 0)
    first = out.op("mul", memory.block_number(out), math.prod(function.block or ()))
    thread = out.op("add", out.op("add", first, out.cast(out.thread_number(), ir.U32)), 1)

    def tag(s: Site) -> None:
        mine = _ATOMICS if isinstance(s, ir.Atomic) else thread
        for access in shadows.tags(out, s.access):
            if storage(s.access.buffer) in ticketed:
                with out.when(out.op("not", compares)):
                    found = out.atomic("atomic_exch", access, mine)
                    agrees = out.op("or", out.op("eq", found, mine), out.op("eq", found, 0))
                    out.emit(ir.Check("race", agrees, (), s.span))
                continue
            with out.nested() as compare:
                agrees = out.op("eq", found := out.load(access), mine)
                if isinstance(s, ir.Load):
                    agrees = out.op("or", agrees, out.op("eq", found, 0))
                out.emit(ir.Check("race", agrees, (), s.span))
            write = () if isinstance(s, ir.Load) else (ir.Store(access, mine, s.span),)
            out.emit(ir.If(compares, tuple(compare), write, s.span))

    def access(s: Site) -> None:
        if s in sites:
            tag(s)
        whole = replace(s.access, part=None)
        if s.dest in needed if isinstance(s, ir.Load) else storage(whole.buffer) in kept:
            out.emit(replace(s, access=whole))
            return
        if s in sites:  # its tag has had the checks
            whole = replace(whole, axes=tuple(replace(a, checked=False) for a in whole.axes))
        out.emit(ir.Load(ir.defined(s) or ir.Temp(whole.type), whole, s.span))

    def sliced(body: ir.Body) -> ir.Body:
        with out.nested() as statements:
            for s in body:
                out.span = s.span
                if isinstance(s, Site):
                    access(s)
                elif not isinstance(s, ir.Print) and (kept or not isinstance(s, _ORDERING)):
                    out.emit(ir.map_bodies(s, sliced))
        return tuple(statements)

    body = out.body() + sliced(function.body)
    params = (*function.params, *shadows.params, ir.ScalarParam("compares", phase))
    screen = memory.with_fuel(remove_dead_code(replace(function, params=params, body=body)))
    runs = 1 + any(storage(s.access.buffer) not in ticketed for s in sites)
    return _Screen(backend.load(screen), shadows, kept, runs)


_ORDERING = (ir.Barrier, ir.Fence)


def _ticketed(body: ir.Body, sites: set[Site]) -> set[Hashable]:
    """The storage that is only stored to, somewhere at an index that comes from an atomic."""
    tickets = (s.dest for s in ir.accesses(body) if isinstance(s, ir.Atomic))
    varying = Dependence(body).dependents(tickets)
    found = {
        storage(s.access.buffer)
        for s in sites
        if not varying.isdisjoint(ir.address_operands(s.access))
    }
    return found - {storage(s.access.buffer) for s in sites if not isinstance(s, ir.Store)}


def backward_slice(body: ir.Body, sites: set[Site]) -> set[Hashable]:
    """All that influences control flow, a check, or the address of one of the `sites`."""
    seeds: list[Hashable] = []
    for s in ir.walk(body):
        if isinstance(s, (ir.If, ir.For, ir.Check, ir.Barrier)):
            seeds += ir.operands(s)
        elif isinstance(s, Site) and (s in sites or s.access.checked):
            seeds += ir.address_operands(s.access)
    return Dependence(body).sources(seeds)

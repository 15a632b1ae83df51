"""Runs a whole launch on the cpu, block after block, and names the blocks that may race.

Each element has a tag for each kind of access, which says who made one and when. An access is
suspect if it finds a tag of a conflicting kind that no block barrier separates from it. Blocks run
in order, so the same suspects come out on every machine.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kaio_nb import backends, ir, passes
from kaio_nb.analysis.dependence import storage, written_storage
from kaio_nb.backends.protocol import Launch, Memory, Pointer, Program
from kaio_nb.checker import conflicts
from kaio_nb.checker.detector import Site, Subject, verb
from kaio_nb.checker.races import Races
from kaio_nb.checker.shadow import alarms, memory
from kaio_nb.checker.shadow.alarms import Alarms, bits
from kaio_nb.passes.lowering.status import Record
from kaio_nb.passes.rewriting import element
from kaio_nb.sim.values import Value
from kaio_nb.support.bounded_cache import BoundedCache

# A tag's fields start at these bits. The block's number is 1 more, so that no tag is 0.
_THREAD, _LINE, _PHASE, _BLOCK = 0, 11, 21, 32
_THREADS = (1 << _LINE) - 1  # also stands for several threads
_LINES = 1 << _PHASE - _LINE
_PHASES = 1 << _BLOCK - _PHASE
_NONE = ir.U64.max


@dataclass(frozen=True)
class Suspect:
    """The first block within which two lines conflict, or the first two between which they do."""

    sites: tuple[Site, Site]
    blocks: tuple[int, int]


@dataclass(frozen=True)
class Sweep:
    """`after` is the launch on the arrays as the sweep left them. `alarms` has the first block
    in which each statement raised one."""

    suspects: list[Suspect]
    alarms: dict[ir.Statement, int]
    fault: Record | None
    after: Launch


_sweepers: BoundedCache[Hashable, _Sweeper] = BoundedCache(16)


def sweep(
    subject: Subject,
    races: Races,
    places: Collection[Hashable],
    watched: Alarms | None,
    fuel: int,
    most_tags: float,
    most_statements: int,
    runs: Value,
    is_short: bool,
) -> Sweep:
    """Watch the storage in `places`, in the blocks for which `runs` is True.

    A run that `is_short` gets scalar code, which compiles far sooner and runs a few times slower.
    """
    cpu, function, launch = backends.get("cpu"), subject.function, subject.launch
    key = function, frozenset(places), watched, memory.is_wide(launch, ir.U64), is_short
    with cpu.lock:
        if key not in _sweepers:
            _sweepers[key] = _Sweeper(*key, races)
        sweeper = _sweepers[key]
        if sweeper.size > most_statements:
            raise memory.TooLarge
        lines = sweeper.lines
        pairs = np.full((len(lines), len(lines), 2), _NONE, np.uint64)
        raised = np.full(len(sweeper.alarms) + 1, _NONE, np.uint64)
        tags = sweeper.shadows.allocate(cpu, launch, most_tags)
        written = written_storage(function.body)
        private = memory.with_copies(cpu, function, launch, written)
        more = _at(pairs), _at(raised), _at(runs)
        fault = memory.run(cpu, sweeper.program, private, *tags, *more, fuel)
    suspects = [
        Suspect((lines[earlier], lines[later]), divmod(int(pairs[later, earlier, apart]), 1 << 32))
        for later, earlier, apart in np.argwhere(pairs != _NONE).tolist()
    ]
    first = {s: int(raised[at]) for s, at in sweeper.alarms.items() if raised[at] != _NONE}
    return Sweep(suspects, first, fault, private)


def _at(array: Value) -> Pointer:
    return Pointer(Memory(array.ctypes.data, array.nbytes, array), 0)


class _Sweeper:
    """The instrumented kernel. `lines` has a site for each number that a tag can hold."""

    def __init__(
        self,
        function: ir.Function,
        places: Collection[Hashable],
        watched: Alarms | None,
        wide: bool,
        is_short: bool,
        races: Races,
    ) -> None:
        self._kinds = {s: k for s, k in races.kinds.items() if storage(s.access.buffer) in places}
        self._present = {(storage(s.access.buffer), kind) for s, kind in self._kinds.items()}
        self.lines = list({line_of(site): site for site in self._kinds}.values())
        if len(self.lines) > _LINES:
            raise memory.TooLarge
        self._numbers = {line_of(site): number for number, site in enumerate(self.lines)}
        self.shadows = memory.Shadows(function, self._kinds, ir.U64, wide)
        self._pairs = self.shadows.new_buffer("pairs", ir.U64, "pairs")
        self._raised = self.shadows.new_buffer("raised", ir.U64, "raised")
        self.alarms = {s: n for n, s in enumerate(watched.watched(function) if watched else (), 1)}
        self._overflows, self._warp_size = alarms.may_overflow(function), function.warp_size
        runs = self.shadows.new_buffer("runs", ir.U8, "runs")

        out = self._out = ir.Builder()
        self._phase = ir.Slot(ir.U64)
        out.write(self._phase, ir.const(ir.U64, 0))
        number = memory.block_number(out)
        self._block = out.op("add", out.cast(number, ir.U64), 1)
        self._thread = out.cast(out.thread_number(), ir.U64)
        with out.when(out.op("not", out.cast(out.load(_element(out, runs, number)), ir.BOOL))):
            out.emit(ir.Return(out.span))
        if watched:
            watched.fill(out, function)
        body = out.body() + self._body(function.body)
        more = (ir.ArrayParam(b.name, b, (), ()) for b in (self._pairs, self._raised, runs))
        params = (*function.params, *self.shadows.params, *more)
        function = memory.with_fuel(replace(function, params=params, body=body))

        target = backends.get("cpu").target
        optimised = passes.optimise(function, replace(target, unroll_budget=None), checked=True)
        self._function, self._is_short = (
            passes.specialise(optimised, passes.Proof(), target),
            is_short,
        )
        self.size = sum(1 for _ in ir.walk(self._function.body))

    @cached_property
    def program(self) -> Program:
        from kaio_nb.backends.cpu import CpuBackend
        from kaio_nb.backends.cpu.program import CpuProgram

        cpu = backends.get("cpu")
        assert isinstance(cpu, CpuBackend)
        machine = replace(cpu.machine, is_scalar=self._is_short)
        return CpuProgram(self._function, machine, cpu.pool, in_order=True)

    def _body(self, body: ir.Body) -> ir.Body:
        out = self._out
        with out.nested() as statements:
            for s in body:
                out.span = s.span
                is_barrier = isinstance(s, ir.Barrier) and s.scope == "block"
                if is_barrier and s in self.alarms:
                    self._watch_barrier(s)
                if isinstance(s, Site):
                    whole, kind = (
                        replace(s, access=replace(s.access, part=None)),
                        self._kinds.get(s),
                    )
                    out.emit(whole) if kind is None else self._watch(whole, kind)
                elif not isinstance(s, ir.Print):
                    out.emit(ir.map_bodies(s, self._body))
                if is_barrier:
                    out.write(self._phase, out.op("add", out.read(self._phase), 1))
                elif s in self.alarms:
                    self._watch_result(s)
        return tuple(statements)

    def _watch(self, s: Site, kind: int) -> None:
        """Stores of one value do not race. Memory holds the last, from this warp or before it."""
        out, place = self._out, storage(s.access.buffer)
        line, is_shared = self._numbers[line_of(s)], s.access.buffer.space == "shared"
        mine = out.op("or", out.op("or", self._now(), line << _LINE), self._thread)
        others = [k for p, k in sorted(self._present, key=lambda pair: pair[1]) if p == place]
        others = [k for k in others if conflicts.conflict(kind, k, across_blocks=not is_shared)]
        for other in others:
            for access in self.shadows.tags(out, s.access, other):
                tag = out.load(access)
                unordered: ir.Operand = ir.FALSE
                if conflicts.conflict(kind, other, across_blocks=False):
                    unordered = self._is_concurrent(tag, mine)
                if not is_shared:
                    unordered = out.op("or", unordered, self._is_foreign(tag))
                with out.when(unordered):
                    both_store = kind == other == conflicts.WRITE
                    self._suspect(self._differs(s) if both_store else ir.TRUE, line, tag)
        out.emit(s)
        for access in self.shadows.tags(out, s.access, kind) if others else ():
            self._leave_tag(s, access, mine, kind == conflicts.WRITE)

    def _watch_barrier(self, s: ir.Statement) -> None:
        """Element 0 of `raised` says which barrier was reached last, by which block and when."""
        out, last = self._out, element(self._raised, ir.const(ir.I32, 0))
        mine = out.op("or", self._now(), self.alarms[s] % (1 << _PHASE))
        difference = out.op("xor", out.load(last, volatile=True), mine)
        out.store(last, mine, volatile=True)
        is_other = out.op("ne", difference, 0)
        self._alarm(s, out.op("and", is_other, out.op("lt", difference, 1 << _PHASE)))

    def _watch_result(self, s: ir.Statement) -> None:
        out = self._out
        if isinstance(s, (ir.Op, ir.Atomic)) and s in self._overflows:
            self._alarm(s, alarms.overflowed(out, s))
        if isinstance(s, (ir.Load, ir.Atomic)):
            self._alarm(s, alarms.is_unset(out, s.dest))
        elif isinstance(s, (ir.Collective, ir.Barrier)):
            self._alarm(s, alarms.lacks_lanes(out, s, self._warp_size))

    def _alarm(self, s: ir.Statement, condition: ir.Operand) -> None:
        out = self._out
        with out.when(condition):
            first = element(self._raised, ir.const(ir.I32, self.alarms[s]))
            with out.when(out.op("lt", block := out.op("sub", self._block, 1), out.load(first))):
                out.atomic("atomic_min", first, block)

    def _now(self) -> ir.Operand:
        """A tag with only its block and phase."""
        out = self._out
        phase = out.op("shl", out.op("and", out.read(self._phase), _PHASES - 1), _PHASE)
        return out.op("or", out.op("shl", self._block, _BLOCK), phase)

    def _leave_tag(self, s: Site, access: ir.Access, mine: ir.Operand, stores: bool) -> None:
        """An earlier block's tag stays, as it conflicts with more than a later one would."""
        out, tag = self._out, self._out.load(access)
        several = out.op("or", mine, _THREADS)
        is_shared = s.access.buffer.space == "shared"
        with out.when(ir.TRUE if is_shared else out.op("not", self._is_foreign(tag))):
            out.store(
                access, new := out.op("select", self._is_concurrent(tag, mine), several, mine)
            )
            with out.when(out.op("ne", out.load(access, volatile=True), new)):  # another lane won
                out.store(access, several)
                if stores:
                    self._suspect(self._differs(s), self._numbers[line_of(s)], mine)

    def _is_foreign(self, tag: ir.Operand) -> ir.Operand:
        out = self._out
        is_other = out.op("ne", out.op("shr", tag, _BLOCK), self._block)
        return out.op("and", is_other, out.op("ne", tag, 0))

    def _is_concurrent(self, tag: ir.Operand, mine: ir.Operand) -> ir.Operand:
        """Whether it is from another thread of this block, since the last barrier."""
        out = self._out
        difference = out.op("xor", tag, mine)
        is_other = out.op("ne", out.op("and", difference, _THREADS), 0)
        return out.op("and", is_other, out.op("lt", difference, 1 << _PHASE))

    def _differs(self, s: Site) -> ir.Operand:
        """Whether memory holds other bits than the store's."""
        assert isinstance(s, ir.Store)
        out = self._out
        return out.op("ne", bits(out, out.load(s.access, volatile=True)), bits(out, s.value))

    def _suspect(self, condition: ir.Operand, line: int, tag: ir.Operand) -> None:
        out = self._out
        with out.when(condition):
            other = out.op("and", out.op("shr", tag, _LINE), _LINES - 1)
            at = out.op("shl", out.op("add", other, line * len(self.lines)), 1)
            at = out.op("or", at, out.cast(self._is_foreign(tag), ir.U64))
            pair = _element(out, self._pairs, at)
            blocks = out.op("shl", out.op("sub", self._block, 1), 32)
            blocks = out.op("or", blocks, out.op("sub", out.op("shr", tag, _BLOCK), 1))
            with out.when(out.op("lt", blocks, out.load(pair))):
                out.atomic("atomic_min", pair, blocks)


def line_of(site: Site) -> Hashable:
    """Equal for the accesses of one type that a line makes to one array."""
    return verb(site), site.access.buffer, site.span.source, site.span.line


def _element(out: ir.Builder, buffer: ir.Buffer, index: ir.Operand) -> ir.Access:
    return element(buffer, out.cast(index, ir.I32))

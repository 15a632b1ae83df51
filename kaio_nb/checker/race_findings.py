"""Gathers races into one finding for each cause, and puts it into words."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from kaio_nb import ir
from kaio_nb.analysis.dependence import CONTROL, MEMORY, storage
from kaio_nb.backends.messages import thread_name
from kaio_nb.checker.causality import Repair
from kaio_nb.checker.detector import Site, Subject, verb
from kaio_nb.checker.idioms import Idioms
from kaio_nb.checker.races import BLOCK, GRID, WARP, Handover, Race
from kaio_nb.checker.report import Event, Finding

_SCOPES = {WARP: "within a warp", BLOCK: "between warps", GRID: "between blocks"}
_UNGUARDED = "where every thread reaches it"


def race_findings(races: Iterable[Race], subject: Subject, idioms: Idioms) -> list[Finding]:
    """Races in one space that share a line have one cause, such as one missing barrier."""
    causes: list[tuple[set[Hashable], list[Race]]] = []
    for race in races:
        lines: set[Hashable] = {
            (s.access.buffer.space, s.span.source, s.span.line) for s in (race.first, race.second)
        }
        members = [race]
        for cause in [cause for cause in causes if cause[0] & lines]:
            causes.remove(cause)
            lines |= cause[0]
            members += cause[1]
        causes.append((lines, members))
    return [_finding(min(members, key=_rank), subject, idioms) for _, members in causes]


def _rank(race: Race) -> tuple[int, bool, int, int]:
    """The widest race needs the strongest fix, and one with a read shows best what goes wrong."""
    reads = isinstance(race.first, ir.Load) or isinstance(race.second, ir.Load)
    return -race.scope, not reads, race.time, race.first.span.line


def _finding(race: Race, subject: Subject, idioms: Idioms) -> Finding:
    first, second = race.first, race.second
    element = subject.layouts[second.access.buffer].element(race.addresses[1])
    one, other = (thread_name(*t, subject.launch) for t in (race.first_thread, race.second_thread))
    alias = first.access.buffer.name
    through = "" if first.access.buffer is second.access.buffer else f" (through {alias})"
    message = (
        f"{one} {verb(first)} {element}{through} at line {first.span.line}, and {other} "
        f"{verb(second)} it at line {second.span.line}, in no fixed order "
        f"({_SCOPES[race.scope]})"
    )
    if results := sorted(subject.flow.results([storage(second.access.buffer)])):
        message += (
            f". So {' and '.join(results)} can differ between backends and between runs, even if "
            "the result is right here"
        )
    threads = race.first_thread, race.second_thread
    events = tuple(
        Event(site.span, block, thread, site.access.buffer.name, verb(site), address)
        for site, (thread, block), address in zip(
            (first, second), threads, race.addresses, strict=True
        )
    )
    return Finding("race", message, second.span, _hint(race, subject, idioms), first.span, events)


def _hint(race: Race, subject: Subject, idioms: Idioms) -> str:
    first, second = race.first, race.second
    barrier = subject.spell("sync_threads()")
    if idioms.is_atomic(first) and idioms.is_atomic(second):
        return _wider_atomics(subject, *(s for s in (first, second) if s.scope == "block"))
    if handover := race.handover():
        return _handover_hint(handover, subject)
    for store, poll in ((first, second), (second, first)):
        if idioms.is_awaited(poll) and idioms.is_signal(store) and not idioms.is_strong(store):
            return (
                f"the loop at line {poll.span.line} waits for this write: make it with "
                f"{subject.spell('atomic_exch')}, after {subject.spell('threadfence()')}"
            )
    if first.access.buffer is second.access.buffer and idioms.same_index(first, second):
        if isinstance(first, ir.Store) and isinstance(second, ir.Store):
            return (
                "only one of the values survives: give each thread its own element, or let one "
                "thread write"
            )
        if atomic := _atomic_for(first, second, subject) or _atomic_for(second, first, subject):
            return (
                f"threads overwrite each other's updates: use an atomic, such as {atomic}, or give "
                "each thread its own element"
            )
    for load, swap in ((first, second), (second, first)):
        is_swap = isinstance(swap, ir.Atomic) and swap.name == "atomic_exch"
        if (
            is_swap
            and isinstance(load, ir.Load)
            and swap in subject.flow.dependents([load.dest], MEMORY)
        ):
            return (
                "another thread can write between the read and the exchange: use "
                f"{subject.spell('atomic_cas')} in a loop"
            )
    if race.scope == GRID and isinstance(first, ir.Store) and isinstance(second, ir.Atomic):
        return "blocks run in any order: set the starting value before the launch"
    if race.scope == GRID:
        fix = "split the work into two launches"
        if _overwrites_input(first, second) or _overwrites_input(second, first):
            fix = f"write to a separate array, or {fix}"
        return f"blocks run in any order, and {barrier} only orders the threads of one block: {fix}"
    if race.scope == WARP:
        barrier += f" or {subject.spell('sync_warp()')}"
    if first.span.line == second.span.line and isinstance(first, ir.Load):
        return f"read into a variable, call {barrier} {_UNGUARDED}, and then write"
    wraps = first.span.line >= second.span.line and first.span.source == second.span.source
    if wraps and _share_a_loop(first, second, subject):
        return (
            f"the loop comes round too early: call {barrier} at the end of each iteration, "
            + _UNGUARDED
        )
    if _in_opposite_arms(first, second, subject):
        return (
            f"the two arms of a branch run in any order: make it two branches, with {barrier} "
            "between them"
        )
    return f"call {barrier} between the two, {_UNGUARDED}"


def _handover_hint(handover: Handover, subject: Subject) -> str:
    lacks, write, read = handover.lacks, handover.write, handover.read
    fence, fixes, places = subject.spell("threadfence()"), [], []
    if Repair.RELEASE_FENCE in lacks:
        places.append(f"just before the {_noun(write)} at line {write.span.line}")
    if Repair.ACQUIRE_FENCE in lacks:
        places.append(f"once the {_noun(read)} at line {read.span.line} lets the thread go on")
    if places:
        missing = "a fence is missing" if len(places) == 1 else "two fences are missing"
        fixes.append(f"{missing}: put {fence} {', and again '.join(places)}")
    if Repair.FENCE_SCOPE in lacks:
        fixes.append(f"a fence of block scope orders nothing for other blocks: use {fence}")
    if Repair.ATOMIC_SCOPE in lacks:
        fixes.append(_wider_atomics(subject, *(s for s in (write, read) if s.scope == "block")))
    return "; ".join(fixes)


def _noun(site: Site) -> str:
    if isinstance(site, ir.Atomic):
        return "atomic"
    return "read" if isinstance(site, ir.Load) else "write"


def _wider_atomics(subject: Subject, *sites: Site) -> str:
    lines = " and ".join(f"line {n}" for n in sorted({site.span.line for site in sites}))
    fix = "use .gpu in place of .cta" if subject.dialect == "ptx" else "use the form without _block"
    where = f" at {lines}" if lines else ""
    return f"an atomic of block scope is not atomic for other blocks: {fix}{where}"


def _overwrites_input(load: Site, store: Site) -> bool:
    """Otherwise the read comes later in the source, and so is meant to see the write."""
    is_pair = isinstance(load, ir.Load) and isinstance(store, ir.Store)
    return is_pair and load.span.line <= store.span.line


def _in_opposite_arms(first: Site, second: Site, subject: Subject) -> bool:
    for s in ir.walk(subject.function.body):
        if isinstance(s, ir.If) and s.otherwise and not s.span.via:
            then, otherwise = ({a.span for a in ir.accesses(arm)} for arm in ir.bodies(s))
            one, other = {first.span, second.span} & then, {first.span, second.span} & otherwise
            if one and other and one.isdisjoint(other):
                return True
    return False


def _share_a_loop(first: Site, second: Site, subject: Subject) -> bool:
    loops = (s for s in ir.walk(subject.function.body) if isinstance(s, (ir.Loop, ir.For)))
    bodies = ({s.span for s in ir.accesses(loop.body)} for loop in loops)
    # A loop that the compiler has unrolled leaves copies of one access.
    copies = sum(
        s.span == second.span for s in ir.accesses(subject.function.body) if type(s) is type(second)
    )
    return copies > 1 or any({first.span, second.span} <= body for body in bodies)


def _atomic_for(load: Site, store: Site, subject: Subject) -> str:
    """What can replace the two, if the load decides what is stored or whether it is."""
    flow = subject.flow
    if not (isinstance(load, ir.Load) and isinstance(store, ir.Store)):
        return ""
    if store not in flow.dependents([load.dest], stop=MEMORY):
        return ""
    # A store that only follows the load, in a loop that the load ends, does not update it.
    if store.span.line < load.span.line and store.span.source == load.span.source:
        return ""
    between = flow.dependents([load.dest], MEMORY + CONTROL) & flow.sources([store])
    names = {
        s.name for s in ir.walk(flow.function.body) if isinstance(s, ir.Op) and s.dest in between
    }
    if names & {"add", "sub", "fma"} and not names & {"mul", "div"}:
        return subject.spell("atomic_add")
    if names & {"min", "max", "lt", "le", "gt", "ge"}:
        return f"{subject.spell('atomic_min')} or {subject.spell('atomic_max')}"
    return (
        f"{subject.spell('atomic_cas')} in a loop"
        if names - {"cast"}
        else subject.spell("atomic_exch")
    )

"""Chooses the blocks to check, runs them under the detectors, and writes the report.

Blocks may run in any order, so a run of only some of them is the start of a real run: whatever it
finds is a real bug.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from kaio_nb import ir
from kaio_nb.analysis.dependence import storage, written_storage
from kaio_nb.backends.protocol import Launch
from kaio_nb.backends.sim import arguments
from kaio_nb.checker.budget import Budget, OutOfSteps, surely_covers
from kaio_nb.checker.counts import Counters
from kaio_nb.checker.detector import Observers, Site, Subject
from kaio_nb.checker.divergence import Divergence
from kaio_nb.checker.early_exits import EarlyExits, merged
from kaio_nb.checker.faults import Faults, Overflows
from kaio_nb.checker.footprints import Footprints
from kaio_nb.checker.notes import Notes
from kaio_nb.checker.notes.unwritten import outline, unwritten
from kaio_nb.checker.overlay import Overlay
from kaio_nb.checker.race_findings import race_findings
from kaio_nb.checker.races import Races
from kaio_nb.checker.report import Counts, Finding, Report
from kaio_nb.checker.shadow import TOO_LONG, Native, Suspect, Sweep, TooLarge, WholeLaunch, line_of
from kaio_nb.checker.shuffles import Shuffles
from kaio_nb.checker.taint import LabelsNeeded, Taint
from kaio_nb.checker.trace import Trace
from kaio_nb.checker.unset import Unset
from kaio_nb.passes.lowering.status import Record
from kaio_nb.sim.scheduler import Scheduler
from kaio_nb.sim.simulation import Simulation
from kaio_nb.sim.steps import Executable
from kaio_nb.sim.values import Value
from kaio_nb.support.errors import BackendUnavailable, Dim3

DEFAULT_BUDGET = 3_000_000
_NEVER_SAMPLED = 2048  # threads
_MAX_SUSPECTS = 16  # blocks
_SUSPECTS_FACTOR = 10  # their budget, against the sample's
_TOO_MANY_HANDOVERS = "There were too many uses of locks or flags to follow them all."


def check(
    function: ir.Function,
    launch: Launch,
    native: Callable[[], Native],
    budget: int | None = DEFAULT_BUDGET,
) -> Report:
    """Check a launch without changing its arrays. With no `budget`, all of it is simulated."""
    if not math.prod(launch.grid):
        return _nothing_ran(launch)
    subject = Subject(function, launch)
    blocks, sample = math.prod(launch.grid), _sample(launch.grid)
    threads = blocks * math.prod(launch.block)
    small = blocks == len(sample) or threads <= _NEVER_SAMPLED
    small = small or surely_covers(function, threads, budget or 0)
    with np.errstate(all="ignore"):
        run = _run(subject, budget, None if budget is None or small else sample)
        batches = -(-blocks // run.batch_size)
        if run.sampled and not run.out_of_steps and run.budget.covers(run.scale, batches):
            whole = _run(subject, budget, None)
            if not whole.out_of_steps:
                run = whole
        limit, steps = budget or sys.maxsize, run.budget.steps * run.scale
        rest = WholeLaunch(
            subject, run.races, native, limit, steps, run.out_of_steps, not run.findings
        )
        try:
            is_over = run.complete or run.stuck or run.halted
            gap = "" if is_over else _check_the_rest(run, rest, limit)
        except (TooLarge, MemoryError):
            gap = "The launch is too large to check the rest."
        except BackendUnavailable as error:
            gap = f"The rest needs the cpu backend: {error.message}."
        report = run.report(rest, gap or _TOO_MANY_HANDOVERS * run.gave_up)
        if run.out_of_steps and report.conclusive and not (report.findings or rest.waits):
            report.notes.extend(_unwritten_by_long_threads(subject, native, limit))
        return report


def _unwritten_by_long_threads(
    subject: Subject, native: Callable[[], Native], budget: int
) -> Iterable[Finding]:
    """They were not simulated as far as their stores, but their outline may be."""
    short = Subject(outline(subject.function), subject.launch)
    if any(s.access.buffer.space != "global" for s in ir.accesses(short.function.body)):
        return ()
    run = _run(short, budget // _SUSPECTS_FACTOR, _sample(subject.launch.grid))
    if run.out_of_steps or run.stuck or run.halted:
        return ()
    rest = WholeLaunch(short, run.races, native, budget, run.budget.steps * run.scale, True, False)
    return unwritten(run.footprints, rest)


def _check_the_rest(run: _Run, rest: WholeLaunch, budget: int) -> str:
    """Simulate the blocks that native code suspects, and say what is still left unchecked."""
    function, launch = run.subject.function, run.subject.launch
    followed = () if run.out_of_steps else np.concatenate(run.checked).tolist()
    edges = [block for block in rest.edges if block not in followed and not run.out_of_steps]
    sweep = rest.search(_sample(launch.grid)) or Sweep([], {}, None, launch)
    fault, suspects = sweep.fault, sweep.suspects
    alarms = {s: block for s, block in sweep.alarms.items() if block not in followed}
    named = [*([fault.block] if fault else []), *(b for s in suspects for b in s.blocks)]
    named = sorted(list(dict.fromkeys([*named, *alarms.values(), *edges]))[:_MAX_SUSPECTS])
    is_unfinished = False

    def simulate(launch: Launch, blocks: list[int], in_turn: bool = False) -> _Run:
        nonlocal is_unfinished
        limit = _SUSPECTS_FACTOR * budget
        again = _run(Subject(function, launch), limit, np.array(blocks), in_turn)
        run.add(again)
        is_unfinished |= again.out_of_steps
        return again

    def unexplained(launch: Launch, in_turn: bool = False) -> list[Suspect]:
        again = simulate(launch, named, in_turn)
        # The simulator pairs an access only with its neighbours in time, so one site is enough.
        met, made = set(map(line_of, again.races.met)), again.counters.accesses_made()
        return [
            suspect
            for suspect in suspects
            if met.isdisjoint(map(line_of, suspect.sites))
            or not {(s.span.source, s.span.line) for s in suspect.sites}
            <= {(span.source, span.line) for span in made}
        ]

    if named:
        suspects = unexplained(launch)
    sums = [block for s, block in sweep.alarms.items() if isinstance(s, ir.Atomic) and block]
    if sums and not (run.findings or fault):
        # A sum overflows only once the blocks before have added theirs.
        simulate(rest.sweep(skipped=slice(min(sums), None)).after, [min(sums)])
    if fault:
        is_slow = isinstance(fault.site, ir.Check) and fault.site.text == TOO_LONG
        what = "runs for too long" if is_slow else "faults"
        return f"The rest was not checked: a thread {what} at line {fault.site.span.line}."
    if suspects and not rest.waits:
        # Some races show only once the other blocks have run, as where the last sums their results.
        suspects = unexplained(rest.sweep(skipped=named).after)
    elif suspects:
        # And some only where a block finds the others done, as in a scan that looks back.
        suspects = unexplained(launch, in_turn=True)
    if suspects:
        sites = suspects[0].sites
        lines = " and ".join(f"line {n}" for n in sorted({site.span.line for site in sites}))
        return f"Other threads share {sites[0].access.buffer.name} at {lines}, and may race."
    if sweep.suspects and (fence := _guarded_fence(run.subject.function)):
        return f"Threads that skip the fence at line {fence.span.line} may race."
    if is_unfinished and (run.out_of_steps or alarms) and not run.findings:
        return "A block that may have a problem runs for too long to be checked in depth."
    return ""


def _guarded_fence(function: ir.Function) -> ir.Fence | None:
    """One under a test that its lock or flag is not under: one handover then proves no other."""
    arms = (arm for s in ir.walk(function.body) if isinstance(s, ir.If) for arm in ir.bodies(s))
    alone = (arm for arm in arms if not any(ir.accesses(arm)))
    return next((s for arm in alone for s in arm if isinstance(s, ir.Fence)), None)


def _run(subject: Subject, limit: int | None, sample: Value | None, in_turn: bool = False) -> _Run:
    with contextlib.suppress(LabelsNeeded):
        return _Run(subject, limit, sample, in_turn)
    subject.needs_labels = True
    return _Run(subject, limit, sample, in_turn)


def _nothing_ran(launch: Launch) -> Report:
    none = np.empty(0, np.int64)
    trace = Trace(launch.grid, launch.block, none, True, none, none, (), ())
    summary = "The launch has no threads."
    return Report([], summary, True, 0, frozenset(), (), Counts(), lambda: trace, conclusive=True)


def _sample(grid: Dim3) -> Value:
    """The first block, its neighbour along each axis, and the last."""
    x, y, z = grid
    return np.unique([0, int(x > 1), x * (y > 1), x * y * (z > 1), x * y * z - 1])


class _Checking(Simulation):
    max_prints = 0

    def report(self, fault: Record) -> bool:
        """Other threads go on after a fault, since they may show other bugs."""
        return False


class _Run:
    """One simulation of the `sample` of blocks, or of all. Blocks run together, or `in_turn`."""

    def __init__(
        self, subject: Subject, limit: int | None, sample: Value | None, in_turn: bool
    ) -> None:
        self.subject = subject
        self.budget = Budget(subject.function, limit)
        exits, self.taint = EarlyExits(subject), Taint(subject)
        self.races, self.unset = Races(subject, limit), Unset(subject, exits, self.taint)
        self.divergence, self.faults = Divergence(subject), Faults(subject)
        self.overflows, self.counters = Overflows(subject, self.taint), Counters(subject)
        self.footprints = Footprints(subject, self.counters)
        self.notes = Notes(subject, self.footprints, self.taint)
        observer = Observers(
            *(self.races, exits, self.taint, self.unset, Shuffles(subject, self.taint)),
            *(self.divergence, self.faults, self.overflows),
            *(self.notes, self.counters, self.footprints, self.budget),
        )
        values = arguments(subject.function, subject.launch, Overlay(subject.function).attach)
        simulation = _Checking(Executable(subject.function, observer), subject.launch, values)
        self.batch_size = size = 1 if in_turn else simulation.blocks_per_batch()
        self.total = math.prod(subject.launch.grid)
        self.sampled = sample is not None
        self.checked: list[Value] = []
        self.out_of_steps = self.halted = self.never_ends = False
        self.stuck = ""
        batches: Iterable[Value] = simulation.batches(size)
        if sample is not None:
            batches = np.split(sample, range(size, len(sample), size))
        for blocks in batches:
            self._run(Scheduler(simulation, blocks), observer)
            if self.out_of_steps:
                break
        self.races.finish()
        self.gave_up = self.races.gave_up
        self.count = sum(map(len, self.checked))
        self.scale = self.total / self.count
        self.complete = self.count == self.total and not (self.out_of_steps or self.stuck)
        self.findings, self.unstable = self._findings(), self._unstable()

    def add(self, other: _Run) -> None:
        """Take in what a run of other blocks has found."""
        known = {(f.kind, line) for f in self.findings for line in (f.line, f.other_line) if line}
        new = [f for f in other.findings if not known & {(f.kind, f.line), (f.kind, f.other_line)}]
        self.findings = sorted([*self.findings, *new], key=lambda finding: finding.line)
        self.notes.add(other.notes)
        self.unstable |= other.unstable
        self.gave_up |= other.gave_up

    def _run(self, batch: Scheduler, observer: Observers) -> None:
        self.checked.append(batch.blocks)
        observer.begin(batch)
        try:
            if not batch.run(patient=True):
                self.stuck = self.stuck or self._why_stuck(batch)
        except OutOfSteps:
            self.out_of_steps = True
        self.halted |= bool(batch.halted.any())
        observer.end(batch)

    def _why_stuck(self, batch: Scheduler) -> str:
        assert batch.stalled
        wait, lane = batch.stalled
        thread, line = self.subject.thread(batch, lane), wait.loop.span.line
        if not wait.polls or (len(batch.blocks) == self.total and not batch.halted.any()):
            self.never_ends = True
            return f"The launch never ends: {thread} cannot leave the loop at line {line}."
        return f"Threads that wait for others at line {line} were not followed further."

    def _findings(self) -> list[Finding]:
        races = list(self.races.found.values())
        early = {race.first for race in races}  # a read that ran ahead of its write
        unset: dict[Hashable, Finding] = {}
        for site, finding in self.taint.findings().items():
            if not isinstance(site, Site):
                if (site.span.source, site.span.line) not in self.divergence.by_line:
                    unset.setdefault(site.span, finding)
            elif site not in early:
                unset.setdefault(storage(site.access.buffer), finding)
        faults = self.faults.findings(self.counters.accesses_made())
        findings = [
            *(fault for fault in faults if not (unset and fault.span in self.taint.faults)),
            *self.divergence.by_line.values(),
            *race_findings(races, self.subject, self.races.idioms),
            *merged(list(unset.values())),
            *self.overflows.by_line.values(),
        ]
        return sorted(findings, key=lambda finding: finding.line)

    def _unstable(self) -> frozenset[str]:
        seeds: list[Hashable] = [storage(r.first.access.buffer) for r in self.races.found.values()]
        seeds += [s if isinstance(s, ir.Atomic) else ir.defined(s) for s in self.taint.findings()]
        if self.divergence.by_line:
            seeds += written_storage(self.subject.function.body)
        return self.subject.flow.unstable(seeds)

    def _summary(self, is_conclusive: bool) -> str:
        if self.never_ends:
            return self.stuck
        if self.complete:
            return "Checked the whole launch." if is_conclusive else "Checked part of the launch."
        if is_conclusive and self.out_of_steps:
            return "Checked the whole launch for races and faults, and its start in depth."
        if is_conclusive:
            return (
                f"Checked all {self.total:,} blocks for races and faults, and {self.count:,} of "
                "them in depth."
            )
        start = "the start of " if self.out_of_steps else ""
        if self.count == self.total:
            return f"Checked {start}the launch. {self.stuck}"
        which = ": the first, its neighbours and the last" if self.sampled else ""
        return f"Checked {start}{self.count:,} of {self.total:,} blocks{which}. {self.stuck}"

    def report(self, rest: WholeLaunch, gap: str) -> Report:
        """`gap` says why `rest` has not checked all the other blocks."""
        blocks, launch = np.concatenate(self.checked), self.subject.launch
        finished = not (self.out_of_steps or self.stuck or self.halted)
        is_swept = self.out_of_steps and not (self.stuck or self.halted or self.findings)
        is_conclusive = (self.complete or finished or is_swept) and not gap
        footprints, warps = self.footprints, self.counters.warps()

        def trace() -> Trace:
            idle = np.concatenate(footprints.idle)
            return Trace(
                *(launch.grid, launch.block, blocks, finished, idle, footprints.idlest),
                *(footprints.arrays(), warps),
            )

        return Report(
            self.findings,
            f"{self._summary(is_conclusive).strip()} {gap}".strip(),
            self.complete,
            self.count,
            self.unstable,
            self.counters.lines(),
            self.counters.totals(),
            trace,
            self.notes.notes(bool(self.findings), finished, rest),
            self.never_ends,
            is_conclusive,
            self.budget.steps + self.budget.fixed,
        )

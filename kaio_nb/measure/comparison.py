"""`compare`: several kernels for one job, side by side."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kaio_nb import checker
from kaio_nb.arrays import regions
from kaio_nb.arrays.interop import Array
from kaio_nb.checker.estimates import COUNTS as COUNTS
from kaio_nb.checker.estimates import estimate_counts
from kaio_nb.measure.dry_run import DryRun, Outputs, read_arrays
from kaio_nb.measure.shown import Shown, columns, naming, progress, time_text
from kaio_nb.measure.tolerances import check_tolerance, difference, usual_tolerance
from kaio_nb.runtime.call import Call, replan
from kaio_nb.support import context
from kaio_nb.support.errors import Dim3, KernelFault, LaunchError

Launcher = Callable[..., object]

_BUDGET = 10 * checker.DEFAULT_BUDGET
_RUNS, _SECONDS, _ROUNDS = 10, 0.05, 3
_USAGE = "write kaio_nb.compare([naive[grid, block], tiled[grid, block]], a, out)"


@dataclass(frozen=True)
class Row:
    """One launch. `problem` is its fault, or how its results differ from the first launch's.

    The counts are for the whole launch, and the same on every machine. Unless they are `exact`,
    they are estimated from a sample of blocks. They are None where even that takes too long.
    """

    name: str
    grid: Dim3
    block: Dim3
    problem: str
    seconds: float | None
    sectors: int | None
    bank_conflicts: int | None
    divergent_branches: int | None
    exact: bool
    findings: tuple[checker.Finding, ...]

    @property
    def agrees(self) -> bool:
        return not self.problem


@dataclass(frozen=True, repr=False)
class Comparison(Shown):
    """Its rows can be unpacked, or picked by name or number."""

    backend: str
    device: str
    rows: tuple[Row, ...]

    @property
    def agree(self) -> bool:
        return all(row.agrees for row in self.rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __getitem__(self, key: str | int) -> Row:
        return {row.name: row for row in self.rows}[key] if isinstance(key, str) else self.rows[key]

    def __repr__(self) -> str:
        table = [["", "agrees", f"on {self.backend}", *(n.replace("_", " ") for n in COUNTS)]]
        notes = []
        for row in self.rows:
            time = "-" if row.seconds is None else time_text(row.seconds)
            counts = (count_text(getattr(row, name), row.exact) for name in COUNTS)
            table.append([row.name, "yes" if row.agrees else "NO", time, *counts])
            notes += [f"{row.name}: {note}" for note in remarks(row)]
        return "\n".join([columns(table), *notes])


def count_text(count: int | None, exact: bool) -> str:
    """An estimate shows three digits at most."""
    if count is None:
        return "-"
    return f"{count:,}" if exact or not count else f"~{round(count, 3 - len(str(count))):,}"


def remarks(row: Row) -> list[str]:
    found = [f"{f.kind} at line {f.line}: {f.message}" for f in row.findings]
    if row.seconds is None and any(f.startswith(row.problem.partition(" ")[0]) for f in found):
        return found  # the checker has met the same kind of fault
    return [row.problem] * bool(row.problem) + found


def compare(
    launches: Iterable[Launcher] | Mapping[str, Launcher],
    /,
    *args: object,
    backend: str | None = None,
    tolerance: float | None = None,
    **kwargs: object,
) -> Comparison:
    """Run each launch on copies of the arguments, and tabulate results, times and counts::

        kaio_nb.compare([naive[grid, block], tiled[grid, block]], a, out)

    The first is the reference. A dict gives the rows names. A launch that takes other arguments
    can be a function, as in `lambda a, out: padded[grid, block](a, out, 33)`.
    """
    if not isinstance(launches, Iterable):
        raise LaunchError("compare takes a list of launches, and then the arguments", hint=_USAGE)
    check_tolerance(tolerance)
    given = list(launches.values() if isinstance(launches, Mapping) else launches)
    if not given:
        raise LaunchError("there is no launch to compare", hint=_USAGE)
    calls = [_capture(launcher, args, kwargs, backend) for launcher in given]
    calls = [replan(call, {}, backend or calls[0].backend.name) for call in calls]
    names = list(map(str, launches)) if isinstance(launches, Mapping) else _names(calls)
    tolerance = usual_tolerance(calls) if tolerance is None else tolerance

    dry_run = DryRun(calls)
    problems, reports, samples = [], [], dict[int, list[float]]()
    reference: tuple[str, Call, Outputs] | None = None
    with progress("Comparing", len(calls)) as advance:
        for at, (call, private) in enumerate(zip(calls, dry_run.calls, strict=True)):
            advance(names[at])
            reports.append(
                None if call.binding.compiled.lowered.unreadable else call.check(_BUDGET)
            )
            try:
                with naming(names[at]):
                    outputs = dry_run.run(private)
            except KernelFault as fault:
                problems.append(f"{fault.kind} at line {fault.line}: {fault.message}")
                continue
            reference = reference or (names[at], private, outputs)
            problems.append(_disagreement(private, outputs, *reference, tolerance))
            samples[at] = []
            dry_run.timed(private, reports[at])
        for at in [*samples] * _ROUNDS:
            if sum(samples[at]) < _ROUNDS * _SECONDS:
                samples[at] += dry_run.time(dry_run.calls[at], _RUNS, _SECONDS)
    rows = (
        _row(names[at], call, problems[at], samples.get(at), reports[at])
        for at, call in enumerate(calls)
    )
    return Comparison(calls[0].backend.name, calls[0].backend.device, tuple(rows))


class _Collector(context.Interceptor):
    def __init__(self) -> None:
        self.calls: list[Call] = []

    def launch(self, call: Call) -> None:
        self.calls.append(call)


def _capture(
    launcher: Launcher, args: Sequence[object], kwargs: Mapping[str, object], backend: str | None
) -> Call:
    """The launch that it would make, which is not run."""
    if not callable(launcher):
        what = "a launch that has already run" if launcher is None else type(launcher).__name__
        raise LaunchError(f"compare takes launches, but got {what}", hint=_USAGE)
    collector = _Collector()
    backend = backend or context.current().backend
    context.call_in(lambda: launcher(*args, **kwargs), interceptor=collector, backend=backend)
    calls = collector.calls
    if len(calls) != 1:
        message = f"each item must launch one kernel, but one of them launches {len(calls)}"
        raise LaunchError(message, hint=_USAGE)
    return calls[0]


def _names(calls: Sequence[Call]) -> list[str]:
    names = [call.kernel.name for call in calls]
    return [
        f"{name} ({names[: at + 1].count(name)})" if names.count(name) > 1 else name
        for at, name in enumerate(names)
    ]


def _disagreement(
    call: Call, got: Outputs, name: str, first: Call, wanted: Outputs, tolerance: float
) -> str:
    """The calls are a dry_run's, and `call` has just run.

    Arrays are paired where both launches write them, and otherwise by their order. An array that
    a launch also reads may be its scratch space, which the other need not write.
    """
    shared = [(a, b) for a in got for b in wanted if _same(call.arrays[a], first.arrays[b])]
    if not shared and len(got) != len(wanted):
        return (
            f"it writes {', '.join(got) or 'nothing'}, and {name} {', '.join(wanted) or 'nothing'}"
        )
    rest = [a for a in got if a not in dict(shared)]
    missing = [b for b in wanted if all(b != other for _, other in shared)]
    results = [b for b in missing if b not in read_arrays(first)]
    for b in results:
        if any(_same(array, first.arrays[b]) for array in call.arrays.values()):
            return f"it does not write {b}, which {name} does"
    if shared:
        rest, missing = [a for a in rest if a not in read_arrays(call)], results
    # Either may have been given a flat or transposed view, so look through the reference's.
    pairs = [(a, np.asarray(first.arrays[b]), b) for a, b in shared]
    if len(rest) == len(missing):
        pairs += [(a, got[a], b) for a, b in zip(rest, missing, strict=True)]
    for own, array, other in pairs:
        if found := difference(own, array, wanted[other], tolerance):
            return f"{found} as from {name}"
    return ""


def _same(a: Array, b: Array) -> bool:
    """Whether they are views of the same elements."""
    spans = {(r.space, r.low, r.high) for x in (a, b) for r in regions.find({"": x})}
    return a is b or (len(spans) == 1 and (a.dtype, a.size) == (b.dtype, b.size))


def _counts(call: Call, report: checker.Report) -> dict[str, int] | None:
    if report.complete:
        return {count: getattr(report.totals, count) for count in COUNTS}
    return estimate_counts(*call.for_simulator())


def _row(
    name: str, call: Call, problem: str, samples: list[float] | None, report: checker.Report | None
) -> Row:
    counts = _counts(call, report) if report and report.trace.finished else None
    sectors, conflicts, branches = map((counts or {}).get, COUNTS)
    return Row(
        name, call.grid, call.block, problem, statistics.median(samples) if samples else None,
        sectors, conflicts, branches, bool(report and report.complete),
        tuple(report.findings if report else ()),
    )  # fmt: skip

"""Tries each candidate of a tuned kernel, and picks the fastest of those that agree."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from kaio_nb.measure.dry_run import DryRun, Outputs
from kaio_nb.measure.shown import Shown, columns, naming, progress, spread_of, time_text
from kaio_nb.measure.space import Candidate, label
from kaio_nb.measure.time_limit import TimedOut, time_limit
from kaio_nb.measure.tolerances import usual_tolerance
from kaio_nb.measure.voting import Votes, threads
from kaio_nb.runtime import shape
from kaio_nb.runtime.call import Call
from kaio_nb.support.errors import BackendUnavailable, KernelError, LaunchError

_RUNS, _SECONDS = 9, 0.05
# Those within each factor of the best are timed again, in turns, so that noise picks no winner.
_HEATS = (3.0, 1.5, 1.1)
# A candidate is stopped once it has taken this many times as long as the others lead one to expect.
_SLOWDOWN = 20
_LEAST_LIMIT_SECONDS, _MOST_SECONDS = 3.0, 3600.0
_LISTED = 8


@dataclass(frozen=True)
class Trial:
    """One candidate: its median time and the `spread` of its runs, or why it was `rejected`."""

    candidate: Candidate
    seconds: float | None = None
    rejected: str = ""
    spread: float = 0.0

    @property
    def time(self) -> str:
        if self.seconds is None:
            return "rejected"
        return f"{time_text(self.seconds)} ± {time_text(self.spread)}"


@dataclass(frozen=True, repr=False)
class Tuning(Shown):
    """`best` is the fastest candidate. `trials` has them all, in the order given.

    It is `remembered` if it was read from the disk cache.
    """

    kernel: str
    backend: str
    device: str
    trials: tuple[Trial, ...]
    remembered: bool = False

    @property
    def best(self) -> Candidate:
        return min(self.trials, key=lambda t: (t.seconds is None, t.seconds or 0)).candidate

    def _remarks(self) -> list[str]:
        """How each trial stands to the best. Times whose spreads overlap cannot be told apart."""
        candidate = self.best
        best = next(trial for trial in self.trials if trial.candidate is candidate)

        def remark(trial: Trial) -> str:
            if trial.seconds is None or best.seconds is None or trial is best:
                return trial.rejected or "fastest"
            if trial.seconds - trial.spread <= best.seconds + best.spread:
                return "as fast, within the noise"
            return f"{trial.seconds / (best.seconds or 1):.2f}\u00d7 as long"

        return list(map(remark, self.trials))

    def __repr__(self) -> str:
        pairs = zip(self.trials, self._remarks(), strict=True)
        rows = [(f"  {label(trial.candidate)}", trial.time, remark) for trial, remark in pairs]
        return f"{self.kernel} on {self.backend}: {label(self.best)} is fastest\n{columns(rows)}"


def search(
    name: str,
    candidates: Sequence[Candidate],
    plan: Callable[[Candidate], Call],
    tolerance: float | None,
    is_trusted: bool,
) -> Tuning:
    """If no candidate works, the first one's error is raised.

    Trusted candidates, which are the library's, all end and differ only in their rounding.
    """
    errors: dict[int, KernelError] = {}
    planned: dict[int, Call] = {}
    for at, candidate in enumerate(candidates):
        with _rejecting(at, errors):
            planned[at] = plan(candidate)
    if not planned:
        raise _all_failed(errors)
    if not all(0 in call.grid for call in planned.values()):
        for at in [at for at, call in planned.items() if 0 in call.grid]:
            errors[at] = LaunchError(f"no thread ran: the grid is {shape.show(planned[at].grid)}")
            del planned[at]  # they would agree with each other, and could be the majority
    dry_run = DryRun(list(planned.values()))
    calls = dict(zip(planned, dry_run.calls, strict=True))
    tolerance = usual_tolerance(calls.values()) if tolerance is None else tolerance
    runner = _Runner(dry_run, is_limited=not is_trusted)
    votes = Votes(dry_run, calls, tolerance, runner.run)
    samples: dict[int, list[float]] = {}
    limits: dict[int, float] = {}

    def attempt(at: int) -> None:
        errors.pop(at, None)
        limits[at] = runner.limit(calls[at])
        with _rejecting(at, errors), naming(f"{name} with {label(candidates[at])}"):
            outputs = runner.run(calls[at])
            samples[at] = dry_run.time(calls[at], _RUNS, _SECONDS)
            votes.cast(at, outputs)

    with progress(f"Tuning {name}", len(calls)) as advance:
        for at in calls:
            advance(label(candidates[at]))
            attempt(at)
        stopped = [at for at in calls if isinstance(errors.get(at), TimedOut)]
        if stopped and not samples:  # The kernel may only be slow.
            runner.least_seconds *= _SLOWDOWN
            attempt(stopped[0])
        for at in stopped if samples else ():
            if at in errors and runner.limit(calls[at]) > 2 * limits[at]:
                attempt(at)
        if not samples:
            raise _all_failed(errors)
        reasons, is_decisive = votes.count()
        if not (is_decisive or is_trusted):
            best = next(candidates[at] for at in samples if at not in reasons)
            raise _no_majority(name, candidates, best, reasons)
        reasons |= {at: _reason(error) for at, error in errors.items()}
        medians = {at: statistics.median(s) for at, s in samples.items() if at not in reasons}
        for factor in _HEATS:
            least = min(medians.values())
            close = [at for at in medians if medians[at] <= min(factor * least, _SECONDS)]
            for at in close if len(close) > 1 else ():
                samples[at] += dry_run.time(calls[at], _RUNS, _SECONDS)
                medians[at] = statistics.median(samples[at])
    trials = (
        Trial(c, medians[at], spread=spread_of(samples[at]))
        if at in medians
        else Trial(c, rejected=reasons[at])
        for at, c in enumerate(candidates)
    )
    backend = dry_run.calls[0].backend
    return Tuning(name, backend.name, backend.device, tuple(trials))


@contextmanager
def _rejecting(at: int, errors: dict[int, KernelError]) -> Iterator[None]:
    try:
        yield
    except BackendUnavailable:
        raise
    except KernelError as error:
        errors[at] = error.with_traceback(None)


def _all_failed(errors: dict[int, KernelError]) -> KernelError:
    error = errors[min(errors)]
    error.detail = f"{error.detail}\nno candidate works, and this is the first one's error".lstrip()
    return error


def _reason(error: KernelError) -> str:
    return f"line {error.line}: {error.message}" if error.line else error.message


def _no_majority(
    name: str, candidates: Sequence[Candidate], best: Candidate, reasons: Mapping[int, str]
) -> LaunchError:
    rows = [f"{label(candidates[at])}: {reasons[at]}" for at in sorted(reasons)[:_LISTED]]
    return LaunchError(
        f"{name} cannot be tuned: its candidates give different results, and none has a majority",
        hint="a result must not depend on what is tuned: look for a race, or leave out the wrong "
        "candidates; if only rounding differs, give kaio_nb.autotune a larger tolerance",
        detail="\n".join([f"compared with {label(best)}:", *rows]),
    )


class _Runner:
    """Runs candidates under a time limit, which grows with the times of those that have ended."""

    def __init__(self, dry_run: DryRun, is_limited: bool) -> None:
        self._dry_run, self._is_limited = dry_run, is_limited
        self._ended: list[tuple[float, int]] = []  # the seconds and the threads of each
        self.least_seconds = _LEAST_LIMIT_SECONDS

    def limit(self, call: Call) -> float:
        expected = (seconds * max(1, threads(call) / max(1, n)) for seconds, n in self._ended)
        return max(self.least_seconds, min(_SLOWDOWN * max(expected, default=0), _MOST_SECONDS))

    def run(self, call: Call) -> Outputs:
        if not self._is_limited:
            return self._dry_run.run(call)
        self._dry_run.load(call)
        start = time.perf_counter()
        with time_limit(self.limit(call), "look for a loop that never ends"):
            outputs = self._dry_run.run(call)
        self._ended.append((time.perf_counter() - start, threads(call)))
        return outputs

"""Tries each candidate of a tuned kernel, and picks the fastest of those that agree."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from kaio_nb.errors import BackendUnavailable, KernelError, LaunchError
from kaio_nb.runtime import shape
from kaio_nb.runtime.call import Call
from kaio_nb.runtime.measuring.agreement import difference, extends, usual_tolerance
from kaio_nb.runtime.measuring.rehearsal import Outputs, Rehearsal
from kaio_nb.runtime.measuring.shown import Shown, columns, naming, progress, time_text
from kaio_nb.runtime.measuring.space import Candidate, label

_RUNS, _SECONDS = 9, 0.05
# Those within each factor of the best are timed again, in turns, so that noise picks no winner.
_HEATS = (3.0, 1.5, 1.1)
_KEPT_RESULTS = 8


@dataclass(frozen=True)
class Trial:
    """One candidate: its median time, or why it was `rejected`."""

    candidate: Candidate
    seconds: float | None = None
    rejected: str = ""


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

    def __repr__(self) -> str:
        best, rows = self.best, []
        for trial in self.trials:
            time = "rejected" if trial.seconds is None else time_text(trial.seconds)
            remark = trial.rejected or "fastest" * (trial.candidate is best)
            rows.append((f"  {label(trial.candidate)}", time, remark))
        return f"{self.kernel} on {self.backend}: {label(best)} is fastest\n{columns(rows)}"


def search(
    name: str,
    candidates: Sequence[Candidate],
    plan: Callable[[Candidate], Call],
    tolerance: float | None,
) -> Tuning:
    """If no candidate works, the first one's error is raised."""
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
    rehearsal = Rehearsal(list(planned.values()))
    calls = dict(zip(planned, rehearsal.calls, strict=True))
    tolerance = usual_tolerance(calls.values()) if tolerance is None else tolerance
    votes = _Votes(rehearsal, calls, tolerance)
    samples: dict[int, list[float]] = {}
    with progress(f"Tuning {name}", len(calls)) as advance:
        for at, call in calls.items():
            advance(label(candidates[at]))
            with _rejecting(at, errors), naming(f"{name} with {label(candidates[at])}"):
                outputs = rehearsal.run(call)
                samples[at] = rehearsal.time(call, _RUNS, _SECONDS)
                votes.cast(at, outputs)
        if not samples:
            raise _all_failed(errors)
        reasons = votes.dissent() | {at: _reason(error) for at, error in errors.items()}
        medians = {at: statistics.median(s) for at, s in samples.items() if at not in reasons}
        for factor in _HEATS:
            least = min(medians.values())
            close = [at for at in medians if medians[at] <= min(factor * least, _SECONDS)]
            for at in close if len(close) > 1 else ():
                samples[at] += rehearsal.time(calls[at], _RUNS, _SECONDS)
                medians[at] = statistics.median(samples[at])
    trials = (Trial(c, medians.get(at), reasons.get(at, "")) for at, c in enumerate(candidates))
    backend = rehearsal.calls[0].backend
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


class _Votes:
    """The result that most candidates give is taken as right, and on a tie the earliest.

    But a launch that is only too small loses a tie to the same code in one that covers more.
    """

    def __init__(self, rehearsal: Rehearsal, calls: Mapping[int, Call], tolerance: float) -> None:
        self._rehearsal, self._calls, self._tolerance = rehearsal, calls, tolerance
        self._groups: list[tuple[Outputs, list[int]]] = []
        self._strays: list[int] = []

    def cast(self, at: int, outputs: Outputs) -> None:
        for result, members in self._groups:
            if not self._difference(outputs, result):
                members.append(at)
                return
        if len(self._groups) == _KEPT_RESULTS:
            least = min(range(1, _KEPT_RESULTS), key=lambda n: len(self._groups[n][1]))
            self._strays += self._groups.pop(least)[1]
        self._groups.append((outputs, [at]))

    def dissent(self) -> dict[int, str]:
        right, voters = max(self._groups, key=lambda group: len(group[1]))
        for result, members in self._groups:
            is_tie = len(members) == len(voters) and result is not right
            if is_tie and self._covers(members[0], result, voters[0], right):
                right, voters = result, members
        reasons = dict.fromkeys(self._strays, "its results differ from the others'")
        for result, members in self._groups:
            if result is not right:
                reasons |= dict.fromkeys(members, self._difference(result, right))
        return reasons

    def _covers(self, at: int, got: Outputs, other: int, part: Outputs) -> bool:
        if self._calls[at].function is not self._calls[other].function:
            return False
        start = self._rehearsal.untouched(self._calls[other])
        return all(extends(got[name], part[name], start[name], self._tolerance) for name in got)

    def _difference(self, got: Outputs, wanted: Outputs) -> str:
        if got.keys() != wanted.keys():
            return f"it writes {', '.join(got) or 'nothing'}, not {', '.join(wanted) or 'nothing'}"
        found = (difference(name, got[name], wanted[name], self._tolerance) for name in got)
        return next(filter(None, found), "")

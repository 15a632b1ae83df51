"""How a kernel did at an exercise, as plain data and in words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kaio_nb.checker import Finding, Report
from kaio_nb.exercises.budgets import Spending
from kaio_nb.exercises.case import Case
from kaio_nb.exercises.mismatch import Mismatch
from kaio_nb.exercises.sharing import UNSHARED, largest

_PRINTED_LINES = 20


@dataclass(frozen=True)
class Trial:
    """One case. An `obstacle` kept it from starting or ending. A blank kernel writes no array.

    `unshared` says how the threads failed to share the work, where the exercise demands that.
    """

    case: Case
    report: Report | None = None
    obstacle: str = ""
    is_blank: bool = False
    mismatches: Sequence[Mismatch] = ()
    spendings: Sequence[Spending] = ()
    unshared: str = ""
    prints: str = ""

    @property
    def is_sound(self) -> bool:
        """Whether the kernel ran to its end with no finding, whatever it computed."""
        return self.report is not None and not self.obstacle and not self.report.findings

    @property
    def problems(self) -> list[object]:
        """Each reads well as text."""
        findings = self.report.findings if self.report else []
        over = [spending for spending in self.spendings if spending.is_over]
        problems = [self.obstacle, *findings, *self.mismatches, self.unshared, *over]
        return [problem for problem in problems if problem]

    @property
    def passed(self) -> bool:
        return not self.problems

    @property
    def first_prints(self) -> str:
        lines = self.prints.splitlines()
        rest = [f"and {len(lines) - _PRINTED_LINES:,} more lines"] * (len(lines) > _PRINTED_LINES)
        return "\n".join([*lines[:_PRINTED_LINES], *rest])


@dataclass(frozen=True)
class Verdict:
    """`trials` go as far as the first case that failed."""

    title: str
    kernel: str
    cases: Sequence[Case]
    trials: Sequence[Trial]

    @property
    def last(self) -> Trial:
        return self.trials[-1]

    @property
    def passed(self) -> bool:
        return self.last.passed

    @property
    def notes(self) -> list[Finding]:
        """The checker's notes on the case that failed, or on the largest if none did.

        The reference, and not a note, says which elements must be written.
        """
        case = largest(self.cases) if self.passed else self.last.case
        trial = next(trial for trial in self.trials if trial.case is case)
        said = ("unwritten", *(UNSHARED if trial.unshared else ()))
        return [n for n in trial.report.notes if n.kind not in said] if trial.report else []

    @property
    def state(self) -> str:
        """Saved notebooks compare this word."""
        if self.passed:
            return "passed"
        return "not started" if self.last.is_blank and self.last.is_sound else "failed"

    @property
    def headline(self) -> str:
        if self.passed:
            count = len(self.cases)
            return f"`{self.kernel}` passes {'its case' if count == 1 else f'all {count} cases'}."
        if self.state == "not started":
            return (
                f"`{self.kernel}` writes nothing to `{'`, `'.join(self.last.case.expected)}` yet."
            )
        return f"`{self.kernel}` fails with {self.last.case}."

    def __str__(self) -> str:
        parts = [f"{self.title}: {self.headline}"]
        if self.state == "failed":
            parts += map(str, self.last.problems)
        parts += [f"note: {note}" for note in self.notes]
        if self.last.prints and not self.passed:
            parts.append(f"It printed:\n{self.last.first_prints}")
        return "\n\n".join(parts)

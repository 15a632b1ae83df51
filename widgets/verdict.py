"""The card that tells a learner how their kernel did at an exercise."""

from __future__ import annotations

from collections.abc import Collection
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from kaio_nb.cell.view import describe
from kaio_nb.checker import Finding
from kaio_nb.exercises.budgets import MEANINGS

from . import VIEWS
from .findings import finding_html, notes_html
from .markup import card, note_html, prose_html, warning_html
from .panel import pictures_html
from .pictures.elements import example_html, mismatch_html

if TYPE_CHECKING:
    from kaio_nb.exercises.case import Case
    from kaio_nb.exercises.verdict import Verdict

_MARKS = {
    "passed": "<b class=kn-good>✓ Solved.</b>",
    "failed": "<b>✗ Not yet.</b>",
    "not started": "<b>○ Your turn.</b>",
}


def verdict_html(verdict: Verdict, explained: bool = True, views: Collection[str] = VIEWS) -> str:
    """Unless `explained`, the problems are only drawn, since an error puts them in words."""
    trial = verdict.last
    sections = [
        "<div><div class=kn-title>"
        f"<span>{_MARKS[verdict.state]} {prose_html(verdict.headline)}</span> "
        f"<small class=kn-aside>{escape(verdict.title)}</small></div>{_cases(verdict)}</div>"
    ]
    if verdict.passed:
        spent = "; ".join(spending.summary for spending in trial.spendings)
        sections.append(notes_html(verdict.notes))
        sections.append(note_html(spent and f"In the last case, {spent}."))
    elif verdict.state == "not started":
        sections.append(f"<div>{_statement(trial.case)}{example_html(trial.case)}</div>")
    else:
        sections += [
            finding_html(problem) if isinstance(problem, Finding) else warning_html(str(problem))
            for problem in (trial.problems if explained else ())
        ]
        sections.append(notes_html(verdict.notes if explained else ()))
        sections += [f"<div>{mismatch_html(trial.case, one)}</div>" for one in trial.mismatches]
        if trial.report and not trial.is_sound:
            sections.append(pictures_html(trial.report, views))
    if explained and trial.prints and not trial.is_sound:
        sections.append(f"<div><pre class=kn-text>{escape(trial.first_prints)}</pre></div>")
    return card(*sections)


def _cases(verdict: Verdict) -> str:
    tried = [] if verdict.state == "not started" else verdict.trials
    marks = ["✓ " if trial.passed else "✗ " for trial in tried]
    marks += [""] * (len(verdict.cases) - len(marks))
    chips = " ".join(
        f"<code>{mark}{escape(case.label)}</code>"
        for mark, case in zip(marks, verdict.cases, strict=True)
    )
    return f"<div class=kn-bindings>{chips}</div>"


def _statement(case: Case) -> str:
    arguments = ", ".join(
        f"{name}: {describe(value)}" if isinstance(value, np.ndarray) else f"{name} = {value}"
        for name, value in case.arguments().items()
    )
    text = f"The first case has {case.launch}, and offers <code>{escape(arguments)}</code>."
    if case.parallel:
        text += " Its threads must share the work."
    if case.budget:
        limits = ", ".join(f"{MEANINGS[name]} ≤ {limit:g}" for name, limit in case.budget.items())
        text += f"<br>Its budget: {limits}."
    return f"<div>{text}</div>"

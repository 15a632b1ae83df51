"""The static panel: as HTML that needs no kernel and no script, and as text."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from html import escape
from typing import TYPE_CHECKING

from kaio_nb.cell.view import Code, LaunchSummary, Preview, Run, Trial, describe
from kaio_nb.measure.shown import time_text
from kaio_nb.runtime import shape
from kaio_nb.support.source import Source

from . import VIEWS
from .findings import exported, findings_html, outcome_html
from .highlight import terminal_text
from .listing import MAX_LINES, abridged, code_html
from .markup import card, note_html, prose_html, warning_html
from .pictures import pictures
from .pictures.drawing import choices
from .preview import preview_html, table_text, values_text
from .prints import prints_html

if TYPE_CHECKING:
    from kaio_nb.checker import Report


def panel_html(run: Run, styled: bool = True, views: Collection[str] = VIEWS) -> str:
    """The verdict and the result come first."""
    code, folds = run.drawn or draw_ahead(run.code, run.report, views)
    return card(
        "" if run.is_judged or not run.report else outcome_html(run.report),
        findings_html(run.report) if run.report else "",
        *map(warning_html, run.warnings),
        results_html(run.results),
        f"<div>{_title(run)}{_bindings(run)}</div>",
        code,
        folds,
        _notes(run),
        styled=styled,
    )


def draw_ahead(code: Code | None, report: Report | None, views: Collection[str]) -> tuple[str, str]:
    """The parts that need no result: the code, and the pictures."""
    folds = pictures_html(report, views) if report else ""
    if code is None:
        return "", folds
    flagged = flagged_lines(report, code.source) if report else ()
    listing = code_html(code.source, code.language, code.listing, code.target, flagged, code.lines)
    return listing, folds


def trial_html(trial: Trial) -> str:
    run = trial.run
    assert run.launch
    mark = (
        "≠ Not the same as the cell's result." if trial.differs else "= Same as the cell's result."
    )
    about = f"{launch_text(run.launch)}. It ran on copies, so your arrays have not changed."
    return card(
        f"<div{' class=kn-warning' * trial.differs}><div class=kn-title>"
        f"<span><b>{mark}</b> {escape(trial.verdict)}</span>{_where(run.launch)}</div>"
        f"{note_html(about)}</div>",
        *map(warning_html, run.warnings),
        findings_html(run.report) if run.report else "",
        prints_html(trial.prints),
        results_html(run.results),
        _settings_html(trial.line),
        _notes(run),
        styled=False,
    )


def _settings_html(line: str) -> str:
    """The editor extension works the button. Without it, the style sheet shows the words."""
    if not line:
        return note_html("To use these settings in the cell, change the launch that it makes.")
    return (
        f'<div class=kn-settings><button data-kaio-line="{escape(line)}">'
        "Write these settings into the cell</button>"
        "<span>To use these settings, copy this over the cell's first line:</span> "
        f"<code class=kn-line>{escape(line)}</code></div>"
    )


def launch_text(launch: LaunchSummary) -> str:
    blocks, threads = math.prod(launch.grid), math.prod(launch.block)
    text = shape.in_words(launch.grid, launch.block)
    if blocks == 1:
        return text
    return f"{text}: {blocks * threads:,} in all{', enough for the data' * launch.inferred}"


def _title(run: Run) -> str:
    about = f"<span>{run.status}</span>"
    if run.launch:
        about = f"<span>{launch_text(run.launch)}</span> {_where(run.launch)}"
    return f"<div class=kn-title><b>{escape(run.name)}</b> {about}</div>"


def _where(launch: LaunchSummary) -> str:
    return f'<small class=kn-aside title="{escape(launch.device)}">{escape(_ran(launch))}</small>'


def _ran(launch: LaunchSummary) -> str:
    took = "" if launch.seconds is None else f" in {time_text(launch.seconds)}"
    return f"on {launch.backend}{took}"


def _bindings(run: Run) -> str:
    chips = " ".join(f"<code>{escape(binding)}</code>" for binding in run.bindings)
    return f"<div class=kn-bindings>{chips}</div>"


def results_html(results: Sequence[Preview], full: bool = False) -> str:
    """`full` images keep every pixel, and are too large to save in a notebook."""
    previews = "".join(preview_html(result, full) for result in results)
    return f"<div>{previews}</div>" if previews else ""


def _notes(run: Run) -> str:
    notes = "".join(note_html(prose_html(note)) for note in run.notes)
    return f"<div>{notes}</div>" if notes else ""


def flagged_lines(report: Report, source: Source) -> set[int]:
    findings = (finding for finding in report.findings if finding.span.source == source)
    return {line for finding in findings for line in (finding.line, finding.other_line) if line}


def pictures_html(report: Report, views: Collection[str] = VIEWS, full: bool = False) -> str:
    """A saved panel has short pictures, folded. `full` ones start with the first open."""
    drawn = [(escape(title), f"<div>{html}</div>") for title, html in pictures(report, full, views)]
    folds = choices(drawn, chosen=0 if full else -1)
    return f"<div class=kn-pictures>{folds}</div>" if folds else ""


def summary_text(run: Run) -> str:
    """It names no backend, time or generated code."""
    about = launch_text(run.launch) if run.launch else run.status
    lines = [f"{run.name}: {about}"]
    lines += [f"  {binding}" for binding in run.bindings]
    lines += run.warnings
    if run.report and not run.is_judged:
        lines.append(str(run.report))
    lines += [f"{r.name}: {describe(r.array)} = {values_text(r.array)}" for r in run.results]
    return "\n".join([*lines, *run.notes])


def export_text(run: Run) -> str:
    """All of a panel that text can hold, in its order."""
    report = None if run.is_judged else run.report
    parts = [exported(str(report), report.stops)] if report else []
    parts += run.warnings
    parts += [f"{r.name}: {describe(r.array)} = {table_text(r.array)}" for r in run.results]
    about = f"{launch_text(run.launch)}, {_ran(run.launch)}" if run.launch else run.status
    parts.append("\n  ".join([f"{run.name}: {about}", *run.bindings]))
    if code := run.code:
        numbered = enumerate(code.source.lines[:MAX_LINES], 1)
        source = "\n".join(f"{n:>3}  {line}" for n, line in numbered if line.strip())
        parts.append(f"Source\n{source}")
    if code and code.listing:
        shown, remark = abridged(code.listing)
        parts.append("\n".join([code.target.upper(), *(line.text for line in shown), remark]))
    return "\n\n".join([*parts, *run.notes])


def terminal_panel(run: Run, coloured: bool) -> str:
    """The listing comes first, so that the results are still on the screen at the end."""
    lines = []
    if run.code and (listing := run.code.listing):
        shown, remark = abridged(listing)
        texts = [line.text for line in shown]
        if coloured:
            painted = terminal_text("\n".join(texts), listing.language).split("\n")
            texts = [
                f"\x1b[2m{line.text}\x1b[0m" if line.check else text
                for line, text in zip(shown, painted, strict=False)
            ]
        lines += [*texts, f"{remark}\n" if remark else ""]
    lines.append(summary_text(run))
    if run.launch:
        lines.append(f"Ran {_ran(run.launch)}.")
    return "\n".join(lines)

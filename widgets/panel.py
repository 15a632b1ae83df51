"""The static panel: as HTML that needs no kernel and no script, and as text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from kaio_nb.cell.view import Code, LaunchSummary, Run, Trial, describe, shape_text
from kaio_nb.measure.shown import time_text
from kaio_nb.support.source import Source

from .highlight import terminal_text
from .listing import abridged, code_html
from .markup import card, note_html, prose_html, warning_html
from .pictures import pictures
from .pictures.drawing import choices, plural
from .preview import preview_html, values_text

if TYPE_CHECKING:
    from kaio_nb.checker import Finding, Report


def panel_html(run: Run, styled: bool = True) -> str:
    code, folds = run.drawn or draw_ahead(run.code, run.report)
    return card(
        f"<div>{_title(run)}{_bindings(run)}</div>",
        *map(warning_html, run.warnings),
        code,
        _results(run),
        folds,
        _notes(run),
        styled=styled,
    )


def draw_ahead(code: Code | None, report: Report | None) -> tuple[str, str]:
    """The parts that need no result: the findings with the code, and the pictures."""
    findings, folds = (findings_html(report), pictures_html(report)) if report else ("", "")
    if code is None:
        return findings, folds
    flagged = flagged_lines(report, code.source) if report else ()
    listing = code_html(code.source, code.language, code.listing, code.target, flagged, code.lines)
    return findings + listing, folds


def trial_html(trial: Trial) -> str:
    run = trial.run
    mark = "<b>≠ Differs.</b>" if trial.differs else "<b class=kn-good>= Same result.</b>"
    timing = _where(run.launch) if run.launch else ""
    shape = launch_text(run.launch) if run.launch else ""
    sections = [
        f"<div{' class=kn-warning' * trial.differs}>"
        f"<div class=kn-title><span>{mark} {escape(trial.verdict)}</span>{timing}</div>"
        f"<div class=kn-title><code class=kn-line>{escape(trial.line)}</code>"
        f"<span>{shape}</span></div></div>",
        *map(warning_html, run.warnings),
        findings_html(run.report) if run.report else "",
        f"<div><pre class=kn-text>{escape(trial.prints)}</pre></div>" if trial.prints else "",
        _results(run),
        _notes(run),
    ]
    return card(*sections, styled=False)


def launch_text(launch: LaunchSummary) -> str:
    grid, block = (shape_text(shape, "\u00d7") for shape in (launch.grid, launch.block))
    threads = plural(math.prod(launch.grid) * math.prod(launch.block), "thread")
    return f"grid {grid}{' (inferred)' * launch.inferred} · block {block} · {threads}"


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
    checked = f" <span class=kn-aside>{coverage_html(run.report)}</span>" if run.report else ""
    return f"<div class=kn-title><span class=kn-bindings>{chips}</span>{checked}</div>"


def _results(run: Run) -> str:
    previews = "".join(preview_html(r.name, r.array, r.remark) for r in run.results)
    return f"<div>{previews}</div>" if previews else ""


def _notes(run: Run) -> str:
    notes = "".join(note_html(prose_html(note)) for note in run.notes)
    return f"<div>{notes}</div>" if notes else ""


def findings_html(report: Report) -> str:
    findings = (warning_html(str(finding)) for finding in report.findings)
    return "".join([*findings, notes_html(report.notes)])


def notes_html(notes: Sequence[Finding]) -> str:
    return "".join(warning_html(str(note), "Note") for note in notes)


def coverage_html(report: Report) -> str:
    if not (report.findings or report.conclusive):
        tag = "b" if report.never_ends else "small"
        return f"<{tag}>{escape(report.verdict)}</{tag}>"
    mark = "" if report.findings else "<span class=kn-good>✓ No problems found.</span> "
    return f"{mark}<small>{escape(report.summary)}</small>"


def report_html(report: Report, name: str = "") -> str:
    """A report that stands alone. `name` says whose it is."""
    whose = f"<b><samp>{escape(name)}</samp></b> " if name else ""
    return f"<div>{whose}{coverage_html(report)}</div>{findings_html(report)}"


def flagged_lines(report: Report, source: Source) -> set[int]:
    findings = (finding for finding in report.findings if finding.span.source == source)
    return {line for finding in findings for line in (finding.line, finding.other_line) if line}


def pictures_html(report: Report, full: bool = False) -> str:
    """A saved panel has short pictures, folded. `full` ones start with the first open."""
    drawn = [(escape(title), f"<div>{html}</div>") for title, html in pictures(report, full)]
    folds = choices(drawn, chosen=0 if full else -1)
    return f"<div class=kn-pictures>{folds}</div>" if folds else ""


def summary_text(run: Run) -> str:
    """It names no backend, time or generated code."""
    about = launch_text(run.launch) if run.launch else run.status
    lines = [f"{run.name}: {about}"]
    lines += [f"  {binding}" for binding in run.bindings]
    lines += run.warnings
    if run.report:
        lines.append(str(run.report))
    lines += [f"{r.name}: {describe(r.array)} = {values_text(r.array)}" for r in run.results]
    return "\n".join([*lines, *run.notes])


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

"""The static panel: one piece of HTML that needs no kernel and no script."""

from __future__ import annotations

import math
from html import escape
from typing import TYPE_CHECKING

from .findings import coverage_html, findings_html, flagged_lines, pictures_html
from .listing import code_html
from .preview import preview_html
from .prose import prose_html, warning_html
from .styles import card
from .view import Binding, Code, Launch, Run, Trial, shape_text, time_text

if TYPE_CHECKING:
    from kaio_nb.checker import Report


def panel_html(run: Run) -> str:
    code, pictures = run.drawn or draw_ahead(run.code, run.report)
    return card(
        f"<div>{_title(run)}{_bindings(run)}</div>",
        *map(warning_html, run.warnings),
        code,
        _results(run),
        pictures,
        _notes(run),
    )


def draw_ahead(code: Code | None, report: Report | None) -> tuple[str, str]:
    """The parts that need no result: the findings with the code, and the pictures."""
    findings, pictures = (findings_html(report), pictures_html(report)) if report else ("", "")
    if code is None:
        return findings, pictures
    flagged = flagged_lines(report, code.source) if report else ()
    listing = code_html(code.source, code.language, code.listing, code.target, flagged)
    return findings + listing, pictures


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


def launch_text(launch: Launch) -> str:
    grid, block = (shape_text(shape, "\u00d7") for shape in (launch.grid, launch.block))
    threads = math.prod(launch.grid) * math.prod(launch.block)
    return (
        f"grid {grid}{' (inferred)' * launch.inferred} · block {block} · "
        f"{threads:,} thread{'s' * (threads != 1)}"
    )


def binding_text(binding: Binding) -> str:
    expression = f" = {binding.expression}" if binding.expression else ""
    return f"{binding.name}{expression}: {binding.value}"


def _title(run: Run) -> str:
    about = f"<span>{run.status}</span>"
    if run.launch:
        about = f"<span>{launch_text(run.launch)}</span> {_where(run.launch)}"
    return f"<div class=kn-title><b>{escape(run.name)}</b> {about}</div>"


def _where(launch: Launch) -> str:
    return (
        f'<small class=kn-aside title="{escape(launch.device)}">'
        f"on {escape(launch.backend)} in {time_text(launch.seconds)}</small>"
    )


def _bindings(run: Run) -> str:
    chips = " ".join(f"<code>{escape(binding_text(binding))}</code>" for binding in run.bindings)
    checked = f" <span class=kn-aside>{coverage_html(run.report)}</span>" if run.report else ""
    return f"<div class=kn-title><span class=kn-bindings>{chips}</span>{checked}</div>"


def _results(run: Run) -> str:
    previews = "".join(preview_html(r.name, r.array, r.remark) for r in run.results)
    return f"<div>{previews}</div>" if previews else ""


def _notes(run: Run) -> str:
    notes = "".join(f"<div><small>{prose_html(note)}</small></div>" for note in run.notes)
    return f"<div>{notes}</div>" if notes else ""

"""What the checker found, and how far it looked. Every card draws its findings with these."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from functools import partial
from html import escape
from typing import TYPE_CHECKING

from .markup import HINT, note_html, prose_html, table_html, warning_html
from .pictures.drawing import plural

if TYPE_CHECKING:
    from kaio_nb.checker import Finding, Report
    from kaio_nb.checker.report import Scene

_EXPORT_COLUMNS = 90
ALL_CLEAR = "<b class=kn-good>✓ No races or bad indices found.</b>"
_MEANT = "The check cannot tell whether the result is the one that you meant."
_DEPTH = "In depth means step by step, which also finds unset values and gives the pictures."
_ONLY_THE_CHECK = (
    "That is how far the search for races and bad indices went. The launch leaves out no block."
)


def finding_html(finding: Finding, is_note: bool = False, file: str = "") -> str:
    """`file` is named where a program has several."""
    text = f"{file}: {finding}" if file else str(finding)
    return warning_html(text, "Note" if is_note else "⚠") + moment_html(finding)


def moment_html(finding: Finding) -> str:
    """Its scenes. The editor extension makes the button press the live one of the same label."""
    if not finding.events:
        return ""
    label = escape(show_me(finding))
    button = f'<button style="display:none" data-kaio-press="{label}">Show me</button>'
    return f"<div class=kn-moment>{scenes_html(finding.scenes)}{button}</div>"


def show_me(finding: Finding) -> str:
    lines = sorted({finding.line, finding.other_line or finding.line})
    where = f"line{'s' * (len(lines) > 1)} {' and '.join(map(str, lines))}"
    return f"Show me: {finding.kind}, {where}"


def scenes_html(scenes: Sequence[Scene]) -> str:
    def one(scene: Scene) -> str:
        title = f"<b>{escape(scene.title)}</b>" * bool(scene.title)
        lines = "".join(f"<div>{prose_html(action)}</div>" for action in scene.actions)
        rows = [[*map(escape, row)] for row in scene.table]
        outcome = f"<div><b>{prose_html(scene.outcome)}</b></div>" * bool(scene.outcome)
        return f"<div>{title}{lines}{table_html(rows[0], rows[1:]) if rows else ''}{outcome}</div>"

    return f"<div class=kn-scenes>{''.join(map(one, scenes))}</div>" if scenes else ""


def exported(text: str, findings: Sequence[Finding]) -> str:
    """`text`, with its findings' scenes. An exported page would cut their long lines mid-word."""
    fill = partial(textwrap.fill, width=_EXPORT_COLUMNS, break_on_hyphens=False)
    for finding in findings:
        first, *rest = str(finding).split("\n")
        lines = [fill(first)]
        lines += (fill(t, subsequent_indent=" " * 8) if t.startswith(HINT) else t for t in rest)
        for scene in finding.scenes:
            lines += ["", f"  {scene.title}:"] if scene.title else [""]
            said = filter(None, (*scene.actions, scene.outcome))
            lines += (textwrap.indent(fill(t, width=_EXPORT_COLUMNS - 4), "    ") for t in said)
        text = text.replace(str(finding), "\n".join(lines))
    return text


def findings_html(report: Report) -> str:
    return "".join([*map(finding_html, report.findings), notes_html(report.notes)])


def notes_html(notes: Sequence[Finding]) -> str:
    return "".join(finding_html(note, is_note=True) for note in notes)


def outcome_html(report: Report, name: str = "") -> str:
    """The check's verdict, and what it does and does not cover. `name` says whose it is."""
    scope = [report.summary]
    if report.findings:
        headline = f"<b>⚠ {plural(len(report.findings), 'problem')} found.</b>"
    elif report.never_ends:
        headline, scope = f"<b>⚠ {escape(report.summary)}</b>", []
    elif report.conclusive:
        headline, scope = ALL_CLEAR, [report.summary, *[_DEPTH] * (not report.complete), _MEANT]
    else:
        headline = "<b>No races or bad indices found so far, but the check is not complete.</b>"
    if not (report.conclusive or report.never_ends):
        scope.append(_ONLY_THE_CHECK)
    whose = f"<b><samp>{escape(name)}</samp></b> " if name else ""
    return f"<div class=kn-outcome>{whose}{headline}{note_html(escape(' '.join(scope)))}</div>"


def report_html(report: Report, name: str = "") -> str:
    """A report that stands alone."""
    return outcome_html(report, name) + findings_html(report)

"""The checker's report in the panel: its findings, how much it checked, and its pictures."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from kaio_nb.source import Source

from .prose import warning_html

if TYPE_CHECKING:
    from kaio_nb.checker import Report


def findings_html(report: Report, name: str = "") -> str:
    """`name` is for a report that stands alone, with no panel to say whose it is."""
    whose = f"<b><code>{escape(name)}</code></b> " if name else ""
    mark = "" if report.findings else "<span class=kn-good>✓ No problems found.</span> "
    findings = "".join(warning_html(str(finding)) for finding in report.findings)
    return f"{findings}<div>{whose}{mark}<small>{escape(report.summary)}</small></div>"


def flagged_lines(report: Report, source: Source) -> set[int]:
    findings = (finding for finding in report.findings if finding.span.source == source)
    return {line for finding in findings for line in (finding.line, finding.other_line) if line}


def pictures_html(report: Report, first_open: bool = False) -> str:
    try:
        from .pictures import pictures
    except ImportError:
        return ""

    folds = "".join(
        f"<details{' open' * (first_open and not number)}><summary>{escape(title)}</summary>"
        f"<div>{html}</div></details>"
        for number, (title, html) in enumerate(pictures(report))
    )
    return f"<div class=kn-pictures>{folds}</div>" if folds else ""

"""What stands below a program's output: the verdict, the findings and a timeline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from itertools import groupby
from typing import TYPE_CHECKING

from kaio_nb.cell.view import ProgramView
from kaio_nb.measure.shown import time_text

from .findings import ALL_CLEAR, finding_html
from .markup import card, note_html, prose_html
from .pictures.drawing import plural

if TYPE_CHECKING:
    from kaio_nb.checker import Finding
    from kaio_nb.programs.run import Activity, ProgramResult

_MAX_ROWS = 30
_COLOURS = {"kernel": "#2f81f7", "copy": "#dd9a14", "callback": "#1fa463"}


def program_html(view: ProgramView) -> str:
    result = view.result
    names = {finding.span.source.name for finding in (*result.findings, *result.notes)}

    def file(finding: Finding) -> str:
        is_elsewhere = finding.line and names - {"cell.cu", "<kernel>"}
        return finding.span.source.name if is_elsewhere else ""

    remarks = [*(result.gaps if result.findings else ()), *result.remarks]
    return card(
        _heading(result),
        *(finding_html(finding, file=file(finding)) for finding in result.findings),
        *(finding_html(note, is_note=True, file=file(note)) for note in result.notes),
        _timeline(result, view.panels),
        f"<div>{''.join(note_html(prose_html(r)) for r in remarks)}</div>" * bool(remarks),
    )


def _heading(result: ProgramResult) -> str:
    verdict = escape(result.verdict)
    if result.findings:
        verdict = f"<strong>{verdict}</strong>"
    elif not (result.gaps or result.exit_status):
        verdict = ALL_CLEAR
    facts = [f"exit status {result.exit_status}"]
    if result.backend != "native":
        facts.append(
            f"{result.launches:,} launch{'es' * (result.launches != 1)} on {result.backend}"
        )
    status = f"<strong>{facts[0]}</strong>" if result.exit_status else facts[0]
    aside = f"<small class=kn-aside>{' · '.join([status, *map(escape, facts[1:])])}</small>"
    return f"<div><div class=kn-title><span>{verdict}</span> {aside}</div></div>"


def _timeline(result: ProgramResult, panels: Mapping[str, str]) -> str:
    """A row for each operation, or run of like ones. A kernel's first row opens its panel."""
    if not result.timeline:
        return ""
    like = groupby(result.timeline, lambda a: (a.name, a.line, a.stream))
    groups, unopened = [list(group) for _, group in like], dict(panels)
    start, last = result.timeline[0].start, result.timeline[-1]
    span = start, max(last.start + last.seconds - start, 1e-9)
    has_streams = len({activity.stream for activity in result.timeline}) > 1
    rows, shown = [], 0
    for number, group in enumerate(groups):
        panel = unopened.pop(group[0].name, "")
        if panel or number < _MAX_ROWS:
            row, shown = _row(group, span, has_streams), shown + len(group)
            rows.append(
                f"<details><summary>{row}</summary>{panel}</details>"
                if panel
                else f"<div>{row}</div>"
            )
    rows += (
        f"<details><summary><b>{escape(n)}</b></summary>{p}</details>" for n, p in unopened.items()
    )
    if more := result.operations - shown:
        rows.append(note_html(f"… and {plural(more, 'more operation')}"))
    title = note_html(
        "Copies and launches, in the order that they ran"
        + ". Click a kernel to open it." * bool(panels)
    )
    return f"<div class=kn-timeline>{title}{''.join(rows)}</div>"


def _row(group: Sequence[Activity], span: tuple[float, float], has_streams: bool) -> str:
    first, last = group[0], group[-1]
    name = escape(first.name.removeprefix("the "))
    name = f"<b>{name}</b>" if first.kind == "kernel" else name
    about = [f"\u00d7{len(group)}"] * (len(group) > 1) + [f"line {first.line}"] * bool(first.line)
    about += [first.stream] * has_streams
    left, width = (
        100 * t / span[1] for t in (first.start - span[0], last.start + last.seconds - first.start)
    )
    bar = f"margin-left:{min(left, 99):.1f}%;width:{max(width, 1):.1f}%"
    bar += f";background:{_COLOURS[first.kind]}"
    return (
        f"<span>{name} <small>{' · '.join(about)}</small></span> "
        f'<span class=kn-track><span style="{bar}"></span></span> '
        f"<small>{time_text(sum(activity.seconds for activity in group))}</small>"
    )

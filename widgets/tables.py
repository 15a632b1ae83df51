"""Tables about backends: which there are, and how they compare on one kernel."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from .prose import prose_html
from .styles import card
from .view import Timing, time_text


def info_html(rows: Sequence[tuple[str, bool, str, str]]) -> str:
    """Each row is a name, whether it is available, the device or the reason, and the limits."""
    cells = [
        (
            f"<samp><b>{escape(name)}</b></samp>",
            "<span class=kn-good>✓&nbsp;ready</span>" if available else "<small>missing</small>",
            prose_html(about).replace("\n", "<br>")
            + (f"<div><small>{escape(limits)}</small></div>" if limits else ""),
        )
        for name, available, about, limits in rows
    ]
    return card(table_html(("Backend", "", "Device, or why it is missing"), cells))


def info_text(rows: Sequence[tuple[str, bool, str, str]]) -> str:
    return "\n".join(
        f"{name:8}{'ready' if available else 'missing':9}"
        + f"{about}\n{limits}".strip().replace("\n", "\n" + " " * 17)
        for name, available, about, limits in rows
    )


def comparison_html(timings: Sequence[Timing]) -> str:
    slowest = max((timing.seconds or 0 for timing in timings), default=0) or 1
    cells = [
        (
            f"<samp><b>{escape(timing.backend)}</b></samp> <small>{escape(timing.device)}</small>",
            "" if timing.seconds is None else time_text(timing.seconds),
            ""
            if timing.seconds is None
            else f'<span class=kn-meter style="width:{1 + 120 * timing.seconds / slowest:.0f}px">'
            "</span>",
            prose_html(timing.outcome),
        )
        for timing in timings
    ]
    headings = ("Backend", "Time", "", "Largest difference from the cell's result")
    return card(table_html(headings, cells), styled=False)


def table_html(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<div><table class=kn-table><tr>{head}</tr>{body}</table></div>"

"""Tables about backends: which there are, and how they compare on one kernel."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from kaio_nb.backends.protocol import Limits
from kaio_nb.cell.view import Timing, shape_text
from kaio_nb.measure.shown import time_text

from .markup import card, note_html, prose_html, table_html

Row = tuple[str, str, Limits | None]  # a backend, its device or why it is missing, and its limits


def info_html(rows: Sequence[Row]) -> str:
    cells = [
        (
            f"<samp><b>{escape(name)}</b></samp>",
            "<span class=kn-good>✓&nbsp;ready</span>" if limits else "<small>missing</small>",
            prose_html(about).replace("\n", "<br>") + note_html(_limits(limits)),
        )
        for name, about, limits in rows
    ]
    return card(table_html(("Backend", "", "Device, or why it is missing"), cells))


def info_text(rows: Sequence[Row]) -> str:
    return "\n".join(
        f"{name:8}{'ready' if limits else 'missing':9}"
        + f"{about}\n{_limits(limits)}".strip().replace("\n", "\n" + " " * 17)
        for name, about, limits in rows
    )


def _limits(limits: Limits | None) -> str:
    if limits is None:
        return ""
    block, grid = (shape_text(shape, "\u00d7") for shape in (limits.block, limits.grid))
    declared, total = limits.static_shared_bytes // 1024, limits.shared_bytes // 1024
    return (
        f"block {block}, up to {limits.threads} threads · grid {grid} · "
        f"shared {declared} KiB, or {total} with dynamic"
    )


def comparison_html(timings: Sequence[Timing]) -> str:
    slowest = max((timing.seconds or 0 for timing in timings), default=0) or 1
    cells = [
        (
            f"<samp><b>{escape(timing.backend)}</b></samp> <small>{escape(timing.device)}</small>",
            "" if timing.seconds is None else time_text(timing.seconds).replace(" ", "&nbsp;"),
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

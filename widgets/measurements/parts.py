"""The title and the bar chart that measurements share."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from ..pictures.drawing import ALERT, CHARACTER, INK, PALETTE, Canvas

STRONG, PLAIN = "#3b86d1", PALETTE[0]
PITCH = 18
_LABEL_LIMIT = 48


class Bar(NamedTuple):
    """With no `size` there is only the text, which is then a warning."""

    size: float | None
    text: str
    fill: str = PLAIN


def title(name: str, about: str, backend: str = "", device: str = "") -> str:
    where = f"<small class=kn-aside>on {escape(backend)}, {escape(device)}</small>" * bool(backend)
    return f"<div class=kn-title><b>{escape(name)}</b> <span>{escape(about)}</span> {where}</div>"


def draw_labels(canvas: Canvas, labels: Sequence[str]) -> float:
    """One for each row. Gives the x at which bars can start."""
    labels = [t if len(t) <= _LABEL_LIMIT else t[: _LABEL_LIMIT - 1] + "…" for t in labels]
    right = CHARACTER * max(map(len, labels))
    for row, label in enumerate(labels):
        canvas.text(right, PITCH * row + 11, label, "end")
    return right + 8


def draw_bars(canvas: Canvas, left: float, width: float, bars: Sequence[Bar]) -> float:
    """The largest is `width` long. Gives the x at which the widest row ends."""
    largest, right = max(bar.size or 0 for bar in bars) or 1, left
    for row, bar in enumerate(bars):
        end = left
        if bar.size:
            end += max(2, width * bar.size / largest) + 5
            canvas.box(left, PITCH * row, end - left - 5, PITCH - 3, bar.fill)
        canvas.text(end, PITCH * row + 11, bar.text, fill=ALERT if bar.size is None else INK)
        right = max(right, end + CHARACTER * len(bar.text))
    return right

"""What a kernel printed. A long run of lines is folded, and none is dropped."""

from __future__ import annotations

from html import escape

_MOST_LINES, _FIRST_LINES = 100, 10


def is_long(text: str) -> bool:
    return text.count("\n") > _MOST_LINES


def ends_of(text: str) -> str:
    """The last lines may say that later prints were dropped."""
    lines = text.splitlines()
    gap = f"… {len(lines) - _FIRST_LINES - 2:,} more lines …"
    return "\n".join([*lines[:_FIRST_LINES], gap, *lines[-2:]])


def prints_html(text: str) -> str:
    whole = f'<pre class=kn-text style="max-height:300px;overflow:auto">{escape(text)}</pre>'
    if not is_long(text):
        return f"<div>{whole}</div>" if text else ""
    return (
        f"<div><pre>{escape(ends_of(text))}</pre></div><details><summary>Show all "
        f"{len(text.splitlines()):,} lines <small>Each thread that reaches a print makes its own "
        f"line. For fewer, put it under an <code>if</code>.</small></summary>{whole}</details>"
    )

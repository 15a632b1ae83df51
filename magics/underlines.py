"""Turns errors and findings into output metadata, from which `editor/` underlines their lines.

An underline names its cell by a checksum of the text that ran. So it finds a kernel that an earlier
cell defined, in a reopened notebook too, and never lands in another version of that kernel.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from kaio_nb.support.errors import KernelError
from kaio_nb.support.source import Span

if TYPE_CHECKING:
    from kaio_nb.checker import Finding

KEY = "kaio_nb.underlines"
_INVISIBLE = re.compile(r"[\s\ufeff\u200b\u2060]+")


class Underline(TypedDict):
    """Saved notebooks keep these."""

    cell: int  # the CRC-32 of its text, less the space at its end
    own: bool  # whether that is the cell that has the output
    line: int
    text: str  # of that line, less the space around it
    unique: bool  # whether no other line of the cell has that text
    start: int  # `start` and `end` are within `text`
    end: int
    message: str


def of_findings(findings: Iterable[Finding], history: Sequence[str]) -> dict[str, Any]:
    """`history` has the text of each cell that has run, and ends with the running one."""
    places = [(span, f) for f in findings for span in (f.span, f.other) if span]
    return _metadata(
        _underline(span, f"{f.kind}: {f.message}", f.hint, history) for span, f in places
    )


def of_error(error: KernelError, history: Sequence[str]) -> dict[str, Any]:
    span = error.span
    return _metadata([_underline(span, error.message, error.hint, history)] if span else [])


def _metadata(underlines: Iterable[Underline | None]) -> dict[str, Any]:
    found = [underline for underline in underlines if underline]
    return {KEY: found} if found else {}


def _underline(span: Span, message: str, hint: str, history: Sequence[str]) -> Underline | None:
    """In the last cell that held the span's source. A file or a library is in none."""
    source = enumerate(map(_visible, span.source.lines), 1)
    # IPython has rewritten any `%magic` and `!command` lines.
    code = {number: text for number, text in source if text and "get_ipython()" not in text}
    # A span on a blank line, as for a missing brace, goes to the code above it.
    if not (line := max((number for number in code if number <= span.line), default=0)):
        return None
    for age, cell in enumerate(reversed(history)):
        lines = re.split(r"\r\n?|\n", cell.rstrip())
        if (shift := _shift(code, lines)) is not None:
            text = lines[line + shift - 1].strip()
            start, end = _columns(span, text)
            return Underline(
                cell=zlib.crc32("\n".join(lines).encode(errors="replace")),
                own=age == 0,
                line=line + shift,
                text=text,
                unique=sum(other.strip() == text for other in lines) == 1,
                start=start,
                end=end,
                message=f"{message}\nhint: {hint}" if hint else message,
            )
    return None


def _shift(code: dict[int, str], lines: list[str]) -> int | None:
    """How much further down `lines` have all of that code, if they do."""
    shown = {number: _visible(line) for number, line in enumerate(lines, 1)}
    first = min(code)
    for shift in range(1 - first, 1 - first + len(lines)):
        if all(shown.get(number + shift) == text for number, text in code.items()):
            return shift
    return None


def _visible(line: str) -> str:
    return _INVISIBLE.sub("", line)


def _columns(span: Span, text: str) -> tuple[int, int]:
    """All of `text`, unless the span is surely a part of it."""
    line = span.source.line(span.line)
    indent = len(line) - len(line.lstrip())
    start, end = max(span.start - indent, 0), min(span.end - indent, len(text))
    return (start, end) if start < end and len(line.strip()) == len(text) else (0, len(text))

"""The user's text, and places in it."""

from __future__ import annotations

from functools import cached_property

from kaio_nb.support.unguarded import dataclass


@dataclass(frozen=True)
class Source:
    """A whole cell or file, with "\\n" line ends, so that line numbers match the editor's."""

    text: str
    name: str = "<kernel>"

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 1 <= number <= len(self.lines) else ""


@dataclass(frozen=True, slots=True)
class Span:
    """Characters `start` up to `end` of one line. Lines count from 1 and columns from 0.

    An empty range stands for the whole line. `via` names the library operation whose expansion
    made the node, as in "exp": the place is then the user's call.
    """

    source: Source
    line: int
    start: int = 0
    end: int = 0
    via: str = ""

    @property
    def text(self) -> str:
        line = self.source.line(self.line)
        return line[self.start : self.end] if self.end > self.start else line.strip()

    def excerpt(self) -> str:
        """The numbered line, with carets under the span."""
        line = self.source.line(self.line).rstrip()
        start, end = self.start, min(self.end, len(line))
        if end <= start:
            start = min(start, len(line)) if self.end else len(line) - len(line.lstrip())
            end = start + 1 if self.end else len(line)
        if len(line) > _EXCERPT_WIDTH:
            cut = max(0, start - _EXCERPT_WIDTH // 4)
            line, start, end = line[cut : cut + _EXCERPT_WIDTH], start - cut, end - cut
        left = len(line[:start].expandtabs(4))
        width = max(1, len(line[:end].expandtabs(4)) - left)
        gutter = " " * len(str(self.line))
        return f"  {self.line} | {line.expandtabs(4)}\n  {gutter} | {' ' * left}{'^' * width}"


@dataclass(frozen=True, slots=True)
class Lines:
    """From `first` to `last`, both included."""

    source: Source
    first: int
    last: int

    def __contains__(self, span: Span) -> bool:
        return self.first <= span.line <= self.last and span.source == self.source


_EXCERPT_WIDTH = 200
NOWHERE = Span(Source(""), 0)

"""Collects what went wrong in a program, each thing once, at the program's own lines."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path

from kaio_nb.checker.report import Finding
from kaio_nb.support.source import NOWHERE, Source, Span

Site = tuple[int, ...]  # a backtrace of the host, innermost call first
_LOWEST_LIBRARY = 1 << 40
_STATEMENT_LINES = 6
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


class Log:
    """`gaps` say what was left unchecked, and `remarks` what else a reader should know."""

    def __init__(self, executable: Path, sources: Mapping[str, Source]) -> None:
        self._executable, self._sources = executable, sources
        self._spans: dict[int, Span | None] = {}
        self._findings: dict[Hashable, Finding] = {}
        self._notes: dict[Hashable, Finding] = {}
        self.gaps: dict[Hashable, str] = {}
        self.remarks: dict[Hashable, str] = {}

    @property
    def findings(self) -> list[Finding]:
        return sorted(self._findings.values(), key=lambda f: (f.span.source.name, f.line))

    @property
    def notes(self) -> list[Finding]:
        return list(self._notes.values())

    def add(self, finding: Finding, is_note: bool = False) -> None:
        key = finding.kind, finding.span.source, finding.line, finding.other_line
        (self._notes if is_note else self._findings).setdefault(key, finding)

    def report(
        self,
        kind: str,
        message: str,
        site: Site,
        hint: str = "",
        other: Site | Span = (),
        is_note: bool = False,
    ) -> None:
        second = other if isinstance(other, Span) else self.span(other)
        self.add(
            Finding(kind, message, self.span(site), hint, second if second.line else None), is_note
        )

    def span(self, site: Site) -> Span:
        """The innermost line that is the program's own."""
        self.look_up([site])
        return next(filter(None, map(self._spans.get, site)), NOWHERE)

    def line(self, site: Site) -> str:
        """As in "line 12", with the file's name if there are several."""
        span = self.span(site)
        whose = f" of {span.source.name}" * (len(self._sources) > 1)
        return f"line {span.line}{whose}" if span.line else "a library's line"

    def statement(self, site: Site) -> str:
        """The code of that line, which may hold several statements, to the end of the last."""
        span = self.span(site)
        lines = span.source.lines[max(span.line - 1, 0) : span.line - 1 + _STATEMENT_LINES]
        first, _, rest = _code(lines).partition("\n")
        return first if first.rstrip().endswith((";", "}")) else f"{first} {rest.partition(';')[0]}"

    def arguments(self, site: Site, call: str) -> list[list[str]]:
        """Those of each call there whose name matches, without their spaces."""
        text, calls = "".join(self.statement(site).split()), []
        for found in re.finditer(rf"(?:{call})\(", text):
            arguments, depth = [""], 0
            for character in text[found.end() :]:
                if (depth := depth + (character in "([") - (character in ")]")) < 0:
                    break
                if character == "," and not depth:
                    arguments.append("")
                else:
                    arguments[-1] += character
            calls.append(arguments)
        return calls

    def drops_result(self, site: Site, call: str) -> bool:
        """Whether a call there whose name matches is a statement by itself."""
        span = self.span(site)
        before = _code(span.source.lines[: max(span.line - 1, 0)]).rstrip()[-4:]
        pattern = rf"(?:[;{{}}):]|\belse)\s*(?:{call})\s*\("
        return bool(re.search(pattern, f"{before} {self.statement(site)}"))

    def look_up(self, sites: Iterable[Site]) -> None:
        """One run of addr2line serves them all."""
        new = {a for site in sites for a in site if a < _LOWEST_LIBRARY and a not in self._spans}
        if not new:
            return
        command = ["addr2line", "--addresses", "--inlines", "--exe", str(self._executable)]
        asked = "".join(f"{address:#x}\n" for address in new)
        done = subprocess.run(command, input=asked.encode(), capture_output=True)
        self._spans |= dict.fromkeys(new)
        for address, text in re.findall(
            r"^0x(\w+)\n((?:(?!0x).*\n)*)", os.fsdecode(done.stdout), re.M
        ):
            places = re.findall(r"^(.*):(\d+)", text, re.M)
            own = ((self._sources.get(os.path.abspath(path)), int(line)) for path, line in places)
            spans = (Span(source, line) for source, line in own if source and line)
            self._spans[int(address, 16)] = next(spans, None)


def _code(lines: Sequence[str]) -> str:
    return _COMMENT.sub("", "\n".join(lines))


def described(finding: Finding) -> str:
    """With its file and line first, as a compiler has them."""
    span = finding.span
    return f"{span.source.name}:{span.line}: {finding}" if span.line else str(finding)

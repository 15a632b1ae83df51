"""Finds the user's lines in Triton's errors, in its IR and in its PTX."""

from __future__ import annotations

import hashlib
import inspect
import linecache
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import triton
from triton.runtime import JITFunction

from kaio_nb.frontends.ptx.context import Context
from kaio_nb.frontends.ptx.parser import parse_program
from kaio_nb.frontends.ptx.syntax import Instruction
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import NOWHERE, Source, Span

_LIBRARY = os.path.dirname(triton.__file__) + os.sep
_FILE = re.compile(r'^\s*\.file\s+(\d+) "(.*?)"', re.MULTILINE)
_CALLS_IN_A_COMMENT = re.compile(r"\.loc\s[\d ]+// (.* @\[.*)")
_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_DEBUGGING = re.compile(r"\s*(\.loc\b|\.file\b|//|\$L__(tmp|func_)\w+:|$)")
_LOCATION = re.compile(r" loc(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))")
_cells: dict[str, Source] = {}


def file_of(source: Source) -> str:
    """A name under which `inspect`, and so Triton, finds the text."""
    name = f"<triton-{hashlib.sha256(repr(source).encode()).hexdigest()[:16]}>"
    _cells[name] = source
    linecache.cache[name] = len(source.text), None, [f"{line}\n" for line in source.lines], name
    return name


def source_of(path: str) -> Source:
    if cell := _cells.get(name := os.path.basename(path)):
        return cell
    return Source("".join(linecache.getlines(path) or linecache.getlines(name)), path)


def span_of(jit: Any) -> Span:
    """Where the function's name stands."""
    lines, first = inspect.getsourcelines(jit.fn)
    source = source_of(jit.fn.__code__.co_filename)
    for number, line in enumerate(lines, first):
        if found := re.match(r"\s*def\s+(\w+)", line):
            return Span(source, number, *found.span(1))
    return Span(source, first)


def compile_error(error: BaseException, jit: Any) -> CompileError:
    """Triton has an error for each call on the way to the cause, with lines from each `def`."""
    functions = (f for f in [*jit.__globals__.values(), jit] if isinstance(f, JITFunction))
    own = {f.src: f for f in functions if not f.fn.__code__.co_filename.startswith(_LIBRARY)}
    span, message = span_of(jit), type(error).__name__
    cause: Any = error
    while cause is not None:
        if getattr(cause, "src", None) in own and hasattr(node := cause.node, "lineno"):
            start = span_of(own[cause.src])
            indent = start.source.line(start.line).index("def")
            end = node.end_col_offset + indent if node.end_lineno == node.lineno else 0
            span = Span(start.source, start.line + node.lineno - 1, node.col_offset + indent, end)
        message = getattr(cause, "error_message", str(cause)) or message
        cause = cause.__cause__
    return CompileError(f"Triton cannot compile this: {message}", span)


def read_ptx(text: str, fallback: Span) -> Context:
    files = {path: number for number, path in _FILE.findall(text) if not path.startswith(_LIBRARY)}
    numbers = {os.path.basename(path): number for path, number in files.items()}

    def innermost_own(found: re.Match[str]) -> str:
        calls = re.findall(r"([^\s\[]+):(\d+):\d+", found[1])
        own = (f".loc {numbers[name]} {line} 0" for name, line in calls if name in numbers)
        return next(own, found[0])

    # LLVM counts each line of inline assembly as one more line of the source.
    text = _ASSEMBLY.sub(lambda found: re.sub(r"\.loc\s.*", "", found[0]), text)
    # Triton 3.6 says only in a comment where a function was inlined.
    program = parse_program(Source(_CALLS_IN_A_COMMENT.sub(innermost_own, text), "<ptx>"))
    sources = {path: source for path in files if (source := source_of(path)).text}
    return Context(program, files=sources, fallback=fallback)


def ptx_lines(context: Context) -> Iterator[tuple[str, Span]]:
    """Without the debugging information."""
    items = (item for routine in context.program.routines.values() for item in routine.body or ())
    spans = {i.place.line: context.span(i.place) for i in items if isinstance(i, Instruction)}
    for number, line in enumerate(context.program.source.lines, 1):
        if line.lstrip().startswith(".section"):
            return
        if not _DEBUGGING.match(line):
            text = " ".join(line.partition("//")[0].split())
            yield "    " * line[0].isspace() + text, spans.get(number, NOWHERE)


def ir_lines(text: str) -> Iterator[tuple[str, Span]]:
    """Triton's IR, with each `loc(...)` taken out and made a span."""
    named = dict(re.findall(r"^(#loc\d*) = loc(.*)", text, re.MULTILINE))
    sources = {p: source_of(p) for p in set(re.findall(r'"([^"]*)":\d+:', text))}
    own = {p: source for p, source in sources.items() if source.text and not p.startswith(_LIBRARY)}
    for line in text.splitlines():
        if line and not line.startswith("#loc"):
            spans = (s for at in _LOCATION.findall(line)[-1:] for s in _spans(at, named, own))
            yield _LOCATION.sub("", line), next(spans, NOWHERE)


def _spans(location: str, named: Mapping[str, str], own: Mapping[str, Source]) -> Iterator[Span]:
    """The innermost call first."""
    for alias, path, line in re.findall(r'(#loc\d*)|"([^"]*)":(\d+):', location):
        if alias:
            yield from _spans(named[alias], named, own)
        elif path in own:
            yield Span(own[path], int(line))

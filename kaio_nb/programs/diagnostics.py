"""Reads what nvcc, the C++ compiler and the linker write, and points it at the user's lines."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping

from kaio_nb.frontends.text import lookalike
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import Source, Span

_PLACE = re.compile(r"^(?:\S*ld: )?([^:(\n]+)[(:](\d+)[):]|at line (\d+) of (.+)$", re.MULTILINE)
_ERROR = re.compile(r"^.*?(?:\berror(?: #[\w-]+)?|fatal\s*): (.*)", re.MULTILINE)
_WARNING = re.compile(r"^.*\(\d+\): warning #(?!177-|550-)[\w-]+: (.*)", re.MULTILINE)
ON_THE_HOST = re.compile(r"variable .* cannot be directly (read|written) in a host function")
_UNDEFINED = re.compile(r"^.*undefined reference to [`'](.*)'", re.MULTILINE)
_NVIDIAS = r"(?:cuda|cu|cublas|curand|cufft|cusparse|cusolver|nvrtc|nccl|cudnn)[A-Z]\w*"
_LACKED_NAME = re.compile(r'identifier "((?:cublas[A-Z]|CUBLAS_)\w*)" is undefined')
_LACKED_HEADER = re.compile(
    r"((?:cu(?:blas|rand|fft|sparse|solver|dnn)|nvrtc|nccl)\w*\.h): No such"
)
_ON_A_GPU = "with an NVIDIA GPU and that library, the program runs on those, unchecked"
_MAX_DETAIL_LINES = 30


class Lacking(CompileError):
    """The program uses a call or a library that only NVIDIA's runtime has."""


def places(log: str, sources: Mapping[str, Source]) -> Iterator[Span]:
    """The lines of the program's own files that the log names, in order."""
    for found in _PLACE.finditer(log):
        if source := sources.get(os.path.abspath(found[1] or found[4])):
            yield Span(source, int(found[2] or found[3]))


def error(log: str, sources: Mapping[str, Source]) -> CompileError:
    undefined = _UNDEFINED.search(log)
    first = _ERROR.search(log) if undefined is None else undefined
    if first is None:
        return CompileError("nvcc failed", detail=_clipped(log))
    span = next(places(log[first.start() :], sources), None) or next(places(log, sources), None)
    if undefined and undefined[1] == "main":
        return CompileError("the program has no main", hint="to launch a lone kernel, use %%kernel")
    if undefined and not re.fullmatch(_NVIDIAS, undefined[1]):
        hint = "define it, or name the file or the library that does"
        return CompileError(f"{undefined[1]} is declared, but never defined", span, hint)
    if lacked := undefined or _LACKED_NAME.match(first[1]) or _LACKED_HEADER.match(first[1]):
        return Lacking(f"kaio_nb's runtime lacks {lacked[1]}", span, _ON_A_GPU)
    if span and (typographic := lookalike(span.source, span.line)):
        return typographic
    where = f" (in {span.source.name})" if span and len(sources) > 1 else ""
    later = _ERROR.search(log, first.end())
    detail = _clipped(log[later.start() :]) if later else ""
    return CompileError(first[1] + where, span, detail=detail)


def warnings(log: str, sources: Mapping[str, Source]) -> list[tuple[Span, str]]:
    """Those of unused names are left out."""
    found = ((next(places(w[0], sources), None), w[1]) for w in _WARNING.finditer(log))
    return [*dict.fromkeys((span, text) for span, text in found if span)]


def _clipped(log: str) -> str:
    lines = [line for line in log.splitlines() if line.strip()]
    return "\n".join(lines[:_MAX_DETAIL_LINES] + ["..."] * (len(lines) > _MAX_DETAIL_LINES))

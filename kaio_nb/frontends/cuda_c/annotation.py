"""Puts back what the PTX has lost, for messages and pictures. Nothing here changes a result."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.cuda_c.outside import C_TYPES
from kaio_nb.frontends.cuda_c.scanner import Declaration
from kaio_nb.frontends.cuda_c.tokens import closing, tokenize
from kaio_nb.frontends.ptx.regions import Declared

_DTYPES = {name: dtype for dtype, name in C_TYPES.items()} | {"unsigned": ir.U32, "half": ir.F16}


def annotated(function: ir.Function) -> ir.Function:
    """Each access points at its own `name[...]`, where its line leaves no doubt which that is."""

    def annotate(body: ir.Body) -> ir.Body:
        return tuple(
            _located(s)
            if isinstance(s, (ir.Load, ir.Store, ir.Atomic))
            else ir.map_bodies(s, annotate)
            for s in body
        )

    return replace(function, body=annotate(function.body))


def _located(s: ir.Load | ir.Store | ir.Atomic) -> ir.Statement:
    line = s.span.source.line(s.span.line)
    places: dict[str, int] = {}
    for found in (
        re.finditer(rf"(?<![\w.]){re.escape(s.access.name)}\s*\[", line) if s.access.name else ()
    ):
        tokens = tokenize(line[found.end() - 1 :], found.end() - 1)
        end = closing(tokens, 0)
        while end + 1 < len(tokens) and tokens[end + 1].text == "[":
            end = closing(tokens, end + 1)
        if end < len(tokens):
            places.setdefault(line[found.start() : tokens[end].end], found.start())
    if len(places) != 1:
        return s
    ((text, start),) = places.items()
    return replace(s, span=replace(s.span, start=start, end=start + len(text)))


def shared_declaration(
    name: str, kernel: Declaration, others: Iterable[Declaration], known: Mapping[str, object]
) -> Declared:
    """The type and shape of a kernel's `__shared__ float name[A][B]`, where they are that plain."""
    text = " ".join(token.text for token in kernel.tokens)
    axes = r"(?:\[[^\]]*\] )*"
    earlier = rf"(?:\w+ {axes}, )*"
    found = re.search(rf"__shared__ ([\w ]+?) {earlier}{re.escape(name)} ({axes})[,;]", text)
    if found is None:
        return Declared()
    numbers = _defined_numbers(others)
    numbers |= {n: value for n, value in known.items() if isinstance(value, int)}
    lengths = [_sum(length, numbers) for length in re.findall(r"\[(.*?)\]", found[2])]
    return Declared(
        _DTYPES.get(found[1]), tuple(lengths) if len(lengths) > 1 and all(lengths) else None
    )


def _defined_numbers(declarations: Iterable[Declaration]) -> dict[str, int]:
    numbers = {}
    for d in declarations:
        text = " ".join(token.text for token in d.tokens) if d.value else ""
        if (
            found := re.search(rf"\b{d.names[0]}[\s=(]+(\d{{1,9}})[\s);]*(//.*)?$", text)
            if text
            else None
        ):
            numbers[d.names[0]] = int(found[1])
    return numbers


def _sum(text: str, numbers: Mapping[str, int]) -> int:
    """The value of a sum of products, or 0. The size in the PTX confirms the shape later."""
    terms = ([factor.strip() for factor in term.split("*")] for term in text.split("+"))
    return sum(math.prod(int(f) if f.isdecimal() else numbers.get(f, 0) for f in t) for t in terms)

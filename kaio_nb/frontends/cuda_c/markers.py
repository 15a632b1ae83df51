"""Finds where the macros of markers.h go: around subscripts, and after variables with no value.

It goes by tokens, and the compiler decides by type whether a marker does anything. One in a wrong
place fails to compile, and is then left out.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

from kaio_nb.frontends.cuda_c.scanner import Declaration, Unit
from kaio_nb.frontends.cuda_c.tokens import Token, closing, outermost, spelling, split, tokenize
from kaio_nb.frontends.ptx.context import Mark
from kaio_nb.support.source import Source, Span

# DWARF leaves out a function's __shared__ variables, so a pointer with this prefix gives the type.
TYPE_OF = "kaio_type_of_"

_BEFORE_VALUES = frozenset({"return", "else", "do", "case", "and", "or", "not"})
_RECORDS = frozenset({"struct", "class", "union", "enum"})
_ALIGNMENTS = frozenset({"alignas", "__align__", "__attribute__"})
_NOT_NAMES = _BEFORE_VALUES | {"auto", "const", "delete", "new", "operator"}
_NOT_LOCAL = _BEFORE_VALUES | {"delete", "extern", "goto", "static", "typedef", "using"}


def device_code(units: Iterable[Unit]) -> list[tuple[Unit, Declaration]]:
    """Of files that are compiled whole: what runs on the device, and the macros that it uses."""
    every = [(unit, d) for unit in units for d in unit.declarations if not d.is_host_function]
    used = set().union(*(d.words for _, d in every if d.is_device))
    return [(unit, d) for unit, d in every if d.kind != "macro" or d.names[0] in used]


class Markers:
    """For the functions, methods and macros with parameters in `code`. None goes on the `skipped`
    lines."""

    def __init__(
        self, code: Iterable[tuple[Unit, Declaration]], skipped: Collection[tuple[Source, int]]
    ) -> None:
        self.marks: list[Mark] = []
        self.inserted: defaultdict[Unit, list[tuple[int, str]]] = defaultdict(list)
        self._skipped = skipped
        pending = list(code)
        self._shared = {
            n for _, d in pending if d.kind == "variable" and "__shared__" in d.words
            for n in d.names
        }  # fmt: skip
        for self._unit, d in pending:
            pending += [(self._unit, m) for m in d.members if not m.is_host_function]
            if d.kind in ("kernel", "function") and d.has_body:
                body = max(at for at, t in outermost(d.tokens) if t.text == "{")
                self._subscripts(d.tokens[body:], self._declarations(d.tokens[body:]))
            elif (
                d.kind == "macro" and d.value is None and "#" not in (text := d.tokens[0].text[1:])
            ):
                tokens = tokenize(text, d.tokens[0].start + 1)
                body = closing(tokens, 2) + 1
                self._subscripts(tokens[body:], (), {t.text for t in tokens[:body]})

    def _span(self, tokens: Sequence[Token]) -> Span | None:
        """None if they are on a line that is skipped."""
        first, last = tokens[0].start, tokens[-1].end
        span = self._unit.span(first, last - first)
        lines = range(span.line, self._unit.span(last).line + 1)
        return None if any((span.source, line) in self._skipped for line in lines) else span

    def _insert(self, at: int, text: str) -> None:
        self.inserted[self._unit].append((at, text))

    def _declarations(self, tokens: Sequence[Token]) -> set[Token]:
        """Mark those of a function's body, and give the names that they declare."""
        names, at = set[Token](), 0
        while at < len(tokens) - 1:
            text, at = tokens[at].text, at + 1
            if text in _RECORDS:  # a marker among its members would change its layout
                ends = (n for n in range(at, len(tokens)) if tokens[n].text in (";", "{"))
                if tokens[brace := next(ends, at)].text == "{":
                    at = closing(tokens, brace) + 1
            elif text in (";", "{", "}") or (text == "(" and tokens[at - 2].text == "for"):
                names.update(self._declaration(_statement(tokens, at)))
        return names

    def _declaration(self, tokens: Sequence[Token]) -> list[Token]:
        parts = split(tokens)
        heads = [_head(part) for part in parts]
        if not (parts and all(heads) and _declares(heads[0])):
            return []
        words = {token.text for token in heads[0]}
        for part, head in zip(parts, heads, strict=True):
            name = head[-1]
            if "__shared__" in words:
                self._shared.add(name.text)
                if "extern" not in words and self._span(tokens):
                    self._insert(tokens[-1].end, f"; auto *{TYPE_OF}{name.text} = &{name.text}")
            elif name is part[-1] and words.isdisjoint(_NOT_LOCAL) and (span := self._span([name])):
                self._insert(name.end, f", KAIO_UNSET({len(self.marks)}, {name.text})")
                self.marks.append(Mark(name.text, span))
        return [head[-1] for head in heads]

    def _subscripts(
        self, tokens: Sequence[Token], declared: Collection[Token], macro: Collection[str] = ()
    ) -> None:
        """`macro` has the words of the macro's head, if these tokens are its body."""
        texts, quoted = ["", "", "", *(token.text for token in tokens), ""], 0
        for at, token in enumerate(tokens):
            previous, start = texts[at + 2], at
            while texts[start + 2] == "(":  # as in `&(a[n])`
                start -= 1
            before = texts[start : start + 3]
            if token.text == "assert":  # whose message would show the markers
                quoted = closing(tokens, at + 1)
            if at < quoted or not token.text.isidentifier() or token.text in _NOT_NAMES:
                continue
            follows_type = previous.isidentifier() and previous not in _BEFORE_VALUES
            if follows_type or previous in (".", "->", "::") or token in declared:
                continue
            if token.text not in macro and not _only_takes_address(before):
                self._chain(tokens, at, in_macro=bool(macro))

    def _chain(self, tokens: Sequence[Token], start: int, in_macro: bool) -> None:
        """Mark each run of subscripts in something like `a.b[i][j].c[k]`."""
        at = start + 1
        while at + 1 < len(tokens) and tokens[at].text in (".", "->", "::", "["):
            first, pairs = at, []
            while at + 1 < len(tokens) and tokens[at].text == "[":
                pairs.append((at, at := closing(tokens, at)))
                at += 1
            if not pairs:
                at += 2
            elif all(a + 1 < b < len(tokens) for a, b in pairs) and (
                span := self._span(tokens[start:at])
            ):
                for axis, (a, b) in enumerate(pairs):
                    array, is_last = _text(tokens[start:a]), int(axis == len(pairs) - 1)
                    arguments = f"{len(self.marks)}, {axis}, {is_last}, ({array})"
                    self._insert(tokens[a].end, f"KAIO_SUBSCRIPT({arguments}, (")
                    self._insert(tokens[b].start, "))")
                indices = tuple(_text(tokens[a + 1 : b]) for a, b in pairs)
                name, is_shared = _text(tokens[start:first]), tokens[start].text in self._shared
                self.marks.append(Mark(name, None if in_macro else span, indices, is_shared))


def _text(tokens: Sequence[Token]) -> str:
    return spelling([token for token in tokens if token.text != "\\"])


def _statement(tokens: Sequence[Token], start: int) -> Sequence[Token]:
    """The tokens up to the next `;`, if they start as a declaration might."""
    if not tokens[start].text.isidentifier() or tokens[start].text in ("if", "for", "while"):
        return ()
    ends = (at for at, token in outermost(tokens[start:]) if token.text == ";")
    return tokens[start : start + next(ends, 0)]


def _head(part: Sequence[Token]) -> list[Token]:
    """A declarator up to its name, or nothing if it cannot be one."""
    head: list[Token] = []
    for _, token in outermost(part, angles=True):
        if head and head[-1].text in _ALIGNMENTS:  # whose brackets are no call's
            head = head[:-1] if token.text == ")" else head
            continue
        if token.text in ("=", "[", "(", "{"):
            break
        if not (token.text.isidentifier() or token.text in ("::", "<", ">", "*")):
            return []
        head.append(token)
    return head if head and head[-1].text.isidentifier() else []


def _declares(head: Sequence[Token]) -> bool:
    """Whether a type stands before the name."""
    steps = [(a.text, b.text) for a, b in pairwise(head)]
    return bool(steps) and steps[-1][0] != "::" and head[0].text not in _BEFORE_VALUES


def _only_takes_address(before: Sequence[str]) -> bool:
    """`&a[n]` may point past the end. An atomic's operand is accessed, though."""
    call, previous, last = before
    is_binary = previous in ("]", "&") or previous[:1].isdigit() or (
        previous.isidentifier() and previous not in _BEFORE_VALUES
    )  # fmt: skip
    return last == "&" and not is_binary and not (previous == "(" and call.startswith("atomic"))

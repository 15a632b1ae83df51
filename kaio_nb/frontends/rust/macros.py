"""Expands `macro_rules!`, as the Rust Reference's "Macros by example" has it.

An expansion is a document of its own, whose tokens remember where the user wrote them. For
hygiene, a variable that a macro's body names has keys that its caller's variables cannot have.
"""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kaio_nb.frontends.rust import syntax
from kaio_nb.frontends.rust.syntax import Document, Node
from kaio_nb.support.source import Span

MAX_STEPS = 20_000
_TOKEN = re.compile(
    rb"""//[^\n]*|/\*.*?\*/|(?P<token>b?r(?P<fence>\#*)".*?"(?P=fence)|b?"(?:\\.|[^"\\])*"
    |b?'(?:\\.[^']*|[^'\\]|[\x80-\xff]+)'
    |\d\w*(?:\.(?![.A-Za-z_])\w*)?(?:(?<=[\d.][eE])[-+]\w+)?|(?:r\#|')?[\w\x80-\xff]+
    |<<=|>>=|\.\.[.=]?|::|[-=]>|&&|\|\||<<|>>|[-+*/%^&|=!<>]=|\S)""",
    re.DOTALL | re.VERBOSE,
)
_TYPE_ENDS = ("=>", ",", "=", "|", ";", ":", ">", ">>", "[", "{", "as", "where")
# What stands around a fragment to make an item of it, and the tokens that may follow it.
_FRAGMENTS = {
    **dict.fromkeys(("expr", "expr_2021"), (b"const C:T=(%s);", ("=>", ",", ";"))),
    **dict.fromkeys(("ty", "path"), (b"type T=%s;", _TYPE_ENDS)),
    "stmt": (b"fn f(){%s;}", ("=>", ",", ";")),
    "pat": (b"fn f(){let (%s)=x;}", ("=>", ",", "=", "if", "in")),
    "pat_param": (b"fn f(){let (%s)=x;}", ("=>", ",", "=", "|", "if", "in")),
    "meta": (b"#[%s]fn f(){}", (",", ";", "=>")),
    "item": (b"%s", ()),
}
_WORDS = {
    "tt": r".*",
    "block": r"\{",
    "ident": r"(?!_$)(r#)?[^\W\d]\w*",
    "lifetime": r"'\w+",
    "literal": r"""\d.*|b?r?#*".*|b?'.*'|true|false""",
}


@dataclass(frozen=True)
class _Tree:
    """A token, or with an `end`, a pair of brackets. `marks` are as `Document.marks` has them."""

    text: str
    span: Span
    marks: tuple[str, ...]
    inside: tuple[_Tree, ...] = ()
    end: _Tree | None = None


_Trees = Sequence[_Tree]
# What a metavariable matched: a fragment as a tuple, or a list with one for each repetition.
_Match = tuple[_Tree, ...] | list["_Match"]
_Matches = dict[str, _Match]


def _trees(node: Node) -> _Trees:
    document, stack = node.document, [list[_Tree]()]
    for found in _TOKEN.finditer(document.data, node.start, node.end):
        if not found["token"]:
            continue
        token = _Tree(
            found[0].decode(), document.span(*found.span()), document.marks(found.start())
        )
        if token.text in (")", "]", "}") and stack[1:]:
            opening, *inside = stack.pop()
            token = replace(opening, inside=tuple(inside), end=token)
        elif token.text in ("(", "[", "{"):
            stack.append([])
        stack[-1].append(token)
    return stack[0]


def _tokens(trees: _Trees) -> Iterator[_Tree]:
    for tree in trees:
        yield tree
        if tree.end:
            yield from _tokens((*tree.inside, tree.end))


class _Expansion(Document):
    """The tokens in braces, which stand where the `call` does."""

    def __init__(self, trees: _Trees, call: Node) -> None:
        braces = _Tree("{", call.span, ("",), tuple(trees), _Tree("}", call.span, ("",)))
        self.source, self._tokens, self._starts = call.document.source, [*_tokens([braces])], []
        data, last = bytearray(), call.span
        for token in self._tokens:
            span = token.span
            if (span.line, span.start) != (last.line, last.end) and data[-1:] not in b"([":
                data += b" " * (token.text not in (")", "]", ",", ";"))
            self._starts.append(len(data))
            data, last = data + token.text.encode(), span
        self.data = bytes(data)

    def _token(self, offset: int) -> _Tree:
        return self._tokens[bisect.bisect_right(self._starts, offset) - 1]

    def line(self, offset: int) -> int:
        return self._token(offset - 1).span.line

    def span(self, start: int, end: int) -> Span:
        first, last = self._token(start).span, self._token(max(start, end - 1)).span
        is_near = last.source is first.source and last.line == first.line
        return replace(first, end=max(first.end, last.end)) if is_near else first

    def marks(self, offset: int) -> tuple[str, ...]:
        return self._token(offset).marks


def _repetition(trees: _Trees) -> tuple[_Trees, _Trees, str, _Trees] | None:
    """The body, separator and operator of a `$(...),*` at the start, and what follows it."""
    if [tree.text for tree in trees[:2]] != ["$", "("]:
        return None
    for at, tree in enumerate(trees[2:4], 2):
        if tree.text in ("*", "+", "?"):
            return trees[1].inside, trees[2:at], tree.text, trees[at + 1 :]
    return None


def _metavariables(trees: _Trees) -> list[str]:
    pairs = itertools.pairwise(_tokens(trees))
    return [name.text for sign, name in pairs if sign.text == "$" and name.text != "("]


class _Expander:
    def __init__(self, definition: Node, call: Node) -> None:
        self.definition, self.call, self.steps = definition, call, 0

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise self.call.error(f"this macro takes over {MAX_STEPS:,} steps to expand")

    def expand(self) -> _Trees:
        (given,), name = _trees(self.call)[-1:], self.definition["name"].text
        for rule in (node for node in self.definition.children if node.kind == "macro_rule"):
            matcher, _, body = _trees(rule)
            if (matches := self.whole(matcher.inside, given.inside)) is not None:
                return [*self.transcribe(body.inside, matches)]
        raise self.call.error(f"no rule of `{name}!` matches these arguments")

    def whole(self, pattern: _Trees, given: _Trees) -> _Matches | None:
        return next(
            (found for found, at in self.match(pattern, given, 0) if at == len(given)), None
        )

    def match(self, pattern: _Trees, given: _Trees, at: int) -> Iterator[tuple[_Matches, int]]:
        """Each way to match from `at`, with where it ends."""
        matches: _Matches = {}
        while pattern:
            self.spend()
            if repetition := _repetition(pattern):
                body, separator, sign, rest = repetition
                for repeated, end in self.repeat(body, separator, sign, given, at):
                    for found, last in self.match(rest, given, end):
                        yield matches | repeated | found, last
                return
            if pattern[0].text == "$" and len(pattern) > 3:
                if (length := self.fragment(kind := pattern[3].text, given, at)) is None:
                    return
                matches[pattern[1].text] = _sealed(kind, given[at : at + length])
                pattern, at = pattern[4:], at + length
                continue
            if at == len(given) or given[at].text != pattern[0].text:
                return
            if (inner := self.whole(pattern[0].inside, given[at].inside)) is None:
                return
            matches, pattern, at = matches | inner, pattern[1:], at + 1
        yield matches, at

    def repeat(
        self, body: _Trees, separator: _Trees, sign: str, given: _Trees, at: int
    ) -> Iterator[tuple[_Matches, int]]:
        """The most repetitions first."""
        rounds, ends, names = list[_Matches](), [at], _metavariables(body)
        while not (sign == "?" and rounds):
            pattern = [*separator, *body] if rounds else body
            found, end = next(self.match(pattern, given, ends[-1]), ({}, ends[-1]))
            if end == ends[-1]:
                break
            rounds.append(found)
            ends.append(end)
        for count in reversed(range(sign == "+", len(ends))):
            self.spend(count // 8)
            yield {n: [each.get(n, ()) for each in rounds[:count]] for n in names}, ends[count]

    def fragment(self, kind: str, given: _Trees, start: int) -> int | None:
        """How many trees it takes."""
        texts = [tree.text for tree in given[start : start + 2]]
        if kind == "vis":
            return 2 if texts == ["pub", "("] else int(texts[:1] == ["pub"])
        if kind in _WORDS:
            at = int(kind == "literal" and texts[:1] == ["-"])
            return at + 1 if texts[at:] and re.fullmatch(_WORDS[kind], texts[at], re.S) else None
        if kind not in _FRAGMENTS:
            raise self.call.error(f"this macro has a fragment of the unknown kind `{kind}`")
        form, followers = _FRAGMENTS[kind]
        for end in range(start + 1, len(given) + 1):
            is_last = end == len(given) or given[end].text in followers
            if given[end - 1].text in (";", "{") if kind == "item" else is_last:
                words = [token.text for token in _tokens(given[start:end])]
                self.spend(len(words) // 4)
                if syntax.is_valid(form % " ".join(words).encode()):
                    return end - start
        return None

    def transcribe(self, body: _Trees, matches: _Matches) -> Iterator[_Tree]:
        while body:
            self.spend()
            if repetition := _repetition(body):
                inner, separator, _, body = repetition
                used = {name: matches.get(name) for name in _metavariables(inner)}
                lists = {name: found for name, found in used.items() if isinstance(found, list)}
                if len({*map(len, lists.values())}) != 1:
                    raise self.call.error("this macro repeats lists of different lengths, or none")
                for at, row in enumerate(zip(*lists.values(), strict=True)):
                    yield from separator if at else ()
                    yield from self.transcribe(inner, matches | dict(zip(lists, row, strict=True)))
            elif body[0].text == "$" and body[1:] and body[1].text in (*matches, "crate"):
                if isinstance(found := matches.get(body[1].text, (body[1],)), list):
                    raise self.call.error(f"`${body[1].text}` repeats, so it needs `$(...)*`")
                self.spend(sum(1 for _ in _tokens(found)))
                yield from found
                body = body[2:]
            else:
                tree, body = body[0], body[1:]
                outer = (each + mark(self.definition) for each in tree.marks)
                marks = tree.marks[0] + mark(self.call), *outer
                inside = tuple(self.transcribe(tree.inside, matches))
                yield replace(tree, marks=marks, inside=inside)


def _sealed(kind: str, trees: _Trees) -> tuple[_Tree, ...]:
    """An expression stays one operand, whatever operators come to stand around it."""
    is_path = all(re.fullmatch(r"\w+|::", tree.text) and tree.text != "as" for tree in trees)
    if not kind.startswith("expr") or len(trees) == 1 or is_path:
        return tuple(trees)
    end = _Tree(")", trees[-1].span, ("",))
    return (_Tree("(", trees[0].span, ("",), tuple(trees), end),)


def mark(node: Node) -> str:
    """Ends the key of a variable that a call declares, or that is around a definition."""
    return f"#{id(node)}"


def keys_in(definition: Node) -> set[str]:
    """Those of the variables that it may name."""
    return {token.text + each for token in _tokens(_trees(definition)) for each in token.marks}


def call_in(node: Node) -> Node | None:
    """The call of a macro, if that is all that a statement or an item is."""
    inner = node.children[0] if node.kind == "expression_statement" else node
    return inner if inner.kind == "macro_invocation" else None


def key(call: Node) -> str:
    return call["macro"].text.rpartition(":")[2].strip() + "!"


def expand(definition: Node, call: Node) -> Node:
    """The block that a call stands for."""
    if definition not in call.expansions:
        try:
            document = _Expansion(_Expander(definition, call).expand(), call)
        except RecursionError:
            raise call.error("this macro's brackets are nested too deep") from None
        call.expansions[definition] = syntax.parse_block(document)
    return call.expansions[definition]

"""Parses Rust with tree-sitter into plain nodes that know their place in the source."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import tree_sitter
import tree_sitter_rust

from kaio_nb.frontends.text import lookalike
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import Lines, Source, Span

MAX_DEPTH = 150
LIBRARY = "<Rust library>"  # the name of the sources that come with a dialect
_COMMENTS = ("line_comment", "block_comment")
_ATTRIBUTE = re.compile(r"(?:\w+\s*::\s*)*(\w*)")
# What stands around a macro's contents to make an item of them, and the kind of node they become.
_FORMS = {
    "block": (b"fn f(){", b"}", "block"),
    "arguments": (b"const C:T=f(", b");", "arguments"),
    "array type": (b"type T=[", b"];", "array_type"),
    "type": (b"type T=(", b",);", "tuple_type"),
    "match": (b"const C:T=match ", b"=>true,_=>false};", "match_expression"),
}


class Document:
    """A source as bytes, which is what tree-sitter counts."""

    def __init__(self, source: Source) -> None:
        self.source, self.data = source, source.text.encode()
        self._starts = [0, *(found.end() for found in re.finditer(b"\n", self.data))]

    def line(self, offset: int) -> int:
        return bisect.bisect_right(self._starts, offset)

    def span(self, start: int, end: int) -> Span:
        number = self.line(start)
        line, first = self.source.line(number), self._starts[number - 1]
        columns = [start - first, end - first]
        if not line.isascii():
            columns = [len(line.encode()[:n].decode(errors="ignore")) for n in columns]
        return Span(self.source, number, columns[0], min(columns[1], len(line)))

    def marks(self, offset: int) -> tuple[str, ...]:
        """What ends the keys of a variable that is named here. Only macros add any."""
        return ("",)


@dataclass(eq=False, repr=False)
class Node:
    """`children` are the named ones, without comments. `tokens` are the others, such as `;`.

    `attributes` are those that stand before it. A macro's call has `expansions`, by definition.
    """

    kind: str
    document: Document
    start: int
    end: int
    children: list[Node] = field(default_factory=list)
    fields: dict[str, Node] = field(default_factory=dict)
    tokens: list[str] = field(default_factory=list)
    attributes: list[Node] = field(default_factory=list)
    expansions: dict[Node, Node] = field(default_factory=dict)
    _contents: dict[str, Node] = field(default_factory=dict)

    @cached_property
    def text(self) -> str:
        return self.document.data[self.start : self.end].decode(errors="replace")

    @cached_property
    def span(self) -> Span:
        return self.document.span(self.start, self.end)

    @property
    def lines(self) -> Lines:
        first = self.span.line
        return Lines(self.span.source, first, max(first, self.document.line(self.end)))

    @property
    def keys(self) -> list[str]:
        """Those of the variables that it may name. It declares the first."""
        return [self.text + mark for mark in self.document.marks(self.start)]

    @cached_property
    def is_library(self) -> bool:
        return self.document.source.name == LIBRARY

    @property
    def is_mutable(self) -> bool:
        return self.child("mutable_specifier") is not None

    @property
    def brief(self) -> str:
        """Its text, on one line."""
        return " ".join(self.text.split())

    def __getitem__(self, name: str) -> Node:
        return self.fields[name]

    def child(self, kind: str) -> Node | None:
        return next((child for child in self.children if child.kind == kind), None)

    def under(self, name: str) -> list[Node]:
        """The children of a field that may be absent."""
        return self.fields[name].children if name in self.fields else []

    def attribute(self, *names: str) -> Node | None:
        """The first with one of these names, whatever path leads to it."""
        return next((a for a in self.attributes if last_word(a) in names), None)

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()

    def bare(self) -> Node:
        """Without the parentheses around it."""
        return self.children[0].bare() if self.kind == "parenthesized_expression" else self

    def word(self, text: str) -> Node:
        """An identifier that stands in this node's place, such as one inside a string."""
        if (key := f"word {text}") not in self._contents:
            self._contents[key] = Node("identifier", self.document, self.start, self.end)
            self._contents[key].text = text
        return self._contents[key]

    def error(self, message: str, hint: str = "") -> CompileError:
        return CompileError(message, self.span, hint)

    def contents(self, form: str) -> Node:
        """What a macro or an attribute has in its brackets, which the grammar leaves unparsed."""
        if form not in self._contents:
            if (tree := self.child("token_tree")) is None:
                raise self.error(f"`{self.brief}` needs arguments")
            before, after, kind = _FORMS[form]
            inside = self.document.data[tree.start + 1 : tree.end - 1]
            if form == "match":
                inside = _with_arms(inside)
            converter = _Converter(self.document, tree.start + 1 - len(before), tree)
            found = (n for n in converter.parse(before + inside + after).walk() if n.kind == kind)
            if (node := next(found, None)) is None:
                raise self.error("invalid Rust syntax")
            self._contents[form] = node
        return self._contents[form]


def last_word(node: Node) -> str:
    """The name at the end of the path that a node starts with."""
    found = _ATTRIBUTE.match(node.text)
    return found[1] if found else ""


def _with_arms(text: bytes) -> bytes:
    """Turns the comma in `value, pattern` into the brace that opens a `match`."""
    depth = 0
    for at, byte in enumerate(text):
        depth += (byte in b"([{") - (byte in b")]}")
        if byte == ord(",") and not depth:
            return text[:at] + b"{" + text[at + 1 :].rstrip().removesuffix(b",")
    return text


@cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_rust.language())


def parse(source: Source) -> Node:
    document = Document(source)
    whole = Node("source_file", document, 0, len(document.data))
    return _Converter(document, 0, whole).parse(document.data)


def parse_block(document: Document) -> Node:
    whole = Node("source_file", document, 0, len(document.data))
    (statement,) = _Converter(document, 0, whole).parse(document.data).children
    return statement.children[0]


def is_valid(data: bytes) -> bool:
    return not tree_sitter.Parser(_language()).parse(data).root_node.has_error


def _descendants(root: tree_sitter.Node) -> Iterator[tree_sitter.Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.children)


class _Converter:
    """Parses text that stands at `shift` in the document. All its nodes are kept in `within`."""

    def __init__(self, document: Document, shift: int, within: Node) -> None:
        self.document, self.shift, self.within = document, shift, within

    def parse(self, data: bytes) -> Node:
        root = tree_sitter.Parser(_language()).parse(data).root_node
        if root.has_error:
            raise self.syntax_error(root)
        return self.node(root, 0)

    def syntax_error(self, root: tree_sitter.Node) -> CompileError:
        bad = next((n for n in _descendants(root) if n.is_error or n.is_missing), root)
        # An error node may swallow a whole function; one inside it is nearer the cause.
        bad = next((n for n in _descendants(bad) if n != bad and (n.is_error or n.is_missing)), bad)
        place = self.leaf(bad)
        for number in range(place.lines.first, place.lines.last + 1):
            if swapped := lookalike(self.document.source, number):
                return swapped
        if bad.is_missing:
            return place.error(f"invalid Rust: `{bad.type}` is missing here")
        return place.error("invalid Rust syntax", "look for a missing `;`, bracket or brace")

    def leaf(self, node: tree_sitter.Node) -> Node:
        low, high = self.within.start, self.within.end
        start, end = (min(max(n + self.shift, low), high) for n in node.byte_range)
        return Node(node.type, self.document, start, end)

    def node(self, node: tree_sitter.Node, depth: int) -> Node:
        result, attributes = self.leaf(node), list[Node]()
        if depth > MAX_DEPTH:
            raise result.error(
                f"this is nested more than {MAX_DEPTH} deep", "split it up with `let`"
            )
        if node.type in ("token_tree", "macro_rule"):
            return result
        for index, child in enumerate(node.children):
            name, is_named = node.field_name_for_child(index), child.is_named or child.type == "_"
            if child.type in _COMMENTS:
                continue
            if not is_named and name is None:
                result.tokens.append(child.type)
                continue
            converted = self.node(child, depth + 1)
            if child.type == "attribute_item":
                attributes += converted.children
                continue
            if is_named:
                result.children.append(converted)
                converted.attributes, attributes = attributes, []
                if child.type == "expression_statement":
                    converted.children[0].attributes = converted.attributes
            if name is not None:
                result.fields[name] = converted
        return _mended(result) if result.kind == "binary_expression" else result


def _mended(node: Node) -> Node:
    """The grammar reads `0..*n` as `(0..) * n`, and goes on from there with `0..*n + 1`."""
    left, right = node["left"], node["right"]
    if left.kind != "range_expression":
        return node
    if left.children and left.children[-1].end == left.end:
        end = replace(node, start=left.children[-1].start, attributes=[])
        end.fields["left"] = end.children[0] = left.children.pop()
    else:
        sign = node["operator"]
        end = Node(
            "unary_expression", node.document, sign.start, node.end, [right], {}, [sign.text]
        )
    return Node(
        left.kind, node.document, left.start, node.end, [*left.children, end], {}, left.tokens
    )

"""Tests values against patterns, and binds the names in them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kaio_nb import ir
from kaio_nb.frontends.rust import operators, places, storage, types
from kaio_nb.frontends.rust.context import Context
from kaio_nb.frontends.rust.items import Item
from kaio_nb.frontends.rust.resolution import (
    PASTE_IT,
    fields_of,
    find_item,
    named_item,
    path_type,
    split,
    type_item,
)
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.types import Type
from kaio_nb.frontends.rust.values import Chosen, Compound, Enum, Holder, Ref, Value, View, describe

_CONSTANTS = (
    "integer_literal", "float_literal", "negative_literal", "boolean_literal", "string_literal",
    "scoped_identifier", "generic_pattern", "const_block",
)  # fmt: skip
_REST = "remaining_field_pattern"


def constructor(cx: Context, node: Node) -> tuple[Type, int | None] | None:
    """The struct that a path names, or the enum and its variant."""
    prefix, name, args = split(node)
    owner = path_type(cx, prefix) if prefix else None
    if owner is not None:
        item = types.head(owner)
        word = name.text.removeprefix("new_")  # CubeCL's name for a variant's constructor
        if not (isinstance(item, Item) and item.kind == "enum" and word in item.variants):
            return None
        return owner, item.variants.index(word)
    item = type_item(cx, node)
    if name.text == "Self" or (item and item.kind in ("struct", "type")):
        owner = path_type(cx, node) or types.ANY
        item = types.head(owner)
        return (owner, None) if isinstance(item, Item) and item.kind == "struct" else None
    spaces = list(cx.frame.namespace.chain())
    paths = [(*path, name.text) for space in spaces for path in space.globs]
    paths += [space.imports[name.text] for space in spaces if name.text in space.imports]
    for *_, enum, word in (p for p in [*paths, ("Option", name.text)] if len(p) > 1):
        item = named_item(cx, enum)
        if item and item.kind == "enum" and word in item.variants:
            given = [path_type(cx, arg) or types.ANY for arg in args]
            count = len(item.node.under("type_parameters"))
            type = types.Applied(item, (*given, *[types.ANY] * count)[:count])
            return type, item.variants.index(word)
    return None


def declare(cx: Context, name: Node, value: Value, is_mutable: bool) -> None:
    """Bind a new variable."""
    variable = cx.variable(name, name.text, is_mutable=is_mutable, is_shown=True)
    if is_mutable or isinstance(value, View) or not (name.is_library or cx.is_comptime):
        outer, cx.naming = cx.naming, name.text
        value = storage.allocate(cx, value, variable)
        cx.naming = outer
    cx.frame.names[name.keys[0]] = Ref(value, is_mutable, "" if name.is_library else name.text)


def declare_later(cx: Context, pattern: Node, type: Type) -> None:
    """The names of a `let` that has no value."""
    if pattern.kind == "tuple_pattern":
        parts = types.arguments(type) if types.head(type) == "tuple" else ()
        for at, child in enumerate(pattern.children):
            declare_later(cx, child, parts[at] if at < len(parts) else types.ANY)
    elif pattern.kind == "mut_pattern":
        declare_later(cx, pattern.children[-1], type)
    else:
        holder = Holder(None, cx.variable(pattern, pattern.text, is_shown=True), type)
        cx.frame.names[pattern.keys[0]] = Ref(holder, True, pattern.text)


@dataclass(frozen=True)
class Binding:
    name: Node
    ref: Ref
    is_borrowed: bool
    is_mutable: bool = False


class Match:
    """A pattern that has been tried: it matches where `condition` holds.

    Only in one that `may_fail` can a bare name be a constant or a variant.
    """

    def __init__(self, cx: Context, pattern: Node, ref: Ref, may_fail: bool = True) -> None:
        self.cx, self.may_fail = cx, may_fail
        self.bindings: list[Binding] = []
        self.condition = self._test(pattern, ref, False)

    def bind(self) -> None:
        cx = self.cx
        values = [b.ref if b.is_borrowed else places.read(cx, b.ref, b.name) for b in self.bindings]
        for binding, value in zip(self.bindings, values, strict=True):
            declare(cx, binding.name, value, binding.is_mutable)

    def _test(self, node: Node, ref: Ref, borrows: bool) -> ir.Operand:
        cx, kind = self.cx, node.kind
        cx.spend(node)
        if kind in ("identifier", "self") and not self._is_constant(node):
            self.bindings.append(Binding(node, ref, borrows))
        elif kind in ("mut_pattern", "ref_pattern"):
            name = [n for n in node.walk() if n.kind == "identifier"][-1:] or [node]
            is_ref = kind == "ref_pattern"
            self.bindings.append(Binding(name[0], ref, is_ref, not is_ref))
        elif kind == "captured_pattern":
            self.bindings.append(Binding(node.children[0], ref, borrows))
            return self._test(node.children[1], ref, borrows)
        elif kind == "reference_pattern":
            inner = places.follow(cx, ref, node) or ref
            return self._test(node.children[-1], inner, False)
        elif kind == "or_pattern":
            return self._either(node, ref, borrows)
        elif kind == "tuple_pattern" and len(node.children) == 1 and "," not in node.tokens:
            return self._test(node.children[0], ref, borrows)
        elif kind not in ("_", _REST):
            inner = places.target(cx, ref, node)
            return self._shape(node, inner, borrows or inner is not ref)
        return ir.TRUE

    def _is_constant(self, name: Node) -> bool:
        if not self.may_fail:
            return False
        found = name.text[0].isupper() or find_item(self.cx, name.text)
        return found is True or (isinstance(found, Item) and found.kind == "const")

    def _either(self, node: Node, ref: Ref, borrows: bool) -> ir.Operand:
        result: ir.Operand = ir.FALSE
        for option in node.children:
            count = len(self.bindings)
            condition = self._test(option, ref, borrows)
            if condition == ir.FALSE or result == ir.TRUE:
                del self.bindings[count:]
            elif self.bindings[count:] and (result, condition) != (ir.FALSE, ir.TRUE):
                message = "alternatives that bind names must be whole patterns of a `match` arm"
                raise node.error(message, "write each of them out in full")
            result = self.cx.b.op("or", result, condition)
        return result

    def _shape(self, node: Node, ref: Ref, borrows: bool) -> ir.Operand:
        cx = self.cx
        if node.kind in ("identifier", *_CONSTANTS):
            return operators.equal(cx, ref, cx.lower(node), node)
        if node.kind == "range_pattern":
            last = "<" if ".." in node.tokens else "<="
            ends = [(s, node[n]) for s, n in ((">=", "left"), (last, "right")) if n in node.fields]
            tests = (operators.binary(cx, s, (ref, node), (cx.lower(e), e), node) for s, e in ends)
            return operators.every(cx, [places.typed(cx, t, ir.BOOL, node) for t in tests])
        if node.kind in ("tuple_pattern", "slice_pattern"):
            heads = ("tuple",) if node.kind == "tuple_pattern" else ("Sequence", *types.SLICES)
            if types.head(ref.place.type) not in heads:
                raise node.error(f"this pattern cannot match {describe(ref.place)}")
            parts = self._parts(ref, node)
            is_slice = (
                types.head(ref.place.type) in ("slice", "Sequence") and node.child(_REST) is None
            )
            if is_slice and len(parts) != len(node.children):
                return ir.FALSE
            return self._in_order(node, node.children, parts, borrows)
        if node.kind not in ("tuple_struct_pattern", "struct_pattern"):
            raise node.error("this pattern is not part of the Rust that kernels can use")
        return self._fields(node, ref, borrows)

    def _parts(self, ref: Ref, node: Node) -> list[Ref]:
        if isinstance(held := places.content(ref.place), Chosen):
            count = len(places.items(self.cx, places.load(self.cx, held.options[0], node), node))
            indices = (ir.const(ir.I64, at) for at in range(count))
            if types.head(held.type) in types.SLICES:
                return [places.element(self.cx, ref, index, node) for index in indices]
            return [replace(ref, place=places.part(held, at)) for at in range(count)]
        if not isinstance(held, (Compound, View)):
            ref = Ref(places.load(self.cx, ref.place, node), False)
        return [replace(ref, place=part) for part in places.items(self.cx, ref.place, node)]

    def _in_order(
        self, node: Node, given: list[Node], parts: list[Ref], borrows: bool
    ) -> ir.Operand:
        kinds = [pattern.kind for pattern in given]
        if _REST in kinds and len(given) - 1 <= len(parts):
            at = kinds.index(_REST)
            given = [*given[:at], *[given[at]] * (len(parts) - len(given) + 1), *given[at + 1 :]]
        if len(given) != len(parts) or any(p.child(_REST) for p in given if "@" in p.tokens):
            raise node.error(f"this pattern has {len(given)} parts, and the value {len(parts)}")
        tests = [self._test(p, part, borrows) for p, part in zip(given, parts, strict=True)]
        return operators.every(self.cx, tests)

    def _payload(self, place: Value, variant: int, value: Value, node: Node) -> Value:
        """An option that cannot be this variant is never chosen, so any place can stand for it."""
        place = places.content(place)
        if isinstance(place, Chosen):
            options = tuple(self._payload(each, variant, value, node) for each in place.options)
            return Chosen(options, place.index, value.type)
        if isinstance(place, Enum) and variant in place.payloads:
            return place.payloads[variant]
        return storage.temporary(self.cx, value, node).place

    def _fields(self, node: Node, ref: Ref, borrows: bool) -> ir.Operand:
        cx, (path, *given) = self.cx, node.children
        if (found := constructor(cx, path)) is None:
            raise cx.unknown(path, "struct or variant", [], PASTE_IT)
        (type, variant), item = found, types.head(found[0])
        if types.head(ref.place.type) is not item or not cx.inference.unify(type, ref.place.type):
            raise path.error(f"expected {describe(ref.place)}, found {types.show(type)}")
        assert isinstance(item, Item)
        condition: ir.Operand = ir.TRUE
        if variant is not None:
            held = places.content(ref.place)
            enum = held if isinstance(held, Enum) else places.load(cx, held, node)
            assert isinstance(enum, Enum)
            tag = cx.operand(places.scalar(cx, enum.tag, node))
            condition = cx.b.op("eq", tag, variant)
            if condition == ir.FALSE or variant not in enum.payloads:
                return ir.FALSE
            ref = replace(ref, place=self._payload(held, variant, enum.payloads[variant], node))
        parts = self._parts(ref, node)
        if node.kind == "tuple_struct_pattern":
            return cx.b.op("and", condition, self._in_order(node, given, parts, borrows))
        names = [field.name for field in fields_of(item, variant)]
        for field in (each for each in given if each.kind != _REST):
            if (name := field["name"]).text not in names:
                raise cx.unknown(name, f"field of {path.text}", names)
            part = parts[names.index(name.text)]
            if "pattern" in field.fields:
                condition = cx.b.op("and", condition, self._test(field["pattern"], part, borrows))
            else:
                is_ref = "ref" in field.tokens
                is_mutable = field.is_mutable and not is_ref
                is_borrowed = is_ref or (borrows and not is_mutable)
                self.bindings.append(Binding(name, part, is_borrowed, is_mutable))
        return condition


def bind(cx: Context, pattern: Node, value: Value, is_mutable: bool = False) -> None:
    """For a pattern that cannot fail."""
    if pattern.kind in ("identifier", "self"):
        declare(cx, pattern, value, is_mutable)
        return
    match = Match(cx, pattern, Ref(value, False), may_fail=False)
    if match.condition != ir.TRUE:
        raise pattern.error("this pattern may not match", "use `if let`, `match` or `let ... else`")
    match.bind()

"""Reads places, finds the places inside them, and makes values agree with the types they meet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.rust import memory, types
from kaio_nb.frontends.rust.context import Context
from kaio_nb.frontends.rust.items import Item
from kaio_nb.frontends.rust.resolution import fields_of
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.types import Type
from kaio_nb.frontends.rust.values import (
    Cell,
    Chosen,
    Compound,
    Element,
    Enum,
    Holder,
    Literal,
    Number,
    Pointer,
    Ref,
    Scalar,
    Value,
    View,
    describe,
    is_bare,
)

_MAX_CHOICES = 256


def load(cx: Context, place: Value, node: Node) -> Value:
    match place:
        case Cell():
            place.was_folded |= place.known is not None
            operand = place.known or cx.b.read(place.slot)
            return Number(operand, place.type, place.widens, place.is_length)
        case Compound():
            cx.spend(node, len(place.parts) // 4)
            return Compound(place.type, tuple(load(cx, part, node) for part in place.parts))
        case Enum():
            tag = load(cx, place.tag, node)
            only = known(cx, tag)
            payloads = {k: v for k, v in place.payloads.items() if only in (None, k)}
            return Enum(place.type, tag, {k: load(cx, v, node) for k, v in payloads.items()})
        case Holder():
            if place.content is None:
                raise node.error(f"`{place.variable.name}` is read before it has a value")
            return load(cx, place.content, node)
        case Pointer():
            operands = [cx.operand(scalar(cx, cell, node)) for cell in place.cells]
            return replace(place.template, place=_moved(place.template.place, operands))
        case Element() if types.head(place.type) == "Atomic":
            return Ref(place, False, place.view.name)
        case Element():
            return memory.read(cx, place)
        case View() if place.is_array:
            is_own = place.is_temporary or place.buffer.space == "const"
            return place if is_own else memory.copied(cx, place, node)
        case Chosen():
            result = load(cx, place.options[0], node)
            for at, option in enumerate(place.options[1:], 1):
                is_it = cx.b.op("eq", place.index, at)
                result = select(cx, is_it, load(cx, option, node), result, node)
            return result
    return place


def read(cx: Context, ref: Ref, node: Node) -> Value:
    """What is at a place. A slice or an atomic has no value but the reference to it."""
    if isinstance(ref.place, View) and not ref.place.is_array:
        return ref
    return load(cx, ref.place, node)


def position(place: Value) -> list[ir.Operand]:
    """The operands that say where a place is in its buffer."""
    if isinstance(place, Element):
        return [*position(place.view), place.index, *filter(None, [place.lane])]
    assert isinstance(place, View)
    return [
        place.offset,
        place.length,
        *(x for axis in place.outer for x in (axis.index, axis.extent)),
    ]


def _moved(place: Value, operands: Sequence[ir.Operand]) -> Value:
    """The inverse of `position`."""
    if isinstance(place, Element):
        count = len(position(place.view))
        view, (index, *lane) = _moved(place.view, operands[:count]), operands[count:]
        assert isinstance(view, View)
        return Element(view, index, lane=lane[0] if lane else None)
    assert isinstance(place, View)
    axes = zip(place.outer, operands[2::2], operands[3::2], strict=True)
    outer = tuple(ir.Axis(index, extent, axis.stride) for axis, index, extent in axes)
    length = place.length if place.is_array else operands[1]
    return replace(place, offset=operands[0], length=length, outer=outer)


def content(place: Value) -> Value:
    while isinstance(place, Holder) and place.content is not None:
        place = place.content
    return place


def follow(cx: Context, ref: Ref, node: Node) -> Ref | None:
    """The reference that is kept at a place, if there is one."""
    held = content(ref.place)
    inner = load(cx, held, node) if isinstance(held, Pointer) else held
    return replace(inner, name=ref.name or inner.name) if isinstance(inner, Ref) else None


def target(cx: Context, value: Value, node: Node) -> Ref:
    """The place at the end of any number of references."""
    ref = value if isinstance(value, Ref) else Ref(value, False)
    while inner := follow(cx, ref, node):
        ref = inner
    return ref


def plain(cx: Context, value: Value, node: Node) -> Value:
    """The value itself, or the one that it refers to."""
    return read(cx, target(cx, value, node), node) if isinstance(value, Ref) else value


def scalar(cx: Context, value: Value, node: Node) -> Scalar:
    found = plain(cx, Ref(value, False), node)
    if is_vector(found) and len(lanes(cx, found)) == 1:
        found = lanes(cx, found)[0]
    if not isinstance(found, (Literal, Number)):
        raise node.error(f"expected a number, found {describe(found)}")
    return found


def known(cx: Context, value: Value) -> ir.Number | None:
    if isinstance(value, Literal):
        return value.value
    operand = cx.operand(value) if isinstance(value, Number) else None
    return operand.value if isinstance(operand, ir.Const) else None


def is_vector(value: Value) -> bool:
    return isinstance(value, Compound) and types.head(value.type) == "Vector"


def is_numeric(value: Value) -> bool:
    return isinstance(value, (Literal, Number)) or is_vector(value)


def lanes(cx: Context, value: Value, count: int = 0) -> list[Scalar]:
    """Those of a vector, or a number as `count` of them."""
    parts = value.parts if isinstance(value, Compound) else (value,)
    count = count or memory.width(cx, value.type)
    found = [part for part in parts if isinstance(part, (Literal, Number))]
    return [found[k % len(found)] for k in range(count)]


def operands(cx: Context, value: Value, count: int = 0) -> list[ir.Operand]:
    return [cx.operand(lane) for lane in lanes(cx, value, count)]


def items(cx: Context, place: Value, node: Node) -> list[Value]:
    """The places in an array whose length is known."""
    place = content(place)
    if isinstance(place, View) and isinstance(place.length, ir.Const):
        cx.spend(node, int(place.length.value))
        return [memory.at(cx, place, ir.const(ir.I64, k)) for k in range(int(place.length.value))]
    if not isinstance(place, Compound):
        raise node.error(f"expected an array of known length, found {describe(place)}")
    return list(place.parts)


def values_in(cx: Context, place: Value, node: Node) -> tuple[Value, ...]:
    return tuple(load(cx, item, node) for item in items(cx, place, node))


def conform(cx: Context, value: Value, type: Type, node: Node) -> Value:
    """`value` where Rust expects a `type`."""
    wanted, head = types.resolve(type), types.head(type)
    is_owned = not types.is_reference(wanted) and head not in types.SLICES[1:]
    if is_owned and wanted != types.ANY and not types.is_open(wanted, "any"):
        value = plain(cx, value, node)
    elif isinstance(value, View):
        value = value if is_owned else Ref(value, True, value.name)
    if is_bare(value, int):
        scalar_type = types.bare(type)
        if getattr(scalar_type, "kind", "") == "float":
            return replace(value, type=scalar_type)
    if cx.inference.unify(value.type, type):
        return value
    if wanted is ir.BOOL and is_vector(value) and types.lane(value.type) is ir.BOOL:
        return value  # to Rust, a comparison of vectors is a bool
    # Before vectors had their size in their type, one lane stood for any number, or for a scalar.
    is_single = is_vector(value) and len(lanes(cx, value)) == 1
    if is_single and cx.inference.unify(types.lane(value.type), types.lane(type)):
        only = lanes(cx, value)[0]
        return Compound(types.bare(type), (only,)) if head == "Vector" else only
    hint = ""
    if isinstance(value, (Literal, Number)) and isinstance(wanted, ir.Scalar):
        is_short = node.kind in ("identifier", "index_expression", "call_expression")
        fix = "!= 0" if wanted is ir.BOOL else f"as {wanted}"
        hint = (
            f"Rust converts nothing by itself: write `{node.text if is_short else '(...)'} {fix}`"
        )
    shown = describe(Number(ir.FALSE, type))
    raise node.error(f"expected {shown}, found {describe(value)}", hint)


def typed(cx: Context, value: Value, type: Type, node: Node) -> ir.Operand:
    return cx.operand(scalar(cx, conform(cx, value, type, node), node))


def integer(cx: Context, value: Value, node: Node, what: str = "an index") -> Scalar:
    found = scalar(cx, value, node)
    if not cx.inference.unify(found.type, types.unknown("int")):
        raise node.error(f"{what} is an integer, not {describe(found)}", "convert it with `as u32`")
    return found


def index_of(cx: Context, value: Value, node: Node) -> ir.Operand:
    """An integer of any type, as an i64."""
    found = integer(cx, value, node)
    if isinstance(found, Literal):
        return cx.operand(replace(found, type=ir.I64))
    if cx.dialect.name != "kaio":  # whose kernels may index with a counter that goes below 0
        cx.inference.prefer(found.type, cx.usize)
    return cx.b.cast(cx.operand(found), ir.I64)


def count_of(cx: Context, value: Value, node: Node) -> int:
    found = known(cx, integer(cx, value, node, "a size"))
    if found is None or found < 0:
        hint = "make it a `const`, a notebook number or a `#[comptime]` parameter"
        raise node.error("this must be a positive integer that is known at compile time", hint)
    return int(found)


def select(cx: Context, condition: ir.Operand, a: Value, b: Value, node: Node) -> Value:
    if isinstance(condition, ir.Const) or a is b:
        return a if condition == ir.TRUE else b
    cx.spend(node)
    b = conform(cx, b, a.type, node)
    if is_numeric(a) and is_numeric(b):
        pairs = zip(operands(cx, a), operands(cx, b, memory.width(cx, a.type)), strict=True)
        return memory.assemble(a.type, [cx.b.op("select", condition, *pair) for pair in pairs])
    if isinstance(a, Enum) and isinstance(b, Enum):
        both = {k: (a.payloads.get(k, v), v) for k, v in (a.payloads | b.payloads).items()}
        payloads = {k: select(cx, condition, *pair, node) for k, pair in both.items()}
        return Enum(a.type, select(cx, condition, a.tag, b.tag, node), payloads)
    if isinstance(a, (Compound, View)) and isinstance(b, (Compound, View)):
        left, right = values_in(cx, a, node), values_in(cx, b, node)
        if len(left) == len(right):
            parts = zip(left, right, strict=True)
            return Compound(a.type, tuple(select(cx, condition, *pair, node) for pair in parts))
    if a == b:
        return a
    hint = "use an index that is known at compile time, as in a loop with `#[unroll]`"
    raise node.error(f"{describe(a)} cannot be chosen at run time", hint)


def part(place: Value, at: int) -> Value:
    place = content(place)
    if isinstance(place, Chosen):
        options = tuple(part(option, at) for option in place.options)
        return Chosen(options, place.index, options[0].type)
    assert isinstance(place, Compound)
    return place.parts[at]


def field(cx: Context, ref: Ref, name: Node) -> Ref:
    ref = target(cx, ref, name)
    place, head = content(ref.place), types.head(ref.place.type)
    names = [str(at) for at in range(len(types.arguments(place.type)))] if head == "tuple" else []
    if isinstance(head, Item) and head.kind == "struct":
        names = [each.name for each in fields_of(head)]
    if isinstance(place, Holder):
        load(cx, place, name)
    if name.text not in names or not isinstance(place, (Compound, Chosen)):
        raise cx.unknown(name, f"field of {describe(place)}", names)
    path = ref.name and f"{ref.name}.{name.text}"
    return Ref(part(place, names.index(name.text)), ref.is_mutable, path)


def length(cx: Context, place: Value) -> ir.Operand | None:
    """That of anything that can be indexed."""
    place = content(place)
    if isinstance(place, View):
        return place.length
    if types.head(place.type) == "Vector":
        return ir.const(ir.I64, memory.width(cx, place.type))
    if isinstance(place, Chosen):
        return length(cx, place.options[0])
    is_list = isinstance(place, Compound) and types.head(place.type) in ("Sequence", *types.SLICES)
    return ir.const(ir.I64, len(place.parts)) if isinstance(place, Compound) and is_list else None


def element(cx: Context, ref: Ref, index: ir.Operand, node: Node, text: str = "") -> Ref:
    ref = target(cx, ref, node)
    if (count := length(cx, ref.place)) is None:
        raise node.error(f"`{node.brief}` cannot be indexed: it is {describe(ref.place)}")
    return replace(ref, place=_element(cx, ref, index, count, node, text))


def _element(
    cx: Context, ref: Ref, index: ir.Operand, count: ir.Operand, node: Node, text: str
) -> Value:
    place = content(ref.place)
    if isinstance(place, View):
        named = replace(place, name=ref.name or place.name, is_temporary=False)
        return memory.at(cx, named, index, text)
    if isinstance(place, Element):
        return replace(place, lane=index)
    if isinstance(place, Chosen):
        inner = (_element(cx, Ref(o, False), index, count, node, text) for o in place.options)
        options = tuple(inner)
        return Chosen(options, place.index, options[0].type)
    assert isinstance(place, Compound) and isinstance(count, ir.Const)
    if not place.parts:
        raise node.error(f"`{node.brief}` is empty, so it cannot be indexed")
    options = tuple(place.parts[k % len(place.parts)] for k in range(int(count.value)))
    memory.require_inside(cx, ref.name or node.brief, index, count)
    if isinstance(index, ir.Const):
        return options[int(index.value) % len(options)]
    if len(options) > _MAX_CHOICES:
        message = f"an index into more than {_MAX_CHOICES} of these must be known at compile time"
        raise node.error(message, "keep each field in an array of numbers")
    return Chosen(options, index, options[0].type)


def subslice(cx: Context, ref: Ref, start: ir.Operand, end: ir.Operand, node: Node) -> Ref:
    place = content(ref.place)
    if isinstance(place, View):
        named = replace(place, name=ref.name or place.name)
        return replace(ref, place=memory.part(cx, named, start, end))
    parts = items(cx, place, node)
    ends = [int(x.value) for x in (start, end) if isinstance(x, ir.Const)]
    if len(ends) < 2 or not 0 <= ends[0] <= ends[1] <= len(parts):
        raise node.error(f"this range must be known at compile time, and within 0..{len(parts)}")
    type = types.Applied("slice", types.arguments(place.type)[:1])
    return replace(ref, place=Compound(type, tuple(parts[ends[0] : ends[1]])))

"""The part of Rust's standard library that kernels have: slices, iterators and macros."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from kaio_nb import ir
from kaio_nb.frontends.rust import (
    calls,
    control,
    formatting,
    functions,
    loops,
    memory,
    operators,
    places,
    statements,
    storage,
    syntax,
    types,
)
from kaio_nb.frontends.rust.calls import Builtin, Call
from kaio_nb.frontends.rust.context import Context, Handler
from kaio_nb.frontends.rust.dialects import maths
from kaio_nb.frontends.rust.items import Item, Namespace
from kaio_nb.frontends.rust.resolution import field_types, members
from kaio_nb.frontends.rust.syntax import Node, last_word
from kaio_nb.frontends.rust.values import (
    UNIT,
    ZERO,
    Compound,
    Enum,
    Function,
    Iterator,
    Number,
    Ref,
    Text,
    Value,
    describe,
    number,
    tuple_of,
)
from kaio_nb.support.source import Source


@cache
def library(*names: str) -> Namespace:
    """The items of these files. Modules of one name are merged."""
    nodes: dict[object, Node] = {}
    for name in names:
        text = Path(__file__).with_name(f"{name}.rs").read_text("utf-8")
        for node in syntax.parse(Source(text, syntax.LIBRARY)).children:
            key = node["name"].text if node.kind == "mod_item" else node
            if nodes.setdefault(key, node) is not node:
                nodes[key]["body"].children += node.under("body")
    return Namespace.of(nodes.values(), None)


def size(cx: Context, value: ir.Operand | int) -> Number:
    """As a usize."""
    operand = ir.const(cx.usize, value) if isinstance(value, int) else cx.b.cast(value, cx.usize)
    return Number(operand, cx.usize, widens=cx.usize is ir.U64)


def _len(call: Call) -> Value:
    call.expect(1)
    if (length := places.length(call.cx, call.ref(0).place)) is None:
        raise call.node.error(f"{describe(call.ref(0).place)} has no length")
    return replace(size(call.cx, length), is_length=True)


def itself(call: Call) -> Value:
    call.expect(1)
    return call.value(0)


def _clone(call: Call) -> Value:
    """As derived. A part may have a `clone` of its own."""
    cx, node = call.cx, call.node

    def clone(value: Value) -> Value:
        cx.spend(node)
        if isinstance(types.head(value.type), Item) and not isinstance(value, Ref):  # noqa: SIM102
            if found := members(cx, value.type, "clone"):
                return functions.inline(cx, found[0], (), [(Ref(value, False), node)], node)
        if isinstance(value, Enum):
            return replace(value, payloads={at: clone(p) for at, p in value.payloads.items()})
        if isinstance(value, Compound):
            return replace(value, parts=tuple(map(clone, value.parts)))
        return value

    return clone(itself(call))


def _default(call: Call) -> Value:
    """As derived. A part may have a `default` of its own."""
    call.expect(0)
    cx, node = call.cx, call.node

    def default(type: types.Type) -> Value:
        cx.spend(node)
        item, args = types.head(type), types.arguments(type)
        if isinstance(item, Item) and (found := members(cx, type, "default")):
            return functions.inline(cx, found[0], (), [], node)
        if isinstance(item, Item) and item.kind == "struct":
            args = tuple(field_types(cx, type))
        elif item == "array":
            args = args[:1] * cx.inference.size(args[1])
        elif item != "tuple":
            return storage.blank(cx, type, node)
        return Compound(types.bare(type), tuple(map(default, args)))

    return default(call.type)


def _into(call: Call) -> Value:
    call.expect(1)
    cx, value, type = call.cx, call.value(0), call.unknown()
    if isinstance(open := types.bare(type), types.Unknown):
        # Until it is known, it is guessed to be the type that it has.
        own = types.bare(value.type)
        open.guess = own if isinstance(own, ir.Scalar) and open.kind == "any" else open.guess
        zero = ir.const(cx.inference.scalar(type), 0)
        if not types.is_scalar(own):
            cx.doubt(call.node.error("nothing says what this converts into", "use `Type::from`"))
            return Number(zero, type)
    if types.is_scalar(type) and types.is_scalar(value.type):
        return operators.cast(cx, value, type, call.node)
    if members(cx, type, "from") or places.is_numeric(value):
        convert = calls.associated(cx, type, call.node.word("from"), ())
        if isinstance(convert, Function):
            return convert.call([(value, call.node)], call.node)
    return places.conform(cx, value, type, call.node)


def _size_of(call: Call) -> Value:
    call.expect(0)
    dtype, shape = memory.layout(call.cx, call.unknown())
    return size(call.cx, dtype.size * math.prod(shape))


def _from_fn(call: Call) -> Value:
    call.expect(1)
    site = call.cx.frame.site
    given = call.generics[1] if call.generics[1:] else types.ANY
    length = site.unknown((call.node, "length"), "size") if given == types.ANY else given
    count = call.cx.inference.size(length)
    call.cx.spend(call.node, count)
    return _array([call.invoke(0, size(call.cx, at)) for at in range(count)], length)


def _map_array(call: Call) -> Value:
    call.expect(2)
    items = places.values_in(call.cx, call.ref(0).place, call.node)
    return _array([call.invoke(1, item) for item in items], len(items))


def _array(parts: list[Value], length: types.Type) -> Value:
    element = parts[0].type if parts else types.ANY
    return Compound(types.Applied("array", (element, length)), tuple(parts))


def _iterator(call: Call, at: int = 0) -> Iterator:
    return loops.iterator(call.cx, *call.args[at])


def _iter(call: Call) -> Value:
    call.expect(1)
    ref = call.ref(0)
    is_mutable = ref.is_mutable and call.name != "iter"
    return loops.iterator(call.cx, replace(ref, is_mutable=is_mutable), call.node)


def _rev(call: Call) -> Value:
    call.expect(1)
    return loops.adapted(call.cx, _iterator(call), None, call.node)


def _step_by(call: Call) -> Value:
    call.expect(2)
    return loops.adapted(call.cx, _iterator(call), *call.args[1])


def _mapped(source: Iterator, change: Callable[[Value], Value]) -> Iterator:
    return replace(source, item=lambda at: change(source.item(at) if source.item else at))


def _map(call: Call) -> Value:
    call.expect(2)
    return _mapped(_iterator(call), lambda item: call.invoke(1, item))


def _copied(call: Call) -> Value:
    call.expect(1)
    return _mapped(_iterator(call), lambda item: places.plain(call.cx, item, call.node))


def _by_position(call: Call) -> Value:
    """The adapters that need each item's position."""
    call.expect(1 + (call.name != "enumerate"))
    cx, b, source = call.cx, call.cx.b, _iterator(call)
    counter, item = loops.counted(cx, source, call.node, by_count=True)
    start: ir.Operand = ZERO
    stop, is_static = counter.stop, source.is_static
    first: Callable[[ir.Operand], Value] = item
    second = None
    if call.name == "enumerate":
        first, second = partial(size, cx), item
    elif call.name == "zip":
        other = _iterator(call, 1)
        counter, second = loops.counted(cx, other, call.node, by_count=True)
        stop, is_static = b.op("min", stop, counter.stop), is_static or other.is_static
    else:
        count = b.cast(b.op("min", b.cast(call.index(1), ir.U64), b.cast(stop, ir.U64)), ir.I64)
        start, stop = (count, stop) if call.name == "skip" else (start, count)

    def make(at: Number) -> Value:
        return tuple_of(first(at.operand), second(at.operand)) if second else first(at.operand)

    end = Number(stop, ir.I64, is_length=True)
    return Iterator(number(start), end, item=make, is_static=is_static)


def _contains(call: Call) -> Value:
    call.expect(2)
    cx, source = call.cx, _iterator(call)
    if source.item or source.adapters:
        raise call.node.error("only a plain range has `contains`")
    ends = [(">=", source.start), ("<=" if source.is_inclusive else "<", source.end)]
    tests = (operators.binary(cx, s, call.args[1], (e, call.node), call.node) for s, e in ends if e)
    return number(operators.every(cx, [places.typed(cx, t, ir.BOOL, call.node) for t in tests]))


def effect(statement: Callable[[ir.Builder], ir.Statement]) -> Builtin:
    def lower(call: Call) -> Value:
        call.expect(0)
        call.cx.b.emit(statement(call.cx.b))
        return UNIT

    return lower


def shown(cx: Context, node: Node) -> ir.Operand:
    return cx.operand(places.scalar(cx, cx.lower(node), node))


def _message(cx: Context, args: list[Node]) -> ir.Text:
    return formatting.message(args, lambda arg: shown(cx, arg))


def _print(cx: Context, node: Node) -> Value:
    ending = ["\n"] * node["macro"].text.endswith("ln")
    cx.b.emit(ir.Print((*_message(cx, node.contents("arguments").children), *ending), cx.b.span))
    return UNIT


def _assert(cx: Context, node: Node) -> Value:
    name, args = node["macro"].text, node.contents("arguments").children
    count = 2 if name.endswith(("_eq", "_ne")) else 1
    if len(args) < count:
        raise node.error(f"{name}! takes {count} argument(s), but got {len(args)}")
    if count == 1:
        condition = statements.condition_of(cx, args[0])
    else:
        condition = operators.equal(cx, cx.lower(args[0]), cx.lower(args[1]), node)
        condition = cx.b.op("not", condition) if name.endswith("_ne") else condition
    if condition != ir.TRUE:
        text = _message(cx, args[count:]) or (f"assertion failed: {node.brief}",)
        cx.check("assertion", condition, text)
    return UNIT


def panic(cx: Context, node: Node) -> Value:
    text = _message(cx, node.contents("arguments").children) or (
        f"{last_word(node)}!() was reached",
    )
    cx.check("assertion", ir.FALSE, text)
    return control.end_thread(cx)


def _expect(call: Call) -> Value:
    """The library's way to fail with its caller's words."""
    call.expect(1)
    words = call.value(0)
    call.cx.check("assertion", ir.FALSE, (words.text if isinstance(words, Text) else "failed",))
    return control.end_thread(call.cx)


_TRAITS = ("Default", "From", "Into", "Clone", "Ord", "PartialOrd", "PartialEq", "Iterator")
TYPES: dict[str, ir.Scalar | tuple[str, int] | None] = {
    **ir.SCALARS,
    **dict.fromkeys((*_TRAITS, "Add", "Sub", "Mul", "Div", "Rem", "Neg")),
    "str": ("str", 0),
    "String": ("str", 0),
    "Box": ("Box", 1),
    "Range": ("Iterator", 0),
}
FUNCTIONS: dict[str, Builtin] = {
    **{f"number::{name}": builtin for name, builtin in maths.FUNCTIONS.items()},
    **{f"any::{name}": _clone for name in ("clone", "to_owned")},
    **{f"str::{name}": itself for name in ("as_str", "to_string", "as_ref", "from")},
    **{f"slice::{name}": _iter for name in ("iter", "iter_mut", "into_iter")},
    **{f"Iterator::{name}": _by_position for name in ("enumerate", "zip", "take", "skip")},
    "any::default": _default,
    "any::into": _into,
    "slice::len": _len,
    "array::map": _map_array,
    "Iterator::into_iter": itself,
    "Iterator::rev": _rev,
    "Iterator::step_by": _step_by,
    "Iterator::map": _map,
    "Iterator::copied": _copied,
    "Iterator::cloned": _copied,
    "Iterator::contains": _contains,
    "array::from_fn": _from_fn,
    "size_of": _size_of,
    "library::fail": _expect,
    "breakpoint": effect(lambda b: ir.Check("assertion", ir.TRUE, ir.BREAKPOINT, b.span)),
}
MACROS: dict[str, Handler] = {
    **dict.fromkeys(("print", "println"), _print),
    **{f"{a}assert{b}": _assert for a in ("", "debug_") for b in ("", "_eq", "_ne")},
    **dict.fromkeys(("panic", "unreachable", "todo", "unimplemented"), panic),
    "matches": lambda cx, node: statements.matches(cx, node.contents("match")),
}


def reference(value: Value) -> Ref:
    """Memory that a kernel holds by a handle, which it may write through."""
    return Ref(value, True, getattr(value, "name", ""))

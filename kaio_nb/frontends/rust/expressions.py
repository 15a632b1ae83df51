"""Lowers literals, operators, assignments, and the expressions that build values or name places."""

from __future__ import annotations

import re
from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.rust import (
    calls,
    control,
    formatting,
    macros,
    memory,
    operators,
    places,
    statements,
    storage,
    types,
)
from kaio_nb.frontends.rust.context import HANDLERS, PLACES, Context, handles
from kaio_nb.frontends.rust.items import Item
from kaio_nb.frontends.rust.operators import Argument, Product
from kaio_nb.frontends.rust.patterns import constructor
from kaio_nb.frontends.rust.resolution import (
    PASTE_IT,
    argument_of,
    expansion,
    fields_of,
    path_type,
    type_of,
)
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.values import (
    UNIT,
    ZERO,
    Compound,
    Generic,
    Iterator,
    Literal,
    Ref,
    Text,
    Value,
    View,
    describe,
    is_bare,
    number,
    tuple_of,
)

_NUMBER = re.compile(r"(0x[0-9a-fA-F]+|0b[01]+|0o[0-7]+|[\d.]+(?:[eE][-+]?\d+)?)(\w*)")
# The method of each operator's trait.
_METHODS = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "%": "rem", "&": "bitand", "|": "bitor",
    "^": "bitxor", "<<": "shl", ">>": "shr", "==": "eq", "!=": "eq",
}  # fmt: skip


@handles("integer_literal", "float_literal")
def _number(cx: Context, node: Node) -> Value:
    match = _NUMBER.fullmatch(node.text.replace("_", ""))
    suffix = path_type(cx, node.word(match[2])) if match and match[2] else types.ANY
    if match is None or len(match[1]) > 200 or suffix is None:
        raise node.error(f"`{node.text[:40]}` is not a number that kernels have")
    digits, base = match[1], 0 if match[1][1:2] in ("x", "b", "o") else 10
    is_float = node.kind == "float_literal"
    type = suffix if match[2] else cx.frame.site.unknown(node, "float" if is_float else "int")
    if is_float and cx.dialect.name != "kaio":
        cx.inference.prefer(type, ir.F64)
    if is_float and not getattr(type, "is_float", True):
        raise node.error(f"`{node.text}` is not a number that kernels have")
    is_float |= getattr(type, "is_float", False)
    return operators.literal(float(digits) if is_float else int(digits, base), type, node)


@handles("negative_literal")
def _negative(cx: Context, node: Node) -> Value:
    return operators.unary(cx, "-", cx.lower(node.children[0]), node)


@handles("boolean_literal")
def _boolean(cx: Context, node: Node) -> Value:
    return number(ir.const(ir.BOOL, node.text == "true"))


@handles("string_literal")
def _string(cx: Context, node: Node) -> Value:
    return Text(formatting.string(node))


@handles("unit_expression", "tuple_expression")
def _tuple(cx: Context, node: Node) -> Value:
    return tuple_of(*map(cx.lower, node.children))


@handles("macro_invocation")
def _macro(cx: Context, node: Node) -> Value:
    if block := expansion(cx, node):
        return cx.lower(block)
    if (name := macros.key(node)[:-1]) not in cx.dialect.macros:
        raise node.error(f"`{name}!` is not part of the Rust that kernels can use", PASTE_IT)
    return cx.dialect.macros[name](cx, node)


@handles("array_expression")
def _array(cx: Context, node: Node) -> Value:
    """One of numbers goes into local memory. Any other stays a list of values."""
    is_repeated = "length" in node.fields
    nodes = node.children[:1] if is_repeated else node.children
    values = [cx.lower(item) for item in nodes]
    typed = [v for v in values if not is_bare(v, int)]
    element = (typed or values)[0].type if values else cx.frame.site.unknown(node)
    if values and not typed and all(isinstance(types.bare(v.type), types.Unknown) for v in values):
        element = cx.frame.site.unknown(node, "number")  # `[0; 4]` may be declared as floats
        values = [replace(v, type=element) for v in values if isinstance(v, Literal)]
    values = [places.conform(cx, v, element, at) for v, at in zip(values, nodes, strict=True)]
    count = argument_of(cx, node["length"], is_value=True) if is_repeated else len(values)
    length = cx.inference.size(count)
    if cx.is_comptime or not (memory.can_hold(element) and length):
        cx.spend(node, abs(length) // 4)
        if is_repeated and not places.is_numeric(values[0]):  # each needs arrays of its own
            first = storage.temporary(cx, values[0], node).place
            values = [places.load(cx, first, node) for _ in range(length)]
        elif is_repeated:
            values *= length
        return Compound(types.Applied("array", (element, count)), tuple(values))
    view = memory.allocate(cx, "local", element, length, node)
    if is_repeated:
        with memory.each(cx, view) as index:
            storage.store(cx, memory.at(cx, view, index), values[0], node)
    else:
        for place, value in zip(places.items(cx, view, node), values, strict=True):
            storage.store(cx, place, value, node)
    return replace(view, is_temporary=True, count=count)


@handles("struct_expression")
def _struct(cx: Context, node: Node) -> Value:
    if (made := constructor(cx, node["name"])) is None:
        raise cx.unknown(node["name"], "struct or variant", [], PASTE_IT)
    item = types.head(made[0])
    assert isinstance(item, Item)
    names, given = [field.name for field in fields_of(item, made[1])], dict[str, Argument]()
    for part in node.under("body"):
        source = part.fields.get("value") or part.children[0]
        if part.kind == "base_field_initializer":
            whole = types.instantiate(made[0], cx.frame.site, (node, "constructor"))
            base = Ref(places.conform(cx, cx.lower(source), whole, source), False)
            rest = (places.field(cx, base, source.word(name)) for name in names)
            given = {n: (r.place, source) for n, r in zip(names, rest, strict=True)} | given
            continue
        name = part.fields.get("field", source)
        if name.text not in names:
            raise cx.unknown(name, f"field of {item.name}", names)
        given[name.text] = cx.lower(source), source
    if missing := [name for name in names if name not in given]:
        raise node["name"].error(f"this needs a value for {', '.join(missing)}")
    return calls.construct(cx, *made, [given[name] for name in names], node)


@handles("identifier", "self", table=PLACES)
def _variable(cx: Context, node: Node) -> Ref:
    found = cx.frame.find(node)
    if isinstance(found, Ref):
        return found
    if isinstance(found, Generic):
        return Ref(calls.generic_value(cx, found), False)
    value = calls.path(cx, node, "variable")
    return Ref(value, False, node.text if isinstance(value, View) else "")


@handles("field_expression", table=PLACES)
def _field(cx: Context, node: Node) -> Ref:
    return places.field(cx, cx.place(node["value"]), node["field"])


@handles("index_expression", table=PLACES)
def _index(cx: Context, node: Node) -> Ref:
    source, at = node.children
    ref, index = places.target(cx, cx.place(source), source), cx.lower(at)
    if isinstance(types.head(ref.place.type), Item):
        for name in ("index_mut", "index")[not ref.is_mutable :]:
            if found := calls.user_method(cx, name, [(ref, source), (index, at)], node):
                return found if isinstance(found, Ref) else Ref(found, False)
    length = places.length(cx, ref.place)
    if not isinstance(index, Iterator) or length is None:
        position = ZERO if length is None else places.index_of(cx, index, at)
        return places.element(cx, ref, position, source, at.brief)
    start = places.index_of(cx, index.start, at) if index.start else ZERO
    end = places.index_of(cx, index.end, at) if index.end else length
    return places.subslice(cx, ref, start, cx.b.op("add", end, int(index.is_inclusive)), at)


@handles("unary_expression", table=PLACES)
def _unary(cx: Context, node: Node) -> Ref:
    symbol, source = node.tokens[0], node.children[0]
    if symbol == "*":
        ref = cx.place(source)
        return places.follow(cx, ref, node) or ref
    value = places.plain(cx, cx.lower(source), source)
    if not places.is_numeric(value):
        name = "neg" if symbol == "-" else "not"
        if (found := calls.user_method(cx, name, [(value, source)], node)) is None:
            raise node.error(f"`{symbol}` cannot be applied to {describe(value)}")
        return Ref(found, False)
    return Ref(operators.unary(cx, symbol, value, node), False)


def _read(cx: Context, node: Node) -> Value:
    return places.read(cx, PLACES[node.kind](cx, node), node)


HANDLERS.update(dict.fromkeys(PLACES, _read))


@handles("reference_expression")
def _reference(cx: Context, node: Node) -> Value:
    source = node["value"].bare()
    ref = cx.place(source)
    if not node.is_mutable:
        return replace(ref, is_mutable=False)
    is_value = source.kind not in PLACES or not (ref.is_mutable or ref.name or source.is_library)
    if is_value and not isinstance(ref.place, Ref) and places.follow(cx, ref, node) is None:
        return storage.temporary(cx, places.read(cx, ref, node), node)
    return ref


@handles("type_cast_expression")
def _cast(cx: Context, node: Node) -> Value:
    source = node["value"]
    type = types.instantiate(type_of(cx, node["type"]), cx.frame.site, node)
    value = cx.lower(source)
    if not types.is_scalar(type) or types.is_reference(type):
        return places.conform(cx, value, type, source)
    if type is ir.BOOL and describe(places.plain(cx, value, source)) != "bool":
        raise node.error("nothing can be cast to bool", "compare it instead: `x != 0`")
    is_computed = source.bare().kind == "binary_expression"
    if type is ir.F64 and is_computed and types.is_open(value.type, "float"):
        cx.inference.unify(value.type, type)  # of literals alone, as in `(1.0 / 3.0) as f64`
    return operators.cast(cx, value, type, source)


def _term(cx: Context, node: Node) -> Value:
    """A value, or a product that the caller may still fuse with a sum."""
    node = node.bare()
    if node.kind != "binary_expression" or node["operator"].text in ("&&", "||"):
        return cx.lower(node)
    return cx.run(_operation, node)


def _operation(cx: Context, node: Node) -> Value:
    left, right = [(_term(cx, node[side]), node[side]) for side in ("left", "right")]
    return _binary(cx, node["operator"].text, left, right, node)


def _is_users(value: Value) -> bool:
    return isinstance(types.head(value.type), Item)


def _binary(cx: Context, symbol: str, left: Argument, right: Argument, node: Node) -> Value:
    if _is_users(left[0]) or _is_users(right[0]):
        args = [(operators.finish(cx, value), at) for value, at in (left, right)]
        if found := calls.user_method(cx, _METHODS.get(symbol, ""), args, node):
            return operators.unary(cx, "!", found, node) if symbol == "!=" else found
        if symbol not in ("==", "!=", "<", "<=", ">", ">="):
            sides = f"{describe(args[0][0])} and {describe(args[1][0])}"
            raise node.error(f"`{symbol}` cannot be applied to {sides}")
    return operators.binary(cx, symbol, left, right, node)


@handles("binary_expression")
def _binary_expression(cx: Context, node: Node) -> Value:
    symbol = node["operator"].text
    if symbol not in ("&&", "||"):
        return operators.finish(cx, _operation(cx, node))
    left = statements.condition_of(cx, node["left"])
    goes_on = left if symbol == "&&" else cx.b.op("not", left)
    if isinstance(goes_on, ir.Const):
        return number(statements.condition_of(cx, node["right"]) if goes_on.value else left)
    result = storage.temporary(cx, number(left), node).place

    def right() -> Value:
        storage.store(cx, result, number(statements.condition_of(cx, node["right"])), node)
        return UNIT

    control.when(cx, goes_on, node, right)
    return places.load(cx, result, node)


@handles("assignment_expression")
def _assignment(cx: Context, node: Node) -> Value:
    _assign(cx, node["left"].bare(), cx.lower(node["right"]), node["right"])
    return UNIT


def _assign(cx: Context, target: Node, value: Value, source: Node) -> None:
    if target.kind == "_":
        return
    if target.kind in ("tuple_expression", "array_expression"):
        parts = places.values_in(cx, value, source)
        if len(parts) != len(target.children):
            raise target.error(f"this has {len(target.children)} parts, and the value {len(parts)}")
        for child, part in zip(target.children, parts, strict=True):
            _assign(cx, child.bare(), part, source)
        return
    ref = cx.place(target)
    if isinstance(ref.place, View) and isinstance(value, Ref):
        hint = f"write `*{source.text}` to copy the array that it refers to"
        raise source.error(f"expected {describe(ref.place)}, found {describe(value)}", hint)
    _store(cx, ref if isinstance(value, Ref) else _written(cx, ref, target), value, target, source)


def _written(cx: Context, ref: Ref, target: Node) -> Ref:
    """Only `*` writes through a reference. It goes on through a handle, such as `Shared`."""
    inner = places.target(cx, ref, target)
    if inner is not ref and target.kind != "unary_expression":
        hint = f"write `*{target.brief}` to change what it refers to"
        raise target.error(f"`{target.brief}` is a reference", hint)
    return inner


def _store(cx: Context, ref: Ref, value: Value, target: Node, source: Node) -> None:
    storage.require_mutable(ref, target)
    with cx.placed(target):
        storage.store(cx, ref.place, value, source)


@handles("compound_assignment_expr")
def _compound_assignment(cx: Context, node: Node) -> Value:
    symbol, target, source = node["operator"].text[:-1], node["left"].bare(), node["right"]
    right = _term(cx, source)
    right = right if isinstance(right, Product) else places.plain(cx, right, source)
    ref = _written(cx, cx.place(target), target)
    if _is_users(ref):
        args = [(ref, target), (operators.finish(cx, right), source)]
        if found := calls.user_method(cx, f"{_METHODS[symbol]}_assign", args, node):
            return found
    with cx.placed(target):
        old = places.read(cx, ref, target)
    value = operators.finish(cx, _binary(cx, symbol, (old, target), (right, source), node))
    _store(cx, ref, value, target, source)
    return UNIT

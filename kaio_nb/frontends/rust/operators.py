"""Rust's operators: both sides have one type, integers wrap and division truncates.

On vectors they work lane by lane, and a number stands in every lane.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kaio_nb import ir
from kaio_nb.frontends.rust import memory, places, types
from kaio_nb.frontends.rust.context import Context
from kaio_nb.frontends.rust.items import Item
from kaio_nb.frontends.rust.resolution import constant_of, members, within
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.types import Type
from kaio_nb.frontends.rust.values import (
    Compound,
    Enum,
    Literal,
    Number,
    Text,
    Value,
    View,
    describe,
    is_bare,
    number,
    tuple_of,
)
from kaio_nb.ir.folding import fold_untyped

Argument = tuple[Value, Node]

# Each operator's operation on integers, floats and bools, where it has one.
_OPERATIONS: dict[str, tuple[str, str | None, str | None]] = {
    "+": ("add", "add", None),
    "-": ("sub", "sub", None),
    "*": ("mul", "mul", None),
    "/": ("quot", "div", None),
    "%": ("rem", "fmod", None),
    "&": ("and", None, "and"),
    "|": ("or", None, "or"),
    "^": ("xor", None, "xor"),
    "<<": ("shl", None, None),
    ">>": ("shr", None, None),
    "==": ("eq", "eq", "eq"),
    "!=": ("ne", "ne", "ne"),
    "<": ("lt", "lt", None),
    "<=": ("le", "le", None),
    ">": ("gt", "gt", None),
    ">=": ("ge", "ge", None),
}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LARGEST_LITERAL = 1 << 128


def compute(cx: Context, name: str, *args: ir.Operand) -> ir.Operand:
    """An operation on operands of one type, which may be narrower than the IR computes in."""
    type, b = args[0].type, cx.b
    known = [arg.value for arg in args if isinstance(arg, ir.Const)]
    # The host's maths library differs from a device's, so it serves only `comptime!`.
    if cx.is_comptime and type.is_float and len(known) == len(args):
        with contextlib.suppress(AttributeError, ArithmeticError, ValueError):
            return ir.const(type, getattr(math, {"floor": "", "ceil": ""}.get(name, name))(*known))
    result = b.op(name, *(b.cast(arg, type.widened) for arg in args))
    return result if ir.OPERATIONS[name].result == "bool" else b.cast(result, type)


@dataclass(frozen=True)
class Lanes:
    """Arguments of one `type`. Each of `rows` has one lane of them all."""

    type: Type
    scalar: ir.Scalar
    rows: list[tuple[ir.Operand, ...]]
    widens: bool = False

    def map(self, make: Callable[..., ir.Operand], result: ir.Scalar | None = None) -> Value:
        """`result` is the type of what `make` gives, if it is not that of the lanes."""
        type = self.type
        if result is not None:
            is_vector = types.head(type) == "Vector"
            type = types.vector(result, types.arguments(type)[1]) if is_vector else result
        made = memory.assemble(type, [make(*row) for row in self.rows])
        is_wide = self.widens and result is None and isinstance(made, Number)
        return replace(made, widens=True) if is_wide and isinstance(made, Number) else made


def numeric(cx: Context, value: Value, node: Node) -> Value:
    value = places.plain(cx, value, node)
    if not places.is_numeric(value):
        raise node.error(f"expected a number, found {describe(value)}")
    return value


def common_shape(cx: Context, args: Sequence[Argument]) -> Type | None:
    """The size of the vectors among them, if there are any."""
    size: Type | None = None
    for value, node in (arg for arg in args if places.is_vector(arg[0])):
        own = types.arguments(value.type)[1]
        if size is None or (not cx.inference.unify(size, own) and cx.inference.size(size) == 1):
            size = own
        elif types.resolve(own) != 1 and not cx.inference.fits(size, own):
            sizes = f"{types.show(size)} and {types.show(own)}"
            raise node.error(f"these vectors have different sizes: {sizes}")
    return size


def alike(cx: Context, args: Sequence[Argument]) -> Lanes:
    """Numbers and vectors in the one type that they must share."""
    args = [(numeric(cx, value, node), node) for value, node in args]
    widens = any(isinstance(v, Number) and v.widens for v, _ in args)
    if widens:
        args = [(_widened(cx, value), node) for value, node in args]

    def rank(value: Value) -> int:
        if is_bare(value):
            return 3 if isinstance(value.value, int) else 2
        return isinstance(types.lane(value.type), types.Unknown)

    anchor, size = min((value for value, _ in args), key=rank), common_shape(cx, args)
    lane = types.lane(anchor.type)
    type = lane if size is None else types.vector(lane, size)
    values = []
    for value, node in args:
        is_open = types.is_open(value.type, "any")
        wanted = type if is_open and value is not anchor else lane
        if places.is_vector(value):
            wanted = types.vector(lane, types.ANY)
        values.append(places.conform(cx, value, wanted, node))
    count = memory.width(cx, type)
    columns = [places.operands(cx, value, count) for value in values]
    return Lanes(type, cx.inference.scalar(lane), list(zip(*columns, strict=True)), widens)


def _widened(cx: Context, value: Value) -> Value:
    type = types.bare(value.type)
    if isinstance(value, Number) and isinstance(type, ir.Scalar) and type.is_int:
        return number(cx.b.cast(cx.operand(value), ir.U64))
    return value


@dataclass(frozen=True)
class Product(Value):
    """Two floats, not yet multiplied, since a sum around them will fuse with it."""

    factors: Lanes
    type: Type


def finish(cx: Context, term: Value) -> Value:
    if isinstance(term, Product):
        return term.factors.map(lambda x, y: compute(cx, "mul", x, y))
    return term


def literal(value: int | float, type: Type, node: Node, wraps: bool = False) -> Literal:
    if isinstance(value, int) and abs(value) >= _LARGEST_LITERAL:
        raise node.error("this number is too large for any type")
    return Literal(value, type, node, wraps)


def unary(cx: Context, symbol: str, value: Value, node: Node) -> Value:
    if symbol == "-" and isinstance(value, Literal) and not value.wraps:
        return Literal(-value.value, value.type, node)
    lanes = alike(cx, [(value, node)])
    type = lanes.scalar
    if not ((type.is_signed or type.is_float) if symbol == "-" else not type.is_float):
        cx.doubt(node.error(f"`{symbol}` cannot be applied to {type}"))
        return value
    return lanes.map(lambda x: compute(cx, "neg" if symbol == "-" else "not", x))


def binary(cx: Context, symbol: str, left: Argument, right: Argument, node: Node) -> Value:
    """It may give a `Product`."""
    if symbol in "+-" and (isinstance(left[0], Product) or isinstance(right[0], Product)):
        return _fused(cx, symbol, left, right)
    a, c = (places.plain(cx, finish(cx, value), at) for value, at in (left, right))
    left, right = (a, left[1]), (c, right[1])
    if symbol in ("==", "!=") and not (places.is_numeric(a) and places.is_numeric(c)):
        same = equal(cx, a, c, node)
        return number(same if symbol == "==" else cx.b.op("not", same))
    if symbol in _ORDERS and isinstance(a, (Compound, Enum)) and not places.is_vector(a):
        return number(_ordered(cx, symbol, a, places.conform(cx, c, a.type, right[1]), node))
    if is_bare(a, int) and is_bare(c, int) and not (a.wraps or c.wraps):
        is_alike = symbol in ("<<", ">>") or cx.inference.unify(a.type, c.type)
        value = fold_untyped(_OPERATIONS[symbol][0], a.value, c.value)
        if is_alike and value is not None:
            return literal(value, a.type, node, wraps=symbol == "<<")
    if symbol in ("<<", ">>"):
        return _shift(cx, _OPERATIONS[symbol][0], left, right, node)
    lanes = alike(cx, [left, right])
    type = lanes.scalar
    name = _OPERATIONS[symbol][1 if type.is_float else 0 if type.is_int else 2]
    if name is None:
        if type is ir.BOOL and symbol[0] in "<>":
            order = _OPERATIONS[symbol][0]
            return lanes.map(lambda *xs: cx.b.op(order, *(cx.b.cast(x, ir.U32) for x in xs)))
        cx.doubt(node.error(f"`{symbol}` cannot be applied to {type}"))
        return lanes.map(lambda x, _: x)
    is_known = all(isinstance(x, ir.Const) for row in lanes.rows for x in row)
    if name == "mul" and type in (ir.F32, ir.F64) and not is_known:
        return Product(lanes, lanes.type)
    for _, divisor in lanes.rows if name in ("quot", "rem") else ():
        nonzero = compute(cx, "ne", divisor, ir.const(type, 0))
        cx.check("division-by-zero", nonzero, ("integer division by zero",))
    is_test = ir.OPERATIONS[name].result == "bool"
    return lanes.map(lambda x, y: compute(cx, name, x, y), ir.BOOL if is_test else None)


def _fused(cx: Context, symbol: str, left: Argument, right: Argument) -> Value:
    """Of two products, the left one is fused."""
    is_left = isinstance(left[0], Product)
    (product, place), (other, other_place) = (left, right) if is_left else (right, left)
    assert isinstance(product, Product)
    factors = product.factors.map(lambda x, _: x), product.factors.map(lambda _, y: y)
    lanes = alike(cx, [*((factor, place) for factor in factors), (finish(cx, other), other_place)])

    def fma(x: ir.Operand, y: ir.Operand, z: ir.Operand) -> ir.Operand:
        if symbol == "-":
            x, z = (x, compute(cx, "neg", z)) if is_left else (compute(cx, "neg", x), z)
        return compute(cx, "fma", x, y, z)

    if not lanes.scalar.is_float:
        raise types.NotScalar(types.show(lanes.type))
    return lanes.map(fma)


def paired(cx: Context, left: Argument, right: Argument) -> tuple[Lanes, ir.Scalar]:
    """Two arguments whose lanes may differ in type. The second's type comes with them."""
    a, c = ((numeric(cx, *side), side[1]) for side in (left, right))
    size, lane = common_shape(cx, [a, c]), types.lane(a[0].type)
    type = lane if size is None else types.vector(lane, size)
    columns = [places.operands(cx, value, memory.width(cx, type)) for value, _ in (a, c)]
    rows: list[tuple[ir.Operand, ...]] = list(zip(*columns, strict=True))
    widens = isinstance(a[0], Number) and a[0].widens
    return Lanes(type, columns[0][0].type, rows, widens), columns[1][0].type


def _shift(cx: Context, name: str, left: Argument, right: Argument, node: Node) -> Value:
    """The count may be of any integer type. Past the width, every bit is shifted out."""
    lanes, counts = paired(cx, left, right)
    if not (lanes.scalar.is_int and counts.is_int):
        cx.doubt(node.error(f"a shift takes integers, not {lanes.scalar} and {counts}"))
        return lanes.map(lambda x, _: x)

    def shifted(value: ir.Operand, count: ir.Operand) -> ir.Operand:
        if counts.size > value.type.size:
            unsigned = cx.b.cast(count, ir.integer(counts.size, signed=False))
            count = compute(cx, "min", unsigned, ir.const(unsigned.type, 64))
        return compute(cx, name, value, cx.b.cast(count, value.type))

    return lanes.map(shifted)


def equal(cx: Context, a: Value, b: Value, node: Node) -> ir.Operand:
    """As a derived `PartialEq` has it."""
    cx.spend(node)
    a, b = places.plain(cx, a, node), places.plain(cx, b, node)
    if places.is_numeric(a) and places.is_numeric(b):
        return every(cx, [compute(cx, "eq", *r) for r in alike(cx, [(a, node), (b, node)]).rows])
    b = places.conform(cx, b, a.type, node)
    if isinstance(a, Text) and isinstance(b, Text):
        return ir.const(ir.BOOL, a.text == b.text)
    if isinstance(a, Enum) and isinstance(b, Enum):
        tests = [equal(cx, a.tag, b.tag, node)]
        for at in sorted(a.payloads.keys() & b.payloads.keys()):
            other = cx.b.op("ne", places.typed(cx, a.tag, ir.U32, node), at)
            tests.append(cx.b.op("or", other, equal(cx, a.payloads[at], b.payloads[at], node)))
        return every(cx, tests)
    sides = [places.target(cx, side, node).place for side in (a, b)]
    if not all(isinstance(side, (Compound, View)) for side in sides):
        raise node.error(f"`==` cannot be applied to {describe(a)}")
    left, right = (places.values_in(cx, side, node) for side in sides)
    if len(left) != len(right):
        return ir.FALSE
    if own := next((part for part in left if members(cx, part.type, "eq")), None):
        message = f"{describe(own)} has an `eq` of its own, which this comparison would not call"
        raise node.error(message, "compare the parts one by one")
    return every(cx, [equal(cx, *pair, node) for pair in zip(left, right, strict=True)])


def _ordered(cx: Context, symbol: str, a: Value, b: Value, node: Node) -> ir.Operand:
    """As a derived `PartialOrd` has it: the first parts that differ decide."""
    if members(cx, a.type, "partial_cmp"):
        message = f"{describe(a)} has a `partial_cmp` of its own, which `{symbol}` would not call"
        raise node.error(message, "compare the parts one by one")
    if isinstance(a, Enum) and isinstance(b, Enum):
        if any(places.items(cx, p, node) for p in (*a.payloads.values(), *b.payloads.values())):
            raise node.error(f"`{symbol}` cannot be applied to variants that have fields")
        a, b = (tuple_of(_discriminant(cx, side, node)) for side in (a, b))
    left, right = (places.values_in(cx, side, node) for side in (a, b))
    result: ir.Operand = ir.const(ir.BOOL, _ORDERS[symbol](len(left), len(right)))
    for x, y in reversed([*zip(left, right, strict=False)]):
        decided = places.typed(cx, binary(cx, symbol, (x, node), (y, node), node), ir.BOOL, node)
        result = cx.b.op("select", equal(cx, x, y, node), result, decided)
    return result


def every(cx: Context, conditions: Sequence[ir.Operand]) -> ir.Operand:
    result: ir.Operand = ir.TRUE
    for condition in conditions:
        result = cx.b.op("and", result, condition)
    return result


def cast(cx: Context, value: Value, type: Type, node: Node) -> Value:
    """`value as type`."""
    value, to = places.plain(cx, value, node), cx.inference.scalar(type)
    if is_bare(value) and not (value.wraps and 0 <= value.value < 1 << 32):
        return Number(ir.const(to, value.value), type)
    if isinstance(value, Enum):
        value = _discriminant(cx, value, node)
    return Number(cx.b.cast(cx.operand(places.scalar(cx, value, node)), to), type)


def _discriminant(cx: Context, value: Enum, node: Node) -> Value:
    item, tag = types.head(value.type), places.typed(cx, value.tag, ir.U32, node)
    assert isinstance(item, Item)
    result, shift = cx.b.cast(tag, ir.I64), 0
    for at, variant in enumerate(item.node.under("body")):
        if "value" in variant.fields:
            with within(cx, item, node):
                step = constant_of(cx, variant["value"]) - at - shift
            steps = ir.const(ir.I64, step), ir.const(ir.I64, 0)
            result = cx.b.op("add", result, cx.b.op("select", cx.b.op("ge", tag, at), *steps))
            shift += step
    return number(result)

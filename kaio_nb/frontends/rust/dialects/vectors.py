"""CubeCL's conversions and vectors."""

from __future__ import annotations

from functools import reduce

from kaio_nb import ir
from kaio_nb.frontends.rust import memory, operators, places, types
from kaio_nb.frontends.rust.calls import Builtin, Call
from kaio_nb.frontends.rust.context import Context
from kaio_nb.frontends.rust.dialects import maths, std
from kaio_nb.frontends.rust.operators import compute
from kaio_nb.frontends.rust.types import Type
from kaio_nb.frontends.rust.values import Compound, Enum, Number, Value, is_bare, number

_COMPARISONS = {
    "equal": "==", "not_equal": "!=", "less_than": "<", "greater_than": ">", "less_equal": "<=",
    "greater_equal": ">=", "and": "&", "vec_and": "&", "or": "|",
}  # fmt: skip


def _own_type(call: Call) -> Type:
    if call.owner is None:
        raise call.node.error(f"{call.name} needs a type", f"write `F::{call.name}`")
    return types.bare(call.type)


def cast(call: Call, value: Value, type: Type) -> Value:
    """A number is put in every lane. A vector stays one, even for a scalar `type`."""
    cx, node, lane = call.cx, call.args[0][1], types.lane(type)
    if places.is_vector(value) and types.resolve(size := types.arguments(value.type)[1]) != 1:
        own, type = type, types.vector(lane, size)
        if types.head(own) == "Vector" and not cx.inference.unify(own, type):
            if types.resolve(types.arguments(own)[1]) != 1:
                raise node.error(f"{types.show(value.type)} cannot be cast to {types.show(own)}")
        elif types.head(own) != "Vector" and cx.inference.size(size) == 1:
            type = own
    if not isinstance(value, Enum):
        operators.numeric(cx, value, node)
    given = value.parts if isinstance(value, Compound) else (value,)
    parts = tuple(operators.cast(cx, part, lane, node) for part in given)
    return Compound(type, parts) if types.head(type) == "Vector" else parts[0]


def _cast_from(call: Call) -> Value:
    call.expect(1)
    return cast(call, call.value(0), _own_type(call))


def _new(call: Call) -> Value:
    """`F::new` takes an f32, whatever F is."""
    call.expect(1)
    value, type = call.value(0), _own_type(call)
    if types.head(type) == "Vector":
        value = places.conform(call.cx, value, types.lane(type), call.args[0][1])
    elif types.is_open(value.type, "float"):
        value = number(call.typed(0, ir.F32))
    elif is_bare(value, int):
        value = number(call.typed(0, ir.I64))
    return cast(call, value, type)


def _from_int(call: Call) -> Value:
    call.expect(1)
    value = call.value(0)
    return cast(call, number(call.typed(0, ir.I64)) if is_bare(value) else value, _own_type(call))


def _empty(call: Call) -> Value:
    call.expect(0, 1)
    type = _own_type(call)
    if call.args and not call.cx.inference.unify(type, types.vector(types.ANY, call.count(0))):
        raise call.node.error(f"expected {types.show(type)}, found {call.count(0)} lanes")
    return maths.filled(call, lambda scalar: ir.const(scalar, 0))


def _fill(call: Call) -> Value:
    call.expect(2)
    type = call.value(0).type
    lane = places.conform(call.cx, call.value(1), types.lane(type), call.args[1][1])
    return Compound(type, (lane,))


def _reinterpret(call: Call) -> Value:
    call.expect(1)
    cx, type, lanes = call.cx, _own_type(call), operators.alike(call.cx, call.args)
    source, to = lanes.scalar, cx.inference.scalar(types.lane(type))
    total = source.size * len(lanes.rows)
    if types.head(type) == "Vector" and isinstance(types.lane(type), ir.Scalar):
        size = types.arguments(lanes.type)[1] if types.head(lanes.type) == "Vector" else 1
        if source.size == to.size or isinstance(types.resolve(size), int):
            size = size if source.size == to.size else max(1, total // to.size)
            cx.inference.unify(types.arguments(type)[1], size)
    if total != to.size * memory.width(cx, type) or ir.BOOL in (source, to):
        sides = f"{types.show(lanes.type)} and {types.show(type)}"
        cx.doubt(call.node.error(f"{sides} differ in size, so one cannot be read as the other"))
        return maths.filled(call, lambda scalar: ir.const(scalar, 0))
    return memory.assemble(type, _regrouped(cx, [row[0] for row in lanes.rows], to))


def _regrouped(cx: Context, lanes: list[ir.Operand], to: ir.Scalar) -> list[ir.Operand]:
    """The same bytes, little end first, as numbers of another size."""
    b, source = cx.b, lanes[0].type
    if source.size == to.size:
        return [x if source is to else b.op("bitcast", x, type=to) for x in lanes]
    own, word = (ir.integer(type.size, signed=False) for type in (source, to))
    bits, wide = _regrouped(cx, lanes, own), max(own, word, key=lambda type: type.size).widened
    bits = [b.cast(x, wide) for x in bits]
    if source.size > to.size:
        words = [b.op("shr", x, at) for x in bits for at in range(0, source.bits, to.bits)]
    else:
        count = to.size // source.size
        shifted = [b.op("shl", x, at % count * source.bits) for at, x in enumerate(bits)]
        groups = (shifted[at : at + count] for at in range(0, len(bits), count))
        words = [reduce(lambda x, y: b.op("or", x, y), group) for group in groups]
    return _regrouped(cx, [b.cast(x, word) for x in words], to)


def _total(cx: Context, lanes: operators.Lanes) -> Number:
    """The sum of each row's product."""
    terms = [reduce(lambda x, y: compute(cx, "mul", x, y), row) for row in lanes.rows]
    return Number(reduce(lambda x, y: compute(cx, "add", x, y), terms), types.lane(lanes.type))


def _summed(count: int) -> Builtin:
    def lower(call: Call) -> Value:
        call.expect(count)
        return _total(call.cx, call.alike(count))

    return lower


def _magnitude(call: Call) -> Value:
    call.expect(1)
    lanes = call.alike(1, "float")
    if len(lanes.rows) == 1:
        length = compute(call.cx, "abs", lanes.rows[0][0])
    else:
        squares = operators.Lanes(lanes.type, lanes.scalar, [row * 2 for row in lanes.rows])
        length = compute(call.cx, "sqrt", _total(call.cx, squares).operand)
    if call.name == "magnitude":
        return Number(length, types.lane(lanes.type))
    return lanes.map(lambda x: compute(call.cx, "div", x, length))


def _select(call: Call) -> Value:
    """The condition may have lanes too."""
    call.expect(3)
    cx, (a, b) = call.cx, (call.value(1), call.value(2))
    if not (places.is_numeric(a) and places.is_numeric(b)):
        return places.select(cx, call.typed(0, ir.BOOL), a, b, call.node)
    condition = operators.numeric(cx, *call.args[0]), call.args[0][1]
    size = operators.common_shape(cx, [condition, (a, call.node), (b, call.node)])
    lanes = operators.alike(cx, call.args[1:])
    type = lanes.type if size is None else types.vector(types.lane(lanes.type), size)
    count = memory.width(cx, type)
    tests = [
        places.typed(cx, x, ir.BOOL, condition[1]) for x in places.lanes(cx, condition[0], count)
    ]
    rows = (lanes.rows * count)[:count]
    return memory.assemble(
        type, [cx.b.op("select", c, *r) for c, r in zip(tests, rows, strict=True)]
    )


def _size(call: Call) -> Value:
    """`v.size()` and `x.vector_size()` count lanes, `F::size()` bytes, and `N::value()` is N."""
    call.expect(0, 1)
    cx, type = call.cx, types.bare(call.type)
    if call.name == "value":
        return std.size(cx, cx.inference.size(type))
    if types.head(type) in types.SLICES:
        type = types.arguments(type)[0]
    count = memory.width(cx, type)
    if not call.args and call.name.startswith(("size", "elem_size", "type_size")):
        count *= memory.layout(cx, type)[0].size * (8 if call.name.endswith("bits") else 1)
    return std.size(cx, count)


def _get(call: Call) -> Value:
    """An `InputScalar` is passed as the type that is first asked of it."""
    call.expect(1)
    call.cx.inference.unify(call.value(0).type, types.lane(call.unknown()))
    return cast(call, call.value(0), call.unknown())


_SIZES = ("size", "size_bits", "elem_size", "type_size", "vector_size", "line_size")
FUNCTIONS: dict[str, Builtin] = {
    **{f"number::{name}": maths.operator(symbol) for name, symbol in _COMPARISONS.items()},
    **{f"number::{name}": _size for name in _SIZES},
    **{f"slice::{name}": _size for name in ("vector_size", "line_size")},
    **{f"number::{name}": _reinterpret for name in ("reinterpret", "bitcast_from")},
    **{f"number::{name}": _magnitude for name in ("magnitude", "normalize")},
    **{f"Vector::{name}": _empty for name in ("empty", "zeroed")},
    "any::value": _size,
    "number::cast_from": _cast_from,
    "number::from_int": _from_int,
    "number::new": _new,
    "number::zero": maths.limit("ZERO"),
    "number::one": maths.limit("ONE"),
    "number::min_value": maths.limit("MIN"),
    "number::max_value": maths.limit("MAX"),
    "number::dot": _summed(2),
    "number::vector_sum": _summed(1),
    "number::get": _get,
    "Vector::broadcast": _new,
    "Vector::fill": _fill,
    "select": _select,
    "select_many": _select,
}

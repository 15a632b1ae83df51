"""Tuples, and the comparisons and choices that take any value."""

from __future__ import annotations

from functools import reduce

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.python import arithmetic, arrays, limits
from kaio_nb.frontends.python.bindings import Mixed, meet
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import convert, join, kind_of, not_a_number
from kaio_nb.frontends.python.values import (
    NONE,
    ONE,
    TRUTH,
    ZERO,
    Array,
    Complex,
    DType,
    Literal,
    Number,
    Series,
    Slice,
    String,
    Tuple,
    Value,
    describe,
    index_const,
    known,
    known_int,
)

_LONGEST_SELECT = 4


def limit(cx: Emitter, length: int) -> None:
    if length > limits.TUPLE_ITEMS:
        raise cx.error(f"a tuple has at most {limits.TUPLE_ITEMS:,} items", "use an array")


def iterations(series: Series) -> range | None:
    """The indices of a series, if they are known at compile time."""
    bounds = [b.value for b in (series.start, series.stop, series.step) if isinstance(b, ir.Const)]
    return range(*map(int, bounds)) if len(bounds) == 3 else None


def series_of(cx: Emitter, value: Value) -> Series:
    if isinstance(value, Series):
        return value
    if isinstance(value, Tuple):

        def nth(index: ir.Operand) -> Value:
            return item(cx, value, arrays.Index(Number(index, plain=True)))

        return Series(ZERO, index_const(len(value.items)), ONE, nth, unrolled=True)
    if isinstance(value, Array) and value.ndim:

        def row(index: ir.Operand) -> Value:
            return arrays.subscript(cx, value, [arrays.Index(Number(index, plain=True))])

        return Series(ZERO, arrays.extent(cx, value, 0), ONE, row)
    is_number = isinstance(value, (Literal, Number))
    raise cx.error(
        f"expected a range, a tuple or an array, and got {describe(value)}",
        "to count, write `range(...)`" if is_number else "",
    )


def unpack(cx: Emitter, value: Value, count: int | None = None) -> list[Value]:
    """The items of a tuple, or of a series or array whose length is known or is `count`."""
    if isinstance(value, Tuple):
        return list(value.items)
    if not isinstance(value, (Series, Array)):
        raise cx.error(f"{describe(value)} cannot be unpacked")
    series = series_of(cx, value)
    indices = iterations(series)
    if indices is None and isinstance(value, Array) and count is not None:
        text = (f"cannot unpack {value.name} into {count}: it has ", ir.Field(series.stop))
        cx.check("out-of-bounds", cx.fold("eq", series.stop, index_const(count)), text)
        indices = range(count)
    if indices is None:
        raise cx.error(
            f"the length of {describe(value)} is not known at compile time",
            "write a `for` loop over its elements",
        )
    limit(cx, len(indices[: limits.TUPLE_ITEMS + 1]))
    return [series.item(ir.const(series.start.type, index)) for index in indices]


def item(cx: Emitter, items: Tuple, index: arrays.Index) -> Value:
    count = len(items.items)
    if isinstance(cut := index.value, Slice):
        given = (cut.start, cut.stop, cut.step)
        ends = [known_int(end) if end else None for end in given]
        if ends.count(None) != given.count(None) or ends[2] == 0:
            raise cx.error("a slice of a tuple needs integers known at compile time")
        return Tuple(items.items[slice(*ends)])
    position = arrays.position(cx, index.value, lambda: index_const(count))
    if isinstance(position, ir.Const) and 0 <= position.value < count:
        return items.items[int(position.value)]
    if not count or isinstance(index.value, Literal):
        number = known(index.value)
        raise cx.error(
            f"{index.text if number is None else number} is not an index of {describe(items)}",
            arrays.NO_WRAP if isinstance(number, int) and -count <= number < 0 else "",
        )
    if isinstance(mixed := meet(cx, items.items).form, Mixed):
        raise cx.error(
            f"this index is not known at compile time, and the item is {mixed.what}",
            "loop with `for item in the_tuple`, or with `unroll(range(...))`",
        )
    text = ("index ", ir.Field(position), f" is out of bounds for {describe(items)}")
    cx.check("out-of-bounds", arrays.within(cx, position, index_const(count)), text)
    if count > _LONGEST_SELECT and all(isinstance(known(x), (int, float)) for x in items.items):
        return _look_up(cx, items, position)
    result = items.items[-1]
    for number, candidate in enumerate(items.items[:-1]):
        result = select(cx, cx.fold("eq", position, index_const(number)), candidate, result)
    return result


def _look_up(cx: Emitter, items: Tuple, position: ir.Operand) -> Value:
    """Read a tuple of constants from a table in constant memory."""
    kind = reduce(lambda a, b: join(cx, a, b), (kind_of(cx, x) for x in items.items))
    numbers = [known(convert(cx, x, kind)) for x in items.items]
    data = np.array(numbers, kind.type.numpy).tobytes()
    table = arrays.declare(cx, "table", "const", kind._replace(plain=False), (len(numbers),), data)
    element = arrays.Element(cx, table, [arrays.Index(Number(position))])
    return Number(element.apply(cx.load), kind.plain)


def select(cx: Emitter, condition: ir.Operand, a: Value, b: Value) -> Value:
    """One of two values of the same form, both of which are already worked out."""
    if isinstance(a, Tuple) and isinstance(b, Tuple):
        pairs = zip(a.items, b.items, strict=True)
        return Tuple(tuple(select(cx, condition, x, y) for x, y in pairs), a.fields)
    if isinstance(a, Array) and isinstance(b, Array):
        first, after = (ir.const(ir.I32, number) for number in (0, len(a.views)))
        later = cx.fold("add", b.which or first, after)
        which = cx.select(condition, a.which or first, later)
        name = a.name if a.name == b.name else f"{a.name} or {b.name}"
        return Array(name, a.element, a.views + b.views, which, a.grain)
    if not isinstance(a, (Literal, Number, Complex)):
        return a
    kind = join(cx, kind_of(cx, a), kind_of(cx, b))
    x, y = convert(cx, a, kind), convert(cx, b, kind)
    if isinstance(x, Complex) and isinstance(y, Complex):
        real, imag = cx.select(condition, x.real, y.real), cx.select(condition, x.imag, y.imag)
        return Complex(real, imag, kind.plain)
    assert isinstance(x, Number) and isinstance(y, Number)
    if y.operand is condition:
        return Number(cx.fold("and", condition, x.operand))
    if x.operand is condition:
        return Number(cx.fold("or", condition, y.operand))
    return Number(cx.select(condition, x.operand, y.operand), kind.plain)


def binary(cx: Emitter, name: str, left: Value, right: Value) -> Tuple:
    if isinstance(left, Tuple) and isinstance(right, Tuple) and name == "add":
        limit(cx, len(left.items) + len(right.items))
        return Tuple(left.items + right.items)
    items, other = (left, right) if isinstance(left, Tuple) else (right, left)
    if isinstance(items, Tuple) and name == "mul" and (count := known_int(other)) is not None:
        limit(cx, max(1, len(items.items)) * count)
        return Tuple(items.items * max(0, count))
    raise not_a_number(cx, items)


def compare(cx: Emitter, name: str, a: Value, b: Value) -> ir.Operand:
    numeric = (Literal, Number, Complex)
    if isinstance(a, Tuple) and isinstance(b, Tuple):
        return _compare_tuples(cx, name, a, b)
    if name in ("eq", "ne"):
        if isinstance(a, DType) and isinstance(b, DType):
            same = a.kind._replace(plain=False) == b.kind._replace(plain=False)
            return ir.const(ir.BOOL, same == (name == "eq"))
        if isinstance(a, String) and isinstance(b, String) and None not in (a.constant, b.constant):
            return ir.const(ir.BOOL, (a.constant == b.constant) == (name == "eq"))
        if NONE in (a, b) or not any(isinstance(x, (*numeric, Array, String)) for x in (a, b)):
            return ir.const(ir.BOOL, (a == b) == (name == "eq"))
    return arithmetic.compare(cx, name, a, b)


def _compare_tuples(cx: Emitter, name: str, a: Tuple, b: Tuple) -> ir.Operand:
    result = cx.fold(name, index_const(len(a.items)), index_const(len(b.items)))
    for x, y in reversed(list(zip(a.items, b.items, strict=False))):
        if name in ("eq", "ne"):
            result = cx.fold("and" if name == "eq" else "or", compare(cx, name, x, y), result)
        else:
            result = cx.select(compare(cx, "eq", x, y), result, compare(cx, name, x, y))
    return result


def contains(cx: Emitter, items: Value, value: Value) -> ir.Operand:
    if isinstance(items, Series) and items.step == ONE and not kind_of(cx, value).type.is_float:
        first, stop = items.item(items.start), items.item(items.stop)
        if isinstance(first, Number):
            return cx.fold("and", compare(cx, "ge", value, first), compare(cx, "lt", value, stop))
    result: ir.Operand = ir.FALSE
    for candidate in unpack(cx, items):
        result = cx.fold("or", result, compare(cx, "eq", value, candidate))
    return result


def identical(cx: Emitter, a: Value, b: Value) -> ir.Operand:
    if NONE not in (a, b) and any(
        isinstance(x, (Array, Complex))
        or (isinstance(x, (Literal, Number)) and kind_of(cx, x) != TRUTH)
        for x in (a, b)
    ):
        raise cx.error("in a kernel, `is` is for None, True, False and types", "compare with `==`")
    return compare(cx, "eq", a, b)

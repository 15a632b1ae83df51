"""Loads and stores of up to 16 bytes of neighbouring elements at once, and packed arithmetic."""

from __future__ import annotations

from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.python import arrays
from kaio_nb.frontends.python.builtins.table import family, function
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import kind_of, operand
from kaio_nb.frontends.python.values import (
    NONE,
    ONE,
    ZERO,
    Array,
    Literal,
    Number,
    Tuple,
    Value,
    describe,
    index_const,
    known_int,
)

WIDEST = 16  # bytes


@function("load_vector")
def _load_vector(cx: Emitter, array: Value, index: Value, count: Value = NONE) -> Value:
    array = _array(cx, "load_vector", array)
    length = WIDEST // array.element.type.size if count is NONE else known_int(count)
    if length is None:
        raise cx.error(
            "the count of `load_vector` must be an integer that is known at compile time",
            "use a number or a notebook constant, or mark the parameter as in `n: const`",
        )
    return Tuple(tuple(Number(cx.load(part)) for part in _accesses(cx, array, index, length)))


@function("store_vector")
def _store_vector(cx: Emitter, array: Value, index: Value, values: Value) -> Value:
    array = _array(cx, "store_vector", array)
    if array.views[0].buffer.space == "const":
        raise cx.error(f"`{array.name}` is a constant array, so it cannot be written")
    numbers = [operand(cx, item, array.element.type) for item in items_of(cx, values)]
    for part, number in zip(_accesses(cx, array, index, len(numbers)), numbers, strict=True):
        cx.store(part, number)
    return NONE


def items_of(cx: Emitter, values: Value) -> list[Value]:
    """The items of a tuple, or the elements of a short array whose length is a constant."""
    if isinstance(values, Tuple):
        return list(values.items)
    if isinstance(values, Array) and values.ndim == 1:
        length = arrays.extent(cx, values, 0)
        if isinstance(length, ir.Const) and length.value <= WIDEST:
            places = ([arrays.Index(Literal(k))] for k in range(int(length.value)))
            return [arrays.Element(cx, values, place).load() for place in places]
    raise cx.error(
        f"expected a tuple or a local array of up to {WIDEST} numbers, and got {describe(values)}"
    )


def _array(cx: Emitter, name: str, array: Value) -> Array:
    if not isinstance(array, Array) or not array.ndim:
        raise cx.error(
            f"`{name}` takes an array and then an index, and this is {describe(array)}",
            f"write `{name}(a, i, ...)`, and not `{name}(a[i], ...)`",
        )
    arrays.require_aligned_numbers(cx, array, f"`{name}`")
    if array.element.complex or array.element.type is ir.BOOL:
        raise cx.error(f"`{name}` takes integers or floats, and this is {describe(array)}")
    if len(array.views) > 1:
        raise cx.error(
            f"`{array.name}` may be one of several arrays here, and `{name}` needs to know which",
            "call it once in each branch",
        )
    return array


def _accesses(cx: Emitter, array: Array, index: Value, count: int) -> list[ir.Access]:
    """Check the whole vector, and give an access for each of its elements."""
    type, (view,) = array.element.type, array.views
    counts = [1 << n for n in range(5) if type.size << n <= WIDEST]
    if count not in counts:
        allowed = f"{', '.join(map(str, counts[:-1]))} or {counts[-1]}"
        raise cx.error(f"a vector of {type} has {allowed} elements, and this one has {count}")
    element = arrays.Element(cx, array, arrays.indices_of(index, cx.argument_texts(1)))
    first = element.access(view)
    if count == 1:
        return [first]
    if view.strides[-1] != ONE:
        raise cx.error(
            f"the last axis of `{array.name}` is not contiguous, so it has no vectors",
            "pass np.ascontiguousarray of it, or use single elements",
        )
    _check(cx, array.name, first, count)
    *outer, last = (replace(axis, checked=False) for axis in first.axes)
    in_memory = view.buffer.space in ("global", "shared") and not view.buffer.tiled
    return [
        replace(
            first,
            axes=(*outer, replace(last, index=cx.plus(last.index, index_const(k)))),
            part=(k, count) if in_memory else first.part,
        )
        for k in range(count)
    ]


def _check(cx: Emitter, name: str, first: ir.Access, count: int) -> None:
    if not cx.settings.checked:
        return
    stop = cx.plus(first.axes[-1].index, index_const(count))
    inside, offset = cx.fold("le", stop, first.axes[-1].extent), first.offset
    for axis in first.axes:
        inside = cx.fold("and", inside, arrays.within(cx, axis.index, axis.extent))
        offset = cx.plus(offset, cx.times(axis.index, axis.stride))
    # A message has room for the indices and extents of 7 axes.
    shown = first.axes[-7:]
    indices = [part for axis in shown for part in (", ", ir.Field(axis.index))][1:]
    extents = [part for axis in shown for part in (", ", ir.Field(axis.extent))][1:]
    vector = (f"{name}[", *indices, ":", ir.Field(stop), "]")
    shape = (f"{name} has shape (", *extents, ",)" if len(shown) == 1 else ")")
    hint = "all of a vector must be inside; take the last few elements one at a time"
    cx.check("out-of-bounds", inside, (*vector, " is out of bounds: ", *shape), hint)
    aligned = cx.fold("eq", cx.fold("and", offset, index_const(count - 1)), ZERO)
    place = (" is misaligned: it starts ", ir.Field(offset), " elements into its array")
    hint = f"a vector of {count} must start at a multiple of {count}, counting over all the rows"
    cx.check("misaligned", aligned, (*vector, *place), hint)


@family(**{name: f"packed_{name}" for name in ("add", "sub", "mul")})
def _binary(name: str, cx: Emitter, a: Value, b: Value) -> Value:
    return _packed(cx, name, a, b)


@function("packed_fma")
def _fma(cx: Emitter, a: Value, b: Value, c: Value) -> Value:
    return _packed(cx, "fma", a, b, c)


def _packed(cx: Emitter, name: str, *args: Value) -> Value:
    """A single number stands for as many copies as the tuples beside it have items."""
    lists = [items_of(cx, arg) if isinstance(arg, (Tuple, Array)) else None for arg in args]
    lengths = sorted({len(items) for items in lists if items is not None})
    if len(lengths) != 1 or lengths[0] % 2 or not lengths[0]:
        found = " and ".join(map(str, lengths)) or "none"
        raise cx.error(
            f"`packed_{name}` takes tuples of one even length, and their lengths here are {found}",
            "`load_vector(a, i, 2)` gives such a tuple",
        )
    columns = [items or [arg] * lengths[0] for items, arg in zip(lists, args, strict=True)]
    kinds = {kind_of(cx, item) for items in columns for item in items}
    typed = sorted(str(kind) for kind in kinds if not kind.plain)
    if typed not in (["f16"], ["bf16"]):
        raise cx.error(
            f"`packed_{name}` takes f16 or bf16 numbers of one type, and these are "
            f"{' and '.join(typed) or 'plain numbers'}",
            "convert them first, as in `f16(x)`",
        )
    half, results = ir.SCALARS[typed[0]], []
    for first in range(0, lengths[0], 2):
        pairs = [[operand(cx, item, half) for item in c[first : first + 2]] for c in columns]
        word = cx.op(f"{name}_{half}x2", *(cx.op("pack_halves", *pair) for pair in pairs))
        for bits in (word, cx.op("shr", word, 16)):
            results.append(Number(cx.op("bitcast", cx.cast(bits, ir.U16), type=half)))
    return Tuple(tuple(results))

"""Indexing: elements become accesses, and rows and slices become views."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

from kaio_nb import ir
from kaio_nb.frontends import records
from kaio_nb.frontends.python import limits
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import convert, integer, kind_of, not_a_number
from kaio_nb.frontends.python.values import (
    NONE,
    ONE,
    TRUTH,
    ZERO,
    Array,
    Complex,
    Kind,
    Literal,
    Number,
    Object,
    Slice,
    Tuple,
    Value,
    View,
    describe,
    index_const,
    known_int,
)

NO_WRAP = "indices do not wrap: only a written literal such as `a[-1]` counts from the end"
ELLIPSIS = Object(..., "...")
_WHOLE = Slice(None, None, None)
_MOST_HELD = 64


class Index(NamedTuple):
    """One subscript, and how the user wrote it."""

    value: Value
    text: str = ""


def dense(buffer: ir.Buffer, element: Kind, shape: Sequence[int]) -> Array:
    """The whole of a C-contiguous buffer."""
    width = element.size // element.type.size
    strides = [math.prod(shape[axis + 1 :]) * width for axis in range(len(shape))]
    view = View(buffer, ZERO, tuple(map(index_const, shape)), tuple(map(index_const, strides)))
    return Array(buffer.name, element, (view,))


def declare(
    cx: Emitter,
    name: str,
    space: ir.Space,
    element: Kind,
    shape: tuple[int, ...],
    data: bytes = b"",
) -> Array:
    """A new array. A declaration gives the same one each time the same calls reach it."""
    key = data or (cx.calls, cx.span.line, cx.span.start), space, element, shape
    scalars = (*shape, 2) if element.complex else shape
    fields = None
    if element.record is not None:
        scalars = (math.prod(shape) * element.size // element.type.size,)
        fields = records.source_type(element.record, shape)
    buffer = ir.Buffer(
        name, space, element.type, scalars, data=data, span=cx.span, source_type=fields
    )
    buffer = cx.settings.buffers.setdefault(key, buffer)
    cx.declared[buffer] = None
    total = sum(other.nbytes for other in cx.declared if other.space == space)
    limit, hint = {
        "shared": (limits.SHARED_BYTES, "use a smaller tile, or a narrower type"),
        "local": (limits.LOCAL_BYTES, "pass a scratch array, with a row for each thread"),
        "const": (limits.CONST_BYTES, "pass the table as an array parameter"),
    }[space]
    if total > limit:
        raise cx.error(
            f"the kernel needs {total:,} bytes of {space} memory, and the limit is {limit:,}", hint
        )
    return dense(buffer, element, shape)


def _is_view(cx: Emitter, which: ir.Operand, number: int) -> ir.Operand:
    return cx.fold("eq", which, ir.const(ir.I32, number))


def extent(cx: Emitter, array: Array, axis: int) -> ir.Operand:
    """Along one axis of whichever view the array is."""
    result = array.views[-1].shape[axis]
    if array.which is not None:
        for number, view in enumerate(array.views[:-1]):
            if view.shape[axis] != result:
                result = cx.select(_is_view(cx, array.which, number), view.shape[axis], result)
    return result


def shape(cx: Emitter, array: Array) -> list[ir.Operand]:
    return [extent(cx, array, axis) for axis in range(array.ndim)]


def size(cx: Emitter, extents: Sequence[ir.Operand]) -> ir.Operand:
    total: ir.Operand = ONE
    for length in extents:
        total = cx.times(total, length)
    return total


def is_element(array: Array, indices: Sequence[Index]) -> bool:
    return len(indices) == array.ndim and not any(map(is_range, indices))


def is_range(index: Index) -> bool:
    return isinstance(index.value, (Slice, Object))


def wrong_count(cx: Emitter, array: Array, count: int) -> Exception:
    wanted = ", ".join("ijklmnop"[: array.ndim]) or "()"
    return cx.error(
        f"`{array.name}` has {array.ndim} dimension{'s' * (array.ndim != 1)}, "
        f"and is given {count} {'index' if count == 1 else 'indices'}",
        f"an element is `{array.name}[{wanted}]`",
    )


def position(cx: Emitter, value: Value, length: Callable[[], ir.Operand]) -> ir.Operand:
    """An index as i64. A written negative literal counts from the end, and for numba any does."""
    if isinstance(value, Array):
        raise cx.error(
            f"an index must be an integer, and this is {describe(value)}",
            f"take one element of it, as in `{value.name}[i]`",
        )
    index = integer(cx, value, "an index")
    if isinstance(value, Literal) and value.written and value.value.real < 0:
        return cx.plus(length(), index)
    if cx.numba and kind_of(cx, value).type.is_signed:
        if isinstance(index, ir.Const) and index.value >= 0:
            return index
        return cx.fold("wrap_index", index, length())
    return index


class Element:
    """One element of an array, with its indices worked out once for any number of accesses."""

    def __init__(self, cx: Emitter, array: Array, indices: Sequence[Index]) -> None:
        if not is_element(array, indices):
            raise wrong_count(cx, array, sum(not is_range(index) for index in indices))
        if array.element.record is not None:
            raise not_a_number(cx, array)
        self.cx, self.array, self.span = cx, array, cx.span
        self.indices = [
            (position(cx, index.value, lambda axis=axis: extent(cx, array, axis)), index.text)  # type: ignore[misc]
            for axis, index in enumerate(indices)
        ]

    def load(self) -> Number | Complex:
        real = self.apply(self._load)
        if self.array.element.complex:
            return Complex(real, self.apply(self._load, part=1))
        return Number(real)

    def _pieces(self, access: ir.Access) -> list[tuple[int, ir.Access]]:
        """The aligned accesses that make up a misaligned one, each with its lowest bit."""
        grain, plus = self.array.grain, self.cx.plus
        piece = replace(access, type=ir.integer(grain, signed=False))
        return [
            (8 * grain * n, replace(piece, offset=plus(access.offset, index_const(n))))
            for n in range(access.type.size // grain)
        ]

    def _load(self, access: ir.Access) -> ir.Operand:
        cx, type = self.cx, access.type
        if not self.array.grain:
            return cx.load(access)
        bits: ir.Operand = ir.const(ir.U64 if type.size == 8 else ir.U32, 0)
        for shift, piece in self._pieces(access):
            bits = cx.op("or", bits, cx.op("shl", cx.cast(cx.load(piece), bits.type), shift))
        bits = cx.cast(bits, ir.integer(type.size, signed=False))
        return cx.op("bitcast", bits, type=type) if type.is_float else cx.cast(bits, type)

    def _store(self, value: ir.Operand, access: ir.Access) -> None:
        cx, type = self.cx, access.type
        if not self.array.grain:
            cx.store(access, value)
            return
        if type.is_float:
            value = cx.op("bitcast", value, type=ir.integer(type.size, signed=False))
        bits = cx.cast(value, ir.U64 if type.size == 8 else ir.U32)
        for shift, piece in self._pieces(access):
            cx.store(piece, cx.cast(cx.op("shr", bits, shift), piece.type))

    def store(self, value: Value) -> None:
        cx = self.cx
        self.require_writable()
        converted = convert(cx, value, self.array.element)
        scalars = (
            (converted.real, converted.imag)
            if isinstance(converted, Complex)
            else (converted.operand,)
        )
        for part, scalar in enumerate(scalars):
            self._branch(partial(self._store, scalar), part)

    def require_writable(self) -> None:
        if any(view.buffer.space == "const" for view in self.array.views):
            raise self.cx.error(
                f"`{self.array.name}` is a constant array, so it cannot be written",
                "pass it to the kernel as a parameter",
            )

    def apply(self, action: Callable[[ir.Access], ir.Operand], part: int = 0) -> ir.Operand:
        """The result of an access that gives one."""
        cx, views = self.cx, self.array.views
        if len(views) == 1:
            outer, cx.span = cx.span, self.span
            result = action(self.access(views[0], part))
            cx.span = outer
            return result
        slot = ir.Slot(self.array.element.type)
        self._branch(lambda access: cx.write(slot, action(access)), part)
        return cx.read(slot)

    def _branch(self, action: Callable[[ir.Access], None], part: int) -> None:
        cx, array = self.cx, self.array
        outer, cx.span = cx.span, self.span
        with cx.nested() as rest:
            action(self.access(array.views[-1], part))
        if array.which is not None:
            for number in reversed(range(len(array.views) - 1)):
                with cx.nested() as then:
                    action(self.access(array.views[number], part))
                otherwise = tuple(rest)
                with cx.nested() as rest:
                    condition = _is_view(cx, array.which, number)
                    cx.emit(ir.If(condition, tuple(then), otherwise, cx.span))
        cx.splice(rest)
        cx.span = outer

    def access(self, view: View, part: int = 0) -> ir.Access:
        cx, type = self.cx, self.array.element.type
        axes = tuple(
            ir.Axis(index, length, stride, cx.settings.checked, text)
            for (index, text), length, stride in zip(
                self.indices, view.shape, view.strides, strict=True
            )
        )
        unit = self.array.unit
        offset = cx.plus(view.offset, index_const(part * type.size // unit))
        return ir.Access(view.buffer, type, unit, offset, axes, self.array.name)


def require_aligned_numbers(cx: Emitter, array: Array, user: str) -> None:
    """For what takes an element in one access."""
    if array.element.record is not None:
        raise not_a_number(cx, array)
    if array.grain:
        raise cx.error(
            f"`{array.name}` may be misaligned, so {user} cannot use it",
            "make a record's dtype with `align=True`, or pass an array of this type",
        )


def subscript(cx: Emitter, array: Array, indices: Sequence[Index]) -> Value:
    if is_element(array, indices) and array.element.record is None:
        return Element(cx, array, indices).load()
    return subarray(cx, array, indices)


def subarray(cx: Emitter, array: Array, indices: Sequence[Index]) -> Array:
    """A row or slice. Its integer indices are checked now, as no access will show them."""
    if not indices:
        return array
    values = [index.value for index in indices]
    if ELLIPSIS in values:
        place = values.index(ELLIPSIS)
        values[place : place + 1] = [_WHOLE] * (array.ndim - len(values) + 1)
    if len(values) > array.ndim:
        raise wrong_count(cx, array, len(values))
    if NONE in values:
        raise cx.error("a kernel cannot add an axis with None")
    extents = shape(cx, array)
    starts: list[ir.Operand] = []
    kept: list[tuple[int, ir.Operand | None, ir.Operand]] = []
    shown: list[str | ir.Field] = []
    inside: ir.Operand = ir.TRUE
    for axis, length in enumerate(extents):
        value = values[axis] if axis < len(values) else _WHOLE
        if isinstance(value, Slice):
            start, count, step = _cut(cx, array.name, value, length)
            kept.append((axis, None if count is length else count, step))
        else:
            start = position(cx, value, lambda length=length: length)  # type: ignore[misc]
            inside = cx.fold("and", inside, within(cx, start, length))
        starts.append(start)
        if axis < len(values):
            shown += [", ", ":" if isinstance(value, Slice) else ir.Field(start)]
    sizes = [part for length in extents for part in (", ", ir.Field(length))]
    text = (f"{array.name}[", *shown[1:], f"] is out of bounds: {array.name} has shape (")
    cx.check("out-of-bounds", inside, (*text, *sizes[1:], ",)" if array.ndim == 1 else ")"))

    def narrowed(view: View) -> View:
        offset = view.offset
        for start, stride in zip(starts, view.strides, strict=True):
            offset = cx.plus(offset, cx.times(start, stride))
        lengths = tuple(count or view.shape[axis] for axis, count, _ in kept)
        strides = tuple(cx.times(view.strides[axis], step) for axis, _, step in kept)
        return View(view.buffer, offset, lengths, strides)

    name = f"{array.name}[{', '.join(index.text or 'i' for index in indices)}]"
    return replace(array, name=name, views=tuple(map(narrowed, array.views)))


def within(cx: Emitter, index: ir.Operand, length: ir.Operand) -> ir.Operand:
    return cx.fold("and", cx.fold("ge", index, ZERO), cx.fold("lt", index, length))


def _cut(
    cx: Emitter, name: str, cut: Slice, length: ir.Operand
) -> tuple[ir.Operand, ir.Operand, ir.Operand]:
    """The start, count and step of a slice, whose ends are clamped as in Python."""
    step = ONE if cut.step is None else integer(cx, cut.step, "a slice's step")
    if step == ZERO:
        raise cx.error("a slice's step cannot be 0")
    backward = isinstance(step, ir.Const) and step.value < 0
    if not backward:
        message = ("a computed step of a slice must be positive, and this is ", ir.Field(step))
        cx.check("assertion", cx.fold("gt", step, ZERO), message)
    low = index_const(-1) if backward else ZERO
    high = cx.plus(length, low)

    def end(value: Value | None, default: ir.Operand) -> ir.Operand:
        if value is None:
            return default
        index = position(cx, value, lambda: length)
        if isinstance(value, Literal) and value.written:
            return cx.fold("max", index, low)
        if cx.numba and kind_of(cx, value).type.is_signed:
            return cx.fold("min", cx.fold("max", index, low), high)
        message = (f"a slice of {name} is out of bounds: one end is ", ir.Field(index))
        cx.check("out-of-bounds", cx.fold("ge", index, ZERO), message, NO_WRAP)
        return cx.fold("min", index, high)

    start = end(cut.start, high if backward else low)
    stop = end(cut.stop, low if backward else high)
    if stop is length and start == ZERO and step == ONE:
        return start, length, step
    if step == ONE:
        return start, cx.fold("max", cx.minus(stop, start), ZERO), step
    count = cx.fold("neg", cx.fold("floordiv", cx.minus(start, stop), step))
    return start, cx.fold("max", count, ZERO), step


def fill(cx: Emitter, array: Array, value: Value) -> None:
    """`a[:] = value`, for a number, a tuple, or an array of the same shape."""
    if isinstance(value, Tuple) and array.ndim == 1:
        length = extent(cx, array, 0)
        text: ir.Text = (f"cannot copy {len(value.items)} elements into ", ir.Field(length))
        cx.check("out-of-bounds", cx.fold("eq", length, index_const(len(value.items))), text)
        for number, item in enumerate(value.items):
            Element(cx, array, [Index(Literal(number))]).store(item)
        return
    if not isinstance(value, Array):
        kind_of(cx, value)
    elif _may_overlap(array, value) and (places := _few_places(cx, value)):
        _require_same_shape(cx, array, value)
        items = [Element(cx, value, place).load() for place in places]
        for place, item in zip(places, items, strict=True):
            Element(cx, array, place).store(item)
        return
    else:
        require_copyable(cx, array, value)
    map_elements(cx, array, [value], lambda item: item)


def _few_places(cx: Emitter, array: Array) -> list[list[Index]]:
    """The indices of every element, if they are few enough to be all read before any is written."""
    lengths = [int(n.value) for n in shape(cx, array) if isinstance(n, ir.Const)]
    if len(lengths) < array.ndim or math.prod(lengths) > _MOST_HELD:
        return []
    return [[Index(Literal(n)) for n in place] for place in product(*map(range, lengths))]


def require_copyable(cx: Emitter, array: Array, source: Array) -> None:
    _require_same_shape(cx, array, source)
    if _may_overlap(array, source):
        raise cx.error(
            f"`{array.name}` and `{source.name}` may overlap", "copy the elements in a loop"
        )


def _require_same_shape(cx: Emitter, array: Array, source: Array) -> None:
    if source.ndim != array.ndim:
        raise cx.error(f"cannot copy {describe(source)} into {describe(array)}")
    for own, other in zip(shape(cx, array), shape(cx, source), strict=True):
        text = ("cannot copy ", ir.Field(other), " elements into ", ir.Field(own))
        cx.check("out-of-bounds", cx.fold("eq", own, other), text)


def map_elements(
    cx: Emitter, array: Array, sources: Sequence[Value], compute: Callable[..., Value]
) -> None:
    """Set each element from those of the `sources`, which have the array's last axes."""

    def loop(indices: list[Index]) -> None:
        if len(indices) == array.ndim:
            items = (
                Element(cx, x, indices[array.ndim - x.ndim :]).load() if isinstance(x, Array) else x
                for x in sources
            )
            result = compute(*items)
            Element(cx, array, indices).store(result)
            return
        index, stop = ir.Temp(ir.I64), extent(cx, array, len(indices))
        with cx.nested() as body:
            loop([*indices, Index(Number(index, plain=True))])
        cx.emit(ir.For(ir.Label(), index, ZERO, stop, ONE, tuple(body), cx.span, direction=1))

    loop([])


def _may_overlap(first: Array, second: Array) -> bool:
    pairs = ((a.buffer, b.buffer) for a in first.views for b in second.views)
    return any(a is b or (a.space == b.space == "global" and a.group == b.group) for a, b in pairs)


def constant_shape(cx: Emitter, extents: Sequence[Value], what: str) -> tuple[int, ...]:
    result = []
    for value in extents:
        if kind_of(cx, value) == TRUTH:
            raise cx.error(f"the shape of {what} must be integers")
        integer(cx, value, "a size")
        if (length := known_int(value)) is None:
            raise cx.error(
                f"the shape of {what} must be known at compile time",
                "use a number or a notebook constant, or mark the parameter as in `n: const`",
            )
        if length < 1:
            raise cx.error(f"each size of {what} must be at least 1, and this is {length}")
        result.append(length)
    if len(result) > ir.MAX_RANK:
        raise cx.error(f"an array has at most {ir.MAX_RANK} dimensions")
    return tuple(result)


def indices_of(value: Value, texts: Sequence[str]) -> list[Index]:
    """A tuple stands for its items."""
    values = value.items if isinstance(value, Tuple) else (value,)
    if len(texts) != len(values):
        texts = [f"{texts[0]}[{n}]" if len(texts) == 1 else "" for n in range(len(values))]
    return list(map(Index, values, texts))

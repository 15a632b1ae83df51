"""Fragments, shared tiles, and the products and copies that work on them.

A fragment is a local array: one lane's share of a matrix, laid out as `ir.intrinsics` says.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from kaio_nb import ir
from kaio_nb.frontends.python import arrays, limits
from kaio_nb.frontends.python.builtins.collectives import vote
from kaio_nb.frontends.python.builtins.memory import element_type
from kaio_nb.frontends.python.builtins.table import family, function
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import integer
from kaio_nb.frontends.python.values import (
    NONE,
    ZERO,
    Array,
    Kind,
    Literal,
    Number,
    String,
    Tuple,
    Value,
    View,
    describe,
    index_const,
    known_int,
)
from kaio_nb.ir.intrinsics import LANES, depth_of, run_of

_SUMS = {ir.F16: ir.F32, ir.BF16: ir.F32, ir.F32: ir.F32, ir.F64: ir.F64, ir.I8: ir.I32}
_MOST_VALUES = 256  # in one lane's share
_ROW_ORDER = String(("C",))
_NOUGHT = Literal(0)


class _Fragment(NamedTuple):
    """`view` is in row order, so it is that of the transpose if the user's is `by_columns`."""

    name: str
    type: ir.Scalar
    view: View
    rows: int
    columns: int
    by_columns: bool

    @property
    def shape(self) -> tuple[int, int]:
        return (self.columns, self.rows) if self.by_columns else (self.rows, self.columns)

    def accesses(self) -> Iterator[ir.Access]:
        view = self.view
        for place in product(range(self.rows // 8), range(self.columns // 4)):
            parts = zip(map(index_const, place), view.shape, view.strides, strict=True)
            axes = tuple(ir.Axis(*part, checked=False) for part in parts)
            yield ir.Access(view.buffer, self.type, self.type.size, view.offset, axes, self.name)

    def read(self, cx: Emitter) -> list[ir.Operand]:
        return [cx.load(access) for access in self.accesses()]

    def write(self, cx: Emitter, values: Sequence[ir.Operand]) -> None:
        for access, value in zip(self.accesses(), values, strict=True):
            cx.store(access, cx.cast(value, self.type))


def _transposed(view: View) -> View:
    shape, strides = ((*part[:-2], part[-1], part[-2]) for part in (view.shape, view.strides))
    return replace(view, shape=shape, strides=strides)


def _constants(operands: Sequence[ir.Operand]) -> list[int]:
    """0 stands for one that is not known."""
    return [int(x.value) if isinstance(x, ir.Const) else 0 for x in operands]


def _fragment(cx: Emitter, value: Value) -> _Fragment:
    if isinstance(value, Array) and value.ndim == 2 and value.which is None:
        view, type = value.views[0], value.element.type
        by_columns = _constants(view.strides)[1] != 1
        view = _transposed(view) if by_columns else view
        rows, columns = _constants(view.shape)
        whole = rows and columns and not columns % run_of(type) and not value.element.complex
        if view.buffer.space == "local" and whole and _constants(view.strides)[1] == 1:
            return _Fragment(value.name, type, view, 8 * rows, 4 * columns, by_columns)
    raise cx.error(
        f"expected one fragment, and got {describe(value)}",
        "make it with `fragment((16, 16), f16)`, and fill it with `load_fragment`",
    )


def _matrix(cx: Emitter, value: Value) -> Array:
    if not isinstance(value, Array) or value.ndim != 2 or value.element.complex:
        raise cx.error(f"expected a 2-D array, and got {describe(value)}")
    arrays.require_aligned_numbers(cx, value, "a matrix operation")
    if any(view.buffer.space not in ("global", "shared") for view in value.views):
        raise cx.error(f"`{value.name}` must be a parameter or a shared array")
    return value


def _tile(cx: Emitter, value: Value, transposable: bool = True) -> View:
    """One whole tile of a `shared_tile`."""
    if isinstance(value, Array) and value.ndim == 2 and value.which is None:
        view = value.views[0]
        if view.buffer.tiled and view.buffer.shape:
            rows, columns = view.buffer.shape[-2:]
            for stored in (view, _transposed(view))[: 1 + transposable]:
                if _constants(stored.shape + stored.strides) == [rows, columns, columns, 1]:
                    return view
    raise cx.error(
        f"expected one whole tile, and got {describe(value)}",
        "make it with `shared_tile((64, 64), f16)`, or take `tiles[stage]` of a stack of them",
    )


def _window(view: View, row: ir.Operand = ZERO, col: ir.Operand = ZERO) -> list[ir.Operand]:
    return [view.offset, *view.shape, *view.strides, row, col]


def _each_view(cx: Emitter, array: Array) -> Iterator[View]:
    """What the caller emits for a view runs where the array is that one."""
    if array.which is None:
        yield array.views[0]
        return
    for number, view in enumerate(array.views):
        with cx.when(cx.fold("eq", array.which, ir.const(ir.I32, number))):
            yield view


def _require_whole_warp(cx: Emitter, name: str) -> None:
    if cx.settings.checked:
        present = cx.op("popcount", vote("ballot", cx, Literal(True)).operand)
        whole = cx.op("eq", cx.op("and", present, LANES - 1), 0)
        text = (f"`{name}` needs all 32 lanes of the warp, and has ", ir.Field(present))
        hint = "use a block of a multiple of 32 threads, and branch only by whole warps"
        cx.check("assertion", whole, text, hint)


def _stack_shape(cx: Emitter, shape: Value, what: str) -> tuple[int, ...]:
    if not isinstance(shape, Tuple) or len(shape.items) < 2:
        raise cx.error(f"the shape of {what} ends with its rows and columns", "write `(16, 16)`")
    return arrays.constant_shape(cx, shape.items, what)


def _real_type(cx: Emitter, dtype: Value) -> Kind:
    element = element_type(cx, dtype)
    if element.complex or element.type is ir.BOOL:
        raise cx.error(f"there are no tiles or fragments of {element}")
    return element


@function("fragment")
def _make_fragment(cx: Emitter, shape: Value, dtype: Value, order: Value = _ROW_ORDER) -> Value:
    element, (*stack, rows, columns) = _real_type(cx, dtype), _stack_shape(cx, shape, "a fragment")
    if not isinstance(order, String) or order.constant not in ("C", "F"):
        raise cx.error('the order of a fragment is "C" or "F"')
    steps = 8, 4 * run_of(element.type)
    by_columns = order.constant == "F"
    down, across = steps[::-1] if by_columns else steps
    if rows % down or columns % across or rows * columns > LANES * _MOST_VALUES:
        raise cx.error(
            f"a fragment of {element} cannot be {rows} by {columns}",
            f"its rows come in {down}s and its columns in {across}s, up to "
            f"{LANES * _MOST_VALUES:,} elements",
        )
    rows, columns = (columns, rows) if by_columns else (rows, columns)
    array = arrays.declare(cx, "", "local", element, (*stack, rows // 8, columns // 4))
    view, type = array.views[0], element.type
    for index in range(view.buffer.nbytes // type.size):
        cx.store(ir.Access(view.buffer, type, type.size, index_const(index), ()), ir.const(type, 0))
    return replace(array, views=(_transposed(view),)) if by_columns else array


@function("shared_tile")
def _make_tile(cx: Emitter, shape: Value, dtype: Value) -> Value:
    element, extents = _real_type(cx, dtype), _stack_shape(cx, shape, "a tile")
    if extents[-2] % 8 or extents[-1] * element.type.size % 16:
        raise cx.error(
            f"a tile of {element} cannot be {extents[-2]} by {extents[-1]}",
            f"its rows come in 8s and its columns in {16 // element.type.size}s",
        )
    buffer = ir.Buffer("", "shared", element.type, extents, span=cx.span, tiled=True)
    if buffer.nbytes > limits.TILE_BYTES:
        raise cx.error(
            f"the tiles take {buffer.nbytes:,} bytes, and the limit is {limits.TILE_BYTES:,}"
        )
    key = (cx.calls, cx.span.line, cx.span.start), "tile", element, extents
    return arrays.dense(cx.settings.buffers.setdefault(key, buffer), element, extents)


@function("fragment_position")
def _position(cx: Emitter, fragment: Value, i: Value, j: Value) -> Value:
    own = _fragment(cx, fragment)
    run = index_const(run_of(own.type))
    down, across = (integer(cx, x, "an index") for x in ((j, i) if own.by_columns else (i, j)))
    lane = cx.op("and", cx.cast(cx.op("lane_id"), ir.I64), LANES - 1)
    row = cx.plus(cx.times(down, index_const(8)), cx.op("shr", lane, 2))
    within = cx.fold("and", across, cx.minus(run, index_const(1)))
    first = cx.plus(cx.times(cx.minus(across, within), index_const(4)), within)
    col = cx.plus(cx.times(cx.op("and", lane, 3), run), first)
    place = (col, row) if own.by_columns else (row, col)
    return Tuple(tuple(Number(x, plain=True) for x in place))


def _windows(
    cx: Emitter, own: _Fragment, value: Value, row: Value, col: Value
) -> Iterator[tuple[ir.Buffer, list[ir.Operand]]]:
    """The part of an array that a fragment covers, as seen in the fragment's row order."""
    array, start = _matrix(cx, value), [integer(cx, x, "an index") for x in (row, col)]
    for view in _each_view(cx, array):
        if view.buffer.tiled:
            _check_inside(cx, array, view, start, own.shape)
        seen = _window(_transposed(view), *start[::-1]) if own.by_columns else _window(view, *start)
        yield view.buffer, seen


def _check_inside(
    cx: Emitter, array: Array, view: View, start: Sequence[ir.Operand], shape: tuple[int, int]
) -> None:
    what = (f"a fragment of shape {shape} at [", ir.Field(start[0]), ", ", ir.Field(start[1]), "] ")
    for index, length, extent, stride in zip(start, shape, view.shape, view.strides, strict=True):
        inside = arrays.within(cx, index, cx.minus(extent, index_const(length - 1)))
        sizes = ir.Field(view.shape[0]), ", ", ir.Field(view.shape[1]), ")"
        text = (*what, f"is out of bounds: {array.name} has shape (", *sizes)
        cx.check("out-of-bounds", inside, text)
        if _constants([stride]) == [1]:
            step = 16 // array.element.type.size
            aligned = cx.fold("eq", cx.fold("and", index, index_const(step - 1)), ZERO)
            hint = f"along a tile's rows, a fragment starts at a multiple of {step}"
            cx.check("misaligned", aligned, (*what, f"of {array.name} is misaligned"), hint)


@function("load_fragment")
def _load(cx: Emitter, fragment: Value, array: Value, row: Value, col: Value) -> Value:
    own = _fragment(cx, fragment)
    options = own.rows, own.columns, run_of(own.type)
    _require_whole_warp(cx, "load_fragment")
    for buffer, window in _windows(cx, own, array, row, col):
        dests = tuple(ir.Temp(buffer.dtype) for _ in range(own.rows * own.columns // LANES))
        cx.emit(ir.Intrinsic(dests, "load_fragment", tuple(window), cx.span, options, (buffer,)))
        own.write(cx, dests)
    return NONE


@function("store_fragment")
def _store(cx: Emitter, fragment: Value, array: Value, row: Value, col: Value) -> Value:
    own = _fragment(cx, fragment)
    options = own.rows, own.columns, run_of(own.type)
    _require_whole_warp(cx, "store_fragment")
    for buffer, window in _windows(cx, own, array, row, col):
        args = (*window, *(cx.cast(value, buffer.dtype) for value in own.read(cx)))
        cx.emit(ir.Intrinsic((), "store_fragment", args, cx.span, options, writes=(buffer,)))
    return NONE


def _check_product(
    cx: Emitter, total: _Fragment, types: tuple[ir.Scalar, ir.Scalar], *shapes: Sequence[int]
) -> None:
    (m, k), (depth, n), type = *shapes, types[0]
    if type is not types[1] or _SUMS.get(type) is not total.type:
        raise cx.error(
            f"there is no product of {type} and {types[1]} that adds to {total.type}",
            "both factors are f16, bf16 or f32 with an f32 sum, f64 with f64, or i8 with i32",
        )
    if k != depth or (m, n) != total.shape:
        raise cx.error(f"cannot add a product of {(m, k)} and {(depth, n)} to {total.shape}")
    if m % 16 or k % depth_of(type):
        raise cx.error(
            f"the first factor cannot be {m} by {k}",
            f"for {type}, its rows come in 16s and its columns in {depth_of(type)}s",
        )


def _require_order(cx: Emitter, own: _Fragment, by_columns: bool) -> None:
    if own.by_columns != by_columns:
        raise cx.error(
            f"`{own.name}` is in the wrong order for its place in the product",
            'only the second factor is made with `order="F"`, or is the `.T` of another fragment',
        )


@function("mma")
def _mma(cx: Emitter, total: Value, a: Value, b: Value) -> Value:
    parts = sums, left, right = [_fragment(cx, value) for value in (total, a, b)]
    for part, by_columns in zip(parts, (False, False, True), strict=True):
        _require_order(cx, part, by_columns)
    _check_product(cx, sums, (left.type, right.type), left.shape, right.shape)
    _require_whole_warp(cx, "mma")
    args = tuple(value for part in parts for value in part.read(cx))
    dests = tuple(ir.Temp(sums.type) for _ in sums.accesses())
    cx.emit(ir.Intrinsic(dests, "mma", args, cx.span, (*sums.shape, left.columns)))
    sums.write(cx, dests)
    return NONE


@function("mma_async")
def _mma_async(cx: Emitter, total: Value, a: Value, b: Value) -> Value:
    sums, right = _fragment(cx, total), _tile(cx, b)
    _require_order(cx, sums, by_columns=False)
    reads: tuple[ir.Buffer, ...] = (right.buffer,)
    if isinstance(a, Array) and a.views[0].buffer.space == "local":
        own = _fragment(cx, a)
        _require_order(cx, own, by_columns=False)
        type, shape, left = own.type, own.shape, own.read(cx)
    else:
        tile = _tile(cx, a)
        rows, depth = _constants(tile.shape)
        type, shape, left = tile.buffer.dtype, (16, depth), _window(tile)
        reads += (tile.buffer,)
        threads = cx.block_threads()
        text = (
            f"a tile of {rows} rows needs a block of {2 * rows} threads, not ",
            ir.Field(threads),
        )
        cx.check("assertion", cx.op("eq", threads, 2 * rows), text, "each warp takes 16 rows")
    if type not in (ir.F16, ir.BF16) or sums.rows != 16:
        raise cx.error(
            "`mma_async` multiplies f16 or bf16, into a fragment of 16 rows",
            "`load_fragment` and `mma` take other types and shapes",
        )
    _check_product(cx, sums, (type, right.buffer.dtype), shape, _constants(right.shape))
    _require_whole_warp(cx, "mma_async")
    args = (*sums.read(cx), *_window(_transposed(right)), *left)
    dests = tuple(ir.Temp(sums.type) for _ in sums.accesses())
    cx.emit(ir.Intrinsic(dests, "mma_async", args, cx.span, (sums.columns, shape[1]), reads))
    sums.write(cx, dests)
    return NONE


@function("copy_async")
def _copy(cx: Emitter, tile: Value, array: Value, row: Value, col: Value) -> Value:
    to, source = _tile(cx, tile, transposable=False), _matrix(cx, array)
    if any(view.buffer.space != "global" for view in source.views):
        raise cx.error(f"`copy_async` copies from a parameter, and `{source.name}` is shared")
    if source.element.type is not to.buffer.dtype:
        raise cx.error(
            f"`copy_async` cannot convert {source.element} to {to.buffer.dtype}",
            f"make the tile of `{source.name}.dtype`",
        )
    start = [integer(cx, x, "an index") for x in (row, col)]
    for view in _each_view(cx, source):
        args = (*_window(view, *start), to.offset)
        cx.emit(ir.Intrinsic((), "copy_async", args, cx.span, (), (view.buffer,), (to.buffer,)))
    return NONE


@family("copy_wait", "mma_wait")
def _wait(name: str, cx: Emitter, pending: Value = _NOUGHT) -> Value:
    count = known_int(pending)
    if count is None or not 0 <= count <= limits.PENDING:
        raise cx.error(f"`{name}` takes a number from 0 to {limits.PENDING}, known at compile time")
    cx.emit(ir.Intrinsic((), name, (), cx.span, (count,)))
    if name == "copy_wait":
        cx.emit(ir.Barrier("block", cx.span))
    return NONE

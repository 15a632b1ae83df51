"""The same memory seen another way: the fields of records, another type, or another shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.python import arrays
from kaio_nb.frontends.python.arrays import Index
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.values import (
    ONE,
    ZERO,
    Array,
    Kind,
    String,
    Tuple,
    Value,
    View,
    describe,
    element_kind,
    index_const,
    known_int,
)


def field_names(value: Value) -> tuple[str, ...]:
    record = value.element.record if isinstance(value, Array) else None
    return () if record is None else record.names or ()


def field(cx: Emitter, records: Array, name: str) -> Array:
    """One field of each record. The axes of a nested array come last."""
    dtype, offset = _layout(records, name)
    element = element_kind(dtype.base)
    if element is None or not dtype.base.isnative:
        raise cx.error(f"the field `{name}` is of type {dtype.base}, which kernels do not have")
    return _part(cx, records, f"{records.name}.{name}", element, offset, dtype.shape)


def _layout(records: Array, name: str) -> tuple[np.dtype[Any], int]:
    record = records.element.record
    assert record is not None and record.fields
    return record[name], record.fields[name][1]


def _part(
    cx: Emitter, array: Array, name: str, element: Kind, offset: int, shape: Sequence[int] = ()
) -> Array:
    """What lies `offset` bytes into each element."""
    if array.ndim + len(shape) > ir.MAX_RANK:
        raise cx.error(f"an array has at most {ir.MAX_RANK} dimensions")
    unit = math.gcd(array.unit, offset, element.type.size)
    scale = index_const(array.unit // unit)
    steps = [math.prod(shape[axis + 1 :]) * element.size // unit for axis in range(len(shape))]
    views = tuple(
        View(
            view.buffer,
            cx.plus(cx.times(view.offset, scale), index_const(offset // unit)),
            (*view.shape, *map(index_const, shape)),
            (*(cx.times(stride, scale) for stride in view.strides), *map(index_const, steps)),
        )
        for view in array.views
    )
    return Array(name, element, views, array.which, unit % element.type.size)


def complex_part(cx: Emitter, array: Array, name: str) -> Array:
    type = array.element.type
    return _part(cx, array, f"{array.name}.{name}", Kind(type), type.size * (name == "imag"))


def through_fields(cx: Emitter, array: Array, indices: list[Index]) -> tuple[Array, list[Index]]:
    """Apply the indices up to the last that picks a field, by its name or by its number."""
    names = field_names(array)
    for at, index in enumerate(indices if names else ()):
        key = index.value
        if isinstance(key, String) or (at == array.ndim and not arrays.is_range(index)):
            keys: dict[object, str] = {k: n for at, n in enumerate(names) for k in (at, n)}
            name = keys.get(key.constant if isinstance(key, String) else known_int(key))
            if name is None:
                raise no_field(cx, array, index.text)
            chosen = field(cx, arrays.subarray(cx, array, indices[:at]), name)
            return through_fields(cx, chosen, indices[at + 1 :])
    return array, indices


def no_field(cx: Emitter, records: Array, name: str) -> Exception:
    hint = f"its fields are {', '.join(field_names(records))}; name one at compile time"
    return cx.error(f"`{records.name}` has no field {name}", hint)


def _store_records(cx: Emitter, target: Array, source: Value) -> None:
    """Field by field, so that the bytes between them are never read."""
    names = field_names(target)
    if isinstance(source, Tuple) and len(source.items) == len(names):
        for name, item in zip(names, source.items, strict=True):
            store(cx, field(cx, target, name), item)
        return
    if not isinstance(source, Array) or source.element.record != target.element.record:
        raise cx.error(
            f"cannot store {describe(source)} in {describe(target)}",
            "assign a record of the same type, or one field at a time",
        )
    if source.ndim:
        arrays.require_copyable(cx, target, source)
    _copy(cx, target, source)


def _copy(cx: Emitter, target: Array, source: Array) -> None:
    for name in field_names(target):
        dtype, offset = _layout(target, name)
        element, shape = element_kind(dtype.base), dtype.shape
        if element is None:  # such as text, which a kernel can only pass on
            element, shape = Kind(ir.U8), (dtype.itemsize,)
        own, other = (
            _part(cx, side, f"{side.name}.{name}", element, offset, shape)
            for side in (target, source)
        )
        if element.record is None:
            arrays.map_elements(cx, own, [other], lambda item: item)
        else:
            _copy(cx, own, other)


def store(cx: Emitter, target: Array, value: Value) -> None:
    """`target[...] = value`."""
    if field_names(target):
        _store_records(cx, target, value)
    else:
        arrays.fill(cx, target, value)


def _only_view(cx: Emitter, array: Array, action: str) -> View:
    if len(array.views) > 1:
        raise cx.error(
            f"`{array.name}` may be one of several arrays here, so it cannot be {action}",
            "do that first, and then choose between the results",
        )
    return array.views[0]


def _require_dense(cx: Emitter, array: Array, axes: int, action: str) -> None:
    """Check that the last `axes` leave no gaps, and are in C order."""
    view = _only_view(cx, array, action)
    step: ir.Operand = index_const(array.element.size // array.unit)
    holds: ir.Operand = ir.TRUE
    for length, stride in list(zip(view.shape, view.strides, strict=True))[::-1][:axes]:
        if stride != step:
            fits = cx.fold("or", cx.fold("eq", stride, step), cx.fold("le", length, ONE))
            holds = cx.fold("and", holds, fits)
        step = cx.times(step, length)
    if holds != ir.TRUE:
        holds = cx.fold("or", holds, cx.fold("eq", step, ZERO))
    text = (f"{array.name} is not C-contiguous, so it cannot be {action} without a copy",)
    cx.check("assertion", holds, text, "pass np.ascontiguousarray of it")


def reshaped(cx: Emitter, array: Array, shape: Sequence[ir.Operand]) -> Array:
    """One extent may be the constant -1, for whatever the others leave."""
    if len(shape) > ir.MAX_RANK:
        raise cx.error(f"an array has at most {ir.MAX_RANK} dimensions")
    _require_dense(cx, array, array.ndim, "reshaped")
    view, rest = array.views[0], index_const(-1)
    size = arrays.size(cx, view.shape)
    if list(shape).count(rest) > 1:
        raise cx.error("only one size of a shape can be -1")
    lengths = list(shape)
    if rest in shape:
        others = arrays.size(cx, [length for length in shape if length != rest])
        missing = size if others == ONE else cx.fold("floordiv", size, cx.fold("max", others, ONE))
        lengths[shape.index(rest)] = missing
    if lengths != [size]:
        holds = cx.fold("eq", arrays.size(cx, lengths), size)
        for length in lengths:
            holds = cx.fold("and", holds, cx.fold("ge", length, ZERO))
        shown = [part for length in shape for part in (", ", ir.Field(length))][1:]
        text = (f"cannot reshape {array.name} of ", ir.Field(size), " elements to (", *shown, ")")
        cx.check("out-of-bounds", holds, text)
    step = index_const(array.element.size // array.unit)
    strides = (arrays.size(cx, [step, *lengths[axis + 1 :]]) for axis in range(len(lengths)))
    return replace(array, views=(replace(view, shape=tuple(lengths), strides=tuple(strides)),))


def retyped(cx: Emitter, array: Array, element: Kind) -> Array:
    """As numpy's `view`: where the sizes differ, the last axis takes up the difference."""
    result = _part(cx, array, array.name, element, 0)
    if element.size == array.element.size:
        return result
    if not array.ndim:
        raise cx.error(f"{describe(array)} can be viewed only as a type of the same size")
    _require_dense(cx, array, 1, f"viewed as {element}")
    (view,), size = result.views, index_const(element.size)
    nbytes = cx.times(view.shape[-1], index_const(array.element.size))
    text = (f"{array.name} has ", ir.Field(nbytes), f" bytes in a row, which is no whole {element}")
    cx.check("assertion", cx.fold("eq", cx.fold("mod", nbytes, size), ZERO), text)
    shape = (*view.shape[:-1], cx.fold("floordiv", nbytes, size))
    if result.grain and view.buffer.space == "shared" and array.ndim == 1:
        # Shared memory starts aligned, so its elements can be whole ones, which atomics need.
        pieces = index_const(element.type.size // result.grain)
        aligned = cx.fold("eq", cx.fold("mod", view.offset, pieces), ZERO)
        cx.check("misaligned", aligned, (f"{array.name} does not start at a whole {element}",))
        view = replace(view, offset=cx.fold("floordiv", view.offset, pieces))
        result = replace(result, grain=0)
    strides = (*view.strides[:-1], index_const(element.size // result.unit))
    return replace(result, views=(replace(view, shape=shape, strides=strides),))

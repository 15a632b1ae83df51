"""Shared, local and constant arrays, and atomic operations."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.python import arrays, limits
from kaio_nb.frontends.python.builtins.table import family, function
from kaio_nb.frontends.python.builtins.vocabulary import TYPES
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import cast, kind_of, operand
from kaio_nb.frontends.python.values import (
    NONE,
    ZERO,
    Array,
    DType,
    Kind,
    Literal,
    Number,
    String,
    Tuple,
    Value,
    View,
    describe,
    element_kind,
    index_const,
    known_int,
)


def element_type(cx: Emitter, dtype: Value) -> Kind:
    kind = array_element(cx, dtype)
    if kind.record is not None:
        raise cx.error(f"expected a type of number, and got {describe(dtype)}")
    return kind


def array_element(cx: Emitter, dtype: Value) -> Kind:
    if isinstance(dtype, DType):
        return dtype.kind._replace(plain=False)
    if isinstance(dtype, String):
        for name in (f"np.{dtype.constant}", str(dtype.constant)):
            if name in TYPES:
                return TYPES[name]._replace(plain=False)
    raise cx.error(f"expected a type, and got {describe(dtype)}", "write one such as `f32`")


@family(shared="shared cuda.shared.array", local="local cuda.local.array")
def _allocate(
    space: ir.Space, cx: Emitter, shape: Value, dtype: Value, alignment: Value = NONE
) -> Array:
    if isinstance(shape, DType):
        raise cx.error("the shape comes before the type", f"write `{space}(256, {shape.kind})`")
    element = array_element(cx, dtype)
    extents = shape.items if isinstance(shape, Tuple) else (shape,)
    if space == "shared" and len(extents) == 1 and known_int(extents[0]) == 0:
        buffer = ir.Buffer("", "shared", element.type, span=cx.span)
        buffer = cx.settings.buffers.setdefault("dynamic", buffer)
        size = element.size
        name, by = ("quot", size) if size & size - 1 else ("shr", size.bit_length() - 1)
        length = cx.cast(cx.op(name, cx.op("shared_bytes"), by), ir.I64)
        view = View(buffer, ZERO, (length,), (index_const(size // element.type.size),))
        return Array("shared", element, (view,))
    return arrays.declare(
        cx, "", space, element, arrays.constant_shape(cx, extents, f"a {space} array")
    )


def constant_array(cx: Emitter, array: np.ndarray[Any, Any], name: str) -> Array:
    """A copy of a host array, made when the kernel is compiled."""
    kind = element_kind(array.dtype)
    if kind is None or array.nbytes > limits.CONST_BYTES or array.ndim > ir.MAX_RANK:
        raise cx.error(
            f"`{name}` cannot be a constant array: that takes up to {limits.CONST_BYTES:,} bytes "
            f"of numbers, and it has {array.nbytes:,} of {array.dtype.name}",
            "pass it to the kernel as a parameter",
        )
    if not array.size:  # a buffer cannot be empty, so this is none of one element
        table = arrays.declare(cx, name, "const", kind, (1,), bytes(kind.size))
        return arrays.dense(table.views[0].buffer, kind, array.shape)
    data = array.astype(array.dtype.name if kind.record is None else array.dtype).tobytes()
    return arrays.declare(cx, name, "const", kind, array.shape, data)


def atomic_element(cx: Emitter, name: str, array: Value, index: Value) -> arrays.Element:
    """The element that an atomic operation works on, if it can."""
    if not isinstance(array, Array):
        raise cx.error(
            f"an atomic operation takes an array and an index, and this is {describe(array)}",
            f"write `atomic_{name}(array, index, ...)`, not `array[index]`",
        )
    arrays.require_aligned_numbers(cx, array, "an atomic operation")
    types = ir.OPERATIONS[f"atomic_{'add' if name == 'sub' else name}"].types
    if array.element.type not in types or array.element.complex:
        allowed = ", ".join(t.name for t in ir.SCALARS.values() if t in types)
        raise cx.error(
            f"there is no atomic {name} on {array.element}, the type of `{array.name}`",
            f"it works on arrays of {allowed}",
        )
    if any(view.buffer.space == "local" for view in array.views):
        raise cx.error(
            f"`{array.name}` is a local array, which has no atomic operations",
            "no other thread can see it, so a plain assignment will do",
        )
    element = arrays.Element(cx, array, arrays.indices_of(index, cx.argument_texts(1)))
    element.require_writable()
    return element


@family(**{n: f"atomic_{n} cuda.atomic.{n}" for n in ("add", "sub", "xor", "exch")})
@family(**{n: f"atomic_{n} cuda.atomic.nan{n}" for n in ("min", "max")})
@family(**{n: f"atomic_{n} cuda.atomic.{n}_" for n in ("and", "or")})
def _atomic(name: str, cx: Emitter, array: Value, index: Value, value: Value) -> Value:
    element = atomic_element(cx, name, array, index)
    type = element.array.element.type
    if name == "add" and isinstance(value, Literal) and not kind_of(cx, value).type.is_float:
        # Adding -1 is how an unsigned counter goes down.
        value = cast(cx, value, Kind(type)) if -type.max <= value.value.real < 0 else value
    amount = operand(cx, value, type)
    if name == "sub":
        wide = cx.cast(amount, ir.F32) if type.is_narrow else amount
        name, amount = "add", cx.cast(cx.fold("neg", wide), type)
    return Number(element.apply(lambda access: cx.atomic(f"atomic_{name}", access, amount)))


@family(**{n: f"cuda.atomic.{n}" for n in ("min", "max")})
def _atomic_extreme(name: str, cx: Emitter, ary: Value, idx: Value, val: Value) -> Value:
    """numba's `min` and `max` keep a NaN that is in the array. `nanmin` and `nanmax` replace it."""
    element = atomic_element(cx, name, ary, idx)
    type = element.array.element.type
    update = partial(cx.atomic, f"atomic_{name}", keeps_nan=type.is_float)
    amount = operand(cx, val, type)
    return Number(element.apply(lambda access: update(access, amount)))


@function("atomic_cas cuda.atomic.cas")
def compare_and_swap(
    cx: Emitter, array: Value, index: Value, expected: Value, value: Value
) -> Value:
    element = atomic_element(cx, "cas", array, index)
    old, new = (operand(cx, x, element.array.element.type) for x in (expected, value))
    return Number(element.apply(lambda access: cx.atomic("atomic_cas", access, old, new)))

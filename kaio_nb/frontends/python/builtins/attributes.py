"""Attributes and methods of arrays, numbers, tuples and types."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kaio_nb.frontends.python import arrays, views
from kaio_nb.frontends.python.builtins.memory import array_element
from kaio_nb.frontends.python.builtins.table import FUNCTIONS, function
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import integer, kind_of, parts
from kaio_nb.frontends.python.values import (
    NONE,
    Array,
    Builtin,
    Complex,
    DType,
    Literal,
    Number,
    Object,
    Tuple,
    Value,
    describe,
    index_const,
)
from kaio_nb.support.errors import CompileError


def attribute(cx: Emitter, owner: Value, name: str) -> Value | None:
    if isinstance(owner, Array):
        return _of_array(cx, owner, name)
    if isinstance(owner, Tuple) and name in owner.fields:
        return owner.items[owner.fields.index(name)]
    if isinstance(owner, DType):
        kind = owner.kind
        if name == "itemsize":
            return Literal(kind.size)
        return owner if name == "type" else None
    if isinstance(owner, (Literal, Number, Complex)):
        if name in ("real", "imag"):
            return parts(cx, owner)[name == "imag"]
        if name == "dtype":
            return DType(kind_of(cx, owner)._replace(plain=False))
        if f".{name}" in FUNCTIONS:
            return Builtin(f".{name}", owner)
    return None


def _of_array(cx: Emitter, array: Array, name: str) -> Value | None:
    element, fields = array.element, views.field_names(array)
    if name in fields and not array.ndim:
        return arrays.subscript(cx, views.field(cx, array, name), [])
    match name:
        case "shape":
            return Tuple(tuple(Number(x, plain=True) for x in arrays.shape(cx, array)))
        case "size":
            return Number(arrays.size(cx, arrays.shape(cx, array)), plain=True)
        case "ndim":
            return Literal(array.ndim)
        case "dtype":
            return DType(element)
        case "itemsize":
            return Literal(element.size)
        case "nbytes":
            lengths = [*arrays.shape(cx, array), index_const(element.size)]
            return Number(arrays.size(cx, lengths), plain=True)
        case "strides":
            steps = (replace(view, shape=view.strides) for view in array.views)
            strides = arrays.shape(cx, replace(array, views=tuple(steps)))
            unit = index_const(array.unit)
            return Tuple(tuple(Number(cx.times(x, unit), plain=True) for x in strides))
        case "flat":
            return _ravel(cx, array)
        case "T":
            return _transpose(cx, array)
        case "real" | "imag" if element.complex:
            return views.complex_part(cx, array, name)
    if name in fields:
        return views.field(cx, array, name)
    return Builtin(f".array.{name}", array) if f".array.{name}" in FUNCTIONS else None


@function(".array.transpose")
def _transpose(cx: Emitter, array: Array) -> Array:
    turned = (replace(v, shape=v.shape[::-1], strides=v.strides[::-1]) for v in array.views)
    return replace(array, name=f"{array.name}.T", views=tuple(turned))


@function(".array.reshape")
def _reshape(cx: Emitter, array: Array, shape: Value, *others: Value) -> Array:
    extents = shape.items if isinstance(shape, Tuple) and not others else (shape, *others)
    return views.reshaped(cx, array, [integer(cx, length, "a size") for length in extents])


@function(".array.ravel")
def _ravel(cx: Emitter, array: Array) -> Array:
    return array if array.ndim == 1 else views.reshaped(cx, array, [index_const(-1)])


@function(".array.view")
def _view(cx: Emitter, array: Array, dtype: Value) -> Array:
    return views.retyped(cx, array, array_element(cx, dtype))


@function(".array.fill")
def _fill(cx: Emitter, array: Array, value: Value) -> Value:
    views.store(cx, array, value)
    return NONE


def host_advice(value: Value) -> str:
    """What to do about a notebook object that a kernel cannot use."""
    if isinstance(value, Object) and isinstance(value.value, list):
        return f"`{value.name}` is a list: make it a tuple, or pass an array as a parameter"
    if isinstance(value, Object) and isinstance(
        getattr(value.value, "shape", None), tuple | np.ndarray
    ):
        return f"`{value.name}` is an array outside the kernel: add it to the kernel's parameters"
    return ""


def lacking(cx: Emitter, owner: Value, name: str) -> CompileError:
    hint = ""
    if fields := views.field_names(owner):
        hint = f"its fields are {', '.join(fields)}"
    elif isinstance(owner, Array) and name == "flatten":
        hint = f"that would make a copy: write `{owner.name}.ravel()`"
    elif isinstance(owner, Array) and name in ("sum", "mean", "min", "max", "dot"):
        hint = "a thread works on one element at a time: write a `for` loop over the elements"
    elif isinstance(owner, Array):
        hint = "in a kernel, an array has `.shape`, `.size`, `.ndim`, `.dtype`, `.T` and `.reshape`"
    elif name == "astype":
        hint = "convert a number as in `f32(x)`"
    return cx.error(f"{describe(owner)} has no attribute `{name}`", hint)

"""numpy's ufuncs on whole arrays, as in `np.sin(x, out)`. The calling thread does every element."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.python import arrays
from kaio_nb.frontends.python.builtins import table
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import cast, kind_of
from kaio_nb.frontends.python.values import ONE, ZERO, Array, Builtin, Kind, Value, describe


def has_output(callee: Builtin, args: list[Value], keywords: dict[str, Value]) -> bool:
    package, _, name = callee.name.partition(".")
    ufunc = vars(np).get(name) if package == "np" else None
    if not isinstance(ufunc, np.ufunc) or ufunc.nout != 1:
        return False
    return keywords.keys() <= {"out"} and len(args) + len(keywords) == ufunc.nargs


def call(cx: Emitter, callee: Builtin, args: list[Value], keywords: dict[str, Value]) -> Array:
    *inputs, out = *args, *keywords.values()
    if not isinstance(out, Array):
        raise cx.error(f"the output of `{callee.name}` must be an array, not {describe(out)}")
    sources = [_broadcast(cx, x, out) if isinstance(x, Array) else x for x in inputs]
    arrays.map_elements(cx, out, sources, partial(_element, cx, callee))
    return out


def _element(cx: Emitter, callee: Builtin, *items: Value) -> Value:
    """As in numpy, integers wrap in the inputs' type, whatever the output could hold."""
    result = table.call(cx, callee, list(items), {})
    types = [kind_of(cx, item).type for item in items]
    if not all(type.is_int for type in (*types, kind_of(cx, result).type)):
        return result
    own = ir.from_numpy(np.result_type(*(type.numpy for type in types)))
    return cast(cx, result, Kind(own)) if own and own.is_int else result


def _broadcast(cx: Emitter, source: Array, out: Array) -> Array:
    if source.ndim > out.ndim:
        raise cx.error(f"cannot broadcast {describe(source)} to {describe(out)}")
    wanted = tuple(arrays.shape(cx, out)[out.ndim - source.ndim :])
    repeats = []
    for own, length in zip(arrays.shape(cx, source), wanted, strict=True):
        repeats.append(cx.fold("eq", own, ONE))
        text = (f"cannot broadcast {source.name} to {out.name}: an axis has ", ir.Field(own))
        fits = cx.fold("or", repeats[-1], cx.fold("eq", own, length))
        cx.check("out-of-bounds", fits, (*text, " elements, and not ", ir.Field(length)))
    views = []
    for view in source.views:
        strides = (cx.select(r, ZERO, step) for r, step in zip(repeats, view.strides, strict=True))
        views.append(replace(view, shape=wanted, strides=tuple(strides)))
    return replace(source, views=tuple(views))

"""Sums, products, means and extremes along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.layout import Shape, memory_order, merge_axes
from kaio_nb.ops import partials
from kaio_nb.ops.axes import F64, computed
from kaio_nb.ops.job import FLOATS, INTEGERS, NUMBERS, Job
from kaio_nb.ops.kernels import reductions as kernels
from kaio_nb.ops.replay import replayed
from kaio_nb.ops.sizes import strided_view
from kaio_nb.ops.sources import shows

Axes = int | Sequence[int] | None

_EXAMPLE = """
    x = np.random.default_rng(0).uniform(0.9, 1.1, (6, 1000)).astype(np.float32)
    out, spills = np.zeros((6, 1), np.float32), np.zeros(0, np.complex64)
    reduce_rows[6, 128](
        x, out, spills, spills, 1000, {count}, np.{combine}, {start}, T=np.float32, TEAM=128, V=4
    )
    assert np.allclose(out, x.{name}(axis=1, keepdims=True), rtol=1e-4)
"""
_FIND_EXAMPLE = """
    x = np.random.default_rng(0).normal(size=(6, 1000)).astype(np.float32)
    values, places = np.zeros((6, 1), np.float32), np.zeros((6, 1), np.int32)
    before = np.zeros((0, 0), np.int32)
    find_in_rows[6, 128](x, before, values, places, 1000, np.{better}, T=np.float32, TEAM=128, V=4)
    assert np.array_equal(places[:, 0], x.{name}(axis=1))
"""
_REDUCE = kernels.reduce_rows, kernels.reduce_columns
_FIND = kernels.find_in_rows, kernels.find_in_columns


@shows(*_REDUCE, example=_EXAMPLE.format(name="sum", combine="add", start=0, count=0))
@replayed
def sum(
    x: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The sum along `axis`, or of everything. Integers give 64 bits unless `dtype` is given."""
    return _accumulate(Job("sum", backend, out, x=x), np.add, axis, dtype, keepdims)


@shows(*_REDUCE, example=_EXAMPLE.format(name="prod", combine="multiply", start=1, count=0))
@replayed
def prod(
    x: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The product along `axis`, or of everything, in the type that `sum` gives."""
    return _accumulate(Job("prod", backend, out, x=x), np.multiply, axis, dtype, keepdims)


@shows(*_REDUCE, example=_EXAMPLE.format(name="mean", combine="add", start=0, count=1000))
@replayed
def mean(
    x: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The mean along `axis`, or of everything. Integers give float64 unless `dtype` is given."""
    job = Job("mean", backend, out, x=x)
    x = job.input("x", NUMBERS, strided=True)
    usual = F64 if x.dtype.kind in "biu" else x.dtype
    lines, shape = _lines(job, x, axis, keepdims)
    result = job.output(shape, job.dtype(usual if dtype is None else dtype, FLOATS))
    if x.size:
        partials.reduce(job, lines, result, np.add, 0, x.size // result.size)
    else:
        job.fill(result, math.nan)
    return job.result(result)


@shows(*_REDUCE, example=_EXAMPLE.format(name="min", combine="minimum", start="np.inf", count=0))
@replayed
def min(
    x: Any,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The least along `axis`, or of everything. A NaN is passed on."""
    return _extreme(Job("min", backend, out, x=x), np.minimum, axis, keepdims)


@shows(*_REDUCE, example=_EXAMPLE.format(name="max", combine="maximum", start="-np.inf", count=0))
@replayed
def max(
    x: Any,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The greatest along `axis`, or of everything. A NaN is passed on."""
    return _extreme(Job("max", backend, out, x=x), np.maximum, axis, keepdims)


@shows(*_FIND, example=_FIND_EXAMPLE.format(name="argmin", better="less"))
@replayed
def argmin(
    x: Any,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The first place of the least along `axis`, or in the flattened array, or of a NaN."""
    return _find(Job("argmin", backend, out, x=x), np.less, axis, keepdims)


@shows(*_FIND, example=_FIND_EXAMPLE.format(name="argmax", better="greater"))
@replayed
def argmax(
    x: Any,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The first place of the greatest along `axis`, or in the flattened array, or of a NaN."""
    return _find(Job("argmax", backend, out, x=x), np.greater, axis, keepdims)


def sum_type(job: Job, elements: np.dtype[Any], asked: DTypeLike | None) -> np.dtype[Any]:
    if asked is not None:
        return job.dtype(asked, (*INTEGERS, *FLOATS))
    if elements.kind == "u":
        return np.dtype(np.uint64)
    return np.dtype(np.int64) if elements.kind in "bi" else elements


def _accumulate(job: Job, combine: Any, axis: Axes, dtype: DTypeLike | None, keepdims: bool) -> Any:
    x = job.input("x", NUMBERS, strided=True)
    lines, shape = _lines(job, x, axis, keepdims)
    result = job.output(shape, sum_type(job, x.dtype, dtype))
    if lines.shape[1]:
        partials.reduce(job, lines, result, combine, combine.identity)
    else:
        job.fill(result, combine.identity)
    return job.result(result)


def _extreme(job: Job, combine: Any, axis: Axes, keepdims: bool) -> Any:
    x = job.input("x", NUMBERS, strided=True)
    lines, shape = _lines(job, x, axis, keepdims, needs_one=True)
    result, kind = job.output(shape, x.dtype), computed(x.dtype)
    ends = (-math.inf, math.inf) if kind.kind == "f" else (np.iinfo(kind).min, np.iinfo(kind).max)
    partials.reduce(job, lines, result, combine, ends[combine is np.minimum])
    return job.result(result)


def _find(job: Job, better: Any, axis: int | None, keepdims: bool) -> Any:
    x = job.input("x", NUMBERS, strided=True)
    axis = None if axis is None else job.axis(axis, x.ndim)
    lines, shape = _lines(job, x, axis, keepdims, needs_one=True, in_order=True)
    result = job.output(shape, np.int64)
    partials.find(job, lines, result, better)
    return job.result(result)


def _lines(
    job: Job,
    x: DeviceArray,
    axis: Axes,
    keepdims: bool,
    needs_one: bool = False,
    in_order: bool = False,
) -> tuple[DeviceArray, Shape]:
    """`x` with three axes, of which the middle one is to be reduced, and the result's shape."""
    given = range(x.ndim) if axis is None else axis if isinstance(axis, (tuple, list)) else (axis,)
    axes = sorted(job.axis(one, x.ndim) for one in given)
    if len(set(axes)) < len(axes):
        raise job.error(f"an axis is named twice in {axis}")
    kept = [one for one in range(x.ndim) if one not in axes]
    n, others = math.prod(x.shape[one] for one in axes), [x.shape[one] for one in kept]
    if needs_one and not n:
        raise job.error(f"there is nothing to choose from: x has shape {x.shape}")
    keepdims = job.flag(keepdims, "keepdims")
    shape = [1 if one in axes else x.shape[one] for one in range(x.ndim)] if keepdims else others
    if not in_order:
        axes = [one for one in memory_order(x.shape, x.strides) if one in axes]

    # Axes with shorter strides than the reduced ones go last, so that threads go along memory.
    steps = [abs(stride) * (extent > 1) for extent, stride in zip(x.shape, x.strides, strict=True)]
    first, step = len(kept), next((steps[one] for one in axes[::-1] if steps[one]), 0)
    while first and steps[kept[first - 1]] < step:
        first -= 1
    moved = x._transposed([*kept[:first], *axes, *kept[first:]])
    sizes = math.prod(others[:first]), n, math.prod(others[first:])
    if strided_view(moved, *sizes) is None and math.prod(others) == 1 and not in_order:
        length = merge_axes(moved.shape, moved.strides)[0][-1]
        sizes = n // length, length, 1  # rows with gaps between them are first reduced one by one
    return job.reshape(moved, *sizes), tuple(shape)

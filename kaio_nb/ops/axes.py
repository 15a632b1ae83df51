"""Moves axes for `transpose`, and lays arrays out as other kernels want them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kaio_nb.arrays.device_array import ALIGNMENT, DeviceArray
from kaio_nb.arrays.layout import Shape
from kaio_nb.ops.job import COMPLEX, NUMBERS, Job
from kaio_nb.ops.kernels.copy import pad_rows
from kaio_nb.ops.kernels.transpose import transpose_tiles
from kaio_nb.ops.replay import replayed
from kaio_nb.ops.sizes import cdiv, has_aligned_rows, strided_view, view
from kaio_nb.ops.sources import shows

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The extents of all the axes before `axis` as one, of that axis, and of all those after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def computed(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which a kernel computes with elements of `dtype`."""
    if dtype.itemsize >= 4:
        return dtype
    return np.dtype(np.int32) if dtype.kind in "biu" else F32


def along_rows(
    job: Job,
    x: DeviceArray,
    out: DeviceArray,
    axis: int,
    operation: Callable[[DeviceArray, DeviceArray], None],
) -> None:
    """Give `operation` two C-contiguous matrices: the lines of `x` and of `out` along `axis`."""
    if not out.size:
        return
    lines, targets = axis_last(x, axis), axis_last(out, axis)
    results = targets if targets._is_dense() else job.empty(targets.shape, out.dtype)
    count = out.size // out.shape[axis]
    operation(view(job.dense(lines), count, x.shape[axis]), view(results, count, out.shape[axis]))
    if results is not targets:
        job.copy(results, targets)


def aligned(job: Job, *arrays: DeviceArray) -> list[DeviceArray]:
    """Matrices of one type, with rows that are contiguous and aligned, for `copy_async`."""
    length, results, pairs = ALIGNMENT // arrays[0].itemsize, [], []
    for x in arrays:
        if has_aligned_rows(x):
            results.append(x)
            continue
        *lines, width = x.shape
        padded = job.empty((*lines, cdiv(width, length) * length), x.dtype)
        results.append(padded[..., :width])
        stack = math.prod(lines[:-1]), lines[-1]
        if x.strides[-1] == x.itemsize and (rows := strided_view(x, *stack, width)) is not None:
            pairs.append((rows, view(padded, *stack, padded.shape[-1])))
        else:
            job.copy(x, results[-1])
    for first, second in itertools.zip_longest(pairs[::2], pairs[1::2]):
        both = *first, *(second or [job.empty((0, 1, length), arrays[0].dtype)] * 2)
        job.launch(pad_rows, cdiv(both[1].size + both[3].size, 256 * length), 256, *both, V=length)
    return results


def axis_last(x: DeviceArray, axis: int) -> DeviceArray:
    return x._transposed([*range(axis), *range(axis + 1, x.ndim), axis])


@shows(
    transpose_tiles,
    example="""
    x = np.arange(7000, dtype=np.float32).reshape(1, 100, 70)
    out = np.zeros((1, 70, 100), np.float32)
    transpose_tiles[4 * 3, (32, 8)](x, out, TILE=32, DOWN=8)
    assert np.array_equal(out[0], x[0].T)
    """,
)
@replayed
def transpose(
    x: Any, axes: Sequence[int] | None = None, *, out: Any = None, backend: str | None = None
) -> Any:
    """A C-contiguous copy of `x` with its axes in the order `axes`, or else reversed."""
    job = Job("transpose", backend, out, x=x)
    x = job.input("x", (*NUMBERS, *COMPLEX), strided=True)
    given = range(x.ndim)[::-1] if axes is None else axes if np.iterable(axes) else (axes,)
    order = [job.axis(axis, x.ndim) for axis in given]
    if sorted(order) != [*range(x.ndim)]:
        raise job.error(f"axes must name each of the {x.ndim} axes once, and it is {axes}")
    result = job.output(tuple(x.shape[axis] for axis in order), x.dtype)
    job.copy(x._transposed(order), result)
    return job.result(result)

"""Moves axes, for `transpose` and to where other kernels want them, and sizes their vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.layout import Shape, merge_axes
from kaio_nb.ops.job import COMPLEX, NUMBERS, Job, cdiv, view
from kaio_nb.ops.kernels.transpose import transpose_tiles
from kaio_nb.ops.replay import replayed
from kaio_nb.ops.sources import shows

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
_NARROWEST_TILE = 8  # a thinner matrix would leave most of a block idle


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The extents of all the axes before `axis` as one, of that axis, and of all those after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def power_of_two(n: int) -> int:
    """The least that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def computed(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which a kernel computes with elements of `dtype`."""
    if dtype.itemsize >= 4:
        return dtype
    return np.dtype(np.int32) if dtype.kind in "biu" else F32


def vector_length(job: Job, n: int, *arrays: DeviceArray) -> int:
    """The longest vector that suits every array's type and address, and divides `n`."""
    if job.on_cpu:  # its lanes are already one vector, as long as they take neighbouring elements
        return 1
    length = math.gcd(n, 16)
    for array in arrays:
        length = min(length, math.gcd(array._address, 16) // array.dtype.itemsize)
    return length


def retyped(array: DeviceArray, dtype: DTypeLike) -> DeviceArray:
    """The same memory as another type of the same size."""
    parts = np.dtype(dtype), array.shape, array.strides, array._writeable
    return DeviceArray(array._backend, array._pointer, *parts)


def as_numbers(x: DeviceArray) -> DeviceArray:
    """Vectors cannot hold bools, so kernels get their bytes, which may be more than 1."""
    return retyped(x, np.uint8) if x.dtype.kind == "b" else x


def along_rows(
    job: Job,
    x: DeviceArray,
    out: DeviceArray,
    axis: int,
    operation: Callable[[DeviceArray, DeviceArray], None],
) -> None:
    """Give `operation` two matrices whose rows are the lines of `x` and of `out` along `axis`."""
    if not out.size:
        return
    (layers, n, width), m = around(x.shape, axis), out.shape[axis]
    if width == 1:
        operation(view(x, layers, n), view(out, layers, m))
        return
    rows, results = job.empty((layers, width, n), x.dtype), job.empty((layers, width, m), out.dtype)
    permute(job, view(x, layers, n, width), (0, 2, 1), rows)
    operation(view(rows, layers * width, n), view(results, layers * width, m))
    permute(job, results, (0, 2, 1), view(out, layers, m, width))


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
    x = job.input("x", (*NUMBERS, *COMPLEX))
    given = range(x.ndim)[::-1] if axes is None else axes if np.iterable(axes) else (axes,)
    order = [job.axis(axis, x.ndim) for axis in given]
    if sorted(order) != [*range(x.ndim)]:
        raise job.error(f"axes must name each of the {x.ndim} axes once, and it is {axes}")
    result = job.output(tuple(x.shape[axis] for axis in order), x.dtype)
    permute(job, x, order, result)
    return job.result(result)


def permute(job: Job, x: DeviceArray, order: Sequence[int], out: DeviceArray) -> None:
    """Fill `out` with `x.transpose(order)`."""
    if not out.size:
        return
    moved = x._transposed(order)
    shape, (strides,) = merge_axes(moved.shape, moved.strides)
    size = x.dtype.itemsize
    swaps = len(shape) in (2, 3) and strides[-2:] == (size, shape[-2] * size)
    if not swaps or min(shape[-2:]) < _NARROWEST_TILE:
        job.copy(x._view(0, shape, strides), view(out, *shape))
        return
    layers, (width, height) = math.prod(shape[:-2]), shape[-2:]
    tiles = [(64, 4), (64, 8), (32, 8), (32, 4)] if size <= 4 and not job.on_cpu else [(32, 8)]
    space = [{"block": (tile, down), "TILE": tile, "DOWN": down} for tile, down in tiles]
    matrices = view(x, layers, height, width), view(out, layers, width, height)
    job.tune(transpose_tiles, _tiles, space, *matrices)


def _tiles(x: DeviceArray, TILE: int) -> int:
    return x.shape[0] * cdiv(x.shape[1], TILE) * cdiv(x.shape[2], TILE)

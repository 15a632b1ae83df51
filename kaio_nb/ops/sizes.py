"""Views of device arrays, and the sizes of grids and vectors."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from kaio_nb.arrays import layout
from kaio_nb.arrays.device_array import ALIGNMENT, DeviceArray


def cdiv(count: int, size: int) -> int:
    """How many groups of `size` it takes to hold `count`."""
    return -(-count // size)


def power_of_two(n: int) -> int:
    """The least that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def vector_length(n: int, *arrays: DeviceArray) -> int:
    """The longest vector that divides `n`, and can start each row of every array.

    An `n` of 0 is for a kernel that finds the aligned part of a row itself.
    """
    backend, length = arrays[0]._backend, math.gcd(n, ALIGNMENT)
    if backend.on_host and backend.optimises:  # its lanes are one vector already
        return 1
    for x in arrays:
        if x.dtype.kind == "c" or x.strides[-1] != x.itemsize:
            return 1
        rows = (step for extent, step in zip(x.shape, x.strides[:-1], strict=False) if extent > 1)
        length = min(length, math.gcd(ALIGNMENT, x._address, *(rows if n else ())) // x.itemsize)
    return max(length, 1)


def has_aligned_rows(x: DeviceArray) -> bool:
    """Whether each row is contiguous, and starts at a multiple of 16 bytes."""
    starts = (step for extent, step in zip(x.shape, x.strides[:-1], strict=False) if extent > 1)
    is_contiguous = x.strides[-1] == x.itemsize or x._is_dense()
    return not x.size or (is_contiguous and not math.gcd(x._address, *starts) % ALIGNMENT)


def view(array: DeviceArray, *shape: int) -> DeviceArray:
    """A C-contiguous array's elements in another shape, every extent of which is given."""
    return array._view(0, shape, layout.dense_strides(shape, array.dtype.itemsize))


def strided_view(array: DeviceArray, *shape: int) -> DeviceArray | None:
    """The same for an array of any layout, if its strides allow."""
    strides = layout.reshaped_strides(array.shape, array.strides, shape, array.itemsize)
    return None if strides is None else array._view(0, shape, strides)


def retyped(array: DeviceArray, dtype: DTypeLike) -> DeviceArray:
    """The same memory as another type of the same size."""
    return array._view(0, array.shape, array.strides, np.dtype(dtype))


def as_numbers(x: DeviceArray) -> DeviceArray:
    """Vectors cannot hold bools, so kernels get their bytes, which may be more than 1."""
    return retyped(x, np.uint8) if x.dtype.kind == "b" else x

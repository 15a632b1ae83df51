"""Arithmetic on strided arrays. Strides count bytes here, as in numpy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

Shape = tuple[int, ...]


def dense_strides(shape: Sequence[int], itemsize: int) -> Shape:
    """The strides of a C-contiguous array."""
    strides = []
    for extent in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(extent, 1)
    return tuple(reversed(strides))


def strides_in(order: str, shape: Shape, itemsize: int) -> Shape:
    if order not in ("C", "F"):
        raise ValueError(f'the order must be "C" or "F", not {order!r}')
    step = 1 if order == "C" else -1
    return dense_strides(shape[::step], itemsize)[::step]


def strides_like(shape: Shape, strides: Shape, itemsize: int) -> Shape:
    """Strides that leave no gaps, and keep the axes in their order in memory, such as Fortran's."""
    axes = memory_order(shape, strides)
    packed = dense_strides([shape[axis] for axis in axes], itemsize)
    return tuple(packed[axes.index(axis)] for axis in range(len(shape)))


def memory_order(shape: Shape, strides: Shape) -> list[int]:
    """The axes from the longest stride to the shortest. C order wins where it fits as well."""
    steps = [abs(stride) for extent, stride in zip(shape, strides, strict=True) if extent > 1]
    if 0 in (*shape, *steps) or steps == sorted(steps, reverse=True):
        return list(range(len(shape)))
    return sorted(range(len(shape)), key=lambda axis: (-abs(strides[axis]), -axis))


def is_dense(shape: Shape, strides: Shape, itemsize: int) -> bool:
    wanted = dense_strides(shape, itemsize)
    return 0 in shape or all(
        n == 1 or s == w for n, s, w in zip(shape, strides, wanted, strict=True)
    )


def broadcast_strides(shape: Shape, strides: Shape, ndim: int) -> Shape:
    """The strides with which an array repeats along new axes in front, and along those of 1."""
    own = (stride * (extent > 1) for extent, stride in zip(shape, strides, strict=True))
    return (*[0] * (ndim - len(shape)), *own)


def merge_axes(shape: Shape, *strides: Shape) -> tuple[Shape, list[Shape]]:
    """The fewest axes that walk several arrays of one shape in the same order as those do."""
    runs: list[tuple[int, ...]] = []
    for extent, *steps in zip(shape, *strides, strict=True):
        if runs and runs[-1][1:] == tuple(extent * step for step in steps):
            runs[-1] = runs[-1][0] * extent, *steps
        elif extent != 1:
            runs.append((extent, *steps))
    merged, *steps_of = (tuple(run[n] for run in runs) for n in range(1 + len(strides)))
    return merged, steps_of


def reshaped_strides(shape: Shape, strides: Shape, new: Shape, itemsize: int) -> Shape | None:
    """Those of a view that has the `new` shape and the same elements in C order, if any can."""
    if 0 in shape:
        return dense_strides(new, itemsize)
    extents, (steps,) = merge_axes(shape, strides)
    runs, found = [*zip(extents, steps, strict=True)], []
    left, step = 1, itemsize
    for extent in reversed(new):
        if left == 1 and runs:
            left, step = runs.pop()
        if left % extent:
            return None
        found.append(step)
        left, step = left // extent, step * extent
    return tuple(reversed(found))


def reach(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """The lowest byte and the one past the highest, counted from the first element."""
    if 0 in shape:
        return 0, 0
    low, high = 0, itemsize
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low, high


def select(shape: Shape, strides: Shape, key: object) -> tuple[int, Shape, Shape]:
    """The offset, shape and strides that integers, slices, None and `...` pick out."""
    items: list[Any] = list(key) if isinstance(key, tuple) else [key]
    missing = len(shape) - sum(item is not None and item is not ... for item in items)
    if missing < 0:
        raise IndexError(f"too many indices for an array of shape {shape}")
    at = next((n for n, item in enumerate(items) if item is ...), len(items))
    items[at : at + 1] = [slice(None)] * missing

    offset, axes, source = 0, [], zip(shape, strides, strict=True)
    for item in items:
        if item is None:
            axes.append((1, 0))
            continue
        extent, stride = next(source, (0, 0))
        try:
            chosen = range(extent)[item]
        except IndexError:
            raise IndexError(f"index {item} is out of bounds for an axis of {extent}") from None
        except TypeError:
            raise IndexError("a device array takes only integers and slices as indices") from None
        if isinstance(chosen, range):
            offset += chosen.start * stride if chosen else 0
            axes.append((len(chosen), chosen.step * stride))
        else:
            offset += chosen * stride
    return offset, tuple(n for n, _ in axes), tuple(s for _, s in axes)

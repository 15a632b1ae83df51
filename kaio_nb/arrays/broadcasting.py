"""Lines arrays up for a kernel that has one thread for each element of a broadcast shape."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.lib.stride_tricks import as_strided

from kaio_nb.arrays import layout, regions
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.interop import Array, identity
from kaio_nb.arrays.layout import Shape

Form = tuple[Shape, Shape]  # a shape and its strides


def loop_forms(
    shape: Shape, arrays: Sequence[Array], cores: Sequence[int] | None = None
) -> tuple[int, list[Form]]:
    """How many axes the loop over `shape` needs, and each array's form with those.

    The loop follows the last array's order in memory. Each array's last `cores` axes stay whole.
    """
    cuts = [a.ndim - n for a, n in zip(arrays, cores or [0] * len(arrays), strict=True)]
    pairs = list(zip(arrays, cuts, strict=True))
    steps = [layout.broadcast_strides(a.shape[:n], a.strides[:n], len(shape)) for a, n in pairs]
    order = layout.memory_order(shape, steps[-1])
    loop, steps = layout.merge_axes(*(tuple(each[n] for n in order) for each in (shape, *steps)))
    if not loop:
        loop, steps = (1,), [(array.dtype.itemsize,) for array in arrays]
    return len(loop), [
        (loop + a.shape[n:], own + a.strides[n:]) for (a, n), own in zip(pairs, steps, strict=True)
    ]


def restrided(array: Array, form: Form) -> Array:
    if (array.shape, array.strides) == form:
        return array
    return array._view(0, *form) if isinstance(array, DeviceArray) else as_strided(array, *form)


def index_source(array: str, ndim: int) -> tuple[str, str]:
    """Source that counts a kernel's threads on the first axes of `array`, and the index of `_i`."""
    sizes = [f"{array}.shape[{axis}]" for axis in range(ndim)]
    indices = [
        "".join(
            ("_i", *(f" // {size}" for size in sizes[:axis:-1]), f" % {sizes[axis]}" * bool(axis))
        )
        for axis in range(ndim)
    ]
    return " * ".join(sizes), ", ".join(indices)


def is_overwritten(source: Array, out: Array) -> bool:
    """Whether a thread's result may land on what another has yet to read."""
    return source is not out and regions.overlap(source, out) and identity(source) != identity(out)

"""numba's ways to make and copy device arrays. A copy follows the work of every `stream`."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kaio_nb.arrays import interop, layout
from kaio_nb.arrays.device_array import DeviceArray, empty, require_unmasked
from kaio_nb.arrays.interop import Array
from kaio_nb.backends import devices
from kaio_nb.runtime.arrays import to_device as copy_to_device

__all__ = [
    "DeviceNDArray", "In", "InOut", "Out", "as_cuda_array", "cudadrv", "device_array",
    "device_array_like", "devicearray", "from_cuda_array_interface", "is_cuda_array",
    "managed_array", "mapped", "mapped_array", "mapped_array_like", "pinned", "pinned_array",
    "pinned_array_like", "to_device",
]  # fmt: skip


class DeviceNDArray(DeviceArray):
    """A device array with numba's methods."""

    __slots__ = ()

    @property
    def alloc_size(self) -> int:
        low, high = layout.reach(self.shape, self.strides, self.dtype.itemsize)
        return high - low

    def copy_to_host(self, ary: NDArray[Any] | None = None, stream: object = 0) -> NDArray[Any]:
        if ary is None:
            return self._to_host()
        self._require_like(ary)
        require_unmasked(ary, "ary")
        ary[...] = self._to_host()
        return ary

    def copy_to_device(self, ary: Any, stream: object = 0) -> None:
        require_unmasked(ary, "ary")
        source = _array(ary)
        self._require_like(source)
        self[...] = source

    def is_c_contiguous(self) -> bool:
        return self._is_dense()

    def is_f_contiguous(self) -> bool:
        return self.T._is_dense()

    def split(self, section: int, stream: object = 0) -> list[DeviceNDArray]:
        """Views of at most `section` elements each."""
        return [self[start : start + section] for start in range(0, len(self), section)]

    def reshape(self, *shape: Any, order: str = "C") -> DeviceArray:
        """As in numba it is a view, so the elements must lie in memory in that `order`."""
        if order == "C" and self.flags.fnc:
            raise ValueError(
                'this device array is in Fortran order: pass order="F", or make it from '
                "np.ascontiguousarray(array)"
            )
        if not self.flags[order if order in ("C", "F") else "FORC"]:
            kind = "Fortran" if order == "F" else "C"
            raise ValueError(f"only a {kind}-contiguous device array can be reshaped in that order")
        return super().reshape(*shape, order=order)

    def _require_like(self, other: Any) -> None:
        if (other.shape, other.dtype) != (self.shape, self.dtype):
            raise ValueError(
                f"cannot copy between {self.dtype} of shape {self.shape} "
                f"and {other.dtype} of shape {other.shape}"
            )


_wrapped: Callable[[DeviceArray], DeviceNDArray] = DeviceNDArray._of


def _array(obj: Any) -> Array:
    array = interop.as_array(obj, "the array")
    return np.asarray(obj) if array is None else array


def to_device(
    obj: Any, stream: object = 0, copy: bool = True, to: DeviceNDArray | None = None
) -> DeviceNDArray:
    """Copy an array to the device, into `to` if that is given. Fortran order is kept."""
    if to is None:
        return _wrapped(obj if isinstance(obj, DeviceArray) else copy_to_device(obj, order="K"))
    if copy:
        to.copy_to_device(obj)
    return to


def device_array(
    shape: Any,
    dtype: DTypeLike = np.float64,
    strides: Any = None,
    order: str = "C",
    stream: object = 0,
) -> DeviceNDArray:
    """A device array whose elements are not set. `strides` count bytes, and overrule `order`."""
    sizes = _integers(shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"the shape {sizes} has a negative size")
    if strides is None:
        strides = layout.strides_in(order, sizes, np.dtype(dtype).itemsize)
    if len(steps := _integers(strides)) != len(sizes):
        raise ValueError(f"the strides {steps} need one number for each axis of the shape {sizes}")
    return _wrapped(empty(next(devices.candidates(None)), sizes, dtype, steps, marked=True))


def _integers(value: Any) -> layout.Shape:
    return tuple(map(operator.index, value if np.iterable(value) else (value,)))


def device_array_like(ary: Any, stream: object = 0) -> DeviceNDArray:
    return device_array(*_form_like(ary))


def _form_like(ary: Any) -> tuple[layout.Shape, np.dtype[Any], layout.Shape]:
    like = _array(ary)
    return (
        like.shape,
        like.dtype,
        layout.strides_like(like.shape, like.strides, like.dtype.itemsize),
    )


def is_cuda_array(obj: object) -> bool:
    return isinstance(obj, DeviceArray) or hasattr(obj, "__cuda_array_interface__")


def as_cuda_array(obj: Any, sync: bool = True) -> Any:
    """Another library's array, with no copy. One in host memory stays there."""
    require_unmasked(obj, "the array")
    array = interop.as_array(obj, "as_cuda_array")
    if array is None:
        raise TypeError(f"as_cuda_array takes an array or a tensor, not a {type(obj).__name__}")
    return _wrapped(array) if isinstance(array, DeviceArray) else array


def from_cuda_array_interface(desc: Any, owner: object = None, sync: bool = True) -> DeviceNDArray:
    return _wrapped(interop.from_cuda_interface(desc, owner))


def pinned_array(
    shape: Any, dtype: DTypeLike = np.float64, strides: Any = None, order: Any = "C", **_: object
) -> NDArray[Any]:
    """An ordinary host array, which every backend's kernels can use. So are the other two kinds."""
    return np.ndarray(shape, dtype, strides=strides, order=order)


def pinned_array_like(ary: Any, **_: object) -> NDArray[Any]:
    return pinned_array(*_form_like(ary))


def pinned(*arrays: object) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def mapped(*arrays: object, stream: object = 0) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext(arrays[0] if len(arrays) == 1 else list(arrays))


def transpose(a: DeviceArray, b: DeviceArray | None = None) -> DeviceArray:
    """A transposed copy of a matrix, in `b` if that is given."""
    result = device_array(a.shape[::-1], a.dtype) if b is None else b
    to_device(a.T.copy(), to=_wrapped(result))
    return result


def In(array: Any) -> DeviceNDArray:
    """An argument that is not copied back."""
    return to_device(array)


def InOut(array: Any) -> Any:
    return array


mapped_array = managed_array = pinned_array
mapped_array_like = pinned_array_like
Out = InOut
# Where numba keeps the class.
devicearray = SimpleNamespace(
    DeviceNDArray=DeviceNDArray,
    auto_device=lambda obj, stream=0: (to_device(obj), not isinstance(obj, DeviceArray)),
    from_array_like=device_array_like,
    is_cuda_ndarray=is_cuda_array,
)
cudadrv = SimpleNamespace(devicearray=devicearray)

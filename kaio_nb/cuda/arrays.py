"""numba's ways to make and copy device arrays. A copy follows the work of every `stream`."""

from __future__ import annotations

import contextlib
import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kaio_nb import runtime
from kaio_nb.errors import LaunchError
from kaio_nb.runtime import DeviceArray, devices
from kaio_nb.runtime.device_array import empty


class DeviceNDArray(DeviceArray):
    """A device array with numba's methods."""

    __slots__ = ()

    def copy_to_host(self, ary: NDArray[Any] | None = None, stream: object = 0) -> NDArray[Any]:
        if ary is None:
            return self.numpy()
        self._require_like(ary)
        ary[...] = self.numpy()
        return ary

    def copy_to_device(self, ary: Any, stream: object = 0) -> None:
        self._require_like(ary)
        self[...] = ary

    def ravel(self, order: str = "C", stream: object = 0) -> DeviceArray:
        if order != "C":
            raise ValueError("a device array can be flattened only in C order")
        return self.reshape(-1)

    def _require_like(self, other: Any) -> None:
        if (other.shape, other.dtype) != (self.shape, self.dtype):
            raise ValueError(
                f"cannot copy between {self.dtype} of shape {self.shape} "
                f"and {other.dtype} of shape {other.shape}"
            )


def _wrapped(array: DeviceArray) -> DeviceNDArray:
    return DeviceNDArray(
        array._backend, array._pointer, array.dtype, array.shape, array.strides, array._writeable
    )


def to_device(
    obj: Any, stream: object = 0, copy: bool = True, to: DeviceNDArray | None = None
) -> DeviceNDArray:
    """Copy an array to the device, into `to` if that is given."""
    if to is None:
        return _wrapped(obj if isinstance(obj, DeviceArray) else runtime.to_device(obj))
    if copy:
        to.copy_to_device(obj)
    return to


def device_array(
    shape: Any,
    dtype: DTypeLike = np.float64,
    strides: None = None,
    order: str = "C",
    stream: object = 0,
) -> DeviceNDArray:
    """A device array whose elements are not set."""
    if strides is not None:
        raise LaunchError("kaio_nb does not have the `strides` option of numba's device_array")
    sizes = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    if any(size < 0 for size in sizes):
        raise ValueError(f"the shape {sizes} has a negative size")
    backend = next(devices.candidates(None))
    if order == "F":
        return _wrapped(empty(backend, sizes[::-1], dtype).T)
    return _wrapped(empty(backend, sizes, dtype))


def device_array_like(ary: Any, stream: object = 0) -> DeviceNDArray:
    return device_array(ary.shape, ary.dtype)


def is_cuda_array(obj: object) -> bool:
    return isinstance(obj, DeviceArray) or hasattr(obj, "__cuda_array_interface__")


def as_cuda_array(obj: Any, sync: bool = True) -> Any:
    """Another library's array, with no copy. One in host memory stays there."""
    array = runtime.as_array(obj, "as_cuda_array")
    if array is None:
        raise TypeError(f"as_cuda_array takes an array or a tensor, not a {type(obj).__name__}")
    return _wrapped(array) if isinstance(array, DeviceArray) else array


def pinned_array(shape: Any, dtype: DTypeLike = np.float64, order: Any = "C") -> NDArray[Any]:
    """An ordinary host array: whether to pin memory for a copy is left to the backend."""
    return np.empty(shape, dtype, order)


def pinned_array_like(ary: Any) -> NDArray[Any]:
    return pinned_array(ary.shape, ary.dtype)


def pinned(*arrays: object) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()

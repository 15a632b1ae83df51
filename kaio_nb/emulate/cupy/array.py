"""`cupy.ndarray`: a device array whose every result is another one, even a single number."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from kaio_nb.arrays import dlpack, interop, layout
from kaio_nb.arrays.device_array import DeviceArray, adopt
from kaio_nb.backends import devices
from kaio_nb.cuda.arrays import device_array, to_device
from kaio_nb.emulate.cupy.streams import Device
from kaio_nb.emulate.patches import Partial

# numpy's functions: those that only call a method, and those that give views.
METHODS = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "cumsum",
    "max",
    "mean",
    "min",
    "prod",
    "reshape",
    "squeeze",
    "sum",
    "transpose",
    "real",
    "imag",
    "ndim",
    "shape",
    "size",
]
VIEWS = [
    "array_split",
    "atleast_1d",
    "atleast_2d",
    "broadcast_to",
    "diagonal",
    "expand_dims",
    "flip",
    "fliplr",
    "flipud",
    "hsplit",
    "moveaxis",
    "rot90",
    "split",
    "swapaxes",
    "vsplit",
]


@dataclass(frozen=True)
class MemoryPointer:
    """What `array.data` gives."""

    array: DeviceArray
    device_id = 0

    @property
    def ptr(self) -> int:
        if self.array._backend.is_gpu and self.array._backend.dlpack_device:
            self.array._export()
        return self.array._publish()

    def __int__(self) -> int:
        return self.ptr


class ndarray(DeviceArray, Partial):
    __slots__ = ()
    __module__ = "cupy"
    _poses_as_cuda = True

    def __init__(
        self,
        shape: Any,
        dtype: DTypeLike = float,
        memptr: MemoryPointer | None = None,
        strides: Any = None,
        order: str = "C",
    ) -> None:
        form = device_array(shape, dtype, strides, order)
        home = form if memptr is None else memptr.array
        low, high = layout.reach(form.shape, form.strides, form.itemsize)
        if not -low <= home._pointer.offset <= home._pointer.memory.nbytes - high:
            raise ValueError(f"{form.dtype} of shape {form.shape} does not fit in that memory")
        super().__init__(home._backend, home._pointer, form.dtype, form.shape, form.strides)

    data = property(MemoryPointer)
    device = property(lambda self: Device())

    def __repr__(self) -> str:
        return repr(self.numpy())

    def __str__(self) -> str:
        return str(self.numpy())

    def __format__(self, specification: str) -> str:
        return format(self.numpy(), specification)

    def __index__(self) -> int:
        return operator.index(self.numpy())

    def __reduce__(self) -> tuple[Any, ...]:
        return asarray, (self._to_host(),)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            require_on_device(*args, *kwargs.get("out", ()))
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    def _result(self, array: Any) -> Any:
        return self._of(array)

    def get(self, stream: object = None, order: Any = "C", out: Any = None, **_: object) -> Any:
        if out is None:
            return np.asarray(self._to_host(), order=order)
        np.copyto(out, self.numpy(), "no")
        return out

    def set(self, arr: NDArray[Any], stream: object = None) -> None:
        to_device(self).copy_to_device(arr)


def require_on_device(*values: object) -> None:
    """As CuPy does, so that a lesson which runs here runs there."""
    for value in values:
        if isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.ndim):
            raise TypeError(f"Unsupported type {type(value)}: convert it with cupy.asarray")


def asarray(a: Any, dtype: DTypeLike | None = None, order: Any = None, **_: object) -> ndarray:
    """A tensor that a lesson has put on the GPU is shared, as is any device array."""
    found = None if isinstance(a, np.ndarray) else interop.as_array(a, "the array")
    if isinstance(found, np.ndarray) and (backend := next(devices.candidates(None))).on_host:
        found = adopt(backend, dlpack.read(found, found.flags.writeable))
    if isinstance(found, DeviceArray) and (order in (None, "K", "A") or found.flags[order]):
        return ndarray._of(found if dtype is None else found.astype(dtype, copy=False))
    return ndarray._of(to_device(np.asarray(a if found is None else found, dtype, order)))


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """One of numpy's or SciPy's functions, with results on the device."""
    name, first = function.__name__, next(iter(args), None)
    if isinstance(first, ndarray) and getattr(np, name, None) is function:
        if name in METHODS:
            return function._implementation(*args, **kwargs)
        if name in VIEWS and not any(isinstance(other, ndarray) for other in args[1:]):
            return _views(function, *args, **kwargs)
        if name in ("ravel", "dot"):
            return getattr(first, name)(*args[1:], **kwargs)
    home = first if isinstance(first, ndarray) else ndarray(0)
    return home._on_host(function, *args, **kwargs)


def _views(function: Callable[..., Any], array: ndarray, /, *args: Any, **kwargs: Any) -> Any:
    """numpy works on elements of no bytes, with the array's strides."""
    outline = as_strided(np.empty(1, []), array.shape, array.strides)

    def view(part: NDArray[Any]) -> DeviceArray:
        offset = part.ctypes.data - outline.ctypes.data if part.size else 0
        return array._view(offset, part.shape, part.strides)

    result = function(outline, *args, **kwargs)
    return view(result) if isinstance(result, np.ndarray) else list(map(view, result))

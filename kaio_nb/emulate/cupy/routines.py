"""CuPy's functions of arrays, made from numpy's. Ufuncs and reductions run as kernels."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kaio_nb.arrays import layout
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.emulate.cupy.array import (
    METHODS,
    VIEWS,
    asarray,
    call,
    ndarray,
    require_on_device,
)

_THE_SAME = (
    "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 "
    "complex128 half single double intc intp int_ uint floating integer number generic dtype finfo "
    "iinfo issubdtype pi e inf nan newaxis"
)
_ON_HOST = (
    "allclose append arange argsort argwhere around array_equal average bincount clip column_stack "
    "concatenate convolve corrcoef correlate count_nonzero cov cross cumprod diag diff digitize "
    "dot einsum eye flatnonzero fromfile gradient histogram hstack identity indices inner interp "
    "isclose isin kron linspace load loadtxt logspace median meshgrid nan_to_num nanmax nanmean "
    "nanmin nansum nonzero outer pad percentile ptp quantile ravel repeat result_type roll round "
    "save savetxt searchsorted sort stack std take take_along_axis tensordot tile trace tri tril "
    "triu unique unravel_index var vdot vstack where "
    "argpartition copyto fill_diagonal isscalar partition place polyfit polyval put "
    "put_along_axis putmask"
)
_LINALG = (
    "cholesky det eigh eigvalsh inv lstsq matrix_power matrix_rank norm pinv qr slogdet solve svd"
)
_FFT = "fft fft2 fftn ifft ifft2 ifftn rfft rfft2 irfft irfft2 fftfreq rfftfreq fftshift ifftshift"
_TESTING = "assert_allclose assert_array_almost_equal assert_array_equal assert_array_less"


def from_host(module: object, names: str) -> dict[str, object]:
    """A module's functions, for device arrays."""
    functions = {name: getattr(module, name) for name in names.split()}
    return {
        n: functools.wraps(f, updated=())(functools.partial(call, f)) for n, f in functions.items()
    }


class _UFunc:
    def __init__(self, function: np.ufunc) -> None:
        self._function, self.__name__, self.__doc__ = function, function.__name__, function.__doc__

    def __repr__(self) -> str:
        return f"<ufunc 'cupy_{self.__name__}'>"

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_function"), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if all(map(np.isscalar, args)):
            return call(self._function, *args, **kwargs)
        if not any(isinstance(value, DeviceArray) for value in args):
            require_on_device(*args)
        args = tuple(asarray(value) if isinstance(value, DeviceArray) else value for value in args)
        return self._function(*args, **kwargs)


def array(obj: Any, dtype: DTypeLike | None = None, copy: bool = True, **options: Any) -> ndarray:
    if not copy and options.keys() <= {"order"}:
        return asarray(obj, dtype, **options)
    return asarray(np.array(obj, dtype, **options))


def asnumpy(a: Any, stream: object = None, order: Any = "C", out: Any = None, **_: object) -> Any:
    return asarray(a).get(stream, order, out) if isinstance(a, DeviceArray) else np.asarray(a)


def empty(shape: Any, dtype: DTypeLike = float, order: str = "C") -> ndarray:
    return ndarray(shape, dtype, order=order)


def empty_like(
    a: Any, dtype: DTypeLike | None = None, order: str = "K", shape: Any = None
) -> ndarray:
    dtype = np.dtype(a.dtype if dtype is None else dtype)
    if shape is None and order in "KA":
        return ndarray(
            a.shape, dtype, None, layout.strides_like(a.shape, a.strides, dtype.itemsize)
        )
    return empty(a.shape if shape is None else shape, dtype, "F" if order == "F" else "C")


def _filled(make: Callable[..., ndarray], value: Any, *args: Any, **kwargs: Any) -> ndarray:
    array = make(*args, **kwargs)
    if np.ndim(value):
        array[...] = value
    else:
        array.fill(value)
    array._pointer.memory.may_be_unset = False
    return array


def full(shape: Any, fill_value: Any, dtype: DTypeLike | None = None, order: str = "C") -> ndarray:
    return _filled(empty, fill_value, shape, dtype or np.asarray(fill_value).dtype, order)


def full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> ndarray:
    return _filled(empty_like, fill_value, a, *args, **kwargs)


def get_array_module(*args: object) -> object:
    return importlib.import_module("cupy" if any(isinstance(a, ndarray) for a in args) else "numpy")


MODULES = {
    "cupy": {
        "__version__": "13.0.0+emulated",
        **{name: getattr(np, name) for name in _THE_SAME.split()},
        **{name: _UFunc(f) for name, f in vars(np).items() if isinstance(f, np.ufunc)},
        **from_host(np, " ".join((_ON_HOST, *METHODS, *VIEWS))),
        **{
            f.__name__: f
            for f in (
                array, asarray, asnumpy, empty, empty_like, full, full_like, get_array_module,
                ndarray,
            )
        },
        "asanyarray": asarray,
        "ascontiguousarray": functools.partial(asarray, order="C"),
        "asfortranarray": functools.partial(asarray, order="F"),
        "copy": lambda a, order="K": array(a, order=order),
        "from_dlpack": asarray,
        "fuse": lambda function=None, **_: function or (lambda function: function),
        "is_available": lambda: True,
        "zeros": functools.partial(_filled, empty, 0),
        "ones": functools.partial(_filled, empty, 1),
        "zeros_like": functools.partial(_filled, empty_like, 0),
        "ones_like": functools.partial(_filled, empty_like, 1),
    },
    "cupy.linalg": from_host(np.linalg, _LINALG),
    "cupy.fft": from_host(np.fft, _FFT),
    "cupy.testing": from_host(np.testing, _TESTING),
}  # fmt: skip

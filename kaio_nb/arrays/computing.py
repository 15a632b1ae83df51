"""numpy's operators and methods on a device array.

Kernels do what they can. For the rest, numpy works on copies, and the result goes to the device.
"""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_IN_KERNELS = "sum prod mean min max argmin argmax cumsum any all astype copy dot fill"
_ON_HOST = (
    "argsort clip compress conj cumprod diagonal flatten item nonzero repeat round searchsorted "
    "sort std take tobytes tofile tolist trace var"
)


@functools.cache
def _operations() -> Any:
    """They are in a higher layer, and slow to import."""
    return pkgutil.resolve_name("kaio_nb.ops.methods")


class Computing(NDArrayOperatorsMixin):
    """The part of `DeviceArray` that computes."""

    __slots__ = ()
    __hash__ = object.__hash__
    astype: Callable[..., Any]
    copy: Callable[..., Any]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        result = _operations().ufunc(self, ufunc, method, args, kwargs)
        if result is NotImplemented:
            return self._on_host(getattr(ufunc, method), *args, **kwargs)
        return result

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __complex__(self) -> complex:
        return complex(np.asarray(self))

    def _result(self: Any, array: Any) -> Any:
        """What the user gets for an array that was computed from this one."""
        return self._of(array) if array.shape else array.numpy()[()]

    def _on_host(self: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call one of numpy's functions on copies, and put back those that it changes."""
        copies: dict[int, Any] = {}
        originals: dict[int, Any] = {}

        def down(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(down, value))
            if isinstance(value, (Computing, np.ndarray)) and id(value) not in copies:
                copies[id(value)] = copy = np.asanyarray(value)
                originals[id(copy)] = value
            return copies.get(id(value), value)

        def up(value: Any) -> Any:
            if id(value) in originals:
                return originals[id(value)]
            if isinstance(value, tuple) or (type(value) is list and function is not _TO_LIST):
                return getattr(value, "_make", type(value))(map(up, value))
            if type(value) is np.ndarray or isinstance(value, np.generic):
                is_numbers = value.dtype.kind not in "OSU"
                return self._result(self._beside(np.asarray(value))) if is_numbers else value
            return value

        args, kwargs = down(args), {name: down(value) for name, value in kwargs.items()}
        before = [(c, c.tobytes()) for c in copies.values() if originals[id(c)] is not c]
        result = function(*args, **kwargs)
        for copy, data in before:
            if copy.tobytes() != data:
                originals[id(copy)][...] = copy
        return up(result)


_TO_LIST = np.ndarray.tolist


def _method(name: str) -> Callable[..., Any]:
    on_host, has_kernel = getattr(np.ndarray, name), name in _IN_KERNELS.split()

    def method(self: Computing, /, *args: Any, **kwargs: Any) -> Any:
        result = _operations().method(name, self, args, kwargs) if has_kernel else NotImplemented
        if result is NotImplemented:
            return self._on_host(on_host, self, *args, **kwargs)
        return result

    method.__name__, method.__doc__ = name, f"As `numpy.ndarray.{name}`."
    return method


for _name in f"{_IN_KERNELS} {_ON_HOST}".split():
    setattr(Computing, _name, _method(_name))

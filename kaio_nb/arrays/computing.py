"""numpy's operators and methods on a device array.

Kernels do what they can. For the rest, numpy works on copies, and the result goes to the device.
"""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_IN_KERNELS = "sum prod mean min max argmin argmax cumsum any all astype copy dot fill"
_ON_HOST = (
    "argsort clip compress conj cumprod diagonal flatten item nonzero repeat round searchsorted "
    "std take tobytes tofile tolist trace var"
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
        outs = kwargs.get("out", ())
        result = _operations().ufunc(self, ufunc, method, args, kwargs)
        if result is NotImplemented:
            changes = args[:1] if method == "at" else outs
            return self._on_host(getattr(ufunc, method), *args, changes=changes, **kwargs)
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

    def _on_host(
        self: Any,
        function: Callable[..., Any],
        /,
        *args: Any,
        changes: Sequence[Any] = (),
        **kwargs: Any,
    ) -> Any:
        """Call one of numpy's functions on copies. It may write to the arrays in `changes`."""
        copies: dict[int, Any] = {}
        originals = {id(array): array for array in changes if isinstance(array, np.ndarray)}
        written = {id(array): array for array in changes if isinstance(array, Computing)}

        def down(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(down, value))
            if isinstance(value, Computing) and id(value) not in copies:
                copies[id(value)] = copy = np.asarray(value)
                copy.flags.writeable = id(value) in written
            return copies.get(id(value), value)

        def up(value: Any) -> Any:
            if id(value) in originals:
                return originals[id(value)]
            if isinstance(value, tuple) or (type(value) is list and function is not _TO_LIST):
                return getattr(value, "_make", type(value))(map(up, value))
            if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind not in "OSU":
                return self._result(self._beside(np.asarray(value)))
            return value

        result = function(*down(args), **{name: down(value) for name, value in kwargs.items()})
        for key, array in written.items():
            array[...] = copies[key]  # type: ignore[index]
            originals[id(copies[key])] = array  # type: ignore[assignment]
        return up(result)


_TO_LIST = np.ndarray.tolist


def _method(name: str) -> Callable[..., Any]:
    on_host, has_kernel = getattr(np.ndarray, name), name in _IN_KERNELS.split()

    def method(self: Computing, /, *args: Any, **kwargs: Any) -> Any:
        result = _operations().method(name, self, args, kwargs) if has_kernel else NotImplemented
        if result is NotImplemented:
            changes = [self if name == "fill" else kwargs.get("out")]
            return self._on_host(on_host, self, *args, changes=changes, **kwargs)
        return result

    method.__name__, method.__doc__ = name, f"As `numpy.ndarray.{name}`."
    return method


for _name in f"{_IN_KERNELS} {_ON_HOST}".split():
    setattr(Computing, _name, _method(_name))

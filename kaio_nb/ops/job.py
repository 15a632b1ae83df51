"""One call of an operation: where it runs, its arrays on that device, and what it returns."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from kaio_nb.api import Kernel
from kaio_nb.arrays import broadcasting, device_array, dlpack, layout, regions
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.interop import Array, as_array, is_writeable, locate
from kaio_nb.arrays.layout import Shape
from kaio_nb.backends import devices
from kaio_nb.backends.protocol import Backend
from kaio_nb.frontends.python import from_function
from kaio_nb.measure.tuned import TunedKernel, autotune
from kaio_nb.ops import elementwise
from kaio_nb.ops.kernels.transpose import transpose_tiles
from kaio_nb.ops.sizes import cdiv, strided_view, view
from kaio_nb.support import context
from kaio_nb.support.errors import LaunchError

F = TypeVar("F", bound=Callable[..., Any])

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
COMPLEX = ("complex64", "complex128")
NUMBERS = ("bool", *INTEGERS, *FLOATS)
# Elements. Below this a launch is brief anyway, and above it the trials would copy too much.
_WORTH_TUNING = range(1 << 20, 1 << 27)
_MOST_BYTES = 1 << 62
_NARROWEST_TILE = 8  # to transpose a thinner matrix by tiles would leave most of a block idle


def falls_back(operation: F) -> F:
    """Under `auto`, what a GPU cannot do is done on `cpu`, as for a kernel."""

    @functools.wraps(operation)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return operation(*args, **kwargs)
        except LaunchError as error:
            asked = kwargs.get("backend")
            if devices.requested(asked) != "auto":
                raise
            first, reason = _choose(asked, (*args, *kwargs.values())), error.message
            if first.runs_everything:
                raise
        result = operation(*args, **{**kwargs, "backend": "cpu"})  # a bad argument fails here too
        devices.passed_over(first.name, reason)
        return result

    return cast(F, call)


def noted(operation: F) -> F:
    """Tells a notebook's journal of the results."""

    @functools.wraps(operation)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = operation(*args, **kwargs)
        if journal := context.journal():
            results = result if isinstance(result, tuple) else (result,)
            journal.operation(operation.__name__, dict(enumerate(args)) | kwargs, results)
        return result

    return cast(F, call)


def _choose(name: str | None, values: Iterable[Any]) -> Backend:
    """`auto` goes to where the device arrays are."""
    if devices.requested(name) == "auto":
        for value in values:
            if isinstance(value, DeviceArray):
                return value._backend
    return next(devices.candidates(name))


class Job:
    """Take each `input`, make the `output`, `launch` kernels, and return the `result`.

    Kernels only ever see arrays on the job's backend. An input may be None.
    """

    def __init__(self, name: str, backend: str | None, out: Any, **inputs: Any) -> None:
        self.name, self._out = name, out
        self.given = {key: self._array(v, key) for key, v in inputs.items() if v is not None}
        device_array.require_unmasked(out, "out")
        self.target = None if out is None else as_array(out, "out")
        if out is not None and self.target is None:
            raise self.error(f"out must be an array, not a {type(out).__name__}")
        homes = [a for a in (*self.given.values(), self.target) if isinstance(a, DeviceArray)]
        self._stays, self.backend = bool(homes), _choose(backend, homes)
        self.on_cpu = self.backend.on_host and self.backend.optimises
        self._inputs: list[DeviceArray] = []
        self._direct: DeviceArray | None = None

    def error(self, message: str, hint: str = "") -> LaunchError:
        return LaunchError(f"{self.name}: {message}", hint=hint)

    def _array(self, value: Any, name: str) -> Array:
        array = as_array(value, name)
        if array is None:
            if capture := context.current().capture:
                capture.abandon()  # no launch puts a number in memory, so a replay would lack it
            try:
                return np.asarray(value)
            except ValueError as error:
                raise self.error(f"{name} cannot be made an array: {error}") from None
        if array is not value and isinstance(value, np.ndarray) and np.ma.is_masked(value):
            raise self.error(
                f"{name} has masked elements, and the mask would be ignored",
                f"pass {name}.filled(value) or {name}.compressed()",
            )
        return array

    def input(self, name: str, dtypes: Collection[str], strided: bool = False) -> DeviceArray:
        """The input called `name`. It is C-contiguous, unless it may be `strided`."""
        if name not in self.given:
            raise self.error(f"{name} must be an array, not None")
        array = self.given[name]
        if dtype_name(array.dtype) not in dtypes:
            wanted = "float32" if "float32" in dtypes else next(iter(dtypes))
            raise self.error(
                f"{name} is an array of {array.dtype}, and it must be one of {', '.join(dtypes)}",
                "take its real and imaginary parts separately"
                if array.dtype.kind == "c"
                else f"convert it first, with {name}.astype(np.{wanted})",
            )
        self.require(array.dtype, name)
        placed = self._in_place(array)
        if placed is None:
            placed = self.empty(array.shape, array.dtype)
            placed[...] = array
        self._inputs.append(placed)
        return placed if strided else self.dense(placed)

    def axis(self, axis: Any, ndim: int) -> int:
        """`axis` as a number from 0, where a negative one counts from the end."""
        if not _is_integer(axis):
            raise self.error(f"axis must be an integer, not {axis!r}")
        if not -ndim <= operator.index(axis) < ndim:
            raise self.error(f"there is no axis {axis} in an array of {ndim} dimensions")
        return operator.index(axis) % ndim

    def count(self, value: Any, name: str) -> int:
        if not _is_integer(value) or value < 0:
            raise self.error(f"{name} must be a whole number from 0 up, not {value!r}")
        return operator.index(value)

    def flag(self, value: Any, name: str) -> bool:
        try:
            return bool(value)
        except (TypeError, ValueError, RuntimeError):  # torch raises the last
            raise self.error(f"{name} must be True or False, not an array") from None

    def dtype(self, asked: DTypeLike, allowed: Collection[str]) -> np.dtype[Any]:
        try:
            dtype = np.dtype(asked)
        except (TypeError, ValueError):
            raise self.error(f"dtype must be a type such as np.float32, not {asked!r}") from None
        if dtype_name(dtype) not in allowed:
            raise self.error(f"the result cannot be {dtype}, only {', '.join(allowed)}")
        return dtype.newbyteorder("=")

    def require(self, dtype: np.dtype[Any], what: str) -> None:
        if feature := self.backend.lacks(dtype):
            raise self.error(
                f"{what} is {dtype}, and this {self.backend.name} adapter lacks {feature}",
                'pass backend="cpu"',
            )

    def empty(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        return device_array.empty(self.backend, shape, dtype)

    def output(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        """Where kernels put the result: `out` itself, unless it is elsewhere or an input too."""
        target, dtype = self.target, np.dtype(dtype)
        self.require(dtype, "the result")
        if math.prod(filter(None, shape)) * dtype.itemsize >= _MOST_BYTES:
            raise self.error(f"the result would have shape {shape}, which no memory can hold")
        if target is not None:
            if target.shape != shape or target.dtype.newbyteorder("=") != dtype:
                raise self.error(
                    f"the result is {dtype} of shape {shape}, "
                    f"but out is {target.dtype} of shape {target.shape}"
                )
            if not is_writeable(target):
                raise self.error("out is read-only")
            placed = self._in_place(target)
            if placed is not None and placed._is_dense():  # noqa: SIM102
                if not any(regions.overlap(placed, other) for other in self._inputs):
                    self._direct = placed
                    return placed
        return self.empty(shape, dtype)

    def launch(
        self,
        function: Callable[..., None],
        grid: Any,
        block: Any,
        *args: Any,
        shared_bytes: int = 0,
        checked: bool = True,
        **constants: Any,
    ) -> None:
        """Run a function from `kaio_nb.ops.kernels`. A GPU runs it with no bounds checks."""
        kernel, backend = kernel_of(function, **constants), self.backend
        options = grid, block, backend.name, shared_bytes, checked and not backend.is_gpu
        kernel.dispatch(options, None, *args)

    def tune(
        self,
        function: Callable[..., None],
        grid: Callable[..., int],
        space: Sequence[Mapping[str, Any]],
        *args: Any,
        **constants: Any,
    ) -> None:
        """Launch with the first of `space` or, for much data on a GPU, with the fastest.

        `grid` takes what it names, as in `kaio_nb.autotune`, and is the same object at each call.
        """
        backend = self.backend
        if not backend.is_gpu or args[0].size not in _WORTH_TUNING:
            space = space[:1]
        candidates = tuple([(*candidate.items(), *constants.items()) for candidate in space])
        _tuned(function, grid, candidates)(*args, backend=backend.name, checked=not backend.is_gpu)

    def fill(self, array: DeviceArray, value: float) -> None:
        elementwise.convert(np.float32(value), array.dtype, array)

    def result(self, output: DeviceArray) -> Any:
        """What the operation returns, given what `output` gave."""
        target = self.target
        if target is None:
            return self.deliver(output)
        if self._direct is None:
            if isinstance(target, DeviceArray) and target._backend is self.backend:
                self.copy(output, target)
            else:
                target[...] = output.numpy()
        return self._out

    def deliver(self, array: DeviceArray) -> Any:
        """A new array, on the device if an input was, and else as numpy would give it."""
        if self._stays:
            return array
        host = dlpack.view(array._export()) if self.backend.on_host else array.numpy()
        return host if host.shape else host[()]

    def dense(self, array: DeviceArray) -> DeviceArray:
        return array if array._is_dense() else self.astype(array, array.dtype)

    def reshape(self, array: DeviceArray, *shape: int) -> DeviceArray:
        """A view if the strides allow one, and else a C-contiguous copy."""
        found = strided_view(array, *shape)
        return view(self.dense(array), *shape) if found is None else found

    def astype(self, array: DeviceArray, dtype: DTypeLike) -> DeviceArray:
        """A C-contiguous copy."""
        converted = self.empty(array.shape, dtype)
        self.copy(array, converted)
        return converted

    def copy(self, source: DeviceArray, target: DeviceArray) -> None:
        """Copy on the device between arrays of one shape, converting to the target's type."""
        ndim, forms = broadcasting.loop_forms(target.shape, (source, target))
        x, out = source._view(0, *forms[0]), target._view(0, *forms[1])
        along = layout.memory_order(x.shape, x.strides)[-1]  # the axis that is quick to read
        is_turned = ndim <= 3 and along != ndim - 1 and x.dtype == out.dtype
        if not (x.size and is_turned and min(x.shape[along], x.shape[-1]) >= _NARROWEST_TILE):
            elementwise.convert(source, target.dtype, target)
            return
        x, out = x[(None,) * (3 - ndim)], out[(None,) * (3 - ndim)]
        if along == ndim - 3:
            x, out = x.swapaxes(0, 1), out.swapaxes(0, 1)
        is_narrow = x.itemsize <= 4 and not self.on_cpu
        tiles = [(64, 4), (64, 8), (32, 8)] if is_narrow else [(32, 8)]
        space = [{"block": (tile, down), "TILE": tile, "DOWN": down} for tile, down in tiles]
        self.tune(transpose_tiles, _tiles, space, x.swapaxes(1, 2), out)

    def _in_place(self, array: Array) -> DeviceArray | None:
        """The same memory as an array on the backend, if the backend can reach it."""
        if isinstance(array, DeviceArray):
            return array if array._backend is self.backend else None
        if not (self.backend.on_host and array.dtype.isnative and array.flags.aligned):
            return None
        address, writeable = locate(array)[1], is_writeable(array)
        exported = dlpack.Exported(
            address, array.dtype, array.shape, array.strides, writeable, array
        )
        return device_array.adopt(self.backend, exported)


@functools.cache
def kernel_of(function: Callable[..., None], **constants: Any) -> Kernel:
    """A function from `kaio_nb.ops.kernels`, ready to launch."""
    module = from_function(function)
    return Kernel(module, next(iter(module.kernels.values())), constants, is_library=True)


@functools.cache
def _tuned(
    function: Callable[..., None],
    grid: Callable[..., int],
    candidates: tuple[tuple[tuple[str, Any], ...], ...],
) -> TunedKernel:
    return autotune(kernel_of(function), map(dict, candidates), grid=grid)


@functools.cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """numpy works `dtype.name` out anew each time, which takes as long as a launch."""
    return dtype.name


def _is_integer(value: Any) -> bool:
    """Every numpy array has an `__index__`, so only a call can tell."""
    try:
        operator.index(value)
    except TypeError:
        return False
    return True


def _tiles(x: DeviceArray, TILE: int) -> int:
    return x.shape[0] * cdiv(x.shape[1], TILE) * cdiv(x.shape[2], TILE)

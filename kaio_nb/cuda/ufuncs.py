"""numba's `vectorize`, `guvectorize` and `reduce`: a kernel written around the user's function."""

from __future__ import annotations

import ast
import functools
import inspect
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kaio_nb.api import Kernel, load
from kaio_nb.arrays import broadcasting, interop, regions
from kaio_nb.arrays.device_array import DeviceArray, require_unmasked
from kaio_nb.arrays.interop import Array
from kaio_nb.arrays.layout import Shape
from kaio_nb.cuda import types
from kaio_nb.cuda.arrays import DeviceNDArray, device_array
from kaio_nb.cuda.decorators import jit
from kaio_nb.frontends.python.signatures import spelling

__all__ = ["Reduce", "guvectorize", "reduce", "vectorize"]

DType = np.dtype[Any]

_BLOCK = 128
_MOST_PARTIALS = 1024
_EACH = """
def {name}({parameters}):
    _i = cuda.grid(1)
    if _i < {size}:
        {call}
"""
_REDUCE = """
def {name}(values, partials, init):
    part, t, i = cuda.shared.array({block}, values.dtype), cuda.threadIdx.x, cuda.grid(1)
    live = len(values) - cuda.blockIdx.x * {block}
    if t < live:
        total = values[i]
        for j in range(i + cuda.gridsize(1), len(values), cuda.gridsize(1)):
            total = _function(total, values[j])
        part[t] = total
    for step in {steps}:
        cuda.syncthreads()
        if t < step and t + step < live:
            part[t] = _function(part[t], part[t + step])
    if t == 0:
        partials[cuda.blockIdx.x] = part[0] if init is None else _function(part[0], init)
"""


def _kernel(text: str, function: Any, **parts: object) -> Kernel:
    name = function.py_func.__name__.replace("<lambda>", "anonymous")
    source = "from numba import cuda\n@cuda.jit" + text.format(name=name, **parts)
    return load(source, {"_function": function}, name=f"<kernel around {name}>")[1][name]


@dataclass(frozen=True)
class _Loop:
    """One signature: the types of the inputs and then the outputs, and how many axes each has."""

    dtypes: tuple[DType, ...]
    ndims: tuple[int, ...]

    @classmethod
    def of(cls, signature: object, returns: bool) -> _Loop:
        text = spelling(signature)
        node = ast.parse(text.strip(), mode="eval").body
        parts = node.args if isinstance(node, ast.Call) else getattr(node, "elts", [node])
        result = ast.unparse(node.func) if isinstance(node, ast.Call) else "void"
        if returns and result in ("void", "none"):
            raise TypeError(f"vectorize needs a return type, as in float32(float32): {text}")
        if not returns and result not in ("void", "none"):
            raise TypeError(
                "guvectorized functions cannot return values: "
                f"{text} specifies {result} return type"
            )
        spelt = [ast.unparse(part).partition("[") for part in parts] + [(result, "", "")] * returns
        return cls(
            tuple(getattr(types, name.rpartition(".")[2]).dtype for name, _, _ in spelt),
            tuple(axes.count(",") + 1 if axes else 0 for _, _, axes in spelt),
        )


class GUFunc:
    """Calls its function in one thread for each index of the axes that the layout does not name."""

    returns = False

    def __init__(self, function: Any, signatures: Any, layout: str) -> None:
        self._function = jit(function, device=True)
        self.__name__, self.__doc__ = self._function.py_func.__name__, function.__doc__
        self.signature = layout
        given = signatures if isinstance(signatures, list) else [signatures]
        self._loops = [_Loop.of(signature, self.returns) for signature in given]
        if not re.fullmatch(r"(\([\w,]*\),?)*->(\([\w,]*\),?)+", bare := layout.replace(" ", "")):
            raise ValueError(f"{layout!r} is no layout, such as '(m,n),(n)->(m)'")
        self._cores = [re.findall(r"\w+", core) for core in re.findall(r"\((.*?)\)", bare)]
        self.nin = bare.partition("->")[0].count("(")
        self.nout = len(self._cores) - self.nin
        self._names = [*inspect.signature(self._function.py_func).parameters]
        self._names += ["out_" if "out" in self._names else "out"] * self.returns
        counts = {len(self._names), *(len(loop.dtypes) for loop in self._loops)}
        if counts != {len(self._cores)}:
            raise TypeError(
                f"{self.__name__} and its signatures differ in how many values they take"
            )
        self._kernel = functools.cache(self._generate)

    def __repr__(self) -> str:
        return f"<ufunc {self.__name__}>"

    def __call__(self, *args: Any, out: Any = None, stream: object = 0) -> Any:
        """The results are on the device if an argument is."""
        if len(args) not in (self.nin, self.nin + self.nout):
            raise TypeError(
                f"This gufunc accepts {self.nin} positional arguments, or {self.nin + self.nout} "
                f"positional arguments with its outputs. Got {len(args)} positional "
                f"argument{'s' * (len(args) != 1)}."
            )
        if out is not None and args[self.nin :]:
            raise ValueError("cannot specify argument 'out' as both positional and keyword")
        given = args[self.nin :] or (out if type(out) is tuple else (out,) * self.nout)
        inputs = list(map(_array, args[: self.nin], self._names))
        targets = [None if x is None else _array(x, "out") for x in given]
        loop = self._choose(inputs)
        inputs = [_as(x, dtype) for x, dtype in zip(inputs, loop.dtypes, strict=False)]
        stays = any(isinstance(x, DeviceArray) for x in (*inputs, *targets))
        shape, cores = self._shapes(inputs, targets)
        outputs = [
            _output(target, shape + core, dtype, stays or not self.returns)
            for target, core, dtype in zip(targets, cores, loop.dtypes[self.nin :], strict=True)
        ]
        if math.prod(shape):
            self._launch(loop, shape, inputs, outputs, stream)
        results = [
            x if x is own or _is_host(x) else DeviceNDArray._of(x) if stays else x.numpy()
            for x, own in zip(outputs, given, strict=True)
        ]
        return tuple(results) if self.nout > 1 else results[0]

    def _choose(self, inputs: Sequence[Array]) -> _Loop:
        """The closest for the arrays. Single numbers only choose among the loops that remain."""

        def misfit(loop: _Loop) -> tuple[int, ...]:
            pairs = list(zip(inputs, loop.dtypes, strict=False))
            arrays = [(x.dtype, wanted) for x, wanted in pairs if x.ndim or not _is_host(x)]
            numbers = [(x.dtype, wanted) for x, wanted in pairs]
            return tuple(
                sum(not np.can_cast(*pair, casting) for pair in group)
                for group in (arrays, numbers)
                for casting in ("same_kind", "safe", "equiv")
            )

        loop = min(self._loops, key=misfit)
        if any(
            misfit(loop)[: 3 if self.returns else 1]
        ):  # vectorize takes only the very types, as numba's does
            known = " or ".join(
                spelling(tuple(map(str, x.dtypes[: self.nin]))) for x in self._loops
            )
            raise TypeError(
                f"{self.__name__} takes {known}, and its arguments are "
                f"{spelling(tuple(str(x.dtype) for x in inputs))}: convert the arrays with astype"
            )
        return loop

    def _shapes(
        self, inputs: Sequence[Array], targets: Sequence[Array | None]
    ) -> tuple[Shape, list[Shape]]:
        """That of the loop, and of each output's core."""
        sizes: dict[str, int] = {}
        loops = []
        for name, array, core in zip(self._names, (*inputs, *targets), self._cores, strict=True):
            if array is None:
                continue
            if (cut := array.ndim - len(core)) < 0:
                raise ValueError(
                    f"{name} has shape {array.shape}, too few axes for {self.signature}"
                )
            loops.append(array.shape[:cut])
            for symbol, size in zip(core, array.shape[cut:], strict=True):
                if sizes.setdefault(symbol, size) != size:
                    raise ValueError(f"{symbol} is {size} in {name}, and {sizes[symbol]} before it")
        if unknown := {symbol for core in self._cores for symbol in core} - sizes.keys():
            raise ValueError(f"no argument gives the size {min(unknown)}: pass out")
        shape = np.broadcast_shapes(*loops[: self.nin])
        given = next(iter(loops[self.nin :]), None)
        if given is not None and math.prod(given) == math.prod(shape) == 1:
            shape = given
        elif given is not None:
            shape = np.broadcast_shapes(shape, given)
        elif not (shape or any(self._cores[self.nin :])):
            shape = (1,)  # as in numba, a single result is an array
        return shape, [tuple(map(sizes.__getitem__, core)) for core in self._cores[self.nin :]]

    def _launch(
        self,
        loop: _Loop,
        shape: Shape,
        inputs: list[Array],
        outputs: list[Array],
        stream: object,
    ) -> None:
        clashes = broadcasting.is_overwritten if self.returns else regions.overlap
        inputs = [x.copy() if any(clashes(x, y) for y in outputs) else x for x in inputs]
        arrays = [*inputs, *outputs]
        ndim, forms = broadcasting.loop_forms(shape, arrays, list(map(len, self._cores)))
        arguments, kinds = [], list[bool]()
        for array, form, core, declared in zip(arrays, forms, self._cores, loop.ndims, strict=True):
            if declared > len(core):  # a single number, seen as an array of one
                form = (*form[0], 1), (*form[1], array.dtype.itemsize)
            is_number = len(kinds) < self.nin and _is_host(array) and not (array.ndim or declared)
            kinds.append(is_number)
            arguments.append(array[()] if is_number else broadcasting.restrided(array, form))
        self._kernel(ndim, tuple(kinds)).forall(math.prod(shape), _BLOCK, stream)(*arguments)

    def _generate(self, ndim: int, are_numbers: tuple[bool, ...]) -> Kernel:
        size, index = broadcasting.index_source(self._names[-1], ndim)
        pairs = zip(self._names, are_numbers, strict=True)
        items = [name if is_number else f"{name}[{index}]" for name, is_number in pairs]
        result = f"{items.pop()} = " if self.returns else ""
        call = f"{result}_function({', '.join(items)})"
        return _kernel(
            _EACH, self._function, parameters=", ".join(self._names), size=size, call=call
        )


class UFunc(GUFunc):
    """Calls its function in one thread for each element of the broadcast arguments."""

    returns = True

    def reduce(self, array: Any, stream: object = 0) -> Any:
        source = _array(array, "the array")
        if source.ndim != 1 or not source.size:
            raise TypeError(f"reduce takes one axis with some elements, not shape {source.shape}")
        self._choose([source] * 2)
        return self._reducer(source, init=None, stream=stream)

    @functools.cached_property
    def _reducer(self) -> Reduce:
        return Reduce(self._function)


class Reduce:
    """Combines an array's elements with a function of two, in any order."""

    def __init__(self, functor: Any) -> None:
        steps = tuple(_BLOCK >> n for n in range(1, _BLOCK.bit_length()))
        self._kernel = _kernel(_REDUCE, jit(functor, device=True), block=_BLOCK, steps=steps)

    def __call__(
        self, arr: Any, size: int | None = None, res: Any = None, init: Any = 0, stream: object = 0
    ) -> Any:
        """The result, or None if that goes to `res[0]`."""
        values = _array(arr, "the array")
        if values.ndim != 1:
            raise TypeError(f"reduce takes an array with one axis, not {values.ndim}")
        values, init = values[:size], None if init is None else values.dtype.type(init)
        total = device_array(1, values.dtype) if res is None else res
        if not values.size:
            total[0] = init
        elif values.size <= _BLOCK:
            self._kernel[1, _BLOCK, stream](values, total, init)
        else:
            partials = device_array(min(-(-values.size // _BLOCK), _MOST_PARTIALS), values.dtype)
            self._kernel[len(partials), _BLOCK, stream](values, partials, None)
            self._kernel[1, _BLOCK, stream](partials, total, init)
        return total[0] if res is None else None


reduce = Reduce


def _is_host(array: Array) -> bool:
    return isinstance(array, np.ndarray)


def _array(value: Any, name: str) -> Array:
    require_unmasked(value, name)
    array = interop.as_array(value, name)
    return np.asarray(value) if array is None else array


def _as(array: Array, dtype: DType) -> Array:
    return array if array.dtype == dtype else array.astype(dtype)


def _output(target: Array | None, shape: Shape, dtype: DType, on_device: bool) -> Any:
    """On the device, the checker can tell if the function reads or skips an unset element."""
    if target is None:
        return device_array(shape, dtype) if on_device else np.empty(shape, dtype)
    if (target.shape, target.dtype) != (shape, dtype):
        raise ValueError(
            f"the result is {dtype} of shape {shape}, "
            f"and out is {target.dtype} of shape {target.shape}"
        )
    return target


def _require_options(options: dict[str, object]) -> None:
    if not options.pop("nopython", True):
        raise TypeError("nopython flag must be True")
    if options.pop("target", "cuda") != "cuda":
        raise ValueError("only target='cuda' is kaio_nb's: import the decorator from numba")
    if unknown := options.keys() - {"identity", "cache", "fastmath", "writable_args"}:
        raise TypeError(f"The following target options are not supported: {', '.join(unknown)}")


def vectorize(ftylist_or_function: Any = (), **options: object) -> Callable[[Any], UFunc]:
    """Make a ufunc of a function of numbers, for signatures such as "float32(float32)"."""
    _require_options(options)
    signatures = ftylist_or_function
    if inspect.isfunction(signatures) or not signatures:
        raise TypeError("a ufunc for the GPU needs signatures, as in vectorize(['f4(f4, f4)'])")

    def decorate(function: Any) -> UFunc:
        count = len(inspect.signature(getattr(function, "py_func", function)).parameters)
        return UFunc(function, signatures, "()," * count + "->()")

    return decorate


def guvectorize(signatures: Any, layout: str, **options: object) -> Callable[[Any], GUFunc]:
    """Make a generalised ufunc of a function that fills its last parameters."""
    _require_options(options)
    return lambda function: GUFunc(function, signatures, layout)

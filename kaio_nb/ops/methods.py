"""Turns numpy's ufuncs and array methods into kernels and operations.

Each gives NotImplemented for what no kernel does just as numpy would, bad arguments included.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kaio_nb import ops
from kaio_nb.arrays.device_array import DeviceArray, empty
from kaio_nb.backends.protocol import Backend
from kaio_nb.ops import elementwise
from kaio_nb.ops.elementwise import DType, Formula
from kaio_nb.ops.job import COMPLEX, NUMBERS
from kaio_nb.support.errors import CompileError, LaunchError

_TYPES = {*NUMBERS, *COMPLEX} - {"bfloat16"}
_WEAK = (int, float, complex)  # these take the type of the array that they meet
_REDUCTIONS = {
    np.add: "sum", np.multiply: "prod", np.minimum: "min", np.maximum: "max",
    np.logical_or: "any", np.logical_and: "all",
}  # fmt: skip
# By the kind of the inputs, where the kernel language's function of that name differs from numpy's.
_EXPRESSIONS = {
    ("floor_divide", "iu"): "a // b if b != 0 else b",
    ("remainder", "iu"): "a % b if b != 0 else b",
    ("invert", "b"): "not a",
    **{(name, "biu"): "a" for name in ("floor", "ceil", "trunc")},
    **{(name, "iu"): None for name in ("power", "fmod", "reciprocal", "gcd", "lcm")},
    ("nextafter", "f"): None,
}
_FOR_COMPLEX = (
    "add",
    "subtract",
    "multiply",
    "divide",
    "negative",
    "absolute",
    "equal",
    "not_equal",
)


def ufunc(
    home: DeviceArray,
    function: np.ufunc,
    how: str,
    args: Sequence[Any],
    options: Mapping[str, Any],
) -> Any:
    """`home` is the array whose `__array_ufunc__` was called."""
    out, *more = options.get("out", (None,))
    rest = {name: value for name, value in options.items() if name != "out"}
    if how == "reduce" and function in _REDUCTIONS and args[0] is home:
        return method(_REDUCTIONS[function], home, (), {"axis": 0, **rest, "out": out})
    if how != "__call__" or rest or more or not (out is None or _is_beside(out, home)):
        return NotImplemented
    if function is np.matmul:
        result = _matmul(home, *args) if out is None else NotImplemented
    else:
        result = _guarded(_elementwise, home, function, args, out)
    return result if result is NotImplemented or out is not None else home._result(result)


def method(name: str, array: DeviceArray, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if not _is_beside(array, array) or options.get("out") is not None:
        return NotImplemented
    options = {key: value for key, value in options.items() if value is not None}
    function = _METHODS.get(name) or functools.partial(_operation, name)
    result = _guarded(function, array, *args, **options)
    if not isinstance(result, DeviceArray):
        return result
    return array._of(result) if name in ("astype", "copy") else array._result(result)


def _guarded(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """numpy then gives the answer, or its own error."""
    try:
        return function(*args, **kwargs)
    except (CompileError, LaunchError, OverflowError, TypeError):
        return NotImplemented


def _is_beside(array: object, home: DeviceArray) -> bool:
    return (
        isinstance(array, DeviceArray)
        and array._backend is home._backend
        and _has(home._backend, array.dtype)
    )


@functools.cache
def _has(backend: Backend, *dtypes: DType) -> bool:
    return all(dtype.name in _TYPES and not backend.lacks(dtype) for dtype in dtypes)


def _operand(home: DeviceArray, value: Any) -> Any:
    if type(value) is np.ndarray or type(value) in (bool, list, tuple):
        value = np.asarray(value)
        value = (
            home._beside(value) if value.ndim and _has(home._backend, value.dtype) else value[()]
        )
    if type(value) in _WEAK or isinstance(value, np.generic) or _is_beside(value, home):
        return value
    raise TypeError


def _elementwise(home: DeviceArray, function: np.ufunc, args: Sequence[Any], out: Any) -> Any:
    operands = [_operand(home, value) for value in args]
    if function is np.power and type(operands[1]) is int and operands[1] == 2:
        function, operands = (
            (np.square, operands[:1]) if home.dtype != bool else (function, operands)
        )
    types: tuple[Any, ...] = tuple([type(x) if type(x) in _WEAK else x.dtype for x in operands])
    formula = _formula(function, types, None if out is None else out.dtype)
    if not _has(home._backend, *formula.inputs, formula.output):
        raise TypeError
    operands = [
        x if isinstance(x, DeviceArray) else dtype.type(x)
        for x, dtype in zip(operands, formula.inputs, strict=True)
    ]
    return elementwise.apply(formula, operands, out)


@functools.lru_cache(1024, typed=True)
def _formula(function: np.ufunc, types: tuple[Any, ...], out: DType | None) -> Formula:
    name = function.__name__
    if getattr(np, name, None) is not function or function.signature or function.nout != 1:
        raise TypeError
    *inputs, output = function.resolve_dtypes((*types, out))
    kind, usual = inputs[0].kind, f"np.{name}({', '.join('abc'[: len(inputs)])})"
    special = (e for (own, kinds), e in _EXPRESSIONS.items() if own == name and kind in kinds)
    expression = next(special, usual)
    if expression is None or (kind == "c" and name not in _FOR_COMPLEX):
        raise TypeError
    return Formula(name, expression, tuple(inputs), output)


def _operation(name: str, array: DeviceArray, /, *args: Any, **options: Any) -> Any:
    """Past `noted`, since nbval's record has nothing of what numpy's names compute."""
    if "backend" in options or array.dtype.kind == "c":
        raise TypeError
    return getattr(ops, name).__wrapped__(array, *args, **options, backend=array.backend)


def _matmul(home: DeviceArray, *args: Any) -> Any:
    def product() -> Any:
        a, b = (_operand(home, value) for value in args)
        if not (isinstance(a, DeviceArray) and isinstance(b, DeviceArray)):
            raise TypeError
        result, dtype = _operation("matmul", a, b), np.result_type(a.dtype, b.dtype)
        return result if result.dtype == dtype else elementwise.convert(result, dtype)

    return _guarded(product)


def _dot(array: DeviceArray, other: Any) -> Any:
    is_matmul = all(getattr(x, "ndim", 0) in (1, 2) for x in (array, other))
    return _matmul(array, array, other) if is_matmul else NotImplemented


def _astype(array: DeviceArray, dtype: Any, *, copy: bool = True) -> DeviceArray:
    dtype = np.dtype(dtype)
    if not (_has(array._backend, dtype) and dtype.isnative) or (array.dtype.kind == "c") > (
        dtype.kind == "c"
    ):
        raise TypeError
    if array.dtype.kind == "f" and dtype.kind in "iu" and dtype != np.int64:
        # numpy wraps what does not fit, where a kernel saturates.
        wide = np.dtype(np.int64 if dtype.itemsize > 2 else np.int32)
        if dtype == np.uint64 or not _has(array._backend, wide):
            raise TypeError
        return elementwise.apply(Formula("convert", "a", (wide,), dtype), [array], None)
    return elementwise.convert(array, dtype) if copy or dtype != array.dtype else array


def _copy(array: DeviceArray, order: str = "C") -> DeviceArray:
    if order != "C":
        raise TypeError
    return elementwise.convert(array, array.dtype, empty(array._backend, array.shape, array.dtype))


def _fill(array: DeviceArray, value: Any) -> None:
    elementwise.convert(np.array(value, array.dtype).reshape(1)[0], array.dtype, array)


def _truth(extreme: str, array: DeviceArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _operation(extreme, _astype(array, bool, copy=False), axis, keepdims=keepdims)


_METHODS: dict[str, Callable[..., Any]] = {
    "astype": _astype,
    "copy": _copy,
    "dot": _dot,
    "fill": _fill,
    "any": functools.partial(_truth, "max"),
    "all": functools.partial(_truth, "min"),
}

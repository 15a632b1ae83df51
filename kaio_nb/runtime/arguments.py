"""Matches a call's values to a kernel's parameters, and checks them against the annotations."""

from __future__ import annotations

import difflib
import enum
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kaio_nb import ir
from kaio_nb.arrays import hints
from kaio_nb.arrays.device_array import DeviceArray, require_unmasked
from kaio_nb.arrays.interop import Array, as_array
from kaio_nb.frontends.protocol import (
    NO_DEFAULT,
    NULL,
    ArgumentType,
    ConstValue,
    Parameter,
    ScalarType,
    TupleType,
)
from kaio_nb.frontends.records import word_of
from kaio_nb.frontends.text import spelling
from kaio_nb.support.errors import LaunchError
from kaio_nb.support.source import Span

Scalar = tuple[ScalarType, ir.Number]
Scalars = tuple[TupleType, tuple[ir.Number, ...]]
Converted = Mapping[str, Array | Scalar | Scalars | ConstValue]

MAX_TUPLE = 64
_COMPLEX = (complex, np.complexfloating)


def match(
    kernel: str,
    span: Span,
    parameters: Sequence[Parameter],
    constants: Mapping[str, object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> dict[str, object]:
    """A value for each parameter, in order. `constants` stand in for compile-time parameters."""
    names = [p.name for p in parameters]
    if any(p.pair for p in parameters):
        args, kwargs = _split_complex(parameters, args, kwargs)
    in_order = positional(parameters, constants, len(args))
    usage = f"call it as {kernel}[grid, block]({', '.join(names)})"
    if len(args) > len(in_order):
        raise LaunchError(f"{kernel} takes {_count(len(names))}, but got {len(args)}", span, usage)
    given = dict(zip(in_order, args, strict=False))
    for keyword, value in kwargs.items():
        name = spelling(keyword, names)
        if name not in names:
            close = difflib.get_close_matches(name, names, 1)
            hint = f"did you mean {close[0]}?" if close else usage
            raise LaunchError(f"{kernel} has no parameter called {name}", span, hint)
        if name in given:
            raise LaunchError(f"{kernel} got two values for {name}", span, usage)
        given[name] = value
    values = presets(parameters, constants) | given
    if missing := [p for p in parameters if p.name not in values]:
        listed = ", ".join(p.name for p in missing)
        raise LaunchError(f"{kernel} needs a value for {listed}", missing[0].span, usage)
    return {name: values[name] for name in names}


def _split_complex(
    parameters: Sequence[Parameter], args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[list[object], dict[str, object]]:
    """A complex number that is given for a `pair` becomes its two parts."""
    args, kwargs = list(args), dict(kwargs)
    for at, parameter in enumerate(parameters):
        value = args[at] if at < len(args) else kwargs.get(parameter.pair)
        if not (parameter.pair and isinstance(value, _COMPLEX)):
            continue
        if at < len(args):
            args[at : at + 1] = value.real, value.imag
        elif kwargs.keys().isdisjoint(names := (parameter.name, parameters[at + 1].name)):
            del kwargs[parameter.pair]
            kwargs.update(zip(names, (value.real, value.imag), strict=True))
    return args, kwargs


def positional(
    parameters: Sequence[Parameter], constants: Mapping[str, object], count: int
) -> list[str]:
    """The parameters that `count` arguments fill. Those that `constants` set may be skipped."""
    skips = count < len(parameters)
    return [p.name for p in parameters if not (skips and p.kind == "const" and p.name in constants)]


def presets(parameters: Sequence[Parameter], constants: Mapping[str, object]) -> dict[str, object]:
    """The values of the parameters that a call may leave out."""
    values = {p.name: p.default for p in parameters if p.default is not NO_DEFAULT}
    fixed = (p.name for p in parameters if p.kind == "const" and p.name in constants)
    return values | {name: constants[name] for name in fixed}


def _count(arguments: int) -> str:
    return f"{arguments} argument{'s' * (arguments != 1)}"


def convert(parameter: Parameter, value: object) -> Array | Scalar | Scalars | ConstValue:
    if parameter.kind == "const":
        return _constant(parameter, parameter.adapt(value) if parameter.adapt else value)
    if isinstance(value, ConstValue):
        return value
    if value is None and parameter.flat:
        return NULL, 0
    is_name = value is None or (isinstance(value, enum.Enum) and not _is_number(value))
    if is_name and parameter.takes_constants and parameter.kind == "any":
        return ConstValue(value)
    array = None if isinstance(value, (int, float)) else as_array(value, parameter.name)
    if array is not None and array is not value:
        require_unmasked(value, parameter.name, parameter.span)
    if array is not None and parameter.kind in ("any", "array"):
        is_checked = parameter.check_elements and (parameter.flat or parameter.dense)
        if is_checked or (parameter.flat and parameter.dtype is None):
            array = _as_numbers(parameter, array)
        _check_dtype(parameter, array.dtype, value)
        _check_rank(parameter, array)
        return array
    if array is not None and not array.shape:
        value = np.asarray(array)[()]
    if (parameter.kind == "any" and isinstance(value, _COMPLEX)) or (
        parameter.kind == "scalar" and parameter.complex and isinstance(value, numbers.Complex)
    ):
        return _scalars(parameter, value)
    if parameter.kind == "any" and isinstance(value, tuple) and _holds_numbers(value):
        return _scalars(parameter, value)
    if parameter.kind != "array" and _is_number(value):
        return _scalar(parameter, value)
    raise _wrong_kind(parameter, value if array is None else array)


def _holds_numbers(value: tuple[object, ...]) -> bool:
    """Whether it is numbers at every depth, and few enough to be a kernel's parameters."""
    pending = list(value[: MAX_TUPLE + 1])
    for item in pending:
        if isinstance(item, tuple):
            pending += item[: MAX_TUPLE + 1]
        elif not (_is_number(item) or isinstance(item, _COMPLEX)):
            return False
        if len(pending) > MAX_TUPLE:
            return False
    return True


def _scalars(parameter: Parameter, value: Any) -> Scalars:
    """The type of a tuple or a complex number, and all its numbers in order."""
    is_complex, parameter = not isinstance(value, tuple), replace(parameter, complex=False)
    types: list[ArgumentType] = []
    flat: list[ir.Number] = []
    for item in (value.real, value.imag) if is_complex else value:
        if _is_number(item):
            type, number = _scalar(parameter, item)
            types.append(type)
            flat.append(number)
        else:
            inner, inside = _scalars(parameter, item)
            types.append(inner)
            flat += inside
    return TupleType(tuple(types), is_complex, getattr(value, "_fields", ())), tuple(flat)


def element_type(dtype: np.dtype[Any]) -> ir.Scalar | None:
    """The type of an element, or of each part of a complex one."""
    return {"complex64": ir.F32, "complex128": ir.F64}.get(dtype.name) or ir.from_numpy(dtype)


def _as_numbers(parameter: Parameter, array: Array) -> Array:
    """Structs and complex numbers as the numbers that make them up, along a new last axis."""
    dtype = array.dtype
    if parameter.check_elements:
        parameter.check_elements(dtype)
    if dtype.kind == "c" and element_type(dtype):
        part = np.empty(0, dtype).real.dtype
    elif dtype.names is not None and dtype.itemsize and not dtype.hasobject:
        word = np.dtype(f"u{math.gcd(dtype.itemsize, 4)}")
        part = parameter.dtype.numpy if parameter.dtype else word
    else:
        return array
    count = dtype.itemsize // part.itemsize
    if isinstance(array, np.ndarray):
        return array.view(np.dtype((part, (count,))))
    form = part, (*array.shape, count), (*array.strides, part.itemsize)
    return DeviceArray(array._backend, array._pointer, *form, array._writeable)


def _is_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return ir.from_numpy(value.dtype) is not None
    return isinstance(value, numbers.Real)


def _constant(parameter: Parameter, value: object) -> ConstValue:
    try:
        hash(value)
    except TypeError:
        raise LaunchError(
            f"{parameter.name} is a compile-time constant, but it was given {_describe(value)}",
            parameter.span,
            "a constant is a number, a dtype or a tuple of them",
        ) from None
    return ConstValue(value)


def _check_dtype(parameter: Parameter, dtype: np.dtype[Any], value: object) -> None:
    name, wanted, found = parameter.name, parameter.dtype, element_type(dtype)
    is_complex = dtype.kind == "c"
    if wanted is not None and (found is not wanted or is_complex != parameter.complex):
        plain = parameter.complex or is_complex
        declared = _declared(parameter) if plain else f"{wanted} ({wanted.numpy_name})"
        message = f"{name} is declared as {declared}, but the array is {dtype.name}"
    elif found is None and (parameter.flat or not word_of(dtype)):
        message = f"{name} is an array of {dtype.name}, which kernels do not have"
    else:
        return
    raise LaunchError(message, parameter.span, _dtype_hint(parameter, dtype, value))


def _declared(parameter: Parameter) -> str | None:
    """numpy's name for the declared element type."""
    if parameter.dtype is None:
        return None
    return f"complex{2 * parameter.dtype.bits}" if parameter.complex else parameter.dtype.numpy_name


def _dtype_hint(parameter: Parameter, dtype: np.dtype[Any], value: object) -> str:
    name, declared, found = parameter.name, _declared(parameter), element_type(dtype)
    if dtype.names:
        field = hints.through_numpy(name, value, f"[{dtype.names[0]!r}]")
        return f"pass each field as an array of its own, as in {field}"
    if dtype.kind == "c" and found and not parameter.complex:
        spelt = ("float2 *" if found is ir.F32 else "double2 *") if parameter.flat else dtype.name
        return f"declare it as {spelt}, or pass its real and imaginary parts as separate arrays"
    if dtype.kind in "SUV" and found is None:
        as_bytes = f"{name} = np.frombuffer({name}.tobytes(), np.uint8).copy()"
        return f"kernels work on numbers; for its bytes, use {as_bytes}"
    if declared is None:
        usual = {"c": "complex128", "m": "int64", "M": "int64"}.get(dtype.kind, "float64")
        return f"convert it first, for example with {hints.converted(name, value, usual)}"
    may_declare = found and not (parameter.flat or parameter.dense or parameter.complex)
    instead = f", or declare it as {found}" if may_declare else ""
    return f"convert it first, with {hints.converted(name, value, declared)}{instead}"


def _check_rank(parameter: Parameter, array: Array) -> None:
    name, has_parts = parameter.name, array.dtype.kind == "c" or bool(array.dtype.names)
    if parameter.flat:
        return
    if parameter.ndim is not None and array.ndim != parameter.ndim:
        raise LaunchError(
            f"{name} is declared as {parameter.ndim}-D, but the array has shape {array.shape}",
            parameter.span,
            f"reshape it, or declare it as {_annotation(array)}",
        )
    if array.ndim + has_parts > ir.MAX_RANK:
        message = f"{name} has {array.ndim} axes, and the limit is {ir.MAX_RANK - has_parts}"
        raise LaunchError(message, parameter.span)


def _annotation(array: Array) -> str:
    element = array.dtype.name if array.dtype.kind == "c" else element_type(array.dtype)
    return f"{element}[{', '.join(':' * array.ndim) or '()'}]"


def _scalar(parameter: Parameter, value: Any) -> Scalar:
    own = ir.from_numpy(value.dtype) if isinstance(value, np.generic) else None
    number = value.item() if own else value
    if not isinstance(number, (bool, float)):
        number = int(number) if isinstance(number, numbers.Integral) else float(number)

    if parameter.dtype is not None and parameter.kind == "scalar":
        type = ScalarType(parameter.dtype)
    elif parameter.kind == "any" and (own or isinstance(number, bool)):
        type = ScalarType(own or ir.BOOL)
    else:
        whole = parameter.kind == "int" or (parameter.kind == "any" and isinstance(number, int))
        type = ScalarType(ir.I64 if whole else ir.F64, plain=True)
    return type, fit(parameter, number, type.dtype)


def fit(parameter: Parameter, number: ir.Number, type: ir.Scalar) -> ir.Number:
    """`number` as a `type`. A float may round; nothing else may change."""
    if type.is_float:
        result = ir.const(type, number).value
        if not math.isinf(result) or abs(number) == math.inf:
            return result
        problem = f"too large for {type}"
    elif isinstance(number, float) and not number.is_integer():
        problem = f"not a whole number, as {type} needs"
    elif type.min <= number <= type.max:
        return bool(number) if type is ir.BOOL else int(number)
    else:
        problem = f"outside the range of {type}, {type.min} to {type.max}"
    shown = number if isinstance(number, float) or abs(number) < 10**40 else "a huge integer"
    raise LaunchError(f"{parameter.name} was given {shown}, which is {problem}", parameter.span)


def _wrong_kind(parameter: Parameter, value: object) -> LaunchError:
    name = parameter.name
    wanted = {"any": "an array or a number", "array": "an array"}.get(parameter.kind, "a number")
    hint = ""
    if parameter.kind in ("any", "array"):
        dtype = _declared(parameter)

        def made(call: str) -> str:
            return hints.with_dtype(call + ", dtype={})", dtype) if dtype else call + ")"

        if (
            parameter.kind == "any"
            and isinstance(value, tuple)
            and any(hasattr(item, "__len__") for item in value)
        ):
            hint = f"a tuple holds up to {MAX_TUPLE} numbers, arrays and tuples"
        elif _is_number(value):
            hint = f"for a single result, pass an array of one element: {made('np.zeros(1')}"
        elif isinstance(value, (list, tuple, range)) or hasattr(value, "__array__"):
            hint = f"make an array of it first: {made(f'{name} = np.array({name}')}"
    elif isinstance(value, (np.ndarray, DeviceArray)) and element_type(value.dtype):
        hint = f"to take an array, declare it as {name}: {_annotation(value)}"
    return LaunchError(
        f"{name} must be {wanted}, but it was given {_describe(value)}", parameter.span, hint
    )


def _describe(value: object) -> str:
    if value is None:
        return "None"
    if _is_number(value):
        return "a number"
    if isinstance(shape := getattr(value, "shape", None), tuple) and hasattr(value, "strides"):
        return f"an array of shape {shape}"
    return f"a value of type {type(value).__name__}"

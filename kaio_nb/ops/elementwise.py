"""Generates and launches a kernel for an expression of single elements, with broadcasting."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kaio_nb.api import Kernel, load
from kaio_nb.arrays import broadcasting, device_array, layout
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.layout import Shape
from kaio_nb.backends.protocol import Memory, Pointer
from kaio_nb.ops.sizes import as_numbers, cdiv, power_of_two, vector_length
from kaio_nb.support.bounded_cache import BoundedCache

DType = np.dtype[Any]
Operand = DeviceArray | np.generic

_SHORTEST_ROW = 64  # a shorter one would leave most of a block idle
# A block takes part of one row, so that only blocks divide to find their place, and not threads.
_BY_ROWS = """
def {name}({parameters}):
    parts = (out.shape[-1] + {reach} - 1) // {reach}
    _i, j = block_idx.x // parts, block_idx.x % parts * {reach} + thread_idx.x * {length}
    if j < out.shape[-1]:
        {body}
"""
_FLAT = """
def {name}({parameters}):
    _i = global_idx.x * {length}
    if _i < out.size:
        {body}
"""


class Formula(NamedTuple):
    """`expression` is in the kernel language, of `a`, `b` and `c`, whose types are `inputs`."""

    name: str
    expression: str
    inputs: tuple[DType, ...]
    output: DType


class _Plan(NamedTuple):
    shape: Shape
    strides: Shape
    forms: Sequence[tuple[Shape, Shape, DType]]
    kernel: Kernel
    options: tuple[Any, ...]


_PLANS: BoundedCache[Hashable, _Plan] = BoundedCache(512)


def apply(formula: Formula, operands: Sequence[Operand], out: DeviceArray | None) -> DeviceArray:
    """The arrays are on one backend, and there is at least one. The call does not wait."""
    if out is not None:
        operands = [_apart(operand, out) for operand in operands]
    key: tuple[Any, ...] = (
        formula,
        out is None,
        *[getattr(x, "_form", type(x)) for x in (*operands, out) if x is not None],
    )
    if (plan := _PLANS.get(key)) is None:
        plan = _PLANS[key] = _plan(formula, operands, out)
    if out is None:
        backend = next(x._backend for x in operands if isinstance(x, DeviceArray))
        out = device_array.empty(backend, plan.shape, formula.output, plan.strides)
    if out.size:
        forms = iter(plan.forms)
        arguments = [
            x._view(0, *next(forms)) if isinstance(x, DeviceArray) else x for x in (*operands, out)
        ]
        plan.kernel.dispatch(plan.options, None, *arguments)
    return out


def convert(array: Operand, dtype: DType, out: DeviceArray | None = None) -> DeviceArray:
    return apply(Formula("convert", "a", (dtype,), dtype), [array], out)


def _apart(operand: Operand, out: DeviceArray) -> Operand:
    if isinstance(operand, DeviceArray) and broadcasting.is_overwritten(operand, out):
        return convert(operand, operand.dtype)
    return operand


def _plan(formula: Formula, operands: Sequence[Operand], out: DeviceArray | None) -> _Plan:
    arrays = [x for x in (*operands, out) if isinstance(x, DeviceArray)]
    backend, shape = arrays[0]._backend, np.broadcast_shapes(*(x.shape for x in arrays))
    if out is None:
        like = next((x.strides for x in arrays if x.shape == shape), (0,) * len(shape))
        strides = layout.strides_like(shape, like, formula.output.itemsize)
        out = DeviceArray(backend, Pointer(Memory(0, 0, None), 0), formula.output, shape, strides)
        arrays.append(out)
    elif out.shape != shape:
        raise ValueError(f"the result has shape {shape}, and out has shape {out.shape}")
    ndim, forms = broadcasting.loop_forms(shape, arrays)
    *rows, width = forms[0][0]
    by_rows = bool(rows) and width >= _SHORTEST_ROW
    looped = (x._view(0, *form) for x, form in zip(arrays, forms, strict=True))
    length = vector_length(width, *looped) if backend.is_gpu and (by_rows or not rows) else 1
    block = min(256 if backend.is_gpu else 1024, power_of_two(width // length if by_rows else 1024))
    given = tuple((x.dtype, isinstance(x, DeviceArray)) for x in operands)
    kernel = _kernel(formula, given, out.dtype, ndim, length, block if by_rows else 0)
    grid = (
        math.prod(rows) * cdiv(width, block * length) if by_rows else cdiv(out.size, block * length)
    )
    views = [(*form, as_numbers(x).dtype) for form, x in zip(forms, arrays, strict=True)]
    return _Plan(shape, out.strides, views, kernel, (grid, block, backend.name, 0, False))


def _cast(value: str, source: DType | None, target: DType) -> str:
    if source == target:
        return value
    name = "bf16" if target.name == "bfloat16" else f"np.{target.name}"
    return f"({value}) != 0" if target.kind == "b" else f"{name}({value})"


@functools.lru_cache(256)
def _kernel(
    formula: Formula,
    given: tuple[tuple[DType, bool], ...],
    stored: DType,
    ndim: int,
    length: int,
    row_block: int,
) -> Kernel:
    """`given` has each operand's type, and whether it is an array. `length` is that of a vector."""
    index = broadcasting.index_source("out", ndim - bool(row_block))[1] + ", j" * bool(row_block)
    names, before, each = [f"x{n}" for n in range(len(given))], [], []
    for name, letter, (dtype, is_array), wanted in zip(
        names, "abc", given, formula.inputs, strict=False
    ):
        if is_array and length > 1:
            before.append(f"{name}s = load_vector({name}, ({index}), {length})")
        element = name if not is_array else f"{name}s[k]" if length > 1 else f"{name}[{index}]"
        element = f"({element} != 0)" if is_array and dtype.kind == "b" else element
        each.append(f"{letter} = {_cast(element, dtype, wanted)}")
    value = _cast(_cast(formula.expression, None, formula.output), formula.output, stored)
    if length == 1:
        body = [*each, f"out[{index}] = {value}"]
    else:
        loop = [f"    {line}" for line in (*each, f"results[k] = {value}")]
        before += [f"results = local({length}, out.dtype)", f"for k in unroll(range({length})):"]
        body = [*before, *loop, f"store_vector(out, ({index}), results)"]
    name, text = f"{formula.name}_elements", _BY_ROWS if row_block else _FLAT
    parts = {"parameters": ", ".join((*names, "out")), "body": "\n        ".join(body)}
    text = text.format(name=name, length=length, reach=row_block * length, **parts)
    module, _ = load(text, {"np": np}, "python")
    return Kernel(module, module.kernels[name], {}, is_library=True)

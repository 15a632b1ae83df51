"""Conversions to and from f16 and bf16, in operations that every machine has."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kaio_nb import ir
from kaio_nb.codegen.llvm.values import Value

if TYPE_CHECKING:
    from kaio_nb.codegen.llvm.arithmetic import Arithmetic


def convert(op: Arithmetic, value: Value, type: ir.Scalar) -> Value:
    if value.type is ir.F16:
        return op.cast(_from_f16(op, value), type)
    if value.type is ir.BF16:
        return op.cast(op.bitcast(op("shl", _bits(op, value), 16), ir.F32), type)
    single = _round_to_odd(op, value)
    return _to_f16(op, single) if type is ir.F16 else _to_bf16(op, single)


def _bits(op: Arithmetic, half: Value) -> Value:
    return op.cast(op.bitcast(half, ir.U16), ir.U32)


def _from_f16(op: Arithmetic, half: Value) -> Value:
    if op.lanes.machine.converts_f16:
        return op.convert_half("fpext", half)
    bits = _bits(op, half)
    magnitude = op("shl", op("and", bits, 0x7FFF), 13)
    finite = op.bitcast(op("mul", op.bitcast(magnitude, ir.F32), 2.0**112), ir.U32)
    result = op(
        "select", op("ge", magnitude, 0x7C00 << 13), op("or", magnitude, 0xFF << 23), finite
    )
    return op.bitcast(op("or", result, op("shl", op("and", bits, 0x8000), 16)), ir.F32)


def _round_to_odd(op: Arithmetic, value: Value) -> Value:
    """An f32 whose last bit says that bits were lost, so that rounding it again is exact."""
    if value.type is ir.F32 or value.type.size < 4:
        return op.cast(value, ir.F32)
    if value.type.is_int and value.type.size == 8:
        sticky = op("and", op("or", value, op("add", op("and", value, 0x7FF), 0x7FF)), ~0x7FF)
        value = op("select", op("lt", op("abs", value), 1 << 53), value, sticky)
    double = op.cast(value, ir.F64)
    nearest = op.cast(double, ir.F32)
    back = op.cast(nearest, ir.F64)
    overshot = op.cast(op("gt", op("abs", back), op("abs", double)), ir.U32)
    truncated = op("sub", op.bitcast(nearest, ir.U32), overshot)
    return op.bitcast(op("or", truncated, op.cast(op("ne", back, double), ir.U32)), ir.F32)


def _round_off(op: Arithmetic, bits: Value, count: int) -> Value:
    """Drop the low bits, to nearest even."""
    odd = op("and", op("shr", bits, count), 1)
    return op("shr", op("add", op("add", bits, (1 << count - 1) - 1), odd), count)


def _to_bf16(op: Arithmetic, single: Value) -> Value:
    rounded = _round_off(op, op.bitcast(single, ir.U32), 16)
    return op.bitcast(
        op.cast(op("select", op("ne", single, single), 0x7FFF, rounded), ir.U16), ir.BF16
    )


def _to_f16(op: Arithmetic, single: Value) -> Value:
    if op.lanes.machine.converts_f16:
        return op.convert_half("fptrunc", single)
    size = op("abs", single)
    normal = _round_off(op, op("sub", op.bitcast(size, ir.U32), 112 << 23), 13)
    # The last place of 0.5 is the smallest f16, so this addition does the rounding.
    subnormal = op("sub", op.bitcast(op("add", size, 0.5), ir.U32), 126 << 23)
    result = op("select", op("lt", size, 2.0**-14), subnormal, op("min", normal, 0x7C00))
    result = op("select", op("ne", single, single), 0x7E00, result)
    sign = op("and", op("shr", op.bitcast(single, ir.U32), 16), 0x8000)
    return op.bitcast(op.cast(op("or", result, sign), ir.U16), ir.F16)

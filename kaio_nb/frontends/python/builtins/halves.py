"""numba's `cuda.fp16`: functions that take float16 numbers, and round their result to one."""

from __future__ import annotations

from kaio_nb import ir
from kaio_nb.frontends.python.builtins.table import family, function
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import operand
from kaio_nb.frontends.python.values import Number, Value

_UNARY = "neg abs sin cos log log2 log10 exp exp2 exp10 sqrt rsqrt rcp floor ceil trunc rint"


def _widened(cx: Emitter, value: Value) -> ir.Operand:
    """An f32 has enough digits that rounding a sum, product, quotient or root twice is harmless."""
    return cx.cast(operand(cx, value, ir.F16), ir.F32)


@family(**{name: f"cuda.fp16.h{name}" for name in _UNARY.split()})
def _unary(name: str, cx: Emitter, x: Value) -> Value:
    name, *first = {"rcp": ("div", 1), "exp10": ("pow", 10)}.get(name, (name,))
    return Number(cx.cast(cx.op(name, *first, _widened(cx, x)), ir.F16))


@family(**{name: f"cuda.fp16.h{name}" for name in ("add", "sub", "mul", "div", "min", "max")})
def _binary(name: str, cx: Emitter, a: Value, b: Value) -> Value:
    return Number(cx.cast(cx.op(name, _widened(cx, a), _widened(cx, b)), ir.F16))


@family(**{name: f"cuda.fp16.h{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge")})
def _comparison(name: str, cx: Emitter, a: Value, b: Value) -> Value:
    x, y = _widened(cx, a), _widened(cx, b)
    if name == "ne":  # as in CUDA, it is false with a NaN
        return Number(cx.op("or", cx.op("lt", x, y), cx.op("gt", x, y)))
    return Number(cx.op(name, x, y))


@function("cuda.fp16.hfma")
def _fma(cx: Emitter, a: Value, b: Value, c: Value) -> Value:
    halves = (operand(cx, value, ir.F16) for value in (a, b, c))
    pair = cx.op("fma_f16x2", *(cx.op("pack_halves", half, half) for half in halves))
    return Number(cx.op("bitcast", cx.cast(pair, ir.U16), type=ir.F16))

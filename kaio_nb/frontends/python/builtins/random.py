"""Blackman and Vigna's xoroshiro128+ (2016), giving the numbers that numba's does.

The states are an array of u64 with a row of two for each generator, or records of two u64.
"""

from __future__ import annotations

import math

from kaio_nb import ir
from kaio_nb.frontends.python import arrays, views
from kaio_nb.frontends.python.builtins.table import family, function
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import operand
from kaio_nb.frontends.python.values import Array, Kind, Literal, Number, Value, describe


def _rotate(cx: Emitter, word: ir.Operand, count: int) -> ir.Operand:
    return cx.op("or", cx.op("shl", word, count), cx.op("shr", word, 64 - count))


@function("cuda.random.xoroshiro128p_next")
def _next(cx: Emitter, states: Value, index: Value) -> Number:
    columns: list[tuple[Array, list[arrays.Index]]]
    if isinstance(states, Array) and views.field_names(states) == ("s0", "s1") and states.ndim == 1:
        columns = [(views.field(cx, states, name), []) for name in ("s0", "s1")]
    elif isinstance(states, Array) and states.element == Kind(ir.U64) and states.ndim == 2:
        columns = [(states, [arrays.Index(Literal(n), str(n))]) for n in (0, 1)]
    else:
        raise cx.error(
            f"expected the generator's states, and got {describe(states)}",
            "make them with kaio_nb.cuda.random.create_xoroshiro128p_states",
        )
    row = arrays.indices_of(Number(operand(cx, index, ir.I64)), cx.argument_texts(1))
    words = [arrays.Element(cx, array, [*row, *column]) for array, column in columns]
    first, second = (operand(cx, word.load(), ir.U64) for word in words)
    mixed = cx.op("xor", first, second)
    spread = cx.op("xor", mixed, cx.op("shl", mixed, 14))
    words[0].store(Number(cx.op("xor", _rotate(cx, first, 55), spread)))
    words[1].store(Number(_rotate(cx, mixed, 36)))
    return Number(cx.op("add", first, second))


@function("cuda.random.xoroshiro128p_uniform_float64")
def _uniform64(cx: Emitter, states: Value, index: Value) -> Number:
    top = cx.op("shr", _next(cx, states, index).operand, 11)
    return Number(cx.op("mul", cx.cast(top, ir.F64), 2.0**-53))


@function("cuda.random.xoroshiro128p_uniform_float32")
def _uniform32(cx: Emitter, states: Value, index: Value) -> Number:
    return Number(cx.cast(_uniform64(cx, states, index).operand, ir.F32))


@family(**{f"f{bits}": f"cuda.random.xoroshiro128p_normal_float{bits}" for bits in (32, 64)})
def _box_muller(name: str, cx: Emitter, states: Value, index: Value) -> Number:
    """numba draws f32 uniforms for either type."""
    type = ir.SCALARS[name]
    first, second = (_uniform32(cx, states, index).operand for _ in range(2))
    radius = cx.op("sqrt", cx.op("mul", cx.cast(cx.op("log", first), type), -2))
    angle = cx.op("mul", cx.cast(second, type), math.tau)
    return Number(cx.op("mul", radius, cx.op("cos", angle)))

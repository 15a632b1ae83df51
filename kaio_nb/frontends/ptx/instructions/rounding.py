"""Float results that round toward zero, down or up, which the IR has no operations for.

Each is the nearest float, moved by one step if the sign of its error shows it on the wrong side.
The errors are exact unless they underflow, which takes an operand or a result near the subnormals
in an fma, or in an f64 product, quotient or root.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from kaio_nb import ir
from kaio_nb.frontends.ptx.machine import Machine, signed, widened

DIRECTED = ("rz", "rm", "rp")


def directed(m: Machine, name: str, values: Sequence[ir.Operand], mode: str) -> ir.Operand:
    if name == "sub":
        name, values = "add", (values[0], m.op("neg", values[1]))
    nearest = m.op(name, *values)
    error = _error(m, name, values, nearest)
    # A result that overflowed is further from zero than the exact one.
    finite = [m.op("lt", m.op("abs", value), math.inf) for value in values]
    if name == "div":
        finite.append(m.op("ne", values[1], 0.0))
    overflowed = reduce(lambda a, b: m.op("and", a, b), finite, _is_infinite(m, nearest))
    error = m.op("select", overflowed, m.cast(m.op("neg", nearest), error.type), error)
    result = step(m, nearest, m.op("gt", error, 0.0), m.op("lt", error, 0.0), mode)
    if mode == "rm" and name in ("add", "fma"):
        # An exact zero is negative here, unless it is the sum of two positive zeros.
        mirrored = [v if name == "fma" and k == 1 else m.op("neg", v) for k, v in enumerate(values)]
        result = m.op("select", m.op("eq", result, 0.0), m.op("neg", m.op(name, *mirrored)), result)
    return result


def step(
    m: Machine, nearest: ir.Operand, too_low: ir.Operand, too_high: ir.Operand, mode: str
) -> ir.Operand:
    """The directed rounding of a value, from its nearest float and the side that this is on.

    The mode "odd" gives a float that can be rounded again, to fewer bits, with no further error.
    """
    whole = signed(nearest.type)
    bits = m.cast(m.retype(nearest, whole), widened(whole))
    negative = m.op("lt", bits, 0)
    if mode == "rz":
        moves: ir.Operand = m.op("select", negative, too_low, too_high)
    elif mode == "odd":
        moves = m.op("and", m.op("or", too_low, too_high), m.op("eq", m.op("and", bits, 1), 0))
    else:
        moves = too_high if mode == "rm" else too_low
    shrinks = m.op("eq", negative, too_low)
    moved = m.op("select", shrinks, m.op("sub", bits, 1), m.op("add", bits, 1))
    return m.retype(m.cast(m.op("select", moves, moved, bits), whole), nearest.type)


def two_sum(m: Machine, a: ir.Operand, b: ir.Operand) -> tuple[ir.Operand, ir.Operand]:
    """The rounded sum, and what it lacks of the exact one (Knuth's method)."""
    total = m.op("add", a, b)
    b_part = m.op("sub", total, a)
    a_part = m.op("sub", total, b_part)
    return total, m.op("add", m.op("sub", a, a_part), m.op("sub", b, b_part))


def _is_infinite(m: Machine, value: ir.Operand) -> ir.Operand:
    return m.op("eq", m.op("abs", value), math.inf)


def _error(m: Machine, name: str, values: Sequence[ir.Operand], nearest: ir.Operand) -> ir.Operand:
    """A value with the sign of the exact result less `nearest`."""
    if name == "add":
        return two_sum(m, *values)[1]
    if name == "fma":  # Boldo and Muller's method
        a, b, c = values
        product = m.op("mul", a, b)
        upper, lowest = two_sum(m, c, m.op("fma", a, b, m.op("neg", product)))
        total, rest = two_sum(m, product, upper)
        return m.op("add", m.op("add", m.op("sub", total, nearest), rest), lowest)
    a, b, r = (m.cast(value, ir.F64) for value in (values[0], values[-1], nearest))
    if name == "mul":
        return m.op("fma", a, b, m.op("neg", r))
    if name == "sqrt":
        return m.op("fma", m.op("neg", r), r, a)
    remainder = m.op("fma", m.op("neg", r), b, a)
    return m.op("select", m.op("lt", b, 0.0), m.op("neg", remainder), remainder)

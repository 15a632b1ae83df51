"""Arithmetic on complex numbers, as pairs of floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import built_in, kind_of, operand, parts
from kaio_nb.frontends.python.values import Complex, Kind, Value, known_int

_LONGEST_PRODUCT = 100
Pair = tuple[ir.Operand, ir.Operand]
Function = Callable[[Emitter, Complex], Complex]


def pair(cx: Emitter, value: Value, kind: Kind) -> Pair:
    real, imag = parts(cx, value)
    return operand(cx, real, kind.type), operand(cx, imag, kind.type)


def binary(cx: Emitter, name: str, left: Value, right: Value, kind: Kind) -> Complex:
    (a, b), (c, d) = pair(cx, left, kind), pair(cx, right, kind)
    if name in ("add", "sub"):
        return Complex(cx.op(name, a, c), cx.op(name, b, d), kind.plain)
    if name not in ("mul", "div"):
        raise cx.error("complex numbers have no `//` or `%`")
    if not kind_of(cx, right).complex:
        return Complex(cx.op(name, a, c), cx.op(name, b, c), kind.plain)
    if name == "div":
        with built_in(cx, "complex division"):
            return Complex(*_divide(cx, a, b, c, d), kind.plain)
    if not kind_of(cx, left).complex:
        return Complex(cx.op("mul", a, c), cx.op("mul", a, d), kind.plain)
    real = cx.op("fma", a, c, cx.op("neg", cx.op("mul", b, d)))
    return Complex(real, cx.op("fma", a, d, cx.op("mul", b, c)), kind.plain)


def _divide(cx: Emitter, a: ir.Operand, b: ir.Operand, c: ir.Operand, d: ir.Operand) -> Pair:
    """Smith's method: scaling by the divisor's larger part keeps its square from overflowing."""
    upright = cx.op("ge", cx.op("abs", c), cx.op("abs", d))
    large, small = cx.select(upright, c, d), cx.select(upright, d, c)
    first, second = cx.select(upright, a, b), cx.select(upright, b, a)
    ratio = cx.op("div", small, large)
    scale = cx.op("fma", small, ratio, large)
    real = cx.op("div", cx.op("fma", second, ratio, first), scale)
    factor, term = (cx.select(upright, *xs) for xs in ((cx.op("neg", a), b), (b, cx.op("neg", a))))
    return real, cx.op("div", cx.op("fma", factor, ratio, term), scale)


def compare(cx: Emitter, name: str, left: Value, right: Value, kind: Kind) -> ir.Operand:
    if name not in ("eq", "ne"):
        raise cx.error("complex numbers have no order", "compare `abs(z)` or `z.real`")
    (a, b), (c, d) = pair(cx, left, kind), pair(cx, right, kind)
    return cx.fold("and" if name == "eq" else "or", cx.fold(name, a, c), cx.fold(name, b, d))


def power(cx: Emitter, base: Complex, exponent: Value, kind: Kind) -> Complex:
    zero, one = ir.const(kind.type, 0), ir.const(kind.type, 1)
    unit = Complex(one, zero, kind.plain)
    count = known_int(exponent)
    if count is not None and abs(count) <= _LONGEST_PRODUCT:
        result = base if count else unit
        for bit in f"{abs(count):b}"[1:]:
            result = binary(cx, "mul", result, result, kind)
            if bit == "1":
                result = binary(cx, "mul", result, base, kind)
        return result if count >= 0 else binary(cx, "div", unit, result, kind)
    with built_in(cx, "pow"):
        result = exp(cx, binary(cx, "mul", log(cx, base), exponent, kind))
        at_zero = compare(cx, "eq", base, Complex(zero, zero), kind)
        limit = cx.select(compare(cx, "eq", exponent, Complex(zero, zero), kind), one, zero)
    real, imag = cx.select(at_zero, limit, result.real), cx.select(at_zero, zero, result.imag)
    return Complex(real, imag, kind.plain)


# Zeros, infinities and NaNs below follow Annex G of the C standard, as `cmath` and numpy do.


def _is_finite(cx: Emitter, x: ir.Operand) -> ir.Operand:
    return cx.op("lt", cx.op("abs", x), math.inf)


def _is_infinite(cx: Emitter, x: ir.Operand) -> ir.Operand:
    return cx.op("eq", cx.op("abs", x), math.inf)


def _rotated(
    cx: Emitter, sizes: Pair, angle: ir.Operand, factor: ir.Operand, infinite: ir.Operand
) -> Pair:
    """The sizes times the angle's cosine and sine, and then times `factor`.

    An angle that is not finite leaves a size of 0, and one `infinite` size, as they are.
    """
    lost = cx.op("not", _is_finite(cx, angle))
    real, imag = (
        cx.select(
            cx.op("and", lost, cx.op("eq", size, 0)),
            size,
            cx.op("mul", cx.op("mul", size, cx.op(name, angle)), factor),
        )
        for size, name in zip(sizes, ("cos", "sin"), strict=True)
    )
    level = cx.op("mul", angle, cx.op("copysign", 1, sizes[1]))
    real = cx.select(cx.op("and", lost, infinite), cx.op("abs", sizes[0]), real)
    return real, cx.select(cx.op("eq", angle, 0), level, imag)


def rect(cx: Emitter, size: ir.Operand, angle: ir.Operand) -> Pair:
    if isinstance(size, ir.Const) and 0 < abs(size.value) < math.inf:
        return cx.op("mul", size, cx.op("cos", angle)), cx.op("mul", size, cx.op("sin", angle))
    with built_in(cx, "rect"):
        size = cx.select(_is_finite(cx, angle), size, cx.op("abs", size))
        return _rotated(cx, (size, size), angle, ir.const(size.type, 1), _is_infinite(cx, size))


def _split(cx: Emitter, x: ir.Operand, size: ir.Operand) -> Pair:
    """A smaller x, and the factor that makes up for it, where exp(x) alone would overflow."""
    shift = math.log(np.finfo(x.type.numpy).max) // 1
    large = cx.op("gt", size, shift)
    rest = cx.select(large, cx.op("sub", x, cx.op("copysign", shift - 32, x)), x)
    return rest, cx.op("select", large, math.exp(shift - 32), ir.const(x.type, 1))


def exp(cx: Emitter, z: Complex) -> Complex:
    rest, factor = _split(cx, z.real, z.real)
    size, infinite = cx.op("exp", rest), cx.op("eq", z.real, math.inf)
    lost = cx.op("and", _is_finite(cx, z.real), cx.op("not", _is_finite(cx, z.imag)))
    size = cx.op("select", lost, math.nan, size)
    return Complex(*_rotated(cx, (size, size), z.imag, factor, infinite), z.plain)


def _hyperbolic(cx: Emitter, x: ir.Operand, y: ir.Operand, names: tuple[str, str]) -> Pair:
    """cosh(x + iy), or with the `names` swapped sinh(x + iy)."""
    rest, factor = _split(cx, x, cx.op("abs", x))
    sizes = cx.op(names[0], rest), cx.op(names[1], rest)
    return _rotated(cx, sizes, y, factor, _is_infinite(cx, x))


def sin(cx: Emitter, z: Complex) -> Complex:
    imag, real = _hyperbolic(cx, z.imag, z.real, ("sinh", "cosh"))
    return Complex(real, imag, z.plain)


def cos(cx: Emitter, z: Complex) -> Complex:
    return Complex(*_hyperbolic(cx, cx.op("neg", z.imag), z.real, ("cosh", "sinh")), z.plain)


def _rescaled(cx: Emitter, z: Complex) -> tuple[ir.Operand, ir.Operand, ir.Operand]:
    """The parts' sizes times 4**n, so that their hypot is far from the ends of the range, and n."""
    x, y = cx.op("abs", z.real), cx.op("abs", z.imag)
    peak, info = cx.op("max", x, y), np.finfo(x.type.numpy)
    huge, tiny = cx.op("gt", peak, float(info.max) / 4), cx.op("lt", peak, float(info.tiny) * 4)
    power = cx.op("select", huge, -1, cx.op("select", tiny, 27, ir.const(ir.I32, 0)))
    twice = cx.op("add", power, power)
    return cx.op("ldexp", x, twice), cx.op("ldexp", y, twice), power


def log(cx: Emitter, z: Complex) -> Complex:
    x, y, power = _rescaled(cx, z)
    size = cx.op("hypot", x, y)
    far = cx.op("fma", cx.cast(power, x.type), -math.log(4), cx.op("log", size))
    # Near the unit circle, the rounding of `size` would be most of its logarithm.
    large, small = cx.op("max", x, y), cx.op("min", x, y)
    excess = cx.op("fma", small, small, cx.op("fma", large, large, -1))
    is_near = cx.op("and", cx.op("gt", size, 0.7), cx.op("lt", size, 1.7))
    real = cx.select(is_near, cx.op("mul", cx.op("log1p", excess), 0.5), far)
    return Complex(real, cx.op("atan2", z.imag, z.real), z.plain)


def sqrt(cx: Emitter, z: Complex) -> Complex:
    x, y, power = _rescaled(cx, z)
    mean = cx.op("mul", cx.op("add", x, cx.op("hypot", x, y)), 0.5)
    large = cx.op("ldexp", cx.op("sqrt", mean), cx.op("neg", power))
    ratio = cx.op("div", cx.op("abs", z.imag), cx.op("add", large, large))
    small = cx.select(cx.op("eq", large, 0), large, ratio)
    upright = _is_infinite(cx, z.imag)
    large, small = (cx.op("select", upright, math.inf, part) for part in (large, small))
    right = cx.op("ge", z.real, 0)
    imag = cx.op("copysign", cx.select(right, small, large), z.imag)
    return Complex(cx.select(right, large, small), imag, z.plain)


def _logarithm(base: int, cx: Emitter, z: Complex) -> Complex:
    natural, scale = log(cx, z), math.log(base)
    return Complex(cx.op("div", natural.real, scale), cx.op("div", natural.imag, scale), z.plain)


def _sinh_or_cosh(names: tuple[str, str], cx: Emitter, z: Complex) -> Complex:
    return Complex(*_hyperbolic(cx, z.real, z.imag, names), z.plain)


# The formulas from here on are from Kahan's "Branch cuts for complex elementary functions".


def tanh(cx: Emitter, z: Complex) -> Complex:
    x, y = z.real, z.imag
    tangent, sine = cx.op("tan", y), cx.op("sinh", x)
    scaled = cx.op("mul", cx.op("fma", tangent, tangent, 1), sine)
    below = cx.op("fma", scaled, sine, 1)
    real: ir.Operand = cx.op("div", cx.op("mul", scaled, cx.op("cosh", x)), below)
    imag: ir.Operand = cx.op("div", tangent, below)

    turns = _is_finite(cx, y)
    is_far = cx.op("gt", cx.op("abs", x), 20)
    is_far = cx.op("and", is_far, cx.op("or", turns, _is_infinite(cx, x)))
    wave = cx.op("mul", cx.op("mul", cx.op("sin", y), cx.op("cos", y)), 4)
    decay = cx.op("exp", cx.op("mul", cx.op("abs", x), -2))
    imag = cx.select(is_far, cx.op("mul", cx.op("select", turns, wave, 0), decay), imag)
    real = cx.select(is_far, cx.op("copysign", 1, x), real)
    return Complex(real, cx.select(cx.op("eq", y, 0), y, imag), z.plain)


def _far_out(cx: Emitter, z: Complex) -> tuple[ir.Operand, ir.Operand]:
    """Whether a square of it could overflow, and a quarter of its size."""
    limit = math.sqrt(np.finfo(z.real.type.numpy).max) / 4
    peak = cx.op("max", cx.op("abs", z.real), cx.op("abs", z.imag))
    quarters = (cx.op("mul", part, 0.25) for part in (z.real, z.imag))
    return cx.op("gt", peak, limit), cx.op("hypot", *quarters)


def _roots(cx: Emitter, z: Complex) -> tuple[Complex, Complex, ir.Operand, ir.Operand]:
    """sqrt(1 - z), sqrt(1 + z), the imaginary part of asin(z), and whether z is far out."""
    below = sqrt(cx, Complex(cx.op("sub", 1, z.real), cx.op("neg", z.imag)))
    above = sqrt(cx, Complex(cx.op("add", 1, z.real), z.imag))
    cross = (cx.op("mul", a.real, b.imag) for a, b in ((below, above), (above, below)))
    is_far, quarter = _far_out(cx, z)
    far = cx.op("copysign", cx.op("add", cx.op("log", quarter), math.log(8)), z.imag)
    return below, above, cx.select(is_far, far, cx.op("asinh", cx.op("sub", *cross))), is_far


def asin(cx: Emitter, z: Complex) -> Complex:
    a, b, imag, is_far = _roots(cx, z)
    cosine = cx.op("sub", cx.op("mul", a.real, b.real), cx.op("mul", a.imag, b.imag))
    real = cx.op("atan2", z.real, cx.select(is_far, cx.op("abs", z.imag), cosine))
    return Complex(cx.select(cx.op("eq", z.real, 0), z.real, real), imag, z.plain)


def acos(cx: Emitter, z: Complex) -> Complex:
    below, above, imag, is_far = _roots(cx, z)
    near = cx.op("mul", cx.op("atan2", below.real, above.real), 2)
    real = cx.select(is_far, cx.op("atan2", cx.op("abs", z.imag), z.real), near)
    real = cx.op("select", cx.op("eq", z.real, 0), math.pi / 2, real)
    return Complex(real, cx.op("neg", imag), z.plain)


def acosh(cx: Emitter, z: Complex) -> Complex:
    angle = acos(cx, z)
    imag = cx.select(cx.op("ne", z.imag, z.imag), z.imag, cx.op("copysign", angle.real, z.imag))
    return Complex(cx.op("abs", angle.imag), imag, z.plain)


def atanh(cx: Emitter, z: Complex) -> Complex:
    x, y = cx.op("abs", z.real), z.imag
    gap = cx.op("sub", 1, x)
    distance = cx.op("hypot", gap, y)
    ratio = cx.op("div", cx.op("div", cx.op("mul", x, 4), distance), distance)
    real: ir.Operand = cx.op("mul", cx.op("log1p", ratio), 0.25)
    # Beside the pole at 1, that ratio overflows.
    beside = cx.op("mul", cx.op("sub", math.log(2), cx.op("log", distance)), 0.5)
    real = cx.select(_is_infinite(cx, ratio), beside, real)
    across = cx.op("sub", cx.op("mul", gap, cx.op("add", 1, x)), cx.op("mul", y, y))
    imag = cx.op("mul", cx.op("atan2", cx.op("add", y, y), cx.op("add", across, 0.0)), 0.5)

    is_far, quarter = _far_out(cx, z)
    far = cx.op("div", cx.op("div", cx.op("mul", x, 1 / 16), quarter), quarter)
    real = cx.select(is_far, far, real)
    real = cx.op("select", cx.op("or", _is_infinite(cx, quarter), cx.op("eq", x, 0)), 0, real)
    is_far = cx.op("and", is_far, cx.op("and", cx.op("eq", quarter, quarter), cx.op("eq", y, y)))
    angle = cx.select(is_far, cx.op("copysign", math.pi / 2, y), imag)
    return Complex(cx.op("copysign", real, z.real), angle, z.plain)


def _mirrored(function: Function, cx: Emitter, z: Complex) -> Complex:
    """An odd function's circular or hyperbolic twin, which has the two axes swapped."""
    result = function(cx, Complex(z.imag, z.real))
    return Complex(result.imag, result.real, z.plain)


FUNCTIONS: dict[str, Function] = {
    **{f.__name__: f for f in (exp, log, sqrt, sin, cos, tanh, asin, acos, acosh, atanh)},
    "log2": partial(_logarithm, 2),
    "log10": partial(_logarithm, 10),
    "sinh": partial(_sinh_or_cosh, ("sinh", "cosh")),
    "cosh": partial(_sinh_or_cosh, ("cosh", "sinh")),
    "tan": partial(_mirrored, tanh),
    "atan": partial(_mirrored, atanh),
    "asinh": partial(_mirrored, asin),
}

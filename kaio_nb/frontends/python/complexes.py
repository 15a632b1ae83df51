"""Arithmetic on complex numbers, as pairs of floats."""

from __future__ import annotations

from kaio_nb import ir
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import kind_of, operand, parts
from kaio_nb.frontends.python.values import Complex, Kind, Value, known_int

_LONGEST_PRODUCT = 100


def pair(cx: Emitter, value: Value, kind: Kind) -> tuple[ir.Operand, ir.Operand]:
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
        return Complex(*_divide(cx, a, b, c, d), kind.plain)
    if not kind_of(cx, left).complex:
        return Complex(cx.op("mul", a, c), cx.op("mul", a, d), kind.plain)
    real = cx.op("fma", a, c, cx.op("neg", cx.op("mul", b, d)))
    return Complex(real, cx.op("fma", a, d, cx.op("mul", b, c)), kind.plain)


def _divide(
    cx: Emitter, a: ir.Operand, b: ir.Operand, c: ir.Operand, d: ir.Operand
) -> tuple[ir.Operand, ir.Operand]:
    """Smith's method: scaling by the divisor's larger part keeps its square from overflowing."""
    upright = cx.op("ge", cx.op("abs", c), cx.op("abs", d))
    large, small = cx.select(upright, c, d), cx.select(upright, d, c)
    first, second = cx.select(upright, a, b), cx.select(upright, b, a)
    ratio = cx.op("div", small, large)
    scale = cx.op("fma", small, ratio, large)
    real = cx.op("div", cx.op("fma", second, ratio, first), scale)
    imag = cx.op("div", cx.op("fma", cx.op("neg", first), ratio, second), scale)
    return real, cx.select(upright, imag, cx.op("neg", imag))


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
    result = exp(cx, binary(cx, "mul", log(cx, base), exponent, kind))
    at_zero = compare(cx, "eq", base, Complex(zero, zero), kind)
    limit = cx.select(compare(cx, "eq", exponent, Complex(zero, zero), kind), one, zero)
    real, imag = cx.select(at_zero, limit, result.real), cx.select(at_zero, zero, result.imag)
    return Complex(real, imag, kind.plain)


def exp(cx: Emitter, z: Complex) -> Complex:
    size = cx.op("exp", z.real)
    real, imag = (cx.op("mul", size, cx.op(name, z.imag)) for name in ("cos", "sin"))
    return Complex(real, cx.select(cx.op("eq", z.imag, 0), z.imag, imag), z.plain)


def log(cx: Emitter, z: Complex) -> Complex:
    size = cx.op("hypot", z.real, z.imag)
    return Complex(cx.op("log", size), cx.op("atan2", z.imag, z.real), z.plain)


def sqrt(cx: Emitter, z: Complex) -> Complex:
    halves = (cx.op("mul", x, 0.5) for x in (cx.op("abs", z.real), cx.op("hypot", z.real, z.imag)))
    large = cx.op("sqrt", cx.op("add", *halves))
    ratio = cx.op("div", cx.op("abs", z.imag), cx.op("add", large, large))
    small = cx.select(cx.op("eq", large, 0), large, ratio)
    right = cx.op("ge", z.real, 0)
    imag = cx.op("copysign", cx.select(right, small, large), z.imag)
    return Complex(cx.select(right, large, small), imag, z.plain)


def sin(cx: Emitter, z: Complex) -> Complex:
    real = cx.op("mul", cx.op("sin", z.real), cx.op("cosh", z.imag))
    return Complex(real, cx.op("mul", cx.op("cos", z.real), cx.op("sinh", z.imag)), z.plain)


def cos(cx: Emitter, z: Complex) -> Complex:
    real = cx.op("mul", cx.op("cos", z.real), cx.op("cosh", z.imag))
    imag = cx.op("mul", cx.op("sin", z.real), cx.op("sinh", z.imag))
    return Complex(real, cx.op("neg", imag), z.plain)


FUNCTIONS = {"exp": exp, "log": log, "sqrt": sqrt, "sin": sin, "cos": cos}

"""Operators on numbers."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from kaio_nb import ir
from kaio_nb.frontends.python import complexes, limits
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import (
    common,
    computed,
    convert,
    fits,
    floating,
    kind_of,
    operand,
    promote,
    stored,
    truth,
)
from kaio_nb.frontends.python.values import (
    TRUTH,
    Complex,
    Kind,
    Literal,
    Number,
    Value,
    known,
    known_int,
)
from kaio_nb.ir.folding import COMPARISONS, OPERATORS

_PYTHON = {**OPERATORS, "pow": operator.pow}
_BITWISE = {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>", "not": "~"}


class Product(NamedTuple):
    """A multiplication that waits to see whether it is added to something."""

    left: Value
    right: Value


def binary(cx: Emitter, name: str, a: Value, b: Value) -> Value:
    if isinstance(a, Literal) and isinstance(b, Literal) and (exact := _exact(cx, name, a, b)):
        return exact
    left, right = kind_of(cx, a), kind_of(cx, b)
    if name in ("and", "or", "xor") and left == right == TRUTH:
        return Number(cx.fold(name, truth(cx, a), truth(cx, b)))
    kind = promote(cx, left, right)
    if name in _BITWISE:
        _require_integers(cx, name, kind)
    if cx.numba and (name in ("shl", "shr") or (name == "pow" and not right.type.is_float)):
        # numba types these by their left side, apart from a power of an integer or a complex.
        kind = kind if name == "pow" and left.type is not ir.F32 else computed(cx, left)
    if name == "pow":
        return _power(cx, a, b, kind)
    if kind.complex:
        return complexes.binary(cx, name, a, b, kind)
    if name == "div":
        kind = floating(cx, kind)
    whole = {"floordiv": (a, b), "mod": (a, b), "shr": (a,)}.get(name, ())
    type = untruncated(kind, *whole)
    x = operand(cx, a, type)
    y = _shift_count(cx, b, type) if name in ("shl", "shr") else operand(cx, b, type)
    if name in ("floordiv", "mod") and type.is_int and cx.settings.checked:
        cx.check(
            "division-by-zero",
            cx.fold("ne", y, ir.const(type, 0)),
            (f"integer {'division' if name == 'floordiv' else 'modulo'} by zero",),
            "test the divisor first",
        )
    return stored(cx, Number(cx.cast(cx.fold(name, x, y), kind.type), kind.plain), a, b)


def untruncated(kind: Kind, *values: Value) -> ir.Scalar:
    """The type for an operation that depends on the high bits of a plain integer."""
    for value in values if kind.type.is_int and kind.type.size < 8 else ():
        number = known_int(value)
        if (
            isinstance(value, Number)
            and value.plain
            and (number is None or not fits(number, kind.type))
        ):
            return ir.I64
    return kind.type


def _require_integers(cx: Emitter, name: str, kind: Kind) -> None:
    if kind.type.is_float:
        hints = {
            "xor": "a power is written `**`",
            "and": "to join conditions, write `and`",
            "or": "to join conditions, write `or`",
        }
        hint = hints.get(name, "convert with `int(...)`, or get the bits with `bitcast`")
        if cx.numba and kind.type is ir.F64:
            hint += "; in numba, a choice between uint64 and a signed integer is a float64"
        raise cx.error(f"`{_BITWISE[name]}` needs integers, and this is {kind}", hint)


def _exact(cx: Emitter, name: str, a: Literal, b: Literal) -> Literal | None:
    """Python's own result. Where Python would raise, the run-time rules decide."""
    x, y = a.value, b.value
    if isinstance(x, int) and isinstance(y, int):
        growth = {"pow": (x.bit_length() - 1) * y, "shl": y, "mul": x.bit_length() + y.bit_length()}
        if growth.get(name, 0) > limits.CONSTANT_BITS:
            raise cx.error(f"this constant has over {limits.CONSTANT_BITS} bits")
    try:
        result = _PYTHON[name](x, y)
    except (ArithmeticError, TypeError, ValueError):
        return None
    if isinstance(result, complex) and not isinstance(x + y, complex):
        return None
    return Literal(result)


def _shift_count(cx: Emitter, count: Value, type: ir.Scalar) -> ir.Operand:
    """A count that is out of range stays so in the narrower type."""
    if (number := known_int(count)) is not None:
        return ir.const(type, number if 0 <= number < type.bits else type.bits)
    if kind_of(cx, count).type.size > type.size:
        wide = cx.op("max", cx.op("min", operand(cx, count, ir.I64), type.bits), -1)
        return cx.cast(wide, type)
    return operand(cx, count, type)


def _power(cx: Emitter, a: Value, b: Value, kind: Kind) -> Value:
    exponent = known(b)
    if isinstance(b, Literal) and isinstance(exponent, int) and exponent < 0:
        kind = floating(cx, kind)
    base = convert(cx, a, kind)
    if exponent in (1, 2, 3, 4):
        square = base if exponent == 1 else binary(cx, "mul", base, base)
        if exponent in (1, 2):
            return square
        return binary(cx, "mul", square, base if exponent == 3 else square)
    if isinstance(base, Complex):
        return complexes.power(cx, base, b, kind)
    if kind.type.is_float and exponent == 0.5:
        return Number(cx.op("sqrt", base.operand), kind.plain)
    if kind.type.is_float and exponent == -1:
        return Number(cx.op("div", 1, base.operand), kind.plain)
    power = operand(cx, b, kind.type)
    if kind.type.is_signed and cx.settings.checked and not cx.numba and known(a) not in (1, -1):
        is_whole = cx.fold("ge", power, ir.const(kind.type, 0))
        text = ("an integer cannot be raised to the negative power ", ir.Field(power))
        cx.check("assertion", is_whole, text, "make the base a float, as in `2.0 ** k`")
    if kind.type.is_int and isinstance(power, ir.Const) and power.value >= 0:
        number = known_int(base)
        if number is not None:
            return Number(ir.const(kind.type, pow(number, int(power.value), 1 << 64)), kind.plain)
    return Number(cx.op("pow", base.operand, power), kind.plain)


def add(cx: Emitter, name: str, a: Value | Product, b: Value | Product) -> Value:
    """A sum or difference. A product of the result's float type is fused; of two, the first."""
    if not isinstance(a, Product) and not isinstance(b, Product):
        return binary(cx, name, a, b)
    kinds = [
        common(cx, *term) if isinstance(term, Product) else kind_of(cx, term) for term in (a, b)
    ]
    kind = promote(cx, *kinds)
    type = kind.type
    if type.is_float and not kind.complex:
        if isinstance(a, Product) and kinds[0].type is type:
            x, y, z = (operand(cx, value, type) for value in (*a, _multiplied(cx, b)))
            return Number(cx.op("fma", x, y, cx.fold("neg", z) if name == "sub" else z), kind.plain)
        if isinstance(b, Product) and kinds[1].type is type:
            x, y, z = (operand(cx, value, type) for value in (*b, _multiplied(cx, a)))
            return Number(cx.op("fma", cx.fold("neg", x) if name == "sub" else x, y, z), kind.plain)
    return binary(cx, name, _multiplied(cx, a), _multiplied(cx, b))


def _multiplied(cx: Emitter, term: Value | Product) -> Value:
    return binary(cx, "mul", *term) if isinstance(term, Product) else term


def unary(cx: Emitter, name: str, value: Value) -> Value:
    """`neg`, `pos` or the bitwise `not`."""
    kind = kind_of(cx, value)
    if name == "not":
        _require_integers(cx, name, kind)
        if kind == TRUTH:
            return Number(cx.fold("not", truth(cx, value)))
    if isinstance(value, Literal):
        number: Any = value.value
        return Literal(-number if name == "neg" else ~number if name == "not" else +number)
    result = convert(cx, value, computed(cx, kind))
    if name == "pos":
        return result
    if isinstance(result, Complex):
        return Complex(cx.fold(name, result.real), cx.fold(name, result.imag), result.plain)
    scalar = cx.fold(name, result.operand)
    if cx.numba and kind.type.is_int:
        # numba negates in the number's own width, and widens afterwards.
        scalar = cx.cast(cx.cast(scalar, kind.type), scalar.type)
    return stored(cx, Number(scalar, result.plain), value)


def compare(cx: Emitter, name: str, a: Value, b: Value) -> ir.Operand:
    left, right = kind_of(cx, a), kind_of(cx, b)
    kind = promote(cx, left, right)
    if kind.complex:
        return complexes.compare(cx, name, a, b, kind)
    x, y = (known(v) if isinstance(v, Literal) or kind.plain else None for v in (a, b))
    if x is not None and y is not None:
        return ir.const(ir.BOOL, COMPARISONS[name](x, y))
    if left == right == TRUTH and name in ("eq", "ne"):
        return cx.fold(name, truth(cx, a), truth(cx, b))
    if kind.type.is_float:
        type = ir.F32 if cx.numba and all(_is_f32(cx, x) for x in (a, b)) else kind.type
        return cx.fold(name, operand(cx, a, type), operand(cx, b, type))
    return _compare_integers(cx, name, a, b)


def _is_f32(cx: Emitter, value: Value) -> bool:
    if isinstance(value, Literal) and not isinstance(value.value, complex):
        return ir.const(ir.F32, value.value).value == value.value
    return kind_of(cx, value).type is ir.F32


def _compare_integers(cx: Emitter, name: str, a: Value, b: Value) -> ir.Operand:
    """Compare the true values, in a type that holds both where there is one."""
    bounds = [*_bounds(cx, a), *_bounds(cx, b)]
    own = [kind_of(cx, value).type for value in (a, b) if not isinstance(value, Literal)]
    for type in (*own, ir.I32, ir.I64, ir.U64):
        if type.size >= 4 and all(fits(bound, type) for bound in bounds):
            return cx.fold(name, operand(cx, a, type), operand(cx, b, type))
    if isinstance(a, Literal) or isinstance(b, Literal):
        return ir.const(ir.BOOL, COMPARISONS[name](bounds[0], bounds[2]))
    signed_first = bounds[0] < 0
    negative = cx.fold("lt", operand(cx, a if signed_first else b, ir.I64), ir.const(ir.I64, 0))
    unsigned = cx.fold(name, operand(cx, a, ir.U64), operand(cx, b, ir.U64))
    if COMPARISONS[name](*((-1, 0) if signed_first else (0, -1))):
        return cx.fold("or", negative, unsigned)
    return cx.fold("and", cx.fold("not", negative), unsigned)


def _bounds(cx: Emitter, value: Value) -> tuple[int, int]:
    if isinstance(value, Literal):
        return int(value.value.real), int(value.value.real)
    type = kind_of(cx, value).type
    return type.min, type.max


def may_fuse(cx: Emitter, a: Value, b: Value) -> bool:
    numbers = isinstance(a, (Literal, Number)) and isinstance(b, (Literal, Number))
    if not numbers or (cx.numba and ir.F16 in (kind_of(cx, x).type for x in (a, b))):
        return False
    return common(cx, a, b).type.is_float

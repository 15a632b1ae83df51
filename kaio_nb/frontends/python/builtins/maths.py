"""`math`, `cmath`, numpy's functions of single numbers, and Python's own."""

from __future__ import annotations

import contextlib
import importlib
import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.python import arithmetic, complexes, tuples
from kaio_nb.frontends.python.arithmetic import binary, compare
from kaio_nb.frontends.python.arrays import Index
from kaio_nb.frontends.python.builtins.memory import element_type
from kaio_nb.frontends.python.builtins.table import constant, family, function
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import (
    built_in,
    cast,
    common,
    computed,
    convert,
    floating,
    integer,
    join,
    kind_of,
    operand,
    parts,
    stored,
    truth,
)
from kaio_nb.frontends.python.values import (
    NONE,
    TRUTH,
    Complex,
    DType,
    Kind,
    Literal,
    Number,
    Tuple,
    Value,
    describe,
    known,
    known_int,
)

_WHOLE = ("floor", "ceil", "trunc", "rint")
_SHARED = "exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh sqrt cbrt"
_INVERSES = "sin cos tan sinh cosh tanh"
_TENS = 308  # the last power of ten that an f64 holds
_ZERO, _ONE = Literal(0), Literal(1)


def _whole(name: str, x: float) -> float:
    return float(getattr(np, name)(float(x)))


_EXACT: dict[str, Callable[..., float]] = {
    "rsqrt": lambda x: 1 / math.sqrt(x),
    "abs": math.fabs,
    **{name: partial(_whole, name) for name in _WHOLE},
}
# What these give depends on the type that they compute in.
_NEVER_EXACT = ("fma", "nextafter")


def _reals(*values: Value) -> list[int | float] | None:
    """The values of real literals, which are worked out as Python would."""
    numbers = [
        v.value for v in values if isinstance(v, Literal) and not isinstance(v.value, complex)
    ]
    return numbers if len(numbers) == len(values) else None


def apply(name: str, cx: Emitter, *args: Value) -> Value:
    """An operation on floats."""
    exact = _EXACT.get(name) or getattr(math, name, None)
    if exact and name not in _NEVER_EXACT and (numbers := _reals(*args)):
        # Where Python raises, the result at run time is NaN or infinity.
        with contextlib.suppress(ArithmeticError, ValueError):
            return Literal(exact(*numbers))
    kind = floating(cx, common(cx, *args))
    if kind.complex and name in complexes.FUNCTIONS:
        return _of_complex(name, cx, args[0])
    result = cx.op(name, *(operand(cx, arg, kind.type) for arg in args))
    return stored(cx, Number(result, kind.plain), *args)


@family(**{name: f"math.{name} np.{name}" for name in _SHARED.split()})
@family(**{f"a{name}": f"math.a{name} np.a{name} np.arc{name}" for name in _INVERSES.split()})
@family(**{name: f"math.{name}" for name in ("erf", "erfc", "gamma", "lgamma")})
@family(log="np.log", rsqrt="rsqrt", abs="math.fabs np.fabs", cbrt="cuda.cbrt")
@family(floor="np.floor", ceil="np.ceil", trunc="np.trunc np.fix", rint="np.rint")
def _one(name: str, cx: Emitter, x: Value) -> Value:
    return apply(name, cx, x)


@family(**{name: f"math.{name} np.{name}" for name in ("copysign", "nextafter", "atan2")})
@family(atan2="np.arctan2", hypot="np.hypot", fmod="math.fmod")
@family(remainder="math.remainder", pow="math.pow np.float_power")
def _two(name: str, cx: Emitter, x: Value, y: Value) -> Value:
    return apply(name, cx, x, y)


@family(*(name for name in ir.OPERATIONS if name.startswith("fast_")))
def _fast(name: str, cx: Emitter, *args: Value) -> Value:
    """There is no approximate f64, so a typed f64 gets the accurate function."""
    count = len(ir.OPERATIONS[name].operands)
    if len(args) != count:
        raise cx.error(f"`{name}` takes {count} argument{'s' * (count > 1)}")
    kind = floating(cx, common(cx, *args))
    if kind.type is ir.F64 and not kind.plain and not cx.numba:
        return apply(name.removeprefix("fast_"), cx, *args)
    return Number(cx.op(name, *(operand(cx, arg, ir.F32) for arg in args)), kind.plain)


@family(**{name: f"cmath.{name}" for name in complexes.FUNCTIONS if name not in ("log", "log2")})
def _of_complex(name: str, cx: Emitter, z: Value) -> Value:
    value = convert(cx, z, floating(cx, common(cx, z))._replace(complex=True))
    assert isinstance(value, Complex)
    with built_in(cx, name):
        return complexes.FUNCTIONS[name](cx, value)


for _name in ("pi", "e", "inf", "nan"):
    constant(f"math.{_name} np.{_name} cmath.{_name}", Literal(getattr(math, _name)))
constant("math.tau cmath.tau", Literal(math.tau))
constant("cmath.infj", Literal(complex(0, math.inf)))
constant("cmath.nanj", Literal(complex(0, math.nan)))
constant("np.euler_gamma", Literal(np.euler_gamma))


@function("math.log")
def _log(cx: Emitter, x: Value, base: Value | None = None) -> Value:
    if base is None:
        return apply("log", cx, x)
    return binary(cx, "div", apply("log", cx, x), apply("log", cx, base))


@function("cmath.log")
def _complex_log(cx: Emitter, z: Value, base: Value | None = None) -> Value:
    top = _of_complex("log", cx, z)
    return top if base is None else binary(cx, "div", top, _of_complex("log", cx, base))


@function("math.hypot")
def _hypot(cx: Emitter, x: Value, *others: Value) -> Value:
    return reduce(lambda a, b: apply("hypot", cx, a, b), others or (_ZERO,), x)


@function("fma math.fma cuda.fma")
def _fma(cx: Emitter, a: Value, b: Value, c: Value) -> Value:
    if not common(cx, a, b, c).type.is_float:
        return binary(cx, "add", binary(cx, "mul", a, b), c)
    return apply("fma", cx, a, b, c)


@function("math.ldexp np.ldexp")
def _ldexp(cx: Emitter, x: Value, exponent: Value) -> Value:
    kind = floating(cx, common(cx, x))
    power = integer(cx, exponent, "the exponent")
    for name, bound in (("min", 1 << 16), ("max", -(1 << 16))):
        power = cx.fold(name, power, ir.const(ir.I64, bound))
    return Number(cx.op("ldexp", operand(cx, x, kind.type), cx.cast(power, ir.I32)), kind.plain)


@function("math.modf np.modf")
def _modf(cx: Emitter, x: Value) -> Value:
    whole = apply("trunc", cx, x)
    rest = tuples.select(cx, truth(cx, _test("isinf", cx, x)), _ZERO, binary(cx, "sub", x, whole))
    return Tuple((apply("copysign", cx, rest, x), whole))


@function("math.frexp np.frexp")
def _frexp(cx: Emitter, x: Value) -> Value:
    kind = floating(cx, common(cx, x))
    value, type = operand(cx, x, kind.type), kind.type
    digits, bias = (23, 126) if type is ir.F32 else (52, 1022)
    tiny = cx.op("lt", cx.op("abs", value), 2.0**-bias)
    normal = cx.select(tiny, cx.op("mul", value, 2.0**digits), value)
    bits = cx.op("bitcast", cx.op("abs", normal), type=ir.integer(type.size, signed=True))
    biases = (ir.const(ir.I32, bias + digits), ir.const(ir.I32, bias))
    power = cx.op("sub", cx.cast(cx.op("shr", bits, digits), ir.I32), cx.select(tiny, *biases))
    usual = cx.op("and", cx.op("ne", value, 0), cx.op("lt", cx.op("abs", value), math.inf))
    power = cx.op("select", usual, power, ir.const(ir.I32, 0))
    fraction = cx.op("ldexp", value, cx.op("neg", power))
    return Tuple((Number(fraction, kind.plain), Number(cx.cast(power, ir.I64), plain=True)))


@family(**{name: f"math.{name}" for name in ("floor", "ceil", "trunc")})
def _to_integer(name: str, cx: Emitter, x: Value) -> Value:
    if not kind_of(cx, x).type.is_float:
        return arithmetic.unary(cx, "pos", x)
    if (numbers := _reals(x)) and math.isfinite(numbers[0]):
        return Literal(round(numbers[0]) if name == "rint" else getattr(math, name)(numbers[0]))
    rounded = apply(name, cx, x)
    whole = operand(cx, rounded, ir.I64)
    if isinstance(rounded, Number) and isinstance(whole, ir.Temp):
        cx.rounded[whole] = rounded.operand
    return Number(whole, plain=True)


@function("round")
def _round(cx: Emitter, number: Value, ndigits: Value = NONE) -> Value:
    return _to_integer("rint", cx, number) if ndigits == NONE else _around(cx, number, ndigits)


@function("np.round np.around")
def _around(cx: Emitter, a: Value, decimals: Value = _ZERO) -> Value:
    """numpy's method: scale, round to even, and scale back."""
    digits = known_int(decimals)
    kind = common(cx, a)
    if digits is None or abs(digits) > 38:
        return cast(cx, _around_any(cx, a, integer(cx, decimals, "the number of digits")), kind)
    if digits >= 0 and not kind.type.is_float:
        return a
    if digits == 0:
        return apply("rint", cx, a)
    there, back = ("mul", "div") if digits > 0 else ("div", "mul")
    scale = Literal(10.0 ** abs(digits))
    result = binary(cx, back, apply("rint", cx, binary(cx, there, a, scale)), scale)
    return cast(cx, result, kind)


def _around_any(cx: Emitter, a: Value, digits: ir.Operand) -> Value:
    """In f64. A scale that it cannot hold is applied in two steps."""
    size = cx.op("min", cx.op("abs", cx.op("max", digits, -2 * _TENS)), 2 * _TENS)
    first = cx.op("min", size, _TENS)
    powers = Tuple(tuple(Number(ir.const(ir.F64, 10**n)) for n in range(_TENS + 1)))
    high, low = (
        operand(cx, tuples.item(cx, powers, Index(Number(n))), ir.F64)
        for n in (first, cx.op("sub", size, first))
    )
    x, is_fraction = operand(cx, a, ir.F64), cx.op("ge", digits, 0)

    def scaled(value: ir.Operand, if_fraction: str, otherwise: str) -> ir.Operand:
        ways = (cx.op(name, cx.op(name, value, high), low) for name in (if_fraction, otherwise))
        return cx.select(is_fraction, *ways)

    moved = scaled(x, "mul", "div")
    is_whole = cx.op("ge", cx.op("abs", moved), 2.0**53)
    rounded = Number(scaled(cx.op("rint", moved), "div", "mul"))
    if not kind_of(cx, a).type.is_float:
        return tuples.select(cx, is_fraction, a, cast(cx, rounded, common(cx, a)))
    return Number(cx.select(is_whole, x, rounded.operand))


@function("abs np.abs np.absolute")
def _abs(cx: Emitter, x: Value) -> Value:
    if isinstance(x, Literal):
        return Literal(abs(x.value))
    kind = common(cx, x)
    if kind.complex:
        return apply("hypot", cx, *parts(cx, x))
    value = operand(cx, x, kind.type)
    size = value if kind.type.kind == "unsigned" else cx.fold("abs", value)
    return stored(cx, Number(size, kind.plain), x)


@family(min="min np.fmin", max="max np.fmax")
def _extreme(name: str, cx: Emitter, first: Value, *others: Value) -> Value:
    values = [first, *others] if others else tuples.unpack(cx, first)
    if not values:
        raise cx.error(f"`{name}` needs at least one number")
    if (numbers := _reals(*values)) and all((n and n == n) or isinstance(n, int) for n in numbers):
        best = max(numbers) if name == "max" else min(numbers)
        return Literal(float(best) if any(isinstance(n, float) for n in numbers) else best)
    if len(values) == 2 and cx.numba and common(cx, *values).complex:
        x, y = values
        is_lost = truth(cx, _test("isnan", cx, y))
        keeps = _ordered("ge" if name == "max" else "le", cx, x, y)
        return tuples.select(cx, cx.fold("or", is_lost, keeps), x, y)
    if all(kind_of(cx, value) == TRUTH for value in values):
        truths = (truth(cx, value) for value in values)
        return Number(reduce(lambda a, b: cx.fold("or" if name == "max" else "and", a, b), truths))
    kind = common(cx, *values)
    if cx.numba:
        kind = computed(cx, reduce(partial(join, cx), (kind_of(cx, value) for value in values)))
    operands = [operand(cx, value, arithmetic.untruncated(kind, *values)) for value in values]
    extreme = reduce(lambda a, b: cx.fold(name, a, b), operands)
    return Number(cx.cast(extreme, kind.type), kind.plain)


def _as_ufunc(cx: Emitter, *values: Value) -> tuple[Value, ...]:
    """numba's ufuncs take an integer to the float32 that it meets, where its operators do not."""
    floats = {kind for value in values if (kind := kind_of(cx, value)).type.is_float}
    if cx.numba and floats == {Kind(ir.F32)}:
        return tuple(convert(cx, value, Kind(ir.F32)) for value in values)
    return values


@family(min="np.minimum", max="np.maximum")
def _extreme_or_nan(name: str, cx: Emitter, x: Value, y: Value) -> Value:
    """numpy's `minimum` and `maximum` pass a NaN on."""
    x, y = _as_ufunc(cx, x, y)
    result = _extreme(name, cx, x, y)
    for value in (x, y):
        if (is_nan := truth(cx, _test("isnan", cx, value))) != ir.FALSE:
            result = tuples.select(cx, is_nan, value, result)
    return result


@function("np.clip")
def _clip(cx: Emitter, a: Value, a_min: Value, a_max: Value) -> Value:
    a = a if a_min == NONE else _extreme_or_nan("max", cx, a, a_min)
    return a if a_max == NONE else _extreme_or_nan("min", cx, a, a_max)


@family(**{n: f"math.{n} np.{n} cmath.{n}" for n in ("isnan", "isinf", "isfinite")})
def _test(name: str, cx: Emitter, x: Value) -> Value:
    kind = kind_of(cx, x)
    if kind.complex:
        tests = (truth(cx, _test(name, cx, part)) for part in parts(cx, x))
        return Number(cx.fold("and" if name == "isfinite" else "or", *tests))
    if not kind.type.is_float:
        return Literal(name == "isfinite")
    if (number := known(x)) is not None:
        return Literal(getattr(math, name)(number))
    if name == "isnan":
        return Number(compare(cx, "ne", x, x))
    return Number(compare(cx, "eq" if name == "isinf" else "lt", _abs(cx, x), Literal(math.inf)))


@family(
    **{
        "add": "np.add operator.add",
        "sub": "np.subtract operator.sub",
        "mul": "np.multiply operator.mul",
        "div": "np.divide np.true_divide operator.truediv",
        "floordiv": "np.floor_divide operator.floordiv",
        "mod": "np.mod np.remainder operator.mod",
        "pow": "pow np.power np.pow",
        "and": "np.bitwise_and operator.and_",
        "or": "np.bitwise_or operator.or_",
        "xor": "np.bitwise_xor operator.xor",
        "shl": "np.left_shift",
        "shr": "np.right_shift",
    }
)
def _operator(name: str, cx: Emitter, x: Value, y: Value) -> Value:
    return binary(cx, name, x, y)


@family(eq="np.equal", ne="np.not_equal", lt="np.less", gt="np.greater")
@family(le="np.less_equal", ge="np.greater_equal")
def _comparison(name: str, cx: Emitter, x: Value, y: Value) -> Value:
    return Number(compare(cx, name, x, y) if name in ("eq", "ne") else _ordered(name, cx, x, y))


def _ordered(name: str, cx: Emitter, x: Value, y: Value) -> ir.Operand:
    """numpy orders complex numbers by their real parts, and then by their imaginary ones."""
    if not common(cx, x, y).complex:
        return compare(cx, name, x, y)
    lost = cx.fold("or", *(truth(cx, _test("isnan", cx, z)) for z in (x, y)))
    holds = tuples.compare(cx, name, Tuple(parts(cx, x)), Tuple(parts(cx, y)))
    return cx.fold("and", holds, cx.fold("not", lost))


@family(**{name: f"np.logical_{name}" for name in ("and", "or", "xor")})
def _logical(name: str, cx: Emitter, x: Value, y: Value) -> Value:
    return Number(cx.fold(name, truth(cx, x), truth(cx, y)))


@family(**{"neg": "np.negative", "pos": "np.positive", "not": "np.invert np.bitwise_not"})
def _sign_operator(name: str, cx: Emitter, x: Value) -> Value:
    return arithmetic.unary(cx, name, x)


@function("np.logical_not")
def _logical_not(cx: Emitter, x: Value) -> Value:
    return Number(cx.fold("not", truth(cx, x)))


@function("divmod np.divmod")
def _divmod(cx: Emitter, x: Value, y: Value) -> Value:
    return Tuple((binary(cx, "floordiv", x, y), binary(cx, "mod", x, y)))


@function("np.fmod")
def _fmod(cx: Emitter, x: Value, y: Value) -> Value:
    kind = common(cx, x, y)
    if kind.type.is_float:
        return apply("fmod", cx, x, y)
    a, b = operand(cx, x, kind.type), operand(cx, y, kind.type)
    cx.check("division-by-zero", compare(cx, "ne", y, _ZERO), ("integer modulo by zero",))
    return Number(cx.op("rem", a, b), kind.plain)


@function("np.where cuda.selp")
def _where(cx: Emitter, condition: Value, x: Value, y: Value) -> Value:
    common(cx, x, y)
    return tuples.select(cx, truth(cx, condition), x, y)


@function("np.sign")
def _sign(cx: Emitter, x: Value) -> Value:
    above, below = (Number(compare(cx, name, x, _ZERO)) for name in ("gt", "lt"))
    sign = cast(cx, binary(cx, "sub", above, below), common(cx, x))
    is_nan = truth(cx, _test("isnan", cx, x))
    return sign if is_nan == ir.FALSE else tuples.select(cx, is_nan, x, sign)


@function("np.signbit")
def _signbit(cx: Emitter, x: Value) -> Value:
    return Number(compare(cx, "lt", apply("copysign", cx, _ONE, x), _ZERO))


@function("np.square")
def _square(cx: Emitter, x: Value) -> Value:
    return binary(cx, "mul", x, x)


@function("np.reciprocal")
def _reciprocal(cx: Emitter, x: Value) -> Value:
    return binary(cx, "div", _ONE, x)


@family(degrees="math.degrees np.degrees np.rad2deg", radians="math.radians np.radians np.deg2rad")
def _to_unit(unit: str, cx: Emitter, x: Value) -> Value:
    """A product in the type of `x`, which under numba's rules a plain factor would widen."""
    factor = Literal(180 / math.pi if unit == "degrees" else math.pi / 180)
    kind = floating(cx, common(cx, x))
    return binary(cx, "mul", x, factor if kind.plain else convert(cx, factor, kind))


@function("np.logaddexp")
def _logaddexp(cx: Emitter, x: Value, y: Value) -> Value:
    gap = tuples.select(cx, compare(cx, "eq", x, y), _ZERO, _abs(cx, binary(cx, "sub", x, y)))
    rest = apply("log1p", cx, apply("exp", cx, binary(cx, "sub", Literal(0.0), gap)))
    return binary(cx, "add", _extreme("max", cx, x, y), rest)


@function("complex()")
def _complex(cx: Emitter, real: Value = _ZERO, imag: Value | None = None) -> Value:
    if imag is None:
        return real
    if numbers := _reals(real, imag):
        return Literal(complex(*numbers))
    kind = floating(cx, common(cx, real, imag))
    return Complex(operand(cx, real, kind.type), operand(cx, imag, kind.type), kind.plain)


@function(".conjugate np.conj np.conjugate")
def _conjugate(cx: Emitter, z: Value) -> Value:
    real, imag = parts(cx, z)
    return _complex(cx, real, arithmetic.unary(cx, "neg", imag)) if kind_of(cx, z).complex else z


@function("cmath.phase np.angle")
def _phase(cx: Emitter, z: Value) -> Value:
    return apply("atan2", cx, *reversed(parts(cx, z)))


@function("cmath.polar")
def _polar(cx: Emitter, z: Value) -> Value:
    return Tuple((_abs(cx, z), _phase(cx, z)))


@function("cmath.rect")
def _rect(cx: Emitter, r: Value, phi: Value) -> Value:
    kind = floating(cx, common(cx, r, phi))
    return Complex(*complexes.rect(cx, *(operand(cx, x, kind.type) for x in (r, phi))), kind.plain)


@family(real="np.real", imag="np.imag")
def _part(name: str, cx: Emitter, z: Value) -> Value:
    return parts(cx, z)[name == "imag"]


@function("np.dtype")
def _dtype(cx: Emitter, dtype: Value) -> Value:
    return DType(element_type(cx, dtype))


@family(finfo="np.finfo", iinfo="np.iinfo")
def _limits(family: str, cx: Emitter, dtype: Value) -> Value:
    type = element_type(cx, dtype).type
    if type.is_float != (family == "finfo") or type is ir.BOOL:
        raise cx.error(f"`np.{family}` does not take {describe(DType(Kind(type)))}")
    if type.is_int:
        return Tuple(tuple(map(Literal, (type.min, type.max, type.bits))), ("min", "max", "bits"))
    # numpy does not know bfloat16, and the library that does is slow to import.
    finfo = importlib.import_module("ml_dtypes").finfo if type is ir.BF16 else np.finfo
    info, names = finfo(type.numpy), ("min", "max", "eps", "tiny", "smallest_normal")
    return Tuple(tuple(Number(ir.const(type, float(getattr(info, n)))) for n in names), names)

"""The functions of NVIDIA's libdevice that the IR can compute. As in C, each has fixed types."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from kaio_nb import ir
from kaio_nb.frontends.python.builtins.table import FUNCTIONS
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import built_in, operand
from kaio_nb.frontends.python.values import Number, Tuple, Value

# It takes the emitter and an operand for each parameter.
_Body = Callable[..., ir.Operand | tuple[ir.Operand, ...]]

_UNARY = (
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor lgamma log "
    "log10 log1p log2 rint rsqrt sin sinh sqrt tan tanh trunc"
)
_BINARY = "atan2 copysign fmod hypot nextafter pow remainder"
_RENAMED = {"fabs": "abs", "nearbyint": "rint", "tgamma": "gamma", "fmin": "min", "fmax": "max"}
_ROUNDINGS = {"rn": "rint", "rz": "trunc", "ru": "ceil", "rd": "floor"}
_INTEGERS = {"int": ir.I32, "uint": ir.U32, "ll": ir.I64, "ull": ir.U64}


def _define(name: str, types: tuple[ir.Scalar, ...], body: _Body) -> None:
    def handler(cx: Emitter, *args: Value) -> Value:
        if len(args) != len(types):
            raise cx.error(f"`libdevice.{name}` takes ({', '.join(map(str, types))})")
        operands = [operand(cx, value, type) for value, type in zip(args, types, strict=True)]
        with built_in(cx, name):
            result = body(cx, *operands)
        if isinstance(result, tuple):
            return Tuple(tuple(map(Number, result)))
        # numba declares every integer result as signed.
        is_int = result.type.is_int
        return Number(cx.cast(result, ir.integer(result.type.size, True)) if is_int else result)

    FUNCTIONS[f"cuda.libdevice.{name}"] = handler


def _operation(name: str, type: ir.Scalar | None = None) -> _Body:
    return lambda cx, *args: cx.op(name, *args, type=type)


def _builtin(name: str, *types: ir.Scalar) -> _Body:
    """Another function of the language, with its results converted to `types`."""

    def body(cx: Emitter, *args: ir.Operand) -> ir.Operand | tuple[ir.Operand, ...]:
        result = FUNCTIONS[name](cx, *map(Number, args))
        if isinstance(result, Tuple):
            return tuple(map(partial(operand, cx), result.items, types))
        return operand(cx, result, *types)

    return body


def _round(cx: Emitter, x: ir.Operand) -> ir.Operand:
    """Halves go away from zero."""
    whole = cx.op("trunc", x)
    is_up = cx.op("ge", cx.op("abs", cx.op("sub", x, whole)), 0.5)
    return cx.select(is_up, cx.op("add", whole, cx.op("copysign", 1, x)), whole)


def _sine_of_turns(shift: float, cx: Emitter, x: ir.Operand) -> ir.Operand:
    """sin(pi * (x + shift)), for a shift of 0 or a half. The reduction is exact."""
    near = cx.op("rint", x)
    rest = cx.op("sub", x, near)
    rest = cx.op("sub", shift, cx.op("abs", rest)) if shift else rest
    sine = cx.op("sin", cx.op("mul", rest, math.pi))
    is_odd = cx.op("and", cx.op("ne", cx.op("fmod", near, 2), 0), cx.op("ne", sine, 0))
    return cx.select(is_odd, cx.op("neg", sine), sine)


def _gap(cx: Emitter, x: ir.Operand, y: ir.Operand) -> ir.Operand:
    return cx.op("sub", cx.op("max", x, y), cx.op("min", x, y))


def _average(name: str, cx: Emitter, x: ir.Operand, y: ir.Operand) -> ir.Operand:
    """The bits that both have, or that either has, and half of those that differ."""
    half = cx.op("shr", cx.op("xor", x, y), 1)
    return cx.op("add" if name == "and" else "sub", cx.op(name, x, y), half)


def _converted(rounding: _Body, type: ir.Scalar, cx: Emitter, x: ir.Operand) -> ir.Operand:
    whole = rounding(cx, x)
    assert not isinstance(whole, tuple)
    return cx.cast(whole, type)


_sinpi, _cospi = partial(_sine_of_turns, 0), partial(_sine_of_turns, 0.5)
_DERIVED: dict[str, _Body] = {
    "round": _round,
    "sinpi": _sinpi,
    "cospi": _cospi,
    "sincospi": lambda cx, x: (_sinpi(cx, x), _cospi(cx, x)),
    "sincos": lambda cx, x: (cx.op("sin", x), cx.op("cos", x)),
    "exp10": lambda cx, x: cx.op("pow", 10, x),
    "rcbrt": lambda cx, x: cx.op("div", 1, cx.op("cbrt", x)),
    "normcdf": lambda cx, x: cx.op("mul", cx.op("erfc", cx.op("mul", x, -(0.5**0.5))), 0.5),
    "llrint": partial(_converted, _operation("rint"), ir.I64),
    "llround": partial(_converted, _round, ir.I64),
}


def _define_floats(T: ir.Scalar, word: str, letter: str, suffix: str) -> None:
    """In a name the type is a `word` as in `float2int`, a `letter` as in `fadd`, or a `suffix`."""
    for name in (*_UNARY.split(), *_BINARY.split(), *_RENAMED, "fma"):
        operation = ir.OPERATIONS[_RENAMED.get(name, name)]
        _define(name + suffix, (T,) * len(operation.operands), _operation(operation.name))
    for name, body in _DERIVED.items():
        _define(name + suffix, (T,), body)
    _define(
        f"fdim{suffix}",
        (T, T),
        lambda cx, x, y: cx.op("select", cx.op("le", x, y), 0, cx.op("sub", x, y)),
    )
    _define(f"frexp{suffix}", (T,), _builtin("math.frexp", T, ir.I32))
    _define(f"modf{suffix}", (T,), _builtin("math.modf", T, T))
    _define(f"powi{suffix}", (T, ir.I32), _builtin("math.pow", T))
    for name in ("ldexp", "scalbn"):
        _define(name + suffix, (T, ir.I32), _builtin("math.ldexp", T))
    for name in ("isnan", "isinf", "signbit"):
        _define(name + letter, (T,), _builtin(f"np.{name}", ir.I32))
    _define("finitef" if suffix else "isfinited", (T,), _builtin("np.isfinite", ir.I32))
    for name in ("add", "sub", "mul", "div"):
        _define(f"{letter}{name}_rn", (T, T), _operation(name))
    _define(f"{letter}sqrt_rn", (T,), _operation("sqrt"))
    _define(f"{letter}rcp_rn", (T,), lambda cx, x: cx.op("div", 1, x))
    _define(f"fma{suffix}_rn", (T, T, T), _operation("fma"))
    for name, type in _INTEGERS.items():
        _define(f"{name}2{word}_rn", (type,), _operation("cast", T))
        for mode, rounding in _ROUNDINGS.items():
            _define(f"{word}2{name}_{mode}", (T,), partial(_converted, _operation(rounding), type))
    whole, bits = ("int", ir.I32) if suffix else ("longlong", ir.I64)
    _define(f"{word}_as_{whole}", (T,), _operation("bitcast", bits))
    _define(f"{whole}_as_{word}", (bits,), _operation("bitcast", T))


def _define_singles() -> None:
    one, two = (ir.F32,), (ir.F32, ir.F32)
    for name in ("exp", "log", "log2", "sin", "cos"):
        _define(f"fast_{name}f", one, _operation(f"fast_{name}"))
    _define("fast_powf", two, _operation("fast_pow"))
    _define("fast_fdividef", two, _operation("fast_div"))
    _define("fast_tanf", one, _operation("tan"))
    _define("fast_log10f", one, _operation("log10"))
    _define("fast_exp10f", one, _DERIVED["exp10"])
    _define("fast_sincosf", one, lambda cx, x: (cx.op("fast_sin", x), cx.op("fast_cos", x)))
    _define("saturatef", one, lambda cx, x: cx.op("min", cx.op("max", x, 0), 1))
    _define("double2float_rn", (ir.F64,), _operation("cast", ir.F32))


def _define_integers() -> None:
    for prefix, T in {"": ir.I32, "u": ir.U32, "ll": ir.I64, "ull": ir.U64}.items():
        for name in ("min", "max"):
            _define(prefix + name, (T, T), _operation(name))
        high = f"{'u' * (not T.is_signed)}mul{'64' * (T.size == 8)}hi"
        _define(high, (T, T), _operation("mulhi"))
    for suffix, T in {"": ir.I32, "ll": ir.I64}.items():
        _define(f"{suffix}abs", (T,), _operation("abs"))
        _define(f"brev{suffix}", (T,), _operation("bit_reverse"))
        for name in ("clz", "ffs", "popc"):
            _define(name + suffix, (T,), _builtin(f"cuda.{name}", ir.I32))
    for prefix, T in {"": ir.I32, "u": ir.U32}.items():
        _define(f"{prefix}hadd", (T, T), partial(_average, "and"))
        _define(f"{prefix}rhadd", (T, T), partial(_average, "or"))
        _define(f"{prefix}sad", (T, T, T), lambda cx, x, y, z: cx.op("add", _gap(cx, x, y), z))


_define_floats(ir.F32, "float", "f", "f")
_define_floats(ir.F64, "double", "d", "")
_define_singles()
_define_integers()

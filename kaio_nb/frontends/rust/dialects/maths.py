"""The standard methods and constants of numbers. Each works on vectors too, lane by lane."""

from __future__ import annotations

import math
from collections.abc import Callable

import ml_dtypes

from kaio_nb import ir
from kaio_nb.frontends.rust import operators, places, types
from kaio_nb.frontends.rust.calls import Builtin, Call
from kaio_nb.frontends.rust.operators import compute
from kaio_nb.frontends.rust.values import Compound, Number, Value, number

_CONSTANTS = {
    "PI": math.pi, "TAU": math.tau, "E": math.e, "SQRT_2": math.sqrt(2), "LN_2": math.log(2),
    "LN_10": math.log(10), "LOG2_E": math.log2(math.e), "LOG10_E": math.log10(math.e),
    "LOG2_10": math.log2(10), "LOG10_2": math.log10(2), "FRAC_1_SQRT_2": math.sqrt(0.5),
    "FRAC_1_PI": 1 / math.pi, "FRAC_2_PI": 2 / math.pi, "FRAC_2_SQRT_PI": 2 / math.sqrt(math.pi),
    **{f"FRAC_PI_{n}": math.pi / n for n in (2, 3, 4, 6, 8)},
    "INFINITY": math.inf, "NEG_INFINITY": -math.inf, "NAN": math.nan,
}  # fmt: skip
_LIMITS = ("MIN", "MAX", "EPSILON", "MIN_POSITIVE", "ZERO", "ONE")
_SAME_NAMES = (
    "sqrt", "rsqrt", "cbrt", "exp", "exp2", "log2", "log10", "fma", "floor", "ceil", "trunc",
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot", "erf", "copysign", "sinh",
    "cosh", "tanh", "asinh", "acosh", "atanh",
)  # fmt: skip
_FLOAT_NAMES = {name: name for name in _SAME_NAMES} | {
    "ln": "log", "ln_1p": "log1p", "exp_m1": "expm1", "powf": "pow", "mul_add": "fma",
    "round_ties_even": "rint",
}  # fmt: skip
# The traits of the operators, whose methods may be called by name.
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "eq": "==", "ne": "!="}


def direct(operation: str, kind: str) -> Builtin:
    count = len(ir.OPERATIONS[operation].operands)

    def lower(call: Call) -> Value:
        call.expect(count)
        block = call.cx.settings.block
        if operation.startswith("warp_reduce") and block and math.prod(block) % 32:
            raise call.node.error(
                f"{call.name} needs whole warps, but a block has {math.prod(block)} threads",
                "make block_size a multiple of 32",
            )
        return call.alike(count, kind).map(lambda *xs: compute(call.cx, operation, *xs))

    return lower


def operator(symbol: str) -> Builtin:
    def lower(call: Call) -> Value:
        call.expect(2)
        result = operators.binary(call.cx, symbol, call.args[0], call.args[1], call.node)
        return operators.finish(call.cx, result)

    return lower


def filled(call: Call, make: Callable[[ir.Scalar], ir.Operand]) -> Value:
    """The number or the vector of the call's own type that has this in every lane."""
    if call.owner is None:
        raise call.node.error(f"{call.name} needs a type", f"write `f32::{call.name}`")
    type = types.bare(call.type)
    lane = Number(make(call.cx.inference.scalar(types.lane(type))), types.lane(type))
    return Compound(type, (lane,)) if types.head(type) == "Vector" else lane


def limit(name: str) -> Builtin:
    def value(call: Call, type: ir.Scalar) -> ir.Operand:
        known: dict[str, ir.Number] = {"ZERO": 0, "ONE": 1}
        if type.is_float:
            info = ml_dtypes.finfo(type.numpy)
            ends = {
                "MIN": info.min,
                "MAX": info.max,
                "EPSILON": info.eps,
                "MIN_POSITIVE": info.tiny,
            }
            known |= _CONSTANTS | {key: float(end) for key, end in ends.items()}
        else:
            known |= {"MIN": type.min, "MAX": type.max}
        if name not in known:
            raise call.node.error(f"{type} has no constant called `{name}`")
        return ir.const(type, known[name])

    def lower(call: Call) -> Value:
        call.expect(0)
        return filled(call, lambda type: value(call, type))

    return lower


def _bits(call: Call) -> Value:
    return number(ir.const(ir.U32, call.cx.inference.scalar(call.type).bits))


def _format(call: Call) -> Value:
    """Rust counts the hidden bit, and takes the significand to be below 1."""
    if not (type := call.cx.inference.scalar(call.type)).is_float:
        raise call.node.error(f"{type} has no constant called `{call.name}`")
    info = ml_dtypes.finfo(type.numpy)
    if call.name == "MANTISSA_DIGITS":
        return number(ir.const(ir.U32, info.nmant + 1))
    return number(ir.const(ir.I32, info.maxexp if call.name == "MAX_EXP" else info.minexp + 1))


def _count_bits(operation: str) -> Builtin:
    def lower(call: Call) -> Value:
        def count(x: ir.Operand) -> ir.Operand:
            b, type = call.cx.b, x.type
            bits = b.cast(x, ir.integer(type.size, signed=False))
            bits, name = b.cast(bits, bits.type.widened), operation
            if name == "trailing_zeros" and isinstance(bits, ir.Const):  # which has no folding
                bits, name = b.op("and", b.op("not", bits), b.op("sub", bits, 1)), "popcount"
            found = b.cast(b.op(name, bits), ir.U32)
            if type.is_narrow and operation == "leading_zeros":
                return b.op("sub", found, 32 - type.bits)
            return b.op("min", found, type.bits) if type.is_narrow else found

        call.expect(1)
        return call.alike(1, "integer").map(count, ir.U32)

    return lower


def _reverse_bits(call: Call) -> Value:
    def reverse(x: ir.Operand) -> ir.Operand:
        b, type = call.cx.b, x.type
        if isinstance(x, ir.Const):
            return ir.from_bits(type, int(f"{x.bits:0{type.bits}b}"[::-1], 2))
        wide = b.op("bit_reverse", b.cast(x, ir.integer(type.widened.size, signed=False)))
        return b.cast(b.op("shr", wide, 32 - type.bits) if type.is_narrow else wide, type)

    call.expect(1)
    return call.alike(1, "integer").map(reverse)


def _saturating(sign: str) -> Builtin:
    def lower(call: Call) -> Value:
        def saturate(x: ir.Operand, y: ir.Operand) -> ir.Operand:
            b, type = call.cx.b, x.type
            if isinstance(x, ir.Const) and isinstance(y, ir.Const):
                total = x.value + (y.value if sign == "add" else -y.value)
                return ir.const(type, min(max(total, type.min), type.max))
            if not type.is_narrow:
                return b.op(f"saturating_{sign}", x, y)
            exact = b.op(sign, b.cast(x, ir.I32), b.cast(y, ir.I32))
            return b.cast(b.op("min", b.op("max", exact, type.min), type.max), type)

        call.expect(2)
        return call.alike(2, "integer").map(saturate)

    return lower


def _high_product(call: Call) -> Value:
    def high(x: ir.Operand, y: ir.Operand) -> ir.Operand:
        b, type = call.cx.b, x.type
        if not type.is_narrow:
            return b.op("mulhi", x, y)
        whole = b.op("mul", b.cast(x, type.widened), b.cast(y, type.widened))
        return b.cast(b.op("shr", whole, type.bits), type)

    call.expect(2)
    return call.alike(2, "integer").map(high)


def _power(kind: str) -> Builtin:
    def lower(call: Call) -> Value:
        def raised(base: ir.Operand, n: ir.Operand) -> ir.Operand:
            b, wide = call.cx.b, base.type.widened
            return b.cast(compute(call.cx, "pow", b.cast(base, wide), b.cast(n, wide)), base.type)

        call.expect(2)
        call.alike(1, kind)
        call.cx.inference.unify(call.args[1][0].type, ir.I32 if kind == "float" else ir.U32)
        lanes, exponent = operators.paired(call.cx, *call.args)
        if not exponent.is_int:
            raise call.args[1][1].error(f"expected an integer, found {exponent}")
        return lanes.map(raised)

    return lower


def _log(call: Call) -> Value:
    """Rust's has a base, and the dialects' is natural."""
    call.expect(1, 2)

    def log(*xs: ir.Operand) -> ir.Operand:
        logs = [compute(call.cx, "log", x) for x in xs]
        return compute(call.cx, "div", *logs) if logs[1:] else logs[0]

    return call.alike(len(call.args), "float").map(log)


def round_away(call: Call) -> Value:
    def rounded(x: ir.Operand) -> ir.Operand:
        b, wide = call.cx.b, call.cx.b.cast(x, x.type.widened)
        whole = b.op("trunc", wide)
        away = b.op("add", whole, b.op("select", b.op("lt", wide, 0), -1, ir.const(wide.type, 1)))
        is_half = b.op("ge", b.op("abs", b.op("sub", wide, whole)), 0.5)
        return b.cast(b.op("select", is_half, away, whole), x.type)

    call.expect(1)
    return call.alike(1, "float").map(rounded)


def _clamp(call: Call) -> Value:
    def clamp(x: ir.Operand, low: ir.Operand, high: ir.Operand) -> ir.Operand:
        raised = call.cx.b.op("select", compute(call.cx, "lt", x, low), low, x)
        return call.cx.b.op("select", compute(call.cx, "gt", raised, high), high, raised)

    call.expect(3)
    return call.alike(3).map(clamp)


def _to_bits(call: Call) -> Value:
    call.expect(1)
    lanes = call.alike(1, "float")
    type = ir.integer(lanes.scalar.size, signed=False)
    return lanes.map(lambda x: call.cx.b.op("bitcast", x, type=type), type)


def _from_bits(call: Call) -> Value:
    def convert(type: ir.Scalar) -> ir.Operand:
        if not type.is_float:
            raise call.node.error(f"from_bits makes floats, and not {type}")
        return call.cx.b.op("bitcast", call.typed(0, ir.integer(type.size, False)), type=type)

    call.expect(1)
    return filled(call, convert)


def _unsigned(call: Call) -> Value:
    call.expect(1)
    lanes = call.alike(1, "integer")
    type = ir.integer(lanes.scalar.size, signed=False)
    return lanes.map(lambda x: call.cx.b.cast(x, type), type)


def convert_from(source: ir.Scalar | None) -> Builtin:
    """`T::from(x)`, where `x` has that type if one is given."""

    def lower(call: Call) -> Value:
        call.expect(1)
        value, node = call.value(0), call.args[0][1]
        if source:
            call.cx.inference.unify(value.type, source)
        if source and source.is_float and types.bare(value.type) is source:
            value = number(call.typed(0, source))
        return filled(
            call,
            lambda to: places.typed(call.cx, operators.cast(call.cx, value, to, node), to, node),
        )

    return lower


FUNCTIONS: dict[str, Builtin] = {
    **{name: direct(operation, "float") for name, operation in _FLOAT_NAMES.items()},
    **{name: direct(name, "number") for name in ("abs", "min", "max", "neg")},
    **{f"wrapping_{name}": direct(name, "integer") for name in ("add", "sub", "mul", "neg", "abs")},
    **{name: operator(symbol) for name, symbol in _OPERATORS.items()},
    **{name: limit(name) for name in (*_CONSTANTS, *_LIMITS)},
    "BITS": _bits,
    **dict.fromkeys(("MANTISSA_DIGITS", "MAX_EXP", "MIN_EXP"), _format),
    "count_ones": _count_bits("popcount"),
    "leading_zeros": _count_bits("leading_zeros"),
    "trailing_zeros": _count_bits("trailing_zeros"),
    "reverse_bits": _reverse_bits,
    "saturating_add": _saturating("add"),
    "saturating_sub": _saturating("sub"),
    "mul_hi": _high_product,
    "pow": _power("integer"),
    "wrapping_pow": _power("integer"),
    "powi": _power("float"),
    "log": _log,
    "round": round_away,
    "clamp": _clamp,
    "to_bits": _to_bits,
    "from_bits": _from_bits,
    "cast_unsigned": _unsigned,
    "from": convert_from(None),
    "from_f32": convert_from(ir.F32),
    "from_f64": convert_from(ir.F64),
}

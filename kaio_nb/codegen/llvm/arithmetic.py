"""The pure operations, on scalars where every operand is uniform and on vectors elsewhere.

No instruction here can trap or give poison, since lanes that are off hold arbitrary values.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from kaio_nb import ir
from kaio_nb.codegen.llvm import affine
from kaio_nb.codegen.llvm.lanes import Lanes
from kaio_nb.codegen.llvm.values import (
    AFFINE_TYPES,
    LLVM_TYPES,
    Affine,
    Same,
    Test,
    Value,
    Vector,
    number,
    uniform,
)
from kaio_nb.ir.folding import COMPARISONS

_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_INTRINSICS = {"abs": "fabs"} | {
    name: name for name in ("sqrt", "fma", "floor", "ceil", "trunc", "rint", "copysign")
}
_FLOAT_PREDICATES = {name: f"o{name}" for name in COMPARISONS} | {"ne": "une"}
_HALVES = (ir.F16, ir.BF16)


class Arithmetic:
    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes

    def __call__(self, name: str, *args: Value | ir.Number, type: ir.Scalar | None = None) -> Value:
        """Like `ir.Builder.op`: a Python number takes the type of the last operand."""
        last = [arg for arg in args if not isinstance(arg, (int, float))][-1]
        values = [number(last.type, a) if isinstance(a, (int, float)) else a for a in args]
        type = type or ir.OPERATIONS[name].result_type([value.type for value in values])
        return self.apply(name, type, values)

    def apply(self, name: str, type: ir.Scalar, args: Sequence[Value]) -> Value:
        lanes, first = self.lanes, args[0]
        if name in ("cast", "bitcast") and first.type is type:
            return first
        if name == "cast" and (first.type in _HALVES or type in _HALVES):
            return _convert_half(self, first, type)
        if name == "cast" and not first.is_uniform and _lacks_conversion(lanes, first.type, type):
            return self._through_32_bits(first, type)
        if name == "select" and (choice := first.known) is not None:
            return args[1] if choice else args[2]
        if name == "not" and type is ir.BOOL and (truth := first.known) is not None:
            return number(ir.BOOL, not truth)
        lines = [arg for arg in args if isinstance(arg, Affine)]
        if len(lines) == len(args) and (result := affine.compute(lanes, name, type, lines)):
            return result
        if all(arg.is_uniform for arg in args):
            return uniform(type, _Instructions(lanes, False).operation(name, type, args))

        def vector() -> str:
            return _Instructions(lanes, True).operation(name, type, args)

        test: Test | None = None
        if name in COMPARISONS and first.type in AFFINE_TYPES:
            test = affine.compare(lanes, name, first, args[1], vector)
        elif type is ir.BOOL and name in ("not", "and", "or"):
            test = affine.combine(lanes, name, args, vector)
        if type not in AFFINE_TYPES:
            return test or Vector(type, vector())
        step, usual = affine.likely_step(name, args), self._usual(name, type, args)
        if usual and name in ("quot", "rem") and args[1].known is None:
            condition, line = usual
            result = lanes.either(
                condition, lambda: Vector(type, lanes.vector(line)), lambda: Vector(type, vector())
            )
            assert isinstance(result, Vector)
            return Vector(type, result.ref, step, usual)
        return Vector(type, vector(), step, usual)

    def _through_32_bits(self, value: Value, type: ir.Scalar) -> Value:
        """Between floats and i64, which is what `int(x)` gives, for the usual small numbers."""
        lanes = self.lanes
        if value.type.is_float:
            fits = self("lt", self("abs", value), 2.0**31)
        else:
            fits = self("eq", self.cast(self.cast(value, ir.I32), ir.I64), value)
        result = lanes.either(
            lanes.all_true(fits),
            lambda: self.cast(self.cast(value, ir.I32), type),
            lambda: Vector(type, _Instructions(lanes, True).operation("cast", type, (value,))),
        )
        assert result is not None
        return result

    def _usual(
        self, name: str, type: ir.Scalar, args: Sequence[Value]
    ) -> tuple[str, Affine] | None:
        """The affine value that a result mostly is, where it comes from a clamp or a division."""
        conditions, usual = affine.as_usual(args)
        lines = [line for line in usual if isinstance(line, Affine)]
        if len(lines) < len(args):
            return None
        result: Value | None = None
        if all(line.is_uniform for line in lines):
            result = self.apply(name, type, lines)
        elif found := affine.unclamped(self.lanes, name, lines) or self._within_row(name, lines):
            conditions, result = [*conditions, found[0]], found[1]
        elif conditions:
            result = affine.compute(self.lanes, name, type, lines)
        if not isinstance(result, Affine):
            return None
        return affine.all_of(self.lanes, conditions), result

    def _within_row(self, name: str, args: Sequence[Affine]) -> tuple[str, Affine] | None:
        """`i / width` and `i % width` take one scalar division, unless a row ends in the group."""
        if name not in ("quot", "rem"):
            return None
        lanes, type, (index, length) = self.lanes, args[0].type, args
        if index.step != 1 or length.step or (length.known or math.inf) < 2 * lanes.width:
            return None
        first = replace(index, step=0)
        column, row = self("rem", first, length), self("quot", first, length)
        assert isinstance(column, Affine) and isinstance(row, Affine)
        tests = [
            self("ge", first, 0),
            self("le", first, type.max - lanes.width),
            self("gt", length, column),
            self("ge", self("sub", length, column), lanes.width),
        ]
        condition = affine.all_of(lanes, [lanes.scalar(test) for test in tests])
        return condition, row if name == "quot" else replace(column, step=1)

    def cast(self, value: Value, type: ir.Scalar) -> Value:
        return self.apply("cast", type, (value,))

    def bitcast(self, value: Value, type: ir.Scalar) -> Value:
        return self.apply("bitcast", type, (value,))

    def native_f16(self, instruction: str, value: Value) -> Value:
        """The machine's own `fpext` from f16 or `fptrunc` to it."""
        wide = not value.is_uniform
        out = _Instructions(self.lanes, wide)
        if instruction == "fpext":
            type = ir.F32
            ref = out.change("bitcast", out.ref(value), "i16", "half")
            ref = out.change("fpext", ref, "half", "float")
        else:
            type = ir.F16
            ref = out.change("fptrunc", out.ref(value), "float", "half")
            ref = out.change("bitcast", ref, "half", "i16")
        return Vector(type, ref) if wide else Same(type, ref)


def _lacks_conversion(lanes: Lanes, *types: ir.Scalar) -> bool:
    is_between = ir.I64 in types and any(type.is_float for type in types)
    return is_between and lanes.machine.is_x86 and "avx512dq" not in lanes.machine.has


class _Instructions:
    """Writes one operation, either all in vectors or all in scalars."""

    def __init__(self, lanes: Lanes, wide: bool) -> None:
        self.lanes = lanes
        self.wide = wide
        self.pure = lanes.code.pure
        self.types = lanes.types if wide else LLVM_TYPES
        self.ref = lanes.vector if wide else lanes.scalar

    def operation(self, name: str, type: ir.Scalar, args: Sequence[Value]) -> str:
        source = args[0].type
        if name == "select" and isinstance(args[0], Same):
            t = self.types[type]
            yes, no = self.ref(args[1]), self.ref(args[2])
            return self.pure(f"select i1 {args[0].ref}, {t} {yes}, {t} {no}")
        refs = [self.ref(arg) for arg in args]
        if name == "select":
            return self.lanes.blend(type, *refs)
        if name in COMPARISONS:
            return self.to_bool(self.compare(name, source, *refs))
        if name == "cast":
            return self.cast(refs[0], source, type)
        if name == "bitcast":
            return self.change("bitcast", refs[0], LLVM_TYPES[source], LLVM_TYPES[type])
        if type.is_float:
            return self.on_floats(name, type, refs, args[-1].known)
        return self.on_integers(name, type, refs, args[-1].known)

    def shape(self, element: str) -> str:
        return f"<{self.lanes.width} x {element}>" if self.wide else element

    def const(self, type: ir.Scalar, value: ir.Number) -> str:
        return self.ref(number(type, value))

    def change(self, instruction: str, ref: str, source: str, to: str) -> str:
        if source == to:
            return ref
        return self.pure(f"{instruction} {self.shape(source)} {ref} to {self.shape(to)}")

    def to_bool(self, flags: str) -> str:
        return self.lanes.bools(flags) if self.wide else flags

    def compare(self, name: str, type: ir.Scalar, a: str, b: str) -> str:
        if type.is_float:
            return self.pure(f"fcmp {_FLOAT_PREDICATES[name]} {self.types[type]} {a}, {b}")
        return self.pure(f"icmp {affine.predicate(name, type)} {self.types[type]} {a}, {b}")

    def choose(self, flags: str, type: ir.Scalar, yes: str, no: str) -> str:
        t = self.types[type]
        return self.pure(f"select {self.shape('i1')} {flags}, {t} {yes}, {t} {no}")

    def call(self, name: str, type: ir.Scalar, *refs: str, flag: bool = False) -> str:
        t = self.types[type]
        suffix = f"v{self.lanes.width}" * self.wide + f"{'f' if type.is_float else 'i'}{type.bits}"
        args = [(t, ref) for ref in refs] + [("i1", "false")] * flag
        return self.pure(self.lanes.code.intrinsic(f"llvm.{name}.{suffix}", t, *args))

    def on_floats(self, name: str, type: ir.Scalar, refs: list[str], last: ir.Number | None) -> str:
        t, a, b = self.types[type], refs[0], refs[-1]
        if name in _FLOAT_INSTRUCTIONS:
            return self.pure(f"{_FLOAT_INSTRUCTIONS[name]} {t} {a}, {b}")
        if name in _FLOAT_INTRINSICS:
            return self.call(_FLOAT_INTRINSICS[name], type, *refs)
        if name == "neg":
            return self.pure(f"fneg {t} {a}")
        order = {"min": "lt", "max": "gt"}[name]
        result = self.choose(self.compare(order, type, a, b), type, a, b)
        if last and last == last:
            return result
        # Where the two are equal, merging their sign bits puts -0.0 below 0.0.
        element, bits = LLVM_TYPES[type], f"i{type.bits}"
        other = self.choose(self.compare(order, type, b, a), type, b, a)
        x, y = (self.change("bitcast", ref, element, bits) for ref in (result, other))
        merged = self.pure(f"{'or' if name == 'min' else 'and'} {self.shape(bits)} {x}, {y}")
        result = self.change("bitcast", merged, bits, element)
        result = self.choose(self.compare("ne", type, a, a), type, b, result)
        return self.choose(self.compare("ne", type, b, b), type, a, result)

    def on_integers(
        self, name: str, type: ir.Scalar, refs: list[str], last: ir.Number | None
    ) -> str:
        t, a, b = self.types[type], refs[0], refs[-1]
        sign = "s" if type.is_signed else "u"
        match name:
            case "not":
                return self.pure(f"xor {t} {a}, {self.const(type, -1)}")
            case "neg":
                return self.pure(f"sub {t} zeroinitializer, {a}")
            case "abs":
                return self.call("abs", type, a, flag=True) if type.is_signed else a
            case "min" | "max":
                return self.call(sign + name, type, a, b)
            case "popcount":
                return self.call("ctpop", type, a)
            case "leading_zeros":
                return self.call("ctlz", type, a, flag=True)
            case "shl" | "shr":
                return self.shift(name, type, a, b, last)
            case "quot" | "rem":
                return self.divide(name, type, a, b, last)
            case "mulhi":
                half, whole = f"i{type.bits}", f"i{2 * type.bits}"
                extend = "sext" if type.is_signed else "zext"
                x, y = (self.change(extend, ref, half, whole) for ref in refs)
                product = self.pure(f"mul {self.shape(whole)} {x}, {y}")
                by = f"splat ({whole} {type.bits})" if self.wide else type.bits
                upper = self.pure(f"lshr {self.shape(whole)} {product}, {by}")
                return self.change("trunc", upper, whole, half)
        return self.pure(f"{name} {t} {a}, {b}")

    def shift(self, name: str, type: ir.Scalar, a: str, count: str, by: ir.Number | None) -> str:
        t, top = self.types[type], self.const(type, type.bits - 1)
        instruction = "shl" if name == "shl" else "ashr" if type.is_signed else "lshr"
        if by is not None and 0 <= by < type.bits:
            return self.pure(f"{instruction} {t} {a}, {count}")
        if instruction == "ashr":
            return self.pure(f"ashr {t} {a}, {self.call('umin', type, count, top)}")
        within = self.pure(f"icmp ule {t} {count}, {top}")
        shifted = self.pure(f"{instruction} {t} {a}, {count}")
        return self.choose(within, type, shifted, "zeroinitializer")

    def divide(self, name: str, type: ir.Scalar, a: str, b: str, by: ir.Number | None) -> str:
        t, sign = self.types[type], "s" if type.is_signed else "u"
        instruction = sign + ("div" if name == "quot" else "rem")
        if by not in (None, 0, -1):
            return self.pure(f"{instruction} {t} {a}, {b}")
        # Dividing by 0, or the lowest integer by -1, traps. Both divide by 1 instead.
        one = self.const(type, 1)
        if type.is_signed:
            traps = self.pure(f"icmp ule {t} {self.pure(f'add {t} {b}, {one}')}, {one}")
            a = self.choose(traps, type, self.pure(f"sub {t} zeroinitializer, {a}"), a)
        else:
            traps = self.compare("eq", type, b, "zeroinitializer")
        b = self.choose(traps, type, one, b)
        if not self.wide or type.size == 8:
            return self.pure(f"{instruction} {t} {a}, {b}")
        # No machine divides integer vectors, and f64 is precise enough for 32-bit ones.
        x, y = (self.change(f"{sign}itofp", ref, "i32", "double") for ref in (a, b))
        ratio = self.pure(f"fdiv {self.types[ir.F64]} {x}, {y}")
        quotient = self.change(f"fpto{sign}i", ratio, "double", "i32")
        if name == "quot":
            return quotient
        return self.pure(f"sub {t} {a}, {self.pure(f'mul {t} {quotient}, {b}')}")

    def cast(self, ref: str, source: ir.Scalar, type: ir.Scalar) -> str:
        old, new = LLVM_TYPES[source], LLVM_TYPES[type]
        if type is ir.BOOL:
            return self.to_bool(self.compare("ne", source, ref, "zeroinitializer"))
        if source is ir.BOOL:
            flags = self.lanes.flags(ref) if self.wide else ref
            return self.choose(flags, type, self.const(type, 1), "zeroinitializer")
        if source.is_float and type.is_float:
            return self.change("fpext" if type is ir.F64 else "fptrunc", ref, old, new)
        if source.is_float:
            return self.saturate(ref, source, type)
        if type.is_float:
            return self.change("sitofp" if source.is_signed else "uitofp", ref, old, new)
        extend = "sext" if source.is_signed else "zext"
        return self.change("trunc" if type.size < source.size else extend, ref, old, new)

    def saturate(self, ref: str, source: ir.Scalar, type: ir.Scalar) -> str:
        """Float to integer. LLVM's saturating conversion goes lane by lane on x86."""
        low, high = self.const(source, type.min), self.const(source, type.max + 1)
        instruction = "fptosi" if type.is_signed else "fptoui"
        if type.is_signed:
            ref = self.choose(self.compare("eq", source, ref, ref), source, ref, "zeroinitializer")
        ref = self.choose(self.compare("gt", source, ref, low), source, ref, low)
        whole = self.change(instruction, ref, LLVM_TYPES[source], LLVM_TYPES[type])
        return self.choose(
            self.compare("ge", source, ref, high), type, self.const(type, type.max), whole
        )


# Conversions to and from f16 and bf16, in operations that every machine has.


def _convert_half(op: Arithmetic, value: Value, type: ir.Scalar) -> Value:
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
        return op.native_f16("fpext", half)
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
        return op.native_f16("fptrunc", single)
    size = op("abs", single)
    normal = _round_off(op, op("sub", op.bitcast(size, ir.U32), 112 << 23), 13)
    # The last place of 0.5 is the smallest f16, so this addition does the rounding.
    subnormal = op("sub", op.bitcast(op("add", size, 0.5), ir.U32), 126 << 23)
    result = op("select", op("lt", size, 2.0**-14), subnormal, op("min", normal, 0x7C00))
    result = op("select", op("ne", single, single), 0x7E00, result)
    sign = op("and", op("shr", op.bitcast(single, ir.U32), 16), 0x8000)
    return op.bitcast(op.cast(op("or", result, sign), ir.U16), ir.F16)

"""Which type numbers take when they meet, and how a value is converted to it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.values import (
    NONE,
    PLAIN_INT,
    TRUTH,
    Array,
    Builtin,
    Complex,
    Kind,
    Literal,
    Number,
    String,
    Tuple,
    Value,
    describe,
    known_int,
)
from kaio_nb.support.errors import CompileError

POSITIONS = ("thread_idx", "block_idx", "block_dim", "grid_dim", "global_idx")


def kind_of(cx: Emitter, value: Value) -> Kind:
    if isinstance(value, Number):
        return Kind(value.operand.type, value.plain)
    if isinstance(value, Literal):
        number = value.value
        if isinstance(number, bool):
            return TRUTH
        if isinstance(number, int):
            return Kind(ir.U64) if cx.numba and number > ir.I64.max else PLAIN_INT
        return Kind(cx.float, True, isinstance(number, complex))
    if isinstance(value, Complex):
        return Kind(value.real.type, value.plain, True)
    raise not_a_number(cx, value)


def not_a_number(cx: Emitter, value: Value) -> CompileError:
    hint = ""
    if isinstance(value, Array) and (record := value.element.record) is not None:
        hint = f"pick one of its fields: {', '.join(record.names or ())}"
    elif isinstance(value, Array):
        indices = ", ".join("ijklmnop"[: value.ndim]) or "()"
        hint = f"a thread works on one element at a time, as in `{value.name}[{indices}]`"
    elif isinstance(value, Builtin):
        is_position = value.name in POSITIONS
        hint = f"pick an axis, as in `{value.name}.x`" if is_position else "call it, with `(...)`"
    elif isinstance(value, String):
        hint = "in a kernel, strings are only for `print` and `assert`"
    elif isinstance(value, Tuple):
        hint = "pick one item, as in `[0]`"
    elif value == NONE:
        hint = "a function that has no `return` gives None"
    return cx.error(f"expected a number, and got {describe(value)}", hint)


def computed(cx: Emitter, kind: Kind) -> Kind:
    """The type in which arithmetic on one number is done."""
    type = kind.type
    if type is ir.BOOL:
        return PLAIN_INT
    if type.is_float:
        return Kind(ir.F32) if type.is_narrow else kind
    if cx.numba and type.size < 8:
        return Kind(ir.I64 if type.is_signed else ir.U64)
    return Kind(ir.I32) if type.is_narrow else kind


def promote(cx: Emitter, a: Kind, b: Kind) -> Kind:
    """The type in which arithmetic on two numbers is done."""
    if cx.numba:
        return _promote_as_numba(a, b)
    a, b = computed(cx, a), computed(cx, b)
    if a == b:
        return a
    plain = a.plain and b.plain
    if a.type.is_float or b.type.is_float:
        strong = [k.type for k in (a, b) if k.type.is_float and not k.plain]
        if strong:
            type = ir.F64 if ir.F64 in strong else ir.F32
        else:
            type = ir.F64 if any(not k.plain and k.type.size == 8 for k in (a, b)) else cx.float
            cx.floats_yielded |= type is ir.F64
        return Kind(type, plain, a.complex or b.complex)
    if a.plain or b.plain:
        return b if a.plain else a
    return max(a, b, key=lambda kind: (kind.type.size, not kind.type.is_signed))


# What numba's operators convert to float32. Its table of safe casts lacks uint16.
_SAFE_IN_F32 = (ir.BOOL, ir.I8, ir.U8, ir.I16, ir.F16, ir.BF16, ir.F32)


def _promote_as_numba(a: Kind, b: Kind) -> Kind:
    if a.type.is_float or b.type.is_float:
        type = ir.F32 if a.type in _SAFE_IN_F32 and b.type in _SAFE_IN_F32 else ir.F64
    else:
        type = ir.U64 if a.type.kind == b.type.kind == "unsigned" else ir.I64
    return Kind(type, a.plain and b.plain, a.complex or b.complex)


def stored(cx: Emitter, result: Value, *inputs: Value) -> Value:
    """numba rounds to float16 after each operation whose inputs that type can hold."""
    types = {x.operand.type if isinstance(x, Number) else None for x in inputs}
    if cx.numba and ir.F16 in types and types <= {ir.F16, ir.I8, ir.U8, ir.BOOL}:
        return Number(operand(cx, result, ir.F16))
    return result


def join(cx: Emitter, a: Kind, b: Kind) -> Kind:
    """The type of a variable that is given both. numba takes it from numpy."""
    if a == b:
        return a
    if not cx.numba:
        return promote(cx, a, b)
    dtype = np.promote_types(*(np.float32 if k.type is ir.BF16 else k.type.numpy for k in (a, b)))
    return Kind(ir.from_numpy(dtype) or ir.F64, a.plain and b.plain, a.complex or b.complex)


def common(cx: Emitter, *values: Value) -> Kind:
    kinds = [kind_of(cx, value) for value in values]
    if len(kinds) == 1:
        return computed(cx, kinds[0])
    return reduce(lambda a, b: promote(cx, a, b), kinds)


def floating(cx: Emitter, kind: Kind) -> Kind:
    """The type of `/`, or of a maths function, on numbers of this type."""
    return kind if kind.type.is_float else promote(cx, kind, Kind(cx.float, plain=True))


@contextmanager
def built_in(cx: Emitter, name: str) -> Iterator[None]:
    """Arithmetic that is not the user's: its overflow is no finding, and its tests need no f64."""
    outer, cx.span = cx.span, replace(cx.span, via=cx.span.via or name)
    yield
    cx.span = outer


def single(cx: Emitter, value: Value) -> Value:
    """Mark a number that the user has made an f32, so that `precision` leaves it one."""
    if not isinstance(value, Number) or value.operand.type is not ir.F32 or cx.float is ir.F64:
        return value
    if isinstance(value.operand, ir.Const):
        return value
    return Number(cx.op("cast", value.operand, type=ir.F32), value.plain)


def operand(cx: Emitter, value: Value, type: ir.Scalar) -> ir.Operand:
    """Convert a real number. A literal has to fit."""
    if isinstance(value, Number):
        scalar = value.operand
        if isinstance(scalar, ir.Const) and scalar.type is type is ir.F32 and not value.plain:
            return replace(scalar, unrounded=None)
        if type.is_float and (rounded := cx.rounded.get(scalar)):
            # The float may be past the range of i64. Python's integers have no -0.0.
            return cx.cast(rounded if cx.numba else cx.op("add", rounded, 0.0), type)
        return cx.cast(scalar, type)
    if not isinstance(value, Literal) or isinstance(value.value, complex):
        if kind_of(cx, value).complex:
            raise cx.error(
                f"a complex number cannot become {type}", "take `.real`, `.imag` or `abs(...)`"
            )
        raise not_a_number(cx, value)
    number = value.value
    if not cx.numba and not fits(number, type):
        wrap = f"write `{type}({number})` to wrap it, or cast the other side to a wider type"
        raise cx.error(
            f"{number} does not fit in {type}",
            "write `math.inf` for infinity, or compute in f64" if type.is_float else wrap,
        )
    return ir.const(type, number)


def fits(number: ir.Number, type: ir.Scalar) -> bool:
    if type.is_float:
        finite = isinstance(number, int) or math.isfinite(number)
        return abs(number) < 65504 or not finite or math.isfinite(ir.const(type, number).value)
    return not type.is_int or isinstance(number, float) or type.min <= number <= type.max


def convert(cx: Emitter, value: Value, kind: Kind) -> Number | Complex:
    if not kind.complex:
        if kind.type is ir.BOOL:
            return Number(truth(cx, value))
        return Number(operand(cx, value, kind.type), kind.plain)
    real, imag = parts(cx, value)
    return Complex(operand(cx, real, kind.type), operand(cx, imag, kind.type), kind.plain)


def cast(cx: Emitter, value: Value, kind: Kind) -> Value:
    """`f32(x)`, `int(x)` and the like, where the user asks for a literal to wrap or overflow."""
    source = kind_of(cx, value)
    if kind.plain and source == PLAIN_INT and (whole := known_int(value)) is not None:
        value = Literal(whole) if kind.type.is_float else value
    if isinstance(value, Literal) and not isinstance(value.value, complex) and not kind.complex:
        number = value.value
        if kind.plain and kind.type.is_float:
            return Literal(ir.const(ir.F64, number).value)
        if kind.plain and (isinstance(number, int) or math.isfinite(number)):
            return Literal(int(number))
        return Number(ir.const(kind.type, number), kind.plain)
    if cx.numba and kind.plain and source.type.is_float == kind.type.is_float and source != TRUTH:
        return convert(cx, value, source._replace(complex=kind.complex))
    if kind.plain and kind.type.is_float:
        wide = source.type.size == 8 and not source.plain and cx.float is not ir.F64
        kind = Kind(ir.F64 if wide else cx.float, not wide, kind.complex)
    result = convert(cx, value, kind)
    return result if kind.plain else single(cx, result)


def annotated(cx: Emitter, value: Value, kind: Kind) -> Value:
    """Convert to a declared type. A literal has to fit, unless that is `int` or `float`."""
    return cast(cx, value, kind) if kind.plain else single(cx, convert(cx, value, kind))


def parts(cx: Emitter, value: Value) -> tuple[Value, Value]:
    """The real and imaginary parts of any number."""
    if isinstance(value, Complex):
        return Number(value.real, value.plain), Number(value.imag, value.plain)
    if isinstance(value, Literal):
        return Literal(value.value.real), Literal(value.value.imag)
    kind = kind_of(cx, value)
    return value, Number(ir.const(kind.type, 0), kind.plain)


def truth(cx: Emitter, value: Value) -> ir.Operand:
    match value:
        case Number():
            if value.operand.type is ir.BOOL:
                return value.operand
            type = value.operand.type
            type = computed(cx, Kind(type)).type if type.is_narrow else type
            return cx.fold("ne", cx.cast(value.operand, type), ir.const(type, 0))
        case Literal():
            return ir.const(ir.BOOL, bool(value.value))
        case Complex():
            return cx.fold("or", *(truth(cx, part) for part in parts(cx, value)))
        case Tuple():
            return ir.const(ir.BOOL, bool(value.items))
        case String() if value.constant is not None:
            return ir.const(ir.BOOL, bool(value.constant))
    if value == NONE:
        return ir.FALSE
    raise not_a_number(cx, value)


def integer(cx: Emitter, value: Value, what: str) -> ir.Operand:
    """An index or a bound, as i64."""
    if kind_of(cx, value).type.is_float:
        raise cx.error(
            f"{what} must be an integer, and this is {describe(value)}",
            "`/` always gives a float: divide with `//`, or convert with `int(...)`",
        )
    return operand(cx, value, ir.I64)

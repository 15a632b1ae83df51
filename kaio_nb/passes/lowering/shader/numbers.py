"""Rewrites operations into those that a shader has, with the IR's exact results."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from kaio_nb import ir
from kaio_nb.frontends.python import fragment
from kaio_nb.passes.lowering.expansion import inline
from kaio_nb.passes.lowering.shader import emulation
from kaio_nb.passes.lowering.shader.form import Adapter, reinterpret
from kaio_nb.passes.rewriting import u32


def held_as(type: ir.Scalar) -> ir.Scalar:
    """A narrow integer is held extended to 32 bits, and a narrow float as its bits."""
    return ir.integer(4, type.is_signed) if type.is_narrow else type


def unsigned(type: ir.Scalar) -> ir.Scalar:
    return ir.integer(max(4, type.size), signed=False)


@cache
def _fragment(name: str, types: tuple[ir.Scalar, ...]) -> ir.Fragment:
    return fragment(getattr(emulation, name), types)


def _is_short_shift(name: str, args: list[ir.Operand]) -> bool:
    """Whether an integer operation is, or comes to, a left shift by a constant under 32."""
    constants = [abs(int(arg.value)) for arg in args if isinstance(arg, ir.Const)]
    if name == "mul":
        return any(n.bit_count() == 1 and n < 2**32 for n in constants)
    if name == "shl":
        return isinstance(args[1], ir.Const) and args[1].value < 32
    return name == "add" and args[0] is args[1]


class Numbers:
    """Operands here are as held. `rewrite` lowers more statements, and gives a temp's value."""

    def __init__(
        self, b: ir.Builder, adapter: Adapter, rewrite: Callable[[ir.Body, ir.Temp], ir.Operand]
    ) -> None:
        self.b, self.adapter, self.rewrite = b, adapter, rewrite
        self._emulating: list[str] = []
        self._negated: dict[ir.Operand, ir.Operand] = {}

    def opaque(self, value: ir.Operand) -> ir.Operand:
        """Drivers reorder and fuse float arithmetic, and fold `x * 0`, where they can see it."""
        result = ir.Temp(value.type)
        self.b.emit(ir.Op(result, "opaque", (value,), self.b.span))
        return result

    def constant(self, value: ir.Const) -> ir.Operand:
        if not value.type.is_narrow:
            return value
        return ir.const(held_as(value.type), value.bits if value.type.is_float else value.value)

    def _emulate(self, name: str, *args: ir.Operand) -> ir.Operand:
        definition = _fragment(name, tuple(arg.type for arg in args))
        call = ir.Op(ir.Temp(definition.result.type), name, args, self.b.span)
        self._emulating.append(name)
        result = self.rewrite(inline(call, definition), call.dest)
        self._emulating.pop()
        return result

    def operation(
        self, name: str, args: list[ir.Operand], source: ir.Scalar, result: ir.Scalar
    ) -> ir.Operand:
        """`source` is the type of the last operand, before it was held."""
        b = self.b
        if name == "cast":
            return self.cast(args[0], source, result)
        if name == "bitcast" and source.is_narrow:
            return self.from_bits(self.bits(args[0], source), result)
        if name == "bitcast":
            return reinterpret(b, args[0], result)
        if name == "select":
            return self._select(*args)
        if source.is_float:
            return self._float(name, args)
        if source.size == 8 and _is_short_shift(name, args):
            # NVIDIA's driver gets some of these wrong, if it sees what feeds or follows them.
            at = int(isinstance(args[0], ir.Const))
            args = [self.opaque(arg) if n == at else arg for n, arg in enumerate(args)]
            return self.opaque(self._shift(name, *args) if name == "shl" else b.op(name, *args))
        if source is ir.I64 and name in ("lt", "le", "gt", "ge"):  # and it narrows some of these
            return b.op(name, *map(self.opaque, args))
        if name in ("shl", "shr"):
            return self._shift(name, *args)
        if name in ("popcount", "leading_zeros") and source.size == 8:
            low, high = (b.op(name, word) for word in self.words(args[0]))
            total = b.op("add", high, low)
            if name == "leading_zeros":
                total = b.op("select", b.op("eq", high, 32), total, high)
            return b.cast(total, source)
        if name == "leading_zeros":  # the driver's signed form counts sign bits
            return reinterpret(b, b.op(name, reinterpret(b, args[0], ir.U32)), source)
        if name in ("quot", "rem") and isinstance(args[1], ir.Const) and args[1].value in (0, -1):
            # WGSL refuses a constant 0. Dividing by -1 may overflow.
            return b.op("sub", 0, args[0]) if name == "quot" else ir.const(source, 0)
        if name == "rem" and source.is_signed:  # Vulkan leaves it undefined for negative operands
            return b.op("sub", args[0], b.op("mul", b.op("quot", *args), args[1]))
        if name == "neg" or (name == "abs" and not source.is_signed):
            return b.op("sub", 0, args[0]) if name == "neg" else args[0]
        return b.op(name, *args)

    def _select(self, condition: ir.Operand, *arms: ir.Operand) -> ir.Operand:
        """NVIDIA's driver turns some into a float min or max that drops a NaN, and others into a
        saturating u64 sum that is wrong. Those that refine a quotient or a root are neither."""
        is_refining = any(name.startswith("refined") for name in self._emulating)
        if arms[0].type in (ir.F32, ir.F64, ir.U64) and not is_refining:
            arms = tuple(self.opaque(arm) if isinstance(arm, ir.Temp) else arm for arm in arms)
        return self.b.op("select", condition, *arms)

    def _shift(self, name: str, value: ir.Operand, count: ir.Operand) -> ir.Operand:
        b, type = self.b, value.type
        fills = name == "shr" and type.is_signed
        count = reinterpret(b, count, unsigned(type))
        if isinstance(count, ir.Const):
            if count.value >= type.bits and not fills:
                return ir.const(type, 0)
            return self._raw_shift(name, value, u32(min(int(count.value), type.bits - 1)))
        shifted = self._raw_shift(name, value, b.op("min", b.cast(count, ir.U32), type.bits - 1))
        if fills and type.size == 8:
            return b.op("select", b.op("lt", count, 64), shifted, b.op("shr", value, 63))
        return shifted if fills else b.op("select", b.op("lt", count, type.bits), shifted, 0)

    def _raw_shift(self, name: str, value: ir.Operand, count: ir.Operand) -> ir.Operand:
        return self.b.op(name, value, self.b.cast(count, value.type))

    def words(self, value: ir.Operand) -> tuple[ir.Operand, ir.Operand]:
        """The low and high halves of a 64-bit value."""
        bits = reinterpret(self.b, value, ir.U64)
        return self.b.cast(bits, ir.U32), self.b.cast(self.b.op("shr", bits, 32), ir.U32)

    def from_words(self, low: ir.Operand, high: ir.Operand, type: ir.Scalar) -> ir.Operand:
        b = self.b
        bits = b.op("or", b.cast(low, ir.U64), b.op("shl", b.cast(high, ir.U64), 32))
        return reinterpret(b, bits, type)

    def bits(self, value: ir.Operand, type: ir.Scalar) -> ir.Operand:
        """A value's bits, zero-extended to a u32 or a u64."""
        if type is ir.BOOL:
            return self.b.op("select", value, u32(1), u32(0))
        bits = reinterpret(self.b, value, unsigned(type))
        is_extended = type.is_narrow and type.is_signed
        return self.b.op("and", bits, (1 << type.bits) - 1) if is_extended else bits

    def from_bits(self, bits: ir.Operand, type: ir.Scalar) -> ir.Operand:
        """The value in the low bits, whatever the others hold."""
        b = self.b
        if type.size >= 4:
            return reinterpret(b, bits, type)
        if type.is_signed:
            spare = 32 - type.bits
            return b.op("shr", b.op("shl", reinterpret(b, bits, ir.I32), spare), spare)
        low = b.op("and", bits, (1 << type.bits) - 1)
        return b.op("ne", low, 0) if type is ir.BOOL else low

    def is_nan(self, value: ir.Operand) -> ir.Operand:
        """By its bits: drivers may take `x != x` to be false."""
        bits, infinity = self.bits(value, value.type), ir.const(value.type, math.inf).bits
        return self.b.op("gt", self.b.op("and", bits, bits.type.max >> 1), infinity)

    def _float(self, name: str, args: list[ir.Operand]) -> ir.Operand:
        b, type = self.b, args[-1].type
        if name in ("sub", "div") and args[0] is args[1]:
            args = [args[0], self.opaque(args[1])]
        if name in ("eq", "ne") and args[0] is args[1]:
            return self.is_nan(args[0]) if name == "ne" else b.op("not", self.is_nan(args[0]))
        if name == "ne":
            return b.op("not", b.op("eq", *args))
        if name in ("min", "max") and type is ir.F32 and self.adapter.orders_floats:
            return b.op(name, *map(self.opaque, args))
        if name in ("min", "max"):
            x, y = (self.bits(arg, type) for arg in args)
            zeros = reinterpret(b, b.op("or" if name == "min" else "and", x, y), type)
            first = b.op("or", b.op("lt" if name == "min" else "gt", *args), self.is_nan(args[1]))
            return b.op("select", b.op("eq", *args), zeros, self._select(first, *args))
        if name == "rsqrt" and self.adapter.subnormals:
            return self._float("div", [ir.const(type, 1), self._float("sqrt", args)])
        if name == "rsqrt":  # WGSL's is within the same 2 ulp
            return self.opaque(b.op("fast_rsqrt", *args))
        # A step of a library polynomial does not need the long way.
        is_horner_step = (
            bool(b.span.via) and isinstance(args[-1], ir.Const) and abs(args[-1].value) != 1
        )
        if name == "fma" and not (self.adapter.fuses or is_horner_step):
            return self._emulate(f"fma_{type}", *args)
        if name in ("trunc", "rint") and type is ir.F64:
            return self._emulate(f"{name}_f64", *args)
        refines = type is ir.F32 and self.adapter.fuses and not self._emulating
        if name in ("div", "sqrt") and refines:
            return self._emulate(f"refined_{name}", *args)
        if name == "neg":  # or else -x - y may become -(x + y), whose zero has the other sign
            hidden = self.opaque(plain := b.op(name, *args))
            self._negated[hidden] = plain
            return hidden
        if name == "fma" and sum(arg in self._negated for arg in args) == 1:
            args = [self._negated.get(arg, arg) for arg in args]
        if name == "fma" and all(isinstance(arg, ir.Const) for arg in args[:2]):
            args = [self.opaque(args[0]), *args[1:]]  # or else their product is rounded
        if name in ("add", "sub", "mul", "div", "fma"):
            args = [
                self.opaque(a) if isinstance(a, ir.Const) and (name == "div" or not a.value) else a
                for a in args
            ]
        result = b.op(name, *args)
        return self.opaque(result) if name in ("add", "sub", "mul", "div") else result

    def cast(self, value: ir.Operand, source: ir.Scalar, type: ir.Scalar) -> ir.Operand:
        b = self.b
        if source is type:
            return value
        if source is ir.F16:
            return self.cast(self._emulate("from_f16", value), ir.F32, type)
        if source is ir.BF16:
            return self.cast(reinterpret(b, b.op("shl", value, 16), ir.F32), ir.F32, type)
        if source is ir.BOOL:
            return b.op("select", value, *(self.constant(ir.const(type, n)) for n in (1, 0)))
        if type is ir.BOOL:
            return b.op("not", b.op("eq", value, 0))
        if type.is_narrow and type.is_float:
            return self._emulate(f"to_{type}", self._odd_f32(value, source))
        if type.is_float:
            result = b.cast(value, type)
            return self.opaque(result) if type is ir.F32 and source.size == 8 else result
        if source.is_float:
            return self._saturate(value, type)
        # The size changes first, since wgpu extends by the sign of the result, not of the operand.
        resized = b.cast(value, ir.integer(held_as(type).size, value.type.is_signed))
        if type.is_narrow:
            return self.from_bits(reinterpret(b, resized, unsigned(type)), type)
        return reinterpret(b, resized, type)

    def _odd_f32(self, value: ir.Operand, source: ir.Scalar) -> ir.Operand:
        b = self.b
        if source is ir.F32 or source.is_narrow:
            return b.cast(value, ir.F32)
        if source.is_float:
            return self._emulate("odd_f32", value)
        bits = ir.const(unsigned(source), source.bits)
        if not source.is_signed:
            return self._emulate("odd_f32_of_integer", value, bits)
        size = self._odd_f32(reinterpret(b, b.op("abs", value), bits.type), bits.type)
        return b.op("select", b.op("lt", value, 0), b.op("neg", size), size)

    def _saturate(self, value: ir.Operand, type: ir.Scalar) -> ir.Operand:
        b, held = self.b, held_as(type)
        result: ir.Operand = b.op("cast", value, type=held)
        result = b.op("select", b.op("le", value, type.min), type.min, result)
        result = b.op("select", b.op("ge", value, type.max + 1), type.max, result)
        return b.op("select", self.is_nan(value), 0, result)

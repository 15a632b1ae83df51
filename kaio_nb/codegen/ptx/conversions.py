"""The instructions for `cast` and `bitcast`."""

from __future__ import annotations

from kaio_nb import ir
from kaio_nb.codegen.ptx.assembly import BITS, HELD, STORED, Assembly


def is_copy(op: ir.Op) -> bool:
    """Whether the result's register would hold the same bits as the operand's, in the same kind."""
    if op.name not in ("cast", "bitcast"):
        return False
    source, to = op.args[0].type, op.dest.type
    if source is to or (op.name == "bitcast" and HELD[source] == HELD[to] == "b16"):
        return True
    if not (source.is_int and to.is_int) or BITS[source] != BITS[to]:
        return False
    return not to.is_narrow or (to.min <= source.min and source.max <= to.max)


def cast(out: Assembly, dest: str, op: ir.Op) -> None:
    operand, to = op.args[0], op.dest.type
    if isinstance(operand, ir.Const):
        out.emit(f"mov.{HELD[to]}", dest, out.literal(ir.const(to, operand.value)))
        return
    source, value = operand.type, out.operand(operand)
    if source.is_float and source.is_narrow:
        widened = dest if to is ir.F32 else out.new(ir.F32)
        _widen_half(out, widened, value, source)
        if to is ir.F32:
            return
        source, value = ir.F32, widened
    if source is ir.BOOL:
        one, zero = (out.literal(ir.const(to, n)) for n in (1, 0))
        out.emit(f"selp.{HELD[to]}", dest, one, zero, value)
    elif to is ir.BOOL:
        zero = out.literal(ir.const(source, 0))
        out.emit(f"setp.{'neu' if source.is_float else 'ne'}.{HELD[source]}", dest, value, zero)
    elif to is ir.BF16:
        to_bf16(out, dest, value, source)
    elif to.is_float:
        rounding = "" if source is ir.F32 and to is ir.F64 else ".rn"
        out.emit(f"cvt{rounding}.{to.name}.{HELD[source]}", dest, value)
    elif source.is_float:
        _to_integer(out, dest, value, source, to)
    else:  # cvt reads only the low bits of a register that is wider than its source type
        out.emit(f"cvt.{HELD[to]}.{STORED[to] if to.is_narrow else HELD[source]}", dest, value)


def bitcast(out: Assembly, dest: str, op: ir.Op) -> None:
    operand, to = op.args[0], op.dest.type
    if isinstance(operand, ir.Const):
        out.emit(f"mov.{HELD[to]}", dest, out.literal(ir.from_bits(to, operand.bits)))
    elif not to.is_narrow:
        out.emit(f"mov.{BITS[to]}", dest, out.operand(operand))
    elif to.is_float:
        out.emit("cvt.u16.u32", dest, out.operand(operand))
    else:
        out.emit(f"cvt.{HELD[to]}.{STORED[to]}", dest, out.operand(operand))


def _widen_half(out: Assembly, dest: str, value: str, source: ir.Scalar) -> None:
    if source is ir.F16:
        out.emit("cvt.f32.f16", dest, value)
    else:  # a bf16 is the upper half of an f32
        out.emit("mov.b32", dest, f"{{0, {value}}}")


def _to_integer(out: Assembly, dest: str, value: str, source: ir.Scalar, to: ir.Scalar) -> None:
    """cvt saturates, but takes NaN to 0 only from f32 to 32 bits (PTX ISA, "cvt")."""
    if source is ir.F64 or to.size == 8:
        is_nan = out.compute(f"setp.nan.{source.name}", ir.BOOL, value, value)
        zero = out.literal(ir.const(source, 0))
        value = out.compute(f"selp.{source.name}", source, zero, value, is_nan)
    held = HELD[to]
    opcode = f"cvt.rzi.{held}.{source.name}"
    if not to.is_narrow:
        out.emit(opcode, dest, value)
        return
    value = out.compute(opcode, to, value)
    if to.is_signed:
        value = out.compute("max.s32", to, value, str(to.min))
    out.emit(f"min.{held}", dest, value, str(to.max))


def to_bf16(out: Assembly, dest: str, value: str, source: ir.Scalar) -> None:
    if source.is_narrow:
        value = out.compute(f"cvt.rn.f32.{HELD[source]}", ir.F32, value)
    elif source is not ir.F32:
        value = _round_to_odd(out, value, source)
    if out.sm >= 80:
        out.emit("cvt.rn.bf16.f32", dest, value)
        return
    bits = out.compute("mov.b32", ir.U32, value)
    odd = out.compute("bfe.u32", ir.U32, bits, "16", "1")
    half = out.compute("add.u32", ir.U32, odd, "0x7fff")  # a tie carries only from an odd number
    rounded = out.compute("shr.u32", ir.U32, out.compute("add.u32", ir.U32, bits, half), "16")
    is_nan = out.compute("setp.nan.f32", ir.BOOL, value, value)
    out.emit("cvt.u16.u32", dest, out.compute("selp.u32", ir.U32, "0x7fff", rounded, is_nan))


def _round_to_odd(out: Assembly, value: str, source: ir.Scalar) -> str:
    """An f32 whose last bit records any loss, so that rounding it again is rounding once."""
    held = HELD[source]
    cut = out.compute(f"cvt.rz.f32.{held}", ir.F32, value)
    back = out.compute("cvt.f64.f32" if source.is_float else f"cvt.rzi.{held}.f32", source, cut)
    lost = out.compute(f"setp.ne.{held}", ir.BOOL, back, value)
    return out.compute("or.b32", ir.F32, cut, out.compute("selp.u32", ir.U32, "1", "0", lost))

"""The instructions for two f16 or bf16 numbers in one register.

Every target has f16x2. For bf16x2, sm_80 has only `fma`, and the older ones have nothing.
"""

from __future__ import annotations

import re

from kaio_nb import ir
from kaio_nb.codegen.ptx.assembly import Assembly
from kaio_nb.codegen.ptx.conversions import to_bf16

NAMES = " ".join(name for name in ir.OPERATIONS if name.endswith("16x2"))
_ONES, _MINUS_ONES, _MINUS_ZEROS = "0x3f803f80", "0xbf80bf80", "0x80008000"


def pack(out: Assembly, dest: str, op: ir.Op) -> None:
    low, high = map(out.operand, op.args)
    out.emit("mov.b32", dest, f"{{{low}, {high}}}")


def arithmetic(out: Assembly, dest: str, op: ir.Op) -> None:
    name, _, type = op.name.partition("_")
    a, b, *rest = (_held(out, out.operand(arg)) for arg in op.args)
    if type == "f16x2" or out.sm >= 90:
        out.emit(f"{name}.rn.{type}", dest, a, b, *rest)
        return
    forms = {"add": (a, _ONES, b), "sub": (b, _MINUS_ONES, a), "mul": (a, b, _MINUS_ZEROS)}
    words = [_held(out, word) for word in forms.get(name, (a, b, *rest))]
    if out.sm >= 80:
        out.emit("fma.rn.bf16x2", dest, *words)
        return
    low = _bf16_fma(out, [out.compute("shl.b32", ir.F32, word, "16") for word in words])
    high = _bf16_fma(out, [out.compute("and.b32", ir.F32, word, "0xffff0000") for word in words])
    out.emit("mov.b32", dest, f"{{{low}, {high}}}")


def _held(out: Assembly, word: str) -> str:
    """These instructions take only registers, and only untyped ones."""
    return word if re.fullmatch(r"%r\d+", word) else out.compute("mov.b32", ir.U32, word)


def _bf16_fma(out: Assembly, values: list[str]) -> str:
    """Of the two f32 on either side, the odd one rounds to bf16 as the exact result does."""
    down, up = (out.compute(f"fma.{mode}.f32", ir.F32, *values) for mode in ("rm", "rp"))
    is_odd = out.compute("setp.ne.u32", ir.BOOL, out.compute("and.b32", ir.U32, down, "1"), "0")
    result = out.new(ir.BF16)
    to_bf16(out, result, out.compute("selp.f32", ir.F32, down, up, is_odd), ir.F32)
    return result

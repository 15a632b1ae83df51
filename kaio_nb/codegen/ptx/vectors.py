"""Writes the parts of a vector access as one instruction (PTX ISA, "Vectors").

An instruction names at most four registers, so more elements than that travel in 32-bit words.
"""

from __future__ import annotations

from collections.abc import Sequence

from kaio_nb import ir
from kaio_nb.codegen.ptx.assembly import HELD, STORED, Assembly

_MOST_REGISTERS = 4


def load(
    out: Assembly, opcode: str, type: ir.Scalar, dests: Sequence[str], address: str, when: str
) -> None:
    if len(dests) <= _MOST_REGISTERS:
        out.emit(f"{opcode}.v{len(dests)}.{STORED[type]}", _braced(dests), address, when=when)
        return
    groups = _by_word(dests, type)
    words = [out.new(ir.U32) for _ in groups]
    out.emit(f"{opcode}.v{len(words)}.b32", _braced(words), address, when=when)
    for word, group in zip(words, groups, strict=True):
        if type.is_float:
            out.emit("mov.b32", _braced(group), word)
            continue
        for k, dest in enumerate(group):
            out.emit(f"bfe.{HELD[type]}", dest, word, str(k * type.bits), str(type.bits))


def store(out: Assembly, opcode: str, values: Sequence[ir.Operand], address: str) -> None:
    type, operands = values[0].type, [out.operand(value) for value in values]
    if len(operands) <= _MOST_REGISTERS:
        out.emit(f"{opcode}.v{len(operands)}.{STORED[type]}", address, _braced(operands))
        return
    words = []
    for group in _by_word(operands, type):
        word = out.compute("mov.b32", ir.U32, _braced(group) if type.is_float else group[0])
        for k in () if type.is_float else range(1, len(group)):
            out.emit("bfi.b32", word, group[k], word, str(k * type.bits), str(type.bits))
        words.append(word)
    out.emit(f"{opcode}.v{len(words)}.b32", address, _braced(words))


def _by_word(registers: Sequence[str], type: ir.Scalar) -> list[Sequence[str]]:
    count = 4 // type.size
    return [registers[first : first + count] for first in range(0, len(registers), count)]


def _braced(registers: Sequence[str]) -> str:
    return f"{{{', '.join(registers)}}}"

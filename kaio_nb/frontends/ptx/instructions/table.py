"""The table of instructions. One that matches no row, to its last modifier, is unreadable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from kaio_nb import ir
from kaio_nb.frontends.ptx.machine import Machine
from kaio_nb.frontends.ptx.syntax import TYPES, Instruction

Meaning = Callable[[Machine, Instruction], None]

INTS = "s16 u16 s32 u32 s64 u64"
BITS = "b16 b32 b64"
HALVES = "f16 bf16 f16x2 bf16x2"
STORED = f"b8 s8 u8 {INTS} {BITS} f32 f64 {HALVES}"


@dataclass(frozen=True)
class _Row:
    meaning: Meaning
    types: tuple[frozenset[str], ...]
    modifiers: frozenset[str]
    operands: range


_TABLE: defaultdict[str, list[_Row]] = defaultdict(list)


def row(
    opcodes: str, *types: str, operands: int | range, modifiers: str = ""
) -> Callable[[Meaning], Meaning]:
    """Each of `types` lists the choices for one of the instruction's type suffixes."""

    def declare(meaning: Meaning) -> Meaning:
        counts = range(operands, operands + 1) if isinstance(operands, int) else operands
        choices = tuple(frozenset(names.split()) for names in types)
        for opcode in opcodes.split():
            _TABLE[opcode].append(_Row(meaning, choices, frozenset(modifiers.split()), counts))
        return meaning

    return declare


def execute(m: Machine, i: Instruction) -> None:
    m.span = m.context.span(i.place)
    if "L2::cache_hint" in i.modifiers:  # It changes no value, and its policy is the last operand.
        modifiers = tuple(name for name in i.modifiers if name != "L2::cache_hint")
        i = replace(i, modifiers=modifiers, operands=i.operands[:-1])
    for candidate in _TABLE.get(i.opcode, ()):
        if (
            len(i.types) == len(candidate.types)
            and all(map(frozenset.__contains__, candidate.types, i.types))
            and candidate.modifiers.issuperset(i.modifiers)
        ):
            if len(i.operands) not in candidate.operands:
                counts = " or ".join(map(str, candidate.operands))
                raise m.error(f"`{i.name}` takes {counts} operands, and has {len(i.operands)}")
            candidate.meaning(m, i)
            return
    raise m.unreadable(f"the instruction `{i.name}`")


def type_of(i: Instruction, index: int = 0) -> ir.Scalar:
    return TYPES[i.types[index]]


def chosen(i: Instruction, names: Iterable[str]) -> str:
    """Which of the modifiers `names` the instruction has, or ""."""
    return next((name for name in names if name in i.modifiers), "")


def required(m: Machine, i: Instruction, names: Iterable[str]) -> str:
    if not (name := chosen(i, names)):
        raise m.error(f"`{i.name}` needs one of {', '.join(f'.{n}' for n in names)}")
    return name


def expect_operands(m: Machine, i: Instruction, count: int) -> None:
    if len(i.operands) != count:
        raise m.error(f"`{i.name}` takes {count} operands, and has {len(i.operands)}")

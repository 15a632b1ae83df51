"""Comparisons and selections."""

from __future__ import annotations

from kaio_nb import ir
from kaio_nb.frontends.ptx.instructions.floats import FLOATS, element_type, elements
from kaio_nb.frontends.ptx.instructions.memory import pack
from kaio_nb.frontends.ptx.instructions.table import (
    BITS,
    INTS,
    chosen,
    expect_operands,
    required,
    row,
    type_of,
)
from kaio_nb.frontends.ptx.machine import Machine, signed, unsigned
from kaio_nb.frontends.ptx.syntax import Group, Instruction, Operand

_ORDERED = ("eq", "ne", "lt", "le", "gt", "ge")
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
# Each of these holds where the other does not, so also for a NaN.
_UNORDERED = {"equ": "ne", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "nan": "num"}
_OF_INTS = (*_ORDERED, *_UNSIGNED)
_OF_FLOATS = (*_ORDERED, *_UNORDERED, "neu", "num")
_JOINS = ("and", "or", "xor")
_INT_MODIFIERS = " ".join((*_OF_INTS, *_JOINS))
_FLOAT_MODIFIERS = " ".join((*_OF_FLOATS, *_JOINS, "ftz"))
_SELECTED = f"{BITS} {INTS} f32 f64"


def results(operand: Operand) -> tuple[Operand, ...]:
    """The one or two destinations in `d` or `d|p`."""
    return operand.items if isinstance(operand, Group) and operand.mark == "|" else (operand,)


def _compare_floats(m: Machine, name: str, a: ir.Operand, b: ir.Operand) -> ir.Operand:
    if name in _UNORDERED:
        return m.negate(_compare_floats(m, _UNORDERED[name], a, b))
    if name == "num":
        return m.op("and", m.op("eq", a, a), m.op("eq", b, b))
    if name == "ne":
        return m.op("or", m.op("lt", a, b), m.op("gt", a, b))
    return m.op("ne" if name == "neu" else name, a, b)


def _compare(m: Machine, i: Instruction) -> list[ir.Operand]:
    """One answer, or two for packed pairs."""
    expect_operands(m, i, 4 if chosen(i, _JOINS) else 3)
    if element_type(i.types[-1]).is_float:
        name = required(m, i, _OF_FLOATS)
        sides = (elements(m, o, i.types[-1], "ftz" in i.modifiers) for o in i.operands[1:3])
        return [_compare_floats(m, name, a, b) for a, b in zip(*sides, strict=True)]
    name, type = required(m, i, _OF_INTS), type_of(i, -1)
    type = unsigned(type) if name in _UNSIGNED else signed(type) if name in ("eq", "ne") else type
    a, b = (m.number(operand, type) for operand in i.operands[1:3])
    return [m.compare(_UNSIGNED.get(name, name), a, b)]


def _joined(m: Machine, i: Instruction, answers: list[ir.Operand]) -> list[ir.Operand]:
    if join := chosen(i, _JOINS):
        other = m.get(i.operands[3], ir.BOOL)
        return [m.op(join, answer, other) for answer in answers]
    return answers


@row("setp", f"{BITS} {INTS}", operands=range(3, 5), modifiers=_INT_MODIFIERS)
@row("setp", FLOATS, operands=range(3, 5), modifiers=_FLOAT_MODIFIERS)
def set_predicate(m: Machine, i: Instruction) -> None:
    targets, answers = results(i.operands[0]), _compare(m, i)
    if len(targets) > len(answers):
        answers.append(m.negate(answers[0]))
    for target, answer in zip(targets, _joined(m, i, answers), strict=False):
        m.put(target, answer)


@row("set", f"{INTS} {FLOATS}", f"{BITS} {INTS}", operands=range(3, 5), modifiers=_INT_MODIFIERS)
@row("set", f"{INTS} {FLOATS}", FLOATS, operands=range(3, 5), modifiers=_FLOAT_MODIFIERS)
def set_number(m: Machine, i: Instruction) -> None:
    answers, type = _joined(m, i, _compare(m, i)), element_type(i.types[0])
    if len(answers) == 2 and not type.is_narrow:
        type = ir.I16
    true = ir.const(type, 1 if type.is_float else -1)
    m.put(i.operands[0], pack(m, [m.op("select", answer, true, 0) for answer in answers]))


@row("selp", _SELECTED, operands=4)
def select(m: Machine, i: Instruction) -> None:
    _select(m, i, m.get(i.operands[3], ir.BOOL))


@row("slct", _SELECTED, "s32 f32", operands=4, modifiers="ftz")
def select_by_sign(m: Machine, i: Instruction) -> None:
    ftz = "ftz" in i.modifiers and i.types[1] == "f32"
    _select(m, i, m.op("ge", elements(m, i.operands[3], i.types[1], ftz)[0], 0))


def _select(m: Machine, i: Instruction, condition: ir.Operand) -> None:
    type = type_of(i) if type_of(i).is_float else signed(type_of(i))
    a, b = (m.bits(operand, type) for operand in i.operands[1:3])
    type = b.type if isinstance(a, ir.Const) else a.type
    m.put(i.operands[0], m.op("select", condition, m.retype(a, type), m.retype(b, type)))

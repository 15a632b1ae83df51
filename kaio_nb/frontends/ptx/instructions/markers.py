"""The instructions that the markers in CUDA C leave: see cuda_c/markers.h."""

from __future__ import annotations

from kaio_nb import ir
from kaio_nb.frontends.ptx.context import Mark
from kaio_nb.frontends.ptx.instructions.table import row
from kaio_nb.frontends.ptx.machine import Machine
from kaio_nb.frontends.ptx.syntax import Immediate, Instruction, Operand, Register

_ZERO = ir.const(ir.I64, 0)
_BREAKPOINT_EVENT = 15


def _number(m: Machine, operand: Operand) -> int:
    value = m.get(operand, ir.I64)
    if m.context.marks is None or not isinstance(value, ir.Const):
        raise m.unreadable("this instruction")
    return int(value.value)


def _mark(m: Machine, number: int) -> Mark:
    assert m.context.marks is not None
    mark = m.context.marks[number]
    m.span = mark.span or m.span
    return mark


@row("kaio_unset", operands=2)
def unset(m: Machine, i: Instruction) -> None:
    """The variable's first value comes from memory that nothing writes."""
    mark = _mark(m, _number(m, i.operands[1]))
    fresh = ir.Buffer(mark.name, "local", ir.I32, (1,), source_type=ir.SourceType(4))
    m.put(i.operands[0], m.load(ir.Access(m.marked.setdefault(mark, fresh), ir.I32, 4, _ZERO, ())))


@row("kaio_assigned", operands=2)
def assigned(m: Machine, i: Instruction) -> None:
    """The variable now has the register's value. `assignments` puts these in."""
    slot, register = _mark(m, _number(m, i.operands[0])).slot, i.operands[1]
    assert slot and isinstance(register, Register) and register.type
    value = m.get(register, register.type)
    m.write(slot, (m.cast if value.type is ir.BOOL else m.resize)(value, slot.type))


@row("brkpt", operands=0)
@row("pmevent", operands=1)
def breakpoint(m: Machine, i: Instruction) -> None:
    """With no debugger a GPU stops at `brkpt`, so CUDA C's `breakpoint()` is a harmless event."""
    if i.operands not in ((), (Immediate(_BREAKPOINT_EVENT),)):
        raise m.unreadable(f"the instruction `{i.name}`")
    m.emit(ir.Check("assertion", ir.TRUE, ir.BREAKPOINT, m.span))


@row("kaio_subscript", operands=4)
def subscript(m: Machine, i: Instruction) -> None:
    """The last of a run checks them all, as the axes of an access to one spare element."""
    number, axis, extent = (_number(m, i.operands[at]) for at in (0, 1, 3))
    mark, kept = _mark(m, number), Register("", ir.I64)
    m.put(kept, m.get(i.operands[2], ir.I64))
    m.subscripts[number, axis] = kept, extent
    if axis < len(mark.indices) - 1:
        return
    axes, name = [], mark.name
    for at, text in enumerate(mark.indices):
        if found := m.subscripts.pop((number, at), None):
            length = ir.const(ir.I64, found[1])
            axes.append(ir.Axis(m.get(found[0], ir.I64), length, _ZERO, text=text))
        elif not axes:  # it is a pointer's, which has no extent
            name += f"[{text}]"
    space: ir.Space = "shared" if mark.is_shared else "local"
    spare = m.marked.setdefault(space, ir.Buffer("subscripts", space, ir.I32, (1,), internal=True))
    m.load(ir.Access(spare, ir.I32, 4, _ZERO, tuple(axes[: ir.MAX_RANK]), name))

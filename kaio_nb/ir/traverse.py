"""Ways to visit and rebuild statements, so that a pass names only the nodes that it cares about."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any

from kaio_nb.ir.nodes import (
    BREAKPOINT,
    Atomic,
    Barrier,
    Block,
    Body,
    Check,
    Collective,
    Field,
    For,
    If,
    Intrinsic,
    Load,
    Loop,
    Op,
    Print,
    Read,
    Statement,
    Store,
    Text,
    Write,
)
from kaio_nb.ir.values import Access, Axis, Buffer, Operand, Slot, Temp

_NESTING = frozenset((If, Block, Loop, For))


def bodies(statement: Statement) -> tuple[Body, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    if isinstance(statement, (Block, Loop, For)):
        return (statement.body,)
    return ()


def walk(body: Body) -> Iterator[Statement]:
    """Every statement, each before those nested in it."""
    pending = list(reversed(body))
    while pending:
        statement = pending.pop()
        yield statement
        if type(statement) in _NESTING:
            for nested in reversed(bodies(statement)):
                pending.extend(reversed(nested))


def defined(statement: Statement) -> Temp | None:
    """An `Intrinsic` has its `dests` instead."""
    if isinstance(statement, (Op, Read, Load, Atomic, Collective)):
        return statement.dest
    return statement.index if isinstance(statement, For) else None


def fields(text: Text) -> tuple[Operand, ...]:
    return tuple(part.value for part in text if isinstance(part, Field))


def address_operands(access: Access) -> tuple[Operand, ...]:
    """What an access reads. The extent of an axis that is not checked still counts."""
    found: tuple[Operand, ...] = (access.offset,)
    for axis in access.axes:
        found += axis.index, axis.extent, axis.stride
    return found


def index_operands(access: Access) -> tuple[Operand, ...]:
    """Those that choose the element, without the extents and strides."""
    return access.offset, *(axis.index for axis in access.axes)


def stored_value(statement: Store | Atomic) -> Operand:
    """An atomic's is its last operand, which follows any value that it compares with."""
    return statement.value if isinstance(statement, Store) else statement.args[-1]


def operands(statement: Statement) -> tuple[Operand, ...]:
    """What the statement itself reads, leaving out its bodies."""
    read = _OPERANDS.get(type(statement))
    return read(statement) if read else ()


_OPERANDS: dict[type, Callable[[Any], tuple[Operand, ...]]] = {
    Op: attrgetter("args"),
    Intrinsic: attrgetter("args"),
    Write: lambda s: (s.value,),
    Load: lambda s: address_operands(s.access),
    Store: lambda s: (*address_operands(s.access), s.value),
    Atomic: lambda s: address_operands(s.access) + s.args,
    Collective: lambda s: (*s.args, s.members) if s.members else s.args,
    Barrier: lambda s: (s.members,) if s.members else (),
    Print: lambda s: fields(s.text),
    Check: lambda s: (s.condition, *fields(s.text)),
    If: lambda s: (s.condition,),
    For: attrgetter("start", "stop", "step"),
}


def map_operands(statement: Statement, change: Callable[[Operand], Operand]) -> Statement:
    """The statement with `change` applied to each of its `operands`."""
    s = statement
    match s:
        case Op():
            return Op(s.dest, s.name, tuple(map(change, s.args)), s.span)
        case Write():
            return Write(s.slot, change(s.value), s.span)
        case Load():
            return Load(s.dest, _map_access(s.access, change), s.span, s.volatile, s.scope)
        case Store():
            return Store(
                _map_access(s.access, change), change(s.value), s.span, s.volatile, s.scope
            )
        case Atomic():
            return replace(s, access=_map_access(s.access, change), args=tuple(map(change, s.args)))
        case Collective():
            return replace(
                s, args=tuple(map(change, s.args)), members=s.members and change(s.members)
            )
        case Barrier():
            return replace(s, members=s.members and change(s.members))
        case Print():
            return Print(_map_text(s.text, change), s.span)
        case Check():
            return replace(s, condition=change(s.condition), text=_map_text(s.text, change))
        case If():
            return If(change(s.condition), s.then, s.otherwise, s.span)
        case For():
            return replace(s, start=change(s.start), stop=change(s.stop), step=change(s.step))
        case Intrinsic():
            return replace(s, args=tuple(map(change, s.args)))
    return s


def map_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    if isinstance(statement, If):
        return If(
            statement.condition, change(statement.then), change(statement.otherwise), statement.span
        )
    if isinstance(statement, (Block, Loop, For)):
        return replace(statement, body=change(statement.body))
    return statement


def accesses(body: Body) -> Iterator[Load | Store | Atomic]:
    return (s for s in walk(body) if isinstance(s, (Load, Store, Atomic)))


def is_breakpoint(s: Statement) -> bool:
    return isinstance(s, Check) and s.text == BREAKPOINT


def buffers(body: Body) -> list[Buffer]:
    """The buffers that are accessed, in order of first use."""
    found: dict[Buffer, None] = {}
    for s in walk(body):
        if isinstance(s, (Load, Store, Atomic)):
            found[s.access.buffer] = None
        elif isinstance(s, Intrinsic):
            found.update(dict.fromkeys(s.reads + s.writes))
    return list(found)


def written_buffers(body: Body) -> set[Buffer]:
    found: set[Buffer] = set()
    for s in walk(body):
        if isinstance(s, (Store, Atomic)):
            found.add(s.access.buffer)
        elif isinstance(s, Intrinsic):
            found.update(s.writes)
    return found


def slots(body: Body) -> list[Slot]:
    """The variables that are read or written, in order of first use."""
    return list(dict.fromkeys(s.slot for s in walk(body) if isinstance(s, (Read, Write))))


def _map_access(access: Access, change: Callable[[Operand], Operand]) -> Access:
    axes = tuple(
        Axis(change(a.index), change(a.extent), change(a.stride), a.checked, a.text)
        for a in access.axes
    )
    offset = change(access.offset)
    return Access(access.buffer, access.type, access.unit, offset, axes, access.name, access.part)


def _map_text(text: Text, change: Callable[[Operand], Operand]) -> Text:
    return tuple(Field(change(p.value), p.spec) if isinstance(p, Field) else p for p in text)

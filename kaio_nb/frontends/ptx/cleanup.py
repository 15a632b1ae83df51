"""Drops what nothing uses, and gives each slot the one type that needs the fewest conversions."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.ptx.counting import count_loops
from kaio_nb.frontends.ptx.machine import Machine


def clean(m: Machine, body: ir.Body, for_debugger: bool) -> ir.Body:
    """Until here, a slot is read and written in any type of its size."""
    body = _without_dead_code(body, for_debugger)
    body = _Retyper(m, body).body(body)
    return body if for_debugger else _without_dead_code(count_loops(body, m.context.is_compiled))


def _without_dead_code(body: ir.Body, keeps_names: bool = False) -> ir.Body:
    definitions: dict[ir.Operand, ir.Op | ir.Read] = {}
    writes: defaultdict[ir.Slot, list[ir.Operand]] = defaultdict(list)
    pending: list[ir.Operand] = []
    for s in ir.walk(body):
        if isinstance(s, (ir.Op, ir.Read)):
            definitions[s.dest] = s
        elif isinstance(s, ir.Write) and not (keeps_names and s.slot.name):
            writes[s.slot].append(s.value)
        else:
            pending += ir.operands(s)
    while pending:
        definition = definitions.pop(pending.pop(), None)
        if isinstance(definition, ir.Op):
            pending += definition.args
        elif definition is not None:
            pending += writes.pop(definition.slot, ())

    def keep(body: ir.Body) -> ir.Body:
        kept: list[ir.Statement] = []
        for s in body:
            if isinstance(s, (ir.Op, ir.Read)):
                if s.dest not in definitions:
                    kept.append(s)
            elif isinstance(s, ir.Write):
                if s.slot not in writes:
                    kept.append(s)
            elif not ir.bodies(s := ir.map_bodies(s, keep)) or not _is_empty(s):
                kept.append(s)
        return tuple(kept)

    return keep(body)


def _is_empty(s: ir.Statement) -> bool:
    return isinstance(s, (ir.If, ir.Block)) and not any(ir.bodies(s))


class _Retyper:
    """It also removes conversions that undo each other."""

    def __init__(self, m: Machine, body: ir.Body) -> None:
        self.m = m
        self.replaced: dict[ir.Operand, ir.Operand] = {}
        votes: defaultdict[ir.Slot, Counter[ir.Scalar]] = defaultdict(Counter)
        for s in ir.walk(body):
            if isinstance(s, ir.Read):
                votes[s.slot][s.dest.type] += 1
            elif isinstance(s, ir.Write) and isinstance(s.value, ir.Temp):
                votes[s.slot][s.value.type] += 1
        self.slots = {
            slot: replace(slot, type=max(types, key=lambda t: (t.is_float, t.is_signed, types[t])))
            for slot, types in votes.items()
        }

    def value(self, operand: ir.Operand) -> ir.Operand:
        return self.replaced.get(operand, operand)

    def body(self, body: ir.Body) -> ir.Body:
        m = self.m
        with m.nested() as result:
            for s in body:
                m.span = s.span
                if isinstance(s, ir.Read):
                    self.replaced[s.dest] = m.retype(m.read(self.slots[s.slot]), s.dest.type)
                elif isinstance(s, ir.Write):
                    slot = self.slots.get(s.slot, s.slot)
                    m.write(slot, m.retype(self.value(s.value), slot.type))
                elif isinstance(s, ir.Op) and _keeps_bits(s):
                    self.replaced[s.dest] = m.retype(self.value(s.args[0]), s.dest.type)
                else:
                    m.emit(ir.map_bodies(ir.map_operands(s, self.value), self.body))
        return tuple(result)


def _keeps_bits(s: ir.Op) -> bool:
    if s.name != "cast":
        return s.name == "bitcast"
    source, dest = s.args[0].type, s.dest.type
    return source.is_int and dest.is_int and source.size == dest.size

"""Marks where `-G` PTX assigns the source's variables, which DWARF says are in its registers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.ptx.context import Mark
from kaio_nb.frontends.ptx.dwarf import Residence, SourceVariable
from kaio_nb.frontends.ptx.syntax import (
    Displaced,
    Immediate,
    Instruction,
    Item,
    Label,
    Program,
    Register,
    instruction,
    leaves,
)
from kaio_nb.support.source import Lines, Source

_OURS = "kaio_"  # the variables of markers.h


def mark_assignments(
    program: Program,
    variables: Iterable[SourceVariable],
    own_files: Mapping[int, Source],
    marks: Sequence[Mark],
) -> list[Mark]:
    """Rewrite the routines, and give `marks` with one more for each variable."""
    found = list(marks)
    by_routine: defaultdict[str, list[tuple[str, str, int]]] = defaultdict(list)
    for v in variables:
        type, home = ir.U64 if v.type.is_pointer else v.type.of, v.residence
        routine = home and program.routines.get(home.routine)
        if home and routine and type and v.file in own_files and not v.name.startswith(_OURS):
            scope = None
            if not (routine.is_entry and home.outermost):
                last = _last_line(routine.body or (), home, v.file)
                scope = Lines(own_files[v.file], home.line, last)
            by_routine[home.routine] += [(*pair, len(found)) for pair in home.registers]
            found.append(Mark(v.name, None, slot=ir.Slot(type, v.name, scope, v.type.is_pointer)))
    for name, places in by_routine.items():
        routine = program.routines[name]
        program.routines[name] = replace(routine, body=tuple(_marked(routine.body or (), places)))
    return found


def _last_line(body: Iterable[Item], home: Residence, file: int) -> int:
    last, is_inside = home.line, False
    for item in body:
        if isinstance(item, Label):
            is_inside = item.name != home.scope[1] and (is_inside or item.name == home.scope[0])
        elif is_inside and item.place.origins and item.place.origins[0][0] == file:
            last = max(last, item.place.origins[0][1])
    return last


def _marked(body: Sequence[Item], places: Iterable[tuple[str, str, int]]) -> Iterator[Item]:
    """`places` has a label or "", a register and a mark. A marker is on the line of what it
    follows, or else, at the start of a basic block, on that of the next instruction."""
    instructions = [item for item in body if isinstance(item, Instruction)]
    results = {r.name: r for i in instructions for r in _results(i) if r.type}
    after: defaultdict[str, list[tuple[Immediate, Register]]] = defaultdict(list)
    for label, register, number in places:
        if register in results:
            after[label or register].append((Immediate(number), results[register]))
    count = 0
    for item in body:
        yield item
        names = [item.name] if isinstance(item, Label) else [r.name for r in _results(item)]
        count += isinstance(item, Instruction)
        previous = instructions[max(count - 1, 0)]
        has_jumped = previous.opcode in ("bra", "ret") and count < len(instructions)
        place = (instructions[count] if has_jumped else previous).place
        for operands in (pair for name in names for pair in after.get(name, ())):
            yield instruction("kaio_assigned", operands, place)


def _results(i: Instruction) -> list[Register]:
    if not i.operands or isinstance(i.operands[0], Displaced):
        return []
    return [leaf for leaf in leaves(i.operands[0]) if isinstance(leaf, Register)]

"""Copies each called function into the kernel, so that one list of instructions is left."""

from __future__ import annotations

from dataclasses import replace

from kaio_nb.frontends.ptx import signature
from kaio_nb.frontends.ptx.context import Context, Unreadable
from kaio_nb.frontends.ptx.names import plain_name
from kaio_nb.frontends.ptx.syntax import (
    Displaced,
    Group,
    Instruction,
    Label,
    Name,
    Negated,
    Operand,
    Place,
    Program,
    Register,
    Routine,
    Variable,
    instruction,
)

MAX_INSTRUCTIONS = 500_000
MAX_CALL_DEPTH = 64

Item = Instruction | Label


def inline_calls(context: Context, entry: Routine) -> list[Item]:
    """Calls that remain are of functions with no body, as `call (results), name, (arguments)`."""
    if _inlined_size(context.program, entry, {}, 0) > MAX_INSTRUCTIONS:
        message = f"with its calls inlined, the kernel has over {MAX_INSTRUCTIONS:,} instructions"
        raise context.error(message, Place(entry.line))
    inliner = _Inliner(context, entry)
    for item in entry.body or ():
        inliner.add(item)
    return inliner.items


def _inlined_size(program: Program, routine: Routine, sizes: dict[Routine, int], depth: int) -> int:
    """Recursive calls and those nested too deep count as nothing: they are refused anyway."""
    if routine not in sizes and depth <= MAX_CALL_DEPTH:
        sizes[routine], body = 0, routine.body or ()
        calls = (i for i in body if isinstance(i, Instruction) and i.opcode == "call")
        names = (o.text for call in calls for o in call.operands if isinstance(o, Name))
        called = (program.routines[name] for name in names if name in program.routines)
        sizes[routine] = len(body) + sum(
            _inlined_size(program, r, sizes, depth + 1) for r in called
        )
    return sizes.get(routine, 0)


def callee(call: Instruction) -> str:
    target = call.operands[1]
    assert isinstance(target, Name)
    return target.text


class _Inliner:
    def __init__(self, context: Context, entry: Routine) -> None:
        self.context = context
        self.items: list[Item] = []
        self.stack = [entry]

    def add(self, item: Item) -> None:
        if isinstance(item, Instruction) and item.opcode == "call":
            self.call(item)
        else:
            self.items.append(item)

    def call(self, call: Instruction) -> None:
        results, name, arguments = self.parts(call)
        routine = self.context.program.routines.get(name.text)
        reports = self.context.signature and name.text.startswith(signature.PREFIX)
        if routine is None or routine.body is None or reports:
            self.items.append(replace(call, operands=(results, name, arguments)))
            return
        self.refuse(call, routine, len(results.items), len(arguments.items))
        end, place = Label("return"), call.place
        if call.guard is not None:
            guard = call.guard.operand if isinstance(call.guard, Negated) else Negated(call.guard)
            self.items.append(instruction("bra", (end,), place, guard))
        copy, returned = _Copy(), Label("returned")
        outputs = list(zip(routine.results, results.items, strict=True))
        inputs = list(zip(routine.params, arguments.items, strict=True))
        for formal, actual in inputs + outputs:
            if isinstance(formal, Variable) and isinstance(actual, Variable):
                copy.renamed[formal] = actual
        for formal, actual in inputs:
            self.move(copy.of(formal), actual, place)
        self.stack.append(routine)
        for item in routine.body:
            self.add(copy.item(item, returned, place))
        self.stack.pop()
        self.items.append(returned)
        for formal, actual in outputs:
            self.move(actual, copy.of(formal), place)
        if call.guard is not None:
            self.items.append(end)

    def parts(self, call: Instruction) -> tuple[Group, Name, Group]:
        none = Group("(", ())
        operands = list(call.operands)
        results = operands.pop(0) if operands and isinstance(operands[0], Group) else none
        target, arguments, *_ = *operands, none, none
        if isinstance(target, Register):
            raise Unreadable("a call through a function pointer", self.context.span(call.place))
        if not (isinstance(target, Name) and isinstance(arguments, Group)) or len(operands) > 2:
            raise self.context.error("a call is `call (results), name, (arguments);`", call.place)
        assert isinstance(results, Group)
        return results, target, arguments

    def refuse(self, call: Instruction, routine: Routine, results: int, arguments: int) -> None:
        name, place = plain_name(routine.name), call.place
        if routine in self.stack:
            raise Unreadable(f"the recursive call of `{name}`", self.context.span(place))
        if (results, arguments) != (len(routine.results), len(routine.params)):
            raise self.context.error(
                f"`{name}` has {len(routine.params)} parameters and {len(routine.results)} "
                f"results, but this call has {arguments} and {results}",
                place,
            )
        if len(self.stack) > MAX_CALL_DEPTH:
            raise self.context.error(f"calls are nested more than {MAX_CALL_DEPTH} deep", place)

    def move(self, to: Operand, source: Operand, place: Place) -> None:
        if to is source:
            return
        typed = to if isinstance(to, (Register, Variable)) else None
        if typed is None or typed.type is None:
            raise self.context.error("this call passes something that is not a register", place)
        type = "pred" if typed.type.kind == "bool" else f"b{typed.type.bits}"
        if isinstance(to, Variable):
            move = instruction(f"st.param.{type}", (Displaced(to, 0, True), source), place)
        elif isinstance(source, Variable):
            move = instruction(f"ld.param.{type}", (to, Displaced(source, 0, True)), place)
        else:
            move = instruction(f"mov.{type}", (to, source), place)
        self.items.append(move)


class _Copy:
    """One copy of a function, with registers, labels and call parameters of its own."""

    def __init__(self) -> None:
        self.renamed: dict[Operand, Operand] = {}

    def item(self, item: Item, returned: Label, call: Place) -> Item:
        if isinstance(item, Label):
            label = self.of(item)
            assert isinstance(label, Label)
            return label
        place = Place(item.place.line, item.place.origins + call.origins)
        guard = item.guard and self.of(item.guard)
        if item.opcode == "ret":
            return instruction("bra", (returned,), place, guard)
        operands = tuple(map(self.of, item.operands))
        return replace(item, operands=operands, place=place, guard=guard)

    def of(self, operand: Operand) -> Operand:
        match operand:
            case Group():
                return Group(operand.mark, tuple(map(self.of, operand.items)))
            case Displaced():
                return replace(operand, base=self.of(operand.base))
            case Negated():
                return Negated(self.of(operand.operand))
            case Label() if operand not in self.renamed:
                label = self.renamed[operand] = Label(operand.name)
                label.targets.extend(map(self.of, operand.targets))
            case Register() | Variable(space="param") if operand not in self.renamed:
                self.renamed[operand] = replace(operand)
        return self.renamed.get(operand, operand)

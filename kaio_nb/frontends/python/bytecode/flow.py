"""Makes branches and loops of a function's jumps."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from kaio_nb.frontends.python.bytecode.stack import Fixed, Stack, Unreadable

_GOTOS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD_NO_INTERRUPT")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS")
_JUMPS_IF = {
    "TRUE": "{}",
    "FALSE": "(not {})",
    "NOT_NONE": "({} is not None)",
    "NONE": "({} is None)",
}


class _If(NamedTuple):
    test: str
    then: _Body
    otherwise: _Body


class _Repeat(NamedTuple):
    heading: str
    body: _Body


class _Loop(NamedTuple):
    """Where `continue` and `break` go."""

    head: int
    exit: int | None


_Body = tuple["str | _If | _Repeat", ...]
_Values = tuple[str, ...]
# Statements, and the stack after them unless they never come to their end.
_Piece = tuple[_Body, _Values | None]


def body_of(code: CodeType) -> Iterator[str]:
    if getattr(code, "co_exceptiontable", b""):
        raise Unreadable("`try`, `with` or a comprehension")
    flow = _Flow(code)
    return _lines(flow.piece(flow.landing(0), (), None, ())[0], "    ")


def _lines(body: _Body, indent: str) -> Iterator[str]:
    inner = indent + "    "
    for statement in body or ("pass",):
        if isinstance(statement, str):
            yield indent + statement
        elif isinstance(statement, _Repeat):
            yield f"{indent}{statement.heading}:"
            yield from _lines(statement.body, inner)
        else:
            test, then, otherwise = statement
            yield f"{indent}if {test if then else _negated(test)}:"
            yield from _lines(then or otherwise, inner)
            if then and otherwise:
                yield f"{indent}else:"
                yield from _lines(otherwise, inner)


def _negated(test: str) -> str:
    return test[5:-1] if test.startswith("(not ") else f"(not {test})"


def _branch(test: str, then: _Body, otherwise: _Body) -> _If:
    """Nested tests that lead to only two bodies are one condition, so that neither is repeated."""
    first, second = (
        arm[0] if len(arm) == 1 and isinstance(arm[0], _If) else None for arm in (then, otherwise)
    )

    def reaches(inner: _If, body: _Body) -> str:
        return inner.test if inner.then == body else _negated(inner.test)

    if first and otherwise in first[1:]:
        own = first.otherwise if first.then == otherwise else first.then
        return _If(f"({test} and {reaches(first, own)})", own, otherwise)
    if second and then in second[1:]:
        own = second.otherwise if second.then == then else second.then
        return _If(f"({test} or {reaches(second, then)})", then, own)
    if first and second and {*first[1:]} == {*second[1:]}:
        return first._replace(test=f"({first.test} if {test} else {reaches(second, first.then)})")
    return _If(test, then, otherwise)


class _Flow:
    """Instructions are known by their numbers. `lasts` has the last of each loop, by its head."""

    def __init__(self, code: CodeType) -> None:
        self.code, self.instructions = code, list(dis.get_instructions(code))
        self.numbers = {i.offset: number for number, i in enumerate(self.instructions)}
        self.lasts = {
            head: at for at in range(len(self.instructions)) for head in self.next(at) if head <= at
        }
        self._pieces: dict[object, _Piece] = {}

    def landing(self, at: int) -> int:
        """The first instruction from there on that does anything."""
        for _ in self.instructions:
            i = self.instructions[at]
            if i.opname not in (*_GOTOS, "NOP", "EXTENDED_ARG"):
                return at
            at = self.numbers[i.argval] if i.opname in _GOTOS else at + 1
        raise Unreadable("a loop that never ends")

    def next(self, at: int) -> list[int]:
        """Where control goes on, and then where it may jump to."""
        i = self.instructions[at]
        if i.opname in (*_ENDS, *_GOTOS, "NOP", "EXTENDED_ARG", "RERAISE"):
            return []
        if i.opcode not in (*dis.hasjrel, *dis.hasjabs):
            return [self.landing(at + 1)]
        target = self.numbers[i.argval]
        if (
            self.instructions[target].opname == "END_FOR"
        ):  # it drops the iterator, in 3.13 with help
            target += 1 + (self.instructions[target + 1].opname == "POP_TOP")
        return [self.landing(at + 1), self.landing(target)]

    def join(self, starts: list[int], stop: int | None, loops: tuple[_Loop, ...]) -> int | None:
        """The first instruction that every path from these comes to, unless it leaves."""
        exits = loops[-1] if loops else ()
        ahead = set(starts).difference(exits)
        while len(ahead) > 1 and (at := min(ahead)) != stop:
            ahead |= {other for other in self.next(at) if other > at and other not in exits}
            ahead.remove(at)
        return min(ahead, default=None)

    def piece(
        self,
        at: int,
        values: _Values,
        stop: int | None,
        loops: tuple[_Loop, ...],
        entering: bool = False,
    ) -> _Piece:
        key = at, values, stop, loops, entering
        if key not in self._pieces:
            self._pieces[key] = self._piece(*key)
        return self._pieces[key]

    def _piece(
        self,
        at: int | None,
        values: _Values,
        stop: int | None,
        loops: tuple[_Loop, ...],
        entering: bool,
    ) -> _Piece:
        body: list[str | _If | _Repeat] = []
        stack = Stack(self.code, values, body)
        while at is not None:
            i = self.instructions[at]
            if at == stop:
                return tuple(body), tuple(stack.values)
            if loops and at in loops[-1] and not entering:
                return (*body, "continue" if at == loops[-1].head else "break"), None
            if i.opname == "FOR_ITER" or (at in self.lasts and not entering):
                at = self._loop(at, stack, loops)
            elif "JUMP" in i.opname:
                at = self._choice(at, stack, stop, loops)
            elif i.opname in _ENDS:
                return (*body, _ending(i, stack)), None
            else:
                (at,) = self.next(at)
                is_tested = self.instructions[at].opname.startswith(("POP_JUMP", "UNARY_NOT"))
                if not (i.opname == "TO_BOOL" and is_tested):
                    stack.run(i)
            entering = False
        return tuple(body), None

    def _loop(self, head: int, stack: Stack, loops: tuple[_Loop, ...]) -> int | None:
        if any(head == loop.head for loop in loops):
            raise Unreadable("`continue` in a `while` loop, or `else` after a loop")
        i, exit = self.instructions[head], None
        if i.opname == "FOR_ITER":
            (start, exit), items = self.next(head), stack.values.pop()
            stack.settle(i.offset)
            item = stack.variable(i.offset)
            heading, values = f"for {item} in {items}", (*stack.values, Fixed("None"), item)
        else:
            stack.settle(i.offset)
            start, exit = head, self._exit(head)
            heading, values = "while True", tuple(stack.values)
        body, _ = self.piece(start, values, None, (*loops, _Loop(head, exit)), start == head)
        stack.statements.append(_Repeat(heading, body[:-1] if body[-1] == "continue" else body))
        return exit

    def _exit(self, head: int) -> int | None:
        """Where the ways out of a `while` loop meet. Those that only return need not."""
        inside = range(head, self.lasts[head] + 1)
        ahead = {other for at in inside for other in self.next(at) if other not in inside}
        ahead = {at for at in ahead if not self._only_returns(at)}
        while len(ahead) > 1 and (later := [at for at in ahead if at > head]):
            ahead.remove(at := min(later))
            ahead |= {other for other in self.next(at) if not head <= other <= at}
        return min(ahead, default=None)

    def _only_returns(self, at: int) -> bool:
        names = (i.opname for i in self.instructions[at:])
        return next(name for name in names if name not in ("POP_TOP", "LOAD_CONST")) in _ENDS

    def _choice(
        self, at: int, stack: Stack, stop: int | None, loops: tuple[_Loop, ...]
    ) -> int | None:
        i, starts = self.instructions[at], self.next(at)
        when = i.opname.partition("IF_")[2]
        if keeps := when.endswith("_OR_POP"):
            stack.run(i._replace(opname="COPY", arg=1))
        if (form := _JUMPS_IF.get(when.removesuffix("_OR_POP"))) is None:
            raise Unreadable(f"the instruction {i.opname}")
        test, join = _negated(form.format(stack.values.pop())), self.join(starts, stop, loops)

        def arms() -> list[_Piece]:
            stacks = tuple(stack.values[: len(stack.values) - keeps]), tuple(stack.values)
            return [self.piece(*pair, join, loops) for pair in zip(starts, stacks, strict=True)]

        (then, first), (otherwise, second) = arms()
        if (
            first
            and second
            and not then
            and not otherwise
            and first[:-1] == second[:-1]
            and first != second
        ):
            stack.values = [*first[:-1], f"({first[-1]} if {test} else {second[-1]})"]
            return join
        stack.settle(i.offset)
        (then, first), (otherwise, second) = arms()
        stack.values = list(second or () if first is None else first)
        for depth, (a, b) in enumerate(zip(first or (), second or (), strict=False)):
            if a != b:
                name = stack.values[depth] = stack.variable(join or 0, depth, 0, 0)
                then, otherwise = (*then, f"{name} = {a}"), (*otherwise, f"{name} = {b}")
        stack.statements.append(_branch(test, then, otherwise))
        return None if first is None and second is None else join


def _ending(i: dis.Instruction, stack: Stack) -> str:
    if i.opname == "RAISE_VARARGS":
        return f"raise {' from '.join(stack.take(i.argval))}"
    if i.opname == "RETURN_CONST":
        stack.run(i)
    return f"return {stack.values.pop()}".removesuffix(" (None)")

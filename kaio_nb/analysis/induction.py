"""Induction variables and trip counts: what holds for a function's loops, whatever the launch."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from kaio_nb import ir
from kaio_nb.analysis.control_flow import NESTED, Summaries


@dataclass(frozen=True, slots=True)
class Increment:
    """A variable gains `sign * amount`, at most once for each iteration of the inner `loops`."""

    amount: ir.Operand
    sign: int
    loops: tuple[ir.For, ...]


@dataclass(frozen=True)
class LoopFacts:
    """`written` has the integer variables that each nested statement assigns.

    `counters` has those that a `For` only adds to, which its number of iterations therefore bounds.
    """

    size: int
    written: dict[ir.Statement, list[ir.Slot]]
    counters: dict[ir.For, dict[ir.Slot, list[Increment]]]


@lru_cache(maxsize=32)
def loop_facts(function: ir.Function) -> LoopFacts:
    statements = list(ir.walk(function.body))
    summaries = Summaries()
    written: dict[ir.Statement, list[ir.Slot]] = {
        s: [slot for slot in summaries[s].written if slot.type.is_int]
        for s in reversed(statements)
        if isinstance(s, NESTED)
    }
    counters = {s: _Counters(s).found for s in statements if isinstance(s, ir.For) and written[s]}
    return LoopFacts(len(statements), written, counters)


class _Counters:
    def __init__(self, loop: ir.Loop | ir.For) -> None:
        self.definitions: dict[ir.Operand, ir.Op | ir.Read] = {}
        self.increments: dict[ir.Slot, list[Increment] | None] = {}
        self.visit(loop.body, ())
        self.found = {slot: steps for slot, steps in self.increments.items() if steps is not None}

    def visit(self, body: ir.Body, loops: tuple[ir.For, ...] | None) -> None:
        """`loops` is None inside a while loop, whose iterations are not counted."""
        for s in body:
            if isinstance(s, (ir.Op, ir.Read)):
                self.definitions[s.dest] = s
            elif isinstance(s, ir.Write) and s.slot.type.is_int:
                earlier = self.increments.get(s.slot, [])
                steps = None if loops is None else self.steps(s.value, s.slot, loops, 8)
                self.increments[s.slot] = (
                    None if earlier is None or steps is None else earlier + steps
                )
            inner = None if isinstance(s, ir.Loop) else loops
            if isinstance(s, ir.For) and inner is not None:
                inner = (*inner, s)
            for nested in ir.bodies(s):
                self.visit(nested, inner)

    def steps(
        self, value: ir.Operand, slot: ir.Slot, loops: tuple[ir.For, ...], depth: int
    ) -> list[Increment] | None:
        """What may have been added to a value of `slot`, read in this loop, to give `value`."""
        s = self.definitions.get(value)
        if isinstance(s, ir.Read):
            return [] if s.slot is slot else None
        if s is None or not depth:
            return None
        if s.name == "select":
            first = self.steps(s.args[1], slot, loops, depth - 1)
            second = None if first is None else self.steps(s.args[2], slot, loops, depth - 1)
            return None if first is None or second is None else first + second
        if s.name in ("add", "sub"):
            steps = self.steps(s.args[0], slot, loops, depth - 1)
            if steps is not None:
                return [*steps, Increment(s.args[1], 1 if s.name == "add" else -1, loops)]
        return None


def iteration_strides(loop: ir.Loop | ir.For) -> Iterator[tuple[ir.Access, float]]:
    """A guess at the bytes by which each access moves from one iteration to the next.

    That is infinite where it takes a value that is not a constant, and NaN where it is irregular.
    """

    def size(operand: ir.Operand) -> float:
        return abs(operand.value) if isinstance(operand, ir.Const) else math.inf

    def scaled(operand: ir.Operand, by: float) -> float:
        return moves.get(operand, 0) and moves[operand] * by

    written = (s.slot for s in ir.walk(loop.body) if isinstance(s, ir.Write))
    moves: dict[ir.Operand | ir.Slot, float] = dict.fromkeys(written, math.nan)
    for slot, increments in _Counters(loop).found.items():
        moves[slot] = sum(size(increment.amount) for increment in increments)
    if isinstance(loop, ir.For):
        moves[loop.index] = size(loop.step)
    for s in ir.walk(loop.body):
        if isinstance(s, (ir.Load, ir.Store, ir.Atomic)):
            along = sum(scaled(axis.index, size(axis.stride)) for axis in s.access.axes)
            yield s.access, (along + scaled(s.access.offset, 1)) * s.access.unit
        name, args = s.name if isinstance(s, ir.Op) else "", ir.operands(s)
        total = moves.get(s.slot, 0) if isinstance(s, ir.Read) else sum(scaled(a, 1) for a in args)
        if name == "mul":
            total = scaled(args[0], size(args[1])) + scaled(args[1], size(args[0]))
        elif total and not isinstance(s, ir.Read) and name not in ("add", "sub", "cast"):
            total = math.nan
        if total and (dest := ir.defined(s)) is not None:
            moves[dest] = total


def constant_range(start: ir.Operand, stop: ir.Operand, step: ir.Operand) -> range | None:
    if isinstance(start, ir.Const) and isinstance(stop, ir.Const) and isinstance(step, ir.Const):
        return range(int(start.value), int(stop.value), int(step.value)) if step.value else None
    return None


def range_length(numbers: range) -> int:
    """`len` refuses a range of more than 2**63 numbers."""
    return max(0, -((numbers.start - numbers.stop) // numbers.step))


def trip_count(loop: ir.Loop | ir.For, unknown: float) -> float:
    """The loop's iterations if its bounds are constants, and else `unknown`."""
    numbers = constant_range(*ir.operands(loop)) if isinstance(loop, ir.For) else None
    return unknown if numbers is None else range_length(numbers)

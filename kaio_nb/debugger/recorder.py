"""Watches the simulator, and cuts its run into steps: one line, as some threads run it together."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from kaio_nb import ir
from kaio_nb.checker.detector import Site, is_visible
from kaio_nb.debugger.memory import SPACES, Memory, Touch
from kaio_nb.passes.lowering.status import Record
from kaio_nb.passes.rewriting import rewritten
from kaio_nb.sim.observer import Observer, Watcher
from kaio_nb.sim.simulation import Simulation
from kaio_nb.sim.state import Batch, ThreadGroup
from kaio_nb.sim.values import Value, spread
from kaio_nb.support.source import NOWHERE, Lines, Span

_BARRIER: ir.Text = ("barrier",)
_MOST_HIDDEN_ITERATIONS = 256  # of a library's loops, within one step
_RECORD_BYTES = 1000  # of Python's own, for each thing that a step keeps

Name = tuple[str, Lines | None]


class State(IntEnum):
    RUNNING = 0
    WAITING = 1
    ENDED = 2
    FAULTED = 3


class Variable(NamedTuple):
    """Its value in each lane. It is never changed in place, so steps can share it."""

    values: Value
    is_set: Value
    is_pointer: bool = False


@dataclass(eq=False)
class Recorded:
    """One step, for the lanes of a whole batch. `variables`, `lines` and `states` are as it left
    them. `results` are those of the operations that an event asks about."""

    span: Span
    active: Value
    phases: Value
    variables: dict[Name, Variable]
    lines: Value
    states: Value
    assigned: dict[Name, None] = field(default_factory=dict)
    touches: list[Touch] = field(default_factory=list)
    results: list[tuple[Value, Value]] = field(default_factory=list)
    prints: list[Record] = field(default_factory=list)
    faults: list[Record] = field(default_factory=list)
    is_barrier: bool = False
    is_breakpoint: bool = False

    @property
    def nbytes(self) -> int:
        """About what keeping it costs."""
        parts = 1 + len(self.assigned) + 4 * len(self.touches) + len(self.results)
        return parts * (8 * len(self.active) + _RECORD_BYTES) + len(self.prints) * _RECORD_BYTES


def with_stops(function: ir.Function) -> ir.Function:
    """An observer sees no exit or arrival at a barrier, so each gets a check that always holds."""

    def stop(s: ir.Statement) -> ir.Body | None:
        if isinstance(s, ir.Barrier) and s.scope == "block" and not s.span.via:
            return ir.Check("assertion", ir.TRUE, _BARRIER, s.span), s
        if isinstance(s, (ir.Break, ir.Continue, ir.Return)) and not s.span.via:
            return ir.Check("assertion", ir.TRUE, (), s.span), s
        return None

    return replace(function, body=rewritten(function.body, stop))


class Recorder(Observer):
    """The last of its `steps` is still open. `sought` are the places whose results it keeps.

    `iterations` counts those of each loop since the loops around it last came round, and `longest`
    the most after which it has ended. `looping` has the last loop to come round, with its lanes.
    """

    def __init__(self, sought: Collection[Span]) -> None:
        self.steps: deque[Recorded] = deque()
        self.iterations: Counter[ir.Statement] = Counter()
        self.longest: Counter[ir.Statement] = Counter()
        self.looping: tuple[ir.Statement, Value] | None = None
        self._sought = sought
        self._fault: Record | None = None
        self._is_over, self._hidden = True, 0

    def start(self, simulation: Simulation, batch: Batch, memory: Memory) -> None:
        self._simulation, self._batch, self._memory = simulation, batch, memory
        everyone, variables = np.ones(batch.size, bool), dict[Name, Variable]()
        for param in simulation.code.function.params:
            if isinstance(param, ir.ScalarParam) and not param.address_of:
                value = simulation.registers[simulation.code.registers.of[param.value]]
                variables[param.name, None] = Variable(spread(value, batch.size), everyone)
        lines, states = np.zeros(batch.size, np.int32), np.zeros(batch.size, np.int8)
        self._open = Recorded(NOWHERE, ~everyone, batch.phases, variables, lines, states)

    def close(self) -> None:
        """What comes next is another step, even if it is on the same line."""
        self._is_over = True

    def visit(self, span: Span, lanes: Value) -> Recorded:
        step = self._open
        is_elsewhere = span.line != step.span.line or span.source != step.span.source
        if self._is_over or (span.line and is_elsewhere):
            step = self._open = Recorded(
                Span(span.source, span.line) if span.line else step.span,
                np.zeros(len(step.active), bool),
                self._batch.phases.copy(),
                dict(step.variables),
                step.lines.copy(),
                step.states.copy(),
            )
            self.steps.append(step)
            self._is_over, self._hidden, self._lanes = False, 0, lanes[:0]
        if lanes is not self._lanes:
            step.active[lanes], step.lines[lanes] = True, step.span.line
            step.states[lanes], self._lanes = State.RUNNING, lanes
        return step

    def watch(self, statement: ir.Statement) -> Watcher | None:
        span = statement.span
        match statement:
            case ir.Write() if statement.slot.name and span.via in ("", "address"):
                return partial(self._assign, statement)
            case ir.Print():
                return partial(self._print, span)
            case ir.Check() if statement.text in (_BARRIER, ir.BREAKPOINT):
                return partial(self._stop, statement)
            case ir.Op() if span in self._sought:
                return lambda group, *values: self.visit(span, group.lanes).results.append(
                    (group.lanes, spread(values[-1], len(group.lanes)))
                )
            case ir.Read() | ir.Write() | ir.Load() | ir.Store() | ir.Atomic():
                return None
        return self.watch_branch(statement)

    def watch_branch(self, statement: ir.Statement) -> Watcher | None:
        span = statement.span
        if span.via or not span.line:
            return None

        def visit(group: ThreadGroup, *values: Value) -> None:
            self.visit(span, group.lanes)

        return visit

    def watch_access(self, statement: Site) -> Watcher | None:
        def touch(group: ThreadGroup, *values: Value) -> None:
            step = self.visit(statement.span, group.lanes)
            step.touches.append(self._memory.touched(statement, group.lanes, *values))

        return touch if is_visible(statement, *SPACES) else None

    def watch_iteration(self, statement: ir.Loop | ir.For) -> Watcher | None:
        inside = list(ir.walk(statement.body))
        loops = [s for s in inside if isinstance(s, (ir.Loop, ir.For))]
        is_one_line = all(s.span.line == statement.span.line for s in inside)
        last: Recorded | None = None

        def hidden(group: ThreadGroup) -> None:
            self._hidden += 1
            self._is_over |= self._hidden >= _MOST_HIDDEN_ITERATIONS
            if self._hidden > 2 * _MOST_HIDDEN_ITERATIONS:
                self.visit(statement.span, group.lanes)

        def come_round(group: ThreadGroup) -> None:
            nonlocal last
            if last is self._open and self._is_over:  # the loop has nothing in it
                self.visit(statement.span, group.lanes)
            self._is_over |= is_one_line or last is self._open
            last, self.looping = self._open, (statement, group.lanes)
            self.iterations[statement] += 1
            for loop in loops:
                self.longest[loop] = max(self.longest[loop], self.iterations.pop(loop, 0))

        return hidden if statement.span.via else come_round

    def _assign(self, write: ir.Write, group: ThreadGroup, *values: Value) -> None:
        slot, lanes, value = write.slot, group.lanes, values[-1]
        step = self._open if write.span.via else self.visit(write.span, lanes)
        size, name = len(step.active), (slot.name, slot.scope)
        if (old := step.variables.get(name)) is None:
            now, is_set = np.zeros(size, value.dtype), np.zeros(size, bool)
        else:  # In Python, the lanes that are left out may hold another type.
            is_whole = len(lanes) == len(self._batch.lanes)
            is_alike = is_whole or old.values.dtype == value.dtype
            now, is_set = old.values.astype(value.dtype if is_alike else object), old.is_set.copy()
        now[lanes], is_set[lanes] = value, True
        step.variables[name] = Variable(now, is_set, slot.is_pointer)
        step.assigned[name] = None

    def _print(self, span: Span, group: ThreadGroup, *values: Value) -> None:
        self.visit(span, group.lanes).prints.extend(self._simulation.prints)
        self._simulation.prints.clear()

    def _stop(self, check: ir.Check, group: ThreadGroup, *values: Value) -> None:
        step = self.visit(check.span, group.lanes)
        if check.text == _BARRIER:
            step.is_barrier, step.states[group.lanes] = True, State.WAITING
        else:
            step.is_breakpoint = True

    def barrier(self, batch: Batch, arrivals: object) -> None:
        self._is_over |= self._open.is_barrier

    def fault(self, record: Record) -> None:
        self._fault = record

    def ended(self, group: ThreadGroup) -> None:
        """The scheduler says so next of the threads that have just faulted."""
        fault, self._fault = self._fault, None
        if fault:
            self.visit(fault.site.span, group.lanes).faults.append(fault)
        self._open.states[group.lanes] = State.FAULTED if fault else State.ENDED

"""Turns each statement into a step: a function that runs it for a group."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Callable, Container

import numpy as np

from kaio_nb import ir
from kaio_nb.sim import arithmetic
from kaio_nb.sim.access import AccessStep
from kaio_nb.sim.observer import Observer, Watcher
from kaio_nb.sim.segments import Registers, Segment, lay_out, target
from kaio_nb.sim.state import ThreadGroup
from kaio_nb.sim.values import ballot, constant, shuffle
from kaio_nb.sim.waiting import Wait, find_waits

Step = Callable[[ThreadGroup], None]


class Executable:
    """A kernel that is ready to run, for any launch."""

    def __init__(
        self,
        function: ir.Function,
        observer: Observer | None = None,
        cuts: Container[ir.Statement] = (),
    ) -> None:
        self.function = function
        self.observer = observer or Observer()
        self.waits = find_waits(function, every_loop=observer is not None)
        self.segments = lay_out(function.body, self.waits, cuts)
        self.parameters = [value for value in function.layout() if isinstance(value, ir.Temp)]
        self.registers = Registers(self.segments, self.parameters)
        self.buffers = ir.buffers(function.body)
        self.prints = any(isinstance(s, ir.Print) for s in ir.walk(function.body))
        self.blank = [
            constant(value if isinstance(value, ir.Const) else ir.from_bits(value.type, 0))
            for value in self.registers.initial
        ]
        self.blank += [np.zeros(1)] * (self.registers.count - len(self.blank))
        self._inputs: dict[ir.Statement, list[Wait]] = defaultdict(list)
        for wait in self.waits.values():
            for statement in wait.inputs:
                self._inputs[statement].append(wait)
            if wait.polls:
                self.registers.used.update(poll.dest for poll in wait.polls)
        for segment in self.segments:
            self._fill(segment)

    def _fill(self, segment: Segment) -> None:
        of, steps = self.registers.of, segment.steps
        for s in segment.statements:
            if step := self._step(s):
                steps.append(step)
            written = target(s)
            result = [] if written is None else [of[written]]
            if s in self._inputs:
                steps.append(_digest(result[0], self._inputs[s]))
            if watcher := self.observer.watch(s):
                steps.append(_report(watcher, [of[o] for o in ir.operands(s)] + result))
        control = segment.control
        if segment.condition is not None and isinstance(control, (ir.If, ir.For)):
            segment.condition_register = of[segment.condition]
            if watcher := self.observer.watch_branch(control):
                steps.append(_report(watcher, [segment.condition_register]))
        elif isinstance(control, (ir.Loop, ir.For)) and (
            watcher := self.observer.watch_iteration(control)
        ):
            steps.append(watcher)

    def _step(self, s: ir.Statement) -> Step | None:
        of = self.registers.of
        match s:
            case ir.Op() if s.args:
                return _compute(arithmetic.function(s), of[s.dest], [of[arg] for arg in s.args])
            case ir.Op():
                return _position(s.name, of[s.dest])
            case ir.Read():
                return _move(of[s.dest], of[s.slot])
            case ir.Write():
                return _move(of[s.slot], of[s.value])
            case ir.Load() | ir.Store() | ir.Atomic():
                return AccessStep(s, self.registers, self.observer.watch_access(s))
            case ir.Collective():
                return _collective(s, of[s.dest], [of[a] for a in s.args], self.function.warp_size)
            case ir.Check():
                return _check(s, of[s.condition])
            case ir.Print():
                return lambda group: group.batch.print(group, s)
        return None  # A fence or a warp barrier: every access is already in order.


def _compute(function: arithmetic.Function, dest: int, args: list[int]) -> Step:
    a, b, c = [*args, 0, 0][:3]

    def unary(group: ThreadGroup) -> None:
        r = group.registers
        r[dest] = function(r[a])

    def binary(group: ThreadGroup) -> None:
        r = group.registers
        r[dest] = function(r[a], r[b])

    def ternary(group: ThreadGroup) -> None:
        r = group.registers
        r[dest] = function(r[a], r[b], r[c])

    return (unary, binary, ternary)[len(args) - 1]


def _move(dest: int, source: int) -> Step:
    def step(group: ThreadGroup) -> None:
        r = group.registers
        r[dest] = r[source]

    return step


def _position(name: str, dest: int) -> Step:
    def step(group: ThreadGroup) -> None:
        value = group.batch.position(name)
        everyone = len(value) in (1, len(group.lanes))
        group.registers[dest] = value if everyone else value[group.lanes]

    return step


def _collective(s: ir.Collective, dest: int, args: list[int], width: int) -> Step:
    if not ir.OPERATIONS[s.name].core:
        raise ir.InvalidIR(f"{s.name} at line {s.span.line}: it was not expanded")

    def step(group: ThreadGroup) -> None:
        r = group.registers
        if s.name == "ballot":
            r[dest] = ballot(group.lanes, width, r[args[0]]).astype(s.dest.type.numpy)
        else:
            r[dest] = shuffle(s.name, group.lanes, width, r[args[0]], r[args[1]])

    return step


def _check(s: ir.Check, condition: int) -> Step:
    def step(group: ThreadGroup) -> None:
        passed = group.registers[condition]
        if np.count_nonzero(passed) < len(passed):
            group.batch.fail(group, s, passed)

    return step


def _digest(register: int, waits: list[Wait]) -> Step:
    def step(group: ThreadGroup) -> None:
        seen = group.registers[register].tobytes()
        for wait in waits:
            progress = group.batch.progress[wait]
            progress.digest = zlib.crc32(seen, progress.digest)

    return step


def _report(watcher: Watcher, registers: list[int]) -> Step:
    def step(group: ThreadGroup) -> None:
        r = group.registers
        watcher(group, *[r[register] for register in registers])

    return step

"""Writes one block's code: a loop over its groups for each stretch between barriers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from kaio_nb import ir
from kaio_nb.analysis.coalescing import Home
from kaio_nb.analysis.uniformity import Level
from kaio_nb.codegen.llvm import abi
from kaio_nb.codegen.llvm.addresses import Arena
from kaio_nb.codegen.llvm.control import MaskedControl
from kaio_nb.codegen.llvm.flow import DROP, RETURN
from kaio_nb.codegen.llvm.groups import Grouping, Row
from kaio_nb.codegen.llvm.regions import ParallelRegion, Plan
from kaio_nb.codegen.llvm.values import Value, Vector
from kaio_nb.passes.lowering.status import starts_phase

_ROUNDS_BEFORE_PAUSE = 64  # of a block whose threads all wait, perhaps for another block


class BlockWriter:
    def __init__(
        self, control: MaskedControl, plan: Plan, grouping: Grouping, arena: Arena
    ) -> None:
        self.control = control
        self.plan = plan
        self.grouping = grouping
        self.arena = arena
        self.statements = control.statements
        self._level = plan.uniformity.value
        self.reports = control.statements.reports
        self.lanes = control.lanes
        self.code = control.code
        self.row: Row | None = None  # set where the caller loops over the rows
        self._group = "0"
        self._places: dict[object, int | str] = {}
        last = plan.steps[plan.phased.function.body[0]][-1] if plan.steps else None
        # A block that has dropped a faulted lane ends at its next barrier.
        before_barriers = {
            step
            for steps in plan.steps.values()
            for step, following in pairwise(steps)
            if isinstance(following, ir.Barrier) and starts_phase(following)
        }
        self._returning = {
            region
            for region in plan.regions
            if (region.until or region is not last)
            and any(
                isinstance(s, ir.Return)
                or (s in control.flow.dropping and (region.until or region not in before_barriers))
                for s in ir.walk(tuple(region.body))
            )
        }
        self._tracks_alive = False

    def write(self) -> None:
        self.control.nested = self._joint_body
        self._joint_body(self.plan.phased.function.body, is_kernel=True)

    def _joint_body(self, body: ir.Body, is_kernel: bool = False) -> None:
        if is_kernel and self._returning:
            with self.grouping.each(self.control.op) as group:
                self._group = self.lanes.scalar(group.number)
                self._set_alive(self.lanes.vector(group.present))
        for step in self.plan.steps[body[0]] if body else ():
            if not self.code.reachable:
                return
            if isinstance(step, ParallelRegion):
                self._region(step)
                continue
            for operand in ir.operands(step):
                if isinstance(operand, ir.Temp) and operand in self.plan.kept:
                    self._import(operand)
            if isinstance(step, (ir.If, ir.Block, ir.Loop, ir.For)) and self._returning:
                self._tracks_alive = True
            self.control.statement(step)

    def _region(self, region: ParallelRegion) -> None:
        code = self.code
        returns = region in self._returning
        self._tracks_alive |= bool(region.until and self._returning)
        living, waiting = (code.variable("i1", hint) for hint in ("living", "waiting"))
        rounds, again = code.variable("i32", "rounds"), code.label("round")
        if region.until:
            code.place(again)
        code.do(f"store i1 false, ptr {living}")
        code.do(f"store i1 false, ptr {waiting}")
        shared = [s for s in region.slots if s in self.plan.kept and self._level(s) >= Level.BLOCK]
        statements = self.statements
        before = {slot: statements.read(slot) for slot in shared}
        after = {
            slot: code.variable(statements.held_as(slot)) for slot in shared if region.slots[slot]
        }

        def finish() -> None:
            """Lanes have come to the region's end."""
            for slot, written in region.slots.items():
                if written and slot in self.plan.kept:
                    place = after.get(slot) or self._place(slot)
                    self._copy(slot, statements.variable(slot), place)
            if returns:
                self._set_alive(self.lanes.mask or "splat (i32 -1)")
                code.do(f"store i1 true, ptr {living}")
            if region.until:
                parked = statements.read(region.until)
                with code.when(code.value(f"xor i1 {self.lanes.all_true(parked)}, true")):
                    code.do(f"store i1 true, ptr {waiting}")

        def run() -> None:
            self.control.body(tuple(region.body))
            if code.reachable:
                finish()

        self.control.nested, self.control.in_group = self.control.body, True
        bound = None if returns else self.plan.last_thread(region)
        last = None if bound is None else statements.value(bound)
        with self.grouping.each(self.control.op, self.row, last) as group:
            self._group = statements.memory.addresses.group = self.lanes.scalar(group.number)
            self.reports.group, self.reports.thread = group.number, group.thread
            statements.positions.update(group.positions)
            alive = group.present
            if self._tracks_alive:
                ref = code.value(
                    f"load {self.lanes.mask_type}, ptr {self._place('alive')}, align 4"
                )
                alive = Vector(ir.BOOL, ref)
            if returns:
                self._set_alive("zeroinitializer")
            self._enter(region, before)
            with self.control.towards(DROP), self.control.towards(RETURN):
                self._among(alive, region, run)
            self.lanes.mask = None
        self.control.nested, self.control.in_group = self._joint_body, False
        statements.exports.clear()
        for slot, place in after.items():
            self._copy(slot, place, statements.variable(slot))
        if returns:
            self._tracks_alive = True
            code.leave_unless(code.value(f"load i1, ptr {living}"), self.reports.stop)
        if region.until:
            with code.when(code.value(f"load i1, ptr {waiting}")):
                if self.plan.phased.step:
                    self._pause(rounds)
                code.jump(again)

    def _among(self, alive: Value, region: ParallelRegion, run: Callable[[], None]) -> None:
        """Run a region for the lanes that are alive."""
        code, lanes = self.code, self.lanes

        def some() -> None:
            mask = lanes.vector(alive)
            with code.when(lanes.any(mask)):
                lanes.mask = mask
                run()
            lanes.mask = None

        short = self.grouping.shape[0]
        if alive.known:
            run()
        elif short % lanes.width == 0 and self.control.flow.divergent.isdisjoint((RETURN, DROP)):
            with code.when(lanes.any(lanes.vector(alive))):
                run()
        elif short >= lanes.width and self.control.may_copy(tuple(region.body)):
            self.control.fork(lanes.all_true(alive), run, some)
        else:
            some()

    def _enter(self, region: ParallelRegion, before: dict[ir.Slot, Value]) -> None:
        """Bring in what the region needs from earlier ones, and keep what later ones need."""
        statements = self.statements
        for slot in region.slots:
            if slot in before:
                statements.assign(slot, before[slot])
            elif slot in self.plan.kept:
                self._copy(slot, self._place(slot), statements.variable(slot))
        for temp in region.imports:
            self._import(temp)
        for operation in region.recomputed:
            statements.write(operation)
        for s in region.body:
            if (made := ir.defined(s)) is not None and made in self.plan.kept:
                statements.exports[made] = partial(self._export, made)

    def _pause(self, rounds: str) -> None:
        code = self.code
        with code.checking():
            self.reports.stop_if_faulted()
            self.reports.poll(in_group=False)
            count = code.value(f"add i32 {code.value(f'load i32, ptr {rounds}')}, 1")
            code.do(f"store i32 {count}, ptr {rounds}")
            iteration = code.value(f"urem i32 {count}, {_ROUNDS_BEFORE_PAUSE}")
            with code.when(code.value(f"icmp eq i32 {iteration}, 0"), likely=False):
                pause = code.value(f"load ptr, ptr {code.offset('%launch', 8 * abi.PAUSE)}")
                code.do(f"call void {pause}()")

    def _place(self, what: Home | str) -> str:
        """Where the current group keeps something between regions."""
        size = 4 * self.lanes.width
        if not isinstance(what, str):
            if self._level(what) >= Level.BLOCK:
                if what not in self._places:
                    self._places[what] = self.code.variable(self.statements.held_as(what), "kept")
                return str(self._places[what])
            size = (
                8 if self._level(what) == Level.WARP else max(4, what.type.size) * self.lanes.width
            )
        if what not in self._places:
            self._places[what] = self.arena.reserve(size * math.prod(self.grouping.counts))
        group = self.code.pure(f"zext i32 {self._group} to i64")
        start = self.code.pure(f"getelementptr [{size} x i8], ptr %arena, i64 {group}")
        return self.code.offset(start, self._places[what])

    def _copy(self, slot: ir.Slot, source: str, to: str) -> None:
        type = self.statements.held_as(slot)
        value = self.code.value(f"load {type}, ptr {source}, align 1")
        self.code.do(f"store {type} {value}, ptr {to}, align 1")

    def _set_alive(self, mask: str) -> None:
        self.code.do(f"store {self.lanes.mask_type} {mask}, ptr {self._place('alive')}, align 4")

    def _export(self, temp: ir.Temp, value: Value) -> None:
        statements, lanes = self.statements, self.lanes
        statements.guesses[temp] = value.guess
        ref = lanes.scalar(value) if statements.is_scalar(temp) else lanes.vector(value)
        self.code.do(f"store {statements.held_as(temp)} {ref}, ptr {self._place(temp)}, align 1")

    def _import(self, temp: ir.Temp) -> None:
        statements = self.statements
        ref = self.code.value(f"load {statements.held_as(temp)}, ptr {self._place(temp)}, align 1")
        statements.values[temp] = statements.loaded(temp, ref)

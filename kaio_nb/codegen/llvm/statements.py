"""Writes the statements that hold no others, for one group of lanes."""

from __future__ import annotations

from collections.abc import Callable

from kaio_nb import ir
from kaio_nb.analysis.coalescing import Home
from kaio_nb.analysis.uniformity import Level, Uniformity
from kaio_nb.codegen.llvm import warps
from kaio_nb.codegen.llvm.memory import VectorMemory
from kaio_nb.codegen.llvm.values import LLVM_TYPES, Value, Vector, constant, uniform
from kaio_nb.passes.lowering.status import starts_phase


class Statements:
    """`positions` gives the operations with no operands. `exports` are called with a new value."""

    def __init__(
        self, memory: VectorMemory, uniformity: Uniformity, unmasked: set[ir.Write]
    ) -> None:
        self._unmasked = unmasked
        self.memory = memory
        self.uniformity = uniformity
        self.op = memory.op
        self.lanes = memory.lanes
        self.code = memory.code
        self.reports = memory.reports
        self.values: dict[ir.Temp, Value] = {}
        self.positions: dict[str, Value] = {}
        self.exports: dict[ir.Temp, Callable[[Value], None]] = {}
        self.variables: dict[ir.Slot, str] = {}
        self.guesses: dict[Home, int | None] = {}

    def value(self, operand: ir.Operand) -> Value:
        return constant(operand) if isinstance(operand, ir.Const) else self.values[operand]

    def define(self, temp: ir.Temp, value: Value) -> None:
        if not value.is_uniform and self.is_scalar(temp):
            value = self.lanes.first(value)
        self.values[temp] = value
        if temp in self.exports:
            self.exports[temp](value)

    def is_scalar(self, what: Home) -> bool:
        return self.uniformity.value(what) >= Level.WARP

    def held_as(self, what: Home) -> str:
        return (LLVM_TYPES if self.is_scalar(what) else self.lanes.types)[what.type]

    def loaded(self, what: Home, ref: str) -> Value:
        if self.is_scalar(what):
            return uniform(what.type, ref)
        return Vector(what.type, ref, self.guesses.get(what))

    def variable(self, slot: ir.Slot) -> str:
        if slot not in self.variables:
            self.variables[slot] = self.code.variable(self.held_as(slot))
        return self.variables[slot]

    def write(self, s: ir.Statement) -> None:
        args = [self.value(operand) for operand in ir.operands(s)]
        match s:
            case ir.Op(args=()):
                self.define(s.dest, self.positions[s.name])
            case ir.Op():
                self.define(s.dest, self.op.apply(s.name, s.dest.type, args))
            case ir.Read():
                self.define(s.dest, self.read(s.slot))
            case ir.Write():
                self.assign(s.slot, args[0], is_masked=s not in self._unmasked)
            case ir.Load() | ir.Store() | ir.Atomic():
                result = self.memory.access(s, args)
                if result is not None and not isinstance(s, ir.Store):
                    self.define(s.dest, result)
            case ir.Collective():
                self.define(s.dest, warps.collective(self.op, s.name, args[: len(s.args)]))
            case ir.Print():
                self.reports.print(s, args)
            case ir.Check():
                self.reports.fault_all(s, args[1:])
            case ir.Fence(scope="device"):
                self.code.do("fence seq_cst")
            case ir.Barrier() if starts_phase(s):
                self.reports.pass_barrier()

    def read(self, slot: ir.Slot) -> Value:
        ref = self.code.value(f"load {self.held_as(slot)}, ptr {self.variable(slot)}")
        return self.loaded(slot, ref)

    def assign(self, slot: ir.Slot, value: Value, is_masked: bool = True) -> None:
        lanes = self.lanes
        if self.is_scalar(slot):
            ref = lanes.scalar(lanes.first(value))
        else:
            step, earlier = value.guess, self.guesses.get(slot)
            self.guesses[slot] = earlier if step == 0 and earlier else step
            ref = lanes.vector(value)
            if lanes.mask is not None and is_masked:
                ref = lanes.blend(slot.type, lanes.mask, ref, lanes.vector(self.read(slot)))
        self.code.do(f"store {self.held_as(slot)} {ref}, ptr {self.variable(slot)}")

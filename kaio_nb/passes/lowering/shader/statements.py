"""The first step to a shader: lowers all but control flow and warp operations."""

from __future__ import annotations

from dataclasses import replace

from kaio_nb import ir
from kaio_nb.analysis.control_flow import is_unbounded
from kaio_nb.passes.lowering import status
from kaio_nb.passes.lowering.shader import form
from kaio_nb.passes.lowering.shader.form import Adapter, Uniforms, reinterpret
from kaio_nb.passes.lowering.shader.memory import ShaderMemory
from kaio_nb.passes.lowering.shader.numbers import Numbers, held_as
from kaio_nb.passes.lowering.shader.reports import Reports
from kaio_nb.passes.rewriting import i32
from kaio_nb.support.errors import CompileError, Dim3


def sync_kind(body: ir.Body) -> str:
    """ "barrier", "warp" or "", by the widest thing in the body that threads do together."""
    kinds = {type(s) for s in ir.walk(body)}
    return "barrier" if ir.Barrier in kinds else "warp" if ir.Collective in kinds else ""


class StatementLowering:
    def __init__(
        self, function: ir.Function, block: Dim3, shared_bytes: int, adapter: Adapter
    ) -> None:
        self.b, self.block, self.shared_bytes = ir.Builder(), block, shared_bytes
        self.uniforms = Uniforms()
        self.numbers = Numbers(self.b, adapter, self._inlined)
        self.memory = ShaderMemory(function, shared_bytes, self.numbers, self.uniforms)
        self.reports = Reports(function, block, self.numbers, self.uniforms)
        self.alone = not sync_kind(function.body)
        self._params = {temp: at for at, temp in enumerate(function.layout())}
        self._values: dict[ir.Temp, ir.Operand] = {}
        self._slots: dict[ir.Slot, ir.Slot] = {}

    def value(self, operand: ir.Operand) -> ir.Operand:
        if isinstance(operand, ir.Const):
            return self.numbers.constant(operand)
        if operand not in self._params:
            return self._values.get(operand, operand)
        type = ir.U32 if operand.type.size < 4 else operand.type
        passed = self.uniforms.get("value", type, operand.name, self._params[operand])
        return self.numbers.from_bits(passed, operand.type)

    def _slot(self, slot: ir.Slot) -> ir.Slot:
        return self._slots.setdefault(slot, ir.Slot(held_as(slot.type), slot.name))

    def _inlined(self, body: ir.Body, result: ir.Temp) -> ir.Operand:
        span = self.b.span
        for statement in body:
            self._statement(statement)
        self.b.span = span
        return self.value(result)

    def body(self, body: ir.Body, loop: ir.Loop | ir.For | None = None) -> ir.Body:
        with self.b.nested() as out:
            if loop is not None and is_unbounded(loop):
                self.reports.count_iteration(loop.label, sync_kind(body), self.alone)
            for statement in body:
                self._statement(statement)
        return tuple(out)

    def _define(self, temp: ir.Temp, value: ir.Operand) -> None:
        """A named value is copied to a temp of its name, which the writers keep."""
        if temp.name and isinstance(value, ir.Temp) and not value.name:
            named = ir.Temp(value.type, temp.name)
            copy = "cast" if value.type is ir.BOOL else "bitcast"
            self.b.emit(ir.Op(named, copy, (value,), self.b.span))
            value = named
        self._values[temp] = value

    def _statement(self, s: ir.Statement) -> None:
        b, reports = self.b, self.reports
        b.span = s.span
        match s:
            case ir.Op() if not s.args:
                self._define(s.dest, self._position(s.name))
            case ir.Op():
                args = [self.value(arg) for arg in s.args]
                result = self.numbers.operation(s.name, args, s.args[-1].type, s.dest.type)
                self._define(s.dest, result)
            case ir.Read():
                self._values[s.dest] = b.read(self._slot(s.slot))
            case ir.Write():
                b.write(self._slot(s.slot), self.value(s.value))
            case ir.Load() | ir.Store() | ir.Atomic():
                self._access(s)
            case ir.Collective():
                self._define(s.dest, self._collective(s))
            case ir.Barrier():
                b.emit(ir.Barrier(s.scope, s.span))
                if s.scope == "block":
                    reports.passed_barrier()
            case ir.Fence():
                raise CompileError("a WebGPU shader has no memory fence", s.span)
            case ir.Print():
                reports.print(s, self._recorded(s))
            case ir.Check():
                reports.require(self.value(s.condition), s, self._recorded(s))
            case ir.Loop() | ir.For():
                head = ir.map_operands(s, self.value)
                assert isinstance(head, (ir.Loop, ir.For))
                b.emit(replace(head, body=self.body(s.body, s)))
                if is_unbounded(s):
                    b.span = s.span
                    reports.stop_if_spent(sync_kind(s.body))
            case _:
                b.emit(ir.map_bodies(ir.map_operands(s, self.value), self.body))

    def _recorded(self, site: status.Site) -> list[ir.Operand]:
        return [self.value(operand) for operand in status.recorded(site)]

    def _position(self, name: str) -> ir.Operand:
        kind, _, axis = name.partition(".")
        if kind == "block_dim":
            return i32(self.block["xyz".index(axis)])
        if kind == "block_idx":
            return self.reports.block_index(axis)
        if kind == "grid_dim":
            return self.reports.grid_size(axis)
        if kind == "lane_id":
            return self.b.op("and", form.thread_number(self.b, self.block), form.WARP - 1)
        return i32(self.shared_bytes) if kind == "shared_bytes" else self.b.op(name)

    def _access(self, original: ir.Load | ir.Store | ir.Atomic) -> None:
        b, reports, s = self.b, self.reports, ir.map_operands(original, self.value)
        assert isinstance(s, (ir.Load, ir.Store, ir.Atomic))
        if s.access.checked:
            reports.require(reports.in_bounds(s.access), original, self._recorded(original))
        place = self.memory.locate(s.access)
        if isinstance(s, ir.Load):
            self._define(s.dest, self.memory.load(place, s.volatile))
        elif isinstance(s, ir.Store):
            with reports.unless_failed():
                self.memory.store(place, s.value)
        elif not reports.can_fault:
            self._define(s.dest, self.memory.atomic_operation(s.name, place, list(s.args)))
        else:
            old = ir.Slot(held_as(s.dest.type))
            with reports.unless_failed():
                b.write(old, self.memory.atomic_operation(s.name, place, list(s.args)))
            self._define(s.dest, b.read(old))

    def _collective(self, s: ir.Collective) -> ir.Operand:
        """Lanes exchange only u32s."""
        b, args = self.b, [self.value(arg) for arg in s.args]
        if s.name == "ballot":
            return b.op(s.name, args[0], type=ir.U32)
        if s.dest.type.size == 4:
            word = b.op(s.name, reinterpret(b, args[0], ir.U32), args[1])
            return reinterpret(b, word, s.dest.type)
        low, high = (b.op(s.name, word, args[1]) for word in self.numbers.words(args[0]))
        return self.numbers.from_words(low, high, s.dest.type)

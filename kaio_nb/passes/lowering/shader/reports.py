"""Turns checks, prints and loop budgets into plain accesses of the status buffer.

A thread that fails a check runs on, so that it still comes to its barriers, but writes nothing
more. Its loads are harmless: WebGPU keeps them inside their own buffer.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce

from kaio_nb import ir
from kaio_nb.passes.lowering import status
from kaio_nb.passes.lowering.shader import form
from kaio_nb.passes.lowering.shader.form import Uniforms, reinterpret
from kaio_nb.passes.lowering.shader.numbers import Numbers, unsigned
from kaio_nb.passes.rewriting import element, i32, u32
from kaio_nb.support.errors import Dim3

# Each log's counter, its first word, and the records that it has room for.
_PRINTS = status.PRINTS, status.FIRST_PRINT, status.MAX_PRINTS
_FAULTS = form.FAULTS, form.FIRST_FAULT, form.MAX_FAULTS


class Reports:
    def __init__(
        self, function: ir.Function, block: Dim3, numbers: Numbers, uniforms: Uniforms
    ) -> None:
        self.b, self.numbers, self.uniforms, self.block = numbers.b, numbers, uniforms, block
        self.sites = status.numbered(status.sites(function))
        self.can_fault = status.can_fault(self.sites)
        self.buffer = ir.Buffer("status", "global", ir.U32)
        self.failed, self.phase = ir.Slot(ir.BOOL, "failed"), ir.Slot(ir.U32, "phase")
        self.is_stopped = ir.Slot(ir.BOOL, "stopped")
        # One count for each kind of loop, so that a loop whose threads stay together still does.
        self.iterations: dict[str, ir.Slot] = {}

    def word(self, number: int) -> ir.Access:
        return element(self.buffer, i32(2 * number))

    @contextmanager
    def watching(self) -> Iterator[None]:
        outer = self.b.span
        self.b.span = replace(outer, via=form.CHECK)
        yield
        self.b.span = outer

    @contextmanager
    def unless_failed(self) -> Iterator[None]:
        if not self.can_fault:
            yield
            return
        with self.b.when(self.b.op("not", self.b.read(self.failed))):
            yield

    def block_index(self, axis: str) -> ir.Operand:
        index = self.b.op(f"block_idx.{axis}")
        if axis != "x":
            return index
        return self.b.op("add", self.uniforms.get("first", ir.I32, "first_block"), index)

    def grid_size(self, axis: str) -> ir.Operand:
        return self.uniforms.get("grid", ir.I32, f"grid_{axis}", "xyz".index(axis))

    def _block_number(self) -> ir.Operand:
        b = self.b
        number = self.block_index("z")
        for axis in "yx":
            number = b.op("add", b.op("mul", number, self.grid_size(axis)), self.block_index(axis))
        return reinterpret(b, number, ir.U32)

    def passed_barrier(self) -> None:
        if self.sites:
            with self.watching():
                self.b.write(self.phase, self.b.op("add", self.b.read(self.phase), 1))

    def in_bounds(self, access: ir.Access) -> ir.Operand:
        b = self.b
        pairs = ((axis.index, axis.extent) for axis in access.axes if axis.checked)
        with self.watching():
            tests = [b.op("lt", *(reinterpret(b, o, unsigned(o.type)) for o in p)) for p in pairs]
            return reduce(partial(b.op, "and"), tests)

    def require(self, condition: ir.Operand, site: status.Site, values: list[ir.Operand]) -> None:
        b = self.b
        with self.watching(), b.when(b.op("not", b.op("or", condition, b.read(self.failed)))):
            b.write(self.failed, ir.TRUE)
            block = self._block_number()
            mine = b.op("not", block)
            lowest = b.atomic("atomic_max", self.word(form.LOWEST_BLOCK), mine)
            with b.when(b.op("le", lowest, mine)):
                self._append(site, block, values)

    def print(self, site: ir.Print, values: list[ir.Operand]) -> None:
        with self.unless_failed():
            self._append(site, self._block_number(), values)

    def _append(self, site: status.Site, block: ir.Operand, values: list[ir.Operand]) -> None:
        b, (counter, first, most) = self.b, _PRINTS if isinstance(site, ir.Print) else _FAULTS
        count = b.atomic("atomic_add", self.word(counter), u32(1))
        with b.when(b.op("lt", count, most)):
            at = b.op("mul", reinterpret(b, count, ir.I32), 2 * status.RECORD_WORDS)
            at = b.op("add", at, 2 * first)
            thread = reinterpret(b, form.thread_number(b, self.block), ir.U32)
            head = {
                status.SITE: u32(self.sites[site]),
                status.BLOCK: block,
                status.PHASE: b.read(self.phase),
                status.THREAD: thread,
            }
            words = {2 * word: value for word, value in head.items()}
            for n, (value, original) in enumerate(zip(values, status.recorded(site), strict=True)):
                bits = self.numbers.bits(value, original.type)
                halves = self.numbers.words(bits) if bits.type.size == 8 else (bits,)
                words |= enumerate(halves, 2 * (status.VALUES + n))
            for offset, value in words.items():
                b.store(element(self.buffer, b.op("add", at, offset)), value)

    def count_iteration(self, label: ir.Label, kind: str, leave_if_failed: bool) -> None:
        b = self.b
        iterations = self.iterations.setdefault(kind, ir.Slot(ir.U32, "iterations"))
        with self.watching():
            if leave_if_failed and self.can_fault:
                with b.when(b.read(self.failed)):
                    b.emit(ir.Break(label, b.span))
            b.write(iterations, taken := b.op("add", b.read(iterations), 1))
            with b.when(b.op("gt", taken, form.LOOP_BUDGET)):
                b.emit(ir.Break(label, b.span))

    def stop_if_spent(self, kind: str) -> None:
        """After the loop, so that the driver can merge the budget's exit with the loop's own."""
        b = self.b
        with self.watching():
            spent = b.op("gt", b.read(self.iterations[kind]), form.LOOP_BUDGET)
            with b.when(b.op("and", spent, b.op("not", b.read(self.is_stopped)))):
                b.write(self.is_stopped, ir.TRUE)
                self.stop(b.span.line)

    def count_dispatch(self) -> None:
        """The first thread of each dispatch says that it ran."""
        b = self.b
        with self.watching():
            place = form.thread_number(b, self.block)
            for axis in "xyz":
                place = b.op("or", place, b.op(f"block_idx.{axis}"))
            with b.when(b.op("eq", place, 0)):
                b.atomic("atomic_add", self.word(form.DISPATCHES), u32(1))

    def stop(self, line: int) -> None:
        self.b.atomic("atomic_max", self.word(form.STOPPED), u32(line + 1))

    def skip_if_stopped(self, together: bool) -> None:
        """Once a thread has run out of iterations, blocks that start later do not try.

        `together`, one thread asks for its block. On a GPU, reads of one word queue up.
        """
        b = self.b
        with self.watching():
            stopped = b.load(self.word(form.STOPPED))
            if together:
                agreed = element(ir.Buffer("stopped", "shared", ir.U32, (1,)), i32(0))
                with b.when(b.op("eq", form.thread_number(b, self.block), 0)):
                    b.store(agreed, stopped)
                b.emit(ir.Barrier("block", b.span))
                stopped = b.load(agreed)
            with b.when(b.op("ne", stopped, 0)):
                b.emit(ir.Return(b.span))

    def test_loops(self) -> None:
        """A driver that has begun to cut loops short also cuts this one, of two iterations."""
        b, label, iterations = self.b, ir.Label(), ir.Slot(ir.U32)
        with self.watching():
            two = b.op("add", self.uniforms.zero, 2)
            b.write(iterations, u32(0))
            with b.nested() as body:
                with b.when(b.op("ge", b.read(iterations), two)):
                    b.emit(ir.Break(label, b.span))
                b.write(iterations, b.op("add", b.read(iterations), 1))
                # An effect, or the driver would work out the count and drop the loop.
                with b.when(b.op("gt", b.read(iterations), b.op("add", two, two))):
                    self.stop(0)
            b.emit(ir.Loop(label, tuple(body), b.span))
            with b.when(b.op("ne", b.read(iterations), two)):
                self.stop(0)

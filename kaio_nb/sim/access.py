"""Loads, stores and atomics: checks, addresses, and the access itself."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from kaio_nb import ir
from kaio_nb.sim import atomics
from kaio_nb.sim.observer import Watcher
from kaio_nb.sim.segments import Registers
from kaio_nb.sim.state import ThreadGroup
from kaio_nb.sim.values import Value, bits, pick, spread

_ZERO = np.zeros(1, np.int64)


class AccessStep:
    """One statement's access. Whatever its checks, it never reaches outside its buffer's memory:
    there a load gives 0 and a store is lost."""

    def __init__(
        self, s: ir.Load | ir.Store | ir.Atomic, registers: Registers, watcher: Watcher | None
    ) -> None:
        access, of = s.access, registers.of
        self.statement = s
        self.watcher = watcher
        self.buffer, self.type = access.buffer, access.type
        self.unit = np.array([access.unit], np.int64)
        self.checks = [(of[a.index], of[a.extent]) for a in access.axes if a.checked]
        self.terms = [
            (of[a.index], None if _is(a.stride, 1) else of[a.stride]) for a in access.axes
        ]
        if not _is(access.offset, 0):
            self.terms.append((of[access.offset], None))
        self.perform: Callable[[ThreadGroup, Value, Value, Value, list[Value]], Value]
        self.dest: int | None = None
        self.args: list[int] = []
        if isinstance(s, ir.Load):
            self.perform, self.dest = self._load, of[s.dest]
        elif isinstance(s, ir.Store):
            self.perform, self.args = self._store, [of[s.value]]
        else:
            self.perform, self.dest, self.args = self._atomic, of[s.dest], [of[a] for a in s.args]
            self.name = s.name
            self.fetches = watcher is not None or s.dest in registers.used
            self.keeps_nan = isinstance(s, ir.Atomic) and s.keeps_nan

    def __call__(self, group: ThreadGroup) -> None:
        registers = group.registers
        for index, extent in self.checks:
            at, limit = registers[index], registers[extent]
            if len(limit) > 1 or not _largest(at) < limit.item():
                self._check(group)
                break
        address = self.address(registers)
        allocation = group.batch.memory[self.buffer]
        args = [registers[arg] for arg in self.args]
        room = allocation.high - allocation.low - self.type.size
        distance = address - allocation.low if allocation.low else address
        if _largest(distance) <= room:
            data, index_in_data = allocation.locate(self.type, address, group.lanes)
            result = self.perform(group, address, data, index_in_data, args)
        else:
            inside = spread((distance >= 0) & (distance <= room), len(group.lanes))
            result = np.zeros(len(inside), self.type.numpy)
            if inside.any():
                some, address = (
                    ThreadGroup(group.batch, group.lanes[inside], []),
                    pick(address, inside),
                )
                data, index_in_data = allocation.locate(self.type, address, some.lanes)
                args = [pick(arg, inside) for arg in args]
                result[inside] = self.perform(some, address, data, index_in_data, args)
        if self.dest is not None:
            registers[self.dest] = result

    def _check(self, group: ThreadGroup) -> None:
        passed = np.ones(1, bool)
        for index, extent in self.checks:
            at = group.registers[index]
            passed = passed & (at >= 0) & (at < group.registers[extent])
        if not passed.all():
            group.batch.fail(group, self.statement, passed)

    def address(self, registers: list[Value]) -> Value:
        total = None
        for index, stride in self.terms:
            term = registers[index].astype(np.int64, copy=False)
            if stride is not None:
                term = term * registers[stride]
            total = term if total is None else total + term
        return _ZERO if total is None else total * self.unit

    def _load(
        self, group: ThreadGroup, address: Value, data: Value, index: Value, args: list[Value]
    ) -> Value:
        value: Value = data[index]
        if self.watcher:
            self.watcher(group, address, value, value)
        return value != 0 if self.type is ir.BOOL else value

    def _store(
        self, group: ThreadGroup, address: Value, data: Value, index: Value, args: list[Value]
    ) -> Value:
        value = args[0]
        before = data[index] if self.watcher else None
        data[index] = value[-1:] if len(index) == 1 else value
        if self.watcher:
            self.watcher(group, address, before, value)
        return value

    def _atomic(
        self, group: ThreadGroup, address: Value, data: Value, index: Value, args: list[Value]
    ) -> Value:
        count = len(group.lanes)
        index, args = spread(index, count), [spread(arg, count) for arg in args]
        if not self.fetches and not self.keeps_nan:
            atomics.update(self.name, data, index, args)
            return args[0]
        before = data[index] if self.keeps_nan else None
        found = atomics.fetch(self.name, data, index, args)
        if before is not None:
            kept = np.isnan(before)
            found[kept] = data[index[kept]] = before[kept]
        if self.watcher:
            after = atomics.combiner(self.name, data.dtype)(found, *args)
            after = after if before is None else np.where(kept, found, after)
            self.watcher(group, address, found, after)
        return found


def _is(operand: ir.Operand, number: int) -> bool:
    return isinstance(operand, ir.Const) and operand.value == number


def _largest(x: Value) -> int:
    """The largest element, where a negative one counts as larger than any extent."""
    x = bits(x)
    largest: int = x.item(x.argmax())
    return largest if largest >> (8 * x.itemsize - 1) == 0 else 1 << 64

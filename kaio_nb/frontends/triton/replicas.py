"""Leaves out the loads of threads that only hold a spare copy of a tensor.

A tensor with fewer elements than the block has threads is replicated: every copy is loaded, and
one is stored. So `tl.store(p, tl.load(p) + 1)` has reads that race with the store, and whose values
go nowhere. Such a read is dropped where nothing can come of it and another thread checks its
address. One whose value is used stays, and is the race that it is on a GPU.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import reduce
from operator import or_

from kaio_nb import ir
from kaio_nb.analysis.dependence import MEMORY, Dependence, storage, written_storage
from kaio_nb.frontends.ptx.special import WARP_SIZE
from kaio_nb.ir.folding import fold

_Table = tuple[ir.Const, ...]  # a value for each thread


def without_spare_loads(function: ir.Function, threads: int) -> ir.Function:
    written = written_storage(function.body)
    loads = [
        s
        for s in ir.accesses(function.body)
        if isinstance(s, ir.Load) and s.access.buffer.space == "global"
        if storage(s.access.buffer) in written and not s.volatile
    ]
    if not loads:
        return function
    replicas = _Replicas(function.body, threads)
    spare: dict[ir.Statement, int] = {load: replicas.spare_bits(load) for load in loads}

    def guarded(body: ir.Body) -> ir.Body:
        b = ir.Builder()
        for s in body:
            if not (isinstance(s, ir.Load) and spare.get(s)):
                b.emit(ir.map_bodies(s, guarded))
                continue
            b.span, slot, value = s.span, ir.Slot(s.dest.type), ir.Temp(s.dest.type)
            b.write(slot, ir.const(slot.type, 0))
            with b.when(b.op("eq", b.op("and", b.op("thread_idx.x"), spare[s]), 0)):
                b.emit(replace(s, dest=value))
                b.write(slot, value)
            b.emit(ir.Read(s.dest, slot, s.span))
        return b.body()

    return replace(function, body=guarded(function.body))


class _Replicas:
    def __init__(self, body: ir.Body, threads: int) -> None:
        self._threads, self._flow = range(threads), Dependence(body)
        self._operations: dict[Hashable, ir.Op] = {}
        self._fixed: dict[Hashable, ir.Op] = {}  # those that the thread's number alone decides
        for s in ir.walk(body):
            if isinstance(s, ir.Op):
                self._operations[s.dest] = s
                known = [isinstance(a, ir.Const) or a in self._fixed for a in s.args]
                if s.name == "thread_idx.x" or (known and all(known)):
                    self._fixed[s.dest] = s
        self._tables: dict[Hashable, _Table | None] = {}
        self._bits = dict(self._bits_of_writers(body, list(self._threads)))

    def spare_bits(self, load: ir.Load) -> int:
        """A thread whose number has one of these bits has no use for the value."""
        flow, needed = self._flow, 0
        reached = flow.dependents([load.dest], MEMORY)
        for s, control in flow.control.items():
            if isinstance(s, (ir.Op, ir.Read, ir.Write, ir.If, ir.Fence)):
                continue
            if control not in reached and reached.isdisjoint(ir.operands(s)):
                continue
            if isinstance(s, ir.Collective) and control not in reached:
                lane = s.args[1] if s.name == "shfl_xor" else None
                needed |= int(lane.value) if isinstance(lane, ir.Const) else WARP_SIZE - 1
            else:
                needed |= self._bits.get(s, -1)
        bits = [1 << n for n in range(len(self._threads).bit_length() - 1) if ~needed >> n & 1]
        for table in map(self._table, self._inputs(load) if bits else ()):
            bits = [
                b for b in bits if table and all(table[t] == table[t ^ b] for t in self._threads)
            ]
        return sum(bits)

    def _inputs(self, load: ir.Load) -> Iterator[Hashable]:
        """The values through which the thread's number decides where it reads, and whether."""
        sources = self._flow.sources([load], MEMORY)
        for value in sources & self._fixed.keys():
            for s in self._flow.users[self._fixed[value].dest]:
                result = s.slot if isinstance(s, ir.Write) else ir.defined(s)
                is_used = s is load or isinstance(s, (ir.If, ir.For)) or result in sources
                if is_used and result not in self._fixed:
                    yield value

    def _bits_of_writers(
        self, body: ir.Body, threads: list[int]
    ) -> Iterator[tuple[ir.Statement, int]]:
        """For each write, the bits in the numbers of those `threads` that may make it."""
        for s in body:
            if isinstance(s, (ir.Store, ir.Atomic)):
                yield s, reduce(or_, threads, 0)
            for inner in ir.bodies(s):
                is_guarded = isinstance(s, ir.If) and inner is s.then and ir.written_buffers(inner)
                passing = self._passing(ir.operands(s)[0], threads) if is_guarded else threads
                yield from self._bits_of_writers(inner, passing)

    def _passing(self, condition: ir.Operand, threads: list[int]) -> list[int]:
        if table := self._table(condition):
            return [thread for thread in threads if table[thread].value]
        s = self._operations.get(condition)
        for part in s.args if s and s.name == "and" else ():
            threads = self._passing(part, threads)
        return threads

    def _table(self, value: Hashable) -> _Table | None:
        if isinstance(value, ir.Const):
            return (value,) * len(self._threads)
        if value not in self._tables and (s := self._fixed.get(value)):
            args = [table for table in map(self._table, s.args) if table]
            if not s.args:
                self._tables[value] = tuple(ir.const(s.dest.type, t) for t in self._threads)
            elif len(args) == len(s.args):
                results = [fold(s.name, each, s.dest.type) for each in zip(*args, strict=True)]
                known = tuple(result for result in results if result is not None)
                self._tables[value] = known if len(known) == len(results) else None
        return self._tables.get(value)

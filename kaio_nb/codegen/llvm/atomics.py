"""Atomic operations. A block runs on one worker, so those on shared memory take no lock."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kaio_nb import ir
from kaio_nb.codegen.llvm.addresses import Address, Addresses, Arena
from kaio_nb.codegen.llvm.privatisation import DeferredSums, PrivateCounters, only_added_to
from kaio_nb.codegen.llvm.values import LLVM_TYPES, Value, Vector, number, uniform

_ORDER = "acq_rel"


class Atomics:
    def __init__(self, addresses: Addresses, arena: Arena, body: ir.Body) -> None:
        self.op = addresses.op
        self.lanes = addresses.lanes
        self.code = addresses.code
        results = {s.dest for s in ir.walk(body) if isinstance(s, ir.Atomic)}
        self._read = results and {o for s in ir.walk(body) for o in ir.operands(s) if o in results}
        added_to = only_added_to(body, self.is_read)
        self.counters = PrivateCounters(addresses, arena, [b for b in added_to if b.dtype.is_int])
        floats = [buffer for buffer in added_to if buffer.dtype in (ir.F32, ir.F64)]
        self.sums = DeferredSums(self.lanes, arena, floats)

    def is_read(self, s: ir.Atomic) -> bool:
        return s.dest in self._read

    def is_plain(self, s: ir.Load | ir.Atomic) -> bool:
        """Whether it takes no lock."""
        return s.access.buffer.space != "global" or s.access.buffer in self.counters.starts

    def combine(self, s: ir.Atomic, address: Address, data: Sequence[Value]) -> Value | None:
        """Make one update for all the lanes, if they share an element. Gives the old values."""
        name, type = s.name.removeprefix("atomic_"), s.access.type
        if not address.offsets.is_uniform or name in ("exch", "cas"):
            return None
        code, lanes, value = self.code, self.lanes, data[0]
        if self.is_read(s):
            return (
                self._tickets(s, address.pointer, value) if name == "add" and type.is_int else None
            )
        if s.access.buffer in self.sums.starts:
            if lanes.mask is not None:
                return None
            self.sums.add(s.access.buffer, address.pointer, Vector(type, lanes.vector(value)))
            return number(type, 0)
        if not type.is_int and not (name == "add" and type is not ir.F16):
            return None
        if lanes.mask is not None:
            neutral = {"min": type.max, "max": type.min, "and": -1}.get(name, 0)
            nothing = number(type, -0.0 if type.is_float else neutral)
            value = self.op("select", Vector(ir.BOOL, lanes.mask), value, nothing)
        t, vector = LLVM_TYPES[type], (lanes.types[type], lanes.vector(value))
        if type.is_float:
            # The terms are added one by one, as some order of the threads would add them.
            function = f"llvm.vector.reduce.fadd.v{lanes.width}f{type.bits}"

            def added(old: Value) -> Value:
                call = code.intrinsic(function, t, (t, lanes.scalar(old)), vector)
                return uniform(type, code.value(call))

            return self._replace(s, address.pointer, added)
        function = f"llvm.vector.reduce.{_signed(name, type)}.v{lanes.width}i{type.bits}"
        total = uniform(type, code.value(code.intrinsic(function, t, vector)))
        return self.update(s, address.pointer, [total])

    def _tickets(self, s: ir.Atomic, pointer: str, amount: Value) -> Value:
        """Each lane gets the old value plus the amounts of the lanes below it."""
        op, lanes, type = self.op, self.lanes, amount.type
        if lanes.mask is not None:
            amount = op("select", Vector(ir.BOOL, lanes.mask), amount, 0)
        sums = amount
        for bit in range(lanes.width.bit_length() - 1):
            below = (n - (1 << bit) if n >> bit else lanes.width for n in range(lanes.width))
            moved = lanes.shuffle(type, lanes.vector(sums), "zeroinitializer", below)
            sums = op("add", sums, Vector(type, moved))
        old = self.update(s, pointer, [lanes.lane(sums, str(lanes.width - 1))])
        return Vector(type, lanes.vector(op("add", op("sub", sums, amount), old)))

    def update(self, s: ir.Atomic, pointer: str, data: Sequence[Value]) -> Value:
        """One lane's operation. Gives the old value."""
        op, code, lanes = self.op, self.code, self.lanes
        name, type = s.name.removeprefix("atomic_"), s.access.type
        if s.access.buffer in self.counters.starts:
            self.counters.add(s.access.buffer, pointer, lanes.scalar(data[0]))
            return number(type, 0)
        if s.access.buffer in self.sums.starts:
            self.sums.add(s.access.buffer, pointer, data[0])
            return number(type, 0)
        word = ir.integer(type.size, signed=False)
        if (
            s.access.buffer.space == "global"
            and not self._mostly_idle(s)
            and (type.is_int or name in ("exch", "cas"))
        ):
            t = LLVM_TYPES[word]
            args = ", ".join(f"{t} {lanes.scalar(op.bitcast(value, word))}" for value in data)
            if name == "cas":
                pair = code.value(f"cmpxchg ptr {pointer}, {args} {_ORDER} acquire")
                old = code.value(f"extractvalue {{{t}, i1}} {pair}, 0")
            else:
                kind = "xchg" if name == "exch" else _signed(name, type).removeprefix("s")
                old = code.value(f"atomicrmw {kind} ptr {pointer}, {args} {_ORDER}")
            return op.bitcast(uniform(word, old), type)

        def updated(old: Value) -> Value:
            if name == "exch":
                return data[0]
            if name == "cas":
                expected = op("eq", op.bitcast(old, word), op.bitcast(data[0], word))
                return op("select", expected, data[1], old)
            if type is ir.F16:
                return op.cast(op(name, op.cast(old, ir.F32), op.cast(data[0], ir.F32)), type)
            return op(name, old, data[0])

        return self._replace(s, pointer, updated)

    def _mostly_idle(self, s: ir.Atomic) -> bool:
        """Whether it soon stops changing its element. Cores can share what they only read."""
        return s.name in ("atomic_min", "atomic_max") and not self.is_read(s)

    def _replace(self, s: ir.Atomic, pointer: str, updated: Callable[[Value], Value]) -> Value:
        op, code, lanes, type = self.op, self.code, self.lanes, s.access.type
        if s.access.buffer.space != "global":
            t = LLVM_TYPES[type]
            old = uniform(type, code.value(f"load {t}, ptr {pointer}"))
            code.do(f"store {t} {lanes.scalar(updated(old))}, ptr {pointer}")
            return old
        word = ir.integer(type.size, signed=False)
        t, retry = LLVM_TYPES[word], code.label("retry")
        code.place(retry)
        seen = code.value(f"load atomic {t}, ptr {pointer} monotonic, align {type.size}")
        old = op.bitcast(uniform(word, seen), type)
        new = lanes.scalar(op.bitcast(updated(old), word))
        changes = code.value(f"icmp ne {t} {new}, {seen}") if self._mostly_idle(s) else "true"
        with code.when(changes):
            pair = code.value(f"cmpxchg ptr {pointer}, {t} {seen}, {t} {new} {_ORDER} acquire")
            code.leave_unless(code.value(f"extractvalue {{{t}, i1}} {pair}, 1"), retry, likely=True)
        return old


def _signed(name: str, type: ir.Scalar) -> str:
    return ("s" if type.is_signed else "u") + name if name in ("min", "max") else name

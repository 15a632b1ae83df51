"""Turns loops that count back into `For` loops, so that their indices have a known range.

A compiler leaves a loop with its test at the bottom and a counter or pointer for each use. Here
each of those becomes `first + iteration * step`, which is the same number even where it wraps.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from kaio_nb import ir
from kaio_nb.frontends.ptx.machine import signed, unsigned

_ENDLESS = 1 << 62
_MAX_TERMS = 8
_MIRRORED = {"eq": "eq", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}

# A sum of multiples: of values from before the loop, of slots as an iteration starts, and of 1.
_Sum = dict[ir.Temp | ir.Slot | None, int]


def count_loops(body: ir.Body, is_c: bool) -> ir.Body:
    """If it `is_c`, a signed counter may not overflow, so one that does is a fault."""
    b = ir.Builder()
    for statement in body:
        s = ir.map_bodies(statement, lambda inner: count_loops(inner, is_c))
        b.span = s.span
        if not (isinstance(s, ir.Loop) and _Counted(b, s).rewrite(is_c)):
            b.emit(s)
    return b.body()


@dataclass(frozen=True)
class _Test:
    """The loop ends when `value name limit` holds, and `value` moves by `step` each time."""

    name: str
    value: _Sum
    limit: _Sum
    step: int
    type: ir.Scalar


class _Counted:
    def __init__(self, b: ir.Builder, loop: ir.Loop) -> None:
        self.b = b
        self.loop = loop
        statements = list(ir.walk(loop.body))
        self.skips = any(isinstance(s, ir.Continue) and s.label is loop.label for s in statements)
        self.writes = Counter(s.slot for s in statements if isinstance(s, ir.Write))
        self.varying = {ir.defined(s) for s in statements}
        self.varying.update(d for s in statements if isinstance(s, ir.Intrinsic) for d in s.dests)
        self.invariants: list[ir.Statement] = []
        self.sums: dict[ir.Operand, _Sum] = {}
        self.steps: dict[ir.Slot, _Sum] = {}
        self.comparisons: dict[ir.Operand, ir.Op] = {}
        self.early_reads: set[ir.Statement] = set()
        self.firsts: dict[ir.Slot, ir.Temp] = {}

    def rewrite(self, is_c: bool) -> bool:
        b, loop = self.b, self.loop
        last = loop.body[-1] if loop.body else None
        if self.skips or not isinstance(last, ir.If) or last.otherwise or not self.leaves(last):
            return False
        self.trace()
        test = self.test(last.condition)
        if test is None:
            return False
        for s in self.invariants:
            b.emit(s)
        self.firsts = {slot: b.read(slot) for slot in self.steps}
        steps = {slot: self.emit(step, slot.type) for slot, step in self.steps.items()}
        iteration, hoisted = ir.Temp(ir.I64), set(self.invariants)
        only_breaks = isinstance(last.then[0], ir.Break) and last.then[0].label is loop.label
        exits = sum(isinstance(s, ir.Break) and s.label is loop.label for s in ir.walk(loop.body))
        may_fault = is_c and only_breaks and exits == 1 and test.type.is_signed
        trip_count, is_exact, fits = self.trip_count(test, may_fault)

        def in_closed_form(statements: ir.Body) -> ir.Body:
            with b.nested() as result:
                for s in statements:
                    if isinstance(s, ir.Read) and s in self.early_reads and s.slot in steps:
                        moved = b.op("mul", b.cast(iteration, s.dest.type), steps[s.slot])
                        b.emit(ir.Op(s.dest, "add", (self.firsts[s.slot], moved), s.span))
                    elif s not in hoisted:
                        b.emit(ir.map_bodies(s, in_closed_form))
            return tuple(result)

        body = in_closed_form(loop.body[:-1] if is_exact and only_breaks else loop.body)
        zero, one = ir.const(ir.I64, 0), ir.const(ir.I64, 1)
        b.emit(ir.For(loop.label, iteration, zero, trip_count, one, body, loop.span, direction=1))
        if fits is not None:
            text, hint = "this loop's counter overflows", "count in a `long long`"
            b.emit(ir.Check("assertion", fits, (text,), loop.span, hint))
        return True

    def leaves(self, s: ir.If) -> bool:
        return bool(s.then) and isinstance(s.then[-1], (ir.Break, ir.Return))

    def trace(self) -> None:
        written: set[ir.Slot] = set()
        for s in self.loop.body:
            if ir.bodies(s):
                reads = (r for r in ir.walk((s,)) if isinstance(r, ir.Read))
                self.early_reads.update(r for r in reads if r.slot not in written)
            elif self.is_invariant(s):
                self.varying.remove(ir.defined(s))
                self.invariants.append(s)
            elif isinstance(s, ir.Read) and s.slot not in written and _is_word(s.slot.type):
                self.early_reads.add(s)
                self.sums[s.dest] = {s.slot: 1}
            elif isinstance(s, ir.Op) and s.name in _MIRRORED:
                self.comparisons[s.dest] = s
            elif isinstance(s, ir.Op) and (total := self.sum_of(s)) and len(total) <= _MAX_TERMS:
                self.sums[s.dest] = total
            elif isinstance(s, ir.Write):
                written.add(s.slot)
                step = _plus(self.sums.get(s.value, {}), {s.slot: 1}, -1)
                if self.writes[s.slot] == 1 and not _has_slots(step):
                    self.steps[s.slot] = step

    def is_invariant(self, s: ir.Statement) -> bool:
        if isinstance(s, ir.Read):
            return not self.writes[s.slot]
        return (
            isinstance(s, ir.Op)
            and s.name not in ("quot", "rem")
            and self.varying.isdisjoint(s.args)
        )

    def value(self, operand: ir.Operand) -> _Sum | None:
        if not _is_word(operand.type):
            return None
        if isinstance(operand, ir.Const):
            return {None: int(ir.from_bits(signed(operand.type), operand.bits).value)}
        return self.sums.get(operand) if operand in self.varying else {operand: 1}

    def sum_of(self, s: ir.Op) -> _Sum | None:
        parts = [part for part in map(self.value, s.args) if part is not None]
        if len(parts) < len(s.args) or not _is_word(s.dest.type):
            return None
        if s.name == "cast" and s.dest.type.size == s.args[0].type.size:
            return parts[0]
        if s.name in ("add", "sub"):
            return _plus(parts[0], parts[1], 1 if s.name == "add" else -1)
        return None

    def test(self, condition: ir.Operand) -> _Test | None:
        s = self.comparisons.get(condition)
        if s is None:
            return None
        name, type, (value, limit) = s.name, s.args[0].type, map(self.value, s.args)
        if value is None or limit is None:
            return None
        if name == "eq":
            value, limit = _plus(value, limit, -1), {}
        elif _has_slots(limit):
            name, value, limit = _MIRRORED[name], limit, value
        step: _Sum = {}
        for key, times in value.items():
            if isinstance(key, ir.Slot):
                step = _plus(step, self.steps.get(key, {key: 1}), times)
        if set(step) != {None} or abs(step[None]) >= 1 << 30 or _has_slots(limit):
            return None
        by = step[None]
        suits = (
            abs(by).bit_count() == 1
            if name == "eq"
            else type.size == 4 and (by > 0) == (name[0] == "g")
        )
        return _Test(name, value, limit, by, type) if suits else None

    def trip_count(
        self, test: _Test, may_fault: bool
    ) -> tuple[ir.Operand, bool, ir.Operand | None]:
        """The loop's largest trip count, whether its test then adds nothing, and what to check."""
        b, stride, rises = self.b, abs(test.step), test.step > 0
        if test.name == "eq":
            gap = self.emit(_plus({}, test.value, -1 if rises else 1), signed(test.type))
            more = b.op("shr", b.cast(gap, unsigned(test.type)), stride.bit_length() - 1)
            more = b.op("min", more, _ENDLESS - 2) if test.type.size == 8 else more
            misses, is_exact = b.op("and", gap, stride - 1), True
        else:
            first = b.cast(self.emit(test.value, test.type), ir.I64)
            limit = b.cast(self.emit(test.limit, test.type), ir.I64)
            # The farthest value at which the test can first hold. Past the type's end, it wraps.
            reach = stride - (test.name in ("le", "ge"))
            farthest = b.op("add" if rises else "sub", limit, reach)
            order = 1 if rises else -1
            more = b.op("quot", b.op("max", b.op("sub", *(farthest, first)[::order]), 0), stride)
            end = test.type.max if rises else test.type.min
            if may_fault and reach:
                last = b.op("add", first, b.op("mul", more, test.step))
                return b.op("add", more, 1), True, b.op("le" if rises else "ge", last, end)
            misses, is_exact = b.op("max", b.op("sub", *(farthest, end)[::order]), 0), not reach
        # Arithmetic rather than a select, since a launch's sizes then give the exact count.
        endless = b.op("mul", b.cast(b.op("min", misses, 1), ir.I64), _ENDLESS)
        return b.op("add", b.op("add", b.cast(more, ir.I64), 1), endless), is_exact, None

    def emit(self, total: _Sum, type: ir.Scalar) -> ir.Operand:
        """The sum's value in the first iteration."""
        b = self.b
        result: ir.Operand = ir.const(type, total.get(None, 0))
        for key, times in total.items():
            if key is not None:
                term = b.cast(self.firsts[key] if isinstance(key, ir.Slot) else key, type)
                result = b.op("add", result, term if times == 1 else b.op("mul", term, times))
        return result


def _plus(a: _Sum, b: _Sum, times: int) -> _Sum:
    total = {key: a.get(key, 0) + times * b.get(key, 0) for key in a | b}
    return {key: factor for key, factor in total.items() if factor}


def _has_slots(total: _Sum) -> bool:
    return any(isinstance(key, ir.Slot) for key in total)


def _is_word(type: ir.Scalar) -> bool:
    return type.is_int and not type.is_narrow

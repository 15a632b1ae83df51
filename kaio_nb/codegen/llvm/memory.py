"""Loads and stores, each in the cheapest form that its address allows, and their checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial, reduce

from kaio_nb import ir
from kaio_nb.codegen.llvm import affine, transfers
from kaio_nb.codegen.llvm.addresses import Address, Addresses
from kaio_nb.codegen.llvm.atomics import Atomics
from kaio_nb.codegen.llvm.reports import Reports
from kaio_nb.codegen.llvm.values import LLVM_TYPES, Affine, Value, Vector, number, uniform

Accessing = ir.Load | ir.Store | ir.Atomic

_LINE_BYTES = 64


class VectorMemory:
    def __init__(
        self, addresses: Addresses, atomics: Atomics, reports: Reports, prefetch_bytes: int
    ) -> None:
        self.addresses = addresses
        self.atomics = atomics
        self.reports = reports
        self.op = addresses.op
        self.lanes = addresses.lanes
        self.code = addresses.code
        self.machine = addresses.lanes.machine
        self.prefetch_bytes = prefetch_bytes

    def access(self, s: Accessing, values: Sequence[Value]) -> Value | None:
        """`values` are those of the statement's operands."""
        split = 1 + 3 * len(s.access.axes)
        place, data = values[:split], list(values[split:])
        if s.access.type is ir.BOOL:
            data = [self.op.cast(value, ir.U8) for value in data]

        def unchecked() -> Value | None:
            return self._vectorised(s, self.addresses.of(s.access, place), data)

        def in_general(usual: Callable[[], Value | None]) -> Value | None:
            if fine := self._tests(s, place):
                condition = affine.all_of(self.lanes, fine)
                return self.lanes.either(
                    condition, usual, lambda: self._with_faults(s, place, data)
                )
            return usual()

        conditions, usual = affine.as_usual(place)
        if not conditions or isinstance(s, ir.Atomic) or s.volatile:
            result = in_general(unchecked)
        else:
            result = self.lanes.either(
                affine.all_of(self.lanes, [*conditions, *self._tests(s, usual)]),
                lambda: self._as_vector(self._plain(s, self.addresses.of(s.access, usual), data)),
                lambda: in_general(
                    lambda: self._scattered(s, self.addresses.of(s.access, place), data)
                ),
            )
            if isinstance(result, Vector) and all(value.is_uniform for value in usual):
                result.guess = 0
        return result and self.op.cast(result, s.access.type)

    def _as_vector(self, value: Value | None) -> Value | None:
        return value and Vector(value.type, self.lanes.vector(value))

    def _tests(self, s: Accessing, place: Sequence[Value]) -> list[str]:
        """Scalars that all hold only if every active lane may make the access."""
        tests = []
        with self.code.checking():
            if s.access.checked:
                tests.append(self.lanes.all_true(self._in_bounds(s.access, place)))
            if self._silences(s):
                tests.append(self.reports.none_faulted())
        return tests

    def _silences(self, s: Accessing) -> bool:
        """Whether lanes that have faulted could write here what other threads can read."""
        return (
            not isinstance(s, ir.Load)
            and s.access.buffer.space != "local"
            and s in self.reports.after_faults
        )

    def _in_bounds(self, access: ir.Access, place: Sequence[Value]) -> Value:
        tests = []
        for axis, index, extent in zip(access.axes, place[1::3], place[2::3], strict=True):
            if axis.checked:
                type = ir.integer(index.type.size, signed=False)
                tests.append(self.op("lt", self.op.cast(index, type), self.op.cast(extent, type)))
        return reduce(lambda a, b: self.op("and", a, b), tests)

    def _with_faults(self, s: Accessing, place: Sequence[Value], data: list[Value]) -> Value | None:
        """Go lane by lane. One that is out of bounds gets zero."""
        code, lanes = self.code, self.lanes
        with code.checking():
            self._clear_results(s)
            with ExitStack() as inside:
                bits = lanes.bits(lanes.mask)
                if self._silences(s):
                    bits = self.reports.healthy()
                    inside.enter_context(code.when(code.value(f"icmp ne i32 {bits}, 0")))
                lane, own = inside.enter_context(lanes.each(bits, [*place, *data]))
                place, data = own[: len(place)], own[len(place) :]

                def alone() -> None:
                    self._alone(s, self.addresses.of(s.access, place, lane).pointer, lane, data)

                if s.access.checked:
                    lanes.either(
                        lanes.scalar(self._in_bounds(s.access, place)),
                        alone,
                        lambda: self.reports.fault(s, lane, [*place[1::3], *place[2::3]]),
                    )
                else:
                    alone()
            return self._results(s)

    def _vectorised(self, s: Accessing, address: Address, data: list[Value]) -> Value | None:
        if isinstance(s, ir.Atomic):
            if result := self.atomics.combine(s, address, data):
                return result
        elif not s.volatile:
            return self._plain(s, address, data)
        return self._lane_by_lane(s, address, data)

    def _plain(self, s: ir.Load | ir.Store, address: Address, data: list[Value]) -> Value | None:
        type, offsets = _stored(s), address.offsets
        step, scattered = offsets.guess, partial(self._scattered, s, address, data)
        in_arena = s.access.buffer.space in ("shared", "local")
        if step not in (0, type.size):
            if self.lanes.mask is not None:
                return scattered()
            if isinstance(offsets, Affine):
                return self._strided(type, address.pointer, offsets.step, data, in_arena)
            by_loads = offsets.type is ir.I32 and self.lanes.width > 1 and not (data or in_arena)
            if by_loads and self.machine.gathers_slowly(type.size):
                return transfers.gather_by_loads(self.lanes, type, address.pointer, offsets)
            return scattered()
        if step and self.lanes.mask and not in_arena and not self.machine.masks(type.size):
            return scattered()
        if isinstance(offsets, Affine):
            return self._regular(type, address.pointer, step, data, in_arena)
        op, lanes = self.op, self.lanes
        starts = op("sub", offsets, Affine(offsets.type, "", 0, step)) if step else offsets
        start = lanes.first(starts)

        def as_guessed() -> Value | None:
            pointer = self.code.offset(address.pointer, lanes.scalar(op.cast(start, ir.I64)))
            return self._as_vector(self._regular(type, pointer, step, data, in_arena))

        result = lanes.either(lanes.all_true(op("eq", starts, start)), as_guessed, scattered)
        if isinstance(result, Vector) and not step:
            result.guess = 0
        return result

    def _regular(
        self, type: ir.Scalar, pointer: str, step: int, data: list[Value], in_arena: bool
    ) -> Value | None:
        """The lanes share one element, or theirs lie side by side."""
        code, lanes, mask = self.code, self.lanes, self.lanes.mask
        where = f"ptr {pointer}, align 1"
        if not step:
            if not data:
                return uniform(type, code.value(f"load {LLVM_TYPES[type]}, {where}"))
            code.do(f"store {LLVM_TYPES[type]} {lanes.scalar(lanes.first(data[0]))}, {where}")
            return None
        t = lanes.types[type]
        if mask is None and not in_arena:
            self._prefetch(pointer, step)
        if mask is None or in_arena:
            # Only this worker uses its arena, so lanes that are off may be read and written back.
            if not data:
                return Vector(type, code.value(f"load {t}, {where}"))
            new = lanes.vector(data[0])
            if mask is not None:
                new = lanes.blend(type, mask, new, code.value(f"load {t}, {where}"))
            code.do(f"store {t} {new}, {where}")
            return None
        if not data:
            return Vector(
                type, code.value(transfers.masked(self.lanes, "load", type, ("ptr", pointer), mask))
            )
        code.do(transfers.masked(self.lanes, "store", type, ("ptr", pointer), mask, data[0]))
        return None

    def _strided(
        self, type: ir.Scalar, pointer: str, step: int, data: list[Value], in_arena: bool
    ) -> Value | None:
        if not in_arena and 0 < step <= transfers.MAX_SHUFFLED * type.size:
            self._prefetch(pointer, step)
        if not data:
            return transfers.load_strided(self.lanes, type, pointer, step)
        transfers.store_strided(self.lanes, pointer, step, data[0])
        return None

    def _prefetch(self, pointer: str, step: int) -> None:
        """A tile or a grid-stride loop takes a short piece from each of more rows than the
        processor follows by itself. Later groups and blocks will want what lies just ahead."""
        code = self.code
        if not code.is_first(f"prefetch {pointer}"):
            return
        read, second_level, data = ("i32", "0"), ("i32", "2"), ("i32", "1")
        for line in range(0, step * self.lanes.width, _LINE_BYTES):
            ahead = ("ptr", code.offset(pointer, self.prefetch_bytes + line))
            code.do(code.intrinsic("llvm.prefetch.p0", "void", ahead, read, second_level, data))

    def _gather(self, type: ir.Scalar, address: Address) -> Value:
        lanes, mask, offsets = self.lanes, self.lanes.mask, _compact(address.offsets)
        if mask is not None and not self.machine.gathers(type.size):
            # Reading an active lane's element again is cheaper than a branch for each lane.
            offsets = self.op("select", Vector(ir.BOOL, mask), offsets, lanes.first(offsets))
            mask = None
        return transfers.gather(lanes, type, address.pointer, offsets, mask)

    def _scattered(self, s: Accessing, address: Address, data: list[Value]) -> Value | None:
        type = _stored(s)
        if not data:
            return self._gather(type, address)
        if not self.machine.scatters(type.size):
            return self._lane_by_lane(s, address, data)
        transfers.scatter(self.lanes, address.pointer, _compact(address.offsets), data[0])
        return None

    def _lane_by_lane(self, s: Accessing, address: Address, data: list[Value]) -> Value | None:
        lanes = self.lanes
        self._clear_results(s)

        def one(lane: str, own: list[Value]) -> None:
            pointer = self.code.offset(address.pointer, lanes.scalar(self.op.cast(own[0], ir.I64)))
            self._alone(s, pointer, lane, own[1:])

        values = [address.offsets, *data]
        if lanes.mask is None and (isinstance(s, ir.Store) or self.atomics.is_plain(s)):
            lanes.each_unrolled(values, one)
        else:
            with lanes.each(lanes.bits(lanes.mask), values) as (lane, own):
                one(lane, own)
        return self._results(s)

    def _alone(self, s: Accessing, pointer: str, lane: str, data: Sequence[Value]) -> None:
        """One lane's access. Its result goes to that lane of the first scratch vector."""
        code, lanes, type = self.code, self.lanes, _stored(s)
        t = LLVM_TYPES[type]
        if isinstance(s, ir.Atomic):
            result = lanes.scalar(self.atomics.update(s, pointer, data))
        elif isinstance(s, ir.Load):
            result = code.value(f"load {'volatile ' * s.volatile}{t}, ptr {pointer}, align 1")
        else:
            value = lanes.scalar(data[0])
            code.do(f"store {'volatile ' * s.volatile}{t} {value}, ptr {pointer}, align 1")
            return
        if self._has_result(s):
            code.do(f"store {t} {result}, ptr {lanes.element(lanes.scratch(0), type, lane)}")

    def _has_result(self, s: Accessing) -> bool:
        return isinstance(s, ir.Load) or (isinstance(s, ir.Atomic) and self.atomics.is_read(s))

    def _clear_results(self, s: Accessing) -> None:
        if self._has_result(s):
            t = self.lanes.types[_stored(s)]
            self.code.do(f"store {t} zeroinitializer, ptr {self.lanes.scratch(0)}, align 64")

    def _results(self, s: Accessing) -> Value | None:
        type = _stored(s)
        if not self._has_result(s):
            return None if isinstance(s, ir.Store) else number(type, 0)
        t = self.lanes.types[type]
        return Vector(type, self.code.value(f"load {t}, ptr {self.lanes.scratch(0)}, align 64"))


def _stored(s: Accessing) -> ir.Scalar:
    return ir.U8 if s.access.type is ir.BOOL else s.access.type


def _compact(offsets: Value) -> Value:
    """Narrow offsets make for half as many gathers."""
    if isinstance(offsets, Affine) and not offsets.is_uniform and abs(offsets.step) < 1 << 25:
        return Affine(ir.I32, "", 0, offsets.step)
    return offsets

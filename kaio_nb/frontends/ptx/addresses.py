"""Gives each access its buffer and a checked index, branching where it may have several."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise

from kaio_nb import ir
from kaio_nb.frontends.ptx import heap
from kaio_nb.frontends.ptx.allocations import find_allocation, locate
from kaio_nb.frontends.ptx.context import Unreadable
from kaio_nb.frontends.ptx.facts import Facts
from kaio_nb.frontends.ptx.indices import Indices
from kaio_nb.frontends.ptx.instructions.memory import pack, unpack
from kaio_nb.frontends.ptx.machine import Machine
from kaio_nb.frontends.ptx.regions import MemoryRegion, Regions, is_unresolved

_Touch = ir.Load | ir.Store | ir.Atomic
_WIDEST = 16  # bytes in a vector
_ANY_SIGN = frozenset(f"atomic_{name}" for name in ("add", "and", "or", "xor", "exch", "cas"))


class Untraceable(Unreadable):
    """An address derives from no array. `roots` are the values that it is computed from."""

    def __init__(self, s: _Touch, roots: set[ir.Operand]) -> None:
        super().__init__("this access: its address comes from no argument or variable", s.span)
        self.roots = roots


def resolve(m: Machine, body: ir.Body, facts: Facts, params: list[ir.Temp]) -> ir.Body:
    return _Resolver(m, facts).kernel(body, params)


def written_regions(facts: Facts) -> set[MemoryRegion]:
    return {
        region
        for s in facts.statements
        if isinstance(s, (ir.Store, ir.Atomic)) and is_unresolved(s.access)
        for region in facts.candidates(s.access)
    }


class _Resolver:
    def __init__(self, m: Machine, facts: Facts) -> None:
        self.m = m
        self.facts = facts
        self.targets: dict[ir.Statement, list[tuple[MemoryRegion, int]]] = {}
        self.types: defaultdict[MemoryRegion, Counter[ir.Scalar]] = defaultdict(Counter)
        self.buffers: dict[MemoryRegion, ir.Buffer] = {}
        self.bounds: dict[MemoryRegion, tuple[ir.Operand, ir.Operand]] = {}
        self.ops: dict[ir.Operand, ir.Op] = {
            s.dest: s for s in facts.statements if isinstance(s, ir.Op)
        }
        self.loaded = {s.dest for s in facts.statements if isinstance(s, ir.Load)}
        wanted = []
        for s in facts.statements:
            if isinstance(s, _Touch) and is_unresolved(s.access):
                self.targets[s] = self.find_targets(s, m.regions)
                for region, _ in self.targets[s]:
                    self.types[region][s.access.type] += 1
                    wanted.append((s.access.offset, _element_size(s, region)))
        self.indices = Indices(m, facts, m.regions, wanted)

    def find_targets(self, s: _Touch, regions: Regions) -> list[tuple[MemoryRegion, int]]:
        """Each region that the access may touch, with the address of its first byte."""
        access = s.access
        if self.facts.of(access.offset).regions or self.facts.candidates(access):
            return [(r, r.base) for r in self.facts.candidates(access) if _allows(r, s)]
        # Shared memory starts at address 0, which hand-written PTX may rely on.
        shared = [r for r in regions.by_pointer.values() if r.space == "shared"]
        if access.buffer.name == "shared" and len(shared) == 1:
            return [(shared[0], 0)]
        # Unoptimised, any group's sync() has a case for a grid, whose barrier this kernel lacks.
        is_dead = self.m.context.marks is not None and (isinstance(s, ir.Atomic) or s.volatile)
        if not is_dead and (roots := self.roots(access.offset)):
            raise Untraceable(s, roots)
        return []

    def roots(self, address: ir.Operand) -> set[ir.Operand]:
        """The 64-bit parameters and loaded values behind an address."""
        sources: defaultdict[object, list[object]] = defaultdict(list)
        for s in self.facts.statements:
            if isinstance(s, ir.Op):
                sources[s.dest] += s.args if s.name != "mul" else ()
            elif isinstance(s, ir.Read):
                sources[s.dest].append(s.slot)
                sources[s.slot] += ()
            elif isinstance(s, ir.Write):
                sources[s.slot].append(s.value)
        seen: set[object] = set()
        pending: list[object] = [address]
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                pending += sources.get(value, ())
        return {v for v in seen if isinstance(v, ir.Temp) and v not in sources and v.type.size == 8}

    def kernel(self, body: ir.Body, params: list[ir.Temp]) -> ir.Body:
        with self.m.nested() as result:
            for param in params:
                self.indices.define(param)
            for region in self.types:
                self.m.span = region.span
                self.buffers[region] = _buffer(region, self.types[region])
                self.bounds[region] = self.find_bounds(region)
            self.copy(body)
        return tuple(result)

    def copy(self, body: ir.Body) -> None:
        m = self.m
        for s in body:
            m.span = s.span
            if isinstance(s, _Touch) and s in self.targets:
                self.access(s)
            else:
                m.emit(ir.map_bodies(s, self.copied))
            self.indices.follow(s)

    def copied(self, body: ir.Body) -> ir.Body:
        with self.m.nested() as result:
            self.copy(body)
        return tuple(result)

    def find_bounds(self, region: MemoryRegion) -> tuple[ir.Operand, ir.Operand]:
        """The lowest valid offset and the number of offsets, in an array's elements or in bytes."""
        m, array = self.m, region.array
        low: ir.Operand = ir.const(ir.I64, 0)
        if array is None:
            return low, m.op("shared_bytes") if region.size is None else ir.const(
                ir.I32, region.size
            )
        if array.strides == (ir.const(ir.I64, 1),):
            return low, array.shape[0]
        count: ir.Operand = ir.const(ir.I64, 1)
        filled: ir.Operand = count
        for length, stride in zip(array.shape, array.strides, strict=True):
            reach = m.op("mul", m.op("sub", length, 1), stride)
            low, count = (
                m.op("add", low, m.op("min", reach, 0)),
                m.op("add", count, m.op("abs", reach)),
            )
            filled = m.op("min", filled, length)
        return low, m.op("mul", count, filled)

    def access(self, s: _Touch) -> None:
        m, targets = self.m, self.targets[s]
        value: ir.Operand | None = ir.const(s.access.type, 0)
        if not targets:
            m.emit(ir.Check("out-of-bounds", ir.FALSE, (self.refusal(s),), s.span))
        elif len(targets) == 1 and (
            targets[0][0].extents or not self.facts.of(s.access.offset).foreign
        ):
            value = self.touch(s, *targets[0], self.is_in_vector(s, targets[0][0]))
        else:
            value = self.touch_one_of(s, targets)
        if not isinstance(s, ir.Store) and value is not None:
            m.emit(ir.Op(s.dest, "bitcast", (value,), s.span))

    def refusal(self, s: _Touch) -> str:
        regions = sorted(self.facts.of(s.access.offset).regions, key=lambda r: r.base)
        if not regions:
            return "this address points into no array"
        name, space = regions[0].name, regions[0].space
        if not regions[0].base:
            return f"{name} is a null pointer: it was given None"
        if not self.facts.candidates(s.access):
            return f"this is an access to {s.access.buffer.name} memory, but {name} is in {space}"
        what = "written" if isinstance(s, ir.Store) else "updated atomically"
        return f"{name} is in {space} memory, which cannot be {what}"

    def touch_one_of(self, s: _Touch, targets: list[tuple[MemoryRegion, int]]) -> ir.Operand:
        m, result = self.m, ir.Slot(s.access.type)
        address = m.resize(s.access.offset, ir.I64)
        if any(region.address for region, _ in targets):
            targets = sorted(targets, key=lambda target: bool(target[0].extents))
            spans = [(region.pointer, self.nbytes(region)) for region, _ in targets]
            number = find_allocation(m, address, self.pointer_behind(address), spans)
            below = [m.op("le", number, n) for n in range(len(targets) - 1)]
        else:  # an address that is out of bounds counts as belonging to the nearest region
            below = [m.op("lt", address, (a + b) // 2) for (_, a), (_, b) in pairwise(targets)]
        arms = []
        for target in targets:
            with m.nested() as arm:
                if (value := self.touch(s, *target)) is not None:
                    m.write(result, value)
            arms.append(tuple(arm))

        def choice(first: int, end: int) -> ir.Body:
            middle = (first + end) // 2
            if middle == first:
                return arms[first]
            return (ir.If(below[middle - 1], choice(first, middle), choice(middle, end), s.span),)

        for statement in choice(0, len(arms)):
            m.emit(statement)
        return m.read(result)

    def nbytes(self, region: MemoryRegion) -> ir.Operand:
        if region.is_heap:
            return ir.const(ir.I64, heap.SPAN)
        if region.extents:  # it starts at address 0, and takes all that no other region does
            return ir.const(ir.I64, ir.I64.max)
        unit = self.buffers[region].dtype.size if region.array else 1
        return self.rescale(self.bounds[region][1], unit, 1)

    def pointer_behind(self, address: ir.Operand) -> ir.Operand:
        """The loaded pointer that `address` is a plain offset from, or else `address` itself."""
        value = address
        while (s := self.ops.get(value)) and s.name in ("add", "cast"):
            facts = [(arg, self.facts.of(arg)) for arg in s.args]
            pointers = [arg for arg, fact in facts if fact.foreign or fact.regions]
            if len(pointers) != 1 or pointers[0].type.size != 8:
                break
            value = pointers[0]
        return self.m.retype(value, ir.I64) if value in self.loaded else address

    def is_in_vector(self, s: _Touch, region: MemoryRegion) -> bool:
        """Whether it is of several elements of an array, or of one of a vector's."""
        if isinstance(s, ir.Atomic) or s.volatile or region.address or region.array is None:
            return False
        if region.is_heap:
            return False
        size, lanes = region.array.buffer.dtype.size, (s.access.part or (0, 1))[1]
        is_dense = region.array.strides == (ir.const(ir.I64, 1),)
        is_wide = size <= s.access.type.size and size < lanes * s.access.type.size <= _WIDEST
        return is_dense and is_wide and region.array.buffer.dtype is not ir.BOOL

    def in_vector(self, s: _Touch, accesses: list[ir.Access]) -> list[ir.Access]:
        """As parts, which have no checks of their own: the first has one for them all."""
        m, (position, lanes) = self.m, s.access.part or (0, 1)
        first, count = position * len(accesses), lanes * len(accesses)
        if not first:
            (axis,), name = accesses[0].axes, accesses[0].name
            last = m.op("add", axis.index, count - 1)
            inside = m.op("and", m.op("ge", axis.index, 0), m.op("lt", last, axis.extent))
            inside = m.op("and", inside, m.op("lt", axis.index, axis.extent))  # `last` may wrap
            ends = ir.Field(axis.index), ":", ir.Field(m.op("add", last, 1))
            shape = f"] is out of bounds: {name} has shape (", ir.Field(axis.extent), ",)"
            hint = "all of a vector must be inside; take the last few elements one at a time"
            m.emit(ir.Check("out-of-bounds", inside, (f"{name}[", *ends, *shape), s.span, hint))
        return [
            replace(a, axes=(replace(a.axes[0], checked=False),), part=(k, count))
            for k, a in enumerate(accesses, first)
        ]

    def touch(
        self, s: _Touch, region: MemoryRegion, origin: int, is_in_vector: bool = False
    ) -> ir.Operand | None:
        """Emit the access to one region, and give its value in a type of the access's size."""
        m, size, buffer = self.m, _element_size(s, region), self.buffers[region]
        if not (is_in_vector and s.access.part and s.access.part[0]):
            self.check_alignment(s, region, origin)
        if m.heap and region.is_heap:
            m.heap.check(s.access.offset, s.access.type.size)
        if region.extents:
            byte = locate(m, s.access.offset, s.access.type.size, region.extents)
            index: ir.Operand = m.op("shr", byte, size.bit_length() - 1)
        elif region.address or region.is_heap:
            index = m.op("shr", self.offset(s, region, origin), size.bit_length() - 1)
        else:
            index = self.indices.index(s.access.offset, size, origin)
        count = s.access.type.size // size
        type = s.access.type if count == 1 else ir.integer(size, False)
        if buffer.dtype.size == size and _can_take(s, buffer.dtype):
            type = buffer.dtype
        accesses = [self.element(region, m.displace(index, k), type) for k in range(count)]
        accesses = self.in_vector(s, accesses) if is_in_vector else accesses
        if isinstance(s, ir.Atomic):
            return m.atomic(
                s.name, accesses[0], *(m.retype(a, type) for a in s.args), scope=s.scope
            )
        if isinstance(s, ir.Load):
            return pack(m, [m.load(access, s.volatile, s.scope) for access in accesses])
        for access, part in zip(accesses, unpack(m, s.value, type), strict=True):
            m.store(access, part, s.volatile, s.scope)
        return None

    def offset(self, s: _Touch, region: MemoryRegion, origin: int) -> ir.Operand:
        """In bytes from the start of the region."""
        m, address = self.m, s.access.offset
        if m.heap and region.is_heap:
            return m.heap.byte(address)
        if region.address:
            return m.op("sub", m.resize(address, ir.I64), region.pointer)
        return m.op("sub", address, ir.from_bits(address.type, origin))

    def check_alignment(self, s: _Touch, region: MemoryRegion, origin: int) -> None:
        m, address, alignment = self.m, s.access.offset, s.access.unit
        if 1 << self.facts.of(address).zeros >= alignment and not region.address:
            return
        byte = ir.Field(self.offset(s, region, origin))
        aligned = m.op("eq", m.op("and", byte.value, alignment - 1), 0)
        text = (
            f"an access of {alignment} bytes at byte ",
            byte,
            f" of {region.name} is misaligned",
        )
        hint = f"its address must be a multiple of {alignment}"
        m.emit(ir.Check("misaligned", aligned, text, s.span, hint))

    def element(self, region: MemoryRegion, index: ir.Operand, type: ir.Scalar) -> ir.Access:
        m, buffer, (low, count) = self.m, self.buffers[region], self.bounds[region]
        unit = buffer.dtype.size if region.array else 1
        low, count = (self.rescale(value, unit, type.size) for value in (low, count))
        if region.array:
            index = m.cast(index, ir.I64)
        if not isinstance(low, ir.Const):
            index = m.op("sub", index, low)
        axis = ir.Axis(index, m.cast(count, index.type), ir.const(index.type, 1))
        name = region.name if type.size == buffer.dtype.size else f"(({type}*){region.name})"
        return ir.Access(buffer, type, type.size, m.cast(low, index.type), (axis,), name)

    def rescale(self, count: ir.Operand, unit: int, size: int) -> ir.Operand:
        """A number of `unit`s as a number of `size`s, rounded toward zero."""
        if isinstance(count, ir.Const):
            return ir.const(count.type, int(count.value) * unit // size)
        if unit >= size:
            return self.m.op("mul", count, unit // size) if unit > size else count
        return self.m.op("quot", count, size // unit)


def _allows(region: MemoryRegion, s: _Touch) -> bool:
    if isinstance(s, ir.Load) or not region.base:
        return bool(region.base)
    return region.declared.data is None and not (
        isinstance(s, ir.Atomic) and region.space == "local"
    )


def _element_size(s: _Touch, region: MemoryRegion) -> int:
    """A load or store that is wider than an argument's elements is split into those, unless other
    threads may be watching, which must never see a part of it."""
    if region.array is None or isinstance(s, ir.Atomic) or s.volatile:
        return s.access.type.size
    return min(s.access.type.size, region.array.buffer.dtype.size)


def _can_take(s: _Touch, type: ir.Scalar) -> bool:
    """Whether the access means the same if it is made in `type`."""
    if isinstance(s, ir.Atomic):
        return s.name in _ANY_SIGN and type.is_int and s.access.type.is_int
    return type is not ir.BOOL


def _buffer(region: MemoryRegion, types: Counter[ir.Scalar]) -> ir.Buffer:
    if region.array:
        return region.array.buffer
    declared, size = region.declared, region.size
    dtype = declared.dtype or max(types, key=lambda t: (types[t], t.size, t.is_float))
    if region.space != "shared":  # whose alignment does not follow from its dtype
        dtype = max((dtype, *types), key=lambda t: t.size)
    shape: tuple[int, ...] | None = None if size is None else (max(-(-size // dtype.size), 1),)
    if declared.shape and math.prod(declared.shape) * dtype.size == size:
        shape = declared.shape
    space: ir.Space = "shared" if region.space == "shared" else "local"
    buffer = ir.Buffer(region.name, space, dtype, shape, span=region.span)
    buffer = replace(buffer, internal=declared.internal, source_type=declared.source_type)
    if declared.data is None:
        return buffer
    return replace(buffer, space="const", data=declared.data.ljust(buffer.nbytes, b"\0"))

"""Gives each buffer a variable of one element type, and rewrites accesses to whole elements."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kaio_nb import ir
from kaio_nb.passes.lowering.shader.form import Adapter, StorageBinding, Uniforms, reinterpret
from kaio_nb.passes.lowering.shader.numbers import Numbers, unsigned
from kaio_nb.passes.rewriting import element, i32

Accessor = ir.Load | ir.Store | ir.Atomic
_BITWISE = ("atomic_and", "atomic_or", "atomic_xor", "atomic_exch", "atomic_cas")


@dataclass(frozen=True)
class _Variable:
    """In a `plain` variable every access is of one element, and offsets count elements."""

    buffer: ir.Buffer
    plain: bool
    atomic: bool


@dataclass(frozen=True)
class Place:
    """An element, and the bit at which a narrower value starts in it."""

    variable: _Variable
    index: ir.Operand
    shift: ir.Operand | None
    type: ir.Scalar


class ShaderMemory:
    def __init__(
        self, function: ir.Function, shared_bytes: int, numbers: Numbers, uniforms: Uniforms
    ) -> None:
        self.b, self.numbers, self.uniforms = numbers.b, numbers, uniforms
        self.layout = function.layout()
        self.bindings: list[StorageBinding] = []
        self.atomic: set[ir.Buffer] = set()
        self._variables: dict[ir.Buffer, _Variable] = {}

        # Overlapping arrays must share a binding, and those past the limit share the last.
        arrays = (b for b in ir.buffers(function.body) if b.space == "global")
        groups = list(dict.fromkeys(buffer.group for buffer in arrays))
        last = numbers.adapter.bindings - 2 - numbers.adapter.llvmpipe
        users: defaultdict[object, list[Accessor]] = defaultdict(list)
        for s in ir.accesses(function.body):
            buffer = s.access.buffer
            key = min(groups.index(buffer.group), last) if buffer.space == "global" else buffer
            users[key].append(s)
        for accesses in users.values():
            self._declare(accesses, shared_bytes, numbers.adapter)

    def _declare(self, accesses: list[Accessor], shared_bytes: int, adapter: Adapter) -> None:
        buffers = list(dict.fromkeys(s.access.buffer for s in accesses))
        first, written = buffers[0], any(not isinstance(s, ir.Load) for s in accesses)
        type, atomic = _element_type(accesses, adapter)
        sizes = {n for s in accesses for n in (s.access.unit, s.access.type.size)}
        sizes |= {buffer.dtype.size for buffer in buffers}
        nbytes = shared_bytes if first.shape is None else max(first.nbytes, len(first.data))
        length = max(1, -(-nbytes // type.size))
        buffer = replace(
            first,
            name="_".join(b.name for b in buffers[:3]),
            dtype=type,
            shape=None if first.space == "global" else (length,),
            data=first.data.ljust(length * type.size, b"\0") if first.space == "const" else b"",
        )
        self._variables |= dict.fromkeys(buffers, _Variable(buffer, sizes == {type.size}, atomic))
        if atomic:
            self.atomic.add(buffer)
        if first.space == "global":
            groups = tuple(dict.fromkeys(b.group for b in buffers))
            self.bindings.append(StorageBinding(buffer, groups, written))

    def locate(self, access: ir.Access) -> Place:
        b, variable = self.b, self._variables[access.buffer]
        size = variable.buffer.dtype.size
        terms = [self._times(axis.index, axis.stride) for axis in access.axes]
        at = self._sum([b.cast(access.offset, ir.I32), *terms])
        at = self._times(at, i32(1 if variable.plain else access.unit))
        if access.buffer.space == "global":
            name, item = f"{access.buffer.name}_start", self.layout.index(access.buffer)
            start = self.uniforms.get("start", ir.I32, name, item, size if variable.plain else 1)
            at = self._sum([start, at])
        if variable.plain:
            return Place(variable, at, None, access.type)
        shift = None
        if access.type.size < size:
            shift = b.cast(b.op("mul", b.op("and", at, size - 1), 8), variable.buffer.dtype)
        return Place(variable, b.op("shr", at, size.bit_length() - 1), shift, access.type)

    def _times(self, x: ir.Operand, y: ir.Operand) -> ir.Operand:
        x, y = self.b.cast(x, ir.I32), self.b.cast(y, ir.I32)
        if isinstance(x, ir.Const) and isinstance(y, ir.Const):
            return i32(int(x.value * y.value))
        return x if y == i32(1) else self.b.op("mul", x, y)

    def _sum(self, terms: Sequence[ir.Operand]) -> ir.Operand:
        constant = i32(sum(int(term.value) for term in terms if isinstance(term, ir.Const)))
        total, *rest = [*(term for term in terms if isinstance(term, ir.Temp)), constant]
        for term in rest:
            total = total if term == i32(0) else self.b.op("add", total, term)
        return total

    def _elements(self, place: Place) -> list[ir.Access]:
        buffer = place.variable.buffer
        if place.type.size <= buffer.dtype.size:
            return [element(buffer, place.index)]
        return [element(buffer, place.index), element(buffer, self.b.op("add", place.index, 1))]

    def _extract(self, place: Place, whole: ir.Operand) -> ir.Operand:
        if place.shift is None:
            return reinterpret(self.b, whole, place.type)
        bits = self.b.cast(self.b.op("shr", whole, place.shift), ir.U32)
        return self.numbers.from_bits(bits, place.type)

    def _insert(self, place: Place, whole: ir.Operand, value: ir.Operand) -> ir.Operand:
        b = self.b
        if place.shift is None:
            return reinterpret(b, value, whole.type)
        mask = b.op("shl", (1 << place.type.bits) - 1, place.shift)
        bits = b.op("shl", b.cast(self.numbers.bits(value, place.type), whole.type), place.shift)
        return b.op("or", b.op("and", whole, b.op("not", mask)), bits)

    def load(self, place: Place, volatile: bool) -> ir.Operand:
        parts = [self.b.load(access, volatile) for access in self._elements(place)]
        if len(parts) == 2:
            return self.numbers.from_words(parts[0], parts[1], place.type)
        return self._extract(place, parts[0])

    def store(self, place: Place, value: ir.Operand) -> None:
        b, accesses = self.b, self._elements(place)
        if len(accesses) == 2:
            for access, word in zip(accesses, self.numbers.words(value), strict=True):
                b.store(access, word)
        elif place.shift is None:
            b.store(accesses[0], reinterpret(b, value, accesses[0].type))
        elif place.variable.atomic:  # other threads may be writing the rest of the element
            self._update(place, lambda _: value)
        else:
            b.store(accesses[0], self._insert(place, b.load(accesses[0]), value))

    def atomic_operation(self, name: str, place: Place, args: list[ir.Operand]) -> ir.Operand:
        b, numbers, (access,), type = self.b, self.numbers, self._elements(place), place.type
        if place.shift is None and (
            type is access.type or name in _BITWISE or (name == "atomic_add" and type.is_int)
        ):
            old = b.atomic(name, access, *(reinterpret(b, arg, access.type) for arg in args))
            return reinterpret(b, old, type)

        def combine(old: ir.Operand) -> ir.Operand:
            if name == "atomic_exch":
                return args[0]
            if name == "atomic_cas":
                expected = b.op("eq", numbers.bits(old, type), numbers.bits(args[0], type))
                return b.op("select", expected, args[1], old)
            wide = ir.F32 if type.is_narrow else type
            operands = [numbers.cast(value, type, wide) for value in (old, args[0])]
            result = numbers.operation(name.removeprefix("atomic_"), operands, wide, wide)
            return numbers.cast(result, wide, type)

        return self._update(place, combine)

    def _update(self, place: Place, change: Callable[[ir.Operand], ir.Operand]) -> ir.Operand:
        """Compare and swap until no other thread has come between. Gives the old value."""
        b, (access,), label = self.b, self._elements(place), ir.Label()
        seen = ir.Slot(access.type)
        b.write(seen, b.load(access, volatile=True))
        with b.nested() as body:
            old = b.read(seen)
            new = self._insert(place, old, change(self._extract(place, old)))
            found = b.atomic("atomic_cas", access, old, new)
            b.write(seen, found)
            with b.when(b.op("eq", found, old)):
                b.emit(ir.Break(label, b.span))
        b.emit(ir.Loop(label, tuple(body), b.span))
        return self._extract(place, b.read(seen))


def _has_odd_floats(access: ir.Access) -> bool:
    """WGSL has no constant for an infinity, a NaN or a subnormal, so such a table holds bits."""
    data, dtype = access.buffer.data, access.type.numpy
    sizes = np.abs(np.frombuffer(data, dtype, len(data) // dtype.itemsize))
    return not np.all((sizes == 0) | ((sizes >= np.finfo(dtype).tiny) & np.isfinite(sizes)))


def _element_type(accesses: list[Accessor], adapter: Adapter) -> tuple[ir.Scalar, bool]:
    """The type of a variable's elements, and whether they are atomics."""
    space, types = accesses[0].access.buffer.space, {s.access.type for s in accesses}
    atomics = [s for s in accesses if isinstance(s, ir.Atomic)]
    shared = space in ("global", "shared")
    atomic = shared and any(isinstance(s, ir.Atomic) or s.volatile for s in accesses)
    type = accesses[0].access.type
    aligned = all(s.access.buffer.dtype.size >= type.size or space != "global" for s in accesses)
    if len(types) == 1 and type.size >= 4 and aligned:
        adds = (
            type is ir.F32
            and adapter.float_atomics
            and space == "global"
            and all(s.name == "atomic_add" for s in atomics)
        )
        as_bits = type.is_float and ((atomic and not adds) or _has_odd_floats(accesses[0].access))
        return (unsigned(type) if as_bits else type), atomic
    type = ir.U64 if any(s.access.type.size == 8 for s in atomics) else ir.U32
    partial = any(isinstance(s, ir.Store) and s.access.type.size < type.size for s in accesses)
    return type, atomic or (shared and partial)

"""What is known of each integer that might be an address: where it points, and its alignment."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from kaio_nb import ir
from kaio_nb.frontends.ptx.regions import MemoryRegion, Regions, is_unresolved

_Touch = ir.Load | ir.Store | ir.Atomic
MAX_ZEROS = 5  # no access needs more alignment than 32 bytes
_ALIGNMENT = 256  # of cudaMalloc, so that the bits below it are the same in every allocation


class Fact(NamedTuple):
    """The value may derive from the base of any of `regions`, and its low `zeros` bits are 0.

    A `wild` value has had a huge constant mixed in. Compilers do that to bits that a later shift
    discards, so such a value is not an index even if a multiple of it is a valid offset.
    A `foreign` one may derive from 64 bits that an array held, and so point into any array.
    """

    regions: frozenset[MemoryRegion] = frozenset()
    zeros: int = 0
    wild: bool = False
    foreign: bool = False

    @property
    def source(self) -> Fact:
        """Only where it may point."""
        return Fact(self.regions, foreign=self.foreign)

    def join(self, other: Fact) -> Fact:
        zeros = min(self.zeros, other.zeros)
        wild, foreign = self.wild or other.wild, self.foreign or other.foreign
        return Fact(self.regions | other.regions, zeros, wild, foreign)


_UNKNOWN = Fact()
_UNSET = Fact(zeros=MAX_ZEROS)
_NOWHERE: frozenset[MemoryRegion] = frozenset()


class Facts:
    """Slots and memory are treated as holding at once all that is ever put in them."""

    def __init__(self, body: ir.Body, regions: Regions) -> None:
        self._bases = {
            pointer: Fact(frozenset({region}), 0 if region.address else MAX_ZEROS)
            for pointer, region in regions.by_pointer.items()
        }
        lasting = [r for r in regions.by_pointer.values() if r.array and r.is_lasting]
        has_arena = any(r.extents for r in lasting)
        self._reachable = frozenset(r for r in lasting if r.extents or r.is_heap or not has_arena)
        self._temps: dict[ir.Operand, Fact] = {}
        self._held: dict[Hashable, Fact] = {}
        self._loads: dict[ir.Operand, ir.Load] = {}  # by each value that is only a copy of one
        self.statements = list(ir.walk(body))
        relevant = [s for s in self.statements if _may_carry_address(s)]
        self._stale = True
        while self._stale:
            self._stale = False
            self._consulted: set[Hashable] = set()
            for statement in relevant:
                self._visit(statement)

    def of(self, value: ir.Operand) -> Fact:
        if isinstance(value, ir.Temp):
            return self._temps.get(value, _UNKNOWN)
        if not value.type.is_int:
            return _UNKNOWN
        zeros = (value.bits & -value.bits).bit_length() - 1 if value.bits else MAX_ZEROS
        top = value.bits >> value.type.bits - 4
        return Fact(_NOWHERE, min(zeros, MAX_ZEROS), 0 < top < 15)

    def held(self, slot: ir.Slot) -> Fact:
        return self._held.get(slot, _UNSET)

    def candidates(self, access: ir.Access) -> list[MemoryRegion]:
        """The regions that an unresolved access may touch, by rising address."""
        space = access.buffer.name
        found = [r for r in self._reach(access.offset) if space in ("generic", r.space)]
        return sorted(found, key=lambda region: region.base)

    def _reach(self, address: ir.Operand) -> frozenset[MemoryRegion]:
        fact = self.of(address)
        return fact.regions | self._reachable if fact.foreign else fact.regions

    @property
    def follows_pointers(self) -> bool:
        """Whether it accesses global memory through a pointer that an array held."""
        return any(
            self.of(s.access.offset).foreign and s.access.buffer.name in ("global", "generic")
            for s in self.accesses
        )

    @property
    def shows_addresses(self) -> bool:
        """Whether a result may depend on where an array is, and not only on a place within it."""
        return any(map(self._shows_address, self.statements))

    def _shows_address(self, s: ir.Statement) -> bool:
        if not isinstance(s, (ir.Op, ir.Atomic, ir.Print)):
            return False
        given = ir.fields(s.text) if isinstance(s, ir.Print) else s.args
        sources = [self.of(value) for value in given if isinstance(value, ir.Temp)]
        arrays = {r for fact in sources for r in fact.regions if r.array and r.is_lasting}
        if not (arrays and isinstance(s, ir.Op)):
            return bool(arrays)
        if s.dest.type is ir.BOOL or (s.name == "sub" and sources[-1].regions):
            return len(arrays) > 1 or any(f.foreign or not f.regions for f in sources)
        mask = s.args[-1]
        is_alignment = s.name == "and" and isinstance(mask, ir.Const) and mask.bits < _ALIGNMENT
        return not (is_alignment or self.of(s.dest).regions)

    def escaping(self) -> set[MemoryRegion]:
        """The regions of global memory whose addresses may be stored in an array."""
        return {
            region
            for s in self.accesses
            if (value := _stored(s)) and any(r.is_lasting for r in self.candidates(s.access))
            for region in self.of(value).regions
            if region.space == "global"
        }

    @property
    def accesses(self) -> list[_Touch]:
        return [s for s in self.statements if isinstance(s, _Touch) and is_unresolved(s.access)]

    def stored_in(self, pointer: ir.Operand) -> list[MemoryRegion]:
        """The regions whose 64-bit addresses may be stored where `pointer` points."""
        places = [self._held.get((region, 8), _UNSET) for region in self.of(pointer).regions]
        return sorted({r for place in places for r in place.regions}, key=lambda r: r.base)

    def _take(self, place: Hashable) -> Fact:
        self._consulted.add(place)
        return self._held.get(place, _UNSET)

    def _give(self, place: Hashable, fact: Fact) -> None:
        before = self._held.get(place, _UNSET)
        self._held[place] = after = before.join(fact)
        self._stale |= after != before and place in self._consulted

    def _visit(self, s: ir.Statement) -> None:
        if isinstance(s, ir.Op):
            self._temps[s.dest] = self._bases.get(s.dest) or self._compute(s)
            if s.name == "cast" and s.args[0] in self._loads:
                self._loads[s.dest] = self._loads[s.args[0]]
        elif isinstance(s, ir.Write):
            self._give(s.slot, self.of(s.value))
        elif isinstance(s, ir.Read):
            self._temps[s.dest] = self._take(s.slot)
        elif isinstance(s, ir.Collective):
            self._temps[s.dest] = self.of(s.args[0]).source
        elif isinstance(s, _Touch) and is_unresolved(s.access):
            stored, loaded, size = _stored(s), _UNKNOWN, s.access.type.size
            for region in self._reach(s.access.offset):
                if stored is not None:
                    self._give((region, size), self.of(stored).source)
                if stored and stored in self._loads and size < 8 and not region.is_lasting:
                    self._copy(self._loads[stored], region)
                if not isinstance(s, ir.Store):
                    is_hosts = size == 8 and (region.is_lasting or region.space == "const")
                    loaded = loaded.join(self._take((region, size))).join(Fact(foreign=is_hosts))
            if not isinstance(s, ir.Store):
                self._temps[s.dest] = loaded
            if isinstance(s, ir.Load):
                self._loads[s.dest] = s

    def _copy(self, load: ir.Load, to: MemoryRegion) -> None:
        """Unoptimised code copies a struct in small pieces, and with it the pointers in it."""
        for region in self._reach(load.access.offset):
            is_hosts = (region.is_lasting or region.space == "const") and to.declared.is_variable
            self._give((to, 8), self._take((region, 8)).join(Fact(foreign=is_hosts)))

    def _compute(self, s: ir.Op) -> Fact:
        if not s.args:
            return _UNKNOWN
        a, b = self.of(s.args[0]), self.of(s.args[-1])
        match s.name:
            case "cast" | "bitcast":
                return a if s.args[0].type.is_int and s.dest.type.is_int else a.source
            case "add":  # what is added to a pointer is an offset, though an array held it
                foreign = any(
                    x.foreign and (y.foreign or not y.regions) for x, y in ((a, b), (b, a))
                )
                return a.join(b)._replace(foreign=foreign)
            case "or" | "xor" | "min" | "max" | "neg":
                return a.join(b)
            case "sub":
                cancels = len(a.regions) == 1 and a.regions == b.regions
                return a.join(b)._replace(
                    regions=_NOWHERE if cancels else a.regions, foreign=a.foreign
                )
            case "select":
                return self.of(s.args[1]).join(b)
            case "and":
                mask = s.args[1]
                keeps_base = not isinstance(mask, ir.Const) or mask.bits >> 30
                both = a.join(b) if keeps_base else _UNKNOWN
                return both._replace(zeros=max(a.zeros, b.zeros), wild=a.wild and b.wild)
            case "mul":
                return Fact(_NOWHERE, min(a.zeros + b.zeros, MAX_ZEROS), a.wild or b.wild)
            case "shl" | "shr":
                # A pointer is cut in halves to be shuffled.
                halves = isinstance(s.args[1], ir.Const) and s.args[1].bits == 32
                zeros = a.zeros if s.name == "shl" else 0
                return (a.source if halves else _UNKNOWN)._replace(zeros=zeros)
        return _UNKNOWN


def _stored(s: _Touch) -> ir.Operand | None:
    return None if isinstance(s, ir.Load) else ir.stored_value(s)


def _may_carry_address(s: ir.Statement) -> bool:
    if isinstance(s, ir.Op):
        return s.dest.type.is_int
    if isinstance(s, ir.Write):
        return s.slot.type is not ir.BOOL
    if isinstance(s, ir.Collective):
        return s.name.startswith("shfl")
    if isinstance(s, (ir.Load, ir.Store, ir.Atomic)):
        return s.access.type.is_int
    return isinstance(s, ir.Read) and s.dest.type.is_int

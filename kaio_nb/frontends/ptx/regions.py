"""The pieces of memory that a kernel can point into, and the address that each is given.

Addresses that never leave the kernel are ours to choose: each region starts at a number far
from all others, whose top bits therefore say which region a pointer is in. Shared, local and
constant regions lie below 2**31, which makes their 32-bit and generic addresses the same number.

Where pointers are kept in arguments, or their values show, the arrays are placed at the addresses
that the host knows.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from kaio_nb import ir
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import Span

WINDOW_BYTES = 1 << 29
# For each space: the first address, and the distance from one region to the next.
WINDOWS = {
    "shared": (1 << 29, 1 << 20),
    "local": (2 << 29, 1 << 20),
    "const": (3 << 29, 1 << 20),
    "global": (1 << 52, 1 << 48),
}
HEAP_BASE = WINDOWS["global"][0]
REGIONS_IN_WINDOW = 500
_MAX_BYTES = {"shared": 227 << 10, "local": 512 << 10, "const": 64 << 10}


@dataclass(frozen=True)
class Declared:
    """What a source that was compiled to PTX says about a variable, where PTX has only bytes.

    An `internal` one is the compiler's or a library's.
    """

    dtype: ir.Scalar | None = None
    shape: tuple[int, ...] | None = None
    data: bytes | None = None
    source_type: ir.SourceType | None = None
    internal: bool = False

    @property
    def is_variable(self) -> bool:
        """Whether it is known to be one variable or temporary, and not a whole stack frame."""
        return self.internal or self.source_type is not None


@dataclass(frozen=True)
class Extents:
    """A `table` of `count` allocations, a power of two: their rising addresses, then their sizes,
    then where each is in the array that holds them. They lie more than twice `margin` apart."""

    table: ir.Buffer
    count: int
    margin: int


@dataclass(eq=False)
class MemoryRegion:
    """An array argument, or else a variable of `size` bytes (None for dynamic shared memory).

    `pointer` holds `base` in the IR, or else `address`, which the launch passes. A variable with
    `data` is read-only. An array with `extents` holds many allocations: see `allocations.locate`.
    A heap that `is_kept` serves later launches too.
    """

    name: str
    space: str
    base: int
    span: Span
    array: ir.ArrayParam | None = None
    size: int | None = None
    declared: Declared = field(default_factory=Declared)
    pointer: ir.Temp = field(default_factory=lambda: ir.Temp(ir.I64))
    address: ir.Temp | None = None
    extents: Extents | None = None
    is_kept: bool = False

    @property
    def is_heap(self) -> bool:
        return bool(self.array and self.name == ir.HEAP)

    @property
    def is_lasting(self) -> bool:
        """Whether it is global memory that the host and other launches see."""
        return self.space == "global" and (self.is_kept or not self.is_heap)

    @property
    def string(self) -> str | None:
        """The text of a constant C string."""
        data = self.declared.data
        return None if data is None else data.partition(b"\0")[0].decode(errors="replace")


class Regions:
    def __init__(self) -> None:
        self.by_pointer: dict[ir.Operand, MemoryRegion] = {}
        self._counts: Counter[str] = Counter()

    def add_array(self, array: ir.ArrayParam, space: str = "global") -> MemoryRegion:
        region = self._add(array.name, space, array.buffer.span)
        region.array = array
        if region.is_heap:  # the same in every kernel, so that its pointers hold in the next
            region.base = HEAP_BASE
        return region

    def add_null(self, name: str, span: Span) -> MemoryRegion:
        """It has no memory, and is there so that a fault can name the pointer."""
        region = MemoryRegion(name, "global", 0, span)
        self.by_pointer[region.pointer] = region
        return region

    def add_variable(
        self, name: str, space: str, size: int | None, declared: Declared, span: Span
    ) -> MemoryRegion:
        if space in _MAX_BYTES and (size or 0) > _MAX_BYTES[space]:
            limit = _MAX_BYTES[space]
            message = f"`{name}` takes {size} bytes, and {space} memory holds at most {limit}"
            raise CompileError(message, span)
        region = self._add(name, space, span)
        region.size, region.declared = size, declared
        return region

    def _add(self, name: str, space: str, span: Span) -> MemoryRegion:
        self._counts[space] += 1
        if self._counts[space] >= REGIONS_IN_WINDOW:
            message = f"the kernel uses {REGIONS_IN_WINDOW} or more arrays in {space} memory"
            raise CompileError(message, span)
        start, step = WINDOWS[space]
        region = MemoryRegion(name, space, start + step * self._counts[space], span)
        self.by_pointer[region.pointer] = region
        return region

    def place(self) -> list[ir.ScalarParam]:
        """Put each array at the address that the parameter given for it holds."""
        params = []
        arrays = (r for r in self.by_pointer.values() if r.array and not r.is_heap)
        for region in (r for r in arrays if r.is_lasting):
            region.address = ir.Temp(ir.I64, f"{region.name}_address")
            params.append(ir.ScalarParam(region.address.name, region.address, region.name))
        return params

    def definitions(self) -> ir.Body:
        zero = ir.const(ir.I64, 0)
        return tuple(
            ir.Op(r.pointer, "add", (r.address or ir.const(ir.I64, r.base), zero), r.span)
            for r in self.by_pointer.values()
        )


# Until `addresses` has found its region, an access names one of these, by the space that its
# instruction states. Its `offset` is the address, and its `unit` the alignment that it needs.
UNRESOLVED = {space: ir.Buffer(space, "global", ir.U8) for space in (*WINDOWS, "generic")}


def unresolved(space: str, address: ir.Operand, type: ir.Scalar, alignment: int) -> ir.Access:
    return ir.Access(UNRESOLVED[space], type, alignment, address, ())


def is_unresolved(access: ir.Access) -> bool:
    return UNRESOLVED.get(access.buffer.name) is access.buffer

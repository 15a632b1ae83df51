"""`malloc` and `free` within a kernel, on a heap that is new at each launch or else kept.

A pointer names its allocation in its upper bits, so each access is checked against that one,
however far it strays. An allocation's size is in the word before it, and is negative once freed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio_nb import ir
from kaio_nb.frontends.ptx.regions import MemoryRegion
from kaio_nb.frontends.ptx.syntax import Variable

HEAP = Variable(ir.HEAP, "global", ir.U32, 8 << 20, 0, is_array=True)  # CUDA's default size
_UNIT = 16  # bytes. An allocation's number is where it starts, in these.
_OFFSET_BITS, _NUMBER_BITS = 24, 23
_BIAS = 1 << _OFFSET_BITS - 1  # the offset of its first byte, and the most that it can have
SPAN = 1 << _OFFSET_BITS + _NUMBER_BITS
_LARGER = f"pass a larger one, such as {ir.HEAP}=np.zeros(1 << 25, np.uint32), which is the most"


@cache
def fresh(nbytes: int = 0) -> NDArray[np.uint32]:
    """Its first word counts the units that are in use."""
    nbytes = min(max(nbytes, HEAP.size or 0), _UNIT << _NUMBER_BITS)
    words = np.full(nbytes // 4, ir.UNSET_WORD, np.uint32)
    words[0] = 0
    return words


class Heap:
    """A thread's next `malloc` reuses what it freed last, if that fits. Nothing else is reused."""

    def __init__(self, m: ir.Builder, region: MemoryRegion) -> None:
        assert region.array
        self.m, self.region, self._array = m, region, region.array
        self._spare, self._room = ir.Slot(ir.I32), ir.Slot(ir.I32)

    def start(self) -> None:
        for slot in (self._spare, self._room):
            self.m.write(slot, ir.const(ir.I32, 0))

    def malloc(self, wanted: ir.Operand) -> ir.Operand:
        """Null for more than any heap could give at once."""
        m, result = self.m, ir.Slot(ir.I64)
        m.write(result, ir.const(ir.I64, 0))
        with m.when(m.op("le", m.cast(wanted, ir.U64), _BIAS - 2 * _UNIT)):
            size = m.cast(wanted, ir.I32)
            with m.when(m.op("ge", size, m.read(self._room))):
                units = m.op("add", m.op("shr", m.op("add", size, _UNIT - 1), 4), 1)
                taken = self._own(m.atomic, "atomic_add", self._word(0), m.cast(units, ir.U32))
                number = m.op("add", m.cast(taken, ir.I32), 2)
                fits = m.op("le", m.op("add", number, units), self._units())
                fits = m.op("and", fits, m.op("gt", number, 0))
                text = ("malloc has used up the heap, in which little is reused",)
                m.emit(ir.Check("assertion", fits, text, m.span, _LARGER))
                m.write(self._spare, number)
            number = m.read(self._spare)
            m.write(self._room, ir.const(ir.I32, 0))
            self._own(m.store, self._header(number), m.cast(size, ir.U32))
            offset = m.op("add", m.op("mul", m.cast(number, ir.I64), 1 << _OFFSET_BITS), _BIAS)
            m.write(result, m.op("add", self.region.pointer, offset))
        return m.read(result)

    def free(self, address: ir.Operand) -> None:
        m = self.m
        with m.when(m.op("ne", address, 0)):
            number, offset, size = self._allocation(address, "this pointer was freed already")
            text = ("free takes the very pointer that malloc gave",)
            m.emit(ir.Check("assertion", m.op("eq", offset, 0), text, m.span))
            self._own(m.store, self._header(number), ir.const(ir.U32, ir.U32.max))
            m.write(self._spare, number)
            m.write(self._room, m.op("add", size, 1))

    def check(self, address: ir.Operand, nbytes: int) -> None:
        m = self.m
        _, offset, size = self._allocation(address, "this memory was freed")
        inside = m.op("and", m.op("ge", offset, 0), m.op("le", m.op("add", offset, nbytes), size))
        start = f"an access of {nbytes} bytes at byte ", ir.Field(offset)
        text = (*start, " is out of bounds: malloc was asked for ", ir.Field(size), " bytes")
        hint = "malloc counts bytes, as in malloc(n * sizeof(float))"
        m.emit(ir.Check("out-of-bounds", inside, text, m.span, hint))

    def byte(self, address: ir.Operand) -> ir.Operand:
        """Where a valid address is in the heap."""
        number, offset = self._split(address)
        return self.m.op("add", self.m.op("mul", number, _UNIT), offset)

    def _split(self, address: ir.Operand) -> tuple[ir.Operand, ir.Operand]:
        m = self.m
        bits = m.op("sub", m.cast(address, ir.I64), self.region.base)
        number = m.op("max", m.op("min", m.op("shr", bits, _OFFSET_BITS), ir.I32.max), 0)
        offset = m.cast(m.op("and", bits, (1 << _OFFSET_BITS) - 1), ir.I32)
        return m.cast(number, ir.I32), m.op("sub", offset, _BIAS)

    def _allocation(self, address: ir.Operand, if_freed: str) -> tuple[ir.Operand, ...]:
        m, (number, offset) = self.m, self._split(address)
        exists = m.op("and", m.op("ge", number, 2), m.op("lt", number, self._units()))
        text = ("this pointer is null, or does not come from malloc",)
        m.emit(ir.Check("out-of-bounds", exists, text, m.span))
        size = m.cast(self._own(m.load, self._header(number)), ir.I32)
        m.emit(ir.Check("out-of-bounds", m.op("ge", size, 0), (if_freed,), m.span))
        return number, offset, size

    def _units(self) -> ir.Operand:
        m = self.m
        return m.cast(m.op("min", m.op("shr", self._array.shape[0], 2), 1 << _NUMBER_BITS), ir.I32)

    def _header(self, number: ir.Operand) -> ir.Access:
        return self._word(self.m.op("sub", self.m.op("mul", number, _UNIT // 4), 1))

    def _word(self, index: ir.Operand | int) -> ir.Access:
        index = ir.const(ir.I64, index) if isinstance(index, int) else self.m.cast(index, ir.I64)
        axis = ir.Axis(index, self._array.shape[0], ir.const(ir.I64, 1))
        return ir.Access(self._array.buffer, ir.U32, 4, ir.const(ir.I64, 0), (axis,))

    def _own(self, access: Callable[..., Any], *args: object) -> Any:
        """Make an access that the checker and nbval do not take for the user's."""
        m, span = self.m, self.m.span
        m.span = replace(span, via=ir.HEAP)
        result = access(*args)
        m.span = span
        return result

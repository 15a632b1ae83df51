"""Finds at run time which allocation an address is in, where the compiler's facts cannot tell."""

from __future__ import annotations

from collections.abc import Sequence

from kaio_nb import ir
from kaio_nb.frontends.ptx.machine import Machine
from kaio_nb.frontends.ptx.regions import Extents

_NULL_PAGE = 1 << 16
_HINT = (
    "a pointer in memory must hold an address inside one of the launch's arrays; pass the array "
    "that it points into as an argument, or as `pointees`"
)


def find_allocation(
    m: Machine,
    address: ir.Operand,
    pointer: ir.Operand,
    spans: Sequence[tuple[ir.Operand, ir.Operand]],
) -> ir.Operand:
    """The number of the (start, bytes) that `pointer` is in or just past. With none, it faults.

    `address` is `pointer` plus an offset, which may be out of bounds. Where spans touch or overlap,
    one that holds the address too is preferred.
    """
    chosen: ir.Operand = ir.const(ir.I32, -1)
    exact = []
    for number, (start, nbytes) in reversed(list(enumerate(spans))):
        size = m.cast(nbytes, ir.U64)
        from_pointer, from_address = (
            m.cast(m.op("sub", a, start), ir.U64) for a in (pointer, address)
        )
        owns = m.op("le", from_pointer, size)
        chosen = m.op("select", owns, number, chosen)
        exact.append((number, m.op("and", owns, m.op("lt", from_address, size))))
    for number, holds in exact if len(spans) > 1 else ():
        chosen = m.op("select", holds, number, chosen)
    _check_set(m, pointer)
    text = ("this pointer points into none of the launch's arrays",)
    m.emit(ir.Check("out-of-bounds", m.op("ge", chosen, 0), text, m.span, _HINT))
    return chosen


def locate(m: Machine, address: ir.Operand, nbytes: int, extents: Extents) -> ir.Operand:
    """Where `nbytes` at an address are, in an array of many allocations. Outside them it faults."""

    def entry(column: int, row: ir.Operand) -> ir.Operand:
        first = ir.const(ir.I64, column * extents.count)
        return m.load(ir.Access(extents.table, ir.I64, 8, m.op("add", first, row), ()))

    address, row = m.resize(address, ir.I64), ir.const(ir.I64, 0)
    _check_set(m, address)
    near = m.op("add", address, extents.margin)
    found: ir.Operand = row
    for bit in reversed(range(extents.count.bit_length() - 1)):
        later = m.op("add", found, 1 << bit)
        found = m.op("select", m.op("le", entry(0, later), near), later, found)
    start, size = entry(0, found), entry(1, found)
    from_margin = m.cast(m.op("sub", near, start), ir.U64)
    is_near = m.op("lt", from_margin, m.cast(m.op("add", size, 2 * extents.margin), ir.U64))
    text = ("this pointer points into no device memory: it is a host pointer, or freed, or unset",)
    hint = (
        "a struct is copied with the pointers in it as they are: copy what each points to as well"
    )
    m.emit(ir.Check("out-of-bounds", is_near, text, m.span, hint))
    byte = m.op("sub", address, start)
    inside = m.op("and", m.op("ge", byte, 0), m.op("le", m.op("add", byte, nbytes), size))
    where = f"an access of {nbytes} bytes at byte ", ir.Field(byte)
    overrun = (*where, " is out of bounds: its allocation has ", ir.Field(size), " bytes")
    m.emit(ir.Check("out-of-bounds", inside, overrun, m.span))
    return m.op("add", entry(2, found), byte)


def _check_set(m: Machine, pointer: ir.Operand) -> None:
    is_set = m.op("ge", m.cast(pointer, ir.U64), _NULL_PAGE)
    m.emit(ir.Check("out-of-bounds", is_set, ("this pointer is null",), m.span))

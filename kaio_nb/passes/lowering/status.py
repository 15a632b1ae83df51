"""The status buffer, through which a running kernel reports faults and prints, and is stopped.

Its address is the last parameter of a kernel that needs it. It is made of 64-bit words: a header,
one fault record, and then print records. Every record has the same form. A value in a record is
its bits, zero-extended.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from kaio_nb import ir
from kaio_nb.analysis.control_flow import is_block_barrier
from kaio_nb.passes.rewriting import i32, rewritten
from kaio_nb.support.source import NOWHERE

# The header, as word indices.
INTERRUPT = 0  # the host sets it to 1 to stop the kernel
LOCK = 1  # held while the fault record is compared and replaced
PRINTS = 2  # the number of prints attempted, which may pass MAX_PRINTS
LAUNCH = 3  # the backend's own use: which launch the fault record belongs to
RANK = 4  # the recorded fault's place, inverted so that the lowest has the largest rank
LATEST = 5  # the last launch in which any thread faulted
NOTICE = 6  # the address of a flag in host memory, to set on a fault
HEADER_WORDS = 8

# A record, as word indices. Of two faults, the one with the lower (BLOCK, PHASE, THREAD) is kept.
SITE = 0  # 1 + an index into `sites`, and 0 in an empty record
BLOCK = 1  # the block's number, x fastest
PHASE = 2  # the block barriers that the thread has passed
THREAD = 3  # the thread's number in its block, x fastest
VALUES = 4
RECORD_WORDS = VALUES + ir.MAX_FIELDS

FAULT = HEADER_WORDS
FIRST_PRINT = FAULT + RECORD_WORDS
MAX_PRINTS = 65536
WORDS = FIRST_PRINT + MAX_PRINTS * RECORD_WORDS

# The names above, for the routines that writers keep as text.
CONSTANTS = {name: value for name, value in vars().items() if isinstance(value, int)}
# The `via` of a barrier that is not one of the kernel's own, and so starts no phase.
VOTE = "vote"

Site = ir.Load | ir.Store | ir.Atomic | ir.Check | ir.Print


@dataclass(frozen=True, slots=True)
class Record:
    """A fault or a print, with `values` decoded."""

    site: Site
    block: int
    phase: int
    thread: int
    values: tuple[ir.Number, ...]

    def rank(self) -> tuple[int, int, int]:
        """Of several faults, the one with the lowest rank is reported."""
        return self.block, self.phase, self.thread


def sites(function: ir.Function) -> list[Site]:
    """The statements that can write a record, in the order that numbers them."""
    return [
        s
        for s in ir.walk(function.body)
        if isinstance(s, (ir.Check, ir.Print))
        or (isinstance(s, (ir.Load, ir.Store, ir.Atomic)) and s.access.checked)
    ]


def recorded(site: Site) -> tuple[ir.Operand, ...]:
    """The values in a site's record: a message's fields, or the indices and then the extents."""
    if isinstance(site, (ir.Check, ir.Print)):
        return ir.fields(site.text)
    axes = site.access.axes
    return (*(axis.index for axis in axes), *(axis.extent for axis in axes))


def numbered(sites: Iterable[Site]) -> dict[Site, int]:
    return {site: number for number, site in enumerate(sites, 1)}


def can_fault(sites: Iterable[Site]) -> bool:
    return any(not isinstance(site, ir.Print) for site in sites)


def starts_phase(s: ir.Statement) -> bool:
    return is_block_barrier(s) and s.span.via != VOTE


def counting_phases(function: ir.Function, phase: ir.Slot) -> ir.Function:
    """The function, with its count of the block barriers passed in `phase`."""

    def counted(s: ir.Statement) -> ir.Body | None:
        if not is_block_barrier(s):
            return None
        b = ir.Builder(s.span)
        b.write(phase, b.op("add", b.read(phase), 1))
        return s, *b.body()

    start = ir.Write(phase, i32(0), NOWHERE)
    return replace(function, body=(start, *rewritten(function.body, counted)))


def ending_at_checks(function: ir.Function) -> ir.Function:
    """Leave each `Check` only where it has failed, and end the thread after it."""

    def ending(s: ir.Statement) -> ir.Body | None:
        if not isinstance(s, ir.Check):
            return None
        return (ir.If(s.condition, (), (s, ir.Return(s.span)), s.span),)

    return replace(function, body=rewritten(function.body, ending))

"""Reads a status buffer back into faults and prints."""

from __future__ import annotations

from collections.abc import Sequence

from kaio_nb import ir
from kaio_nb.backends.protocol import Record
from kaio_nb.codegen import status


def decode(words: Sequence[int], sites: Sequence[status.Site]) -> Record | None:
    """The record in `words`, or None if it is empty."""
    if not words[status.SITE]:
        return None
    site = sites[words[status.SITE] - 1]
    values = tuple(
        ir.from_bits(operand.type, bits).value
        for operand, bits in zip(status.recorded(site), words[status.VALUES :], strict=False)
    )
    return Record(site, words[status.BLOCK], words[status.PHASE], words[status.THREAD], values)

"""Protects the pages of pinned and managed memory that pending work uses, so that the host faults
where it has not waited for that work."""

from __future__ import annotations

from itertools import pairwise
from mmap import PAGESIZE, PROT_READ, PROT_WRITE
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio_nb.programs.channel import Channel, Command
from kaio_nb.programs.memory import Allocation
from kaio_nb.programs.streams import Order, Race, Use, first_in_common

_FREE, _READ_ONLY, _LOCKED = range(3)
_PROTECTIONS = (PROT_READ | PROT_WRITE, PROT_READ, 0)


class Guard:
    """The `watched` allocations stay read-only after their work, to show the host's next write."""

    def __init__(self, channel: Channel, order: Order) -> None:
        self._channel, self._order = channel, order
        self._levels: dict[Allocation, NDArray[Any]] = {}
        self.watched: set[Allocation] = set()

    def add(self, use: Use) -> None:
        if use.allocation.shared is not None:
            levels = self._present(use.allocation).copy()
            _raise(levels, use)
            self._set(use.allocation, levels)

    def update(self, a: Allocation) -> None:
        """Some of its work is over."""
        if a in self._levels:
            levels = np.full_like(self._levels[a], _READ_ONLY if a in self.watched else _FREE)
            for use, _ in self._order.pending(a, self._order.host):
                _raise(levels, use)
            self._set(a, levels)

    def on_fault(self, a: Allocation, byte: int, writes: bool) -> Race | None:
        """Let the host's access through, and give the work that it races with, if any.

        After a harmless one, the rest of its page goes unwatched until more work is submitted.
        """
        self.watched.discard(a)
        a.version += 1
        page, levels = byte // PAGESIZE, self._present(a).copy()
        low, high, level = 0, len(levels), _FREE
        here = np.array([[byte, byte + 1]])
        for use, work in self._order.pending(a, self._order.host):
            footprint = use.footprint()
            for runs, verb in ((footprint.writes, "writes"), (footprint.reads, "reads")):
                if (writes or verb == "writes") and first_in_common(here, runs) is not None:
                    self._set(a, np.zeros_like(levels))
                    return Race(work, byte, (verb, "writes" if writes else "reads"))
                firsts, lasts = runs[:, 0] // PAGESIZE, (runs[:, 1] - 1) // PAGESIZE
                low = max(low, int(np.minimum(lasts[firsts < page] + 1, page).max(initial=0)))
                high = min(high, int(np.maximum(firsts[lasts > page], page + 1).min(initial=high)))
                if (
                    not writes
                    and levels[page] == _LOCKED
                    and ((firsts <= page) & (page <= lasts)).any()
                ):
                    level = _READ_ONLY
        levels[low:high] = _FREE
        levels[page] = level
        self._set(a, levels)
        return None

    def is_protecting(self, a: Allocation, byte: int) -> bool:
        levels = self._levels.get(a)
        return levels is not None and 0 <= byte < len(levels) * PAGESIZE

    def _present(self, a: Allocation) -> NDArray[Any]:
        return self._levels.setdefault(a, np.zeros(-(-a.size // PAGESIZE), np.int8))

    def _set(self, a: Allocation, levels: NDArray[Any]) -> None:
        changes = np.where(levels != self._levels[a], levels, -1)
        edges = [0, *(np.flatnonzero(changes[1:] != changes[:-1]) + 1).tolist(), len(changes)]
        for first, end in pairwise(edges):
            if changes[first] >= 0:
                pages = a.address + first * PAGESIZE, (end - first) * PAGESIZE
                self._channel.send(Command.PROTECT, *pages, _PROTECTIONS[changes[first]])
        self._levels[a] = levels

    def forget(self, a: Allocation) -> None:
        self._levels.pop(a, None)
        self.watched.discard(a)


def _raise(levels: NDArray[Any], use: Use) -> None:
    pages = levels[use.start // PAGESIZE : -(-use.end // PAGESIZE)]
    np.maximum(pages, _LOCKED if use.writes else _READ_ONLY, out=pages)

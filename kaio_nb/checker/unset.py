"""Finds reads of memory that nothing has written.

Shared and local memory have a shadow. An array from `device_array` is filled with `ir.UNSET_WORD`
instead, which any write replaces: that of an earlier launch too, whether or not it was checked.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from kaio_nb import ir
from kaio_nb.analysis.dependence import storage
from kaio_nb.backends.protocol import Pointer
from kaio_nb.checker.detector import Detector, Site, Subject, is_visible, verb
from kaio_nb.checker.early_exits import EarlyExits
from kaio_nb.checker.report import Finding
from kaio_nb.checker.taint import Level, Origin, Taint, Use
from kaio_nb.sim.memory import Copies
from kaio_nb.sim.observer import Watcher
from kaio_nb.sim.state import Batch, ThreadGroup
from kaio_nb.sim.values import Value, bits, spread

_HINTS = {
    "shared": "shared memory starts with arbitrary values: set every element that is read, also "
    "from threads past the end of the data, and then call {barrier}",
    "local": "a local array starts with arbitrary values: set each element before it is read",
    ir.HEAP: "memory from malloc starts with arbitrary values: set each element before it is read",
    "global": "device_array() sets no element: start from cuda.to_device(np.zeros(...)), or see "
    "that each element is written before it is read",
}


class Unset(Detector):
    """`shadows` mirror each buffer's bytes, which are not 0 once they have been written."""

    def __init__(self, subject: Subject, exits: EarlyExits, taint: Taint) -> None:
        super().__init__(subject)
        self._exits, self._taint = exits, taint
        self.shadows: dict[Hashable, Copies] = {}
        given = zip(subject.function.layout(), subject.launch.values, strict=True)
        self._filled = {
            b: p
            for b, p in given
            if isinstance(p, Pointer) and (p.memory.may_be_unset or b.name == ir.HEAP)
        }

    def begin(self, batch: Batch) -> None:
        self.shadows = {
            storage(buffer): allocation.blank()
            for buffer, allocation in batch.memory.items()
            if isinstance(allocation, Copies) and not buffer.internal
        }

    def watch_access(self, statement: Site) -> Watcher | None:
        if statement.access.buffer in self._filled and not isinstance(statement, ir.Store):
            return self._watch_fill(statement)
        if not is_visible(statement, "shared", "local"):
            return None
        place = storage(statement.access.buffer)
        type = ir.integer(statement.access.type.size, signed=True)
        report = None if isinstance(statement, ir.Store) else self._reporter(statement)

        def track(group: ThreadGroup, address: Value, before: Value, after: Value) -> None:
            shadow, index = self.shadows[place].locate(type, address, group.lanes)
            if report:
                written = shadow[index]
                if np.count_nonzero(written) < len(written):
                    report(group, address, written == 0)
            if not isinstance(statement, ir.Load):
                shadow[index] = -1

        return track

    def _watch_fill(self, site: ir.Load | ir.Atomic) -> Watcher | None:
        """Any value of one or two bytes is a likely one, so there the whole word must be unset."""
        buffer, size, report = site.access.buffer, site.access.type.size, self._reporter(site)
        fill = ir.UNSET_WORD << 32 | ir.UNSET_WORD if size == 8 else ir.UNSET_WORD
        pointer = self._filled[buffer]
        if size < 4 and (pointer.memory.address + pointer.offset) % 4:
            return None

        def test(group: ThreadGroup, address: Value, before: Value, after: Value) -> None:
            if size >= 4:
                unset = bits(before) == fill
            else:
                memory, word = group.batch.memory[buffer], address & ~3
                whole = (word >= memory.low) & (word + 4 <= memory.high)
                data, index = memory.locate(ir.U32, word[whole], group.lanes)
                unset = whole.copy()
                unset[whole] = data[index] == fill
            if np.count_nonzero(unset):
                report(group, address, unset)

        return test

    def _reporter(self, site: ir.Load | ir.Atomic) -> Callable[[ThreadGroup, Value, Value], None]:
        """In Python, a read of unset shared or local memory is a mistake in itself. C copies whole
        structs and passes variables that only some threads set, so there the value must be used."""
        buffer, taint = site.access.buffer, self._taint
        is_global = buffer.space == "global"
        level = Level.USED if buffer.space == "shared" else Level.STORED
        padding = sorted(buffer.source_type.padding()) if buffer.source_type else []
        origin = Origin(site, level, lambda use: self._explain(site, use))
        if isinstance(site, ir.Load):
            at_once = not (is_global or self.subject.is_ptx)
        elif site.name == "atomic_exch":  # with its result dropped, it is only a store
            at_once = not is_global and site.dest in self.subject.flow.users
        else:
            at_once = True

        def report(group: ThreadGroup, address: Value, unset: Value) -> None:
            if origin in taint.found or not (at_once or site.dest in self.subject.flow.users):
                return
            batch, count = group.batch, len(group.lanes)
            unset = spread(unset, count)
            if padding and not (unset := unset & ~np.isin(address, padding)).any():
                return
            lanes = group.lanes[unset]
            places = spread(address, count)[unset] - batch.memory[buffer].low
            if at_once:
                use = Use(batch, int(lanes[0]), int(places[0]), "", site.span)
                taint.found[origin] = self._explain(site, use)
            else:
                taint.mark(origin, lanes, places)

        return report

    def _explain(self, site: ir.Load | ir.Atomic, use: Use) -> Finding:
        subject, buffer = self.subject, site.access.buffer
        place = use.detail + use.batch.memory[buffer].low
        element, thread = (
            subject.layouts[buffer].element(place),
            subject.thread(use.batch, use.lane),
        )
        message = f"{thread} {verb(site)} {element}, which was never written"
        hint = _HINTS[ir.HEAP if buffer.name == ir.HEAP else buffer.space].format(
            barrier=subject.spell("sync_threads()")
        )
        if buffer.space == "local" and buffer.source_type and not buffer.source_type.shape:
            hint = "a local variable starts with an arbitrary value: set it where it is declared"
        read = {"array": buffer.name, "verb": verb(site), "address": place, "phase": None}
        events = (subject.event(use.batch, use.lane, site.span, **read),)
        if buffer.space != "shared" and use.what:
            return Finding("uninitialized", f"{message}: {use}", site.span, hint, use.span, events)
        finding = Finding("uninitialized", message, site.span, hint, None, events)
        return self._exits.explain(finding, buffer, use.batch, use.lane, place)

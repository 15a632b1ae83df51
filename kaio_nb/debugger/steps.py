"""One step of one block, as users see it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kaio_nb import ir
from kaio_nb.backends.messages import fault_error, format_text
from kaio_nb.backends.protocol import Launch
from kaio_nb.checker.detector import verb
from kaio_nb.debugger.memory import Touch, View
from kaio_nb.debugger.recorder import Name, Recorded, State, Variable
from kaio_nb.debugger.timeline import Timeline
from kaio_nb.sim.values import Value
from kaio_nb.support.errors import KernelFault, LaunchError

_FARTHEST = 1 << 40  # bytes between a pointer and the array that it is named by


@dataclass(frozen=True)
class Access:
    """`threads[n]` read, wrote or atomically updated the element whose flat index is `elements[n]`.

    `before` and `after` are that element's values, masked where nothing had set it.
    """

    view: View
    verb: str
    threads: Value
    elements: Value
    before: Value
    after: Value

    @property
    def array(self) -> str:
        return self.view.name

    def __repr__(self) -> str:
        return f"<{len(self.threads)} threads: {self.verb} {self.array}>"


def value_text(value: object) -> str:
    """The fewest digits that tell a number from its neighbours."""
    return "unset" if value is np.ma.masked else str(value)


class Step:
    """Some `threads` of a `block` have just run a `line`. Everything is as they left it."""

    def __init__(
        self, timeline: Timeline, launch: Launch, views: Sequence[View], number: int, block: int
    ) -> None:
        recorded, batch = timeline.get(number), timeline.playback
        if recorded is None or number < 0:
            raise IndexError(f"there is no step {number}: there are {timeline.count}")
        self._timeline, self._launch, self._views = timeline, launch, views
        self._recorded: Recorded = recorded
        start = int(np.flatnonzero(batch.blocks == block)[0]) * batch.stride
        self._lanes = slice(start, start + len(batch.lanes) // len(batch.blocks))
        self.number, self.block, self.span = number, block, recorded.span
        self.line, self.text = self.span.line, self.span.text
        self.threads: Value = np.flatnonzero(recorded.active[self._lanes])
        self.is_barrier, self.is_breakpoint = recorded.is_barrier, recorded.is_breakpoint

    def __repr__(self) -> str:
        return f"<step {self.number}, line {self.line}, {len(self.threads)} threads: {self.text}>"

    @cached_property
    def variables(self) -> dict[str, Value]:
        """A masked array for each, with an element for each thread. A pointer's are text."""
        return {name[0]: self._values(variable) for name, variable in self._visible.items()}

    @property
    def assigned(self) -> list[str]:
        """The variables that this step gave a value."""
        return [name[0] for name in self._recorded.assigned if name in self._visible]

    @cached_property
    def accesses(self) -> list[Access]:
        """In the order in which they were made."""
        return [a for touch in self._recorded.touches for a in self._accesses(touch)]

    @property
    def states(self) -> list[str]:
        """For each thread: "active", "inactive", "waiting" at a barrier, "ended" or "faulted"."""
        recorded = self._recorded
        pairs = zip(recorded.active[self._lanes], recorded.states[self._lanes], strict=True)
        return [
            ("active" if is_active else "inactive")
            if state == State.RUNNING or (is_active and state == State.ENDED)
            else State(state).name.lower()
            for is_active, state in pairs
        ]

    @property
    def lines(self) -> Value:
        """The line that each thread ran last."""
        return self._recorded.lines[self._lanes]

    @property
    def prints(self) -> dict[int, str]:
        """By thread."""
        texts: dict[int, str] = {}
        for record in self._recorded.prints:
            if record.block == self.block and isinstance(record.site, ir.Print):
                text = format_text(record.site.text, record.values)
                texts[record.thread] = texts.get(record.thread, "") + text
        return texts

    @property
    def fault(self) -> KernelFault | None:
        """That of the lowest thread to fault here."""
        own = (record for record in self._recorded.faults if record.block == self.block)
        first = min(own, key=lambda record: record.thread, default=None)
        return fault_error(first, self._launch) if first else None

    def memory(self, name: str) -> Value:
        """A masked copy of an array. A local one has a first axis more, for the thread."""
        view = next((view for view in self._views if view.name == name), None)
        if view is None:
            hint = f"its arrays are {', '.join(view.name for view in self._views)}"
            raise LaunchError(f"the kernel uses no array called {name}", hint=hint)
        count = len(self.lines) if view.buffer.space == "local" else 1
        threads, elements = np.indices((count, view.size)).reshape(2, -1)
        values = self.read(view, elements, threads)
        return values.reshape((count, *view.shape) if view.buffer.space == "local" else view.shape)

    def writers(self, view: View, element: int) -> Value:
        """The threads that wrote that element in this step."""
        touches = (t for t in self._recorded.touches if t.site.access.buffer is view.buffer)
        found = [
            access.threads[access.elements == element]
            for touch in touches
            if not isinstance(touch.site, ir.Load)
            for access in self._accesses(touch)
            if access.view is view
        ]
        return np.concatenate([np.zeros(0, int), *found])

    def read(self, view: View, elements: Value, threads: Value) -> Value:
        """What each of the `threads` sees in its one of the `elements`."""
        return self._timeline.memory(self.number).read(view, elements, threads + self._lanes.start)

    @cached_property
    def _visible(self) -> dict[Name, Variable]:
        """Of two with one name, that of the inner scope."""
        known, chosen = self._recorded.variables, dict[str, Name]()
        for name, scope in known:
            if name[0] != "&" and (scope is None or self.span in scope):
                other = chosen.setdefault(name, (name, scope))[1]
                if scope and (other is None or scope.first >= other.first):
                    chosen[name] = name, scope
        return {name: known[name] for name in chosen.values()}

    def _values(self, variable: Variable) -> Value:
        values = variable.values[self._lanes].copy()
        if variable.is_pointer:
            distinct, at = np.unique(values, return_inverse=True)
            values = np.array([self._pointer(int(address)) for address in distinct], object)[at]
        return np.ma.array(values, mask=~variable.is_set[self._lanes])

    def _pointer(self, address: int) -> str:
        starts = {
            n[1:]: int(v.values[0]) for (n, _), v in self._recorded.variables.items() if n[0] == "&"
        }
        name = min(starts, key=lambda name: abs(address - starts[name]), default="")
        if not address or not name or abs(offset := address - starts[name]) > _FARTHEST:
            return hex(address) if address else "null"
        layout = next((v.layout for v in self._views if v.layout.name == name), None)
        if layout is None:
            return f"{name} + {offset} bytes" if offset else name
        if layout.source_type and 0 <= offset < layout.source_type.size:
            return f"&{layout.element(offset)}"
        return f"&{name}[{offset // layout.size}]"

    def _accesses(self, touch: Touch) -> Iterator[Access]:
        access, is_read = touch.site.access, isinstance(touch.site, ir.Load)
        own = (touch.lanes >= self._lanes.start) & (touch.lanes < self._lanes.stop)
        for view in (view for view in self._views if view.buffer is access.buffer):
            elements = view.elements(touch.addresses)
            here = own & (elements >= 0)
            is_whole = access.type.size == view.type.size
            if view.size and not is_whole:  # A packed field's first piece stands for it.
                here &= touch.addresses == view.addresses(elements.clip(0))
            if not here.any():
                continue
            lanes, elements, unset = touch.lanes[here], elements[here], ~touch.was_set[here]
            before: Value
            after: Value
            if is_whole:
                before = np.ma.array(_as(view.type, touch.before[here]), mask=unset)
                after = np.ma.array(_as(view.type, touch.after[here]), mask=unset & is_read)
            else:
                before, after = (
                    self._timeline.memory(number).read(view, elements, lanes)
                    for number in (self.number - 1, self.number - is_read)
                )
            yield Access(view, verb(touch.site), lanes - self._lanes.start, elements, before, after)


def _as(type: ir.Scalar, values: Value) -> Value:
    """C moves a struct's floats as integers, and the simulator holds a bool as its byte."""
    return values.astype(bool) if type is ir.BOOL else values.view(type.numpy)

"""The arrays of a launch as its source declares them, and writes to them that can be undone."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kaio_nb import ir
from kaio_nb.analysis.dependence import storage
from kaio_nb.backends.protocol import Launch, Pointer
from kaio_nb.checker.detector import Site, is_visible
from kaio_nb.checker.elements import Layout, layouts
from kaio_nb.frontends.ptx.definition import POINTEES
from kaio_nb.sim.memory import Copies
from kaio_nb.sim.state import Batch
from kaio_nb.sim.values import Value, bits, spread
from kaio_nb.support.errors import LaunchError

SPACES = "shared", "local", "global", "const"
_SUBSCRIPT = re.compile(r"\[([^\]]*)\]")


@dataclass(frozen=True)
class View:
    """An array of numbers: a buffer, or one field of its structs. `strides` count bytes."""

    name: str
    buffer: ir.Buffer
    layout: Layout
    type: ir.Scalar
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def addresses(self, elements: Value) -> Value:
        """Those of the elements with these flat indices."""
        indices = np.unravel_index(elements, self.shape) if self.shape else ()
        terms = (index * stride for index, stride in zip(indices, self.strides, strict=True))
        return np.asarray(sum(terms, np.full(len(elements), self.offset)))

    def elements(self, addresses: Value) -> Value:
        """The flat index of the element at each address, or -1."""
        if not self.size:
            return np.full(len(addresses), -1)
        flat = Layout("", self.shape, self.strides, 1).flat(addresses - self.offset)
        gaps = addresses - self.addresses(flat)
        return np.where((gaps >= 0) & (gaps < self.type.size), flat, -1)

    def label(self, element: int) -> str:
        return self.layout.element(int(self.addresses(np.array([element]))[0]))


def views(function: ir.Function, launch: Launch) -> list[View]:
    """Those of the memory that the kernel uses, shared memory first."""
    used: defaultdict[ir.Buffer, set[ir.Scalar]] = defaultdict(set)
    for s in (s for s in ir.accesses(function.body) if is_visible(s, *SPACES)):
        used[s.access.buffer].add(s.access.type)
    found: dict[str, View] = {}
    for buffer, layout in layouts(function, launch).items():
        for view in _views_of(buffer, _typed(layout, used[buffer])) if buffer in used else ():
            name = view.name or "array"
            while name in found:  # as where a helper with a local array is called twice
                name += "'"
            found[name] = replace(view, name=name)
    return sorted(found.values(), key=lambda view: SPACES.index(view.buffer.space))


def _typed(layout: Layout, accessed: set[ir.Scalar]) -> Layout:
    """A whole program's allocation may be any number of structs, or the pool of all allocations."""
    element = layout.record.element if layout.record and not layout.record.size else None
    if layout.name == POINTEES and len(layout.shape) == 1:
        type = max(accessed, key=lambda type: (type.is_float, -type.size, type.name))
        element = ir.SourceType(type.size, of=type) if type.size < layout.size else None
    if element is None:
        return layout
    count = layout.shape[0] * layout.size // element.size
    return replace(layout, source_type=ir.SourceType(count * element.size, element, count))


def _views_of(buffer: ir.Buffer, layout: Layout) -> Iterator[View]:
    strides = tuple(stride * layout.size for stride in layout.strides)
    whole = View(layout.name, buffer, layout, buffer.dtype, 0, layout.shape, strides)
    if layout.source_type and layout.source_type.size:
        return _fields(replace(whole, shape=(), strides=()), layout.source_type)
    if layout.record:
        return _fields(replace(whole, shape=whole.shape[:-1], strides=strides[:-1]), layout.record)
    return iter([whole])


def _fields(view: View, type: ir.SourceType) -> Iterator[View]:
    if type.element:
        shape, strides = (*view.shape, type.count), (*view.strides, type.element.size)
        yield from _fields(replace(view, shape=shape, strides=strides), type.element)
    elif type.members:
        for offset, name, member in type.members:
            name = f"{view.name}.{name}" if name else view.name
            yield from _fields(replace(view, name=name, offset=view.offset + offset), member)
    elif type.size in (1, 2, 4, 8):
        number = None if type.is_pointer else type.of
        yield replace(view, type=number or ir.integer(type.size, signed=False))


def find_element(text: str, known: list[View]) -> tuple[View, int]:
    """The view and the flat index that text such as `tile[3, 4]` or `tile[3][4]` names."""
    name = "".join(_SUBSCRIPT.sub("", text).split())
    view = next((view for view in known if view.name == name), None)
    if view is None:
        hint = f"its arrays are {', '.join(view.name for view in known)}" if known else ""
        raise LaunchError(f"the kernel uses no array called {name or repr(text)}", hint=hint)
    given = [index.strip() for part in _SUBSCRIPT.findall(text) for index in part.split(",")]
    pairs = zip(given, view.shape, strict=False)
    if len(given) != len(view.shape) or not all(i.isdecimal() and int(i) < n for i, n in pairs):
        message = f"{text.strip()} is not an element: {name} has shape {view.shape}"
        raise LaunchError(message, hint=f"write one such as {view.label(0)}" if view.size else "")
    return view, int(np.ravel_multi_index([*map(int, given)], view.shape)) if given else 0


@dataclass(frozen=True)
class Touch:
    """One access by some lanes. `was_set` says whether anything had written each element."""

    site: Site
    lanes: Value
    addresses: Value
    before: Value
    after: Value
    was_set: Value


class Memory:
    """A batch's memory, with a shadow of shared and local memory that is not 0 where it is set."""

    def __init__(self, batch: Batch, function: ir.Function, launch: Launch) -> None:
        self._batch = batch
        self._shadows = {
            storage(buffer): allocation.blank()
            for buffer, allocation in batch.memory.items()
            if isinstance(allocation, Copies) and not buffer.internal
        }
        given = zip(function.layout(), launch.values, strict=True)
        self._filled = {b for b, p in given if isinstance(p, Pointer) and p.memory.may_be_unset}

    def touched(self, site: Site, lanes: Value, *values: Value) -> Touch:
        """The simulator has just made this access: `values` are what an observer is given."""
        addresses, before, after = (spread(value, len(lanes)) for value in values)
        buffer, type = site.access.buffer, site.access.type
        was_set = self._is_set(buffer, type, addresses, lanes, before)
        touch = Touch(site, lanes, addresses, before, after, was_set)
        if not isinstance(site, ir.Load):
            self._mark(touch, True)
        return touch

    def redo(self, touch: Touch) -> None:
        self._write(touch, touch.after, 1)
        self._mark(touch, True)

    def undo(self, touch: Touch) -> None:
        # Of atomics that collide, the first saw the old value.
        self._write(touch, touch.before, -1)
        self._mark(touch, touch.was_set)

    def read(self, view: View, elements: Value, lanes: Value) -> Value:
        """A masked array of what each lane sees in its element."""
        addresses, lanes, type = view.addresses(elements)[:, None], lanes[:, None], view.type
        # A row of bytes for each, since a field of a packed record need not be aligned.
        each = addresses + np.arange(type.size)
        data, index = self._batch.memory[view.buffer].locate(ir.U8, each, lanes)
        values = data[index] != 0 if type is ir.BOOL else data[index].view(type.numpy)
        is_set = self._is_set(view.buffer, type, addresses, lanes, values)
        return np.ma.array(values.ravel(), mask=~is_set.ravel())

    def _is_set(
        self, buffer: ir.Buffer, type: ir.Scalar, addresses: Value, lanes: Value, values: Value
    ) -> Value:
        if shadow := self._shadows.get(storage(buffer)):
            marks, index = shadow.locate(ir.integer(type.size, signed=True), addresses, lanes)
            return np.asarray(marks[index] != 0)
        if buffer in self._filled and type.size >= 4:
            return np.asarray(bits(values).astype(np.uint32) != ir.UNSET_WORD)
        return np.ones(len(addresses), bool)

    def _write(self, touch: Touch, values: Value, direction: int) -> None:
        access = touch.site.access
        allocation = self._batch.memory[access.buffer]
        data, index = allocation.locate(access.type, touch.addresses, touch.lanes)
        data[index[::direction]] = values[::direction]

    def _mark(self, touch: Touch, is_set: Value | bool) -> None:
        access = touch.site.access
        if shadow := self._shadows.get(storage(access.buffer)):
            type = ir.integer(access.type.size, signed=True)
            marks, index = shadow.locate(type, touch.addresses, touch.lanes)
            marks[index] = np.where(is_set, -1, 0)

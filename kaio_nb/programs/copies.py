"""Copies and fills between any two kinds of memory, after checking their bounds and direction."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaio_nb.backends.protocol import Bytes
from kaio_nb.checker.shadow.footprints import Footprint
from kaio_nb.programs.channel import NONE, Command
from kaio_nb.programs.errors import Code, Failed
from kaio_nb.programs.explanations import IN_BYTES, counts_bytes
from kaio_nb.programs.memory import Allocation, has_marks, hide_marks
from kaio_nb.programs.runtime import Operation, Runtime
from kaio_nb.programs.streams import Stream, Use

Extent = Sequence[int]  # bytes in a row, rows and slices
KINDS = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Default")
HOST_TO_DEVICE, DEVICE_TO_HOST, DEFAULT = 1, 2, 4
_STAGED_BYTES = 1 << 26


class Box(NamedTuple):
    """Where a copy's first byte is, and the steps from row to row and from slice to slice."""

    address: int
    pitch: int = 0
    slice_pitch: int = 0

    def reach(self, extent: Extent) -> int:
        return extent[0] + (extent[1] - 1) * self.pitch + (extent[2] - 1) * self.slice_pitch

    def over(self, data: Bytes, extent: Extent) -> NDArray[np.uint8]:
        return np.ndarray(extent[::-1], np.uint8, data.data, 0, (self.slice_pitch, self.pitch, 1))


def copy(
    rt: Runtime, to: Box, source: Box, extent: Extent, kind: int, stream: Stream, waits: bool
) -> None:
    """If it `waits`, it is one of the calls without Async."""
    if not 0 <= kind < len(KINDS):
        raise Failed(Code.InvalidMemcpyDirection, f"{kind} is no direction of a copy")
    if 0 in extent:
        return
    if any(box.pitch < extent[0] for box in (to, source)) and extent[1] > 1:
        raise Failed(Code.InvalidPitchValue, f"a pitch is less than the width of {extent[0]} bytes")
    ends = [_allocation(rt, box.address) for box in (to, source)]
    _check_direction(rt, ends, kind)
    rooms = [_room(rt, box, extent, ends[at], at) for at, box in enumerate((to, source))]
    if extent[1] == extent[2] == 1:
        extent = min(rooms), 1, 1
    elif rooms != [to.reach(extent), source.reach(extent)]:
        raise Failed(Code.InvalidValue)
    sides = ["device" if a and a.kind == "device" else "host" for a in ends]
    name = f"the copy from {sides[1]} to {sides[0]}"
    perform = partial(_move, rt, to, source, extent)
    rt.submit(stream, Operation("copy", name, rt.site, perform))
    # From the runtime's reference, "API synchronization behavior".
    is_staged = ends[0] is None or sides == ["host", "host"]
    if (sides != ["device", "device"] and waits) or (is_staged and stream not in rt.captures):
        rt.wait_for(stream)


def fill(rt: Runtime, to: Box, value: int, extent: Extent, stream: Stream, waits: bool) -> None:
    if 0 in extent:
        return
    if (a := _allocation(rt, to.address)) is None:
        hint = "for the host's memory, use memset"
        rt.log.report("host-pointer", "cudaMemset is given a host pointer", rt.site, hint)
        raise Failed(Code.InvalidValue)
    if to.pitch < extent[0] and extent[1] > 1:
        raise Failed(Code.InvalidValue, f"the pitch is less than the width of {extent[0]} bytes")
    _room(rt, to, extent, a, 0)

    def perform() -> list[Use]:
        _prepare(rt, to, extent)
        if (size := to.reach(extent)) > np.prod(extent):
            _scatter(rt, to, extent, np.uint8(value & 255))
        else:
            data = np.full(min(size, _STAGED_BYTES), value & 255, np.uint8)
            for at in range(0, size, data.size):
                rt.memory.write(to.address + at, data[: size - at])
        return use_of(rt, to, extent, writes=True)

    rt.submit(stream, Operation("copy", "the memset", rt.site, perform))
    if waits and a.kind != "device":
        rt.wait_for(stream)


def use_of(rt: Runtime, box: Box, extent: Extent, writes: bool) -> list[Use]:
    if (a := rt.memory.find(box.address)) is None:
        return []
    start = box.address - a.address

    def footprint() -> Footprint:
        slices, rows = np.arange(extent[2])[:, None], np.arange(extent[1])
        firsts = np.sort(start + slices * box.slice_pitch + rows * box.pitch, axis=None)
        runs = np.column_stack([firsts, firsts + extent[0]])
        return Footprint(writes=runs) if writes else Footprint(reads=runs)

    return [Use(a, start, start + box.reach(extent), writes, footprint)]


def check_inside(rt: Runtime, address: int, nbytes: int, what: str) -> Allocation:
    """For a library's call, which takes only memory that the device can reach."""
    if (a := _allocation(rt, address)) is None:
        hint = "allocate device memory with cudaMalloc, copy to it, and pass that"
        rt.log.report("host-pointer", f"{what} is a host pointer", rt.site, hint)
        raise Failed(Code.InvalidValue)
    _check_bounds(rt, a, address, nbytes, what)
    return a


def _allocation(rt: Runtime, address: int) -> Allocation | None:
    if not address:
        hint = "allocate its memory first, and check that this succeeded"
        rt.log.report("bad-copy", "this call is given a null pointer", rt.site, hint)
        raise Failed(Code.InvalidValue)
    if (a := rt.memory.find(address)) and a.freed is not None:
        message = f"this uses {rt.describe(a)}, which was freed at {rt.log.line(a.freed)}"
        rt.log.report("use-after-free", message, rt.site, "free it later", a.freed)
        raise Failed(Code.InvalidValue)
    return a


def _check_direction(rt: Runtime, ends: Sequence[Allocation | None], kind: int) -> None:
    """Pinned and managed memory count as either side."""
    said = [bool(kind & 1), bool(kind & 2)]
    actual = [(a.kind == "device" or s) if a else False for a, s in zip(ends, said, strict=True)]
    if kind == DEFAULT or actual == said:
        return
    to, source = ("device" if is_device else "host" for is_device in actual)
    message = f"this copies from {source} to {to} memory, but it says cudaMemcpy{KINDS[kind]}"
    right = KINDS[actual[0] + 2 * actual[1]]
    hint = f"the destination comes first; if these are in order, say cudaMemcpy{right}"
    if not any(actual):
        hint = "one of them should be from cudaMalloc; for a variable, use cudaMemcpyToSymbol"
    rt.log.report("wrong-direction", message, rt.site, hint)
    if any(s and not is_device for s, is_device in zip(said, actual, strict=True)):
        raise Failed(Code.InvalidValue)


def _room(rt: Runtime, box: Box, extent: Extent, a: Allocation | None, side: int) -> int:
    """The bytes that can be copied. The host's own memory is checked where its size is known."""
    nbytes, what = box.reach(extent), ("the destination", "the source")[side]
    if a:
        _check_bounds(rt, a, box.address, nbytes, what)
        _note_if_short(rt, a, box.address, nbytes)
        return nbytes
    room = rt.channel.ask(Command.MEASURE, box.address)
    if room == NONE and 0 < rt.types[1 + side] < nbytes:
        # A type tells the size only of a whole variable: `rows[0]` may stand for all the rows.
        found = re.search(r"cudaMemcpy\w*\s*\(([^,()]*),([^,()]*),", rt.log.statement(rt.site))
        is_array = rt.types[1 + side] > rt.types[0]
        if found and re.fullmatch(
            r"\s*(&\s*)?\w+\s*" if is_array else r"\s*&\s*\w+\s*", found[1 + side]
        ):
            room = rt.types[1 + side]
    if room < nbytes:
        message = f"this copies {nbytes:,} bytes, but {what}, on the host, has only {room:,}"
        rt.log.report("bad-copy", message, rt.site, IN_BYTES * (room * rt.types[0] == nbytes))
    return min(room, nbytes)


def _check_bounds(rt: Runtime, a: Allocation, address: int, nbytes: int, what: str) -> None:
    start = address - a.address
    if 0 <= start <= a.size - nbytes:
        return
    if not start and a.size * rt.types[0] == nbytes and not counts_bytes(rt.log, a.site):
        message = f"this asks for {a.size:,} bytes, but {rt.log.line(rt.site)} takes {nbytes:,}"
        rt.log.report("size-in-elements", message, a.site, IN_BYTES, rt.site)
    else:
        message = (
            f"{what} takes bytes {start:,} to {start + nbytes:,} of {rt.describe(a)}, which has "
            f"{a.size:,}"
        )
        hint = "adding to a pointer counts elements, and a size counts bytes" * bool(start)
        rt.log.report("bad-copy", message, rt.site, hint, a.site)
    raise Failed(Code.InvalidValue)


def _note_if_short(rt: Runtime, a: Allocation, address: int, nbytes: int) -> None:
    """A copy of as many bytes as there are elements is a mistake, unless others do the rest."""
    element = rt.types[0] or (a.size // nbytes if a.name and a.size // nbytes in (4, 8) else 1)
    if address != a.address:
        rt.short_copies.pop(a, None)
    elif element > 1 and (nbytes * element == a.size != element**2 or nbytes % element):
        rt.short_copies.setdefault(a, (rt.site, nbytes, element))


def report_short_copies(rt: Runtime) -> None:
    for a, (site, nbytes, element) in rt.short_copies.items():
        if not counts_bytes(rt.log, site):
            message = (
                f"this covers only {nbytes:,} bytes of {rt.describe(a)}, which holds "
                f"{a.size // element:,} elements of {element} bytes each"
            )
            rt.log.report("size-in-elements", message, site, IN_BYTES)


def _prepare(rt: Runtime, to: Box, extent: Extent) -> None:
    if (a := rt.memory.find(to.address)) and np.prod(extent) == a.size:
        rt.memory.will_overwrite(a)


def _move(rt: Runtime, to: Box, source: Box, extent: Extent) -> list[Use]:
    memory, size = rt.memory, int(np.prod(extent))
    a, b = (_allocation(rt, box.address) for box in (to, source))  # a graph's may be freed by now
    if a is not b:
        _prepare(rt, to, extent)
    if b and b.kind == "device":
        memory.on_device(b)
    is_unset = bool(b and b.may_be_unset)
    hides = is_unset and not (a and a.kind == "device")

    def fetch(address: int, nbytes: int) -> Bytes:
        data = memory.view(b, address, nbytes)
        if data is None or (hides and has_marks(data, address)):
            memory.read(address, data := np.empty(nbytes, np.uint8))
            if hides and has_marks(data, address):
                hide_marks(data, address)
        return data

    if to.reach(extent) > size or source.reach(extent) > size:
        _scatter(rt, to, extent, source.over(fetch(source.address, source.reach(extent)), extent))
    elif not hides and (out := memory.view(a, to.address, size)) is not None:
        memory.read(source.address, out)
    elif a and b and a is not b and a.kind == b.kind == "device" and a.array and b.array:
        target, origin = memory.pointer(a, to.address), memory.pointer(b, source.address)
        with rt.backend.lock:
            rt.backend.copy(target.memory, target.offset, origin.memory, origin.offset, size)
    else:
        for at in range(0, size, _STAGED_BYTES):
            memory.write(to.address + at, fetch(source.address + at, min(size - at, _STAGED_BYTES)))
    if is_unset and a and a.kind == "device":
        memory.on_device(a)._pointer.memory.may_be_unset = True
    return [*use_of(rt, source, extent, writes=False), *use_of(rt, to, extent, writes=True)]


def _scatter(rt: Runtime, to: Box, extent: Extent, rows: NDArray[np.uint8] | np.uint8) -> None:
    """Write rows that have gaps between them."""
    memory, size = rt.memory, to.reach(extent)
    if (data := memory.view(memory.find(to.address), to.address, size)) is not None:
        to.over(data, extent)[...] = rows
        return
    memory.read(to.address, data := np.empty(size, np.uint8))
    to.over(data, extent)[...] = rows
    memory.write(to.address, data)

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
from kaio_nb.programs.memory import Allocation, has_marks, hide_marks, is_all_marks
from kaio_nb.programs.runtime import Operation, Runtime
from kaio_nb.programs.streams import Stream, Use

Extent = Sequence[int]  # bytes in a row, rows and slices
KINDS = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Default")
HOST_TO_DEVICE, DEVICE_TO_HOST, DEFAULT = 1, 2, 4
_WRITE_FIRST = "cudaMalloc sets no byte: launch the kernel that fills it, or copy to it, first"
_STAGED_BYTES = 1 << 26
_POINTER_BYTES = 8
_HANDLE_BYTES = (_POINTER_BYTES, 3 * _POINTER_BYTES)  # of a pointer and of a std::vector
_PLAIN_CALLS = "cudaMem(?:cpy|set)(?:Async)?"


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
    for a, box, other_room in zip(ends, (to, source), rooms[::-1], strict=True):
        if a:
            _note_if_short(rt, a, box.address, box.reach(extent), other_room)
    if extent[1] == extent[2] == 1:
        extent = min(extent[0], *rooms), 1, 1
    elif rooms[0] < to.reach(extent) or rooms[1] < source.reach(extent):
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
    _note_if_short(rt, a, to.address, to.reach(extent))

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
        hint = _without_ampersand(_argument(rt, said.index(True))) or hint
    rt.log.report("wrong-direction", message, rt.site, hint)
    if any(s and not is_device for s, is_device in zip(said, actual, strict=True)):
        raise Failed(Code.InvalidValue)


def _room(rt: Runtime, box: Box, extent: Extent, a: Allocation | None, side: int) -> int:
    """The bytes from there on, or NONE. On the host's own side, they are not always known."""
    nbytes, what = box.reach(extent), ("the destination", "the source")[side]
    if a:
        _check_bounds(rt, a, box.address, nbytes, what)
        room = a.address + a.size - box.address
    else:
        room = rt.channel.ask(Command.MEASURE, box.address)
    if nbytes == _POINTER_BYTES < room != NONE and not (a and a.name):
        _check_not_of_pointer(rt, side)
    hint, typed, is_array = "", rt.types[1 + side], rt.types[1 + side] > rt.types[0]
    # A type tells the size only of a whole variable: `rows[0]` may stand for all the rows.
    if room == NONE and typed and (typed < nbytes or (is_array and typed == nbytes)):
        name = _argument(rt, side)
        if re.fullmatch(r"&?\w+" if is_array else r"&\w+", name):
            room, hint = typed, _without_ampersand(name) * (typed in _HANDLE_BYTES)
    if room < nbytes:
        message = f"this copies {nbytes:,} bytes, but {what}, on the host, has only {room:,}"
        hint = IN_BYTES if room * rt.types[0] == nbytes and not hint else hint
        rt.log.report("bad-copy", message, rt.site, hint)
    return room


def _argument(rt: Runtime, side: int) -> str:
    """The text of a copy's pointer, unless the line leaves that in doubt."""
    calls = rt.log.arguments(rt.site, _PLAIN_CALLS)
    return "".join(calls[0][side : side + 1]) if len(calls) == 1 else ""


def _without_ampersand(argument: str) -> str:
    if not re.fullmatch(r"&\w+", argument):
        return ""
    name = argument[1:]
    return (
        f"`{argument}` is where the variable `{name}` is: for a pointer leave out the &, and for "
        f"a vector pass {name}.data()"
    )


def _check_not_of_pointer(rt: Runtime, side: int) -> None:
    name, calls = _argument(rt, side), rt.log.arguments(rt.site, _PLAIN_CALLS)
    if name.isidentifier() and {f"sizeof({name})", f"sizeof{name}"}.intersection(calls[0]):
        message = f"this covers only 8 bytes: sizeof({name}) is the size of the pointer itself"
        rt.log.report("bad-copy", message, rt.site, IN_BYTES)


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


def _note_if_short(rt: Runtime, a: Allocation, address: int, nbytes: int, other: int = 0) -> None:
    """A copy of as many bytes as there are elements is a mistake, unless others do the rest, or
    that is all the room at its `other` end."""
    element = rt.types[0] or (a.size // nbytes if a.name and a.size // nbytes in (4, 8) else 1)
    if address != a.address:
        rt.short_copies.pop(a, None)
    elif element > 1 and (nbytes % element or other != nbytes == a.size / element != element):
        rt.short_copies.setdefault(a, (rt.site, nbytes, element))


def report_short_copies(rt: Runtime) -> None:
    for a, (site, nbytes, element) in rt.short_copies.items():
        # Where the allocation's own size is a plain number, the program counts bytes by hand.
        is_likely = nbytes % element or a.name or counts_bytes(rt.log, a.site)
        if is_likely and not counts_bytes(rt.log, site):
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

    if b in rt.unwritten and size == b.size and rt.unwritten[b][0] == b.version:
        rt.log.add(rt.unwritten.pop(b)[1], is_note=True)

    def fetch(address: int, nbytes: int) -> Bytes:
        data = memory.view(b, address, nbytes)
        if data is None or (hides and has_marks(data, address)):
            memory.read(address, data := np.empty(nbytes, np.uint8))
            if hides and b and has_marks(data, address):
                if nbytes == size and is_all_marks(data, address):
                    message = f"this copies bytes of {rt.describe(b)} that nothing has written"
                    rt.log.report("unwritten", message, rt.site, _WRITE_FIRST, is_note=True)
                hide_marks(data, address)
        return data

    if to.reach(extent) > size or source.reach(extent) > size:
        _scatter(rt, to, extent, source.over(fetch(source.address, source.reach(extent)), extent))
    elif not hides and (out := memory.view(a, to.address, size)) is not None:
        memory.read(source.address, out)
    elif a and b and a is not b and a.kind == b.kind == "device":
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

"""A program's allocations, and where the bytes of each are.

Addresses are ours, and none is used twice, so a stale pointer is always known for one. Device
addresses are mapped nowhere, so the host faults on them. Pinned and managed memory is a file that
both processes map. A backend that cannot use it in place borrows it until the host next waits.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kaio_nb import ir
from kaio_nb.arrays import device_array, regions
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.backends.host import host_bytes
from kaio_nb.backends.protocol import Backend, Bytes, Pointer
from kaio_nb.backends.protocol import Memory as Block
from kaio_nb.programs.channel import Channel, Command
from kaio_nb.programs.errors import Code, Failed
from kaio_nb.programs.findings import Site

MARGIN = 1 << 19  # a pointer this near to an allocation belongs to it
# No pair of likely 32-bit numbers reads as one of these addresses.
_DEVICE_START, _SHARED_START, _ROOM = 0x1D5A_9C30_0000, 0x2E6B_A740_0000, 1 << 43
_ALIGNMENT = 256
_BYTE = np.dtype(np.uint8)
_MARK = np.uint32(ir.UNSET_WORD)
_SCANNED_AT_ONCE = 1 << 20  # words

# Registered memory is the program's own, which it has pinned.
Kind = Literal["device", "managed", "pinned", "registered"]


@dataclass(eq=False)
class Allocation:
    """`name` is a variable's. `array` has its bytes on the backend, and `shared` in the file.

    One that `is_fresh` has yet to be filled, and one that `is_dirty` to be given back. Its
    `version` counts the times that it was seen to change.
    """

    address: int
    size: int
    kind: Kind
    site: Site
    name: str = ""
    freed: Site | None = None
    array: DeviceArray | None = None
    shared: Bytes | None = None
    is_fresh: bool = False
    is_dirty: bool = False
    is_reset: bool = False  # whether it was cudaDeviceReset that freed it
    version: int = 0

    @property
    def may_be_unset(self) -> bool:
        return self.array is not None and self.array._pointer.memory.may_be_unset


@dataclass(frozen=True, eq=False)
class Arena:
    """All the allocations in one array, for a kernel that follows pointers. See `ptx.Extents`."""

    array: DeviceArray
    table: DeviceArray
    offsets: dict[Allocation, int]


class Memory:
    """If it `marks`, new device memory is filled so that the checker can tell it is unset."""

    def __init__(self, backend: Backend, channel: Channel, file: int, marks: bool) -> None:
        self._backend, self._channel, self._file, self._marks = backend, channel, file, marks
        self.live: dict[Allocation, None] = {}
        self.used = 0
        self._next = {"device": _DEVICE_START, "shared": _SHARED_START}
        self._starts: list[int] = []
        self._all: list[Allocation] = []
        self._borrowed: set[Allocation] = set()
        self._arena: Arena | None = None
        self.heap: DeviceArray | None = None  # once a kernel leaves what its malloc gave in memory

    @cached_property
    def total(self) -> int:
        """The host needs memory too, and the checker copies what a launch writes."""
        return _available() // 2 >> 20 << 20

    @cached_property
    def _mapping(self) -> mmap.mmap:
        os.ftruncate(self._file, _ROOM)
        return mmap.mmap(self._file, _ROOM)

    def allocate(self, size: int, kind: Kind, site: Site, name: str = "") -> Allocation:
        space = "device" if kind == "device" else "shared"
        address, start = self._next[space], _DEVICE_START if kind == "device" else _SHARED_START
        is_bounded = self._backend.on_host or kind != "device"
        if address + size > start + _ROOM or (is_bounded and size > self.total - self.used):
            free = self.total - self.used
            raise Failed(
                Code.MemoryAllocation, f"it asks for {size:,} bytes, and {free:,} are free"
            )
        new = Allocation(address, size, kind, site, name)
        try:
            if kind == "device":
                self._move(new, self._empty(size)._pointer)
                new.is_fresh = True
            else:
                new.shared = np.frombuffer(self._mapping, _BYTE, size, address - start)
                if not self._channel.ask(Command.MAP, address, size, address - start):
                    raise MemoryError
        except (MemoryError, OSError):
            raise Failed(Code.MemoryAllocation, f"there is no room for {size:,} bytes") from None
        self._next[space] += _round_up(size + 2 * MARGIN, 2 * MARGIN)
        self.used += size
        return self.add(new)

    def add(self, new: Allocation) -> Allocation:
        at = bisect_right(self._starts, new.address)
        self._starts.insert(at, new.address)
        self._all.insert(at, new)
        self.live[new], self._arena = None, None
        return new

    def free(self, old: Allocation, site: Site) -> None:
        self.give_back()
        del self.live[old]
        if old.kind == "registered":
            at = self._all.index(old)
            del self._all[at], self._starts[at]
        else:
            self.used -= old.size
        if old.shared is not None:
            self._channel.send(Command.UNMAP, old.address, old.size)
            length = _round_up(old.size, mmap.PAGESIZE)
            self._mapping.madvise(mmap.MADV_REMOVE, old.address - _SHARED_START, length)
        old.freed, old.array, old.shared, self._arena = site, None, None, None

    def find(self, address: int) -> Allocation | None:
        """The allocation, perhaps freed, that an address is in or near."""
        for margin in (0, MARGIN):
            at = bisect_right(self._starts, address + margin) - 1
            found = self._all[at] if at >= 0 else None
            if found and address < found.address + found.size + margin:
                return None if margin and found.kind == "registered" else found
        return None

    def on_device(self, a: Allocation) -> DeviceArray:
        """Its bytes, ready for a kernel."""
        if a.array is None:
            if a.shared is not None and self._backend.on_host:
                block = Block(a.shared.ctypes.data, a.size, a.shared)
                self._move(a, Pointer(block, 0))
            else:
                self._borrow(a, self._empty(a.size)._pointer)
        assert a.array is not None
        if a.is_fresh:
            block, a.is_fresh = a.array._pointer.memory, False
            with self._backend.lock:
                self._backend.fill(block, ir.UNSET_WORD * self._marks)
            block.may_be_unset = self._marks
        return a.array

    def typed(self, a: Allocation, dtype: DTypeLike) -> DeviceArray:
        """All the whole elements of a type that it has room for."""
        dtype, pointer = np.dtype(dtype), self.on_device(a)._pointer
        return DeviceArray(
            self._backend, pointer, dtype, (a.size // dtype.itemsize,), (dtype.itemsize,)
        )

    def arena(self) -> Arena:
        """The allocations move into it, so it is made again only once there are others."""
        if self._arena is not None:
            return self._arena
        self.give_back()
        live = sorted(self.live, key=lambda a: a.address)
        ends = np.cumsum([_ALIGNMENT, *(_round_up(a.size, _ALIGNMENT) for a in live)]).tolist()
        whole, offsets = self._empty(ends[-1]), dict(zip(live, ends, strict=False))
        block = whole._pointer.memory
        for a, offset in offsets.items():
            if a.kind == "device":
                old = self.on_device(a)._pointer
                with self._backend.lock:
                    self._backend.copy(block, offset, old.memory, old.offset, a.size)
                block.may_be_unset |= old.memory.may_be_unset
                self._move(a, Pointer(block, offset))
            else:
                self._borrow(a, Pointer(block, offset))
        rows = np.full((3, 1 << max(len(live) - 1, 0).bit_length()), 1 << 62, np.int64)
        rows[:, : len(live)] = [a.address for a in live], [a.size for a in live], ends[:-1]
        table = device_array.empty(self._backend, (rows.size,), np.int64)
        table[...] = rows.ravel()
        words = DeviceArray(
            self._backend, whole._pointer, np.dtype(np.uint64), (ends[-1] // 8,), (8,)
        )
        regions.stand_in(words, 0, block)
        self._arena = Arena(words, table, offsets)
        return self._arena

    def keep_heap(self, words: NDArray[np.uint32]) -> None:
        self.heap = device_array.empty(self._backend, words.shape, words.dtype)
        self.heap[...] = words

    def give_back(self, kind: Kind | None = None) -> None:
        """Return to the host what the backend has borrowed."""
        for a in [a for a in self._borrowed if kind in (None, a.kind)]:
            assert a.array is not None
            if a.is_dirty:
                data = np.empty(a.size, _BYTE) if a.shared is None else a.shared
                regions.read(self._backend, a.array._pointer, data)
                if a.shared is None:
                    self._channel.write(a.address, data)
            self._borrowed.remove(a)
            a.array, a.is_dirty, self._arena = None, False, None

    def view(self, a: Allocation | None, address: int, nbytes: int) -> Bytes | None:
        """The bytes themselves, if this process can reach them."""
        if a is None or a.kind == "registered":
            return None
        if a.shared is not None:
            if a in self._borrowed:
                self.give_back()
            return a.shared[address - a.address :][:nbytes]
        if not self._backend.on_host:
            return None
        pointer = self.pointer(a, address)
        return host_bytes(pointer.memory, pointer.offset, nbytes)

    def pointer(self, a: Allocation, address: int) -> Pointer:
        start = self.on_device(a)._pointer
        return Pointer(start.memory, start.offset + address - a.address)

    def read(self, address: int, out: Bytes) -> None:
        """From any memory. The caller has checked that an allocation holds it all."""
        a = self.find(address)
        if (data := self.view(a, address, out.size)) is not None:
            out[:] = data
        elif a and a.kind == "device":
            regions.read(self._backend, self.pointer(a, address), out)
        else:
            self._channel.read(address, out)

    def write(self, address: int, data: Bytes) -> None:
        a = self.find(address)
        if (out := self.view(a, address, data.size)) is not None:
            out[:] = data
        elif a and a.kind == "device":
            pointer = self.pointer(a, address)
            device_array.upload(self._backend, pointer.memory, pointer.offset, data)
        else:
            self._channel.write(address, data)

    def will_overwrite(self, a: Allocation) -> None:
        """All of it is about to be set, so it needs no filling."""
        a.is_fresh = False
        if a.array is not None and a.array._pointer.memory.nbytes < a.size + 8:
            a.array._pointer.memory.may_be_unset = False

    def clear_marks(self, a: Allocation) -> None:
        """Once a read of unset memory is reported, the program goes on with a GPU's usual zeros."""
        if a.may_be_unset:
            self.read(a.address, data := np.empty(a.size & ~3, _BYTE))
            words = data.view(np.uint32)
            words[words == _MARK] = 0
            self.write(a.address, data)

    def _empty(self, size: int) -> DeviceArray:
        return device_array.empty(self._backend, (_round_up(size, 8),), _BYTE)

    def _move(self, a: Allocation, pointer: Pointer) -> None:
        a.array = DeviceArray(self._backend, pointer, _BYTE, (a.size,), (1,))
        regions.stand_in(a.array, a.address, pointer.memory)

    def _borrow(self, a: Allocation, to: Pointer) -> None:
        if (data := a.shared) is None:
            self._channel.read(a.address, data := np.empty(a.size, _BYTE))
        device_array.upload(self._backend, to.memory, to.offset, data)
        self._move(a, to)
        self._borrowed.add(a)


def has_marks(data: Bytes, address: int) -> bool:
    words = _words(data, address)
    parts = (words[at : at + _SCANNED_AT_ONCE] for at in range(0, words.size, _SCANNED_AT_ONCE))
    return any((part == _MARK).any() for part in parts)


def is_all_marks(data: Bytes, address: int) -> bool:
    words = _words(data, address)
    return bool(words.size and words[0] == _MARK and (words == _MARK).all())


def hide_marks(data: Bytes, address: int) -> None:
    """The host sees zeros where nothing was written. A lone mark may be data, so it stays."""
    words = _words(data, address)
    marked = words == _MARK
    pairs = marked[1:] & marked[:-1]
    words[1:][pairs] = words[:-1][pairs] = 0


def _words(data: Bytes, address: int) -> NDArray[Any]:
    aligned = data[-address % 4 :]
    return aligned[: aligned.size & ~3].view(np.uint32)


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def _available() -> int:
    """Free memory, within any limit on the container."""
    found = re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
    available = int(found[1]) << 10 if found else 1 << 32
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            available = min(available, int(Path("/sys/fs/cgroup", name).read_text()))
    return available

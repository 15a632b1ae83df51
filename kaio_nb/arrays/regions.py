"""Finds the arrays that overlap, and copies them so that they still do."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio_nb.arrays import layout
from kaio_nb.arrays.device_array import DeviceArray, download, upload
from kaio_nb.arrays.interop import Array, is_writeable, locate
from kaio_nb.backends.devices import wait_for
from kaio_nb.backends.host import host_bytes
from kaio_nb.backends.protocol import Backend, Memory, Pointer

_ALIGNMENT = 16
_ORIGINALS: dict[tuple[int, int], int] = {}


@dataclass
class Region:
    """The bytes that some overlapping arrays span. `offsets` locates each one's first element."""

    space: int
    low: int
    high: int
    arrays: dict[str, Array] = field(default_factory=dict)
    offsets: dict[str, int] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return self.high - self.low

    @property
    def home(self) -> Backend | None:
        """The device that holds the bytes, or None for the host."""
        first = next(iter(self.arrays.values()))
        return first._backend if self.space and isinstance(first, DeviceArray) else None

    @property
    def padding(self) -> int:
        """Bytes to leave ahead of a copy, so that each array starts as aligned as it did."""
        return self.low % _ALIGNMENT if len(self.arrays) > 1 or any(self.offsets.values()) else 0

    @property
    def is_sparse(self) -> bool:
        """Whether it is one array that skips most of its bytes, such as a column of a matrix."""
        return len(self.arrays) == 1 and self.nbytes > 2 * next(iter(self.arrays.values())).nbytes

    @property
    def may_be_unset(self) -> bool:
        arrays = self.arrays.values()
        return all(isinstance(a, DeviceArray) and a._pointer.memory.may_be_unset for a in arrays)

    def is_on(self, backend: Backend) -> bool:
        """Whether that backend can use the bytes where they are."""
        return self.home is backend or (self.home is None and backend.on_host)

    def start(self) -> Pointer:
        """The lowest byte, where it is now."""
        name, first = next(iter(self.arrays.items()))
        if isinstance(first, DeviceArray) and first._backend.dlpack_device is None:
            return Pointer(first._pointer.memory, first._pointer.offset - self.offsets[name])
        return Pointer(
            Memory(self.low, self.nbytes, tuple(self.arrays.values()), self.may_be_unset), 0
        )

    def copy_to(self, backend: Backend | None) -> Pointer:
        """Copy the bytes to a device, or to the host for None, and give the lowest."""
        copy = self._copy_to(backend)
        copy.memory.may_be_unset = self.may_be_unset
        return copy

    def _copy_to(self, backend: Backend | None) -> Pointer:
        home, start, padding = self.home, self.start(), self.padding
        if backend is not None and home is backend:
            with backend.lock:
                memory = backend.allocate(padding + self.nbytes)
                if self.nbytes:
                    backend.copy(memory, padding, start.memory, start.offset, self.nbytes)
            return Pointer(memory, padding)
        if home is None and backend is not None:
            data = host_bytes(start.memory)
        else:
            owner = np.empty(padding + self.nbytes, np.uint8)
            data = owner[padding:]
            read(home, start, data)
            if backend is None:
                return Pointer(Memory(owner.ctypes.data, owner.size, owner), padding)
        with backend.lock:
            memory = backend.allocate(padding + self.nbytes)
            if self.nbytes:
                upload(backend, memory, padding, data)
        return Pointer(memory, padding)

    def views(self, backend: Backend | None, start: Pointer) -> dict[str, Array]:
        """The same arrays, over a copy of the bytes that begins at `start`."""
        views: dict[str, Array] = {}
        for name, array in self.arrays.items():
            pointer = Pointer(start.memory, start.offset + self.offsets[name])
            form = array.dtype, array.shape, array.strides
            if backend is not None:
                views[name] = DeviceArray(backend, pointer, *form, is_writeable(array))
            else:
                views[name] = view = _host_view(pointer, *form)
                view.flags.writeable = is_writeable(array)
            if array.size and locate(views[name]) != locate(array):
                stand_in(views[name], address(array), start.memory)
        return views


def stand_in(array: Array, original: int, memory: Memory) -> None:
    """For as long as its `memory` lives, pointers know the array by the `original` address."""
    _ORIGINALS[place := locate(array)] = original
    weakref.finalize(memory, _ORIGINALS.pop, place, None)


def address(array: Array) -> int:
    """What a pointer to its first element holds. A private copy answers for its original, so that
    the pointers in it still hold."""
    space, start = place = locate(array)
    if isinstance(array, DeviceArray) and array._backend.dlpack_device is None:
        start += 1 << 57 | space % (1 << 28) >> 4 << 33  # the device has no addresses
    return _ORIGINALS.get(place, start)


def read(home: Backend | None, start: Pointer, out: NDArray[np.uint8]) -> None:
    if not out.size:
        return
    if home is None:
        out[:] = host_bytes(start.memory, start.offset, out.size)
        return
    wait_for(home)
    download(home, start.memory, start.offset, out)


def _host_view(
    pointer: Pointer, dtype: np.dtype[Any], shape: layout.Shape, strides: layout.Shape
) -> NDArray[Any]:
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, host_bytes(pointer.memory).data, pointer.offset, strides)


def find(arrays: Mapping[str, Array]) -> list[Region]:
    """Each array is in one region. Regions, and the arrays in them, keep the order given."""
    places = {}
    for name, array in arrays.items():
        space, address = locate(array)
        low, high = layout.reach(array.shape, array.strides, array.dtype.itemsize)
        places[name] = space, address + low, address + high, address

    region_of: dict[str, Region] = {}
    last: Region | None = None
    for name in sorted(places, key=places.__getitem__):
        space, low, high, _ = places[name]
        if low == high:
            region_of[name] = Region(space, low, high)
            continue
        if last is None or last.space != space or low >= last.high:
            last = Region(space, low, high)
        last.high = max(last.high, high)
        region_of[name] = last

    for name, array in arrays.items():
        region = region_of[name]
        region.arrays[name] = array
        region.offsets[name] = places[name][3] - region.low
    return list({id(region_of[name]): region_of[name] for name in arrays}.values())


def overlap(first: Array, second: Array) -> bool:
    """Whether the bytes that they span meet."""
    return len(find({"first": first, "second": second})) == 1


def clashes(spans: Iterable[tuple[int, int, int]]) -> list[tuple[int, int, int, int]]:
    """For each pair of (name, low, high), the open interval of address differences that overlap."""
    found = []
    earlier: list[tuple[int, int, int]] = []
    for b, b_low, b_high in spans:
        if b_low < b_high:
            for a, a_low, a_high in earlier:
                found.append((a, b, b_low - a_high, b_high - a_low))
            earlier.append((b, b_low, b_high))
    return found


def copy(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Copies on the same devices, which overlap as the originals do."""
    copies: dict[str, Array] = {}
    for region in find(arrays):
        name, first = next(iter(region.arrays.items()))
        if region.is_sparse and isinstance(first, np.ndarray):
            copies[name] = packed = first.copy()
            packed.flags.writeable = first.flags.writeable
        else:
            backend = first._backend if isinstance(first, DeviceArray) else None
            copies |= region.views(backend, region.copy_to(backend))
    return copies


def copy_bytes(arrays: Mapping[str, Array]) -> int:
    """The memory that `copy` takes."""
    total = 0
    for region in find(arrays):
        packed = region.is_sparse and region.home is None
        total += next(iter(region.arrays.values())).nbytes if packed else region.nbytes
    return total

"""The bytes behind each buffer. An address here counts bytes from the buffer's base."""

from __future__ import annotations

import copy

import numpy as np

from kaio_nb import ir
from kaio_nb.sim.values import UNSIGNED, Value

_ALIGNMENT = 16


class Allocation:
    """Bytes that every thread sees. Addresses from `low` up to `high` are inside it."""

    def __init__(self, data: Value, base: int = 0) -> None:
        self.data = data
        self.base = base
        self.low, self.high = -base, len(data) - base
        self._views: dict[ir.Scalar, Value] = {}

    def view(self, type: ir.Scalar) -> Value:
        """The bytes as elements, one of which starts at the base. A bool is seen as its byte."""
        view = self._views.get(type)
        if view is None:
            start = self.base % type.size
            end = start + max(0, len(self.data) - start) // type.size * type.size
            dtype = UNSIGNED[1] if type is ir.BOOL else type.numpy
            view = self._views[type] = self.data[start:end].view(dtype)
        return view

    def locate(self, type: ir.Scalar, address: Value, lanes: Value) -> tuple[Value, Value]:
        """An array, and the index in it of each lane's element. Addresses must be inside."""
        return self.view(type), (address + self.base) >> (type.size.bit_length() - 1)


class Copies(Allocation):
    """A copy for each block of shared memory, or for each thread of local memory."""

    def __init__(self, nbytes: int, lanes: int, lanes_per_copy: int) -> None:
        self.stride = nbytes + -nbytes % _ALIGNMENT
        super().__init__(np.zeros(lanes // lanes_per_copy * self.stride, np.uint8))
        self.high = nbytes
        self._starts = np.arange(lanes) // lanes_per_copy * self.stride

    def blank(self) -> Copies:
        """Memory of the same shape, all 0."""
        other = copy.copy(self)
        other.data, other._views = np.zeros(len(self.data), np.uint8), {}
        return other

    def place(self, address: Value, lanes: Value) -> Value:
        """Where each lane's element is in `data`."""
        starts = self._starts if lanes.shape == self._starts.shape else self._starts[lanes]
        placed: Value = starts + address
        return placed

    def locate(self, type: ir.Scalar, address: Value, lanes: Value) -> tuple[Value, Value]:
        return self.view(type), self.place(address, lanes) >> (type.size.bit_length() - 1)

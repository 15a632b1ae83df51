"""Turns addresses back into the elements of arrays as the user declared them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kaio_nb import ir
from kaio_nb.backends.protocol import Launch
from kaio_nb.sim.values import Value


@dataclass(frozen=True)
class Layout:
    """`strides` count elements of `size` bytes. The last axis may be the words of one `record`."""

    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    size: int
    source_type: ir.SourceType | None = None
    record: ir.SourceType | None = None

    def indices(self, address: Value) -> list[Value]:
        """An index array for each axis."""
        axes = [a for a, stride in enumerate(self.strides) if stride and self.shape[a] > 1]
        lowest = sum(self.strides[a] * (self.shape[a] - 1) for a in axes if self.strides[a] < 0)
        rest = address // self.size - lowest
        indices = [np.zeros_like(address)] * len(self.shape)
        for axis in sorted(axes, key=lambda a: -abs(self.strides[a])):
            stride, last = self.strides[axis], self.shape[axis] - 1
            index = np.clip(rest // abs(stride), 0, last)
            rest = rest - index * abs(stride)
            indices[axis] = index if stride > 0 else last - index
        return indices

    def flat(self, address: Value) -> Value:
        if self.strides == _dense(self.shape):
            return np.asarray(np.clip(address // self.size, 0, max(0, math.prod(self.shape) - 1)))
        flat = np.zeros_like(address)
        for index, extent in zip(self.indices(address), self.shape, strict=True):
            flat = flat * extent + index
        return flat

    def element(self, address: int) -> str:
        if self.source_type:
            return self.name + self.source_type.path(address)
        indices = [int(index[0]) for index in self.indices(np.array([address]))]
        field = (
            self.record.path(indices.pop() * self.size + address % self.size) if self.record else ""
        )
        return f"{self.name}{indices or ''}{field}"


def layouts(function: ir.Function, launch: Launch) -> dict[ir.Buffer, Layout]:
    given = dict(zip(function.layout(), launch.values, strict=True))

    def number(operand: ir.Operand) -> int:
        value = operand.value if isinstance(operand, ir.Const) else given[operand]
        assert isinstance(value, (int, np.integer))
        return int(value)

    found = {
        p.buffer: Layout(
            p.name,
            tuple(map(number, p.shape)),
            tuple(map(number, p.strides)),
            p.buffer.dtype.size,
            record=p.buffer.source_type,
        )
        for p in function.params
        if isinstance(p, ir.ArrayParam)
    }
    for buffer in ir.buffers(function.body):
        if buffer not in found:
            size = buffer.dtype.size
            shape = (launch.shared_bytes // size,) if buffer.shape is None else buffer.shape
            found[buffer] = Layout(buffer.name, shape, _dense(shape), size, buffer.source_type)
    return found


def _dense(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))

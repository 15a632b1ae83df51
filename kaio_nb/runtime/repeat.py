"""The short way for a launch that is just like an earlier one, but for where its arrays are."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, Literal

import numpy as np

from kaio_nb import ir, timeline
from kaio_nb.backends.protocol import Launch, Memory, Pointer
from kaio_nb.runtime import devices, glance, layout
from kaio_nb.runtime.arrays import locate
from kaio_nb.runtime.call import Call, report, start
from kaio_nb.runtime.compiled import loosely
from kaio_nb.runtime.device_array import DeviceArray
from kaio_nb.runtime.glance import FIRST, Key

_MAX_REPEATS = 256
_F32_MAX = float(np.finfo(np.float32).max)

Overlaps = tuple[tuple[int, int, int], ...]


class Repeats:
    """One kernel's earlier launches, by their key and then by how their arrays overlap."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Alike] = {}
        self._restless: list[int] = []  # the integer arguments that keep changing
        self._glance = glance.for_types()  # the one that the last launch took

    def clear(self) -> None:
        self._known.clear()

    def launch(
        self, options: Hashable, args: Sequence[Any], stream: int | None
    ) -> Literal[True] | tuple[Key, list[int]] | None:
        """True if it is done. Otherwise the key and addresses to `add`, if there are any.

        Every call on this path shows in the time of a launch, so it makes few.
        """
        found = self._glance(options, args, stream)
        if found is False:
            self._glance = glance.for_types(*map(type, args))
            found = self._glance(options, args, stream)
        if not found:
            return None
        key, addresses, stream = found
        try:
            alike = self._known.get(key)
        except TypeError:  # a list as the grid
            return None
        if alike is None and self._restless:
            alike = self._known.get(self._loosened(key))
        if alike is not None:
            seen, repeat = alike.last
            if seen != addresses:
                repeat = alike.repeats.get(alike.overlaps(addresses))
                alike.last = addresses, repeat
            if repeat is not None and repeat.launch(args, addresses, stream):
                return True
        return key, addresses

    def add(self, key: Key, addresses: list[int], call: Call, names: Sequence[str]) -> None:
        """`names` are the parameters that were given, in order."""
        if not _can_repeat(call, addresses, names):
            return
        repeat = Repeat(call, names)
        if repeat.integers:
            self._restless = [position for _, position, _ in repeat.integers]
            key = self._loosened(key)
        if len(self._known) >= _MAX_REPEATS:
            self._known.clear()
        alike = self._known.setdefault(key, _Alike(repeat.reaches))
        overlaps = alike.overlaps(addresses)
        if overlaps and not repeat.allows_overlap:
            return
        if len(alike.repeats) >= _MAX_REPEATS:
            alike.repeats.clear()
        alike.repeats[overlaps], alike.last = repeat, (addresses, repeat)

    def _loosened(self, key: Key) -> Key:
        items = list(key)
        for position in self._restless:
            if position + FIRST < len(items) and type(number := items[position + FIRST]) is int:
                items[position + FIRST] = loosely(number)
        return (*items, *self._restless)


class _Alike:
    def __init__(self, reaches: Sequence[tuple[int, int]]) -> None:
        self.reaches = reaches
        self.repeats: dict[Overlaps, Repeat] = {}
        self.last: tuple[list[int], Repeat | None] = [-1], None

    def overlaps(self, addresses: Sequence[int]) -> Overlaps:
        """Each array that starts within a run of overlapping ones, its first, and how far in."""
        spans = [
            (addresses[at] + low, addresses[at] + high, at)
            for at, (low, high) in enumerate(self.reaches)
            if high > low
        ]
        spans.sort()
        found, first, begin, end = [], 0, 0, 0
        for low, high, at in spans:
            if low < end:
                found.append((at, first, low - begin))
            else:
                first, begin = at, low
            if high > end:
                end = high
        return tuple(found)


def _can_repeat(call: Call, addresses: Sequence[int], names: Sequence[str]) -> bool:
    """Its arrays were all given and are used in place, and its floats stay floats."""
    arrays = call.arrays
    if not (arrays and call.binding.placement.in_place and math.prod(call.grid)):
        return False
    if not (arrays.keys() <= set(names) and len(arrays) == len(addresses)):
        return False
    for name, address in zip((n for n in names if n in arrays), addresses, strict=True):
        if not isinstance(call.arguments[name], DeviceArray) and locate(arrays[name])[1] != address:
            return False
    types = {p.name: p.value.type for p in call.function.params if isinstance(p, ir.ScalarParam)}
    floats = (name for name in names if type(call.arguments[name]) is float)
    return all(types.get(name) in (ir.F32, ir.F64) for name in floats)


class Repeat:
    """A launch with its arrays and floats left blank, so that it keeps no memory alive."""

    def __init__(self, call: Call, names: Sequence[str]) -> None:
        self._name, self._backend = call.kernel.name, call.backend
        self._program = call.load().program
        self._is_current = call.binding.compiled.lowered.is_current
        self._shape = call.grid, call.block, call.shared_bytes
        self._values: list[Any] = list(call.binding.layout())
        self._enqueue = self._program.shortcut(*self._shape)
        index = {value: at for at, value in enumerate(call.function.layout())}
        params = {param.name: param for param in call.function.params}
        self._places, self._positions, self._floats, self.reaches = [], [], [], []
        # Those that may differ from this launch's: where each goes and comes from, and its range.
        self.integers: list[tuple[int, int, range]] = []
        bounds = call.holds_for()
        for position, name in enumerate(names):
            param = params.get(name)
            if isinstance(param, ir.ArrayParam):
                array = call.arrays[name]
                self._places.append(index[param.buffer])
                self._positions.append(position)
                self.reaches.append(layout.reach(array.shape, array.strides, array.dtype.itemsize))
            elif param and type(call.arguments[name]) is float:
                self._floats.append((index[param.value], position, param.value.type is ir.F32))
            elif param and type(call.arguments[name]) is int and not call.grid_inferred:
                low, high = bounds[index[param.value]] or (0, 0)
                if low < high:
                    fits = range(
                        max(low, param.value.type.min), min(high, param.value.type.max) + 1
                    )
                    self.integers.append((index[param.value], position, fits))
        self._numbered = [(at, number) for number, at in enumerate(self._places)]
        # Otherwise the arrays of an alias group must be given as one `Memory`.
        self.allows_overlap = self._enqueue is not None or all(
            isinstance(call.arguments[name], DeviceArray) for name in call.arrays
        )

    def launch(self, args: Sequence[Any], addresses: list[int], stream: int) -> bool:
        """False if it turns out to need the long way after all."""
        if not self._is_current():
            return False
        values, backend = self._values.copy(), self._backend
        for at, position, _ in self._floats:
            value = values[at] = args[position]
            if not -_F32_MAX <= value <= _F32_MAX:  # it may be an overflow to report
                return False
        for at, position, fits in self.integers:
            value = values[at] = args[position]
            if value not in fits:
                return False
        with backend.lock:
            if self._enqueue and not timeline.recorders:
                for at, number in self._numbered:
                    values[at] = addresses[number]
                if self._enqueue(values, stream):
                    return True
            if backend.has_fault():
                devices.settle(backend)
            self._fill(values, args, addresses)
            launch = Launch(*self._shape, values, stream)
            outcome = start(self._name, backend, self._program, launch)
        if outcome is not None:
            report(outcome)
        return True

    def _fill(self, values: list[Any], args: Sequence[Any], addresses: list[int]) -> None:
        for at, _, single in self._floats:
            if single:
                values[at] = float(np.float32(values[at]))
        arrays = zip(self._places, self._positions, addresses, self.reaches, strict=True)
        for at, position, address, (low, high) in arrays:
            array = args[position]
            if isinstance(array, DeviceArray):
                values[at] = array._pointer
            else:
                values[at] = Pointer(Memory(address + low, high - low, array), -low)

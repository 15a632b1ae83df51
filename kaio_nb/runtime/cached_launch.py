"""A planned launch with its addresses and numbers left blank, so that it can be made again."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from kaio_nb import ir
from kaio_nb.analysis.intervals import Interval
from kaio_nb.arrays import adapters, layout
from kaio_nb.arrays.interop import Array, identity
from kaio_nb.arrays.regions import clashes
from kaio_nb.backends import devices
from kaio_nb.backends.protocol import Launch, Memory, Pointer
from kaio_nb.runtime import shape
from kaio_nb.runtime.call import Call, report, start
from kaio_nb.support import context

_F32_MAX = float(np.finfo(np.float32).max)
_F32_INTEGERS = -(2**24), 2**24
_recorders = context.root.recorders
_Picker = Callable[[Sequence[Any]], tuple[Any, ...]]


class _Extent(NamedTuple):
    """An array's first axis. The launch's value number `at` is `scale` times its length."""

    length: int
    lengths: range
    at: int
    scale: int
    stride: int


def cache_launch(
    call: Call,
    names: Sequence[str],
    forms: Sequence[Hashable],
    values: Sequence[Any],
    fixed: Container[str] = (),
) -> CachedLaunch | None:
    """None unless the adapters saw all of its arrays, where it uses them. `names` were given.

    It serves no other values of the integers that are `fixed`.
    """
    given = {n: v for n, form, v in zip(names, forms, values, strict=True) if type(form) is tuple}
    if not (given and call.binding.placement.in_place and 0 not in call.grid):
        return None
    if any(isinstance(p, ir.ScalarParam) and p.address_of for p in call.function.params):
        return None
    seen = {name: adapters.describe(array)[1] for name, array in call.arrays.items()}
    return CachedLaunch(call, names, values, fixed) if seen == given else None


def pickers(
    names: Sequence[str], values: Sequence[Any], arrays: Mapping[str, object]
) -> tuple[_Picker, _Picker]:
    """What takes the addresses from a launch's values, and what takes the numbers, by name."""
    order = sorted(range(len(names)), key=names.__getitem__)
    addresses = [at for at in order if names[at] in arrays]
    numbers = [at for at in order if names[at] not in arrays and values[at] is not None]
    # An itemgetter of one index would give the bare item.
    first, second = (itemgetter(*ats, ats[0]) if ats else _nothing for ats in (addresses, numbers))
    return first, second


def _nothing(values: Sequence[Any]) -> tuple[()]:
    return ()


class CachedLaunch:
    """It keeps no memory alive. `values` here are what the adapters gave, one for each argument.

    A `position` is an argument's, and `at` a place among the values that the kernel takes.
    """

    def __init__(
        self, call: Call, names: Sequence[str], values: Sequence[Any], fixed: Container[str]
    ) -> None:
        self.name, self.backend = call.kernel.name, call.backend
        self.compiled, self._program = call.binding.compiled, call.load().program
        self.is_current = call.binding.compiled.lowered.is_current
        self.shape = call.grid, call.block, call.shared_bytes
        self.enqueue = self._program.shortcut(*self.shape)
        self._stream = call.current_stream
        self.template: list[Any] = list(call.binding.layout())
        self.blanks: dict[int, int] = {}  # from `at` to `position`
        self._singles: list[int] = []
        self._fixed: list[tuple[int, str]] = []  # floats that are compiled in or converted
        self._integers: list[tuple[int, int, int]] = []  # each one's least and greatest
        self._extents: dict[int, _Extent] = {}
        self._lengths: Mapping[int, int] = {}  # those that differ from the extents
        grids, bounds = call.holds_for()
        self._grids = [range(low, high + 1) for low, high in grids]

        index = {value: at for at, value in enumerate(call.function.layout())}
        params = {param.name: param for param in call.function.params}
        for position, (name, value) in enumerate(zip(names, values, strict=True)):
            param = params.get(name)
            if isinstance(param, ir.ArrayParam):
                at = index[param.buffer]
                self.blanks[at] = position
                if call.arrays[name].ndim:
                    self._extents[position] = self._extent(call.arrays[name], at + 1, bounds)
            elif value is not None:
                # A grid that was inferred may have come from an integer.
                is_fixed = name in fixed or (call.grid_inferred and type(value) is int)
                param = None if is_fixed else param
                self._number(position, value, param.value if param else None, index, bounds)
        size = len(self.template)
        places = [size + self.blanks[at] if at in self.blanks else at for at in range(size)]
        # An itemgetter of one index would give the bare item.
        self._fill = (
            itemgetter(*places) if size > 1 else itemgetter(slice(places[0], places[0] + 1))
        )
        self._locate(call, names)
        self.addresses, self.numbers = pickers(names, values, call.arrays)
        self.written_at = [(names.index(name), name) for name in call.written]
        ranges = *self._grids, *(extent.lengths for extent in self._extents.values())
        self.is_widened = not call.grid_inferred and any(sizes[1:] for sizes in ranges)

    def _extent(self, array: Array, at: int, bounds: Sequence[Interval | None]) -> _Extent:
        """An axis of 1 says nothing of its stride, and 2**31 bytes need other code."""
        length, stride = len(array), array.strides[0]
        scale = self.template[at] // max(length, 1)
        low, high = bounds[at] or (0, 0)
        first, last = layout.reach(array.shape, array.strides, array.dtype.itemsize)
        if length < 2 or low == high or last - first >= 2**31:
            return _Extent(length, range(0), at, scale, stride)
        most = min(high // scale, length + (2**31 - 1 - last + first) // max(abs(stride), 1))
        return _Extent(length, range(max(2, -(-low // scale)), most + 1), at, scale, stride)

    def _number(
        self,
        position: int,
        value: float,
        param: ir.Temp | None,
        index: Mapping[Any, int],
        bounds: Sequence[Interval | None],
    ) -> None:
        low, high = _F32_INTEGERS
        is_exact = type(value) is not int or low <= value <= high
        if param and param.type in (ir.F32, ir.F64) and is_exact:
            self.blanks[index[param]] = position
            self._singles += [position] * (param.type is ir.F32)
            self._integers += [(position, low, high)] * (type(value) is int)
        elif not isinstance(value, int):
            self._fixed.append((position, repr(value)))
        elif param and param.type.is_int and (bound := bounds[index[param]]):
            self.blanks[index[param]] = position
            low, high = max(bound[0], param.type.min), min(bound[1], param.type.max)
            self._integers.append((position, low, high))
        else:
            self._integers.append((position, value, value))

    def _locate(self, call: Call, names: Sequence[str]) -> None:
        """Arrays that overlap must keep their distances, and the others must stay apart."""
        positions = {name: position for position, name in enumerate(names)}
        self._spans: list[tuple[int, int, int]] = []  # each region's bytes, around one array
        self._tied: list[tuple[int, int, int]] = []
        for region in call.binding.placement.regions:
            (first, offset), *others = ((positions[n], at) for n, at in region.offsets.items())
            self._spans.append((first, -offset, region.nbytes - offset))
            self._tied += [(position, first, own - offset) for position, own in others]
        self._apart = clashes(self._spans)
        forms = ((positions[name], identity(call.arrays[name])) for name in call.written)
        self._written: list[Any] = [
            (position, space, *rest) for position, ((space, _), *rest) in forms
        ]

    def widened(self, grid: Any, forms: Sequence[Any]) -> CachedLaunch | None:
        """The launch for other first extents and another grid, if its code holds for them."""
        lengths = {}
        for position, extent in self._extents.items():
            if (length := forms[position][0][0]) != extent.length:
                if length not in extent.lengths or self._tied:
                    return None
                lengths[position] = length
        blocks = (grid, 1, 1) if type(grid) is int else shape.dims(grid, "grid")
        if blocks == self.shape[0]:
            return self._resized(lengths) if lengths else self
        if not all(map(range.__contains__, self._grids, blocks)):
            return None
        other = self._resized(lengths)
        other.shape = blocks, *self.shape[1:]
        other.enqueue = self._program.shortcut(*other.shape)
        return other

    def _resized(self, lengths: Mapping[int, int]) -> CachedLaunch:
        other = object.__new__(CachedLaunch)  # `copy.copy` takes as long as a launch
        other.__dict__ = vars(self).copy()
        other.template, other._spans, other._lengths = self.template.copy(), [], lengths
        for position, low, high in self._spans:
            if position in lengths:
                length, _, at, scale, stride = self._extents[position]
                other.template[at] = scale * lengths[position]
                more = (lengths[position] - length) * stride
                low, high = (low, high + more) if stride > 0 else (low + more, high)
            other._spans.append((position, low, high))
        other._apart = clashes(other._spans)
        return other

    def fits(self, values: Sequence[Any]) -> bool:
        """Whether it is the launch for these addresses and numbers, of the forms that it had."""
        for position, low, high in self._integers:
            if not low <= values[position] <= high:
                return False
        for a, b, low, high in self._apart:
            if low < values[a] - values[b] < high:
                return False
        for position in self._singles:
            if _F32_MAX < abs(values[position]) < inf:  # planning reports the overflow
                return False
        if self._tied and any(values[a] - values[b] != gap for a, b, gap in self._tied):
            return False
        if self._fixed and any(repr(values[position]) != text for position, text in self._fixed):
            return False
        return self.is_current()

    def written(self, values: Sequence[Any]) -> list[Hashable]:
        """The arrays that it writes, each as `identity` gives it."""
        found: list[Hashable] = []
        for position, space, dtype, size, strides in self._written:
            if position in self._lengths:
                size = self._lengths[position], *size[1:]
            found.append(((space, values[position]), dtype, size, strides))
        return found

    def launch(self, args: Sequence[Any], values: Any, stream: int | None) -> None:
        """Every step here shows in the time of a launch."""
        filled, backend = self._fill(self.template + values), self.backend
        if stream is None:
            stream = self._stream() if self._stream else 0
        with backend.lock:
            if self.enqueue and not _recorders and self.enqueue(filled, stream):
                return
            if backend.has_fault():
                devices.wait_for(backend)
            if not self._program.takes_addresses:
                filled = self._completed(list(filled), args, values)
            outcome = start(self.name, backend, self._program, Launch(*self.shape, filled, stream))
        if outcome is not None and (outcome.fault or outcome.prints):
            report(outcome)

    def _completed(
        self, filled: list[Any], args: Sequence[Any], values: Sequence[Any]
    ) -> list[Any]:
        """With the floats rounded, and pointers in the place of addresses."""
        owner = args, values
        memories = {p: Memory(values[p] + low, high - low, owner) for p, low, high in self._spans}
        memories |= {position: memories[first] for position, first, _ in self._tied}
        for at, position in self.blanks.items():
            if position in self._singles:
                filled[at] = float(np.float32(filled[at]))
            elif position in memories and self.backend.dlpack_device is None:
                filled[at] = args[position]._pointer  # its memory has no addresses
            elif memory := memories.get(position):
                filled[at] = Pointer(memory, filled[at] - memory.address)
        return filled

"""The short way for a launch on device arrays that is just like an earlier one."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Hashable, Sequence
from typing import Any

from kaio_nb import ir
from kaio_nb.backends.protocol import Launch
from kaio_nb.runtime import devices
from kaio_nb.runtime.call import Call, report
from kaio_nb.runtime.device_array import DeviceArray


def key_of(options: Hashable, args: Sequence[Any]) -> Hashable | None:
    """All that decides how these arguments are launched, or None if they need the long way."""
    key = [options]
    for arg in args:
        kind = type(arg)
        if kind is DeviceArray:
            key.append(arg._key)
        elif kind is float:
            key.append(None)
        elif kind is int:
            key.append(arg)
        elif isinstance(arg, DeviceArray):
            key.append(arg._key)
        else:
            return None
    return tuple(key)


class Repeat:
    """A launch with its arrays and floats left blank, so that it keeps no memory alive."""

    __slots__ = ("arrays", "backend", "floats", "is_current", "program", "shape", "values")

    def __init__(self, call: Call, positions: dict[str, int]) -> None:
        self.backend, self.program = call.backend, call.load().program
        self.is_current = call.binding.compiled.lowered.is_current
        self.shape = call.grid, call.block, call.shared_bytes
        self.values: list[Any] = list(call.binding.layout())
        function = call.binding.compiled.function
        index = {value: at for at, value in enumerate(function.layout())}
        self.arrays, self.floats = [], []
        for param in function.params:
            if isinstance(param, ir.ArrayParam):
                self.arrays.append((index[param.buffer], positions[param.name]))
            elif param.name in positions and type(call.arguments[param.name]) is float:
                single = param.value.type is ir.F32
                self.floats.append((index[param.value], positions[param.name], single))

    @classmethod
    def of(cls, call: Call, args: Sequence[object]) -> Repeat | None:
        """None unless the arguments were given in order, used in place, and floats stay floats."""
        if not (call.arrays and call.binding.placement.in_place and math.prod(call.grid)):
            return None
        positions = dict(zip(call.arguments, range(len(args)), strict=False))
        scalars = {
            p.name: p.value.type
            for p in call.binding.compiled.function.params
            if isinstance(p, ir.ScalarParam)
        }
        for name, at in positions.items():
            if call.arguments[name] is not args[at]:
                return None
            if type(args[at]) is float and scalars.get(name) not in (ir.F32, ir.F64):
                return None
        return cls(call, positions) if call.arrays.keys() <= positions.keys() else None

    def launch(self, args: Sequence[Any]) -> bool:
        """False if it turns out to need the long way after all."""
        if not self.is_current():
            return False
        values, backend = self.values.copy(), self.backend
        for at, position in self.arrays:
            values[at] = args[position]._pointer
        for at, position, single in self.floats:
            value = values[at] = ctypes.c_float(args[position]).value if single else args[position]
            if value - value:  # an infinity or a NaN, which may be an overflow to report
                return False
        with backend.lock:
            if backend.has_fault():
                devices.settle(backend)
            outcome = self.program.launch(Launch(*self.shape, values))
        if outcome is not None:
            report(outcome)
        return True

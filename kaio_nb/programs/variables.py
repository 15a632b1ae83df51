"""Gives the variables in one file's PTX their memory, when the program first uses each."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from kaio_nb.frontends.ptx.names import plain_name
from kaio_nb.programs.device_code import DeviceModule
from kaio_nb.programs.memory import Allocation, Kind, Memory


class Variables:
    """The host has `registered` some, by symbol. The others are a function's or the compiler's."""

    def __init__(self, memory: Memory, module: Callable[[], DeviceModule]) -> None:
        self._memory, self._module = memory, module
        self._made: dict[str, Allocation] = {}
        self.registered: dict[str, Kind] = {}

    def allocation(self, symbol: str) -> Allocation:
        if symbol not in self._made:
            memory, variable = self._memory, self._module().variable(symbol)
            kind = self.registered.get(symbol, "device")
            a = memory.allocate(variable.size or 1, kind, (), plain_name(symbol))
            self._made[symbol] = a
            data = bytearray(variable.data.ljust(a.size, b"\0"))
            for link in variable.links:
                address = self.allocation(link.symbol).address + link.offset
                data[link.start : link.start + 8] = address.to_bytes(8, "little")
            memory.will_overwrite(a)
            memory.write(a.address, np.frombuffer(data, np.uint8))
        return self._made[symbol]

"""Describes a launch's arrays to the bulk copy engine of sm_90."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from kaio_nb.backends.cuda.context import Context
from kaio_nb.codegen.ptx.tensor.needs import TensorMap

_MAP_BYTES = 128
_STEP = 16  # bytes: the alignment of every row, and the stride of the third axis
_FAR = 1 << 30
# Values of CUtensorMapDataType by size, CUtensorMapSwizzle by bytes, and CUtensorMapL2promotion.
_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_PROMOTE_128_BYTES = 2


class MapParameter:
    """The two kernel parameters of one `TensorMap`, at fixed `addresses`."""

    def __init__(self, context: Context, described: TensorMap) -> None:
        self._context, self._described = context, described
        self._encode = context.entry_point("cuTensorMapEncodeTiled", 12000)
        self._memory, self._valid = ctypes.create_string_buffer(2 * _MAP_BYTES), ctypes.c_uint32()
        start = ctypes.addressof(self._memory)
        self.addresses = start + -start % _MAP_BYTES, ctypes.addressof(self._valid)
        self._last: tuple[int, ...] = ()

    def update(self, values: Sequence[Any]) -> None:
        """The kernel copies an array that the engine cannot take one element at a time."""
        m = self._described
        now = values[m.base], values[m.rows], values[m.columns], values[m.row_stride] * m.item_size
        if now == self._last:
            return
        self._last = base, rows, columns, stride = now
        self._valid.value = False
        if (base | stride) % _STEP or not all(0 < n < _FAR for n in (rows, columns, stride)):
            return
        with self._context:
            self._valid.value = not self._encode(
                ctypes.c_void_p(self.addresses[0]),
                _TYPES[m.item_size],
                3,
                ctypes.c_void_p(base),
                (ctypes.c_uint64 * 3)(columns, rows, _FAR),
                (ctypes.c_uint64 * 2)(stride, _STEP),
                (ctypes.c_uint32 * 3)(m.box[1], m.box[0], 1),
                (ctypes.c_uint32 * 3)(1, 1, 1),
                0,
                _SWIZZLES[m.swizzle_bytes],
                _PROMOTE_128_BYTES,
                0,
            )

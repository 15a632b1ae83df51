"""Describes a launch's arrays to the bulk copy engine of sm_90."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from operator import itemgetter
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
        m, self._context, self._item_size = described, context, described.item_size
        self._memory, self._valid = ctypes.create_string_buffer(2 * _MAP_BYTES), ctypes.c_uint32()
        start = ctypes.addressof(self._memory)
        self.addresses = start + -start % _MAP_BYTES, ctypes.addressof(self._valid)
        self._pick = itemgetter(m.base, m.rows, m.columns, m.row_stride)
        self._last: tuple[int, ...] = ()
        self._base = ctypes.c_void_p()
        self._shape, self._strides = (
            (ctypes.c_uint64 * 3)(0, 0, _FAR),
            (ctypes.c_uint64 * 2)(0, _STEP),
        )
        self._encode = functools.partial(
            context.entry_point("cuTensorMapEncodeTiled", 12000),
            *(ctypes.c_void_p(self.addresses[0]), _TYPES[m.item_size], 3),
            *(self._base, self._shape, self._strides),
            *((ctypes.c_uint32 * 3)(m.box[1], m.box[0], 1), (ctypes.c_uint32 * 3)(1, 1, 1)),
            *(0, _SWIZZLES[m.swizzle_bytes], _PROMOTE_128_BYTES, 0),
        )

    def update(self, values: Sequence[Any]) -> None:
        """The kernel copies an array that the engine cannot take one element at a time."""
        if (now := self._pick(values)) == self._last:
            return
        self._last, self._valid.value = (), False
        base, rows, columns, stride = now
        stride = _STEP if rows == 1 else stride * self._item_size
        fits = 0 < rows < _FAR and 0 < columns < _FAR and 0 < stride < _FAR
        if fits and not (base | stride) % _STEP:
            self._base.value, self._shape[:2], self._strides[0] = base, [columns, rows], stride
            if error := self._encode():  # as for a launch, our context is mostly current already
                with self._context:
                    error = self._encode()
            self._valid.value = not error
        self._last = now

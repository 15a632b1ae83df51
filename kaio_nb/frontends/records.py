"""How numpy's structured types lie in memory. A kernel is given each record as a row of words."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kaio_nb import ir


def word_of(dtype: np.dtype[Any]) -> ir.Scalar | None:
    """The widest integer that a field needs and that keeps every record aligned, if it is one."""
    if not (dtype.names and dtype.itemsize) or dtype.hasobject:
        return None
    return ir.integer(math.gcd(dtype.itemsize, _widest(dtype), 8), signed=False)


def _widest(dtype: np.dtype[Any]) -> int:
    return max((_widest(dtype[name].base) for name in dtype.names or ()), default=dtype.alignment)


def source_type(dtype: np.dtype[Any], shape: tuple[int, ...] = ()) -> ir.SourceType:
    """What lets a message name a byte of such an array by its field."""
    if shape := shape + dtype.shape:
        element = source_type(dtype.base, shape[1:])
        return ir.SourceType(element.size * shape[0], element, shape[0])
    fields: Any = dtype.fields
    members = ((fields[name][1], name, source_type(dtype[name])) for name in dtype.names or ())
    return ir.SourceType(dtype.itemsize, members=tuple(members), of=ir.from_numpy(dtype))

"""One launch of an exercise, and what it must leave behind."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio_nb import ir
from kaio_nb.measure import tolerances
from kaio_nb.runtime import shape
from kaio_nb.support.errors import Dim3

Array = NDArray[Any]

_JUNK_BYTE = 0x55


@dataclass(frozen=True)
class Case:
    """`scratch` names the inputs in which the kernel may leave anything."""

    sizes: Mapping[str, Any]
    inputs: Mapping[str, Any]
    expected: Mapping[str, Array]
    scratch: frozenset[str]
    grid: Dim3
    block: Dim3
    shared_bytes: int
    budget: Mapping[str, float]
    tolerance: float | None
    parallel: bool

    @property
    def label(self) -> str:
        return ", ".join(f"{name} = {value}" for name, value in self.sizes.items())

    @property
    def launch(self) -> str:
        return shape.in_words(self.grid, self.block)

    def __str__(self) -> str:
        return f"{self.label} ({self.launch})"

    def arguments(self) -> dict[str, Any]:
        """Fresh, dense copies of all that a kernel may take. Pure outputs start as junk."""
        copies = {
            name: value.copy() if isinstance(value, np.ndarray) else value
            for name, value in self.inputs.items()
        }
        junk = {name: _junk(array) for name, array in self.expected.items() if name not in copies}
        return {**copies, **junk, **{n: v for n, v in self.sizes.items() if n not in copies}}

    def differences(self, got: Array, expected: Array) -> NDArray[np.bool_]:
        usual = tolerances.for_types([ir.from_numpy(expected.real.dtype)]).exercises
        tolerance = usual if self.tolerance is None or not usual else self.tolerance
        finite = np.abs(expected[np.isfinite(expected)].astype(np.complex128))
        typical = float(np.median(finite)) if finite.size else 0.0
        return np.asarray(~tolerances.is_close(got, expected, tolerance, typical))


def _junk(like: Array) -> Array:
    array = np.empty(like.shape, like.dtype)
    if ir.from_numpy(like.real.dtype) in tolerances.TOLERANCES:
        array.fill(np.nan)
    else:
        array.view(np.uint8).fill(1 if like.dtype == bool else _JUNK_BYTE)
    return array

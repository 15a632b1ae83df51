"""When two results agree, allowing for the order of float arithmetic."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaio_nb import ir
from kaio_nb.measure.dry_run import blank
from kaio_nb.runtime.arguments import element_type
from kaio_nb.runtime.call import Call
from kaio_nb.support.errors import LaunchError


class Tolerances(NamedTuple):
    """Each is relative to an element."""

    launches: float
    exercises: float
    notebooks: float


TOLERANCES = {
    ir.F64: Tolerances(1e-9, 1e-9, 1e-11),
    ir.F32: Tolerances(2e-4, 1e-4, 2e-5),
    ir.F16: Tolerances(5e-3, 4e-3, 2e-3),
    ir.BF16: Tolerances(4e-2, 3e-2, 1.6e-2),
}
_EXACT = Tolerances(0.0, 0.0, 0.0)
_CHUNK = 1 << 18
_LEAST_SENTINEL = 1e9


def check_tolerance(tolerance: object) -> None:
    if tolerance is not None and not isinstance(tolerance, (Real, np.ndarray)):
        raise LaunchError(
            f"the tolerance must be a number, not a {type(tolerance).__name__}",
            hint="1e-3 lets floats differ by about a thousandth of their size",
        )


def for_types(types: Iterable[ir.Scalar | None]) -> Tolerances:
    """Those of the narrowest float."""
    return max((TOLERANCES[type] for type in types if type in TOLERANCES), default=_EXACT)


def usual_tolerance(calls: Iterable[Call]) -> float:
    arrays = (array for call in calls for array in call.arrays.values())
    return for_types(type for array in arrays for type in _types(array.dtype)).launches


def _types(dtype: np.dtype[Any]) -> list[ir.Scalar | None]:
    fields = [type for name in dtype.names or () for type in _types(dtype[name].base)]
    return fields or [element_type(dtype)]


def is_close(got: NDArray[Any], wanted: NDArray[Any], tolerance: float, typical: float) -> Any:
    """Integers must be equal. A sum that cancels keeps the rounding errors of its terms, so a
    float may be off by `tolerance` times the sum of its own size and a `typical` element's."""
    if got.dtype.kind in "biu" and wanted.dtype.kind in "biu":
        return got == wanted
    wide = np.complex128 if "c" in (got.dtype.kind, wanted.dtype.kind) else np.float64
    a, b = got.astype(wide), wanted.astype(wide)
    return np.isclose(a, b, tolerance, tolerance * typical, equal_nan=True)


def difference(name: str, got: NDArray[Any], wanted: NDArray[Any], tolerance: float) -> str:
    """Says how they differ, or is empty."""
    if got.shape != wanted.shape:
        return f"{name} has shape {got.shape}, not {wanted.shape}"
    if fields := got.dtype == wanted.dtype and got.dtype.names:
        each = (difference(f"{name}.{f}", got[f], wanted[f], tolerance) for f in fields)
        return next(filter(None, each), "")
    got, wanted, shape = got.reshape(-1), wanted.reshape(-1), got.shape
    count, first = 0, 0
    with np.errstate(all="ignore"):
        typical = _typical(np.abs(wanted[:: len(wanted) // _CHUNK | 1].astype(np.complex128)))
        for start in range(0, len(got), _CHUNK):
            a, b = got[start : start + _CHUNK], wanted[start : start + _CHUNK]
            if a.dtype == b.dtype and a.tobytes() == b.tobytes():
                continue
            same = is_close(a, b, tolerance, typical)
            if not count:
                first = start + int(same.argmin())
            count += same.size - int(np.count_nonzero(same))
    if not count:
        return ""
    index = ", ".join(map(str, np.unravel_index(first, shape))) or "()"
    return (
        f"{count:,} of {len(got):,} elements differ: {name}[{index}] is "
        f"{_value_text(got[first])}, not {_value_text(wanted[first])}"
    )


def _typical(sizes: NDArray[Any]) -> float:
    """The mean, without a value such as 1e30 that stands for infinity and would hide all else."""
    sizes = sizes[np.isfinite(sizes)]
    sizes = sizes[sizes < sizes.max(initial=_LEAST_SENTINEL)]
    return float(sizes.mean()) if sizes.size else 0.0


def changed(got: NDArray[Any], start: NDArray[Any]) -> NDArray[np.bool_]:
    """The elements that are no longer as in `start`. One NaN counts as the same as another."""
    return np.asarray((got != start) & ((got == got) | (start == start)))


def _value_text(value: Any) -> str:
    if value != value:
        return "NaN or unwritten"
    if value.dtype.kind in "iu" and value.itemsize > 2 and value == blank(value.dtype):
        return "unwritten"
    return str(value)

"""What a launch wrote: its fingerprints, and how it differs from what another wrote."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kaio_nb import ir
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.cell.record import Record
from kaio_nb.cell.recording import version_1
from kaio_nb.cell.recording.fingerprint import Array, plain, runs
from kaio_nb.measure import tolerances
from kaio_nb.runtime.call import Call

# Float atomics add in any order, and their rounding errors build up.
_ATOMIC_FACTOR = 25
_MAX_TOLERANCE = 0.05


def written_arrays(call: Call, copy_limit: int) -> dict[str, Array]:
    """On the host. Device arrays that are too large to copy there are left out."""
    arrays = ((name, call.arrays[name]) for name in call.written)
    return {
        name: np.asarray(array)
        for name, array in arrays
        if not isinstance(array, DeviceArray) or array.nbytes <= copy_limit
    }


def fingerprints(call: Call, written: Mapping[str, Array]) -> dict[str, Record]:
    entries: dict[str, Record] = {}
    for name, array in written.items():
        entry = entries[name] = version_1.fingerprint(array)
        if "sums" in entry:
            entry["tolerance"] = _tolerance(call.function, array)
    return entries


def _tolerance(function: ir.Function, array: Array) -> float:
    """It follows the narrowest float that the array holds or that the kernel computes in."""
    types = {ir.from_numpy(array.real.dtype)}
    factor = 1
    for statement in ir.walk(function.body):
        if isinstance(statement, ir.Op):
            types.add(statement.dest.type)
        elif isinstance(statement, ir.Atomic) and statement.dest.type.is_float:
            factor = _ATOMIC_FACTOR
    return min(_MAX_TOLERANCE, float(f"{factor * tolerances.for_types(types).notebooks:.2g}"))


@dataclass(frozen=True)
class Difference:
    """`matters` is false for rounding. `largest` is None where only fingerprints were compared."""

    matters: bool
    text: str
    largest: float | None


def difference(name: str, fresh: Array, entry: Record, original: Array | None) -> Difference:
    """`entry` is the fingerprint of the cell's result, and `original` the result if it is kept."""
    if fresh.dtype.names:
        fresh, original = plain(fresh), None if original is None else plain(original)
    same_form = [fresh.dtype.name, list(fresh.shape)] == [entry["dtype"], entry["shape"]]
    matters = bool(version_1.difference(entry, version_1.fingerprint(fresh)))
    if original is None or not same_form:
        return Difference(matters, f"{name} has other values." if matters else "", None)
    count, largest = 0, 0.0
    with np.errstate(all="ignore"):
        for a, b in zip(runs(original, 0, fresh.size), runs(fresh, 0, fresh.size), strict=True):
            unequal = tolerances.changed(a, b)
            if unequal.any():
                wide = np.complex128 if a.dtype.kind == "c" else np.float64
                gaps = np.abs(a[unequal].astype(wide) - b[unequal].astype(wide))
                count += gaps.size
                largest = max(largest, float(np.where(np.isnan(gaps), np.inf, gaps).max()))
    if not count:
        return Difference(False, "", 0.0)
    text = f"{count:,} of the {fresh.size:,} elements of {name} differ, by up to {largest:.4g}"
    return Difference(matters, f"{text}." if matters else f"{text}: only rounding.", largest)

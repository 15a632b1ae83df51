"""How the first release fingerprinted an array, for the notebooks that it saved."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from kaio_nb.cell.recording.fingerprint import Array, plain, runs, signed_weights

PARTS = 32
_RUN = 1 << 16


def fingerprint(array: Array) -> dict[str, Any]:
    """It depends on the values in C order, not on the layout. It needs little memory."""
    array = plain(array) if array.dtype.names else array
    entry: dict[str, Any] = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if array.dtype.kind not in "iub":
        return entry | _floats(array)
    digest = hashlib.sha256()
    for run in runs(array, step=_RUN):
        values = run != 0 if array.dtype.kind == "b" else run
        digest.update(np.ascontiguousarray(values, array.dtype.newbyteorder("<")).data)
    return entry | {"sha256": digest.hexdigest()[:32]}


def _floats(array: Array) -> dict[str, Any]:
    """Sums under irregular weights: rounding errors cancel in them, and a real change does not."""
    special = hashlib.sha256()
    peak = 0.0
    for number, run in enumerate(runs(array, step=_RUN)):
        values = _components(run)
        largest = max(float(values.max()), -float(values.min()))
        if not largest < math.inf:
            places = np.flatnonzero(~np.isfinite(values))
            kinds = np.nan_to_num(values[places], nan=0, posinf=1, neginf=2).astype(np.int64)
            first = number * _RUN * (2 if array.dtype.kind == "c" else 1)
            special.update(((first + places) * 4 + kinds).astype("<i8").data)
            largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))
        peak = max(peak, largest)

    part = max(1, math.ceil(array.size / PARTS))
    sums, squares = [], 0.0
    for start in range(0, array.size, part):
        total = 0.0
        for number, run in enumerate(runs(array, start, min(start + part, array.size), _RUN)):
            values = np.divide(_components(run), peak or 1.0, dtype=np.float64)
            square = float(np.einsum("i,i", values, values))
            if not math.isfinite(square):
                values[~np.isfinite(values)] = 0
                square = float(np.einsum("i,i", values, values))
            weights = signed_weights(1 << (values.size - 1).bit_length())[: values.size]
            outer = signed_weights(1 << number.bit_length())[number]
            total += float(outer * np.einsum("i,i", values, weights))
            squares += square
        sums.append(total)
    return {
        "not_finite": special.hexdigest()[:16],
        "peak": peak,
        "norm": math.sqrt(squares),
        "sums": " ".join(f"{total:.14g}" for total in sums),
    }


def _components(run: Array) -> Array:
    """Real numbers in a type that numpy computes in quickly. A complex number gives two."""
    if run.dtype.kind == "c":
        return np.ascontiguousarray(run, np.complex128).view(np.float64)
    return run.astype(np.float32) if run.dtype.itemsize < 4 else run


def difference(saved: Mapping[str, Any], fresh: Mapping[str, Any]) -> str:
    """Says how two fingerprints disagree, or is empty."""
    if "left_out" in saved or "left_out" in fresh:
        return ""
    for key in ("dtype", "shape"):
        if saved[key] != fresh[key]:
            return f"saved with {key} {saved[key]}, now {fresh[key]}"
    if "sha256" in saved:
        return "" if saved["sha256"] == fresh["sha256"] else "the values differ"
    if saved["not_finite"] != fresh["not_finite"]:
        return "NaNs or infinities are in other places"
    peak = max(saved["peak"], fresh["peak"]) or 1.0
    old, new = ([float(s) * (r["peak"] / peak) for s in r["sums"].split()] for r in (saved, fresh))
    norm = saved["norm"] * (saved["peak"] / peak)
    allowed = saved["tolerance"] * norm / math.sqrt(len(old) or 1)
    wrong = [n for n, (a, b) in enumerate(zip(old, new, strict=True)) if abs(a - b) > allowed]
    if not wrong:
        return ""
    size = math.prod(saved["shape"])
    part = math.ceil(size / PARTS)
    first, last = wrong[0] * part, min(size, (wrong[-1] + 1) * part) - 1
    return f"the values differ, within elements {first} to {last} in C order"

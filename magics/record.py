"""What a saved notebook keeps of a run for nbval, and how two such records are compared.

This is a stored format: see docs/nbval.md. pytest loads this module, so it imports little.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

MIME = "application/vnd.kaio-nb.run+json"
VERSION = 1
# The metadata of an output that has nothing to compare, such as the controls.
NOT_COMPARED = {"kaio_nb": {"compare": False}}
_EXACT = ("kernel", "parameters", "grid", "block", "shared_bytes", "findings", "verdict", "rows")

Record = Mapping[str, Any]


def differences(saved: Record, fresh: Record) -> Iterator[str]:
    """How a fresh run disagrees with a saved one. What `saved` does not mention is not compared."""
    if saved.get("version") != VERSION:
        yield (
            f"the notebook holds a record of version {saved.get('version')}, and this kaio_nb "
            f"reads version {VERSION}: upgrade kaio_nb, or run and save the notebook again"
        )
        return
    for key in _EXACT:
        if key in saved and saved[key] != fresh.get(key):
            yield f"{key}: saved {saved[key]}, now {fresh.get(key)}"
    if "arrays" in saved and "arrays" in fresh:
        old, new = saved["arrays"], fresh["arrays"]
        if sorted(old) != sorted(new):
            yield f"written arrays: saved {sorted(old)}, now {sorted(new)}"
        for name in old:
            if name in new and (difference := array_difference(old[name], new[name])):
                yield f"{name}: {difference}"


def array_difference(saved: Record, fresh: Record) -> str:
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
    part = math.ceil(size / 32)
    first, last = wrong[0] * part, min(size, (wrong[-1] + 1) * part) - 1
    return f"the values differ, within elements {first} to {last} in C order"

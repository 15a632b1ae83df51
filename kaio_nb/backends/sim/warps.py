"""Shuffles and ballots among the lanes that reach them together."""

from __future__ import annotations

import numpy as np

from kaio_nb.backends.sim.values import Value, run_starts

_SOURCES = {
    "shfl_up": np.subtract,
    "shfl_down": np.add,
    "shfl_xor": np.bitwise_xor,
}


def shuffle(name: str, lanes: Value, width: int, value: Value, n: Value) -> Value:
    if len(value) == 1:
        return value
    own = lanes & (width - 1)
    source = n & (width - 1) if name == "shfl_idx" else _SOURCES[name](own, n)
    wanted = lanes - own + source
    at = np.minimum(np.searchsorted(lanes, wanted), len(lanes) - 1)
    present = (lanes[at] == wanted) & (source >= 0) & (source < width)
    return np.where(present, value[at], value)


def ballot(lanes: Value, width: int, vote: Value) -> Value:
    """For each lane, a u64 with a bit for each lane of its warp that votes true."""
    first = run_starts(lanes // width)
    own = vote.astype(np.uint64) << (lanes & (width - 1)).astype(np.uint64)
    masks: Value = np.bitwise_or.reduceat(own, np.flatnonzero(first))[np.cumsum(first) - 1]
    return masks

"""Operations that only move elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kaio_nb.ops.axes import permute
from kaio_nb.ops.job import COMPLEX, NUMBERS, Job
from kaio_nb.ops.kernels.transpose import transpose_tiles
from kaio_nb.ops.replay import replayed
from kaio_nb.ops.sources import shows


@shows(
    transpose_tiles,
    example="""
    x = np.arange(7000, dtype=np.float32).reshape(1, 100, 70)
    out = np.zeros((1, 70, 100), np.float32)
    transpose_tiles[4 * 3, (32, 8)](x, out, TILE=32, DOWN=8)
    assert np.array_equal(out[0], x[0].T)
    """,
)
@replayed
def transpose(
    x: Any, axes: Sequence[int] | None = None, *, out: Any = None, backend: str | None = None
) -> Any:
    """A C-contiguous copy of `x` with its axes in the order `axes`, or else reversed."""
    job = Job("transpose", backend, out, x=x)
    x = job.input("x", (*NUMBERS, *COMPLEX))
    given = range(x.ndim)[::-1] if axes is None else axes if np.iterable(axes) else (axes,)
    order = [job.axis(axis, x.ndim) for axis in given]
    if sorted(order) != [*range(x.ndim)]:
        raise job.error(f"axes must name each of the {x.ndim} axes once, and it is {axes}")
    result = job.output(tuple(x.shape[axis] for axis in order), x.dtype)
    permute(job, x, order, result)
    return job.result(result)

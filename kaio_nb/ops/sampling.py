"""Arrays of random numbers. An element depends only on the seed and on its place."""

from __future__ import annotations

import secrets
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kaio_nb.ops.job import Job, falls_back
from kaio_nb.ops.kernels import random as kernels
from kaio_nb.ops.kernels.random import philox, random_at, standard_normal_at
from kaio_nb.ops.sizes import cdiv, view
from kaio_nb.ops.sources import shows

__all__ = ["philox", "random", "random_at", "random_bits", "standard_normal", "standard_normal_at"]

_FLOATS = "float32", "float64"
_EXAMPLE = """
    out = np.zeros(10_000, np.{dtype})
    fill_random[10, 256](out, 42, 0, {shape}, WHOLE=True)
    assert abs({statistic}) < 0.02
"""


@shows(
    kernels.random_at,
    kernels.fill_random,
    example=_EXAMPLE.format(dtype="float32", shape="as_uniform", statistic="out.mean() - 0.5"),
)
@falls_back
def random(
    size: Any = None,
    seed: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """Numbers from 0 up to 1, float32 by default. With no `seed`, the system gives one."""
    return _fill(Job("random", backend, out), kernels.as_uniform, size, seed, dtype, _FLOATS)


@shows(
    kernels.standard_normal_at,
    kernels.fill_random,
    example=_EXAMPLE.format(dtype="float32", shape="as_normal", statistic="out.std() - 1"),
)
@falls_back
def standard_normal(
    size: Any = None,
    seed: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """Normal numbers with mean 0 and variance 1, in the way of `random`."""
    job = Job("standard_normal", backend, out)
    return _fill(job, kernels.as_normal, size, seed, dtype, _FLOATS)


@shows(
    kernels.as_bits,
    kernels.fill_random,
    example=_EXAMPLE.format(dtype="uint32", shape="as_bits", statistic="(out & 1).mean() - 0.5"),
)
@falls_back
def random_bits(
    size: Any = None, seed: int | None = None, *, out: Any = None, backend: str | None = None
) -> Any:
    """uint32 words, in the way of `random`: Philox's output for the counters 0, 1, 2 and so on."""
    return _fill(Job("random_bits", backend, out), kernels.as_bits, size, seed, None, ("uint32",))


def _fill(
    job: Job, shape: Any, size: Any, seed: int | None, dtype: Any, dtypes: Collection[str]
) -> Any:
    """What `size` and `dtype` leave open is taken from `out`."""
    seed = secrets.randbits(64) if seed is None else job.count(seed, "seed")
    if seed >> 64:
        raise job.error("seed must be below 2**64")
    if size is None:
        size = () if job.target is None else job.target.shape
    if dtype is None:
        dtype = next(iter(dtypes)) if job.target is None else job.target.dtype.newbyteorder("=")
    extents = tuple(job.count(n, "size") for n in (size if np.iterable(size) else (size,)))
    result = job.output(extents, job.dtype(dtype, dtypes))
    if result.size:
        arguments = view(result, result.size), seed % 2**32, seed >> 32
        # The widest stores take 16 bytes, and start on a multiple of that.
        grid, whole = cdiv(result.nbytes, 16 * 256), result._address % 16 == 0
        job.launch(kernels.fill_random, grid, 256, *arguments, shape=shape, WHOLE=whole)
    return job.result(result)

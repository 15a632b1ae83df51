"""Histograms."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio_nb.arrays import device_array
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.backends.protocol import Backend
from kaio_nb.ops import reductions
from kaio_nb.ops.axes import F32, F64, computed
from kaio_nb.ops.job import NUMBERS, Job, falls_back
from kaio_nb.ops.kernels.histogram import count_bins
from kaio_nb.ops.sizes import cdiv, power_of_two, vector_length, view
from kaio_nb.ops.sources import shows

_MOST_SHARED_BINS = 2048
_BLOCK = 256


@shows(
    count_bins,
    example="""
    x = np.random.default_rng(0).normal(size=10_000).astype(np.float32)
    edges, counts = np.linspace(-3, 3, 25, dtype=np.float32), np.zeros(24, np.int32)
    count_bins[4, 256](x, edges, counts, ROOM=256, V=4)
    assert np.array_equal(counts, np.histogram(x, edges)[0])
    """,
)
@falls_back
def histogram(
    x: Any,
    bins: Any = 10,
    range: tuple[float, float] | None = None,
    *,
    out: Any = None,
    backend: str | None = None,
) -> tuple[Any, NDArray[Any]]:
    """The counts in each bin, and the bins' edges as a numpy array.

    `bins` is the edges, or how many equal bins span `range`. With neither edges nor a range, the
    call waits for the least and greatest of `x`.
    """
    job = Job("histogram", backend, out, x=x)
    x = job.input("x", NUMBERS)
    if x.dtype.kind == "b":
        x = job.astype(x, np.uint8)
    edges = _edges(job, x, bins, range)
    result = job.output((len(edges) - 1,), np.int64)
    counts = job.empty(result.shape, np.int32 if x.size < 2**31 else np.int64)
    job.fill(counts, 0)
    if x.size and counts.size:
        line = view(x, x.size)
        kind = _compared_in(x.dtype, edges.dtype)
        job.require(kind, "the type of the edges")
        placed = _placed(job.backend, edges.astype(kind).tobytes(), kind)
        room = max(power_of_two(counts.size), 256) if counts.size <= _MOST_SHARED_BINS else 0
        space = [{"block": _BLOCK, "ITERATIONS": iterations} for iterations in (32, 16, 64)]
        length = vector_length(x.size, line)
        job.tune(count_bins, _blocks, space, line, placed, counts, ROOM=room, V=length)
    job.copy(counts, result)
    return job.result(result), edges


def _edges(job: Job, x: DeviceArray, bins: Any, span: Any) -> NDArray[Any]:
    """numpy works them out, from at most two elements."""
    if isinstance(bins, str):
        raise job.error(f"bins must be a number or the edges, and not a rule such as {bins!r}")
    sample = np.empty(0, F32 if x.dtype.name == "bfloat16" else x.dtype)
    if span is None and not np.iterable(bins) and x.size:
        ends = [end(x, backend=job.backend.name) for end in (reductions.min, reductions.max)]
        sample = np.array([end.numpy() for end in ends]).astype(sample.dtype)
    if isinstance(span, (tuple, list)):
        span = tuple(end.numpy()[()] if isinstance(end, DeviceArray) else end for end in span)
    try:
        edges = np.histogram_bin_edges(sample, bins, span)
        has_nan = np.isnan(edges.astype(F64)).any()
    except (TypeError, ValueError) as error:
        raise job.error(str(error)) from None
    if not len(edges):
        raise job.error("bins has no edges")
    if has_nan:
        raise job.error("bins has an edge that is NaN")
    return edges


def _compared_in(elements: np.dtype[Any], edges: np.dtype[Any]) -> np.dtype[Any]:
    """A type in which elements and edges compare as they do in numpy."""
    if edges.kind == "f" and edges.itemsize <= 4 and computed(elements) == F32:
        return F32
    if elements.kind in "iu" and edges.kind in "iu" and elements.itemsize == 8:
        return np.result_type(elements, edges)  # a float64 cannot tell neighbours apart past 2**53
    return F64


@lru_cache(maxsize=16)
def _placed(backend: Backend, data: bytes, dtype: np.dtype[Any]) -> DeviceArray:
    """Kept, because a copy to the device waits for the launches before it."""
    edges = np.frombuffer(data, dtype)
    placed = device_array.empty(backend, edges.shape, dtype)
    placed[...] = edges
    return placed


def _blocks(x: DeviceArray, V: int, ITERATIONS: int) -> int:
    return cdiv(x.shape[0], _BLOCK * V * ITERATIONS)

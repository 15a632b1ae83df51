"""Launches reductions. A long axis is cut into parts, whose results are then reduced in turn."""

from __future__ import annotations

from typing import Any

import numpy as np

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.ops.axes import F64, computed
from kaio_nb.ops.job import Job
from kaio_nb.ops.kernels import reductions as kernels
from kaio_nb.ops.sizes import as_numbers, cdiv, power_of_two, vector_length, view

_THREADS = 1 << 20  # enough to fill the largest GPU a few times over
_BLOCK = 256
_LONGEST_CHUNK = 1 << 20  # this bounds a thread's loop, and with it the rounding error
# Up to these sizes, a second launch takes the host longer than it saves a GPU.
_BRIEF_BYTES, _BRIEF_BLOCK_BYTES, _BRIEF_ITERATIONS = 1 << 24, 1 << 19, 64
_SECTOR = 32  # bytes


def reduce(
    job: Job, x: DeviceArray, out: DeviceArray, combine: Any, start: float, count: int = 0
) -> None:
    """Reduce the middle one of three axes, which is not empty, or all if `out` is one number.

    A mean gives its `count`.
    """
    kind, spilled = computed(out.dtype), None
    while out.size:
        layers, n, width = x.shape
        # Every thread's totals pass through shared memory, of which 16 KiB is always there.
        length = min(vector_length(width, x), 64 // kind.itemsize)
        chunk = _row_chunk(job, x[:, :, 0], 0) if width == 1 else _column_chunk(job, x, length)
        is_last = chunk >= n and layers * width == out.size
        shape = layers, cdiv(n, chunk), width
        totals = view(out, *shape) if is_last else job.empty(shape, kind)
        rescue = may_overflow(x.dtype, kind, combine)
        size = totals.size if rescue and not is_last else 0
        spills = new_spills(job, kind, size) if size or spilled is None else view(spilled, 0)
        spilled = view(spills, 0) if spilled is None else spilled
        arguments = spilled, spills, chunk, count * is_last
        constants = {"combine": combine, "START": start, "T": kind, "RESCUE": rescue}
        if width == 1:
            reduce_rows(job, x[:, :, 0], totals[:, :, 0], *arguments, **constants)
        else:
            constants |= {"V": length, "BOOLS": x.dtype.kind == "b"}
            arrays = as_numbers(x), totals
            _by_strips(job, kernels.reduce_columns, x, chunk, *arrays, *arguments, **constants)
        if is_last:
            return
        x, spilled = view(totals, 1, totals.size, 1) if out.size == 1 else totals, spills


def may_overflow(elements: np.dtype[Any], kind: np.dtype[Any], combine: Any) -> bool:
    """Whether a total of type `kind` may leave its range and then come back."""
    if kind.kind != "f" or elements.kind == "b":
        return False
    is_wide = elements.kind not in "iu" and elements != np.float16
    return combine is np.multiply or (combine is np.add and is_wide)


def new_spills(job: Job, kind: np.dtype[Any], size: int = 0) -> DeviceArray:
    """Room for that many totals that `kind` cannot hold."""
    return job.empty((size,), np.complex128 if kind == F64 else np.complex64)


def reduce_rows(
    job: Job,
    x: DeviceArray,
    out: DeviceArray,
    spilled: DeviceArray,
    spills: DeviceArray,
    chunk: int,
    count: int,
    **constants: Any,
) -> None:
    length = vector_length(0 if chunk >= 64 else chunk, x)
    arguments = as_numbers(x), out, spilled, spills, chunk, count
    constants |= {"V": length, "BOOLS": x.dtype.kind == "b"}
    _by_teams(job, kernels.reduce_rows, out.size, chunk, *arguments, **constants)


def find(job: Job, x: DeviceArray, out: DeviceArray, better: Any) -> None:
    """Find the best along the middle one of three axes, which is not empty."""
    layers, _, width = x.shape
    kind, before = computed(x.dtype), job.empty((0, 0, 1), out.dtype)
    while out.size:
        n = x.shape[1]
        chunk = _row_chunk(job, x[:, :, 0], n) if width == 1 else _column_chunk(job, x, 1)
        shape = layers, cdiv(n, chunk), width
        values = job.empty(shape, kind)
        places = view(out, *shape) if chunk >= n else job.empty(shape, out.dtype)
        arrays = x, before, values, places
        if width == 1:
            rows = [as_numbers(array)[:, :, 0] for array in arrays]
            length = vector_length(n, rows[0])
            constants = {"better": better, "T": kind, "V": length, "BOOLS": x.dtype.kind == "b"}
            _by_teams(job, kernels.find_in_rows, values.size, chunk, *rows, chunk, **constants)
        else:
            _by_strips(
                job, kernels.find_in_columns, x, chunk, *arrays, chunk, better=better, T=kind
            )
        if chunk >= n:
            return
        x, before = values, places


def _row_chunk(job: Job, x: DeviceArray, multiple: int) -> int:
    """The kernel's vectors have to divide `multiple`."""
    rows, n = x.shape
    reach = _BRIEF_ITERATIONS * job.backend.limits.threads * vector_length(multiple, x)
    if _is_brief(job, x) and n <= min(reach, _BRIEF_BLOCK_BYTES // x.itemsize):
        return n
    share = cdiv(n, cdiv(_THREADS // _BLOCK // 2, rows))
    return min(n, max(cdiv(share, 4096) * 4096, 16384), _LONGEST_CHUNK)


def _is_brief(job: Job, x: DeviceArray) -> bool:
    return job.backend.is_gpu and x.nbytes <= _BRIEF_BYTES


def _by_teams(job: Job, kernel: Any, count: int, chunk: int, *args: Any, **constants: Any) -> None:
    """Launch a team for each of `count` chunks, in which a thread takes about eight vectors."""
    team = 32 if chunk >= 32 else 1
    if not job.on_cpu:
        is_few = job.backend.is_gpu and count < _BLOCK
        most = min(job.backend.limits.threads, 1024) if is_few else _BLOCK
        team = min(power_of_two(cdiv(chunk, 8 * constants["V"])), most)
        while team > 32 and count * team > _THREADS // 4:  # the GPU is full with fewer to join
            team //= 2
    block = max(team, _BLOCK)
    job.launch(kernel, cdiv(count * team, block), block, *args, TEAM=team, **constants)


def _column_chunk(job: Job, x: DeviceArray, length: int) -> int:
    layers, n, width = x.shape
    vectors = width // length
    if _is_brief(job, x) and n <= _BRIEF_ITERATIONS * _BLOCK // _narrowest(x, length):
        return n
    down = _BLOCK // min(power_of_two(vectors), 32)
    share = cdiv(n, cdiv(_THREADS // 2, layers * vectors * down))
    return min(n, max(share, 32 * down), _LONGEST_CHUNK // 32 * down)


def _narrowest(x: DeviceArray, length: int) -> int:
    """The fewest threads side by side that still read whole sectors."""
    return min(cdiv(_SECTOR, length * x.itemsize), power_of_two(x.shape[2] // length))


def _by_strips(
    job: Job, kernel: Any, x: DeviceArray, chunk: int, *args: Any, **constants: Any
) -> None:
    """Launch a block for each strip of columns. With little data, narrow ones keep loops short."""
    (layers, n, width), length = x.shape, constants.get("V", 1)
    across = min(64 if length * x.itemsize < 4 else 32, power_of_two(width // length))
    across = _narrowest(x, length) if _is_brief(job, x) else across
    if not job.on_cpu:  # a thread takes at least about eight rows
        across = max(across, _BLOCK // power_of_two(cdiv(chunk, 8)))
    if job.on_cpu and kernel is kernels.reduce_columns and width > across:
        # Vector lanes are quicker where they all walk the same rows.
        constants["STRIP"], width = across, cdiv(width, across) * across
    grid = cdiv(layers * cdiv(n, chunk) * width, across * length)
    job.launch(kernel, grid, _BLOCK, *args, ACROSS=across, DOWN=_BLOCK // across, **constants)

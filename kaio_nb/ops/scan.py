"""Running sums."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.ops.axes import along_rows, computed
from kaio_nb.ops.job import NUMBERS, Job
from kaio_nb.ops.kernels.reductions import reduce_rows as reduce_kernel
from kaio_nb.ops.kernels.scan import NOTHING, add, scan_rows
from kaio_nb.ops.partials import may_overflow, new_spills, reduce_rows
from kaio_nb.ops.reductions import sum_type
from kaio_nb.ops.replay import replayed
from kaio_nb.ops.sizes import as_numbers, cdiv, power_of_two, vector_length, view
from kaio_nb.ops.sources import shows

_CHUNK = 2048
_MANY_ROWS = 2048  # a warp for each of this many keeps a GPU busy, with no need for chunks
_LONGEST_CHUNK = 1 << 20


@shows(
    reduce_kernel,
    scan_rows,
    example="""
    x = np.random.default_rng(0).integers(0, 10, (1, 4096), dtype=np.int32)
    out, sums, carries = np.zeros_like(x), np.zeros((1, 16), np.int32), np.zeros((1, 16), np.int32)
    spills = np.zeros(0, np.complex64)
    reduce_rows[2, 256](x, sums, spills, spills, 256, 0, np.add, 0, T=np.int32, TEAM=32, V=4)
    scan_rows[1, 32](sums, spills, sums, carries, 16, T=np.int32, TEAM=32, STEPS=1, V=1)
    scan_rows[2, 256](x, spills, carries, out, 256, T=np.int32, TEAM=32, STEPS=2, V=4)
    assert np.array_equal(out, x.cumsum(axis=1))
    """,
)
@replayed
def cumsum(
    x: Any,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The running sum along `axis`, or along the flattened array, in the type that `sum` gives."""
    job = Job("cumsum", backend, out, x=x)
    x = job.input("x", NUMBERS)
    if axis is None:
        x, axis = view(x, x.size), 0
    axis, result = job.axis(axis, x.ndim), job.output(x.shape, sum_type(job, x.dtype, dtype))
    along_rows(job, x, result, axis, lambda rows, out: scan(job, rows, out))
    return job.result(result)


def scan(job: Job, x: DeviceArray, out: DeviceArray, spilled: DeviceArray | None = None) -> None:
    """The running sums along the rows of a matrix that is not empty."""
    (rows, n), kind = x.shape, computed(out.dtype)
    is_whole = n <= 2 * _CHUNK or (rows >= _MANY_ROWS and n <= _LONGEST_CHUNK)
    chunk = n if is_whole else _CHUNK
    carries = job.empty((rows, 0 if is_whole else cdiv(n, chunk)), kind)
    spilled = new_spills(job, kind) if spilled is None else spilled
    constants = {"T": kind, "RESCUE": may_overflow(x.dtype, kind, np.add)}
    if not is_whole:
        sums = job.empty(carries.shape, kind)
        spills = new_spills(job, kind, sums.size) if constants["RESCUE"] else spilled
        reduce_rows(
            job, x, sums, spilled, spills, chunk, 0, combine=add, START=NOTHING, **constants
        )
        scan(job, sums, carries, spills)
    length = vector_length(n, x, out)
    team = min(power_of_two(cdiv(chunk, length)), 32)
    most = 1 if job.on_cpu else power_of_two(cdiv(chunk, team * length))
    space = [{"block": 128, "STEPS": n} for n in dict.fromkeys(min(n, most) for n in (4, 2, 8))]
    constants |= {"TEAM": team, "V": length, "BOOLS": x.dtype.kind == "b"}
    job.tune(scan_rows, _blocks, space, as_numbers(x), spilled, carries, out, chunk, **constants)


def _blocks(x: DeviceArray, chunk: int, TEAM: int, block: int) -> int:
    return cdiv(x.shape[0] * cdiv(x.shape[1], chunk) * TEAM, block)

"""Stable sorts along an axis."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.ops.axes import along_rows
from kaio_nb.ops.job import NUMBERS, Job
from kaio_nb.ops.kernels.scan import scan_rows
from kaio_nb.ops.kernels.sort import DIGITS, count_digits, move_by_digit, sort_short_rows
from kaio_nb.ops.replay import replayed
from kaio_nb.ops.scan import scan
from kaio_nb.ops.sizes import cdiv, power_of_two, retyped, view
from kaio_nb.ops.sources import shows

_LONGEST_SHORT_ROW = 2048
_SMALLEST_TILE = 512

_EXAMPLE = """
    x = np.random.default_rng(0).normal(size=(1, 3000)).astype(np.float32)
    floats = dict(SIGN=1 << 31, INFINITY=0x7F800000, ITEMS=4)
    bits, origins = x.view(np.uint32), np.zeros(x.shape, np.int32)
    counts, ends = np.zeros((1, DIGITS, 3), np.int32), np.zeros((1, DIGITS, 3), np.int32)
    for shift in (0, 8, 16, 24):
        count_digits[3, DIGITS](bits, counts, shift, **floats)
        flat, spills = counts.reshape(1, -1), np.zeros(0, np.complex64)
        scan_rows[1, 32](flat, spills, flat, ends.reshape(1, -1), flat.size, np.int32, 32, 2, 4)
        moved = np.zeros_like(bits), np.zeros_like(origins)
        move_by_digit[3, DIGITS](
            bits, origins, ends, *moved, shift, PLACES=True, WORD=np.uint32, **floats
        )
        bits, origins = moved
    assert np.array_equal(bits.view(np.float32), np.sort(x))
    assert np.array_equal(origins, np.argsort(x, kind="stable"))
"""
_shown = shows(sort_short_rows, count_digits, scan_rows, move_by_digit, example=_EXAMPLE)


@_shown
@replayed
def sort(x: Any, axis: int | None = -1, *, out: Any = None, backend: str | None = None) -> Any:
    """A copy in rising order along `axis`, or flattened if that is None. NaNs come last."""
    return _order(Job("sort", backend, out, x=x), axis, places=False)


@_shown
@replayed
def argsort(x: Any, axis: int | None = -1, *, out: Any = None, backend: str | None = None) -> Any:
    """The indices that would sort `x` along `axis`. Equal elements keep their order."""
    return _order(Job("argsort", backend, out, x=x), axis, places=True)


def _order(job: Job, axis: int | None, places: bool) -> Any:
    x = job.input("x", NUMBERS)
    if axis is None:
        x, axis = view(x, x.size), 0
    axis, unsigned = job.axis(axis, x.ndim), f"u{x.dtype.itemsize}"
    result = job.output(x.shape, np.int64 if places else x.dtype)
    constants = _format_of(x.dtype)

    def order_rows(rows: DeviceArray, out: DeviceArray) -> None:
        method = _bitonic if rows.shape[1] <= _LONGEST_SHORT_ROW else _radix
        method(job, rows, out, places, constants)

    target = result if places else retyped(result, unsigned)
    # A bool is read as one, since its byte may be more than 1.
    along_rows(job, x if x.dtype.kind == "b" else retyped(x, unsigned), target, axis, order_rows)
    return job.result(result)


@cache
def _format_of(dtype: np.dtype[Any]) -> dict[str, int]:
    infinity = 0 if dtype.kind in "biu" else np.array(np.inf, dtype).view(f"u{dtype.itemsize}")
    sign = 0 if dtype.kind in "bu" else 1 << 8 * dtype.itemsize - 1
    return {"SIGN": sign, "INFINITY": int(infinity)}


def _bitonic(
    job: Job, x: DeviceArray, out: DeviceArray, places: bool, constants: dict[str, Any]
) -> None:
    padded = power_of_two(x.shape[1])
    tile, most = max(padded, _SMALLEST_TILE), job.backend.limits.threads
    space = [{"block": n} for n in dict.fromkeys(min(n, tile // 2, most) for n in (128, 256, 64))]
    sizes = {"PLACES": places, "N": padded, "TILE": tile}
    job.tune(sort_short_rows, _tiles, space, x, out, **sizes, **constants)


def _tiles(x: DeviceArray, N: int, TILE: int) -> int:
    return cdiv(x.shape[0] * N, TILE)


def _radix(
    job: Job, x: DeviceArray, out: DeviceArray, places: bool, constants: dict[str, Any]
) -> None:
    """Each pass orders by one byte and keeps the order of ties, from the lowest byte up."""
    (rows, n), size = x.shape, x.dtype.itemsize
    index = np.dtype(np.int32 if n < 2**31 else np.int64)
    word = np.dtype(f"u{max(size, index.itemsize)}")
    items = 64 // word.itemsize if job.backend.is_gpu else 4  # elsewhere, compiling costs more
    tiles = cdiv(n, DIGITS * items)
    counts, ends = (job.empty((rows, DIGITS, tiles), index) for _ in range(2))
    origins = new_origins = job.empty((0, 0), index)
    for shift in range(0, 8 * size, 8):
        is_last = shift == 8 * size - 8
        job.launch(count_digits, rows * tiles, DIGITS, x, counts, shift, ITEMS=items, **constants)
        scan(job, view(counts, rows, DIGITS * tiles), view(ends, rows, DIGITS * tiles))
        moved = out if is_last and not places else job.empty(x.shape, x.dtype)
        if places:
            new_origins = out if is_last else job.empty(x.shape, index)
        arguments = x, origins, ends, moved, new_origins, shift
        kinds: dict[str, Any] = {"PLACES": places, "WORD": word, "ITEMS": items}
        job.launch(move_by_digit, rows * tiles, DIGITS, *arguments, **kinds, **constants)
        x, origins = moved, new_origins

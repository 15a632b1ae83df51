"""The fast Fourier transform and its inverse, for any length."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.ops.axes import around
from kaio_nb.ops.job import COMPLEX, NUMBERS, Job, dtype_name
from kaio_nb.ops.kernels import fft as kernels
from kaio_nb.ops.replay import replayed
from kaio_nb.ops.sizes import cdiv, power_of_two, view
from kaio_nb.ops.sources import shows

_RADICES = 13, 11, 9, 8, 7, 5, 4, 3, 2
_SINGLE = "float16", "bfloat16", "float32", "complex64"
_BLOCK = 128
_HELD = 8  # about how many elements a thread holds
_SECTOR = 32  # bytes
_BRIEF_SIZE = 1 << 19  # up to so many elements, launches take longer than scattered accesses

_EXAMPLE = """
    x = np.random.default_rng(0).normal(size=(3, 240, 1)).astype(np.complex64)
    out, passes = np.zeros_like(x), ((8, 1), (5, 8), (3, 40), (2, 120))
    fft_passes[2, 60, None, 4200](
        x, out, 1, {sign}, 1.0, N=240, TEAM=30, LINES=2, PASSES=passes, ACROSS=False
    )
    assert np.allclose(out, {expected}, atol=1e-4)
"""
_ALL = (
    kernels.fft_passes,
    kernels.fft_by_chirps,
    kernels.make_filter,
    kernels.find_large_rows,
    kernels.apply_chirp,
    kernels.multiply_rows,
    kernels.finish_chirp,
)


@shows(*_ALL, example=_EXAMPLE.format(sign=-1, expected="np.fft.fft(x, axis=1)"))
@replayed
def fft(
    x: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The discrete Fourier transform along `axis`, cut or padded to `n`, as `np.fft.fft` gives."""
    return _transform(Job("fft", backend, out, x=x), n, axis, norm, sign=-1)


@shows(*_ALL, example=_EXAMPLE.format(sign=1, expected="240 * np.fft.ifft(x, axis=1)"))
@replayed
def ifft(
    x: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The inverse of `fft`."""
    return _transform(Job("ifft", backend, out, x=x), n, axis, norm, sign=1)


def _transform(job: Job, n: int | None, axis: int, norm: str | None, sign: int) -> Any:
    x = job.input("x", (*NUMBERS, *COMPLEX), strided=True)
    axis = job.axis(axis, x.ndim)
    length = x.shape[axis] if n is None else job.count(n, "n")
    if length < 1:
        raise job.error("a transform needs at least one point")
    powers = {None: sign > 0, "backward": sign > 0, "ortho": 0.5, "forward": sign < 0}
    if not isinstance(norm, str | None) or norm not in powers:
        raise job.error(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    is_single = dtype_name(x.dtype) in _SINGLE
    dtype = np.complex64 if is_single else np.complex128
    result = job.output((*x.shape[:axis], length, *x.shape[axis + 1 :]), dtype)
    if not x.size:
        job.fill(result, 0)
    else:
        lines, out = (
            job.reshape(x, *around(x.shape, axis)),
            view(result, *around(result.shape, axis)),
        )
        method = _stockham if math.prod(_radices(length)) == length else _bluestein
        method(job, lines, out, sign, length ** -float(powers[norm]))
    return job.result(result)


def _radices(n: int) -> list[int]:
    """Those of the passes. They leave out any prime factor that is too large."""
    radices = []
    for radix in _RADICES:
        # A team of at least four threads reads whole sectors.
        while n % radix == 0 and not (radix == 8 and n < 32 and not radices):
            radices.append(radix)
            n //= radix
    return radices or [1]


def _passes(n: int) -> tuple[tuple[int, int], ...]:
    radices = _radices(n)
    return tuple((radix, math.prod(radices[:at])) for at, radix in enumerate(radices))


def _team_bytes(n: int, out: DeviceArray) -> int:
    """As in `team_memory`."""
    return (cdiv(n + n // 16, 16) * 16 + 2) * out.itemsize


def _most_lines(job: Job, n: int, out: DeviceArray) -> int:
    """How many transforms of that length a block can hold."""
    limits = job.backend.limits
    threads = limits.threads * 8 // out.itemsize  # wider numbers take more registers
    return min(threads // cdiv(n, _HELD), limits.shared_bytes // _team_bytes(n, out))


def _lengths(job: Job, out: DeviceArray) -> list[int]:
    """The factor of the length that each launch takes care of.

    Only a GPU gains enough from long ones to make up for compiling a kernel for each length.
    """
    n, radices = out.shape[1], _radices(out.shape[1])
    if not job.backend.is_gpu:
        return radices
    if (out.shape[2] == 1 or out.size <= _BRIEF_SIZE) and _most_lines(job, n, out):
        return [n]
    for count in itertools.count(1):
        lengths = [1] * count
        for radix in radices:
            lengths[lengths.index(min(lengths))] *= radix
        if _most_lines(job, max(lengths), out) * out.itemsize >= _SECTOR:
            break
    return lengths


def _team(n: int) -> int:
    """The size that leaves the fewest threads idle in the passes."""
    radices = _radices(n)
    teams = (cdiv(n, held) for held in range(_HELD, 2 * _HELD))
    return min(teams, key=lambda team: sum(cdiv(n // r, team) * team * r for r in radices))


def _stockham(job: Job, x: DeviceArray, out: DeviceArray, sign: int, scale: float) -> None:
    lengths, done, applied = _lengths(job, out), 1, 1.0
    for n in lengths:
        is_last, team = done * n == out.shape[1], _team(n) if job.backend.is_gpu else 1
        across = len(lengths) > 1 or out.shape[2] > 1 or abs(x.strides[1]) > abs(x.strides[0])
        lines = max(_BLOCK // power_of_two(team), 2 * _SECTOR // out.itemsize if across else 1)
        if job.backend.is_gpu:
            lines = min(lines, power_of_two(_most_lines(job, n, out) + 1) // 2)
        joined = out if is_last else job.empty(out.shape, out.dtype)
        so_far = scale if is_last else max(1 / power_of_two(done * n), scale)  # as in the kernel
        job.launch(
            kernels.fft_passes,
            *(cdiv(out.size // n, lines), team * lines),
            *(x, joined, done, sign, so_far / applied),
            shared_bytes=lines * _team_bytes(n, out),
            N=n,
            TEAM=team,
            LINES=lines,
            PASSES=_passes(n),
            ACROSS=across,
        )
        x, done, applied = joined, done * n, so_far


def _bluestein(job: Job, x: DeviceArray, out: DeviceArray, sign: int, scale: float) -> None:
    n, rows = out.shape[1], out.size // out.shape[1]
    m = power_of_two(2 * n)
    if job.backend.is_gpu and _most_lines(job, m, out):
        lines = cdiv(_BLOCK * _HELD, m)
        # Each team transforms the filter, so it takes several rows if there are enough to go round.
        rounds = min(cdiv(rows * m, 1 << 21), 8)
        job.launch(
            kernels.fft_by_chirps,
            *(cdiv(rows, lines * rounds), lines * m // _HELD),
            *(x, out, sign, scale, rounds),
            shared_bytes=lines * _team_bytes(m, out),
            N=m,
            LINES=lines,
            PASSES=_passes(m),
        )
        return
    m = min(size for size in (m * 5 // 8, m * 6 // 8, m) if size >= 2 * n - 1)
    signal, spectrum = (job.empty((rows + 1, m), out.dtype) for _ in range(2))
    is_large = job.empty((rows,), np.int32)
    _each(job, kernels.make_filter, max(m, rows), signal, is_large, n, sign)
    _each(job, kernels.find_large_rows, out.size, x, is_large, out)
    _each(job, kernels.apply_chirp, rows * m, x, is_large, signal, n, sign)
    _stockham(job, view(signal, rows + 1, m, 1), view(spectrum, rows + 1, m, 1), -1, 1.0)
    _each(job, kernels.multiply_rows, rows * m, spectrum)
    _stockham(job, view(spectrum, rows, m, 1), view(signal, rows, m, 1), 1, 1 / m)
    _each(job, kernels.finish_chirp, out.size, x, is_large, signal, out, sign, scale)


def _each(job: Job, kernel: Any, threads: int, *args: Any) -> None:
    job.launch(kernel, cdiv(threads, _BLOCK), _BLOCK, *args)

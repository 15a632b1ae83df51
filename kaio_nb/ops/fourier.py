"""The fast Fourier transform and its inverse, for any length."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.layout import memory_order
from kaio_nb.ops.axes import around
from kaio_nb.ops.job import COMPLEX, NUMBERS, Job, dtype_name
from kaio_nb.ops.kernels import fft as kernels
from kaio_nb.ops.replay import replayed, table
from kaio_nb.ops.sizes import cdiv, power_of_two, view
from kaio_nb.ops.sources import shows
from kaio_nb.ops.tiling import emulates_fma

_CHEAP_RADICES = 8, 7, 5, 4, 3, 2
_RADICES = 13, 11, 9, *_CHEAP_RADICES
_SINGLE = "float16", "bfloat16", "float32", "complex64"
_BLOCK = 128
_HELD = 8  # about how many elements a thread holds
_SECTOR = 32  # bytes
_BRIEF_SIZE = 1 << 19  # up to so many elements, launches take longer than scattered accesses
_SHORT, _LONG = 16, 1 << 14

_EXAMPLE = """
    x = np.random.default_rng(0).normal(size=(3, 240, 1)).astype(np.float32)
    roots = np.exp(-2j * np.pi * np.arange(240)[:, None] / 240).view(float).astype(np.float32)
    out, passes = np.zeros((3, 240, 1, 2), np.float32), ((8, 1), (5, 8), (3, 40), (2, 120))
    fft_passes[2, 60, None, 4200](
        x, out, roots, 240, 1, {flip}, 1.0, roots, roots,
        T=np.complex64, N=240, TEAM=30, LINES=2, PASSES=passes,
    )
    assert np.allclose(out.view(np.complex64)[..., 0], {expected}, atol=1e-4)
"""
_ALL = kernels.fft_passes, kernels.fft_short_rows, kernels.fft_by_chirps


@shows(*_ALL, example=_EXAMPLE.format(flip=1.0, expected="np.fft.fft(x, axis=1)"))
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


@shows(*_ALL, example=_EXAMPLE.format(flip=-1.0, expected="240 * np.fft.ifft(x, axis=1)"))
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
    order = memory_order(x.shape, x.strides)
    if job.target is not None or not order[-1] == axis < x.ndim - 1:
        order.sort()
    x, axis = x._transposed(order), order.index(axis)  # as in numpy, contiguous lines stay so
    result = job.output((*x.shape[:axis], length, *x.shape[axis + 1 :]), dtype)
    if not x.size:
        job.fill(result, 0)
    else:
        lines = job.reshape(x, *around(x.shape, axis))[:, :length]
        out, scale = view(result, *around(result.shape, axis)), length ** -float(powers[norm])
        is_costly = _is_costly(job, out)
        radices = _radices(length, _CHEAP_RADICES if is_costly else _RADICES)
        if math.prod(radices) == length:
            lengths = radices if is_costly else _lengths(job, length, out)
            _stockham(job, lines, out, sign, scale, lengths)
        else:
            _bluestein(job, lines, out, sign, scale)
    return job.result(result._transposed([order.index(one) for one in range(x.ndim)]))


def _is_costly(job: Job, out: DeviceArray) -> bool:
    """Whether a kernel with a large radix, or several passes, would take minutes to compile."""
    return out.dtype == np.complex128 and emulates_fma(job.backend)


def _radices(n: int, allowed: tuple[int, ...] = _RADICES) -> list[int]:
    """Those of the passes. They leave out any prime factor that is too large."""
    radices = []
    for radix in allowed:
        while n % radix == 0:
            radices.append(radix)
            n //= radix
    return radices or [1]


def _passes(n: int) -> tuple[tuple[int, int], ...]:
    radices = _radices(n)
    return tuple((radix, math.prod(radices[:at])) for at, radix in enumerate(radices))


def _team_bytes(n: int, out: DeviceArray) -> int:
    """As in `team_memory`."""
    return (cdiv(n + n // 16, 16) * 16 + 2) * out.itemsize


def _most_threads(job: Job, out: DeviceArray) -> int:
    """Wider numbers take more registers."""
    return job.backend.limits.threads * 8 // out.itemsize


def _most_lines(job: Job, n: int, out: DeviceArray) -> int:
    """How many transforms of that length a block can hold."""
    room = job.backend.limits.shared_bytes // _team_bytes(n, out)
    return min(_most_threads(job, out) // cdiv(n, _HELD), room)


def _fits_a_block(job: Job, n: int, out: DeviceArray) -> bool:
    """Only a GPU gains enough to make up for compiling a kernel for each length."""
    is_along = out.shape[2] == 1 or out.size <= _BRIEF_SIZE
    wanted = 1 if is_along else _SECTOR // out.itemsize
    return job.backend.is_gpu and _most_lines(job, n, out) >= wanted and not _is_costly(job, out)


def _lengths(job: Job, n: int, out: DeviceArray) -> list[int]:
    """The factor of the length that each launch takes care of."""
    if not job.backend.is_gpu:
        return _radices(n)
    if _fits_a_block(job, n, out):
        return [n]
    for count in itertools.count(2):
        lengths = [1] * count
        for radix in _radices(n):
            lengths[lengths.index(min(lengths))] *= radix
        if _most_lines(job, max(lengths), out) * out.itemsize >= _SECTOR:
            break
    return lengths


def _team(n: int, most: int) -> int:
    """The size that leaves few threads idle in the passes, and each with little code to run."""

    def cost(team: int) -> float:
        return team * float(sum(cdiv(n // radix, team) * radix for radix in _radices(n)) ** 1.4)

    return min((team for held in range(4, 2 * _HELD) if (team := cdiv(n, held)) <= most), key=cost)


def _pairs(x: DeviceArray) -> DeviceArray:
    """Complex numbers with an axis for their parts, if they are aligned as vectors must be."""
    if x.dtype.kind != "c" or math.gcd(x._address, *x.strides) % x.itemsize:
        return x
    part = x.real.dtype
    return x._view(0, (*x.shape, 2), (*x.strides, part.itemsize), part)


def _roots(n: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """As `root` reads them."""
    powers = np.r_[: kernels.FINE, : n : kernels.FINE] if n > _LONG else np.arange(n)
    return np.asarray(np.exp(-2j * np.pi * powers / n), dtype)


def _stockham(
    job: Job,
    x: DeviceArray,
    out: DeviceArray,
    sign: int,
    scale: float,
    lengths: list[int],
    factors: tuple[DeviceArray, DeviceArray, DeviceArray] | None = None,
) -> None:
    """`factors` are tables: one to multiply by first, one of a single 1, and one for the end."""
    length, done, applied = math.prod(lengths), 1, 1.0
    roots, flip = _pairs(table(job.backend, _roots, length, out.dtype)), -float(sign)
    across = len(lengths) > 1 or out.shape[2] > 1 or abs(x.strides[1]) > abs(x.strides[0])
    if job.backend.is_gpu and length <= _SHORT and not across:
        lines = min(_BLOCK // 2, _most_lines(job, length, out))
        job.launch(
            kernels.fft_short_rows,
            *(cdiv(len(out), lines), lines, _pairs(x), _pairs(out), roots, flip, scale),
            shared_bytes=lines * _team_bytes(length, out),
            T=out.dtype.type, N=length, LINES=lines, PASSES=_passes(length),
        )  # fmt: skip
        return
    shape, (first, one, last) = (len(out), length, out.shape[2]), factors or (roots,) * 3
    for n in lengths:
        most = power_of_two(_most_lines(job, n, out) + 1) // 2
        team, lines, is_last = 1, min(_BLOCK, most), done * n == length
        if job.backend.is_gpu:
            lines = min(2 * _SECTOR // out.itemsize if across else 1, most)
            team = _team(n, _most_threads(job, out) // lines)
            lines = min(max(_BLOCK // power_of_two(team), lines), most)
        joined = out if is_last else job.empty(shape, out.dtype)
        so_far = scale if is_last else max(1 / power_of_two(done * n), scale)  # as in the kernel
        job.launch(
            kernels.fft_passes,
            *(cdiv(math.prod(shape) // n, lines), team * lines),
            *(_pairs(x), _pairs(joined), roots, length, done, flip, so_far / applied),
            *(first if done == 1 else one, last if is_last else one),
            shared_bytes=lines * _team_bytes(n, out),
            T=out.dtype.type, N=n, TEAM=team, LINES=lines, PASSES=_passes(n),
            ACROSS=across, LONG=length > _LONG, FACTORS=factors is not None,
        )  # fmt: skip
        x, done, applied = joined, done * n, so_far


def _chirp(n: int, sign: int, factor: float, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Since 2jk = j**2 + k**2 - (k - j)**2, a transform is a product with this, a convolution with
    its conjugate, and the product again. Whole turns are dropped first, to keep angles accurate."""
    turns = np.arange(n, dtype=np.uint64) ** 2 % np.uint64(2 * n)
    return np.asarray(factor * np.exp(sign * 1j * np.pi / n * turns), dtype)


def _spectrum(n: int, m: int, sign: int, factor: float, dtype: np.dtype[Any]) -> NDArray[Any]:
    """That of what to convolve with, whose negative places wrap round to the end."""
    chirp = _chirp(n, -sign, factor, np.dtype(complex))
    return np.fft.fft(np.concatenate([chirp, np.zeros(m - 2 * n + 1), chirp[:0:-1]])).astype(dtype)


def _convolution_lengths(job: Job, least: int, out: DeviceArray) -> list[int]:
    """Two launches of one length share a kernel, and so the first call compiles less."""

    def easy(n: int) -> int:
        """The least power of two from `n` up, or five, six or seven eighths of it."""
        return min(m for k in range(5, 9) if (m := power_of_two(n) * k // 8) >= n)

    if _is_costly(job, out):
        return _radices(power_of_two(least))
    lengths = _lengths(job, easy(least), out)
    if len(lengths) == 2 and job.backend.is_gpu:
        return [easy(math.isqrt(least - 1) + 1)] * 2
    return lengths


def _bluestein(job: Job, x: DeviceArray, out: DeviceArray, sign: int, scale: float) -> None:
    """Each step keeps the sum of squares from growing, so that only the result can overflow.

    Scaling by more than 1 / sqrt(n) adds nothing to that, and would cost tiny values their digits.
    """
    n = out.shape[1]
    early = max(scale, 1 / power_of_two(math.isqrt(n - 1) + 1))
    m = power_of_two(2 * n)
    if not (in_block := _fits_a_block(job, m, out)):
        lengths = _convolution_lengths(job, 2 * n - 1, out)
        m = math.prod(lengths)
    unit = 1 / power_of_two(math.isqrt(m - 1) + 1)
    before, spectrum, after, one = (
        _pairs(table(job.backend, *arguments, out.dtype))
        for arguments in (
            (_chirp, n, sign, 1 / 4),
            (_spectrum, n, m, sign, unit),
            (_chirp, n, sign, 4 / m / unit**3 * scale / early),
            (_roots, 1),
        )
    )
    if in_block:
        lines, roots = cdiv(_BLOCK * _HELD, m), _pairs(table(job.backend, _roots, m, out.dtype))
        job.launch(
            kernels.fft_by_chirps,
            *(cdiv(out.size // n, lines), lines * m // _HELD),
            *(_pairs(x), _pairs(out), roots, before, spectrum, after, early * unit, unit),
            shared_bytes=lines * _team_bytes(m, out),
            T=out.dtype.type, N=m, LINES=lines, PASSES=_passes(m),
        )  # fmt: skip
        return
    product = job.empty((len(out), m, out.shape[2]), out.dtype)
    _stockham(job, x, product, -1, early * unit, lengths, (before, one, spectrum))
    _stockham(job, product, out, 1, unit, lengths, (one, one, after))

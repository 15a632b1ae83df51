"""The discrete Fourier transform of rows.

Stockham's method takes one pass for each factor of the length, and leaves the result in order.
Bluestein's turns a length with a large prime factor into a convolution of an easier length.
`sign` is -1 for the transform and 1 for its inverse.
"""

import cmath
import math

from kaio_nb.lang import (
    block_idx,
    const,
    global_idx,
    local,
    shared,
    sync_threads,
    thread_idx,
    unroll,
)


def turn(numerator, denominator):
    """The point that fraction of the way round the unit circle. Whole turns are dropped while the
    numbers are still integers, and the rest is at most half a turn, so the angle stays accurate."""
    numerator %= denominator
    if 2 * numerator > denominator:
        numerator -= denominator
    return cmath.rect(1, 2 * math.pi * numerator / denominator)


def fft_pass(x, out, done, sign, scale, RADIX: const):
    """Joins RADIX transforms of length `done` into one. A thread makes RADIX of its outputs."""
    stride = x.shape[1] // RADIX
    row, i = divmod(global_idx.x, stride)
    if row < len(x):
        k = i % done
        values = local(RADIX, x.dtype)
        step = factor = turn(sign * k, done * RADIX)
        values[0] = x[row, i]
        for r in unroll(range(1, RADIX)):
            values[r] = x[row, i + r * stride] * factor
            factor *= step
        for s in unroll(range(RADIX)):
            total = values[0]
            for r in unroll(range(1, RADIX)):
                angle = 2 * math.pi * (r * s % RADIX) / RADIX  # a constant
                total += values[r] * complex(math.cos(angle), sign * math.sin(angle))
            out[row, (i - k) * RADIX + k + s * done] = total * scale


def butterflies(values, sign):
    """Transforms 2, 4 or 8 values in registers, by joining pairs of ever longer transforms."""
    half = len(values) // 2
    joined = local(len(values), values.dtype)
    for done in (1, 2, 4):
        if done <= half:
            for i in unroll(range(half)):
                k = i % done
                even, odd = values[i], values[i + half]
                if 2 * k == done:  # a quarter turn only swaps the parts
                    odd = complex(-sign * odd.imag, sign * odd.real)
                elif k:
                    angle = math.pi * k / done  # a constant
                    odd *= complex(math.cos(angle), sign * math.sin(angle))
                joined[2 * i - k], joined[2 * i - k + done] = even + odd, even - odd
            values[:] = joined


def fft_in_block(x, out, sign, scale, N: const, ROWS: const, PASSES: const):
    """All passes in one launch, for a row that fits in shared memory. N is a power of two.

    PASSES has each one's radix and `done`. The block is (N // 8, ROWS). Between the passes, thread
    i holds the eight elements from i on that are N // 8 apart.
    """
    rows = shared((ROWS, N + N // 16), x.dtype)  # a gap after each 16 spreads them over the banks
    i, row, own = thread_idx.x, block_idx.x * ROWS + thread_idx.y, rows[thread_idx.y]
    held = local(8, x.dtype)
    for r in range(8):
        held[r] = x[min(row, len(x) - 1), i + r * (N // 8)]
    for radix, done in PASSES:
        values, each = local(radix, x.dtype), 8 // radix
        for m in range(each):
            place = i + m * (N // 8)
            k = place % done
            for r in range(radix):
                values[r] = held[m + r * each]
            if done > 1:
                step = factor = turn(sign * k, done * radix)
                for r in range(1, radix):
                    values[r] *= factor
                    factor *= step
            butterflies(values, sign)
            for s in range(radix):
                at = (place - k) * radix + k + s * done
                if done * radix < N:
                    own[at + at // 16] = values[s]
                elif row < len(x):
                    out[row, at] = values[s] * scale
        if done * radix < N:
            sync_threads()
            for r in range(8):
                at = i + r * (N // 8)
                held[r] = own[at + at // 16]
            sync_threads()


def resize_rows(x, out):
    """Cuts each row short, or pads it with zeros."""
    row, k = divmod(global_idx.x, out.shape[1])
    if row < len(out):
        out[row, k] = out.dtype(x[row, k]) if k < x.shape[1] else 0


def apply_chirp(x, out, n, sign, scale):
    """Since 2jk = j**2 + k**2 - (k - j)**2, a transform is this, a convolution, and this again."""
    row, k = divmod(global_idx.x, out.shape[1])
    if row < len(out):
        out[row, k] = x[row, k] * turn(sign * k * k, 2 * n) * scale if k < n else 0


def make_filter(out, n, sign):
    """What to convolve with. Negative places wrap round to the end."""
    k = global_idx.x
    if k < out.shape[1]:
        distance = min(k, out.shape[1] - k)
        out[0, k] = turn(-sign * distance * distance, 2 * n) if distance < n else 0


def multiply_rows(x, factors):
    row, k = divmod(global_idx.x, x.shape[1])
    if row < len(x):
        x[row, k] *= factors[0, k]

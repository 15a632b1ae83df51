"""The discrete Fourier transform of rows.

Stockham's method takes one launch for each factor of the length, and leaves the result in order.
Bluestein's turns a length with a large prime factor into a convolution of an easier length.
`sign` is -1 for the transform and 1 for its inverse.
"""

import cmath
import math

from kaio_nb.lang import const, global_idx, local, unroll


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

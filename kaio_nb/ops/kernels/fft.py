"""The discrete Fourier transform of rows.

Stockham's method takes one pass for each factor of the length, and leaves the result in order. A
team of threads makes several passes in shared memory, so that few go through global memory.
Bluestein's turns a length with a large prime factor into a convolution of an easier length.
`sign` is -1 for the transform and 1 for its inverse.

A pass scales what it reads, so that an average does not overflow as a sum would. No value is
multiplied by 1 or i, since with an infinity the product's zero part would give a NaN.
"""

import cmath
import math

from kaio_nb.lang import (
    atomic_or,
    block_idx,
    const,
    global_idx,
    local,
    shared,
    sync_threads,
    thread_idx,
    unroll,
)
from kaio_nb.ops.kernels.teams import team_reduce


def turn(numerator, denominator):
    """The point that fraction of the way round the unit circle. Whole turns are dropped while the
    numbers are still integers, and the rest is at most half a turn, so the angle stays accurate."""
    numerator %= denominator
    if 2 * numerator > denominator:
        numerator -= denominator
    return cmath.rect(1, 2 * math.pi * numerator / denominator)


def rotated(value, sign, numerator, denominator):
    """`value * turn(sign * numerator, denominator)`, for a constant fraction below 1."""
    if numerator == 0:
        return value
    if 2 * numerator == denominator:
        return -value
    if 4 * numerator % denominator == 0:  # a quarter turn only swaps the parts
        side = sign if 2 * numerator < denominator else -sign
        return complex(-side * value.imag, side * value.real)
    angle = 2 * math.pi * numerator / denominator
    return value * complex(math.cos(angle), sign * math.sin(angle))


def scaled(value, scale):
    return complex(value.real * scale, value.imag * scale)


def twiddle(values, k, length, sign):
    """Turns the values at place `k` of some transforms, ready to join them into one of `length`."""
    if k:
        step = factor = cmath.rect(1, 2 * math.pi * (sign * k) / length)
        for r in unroll(range(1, len(values))):
            values[r] *= factor
            factor *= step


def even_butterflies(values, sign):
    """Transforms 2, 4 or 8 values in registers, by joining pairs of ever longer transforms."""
    half = len(values) // 2
    joined = local(len(values), values.dtype)
    for done in (1, 2, 4):
        if done <= half:
            for i in unroll(range(half)):
                k = i % done
                even, odd = values[i], rotated(values[i + half], sign, k, 2 * done)
                joined[2 * i - k], joined[2 * i - k + done] = even + odd, even - odd
            values[:] = joined


def odd_butterflies(values, sign):
    """The same for an odd count. Values r and -r turn opposite ways, so they share their work."""
    radix, first = len(values), values[0]
    pairs = local((radix // 2 + 1, 2), values.dtype)
    for r in unroll(range(1, radix // 2 + 1)):
        pairs[r] = values[r] + values[radix - r], rotated(values[r] - values[radix - r], sign, 1, 4)
        values[0] += pairs[r, 0]
    for s in unroll(range(1, radix // 2 + 1)):
        even, odd = first, values.dtype(0)
        for r in unroll(range(1, radix // 2 + 1)):
            cos, sin = math.cos(2 * math.pi * r * s / radix), math.sin(2 * math.pi * r * s / radix)
            a, b = pairs[r, 0], pairs[r, 1]
            even = complex(even.real + cos * a.real, even.imag + cos * a.imag)
            odd = complex(odd.real + sin * b.real, odd.imag + sin * b.imag)
        values[s], values[radix - s] = even + odd, even - odd


def padded(at):
    """A gap after each 16 elements spreads them over the banks of shared memory."""
    return at + at // 16


def team_transform(read, write, own, member, k, done, sign, scale, N, TEAM, PASSES):
    """Joins place `k` of N transforms of length `done`. With `done` 1, that transforms N elements.

    PASSES has each pass's radix, and the product of those before it. The first takes its elements
    from `read(at, slot)` and the last gives them to `write(at, slot, value)`, where `slot` counts
    this thread's. Between passes they change hands in `own`, the team's shared memory.
    """
    for radix, joined in PASSES:
        count = N // radix
        each = (count + TEAM - 1) // TEAM
        values = local((each, radix), own.dtype)
        for m in unroll(range(each)):
            for r in unroll(range(radix)):
                at = min(member + m * TEAM, count - 1) + r * count
                values[m, r] = read(at, m + r * each) if joined == 1 else own[padded(at)]
        if 1 < joined < count:
            sync_threads()

        # Each pass averages until all of `scale` is used. Powers of two round nothing.
        before = max(2.0 ** -math.ceil(math.log2(joined)), scale)
        after = max(2.0 ** -math.ceil(math.log2(joined * radix)) if joined < count else 0, scale)
        for m in unroll(range(each)):
            place = member + m * TEAM
            if after < before:
                for r in unroll(range(radix)):
                    values[m, r] = scaled(values[m, r], after / before)
            twiddle(values[m], k + done * (place % joined), done * joined * radix, sign)
            if radix % 2:
                odd_butterflies(values[m], sign)
            else:
                even_butterflies(values[m], sign)
            if place < count:
                for s in unroll(range(radix)):
                    at = place // joined * joined * radix + place % joined + s * joined
                    if joined < count:
                        own[padded(at)] = values[m, s]
                    else:
                        write(at, m + s * each, values[m, s])
        if joined < count:
            sync_threads()


def team_memory(line, dtype, N):
    """Each team starts in other banks than its neighbours."""
    pitch = (padded(N) + 15) // 16 * 16 + 2
    return shared(0, dtype)[line * pitch :]


def element(x, layer, at, column, dtype):
    """Zero past the end. With no branch, a thread's loads are all under way at once."""
    value = dtype(x[layer, min(at, x.shape[1] - 1), column])
    return value if at < x.shape[1] else dtype(0)


def fft_passes(
    x, out, done, sign, scale,
    N: const, TEAM: const, LINES: const, PASSES: const, ACROSS: const,
):  # fmt: skip
    """Joins transforms of length `done` along the middle axis into ones N times as long.

    A block has LINES teams. ACROSS puts neighbouring threads in different teams, for elements that
    lie far apart. Without it, N is the whole length and the last axis has one element.
    """
    if ACROSS:
        member, line = divmod(thread_idx.x, LINES)
        stride, width, length = out.shape[1] // N, out.shape[2], done
    else:
        line, member = divmod(thread_idx.x, TEAM)
        stride = width = length = 1
    rest, column = divmod(block_idx.x * LINES + line, width)
    layer, i = divmod(rest, stride)
    k = i % length

    def read(at, slot):
        return element(x, min(layer, len(out) - 1), i + at * stride, column, out.dtype)

    def write(at, slot, value):
        if layer < len(out):
            out[layer, (i - k) * N + k + at * length, column] = value

    own = team_memory(line, out.dtype, N)
    team_transform(read, write, own, member, k, length, sign, scale, N, TEAM, PASSES)


def headroom(x):
    """A convolution's values outgrow its result, so a row that passes this is divided by it."""
    return 2.0 ** (64 if x.itemsize == 8 else 512)


def chirp(k, n, sign):
    """Since 2jk = j**2 + k**2 - (k - j)**2, a transform is a product with this, a convolution with
    its conjugate, and the product again."""
    return turn(sign * k * k, 2 * n)


def fft_by_chirps(x, out, sign, scale, rounds, N: const, LINES: const, PASSES: const):
    """Bluestein's method in one launch. N is a power of two, and at least twice the length.

    A team of N // 8 threads transforms the filter, and then takes `rounds` lines there and back.
    A line's first element only adds to every result, so it is left out until the end.
    """
    TEAM, n = N // 8, out.shape[1]
    line, member = divmod(thread_idx.x, TEAM)
    own = team_memory(line, out.dtype, N)
    held, spectrum, chirps = local(8, out.dtype), local(8, out.dtype), local(4, out.dtype)

    def read(at, slot):
        return held[slot]

    def write(at, slot, value):
        held[slot] = value

    for k in range(member, min(n + TEAM, N // 2 + 1), TEAM):
        own[k] = chirp(k, n, -sign)
    sync_threads()
    for r in unroll(range(8)):
        distance = min(member + r * TEAM, N - member - r * TEAM)
        held[r] = own[distance] if distance < n else 0
    for r in unroll(range(4)):
        chirps[r] = held[r].conjugate()
    spectrum[:], unit, first = 0, 1.0, out.dtype(0)

    for step in range(1 + 2 * rounds):
        layer, column = divmod((block_idx.x * rounds + (step - 1) // 2) * LINES + line, x.shape[2])
        if step % 2:
            first, largest = element(x, min(layer, len(x) - 1), 0, column, out.dtype), 0.0
            for r in unroll(range(4)):
                k = member + r * TEAM
                value = element(x, min(layer, len(x) - 1), k, column, out.dtype)
                held[r], held[r + 4] = value if k < n else 0, 0
                largest = max(largest, abs(held[r].real), abs(held[r].imag))
            unit = headroom(out) if team_reduce(largest, max, TEAM) > headroom(out) else 1.0
            for r in unroll(range(4)):
                held[r] = scaled(held[r], 1 / unit) * chirps[r] if r or member else 0
        sync_threads()
        team_transform(read, write, own, member, 0, 1, -1, 1.0, N, TEAM, PASSES)
        if step == 0:
            for r in unroll(range(8)):
                spectrum[r] = scaled(held[r], 1 / N)
        elif step % 2:  # the inverse is the same transform between two conjugates
            for r in unroll(range(8)):
                held[r] = (held[r] * spectrum[r]).conjugate()
        else:
            for r in unroll(range(4)):
                total = held[r].conjugate() * chirps[r] + scaled(first, 1 / unit)
                if layer < len(out) and member + r * TEAM < n:
                    out[layer, member + r * TEAM, column] = scaled(total, scale * unit)


def make_filter(signal, is_large, n, sign):
    """This and the rest are the steps of `fft_by_chirps`, for rows that no block can hold.

    What to convolve with goes in the last row. Negative places wrap round to the end.
    """
    k, m = global_idx.x, signal.shape[1]
    if k < m:
        distance = min(k, m - k)
        signal[-1, k] = chirp(distance, n, -sign) if distance < n else 0
    if k < len(is_large):
        is_large[k] = 0


def find_large_rows(x, is_large, out):
    row, k = divmod(global_idx.x, out.shape[1])
    layer, column = divmod(row, x.shape[2])
    if row < len(is_large):
        value = element(x, layer, k, column, out.dtype)
        if max(abs(value.real), abs(value.imag)) > headroom(out):
            atomic_or(is_large, row, 1)


def apply_chirp(x, is_large, signal, n, sign):
    row, k = divmod(global_idx.x, signal.shape[1])
    layer, column = divmod(row, x.shape[2])
    if row < len(is_large):
        scale, value = 1 / headroom(signal) if is_large[row] else 1, signal.dtype(0)
        if 0 < k < n:
            value = scaled(element(x, layer, k, column, signal.dtype), scale) * chirp(k, n, sign)
        signal[row, k] = value


def multiply_rows(spectrum):
    row, k = divmod(global_idx.x, spectrum.shape[1])
    if row < len(spectrum) - 1:
        spectrum[row, k] *= spectrum[-1, k]


def finish_chirp(x, is_large, signal, out, sign, scale):
    rest, column = divmod(global_idx.x, out.shape[2])
    layer, k = divmod(rest, out.shape[1])
    if layer < len(out):
        row = layer * out.shape[2] + column
        unit = headroom(out) if is_large[row] else 1
        first = scaled(element(x, layer, 0, column, out.dtype), 1 / unit)
        total = signal[row, k] * chirp(k, out.shape[1], sign) + first
        out[layer, k, column] = scaled(total, scale * unit)

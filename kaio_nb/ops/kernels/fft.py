"""The discrete Fourier transform of rows.

Stockham's method takes one pass for each factor of the length, and leaves the result in order. A
team of threads makes several passes in shared memory, so that few go through global memory.
Bluestein's turns a length with a large prime factor into a convolution of an easier length.

An inverse is the same transform between two conjugates, so `flip` is -1 for it and else 1. T is the
complex type. An array of complex numbers has a last axis for the two parts, which move together.

A pass scales what it reads, so that an average does not overflow as a sum would. No value is
multiplied by 1 or i, since with an infinity the product's zero part would give a NaN.
"""

import math

from kaio_nb.lang import (
    block_idx,
    const,
    load_vector,
    local,
    shared,
    store_vector,
    sync_threads,
    thread_idx,
    unroll,
)

FINE = 1024  # see `root`


def entry(table, at):
    real, imag = load_vector(table, (min(at, len(table) - 1), 0), 2)
    return complex(real, imag)


def root(roots, k, LONG):
    """The k-th power of a root of unity. A LONG table has FINE powers, and then every FINE-th."""
    return entry(roots, k % FINE) * entry(roots, FINE + k // FINE) if LONG else entry(roots, k)


def rotated(value, numerator, denominator):
    """Turns `value` clockwise by a constant fraction of a turn, which is below a half."""
    if numerator == 0:
        return value
    if 4 * numerator == denominator:
        return complex(value.imag, -value.real)
    angle = 2 * math.pi * numerator / denominator
    return value * complex(math.cos(angle), -math.sin(angle))


def even_butterflies(values):
    """Transforms 2, 4 or 8 values in registers, by joining pairs of ever longer transforms."""
    half = len(values) // 2
    joined = local(len(values), values.dtype)
    for done in (1, 2, 4):
        if done <= half:
            for i in unroll(range(half)):
                k = i % done
                even, odd = values[i], rotated(values[i + half], k, 2 * done)
                joined[2 * i - k], joined[2 * i - k + done] = even + odd, even - odd
            values[:] = joined


def odd_butterflies(values):
    """The same for an odd count. Values r and -r turn opposite ways, so they share their work."""
    radix, first = len(values), values[0]
    pairs = local((radix // 2 + 1, 2), values.dtype)
    for r in unroll(range(1, radix // 2 + 1)):
        pairs[r] = values[r] + values[radix - r], rotated(values[r] - values[radix - r], 1, 4)
        values[0] += pairs[r, 0]
    for s in unroll(range(1, radix // 2 + 1)):
        even, odd = first, values.dtype(0)
        for r in unroll(range(1, radix // 2 + 1)):
            cos, sin = math.cos(2 * math.pi * r * s / radix), math.sin(2 * math.pi * r * s / radix)
            a, b = pairs[r, 0], pairs[r, 1]
            even = complex(even.real + cos * a.real, even.imag + cos * a.imag)
            odd = complex(odd.real + sin * b.real, odd.imag + sin * b.imag)
        values[s], values[radix - s] = even + odd, even - odd


def butterfly(values, scale, k, step):
    """Joins place `k` of some transforms. `step` is the root of unity that turns the second."""
    if scale < 1:
        for r in unroll(range(len(values))):
            values[r] = complex(values[r].real * scale, values[r].imag * scale)
    if k:
        factor = step
        for r in unroll(range(1, len(values))):
            values[r] *= factor
            factor *= step
    if len(values) % 2:
        odd_butterflies(values)
    else:
        even_butterflies(values)


def padded(at):
    """A gap after each 16 elements spreads them over the banks of shared memory."""
    return at + at // 16


def team_transform(read, write, turn, own, member, scale, N, TEAM, PASSES, IN_PLACE=False):
    """Transforms N elements. PASSES has each pass's radix, and the product of those before it.

    The first takes its elements from `read(at, slot)` and the last gives them to
    `write(at, slot, value)`, where `slot` counts this thread's. Between passes they change hands in
    `own`, the team's shared memory, which IN_PLACE says that those two use as well. For place `k`
    of a transform, `turn(k, length)` gives what `butterfly` needs to make one of that length.
    """
    for radix, joined in PASSES:
        count = N // radix
        each = (count + TEAM - 1) // TEAM
        values = local((each, radix), own.dtype)
        for m in unroll(range(each)):
            for r in unroll(range(radix)):
                at = min(member + m * TEAM, count - 1) + r * count
                values[m, r] = read(at, m + r * each) if joined == 1 else own[padded(at)]
        if IN_PLACE or 1 < joined < count:
            sync_threads()

        # Each pass averages until all of `scale` is used. Powers of two round nothing.
        before = max(2.0 ** -math.ceil(math.log2(joined)), scale)
        after = max(2.0 ** -math.ceil(math.log2(joined * radix)) if joined < count else 0, scale)
        for m in unroll(range(each)):
            place = member + m * TEAM
            k, step = turn(place % joined, joined * radix)
            butterfly(values[m], after * (1 / before), k, step)
            if place < count:
                for s in unroll(range(radix)):
                    at = place // joined * joined * radix + place % joined + s * joined
                    if joined < count:
                        own[padded(at)] = values[m, s]
                    else:
                        write(at, m + s * each, values[m, s])
        if IN_PLACE or joined < count:
            sync_threads()


def team_memory(line, T, N):
    """Each team starts in other banks than its neighbours."""
    pitch = (padded(N) + 15) // 16 * 16 + 2
    return shared(0, T)[line * pitch :]


def element(x, layer, at, column, T):
    """Zero past the end. With no branch, a thread's loads are all under way at once."""
    layer, inside = min(layer, len(x) - 1), min(at, x.shape[1] - 1)
    if x.ndim == 3:
        value = T(x[layer, inside, column])
    else:
        real, imag = load_vector(x, (layer, inside, column, 0), 2)
        value = T(complex(real, imag))
    return value if at == inside else T(0)


def flipped(value, flip):
    return complex(value.real, flip * value.imag)


def put(out, layer, at, column, value):
    if layer < len(out) and at < out.shape[1]:
        store_vector(out, (layer, at, column, 0), (value.real, value.imag))


def fft_passes(
    x, out, roots, length, done, flip, scale, before, after,
    T: const, N: const, TEAM: const, LINES: const, PASSES: const,
    ACROSS: const = False, LONG: const = False, FACTORS: const = False,
):  # fmt: skip
    """Joins transforms of length `done` along the second axis into ones N times as long, on the way
    to one of `length`. With FACTORS, it multiplies by one table `before` and by another `after`.

    A block has LINES teams. ACROSS puts neighbouring threads in different teams, for elements that
    lie far apart. Without it, N is the whole length and the third axis has one element.
    """
    if ACROSS:
        member, line = divmod(thread_idx.x, LINES)
        stride, width = length // N, out.shape[2]
    else:
        line, member = divmod(thread_idx.x, TEAM)
        stride = width = done = 1
    rest, column = divmod(block_idx.x * LINES + line, width)
    layer, i = divmod(rest, stride)
    k, spacing = i % done, stride // done

    def read(at, slot):
        value = element(x, layer, i + at * stride, column, T)
        return flipped(value * entry(before, i + at * stride) if FACTORS else value, flip)

    def write(at, slot, value):
        at, value = (i - k) * N + k + at * done, flipped(value, flip)
        put(out, layer, at, column, value * entry(after, at) if FACTORS else value)

    def turn(place, joined):
        return k + done * place, root(roots, (k + done * place) * spacing * (N // joined), LONG)

    team_transform(read, write, turn, team_memory(line, T, N), member, scale, N, TEAM, PASSES)


def fft_short_rows(x, out, roots, flip, scale, T: const, N: const, LINES: const, PASSES: const):
    """A thread takes a whole row. The block moves its rows together, to go along memory."""
    own = team_memory(thread_idx.x, T, N)
    for step in unroll(range(N)):
        line, at = divmod(step * LINES + thread_idx.x, N)
        value = element(x, block_idx.x * LINES + line, at, 0, T)
        team_memory(line, T, N)[padded(at)] = flipped(value, flip)
    sync_threads()

    def read(at, slot):
        return own[padded(at)]

    def write(at, slot, value):
        own[padded(at)] = value

    def turn(k, joined):
        return k, entry(roots, k * (N // joined))

    team_transform(read, write, turn, own, 0, scale, N, 1, PASSES, True)
    for step in unroll(range(N)):
        line, at = divmod(step * LINES + thread_idx.x, N)
        value = flipped(team_memory(line, T, N)[padded(at)], flip)
        put(out, block_idx.x * LINES + line, at, 0, value)


def fft_by_chirps(
    x, out, roots, before, spectrum, after, scale, back_scale,
    T: const, N: const, LINES: const, PASSES: const,
):  # fmt: skip
    """Bluestein's method in one launch: a team of N // 8 threads takes a line there and back.

    N is a power of two, and at least twice the length.
    """
    TEAM = N // 8
    line, member = divmod(thread_idx.x, TEAM)
    layer, column = divmod(block_idx.x * LINES + line, x.shape[2])
    own, held = team_memory(line, T, N), local(8, T)

    def read(at, slot):
        return held[slot]

    def write(at, slot, value):
        held[slot] = value

    def turn(k, joined):
        return k, entry(roots, k * (N // joined))

    for r in unroll(range(4)):
        k = member + r * TEAM
        value = element(x, layer, k, column, T) * entry(before, k)
        held[r], held[r + 4] = value if k < len(before) else 0, 0
    for way in range(2 if len(out) else 0):  # a count that is not constant keeps one copy of this
        team_transform(
            read, write, turn, own, member, back_scale if way else scale, N, TEAM, PASSES
        )
        if way == 0:
            for r in unroll(range(8)):
                held[r] = (held[r] * entry(spectrum, member + r * TEAM)).conjugate()
            sync_threads()
    for r in unroll(range(4)):
        k = member + r * TEAM
        put(out, layer, k, column, held[r].conjugate() * entry(after, k))

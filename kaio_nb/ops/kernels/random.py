"""Counter-based random numbers: the i-th is a function of the seed and i, so there is no state.

The generator is Philox4x32-10 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as
1, 2, 3", 2011).
"""

import math

from kaio_nb.lang import const, f32, global_idx, mulhi, store_vector, u32, unroll

MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def philox(counter, key):
    """In a kernel: four random u32 for a `counter` of four u32 and a `key` of two."""
    a, b, c, d = u32(counter[0]), u32(counter[1]), u32(counter[2]), u32(counter[3])
    first, second = u32(key[0]), u32(key[1])
    for _ in range(10):
        a, b, c, d = (
            mulhi(c, MULTIPLIERS[1]) ^ b ^ first,
            c * MULTIPLIERS[1],
            mulhi(a, MULTIPLIERS[0]) ^ d ^ second,
            a * MULTIPLIERS[0],
        )
        first, second = first + KEY_STEPS[0], second + KEY_STEPS[1]
    return a, b, c, d


def halves(number):
    return u32(number), u32(number >> 32)


def as_bits(words, T):
    return words


def as_uniform(words, T):
    """Numbers from 0 up to 1, each with as many random bits as T has digits."""
    a, b, c, d = words
    if T.itemsize == 8:
        return (
            T(a >> 6) * 2.0**-26 + T(b >> 5) * 2.0**-53,
            T(c >> 6) * 2.0**-26 + T(d >> 5) * 2.0**-53,
        )
    return T(a >> 8) * 2.0**-24, T(b >> 8) * 2.0**-24, T(c >> 8) * 2.0**-24, T(d >> 8) * 2.0**-24


def box_muller(u, v):
    """Two normal numbers from two uniform ones."""
    radius, angle = math.sqrt(-2 * math.log(1 - u)), 2 * math.pi * v
    return radius * math.cos(angle), radius * math.sin(angle)


def as_normal(words, T):
    u = as_uniform(words, T)
    if len(u) == 2:
        return box_muller(u[0], u[1])
    return box_muller(u[0], u[1]) + box_muller(u[2], u[3])


def number_at(seed, i, shape):
    a, b, c, d = shape(philox((*halves(i >> 2), 0, 0), halves(seed)), f32)
    return (d if i & 1 else c) if i & 2 else (b if i & 1 else a)


def random_at(seed, i):
    """In a kernel: element `i` of `random(size, seed)`, an f32 from 0 up to 1."""
    return number_at(seed, i, as_uniform)


def standard_normal_at(seed, i):
    """In a kernel: element `i` of `standard_normal(size, seed)`, an f32."""
    return number_at(seed, i, as_normal)


def fill_random(out, seed_low: u32, seed_high: u32, shape: const, WHOLE: const):
    """Each thread turns one counter into 16 bytes. WHOLE says that `out` takes them as vectors."""
    counter = global_idx.x
    numbers = shape(philox((*halves(counter), 0, 0), (seed_low, seed_high)), out.dtype)
    first = counter * len(numbers)
    if WHOLE and first + len(numbers) <= len(out):
        store_vector(out, first, numbers)
        return
    for k in unroll(range(len(numbers))):
        if first + k < len(out):
            out[first + k] = numbers[k]

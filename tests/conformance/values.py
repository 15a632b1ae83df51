"""Seeded inputs, with the awkward values of each type, and exact rounding for oracles."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

DTYPES = {
    "bool": np.dtype(bool),
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
INTEGERS = [name for name in DTYPES if name[0] in "iu"]
FLOATS = ["f16", "bf16", "f32", "f64"]


def zeros(shape, type="i32"):
    return np.zeros(shape, DTYPES[type])


def ramp(shape, type="i32"):
    return np.arange(np.prod(shape)).reshape(shape).astype(DTYPES[type])


def digits(shape, type="i32", high=10, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(0, high, shape).astype(DTYPES[type])


def normal(shape, type="f32", seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(DTYPES[type])


def edges(type):
    dtype = DTYPES[type]
    if type == "bool":
        return np.array([False, True])
    if type in INTEGERS:
        bits = 8 * dtype.itemsize
        top = 2 ** (bits - 1)
        values = [0, 1, 2, 3, 7, -1, -2, -7, bits - 1, bits, 33, 100, top - 1, top, top + 1, 2**32]
        return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)
    info = ml_dtypes.finfo(dtype)
    extremes = [info.smallest_subnormal, info.smallest_normal, info.max, np.inf]
    sizes = np.array([0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, *map(float, extremes)])
    return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)


def scattered(count, type, seed=0):
    """Values of every size. Half of the floats are of everyday size."""
    random, dtype = np.random.default_rng(seed), DTYPES[type]
    if type == "bool":
        return random.random(count) < 0.5
    bits = np.frombuffer(random.bytes(count * dtype.itemsize), dtype).copy()
    if type in INTEGERS:
        return bits >> random.integers(0, 8 * dtype.itemsize, count).astype(dtype)
    everyday = random.normal(size=count) * random.choice([0.3, 1, 5, 40], count)
    with np.errstate(all="ignore"):
        chosen = (random.random(count) < 0.5) | np.isnan(bits)
    bits[chosen] = everyday.astype(dtype)[chosen]
    return bits


def samples(count, type, extra=()):
    with np.errstate(all="ignore"):
        known = np.concatenate([edges(type), np.array(extra).astype(DTYPES[type])])
    return np.concatenate([known, scattered(count - len(known), type)])


def pairs(type, scatter=300):
    """Each awkward value with each other, and then scattered ones."""
    a, b = (side.ravel() for side in np.meshgrid(edges(type), edges(type)))
    return (
        np.concatenate([a, scattered(scatter, type, 1)]),
        np.concatenate([b, scattered(scatter, type, 2)]),
    )


def round_once(value, dtype):
    """The float of `dtype` that is nearest to an exact number, with ties to even."""
    if value == 0 or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    info, size = ml_dtypes.finfo(dtype), abs(Fraction(value))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    ulp = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
    nearest = round(size / ulp) * ulp
    result = math.inf if nearest > float(info.max) else float(nearest)
    return result if value > 0 else -result


def fused(a, b, c):
    """a * b + c, rounded once."""

    def one(x, y, z):
        if not (math.isfinite(x) and math.isfinite(y)):
            return x * y + z
        if not math.isfinite(z):
            return z
        exact = Fraction(x) * Fraction(y) + Fraction(z)
        return round_once(exact, a.dtype) if exact else x * y + z

    columns = (column.tolist() for column in np.broadcast_arrays(a, b, c))
    return np.array([one(*row) for row in zip(*columns, strict=True)], a.dtype)


def converted(values, type):
    """What a cast gives: integers wrap, floats saturate with NaN as 0, and it rounds once."""
    dtype = DTYPES[type]
    if type == "bool":
        return values != 0
    whole = values.dtype.kind in "biu"
    if type in FLOATS:
        exact = values.tolist() if whole else values.astype(np.float64).tolist()
        return np.array([round_once(value, dtype) for value in exact]).astype(dtype)
    if whole:
        return values.astype(dtype)
    info, exact = np.iinfo(dtype), values.astype(np.float64).tolist()
    return np.array([0 if v != v else int(max(info.min, min(info.max, v))) for v in exact], dtype)

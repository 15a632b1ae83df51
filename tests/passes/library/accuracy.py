"""Measures the library's errors in ulp.

`python -m tests.passes.library.accuracy BACKEND` prints the figures in docs/accuracy.md.
"""

import math
import sys

import mpmath
import numpy as np

import kaio_nb
from kaio_nb import ir
from tests.conformance.values import DTYPES, scattered

# Each function, with ranges where its formulas change or its errors peak.
RANGES = {
    "exp": [(-1, 1), (-104, 89), (-746, 710)],
    "exp2": [(-1, 1), (-150, 128), (-1075, 1024)],
    "expm1": [(-1.1, 1.1), (-40, 89), (700, 710)],
    "log": [(0.3, 3)],
    "log2": [(0.3, 3)],
    "log10": [(0.3, 3)],
    "log1p": [(-1, 2)],
    "sin": [(-7, 7), (-1e5, 1e5), (1e11, 1e13)],
    "cos": [(-7, 7), (-1e5, 1e5), (1e11, 1e13)],
    "tan": [(-7, 7), (-1e5, 1e5), (1e11, 1e13)],
    "asin": [(-1, 1)],
    "acos": [(-1, 1)],
    "atan": [(-2, 2)],
    "sinh": [(-2, 2), (80, 90), (700, 711)],
    "cosh": [(-2, 2), (80, 90), (700, 711)],
    "tanh": [(-1, 1), (-20, 20)],
    "asinh": [(-2, 2)],
    "acosh": [(1, 1.1), (1, 3)],
    "atanh": [(-1, 1)],
    "cbrt": [(0.5, 8)],
    "rsqrt": [(1, 4)],
    "erf": [(-1.5, 1.5), (0, 6)],
    "erfc": [(-2, 2), (0, 10.1), (0, 27.3)],
    "gamma": [(-10, 10), (-42, 36), (-185, 172)],
    "lgamma": [(0, 4), (0, 20)],
    "pow": [(0.5, 2), (0, 100)],
    "atan2": [(-2, 2)],
    "hypot": [(-2, 2)],
}
# numpy lacks these, and mpmath is slow, so they get fewer samples.
BY_MPMATH = {
    "erf": mpmath.erf,
    "erfc": mpmath.erfc,
    "gamma": mpmath.gamma,
    "lgamma": mpmath.loggamma,
}
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > 60


def apply(name, *columns, backend):
    """An operation of the IR, element by element."""
    names = ["a", "b"][: len(columns)]
    source = (
        f"def kernel(out, {', '.join(names)}):\n"
        "    if global_idx.x < len(out):\n"
        f"        out[global_idx.x] = op({', '.join(f'{n}[global_idx.x]' for n in names)})\n"
    )
    out = np.zeros_like(columns[0])
    kernel = kaio_nb.compile(source, constants={"op": ir.OPERATIONS[name]})
    kernel.launch(out, *columns, grid=-(-len(out) // 256), block=256, backend=backend)
    return out


def inputs(name, type, count):
    random, dtype = np.random.default_rng(0), DTYPES[type]

    def column(seed):
        parts = [random.uniform(low, high, count) for low, high in RANGES[name]]
        return np.concatenate([*parts, scattered(count, type, seed)]).astype(dtype)

    x = column(1)
    if name == "pow":
        # Exponents that spread the results over the whole range, which needs the best logarithm.
        reach = np.finfo(dtype).maxexp
        return abs(x), (random.uniform(-1.1 * reach, reach, len(x)) / np.log2(abs(x))).astype(dtype)
    if name in ("atan2", "hypot"):
        return x, column(2)
    if name in ("sin", "cos", "tan"):
        multiples = (
            np.rint(2 ** random.uniform(0, 45, count))
            * np.longdouble(2)
            * np.arctan(np.longdouble(1))
        )
        # The floats of each type that come closest of all to a multiple of pi / 2.
        closest = 16367173 * 2.0**72 if type == "f32" else 6381956970095103 * 2.0**797
        return (np.concatenate([x, multiples, [closest]]).astype(dtype),)
    if name in BY_MPMATH:
        # mpmath is slow far out, and lgamma's error is not relative where x is negative.
        reach = 200 if name == "gamma" else 30
        return (abs(x),) if name == "lgamma" else (x[(abs(x) < reach) & (x != np.rint(x))],)
    return (x,)


def reference(name, columns):
    wide = [column.astype(np.longdouble) for column in columns]
    if name in BY_MPMATH:
        with mpmath.workprec(90):
            found = [
                BY_MPMATH[name](x) if 0 < abs(x) < math.inf else math.nan
                for x in columns[0].tolist()
            ]
            return np.array([np.longdouble(mpmath.nstr(mpmath.mpf(v), 25)) for v in found])
    if name == "rsqrt":
        return 1 / np.sqrt(*wide)
    return getattr(np, "power" if name == "pow" else f"arc{name[1:]}" if name[0] == "a" else name)(
        *wide
    )


def worst_error(name, type, count, backend):
    """The largest error in ulp of the exact result, and the arguments that give it."""
    with np.errstate(all="ignore"):
        columns = inputs(name, type, count // 20 if name in BY_MPMATH else count)
        got, exact = apply(name, *columns, backend=backend), reference(name, columns)
        info, nearest = np.finfo(got.dtype), exact.astype(got.dtype)
        exponent = np.maximum(np.frexp(exact)[1] - 1, info.minexp)
        errors = np.ldexp(
            abs(got - exact), np.where(exact == 0, -info.minexp, -exponent) + info.nmant
        )
        special = (got == nearest) & np.isinf(got) | np.isnan(got) & np.isnan(exact)
        errors = np.where(special, 0, np.nan_to_num(errors, nan=np.inf))
    at = errors.argmax()
    return float(errors[at]), [float(column[at]) for column in columns]


EVERY_F32 = """
def finite(x):
    return math.copysign(2.0**128, x) if abs(x) > 2.0**128 else x

def kernel(worst):
    error = 0.0
    for j in range(256):
        x = bitcast(u32(global_idx.x * 256 + j), f32)
        got, exact = f64(op(x)), op(f64(x))
        if got == exact or (got != got and exact != exact) or (POSITIVE and x < 0):
            continue
        got, exact = finite(got), finite(exact)
        binade = bitcast(bitcast(exact, i64) & 0x7FF0000000000000, f64)
        ulps = abs(got - exact) / (max(binade, 2.0**-126) * 2.0**-23)
        error = max(error, ulps if ulps == ulps else math.inf)
    if error > worst[0]:
        atomic_max(worst, 0, error)
"""


def worst_of_every_f32(name, backend):
    """The reference is the library's f64 function. A GPU takes about a second."""
    worst = np.zeros(1)
    constants = {"op": ir.OPERATIONS[name], "POSITIVE": name == "lgamma"}
    kaio_nb.compile(EVERY_F32, constants=constants).launch(
        worst, grid=2**16, block=256, backend=backend
    )
    return worst[0]


def main(backend, count=200_000):
    for name in RANGES:
        single, double = (worst_error(name, type, int(count), backend) for type in ("f32", "f64"))
        every = backend == "cuda" and len(single[1]) == 1
        print(name, single, double, worst_of_every_f32(name, backend) if every else "", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The library's functions over their whole range.

numpy's own f64 results are a few ulp off, so the tolerance here is wider than docs/accuracy.md.
"""

import math

import mpmath
import numpy as np

from tests.conformance.table import Row, table
from tests.conformance.values import DTYPES, converted, digits, pairs, samples

ULPS = 4
NUMPY_NAMES = {
    f"a{name}": f"arc{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"]
}
# Where results overflow, underflow, cancel or change formula.
LANDMARKS = [0.625, 0.999, 1.001, 4, 5, 8, 10, 27, 35, 88.7, 89.4, 103, 127.9, 149, 171.5, 709.7]
LANDMARKS += [710.4, 744, 1023.9, 1074, 1e5, 1e9, 1e22, *(k * math.pi / 2 for k in (1, 2, 3, 1001))]


def precise(function):
    return lambda *columns: function(*(column.astype(np.float64) for column in columns))


def by_mpmath(function, special):
    """`special` gives the results that mpmath has no value for, or would take long over."""

    def one(x):
        known = math.nan if math.isnan(x) else special(x)
        with mpmath.workprec(80):
            return float(mpmath.re(function(x))) if known is None else known

    return np.vectorize(one, otypes=[np.float64])


def _is_pole(x):
    return x <= 0 and x == np.floor(x)


ORACLES = {
    "erf": np.vectorize(math.erf),
    "erfc": by_mpmath(mpmath.erfc, lambda x: math.erfc(x) if abs(x) > 30 else None),
    "gamma": by_mpmath(
        mpmath.gamma,
        lambda x: (
            math.copysign(math.inf, x) if x == 0 or x > 200 else math.nan if _is_pole(x) else None
        ),
    ),
    "lgamma": by_mpmath(
        mpmath.loggamma, lambda x: math.inf if _is_pole(x) or x == math.inf else None
    ),
}


def unary(name, type, functions):
    def row(function):
        oracle = precise(ORACLES.get(function) or getattr(np, NUMPY_NAMES.get(function, function)))
        spelling = (
            f"{'math' if function in ORACLES else 'np'}.{NUMPY_NAMES.get(function, function)}"
        )
        # lgamma has zeros between the negative poles, where only its absolute error is small.
        absolute = ULPS * np.finfo(DTYPES[type]).eps if function == "lgamma" else 0
        return Row(
            f"{spelling}(x)",
            type,
            lambda x: oracle(x),
            ULPS * (1 + (function in ORACLES)),
            absolute,
        )

    def columns():
        return [samples(500, type, [*LANDMARKS, *(-x for x in LANDMARKS)])]

    return table(f"{name}-{type}", "x", columns, list(map(row, functions.split())), needs="ieee")


def ieee_remainder(x, y):
    return math.nan if math.isinf(x) or y == 0 else math.remainder(x, y)


def binary(type):
    def columns():
        x, y = pairs(type, 400)
        reach = 2 * np.finfo(DTYPES[type]).maxexp
        return x, y, digits(len(x), high=2 * reach) - reach >> digits(len(x), high=8, seed=1)

    rows = [
        Row("x ** y", type, lambda x, y: precise(np.power)(x, y), ULPS),
        Row("math.atan2(x, y)", type, lambda x, y: precise(np.arctan2)(x, y), ULPS),
        Row("math.hypot(x, y)", type, lambda x, y: precise(np.hypot)(x, y), ULPS),
        Row("rsqrt(x)", type, lambda x: 1 / precise(np.sqrt)(x), ULPS),
        Row("math.copysign(x, y)", type, lambda x, y: np.copysign(x, y)),
        Row("math.ldexp(x, n)", type, lambda x, n: np.ldexp(x, n)),
        Row("math.nextafter(x, y)", type, lambda x, y: np.where(x == y, y, np.nextafter(x, y))),
    ]
    return table(f"two-arguments-{type}", "x y n", columns, rows, needs="ieee")


def remainders(type):
    rows = [
        Row("x // y", type),
        Row("x % y", type),
        Row("math.fmod(x, y)", type, lambda x, y: np.fmod(x, y)),
        Row("math.remainder(x, y)", type, lambda x, y: precise(np.vectorize(ieee_remainder))(x, y)),
    ]
    return table(f"remainders-{type}", "x y", lambda: pairs(type), rows, needs="ieee")


def approximate():
    """The bounds are loose enough for a GPU's own instructions."""

    def columns():
        return np.linspace(-3, 3, 200, dtype=np.float32), np.geomspace(
            0.01, 100, 200, dtype=np.float32
        )

    rows = [
        Row("fast_exp(x)", "f32", lambda x: np.exp(x), 16),
        Row("fast_exp2(x)", "f32", lambda x: np.exp2(x), 8),
        Row("fast_log(y)", "f32", lambda y: np.log(y), 8, 1e-6),
        Row("fast_log2(y)", "f32", lambda y: np.log2(y), 8, 1e-6),
        Row("fast_sin(x)", "f32", lambda x: np.sin(x), 0, 2e-6),
        Row("fast_cos(x)", "f32", lambda x: np.cos(x), 0, 2e-6),
        Row("fast_tanh(x)", "f32", lambda x: np.tanh(x), 0, 1e-3),
        Row("fast_sqrt(y)", "f32", lambda y: np.sqrt(y), 4),
        Row("fast_rsqrt(y)", "f32", lambda y: 1 / np.sqrt(y), 4),
        Row("fast_div(x, y)", "f32", lambda x, y: x / y, 4),
        Row("fast_pow(y, x)", "f32", lambda x, y: y**x, 128),
    ]
    return table("approximate", "x y", columns, rows)


def to_integers(type):
    rows = [
        Row("round(x)", "i64", lambda x: converted(np.rint(x), "i64")),
        Row("math.floor(x)", "i64", lambda x: converted(np.floor(x), "i64")),
        Row("math.ceil(x)", "i64", lambda x: converted(np.ceil(x), "i64")),
        Row("math.trunc(x)", "i64", lambda x: converted(x, "i64")),
        Row("int(x)", "i64", lambda x: converted(x, "i64")),
        Row("math.floor(x) & 1", "i64", lambda x: converted(np.floor(x), "i64") & 1),
    ]
    return table(f"to-integers-{type}", "x", lambda: [samples(200, type)], rows, needs="ieee")


GROUPS = {
    "exponentials": "exp exp2 expm1 log log2 log10 log1p cbrt",
    "circular": "sin cos tan asin acos atan",
    "hyperbolic": "sinh cosh tanh asinh acosh atanh",
    "special": "erf erfc gamma lgamma",
}
CASES = [
    *(
        unary(name, type, functions)
        for type in ("f32", "f64")
        for name, functions in GROUPS.items()
    ),
    *(make(type) for make in (binary, remainders, to_integers) for type in ("f32", "f64")),
    approximate(),
]

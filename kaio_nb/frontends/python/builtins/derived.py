"""Built-ins that are written in the kernel language. Their code is placed at the user's call."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kaio_nb.frontends.python.builtins.table import constant
from kaio_nb.frontends.python.values import Object


def gcd(a: Any, b: Any) -> Any:
    x, y = abs(a | 0), abs(b | 0)
    while y != 0:
        x, y = y, x % y
    return x


def lcm(a: Any, b: Any) -> Any:
    return abs(a // max(math.gcd(a, b), 1) * b)


def isqrt(n: Any) -> Any:
    """The float root is within one of the answer, and a division tells which side it is on."""
    assert n >= 0, "isqrt of a negative number"
    root = max(int(math.sqrt(np.float64(n))), 1)
    if root > n // root:
        return root - 1
    return root + 1 if root + 1 <= n // (root + 1) else root


def factorial(n: Any) -> Any:
    assert n >= 0, "factorial of a negative number"
    result = 1
    for factor in range(2, min(n, 66) + 1):  # From 66 on, the low 64 bits are 0.
        result *= factor
    return result


def comb(n: Any, k: Any) -> Any:
    assert n >= 0 and k >= 0, "comb of a negative number"
    if k > n:
        return 0
    result = 1
    for taken in range(1, min(k, n - k) + 1):
        shared = math.gcd(result, taken)
        result = result // shared * ((int(n) - taken + 1) // (taken // shared))
    return result


def prod(items: Any, start: Any = 1) -> Any:
    for item in items:
        start *= item
    return start


def dist(p: Any, q: Any) -> Any:
    total = 0.0
    for x, y in zip(p, q):  # noqa: B905
        total = math.hypot(total, x - y)
    return total


def isclose(a: Any, b: Any, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    gap = abs(a - b)
    return a == b or (math.isfinite(gap) and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


def numpy_isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return a == b or (math.isfinite(b) and abs(a - b) <= atol + rtol * abs(b))


def heaviside(x: Any, at_zero: Any) -> Any:
    return at_zero if x == 0 else 0.5 * np.sign(x) + 0.5


def sinc(x: Any) -> Any:
    return 1.0 if x == 0 else math.sin(math.pi * x) / (math.pi * x)


def logaddexp2(x: Any, y: Any) -> Any:
    return max(x, y) + math.log1p(np.exp2(0.0 if x == y else -abs(x - y))) / math.log(2)


for _function, _names in {
    gcd: "math.gcd np.gcd",
    lcm: "math.lcm np.lcm",
    isqrt: "math.isqrt",
    factorial: "math.factorial",
    comb: "math.comb",
    prod: "math.prod",
    dist: "math.dist",
    isclose: "math.isclose cmath.isclose",
    numpy_isclose: "np.isclose",
    heaviside: "np.heaviside",
    sinc: "np.sinc",
    logaddexp2: "np.logaddexp2",
}.items():
    for _name in _names.split():
        constant(_name, Object(_function, _name))

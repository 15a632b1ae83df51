"""`cmath` at zeros, infinities, NaNs and the ends of the range. Python's own is the oracle."""

import cmath
import itertools
import math

import numpy as np
import pytest

import kaio_nb

_CIRCULAR = ["sin", "cos", "tan", "asin", "acos", "atan"]
NAMES = ["sqrt", "exp", "log", "log10", "phase", *_CIRCULAR, *(f"{name}h" for name in _CIRCULAR)]


def points(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 1e-3, 1, 2.5, math.log(info.max) + 0.2, info.max, np.inf]
    parts = [*sizes, *(-float(size) for size in sizes), np.nan]
    return np.array([complex(x, y) for x, y in itertools.product(parts, parts)], dtype)


@pytest.mark.parametrize("backend", ["sim", "cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("call", [*(f"{name}(z)" for name in NAMES), "rect(z.real, z.imag)"])
def test_it_agrees_with_python(backend, dtype, call):
    source = f"@cuda.jit\ndef k(a):\n    z = a[cuda.grid(1)]\n    a[cuda.grid(1)] = cmath.{call}"
    results, info = points(dtype), np.finfo(dtype)
    kaio_nb.compile(source).launch(results, grid=1, block=len(results), backend=backend)
    for z, actual in zip(points(dtype).tolist(), results, strict=True):
        try:
            with np.errstate(over="ignore"):
                expected = dtype(eval(f"cmath.{call}"))
        except (ValueError, OverflowError):
            continue
        for got, want in ((actual.real, expected.real), (actual.imag, expected.imag)):
            if cmath.isnan(expected) or not cmath.isfinite(z):
                # Beside a NaN, and where an angle is lost, the standard leaves signs open.
                is_open = cmath.isnan(z) or cmath.isnan(expected) or want == 0
                got, want = (abs(got), abs(want)) if is_open else (got, want)
            near = pytest.approx(
                want, rel=8 * float(info.eps), abs=16 * float(info.tiny), nan_ok=True
            )
            assert got == near, (z, actual, expected)
            assert np.isnan(want) or np.signbit(got) == np.signbit(want), (z, actual, expected)

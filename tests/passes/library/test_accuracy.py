"""The maths functions keep to the bounds that docs/accuracy.md gives."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

from tests.conformance.values import DTYPES
from tests.passes.library.accuracy import HAS_LONG_DOUBLE, RANGES, apply, worst_error

pytestmark = pytest.mark.usefixtures("bare_sim")
TYPES = ("f32", "f64")


def documented_bound(name):
    text = (Path(__file__).parents[3] / "docs" / "accuracy.md").read_text("utf-8")
    return float(re.search(rf"^\| `{name}` \| ([\d.]+) \|", text, re.MULTILINE)[1])


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("name", RANGES)
def test_error_is_within_the_documented_bound(name, type):
    if type == "f64" and not HAS_LONG_DOUBLE:
        pytest.skip("numpy's long double is no better than f64 here")
    error, arguments = worst_error(name, type, 2000, "sim")
    assert error <= documented_bound(name), f"at {arguments}"


@pytest.mark.parametrize("type", TYPES)
def test_results_that_are_whole_numbers_are_exact(type):
    def computed(name, *columns):
        return apply(name, *(np.array(c, DTYPES[type]) for c in columns), backend="sim").tolist()

    def fits(value):
        return float(DTYPES[type].type(value)) == value

    powers = [(b, e) for b in range(-20, 21) for e in range(21) if fits(b**e)]
    assert computed("pow", *zip(*powers, strict=True)) == [b**e for b, e in powers]
    counts = [n for n in range(25) if fits(math.factorial(n))]
    assert computed("gamma", [n + 1 for n in counts]) == [math.factorial(n) for n in counts]
    decades = [n for n in range(25) if fits(10**n)]
    assert computed("log10", [10.0**n for n in decades]) == decades
    binades = list(range(-149, 128))
    assert computed("log2", [2.0**n for n in binades]) == binades
    assert computed("exp2", binades) == [2.0**n for n in binades]
    assert computed("cbrt", [n**3 for n in range(-200, 200)]) == list(range(-200, 200))

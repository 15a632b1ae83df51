"""A route that gets anything wrong fails its case, with a message that says what."""

import numpy as np
import pytest

import kaio_nb
from tests.conformance.case import Near, differences
from tests.conformance.cases import CASES


def verify_edited(name, old, new):
    case = CASES[name]
    assert old in case.source
    kernel = kaio_nb.compile(case.source.replace(old, new))
    case.verify(lambda arguments: case.launch(kernel, arguments, "sim"))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("arithmetic-i32", "= a ^ b", "= a | b", r"`a \^ b` with a = 1, b = 1 is 1, not 0"),
        ("arithmetic-f32", "= a + 0.0", "= a", r"`a \+ 0.0` with a = -0.0 is -0.0, not 0.0"),
        ("maths-circular-f32", "np.sin(x)", "np.sin(x) * 1.000001", r"`np.sin\(x\)` with x ="),
        ("control-branches", "r += 10", "r += 11", r"out: \(0, "),
        ("control-saxpy", "y[i] += a * x[i]", "y[i] += a * x[i]; x[i] = 0", r"x: \(1,\)"),
        ("faults-missing-guard", "y[i]", "y[i + 1]", "1000"),
        ("faults-missing-guard", "y[i]", "y[0]", "DID NOT RAISE"),
        ("prints-each-thread", "global_idx", "thread_idx", "t 2"),
    ],
)
def test_a_wrong_kernel_fails(name, old, new, message):
    with pytest.raises((AssertionError, pytest.fail.Exception), match=message):
        verify_edited(name, old, new)


@pytest.mark.parametrize(
    ("got", "wanted"), [(np.inf, 3e38), (3e38, np.inf), (np.nan, 1), (1, np.nan)]
)
def test_no_tolerance_covers_a_special_value(got, wanted):
    with np.errstate(all="ignore"):
        assert differences(np.array([got], np.float32), Near(wanted, ulps=1e30))

"""Emulated lessons are checked as any kernel is."""

import pytest

from kaio_nb import emulate

TOTAL = """
from numba import guvectorize
@guvectorize(["(f4[:], f4[:])"], "(n)->()", target="cuda")
def total(row, out):
    {start}
    for value in row:
        out[0] += value
sums = total(np.ones((4, 3), "f4"))
"""
COUNT = """
import cupy as cp
from numba import cuda
@cuda.jit
def count(n):
    n[0] += 1
count[1, 64](cp.zeros(1))
"""


@pytest.fixture
def emulated(nb):
    emulate.install(quiet=True)
    yield nb
    emulate.uninstall()


def test_a_sum_that_is_never_started_is_a_finding(emulated):
    assert "uninitialized" in emulated.run(TOTAL.format(start="pass")).text
    assert "uninitialized" not in emulated.run(TOTAL.format(start="out[0] = 0")).text


def test_a_race_on_a_cupy_array_is_a_finding(emulated):
    assert "race" in emulated.run(COUNT).text

"""A variable that is the same in every thread still starts afresh in each group of lanes."""

import numpy as np
from numpy.testing import assert_array_equal

import kaio_nb

COUNTS = """
def k(y, n):
    j = 0
    while j * j < n:
        y[thread_idx.x] += j
        j += 1
"""


def test_a_uniform_counter_in_a_kernel_with_no_barrier():
    y = np.zeros(100, np.int32)
    kaio_nb.compile(COUNTS).launch(y, 20, grid=1, block=100, backend="cpu")
    assert_array_equal(y, 10)

"""Lanes along another axis, and a worker's own copy of a histogram, change no result."""

import numpy as np
import pytest

import kaio_nb

ROWS_BY_X = """
def number(out):
    thread = (thread_idx.z * block_dim.y + thread_idx.y) * block_dim.x + thread_idx.x
    out[thread_idx.x, thread_idx.z, thread_idx.y] = 100 * thread + lane_id
"""


@pytest.mark.parametrize("block", [(16, 16, 1), (3, 21, 2), (1, 1, 40)])
def test_threads_keep_their_numbers(block):
    x, y, z = block
    out = np.zeros((x, z, y), np.int32)
    kaio_nb.compile(ROWS_BY_X).launch(out, grid=1, block=block, backend="cpu")
    threads = np.arange(out.size).reshape(z, y, x).transpose(2, 0, 1)
    np.testing.assert_array_equal(out, 100 * threads + threads % 32)


def test_the_lowest_thread_faults_whichever_axis_the_lanes_take():
    with pytest.raises(kaio_nb.KernelFault) as raised:
        out = np.zeros((9, 1, 5), np.int32)
        kaio_nb.compile(ROWS_BY_X).launch(out, grid=1, block=(16, 16), backend="cpu")
    assert raised.value.thread == (9, 0, 0)


@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
@pytest.mark.parametrize(("bins", "step"), [(7, 1), (9000, 1), (3000, 2), (50, -1)])
def test_histograms_of_any_size_and_layout(bins, step, dtype):
    kernel = kaio_nb.compile("def count(x, counts):\n    atomic_add(counts, x[global_idx.x], 3)")
    x = np.random.default_rng(0).integers(0, bins, 1 << 20, np.int32)
    whole = np.ones(bins * abs(step), dtype)
    expected = whole.copy()
    expected[::step] += 3 * np.bincount(x, minlength=bins).astype(dtype)
    kernel.launch(x, whole[::step], grid=len(x) // 256, block=256, backend="cpu")
    np.testing.assert_array_equal(whole, expected)

"""Lanes along another axis, private histograms and unclamped indices change no result."""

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


@pytest.mark.parametrize("size", [1, 5, 100])
def test_clamped_indices_inside_and_across_the_edges(size):
    kernel = kaio_nb.compile("""
def clamp(a, out):
    i, last = global_idx.x, len(a) - 1
    out[0, i] = a[min(max(i - 20, 0), last)]
    out[1, i] = a[max(0, min(last, 120 - i))]
    out[2, i] = a[last - min(2 * i, last)]
    if i % 3:
        out[3, i] = a[min(i, last)]
""")
    a, i, out = np.arange(size) + 1, np.arange(192), np.zeros((4, 192), np.int64)
    kernel.launch(a, out, grid=3, block=64, backend="cpu")
    expected = a.take([i - 20, 120 - i, size - 1 - 2 * i, i], mode="clip")
    expected[3, ::3] = 0
    np.testing.assert_array_equal(out, expected)

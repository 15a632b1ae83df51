"""A launch like an earlier one takes a short way, which must never reuse what no longer holds."""

import numpy as np
import pytest

import kaio_nb
from kaio_nb import KernelFault, LaunchError
from kaio_nb.runtime import kernels

# With x and y apart, the second read of x[i] may reuse the first.
TWICE = """
def twice(x, y):
    i = thread_idx.x
    first = x[i]
    y[i] = first + 1
    y[i] += x[i]
"""


@pytest.fixture
def plans(monkeypatch):
    """One item for each launch that takes the long way."""
    made, plan = [], kernels.plan
    monkeypatch.setattr(kernels, "plan", lambda *args: made.append(None) or plan(*args))
    return made


def test_other_arrays_of_the_same_form_take_the_short_way(backend, plans):
    twice = kaio_nb.compile(TWICE)
    pairs = [[kaio_nb.to_device(np.full(4, n, "i4"), backend) for _ in "xy"] for n in range(5)]
    for x, y in pairs:
        twice.launch(x, y, grid=1, block=4, backend=backend)
    assert [y.numpy()[0] for _, y in pairs] == [1, 3, 5, 7, 9]
    assert len(plans) == 1


@pytest.mark.parametrize("on_device", [False, True])
def test_arrays_that_come_to_overlap_are_noticed(backend, on_device):
    twice = kaio_nb.compile(TWICE)
    for shared in (False, True, False, True):
        x, y = np.full((2, 4), 10, "i4")
        x, y = (kaio_nb.to_device(a, backend) if on_device else a for a in (x, y))
        twice.launch(x, x if shared else y, grid=1, block=4, backend=backend)
        assert np.asarray(x if shared else y).tolist() == [22 if shared else 21] * 4


def test_numpy_arrays_are_told_apart_by_layout_and_by_being_read_only(plans):
    copy = kaio_nb.compile("def copy(x, y):\n    y[thread_idx.x] = x[thread_idx.x]")
    data = np.arange(8, dtype="i4")
    for x in (data[:4], data[4:], data[::2], data[:3:-1], data[:4].astype(">i4"), data[:4] / 2):
        y = np.zeros(4)
        copy.launch(x, y, grid=1, block=4, backend="cpu")
        assert y.tolist() == x.tolist()
    assert len(plans) == 5
    y.flags.writeable = False
    with pytest.raises(LaunchError, match="read-only"):
        copy.launch(x, y, grid=1, block=4, backend="cpu")


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_a_step_counter_takes_the_short_way_and_is_still_checked(backend, plans):
    mark = kaio_nb.compile("def mark(out, step: u8):\n    out[step] = step")
    out = kaio_nb.to_device(np.zeros(200, "i4"), backend)
    for step in range(200):
        mark.launch(out, step, grid=1, block=1, backend=backend)
    assert out.numpy().tolist() == list(range(200))
    assert len(plans) < 25
    with pytest.raises(KernelFault, match=r"out\[201\]"):
        mark.launch(out, 201, grid=1, block=1, backend=backend)
        kaio_nb.synchronize()
    with pytest.raises(LaunchError, match="outside the range of u8"):
        mark.launch(out, 300, grid=1, block=1, backend=backend)


def test_an_inferred_grid_follows_an_integer_that_keeps_changing():
    fill = kaio_nb.compile("def fill(out, n):\n if global_idx.x < n:\n  atomic_add(out, 0, 1)")
    for n in range(1, 60):
        out = np.zeros(1, "i4")
        fill.launch(out, n, block=2, backend="cpu")
        assert out[0] == n


def test_constants_that_python_equates_are_told_apart():
    half = kaio_nb.compile("def half(out, C: const):\n    out[0] = 1 / C")
    out = np.zeros(1, "f4")
    for constant, expected in [(np.float32(0.0), np.inf), (np.float32(-0.0), -np.inf)] * 2:
        half.launch(out, constant, grid=1, block=1, backend="cpu")
        assert out[0] == expected


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_small_strides_in_a_loop_each_get_their_own_code(backend):
    total = kaio_nb.compile("def k(p, out):\n for j in range(len(p)):\n  out[0] += p[j, 1]")
    for width in (3, 4, 5, 3):
        p, out = np.arange(6 * width, dtype="i4").reshape(6, width), np.zeros(1, "i4")
        total.launch(p, out, grid=1, block=1, backend=backend)
        assert out[0] == p[:, 1].sum()

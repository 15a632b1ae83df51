"""Warps take turns at a loop that strides far, and no result or report shows it."""

import math

import numpy as np
import pytest

import kaio_nb
from kaio_nb.passes.lowering import barriers, interleaving
from tests.random_kernels.generator import generate
from tests.random_kernels.routes import problem

pytestmark = pytest.mark.timeout(120)

STRIDE = "grid_dim.x * block_dim.x"
LOOPS = {
    "for": f"for i in range(global_idx.x, n, {STRIDE}):\n        total += x[i]",
    "falling": f"for i in range(n - 1 - global_idx.x, -1, -{STRIDE}):\n        total += x[i]",
    "while": f"i = global_idx.x\n    while i < n:\n        total += x[i]\n        i += {STRIDE}",
    "counted": f"for k in range(-(-n // ({STRIDE}))):\n        i = k * {STRIDE} + global_idx.x\n"
    "        if i >= n:\n            continue\n        total += x[i]",
}


@pytest.fixture
def interleaved(monkeypatch):
    """For each kernel that is compiled, whether its warps take turns."""
    found = []

    def watched(function):
        found.append(phased := barriers.taking_turns(function))
        return phased

    monkeypatch.setattr("kaio_nb.codegen.llvm.module.taking_turns", watched)
    return found


def summing(loop):
    return kaio_nb.compile(
        f"def k(x, out, n):\n    total = 0\n    {LOOPS[loop]}\n    out[global_idx.x] = total\n"
    )


@pytest.mark.parametrize("loop", LOOPS)
def test_each_thread_takes_its_own_iterations(loop, interleaved):
    kernel, threads = summing(loop), 3 * 70
    for n in (0, 5, 8 * threads, 16 * threads + 1, 5003):
        x, out = np.arange(n) ** 2, np.ones(threads, np.int64)
        kernel.launch(x, out, n, grid=3, block=70, backend="cpu")
        terms = np.pad(x[::-1] if loop == "falling" else x, (0, -n % threads))
        np.testing.assert_array_equal(out, terms.reshape(-1, threads).sum(0))
    assert interleaved[-1]


@pytest.mark.parametrize("loop", ["for", "while"])
def test_the_lowest_thread_faults_though_others_did_so_in_an_earlier_turn(loop, interleaved):
    with pytest.raises(kaio_nb.KernelFault, match=r"x\[1024\]") as raised:
        x, out = np.zeros(1000, np.int64), np.zeros(64, np.int64)
        summing(loop).launch(x, out, 10**15, grid=1, block=64, backend="cpu")
    assert raised.value.thread == (0, 0, 0)
    assert interleaved[-1]


def test_a_product_with_ragged_edges(interleaved):
    kernel = kaio_nb.compile("""
def product(a, b, out):
    col, row = global_idx.x, global_idx.y
    if row < out.shape[0] and col < out.shape[1]:
        total = 0
        for k in range(len(b)):
            total += a[row, k] * b[k, col]
        out[row, col] = total
""")
    rng = np.random.default_rng(0)
    a, b, out = (rng.integers(0, 9, shape) for shape in ((37, 43), (43, 21), (37, 21)))
    kernel.launch(a, b, out, grid=(2, 3), block=(16, 16), backend="cpu")
    np.testing.assert_array_equal(out, a @ b)
    assert interleaved[-1]


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 200), marks=pytest.mark.sweep)], ids=["few", "many"]
)
def test_random_kernels_with_every_loop_in_strips(seeds, interleaved, monkeypatch):
    monkeypatch.setattr(interleaving._Strips, "far_accesses", lambda *_: 4)
    monkeypatch.setattr(interleaving, "_MAX_WORK", math.inf)
    monkeypatch.setattr(interleaving._Strips, "is_short", lambda _, loop: False)
    assert [(seed, found) for seed in seeds if (found := problem(generate(seed), "cpu"))] == []
    assert any(interleaved)

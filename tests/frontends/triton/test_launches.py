"""`kernel[grid](...)` under emulation, with numpy as the oracle."""

import ml_dtypes
import numpy as np
import pytest

import kaio_nb
from kaio_nb.emulate import triton as emulated
from kaio_nb.emulate.patches import Patches

triton = pytest.importorskip("triton")
tl = triton.language
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def emulation(monkeypatch):
    """Also on a machine with a GPU."""
    monkeypatch.setattr(emulated, "_has_gpu", lambda: False)
    with Patches() as patches:
        emulated.take_over(patches)
        yield


def findings(jit, grid, *args, **kwargs):
    return emulated._kernel_of(jit).check(*args, grid=grid, **kwargs).findings


@triton.jit
def copy(source, to, strides, rows, columns, BLOCK: tl.constexpr = 8):
    i, j = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    inside = (i < rows) & (j < columns)
    values = tl.load(source + i * strides[0] + j * strides[1], inside)
    tl.store(to + i * columns + j, values.to(tl.float32), inside)


def test_a_view_is_seen_as_it_lies_in_memory(backend, monkeypatch):
    monkeypatch.setenv("KAIO_BACKEND", backend)
    whole = RNG.random((6, 14), "f4")
    for view in (whole.T[:7], whole[1::2, 1::2], np.broadcast_to(whole[0, :5], (3, 5))):
        out = np.zeros(view.shape, "f4")
        copy[(1,)](view, out, tuple(n // 4 for n in view.strides), *view.shape)
        np.testing.assert_array_equal(out, view)
    with pytest.raises(kaio_nb.LaunchError, match="cannot address source"):
        copy[(1,)](whole[::-1], out, (-14, 1), 1, 1)


def test_floats_of_eight_bits_are_not_taken_for_integers():
    x, out = np.float32([[0.5, -3, 1024]]), np.zeros((1, 3), "f4")
    copy[(1,)](x.astype(ml_dtypes.float8_e5m2), out, (3, 1), 1, 3)
    np.testing.assert_array_equal(out, x)


@triton.jit
def increment(x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + i, tl.load(x + i, i < n, eviction_policy="evict_last") + 1, i < n)


def test_code_that_assumes_a_multiple_of_16_is_not_used_for_other_values():
    x, expected = np.zeros(600, "f4"), np.zeros(600, "f4")
    for start, n in [(0, 512), (0, 511), (1, 512), (0, 1), (0, 512), (0, 496), (0, 510)]:
        compiled = increment[lambda meta: (triton.cdiv(meta["n"], 512),)](x[start:], n, 512)
        expected[start : start + n] += 1
        assert (".v4" in compiled.asm["ptx"]) == (start == n % 16 == 0)
        np.testing.assert_array_equal(x, expected)


def test_a_kernel_from_warmup_has_its_resources_and_can_be_launched():
    x = np.zeros(512, "f4")
    compiled = increment.warmup(x, 512, 512, grid=(1,))
    compiled._init_handles()
    assert 0 < compiled.n_regs < 64 and not x.any()
    compiled[(1, 1, 1)](x, 512, 512)
    assert triton.testing.do_bench(lambda: None, warmup=0, rep=0.01) >= 0
    np.testing.assert_array_equal(x, 1)


def test_spare_copies_of_a_small_tensor_are_no_race_and_hide_no_bug():
    @triton.jit
    def shift(x, LOADED: tl.constexpr, FLIP: tl.constexpr):
        i = tl.arange(0, LOADED)
        tl.store(x + (i ^ FLIP), tl.load(x + i) + 1, i < 64)

    x = np.zeros(64, "f4")
    assert not findings(increment, 2, x, 7, BLOCK=4) and not findings(shift, 1, x, 64, 0)
    assert [f.kind for f in findings(shift, 1, x, 64, 63)] == ["race"]
    assert [f.kind for f in findings(shift, 1, x, 128, 0)] == ["out-of-bounds"]


@triton.jit
def matmul(a, b, c, depth, K: tl.constexpr):
    i, j, k = tl.arange(0, 16)[:, None], tl.arange(0, 8)[None, :], tl.arange(0, K)
    total = tl.load(c + i * 8 + j)
    for start in range(0, depth, K):
        left, right = tl.load(a + i * depth + start + k), tl.load(b + (start + k[:, None]) * 8 + j)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(c + i * 8 + j, total)


@pytest.mark.parametrize(("factors", "sums"), [("f2", "f2"), ("i1", "i4"), ("f8", "f8")])
def test_dot(factors, sums):
    a, b = (RNG.integers(-3, 4, shape).astype(factors) for shape in ((16, 64), (64, 8)))
    c = np.ones((16, 8), sums)
    if sums == "i4":  # These sums saturate.
        a[0], b[:, 0], c[0, 0] = 1, 1, 2**31 - 9
    expected = np.minimum(a.astype("f8") @ b + c, 2**31 - 1)
    matmul[(1,)](a, b, c, 64, 32 if factors == "i1" else 16, num_warps=1, num_stages=1)
    np.testing.assert_array_equal(c, expected)


def test_autotune_takes_the_smallest_that_compiles_and_gives_it_one_trial():
    @triton.jit
    def count(total, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK > 32)
        tl.atomic_add(total, tl.sum(tl.full((BLOCK,), 1, tl.int32)))

    configs = [triton.Config({"BLOCK": n}) for n in (128, 32, 64)]
    for restored, expected in ((["total"], 64), ([], 128)):
        total = pytest.importorskip("torch").from_numpy(np.zeros(1, "i4"))
        triton.autotune(configs, [], restore_value=restored)(count)[(1,)](total)
        assert total.item() == expected


def test_a_wrong_launch_says_what_to_do():
    x = np.zeros(4, "f4")
    for grid, args, kwargs, words in [
        (1, (x, 4, 4), {}, r"as a tuple, as in increment\[\(1,\)\]"),
        ((1,), (x, 4), {}, r"(?s)needs a value for BLOCK.*increment\[grid\]\(x, n, BLOCK\)"),
        ((1,), ([0.0], 4, 4), {}, "x must be an array or a number"),
        ((1,), (x, 4, 4), {"num_warps": 3}, "power of 2"),
    ]:
        with pytest.raises(kaio_nb.LaunchError, match=words):
            increment[grid](*args, **kwargs)

"""Matrix products agree with numpy. Small whole numbers make them exact."""

import inspect
import os

import ml_dtypes
import numpy as np
import pytest

import kaio_nb
from kaio_nb import ops
from kaio_nb.ops import tiling
from kaio_nb.ops.job import kernel_of
from kaio_nb.ops.kernels import matrices as kernels
from kaio_nb.ops.tiling import Factor, Plan
from tests.conformance.cases.matrices import small

BF16 = ml_dtypes.bfloat16
SHAPES = [
    ((70, 37), (37, 67)),
    ((1, 1), (1, 1)),
    ((0, 5), (5, 3)),
    ((4, 0), (0, 3)),
    ((4, 5), (5, 0)),
    ((9,), (9,)),
    ((9,), (2, 9, 3)),
    ((2, 5, 9), (9,)),
    ((2, 3, 8, 16), (3, 16, 8)),
    ((2, 1, 5, 4), (1, 3, 4, 2)),
    ((0, 5, 4), (4, 2)),
]


def sampled(cases, backend):
    """Compiling is most of the cost, so only `sim` and `cuda` take every case by default."""
    return cases if backend in ("sim", "cuda") or os.environ.get("KAIO_TEST_ALL") else cases[:1]


def assert_product(result, a, b, dtype):
    expected = (a.astype(np.float64) @ b.astype(np.float64)).astype(dtype)
    assert result.dtype == dtype
    np.testing.assert_array_equal(
        result.astype(np.float64), expected.astype(np.float64), strict=True
    )


@pytest.mark.sweep("wgpu")
def test_every_kind_of_shape(backend):
    for left, right in sampled(SHAPES, backend):
        a, b = small(left, np.float32, 1), small(right, np.float32, 2)
        assert_product(ops.matmul(a, b, backend=backend), a, b, np.float32)


@pytest.mark.parametrize(
    ("dtype", "result"), [(np.float16, np.float16), (BF16, BF16), (np.int8, np.int32)]
)
@pytest.mark.sweep("cpu", "wgpu")
def test_narrow_types(backend, dtype, result):
    """Only a GPU has a path of its own for the second size, whose rows are aligned."""
    for depth, columns in sampled(((37, 67), (80, 48))[: 1 + (backend == "cuda")], backend):
        a, b = small((70, depth), dtype, 1), small((depth, columns), dtype, 2)
        assert_product(ops.matmul(a, b, backend=backend), a, b, result)


def test_mixed_types_transposes_and_out():
    a, b = small((5, 20), np.int32, 1).T, small((5, 14), np.float32, 2)[:, ::-2]
    out = np.zeros((20, 7))
    assert ops.matmul(a, b, out=out, backend="sim") is out
    assert_product(out, a, b, np.float64)


@pytest.mark.parametrize("other", [bool, np.float32])
def test_bools(other):
    a, b = small((5, 3), np.float32, 1) > 0, (small((3, 7), np.float32, 2) > 0).astype(other)
    np.testing.assert_array_equal(ops.matmul(a, b, backend="sim"), a @ b, strict=True)


@pytest.mark.parametrize("backend", ["wgpu"], indirect=True)
def test_doubles_where_a_shader_emulates_fma(backend):
    if kaio_nb.backends.get(backend).adapter.fuses:
        pytest.skip("this adapter has an fma of its own, or no float64")
    a, b = small((2, 3, 19, 5), np.float64, 1), small((3, 5, 7), np.float64, 2)
    assert_product(ops.matmul(a, b, backend=backend), a, b, np.float64)
    weights = b[0], b[1, :, :0], b[2, :, :4]
    for result, w in zip(ops.qkv_projection(a, *weights, backend=backend), weights, strict=True):
        assert_product(result, a, w, np.float64)


@pytest.mark.sweep("cpu", "wgpu")
def test_qkv_projection(backend):
    weights = [small((21, columns), np.float16, columns) for columns in (70, 8, 0)]
    for shape in sampled(((2, 35, 21), (0, 21)), backend):
        x = small(shape, np.float16)
        for result, w in zip(
            ops.qkv_projection(x, *weights, backend=backend), weights, strict=True
        ):
            assert_product(result, x, w, np.float16)


def quantised(depth, columns, group_size):
    rng = np.random.default_rng(depth)
    weights = rng.integers(-8, 8, (depth + depth % 2, columns))
    scales = rng.choice(np.float16([0.5, 1, -2]), (-(-depth // group_size), columns))
    packed = (weights[::2] & 15 | weights[1::2] << 4).astype(np.uint8)
    return packed, scales, weights[:depth] * scales.repeat(group_size, axis=0)[:depth]


@pytest.mark.sweep("wgpu")
def test_int4_weights(backend):
    for rows, depth, columns in sampled(((19, 75, 37), (1, 1, 1), (3, 0, 2), (0, 8, 2)), backend):
        a, (packed, scales, b) = small((rows, depth), np.float16), quantised(depth, columns, 16)
        assert_product(ops.matmul_int4(a, packed, scales, 16, backend=backend), a, b, np.float16)


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_repeated_products_on_a_device_use_their_own_arrays(backend):
    packed, scales, w = quantised(48, 16, 16)
    for seed in range(3):
        a, b = small((2, 1, 8, 48), np.float16, seed), small((3, 48, 16), np.int8, seed + 3)
        x, y, *weights = (kaio_nb.to_device(array, backend) for array in (a, b, packed, scales))
        assert_product(ops.matmul(x, y).numpy(), a, b, np.float16)
        assert_product(ops.matmul_int4(x, *weights, 16).numpy(), a, w, np.float16)


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32, np.float64, np.int8])
def test_large_tiles(backend, dtype):
    for depth in (200, 33):
        a, b = small((1500, depth), dtype, 1), small((depth, 1448), dtype, 2)
        result = np.int32 if dtype is np.int8 else dtype
        assert_product(ops.matmul(a, b, backend=backend), a, b, result)
    if dtype in (np.float16, BF16):
        for rows, depth, group in ((300, 264, 128), (300, 200, 48), (20, 1100, 128), (1, 300, 256)):
            a, (packed, scales, b) = small((rows, depth), dtype), quantised(depth, 144, group)
            assert_product(ops.matmul_int4(a, packed, scales, group, backend=backend), a, b, dtype)


def assert_clean_and_run(function, *arguments, grid, block):
    kernel = kernel_of(function)
    report = kernel.check(*arguments, grid=grid, block=block)
    assert report.complete
    assert not report.findings
    kernel.launch(*arguments, grid=grid, block=block, backend="sim")


def laid_out(x, layout, backend):
    """The same matrices on a device, by columns or in rows that start anywhere."""
    if layout == "T":
        return kaio_nb.to_device(x.swapaxes(-1, -2).copy(), backend).swapaxes(-1, -2)
    if layout == "sliced":
        return kaio_nb.to_device(np.concatenate([x, x], -1), backend)[..., x.shape[-1] :]
    return kaio_nb.to_device(x, backend)


@pytest.mark.usefixtures("as_hopper")
@pytest.mark.parametrize(
    ("plan", "dtype", "layouts"),
    [
        (Plan("threads", (32, 64, 8, 2)), np.float32, "C C"),
        (Plan("threads", (16, 64, 8, 3), 2, swaps=True), np.float32, "sliced C"),
        (Plan("warps", (32, 32, 32, 2), aligns=True), np.int8, "T C"),
        (Plan("warps", (32, 32, 8, 2), 4), np.float64, "T T"),
        (Plan("block", (32, 16, 16, 4), 2, aligns=True), np.float16, "sliced T"),
        (Plan("teams", (4, 32, 8, 0), 3), np.float16, "C C"),
        (Plan("teams", (2, 128, 2, 0), swaps=True), np.int8, "C sliced"),
    ],
)
def test_the_checker_finds_nothing_in_any_plan(plan, dtype, layouts, monkeypatch):
    monkeypatch.setattr(tiling, "choose", lambda *_: plan)
    depth = 5 * plan.tile[2] - 3 if plan.way != "teams" else 211
    a, b = small((35, depth), dtype, 1), small((2, depth, 19), dtype, 2)
    x, y = (laid_out(*pair, "sim") for pair in zip((a, b), layouts.split(), strict=True))
    assert_product(ops.matmul(x, y).numpy(), a, b, np.int32 if dtype is np.int8 else dtype)


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8])
@pytest.mark.parametrize("layouts", ["C sliced", "T C", "sliced T", "T T"])
def test_every_tile_of_a_gpu_takes_any_layout(backend, dtype, layouts, monkeypatch):
    a, b = small((2, 203, 531), dtype, 1), small((2, 531, 264), dtype, 2)
    x, y = (laid_out(*pair, backend) for pair in zip((a, b), layouts.split(), strict=True))
    plans = tiling.plans(x._backend, Factor.of(x), Factor.of(y))
    for plan in {plan._replace(parts=1 + 3 * plan.aligns) for plan in plans}:
        if plan.way != "teams" or plan.tile[2] == 8:
            monkeypatch.setattr(tiling, "choose", lambda *_, plan=plan: plan)
            found = inspect.unwrap(ops.matmul)(x, y).numpy()
            assert_product(found, a, b, np.int32 if dtype is np.int8 else dtype)


def test_the_checker_finds_nothing_in_qkv_or_int4():
    x, (packed, scales, w) = small((19, 75), np.float16), quantised(75, 37, 32)
    w, outs = w.astype(np.float16), np.zeros((4, 19, 37), np.float16)
    arguments = x, w, w, w, *outs[:3], "block", (32, 24, 32, 3)
    assert_clean_and_run(kernels.qkv_projection, *arguments, grid=6, block=64)
    arguments = x, packed, scales, outs[3], 32, (16, 32, 32, 2)
    assert_clean_and_run(kernels.matmul_int4, *arguments, grid=4, block=64)
    for out in outs:
        assert_product(out, x, w, np.float16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: ops.matmul(m(2, 3), m(4, 5)), "a has 3 columns, but b has 4 rows"),
        (lambda m: ops.matmul(m(2, 1, 1), m(3, 1, 1)), "do not broadcast"),
        (lambda m: ops.matmul(m(), m(1, 1)), "a is a single number"),
        (lambda m: ops.qkv_projection(m(2, 3), m(3, 1), m(4, 1), m(3, 1)), "wk has 4 rows"),
        (lambda m: ops.matmul_int4(m(2, 8), m(8, 3).astype("u1"), m(1, 3)), r"shape \(4, 3\)"),
        (lambda m: ops.matmul_int4(m(2, 8), m(4, 3).astype("u1"), m(1, 3), 8), "multiple of 16"),
    ],
)
def test_arguments_that_do_not_fit(call, message, monkeypatch):
    monkeypatch.setenv("KAIO_BACKEND", "sim")
    with pytest.raises(kaio_nb.LaunchError, match=message):
        call(lambda *shape: np.zeros(shape, np.float16))

"""Attention agrees with the formula, worked out by numpy in float64."""

import ml_dtypes
import numpy as np
import pytest

import kaio_nb
from kaio_nb import ops
from kaio_nb.codegen import ptx
from kaio_nb.ops import attention
from tests.conformance.cases.matrices import small
from tests.ops.test_matrices import assert_product, sampled

TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}


def inputs(dtype, heads, key_heads, queries, keys, size, value_size):
    rng = np.random.default_rng(queries)
    shapes = (heads, queries, size), (key_heads, keys, size), (key_heads, keys, value_size)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def assert_attends(result, q, k, v, causal, scale=None):
    assert result.dtype == q.dtype
    q, k, v = (x.astype(np.float64).repeat(len(q) // len(x), axis=0) for x in (q, k, v))
    weights = np.exp(q @ k.swapaxes(1, 2) * (q.shape[2] ** -0.5 if scale is None else scale))
    weights = np.tril(weights) if causal else weights
    expected = weights / weights.sum(axis=2, keepdims=True) @ v
    assert result.shape == expected.shape
    tolerance = TOLERANCES[result.dtype.name]
    np.testing.assert_allclose(result.astype(np.float64), expected, tolerance, tolerance)


@pytest.mark.parametrize(("dtype", "causal"), [(np.float32, False), (np.float16, True)])
@pytest.mark.sweep("wgpu", when=lambda causal: not causal)
def test_ragged_tiny_and_empty(backend, dtype, causal):
    shapes = (
        (4, 2, 9, 13, 37, 35),
        (1, 1, 1, 1, 1, 33),
        (1, 1, 3, 0, 33, 2),
        (2, 2, 0, 3, 4, 4),
    )
    for sizes in shapes[:1] if causal and backend == "wgpu" else sampled(shapes, backend):
        q, k, v = inputs(dtype, *sizes)
        assert_attends(
            ops.flash_attention(q, k, v, causal=causal, backend=backend), q, k, v, causal
        )


def test_a_scale_of_ones_own():
    q, k, v = inputs(np.float32, 1, 1, 3, 4, 5, 5)
    assert_attends(ops.flash_attention(q, k, v, scale=-2, backend="sim"), q, k, v, False, -2)


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("dtype", "size"),
    [("f2", 64), (ml_dtypes.bfloat16, 80), ("f2", 200), ("f2", 13), ("f4", 75), ("f8", 150)],
)
def test_many_tiles(backend, dtype, size, causal):
    for heads, queries, keys in ((4, 300, 517), (40, 517, 130), (2, 1, 2500), (2, 1300, 1300)):
        q, k, v = inputs(dtype, heads, 2, queries, keys, size, size)
        assert_attends(
            ops.flash_attention(q, k, v, causal=causal, backend=backend), q, k, v, causal
        )


@pytest.fixture
def by_plan(as_hopper, monkeypatch):
    """Attention with small tiles and the keys in so many parts, or with none."""

    def attend(parts, *arrays, **options):
        plan = attention.Plan((32, 16, 16, 16), parts, aligns=True) if parts else None
        monkeypatch.setattr(attention, "_plan", lambda *_: plan)
        return ops.flash_attention(*arrays, **options)

    return attend


@pytest.mark.parametrize(
    ("dtype", "parts", "causal"),
    [("f2", 1, False), ("f2", 1, True), ("f2", 0, True), ("f4", 2, True), ("f8", 1, False)],
)
def test_the_checker_finds_nothing(by_plan, dtype, parts, causal):
    q, k, v = inputs(dtype, 2, 1, 43 if parts else 5, 37, 13, 13)
    assert_attends(by_plan(parts, q, k, v, causal=causal, scale=0.3), q, k, v, causal, 0.3)


@pytest.mark.usefixtures("as_hopper")
def test_heads_may_lie_side_by_side_in_rows():
    arrays = inputs(np.float32, 4, 2, 3, 300, 5, 7)
    q, k, v = (kaio_nb.to_device(x.swapaxes(0, 1).copy(), "sim").swapaxes(0, 1) for x in arrays)
    assert_attends(ops.flash_attention(q, k, v).numpy(), *arrays, causal=False)


@pytest.mark.parametrize("parts", [0, 1, 2])
def test_first_scores_of_minus_infinity_count_for_nothing(by_plan, parts):
    q, k, v = inputs(np.float16, 1, 1, 3, 20, 4, 4)
    q, k[0, :17, 0] = abs(q), -np.inf
    assert_attends(by_plan(parts, q, k, v, scale=1.5), q, k[:, 17:], v[:, 17:], False, 1.5)


@pytest.mark.parametrize(
    ("dtype", "size", "parts"),
    [("f2", 6e4, 1), (ml_dtypes.bfloat16, 1e30, 1), ("f2", 6e4, 2), ("f4", 1e30, 2)],
)
def test_huge_scores_on_tensor_cores(by_plan, dtype, size, parts):
    rng = np.random.default_rng(0)
    q, k = ((size * rng.uniform(-1, 1, (n, 16))).astype(dtype) for n in (3, 20))
    v = rng.normal(size=(20, 16)).astype(dtype)
    winners = (q.astype(np.float64) @ k.astype(np.float64).T).argmax(axis=1)
    np.testing.assert_array_equal(by_plan(parts, q, k, v), v[winners])


@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 3), (2, 4), (2, 4)),
        ((2, 3), (2, 3), (1, 3)),
        ((3, 1, 1), (2, 1, 1), (2, 1, 1)),
        ((3,),) * 3,
    ],
)
def test_shapes_that_do_not_fit(shapes):
    with pytest.raises(kaio_nb.LaunchError, match="do not fit"):
        ops.flash_attention(*(np.zeros(shape, np.float32) for shape in shapes))


@pytest.mark.usefixtures("planned_anew")
@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("sm", [75, 80])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_gpu_runs_the_plans_of_older_ones(backend, sm, dtype, monkeypatch):
    device = kaio_nb.backends.get(backend)
    if device.sm < sm:
        pytest.skip(f"{device.device} is older")
    monkeypatch.setattr(device, "sm", sm)
    monkeypatch.setattr(device, "target", ptx.target_for(f"sm_{sm}"))
    q, k, v = inputs(dtype, 4, 2, 70, 1100, 45, 45)
    assert_attends(ops.flash_attention(q, k, v, backend=backend), q, k, v, causal=False)
    for rows, depth in ((1500, 200), (70, 9001)):
        a, b = small((rows, depth), dtype, 1), small((rows, depth), dtype, 2).T
        assert_product(ops.matmul(a, b, backend=backend), a, b, dtype)

"""A result that fits is right, however large or small the numbers on the way to it are."""

import math

import ml_dtypes
import mpmath
import numpy as np
import pytest

from kaio_nb import backends, ops

pytestmark = [pytest.mark.usefixtures("checked"), pytest.mark.filterwarnings("ignore:overflow")]
F32, F64, BF16 = np.float32, np.float64, ml_dtypes.bfloat16
TOLERANCES = {F32: 1e-5, F64: 1e-12, BF16: 1e-2}


def costly(when):
    """The simulator is slow to run, and a software adapter to compile."""
    return pytest.mark.sweep("sim", "wgpu", when=when)


def for_each(*dtypes):
    slow = costly(lambda backend, dtype: dtype is not F32 or backend == "wgpu")
    return pytest.mark.parametrize("dtype", [pytest.param(dtype, marks=slow) for dtype in dtypes])


every_float, wide_floats = for_each(F32, F64, BF16), for_each(F32, F64)


def top(dtype):
    """The largest power of two."""
    return 2.0 ** (ml_dtypes.finfo(dtype).maxexp - 1)


def assert_close(found, expected, dtype, scale=0):
    tolerance = TOLERANCES[dtype]
    np.testing.assert_allclose(np.asarray(found, F64), expected, tolerance, tolerance * scale)


@every_float
@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
def test_norms_do_not_depend_on_the_scale(backend, dtype, name):
    row, weight = np.arange(70) % 7 / 4, np.linspace(1, 2, 70).astype(dtype)
    centred = row - row.mean() * (name == "layer_norm")
    expected = centred / np.sqrt(np.mean(centred**2)) * weight.astype(F64)
    scales = top(dtype) ** np.array([1, 0.55, 0, -0.55, -0.95])
    x = (2 ** np.rint(np.log2(scales))[:, None] * row).astype(dtype)
    norm = getattr(ops, name)
    assert_close(norm(x, weight, eps=0, backend=backend), np.tile(expected, (5, 1)), dtype, 1)
    assert_close(norm(x, weight, backend=backend)[:2], np.tile(expected, (2, 1)), dtype, 1)


def test_rows_with_no_spread_or_an_infinity(backend):
    x = F32([[3e38] * 3, [1e20] * 3, [0] * 3, [np.inf, 1, 1]])
    for eps in (1e-5, 1e-35):
        found = ops.layer_norm(x, eps=eps, backend=backend)
        np.testing.assert_array_equal(found, [[0] * 3] * 3 + [[np.nan] * 3])
    np.testing.assert_array_equal(ops.rms_norm(x, backend=backend)[3], [np.nan, 0, 0])


@every_float
@pytest.mark.parametrize(("shape", "axis"), [((2, 40), 1), ((2, 20_000), 1), ((600, 33), 0)])
@costly(lambda shape, axis: shape[axis] > 1000)
def test_sums_and_means(backend, dtype, shape, axis):
    x = np.full(shape, top(dtype), dtype)
    assert_close(ops.mean(x, axis, backend=backend), top(dtype), dtype)
    lines = np.moveaxis(x, axis, 1)
    lines[0, shape[axis] // 2 :] *= -1
    lines[0, -1] /= 2
    expected = [top(dtype) / 2] + [np.inf] * (len(lines) - 1)
    assert_close(ops.sum(x, axis, backend=backend), expected, dtype)
    lines[0, 3], lines[1, -1] = np.nan, -np.inf
    assert_close(ops.mean(x, axis, backend=backend)[:2], [np.nan, -np.inf], dtype)


@pytest.mark.parametrize("dtype", [F32, F64, np.float16])
@pytest.mark.parametrize(("shape", "axis"), [((2, 64), 1), ((2, 16_400), 1), ((600, 33), 0)])
@costly(lambda dtype, shape, axis: dtype is not F32 or shape[axis] > 100)
def test_products(backend, dtype, shape, axis):
    x = np.full(shape, top(dtype) / 4, dtype)
    lines = np.moveaxis(x, axis, 1)
    lines[0, 1::2] = lines[1:, shape[axis] // 2 :] = 4 / top(dtype)
    lines[:, 0] *= -3
    assert set(ops.prod(x, axis, backend=backend)) == {-3}


@wide_floats
@pytest.mark.parametrize("n", [40, 4200])
def test_running_sums(backend, dtype, n):
    sums = np.where(np.arange(n) // 2 % 2, 1.0, -1.0) * (np.arange(n) % 2 == 0)
    sums[2047::2048] = [-1, 1][: n // 2048]
    terms = np.diff(sums, prepend=0)
    sums[abs(terms) > 1] = 0
    x = (np.diff(sums, prepend=0) * top(dtype)).astype(dtype)
    np.testing.assert_array_equal(ops.cumsum(x, backend=backend), np.cumsum(x))


@pytest.mark.parametrize("n", [40, 4200])
@costly(lambda n: n > 40)
def test_running_sums_keep_a_negative_zero(backend, n):
    x = np.full(n, -0.0, F32)
    x[-2] = 0
    assert ops.cumsum(x, backend=backend).tobytes() == np.cumsum(x).tobytes()


@every_float
def test_the_tails_of_activations(backend, dtype):
    x = np.array([-4.5, -6, -10, -12.5, 0.5, 3, top(dtype), 0], dtype)
    points = x.astype(F64).tolist()
    expected = [v / 2 * math.erfc(-v / math.sqrt(2)) for v in points]
    np.testing.assert_allclose(
        ops.gelu(x, backend=backend).astype(F64), expected, 3 * TOLERANCES[dtype]
    )
    gate = np.array([-100, -150, -85, 2, -top(dtype), 0, 1, 1], dtype)
    up = np.full(8, top(dtype) / 4, dtype)
    gate[0] *= 8 if dtype is F64 else 1
    expected = [
        float(g * top(dtype) / 4 / (1 + mpmath.exp(-g))) for g in map(mpmath.mpf, gate.astype(F64))
    ]
    assert_close(ops.silu_gate(gate, up, backend=backend), expected, dtype)


@wide_floats
@pytest.mark.parametrize("n", [11, 12, 64, 211])
@costly(lambda n: n > 12)
def test_transforms(backend, dtype, n):
    unit, ramp = top(dtype), 1 + np.arange(n) / (4 * n)
    flushes = backend == "wgpu" and not backends.get(backend).adapter.subnormals
    scales = unit / n / 2, 1, 2 ** (30 if flushes else 10) / unit
    x = np.outer(scales, ramp).astype(dtype)
    found = ops.fft(x, backend=backend)
    for row, scale in zip(found, scales, strict=True):
        assert abs(row.astype(complex) / scale - np.fft.fft(ramp)).max() < n * TOLERANCES[dtype]
    found = ops.ifft((unit * ramp).astype(dtype), backend=backend)
    assert abs(found.astype(complex) / unit - np.fft.ifft(ramp)).max() < TOLERANCES[dtype]


def test_long_ragged_columns_each_keep_their_own_overflow():
    x = np.zeros((2, 600, 37), F32)
    x[:, :2] = top(F32)
    x[:, -2:] = -top(F32) * np.linspace(0.6, 0.9, 74).reshape(2, 1, 37)
    assert_close(ops.sum(x, axis=1, backend="cpu"), x.sum(axis=1, dtype=F64), F32)


@pytest.mark.parametrize("norm", ["backward", "ortho"])
def test_a_long_inverse_keeps_the_digits_of_tiny_values_and_the_range_of_huge_ones(norm):
    n = 10007
    noise = np.random.default_rng(0).normal(size=n) * 1e-34
    chirp = np.exp(-1j * np.pi * np.arange(n) ** 2 / n) * top(F32) / 2  # the worst for Bluestein
    x = np.array([noise, chirp], np.complex64)
    expected = np.fft.ifft(x.astype(complex), norm=norm)
    errors = abs(ops.ifft(x, norm=norm, backend="cpu") - expected).max(axis=1)
    assert (errors < 2e-6 * abs(expected).max(axis=1)).all()


@pytest.mark.parametrize("n", [2, 4, 11, 12, 64])
@costly(lambda n: n > 4)
def test_a_transform_passes_an_infinity_on(backend, n):
    x = np.zeros(n, F32)
    x[0] = np.inf
    np.testing.assert_array_equal(ops.fft(x, backend=backend), np.full(n, complex(np.inf, 0)))
    if n != 11:
        assert ops.fft(x[::-1], backend=backend)[0] == np.inf


@every_float
def test_attention(backend, dtype):
    q = np.array([[1, 0], [0, 1], [0, 0], [-1, -1]], dtype) * dtype(top(dtype) ** 0.75)
    k = np.array([[1, 0.5], [0.5, 2], [1, 1]], dtype) * dtype(top(dtype) ** 0.75)
    v = np.array([[1, 1], [1, -1], [1, 0.5]])
    expected = np.array([[1, 0.75], [1, -1], [1, 1 / 6], [1, 1]], F64) * top(dtype)
    found = ops.flash_attention(q, k, (v * top(dtype)).astype(dtype), backend=backend)
    assert_close(found, expected, dtype)

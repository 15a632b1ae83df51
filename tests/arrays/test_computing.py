"""Device arrays compute as numpy's do."""

import operator
import zlib

import numpy as np
import pytest

import kaio_nb
from kaio_nb.arrays.device_array import DeviceArray

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature} - {np.isnat},
    key=lambda f: f.__name__,
)
TYPES = ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8"]


def sample(dtype, seed):
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "b":
        return rng.random(48) < 0.5
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        edges = np.array([0, 1, 2, 3, 7, 64, info.min, info.max, info.max - 1, 0], dtype)
        return rng.permutation(np.r_[edges, rng.integers(-9, 40, 38).astype(dtype)])
    edges = [0.0, -0.0, 1, -1, 0.5, -2.5, 3.5, np.inf, -np.inf, np.nan]
    values = rng.permutation(np.r_[edges, rng.normal(0, 3, 38)])
    if dtype.kind == "c":
        values = rng.normal(0, 3, 48) + 1j * rng.normal(0, 3, 48)
    return values.astype(dtype)


def assert_same(found, wanted, eps=8):
    if isinstance(wanted, tuple):
        for one, other in zip(found, wanted, strict=True):
            assert_same(one, other, eps)
        return
    assert isinstance(found, DeviceArray if np.ndim(wanted) else np.generic)
    found = np.asarray(found)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if wanted.dtype.kind in "fc":
        tolerance = eps * float(np.finfo(wanted.dtype).eps)
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(found, wanted)


def assert_ufunc(function, dtypes, backend):
    hosts = [sample(dtype, seed) for seed, dtype in enumerate(dtypes)]
    arrays = [kaio_nb.to_device(host, backend) for host in hosts]
    try:
        wanted = function(*hosts)
    except (TypeError, ValueError) as error:
        with pytest.raises(type(error)):
            function(*arrays)
    else:
        assert_same(function(*arrays), wanted)


@pytest.mark.parametrize("function", UFUNCS, ids=lambda f: f.__name__)
@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_each_ufunc_on_float32_and_on_types_drawn_for_it(function, backend):
    rng = np.random.default_rng(zlib.crc32(function.__name__.encode()))
    for dtypes in (["f4"] * function.nin, rng.choice(TYPES, function.nin)):
        assert_ufunc(function, dtypes, backend)


@pytest.mark.sweep
@pytest.mark.parametrize("function", UFUNCS, ids=lambda f: f.__name__)
@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_each_ufunc_on_each_type(function, backend):
    for dtype in TYPES:
        assert_ufunc(function, [dtype] * function.nin, backend)


X = np.random.default_rng(0).normal(size=(4, 6, 8)).astype(np.float32)
N = np.random.default_rng(1).integers(-9, 9, (4, 6, 8)).astype(np.int32)
CASES = {
    "arithmetic": lambda x, n: -x * 2 + 1 / (abs(x) + 1) - x**2,
    "a plain number takes the array's type": lambda x, n: (n + 1, x * 0.1, n * 0.5, 7 // n, n % -4),
    "a numpy number keeps its own": lambda x, n: (x * np.float64(0.1), n + np.int64(2**40)),
    "zeros keep their sign": lambda x, n: (1 / (abs(x) * 0.0), 1 / (abs(x) * -0.0)),
    "broadcasting": lambda x, n: x[:, :1] * x[0, :, 1:2] + x[1, 2],
    "views": lambda x, n: (x.T + 1, x[::-1, ::2, 1:] - x[:, 3:, :7], x.transpose(1, 0, 2) * 3),
    "long rows": lambda x, n: (
        x.reshape(2, 96) - x.reshape(2, 96)[1],
        n.reshape(2, 96)[:, 3:70] > n[:2, 0, :1],
    ),
    "host arrays": lambda x, n: (X - x, n * [[2]], n[0, 0] + np.arange(8, dtype=np.int32)),
    "comparisons": lambda x, n: ((x > 0) & (n != 3) | ~(x <= 1), n < 2**40),
    "empty": lambda x, n: (x[:0] + 1, x[:, :0].sum(axis=1), n[:0].any(), n[:0].all()),
    "reductions": lambda x, n: (np.sum(x), x.mean(axis=(0, 2)), np.max(x, 1), x.argmin(), n.sum(0)),
    "truth": lambda x, n: (np.any(n > 7), (n > -9).all(axis=2), n.any(1, keepdims=True)),
    "ufunc methods": lambda x, n: (
        np.add.reduce(x),
        np.maximum.accumulate(n),
        np.add.outer(n[0, 0], n[1, 1]),
    ),
    "products": lambda x, n: (x @ x[0].T, x[0, 0] @ x[1, 1], n[0].dot(n[1, 1]), X[0] @ x[0].T),
    "narrow products wrap": lambda x, n: n[0].astype(np.int8) @ (n[0].T * 9).astype(np.int8),
    "conversions": lambda x, n: (
        x.astype(np.int32),
        (x * 99).astype(np.int16),
        n.astype(bool),
        x.T.copy(),
    ),
    "numpy's part": lambda x, n: (
        x.std(axis=0),
        x.clip(-1, 1),
        x[x > 1],
        n[[3, 0], :, 1],
        n.nonzero(),
    ),
}


@pytest.mark.sweep("wgpu", when=lambda case: "products" in case)
@pytest.mark.parametrize("case", CASES)
def test_expressions(case, backend):
    x, n = kaio_nb.to_device(X, backend), kaio_nb.to_device(N, backend)
    assert_same(CASES[case](x, n), CASES[case](X, N), eps=64)


def change(x, n):
    x += 1
    x[1:] -= x[:-1]
    x[0] *= x[0, ::-1]
    np.multiply(n[0, 0], 2, out=n[1, :, :])
    n[n > 5] = -1
    n[3, ::2].fill(4)
    np.add.at(n, (0, [1, 1], 2), 5)
    np.negative(x, out=x, where=n > 0)
    return x, n


def test_writes_in_place_read_the_old_values(backend):
    x, n = kaio_nb.to_device(X, backend), kaio_nb.to_device(N, backend)
    found = change(x, n)
    assert found[0] is x and found[1] is n
    assert_same(found, change(X.copy(), N.copy()))


def test_a_reshape_is_a_view_just_where_numpys_is():
    rng, whole = np.random.default_rng(0), kaio_nb.to_device(X, "cpu")
    for _ in range(200):
        key = tuple(slice(None, None, step) for step in rng.choice([1, 1, 1, 2, -1], 3))
        axes, order = rng.permutation(3) if rng.random() < 0.3 else range(3), rng.choice([*"CFA"])
        shape = rng.permutation([-1, *rng.choice([1, 2, 3, 4], 1), rng.choice([1, 1, 2])])
        if X[key].size % abs(shape.prod()) == 0:
            found, wanted = (a[key].transpose(axes).reshape(shape, order=order) for a in (whole, X))
            assert_same(found, wanted)
            assert np.shares_memory(wanted, X) == (found._pointer.memory is whole._pointer.memory)


def test_a_layout_cannot_be_set_to_reach_other_memory():
    x = kaio_nb.to_device(X)
    for name, value in (("shape", (4000, 4)), ("strides", (4000, 4, 4)), ("dtype", np.float64)):
        with pytest.raises((AttributeError, ValueError)):
            setattr(x, name, value)
    x.shape = -1
    assert_same(x + 1, X.ravel() + 1)


def test_a_host_array_takes_a_device_array_in_place():
    total = np.ones(3)
    total += kaio_nb.to_device(np.arange(3.0))
    assert type(total) is np.ndarray and total.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x, n: x + x[0, :, 0],
        lambda x, n: operator.iadd(n, x),
        lambda x, n: operator.iadd(x[0], x),
        lambda x, n: n + 2**40,
        lambda x, n: n**-1,
        lambda x, n: x & 1,
        lambda x, n: x @ x,
        lambda x, n: x.sum(axis=3),
        lambda x, n: x[:0].max(),
        lambda x, n: bool(x > 0),
        lambda x, n: x[[9]],
    ],
)
def test_a_mistake_is_numpys_error(mistake):
    with pytest.raises(Exception) as wanted:
        mistake(X.copy(), N.copy())
    with pytest.raises(wanted.type):
        mistake(kaio_nb.to_device(X), kaio_nb.to_device(N))


def test_kernels_do_the_usual_work_with_no_copy(backend):
    x = kaio_nb.to_device(X, backend)
    with kaio_nb.trace() as trace:
        x += np.exp(x * 2).sum(axis=0) @ x[0].T @ x[1]
    assert [event.name for event in trace.events if event.category == "copy"] == []

"""`vectorize`, `guvectorize` and `reduce`, against numpy."""

import numpy as np
import pytest

from kaio_nb import KernelFault, cuda, float32

X = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)


@pytest.fixture(autouse=True)
def _backend(backend, monkeypatch):
    monkeypatch.setenv("KAIO_BACKEND", backend)


@cuda.vectorize(["int32(int32, int32)", float32(float32, float32)], target="cuda")
def minus(i, out):
    return i - out


@cuda.guvectorize(["(f4[:], f4, f4[:], i4[:])"], "(n),()->(n),()", target="cuda")
def backwards(row, limit, turned, above):
    above[0] = 0
    for k in range(len(row)):
        turned[k] = row[len(row) - 1 - k]
        above[0] += row[k] > limit


def test_a_ufunc_broadcasts_and_leaves_results_where_its_arguments_are():
    on_host, on_device = minus(X[:, ::-1], X[0, :, :1]), minus(2, cuda.to_device(X.T))
    np.testing.assert_array_equal(on_host, X[:, ::-1] - X[0, :, :1], strict=True)
    np.testing.assert_array_equal(on_device.copy_to_host(), 2 - X.T, strict=True)
    assert minus(X[:0], 1).shape == (0, 4, 5) and minus(7, 2).tolist() == [5]


def test_out_may_overlap_an_argument():
    x = cuda.to_device(X)
    minus(x[1:], x[:-1], out=x[1:])
    np.testing.assert_array_equal(x.copy_to_host()[1:], np.diff(X, axis=0))
    y = X.copy()
    backwards(y, 0, y, np.zeros((3, 4), np.int32))
    np.testing.assert_array_equal(y, X[..., ::-1])


def test_a_gufunc_has_core_axes_and_several_results():
    turned, above = backwards(X, X[0, :, 0])
    np.testing.assert_array_equal(turned, X[..., ::-1], strict=True)
    np.testing.assert_array_equal(above, (X[0, :, :1] < X).sum(axis=2))


@pytest.mark.parametrize("n", [0, 1, 129, 3000])
def test_reduce_takes_each_element_and_the_start_once(n):
    values = np.arange(n, dtype=np.int32) - 77
    assert cuda.reduce(lambda a, b: a + b)(values, init=5) == values.sum() + 5


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: minus(X.astype(float), X), TypeError, "float64, float32"),
        (lambda: minus(X, X[0, :, 0]), ValueError, "broadcast"),
        (lambda: minus(X, X, out=X[0].copy()), ValueError, "out is float32 of shape"),
        (lambda: backwards(X, 0, X[..., 1:].copy(), None), ValueError, "n is 4 in turned"),
        (lambda: cuda.vectorize(lambda x: x), TypeError, "needs signatures"),
    ],
)
def test_mistakes_are_named(mistake, error, words, backend):
    with pytest.raises(error, match=words):
        mistake()


def test_a_fault_is_at_the_functions_own_line():
    @cuda.guvectorize("void(f4[:], f4[:])", "(n)->()")
    def last(row, result):
        result[0] = row[len(row)]

    with pytest.raises(KernelFault, match=r"row\[len\(row\)\]"):
        last(X)

"""What every operation shares: where results go, `out`, repeated calls, and errors."""

import numpy as np
import pytest

import kaio_nb
from kaio_nb import ops
from tests.conformance.values import digits

X = digits((6, 40), "f32")


def test_device_arrays_of_any_layout_give_a_device_array(backend):
    on_device = kaio_nb.to_device(X, backend)
    for part in (np.s_[:], np.s_[::-2, 1:]):
        total = ops.sum(on_device[part], 1)
        assert total.backend == on_device.backend
        assert np.array_equal(total.numpy(), X[part].sum(1))


def test_a_device_array_that_starts_anywhere_is_accepted(backend):
    assert ops.sum(kaio_nb.to_device(X.ravel(), backend)[1:]).numpy() == X.ravel()[1:].sum()


@pytest.mark.parametrize("x", [X.astype(">f4"), np.broadcast_to(X[0], X.shape), X.T, X.tolist()])
def test_host_arrays_of_any_layout_give_numpy(x):
    total = ops.sum(x, 1, backend="sim")
    assert type(total) is np.ndarray
    assert np.array_equal(total, np.sum(x, 1))


def test_a_whole_reduction_gives_a_numpy_scalar():
    assert type(ops.sum(X, backend="sim")) is np.float32


@pytest.mark.parametrize("on_device", [False, True])
def test_out_is_filled_and_returned_whatever_its_layout(backend, on_device):
    whole = kaio_nb.to_device(np.zeros(12, "f4"), backend) if on_device else np.zeros(12, "f4")
    out = whole[::2]
    assert ops.sum(X, 1, out=out, backend=backend) is out
    assert np.array_equal(whole, np.stack([X.sum(1), np.zeros(6)], 1).ravel())


def test_repeated_calls_use_their_own_memory(backend):
    """Two launches with scratch between them, then the same with an `out` that is an input too."""
    first, second = (digits((1, 16400), "f32", seed=seed) for seed in (1, 2))
    arrays = [kaio_nb.to_device(x, backend) for x in (first, second)]
    earlier = ops.sum(arrays[0], 1)
    later = ops.sum(arrays[1], 1)
    assert (earlier[0], later[0]) == (first.sum(), second.sum())
    for out in (earlier, later, arrays[1][0, :1]):
        out[...] = 0
        expected = arrays[1].numpy().sum()
        assert ops.sum(arrays[1], 1, out=out) is out
        assert out[0] == expected


def test_repeated_calls_see_a_number_beside_a_device_array():
    gate = kaio_nb.to_device(np.array(1.0), "cpu")
    for up in (2.0, 2.0, 3.0, 2.0):
        np.testing.assert_allclose(ops.silu_gate(gate, up).numpy(), up / (1 + np.exp(-1)))


def test_repeated_calls_see_an_option_that_is_on_the_device():
    x = kaio_nb.to_device(np.ones((2, 4)), "cpu")
    for eps in (0.0, 3.0, 15.0):
        found = ops.rms_norm(x, eps=kaio_nb.to_device(np.array(eps), "cpu"))
        np.testing.assert_allclose(found.numpy(), (1 + eps) ** -0.5)


def test_a_transform_along_the_last_axis_is_c_contiguous():
    x = np.arange(48.0).reshape(2, 3, 8).swapaxes(0, 1)
    found = ops.fft(x, backend="cpu")
    assert found.flags.c_contiguous
    np.testing.assert_allclose(found, np.fft.fft(x), atol=1e-12)


def test_the_range_of_a_histogram_may_be_on_the_device():
    x = kaio_nb.to_device(X, "sim")
    counts, edges = ops.histogram(x, 4, (ops.min(x), ops.max(x)))
    assert [counts.numpy().tolist(), edges.tolist()] == [a.tolist() for a in np.histogram(X, 4)]


def test_out_may_be_the_input():
    x = digits((40, 40), "f32")
    expected = x.T.copy()
    assert np.array_equal(ops.transpose(x, out=x, backend="sim"), expected)


def test_an_empty_scratch_array_can_be_passed_again(backend):
    x = kaio_nb.to_device(digits((1, 9)), backend)
    for _ in range(2):
        assert np.array_equal(ops.cumsum(x, 1, "i4"), x.numpy().cumsum(1))


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_another_librarys_gpu_arrays_are_used_in_place(cuda, library):
    module = pytest.importorskip(library)
    x = module.asarray(X, device="cuda") if library == "torch" else module.asarray(X)
    out = module.empty_like(x)
    for scale in (1, 2):
        assert ops.cumsum(x * scale, 1, out=out) is out
        assert out.tolist() == module.from_dlpack(ops.cumsum(x * scale, 1)).tolist()
        assert out.tolist() == (X * scale).cumsum(1).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("softmax(digits(3))", r"softmax: x is an array of int32(.|\n)*astype\(np.float32\)"),
        ("softmax(X, 2)", "there is no axis 2 in an array of 2 dimensions"),
        ("softmax(None)", "x must be an array"),
        ("softmax(X, out=X[0])", r"the result is float32 of shape \(6, 40\), but out is"),
        ("softmax(X, out=np.broadcast_to(X, X.shape))", "out is read-only"),
        ("softmax(X, out=[])", "out must be an array"),
        ("sum(X, (0, -2))", "named twice"),
        ("sum(X, 0.5)", "axis must be an integer"),
        ("sum(X, np.arange(2))", "axis must be an integer"),
        ("sum(X, 0, True)", "dtype must be a type"),
        ("sum(X, keepdims=X)", "keepdims must be True or False"),
        ("sum([[1], [2, 3]])", "x cannot be made an array"),
        ("sum(np.ma.masked_less(X, 5))", "x has masked elements"),
        ("sum(X * 1j)", "real and imaginary parts"),
        ("mean(X, dtype=int)", "the result cannot be int"),
        ("max(X[:0], 0)", "nothing to choose from"),
        ("layer_norm(X, X[:, 0])", r"weight must have shape \(40,\)"),
        ("rms_norm(X, eps=None)", "eps must be a number"),
        ("gelu(X, 'fast')", "approximate must be"),
        ("gelu(X, X)", "approximate must be"),
        ("flash_attention(X, X, X, causal=np.tri(6))", "causal must be True or False"),
        ("silu_gate(X, X.T)", r"but up is float32 of shape \(40, 6\)"),
        ("transpose(X, (0, 0))", "each of the 2 axes once"),
        ("histogram(X, [2, 1])", "must increase"),
        ("histogram(X, [1, 2, np.nan])", "an edge that is NaN"),
        ("histogram(X, [[1], [2, 3]])", "histogram: "),
        ("fft(X, np.arange(2))", "n must be a whole number"),
        ("fft(X, norm=[])", "norm must be"),
        ("fft(X, 0)", "at least one point"),
        ("fft(X, norm='none')", "norm must be"),
        ("random(2**62)", "which no memory can hold"),
        ("random((0, 2**70))", "which no memory can hold"),
        ("fft(X, 2**62)", "which no memory can hold"),
        ("random(-1)", "size must be a whole number"),
        ("random(3, 2**64)", "seed must be below"),
    ],
)
def test_bad_arguments_are_explained(call, message, monkeypatch):
    monkeypatch.setenv("KAIO_BACKEND", "sim")
    with pytest.raises(kaio_nb.LaunchError, match=message):
        eval(f"ops.{call}")

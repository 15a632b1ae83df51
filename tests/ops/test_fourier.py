"""The transforms in shared memory, which only a GPU picks by itself."""

import numpy as np
import pytest

from kaio_nb import ops
from kaio_nb.ops import fourier
from tests.ops.test_agreement import assert_agrees, waves

pytestmark = pytest.mark.usefixtures("as_hopper")


@pytest.mark.parametrize(
    ("name", "shape", "axis"),
    [
        ("fft", (7, 64), 1),
        ("ifft", (3, 1000), 1),
        ("fft", (2, 77, 3), 1),
        ("ifft", (17, 3), 0),
        pytest.param("fft", (1, 9000), 1, marks=pytest.mark.sweep),
        pytest.param("fft", (1, 4099), 1, marks=pytest.mark.sweep),
    ],
)
def test_they_agree_with_numpy_and_do_not_race(name, shape, axis):
    x = waves(shape)
    expected = getattr(np.fft, name)(x.astype(complex), axis=axis).astype(x.dtype)
    assert_agrees(getattr(ops, name)(x, axis=axis), expected)


@pytest.mark.parametrize("n", [9, 13])
def test_an_emulated_fma_gets_only_kernels_that_compile_quickly(n, monkeypatch):
    launched, launch = [], fourier.Job.launch

    def watched(*args, **constants):
        launched.append(constants["PASSES"])
        launch(*args, **constants)

    monkeypatch.setattr(fourier, "emulates_fma", lambda _: True)
    monkeypatch.setattr(fourier.Job, "launch", watched)
    x = waves((2, n)).astype(complex)
    assert_agrees(ops.fft(x), np.fft.fft(x))
    assert {len(passes) for passes in launched} == {1}
    assert max(passes[0][0] for passes in launched) <= 8


@pytest.mark.parametrize(("norm", "size"), [("forward", 2e38), ("ortho", 1e37)])
@pytest.mark.parametrize("n", [128, 17])
def test_a_scaled_transform_does_not_overflow(n, norm, size):
    ramp = np.linspace(1, 1.5, n)
    found = ops.fft((size * ramp).astype(np.complex64), norm=norm)
    np.testing.assert_allclose(found.astype(complex) / size, np.fft.fft(ramp, norm=norm), atol=1e-5)

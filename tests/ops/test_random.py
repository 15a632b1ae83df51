"""Philox gives its published outputs, and the distributions made from it are right."""

import math

import numpy as np
import pytest

import kaio_nb
from kaio_nb import ops

# Counter, key and output, from the known-answer tests of the authors' Random123 library.
PUBLISHED = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]
SEED = 2**40 + 7


@kaio_nb.kernel
def generate(counters, keys, out):
    i = kaio_nb.lang.thread_idx.x
    out[i, :] = ops.philox(counters[i], keys[i])


@kaio_nb.kernel
def draw(uniform, normal, seed):
    i = kaio_nb.lang.thread_idx.x
    uniform[i], normal[i] = ops.random_at(seed, i), ops.standard_normal_at(seed, i)


def test_philox_gives_the_published_vectors(backend):
    counters, keys, expected = (np.array(c, np.uint32) for c in zip(*PUBLISHED, strict=True))
    out = np.zeros_like(expected)
    generate.launch(counters, keys, out, grid=1, block=3, backend=backend)
    assert np.array_equal(out, expected)


@pytest.mark.usefixtures("checked")
def test_the_bits_are_philox_of_each_counter(backend):
    bits = ops.random_bits(1027, SEED, backend=backend)
    counters, expected = np.zeros((257, 4), np.uint32), np.zeros((257, 4), np.uint32)
    counters[:, 0] = range(257)
    keys = np.tile(np.uint32([7, 256]), (257, 1))
    generate.launch(counters, keys, expected, grid=1, block=257, backend="sim")
    assert np.array_equal(bits, expected.ravel()[:1027])


@pytest.mark.usefixtures("checked")
def test_a_kernel_draws_the_same_numbers():
    uniform, normal = np.zeros((2, 50), np.float32)
    draw.launch(uniform, normal, SEED, grid=1, block=50, backend="sim")
    assert np.array_equal(uniform, ops.random(out=np.zeros(51, "f4")[1:], seed=SEED, backend="sim"))
    assert np.array_equal(normal, ops.standard_normal((5, 10), SEED, backend="sim").ravel())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "share_below"),
    [("random", lambda x: x), ("standard_normal", lambda x: (1 + math.erf(x / 2**0.5)) / 2)],
)
def test_the_distribution_passes_kolmogorov_and_smirnov(name, share_below, dtype):
    n = 20_000
    numbers = getattr(ops, name)(n, 1, dtype, backend="sim")
    shares = np.array([share_below(x) for x in sorted(numbers.tolist())])
    assert numbers.dtype == dtype
    assert np.abs(shares - (np.arange(n) + 0.5) / n).max() < 1.95 / math.sqrt(n)  # the 0.1% level
    assert abs(np.corrcoef(numbers[::2], numbers[1::2])[0, 1]) < 0.04


def test_no_seed_gives_new_numbers_and_no_size_gives_one():
    assert ops.random(0, backend="sim").shape == (0,)
    assert len({ops.random(dtype=np.float64, backend="sim") for _ in range(2)}) == 2

"""Each kernel's inputs, launch shape and expected result. `side` sets the size of them all."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_STRIDING_BLOCKS = 1056  # for the kernels whose threads loop over the data


@dataclass(frozen=True)
class Case:
    """A peer in C takes `sizes` after the arguments. `expected` is for `out[sample]`."""

    name: str
    arguments: dict[str, Any]
    sizes: tuple[int, ...]
    grid: tuple[int, ...]
    block: tuple[int, ...]
    expected: Array
    sample: slice | None = None
    wrong_share: float = 0.0

    def verify(self, out: Array, who: str) -> None:
        exact = out.dtype.kind in "iu"
        scale = 0 if exact else 1e-4 * np.abs(self.expected).max()
        wrong = ~np.isclose(out[self.sample or slice(None)], self.expected, rtol=0, atol=scale)
        if wrong.mean() > self.wrong_share:
            raise AssertionError(f"{self.name} by {who}: {wrong.sum()} elements are wrong")


def cases(side: int) -> Iterator[Case]:
    """`side` is a multiple of 64."""
    rng, n = np.random.default_rng(0), 2 * side * side
    x, ints = rng.random(n, np.float32), rng.integers(0, 256, n, np.int32)
    image, blank = x[: n // 2].reshape(side, side), np.zeros((side, side), np.float32)
    images, square, tiles = {"a": image, "out": blank}, (side, side), (side // 16, side // 16)
    line, striding = ((n // 256,), (256,)), ((min(_STRIDING_BLOCKS, n // 256),), (256,))
    some = slice(None, None, 61)

    yield Case("saxpy", {"x": x, "out": x, "a": 2.0}, (n,), *line, 3 * x[some], some)
    yield Case("transpose", images, square, (side // 32, side // 32), (32, 8), image.T[some], some)

    around = (np.roll(image, by, axis)[some] for by in (1, -1) for axis in (0, 1))
    inside = np.pad(np.ones((side - 2, side - 2), bool), 1)[some]
    grid = side // 32, side // 8
    yield Case("stencil", images, square, grid, (32, 8), inside * sum(around) / 4, some)

    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 2, "edge"), (5, 5))
    yield Case("blur", images, square, tiles, (16, 16), windows[some].mean((2, 3)), some)

    total = x.sum(dtype=np.float64, keepdims=True)
    yield Case("reduction", {"x": x, "out": np.zeros(1, np.float32)}, (n,), *striding, total)

    sums = ints.reshape(-1, 256).cumsum(1, np.int32).ravel()[some]
    yield Case("scan", {"x": ints, "out": np.zeros_like(ints)}, (n,), *line, sums, some)

    counts = np.bincount(ints, minlength=256)
    yield Case("histogram", {"x": ints, "out": np.zeros(256, np.int32)}, (n,), *striding, counts)

    shares = np.exp(image[some]) / np.exp(image[some]).sum(1, keepdims=True)
    yield Case("softmax", images, (side,), (side,), (256,), shares, some)

    half = side // 2
    a, b, out = x[: 3 * half * half].reshape(3, half, half)
    grid, factors = (half // 16, half // 16), {"a": a, "b": b, "out": out}
    yield Case("matmul", factors, (half,) * 3, grid, (16, 16), a[some] @ b, some)

    view = {"out": np.zeros(square, np.int32), "step": 3 / side, "limit": 256}
    # Near the set's edge, the count depends on how each product is rounded.
    yield Case("mandelbrot", view, square, tiles, (16, 16), _escapes(side, some), some, 0.02)

    bodies, few = x[: 64 * side].reshape(-1, 4), slice(None, None, side // 4)
    arguments = {"p": bodies, "out": np.zeros((len(bodies), 3), np.float32)}
    shape = (len(bodies) // 256,), (256,)
    yield Case("nbody", arguments, (len(bodies),), *shape, _pulls(bodies, few), few)

    table, picks = x[:256], ints.reshape(32, -1)
    width = picks.shape[1]
    arguments = {"table": table, "picks": picks, "out": np.zeros(width, np.float32)}
    shape = (width // 256,), (256,)
    yield Case("gather", arguments, picks.shape, *shape, table[picks[:, some]].sum(0), some)


def _escapes(side: int, rows: slice) -> Array:
    places = np.arange(side) * 3 / side
    c = (places - 2) + 1j * (places[rows, None] - 1.5)
    z, counts = np.zeros_like(c), np.zeros(c.shape, np.int32)
    for _ in range(256):
        going = z.real**2 + z.imag**2 < 4
        z = np.where(going, z * z + c, z)
        counts += going
    return counts


def _pulls(bodies: Array, sample: slice) -> Array:
    gaps = bodies[None, :, :3].astype(np.float64) - bodies[sample, None, :3]
    weights = bodies[:, 3] * ((gaps**2).sum(2) + 0.01) ** -1.5
    return np.asarray((gaps * weights[..., None]).sum(1))

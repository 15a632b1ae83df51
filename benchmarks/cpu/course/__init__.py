"""Twelve kernels as courses write them, half in CUDA C, on sizes that fit no block exactly."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.cases import Array, Case

_SOME = slice(None, None, 61)
_Shape = tuple[tuple[int, ...], tuple[int, ...]]


def cases(side: int) -> Iterator[Case]:
    """Images have about `side` squared pixels."""
    rng = np.random.default_rng(1)
    floats = partial(rng.random, dtype=np.float32)
    h, w = side - side // 16 + 1, side + side // 32 + 3
    n, image = h * w, floats((h, w))
    x, y, blank = floats(n), floats(n), np.zeros(n, np.float32)
    arguments: dict[str, Any]

    table, codes = floats(4099), rng.integers(0, 4099, n, np.int32)
    arguments = {"table": table, "codes": codes, "out": blank}
    yield Case("lookup", arguments, (n,), *_line(n), table[codes[_SOME]], _SOME)

    cells = rng.integers(0, 2, (h, w), np.uint8)
    arguments = {"cells": cells, "out": np.zeros_like(cells)}
    yield Case("life", arguments, (h, w), *_tiles(h, w, 32, 8), _generation(cells)[_SOME], _SOME)

    price, years = 5 + 25 * x[: n // 4], 0.25 + 9 * y[: n // 4]
    arguments = {"price": price, "years": years, "out": blank[: n // 4]}
    calls = _calls(price[_SOME], years[_SOME])
    yield Case("options", arguments, (n // 4,), (120,), (128,), calls, _SOME)

    arguments = {"a": image, "x": x[:w], "out": blank[:h]}
    yield Case("matvec", arguments, (h, w), *_line(h, 64), image @ x[:w])

    smooth = np.add.outer(np.arange(h), 2 * np.arange(w)).astype(np.float32)
    arguments = {"a": smooth, "out": blank.reshape(h, w), "cos": 0.96, "sin": 0.28}
    # A point on the image's edge may be rounded to either side.
    yield Case("rotate_image", arguments, (h, w), *_tiles(h, w), _rotated(h, w), _SOME, 0.01)

    product = (x.astype(np.float64) * y).sum(keepdims=True)
    yield Case("dot_product", {"x": x, "y": y, "out": blank[:1]}, (n,), (32,), (256,), product)

    m, columns, depth = h // 3, w // 3, side // 3
    a, b = floats((m, depth)), floats((depth, columns))
    arguments = {"a": a, "b": b, "out": np.zeros((m, columns), np.float32)}
    arguments |= {"m": m, "n": columns, "depth": depth}
    yield Case("naive_matmul", arguments, (), *_tiles(m, columns), a[_SOME] @ b, _SOME)

    part = image[: h // 2, : w // 2].copy()
    padded = np.pad(part, 3, constant_values=np.nan)
    means = np.nanmean(np.lib.stride_tricks.sliding_window_view(padded, (7, 7))[_SOME], (2, 3))
    arguments = {"a": part, "out": np.zeros_like(part), "radius": 3, "h": h // 2, "w": w // 2}
    yield Case("box_filter", arguments, (), *_tiles(h // 2, w // 2), means, _SOME)

    rows = n // 32
    lengths = rng.integers(1, 24, rows)
    starts = np.cumsum([0, *lengths], dtype=np.int32)
    picks, values = rng.integers(0, rows, starts[-1], np.int32), x[: starts[-1]]
    arguments = {"starts": starts, "columns": picks, "values": values, "x": y[:rows]}
    arguments |= {"out": blank[:rows], "rows": rows}
    sums = np.add.reduceat(values * y[picks], starts[:-1])
    yield Case("sparse_rows", arguments, (), *_line(rows), sums)

    rgb = rng.integers(0, 256, (h, w, 3), np.uint8)
    arguments = {"rgb": rgb, "out": np.zeros((h, w), np.uint8), "h": h, "w": w}
    gray = (rgb[_SOME] @ [0.25, 0.625, 0.125]).astype(np.uint8)
    yield Case("grayscale", arguments, (), *_tiles(h, w), gray, _SOME)

    ordered, keys = np.sort(x[: n // 41]), y[: n // 16]
    arguments = {"sorted": ordered, "keys": keys, "out": np.zeros(len(keys), np.int32)}
    arguments |= {"size": len(ordered), "n": len(keys)}
    yield Case("search", arguments, (), *_line(len(keys)), ordered.searchsorted(keys))

    arguments = {"x": x, "y": y, "out": blank, "n": n}
    yield Case("strided_add", arguments, (), (160,), (256,), (x + y)[_SOME], _SOME)


def _line(n: int, block: int = 256) -> _Shape:
    return (-(-n // block),), (block,)


def _tiles(h: int, w: int, across: int = 16, down: int = 16) -> _Shape:
    return (-(-w // across), -(-h // down)), (across, down)


def _generation(cells: Array) -> Array:
    shifts = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx]
    around = sum(np.roll(cells, shift, (0, 1)) for shift in shifts)
    return np.asarray((around == 3) | ((around == 2) & (cells == 1)), np.uint8)


def _calls(price: Array, years: Array) -> Array:
    """Black and Scholes's price, for a strike of 20, a rate of 2% and a volatility of 30%."""
    normal = np.vectorize(lambda z: 0.5 + 0.5 * math.erf(z / math.sqrt(2)))
    spread = 0.3 * np.sqrt(years)
    d = (np.log(price / 20) + 0.065 * years) / spread
    return np.asarray(price * normal(d) - 20 * np.exp(-0.02 * years) * normal(d - spread))


def _rotated(h: int, w: int) -> Array:
    """Bilinear sampling of the plane `y + 2 x` gives the plane itself."""
    across, down = np.arange(w) - w / 2, np.arange(h)[_SOME, None] - h / 2
    u, v = 0.96 * across - 0.28 * down + w / 2, 0.28 * across + 0.96 * down + h / 2
    return np.where((u >= 0) & (u < w - 1) & (v >= 0) & (v < h - 1), v + 2 * u, 0)

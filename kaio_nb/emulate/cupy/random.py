"""`cupy.random`, drawn by numpy. A seed gives other numbers than CuPy's."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kaio_nb.emulate.cupy.array import asarray, call, ndarray
from kaio_nb.emulate.patches import not_emulated

_DISTRIBUTIONS = "beta binomial exponential gamma lognormal normal poisson standard_normal uniform"
_LEGACY = "choice permutation rand randint randn random random_sample seed shuffle"


class Generator:
    """It has the methods of both `RandomState` and `Generator`."""

    def __init__(self, seed: Any = None) -> None:
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        self._host = np.random.default_rng(seed)

    def __getattr__(self, name: str) -> Any:
        if name not in (*_DISTRIBUTIONS.split(), "choice", "integers", "permutation"):
            raise AttributeError(not_emulated(f"cupy.random.Generator.{name}"))

        def draw(*args: Any, dtype: DTypeLike | None = None, **kwargs: Any) -> ndarray:
            return asarray(call(getattr(self._host, name), *args, **kwargs), dtype)

        return draw

    def random(self, size: Any = None, dtype: Any = float) -> ndarray:
        return asarray(self._host.random(size, dtype), dtype)

    random_sample = random

    def rand(self, *size: int, dtype: DTypeLike = float) -> ndarray:
        return self.random(size, dtype)

    def randn(self, *size: int, dtype: DTypeLike = float) -> ndarray:
        return asarray(self._host.standard_normal(size), dtype)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> ndarray:
        return asarray(self._host.integers(low, high, size, dtype), dtype)

    def shuffle(self, a: ndarray) -> None:
        a[...] = self._host.permutation(a.get())


_DEFAULT = Generator()
MODULES = {
    "cupy.random": {
        **{name: getattr(_DEFAULT, name) for name in f"{_DISTRIBUTIONS} {_LEGACY}".split()},
        **dict.fromkeys(("RandomState", "default_rng"), Generator),
    }
}

"""`numba.types`, so that `from numba.types import float32` moves over by changing one word."""

from __future__ import annotations

from typing import Any

from kaio_nb.cuda import types


def __getattr__(name: str) -> Any:
    return getattr(types, name)

"""Finds the libraries that the cuda backend is measured beside."""

from __future__ import annotations

import functools
import importlib
import os
from typing import Any


@functools.cache
def installed(name: str) -> Any:
    """The module, or None after saying why it is left out."""
    os.environ["NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS"] = "0"
    try:
        return importlib.import_module(name)
    except (ImportError, AttributeError) as error:  # the second from numba, under a newer numpy
        print(f"{name} is left out: {error}")
        return None


def table(title: str, heads: list[str], rows: dict[str, list[float | None]], scale: float) -> None:
    """Each row has our time first. A peer's is followed by its ratio to ours."""
    print(f"\n{title:<34}{heads[0]:>10}" + "".join(f"{head:>20}" for head in heads[1:]))
    for name, (ours, *theirs) in rows.items():
        assert ours
        cells = (f"{scale * t:.1f} ({t / ours:.2f}x)" if t else "-" for t in theirs)
        print(f"{name:<34}{scale * ours:>10.1f}" + "".join(f"{cell:>20}" for cell in cells))

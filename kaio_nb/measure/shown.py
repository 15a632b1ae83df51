"""How a measurement reads as text, and how a notebook gets to draw it."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from kaio_nb.support import context


class Shown:
    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> Any:
        return notebook.bundle(self) if (notebook := context.notebook()) else None


def progress(title: str, steps: int) -> AbstractContextManager[Callable[[str], object]]:
    """Gives a function to call with each step's name, at its start."""
    return notebook.progress(title, steps) if (notebook := context.notebook()) else nullcontext(len)


@contextmanager
def naming(step: str) -> Iterator[None]:
    """An interrupt says what was running, since that is often a launch that never ends."""
    try:
        yield
    except KeyboardInterrupt:
        print(f"Interrupted while running {step}", file=sys.stderr)
        raise


def spread_of(samples: Sequence[float]) -> float:
    """Half the width of the middle half of the samples."""
    if len(samples) < 2:
        return 0.0
    low, _, high = statistics.quantiles(samples, method="inclusive")
    return (high - low) / 2


def time_text(seconds: float) -> str:
    if seconds < 0.9995e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.2f} s"


def amount_text(amount: float, unit: str) -> str:
    """Such as "2.5 GB/s"."""
    prefixes = ["", "k", "M", "G", "T", "P"]
    while amount >= 999.5 and len(prefixes) > 1:
        amount /= 1000
        del prefixes[0]
    return f"{amount:.3g} {prefixes[0]}{unit}"


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

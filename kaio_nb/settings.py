"""What the notebook layer may set for the whole process. Importing this loads nothing else."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Settings:
    """`backend` is the default, ahead of KAIO_BACKEND.

    `intercept` is given each direct launch's `Call` to run in its own way. Where there is none,
    `first_launch` sees each kernel's first direct launch before it runs.

    `draw` gives a notebook a measurement's MIME bundle. `progress` takes a title and a number of
    steps, and gives None, or a context manager with a function to call at the start of each.
    """

    backend: str | None = None
    intercept: Callable[[Any], None] | None = None
    first_launch: Callable[[Any], None] | None = None
    show_verdict: Callable[[Any], None] | None = None  # draws the outcome of `Exercise.check`
    draw: Callable[[Any], Any] | None = None
    progress: Callable[[str, int], Any] | None = None


settings = Settings()

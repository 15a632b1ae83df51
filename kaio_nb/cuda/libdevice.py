"""`from numba.cuda.libdevice import sinf`, and its like. They have meaning only in a kernel."""

from __future__ import annotations

from typing import Any

from kaio_nb.cuda.types import device_name


def __getattr__(name: str) -> Any:
    return device_name(f"cuda.libdevice.{name}")

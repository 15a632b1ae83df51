"""numba.cuda's interface: `from kaio_nb import cuda` in place of `from numba import cuda`."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from kaio_nb.cuda.types import device_name

# The host's names are those in the `__all__` of these. Any other is for use in a kernel.
_PARTS = ("decorators", "arrays", "devices", "ufuncs")


def _parts() -> list[ModuleType]:
    return [importlib.import_module(f"{__name__}.{part}") for part in _PARTS]


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return [name for part in _parts() for name in part.__all__]
    if name in (*_PARTS, "random"):
        return importlib.import_module(f"{__name__}.{name}")
    part = next((part for part in _parts() if name in part.__all__), None)
    globals()[name] = getattr(part, name) if part else device_name(f"cuda.{name}")
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))

"""The part of CuPy and of `cuda.core` that courses use, where the real ones cannot run."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Mapping
from types import ModuleType

from kaio_nb.emulate.patches import Patches, has_nvidia_gpu

# Each file here has MODULES, the names in each module that it stands in for.
_FILES = {
    "cupy": ("routines", "random", "streams", "raw"),
    "cupyx": ("extras",),
    "cuda.core": ("core",),
}


def take_over(patches: Patches) -> str:
    taken = []
    if not (importlib.util.find_spec("cupy") and has_nvidia_gpu()):
        patches.serve("cupy", _contents)
        patches.serve("cupyx", _contents)
        taken.append("CuPy")
    if importlib.util.find_spec("cuda") is None:
        patches.provide("cuda", namespace := ModuleType("cuda"))
        namespace.__path__ = []
    if taken and not (importlib.util.find_spec("cuda.core") and has_nvidia_gpu()):
        patches.serve("cuda.core", _contents)
        patches.callback(vars(importlib.import_module("cuda")).pop, "core", None)
        taken.append("cuda.core")
    return ", ".join(taken)


def _contents(module: str) -> Mapping[str, object] | None:
    files = next(files for top, files in _FILES.items() if f"{module}.".startswith(f"{top}."))
    tables = [importlib.import_module(f"{__name__}.{file}").MODULES for file in files]
    found = [table[module] for table in tables if module in table]
    return {name: value for names in found for name, value in names.items()} if found else None

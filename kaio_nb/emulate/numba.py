"""`numba.cuda` becomes `kaio_nb.cuda`, and so do ufuncs for that target. The rest stays numba's."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from kaio_nb import cuda
from kaio_nb.cuda import types
from kaio_nb.emulate.patches import Patches

_MODULES = {
    "random": "random",
    "libdevice": "libdevice",
    "cudadrv.devicearray": "arrays",
    "kernels.transpose": "arrays",
}


def take_over(patches: Patches) -> str:
    if "numba" not in sys.modules and importlib.util.find_spec("numba") is None:
        patches.provide("numba", types)
        patches.provide("numba.types", types)
    patches.provide("numba.cuda", cuda)
    for theirs, ours in _MODULES.items():
        patches.provide(f"numba.cuda.{theirs}", importlib.import_module(f"kaio_nb.cuda.{ours}"))
    patches.set(cuda.DeviceNDArray, "_poses_as_cuda", True)
    patches.when_imported("numba", functools.partial(_patch, patches.enter_context(Patches())))
    return "numba.cuda"


def _patch(patches: Patches, numba: Any) -> None:
    patches.set(numba, "cuda", cuda)
    for name in ("vectorize", "guvectorize"):
        ours = getattr(cuda, name)
        patches.set(numba, name, _by_target(ours, vars(numba).get(name, ours)))


def _by_target(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def decorator(*args: Any, **options: Any) -> Any:
        return (ours if options.get("target") == "cuda" else theirs)(*args, **options)

    return decorator

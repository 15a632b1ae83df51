"""`numba.cuda` becomes `kaio_nb.cuda`. The rest of numba stays its own."""

from __future__ import annotations

import importlib

from kaio_nb import cuda
from kaio_nb.emulate.patches import Patches


def take_over(patches: Patches) -> str:
    patches.provide("numba.cuda", cuda)
    patches.provide("numba.cuda.random", importlib.import_module("kaio_nb.cuda.random"))
    patches.when_imported("numba", lambda numba: patches.set(numba, "cuda", cuda))
    return "numba.cuda"

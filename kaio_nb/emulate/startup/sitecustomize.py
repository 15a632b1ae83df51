"""Emulates in a notebook's child processes, from their first import of a GPU library.

This folder is on their PYTHONPATH. Any Python may start with it, also one that lacks kaio_nb.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

_LIBRARIES = ("numba", "cupy", "cupyx", "cuda", "triton", "torch")


class _Trigger:
    def find_spec(self, name: str, *where: object) -> "importlib.machinery.ModuleSpec | None":
        if name not in _LIBRARIES:
            return None
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        if "kaio_nb" in sys.modules or importlib.util.find_spec("kaio_nb") is None:
            return None
        importlib.import_module("kaio_nb.emulate").install(quiet=True)
        return importlib.util.find_spec(name)


sys.meta_path.insert(0, _Trigger())

# The sitecustomize that this one hides still runs.
_others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", _others)
if _hidden and _hidden.loader:
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))

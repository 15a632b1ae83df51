"""Changes to other libraries, all of which can be taken back."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MISSING = object()


class Patches(ExitStack):
    """`close` undoes them, the latest first."""

    def set(self, owner: object, name: str, value: object) -> None:
        before = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)
        if before is _MISSING:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, before)

    def provide(self, name: str, module: ModuleType) -> None:
        """`import name` gives that module."""
        before = sys.modules.get(name)
        sys.modules[name] = module
        if before is None:
            self.callback(sys.modules.pop, name, None)
        else:
            self.callback(sys.modules.__setitem__, name, before)

    def when_imported(self, name: str, action: Callable[[Any], object]) -> None:
        """Give the module to `action`: now, or else just after the user first imports it."""
        if name in sys.modules:
            action(sys.modules[name])
            return
        sys.meta_path.insert(0, hook := _AfterImport(name, action))
        self.callback(sys.meta_path.remove, hook)


class _AfterImport(MetaPathFinder):
    def __init__(self, name: str, action: Callable[[Any], object]) -> None:
        self._name, self._action, self._is_looking = name, action, False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self._is_looking:
            return None
        self._is_looking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_looking = False
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                self._action(module)

            loader.exec_module = exec_module
        return spec

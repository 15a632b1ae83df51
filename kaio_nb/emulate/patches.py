"""Changes to other libraries, all of which can be taken back."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import ExitStack
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from kaio_nb import backends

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

    def set_item(self, owner: MutableMapping[str, Any], key: str, value: object) -> None:
        before = owner.get(key, _MISSING)
        owner[key] = value
        if before is _MISSING:
            self.callback(owner.pop, key, None)
        else:
            self.callback(owner.__setitem__, key, before)

    def provide(self, name: str, module: ModuleType) -> None:
        """`import name` gives that module."""
        self.set_item(sys.modules, name, module)

    def serve(self, package: str, contents: Callable[[str], Mapping[str, object] | None]) -> None:
        """Stand in for a package. `contents` gives the names in a module of it, or None."""

        def take_out() -> dict[str, ModuleType]:
            return {name: sys.modules.pop(name) for name in list(sys.modules) if hook.serves(name)}

        sys.meta_path.insert(0, hook := _StandIn(package, contents))
        self.callback(sys.modules.update, take_out())
        self.callback(take_out)
        self.callback(sys.meta_path.remove, hook)

    def when_imported(self, name: str, action: Callable[[Any], object]) -> None:
        """Give the module to `action`: now, or else just after the user first imports it."""
        if name in sys.modules:
            action(sys.modules[name])
            return
        sys.meta_path.insert(0, hook := _AfterImport(name, action))
        self.callback(sys.meta_path.remove, hook)


class _StandIn(MetaPathFinder, Loader):
    def __init__(
        self, package: str, contents: Callable[[str], Mapping[str, object] | None]
    ) -> None:
        self._package, self._contents = package, contents

    def serves(self, name: str) -> bool:
        return f"{name}.".startswith(f"{self._package}.")

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self.serves(name):
            return None
        if self._contents(name) is None:
            raise ImportError(not_emulated(name), name=name)
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        def missing(name: str) -> ModuleType:
            if self._contents(path := f"{module.__name__}.{name}") is None:
                raise AttributeError(not_emulated(path))
            return importlib.import_module(path)

        vars(module).update(self._contents(module.__name__) or {}, __getattr__=missing)


class Partial:
    """It has only some of the attributes of the class that it stands in for."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(not_emulated(f"{type(self).__name__}.{name}"))


def has_nvidia_gpu() -> bool:
    return backends.describe("cuda").available


def not_emulated(name: str) -> str:
    return f"{name} is not emulated by kaio_nb. It needs an NVIDIA GPU and the real library"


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

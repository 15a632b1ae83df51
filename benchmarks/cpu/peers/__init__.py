"""Other tools that run the same kernels. Each is a module with `create(one_core) -> Peer`."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from benchmarks.cases import Array, Case


class Missing(Exception):
    """The peer cannot run here."""


@dataclass(frozen=True)
class Runnable:
    """`run` returns when the kernel has finished. `result` gives its `out`."""

    run: Callable[[], object]
    result: Callable[[], Array]


class Peer(Protocol):
    @property
    def name(self) -> str: ...

    def build(self, case: Case) -> Runnable | None:
        """Compile afresh, on copies of the arguments. None if it does not have this kernel."""


def installed(one_core: bool) -> Iterator[Peer]:
    for module in pkgutil.iter_modules(__path__):
        try:
            yield importlib.import_module(f"{__name__}.{module.name}").create(one_core)
        except (ImportError, Missing) as error:
            print(f"{module.name} is not measured: {error}")

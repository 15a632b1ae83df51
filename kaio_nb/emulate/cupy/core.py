"""`cuda.core`'s way to compile and launch CUDA C."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from kaio_nb.emulate.cupy import streams
from kaio_nb.emulate.cupy.raw import Function, RawModule
from kaio_nb.emulate.patches import not_emulated


class Device(streams.Device):
    def __init__(self, device_id: int | None = None) -> None:
        super().__init__(device_id)
        self.compute_capability: Any = self._capability


class Program:
    def __init__(self, code: str, code_type: str, options: object = None) -> None:
        if code_type.lower() != "c++":
            raise NotImplementedError(not_emulated(f"a Program of {code_type}"))
        macros = getattr(options, "define_macro", None) or []
        pairs = macros if isinstance(macros, list) else [macros]
        self._code = code
        self._options = [f"-D{m if isinstance(m, str) else '='.join(m)}" for m in pairs]

    def compile(
        self, target_type: str, name_expressions: Iterable[str] = (), logs: object = None
    ) -> RawModule:
        module = RawModule(
            code=self._code, options=self._options, name_expressions=name_expressions
        )
        module.compile()
        return module


@dataclass
class LaunchConfig:
    grid: Any
    block: Any
    shmem_size: int | None = None
    cooperative_launch: bool = False


def launch(stream: streams.Stream, config: LaunchConfig, kernel: Function, *args: object) -> None:
    kernel(config.grid, config.block, args, config.shmem_size or 0)


_NAMES = {
    **{
        f.__name__: f
        for f in (Device, LaunchConfig, Program, launch, streams.Event, streams.Stream)
    },
    **dict.fromkeys(("EventOptions", "ProgramOptions", "StreamOptions"), SimpleNamespace),
}
MODULES = {"cuda.core": _NAMES, "cuda.core.experimental": _NAMES}

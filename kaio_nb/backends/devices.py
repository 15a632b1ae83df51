"""Chooses a backend, and raises the faults of the launches that it has queued."""

from __future__ import annotations

import glob
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial

from kaio_nb import backends
from kaio_nb.backends import messages
from kaio_nb.backends.protocol import Backend
from kaio_nb.support import context
from kaio_nb.support.errors import BackendUnavailable

# Through which Linux reaches a GPU: most drivers, NVIDIA's, WSL's, and those of Arm boards.
_GPU_FILES = ("/dev/dri", "/dev/nv[ih]*", "/dev/dxg", "/dev/mali*", "/dev/kgsl*", "/dev/galcore")
# How backends say that no GPU of their kind is in sight, which on most machines is no news.
_ABSENT = re.compile(r"^(there is )?no |finds no |does not exist|is not installed|stub")


def requested(name: str | None) -> str:
    return name or context.current().backend or os.environ.get("KAIO_BACKEND") or "auto"


def _environment_reader() -> Callable[[], object]:
    """`os.environ.get` raises and catches an exception for a missing name, a tenth of a launch."""
    if isinstance(data := getattr(os.environ, "_data", None), dict):
        return partial(data.get, os.environ.encodekey("KAIO_BACKEND"))
    return partial(os.environ.get, "KAIO_BACKEND")


environment_backend = _environment_reader()


def candidates(name: str | None) -> Iterator[Backend]:
    """The backend that was asked for, or those that `auto` tries, best first."""
    name = requested(name)
    if name != "auto":
        yield backends.get(name)
        return
    for gpu in backends.GPUS:
        if gpu == "wgpu" and not _may_have_a_gpu():
            continue
        try:
            backend = backends.get(gpu, retry=False)
        except BackendUnavailable as error:
            if not _ABSENT.search(error.message):
                passed_over(gpu, "; ".join(filter(None, (error.message, error.hint))))
            continue
        if backend.is_gpu:
            yield backend
    yield backends.get("cpu")


def is_absent(name: str) -> bool:
    """Whether it surely cannot run here, as far as is known without starting an unused driver."""
    if name in ("wgpu", "vulkan", "metal"):
        is_foreign = name == "metal" and sys.platform != "darwin"
        return is_foreign or importlib.util.find_spec("wgpu") is None
    is_asked_anyway = requested(None) == "auto" or not _may_have_a_gpu()
    return name in backends.GPUS and is_asked_anyway and not backends.describe(name).available


@cache
def passed_over(name: str, reason: str) -> None:
    """Say, once, why `auto` does not use a GPU that is there."""
    note = f"kaio_nb is not using {name}: {reason}"
    if notebook := context.notebook():
        notebook.show_note(note)
    else:
        print(note, file=sys.stderr)


@cache
def _may_have_a_gpu() -> bool:
    """Far quicker than starting wgpu, which would double the time of a first cell with no GPU."""
    return sys.platform != "linux" or any(map(glob.glob, _GPU_FILES))


def wait_for(backend: Backend, *, late: bool = True) -> None:
    """Wait for queued launches. A `late` fault says which kernel it belongs to."""
    with backend.lock:
        outcome = backend.wait()
    if outcome is not None and outcome.fault is not None:
        error = messages.fault_error(outcome.fault, outcome.launch)
        if late:
            grid, block = outcome.launch.grid, outcome.launch.block
            error.detail += f"\nin an earlier launch: {outcome.function.name}[{grid}, {block}]"
        raise error


def synchronize() -> None:
    """Wait for every launch to finish, and raise the KernelFault of any that faulted."""
    for backend in backends.started():
        wait_for(backend)

"""Runs NVIDIA's compiler driver nvcc, which needs the system's C++ compiler but no GPU."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from kaio_nb.support.errors import BackendUnavailable

RELEASE = 13
_INSTALL = (
    "install it with: pip install cuda-pathfinder nvidia-cuda-nvcc nvidia-cuda-runtime "
    "nvidia-cuda-cccl nvidia-nvtx"
)
_INSTALL_GCC = (
    "install it with `sudo apt install g++` on Debian or Ubuntu, or `sudo dnf install gcc-c++` on "
    "Fedora"
)


def require() -> None:
    """Raises BackendUnavailable, saying how to get what is missing."""
    if sys.platform != "linux":
        raise BackendUnavailable(
            "whole CUDA programs run only on Linux",
            hint="on Windows, use WSL; elsewhere, a Linux container",
        )
    if not all(map(shutil.which, ("gcc", "g++", "addr2line"))):
        raise BackendUnavailable("a whole program needs the C++ compiler g++", hint=_INSTALL_GCC)
    path()


@cache
def path() -> str:
    found = None
    with contextlib.suppress(ImportError):
        from cuda.pathfinder import find_nvidia_binary_utility

        found = find_nvidia_binary_utility("nvcc")
    if found is None:
        raise BackendUnavailable("a whole program needs NVIDIA's compiler nvcc", hint=_INSTALL)
    version = subprocess.run([found, "--version"], capture_output=True, text=True).stdout
    if not re.search(rf"release {RELEASE}\.", version):
        message = f"a whole program needs nvcc {RELEASE}, and {found} is another release"
        raise BackendUnavailable(message, hint=_INSTALL)
    return str(found)


def stamp() -> list[tuple[str, int]]:
    """It changes when a compiler does."""
    return [(tool, os.stat(tool).st_mtime_ns) for tool in (path(), str(shutil.which("g++")))]


def runtime_library() -> str:
    """The file of the cudart that goes with nvcc."""
    folders = header_folders("cudart")
    found = (f for d in folders for f in Path(d).parent.glob(f"lib*/libcudart.so.{RELEASE}"))
    if (file := next(found, None)) is None:
        raise BackendUnavailable(f"a whole program needs CUDA {RELEASE}'s runtime", hint=_INSTALL)
    return str(file)


@cache
def header_folders(*names: str) -> list[str]:
    """Of those among NVIDIA's libraries that are installed. Looking for another takes a while."""
    from cuda.pathfinder import find_nvidia_header_directory

    return [*dict.fromkeys(filter(None, map(find_nvidia_header_directory, names)))]


def library(name: str) -> str | None:
    """The file of one of NVIDIA's shared libraries."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    with contextlib.suppress(RuntimeError):
        return str(load_nvidia_dynamic_lib(name).abs_path)
    return None


class Job:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process, self._log = process, log

    def errors(self) -> str:
        """Wait for it. Gives all that it wrote if it failed, and else nothing."""
        status = self._process.wait()
        return (self.log() or f"nvcc ended with status {status}") if status else ""

    def log(self) -> str:
        return self._log.read_text(errors="replace")


@contextlib.contextmanager
def running(arguments: Sequence[str | Path], scratch: Path) -> Iterator[Job]:
    """nvcc and the tools that it starts end with the block, and keep their files in `scratch`."""
    log = scratch / f"{os.urandom(4).hex()}.log"
    with log.open("wb") as file:
        process = subprocess.Popen(
            [path(), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env={**os.environ, "TMPDIR": str(scratch), "LC_ALL": "C"},
            start_new_session=True,
        )
    try:
        yield Job(process, log)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

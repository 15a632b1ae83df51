"""Calls NVRTC, which needs no GPU and no driver."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from kaio_nb.support.disk_cache import remember
from kaio_nb.support.errors import BackendUnavailable

INSTALL = (
    "install it with: pip install cuda-pathfinder nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12 "
    "nvidia-cuda-nvcc-cu12 nvidia-cuda-cccl-cu12"
)
MAIN = "kaio_main.cu"

# Without -default-device, NVRTC refuses a constexpr function that has no __device__.
# Warnings 177 and 550 are of unused names, which skipping the host code would make more of.
_OPTIONS = ("-std=c++20", "-default-device", "--diag-suppress=177,550")
_LINUX_OPTIONS = ("--device-int128",) if sys.platform == "linux" else ()
_HEADING = r"(?:(.+)\((\d+)\)|[^:]*): (?:catastrophic )?{}(?: #[\w-]+)?: (.*)"
_STRING_OR_NAME = re.compile(r"""'(?:\\.|[^'\\\n])'|"(?:\\.|[^"\\\n])*"|(\w+)""")
_INSTANTIATED = re.compile(r"at line (\d+) of (\S+)")


@dataclass(frozen=True)
class Diagnostic:
    """`places` are (file, line): the error's own, then those of the templates that led there."""

    message: str
    places: tuple[tuple[str, int], ...]
    column: int | None
    detail: str


class Rejected(Exception):
    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(diagnostics[0].message)
        self.diagnostics = diagnostics


@dataclass(frozen=True)
class Output:
    """`code` is PTX for a compute_ architecture, and machine code for an sm_ one."""

    code: bytes
    symbols: Mapping[str, str]
    log: str

    @property
    def warnings(self) -> list[Diagnostic]:
        return _diagnostics(self.log, "warning")


def compile_program(
    main: str,
    headers: Mapping[str, str],
    expressions: Sequence[str],
    arch: str,
    debug: bool = False,
) -> Output:
    """`expressions` name the kernels whose symbols are wanted. `debug` code is not optimised."""
    options = (f"-arch={arch}", "-G" if debug else "-lineinfo")

    def make() -> bytes:
        output = _compile(main, headers, expressions, options)
        return json.dumps([output.symbols, output.log]).encode() + b"\n" + output.code

    release = version()  # first, since it explains a missing install
    # Installing other headers replaces the files in a folder, which changes its time.
    folders = [(option, os.stat(option[2:]).st_mtime_ns) for option in _include_options()]
    inputs = (main, headers, expressions, options, release, folders)
    texts, _, code = remember("nvrtc", inputs, make).partition(b"\n")
    return Output(code, *json.loads(texts))


def _compile(
    main: str, headers: Mapping[str, str], expressions: Sequence[str], chosen: Sequence[str]
) -> Output:
    nvrtc = _library()
    texts, names = ([_encoded(text) for text in part] for part in (headers.values(), headers))
    _, program = nvrtc.nvrtcCreateProgram(_encoded(main), MAIN.encode(), len(names), texts, names)

    def fetch(size_of: Callable[..., Any], copy: Callable[..., Any]) -> bytes:
        buffer = bytearray(size_of(program)[1])
        copy(program, buffer)
        return bytes(buffer)

    try:
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, _encoded(expression))
        options = [o.encode() for o in (*_OPTIONS, *_LINUX_OPTIONS, *chosen, *_include_options())]
        (result,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        logged = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        log = logged.rstrip(b"\0").decode(errors="replace")
        if result:
            whole = Diagnostic(log.strip() or result.name, (), None, "")
            raise Rejected(_diagnostics(log, "error") or [whole])
        if chosen[0].startswith("-arch=sm_"):
            code = fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        else:
            code = fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).rstrip(b"\0")
        lowered = (nvrtc.nvrtcGetLoweredName(program, _encoded(e))[1] for e in expressions)
        symbols = {e: name.decode() for e, name in zip(expressions, lowered, strict=True)}
        return Output(code, symbols, log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _escaped(name: str) -> str:
    """NVRTC takes only ASCII names, so this spells out the other letters."""
    return "".join(c if c.isascii() else f"_U{ord(c):05X}_" for c in name)


def unescaped(text: str) -> str:
    return re.sub(r"_U([0-9A-F]{5})_", lambda found: chr(int(found[1], 16)), text)


def _encoded(text: str) -> bytes:
    if not text.isascii():
        text = _STRING_OR_NAME.sub(lambda found: _escaped(found[1]) if found[1] else found[0], text)
    return text.encode(errors="replace")


def version() -> str:
    return ".".join(map(str, _library().nvrtcVersion()[1:]))


@cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, OSError, RuntimeError):
        raise BackendUnavailable(
            "CUDA C needs NVIDIA's compiler library NVRTC, which is not installed",
            hint=f"on Linux and Windows, {INSTALL}",
        ) from None
    return nvrtc


@cache
def _include_options() -> tuple[str, ...]:
    """CUDA 12's wheels each have a folder. CUDA 13's headers, which nvcc brings, would win."""
    from cuda.pathfinder import find_nvidia_header_directory, load_nvidia_dynamic_lib

    wheels = Path(load_nvidia_dynamic_lib("nvrtc").abs_path or "/").parent.parent.parent
    folders = {
        "cudart": "cuda_runtime",
        "cccl": "cuda_cccl",
        "nvcc": "cuda_nvcc",
        "curand": "curand",
    }
    beside = {name: wheels / folder / "include" for name, folder in folders.items()}
    found = (p if p.is_dir() else find_nvidia_header_directory(name) for name, p in beside.items())
    return tuple(dict.fromkeys(f"-I{directory}" for directory in found if directory))


def _diagnostics(log: str, severity: str) -> list[Diagnostic]:
    """Each is a heading, perhaps more lines of it, and the source line with a caret."""
    diagnostics = []
    for paragraph in re.split(r"\n\s*\n", log):
        heading, *rest = paragraph.strip("\n").split("\n")
        if found := re.fullmatch(_HEADING.format(severity), heading):
            caret = next((at for at, line in enumerate(rest) if line.strip() == "^"), None)
            column = None if caret is None else rest[caret].index("^") - 2
            notes = rest if caret is None else rest[: max(caret - 1, 0)]
            places = [(found[1], int(found[2]))] if found[1] else []
            places += [(file, int(line)) for line, file in _INSTANTIATED.findall(paragraph)]
            detail = "\n".join(line.strip() for line in notes)
            diagnostics.append(Diagnostic(unescaped(found[3]), tuple(places), column, detail))
    return diagnostics

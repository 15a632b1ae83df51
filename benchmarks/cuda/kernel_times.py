"""Kernel times beside CUDA C. Both run on the same memory, in turns, timed by the GPU's clock."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import nvrtc

import kaio_nb
from benchmarks import kernels
from benchmarks.cases import Case, cases
from kaio_nb import ir
from kaio_nb.backends.cuda.backend import CudaBackend
from kaio_nb.backends.protocol import Launch, Program
from kaio_nb.runtime.call import plan
from kaio_nb.source import Source

_SIDE = 4096
_ROUNDS, _REPEATS = 3, 11
CUDA_C = Path(__file__).with_name("kernels.cu").read_text("utf-8")


def report(backend: CudaBackend) -> None:
    ptx, ratios = _compile(backend.sm), []
    print(f"{'kernel':<12}{'CUDA C us':>12}{'checked':>10}{'unchecked':>11}   (time / CUDA C's)")
    for case in cases(_SIDE):
        peer, checked, unchecked = _measure(backend, ptx, case)
        ratios.append((checked / peer, unchecked / peer))
        print(f"{case.name:<12}{1e6 * peer:>12.1f}{checked / peer:>10.3f}{unchecked / peer:>11.3f}")
    checked, unchecked = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"{'geometric mean':<24}{checked:>10.3f}{unchecked:>11.3f}")


def _compile(sm: int) -> Source:
    _, program = nvrtc.nvrtcCreateProgram(CUDA_C.encode(), b"kernels.cu", 0, [], [])
    if nvrtc.nvrtcCompileProgram(program, 1, [f"--gpu-architecture=compute_{sm}".encode()])[0]:
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        raise RuntimeError(log.decode())
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    return Source(ptx.rstrip(b"\0").decode())


def _measure(backend: CudaBackend, ptx: Source, case: Case) -> list[float]:
    arguments = {
        name: kaio_nb.to_device(value, backend.name) if isinstance(value, np.ndarray) else value
        for name, value in case.arguments.items()
    }
    runs: dict[str, tuple[Program, Launch]] = {}
    for who in ("checked", "unchecked"):
        kernel = getattr(kernels, case.name)
        call = plan(kernel, arguments, case.grid, case.block, backend.name, 0, who == "checked")
        values = call.binding.values(call.binding.placement.send())
        runs[who] = call.load().program, Launch(call.grid, call.block, 0, values)

    given = [*arguments.values(), *case.sizes]
    function = ir.Function(case.name, tuple(map(_parameter, given)), (), ptx)
    launch = Launch(call.grid, call.block, 0, [getattr(v, "_pointer", v) for v in given])
    runs = {"CUDA C": (backend.load_ptx(ptx, case.name, function), launch), **runs}

    for who, (program, launch) in runs.items():
        arguments["out"][...] = case.arguments["out"]
        program.launch(launch)
        case.verify(arguments["out"].numpy(), who)
    rounds = [[backend.time(*run, _REPEATS) for run in runs.values()] for _ in range(_ROUNDS)]
    return [float(seconds) for seconds in np.median(rounds, axis=(0, 2))]


def _parameter(value: Any) -> ir.Param:
    if isinstance(value, (int, float)):
        return ir.ScalarParam("", ir.Temp(ir.I32 if isinstance(value, int) else ir.F32))
    return ir.ArrayParam("", ir.Buffer("", "global", ir.U8), (), ())

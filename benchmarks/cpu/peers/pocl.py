"""PoCL, through pyopencl. The loader finds it in the usual way, or through OCL_ICD_VENDORS."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Array, Case
from benchmarks.cpu.peers import Missing, Runnable

_SOURCE = Path(__file__).with_suffix(".cl").read_text("utf-8")


def create(one_core: bool) -> Pocl:
    os.environ.update(POCL_KERNEL_CACHE="0", PYOPENCL_NO_CACHE="1")
    if one_core:
        os.environ["POCL_CPU_MAX_CU_COUNT"] = "1"
    return Pocl()


class Pocl:
    def __init__(self) -> None:
        import pyopencl

        self.cl: Any = pyopencl
        try:
            platforms = [p for p in self.cl.get_platforms() if "Portable Computing" in p.name]
        except self.cl.Error as error:
            raise Missing(f"OpenCL has no platform: {error}") from error
        if not platforms:
            raise Missing("it is not among OpenCL's platforms; set OCL_ICD_VENDORS")
        device = platforms[0].get_devices(self.cl.device_type.CPU)[0]
        self.name = f"PoCL {device.driver_version}"
        self.context = self.cl.Context([device])
        self.queue = self.cl.CommandQueue(self.context)

    def build(self, case: Case) -> Runnable | None:
        cl = self.cl
        prelude, *definitions = _SOURCE.split("\nkernel ")
        own = [text for text in definitions if text.startswith(f"void {case.name}(")]
        if not own:
            return None
        program = cl.Program(self.context, f"{prelude}\nkernel {own[0]}").build(["-w"])
        kernel = cl.Kernel(program, case.name)
        arguments = {name: self._argument(value) for name, value in case.arguments.items()}
        kernel.set_args(*arguments.values(), *map(np.uint64, case.sizes))
        threads = [blocks * size for blocks, size in zip(case.grid, case.block, strict=True)]

        def result() -> Array:
            out = np.empty_like(case.arguments["out"])
            cl.enqueue_copy(self.queue, out, arguments["out"])
            return np.asarray(out)

        return Runnable(
            lambda: cl.enqueue_nd_range_kernel(self.queue, kernel, threads, case.block).wait(),
            result,
        )

    def _argument(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self.cl.Buffer(self.context, self.cl.mem_flags.COPY_HOST_PTR, hostbuf=value)
        return np.int32(value) if isinstance(value, int) else np.float32(value)

"""The `cpu` backend: native code, with a block's threads in SIMD lanes and blocks on all cores."""

from __future__ import annotations

from kaio_nb import ir
from kaio_nb.backends.cpu.program import CpuProgram
from kaio_nb.backends.cpu.workers import Pool
from kaio_nb.backends.host import HostBackend
from kaio_nb.codegen.llvm import TARGET, machine
from kaio_nb.support.errors import BackendUnavailable


class CpuBackend(HostBackend):
    name = "cpu"
    target = TARGET

    def __init__(self, processor: str | None = None) -> None:
        super().__init__()
        self.machine = machine.named(processor)
        if not machine.host().runs(self.machine):
            raise BackendUnavailable(
                f"this computer cannot run code for {self.machine.cpu} on {self.machine.triple}",
                hint="unset KAIO_CPU",
            )
        self.pool = Pool()
        self.device = (
            f"{self.machine.cpu}, {self.pool.size} {'core' if self.pool.size == 1 else 'cores'}"
        )

    def load(self, function: ir.Function) -> CpuProgram:
        return CpuProgram(function, self.machine, self.pool)


def create(index: int = 0) -> CpuBackend:
    if index:
        raise BackendUnavailable(f"there is no cpu:{index}", hint="cpu uses all the cores")
    return CpuBackend()

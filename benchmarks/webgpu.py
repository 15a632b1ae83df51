"""The same kernels on the wgpu and cuda backends of one GPU, timed by its clock, with checks on."""

from __future__ import annotations

import statistics

import numpy as np

import kaio_nb
from benchmarks import kernels
from benchmarks.cases import Case, cases
from kaio_nb import backends
from kaio_nb.backends.protocol import Launch
from kaio_nb.runtime.call import plan

_SIDE, _REPEATS = 4096, 21


def main() -> None:
    found = [backends.describe(name) for name in ("cuda", "wgpu")]
    if missing := [info for info in found if not info.available]:
        print(f"wgpu is not timed beside cuda: {missing[0].reason}")
        return
    print(f"wgpu: {found[1].device}\n{'kernel':<12}{'cuda us':>10}{'wgpu us':>10}{'ratio':>8}")
    ratios = []
    for case in cases(_SIDE):
        cuda, wgpu = (_seconds(case, info.name) for info in found)
        print(f"{case.name:<12}{1e6 * cuda:>10.1f}{1e6 * wgpu:>10.1f}{wgpu / cuda:>8.2f}")
        ratios.append(wgpu / cuda)
    print(f"{'geometric mean':<32}{statistics.geometric_mean(ratios):>8.2f}")


def _seconds(case: Case, backend: str) -> float:
    arguments = {
        name: kaio_nb.to_device(value, backend) if isinstance(value, np.ndarray) else value
        for name, value in case.arguments.items()
    }
    call = plan(getattr(kernels, case.name), arguments, case.grid, case.block, backend)
    call.run()
    case.verify(arguments["out"].numpy(), backend)
    launch = Launch(call.grid, call.block, 0, call.binding.values(call.binding.placement.send()))
    return statistics.median(call.backend.time(call.load().program, launch, _REPEATS))

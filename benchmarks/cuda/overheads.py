"""What surrounds a kernel, beside cupy: a launch, copies, and the wait after an edit."""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Callable

import cupy
import numpy as np

import kaio_nb
from benchmarks import kernels
from benchmarks.cuda.kernel_times import CUDA_C

_OURS = "def k(x: f32[:], out: f32[:]):\n    out[global_idx.x] = x[global_idx.x] * {}\n"
_THEIRS = """extern "C" __global__ void k(const float* x, float* out) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = x[i] * {}f;
}}"""


def report() -> None:
    x, out = (kaio_nb.to_device(np.ones(256, np.float32), "cuda") for _ in range(2))
    theirs = cupy.asarray(x), cupy.asarray(out)
    saxpy, scalars = cupy.RawKernel(CUDA_C, "saxpy"), (np.float32(2), np.int32(256))
    big = np.ones(16 << 20, np.float32)

    def edited(source: str) -> str:
        """A new constant each time, so that no cache helps."""
        return source.format(1 + random.random())

    print(f"{'':<28}{'kaio_nb':>10}{'cupy':>10}")
    _row(
        "launch, us",
        2000,
        1e6,
        lambda: kernels.saxpy[1, 256](x, out, 2.0),
        lambda: saxpy((1,), (256,), (*theirs, *scalars)),
    )
    _row(
        "64 MB there and back, ms",
        1,
        1e3,
        lambda: kaio_nb.to_device(big, "cuda").numpy(),
        lambda: cupy.asarray(big).get(),
    )
    _row(
        "edit to result, ms",
        1,
        1e3,
        lambda: kaio_nb.compile(edited(_OURS))[1, 256](x, out),
        lambda: cupy.RawKernel(edited(_THEIRS), "k")((1,), (256,), theirs),
    )


def _row(title: str, calls: int, scale: float, *works: Callable[[], object]) -> None:
    medians = [statistics.median(_seconds(work, calls) for _ in range(7)) for work in works]
    print(f"{title:<28}" + "".join(f"{scale * seconds:>10.1f}" for seconds in medians))


def _seconds(work: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    kaio_nb.synchronize()  # cupy's work is on the same stream
    return (time.perf_counter() - start) / calls

"""The memory that a direct launch on numpy arrays adds: python -m benchmarks.cpu.memory

It reads the peak of the process's resident memory, so it needs a process of its own.
"""

import resource
import sys

import numpy as np

from benchmarks import kernels

_SIDE = 8192


def _peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def _launches(a: np.ndarray, out: np.ndarray) -> None:
    side = len(a)
    x, y, tiles = a.ravel(), out.ravel(), (side // 32, side // 32)
    kernels.saxpy.launch(x, y, 2.0, backend="cpu")
    kernels.saxpy.launch(x[::-2], y[::2], 2.0, backend="cpu")
    kernels.transpose.launch(a.T, out, grid=tiles, block=(32, 8), backend="cpu")
    kernels.softmax.launch(a, out, grid=side, block=256, backend="cpu")


def main() -> None:
    _launches(*np.ones((2, 64, 64), np.float32))  # loads the compiler, which happens only once
    idle = _peak_bytes()
    arrays = np.ones((2, _SIDE, _SIDE), np.float32)
    before = _peak_bytes()
    if before == idle:
        sys.exit("an earlier peak of memory would hide that of the launches")
    _launches(*arrays)
    added = _peak_bytes() - before
    print(
        f"direct launches on {arrays.nbytes / 2**20:.0f} MiB of arrays add "
        f"{added / 2**20:.1f} MiB ({added / arrays.nbytes:.2%})"
    )


if __name__ == "__main__":
    main()

"""Arithmetic on device arrays beside CuPy's on a GPU, and numpy's: `python -m benchmarks.arrays`.

Each side evaluates the same Python expression on 2**24 elements that are already on its device, and
allocates its own result. The two take turns.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import kaio_nb
from benchmarks.cuda.peers import installed

_ROUNDS, _SIDE = 7, 4096
_CASES: dict[str, tuple[str, Callable[[Any, Any], object]]] = {
    "x + y": ("float32", lambda x, y: x + y),
    "x * 2.5": ("float32", lambda x, y: x * 2.5),
    "x += y": ("float32", lambda x, y: x.__iadd__(y)),
    "np.exp(y)": ("float32", lambda x, y: np.exp(y)),
    "np.sin(y)": ("float32", lambda x, y: np.sin(y)),
    "x > y": ("float32", lambda x, y: x > y),
    "x - y[0]": ("float32", lambda x, y: x - y[0]),
    "x.T * y": ("float32", lambda x, y: x.T * y),
    "x / y": ("float64", lambda x, y: x / y),
    "np.sqrt(y)": ("float64", lambda x, y: np.sqrt(y)),
    "x * y": ("float16", lambda x, y: x * y),
    "x & y": ("int32", lambda x, y: x & y),
    "x + 1": ("uint8", lambda x, y: x + 1),
}


def _seconds(call: Callable[..., object], arrays: Any, wait: Callable[[], object], n: int) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(n):
        call(*arrays)
    wait()
    return (time.perf_counter() - start) / n


def compare(backend: str, peer: Any, wait: Callable[[], object], calls: int) -> None:
    print(f"{kaio_nb.backends.describe(backend).device}, {peer.__name__} {peer.__version__}")
    print(f"{'':<24}{'ours us':>10}{'peer us':>10}{'time':>8}")
    for name, (dtype, call) in _CASES.items():
        hosts = np.random.default_rng(0).uniform(1, 9, (2, _SIDE, _SIDE)).astype(dtype)
        ours = [kaio_nb.to_device(host, backend) for host in hosts], kaio_nb.synchronize
        theirs = [peer.array(host) for host in hosts], wait
        rounds = [[_seconds(call, *side, calls) for side in (ours, theirs)] for _ in range(_ROUNDS)]
        own, other = (1e6 * statistics.median(times) for times in np.transpose(rounds))
        print(f"{f'{name}, {dtype}':<24}{own:>10.1f}{other:>10.1f}{own / other:>8.2f}", flush=True)


def main() -> None:
    compare("cpu", np, lambda: None, 2)
    if kaio_nb.backends.describe("cuda").available and (cupy := installed("cupy")):
        compare("cuda", cupy, cupy.cuda.runtime.deviceSynchronize, 50)


if __name__ == "__main__":
    main()

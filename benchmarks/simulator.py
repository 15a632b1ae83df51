"""The `sim` backend beside numba's CUDA simulator, in threads per second of CPU time.

    python -m benchmarks.simulator

Both run the same source. It has a process of its own, because numba chooses its simulator when it
is first imported. numba gets fewer blocks, as its cost for each is the same however many there are.
"""

from __future__ import annotations

import functools
import importlib.util
import math
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import kaio_nb
from benchmarks.cases import Case
from kaio_nb.checker import DEFAULT_BUDGET
from kaio_nb.runtime.call import plan

SOURCE = """
@cuda.jit
def saxpy(x, out, a):
    i = cuda.grid(1)
    if i < len(x):
        out[i] += a * x[i]

@cuda.jit
def histogram(x, out):
    cuda.atomic.add(out, x[cuda.grid(1)], 1)

@cuda.jit
def reduction(x, out):
    s = cuda.shared.array(256, float32)
    t = cuda.threadIdx.x
    s[t] = x[cuda.grid(1)]
    k = 128
    while k > 0:
        cuda.syncthreads()
        if t < k:
            s[t] += s[t + k]
        k //= 2
    if t == 0:
        out[cuda.blockIdx.x] = s[0]

@cuda.jit
def matmul(a, b, out):
    left = cuda.shared.array((16, 16), float32)
    right = cuda.shared.array((16, 16), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    col, row = cuda.grid(2)
    total = float32(0)
    for start in range(0, a.shape[1], 16):
        left[ty, tx] = a[row, start + tx]
        right[ty, tx] = b[start + ty, col]
        cuda.syncthreads()
        for k in range(16):
            total += left[ty, k] * right[k, tx]
        cuda.syncthreads()
    out[row, col] = total
"""
OUR_BLOCKS, PEER_BLOCKS = 1024, 4


def cases(blocks: int) -> Iterator[Case]:
    rng, line = np.random.default_rng(0), ((), (blocks,), (256,))
    x, ints = rng.random(256 * blocks, np.float32), rng.integers(0, 256, 256 * blocks, np.int32)
    yield Case("saxpy", {"x": x, "out": x, "a": np.float32(2)}, *line, 3 * x)
    counts = np.bincount(ints, minlength=256)
    yield Case("histogram", {"x": ints, "out": np.zeros(256, np.int32)}, *line, counts)
    sums = x.reshape(blocks, -1).sum(1)
    yield Case("reduction", {"x": x, "out": np.zeros_like(sums)}, *line, sums)
    tiles = math.isqrt(blocks)
    a, b = rng.random((16 * tiles, 32), np.float32), rng.random((32, 16 * tiles), np.float32)
    factors = {"a": a, "b": b, "out": np.zeros_like(a @ b)}
    yield Case("matmul", factors, (), (tiles, tiles), (16, 16), a @ b)


def threads_per_second(launch: Callable[..., object], case: Case, who: str) -> float:
    seconds = []
    for _ in range(3):
        arguments = case.arguments | {"out": case.arguments["out"].copy()}
        start = time.process_time()
        launch(*arguments.values())
        seconds.append(time.process_time() - start)
        case.verify(arguments["out"], who)
    return math.prod(case.grid + case.block) / statistics.median(seconds)


def check_seconds(kernel: kaio_nb.Kernel, case: Case) -> float:
    """What a cell's unasked check of this launch costs."""
    call = plan(kernel, case.arguments, case.grid, case.block, "sim", 0)
    start = time.process_time()
    call.check(DEFAULT_BUDGET)
    return time.process_time() - start


def numba_kernels() -> dict[str, Any]:
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    from numba import cuda

    scope = {"cuda": cuda, "float32": np.float32}
    exec(SOURCE, scope)
    return scope


def main() -> None:
    if importlib.util.find_spec("numba") is None:
        raise SystemExit("this benchmark needs its peer: pip install numba")
    peers = numba_kernels()
    print(f"{'threads/s':12}{'sim':>14}{'numba':>10}{'ratio':>10}{'default check':>16}")
    for case, small in zip(cases(OUR_BLOCKS), cases(PEER_BLOCKS), strict=True):
        kernel = kaio_nb.compile(SOURCE, entry=case.name)
        launch = functools.partial(kernel.launch, grid=case.grid, block=case.block, backend="sim")
        ours = threads_per_second(launch, case, "sim")
        theirs = threads_per_second(peers[case.name][small.grid, small.block], small, "numba")
        check = statistics.median(check_seconds(kernel, case) for _ in range(3))
        speeds = f"{ours:14,.0f}{theirs:10,.0f}{ours / theirs:9,.0f}x"
        print(f"{case.name:12}{speeds}{1e3 * check:13.0f} ms")


if __name__ == "__main__":
    main()

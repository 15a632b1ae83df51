"""The debugger on the last block of a million-thread launch: `python -m benchmarks.debugger`.

Times are in ms of CPU time, and include drawing the page. The peer is the checker's own run.
"""

from __future__ import annotations

import resource
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from kaio_nb.widgets.debugger.controls import DebuggerPage

import kaio_nb
from kaio_nb.checker import DEFAULT_BUDGET
from kaio_nb.runtime.call import Call, plan
from kaio_nb.runtime.debugging import debugger

_SIDE, _STEPS = 1024, 200
_KERNELS = {
    "reduction, Python": """
def k(a, b, c):
    part, t = shared(1024, f32), thread_idx.y * 32 + thread_idx.x
    part[t] = a[global_idx.y, global_idx.x]
    s = 512
    while s > 0:
        sync_threads()
        if t < s:
            part[t] += part[t + s]
        s //= 2
    if t == 0:
        c[block_idx.y, block_idx.x] = part[0]""",
    "tiled matmul, CUDA C": """
__global__ void k(const float *a, const float *b, float *c) {
    __shared__ float left[32][32], right[32][32];
    int x = threadIdx.x, y = threadIdx.y, n = gridDim.x * 32;
    int row = blockIdx.y * 32 + y, column = blockIdx.x * 32 + x;
    float sum = 0;
    for (int start = 0; start < n; start += 32) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int i = 0; i < 32; i++)
            sum += left[y][i] * right[i][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}""",
}


def _ms(action: Callable[[], object]) -> float:
    start = time.thread_time()
    action()
    return 1e3 * (time.thread_time() - start)


def _open(call: Call, pages: list[Any]) -> None:
    last = debugger(call).in_block((31, 31))
    pages.append(DebuggerPage(last, (), None, lambda job: job(), ()))


def main() -> None:
    print(
        f"{'':24}{'check':>8}{'open':>8}{'step':>8}{'back':>8}{'end':>8}{'MB':>6}   (the slowest)"
    )
    for name, source in _KERNELS.items():
        arrays = {n: np.random.default_rng(0).random((_SIDE, _SIDE), np.float32) for n in "abc"}
        call, pages = plan(kaio_nb.compile(source), arrays, (32, 32), (32, 32), "cpu"), []
        check = _ms(partial(call.check, DEFAULT_BUDGET))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        times = [check, _ms(partial(_open, call, pages))]
        buttons = {b.description: b for b in pages[0]._made if hasattr(b, "click")}
        for label, count in (("Step ▶", _STEPS), ("◀ Back", _STEPS), ("End", 1)):
            times.append(max(_ms(buttons[label].click) for _ in range(count)))
        grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
        print(f"{name:24}{''.join(f'{ms:8.0f}' for ms in times)}{grown:6.0f}")


if __name__ == "__main__":
    main()

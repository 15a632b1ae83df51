"""How the cpu backend's kernels speed up with threads: python -m benchmarks.cpu.threads [KERNEL...]

A figure is the least time of a burst of launches, and then one thread's time over that.
"""

import os
import sys
import time
from collections.abc import Callable
from itertools import chain

from benchmarks.cases import Case, cases
from benchmarks.cpu import Ours, course, verified
from kaio_nb import backends
from kaio_nb.backends.cpu import CpuBackend
from kaio_nb.backends.cpu.workers import Pool

_SIDE = 2048
_BURST_SECONDS = 0.15


def _least(run: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < _BURST_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def _pool(threads: int) -> Pool:
    os.environ["KAIO_CPU_THREADS"] = str(threads)
    return Pool()


def _seconds(case: Case, cpu: CpuBackend, pool: Pool) -> float:
    cpu.pool = pool
    runnable = verified(Ours(), case)
    assert runnable
    return _least(runnable.run)


def main(names: list[str]) -> None:
    os.environ["KAIO_CPU_OPTIMISE"] = "1"
    cpu = backends.get("cpu")
    assert isinstance(cpu, CpuBackend)
    cores = cpu.pool.size
    pools = [_pool(n) for n in sorted({min(4**k, cores) for k in range(cores.bit_length() + 1)})]
    print(f"cpu: {cpu.device}\n{'ms with threads':<16}", *(f"{p.size:>15}" for p in pools))
    for case in chain(cases(_SIDE), course.cases(_SIDE)):
        if not names or case.name in names:
            times = [_seconds(case, cpu, pool) for pool in pools]
            print(f"{case.name:<16}", *(f"{1e3 * t:>9.2f}{times[0] / t:>5.1f}x" for t in times))


if __name__ == "__main__":
    main(sys.argv[1:])

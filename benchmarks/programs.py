"""The wait for a whole program, and for its launches: `python -m benchmarks.programs`."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import kaio_nb
from kaio_nb.toolchain import nvcc

_ROUNDS = 5
_HELLO = """#include <cstdio>
__global__ void hello() { printf("%d: thread %%d\\n", threadIdx.x); }
int main() { hello<<<1, 2>>>(); cudaDeviceSynchronize(); }
"""
_LAUNCHES = """#include <chrono>
#include <cstdio>
__global__ void add(float *x) { x[threadIdx.x] += 1; }
template <class F> void report(const char *name, F call) {
    for (int i = 0; i < 20; i++) call();
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < 2000; i++) call();
    cudaDeviceSynchronize();
    std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    printf("%-28s%8.0f us\\n", name, time.count() / 2000);
}
int main() {
    float *x;
    cudaMalloc(&x, 1024);
    cudaMemset(x, 0, 1024);
    report("a repeated launch", [&] { add<<<1, 256>>>(x); });
    report("cudaDeviceSynchronize", cudaDeviceSynchronize);
    cudaFree(x);
}
"""


def _run(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "main.cu")
        command = sys.executable, "-m", "kaio_nb", "run", "--backend", "cpu", str(path)
        ways = {
            "from Python": lambda: kaio_nb.run_program(path, backend="cpu"),
            "from a terminal": lambda: _run(*command),
            "nvcc -c alone": lambda: _run(nvcc.path(), "-c", "-o", f"{path}.o", str(path)),
        }
        print(f"{'hello world, in seconds':<28}{'edited':>8}{'again':>8}")
        for name, way in ways.items():
            rounds = []
            for _ in range(_ROUNDS):
                path.write_text(_HELLO % time.time_ns())
                rounds.append(timeit.repeat(way, number=1, repeat=2))
            edited, again = map(statistics.median, zip(*rounds, strict=True))
            print(f"{name:<28}{edited:>8.2f}{again:>8.2f}")
        path.write_text(_LAUNCHES)
        print(_run(*command), end="")


if __name__ == "__main__":
    main()

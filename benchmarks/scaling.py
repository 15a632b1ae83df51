"""Time and memory at a usual size and at ten times that size.

    python -m benchmarks.scaling

Time is the process's CPU time, the best of three. Memory is the peak that tracemalloc sees in a
further run: Python's and numpy's, and not LLVM's or NVRTC's.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np

import kaio_nb
from benchmarks.notebook import shell

# The start of a kernel, a statement that is repeated with a number in it, and the end.
_SOURCES = {
    "Python": (
        "def k(a: f32[:], n: i32):\n i = thread_idx.x\n v = a[i]\n",
        " if v > #: v = v * 0.5 + a[n + #]\n",
        " a[i] = v\n",
    ),
    "Rust": (
        "fn k(a: &mut [f32], n: u32) {\nlet i = thread_idx_x();\nlet mut v = a[i];\n",
        "if v > #.0 { v = v * 0.5 + a[n + #]; }\n",
        "a[i] = v;\n}\n",
    ),
    "CUDA C": (
        "__global__ void k(float* a, int n) {\nint i = threadIdx.x;\nfloat v = a[i];\n",
        "if (v > #) v = v * 0.5f + a[n + #];\n",
        "a[i] = v;\n}\n",
    ),
}
_SAXPY = """def saxpy(x: f32[:], y: f32[:]):
    i = global_idx.x
    if i < len(x):
        y[i] += 2 * x[i]
"""
_edits = itertools.count()

Work = Callable[[], object]


def _source(language: str, lines: int) -> str:
    """Each is new, so that no cache knows it."""
    start, line, end = _SOURCES[language]
    first = next(_edits)
    return start + "".join(line.replace("#", str(first + j)) for j in range(lines)) + end


def to_ptx(language: str, lines: int) -> Work:
    return lambda: kaio_nb.compile(_source(language, lines)).emit("ptx")


def read_ptx(lines: int) -> Work:
    text = kaio_nb.compile(_source("Python", lines)).emit("ptx")
    return lambda: kaio_nb.compile(text)


def to_result(lines: int) -> Work:
    a = np.zeros(4096, np.float32)
    return lambda: kaio_nb.compile(_source("Python", lines)).launch(a, 0, block=32, backend="cpu")


def cell(elements: int) -> Work:
    shell().push({"x": np.ones(elements, np.float32), "y": np.ones(elements, np.float32)})
    return lambda: shell().run_cell(f"%%kernel --backend cpu\n{_SAXPY}").raise_error()


def check(elements: int) -> Work:
    x = np.ones(elements, np.float32)
    return partial(kaio_nb.compile(_SAXPY).check, x, x.copy())


def prints(lines: int) -> Work:
    kernel = kaio_nb.compile("def k():\n    print('thread', global_idx.x)")

    def launch() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            kernel.launch(grid=lines // 100, block=100, backend="cpu")

    return launch


_ROWS: dict[str, tuple[int, Callable[[int], Work]]] = {
    **{f"lines of {name} to PTX": (40, partial(to_ptx, name)) for name in _SOURCES},
    "lines, read back from their PTX": (40, read_ptx),
    "lines of Python to a result on cpu": (40, to_result),
    "elements in a saxpy cell on cpu": (1_000_000, cell),
    "elements in Kernel.check": (100_000, check),
    "printed lines": (5_000, prints),
}


def measure(work: Work) -> tuple[float, float]:
    """Milliseconds and megabytes."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1e3 * min(times), peak / 1e6


def main() -> None:
    os.environ["KAIO_CACHE_MB"] = "0"
    print("| Usual size | ms | at 10 times | MB | at 10 times |\n|---|---|---|---|---|")
    for name, (size, prepare) in _ROWS.items():
        try:
            (ms, mb), (more_ms, more_mb) = measure(prepare(size)), measure(prepare(10 * size))
        except kaio_nb.BackendUnavailable as error:
            print(f"| {name}: {error.message} |")
            continue
        print(
            f"| {size:,} {name} | {ms:,.0f} | {more_ms:,.0f} | {mb:.1f} | {more_mb:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

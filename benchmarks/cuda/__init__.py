"""The cuda backend beside CUDA C and cupy. Every kernel's result is checked against numpy."""

from __future__ import annotations

import importlib.util

from kaio_nb import backends


def main() -> None:
    found = backends.describe("cuda")
    if not found.available:
        print(f"cuda is not measured: {found.reason}")
        return
    from benchmarks.cuda import kernel_times
    from kaio_nb.backends.cuda.backend import CudaBackend

    backend = backends.get("cuda")
    assert isinstance(backend, CudaBackend)
    print(f"cuda: {found.device}")
    kernel_times.report(backend)
    print()
    if importlib.util.find_spec("cupy") is None:
        print("launches and copies are not measured: they are compared with cupy, which is missing")
        return
    from benchmarks.cuda import overheads

    overheads.report()

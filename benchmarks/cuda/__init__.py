"""The cuda backend beside its peers. Every kernel's result is checked against numpy."""

from __future__ import annotations

from kaio_nb import backends


def main() -> None:
    found = backends.describe("cuda")
    if not found.available:
        print(f"cuda is not measured: {found.reason}")
        return
    from benchmarks.cuda import edits, kernel_times, overheads
    from kaio_nb.backends.cuda.backend import CudaBackend

    backend = backends.get("cuda")
    assert isinstance(backend, CudaBackend)
    print(f"cuda: {found.device}")
    kernel_times.report(backend)
    overheads.report()
    edits.report()

"""NVIDIA's assembler accepts the PTX of every case, for an old GPU and a new one."""

import subprocess
from pathlib import Path

import pytest

import kaio_nb
from tests.conformance.cases import CASES


@pytest.fixture(scope="module")
def ptxas():
    package = pytest.importorskip("nvidia.cuda_nvcc", reason="needs nvidia-cuda-nvcc-cu12")
    return next(Path(package.__path__[0], "bin").glob("ptxas*"))


@pytest.mark.parametrize("name", CASES)
def test_ptxas_accepts(name, ptxas, tmp_path):
    case = CASES[name]
    path = tmp_path / "kernel.ptx"
    kernel = kaio_nb.compile(case.source)
    text = kernel.emit("ptx", *case.arguments().values())
    assert ".f64" not in text or "f64" in case.requirements(), "a hidden f64 is slow on most GPUs"
    path.write_text(text, "ascii")
    has_matrices = name.startswith("matrices")
    for arch in ("sm_75", "sm_80", "sm_90a") if has_matrices else ("sm_75", "sm_90"):
        if has_matrices:
            text = kernel.emit("ptx", *case.arguments().values(), arch=arch, block=case.block)
            path.write_text(text, "ascii")
        # Optimising finds no more errors, and takes most of the time.
        command = [ptxas, f"-arch={arch}", "-O0", "--warning-as-error", "-o", tmp_path / arch, path]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, f"{arch}: {done.stderr}"

import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest


def _find_ptxas():
    spec = importlib.util.find_spec("nvidia")
    for root in spec.submodule_search_locations if spec else ():
        if found := shutil.which("ptxas", path=Path(root) / "cuda_nvcc" / "bin"):
            return found
    return shutil.which("ptxas")


@pytest.fixture
def assemble(tmp_path):
    """Has NVIDIA's assembler compile PTX, and gives its report of the resources used."""
    ptxas = _find_ptxas()
    if ptxas is None:
        pytest.skip("ptxas is not installed")

    def run(text, arch="sm_75"):
        (tmp_path / "k.ptx").write_text(text, encoding="ascii")
        command = [ptxas, "-v", f"-arch={arch}", "k.ptx"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stderr

    return run

"""What the one line takes over, and that it gives it back."""

import subprocess
import sys

SCRIPT = """
from numba import cuda, njit, vectorize
import cupy as cp
double = vectorize(["i8(i8)"], target="cuda")(lambda x: 2 * x)
print(cuda.__name__, double(cp.arange(3)).copy_to_host(), type(njit(lambda: 1)).__name__)
"""
NOTEBOOK = """
import os, sys, numba, numba.cuda
from IPython.core.interactiveshell import InteractiveShell
shell, before = InteractiveShell(), (numba.cuda, numba.vectorize, os.environ.get("PYTHONPATH"))
shell.run_cell("%load_ext kaio_nb.emulate\\n%load_ext kaio_nb.emulate").raise_error()
assert shell.find_cell_magic("kernel")
shell.run_cell("%run script.py\\n!{sys.executable} script.py".format(sys=sys)).raise_error()
shell.run_cell("%unload_ext kaio_nb.emulate").raise_error()
assert before == (sys.modules["numba.cuda"], numba.vectorize, os.environ.get("PYTHONPATH"))
assert numba.cuda is before[0]
assert "emulated" not in getattr(sys.modules.get("cupy"), "__version__", "")
"""


def test_a_notebook_and_its_scripts_are_emulated_until_it_unloads(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "-c", NOTEBOOK], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("kaio_nb.cuda [0 2 4] CPUDispatcher") == 2
    assert (done.stdout + done.stderr).count("now runs numba.cuda") == 1

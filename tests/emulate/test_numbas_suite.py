"""A quick part of numba's own CUDA tests, from the installed numba, with ours in its place."""

import importlib.metadata
import subprocess
import sys

import pytest

MODULES = [
    *(f"cudapy.test_{name}" for name in (
        "array_methods", "blackscholes", "boolean", "cuda_jit_no_types", "freevar", "globals",
        "idiv", "iterators", "lang", "matmul", "minmax", "powi", "record_dtype", "reduction",
        "retrieve_autoconverted_arrays", "vectorize_complex", "vectorize_device",
        "vectorize_scalar_arg", "warp_ops",
    )),
    *(f"doc_examples.test_{name}" for name in ("cg", "sessionize", "ufunc", "vecadd")),
]  # fmt: skip
RUNNER = """
import importlib, sys, unittest
import numba.cuda.tests
from numba.cuda import args, testing
from kaio_nb import emulate

testing.cc_X_or_above = lambda *version: True
testing.cudadevrt_missing = lambda: False
emulate.install()
modules = [importlib.import_module(f"numba.cuda.tests.{name}") for name in sys.argv[1:]]
suite = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromModule, modules))
result = unittest.TextTestRunner().run(suite)
print(result.wasSuccessful(), result.testsRun - len(result.skipped))
"""


def test_numbas_own_tests_pass(tmp_path, monkeypatch):
    pytest.importorskip("numba")
    if any(importlib.metadata.distributions(name="numba-cuda")):
        pytest.skip("numba-cuda has put other tests in their place")
    monkeypatch.setenv("KAIO_BACKEND", "cpu")
    command = [sys.executable, "-c", RUNNER, *MODULES]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    passed, count = done.stdout.split()[-2:]
    assert passed == "True" and int(count) > 80, done.stderr[-4000:]

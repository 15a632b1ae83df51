import subprocess
import sys
import textwrap

import pytest

from kaio_nb import backends


@pytest.fixture
def cuda():
    """The backend object. Tests that ask for it are skipped where there is no GPU."""
    found = backends.describe("cuda")
    if not found.available:
        pytest.skip(f"cuda: {found.reason}")
    return backends.get("cuda")


@pytest.fixture
def script(cuda):
    """Runs Python in a process of its own, which may hang or ruin CUDA, and gives its output."""

    def run(code):
        start = "import os, signal, threading, time\nimport numpy as np, pytest, kaio_nb\n"
        command = [sys.executable, "-c", start + textwrap.dedent(code)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=40)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run

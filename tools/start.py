"""Sets up .venv in the checkout, then opens the course or runs the tests. Needs only Python.

python tools/start.py lab [jupyter's options]
python tools/start.py test [pytest's options]
python tools/start.py sweep [pytest's options]   every case on every backend, which is slow
python tools/start.py lint
python tools/start.py oldest [pytest's options]
python tools/start.py colab [pytest's options]
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
OLDEST = "3.10"
SMOKE = [
    "tests/magics/test_extension.py",
    "tests/magics/test_controls.py",
    "tests/magics/test_first_mistakes.py",
    "tests/runtime/test_arguments.py",
    "tests/backends/cuda/test_bindings.py",
]
COLAB = "3.12"
COLAB_PINS = ["numba==0.61.2", "llvmlite==0.44.0", "numpy==2.0.2"]
BESIDE_NUMBA = [
    "tests/backends/cpu/test_beside_numba.py",
    "tests/frontends/python/test_numba_imports.py",
    "tests/conformance/test_backends.py",
]
TORCH = "torch==2.13.0"
TORCH_FOR_CPUS = "https://download.pytorch.org/whl/cpu"


def python(*args: object, cwd: Path = ROOT, using: Path = PYTHON) -> None:
    """Run a module of the environment, and stop if it fails."""
    path = os.pathsep.join([str(PYTHON.parent), os.environ.get("PATH", "")])
    command = [str(using), "-m", *map(str, args)]
    if status := subprocess.call(command, cwd=cwd, env={**os.environ, "PATH": path}):
        sys.exit(status)


def install(extras: str) -> None:
    if not PYTHON.exists():
        venv.create(PYTHON.parent.parent, with_pip=True, symlinks=os.name != "nt")
    python("pip", "install", "--quiet", "uv")
    python(
        "uv",
        "pip",
        "install",
        "--quiet",
        "--compile-bytecode",
        "--python",
        PYTHON,
        "-e",
        f".[{extras}]",
    )


def install_torch() -> None:
    """Keep one that is there. PyPI's build for Linux brings 3 GB of CUDA, which no test needs."""

    def works(*args: str) -> bool:
        return subprocess.run([PYTHON, *args], capture_output=True).returncode == 0

    pip = ["-m", "pip", "install", "--no-compile", TORCH + "+cpu" * (sys.platform == "linux")]
    if not (
        works("-c", "import importlib.metadata as m; m.version('torch')")
        or works(*pip)
        or works(*pip, "--index-url", TORCH_FOR_CPUS)
    ):
        print(f"{TORCH} could not be installed, so the tests that use torch will be skipped.")


def lab(options: list[str]) -> None:
    install("lessons,nvrtc,programs,wgpu")
    as_root = ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    python("jupyterlab", min(ROOT.glob("notebooks/*.ipynb")), *as_root, *options)


def test(options: list[str]) -> None:
    install("test")
    install_torch()
    python("pytest", "--nbval", "-n", "auto", "--dist", "loadscope", *options)


def sweep(options: list[str]) -> None:
    os.environ["KAIO_TEST_ALL"] = "1"
    test(options)


def lint(options: list[str]) -> None:
    install("test,lint")
    python("ruff", "check", ".")
    python("ruff", "format", "--check", ".")
    with tempfile.TemporaryDirectory() as folder:
        # widgets/ and magics/ install inside the package, so mypy is shown them there.
        package = shutil.copytree(ROOT / "kaio_nb", Path(folder, "kaio_nb"))
        for name in ("widgets", "magics"):
            shutil.copytree(ROOT / name, package / name)
        python(
            "mypy", "--config-file", ROOT / "pyproject.toml", *options, "kaio_nb", cwd=Path(folder)
        )


def oldest(options: list[str]) -> None:
    """A few tests on the oldest Python and the oldest dependencies that pyproject.toml allows."""
    lowest = ["--resolution", "lowest-direct", "-r", "pyproject.toml"]
    test_apart(OLDEST, [lowest, ["--no-deps", "-e", "."]], options or SMOKE)


def colab(options: list[str]) -> None:
    """A plain install beside Colab's numba, after which both that and the cpu backend must work."""
    os.environ["KAIO_TEST_BACKENDS"] = "cpu"
    test_apart(COLAB, [COLAB_PINS, ["-e", "."]], options or BESIDE_NUMBA)


def test_apart(version: str, installs: list[list[str]], tests: list[str]) -> None:
    """Run tests in a temporary environment, where no install may break an earlier one."""
    install("test")
    pyenv = Path.home().glob(f".pyenv/versions/{version}.*/bin/python")
    found = next(pyenv, None) or shutil.which(f"python{version}")
    if found is None:
        print(f"Skipped: Python {version} is not installed.")
        return
    with tempfile.TemporaryDirectory() as folder:
        other = Path(folder, PYTHON.parent.name, PYTHON.name)
        python("uv", "venv", "--quiet", "--python", found, folder)
        for packages in (*installs, ["pytest", "pytest-timeout", "mpmath"]):
            python("uv", "pip", "install", "--quiet", "--python", other, *packages)
        python("uv", "pip", "check", "--python", other)
        python("pytest", "-q", "-W", "ignore::DeprecationWarning", *tests, using=other)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (lab, test, sweep, lint, oldest, colab)}
    if len(sys.argv) < 2 or sys.argv[1] not in tasks:
        sys.exit(__doc__)
    tasks[sys.argv[1]](sys.argv[2:])

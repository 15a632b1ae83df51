"""Sets up .venv in the checkout, then opens the course or runs the tests. Needs only Python.

python tools/start.py lab [jupyter's options]
python tools/start.py test [pytest's options]
python tools/start.py lint
python tools/start.py oldest [pytest's options]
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


def lab(options: list[str]) -> None:
    install("lessons,nvrtc,wgpu")
    as_root = ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    python("jupyterlab", min(ROOT.glob("notebooks/*.ipynb")), *as_root, *options)


def test(options: list[str]) -> None:
    install("test")
    python("pytest", "--nbval", "-n", "auto", "--dist", "loadscope", *options)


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
    install("test")
    pyenv = Path.home().glob(f".pyenv/versions/{OLDEST}.*/bin/python")
    found = next(pyenv, None) or shutil.which(f"python{OLDEST}")
    if found is None:
        print(f"Skipped the oldest versions: Python {OLDEST} is not installed.")
        return
    with tempfile.TemporaryDirectory() as folder:
        old = Path(folder, PYTHON.parent.name, PYTHON.name)
        python("uv", "venv", "--quiet", "--python", found, folder)
        add = "uv", "pip", "install", "--quiet", "--python", old
        python(*add, "--resolution", "lowest-direct", "-r", "pyproject.toml")
        python(*add, "--no-deps", "-e", ".")
        python(*add, "pytest", "pytest-timeout")
        python("pytest", "-q", "-W", "ignore::DeprecationWarning", *(options or SMOKE), using=old)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (lab, test, lint, oldest)}
    if len(sys.argv) < 2 or sys.argv[1] not in tasks:
        sys.exit(__doc__)
    tasks[sys.argv[1]](sys.argv[2:])

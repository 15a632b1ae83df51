"""Makes lessons for numba.cuda, CuPy and Triton run unchanged: `%load_ext kaio_nb.emulate`.

Each part has a `take_over(patches)`, which gives the words for what it has taken, if anything.
"""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path
from typing import Any

from kaio_nb.emulate.patches import Patches
from kaio_nb.support import context

_PARTS = ("numba", "cupy", "triton", "torch")
_installed: list[Patches] = []


def install(quiet: bool = False) -> None:
    """Take over, and say what. A second call does nothing."""
    if _installed:
        return
    with Patches() as patches:
        parts = [importlib.import_module(f"{__name__}.{name}") for name in _PARTS]
        taken = [words for part in parts if (words := part.take_over(patches))]
        _installed.append(patches.pop_all())
    if not quiet:
        say(f"kaio_nb now runs {', '.join(taken)}.")


def uninstall() -> None:
    """Give it all back. What was imported or decorated meanwhile stays ours."""
    while _installed:
        _installed.pop().close()


def say(text: str) -> None:
    """It depends on the machine, so nbval does not compare it."""
    if notebook := context.notebook():
        notebook.show_note(text)
    else:
        print(text, file=sys.stderr)


def load_ipython_extension(shell: Any) -> None:
    shell.extension_manager.load_extension("kaio_nb")
    install()
    # A lesson's `!python script.py` is emulated too.
    folders = str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")
    _installed[0].set_item(os.environ, "PYTHONPATH", os.pathsep.join(filter(None, folders)))


def unload_ipython_extension(shell: Any) -> None:
    uninstall()

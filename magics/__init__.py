"""The IPython layer. pytest imports this package for its plugin, so it imports nothing itself."""

from __future__ import annotations

from typing import Any


def load(shell: Any) -> None:
    from .extension import KernelMagics

    unload(shell)
    shell.register_magics(KernelMagics(shell))


def unload(shell: Any) -> None:
    if magics := shell.magics_manager.registry.pop("KernelMagics", None):
        magics.close()


def first_launch(call: Any) -> None:
    """Check a kernel's first direct launch under IPython, with or without the extension."""
    from .direct import check_direct_launch

    check_direct_launch(call)

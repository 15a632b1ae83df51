"""Finds AMD's libraries. It imports nothing heavy, as `auto` asks on every machine."""

from __future__ import annotations

import glob
import os
import sys

INSTALL = "install ROCm 6 or later, and set ROCM_PATH unless it is in /opt/rocm"


def libraries(stem: str) -> list[str]:
    """What to try loading, best first: files in ROCm's folders, then names for the system."""
    roots = [*map(os.environ.get, ("ROCM_PATH", "HIP_PATH")), sys.prefix, "/opt/rocm"]
    if sys.platform == "win32":
        pattern, names = f"bin/{stem}[_0-9]*.dll", [f"{stem}_7.dll", f"{stem}_6.dll"]
    else:
        pattern, names = f"lib/lib{stem}.so.[6-9]", [f"lib{stem}.so.7", f"lib{stem}.so.6"]
    found = (glob.glob(f"{glob.escape(root)}/{pattern}") for root in roots if root)
    return [*(os.path.realpath(path) for paths in found for path in paths), *names]

"""The check of a kernel's first launch from an ordinary cell."""

from __future__ import annotations

from IPython.core.getipython import get_ipython

from kaio_nb.runtime import Call

from . import REGISTRY_KEY
from .checking import check_launch, compiling_meanwhile
from .extension import KernelMagics
from .output import Output


def check_direct_launch(call: Call) -> None:
    shell = get_ipython()
    if shell is None:
        return
    magics = shell.magics_manager.registry.get(REGISTRY_KEY)
    check, quiet, limit = (
        getattr(magics, name, getattr(KernelMagics, name).default_value)
        for name in ("check", "quiet", "snapshot_bytes")
    )
    if check is False or (quiet and not check):
        return
    with compiling_meanwhile(call):
        report, _ = check_launch(call, bool(check), limit)
    if report is not None and (report.findings or not quiet):
        Output(shell).show_report(call, report)

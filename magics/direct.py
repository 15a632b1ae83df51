"""What ordinary cells show of kaio_nb, with or without the extension: `context.Notebook`."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

from kaio_nb.cell.checks import Checks, Settings
from kaio_nb.runtime.call import Call
from kaio_nb.support.errors import KernelError

from . import REGISTRY_KEY
from .output import IPythonShell, bundle
from .recording import Watcher, setting

if TYPE_CHECKING:
    from kaio_nb.debugger import Debugger
    from kaio_nb.exercises.verdict import Verdict

__all__ = [
    "admit",
    "bundle",
    "explain",
    "open_journal",
    "progress",
    "show_debugger",
    "show_note",
    "show_prints",
    "show_verdict",
]

_PATIENCE_SECONDS = 0.3  # work that ends sooner shows no progress


def open_journal() -> None:
    shell: Any = get_ipython()
    if not hasattr(shell, "_kaio_nb_watcher"):
        shell._kaio_nb_watcher = Watcher(shell) if IPythonShell(shell).is_rich else None


def admit(call: Call) -> Call:
    shell: Any = get_ipython()

    def close(result: object) -> None:
        shell.events.unregister("post_run_cell", close)
        vars(shell).pop("_kaio_nb_checks").close()

    if "_kaio_nb_checks" not in vars(shell):
        shell._kaio_nb_checks = Checks(IPythonShell(shell))
        shell.events.register("post_run_cell", close)
    checks: Checks = shell._kaio_nb_checks
    return checks.admit(call, Settings(*(setting(shell, name) for name in Settings._fields)))


def show_verdict(verdict: Verdict) -> None:
    """`Exercise.check` is about to raise any failure in words."""
    shell: Any = get_ipython()
    if REGISTRY_KEY in shell.magics_manager.registry:
        IPythonShell(shell).show_verdict(verdict, explained=verdict.passed)


def show_debugger(debugger: Debugger) -> None:
    IPythonShell(get_ipython()).show_debugger(debugger)


def explain(error: BaseException, call: Callable[[], Call]) -> None:
    """Only the latest is kept, for a cell that catches many."""
    shell: Any = get_ipython()

    def show(result: Any) -> None:
        shell.events.unregister("post_run_cell", show)
        error, call = vars(shell).pop("_kaio_nb_stopped")
        if result and result.error_in_exec is error:
            # The error has been shown, and a GPU that was shut down has no arrays left to read.
            with contextlib.suppress(KernelError, KeyboardInterrupt, MemoryError):
                IPythonShell(shell).explain(error, call())

    if threading.current_thread() is threading.main_thread():
        if "_kaio_nb_stopped" not in vars(shell):
            shell.events.register("post_run_cell", show)
        # The frames within the launch would tell a user nothing.
        shell._kaio_nb_stopped = error.with_traceback(None), call


def show_note(text: str) -> None:
    IPythonShell(get_ipython()).show_note(text)


def show_prints(text: str) -> None:
    IPythonShell(get_ipython()).show_prints(text)


@contextlib.contextmanager
def progress(title: str, steps: int) -> Iterator[Callable[[str], None]]:
    from kaio_nb.widgets.measurements import progress_html

    start, done = time.perf_counter(), itertools.count()
    with IPythonShell(get_ipython()).status_line(to_html=str) as show:

        def advance(step: str) -> None:
            html = progress_html(title, step, next(done), steps)
            if time.perf_counter() - start > _PATIENCE_SECONDS:
                show(html)

        yield advance

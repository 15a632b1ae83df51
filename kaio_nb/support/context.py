"""What surrounds a launch: the default backend, who intercepts it, and who records it.

A thread runs in `root`, unless it has entered a context of its own with `call_in`.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from kaio_nb.support.errors import KernelFault

T = TypeVar("T")


class Interceptor:
    """Takes over launches. Those that it has made are cached under its `scope`."""

    scope: Hashable = None

    def launch(self, call: Any) -> Any:
        """Run a planned `Call`, or not. Gives the one that ran, if later ones may be like it."""
        raise NotImplementedError

    def relaunch(self, cached: Any, args: Sequence[Any], values: Any, stream: Any) -> bool:
        """Run a `CachedLaunch` that fits the arguments. False has it planned for `launch`."""
        return False

    def abandon(self) -> None:
        """Something else than launches has changed a device's memory."""


class Journal(Protocol):
    """Is told of each of the user's launches in a notebook's cell, just before it is made."""

    def launch(self, call: Any) -> None: ...

    def repeats(self, cached: Any, args: Sequence[Any], values: Any) -> bool:
        """The same for a `CachedLaunch`. False has it planned, for `launch`."""

    def operation(self, name: str, given: Mapping[Any, object], results: Sequence[object]) -> None:
        """One of `ops` has returned. Its launches, which depend on the backend, are not told."""

    def fail(self) -> None:
        """The last launch raised an error."""


@dataclass
class Context:
    """`interceptor` sees the user's launches, and `capture` those of the library's kernels.

    `recorders` are the open traces, which all contexts share. Only `root` has the `journal`.
    """

    backend: str | None = None
    interceptor: Interceptor | None = None
    capture: Interceptor | None = None
    checks_launches: bool = True
    recorders: list[Any] = field(default_factory=list)
    journal: Journal | None = None


root = Context()
_current = ContextVar("kaio_nb", default=root)
current = _current.get


def call_in(function: Callable[[], T], **changes: Any) -> T:
    """Not a context manager, since an interrupt on entering `__exit__` would leave it set."""
    __tracebackhide__ = True
    outer = current()
    try:
        _current.set(replace(outer, **changes))
        return function()
    finally:
        _current.set(outer)


class Notebook(Protocol):
    """What the core asks of a notebook."""

    def open_journal(self) -> None:
        """From now on, `root` has a journal while a cell runs."""

    def admit(self, call: Any) -> Any:
        """Check a direct call, if that is due. Gives the `Call` to make."""

    def show_verdict(self, verdict: Any) -> None: ...

    def show_debugger(self, debugger: Any) -> None: ...

    def explain(self, error: BaseException, call: Callable[[], Any]) -> None:
        """If that ends the cell, show where in the `Call` the threads were."""

    def show_note(self, text: str) -> None:
        """It depends on the machine, so nbval does not compare it."""

    def show_prints(self, text: str) -> None:
        """What one launch printed."""

    def bundle(self, measurement: Any) -> Any:
        """Its MIME data and metadata."""

    def progress(self, title: str, steps: int) -> AbstractContextManager[Callable[[str], None]]:
        """Gives a function to call at the start of each step."""


def notebook() -> Notebook | None:
    """The one that is running, also if it only imports us, as a numba lesson does."""
    if "IPython" not in sys.modules or sys.modules["IPython"].get_ipython() is None:
        return None
    found: Notebook = importlib.import_module("kaio_nb.magics.direct")
    return found


def explain(error: BaseException, call: Callable[[], Any]) -> None:
    """A user's launch has raised the error."""
    if isinstance(error, (KernelFault, KeyboardInterrupt)) and (running := notebook()):
        running.explain(error, call)


def journal() -> Journal | None:
    """That of the cell that is running. A notebook's first launch makes it start to keep them."""
    if root.journal is None and (running := notebook()):
        running.open_journal()
    return root.journal

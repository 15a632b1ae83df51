"""Lets Python work while a driver or LLVM compiles, which they do without the GIL."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context

_waiting: ContextVar[threading.Event | None] = ContextVar("waiting", default=None)


def to_native() -> None:
    """Call this just before the long native step of a compile."""
    if event := _waiting.get():
        event.set()


@contextmanager
def compiling(load: Callable[[], object]) -> Iterator[None]:
    """Run `load` on a thread, and the block beside its native step. Its errors are dropped.

    Started together, the two would take turns at the GIL, and the native step would begin late.
    """
    handed_over = threading.Event()

    def work() -> None:
        _waiting.set(handed_over)
        with suppress(Exception):
            load()
        handed_over.set()

    thread = threading.Thread(
        target=copy_context().run, args=(work,), name="kaio_nb-compile", daemon=True
    )
    thread.start()
    try:
        handed_over.wait()
        yield
    finally:
        thread.join()

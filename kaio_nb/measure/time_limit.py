"""Stops a launch on any thread, when asked or when it takes too long, as an interrupt would."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections.abc import Iterator

from kaio_nb.support.errors import LaunchError


class TimedOut(LaunchError):
    """A launch was stopped by `time_limit`."""


class _Alarm(KeyboardInterrupt):
    """Every backend stops its kernel on a KeyboardInterrupt. The user's own is not this one."""


class Stopper:
    """Lets any thread interrupt, once, the one that is within its `with` block."""

    def __init__(self, kind: type[KeyboardInterrupt] = KeyboardInterrupt) -> None:
        self._kind, self._lock, self._thread = ctypes.py_object(kind), threading.Lock(), 0

    def __enter__(self) -> None:
        self._thread = threading.get_ident()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._thread = 0

    def stop(self) -> None:
        with self._lock:
            thread, self._thread = self._thread, 0
            if thread:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), self._kind)


@contextlib.contextmanager
def time_limit(seconds: float, hint: str = "") -> Iterator[None]:
    stopper = Stopper(_Alarm)
    timer = threading.Timer(seconds, stopper.stop)
    timer.daemon = True
    try:
        try:
            with stopper:
                timer.start()
                yield
        finally:
            timer.cancel()
    except _Alarm:
        message = f"the launch did not end, and was stopped after {seconds:.3g} seconds"
        raise TimedOut(message, hint=hint) from None

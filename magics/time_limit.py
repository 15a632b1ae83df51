"""Stops a re-run that Interrupt cannot reach.

JupyterLab runs widget callbacks off the main thread, and Python gives signals only to that one.
"""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections.abc import Iterator

from kaio_nb.errors import LaunchError


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    if threading.current_thread() is threading.main_thread():
        yield
        return
    arguments = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(KeyboardInterrupt)
    timer = threading.Timer(seconds, ctypes.pythonapi.PyThreadState_SetAsyncExc, arguments)
    timer.daemon = True
    timer.start()
    try:
        yield
    except KeyboardInterrupt:
        raise LaunchError(
            f"the re-run was stopped after {seconds:.3g} seconds",
            hint="put these settings on the %%kernel line, where a launch has no time limit",
        ) from None
    finally:
        timer.cancel()

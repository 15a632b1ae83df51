"""Runs the checker for a launch that did not ask for it, so it must never stand in the way."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kaio_nb.errors import KernelError
from kaio_nb.runtime import Call, DeviceArray, synchronize
from kaio_nb.runtime.kernels import ASKED_CHECK_FACTOR

if TYPE_CHECKING:
    from kaio_nb.checker import Report


def check_launch(call: Call, asked: bool, copy_limit: int) -> tuple[Report | None, list[str]]:
    """The report, or a note on why there is none."""
    from kaio_nb.checker import DEFAULT_BUDGET

    if 0 in call.grid:
        return None, []
    if asked:
        return call.check(ASKED_CHECK_FACTOR * DEFAULT_BUDGET), []
    on_device = [array for array in call.arrays.values() if isinstance(array, DeviceArray)]
    if sum(array.nbytes for array in on_device) > copy_limit:
        return None, ["Not checked: the device arrays are too large to copy. `--check` insists."]
    synchronize()  # An earlier launch's fault is raised here, where it cannot be taken for ours.
    try:
        with _compiling_meanwhile(call):
            return call.check(DEFAULT_BUDGET), []
    except KernelError as error:
        return None, [f"Not checked: {error.message}."]
    except MemoryError:
        return None, ["Not checked: there is too little memory."]


@contextlib.contextmanager
def _compiling_meanwhile(call: Call) -> Iterator[None]:
    """The driver and LLVM compile without the GIL, so the checker can run beside them.

    Synchronize first: loading waits for earlier launches, which only this thread can interrupt.
    """
    if not call.backend.optimises:
        yield
        return

    def load() -> None:
        with contextlib.suppress(Exception):  # the launch meets the same error, and raises it
            call.load()

    thread = threading.Thread(target=load, name="kaio_nb-compile", daemon=True)
    thread.start()
    try:
        yield
    finally:
        thread.join()

"""Runs the checker for a launch that did not ask for it, so it must never stand in the way."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from kaio_nb import handover
from kaio_nb.errors import KernelError
from kaio_nb.runtime import Call, DeviceArray, synchronize
from kaio_nb.runtime.kernels import ASKED_CHECK_FACTOR

if TYPE_CHECKING:
    from kaio_nb.checker import Report


def check_launch(call: Call, asked: bool, copy_limit: int) -> tuple[Report | None, list[str]]:
    """The report, or a note on why there is none. Call it within `compiling_meanwhile`."""
    from kaio_nb.checker import DEFAULT_BUDGET

    if 0 in call.grid:
        return None, []
    if asked:
        return call.check(ASKED_CHECK_FACTOR * DEFAULT_BUDGET), []
    on_device = [array for array in call.arrays.values() if isinstance(array, DeviceArray)]
    if sum(array.nbytes for array in on_device) > copy_limit:
        return None, ["Not checked: the device arrays are too large to copy. `--check` insists."]
    try:
        return call.check(DEFAULT_BUDGET), []
    except KernelError as error:
        return None, [f"Not checked: {error.message}."]
    except MemoryError:
        return None, ["Not checked: there is too little memory."]


def compiling_meanwhile(call: Call) -> AbstractContextManager[None]:
    """The block runs while the kernel compiles. The launch meets any error again, and raises it."""
    # An earlier launch's fault is raised here, where it cannot be taken for the checker's. Loading
    # would wait for that launch too, but on a thread that cannot be interrupted.
    synchronize()
    if 0 in call.grid or not call.backend.optimises:
        return nullcontext()
    return handover.compiling(call.load)

"""What is behind a debugger that stands alone, and what it says of a launch that was stopped."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from kaio_nb.arrays import regions
from kaio_nb.measure.time_limit import TimedOut, time_limit
from kaio_nb.runtime.call import Call, replan
from kaio_nb.support.errors import KernelFault, LaunchError

if TYPE_CHECKING:
    from kaio_nb.checker import Finding
    from kaio_nb.debugger import Debugger

_SEARCH_SECONDS = 1


def no_copy() -> LaunchError:
    return LaunchError(
        "the debugger needs a copy of the arrays from before the launch, and none is kept",
        hint="use smaller arrays, or raise `%config KernelMagics.snapshot_bytes`, and run again",
    )


@dataclass(eq=False)
class Replay:
    """A launch that the debugger can open at its `findings`. It is a `retention.Model`."""

    open: Callable[[], Debugger] | None
    findings: Sequence[Finding] = ()
    copied: int = 0
    is_open: bool = False  # from the start

    @classmethod
    def of(cls, call: Call, findings: Sequence[Finding], limit: int) -> Replay:
        """On copies of the arrays as they are now, if those fit in `limit` bytes."""
        from kaio_nb.runtime.debugging import debugger

        with contextlib.suppress(MemoryError):
            if (size := regions.copy_bytes(call.arrays)) <= limit:
                private = replan(call, regions.copy(call.arrays))
                return cls(partial(debugger, private), findings, size)
        return cls(None, findings)

    def debug(self, settings: object = None) -> tuple[Debugger, Sequence[Finding]]:
        if self.open is None:
            raise no_copy()
        return self.open(), self.findings

    def drop_copies(self) -> None:
        self.open, self.copied = None, 0

    def arrays(self) -> tuple[()]:
        return ()


def breakpoints(call: Call) -> list[Finding]:
    """The first that is reached, in a launch that went on to fault or was interrupted."""
    from kaio_nb.runtime.debugging import first_breakpoint

    with contextlib.suppress(TimedOut), time_limit(_SEARCH_SECONDS * 5):
        return [stop] if (stop := first_breakpoint(call)) else []
    return []


def stopped_at(error: BaseException, call: Call) -> Finding | None:
    """A fault with its scene, or for an interrupt the loop that keeps the launch from ending."""
    from kaio_nb.debugger.scenes import long_loop
    from kaio_nb.runtime import debugging

    if isinstance(error, KernelFault):
        (finding,) = debugging.with_scenes(call, [debugging.finding_of(error, call)])
        return finding if finding.events else None
    whole = debugging.debugger(call)
    with contextlib.suppress(TimedOut), time_limit(_SEARCH_SECONDS):
        whole = whole.in_block(debugging.slow_block(call))
    return long_loop(whole)

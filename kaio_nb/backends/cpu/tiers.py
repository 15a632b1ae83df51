"""A kernel's native code: first unoptimised (tier 0), and optimised once the kernel has earned it.

Tier 0 compiles in less than half the time, and most kernels in a notebook are done before they
could win that back. Both come from the same LLVM text, so they can share one launch.
"""

from __future__ import annotations

import os
import time

from kaio_nb.backends.cpu.loader import Loaded
from kaio_nb.codegen.llvm.machine import Machine
from kaio_nb.support import profiler

_TIER_0_SECONDS = 0.01  # that tier 0 runs for, over all its launches
_MAX_TIER_0_LINES = 5000  # tier 0 takes room on the stack for nearly every value
# Optimising code of this size takes seconds, and tier 0 a tenth of that.
_HUGE_LINES = range(12_000, 200_000)
_LINES_PER_SECOND = 4000


class Tiers:
    """`run` is the best entry so far. Tier 0 stays loaded, since a worker may still be in it.

    Code that `is_huge` runs only on workers, until it has run as long as optimising would take.
    """

    def __init__(self, name: str, text: str, machine: Machine, may_use_tier_0: bool) -> None:
        self.name, self._text, self._machine = name, text, machine
        lines, is_allowed = text.count("\n"), os.environ.get("KAIO_CPU_OPTIMISE") != "1"
        self.is_huge = is_allowed and lines in _HUGE_LINES
        self.is_tier_0 = self.is_huge or (
            is_allowed and may_use_tier_0 and lines <= _MAX_TIER_0_LINES
        )
        self._price = lines / _LINES_PER_SECOND if self.is_huge else _TIER_0_SECONDS
        self._loaded = [Loaded(machine.object_code(text, self.is_tier_0), machine)]
        self.run = self._loaded[0].run
        self._spent = 0.0

    @property
    def address(self) -> int:
        return self._loaded[-1].address

    def charge(self, since: float) -> float:
        """Count the time from `since` as spent running. Gives the time now."""
        now = time.perf_counter()
        self._spent += now - since
        return now

    def optimise_if_earned(self) -> None:
        if self._spent > self._price:
            self.optimise()

    def optimise(self) -> None:
        if self.is_tier_0:
            with profiler.span("compile", f"optimise {self.name} on cpu"):
                loaded = Loaded(self._machine.object_code(self._text), self._machine)
            self._loaded.append(loaded)
            self.run, self.is_tier_0, self.is_huge = loaded.run, False, False

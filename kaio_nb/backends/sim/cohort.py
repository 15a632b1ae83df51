"""Threads that are at the same place in the kernel, and so run as one vector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from kaio_nb.backends.sim.values import Value, pick, spread

if TYPE_CHECKING:
    from kaio_nb.backends.sim.batch import Batch


class Cohort:
    """`lanes` are the threads' rising numbers in their batch, and `registers` their values.

    Nothing is ever masked: a branch splits a cohort in two, each with its own compact values, and
    those that reach the same place are merged.
    """

    __slots__ = ("batch", "lanes", "registers")

    def __init__(self, batch: Batch, lanes: Value, registers: list[Value]) -> None:
        self.batch = batch
        self.lanes = lanes
        self.registers = registers

    def part(self, chosen: Value, live: Sequence[int]) -> Cohort:
        """The threads where `chosen` holds, with only their `live` registers."""
        at = chosen.nonzero()[0]
        registers, own = self.batch.machine.registers.copy(), self.registers
        for register in live:
            value = own[register]
            registers[register] = value if len(value) == 1 else value[at]
        return Cohort(self.batch, self.lanes[at], registers)

    def keep(self, chosen: Value) -> None:
        """Drop the other threads, in the middle of a segment."""
        self.lanes = self.lanes[chosen]
        self.registers[:] = [pick(value, chosen) for value in self.registers]


def merge(cohorts: Sequence[Cohort], live: Sequence[int]) -> Cohort:
    if len(cohorts) == 1:
        return cohorts[0]
    batch = cohorts[0].batch
    lanes = np.concatenate([cohort.lanes for cohort in cohorts])
    order = lanes.argsort(kind="stable")
    registers = batch.machine.registers.copy()
    for register in live:
        first = cohorts[0].registers[register]
        if len(first) == 1 and all(cohort.registers[register] is first for cohort in cohorts):
            registers[register] = first
        else:
            parts = [spread(cohort.registers[register], len(cohort.lanes)) for cohort in cohorts]
            registers[register] = np.concatenate(parts)[order]
    everyone = len(lanes) == len(batch.lanes)
    return Cohort(batch, batch.lanes if everyone else lanes[order], registers)

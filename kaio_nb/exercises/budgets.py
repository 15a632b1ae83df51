"""Holds the checker's counts to an exercise's budget."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from kaio_nb.checker import Report

MEANINGS = {
    "most_global_reads": "global reads by one thread",
    "most_global_writes": "global writes by one thread",
    "most_shared_reads": "shared reads by one thread",
    "most_shared_writes": "shared writes by one thread",
    "global_reads": "global reads in all",
    "global_writes": "global writes in all",
    "shared_reads": "shared reads in all",
    "shared_writes": "shared writes in all",
    "global_requests": "global requests by warps",
    "shared_requests": "shared requests by warps",
    "sectors": "sectors in all",
    "sectors_per_request": "sectors per request",
    "bank_conflicts": "bank conflicts",
    "divergent_branches": "divergent branches",
}


@dataclass(frozen=True)
class Spending:
    """`line` and `text` are those of the line that spends most."""

    name: str
    used: float
    limit: float
    line: int
    text: str

    @property
    def is_over(self) -> bool:
        return self.used > self.limit

    @property
    def summary(self) -> str:
        return f"{MEANINGS[self.name]}: {_amount(self.used)}, of {_amount(self.limit)} allowed"

    def __str__(self) -> str:
        return f"over budget: {self.summary}. This line costs most:\n  {self.line} | {self.text}"


def spendings(report: Report, budget: Mapping[str, float]) -> list[Spending]:
    found = []
    for name, limit in budget.items():
        costs = [getattr(counts, name) for counts in report.counts]
        worst = report.counts[costs.index(max(costs))] if costs else report.totals
        found.append(Spending(name, getattr(report.totals, name), limit, worst.line, worst.text))
    return found


def _amount(number: float) -> str:
    return f"{number:,.2f}".rstrip("0").rstrip(".")

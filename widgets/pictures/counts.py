"""The table of each line's accesses, sectors, bank conflicts and divergent branches."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .drawing import code

if TYPE_CHECKING:
    from kaio_nb.checker import Counts, Report

_MAX_LINES = 60


def _accesses(name: str) -> Callable[[Counts], str]:
    def cell(counts: Counts) -> str:
        total, most = getattr(counts, name), getattr(counts, f"most_{name}")
        return f"{total:,}&nbsp;<small>({most:,})</small>" if total else ""

    return cell


_COLUMNS: dict[str, Callable[[Counts], str]] = {
    "Global reads": _accesses("global_reads"),
    "Global writes": _accesses("global_writes"),
    "Sectors per request": lambda c: f"{c.sectors_per_request:.1f}" if c.global_requests else "",
    "Shared reads": _accesses("shared_reads"),
    "Shared writes": _accesses("shared_writes"),
    "Bank conflicts": lambda c: f"{c.bank_conflicts:,}" if c.shared_requests else "",
    "Divergent branches": lambda c: (
        f"{c.divergent_branches:,}&nbsp;<small>of&nbsp;{c.branches:,}</small>" if c.branches else ""
    ),
}
_BY_WARP = ("Sectors per request", "Bank conflicts", "Divergent branches")


def counts_html(report: Report, by_warp: bool = True) -> str:
    if not report.counts:
        return ""
    columns = {title: cell for title, cell in _COLUMNS.items() if cell(report.totals)}
    columns = {title: cell for title, cell in columns.items() if by_warp or title not in _BY_WARP}
    rows = [(f"{c.line} {code(c.text, 44)}", c) for c in report.counts[:_MAX_LINES]]
    body = "".join(
        f"<tr><td>{name}</td>{''.join(f'<td>{cell(c)}</td>' for cell in columns.values())}</tr>"
        for name, c in [*rows, ("<b>All lines</b>", report.totals)]
    )
    head = "".join(f"<th>{title}</th>" for title in ("Line", *columns))
    scope = " Requests and branches are per warp." * by_warp
    scope += "" if report.complete else " These count only the part that was checked."
    return (
        f"<table class=kn-table><tr>{head}</tr>{body}</table>"
        f"<p>In brackets: the most by one thread.{scope}</p>"
    )

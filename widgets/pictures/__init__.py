"""Pictures of a checked launch, as HTML that needs no script, style sheet or running kernel."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from .. import VIEWS
from .blocks import blocks_html
from .counts import counts_html
from .threads import threads_html
from .warps import warps_html

if TYPE_CHECKING:
    from kaio_nb.checker import Report


def pictures(
    report: Report, full: bool = False, views: Collection[str] = VIEWS
) -> list[tuple[str, str]]:
    """The title and HTML of each picture that applies.

    They are cut to suit a saved notebook, unless `full` asks for every access and thread.
    """
    trace, by_warp = report.trace, "warps" in views
    drawn = [
        ("Which block did what", "blocks" in views and blocks_html(trace)),
        ("Which thread did what", "threads" in views and threads_html(trace, full, by_warp)),
        ("One warp's accesses", by_warp and warps_html(trace, full)),
        ("Counts by line", "counts" in views and counts_html(report, by_warp)),
    ]
    return [(title, html) for title, html in drawn if html]

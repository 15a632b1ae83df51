"""Pictures of a checked launch, as HTML that needs no script, style sheet or running kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .blocks import blocks_html
from .counts import counts_html
from .stepper import stepper_html
from .threads import threads_html
from .warps import warps_html

if TYPE_CHECKING:
    from kaio_nb.checker import Report


def pictures(report: Report, full: bool = False) -> list[tuple[str, str]]:
    """The title and HTML of each picture that applies.

    They are cut to suit a saved notebook, unless `full` asks for every access, barrier and thread.
    """
    trace = report.trace
    drawn = [
        ("Blocks", blocks_html(trace)),
        ("Threads", threads_html(trace, full)),
        ("Warp", warps_html(trace, full)),
        ("Counts", counts_html(report)),
        ("Stepper", stepper_html(trace, full)),
    ]
    return [(title, html) for title, html in drawn if html]

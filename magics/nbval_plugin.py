"""A pytest plugin that makes nbval compare a kernel's record in place of its panel.

It is loaded by every pytest run, so it imports nothing until it meets a notebook.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from .record import MIME, NOT_COMPARED, Record, differences

Outputs = list[Any]


def pytest_itemcollected(item: Any) -> None:
    if type(item).__module__ == "nbval.plugin" and hasattr(item, "compare_outputs"):
        item.compare_outputs = partial(_compare, item, item.compare_outputs)


def _compare(
    item: Any, compare_others: Any, fresh: Outputs, saved: Outputs, *args: Any, **kwargs: Any
) -> bool:
    fresh_records, fresh = _separate(fresh)
    saved_records, saved = _separate(saved)
    same = bool(compare_others(fresh, saved, *args, **kwargs))
    if len(saved_records) == len(fresh_records):
        pairs = zip(saved_records, fresh_records, strict=True)
        problems = [problem for pair in pairs for problem in differences(*pair)]
    else:
        saved_names, fresh_names = (
            [record.get("kernel") for record in records]
            for records in (saved_records, fresh_records)
        )
        problems = [f"kernels shown: saved {saved_names}, now {fresh_names}"]
    item.comparison_traceback += [f"kaio_nb: {problem}" for problem in problems]
    return same and not problems


def _separate(outputs: Outputs) -> tuple[list[Record], Outputs]:
    """Our records, and the outputs that are not ours."""
    records, others = [], []
    for output in outputs:
        if MIME in output.get("data", ()):
            records.append(output["data"][MIME])
        elif output.get("metadata", {}).get("kaio_nb") != NOT_COMPARED["kaio_nb"]:
            others.append(output)
    return records, others

"""A pytest plugin that makes nbval compare a cell's records in place of its panels, and an
error's class, kind and line in place of its words.

It is loaded by every pytest run, so it imports nothing until it meets a notebook.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import pytest

from kaio_nb.cell.record import (
    FOLDER_VARIABLE,
    MIME,
    NOT_COMPARED,
    PRINTED,
    Record,
    compare_cells,
    leaves_out_output,
    read_error,
)

Outputs = list[Any]

_PROPERTY = "kaio_nb left out"
_FOLDER = pytest.StashKey[Any]()
# How much of a launch the checker looks at changes between releases.
_ALL_CLEAR = re.compile(r"No problems found\. Checked .*\.|Checked .* No problems found so far\.")
_LOADED = re.compile(
    r"The \S+ extension is already loaded\. To reload it, use:\n  %reload_ext \S+\n"
)


def _is_cell(item: Any) -> bool:
    return type(item).__module__ == "nbval.plugin" and hasattr(item, "compare_outputs")


def pytest_itemcollected(item: Any) -> None:
    if _is_cell(item):
        item.compare_outputs = partial(_compare, item, item.compare_outputs)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: Any) -> Iterator[None]:
    """A notebook's kernel inherits the name of a folder, where it leaves each cell's arrays."""
    if not _is_cell(item):
        yield
        return
    if _FOLDER not in item.config.stash:
        item.config.stash[_FOLDER] = tempfile.TemporaryDirectory(prefix="kaio_nb-")
        item.config.add_cleanup(item.config.stash[_FOLDER].cleanup)
    folder = item.config.stash[_FOLDER]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(FOLDER_VARIABLE, folder.name)
        yield
    for file in os.scandir(folder.name):
        os.remove(file)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = (r for kind in ("passed", "failed") for r in terminalreporter.stats.get(kind, ()))
    lines = [
        f"{report.nodeid}: {text}"
        for report in reports
        for name, text in getattr(report, "user_properties", ())
        if name == _PROPERTY
    ]
    if lines:
        terminalreporter.section("kaio_nb did not compare")
        for line in lines:
            terminalreporter.line(line)


def _compare(
    item: Any, compare_others: Any, fresh: Outputs, saved: Outputs, *args: Any, **kwargs: Any
) -> bool:
    fresh_records, fresh = _separate(_unfolded(fresh))
    saved_records, saved = _separate(_unfolded(saved))
    if leaves_out_output(fresh_records):
        fresh, saved = (
            [o for o in each if o["output_type"] != "stream"] for each in (fresh, saved)
        )
    for output in (*saved, *fresh):
        _reword(output)
    has_verdict = any("verdict" in record for record in fresh_records)
    problems = list(_take_errors(fresh, saved, has_verdict))
    same = bool(compare_others(fresh, saved, *args, **kwargs))
    comparison = compare_cells(saved_records, fresh_records)
    problems += comparison.differences
    item.comparison_traceback += [f"kaio_nb: {problem}" for problem in problems]
    getattr(item, "user_properties", []).extend((_PROPERTY, text) for text in comparison.left_out)
    return same and not problems


def _reword(output: Any) -> None:
    """A printed report that found nothing counts as only that."""
    for holder, key in ((output, "text"), (output.get("data", {}), "text/plain")):
        if isinstance(holder.get(key), str):
            holder[key] = _ALL_CLEAR.sub("No problems found.", holder[key])


def _take_errors(fresh: Outputs, saved: Outputs, has_verdict: bool) -> Iterator[str]:
    """Takes each pair of our errors out of the lists, and says how they disagree."""
    errors = ([o for o in outputs if o["output_type"] == "error"] for outputs in (fresh, saved))
    for new, old in zip(*errors, strict=False):
        now, before = read_error(new), read_error(old)
        if now and before:
            if not before.matches(now):
                yield f"the error differs\n  saved: {before}\n  now:   {now}"
        elif not (has_verdict and _is_verdict(new) and _is_verdict(old)):
            continue
        fresh.remove(new)
        saved.remove(old)


def _is_verdict(error: Any) -> bool:
    """`Exercise.check` raises the verdict's words with no traceback. Its record is compared."""
    return bool(error["ename"] == "AssertionError" and len(error.get("traceback", ())) <= 1)


def _unfolded(outputs: Outputs) -> Outputs:
    """Folded prints count as the stream that they stand for."""
    from nbformat.v4 import new_output
    from nbval.plugin import coalesce_streams

    return list(
        coalesce_streams(
            [
                new_output("stream", name="stdout", text=output["data"]["text/plain"])
                if output.get("metadata", {}).get("kaio_nb") == PRINTED["kaio_nb"]
                else output
                for output in outputs
            ]
        )
    )


def _separate(outputs: Outputs) -> tuple[list[Record], Outputs]:
    """Our records, and the outputs that are not ours. A second `%load_ext` says nothing."""
    records, others = [], []
    for output in outputs:
        if MIME in output.get("data", ()):
            records.append(output["data"][MIME])
        elif output.get("output_type") == "stream":
            output["text"] = _LOADED.sub("", output["text"])
            others += [output] * bool(output["text"])
        elif output.get("metadata", {}).get("kaio_nb") != NOT_COMPARED["kaio_nb"]:
            others.append(output)
    return records, others

"""Chooses what a panel shows of each written array, and what an image is shown beside."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kaio_nb.cell.recording.fingerprint import Array
from kaio_nb.cell.view import Preview, is_image, is_photograph
from kaio_nb.runtime.call import Call, replan
from kaio_nb.support.errors import KernelError

if TYPE_CHECKING:
    from kaio_nb.checker import Report

_MOST_BYTES = 32 << 20  # of an image whose gaps are looked for, or that a device sends to be shown
_MOST_PIXELS = 1920 * 1080  # of a photograph in which the check has seen no gap


def previews(
    call: Call,
    written: Mapping[str, Array],
    before: Mapping[str, Any],
    report: Report | None,
    earlier: Mapping[str, Array] | None = None,
) -> list[Preview]:
    """`before` has any copies from before the launch, and `earlier` the cell's own results."""
    views = []
    for name, array in written.items():
        if array.dtype.names or not is_image(array):
            views += previews_of(name, array)
            continue
        base = _base(call, name, array, before)
        if earlier and name in earlier and not np.array_equal(earlier[name], array):
            base = Preview("the cell's result", earlier[name])
        unwritten = _unwritten(call, name, array, before, report) if report else None
        views.append(Preview(name, array, base=base, unwritten=unwritten))
    return views


def previews_of(name: str, array: Array, remark: str = "") -> list[Preview]:
    """Records are shown field by field, apart from their text."""
    if array.dtype.names is None:
        return [Preview(name, array, remark)]
    fields = (field for field in array.dtype.names if array.dtype[field].base.kind not in "SUMm")
    return [view for f in fields for view in previews_of(f"{name}.{f}", array[f], remark)]


def _base(call: Call, name: str, array: Array, before: Mapping[str, Any]) -> Preview | None:
    """The photograph that it was made from, or else itself as it was, for work in place."""
    from kaio_nb.measure.dry_run import read_arrays

    for other, given in call.arrays.items():
        is_near = isinstance(given, np.ndarray) or given.nbytes <= _MOST_BYTES
        is_alike = given.shape[:2] == array.shape[:2] and not given.dtype.names
        if other not in call.written and is_near and is_alike:
            given = np.asarray(before.get(other, given))
            if is_photograph(given):
                return Preview(f"{other}, the input", given)
    if name in before and name in read_arrays(call):
        return Preview(f"{name} before", np.asarray(before[name]))
    return None


def _unwritten(
    call: Call, name: str, array: Array, before: Mapping[str, Any], report: Report
) -> Array | None:
    """That takes another run, so it is only for a photograph or where the check has seen a gap."""
    is_due = is_photograph(array) and math.prod(array.shape[:2]) <= _MOST_PIXELS
    is_due |= any(note.kind == "unwritten" for note in report.notes)
    if not (is_due and name in before) or report.never_ends or array.nbytes > _MOST_BYTES:
        return None
    start = np.asarray(before[name])
    with np.errstate(all="ignore"):
        kept: Array = (start == array) | ((start != start) & (array != array))
    if not kept.any():
        return None
    try:
        again = replace(replan(call, before), checked=True)
        footprint = again.footprints()[name]
    except (KernelError, KeyError, MemoryError):
        return None
    for runs in (footprint.writes, footprint.atomics):
        if len(runs):
            kept &= ~_covered(runs, array.shape, again.arrays[name].strides)
    return kept if kept.any() else None


def _covered(runs: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """Which elements start within those rising runs of bytes."""
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    low, high = sum(min(n, 0) for n in reaches), sum(max(n, 0) for n in reaches) + 1
    lengths = np.diff(np.clip(runs.ravel(), low, high), prepend=low, append=high)
    is_inside = np.repeat(np.append(np.tile([False, True], len(runs)), False), lengths)
    return np.lib.stride_tricks.as_strided(is_inside[-low:], shape, strides)

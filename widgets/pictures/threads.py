"""Which thread of the first block read and wrote which element."""

from __future__ import annotations

import numpy as np

from kaio_nb.checker.trace import ArrayUse, Touches, Trace
from kaio_nb.sim.values import run_starts

from . import drawing
from .drawing import Canvas, as_matrix, figure, rectangles

_COLUMNS = 16
_PITCH, _ROW = 5 * drawing.CHARACTER, 17
_WARP = 32


def threads_html(trace: Trace, full: bool = False, by_warp: bool = True) -> str:
    maps: list[tuple[ArrayUse, str, Touches]] = []
    for array in trace.arrays:
        uses = {"read": array.reads, "written": array.writes}
        if array.reads == array.writes:
            uses = {"read and written": array.reads}
        maps += [(array, verb, touches) for verb, touches in uses.items() if len(touches.who)]
    shown = maps if full else sorted(maps, key=lambda m: m[1] == "read")[:6]
    images = [
        _map(*m, 16 if full else 4, by_warp) for m in maps if any(m is kept for kept in shown)
    ]
    caption = (
        "Each box is an element, and holds the number of the thread of block 0 that used it. "
        "Grey numbers are the elements' indices."
    )
    caption += " Threads are numbered along x first." * (trace.block[1:] != (1, 1))
    caption += " Each warp has its own colour." * by_warp
    if any(len(np.unique(touches.elements)) < len(touches.elements) for _, _, touches in shown):
        caption += " <b>3+</b> means thread 3 and others."
    if any(array.cut_short for array, _, _ in shown):
        caption += " Only the first accesses are shown."
    return figure(caption, *images) if images else ""


def _map(array: ArrayUse, verb: str, touches: Touches, max_rows: int, by_warp: bool) -> str:
    height, width = as_matrix(array.shape)
    flat = height == 1
    if flat:
        height, width = -(-width // _COLUMNS), min(width, _COLUMNS)
    rows, columns = np.divmod(touches.elements, width)
    top = int(rows.min())
    left = 0 if flat else int(columns[rows < top + max_rows].min())
    shape = min(max_rows, int(rows.max()) + 1 - top), min(_COLUMNS, width - left)
    inside = (rows < top + shape[0]) & (columns < left + shape[1])
    at, who = ((rows - top) * shape[1] + columns - left)[inside], touches.who[inside]
    order = np.lexsort([who, at])
    at, who = at[order], who[order]
    first = run_starts(at)
    owners = np.full(shape[0] * shape[1], -1)
    owners[at[first]] = who[first]
    crowded = np.bincount(at, minlength=len(owners)) > 1
    labels = [
        f"{t}{'+' * more}" if t >= 0 else ""
        for t, more in zip(owners.tolist(), crowded.tolist(), strict=True)
    ]

    canvas, title = Canvas(), f"{array.name[:40]}, {verb} by thread"
    names = [str((top + row) * (width if flat else 1)) for row in range(shape[0])]
    x, y = drawing.CHARACTER * len(names[-1]) + 6, 30
    canvas.text(0, 9, title + " (shared)" * (array.space == "shared"))
    heads = [str(top * width + n if flat else left + n) for n in range(shape[1])]
    canvas.row(x, y - 4, _PITCH, [head[-5:] for head in heads], drawing.FAINT)
    warps = owners // _WARP if by_warp else np.minimum(owners, 0)
    for warp, row, column, down, across in rectangles(warps.reshape(shape)):
        fill = drawing.BLANK if warp < 0 else drawing.PALETTE[warp % len(drawing.PALETTE)]
        canvas.box(x + column * _PITCH, y + row * _ROW, across * _PITCH, down * _ROW, fill)
    for row, name in enumerate(names):
        baseline = y + row * _ROW + 12
        canvas.text(x - 4, baseline, name, "end", drawing.FAINT)
        canvas.row(x, baseline, _PITCH, labels[row * shape[1] : (row + 1) * shape[1]])
    return canvas.image(title)

"""An exercise's arrays, element by element: what is wanted, what was written, and by whom."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import drawing
from .drawing import Canvas, as_matrix, figure, rectangles

if TYPE_CHECKING:
    from kaio_nb.exercises.case import Case
    from kaio_nb.exercises.mismatch import Mismatch

Array = NDArray[Any]

_ROW = 18
_MAX_ROWS, _MAX_COLUMNS, _MAX_IN_LINE, _MAX_CHANNELS = 6, 8, 16, 4
_MAX_CHANNELS = 4
_MAP_COLUMNS, _MAP_ROWS, _MAP_WIDTH = 64, 48, 384
_CROSS, _NOTHING = "✗ ", "·"
_GIVEN, _WANTED, _WRONG = drawing.BLANK, drawing.PALETTE[2], "#f6b9b2"


@dataclass(frozen=True)
class _Layer:
    """`marked` elements are wrong, and `absent` ones have no value to show."""

    title: str
    values: Array
    fill: str = _GIVEN
    marked: Array | None = None
    absent: Array | None = None

    def labels(self, rows: slice, columns: slice) -> list[list[str]]:
        def window(array: Array | None) -> Array:
            whole = np.zeros(self.values.shape, bool) if array is None else array
            return whole.reshape(as_matrix(self.values.shape))[rows, columns]

        cells = zip(window(self.values), window(self.marked), window(self.absent), strict=True)
        return [[_label(*cell) for cell in zip(*row, strict=True)] for row in cells]

    def channels(self) -> list[_Layer]:
        """A table for each channel of an image. Any other array is just itself."""
        if self.values.ndim != 3 or self.values.shape[2] > _MAX_CHANNELS:
            return [self]
        name, comma, rest = self.title.partition(",")
        return [
            _Layer(
                f"{name}[:, :, {n}]{comma}{rest}" if name.isidentifier() else self.title,
                self.values[:, :, n],
                self.fill,
                *(mask if mask is None else mask[:, :, n] for mask in (self.marked, self.absent)),
            )
            for n in range(self.values.shape[2])
        ]


def _label(value: Any, is_marked: bool, is_absent: bool) -> str:
    text = str(value) if value.dtype.kind in "iubc" else f"{float(value):.4g}"
    return _CROSS * bool(is_marked) + (_NOTHING if is_absent else text)


def example_html(case: Case) -> str:
    """The arrays of a case, as they start and as they must end."""
    arrays = {n: v for n, v in case.inputs.items() if isinstance(v, np.ndarray) and v.size}
    layers = [_Layer(name, array) for name, array in arrays.items() if name not in case.scratch]
    layers += [_Layer(f"{n}, wanted", array, _WANTED) for n, array in case.expected.items()]
    tables = [channel for layer in layers for channel in layer.channels()]
    return f"<div>{' '.join(_images(tables, 0))}</div>"


def mismatch_html(case: Case, mismatch: Mismatch) -> str:
    shape, wrong, writers = mismatch.wrong.shape, mismatch.wrong, mismatch.writers
    missed = writers.count.reshape(shape) == 0
    layers = [
        *(_Layer(name, array) for name, array in case.inputs.items() if np.shape(array) == shape),
        _Layer(f"{mismatch.name}, wanted", mismatch.expected, _WANTED),
        _Layer(f"{mismatch.name}, yours", mismatch.got, _GIVEN, wrong, missed & wrong),
        _Layer("by thread", writers.thread.reshape(shape), absent=missed),
    ]
    if writers.block.any():
        layers.append(_Layer("of block", writers.block.reshape(shape), absent=missed))
    focus, channel = divmod(int(wrong.argmax()), len(layers[0].channels()))
    images = _images([layer.channels()[channel] for layer in layers], focus)
    height, width = as_matrix(shape)
    if height > _MAX_ROWS or width > (_MAX_IN_LINE if height == 1 else _MAX_COLUMNS):
        images.append(_overview(mismatch.name, wrong))
    caption = "Around the first wrong element. <b>✗</b> marks each wrong one."
    caption += f" <b>{_NOTHING}</b> means that no thread wrote it." * bool(missed.any())
    return figure(caption + " Threads and blocks are counted x first." * (height > 1), *images)


def _images(layers: Sequence[_Layer], focus: int) -> list[str]:
    """Vectors line up in one picture, and each matrix has its own. `focus` is a flat index."""
    layers = [layer for layer in layers if layer.values.size]
    vectors = [layer for layer in layers if layer.values.ndim < 2]
    images = [image for one in layers if one.values.ndim >= 2 for image in _matrices(one, focus)]
    if vectors:
        images.insert(0 if layers[0].values.ndim < 2 else len(images), _vectors(vectors, focus))
    return images


def _around(at: int, length: int, most: int) -> slice:
    start = max(0, min(at - most // 3, length - most))
    return slice(start, min(length, start + most))


def _vectors(layers: Sequence[_Layer], focus: int) -> str:
    length = max(layer.values.size for layer in layers)
    columns = _around(focus, length, _MAX_IN_LINE)
    rows = [(one.title, one.labels(slice(1), columns)[0], one.fill) for one in layers]
    return _grid("", rows, columns, columns.stop < length).image("; ".join(r[0] for r in rows))


def _matrices(layer: _Layer, focus: int) -> list[str]:
    """One for each channel, if it has the shape of a colour image."""
    shape = layer.values.shape
    if len(shape) != 3 or shape[2] > _MAX_CHANNELS:
        return [_matrix(layer, focus)]
    name, comma, rest = layer.title.partition(",")
    images = []
    for n in range(shape[2]):
        marked, absent = (a if a is None else a[..., n] for a in (layer.marked, layer.absent))
        title = f"{name}[:, :, {n}]{comma}{rest}"
        channel = _Layer(title, layer.values[..., n], layer.fill, marked, absent)
        images.append(_matrix(channel, focus // shape[2]))
    return images


def _matrix(layer: _Layer, focus: int) -> str:
    height, width = as_matrix(layer.values.shape)
    rows = _around(focus // width, height, _MAX_ROWS)
    columns = _around(focus % width, width, _MAX_COLUMNS)
    labels = enumerate(layer.labels(rows, columns), rows.start)
    title = layer.title + " (part)" * (rows.stop - rows.start < height)
    outer = layer.values.shape[:-1]
    lines = [(",".join(map(str, np.unravel_index(n, outer))), row, layer.fill) for n, row in labels]
    return _grid(title, lines, columns, columns.stop < width).image(layer.title)


def _grid(
    title: str, rows: Sequence[tuple[str, list[str], str]], columns: slice, goes_on: bool
) -> Canvas:
    """Each row is a name, its labels and their fill."""
    canvas, heads = Canvas(), [str(n) for n in range(columns.start, columns.stop)]
    widest = max(len(label) for label in [*heads, *(cell for row in rows for cell in row[1])])
    pitch = (max(widest, 2) + 2) * drawing.CHARACTER
    x, y = max(len(row[0]) for row in rows) * drawing.CHARACTER + 6, 30 if title else 14
    canvas.text(0, 9, title)
    canvas.row(x, y - 4, pitch, heads + ["…"] * goes_on, drawing.FAINT)
    for number, (name, labels, fill) in enumerate(rows):
        top = y + number * _ROW
        canvas.text(x - 6, top + 13, name, "end", drawing.FAINT if title else drawing.INK)
        if labels:
            canvas.box(x, top, pitch * len(labels), _ROW, fill)
        for column in (n for n, label in enumerate(labels) if label.startswith(_CROSS)):
            canvas.box(x + column * pitch, top, pitch, _ROW, _WRONG)
        canvas.row(x, top + 13, pitch, labels)
    return canvas


def _overview(name: str, wrong: Array) -> str:
    """The whole array. Where a cell stands for several elements, one wrong one marks it."""
    cells = wrong.reshape(as_matrix(wrong.shape))
    for axis, most in enumerate((_MAP_ROWS, _MAP_COLUMNS if len(cells) > 1 else _MAP_WIDTH // 4)):
        starts = np.arange(0, cells.shape[axis], -(-cells.shape[axis] // most))
        cells = np.logical_or.reduceat(cells, starts, axis)
    across = _MAP_WIDTH // cells.shape[1] if len(cells) == 1 else 4
    down = _ROW if len(cells) == 1 else across
    canvas, title = Canvas(), f"all of {name}: hatched where wrong"
    canvas.text(0, 9, title)
    canvas.box(0, 16, cells.shape[1] * across, len(cells) * down, _WANTED)
    for is_wrong, row, column, rows, columns in rectangles(cells):
        for fill in (_WRONG, drawing.HATCH) if is_wrong else ():
            canvas.box(column * across, 16 + row * down, columns * across, rows * down, fill)
    return canvas.image(title)

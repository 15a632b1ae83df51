"""A preview of an array: its values, a plot or an image, in a bounded number of bytes.

Pictures are `<img>` tags with data URLs, which an untrusted notebook shows too.
"""

from __future__ import annotations

import math
from html import escape
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio_nb.cell.recording.fingerprint import Array
from kaio_nb.cell.view import Preview, describe, is_image

from .highlight import BLUE, GREY
from .images import images_html, not_finite, reals, scaled, value_range
from .markup import note_html, svg_url

_MAX_VALUES = 32
_MAX_TABLE = (12, 12)
_PLOT_WIDTH, _PLOT_HEIGHT = 360, 96
_PLOT_SAMPLES = 1 << 20


def values_text(array: Array) -> str:
    """The first and last values on one line, whatever numpy's print options are."""
    if array.size <= 10:
        return "[" + ", ".join(map(_number, array.flat)) + "]"
    head, tail = array.flat[:5], array.flat[array.size - 3 :]
    return "[" + ", ".join([*map(_number, head), "…", *map(_number, tail)]) + "]"


def table_text(array: Array) -> str:
    """Every value, where the panel shows them all."""
    array = np.atleast_1d(array.squeeze())
    if not (array.size and _is_table(array)):
        return values_text(array)
    rows = [list(map(_number, row)) for row in np.atleast_2d(array)]
    width = max(len(cell) for row in rows for cell in row)
    return "".join("\n  " + "  ".join(cell.rjust(width) for cell in row) for row in rows)


def preview_html(view: Preview, full: bool = False) -> str:
    return (
        '<div class=kn-result style="display:inline-block;vertical-align:top;max-width:100%;'
        f'margin:6px 24px 0 0"><div><b>{escape(view.name)}</b> <small>'
        f"{describe(view.array)} {escape(view.remark)}</small></div>{_body(view, full)}</div>"
    )


def _is_table(array: Array) -> bool:
    if array.ndim == 2:
        return all(n <= most for n, most in zip(array.shape, _MAX_TABLE, strict=True))
    return array.ndim == 1 and array.size <= _MAX_VALUES


def _body(view: Preview, full: bool) -> str:
    if view.array.size == 0:
        return "<small>empty</small>"
    array = np.atleast_1d(view.array.squeeze())
    if _is_table(array):
        return _table(np.atleast_2d(array), indexed=array.size > 1)
    values = f"<div><samp>{values_text(array)}</samp></div>"
    if array.ndim == 1:
        return _plot(view.name, array) + values
    if is_image(view.array):
        named = values.replace("<samp>", f"<samp>{escape(view.name)} = ", 1)
        return images_html(view, full) + named
    corner = ", ".join(["0"] * (array.ndim - 2))
    if corner and not is_image(array):
        values = note_html(f"Only [{corner}] is drawn.") + values
        array = array[(0,) * (array.ndim - 2)]
    return images_html(Preview(view.name, array), full) + values


def _number(value: Any) -> str:
    if isinstance(value, (np.integer, np.bool_)):
        return str(value)
    return f"{complex(value) if np.iscomplexobj(value) else float(value):.6g}"


def _table(rows: Array, indexed: bool) -> str:
    labelled = len(rows) > 1
    head = "<th></th>" * labelled + "".join(f"<th>{n}</th>" for n in range(rows.shape[1]))
    lines = [f"<tr>{head}</tr>"] if indexed else []
    for number, row in enumerate(rows):
        cells = "".join(f"<td>{_number(value)}</td>" for value in row)
        lines.append(f"<tr>{f'<th>{number}</th>' * labelled}{cells}</tr>")
    return f"<table class=kn-values>{''.join(lines)}</table>"


def _plot(name: str, array: Array) -> str:
    """Each column of pixels spans the lowest to the highest of its elements."""
    step = math.ceil(array.size / _PLOT_SAMPLES)
    values = reals(array[::step])
    low, high = value_range(values)
    bars = array.dtype.kind in "iub" and array.size <= _PLOT_WIDTH
    if bars:
        low, high = min(low, 0), max(high, 0)
    columns = min(values.size, _PLOT_WIDTH)
    starts = np.arange(columns) * values.size // columns
    left = 12 + 6 * max(len(f"{low:.4g}"), len(f"{high:.4g}"))

    def heights(of: NDArray[np.float64]) -> list[int]:
        """In tenths of a pixel."""
        tenths = 10 * (6 + _PLOT_HEIGHT * (1 - scaled(of, low, high)))
        return list(tenths.round().astype(int).tolist())

    tops = heights(np.fmax.reduceat(values, starts))
    bottoms = heights(np.zeros(columns) if bars else np.fmin.reduceat(values, starts))
    if bars:
        outline = f"M0 {bottoms[0]}" + "".join(f"V{top}h1" for top in tops) + f"V{bottoms[0]}"
    else:
        points = [*enumerate(tops), *reversed(list(enumerate(bottoms)))]
        outline = "M" + " ".join(f"{x} {y}" for x, y in points)
    width, height, base = left + _PLOT_WIDTH + 4, _PLOT_HEIGHT + 22, _PLOT_HEIGHT + 6
    svg = (
        f"<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' "
        f"font-family='sans-serif' font-size='10' fill='{GREY}' text-anchor='end'>"
        f"<path d='M{left} 6V{base}h{_PLOT_WIDTH}' fill='none' stroke='{GREY}' opacity='.4'/>"
        f"<path d='{outline}z' fill='{BLUE}' fill-opacity='.35' stroke='{BLUE}' "
        "stroke-linejoin='round' vector-effect='non-scaling-stroke' "
        f"transform='translate({left}) scale({_PLOT_WIDTH / columns:.4f} .1)'/>"
        f"<text x='{left - 5}' y='10'>{high:.4g}</text>"
        f"<text x='{left - 5}' y='{base}'>{low:.4g}</text>"
        f"<text x='{left + 5}' y='{height - 3}'>0</text>"
        f"<text x='{width - 4}' y='{height - 3}'>{array.size - 1}</text></svg>"
    )
    label = f"Plot of {name}, from {low:.4g} to {high:.4g}"
    remarks = filter(None, [f"1 element in {step} drawn" * (step > 1), not_finite(values)])
    return f'<img alt="{escape(label)}" src="{svg_url(svg)}">' + note_html(", ".join(remarks))

"""An array as a photograph or a heat map, with zoom, what it was made from, and what changed.

The switches need no script. They stay hidden unless the style sheet, which works them, is there.
"""

from __future__ import annotations

import base64
import math
import struct
import zlib
from html import escape

import numpy as np
from numpy.typing import NDArray

from kaio_nb.cell.recording.fingerprint import Array
from kaio_nb.cell.view import Preview, is_photograph

from .markup import note_html
from .pictures.drawing import plural

Reals = NDArray[np.float64]
Pixels = NDArray[np.uint8]

# The most pixels that are sent, and the size on the page.
_PHOTO_PIXELS, _HEAT_PIXELS, _FULL_PIXELS = 70_000, 26_000, 2_100_000
_PHOTO_SIDE, _HEAT_SIDE, _FULL_SIDE = 400, 240, 440
_LEVELS = 32
# From dark blue to yellow, rising in lightness so that it also reads in grey.
_COLOUR_MAP = np.array(
    [(24, 28, 84), (40, 92, 160), (46, 160, 152), (158, 208, 96), (252, 236, 140)]
)
_NOT_FINITE, _STRIPE = (232, 48, 128), (255, 0, 255)
_ZOOM = "".join(f"<option value={n}>{n}\u00d7</option>" for n in (1, 2, 4, 8, 16))


def reals(array: Array) -> Reals:
    """Complex numbers are drawn by their magnitude."""
    with np.errstate(all="ignore"):
        return (np.abs(array) if np.iscomplexobj(array) else array).astype(np.float64)


def scaled(values: Reals, low: float, high: float) -> Reals:
    """From 0 at `low` to 1 at `high`. Halving first keeps the widest range finite."""
    with np.errstate(all="ignore"):
        return np.clip(np.nan_to_num((values / 2 - low / 2) / (high / 2 - low / 2 or 1)), 0, 1)


def value_range(values: Reals) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def not_finite(values: Reals) -> str:
    return "" if np.isfinite(values).all() else "holds NaN or inf"


class _Frame:
    """The rows and columns that are drawn of images of one shape, and their size on the page."""

    def __init__(self, array: Array, full: bool) -> None:
        is_photo, shape = is_photograph(array), array.shape[:2]
        most = _FULL_PIXELS if full else _PHOTO_PIXELS if is_photo else _HEAT_PIXELS
        side = _FULL_SIDE if full else _PHOTO_SIDE if is_photo else _HEAT_SIDE
        share = min(1, math.sqrt(most / math.prod(shape)), 8 * math.sqrt(most) / max(shape))
        counts = [max(1, int(extent * share)) for extent in shape]
        self.starts = [np.arange(n) * extent // n for n, extent in zip(counts, shape, strict=True)]
        self.is_reduced = share < 1
        self.height, self.width = (max(16, side * extent // max(shape)) for extent in shape)

    def sample(self, array: Array) -> Reals:
        return reals(array[np.ix_(*self.starts)])

    def largest(self, array: Array) -> Array:
        """Of all the elements that each pixel stands for, so that a thin line is never lost."""
        for axis, starts in enumerate(self.starts):
            array = np.maximum.reduceat(array, starts, axis)
        return array

    def figure(self, title: str, png: bytes, key: str, attributes: str = "") -> str:
        return (
            f"<div {attributes or 'style=display:inline-block;vertical-align:top'}>"
            f'<div class=kn-frame style="width:{self.width}px;max-width:100%">'
            f'<img alt="{escape(title)}" width={self.width} height={self.height} class=kn-image '
            f'src="data:image/png;base64,{base64.b64encode(png).decode()}"></div>'
            f"{note_html(escape(f'{title}: {key}' if key else title))}</div>"
        )


def images_html(view: Preview, full: bool) -> str:
    array, base = view.array, view.base
    frame = _Frame(array, full)
    switches = f"<label style=display:none>zoom <select>{_ZOOM}</select></label>"
    figures = [frame.figure(base.name, *_drawn(frame, base.array))] if base else []
    name = f"{view.name} now" if base else view.name
    figures.append(frame.figure(name, *_drawn(frame, array, view.unwritten)))
    if base and base.array.shape == array.shape:
        box = "<input type=checkbox class=kn-differ>"
        switches += f"<label style=display:none>{box}show the difference</label>"
        attributes = "class=kn-difference style=display:none"
        figures.append(
            frame.figure("difference", *_difference(frame, base.array, array), attributes)
        )
    if frame.is_reduced:
        rows, columns = map(len, frame.starts)
        switches += f"<small>reduced to {columns}\u00d7{rows} pixels</small>"
    return (
        f'<div class="kn-images{" kn-reduced" * frame.is_reduced}">'
        f"<div class=kn-switches>{switches}</div>"
        f"<div class=kn-figures>{' '.join(figures)}</div></div>"
    )


def _drawn(frame: _Frame, array: Array, unwritten: Array | None = None) -> tuple[bytes, str]:
    """A PNG and its key."""
    values = frame.sample(array)
    values = values[:, :, :3] if values.ndim == 3 else values
    missed = np.zeros(values.shape[:2], bool)
    if unwritten is not None:
        missed = frame.largest(np.asarray(np.atleast_3d(unwritten).all(axis=2)))
    stripes = _stripes(missed)
    low, high = value_range(values[~missed])  # what no thread wrote may hold anything
    keys = [not_finite(values[~missed])]
    if is_photograph(array):
        if low >= 0 and high <= 255:
            low, high = 0, 1 if high <= 1.001 and array.dtype.kind not in "iu" else 255
        pixels, palette = (scaled(values, low, high) * 255).round().astype(np.uint8), b""
        if missed.any():
            pixels = pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)
            pixels[stripes] = _STRIPE
    else:
        pixels, palette = _heat(values, low, high)
        pixels[stripes] = _LEVELS + 1
        keys = [f"dark {low:.4g} to light {high:.4g}", keys[0] and f"{keys[0]} (pink)"]
    if unwritten is not None:
        keys.append(_unwritten_text(unwritten))
    return _png(pixels, palette), ", ".join(filter(None, keys))


def _unwritten_text(unwritten: Array) -> str:
    channels = np.atleast_3d(unwritten)
    whole = channels.all(axis=2)
    count, partly = int(np.sum(whole)), channels[~whole]
    texts = [f"no thread wrote the {plural(count, 'pixel')} under pink stripes"] * bool(count)
    if left := np.flatnonzero(partly.any(axis=0)).tolist():
        pixels = plural(int(np.sum(partly.any(axis=1))), "other pixel" if count else "pixel")
        texts.append(f"channel {' or '.join(map(str, left))} was not written in {pixels}")
    return "; ".join(texts)


def _stripes(missed: Array) -> Array:
    """The picture shows between them. An outline keeps a thin or lone gap from being lost."""
    rows, columns = np.ogrid[: missed.shape[0], : missed.shape[1]]
    diagonals = (rows + columns) // max(1, max(missed.shape) // 160)
    around = np.pad(missed, 1)
    inside = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
    stripes: Array = missed & ((diagonals % 5 == 0) | ~inside)
    return stripes


def _difference(frame: _Frame, old: Array, new: Array) -> tuple[bytes, str]:
    """In bands of rows, so that a large image takes little memory."""
    rows, columns = frame.starts
    gaps, count = np.empty((len(rows), len(columns))), 0
    step = max(1, len(rows) * (1 << 18) // new.size)
    for first in range(0, len(rows), step):
        starts = rows[first : first + step]
        end = rows[first + step] if first + step < len(rows) else len(new)
        a, b = reals(old[starts[0] : end]), reals(new[starts[0] : end])
        with np.errstate(all="ignore"):
            band = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
        band = np.maximum.reduce(list(np.moveaxis(np.atleast_3d(band), 2, 0)))
        count += int(np.count_nonzero(band))
        band = np.maximum.reduceat(band, starts - starts[0], 0)
        gaps[first : first + step] = np.maximum.reduceat(band, columns, 1)
    largest = value_range(gaps)[1]
    pixels, palette = _heat(gaps, 0, largest)
    pixels[(pixels == 0) & (gaps != 0)] = 1
    total = math.prod(new.shape[:2])
    key = f"{count:,} of {total:,} pixels differ, from black for none to yellow for {largest:.4g}"
    return _png(pixels, bytes(3) + palette[3:]), key if count else "no pixel differs"


def _heat(values: Reals, low: float, high: float) -> tuple[Pixels, bytes]:
    """Indexed pixels and their palette."""
    stops = np.linspace(0, _LEVELS - 1, len(_COLOUR_MAP))
    ramp = np.stack([np.interp(np.arange(_LEVELS), stops, c) for c in _COLOUR_MAP.T], axis=1)
    pixels = (scaled(values, low, high) * (_LEVELS - 1)).round().astype(np.uint8)
    pixels[~np.isfinite(values)] = _LEVELS
    return pixels, np.vstack([ramp, _NOT_FINITE, _STRIPE]).astype(np.uint8).tobytes()


def _png(pixels: Pixels, palette: bytes) -> bytes:
    """Grey, RGB or indexed. Each row is stored as its difference from the row above."""
    height, width = pixels.shape[:2]
    rows = pixels.reshape(height, -1)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0] = 0 if palette else 2
    filtered[:, 1:] = rows
    if not palette:
        filtered[1:, 1:] -= rows[:-1]
    colour_type = 3 if palette else 2 if pixels.ndim == 3 else 0
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, colour_type, 0, 0, 0),
        *([b"PLTE" + palette] if palette else []),
        b"IDAT" + zlib.compress(filtered.tobytes(), 4),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )

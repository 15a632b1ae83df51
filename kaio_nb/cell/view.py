"""The plain data that a panel and its controls show."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from kaio_nb.cell.recording.fingerprint import Array
from kaio_nb.codegen.listing import Listing
from kaio_nb.support.errors import Dim3
from kaio_nb.support.source import Source

if TYPE_CHECKING:
    from kaio_nb.arrays.device_array import DeviceArray
    from kaio_nb.checker import Report
    from kaio_nb.programs.run import ProgramResult


@dataclass(frozen=True)
class LaunchSummary:
    grid: Dim3
    block: Dim3
    inferred: bool
    backend: str
    device: str
    seconds: float | None


@dataclass(frozen=True)
class Preview:
    """An image is drawn beside its `base`. `unwritten` marks the elements that no thread wrote."""

    name: str
    array: Array
    remark: str = ""
    base: Preview | None = None
    unwritten: Array | None = None


@dataclass(frozen=True)
class Code:
    """Of a whole program's source, only some `lines` are shown."""

    source: Source
    language: str
    listing: Listing | None = None
    target: str = "ptx"
    lines: range | None = None


@dataclass(frozen=True)
class Run:
    """With no `launch`, `status` says how far it got, and `warnings` say what a launch lacks.

    It `is_judged` where an exercise's verdict stands above it, and so gives none of its own.
    """

    name: str
    code: Code | None = None
    launch: LaunchSummary | None = None
    bindings: Sequence[str] = ()
    results: Sequence[Preview] = ()
    report: Report | None = None
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    status: str = "compiled, not launched"
    is_judged: bool = False
    drawn: tuple[str, str] | None = None  # what `Shell.draw_ahead` made of `code` and `report`


@dataclass(frozen=True)
class ProgramView:
    """`panels` has what `Shell.draw_run` made of each kernel's launch, by its name."""

    result: ProgramResult
    panels: Mapping[str, str]


@dataclass(frozen=True)
class Settings:
    """Expressions, as on the `%%kernel` line. An empty grid is inferred.

    `numbers` are the constants and the scalar arguments.
    """

    grid: str
    block: str
    backend: str
    numbers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """A re-run on private copies. `line` is the `%%kernel` line that reproduces it, if any can."""

    run: Run
    line: str
    differs: bool
    verdict: str
    prints: str = ""


@dataclass(frozen=True)
class Timing:
    """One backend in a comparison. With no `seconds` it did not run, and `outcome` says why."""

    backend: str
    device: str
    seconds: float | None
    outcome: str


def shape_text(shape: Dim3, between: str = ",") -> str:
    """Without the trailing ones."""
    used = 3 if shape[2] != 1 else 2 if shape[1] != 1 else 1
    return between.join(map(str, shape[:used]))


def describe(array: Array | DeviceArray) -> str:
    """As in "f32[3, 4]"."""
    name = "record" if array.dtype.names else array.dtype.name
    for long, short in (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
        name = name.replace(long, short)
    return f"{name}[{', '.join(map(str, array.shape))}]"


def clip(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def is_image(array: Array) -> bool:
    """Whether it is drawn pixel by pixel, as a photograph or as a heat map."""
    return is_photograph(array) or (array.ndim == 2 and min(array.shape) > 32)


def is_photograph(array: Array) -> bool:
    if array.ndim == 3:
        return array.shape[2] in (3, 4) and min(array.shape[:2]) > 8
    return array.ndim == 2 and array.dtype == np.uint8 and min(array.shape) > 32

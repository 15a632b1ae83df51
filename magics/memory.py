"""The little that one cell's run leaves for the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from kaio_nb.runtime import Call

from .record import Record


@dataclass
class Memory:
    """`outputs` has the fingerprints of each kernel's last results.

    `trial` is the notebook's latest re-run, with the cell's kernel that it came from.
    Holding only one bounds the memory that playing with the controls can take.
    """

    helpers: dict[str, object] = field(default_factory=dict)
    outputs: dict[str, Mapping[str, Record]] = field(default_factory=dict)
    trial: tuple[object, Call] | None = None

"""Triton: its own compiler makes PTX for sm_80, with no GPU, and the PTX reader does the rest.

module      the `@triton.jit` functions of a cell
compiler    one compilation for each `Variant` that Triton tells apart
places      the user's lines, in Triton's errors and in what it writes
definition  parameters and lowering
replicas    no loads whose values go nowhere, which the checker would take for races
"""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import TYPE_CHECKING

from kaio_nb.support.errors import BackendUnavailable

if TYPE_CHECKING:
    from kaio_nb.frontends.protocol import Module
    from kaio_nb.support.source import Source

# The listings that only a Triton kernel has.
STAGES = ("ttir", "ttgir")


def parse(
    source: Source, scope: Mapping[str, object], entry: str | None, constants: Mapping[str, object]
) -> Module:
    if importlib.util.find_spec("triton") is None:
        raise BackendUnavailable(
            "a Triton kernel needs Triton's compiler, which is not installed",
            hint="on Linux, `pip install triton`; it needs no GPU",
        )
    from kaio_nb.frontends.triton.module import read_module

    return read_module(source, scope)

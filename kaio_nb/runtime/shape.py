"""Reads a launch's grid and block, and holds them to the device's limits."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from kaio_nb import ir
from kaio_nb.backends.protocol import Limits
from kaio_nb.support.errors import Dim3, LaunchError
from kaio_nb.support.source import Span


def dims(value: Any, what: str) -> Dim3:
    """`4`, `(4,)` and `[4, 1]` are all (4, 1, 1)."""
    several = isinstance(value, (tuple, list)) or (
        isinstance(value, np.ndarray) and value.ndim == 1
    )
    items = [whole(item, f"the {what}") for item in (value if several else [value])]
    if not 1 <= len(items) <= 3:
        raise LaunchError(f"the {what} has {len(items)} axes, but it can have only 1, 2 or 3")
    x, y, z = (*items, 1, 1)[:3]
    return x, y, z


def whole(value: Any, what: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        if isinstance(value, (float, np.floating)):
            hint = "`/` gives a float: to round a division up, write (n + block - 1) // block"
            raise LaunchError(f"{what} must be whole numbers, not {value}", hint=hint) from None
        raise LaunchError(f"{what} must be whole numbers, not a {type(value).__name__}") from None
    if number < 0:
        raise LaunchError(f"{what} cannot be negative, but it is {number}")
    return number


def show(shape: Dim3) -> str:
    """Without the trailing axes of 1."""
    return str(shape if shape[2] != 1 else shape[:2] if shape[1] != 1 else shape[0])


def in_words(grid: Dim3, block: Dim3) -> str:
    """As in "4 blocks of 256 threads"."""

    def count(shape: Dim3, noun: str) -> str:
        sizes = show(shape).strip("()").replace(", ", "\u00d7")
        return f"{sizes} {noun}{'s' * (math.prod(shape) != 1)}"

    return f"{count(grid, 'block')} of {count(block, 'thread')}"


def check_block(block: Dim3, limits: Limits) -> None:
    threads = math.prod(block)
    if threads == 0:
        raise LaunchError(f"a block needs at least one thread, but the block is {show(block)}")
    if threads > limits.threads:
        raise LaunchError(
            f"block {show(block)} has {threads} threads, and the limit is {limits.threads}",
            hint="use a smaller block and a larger grid",
        )
    check_axes("block", block, limits.block)


def check_launch(function: ir.Function, grid: Dim3, shared_bytes: int, limits: Limits) -> None:
    check_axes("grid", grid, limits.grid)
    if function.grid_limit:
        check_axes(
            "grid", grid, function.grid_limit, "this kernel's 32-bit indices reach no further"
        )
    buffers = [b for b in ir.buffers(function.body) if b.space == "shared"]
    may_be_large = shared_bytes or any(b.tiled for b in buffers)
    static = sum(b.nbytes for b in buffers) if may_be_large else 0
    if static + shared_bytes > limits.shared_bytes:
        raise LaunchError(
            f"the launch needs {static + shared_bytes} bytes of shared memory, and the limit is "
            f"{limits.shared_bytes}"
        )


def check_resident(grid: Dim3, limits: Limits, span: Span) -> None:
    if math.prod(grid) > limits.resident_blocks:
        raise LaunchError(
            f"the kernel synchronises its whole grid, so all {math.prod(grid)} blocks must run at "
            f"once, and the limit is {limits.resident_blocks}",
            span,
            "launch fewer blocks, and cover the data with a grid-stride loop",
        )


def check_axes(what: str, shape: Dim3, limit: Dim3, hint: str = "") -> None:
    for axis, size, most in zip("xyz", shape, limit, strict=True):
        if size > most:
            raise LaunchError(
                f"the {what} is {size} along {axis}, and the limit is {most}", hint=hint
            )

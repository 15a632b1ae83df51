"""What passes need to know about a code generator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from kaio_nb import ir
from kaio_nb.support.errors import Dim3

# By the last axis that a kernel uses.
_DEFAULT_BLOCKS = {"x": (256, 1, 1), "y": (16, 16, 1), "z": (8, 8, 4)}


@dataclass(frozen=True)
class Target:
    """`native` holds the operations outside the core that the target implements itself, each with
    the type that "T" stands for (bool where there is none). Passes expand the others.

    A constant loop is unrolled unasked while that gives at most `unroll_budget` statements.
    With None, it is not even unrolled to keep a local array in registers.
    A target that `runs_past_faults` lets a thread go on after an access has failed its check.
    One that `drops_tails` gets a variant with no guards for launches that fit their data exactly.
    One with matrix instructions has a pass to `lower` intrinsics, in place of the portable one.
    """

    name: str
    native: frozenset[tuple[str, ir.Scalar]] = frozenset()
    unroll_budget: int | None = 512
    warp_size: int = 32
    runs_past_faults: bool = False
    drops_tails: bool = False
    lower: Callable[[ir.Function], ir.Function] | None = None


def positions_used(function: ir.Function) -> set[str]:
    """Those that say what shape of launch it is written for."""
    ops = (s for s in ir.walk(function.body) if isinstance(s, ir.Op) and "." in s.name)
    return {s.name for s in ops if s.span.via != ir.OTHER_AXES}


def default_block(function: ir.Function) -> Dim3:
    """For a launch or a listing that names none."""
    return _DEFAULT_BLOCKS[max((name[-1] for name in positions_used(function)), default="x")]

"""The order in which passes run."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

from kaio_nb import ir
from kaio_nb.analysis.proof import Proof, find_proof
from kaio_nb.analysis.ranges import LaunchRanges
from kaio_nb.passes.lowering.expansion import inline_library
from kaio_nb.passes.lowering.intrinsics import has_intrinsics, lower_intrinsics, watch_intrinsics
from kaio_nb.passes.optimising.dead_code import remove_dead_code
from kaio_nb.passes.optimising.full_warps import fold_full_warps
from kaio_nb.passes.optimising.local_arrays import split_local_arrays
from kaio_nb.passes.optimising.narrowing import apply_proof
from kaio_nb.passes.optimising.simplification import simplify, unroll
from kaio_nb.passes.optimising.unrolling import Unrolling
from kaio_nb.passes.target import Target
from kaio_nb.support import context
from kaio_nb.support.errors import CompileError

_P = ParamSpec("_P")
_R = TypeVar("_R")


def expand(function: ir.Function, target: Target) -> ir.Function:
    """Replace each operation that the target lacks with its definition, and change nothing else."""
    if has_intrinsics(function):
        # A warp that lacks a lane only through its fault must not report that as well.
        function = run(watch_intrinsics, run(fold_full_warps, function))
    return run(inline_library, function, target)


def optimise(function: ir.Function, target: Target, checked: bool) -> ir.Function:
    """Do all that does not depend on the launch. Set `function.block` first, if it is known."""
    function = replace(
        function,
        runs_past_faults=target.runs_past_faults,
        drops_tails=target.drops_tails,
        is_checked=checked,
    )
    function = _unrolled(run(simplify, function, checked), target)
    if (split := run(split_local_arrays, function)) is not function:
        function = run(simplify, split)
    if has_intrinsics(function):
        lowered = run(lower_intrinsics, run(remove_dead_code, function), target)
        function = run(simplify, lowered, checked)
    return run(remove_dead_code, function)


def prove(optimised: ir.Function, ranges: LaunchRanges) -> Proof:
    """What holds for every launch within the ranges."""
    return run(find_proof, optimised, ranges)


def specialise(optimised: ir.Function, proof: Proof, target: Target) -> ir.Function:
    """The function that a code generator gets, for the launches that have this proof.

    Parameters may become i32. Only core and native operations are left, and every `For` has a
    direction.
    """
    function = run(simplify, run(apply_proof, optimised, proof))
    if (expanded := run(inline_library, function, target)) is not function:
        function = _unrolled(run(simplify, expanded), target)
    if (folded := run(fold_full_warps, function)) is not function:
        function = run(simplify, folded)
    return run(remove_dead_code, function)


def _unrolled(function: ir.Function, target: Target) -> ir.Function:
    unrolling = Unrolling(function, target.unroll_budget)
    return run(unroll, function, unrolling) if unrolling.has_work else function


def run(
    step: Callable[Concatenate[ir.Function, _P], _R],
    function: ir.Function,
    *args: _P.args,
    **kwargs: _P.kwargs,
) -> _R:
    """Run a pass, verify its result if asked to, and tell the open traces."""
    start = time.perf_counter()
    try:
        result = step(function, *args, **kwargs)
    except RecursionError:
        raise CompileError(
            f"{function.name} is nested too deeply to compile",
            hint="use a loop or a table in place of a very long chain of branches",
        ) from None
    seconds = time.perf_counter() - start
    after = result if isinstance(result, ir.Function) else function
    if after is not function and os.environ.get("KAIO_VERIFY") == "1":
        ir.verify(after)
    for recorder in tuple(context.root.recorders):
        recorder.add_pass(step.__name__, after, start, seconds)
    return result

"""`--tune`: makes candidates of the lists on the `%%kernel` line, and finds the fastest."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kaio_nb import ir
from kaio_nb.api import Kernel
from kaio_nb.cell.bind import HOW_TO_TUNE, Bindings, value_text
from kaio_nb.cell.parse import Options
from kaio_nb.measure import space
from kaio_nb.measure.tuned import autotune
from kaio_nb.measure.tuning import Tuning
from kaio_nb.runtime.call import Call
from kaio_nb.support.errors import CompileError


def tune(
    kernel: Kernel, arguments: Mapping[str, object], scope: Mapping[str, Any], bound: Bindings
) -> tuple[Tuning, Options]:
    """The tuning, and the options that launch its winner."""
    lists, options = bound.lists, bound.options
    found = _candidates(kernel, arguments, scope, lists, options)
    candidates = list(itertools.islice(found, space.MAX_CANDIDATES + 1))
    if len(candidates) < 2:
        hint = f"{HOW_TO_TUNE}; a grid can follow the block: `--grid (n + block - 1) // block`"
        raise options.error("there is nothing to tune", "--tune", hint)
    tuned = autotune(kernel, candidates)
    fixed = {name: value for name, value in arguments.items() if name not in lists}
    tuning = tuned._tuning(fixed, options.backend or None, options.checked, options.retune)
    best = tuning.best
    texts = {n: _expression(best[n], lists[n], options.bindings[n], scope) for n in lists}
    shapes: dict[str, Any] = {name: value_text(best[name]) for name in space.SHAPES if name in best}
    done = "tune", "retune", "time"
    given = {n: v for n, v in {**options.given, **shapes}.items() if n not in done}
    spent = bound.only_for_the_shape()
    bindings = {n: text for n, text in {**options.bindings, **texts}.items() if n not in spent}
    return tuning, replace(options, line="", bindings=bindings, given=given, **shapes)


def _expression(value: object, values: Any, source: str, scope: Mapping[str, Any]) -> str:
    """What gives the value on a `%%kernel` line. `source` gives the list that it is in."""
    if value is None or isinstance(value, str):
        return repr(value)
    text, items = value_text(value), value if isinstance(value, tuple) else [value]
    if scope.get(text) is value or all(isinstance(n, (int, float, np.number)) for n in items):
        return text
    if getattr(scope.get("np"), text, None) is value:
        return f"np.{text}"
    at = next(at for at, other in enumerate(values) if other is value)
    return f"{source}[{at}]" if source.isidentifier() else f"({source})[{at}]"


def _candidates(
    kernel: Kernel,
    arguments: Mapping[str, object],
    scope: Mapping[str, Any],
    lists: Mapping[str, Any],
    options: Options,
) -> Iterator[space.Candidate]:
    combinations = space.candidates(lists)

    @functools.cache
    def example(block: str) -> Call:
        """The first of them that compiles, to see which axes the kernel uses."""
        free, errors = replace(options, grid="1", block=block, shared_bytes=""), []
        for constants in combinations:
            variant = Kernel(kernel.module, kernel.definition, {**kernel.constants, **constants})
            given = {name: constants.get(name, value) for name, value in arguments.items()}
            try:
                return free.plan(kernel if constants is combinations[0] else variant, given, scope)
            except CompileError as error:
                errors.append(error)
        raise errors[0]

    for constants in combinations:
        for block in _blocks(kernel, {**scope, **constants}, options, example):
            shaped = {**constants} if block is None else {**constants, "block": block}
            names = {**scope, **shaped}
            for grid in _grids(names, options, example):
                candidate = shaped if grid is None else {**shaped, "grid": grid}
                if not options.shared_bytes.strip():
                    yield candidate
                    continue
                for size in _listed(options.evaluate(options.shared_bytes, names)):
                    yield {**candidate, "shared_bytes": size}


def _listed(value: Any) -> Iterable[Any]:
    return value if isinstance(value, (list, range)) else [value]


def _blocks(
    kernel: Kernel, scope: Mapping[str, Any], options: Options, example: Callable[[str], Call]
) -> Iterable[Any]:
    """A fixed grid keeps its block, since another block would cover other elements."""
    if options.block.strip():
        return _listed(options.evaluate(options.block.strip(), scope))
    if kernel.definition.block or (options.grid.strip() and "block" not in options.grid):
        return [None]
    return space.usual_blocks(sum(size > 1 for size in example("").block))


def _grids(
    scope: Mapping[str, Any], options: Options, example: Callable[[str], Call]
) -> Iterable[Any]:
    if not options.grid.strip():
        return [None]
    value = options.evaluate(options.grid.strip(), scope)
    if isinstance(value, range) or (isinstance(value, list) and not _is_one_grid(value, example)):
        return value
    grid = options.shape("grid", scope) or ()
    return [grid[0] if len(grid) == 1 else grid or None]


def _is_one_grid(value: list[Any], example: Callable[[str], Call]) -> bool:
    """Without --tune, `[4, 4]` is one grid, and it stays so for a kernel that has those axes."""
    if len(value) > 3 or any(isinstance(size, (tuple, list)) for size in value):
        return False
    if all(size == 1 for size in value[1:]):
        return True
    call = example("1")
    used = {s.name for s in ir.walk(call.function.body) if isinstance(s, ir.Op)}
    return bool(call.binding.compiled.lowered.unreadable or used & {"block_idx.y", "block_idx.z"})

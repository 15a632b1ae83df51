"""`--tune`: makes candidates of the lists on the `%%kernel` line, and finds the fastest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from kaio_nb.runtime import Kernel
from kaio_nb.runtime.measuring import space
from kaio_nb.runtime.measuring.tuned import autotune
from kaio_nb.runtime.measuring.tuning import Tuning

from .binding import value_text
from .options import Options

_HOW = "give a list to try, as in `TILE=[8, 16, 32]` or `--block [64, 128, 256]`"


def lists_in(given: Mapping[str, object], options: Options) -> dict[str, Any]:
    """The bindings that list values to try."""
    lists = {name: value for name, value in given.items() if isinstance(value, (list, range))}
    for name, values in lists.items():
        if not values:
            raise options.error(f"there is no value of {name} to try", options.bindings[name], _HOW)
    return lists


def tune(
    kernel: Kernel,
    arguments: Mapping[str, object],
    scope: Mapping[str, Any],
    lists: Mapping[str, Any],
    options: Options,
) -> tuple[Tuning, Options]:
    """The tuning, and the options that launch its winner."""
    candidates = list(_candidates(kernel, arguments, scope, lists, options))
    if len(candidates) < 2:
        hint = f"{_HOW}; a --grid can follow the block, as in `--grid n // block`"
        raise options.error("there is nothing to tune", "--tune", hint)
    tuned = autotune(kernel, candidates)
    fixed = {name: value for name, value in arguments.items() if name not in lists}
    tuning = tuned._tuning(fixed, options.backend or None, options.checked)
    texts = {name: value_text(value) for name, value in tuning.best.items()}
    shapes: dict[str, Any] = {name: texts.pop(name) for name in space.SHAPES if name in texts}
    given = {n: v for n, v in {**options.given, **shapes}.items() if n not in ("tune", "time")}
    bindings = {**options.bindings, **texts}
    return tuning, replace(options, line="", bindings=bindings, given=given, **shapes)


def _candidates(
    kernel: Kernel,
    arguments: Mapping[str, object],
    scope: Mapping[str, Any],
    lists: Mapping[str, Any],
    options: Options,
) -> Iterator[space.Candidate]:
    for constants in space.candidates(lists):
        for block in _blocks(kernel, arguments, {**scope, **constants}, options):
            names, candidate = {**scope, **constants}, {**constants}
            if block is not None:
                names["block"] = candidate["block"] = block
            if grid := options.shape("grid", names):
                candidate["grid"] = grid if len(grid) > 1 else grid[0]
            if options.shared_bytes.strip():
                candidate["shared_bytes"] = options.evaluate(options.shared_bytes, names)
            yield candidate


def _blocks(
    kernel: Kernel, arguments: Mapping[str, object], scope: Mapping[str, Any], options: Options
) -> list[Any]:
    """A fixed grid keeps its block, since another block would cover other elements."""
    if options.block.strip():
        value = options.evaluate(options.block.strip(), scope)
        return list(value) if isinstance(value, (list, range)) else [value]
    if kernel.definition.block or (options.grid.strip() and "block" not in options.grid):
        return [None]
    free = replace(options, grid="1", shared_bytes="")
    return space.usual_blocks(sum(size > 1 for size in free.plan(kernel, arguments, scope).block))

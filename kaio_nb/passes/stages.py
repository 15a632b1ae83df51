"""Runs passes, and shows each one's result and time to whoever is watching."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeVar

from kaio_nb import ir
from kaio_nb.errors import CompileError

_P = ParamSpec("_P")
_R = TypeVar("_R")


@dataclass(frozen=True)
class Stage:
    """One finished pass and the IR after it. `start` is on the clock of `time.perf_counter`."""

    name: str
    function: ir.Function
    start: float
    seconds: float


_observers: ContextVar[tuple[Callable[[Stage], None], ...]] = ContextVar("observers", default=())


@contextmanager
def observe(observer: Callable[[Stage], None]) -> Iterator[None]:
    """Call `observer` after each pass that this thread runs inside the `with` block."""
    token = _observers.set((*_observers.get(), observer))
    try:
        yield
    finally:
        _observers.reset(token)


def run(
    step: Callable[Concatenate[ir.Function, _P], _R],
    function: ir.Function,
    *args: _P.args,
    **kwargs: _P.kwargs,
) -> _R:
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
    for observer in _observers.get():
        observer(Stage(step.__name__, after, start, seconds))
    return result

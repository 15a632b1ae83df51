"""Makes launchable kernels of the functions in `kaio_nb.ops.kernels`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from kaio_nb.frontends.protocol import Lowered, Specialisation
from kaio_nb.frontends.python import from_function
from kaio_nb.runtime import Call, Kernel, plan
from kaio_nb.runtime.measuring.tuned import TunedKernel, autotune

# While it is set, it is told of each launch and of the arguments that were given by position.
listener: ContextVar[Callable[[Call, Sequence[Any]], None] | None] = ContextVar(
    "listener", default=None
)


class LibraryKernel(Kernel):
    """A kernel that the user did not write, so the notebook neither checks nor shows it."""

    def _lower(self, specialisation: Specialisation) -> Lowered:
        """No cell changes its helpers or constants, so a launch need not look them up again."""
        return replace(super()._lower(specialisation), is_current=lambda: True)

    def _run(self, call: Call) -> None:
        call.run(wait=False)

    def _launch(
        self, options: tuple[Any, ...], stream: object, /, *args: object, **kwargs: object
    ) -> None:
        if (note := listener.get()) is None:
            super()._launch(options, stream, *args, **kwargs)
            return
        call = plan(self, self._match(args, kwargs), *options)
        self._run(call)
        note(call, args)


@functools.cache
def kernel_of(function: Callable[..., None], **constants: Any) -> Kernel:
    module = from_function(function)
    return LibraryKernel(module, next(iter(module.kernels.values())), constants)


@functools.cache
def tuned(
    function: Callable[..., None],
    grid: Callable[..., int],
    candidates: tuple[tuple[tuple[str, Any], ...], ...],
) -> TunedKernel:
    return autotune(kernel_of(function), map(dict, candidates), grid=grid)


def cdiv(count: int, size: int) -> int:
    """How many groups of `size` it takes to hold `count`."""
    return -(-count // size)

"""`Exercise`: what a teacher writes, and the cases that it stands for."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from kaio_nb.api import Kernel
from kaio_nb.exercises.budgets import MEANINGS
from kaio_nb.exercises.case import Array, Case
from kaio_nb.exercises.trial import try_cases
from kaio_nb.exercises.verdict import Verdict
from kaio_nb.runtime import shape
from kaio_nb.support import context


@dataclass(frozen=True, repr=False, eq=False)
class Exercise:
    """A task for a kernel in any language. `%%kernel --exercise NAME` gives feedback on it, and
    `check` asserts it::

        adding = Exercise(
            "Add two vectors",
            sizes=dict(n=[8, 64, 100]),
            inputs=lambda rng, n: dict(x=rng.random(n), y=rng.random(n)),
            reference=lambda x, y: x + y,
            block=32,
            parallel=True,
        )

    The lists in `sizes` are read side by side, and each position is one case. Every function here,
    like the kernel, takes the sizes and inputs that it needs by name.

    `reference` gives the array that the kernel must leave in `out`, or a dict of arrays by name.
    With no `grid`, there is a thread for each element of the first of them. `budget` caps the
    checker's counts. The launch and the caps may be functions too. `tolerance` is relative.
    `parallel` fails a kernel whose threads all do the same work, or leave it to a few.
    """

    title: str
    _: KW_ONLY
    sizes: Mapping[str, Sequence[Any]]
    inputs: Callable[..., Mapping[str, Any]]
    reference: Callable[..., Any]
    block: Any
    grid: Any = None
    shared_bytes: Any = 0
    budget: Mapping[str, Any] = field(default_factory=dict)
    tolerance: float | None = None
    parallel: bool = False

    def __post_init__(self) -> None:
        """A mistake in the statement is raised here, where its author sees it."""
        lists = list(self.sizes.values()) if isinstance(self.sizes, Mapping) else []
        lengths = {len(values) if hasattr(values, "__len__") else 0 for values in lists}
        if len(lengths) != 1 or 0 in lengths:
            raise ValueError("sizes must hold lists of one length, as in dict(n=[8, 64, 100])")
        for name in self.budget:
            if name not in MEANINGS:
                raise ValueError(f"there is no budget called {name}: use {', '.join(MEANINGS)}")
        next(self._cases())

    def __repr__(self) -> str:
        return f"<exercise {self.title!r}>"

    def check(self, kernel: Kernel) -> None:
        """Raise an AssertionError that says what is wrong, unless the kernel passes every case."""
        __tracebackhide__ = True
        verdict = self._verdict(kernel)
        if notebook := context.notebook():
            notebook.show_verdict(verdict)
        if not verdict.passed:
            error = AssertionError(str(verdict))
            # IPython shows this in place of a traceback through our code.
            vars(error)["_render_traceback_"] = lambda: [f"AssertionError: {verdict}"]
            raise error

    def _verdict(self, kernel: Kernel) -> Verdict:
        if not isinstance(kernel, Kernel):
            getattr(kernel, "definition", None)  # A kernel that failed to compile says why.
            raise TypeError(
                f"an exercise checks a kernel, not {kernel!r:.80}. "
                "Make one with %%kernel, @kaio_nb.kernel or kaio_nb.compile"
            )
        return try_cases(self.title, kernel, list(self._cases()))

    def _cases(self) -> Iterator[Case]:
        for seed, values in enumerate(zip(*self.sizes.values(), strict=True), 1):
            yield self._case(dict(zip(self.sizes, values, strict=True)), seed)

    def _case(self, sizes: Mapping[str, Any], seed: int) -> Case:
        inputs = _resolve("inputs", self.inputs, {"rng": np.random.default_rng(seed), **sizes})
        if not isinstance(inputs, Mapping):
            raise TypeError("inputs must give a dict, as in lambda rng, n: dict(x=rng.random(n))")
        known = {**sizes, **inputs}
        results = _resolve("reference", self.reference, known)
        results = results if isinstance(results, Mapping) else {"out": results}
        expected = {
            name: _expected(name, value, known.get(name))
            for name, value in results.items()
            if value is not None
        }
        if not expected:
            raise TypeError("reference must give an array, or a dict of arrays")
        block = _resolve("block", self.block, known)
        grid = _resolve("grid", self.grid, known)
        if grid is None:
            grid = _covering(next(iter(expected.values())), block)
        return Case(
            sizes,
            inputs,
            expected,
            frozenset(results) - frozenset(expected),
            shape.dims(grid, "grid"),
            shape.dims(block, "block"),
            _resolve("shared_bytes", self.shared_bytes, known),
            {name: _resolve(name, limit, known) for name, limit in self.budget.items()},
            self.tolerance,
            self.parallel,
        )


def _resolve(what: str, value: Any, known: Mapping[str, Any]) -> Any:
    """A function gets what its parameters name. Arrays are copied, so it may work in place."""
    if not callable(value):
        return value
    given = {}
    for name, parameter in inspect.signature(value).parameters.items():
        if name in known:
            given[name] = known[name].copy() if isinstance(known[name], np.ndarray) else known[name]
        elif parameter.default is parameter.empty:
            raise TypeError(f"{what} takes {name}, but the exercise has only {', '.join(known)}")
    return value(**given)


def _expected(name: str, result: Any, start: Any) -> Array:
    """An output that is also an input keeps that input's type."""
    array = np.atleast_1d(result)
    if start is None:
        return array
    if np.shape(start) != array.shape:
        raise ValueError(
            f"reference gives {name} the shape {array.shape}, but inputs gives it {np.shape(start)}"
        )
    return array.astype(start.dtype)


def _covering(array: Array, block: Any) -> tuple[int, ...]:
    """The array's leading axes are the block's in reverse: rows go along y, and columns along x."""
    threads = shape.dims(block, "block")[: np.size(block)]
    if len(threads) > array.ndim:
        raise ValueError(f"give a grid: a block of {threads} cannot cover the shape {array.shape}")
    extents = array.shape[: len(threads)][::-1] if len(threads) > 1 else (array.size,)
    return tuple(math.ceil(n / max(size, 1)) for n, size in zip(extents, threads, strict=True))

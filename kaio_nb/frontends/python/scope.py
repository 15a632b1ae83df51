"""Where a function finds the names that it does not assign, and how to tell that they changed."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import CellType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaio_nb.frontends.python import syntax
from kaio_nb.support.source import Lines, Source, Span

MISSING = object()


class Assignment(NamedTuple):
    """A top-level statement, by its `order` in the source. `path` picks from nested tuples."""

    order: int
    value: ast.expr
    path: tuple[int, ...] = ()


class Import(NamedTuple):
    order: int
    module: str
    attribute: str = ""


@dataclass(eq=False)
class Scope:
    """`functions` and `statements` are the source's own top level.

    Until the source's other code has been run in `namespace`, its statements come first. Once it
    is `hosted` there, the namespace does, so that later cells can change a constant.
    """

    source: Source
    namespace: Mapping[str, object]
    cells: Mapping[str, CellType] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    statements: dict[str, list[Assignment | Import]] = field(default_factory=dict)
    starred: list[str] = field(default_factory=list)
    hosted: bool = False
    _spans: dict[ast.AST, Span] = field(default_factory=dict)

    def span(self, node: ast.expr | ast.stmt | ast.arg) -> Span:
        span = self._spans.get(node)
        if span is None:
            span = self._spans[node] = syntax.span_of(self.source, node)
        return span


@dataclass(eq=False)
class Function:
    """A `def`. Where Python has run it, `evaluated` holds its annotations and defaults.

    `signature` is the one given to `cuda.jit`, as text or as the decorator's argument.
    """

    node: ast.FunctionDef
    scope: Scope
    numba: bool = False
    signature: ast.expr | str | None = None
    evaluated: Mapping[tuple[str, str], object] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.node.name

    @cached_property
    def span(self) -> Span:
        whole = syntax.span_of(self.scope.source, self.node)
        start = whole.source.line(whole.line).find(self.name, whole.start + len("def"))
        return whole if start < 0 else Span(whole.source, whole.line, start, start + len(self.name))

    @cached_property
    def lines(self) -> Lines:
        return Lines(self.scope.source, self.node.lineno, self.node.end_lineno or self.node.lineno)

    @cached_property
    def parameters(self) -> dict[str, tuple[ast.arg, ast.expr | None]]:
        """Each with its default."""
        args = self.node.args
        positional = args.posonlyargs + args.args
        defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
        pairs = zip(positional + args.kwonlyargs, defaults + args.kw_defaults, strict=True)
        return {arg.arg: (arg, default) for arg, default in pairs}

    @cached_property
    def assigned(self) -> Mapping[str, int]:
        return syntax.assigned(self.node.body)


def cell_contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


class Watch:
    """Everything that one lowering looked up outside the source."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[Callable[..., object], tuple[object, ...], object]] = {}
        self._contents: dict[int, tuple[NDArray[Any], bytes]] = {}

    def name(self, namespace: Mapping[str, object], name: str) -> object:
        return self.call((id(namespace), name), namespace.get, name, MISSING)

    def attribute(self, owner: object, name: str) -> object:
        return self.call((id(owner), ".", name), getattr, owner, name, MISSING)

    def call(self, key: Hashable, look: Callable[..., object], *args: object) -> object:
        value = look(*args)
        self._seen[key] = look, args, value
        return value

    def contents(self, array: NDArray[Any]) -> None:
        self._contents[id(array)] = array, array.tobytes()

    def extend(self, other: Watch) -> None:
        self._seen |= other._seen

    def is_current(self) -> bool:
        for look, args, value in self._seen.values():
            now = look(*args)
            if now is not value and not _same(now, value):
                return False
        return not self._contents or all(a.tobytes() == was for a, was in self._contents.values())


def _same(a: object, b: object) -> bool:
    """Python equates 1, 1.0 and True, and 0.0 and -0.0. A kernel does not."""
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(x is y or _same(x, y) for x, y in zip(a, b, strict=True))
    if isinstance(a, (int, str)):
        return a == b
    return isinstance(a, (float, complex, np.generic, np.dtype, range)) and repr(a) == repr(b)

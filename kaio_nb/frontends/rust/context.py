"""The state of one pass over a kernel, and the dispatch from each kind of node to its handler."""

from __future__ import annotations

import difflib
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kaio_nb import ir
from kaio_nb.frontends.rust import syntax
from kaio_nb.frontends.rust.items import Item, Namespace, Outside
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.types import Inference, NotScalar, Site, Type
from kaio_nb.frontends.rust.values import (
    Generic,
    Holder,
    Literal,
    Ref,
    Scalar,
    Value,
    Variable,
)
from kaio_nb.ir.folding import fold
from kaio_nb.support.errors import CompileError, Dim3

MAX_DEPTH = 150
MAX_NODES = 200_000

Handler = Callable[["Context", Node], Value]
_H = TypeVar("_H", bound=Handler)
HANDLERS: dict[str, Handler] = {}
# For the kinds of expression that name a place. Each gives a `Ref` to it.
PLACES: dict[str, Callable[[Context, Node], Ref]] = {}


def handles(*kinds: str, table: dict[str, Any] = HANDLERS) -> Callable[[_H], _H]:
    def register(handler: _H) -> _H:
        table.update(dict.fromkeys(kinds, handler))
        return handler

    return register


@dataclass(frozen=True)
class Dialect:
    """The names that a kernel may use without defining them.

    `types` has each scalar, the head and the number of arguments of each other type, and None
    for each trait.
    `functions` take a `builtins.Call`. `library` gives the items that are written in Rust, and
    `respell` turns a relative's name into the one in these tables.
    """

    name: str
    types: Mapping[str, ir.Scalar | tuple[str, int] | None]
    functions: Mapping[str, Callable[[Any], Value]]
    constants: Mapping[str, Callable[[Context], Value]]
    macros: Mapping[str, Handler]
    library: Callable[[], Namespace]
    respell: Callable[[str], str] = str


class FoldingBuilder(ir.Builder):
    """Operations on constants give constants, which is what makes them known at compile time."""

    def op(  # type: ignore[override]
        self, name: str, *args: ir.Operand | ir.Number, type: ir.Scalar | None = None
    ) -> ir.Operand:
        typed = [arg for arg in args if isinstance(arg, (ir.Temp, ir.Const))]
        values = [
            a if isinstance(a, (ir.Temp, ir.Const)) else ir.const(typed[-1].type, a) for a in args
        ]
        known, operation = [v for v in values if isinstance(v, ir.Const)], ir.OPERATIONS[name]
        if name == "select" and isinstance(values[0], ir.Const):
            return values[1] if values[0].value else values[2]
        if known and len(known) == len(values) and operation.effect == "pure":
            result = type or operation.result_type([value.type for value in values])
            if (folded := fold(name, known, result)) is not None:
                return folded
        elif known and name in ("and", "or") and known[0].type is ir.BOOL:
            other = values[values[0] is known[0]]
            return other if known[0].value == (name == "and") else known[0]
        elif known and known[0].type.is_int and (name, known[0].value) in (("add", 0), ("mul", 1)):
            return values[values[0] is known[0]]
        return super().op(name, *values, type=type)


class Exited(Exception):
    """Control has left: nothing after this point runs, up to the end of some region."""


@dataclass(eq=False)
class Region:
    """A stretch of code. Not every thread that enters one that `is_dynamic` runs all of it.

    An exit gives its `value` directly if it is the only one, and else stores it in `result`.
    """

    number: int
    is_dynamic: bool
    is_loop: bool = False
    label: ir.Label = field(default_factory=ir.Label)
    value: Value | None = None
    result: Holder | None = None


@dataclass(frozen=True)
class Target:
    """What `break` leaves, and what `continue` does, which a labelled block lacks."""

    name: str | None
    whole: Region
    iteration: Region | None


@dataclass(eq=False)
class Frame:
    """One item being lowered. `return` leaves `exit`, or else ends the thread.

    `declarers` are the nodes that have its generic parameters.
    """

    item: Item
    site: Site
    namespace: Namespace
    generics: dict[str, Type] = field(default_factory=dict)
    names: ChainMap[str, Ref | Generic] = field(default_factory=ChainMap)
    targets: list[Target] = field(default_factory=list)
    exit: Region | None = None
    returns: Type | None = None
    declarers: list[Node] = field(default_factory=list)

    def find(self, name: Node) -> Ref | Generic | None:
        for key in name.keys:
            if found := self.names.get(key):
                return found
        found = self.names.get(name.text)  # hygiene does not hide a generic parameter
        return found if isinstance(found, Generic) else None


@dataclass(frozen=True)
class Settings:
    dialect: Dialect
    outside: Outside
    usize: ir.Scalar
    block: Dim3 | None = None
    warp_size: int = 32


class Context:
    """A new array is called `naming`. `prologue` runs first. While `is_comptime`, loops and
    branches run in the compiler."""

    def __init__(self, item: Item, settings: Settings, inference: Inference) -> None:
        self.settings, self.dialect, self.outside = settings, settings.dialect, settings.outside
        self.usize, self.inference = settings.usize, inference
        self.b = FoldingBuilder(item.node.span)
        self.frames = [Frame(item, inference.root, item.namespace)]
        self.regions: list[Region] = []
        self.prologue: list[ir.Statement] = []
        self.constants: dict[Item, Value] = {}
        self.naming, self.is_comptime = "array", False
        self.shared_bytes = self.steps = self._depth = self._regions = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def lower(self, node: Node) -> Value:
        if (handler := HANDLERS.get(node.kind)) is None:
            what = node.kind.removesuffix("_expression").removesuffix("_item").replace("_", " ")
            raise node.error(f"this {what} is not part of the Rust that kernels can use")
        return self.run(handler, node)

    def place(self, node: Node) -> Ref:
        """The place that an expression names. Any other value is a place of its own."""
        node = node.bare()
        if handler := PLACES.get(node.kind):
            found = self.run(handler, node)
            assert isinstance(found, Ref)
            return found
        return Ref(self.lower(node), False)

    def run(self, handler: Handler, node: Node) -> Value:
        """The library's code, and its errors, take the place of the user's call."""
        self.spend(node)
        if self._depth > MAX_DEPTH:
            raise node.error(f"with its helpers, this is nested more than {MAX_DEPTH} deep")
        outer = self.b.span
        self._depth += 1
        self.b.span = outer if node.is_library else node.span
        try:
            return handler(self, node)
        except CompileError as error:
            if error.span and error.span.source.name == syntax.LIBRARY and not node.is_library:
                raise node.error(error.message, error.hint) from None
            raise
        except NotScalar as error:
            raise node.error(f"expected a number, found {error}") from None
        finally:
            self._depth -= 1
            self.b.span = outer

    def spend(self, node: Node, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > MAX_NODES:
            raise node.error(
                f"with its helpers inlined and its loops unrolled, the kernel has over "
                f"{MAX_NODES:,} parts"
            )

    @contextmanager
    def placed(self, node: Node) -> Iterator[None]:
        outer = self.b.span
        self.b.span = outer if node.is_library else node.span
        try:
            yield
        finally:
            self.b.span = outer

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[Frame]:
        self.frames.append(frame)
        try:
            yield frame
        finally:
            self.frames.pop()

    @contextmanager
    def scope(self) -> Iterator[None]:
        frame = self.frame
        names, namespace = frame.names, frame.namespace
        frame.names = names.new_child()
        try:
            yield
        finally:
            frame.names, frame.namespace = names, namespace

    @contextmanager
    def region(self, is_dynamic: bool, is_loop: bool = False) -> Iterator[Region]:
        self._regions += 1
        self.regions.append(Region(self._regions, is_dynamic, is_loop))
        try:
            yield self.regions[-1]
        finally:
            self.regions.pop()

    @contextmanager
    def comptime(self) -> Iterator[None]:
        outer, self.is_comptime = self.is_comptime, True
        try:
            yield
        finally:
            self.is_comptime = outer

    def variable(self, node: Node, name: str = "", **options: bool) -> Variable:
        return Variable(node, self.frame.site, name, self._regions, self.is_comptime, **options)

    def is_conditional(self, variable: Variable) -> bool:
        """Whether a thread that has the variable may pass this point other than once."""
        return any(r.is_dynamic and r.number > variable.born for r in self.regions)

    def is_repeated(self, variable: Variable) -> bool:
        return any(r.is_loop and r.number > variable.born for r in self.regions)

    def mark(self, variable: Variable, what: str, matters: bool = True) -> None:
        """Tell later passes something about a variable. If it `matters`, there is to be one."""
        self.inference.learnt |= matters and not self.is_marked(variable, what)
        variable.site.marks.add(variable.key(what))

    def is_marked(self, variable: Variable, what: str) -> bool:
        return variable.key(what) in variable.site.marks

    def doubt(self, error: CompileError) -> None:
        if error.span and error.span.source.name == syntax.LIBRARY:
            error = CompileError(error.message, self.b.span, error.hint)
        self.inference.doubt = self.inference.doubt or error

    def operand(self, number: Scalar) -> ir.Operand:
        type = self.inference.scalar(number.type)
        if not isinstance(number, Literal):
            return self.b.cast(number.operand, type)
        value, result = number.value, ir.const(type, number.value)
        if type.is_float:
            fits = not math.isinf(result.value) or abs(value) == math.inf
        else:
            fits = value in (result.value, result.bits if number.wraps else result.value)
        if not fits:
            self.doubt(number.node.error(f"`{number.node.text}` does not fit in {type}"))
        return result

    def check(
        self, kind: ir.FaultKind, condition: ir.Operand, text: ir.Text, hint: str = ""
    ) -> None:
        if condition == ir.TRUE:
            return
        if self.is_comptime and condition == ir.FALSE:
            parts = (p if isinstance(p, str) else str(getattr(p.value, "value", "?")) for p in text)
            self.doubt(CompileError(f"at compile time: {''.join(parts)}", self.b.span, hint))
        self.b.emit(ir.Check(kind, condition, text, self.b.span, hint))

    def unknown(self, node: Node, what: str, known: Iterable[str], hint: str = "") -> CompileError:
        close = difflib.get_close_matches(node.text, [*known, *self.frame.namespace.names()], 1)
        hint = f"did you mean `{close[0]}`?" if close and close[0] != node.text else hint
        return node.error(f"there is no {what} called `{node.brief}`", hint)

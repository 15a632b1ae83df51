"""What a Rust expression can be, and where it can be kept.

Only numbers reach the IR. All the structure around them exists while the kernel is compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeGuard

from kaio_nb import ir
from kaio_nb.frontends.rust import types
from kaio_nb.frontends.rust.ranges import Adapter
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.types import Applied, Site, Type

ZERO, ONE = ir.const(ir.I64, 0), ir.const(ir.I64, 1)


class Value:
    """Any value is also a place that can be read. Some, such as `Cell`, are only places."""

    type: Type


@dataclass(frozen=True)
class Literal(Value):
    """A number as written at `node`. One that `wraps` may reach the sign bit."""

    value: int | float
    type: Type
    node: Node
    wraps: bool = False


def is_bare(value: Value, kind: type = object) -> TypeGuard[Literal]:
    """Whether it is a literal with no suffix, whose value is of that kind."""
    is_open = isinstance(value, Literal) and isinstance(value.type, types.Unknown)
    return is_open and isinstance(getattr(value, "value", None), kind)


@dataclass(frozen=True)
class Number(Value):
    """A 64-bit length `widens` any integer that it meets, since positions are u32."""

    operand: ir.Operand
    type: Type
    widens: bool = False
    is_length: bool = False


Scalar = Literal | Number


def number(operand: ir.Operand) -> Number:
    return Number(operand, operand.type)


@dataclass(frozen=True)
class Compound(Value):
    """A tuple, a struct, a vector, a sequence, or an array that is not in memory.

    A vector with one part has it in every lane.
    """

    type: Type
    parts: tuple[Value, ...] = ()


UNIT = Compound(types.UNIT)


def tuple_of(*parts: Value) -> Compound:
    return Compound(Applied("tuple", tuple(part.type for part in parts)), parts)


@dataclass(frozen=True)
class Variable:
    """What owns a place. It was `born` in the region of that number.

    A `late` one outlives the region that gives it its value, so it keeps no temporaries.
    """

    node: Node
    site: Site
    name: str
    born: int
    is_comptime: bool
    is_mutable: bool = True
    is_late: bool = False
    is_shown: bool = False

    @property
    def may_change(self) -> bool:
        return self.is_mutable or self.is_late

    def key(self, what: str) -> Hashable:
        return self.node, self.name, what


@dataclass(frozen=True, eq=False)
class Enum(Value):
    """`tag` is the variant's position. Those that it cannot be may have no payload."""

    type: Type
    tag: Value
    payloads: dict[int, Value]
    variable: Variable | None = None


@dataclass(frozen=True)
class Text(Value):
    text: str
    type = Applied("str")


@dataclass(frozen=True)
class Ref(Value):
    """A reference, or the place that an expression names."""

    place: Value
    is_mutable: bool
    name: str = field(default="", compare=False)

    @property
    def type(self) -> Type:  # type: ignore[override]
        return Applied("&mut" if self.is_mutable else "&", (self.place.type,))


@dataclass(frozen=True)
class View(Value):
    """Elements in memory, from `offset` numbers into a buffer. `outer` chose this row.

    One that `is_array` is copied when it is read, unless it `is_temporary`. Any other is only
    ever referred to. A tensor has a `shape`.
    """

    name: str
    buffer: ir.Buffer
    element: Type
    length: ir.Operand
    offset: ir.Operand = ZERO
    outer: tuple[ir.Axis, ...] = ()
    is_array: bool = False
    is_temporary: bool = False
    shape: tuple[ir.Operand, ...] | None = None
    count: Type | None = None  # an array's length, where that may only have been guessed

    @property
    def type(self) -> Type:  # type: ignore[override]
        if self.is_array and isinstance(self.length, ir.Const):
            return Applied("array", (self.element, self.count or int(self.length.value)))
        return Applied("slice", (self.element,))


@dataclass(frozen=True)
class Element(Value):
    """A number, a vector or an atomic in memory. `text` is the index as it was written."""

    view: View
    index: ir.Operand
    text: str = field(default="", compare=False)
    lane: ir.Operand | None = None

    @property
    def type(self) -> Type:  # type: ignore[override]
        return self.view.element if self.lane is None else types.lane(self.view.element)


@dataclass(eq=False)
class Cell(Value):
    """A variable's number. While it is `known`, reading it gives that, and it `was_folded`."""

    slot: ir.Slot
    type: Type
    variable: Variable
    widens: bool = False
    is_length: bool = False
    known: ir.Const | None = None
    was_folded: bool = False


@dataclass(eq=False)
class Holder(Value):
    """A variable whose whole `content` may be replaced. It has none before it is assigned."""

    content: Value | None
    variable: Variable
    declared: Type = types.ANY

    @property
    def type(self) -> Type:  # type: ignore[override]
        return self.declared if self.content is None else self.content.type


@dataclass(frozen=True)
class Pointer(Value):
    """A reference into one buffer, whose offset, length and indices are in `cells`."""

    template: Ref
    cells: tuple[Value, ...]
    type: Type


@dataclass(frozen=True)
class Chosen(Value):
    """The one of several places that an index picks at run time."""

    options: tuple[Value, ...]
    index: ir.Operand
    type: Type


@dataclass(frozen=True, eq=False)
class Function(Value):
    """A closure, or a function that is passed on. It is given its arguments and the call."""

    call: Callable[[list[tuple[Value, Node]], Node], Value]
    copy: Callable[[], Function] | None = None  # for a closure that holds variables of its own
    type = Applied("fn")


@dataclass(frozen=True)
class Iterator(Value):
    """A range, whose numbers `item` turns into the items. One that `is_static` is unrolled."""

    start: Scalar | None
    end: Scalar | None
    is_inclusive: bool = False
    adapters: tuple[Adapter, ...] = ()
    item: Callable[[Number], Value] | None = None
    is_static: bool = False
    type = Applied("Iterator")


@dataclass(frozen=True)
class Generic:
    """A const generic parameter, as a name among the variables."""

    value: Type
    type: ir.Scalar


def describe(value: Value) -> str:
    type = types.resolve(value.type)
    if isinstance(value, Literal) and isinstance(type, types.Unknown):
        return "a float" if isinstance(value.value, float) else "an integer"
    if types.is_reference(type) and types.head(type) in types.SLICES:
        return f"a slice of {types.show(types.arguments(type)[0])}"
    return "no value" if type == types.UNIT else types.show(type)

"""What an expression stands for while a kernel is being lowered."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.records import word_of
from kaio_nb.support.unguarded import dataclass


class Kind(NamedTuple):
    """The type of a number. A `plain` one is weak, and a `complex` one has two parts of `type`.

    An array's element may also be a `record`, which is made of words of `type`.
    """

    type: ir.Scalar
    plain: bool = False
    complex: bool = False
    record: np.dtype[Any] | None = None

    @property
    def size(self) -> int:
        return self.type.size << self.complex if self.record is None else self.record.itemsize

    def __str__(self) -> str:
        if self.record is not None:
            return f"record({', '.join(self.record.names or ())})"
        return f"complex{2 * self.type.bits}" if self.complex else self.type.name


def element_kind(dtype: np.dtype[Any]) -> Kind | None:
    if word := word_of(dtype):
        return Kind(word, record=dtype)
    part = {"complex64": ir.F32, "complex128": ir.F64}.get(dtype.name)
    type = part or ir.from_numpy(dtype)
    return Kind(type, complex=part is not None) if type else None


PLAIN_INT = Kind(ir.I64, plain=True)
TRUTH = Kind(ir.BOOL)


@dataclass(frozen=True, slots=True, eq=False)
class Literal:
    """A Python number, exact until it meets a type. `-1` typed just so is `written`."""

    value: bool | int | float | complex
    written: bool = False


@dataclass(frozen=True, slots=True)
class Number:
    operand: ir.Operand
    plain: bool = False


@dataclass(frozen=True, slots=True)
class Complex:
    real: ir.Operand
    imag: ir.Operand
    plain: bool = False


@dataclass(frozen=True, slots=True)
class View:
    """Part of one buffer. All operands are i64, and count in the array's `unit`."""

    buffer: ir.Buffer
    offset: ir.Operand
    shape: tuple[ir.Operand, ...]
    strides: tuple[ir.Operand, ...]


@dataclass(frozen=True, slots=True)
class Array:
    """`views[which]`: there are several where the array is chosen at run time.

    One record is an array of no axes. Numbers that may be misaligned, as in a packed record, have
    a `grain`: the bytes that one access can take.
    """

    name: str
    element: Kind
    views: tuple[View, ...]
    which: ir.Operand | None = None
    grain: int = 0

    @property
    def unit(self) -> int:
        return self.grain or self.element.type.size

    @property
    def ndim(self) -> int:
        return len(self.views[0].shape)


@dataclass(frozen=True, slots=True)
class Tuple:
    """`fields` are the names of a named tuple's items."""

    items: tuple[Value, ...]
    fields: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class DType:
    kind: Kind


@dataclass(frozen=True, slots=True)
class ArrayAnnotation:
    element: Kind | None
    ndim: int | None


@dataclass(frozen=True, slots=True)
class Builtin:
    """A function or namespace in the table of built-ins. A method has its `owner`."""

    name: str
    owner: Value | None = None


@dataclass(frozen=True, slots=True)
class String:
    """Text for `print` or `assert`, or a compile-time option."""

    text: ir.Text

    @property
    def constant(self) -> str | None:
        parts = [part for part in self.text if isinstance(part, str)]
        return "".join(parts) if len(parts) == len(self.text) else None


@dataclass(frozen=True, slots=True, eq=False)
class Object:
    """None, a helper, or a host object whose attributes may be constants."""

    value: object
    name: str = ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Object) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


@dataclass(frozen=True, slots=True)
class Series:
    """What `for` runs over: `item(index)` for each index of a range.

    An `unrolled` one is known at compile time, and its body is repeated.
    """

    start: ir.Operand
    stop: ir.Operand
    step: ir.Operand
    item: Callable[[ir.Operand], Value] = field(compare=False)
    unrolled: bool = False


@dataclass(frozen=True, slots=True)
class Slice:
    start: Value | None
    stop: Value | None
    step: Value | None


Numeric = Literal | Number | Complex
Value = (
    Numeric | Array | Tuple | DType | ArrayAnnotation | Builtin | String | Object | Series | Slice
)
NONE = Object(None, "None")


def index_const(value: int) -> ir.Const:
    return ir.from_bits(ir.I64, value)


ZERO, ONE = index_const(0), index_const(1)


def known(value: Value) -> bool | int | float | complex | None:
    """The value of a number that is known at compile time."""
    if isinstance(value, Literal):
        return value.value
    if isinstance(value, Number) and isinstance(value.operand, ir.Const):
        return value.operand.value
    return None


def known_int(value: Value) -> int | None:
    number = known(value)
    return int(number) if isinstance(number, int) else None


def is_constant(value: Value) -> bool:
    """Whether the value holds no temporary, so that it means the same everywhere."""
    match value:
        case Number():
            return isinstance(value.operand, ir.Const)
        case Complex():
            return isinstance(value.real, ir.Const) and isinstance(value.imag, ir.Const)
        case Tuple():
            return all(map(is_constant, value.items))
        case String():
            return value.constant is not None
        case Builtin():
            return value.owner is None
    return not isinstance(value, (Array, Series, Slice))


def describe(value: Value) -> str:
    """A noun phrase for an error message."""
    match value:
        case Literal():
            return f"the number {value.value}"
        case Number():
            type = value.operand.type
            if value.plain:
                return "a float" if type.is_float else "an integer"
            return f"{'an' if type.name[0] in 'if' else 'a'} {type}"
        case Complex():
            return "a complex number"
        case Array() if value.element.record is not None and not value.ndim:
            return f"a {value.element}"
        case Array():
            return f"a {value.ndim}-D array of {value.element}"
        case Tuple():
            return f"a tuple of {len(value.items)}"
        case DType():
            return f"the type {value.kind}"
        case Builtin():
            return f"`{value.name}`"
        case Object():
            return f"`{value.name}`" if value.name and value.value is not None else "None"
    names = {String: "a string", Series: "a range", Slice: "a slice"}
    return names.get(value.__class__, "an array type")

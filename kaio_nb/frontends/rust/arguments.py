"""Turns Python's values into a kernel's arguments, as the parameters' Rust types ask.

`adapt` runs at each launch. It makes plain tuples of structs, enums and sequences, in which the
runtime finds the arrays and the numbers. `Arguments` reads them back when the kernel is lowered.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.protocol import (
    ArgumentType,
    ArrayType,
    ConstValue,
    ScalarType,
    TupleType,
    array_param,
)
from kaio_nb.frontends.rust import calls, memory, places, storage, types
from kaio_nb.frontends.rust.context import Context
from kaio_nb.frontends.rust.items import Item, is_number
from kaio_nb.frontends.rust.resolution import field_types, fields_of
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.types import Applied, Type
from kaio_nb.frontends.rust.values import ONE, Compound, Number, Ref, Text, Value, View
from kaio_nb.support.errors import LaunchError

_MAX_DEPTH = 16
_KINDS = {ArrayType: "an array", ScalarType: "a number", TupleType: "a tuple"}


class Adapted(tuple[object, ...]):
    """A struct's fields in order, or an enum's variant by name and then its fields."""

    _fields: tuple[str, ...] = ()  # as a named tuple's, where the argument had names


def is_slice(type: Type) -> bool:
    """An array that is passed by value is a tuple of numbers instead."""
    return types.head(type) in types.SLICES and (
        types.is_reference(type) or types.head(type) != "array"
    )


def _is_option(type: Type) -> bool:
    item = types.head(type)
    return (
        isinstance(item, Item) and item.kind == "enum" and sorted(item.variants) == ["None", "Some"]
    )


def _named_fields(value: object) -> Mapping[str, object] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return value if isinstance(value, dict) else None


@dataclasses.dataclass(frozen=True)
class Adapter:
    """Adapts the argument of the parameter at `node`."""

    cx: Context
    node: Node

    def error(self, name: str, message: str, hint: str = "") -> LaunchError:
        return LaunchError(f"{name} {message}", self.node.span, hint)

    def adapt(self, type: Type, name: str, is_const: bool, value: object, depth: int = 0) -> object:
        head, args = types.head(type), types.arguments(type)
        self.cx.steps = 0
        if isinstance(value, (Adapted, ConstValue)):
            return value
        if depth > _MAX_DEPTH:
            raise self.error(name, f"is nested more than {_MAX_DEPTH} deep")
        if value is None:
            return None if is_const else ConstValue(None)
        if _is_option(type):
            assert isinstance(head, Item)
            (inner,) = field_types(self.cx, type, head.variants.index("Some"))
            return self.adapt(inner, name, is_const, value, depth + 1)
        if isinstance(head, Item):
            return self._declared(head, type, name, is_const, value, depth)
        if is_slice(type) and not is_const:
            return value
        if is_const and isinstance(value, np.ndarray):
            value = value.tolist()
        if not isinstance(value, (list, tuple, range)) or head is None:
            return ConstValue(value) if isinstance(value, str) and not is_const else value
        wanted = args if head == "tuple" else (args or (types.ANY,))[:1] * len(value)
        count = types.resolve(args[1]) if head == "array" else len(wanted)
        if isinstance(count, int) and count != len(value):
            raise self.error(name, f"is a {types.show(type)}, but it was given {len(value)} items")
        return Adapted(
            self.adapt(part, f"{name}[{at}]", is_const, item, depth + 1)
            for at, (part, item) in enumerate(zip(wanted, value, strict=True))
        )

    def _declared(
        self, item: Item, type: Type, name: str, is_const: bool, value: Any, depth: int
    ) -> Adapted:
        variant, parts = None, list[object]()
        if item.kind == "enum":
            word, value = _variant(value)
            if word not in item.variants:
                hint = f'pass one of {", ".join(item.variants)}, as "Name" or ("Name", fields...)'
                raise self.error(name, f"is a {item.name}, which has no variant {word}", hint)
            variant, parts = item.variants.index(word), [word if is_const else ConstValue(word)]
        fields, given = fields_of(item, variant), _named_fields(value)
        names = [field.name for field in fields]
        if given is not None and all(map(str.isdecimal, names)):
            value, given = tuple(given.values()), None
        is_named = given is not None and variant is None
        if given is None:
            is_bare = len(names) == 1 and not isinstance(value, tuple)
            value = (value,) if is_bare else value
            is_complete = isinstance(value, (tuple, list)) and len(value) == len(names)
            given = dict(zip(names, value, strict=True)) if is_complete else {"": None}
        if sorted(given) != sorted(names):
            hint = "pass a named tuple, a dataclass or a dict with just those"
            raise self.error(name, f"needs the fields of {item.name}: {', '.join(names)}", hint)
        for field, part in zip(fields, field_types(self.cx, type, variant), strict=True):
            path, is_fixed = f"{name}.{field.name}", is_const or field.is_comptime
            adapted = self.adapt(part, path, is_fixed, given[field.name], depth + 1)
            if is_fixed and not is_const and not isinstance(adapted, Hashable):
                raise self.error(path, "is known at compile time, so it cannot be an array")
            parts.append(ConstValue(adapted) if is_fixed and not is_const else adapted)
        result = Adapted(parts)
        result._fields = tuple(names) if is_named else ()
        return result


def _variant(value: Any) -> tuple[str, object]:
    """The name of the variant that a value stands for, and its fields."""
    if isinstance(value, (enum.Enum, str)):
        return (value.name if isinstance(value, enum.Enum) else value.rpartition(":")[2]), ()
    if type(value) is tuple and value and isinstance(value[0], str):
        return _variant(value[0])[0], value[1:]
    return type(value).__name__, value


class Arguments:
    """Makes the IR's `params`, and the values that the kernel's body sees.

    `lanes` gives a parameter's vector size where its type has none, and `guesses` has the type
    of each number that was given for an unknown one.
    """

    def __init__(self, cx: Context, lanes: Callable[[str], int]) -> None:
        self.cx, self.lanes = cx, lanes
        self.params: list[ir.Param] = []
        self.guesses: list[tuple[Type, ir.Scalar]] = []

    def value(
        self, type: Type, given: ArgumentType, name: str, node: Node, is_mutable: bool = True
    ) -> Value:
        """Arrays in it may be written unless a `&` is the nearest reference around them."""
        cx, head = self.cx, types.head(type)
        own = getattr(types.resolve(type), "head", None)
        is_mutable = own == "&mut" if own in types.REFERENCES else is_mutable
        if _is_option(type):
            assert isinstance(head, Item)
            at = head.variants.index("None" if given == ConstValue(None) else "Some")
            parts = (
                self.value(t, given, name, node, is_mutable) for t in field_types(cx, type, at)
            )
            return storage.variant(types.bare(type), at, *parts)
        if isinstance(given, ArrayType) and (is_slice(type) or type == types.ANY):
            return Ref(self._view(type, given, name, node), is_mutable, name)
        if isinstance(given, ScalarType) and (types.is_scalar(type) or type == types.ANY):
            return self._scalar(
                types.instantiate(types.bare(type), cx.frame.site, name), given, name
            )
        if isinstance(given, ConstValue) and not isinstance(given.value, tuple):
            return self._constant(type, given.value, name, node)
        if isinstance(given, ConstValue):
            assert isinstance(given.value, tuple)
            given = TupleType(tuple(map(ConstValue, given.value)))
        if isinstance(given, TupleType) and not given.complex and not types.is_scalar(type):
            return self._compound(type, given, name, node, is_mutable)
        found = _KINDS.get(given.__class__, "None")
        raise node.error(f"{name} is declared as {types.show(type)}, but it was given {found}")

    def _compound(
        self, type: Type, given: TupleType, name: str, node: Node, is_mutable: bool
    ) -> Value:
        cx, head = self.cx, types.head(type)
        type, args = types.bare(type), types.arguments(type)
        if isinstance(head, Item) and types.ANY in args:
            type = types.instantiate(type, cx.frame.site, name)
        items, variant = list(zip(given.names(name), given.items, strict=True)), None
        if isinstance(head, Item) and head.kind == "enum":
            variant = head.variants.index(getattr(items.pop(0)[1], "value", ""))
        wanted = list(args if head == "tuple" else args[:1] * len(items))
        if isinstance(head, Item):
            wanted = field_types(cx, type, variant)
        fits = isinstance(head, Item) or head in ("tuple", "Sequence", "slice")
        if head in ("array", "Vector"):
            fits = cx.inference.unify(args[1], len(items))
        if not fits or len(wanted) != len(items):
            shown = f"{name} is declared as {types.show(type)}"
            raise node.error(f"{shown}, but it was given {len(items)} items")
        parts = tuple(
            self.value(part, item, path, node, is_mutable)
            for part, (path, item) in zip(wanted, items, strict=True)
        )
        return Compound(type, parts) if variant is None else storage.variant(type, variant, *parts)

    def _constant(self, type: Type, value: object, name: str, node: Node) -> Value:
        if isinstance(value, str) and types.head(type) in ("str", "_"):
            return Text(value)
        if types.head(type) == "ElemType" or (value is None and types.bare(type) == types.UNIT):
            return Compound(types.bare(type))
        if not is_number(value) or not (types.is_scalar(type) or type == types.ANY):
            raise node.error(
                f"{name} is declared as {types.show(type)}, but it was given {value!r:.60}"
            )
        number = calls.outside_number(self.cx, value, node.word(f"{name} = {value}"))
        if types.bare(type) is ir.BOOL and value in (0, 1):
            return Number(ir.const(ir.BOOL, bool(value)), ir.BOOL)
        self.guesses.append((type, ir.F32 if isinstance(value, (float, np.floating)) else ir.I32))
        number = places.conform(self.cx, number, types.bare(type), node.word("(...)"))
        return Number(self.cx.operand(places.scalar(self.cx, number, node)), number.type)

    def _scalar(self, type: Type, given: ScalarType, name: str) -> Value:
        own = given.dtype if not given.plain else ir.F32 if given.dtype.is_float else ir.I32
        self.guesses.append((type, own))
        if isinstance(type, types.Unknown) and type.link is None and not type.is_guessed:
            type.guess = own
        param = ir.ScalarParam(name, ir.Temp(self.cx.inference.scalar(type), name))
        self.params.append(param)
        return Number(param.value, type)

    def _view(self, type: Type, given: ArrayType, name: str, node: Node) -> View:
        cx, b = self.cx, self.cx.b
        element = self._sized((types.arguments(type) or (given.dtype,))[0], name)
        wanted, has_parts = types.lane(element), given.complex or given.record is not None
        if has_parts or not cx.inference.unify(wanted, given.dtype):
            found = "complex numbers or records" if has_parts else given.dtype
            message = f"{name} must hold {types.show(wanted)} here, but it holds {found}"
            name_there = getattr(wanted, "numpy_name", "")
            raise node.error(message, name_there and f'convert it with .astype("{name_there}")')
        param = array_param(name, given, node.span)
        self.params.append(param)
        length: ir.Operand = ONE
        for extent in param.shape:
            length = b.op("mul", length, extent)
        if given.wide and cx.usize is ir.U32:
            fits = b.op("le", length, ir.U32.max)
            hint = 'write `#[cube(launch, address_type = "u64")]`'
            cx.check("assertion", fits, (f"{name} is too long for a 32-bit usize",), hint)
        if (lanes := memory.width(cx, element)) > 1:
            is_whole = b.op("eq", b.op("rem", length, lanes), 0)
            words = f" numbers, which do not make whole vectors of {lanes}"
            hint = f"pad it to a multiple of {lanes}, or choose a smaller vector size"
            cx.check("assertion", is_whole, (f"{name} has ", ir.Field(length), words), hint)
            length = b.op("quot", length, lanes)
        shape = param.shape if types.head(type) == "Tensor" else None
        return View(name, param.buffer, element, length, shape=shape)

    def _sized(self, type: Type, name: str) -> Type:
        head, args = types.head(type), types.arguments(type)
        if head == "Atomic":
            return Applied("Atomic", (self._sized(args[0], name),))
        if head == "Vector" and isinstance(types.resolve(args[1]), (types.Unknown, Applied)):
            self.cx.inference.unify(args[1], lanes := self.lanes(name))
            return types.vector(args[0], lanes)
        return types.instantiate(type, self.cx.frame.site, (name, "element"))

"""Keeps values in slots, so that they outlive the branch or the turn of a loop that made them.

A variable has one type, promoted from all that is assigned to it. `Layouts` grows as assignments
are met, and a kernel is lowered again if a layout grew after code had relied on it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kaio_nb import ir
from kaio_nb.frontends.python.emitter import Emitter, christen
from kaio_nb.frontends.python.promotion import cast, convert, fits, join, kind_of
from kaio_nb.frontends.python.values import (
    PLAIN_INT,
    Array,
    Complex,
    Kind,
    Literal,
    Number,
    Tuple,
    Value,
    View,
    describe,
    is_constant,
)


@dataclass(frozen=True)
class NumberForm:
    pass


@dataclass(frozen=True)
class ArrayForm:
    element: Kind
    ndim: int


@dataclass(frozen=True)
class TupleForm:
    items: tuple[Form, ...]
    fields: tuple[str, ...]


# What two values must share to be held by one variable. Anything else is its own form.
Form = NumberForm | ArrayForm | TupleForm | Value
NUMBER = NumberForm()


@dataclass(frozen=True)
class Stored:
    """A variable whose value has to be read from its slots. If not `surely`, it may be unset."""

    form: Form
    surely: bool = True


@dataclass(frozen=True)
class Unset:
    """A variable that only a later line of the enclosing loop assigns."""


@dataclass(frozen=True)
class Mixed:
    """A variable that different paths leave with values of different forms."""

    what: str


Binding = Value | Stored | Unset | Mixed
Environment = dict[str, Binding]


class Place(NamedTuple):
    """A variable of one inlined call, or one item of it."""

    key: Hashable
    name: str = ""

    def item(self, number: int) -> Place:
        return Place((self.key, number), self.name and f"{self.name}_{number}")


# A view's offset, shape and strides, with None for those that need a slot.
_Template = tuple[ir.Operand | None, ...]


@dataclass
class Layouts:
    """What earlier attempts learnt. `everywhere` are the temporaries that are always in scope."""

    everywhere: set[ir.Operand] = field(default_factory=set)
    kinds: dict[Hashable, Kind] = field(default_factory=dict)
    pinned: set[Hashable] = field(default_factory=set)
    views: dict[Hashable, dict[ir.Buffer, _Template]] = field(default_factory=dict)
    mixed_by_loop: dict[Hashable, Mixed] = field(default_factory=dict)


class Variables:
    def __init__(self, cx: Emitter, layouts: Layouts) -> None:
        self.cx = cx
        self.layouts = layouts
        self.outdated = False
        self._hardened = False
        self.zeroed: dict[ir.Slot, None] = {}
        self._used: set[Hashable] = set()
        self._slots: dict[Hashable, ir.Slot] = {}

    @property
    def settled(self) -> bool:
        """Whether the code stands. The usual `total = 0.0` that becomes f32 changes none of it."""
        return not (self.outdated or (self._hardened and self.cx.floats_yielded))

    def pin(self, place: Place, kind: Kind) -> None:
        """Fix the type of an annotated variable."""
        if place.key in self.layouts.pinned and self.layouts.kinds[place.key] != kind:
            raise self.cx.error(f"`{place.name}` is already {self.layouts.kinds[place.key]}")
        self._set_kind(place.key, kind)
        self.layouts.pinned.add(place.key)

    def admit(self, place: Place, value: Value) -> None:
        """Widen the layout to hold the value."""
        if isinstance(value, (Literal, Number, Complex)):
            if place.key not in self.layouts.pinned:
                kind = kind_of(self.cx, value)
                self._set_kind(
                    place.key, join(self.cx, self.layouts.kinds.get(place.key, kind), kind)
                )
        elif isinstance(value, Tuple):
            for number, item in enumerate(value.items):
                self.admit(place.item(number), item)
        elif isinstance(value, Array):
            key = place.key, form_of(value)
            templates = self.layouts.views.setdefault(key, {})
            for view in value.views:
                own = [x if self._is_fixed(x) else None for x in _operands(view)]
                old = templates.get(view.buffer)
                new = tuple(a if a == b else None for a, b in zip(own, old or own, strict=True))
                self.outdated |= new != old and key in self._used
                templates[view.buffer] = new

    def _is_fixed(self, operand: ir.Operand) -> bool:
        return isinstance(operand, ir.Const) or operand in self.layouts.everywhere

    def _set_kind(self, key: Hashable, kind: Kind) -> None:
        if key in self._used and (old := self.layouts.kinds[key]) != kind:
            if (old, kind) == (Kind(ir.F32, plain=True), Kind(ir.F32)):
                self._hardened = True
            else:
                self.outdated = True
        self.layouts.kinds[key] = kind

    def store(self, place: Place, value: Value, exact: bool = False) -> Value:
        """Write the slots, and give the value as the variable now holds it.

        The literals of an `exact` variable, which only one line assigns, stay literals.
        """
        if isinstance(value, Tuple):
            items = (self.store(place.item(n), x, exact) for n, x in enumerate(value.items))
            return Tuple(tuple(items), value.fields)
        self.admit(place, value)
        if isinstance(value, Array):
            self._store_array(place, value)
            return replace(value, name=place.name or value.name)
        if not isinstance(value, (Literal, Number, Complex)):
            return value
        cx, kind = self.cx, self.layouts.kinds[place.key]
        if exact and isinstance(value, Literal) and place.key not in self.layouts.pinned:
            unfit = not isinstance(value.value, complex) and not fits(value.value, kind.type)
            self._store_number(
                place, convert(cx, cast(cx, value, Kind(kind.type)) if unfit else value, kind)
            )
            return Literal(value.value)
        converted = convert(cx, value, kind)
        self._store_number(place, converted)
        return converted

    def _store_number(self, place: Place, value: Number | Complex) -> None:
        scalars = (value.operand,) if isinstance(value, Number) else (value.real, value.imag)
        for slot, scalar in zip(self._number_slots(place), scalars, strict=True):
            christen(scalar, slot.name)
            self.cx.write(slot, scalar)

    def _number_slots(self, place: Place) -> list[ir.Slot]:
        self._used.add(place.key)
        kind = self.layouts.kinds.setdefault(place.key, PLAIN_INT)
        return [
            self._slot((place.key, part), kind.type, place.name and place.name + part)
            for part in (("_real", "_imag") if kind.complex else ("",))
        ]

    def _slot(self, key: Hashable, type: ir.Scalar, name: str = "") -> ir.Slot:
        slot = self._slots.get(key)
        if slot is None or slot.type is not type:
            slot = self._slots[key] = ir.Slot(type, name)
        return slot

    def _store_array(self, place: Place, array: Array) -> None:
        """Views of one buffer share their slots, so the chosen one's operands are selected."""
        cx, key = self.cx, (place.key, form_of(array))
        self._used.add(key)
        templates = self.layouts.views[key]
        numbers = {buffer: ir.const(ir.I32, number) for number, buffer in enumerate(templates)}
        which: ir.Operand | None = None
        held: dict[ir.Buffer, Sequence[ir.Operand]] = {}
        for number, view in enumerate(array.views):
            operands = _operands(view)
            if which is None or array.which is None:
                which = numbers[view.buffer]
            else:
                here = cx.fold("eq", array.which, ir.const(ir.I32, number))
                which = cx.select(here, numbers[view.buffer], which)
                others = held.get(view.buffer, operands)
                operands = [cx.select(here, a, b) for a, b in zip(operands, others, strict=True)]
            held[view.buffer] = operands
        for buffer, scalars in held.items():
            for number, fixed in enumerate(templates[buffer]):
                if fixed is None:
                    cx.write(self._slot((key, buffer, number), ir.I64), scalars[number])
        if len(templates) > 1 and which is not None:
            cx.write(self._slot(key, ir.I32), which)

    def load(self, place: Place, form: Form, surely: bool = True) -> Value:
        """A variable that is not `surely` set starts as zero."""

        def read(slot: ir.Slot) -> ir.Operand:
            if not surely:
                self.zeroed[slot] = None
            return self.cx.read(slot)

        if isinstance(form, NumberForm):
            scalars = [read(slot) for slot in self._number_slots(place)]
            kind = self.layouts.kinds[place.key]
            if kind.complex:
                return Complex(scalars[0], scalars[1], kind.plain)
            return Number(scalars[0], kind.plain)
        if isinstance(form, TupleForm):
            items = (self.load(place.item(n), item, surely) for n, item in enumerate(form.items))
            return Tuple(tuple(items), form.fields)
        if isinstance(form, ArrayForm):
            key, views = (place.key, form), []
            self._used.add(key)
            for buffer, template in self.layouts.views[key].items():
                offset, *rest = (
                    fixed or read(self._slot((key, buffer, number), ir.I64))
                    for number, fixed in enumerate(template)
                )
                views.append(
                    View(buffer, offset, tuple(rest[: form.ndim]), tuple(rest[form.ndim :]))
                )
            which = read(self._slot(key, ir.I32)) if len(views) > 1 else None
            name = place.name or " or ".join(view.buffer.name for view in views)
            return Array(name, form.element, tuple(views), which)
        if not is_constant(form):
            raise self.cx.error(
                f"{describe(form)} cannot be carried out of the branch or loop that makes it",
                "write it where it is used",
            )
        return form


def _operands(view: View) -> Sequence[ir.Operand]:
    return (view.offset, *view.shape, *view.strides)


def form_of(value: Value) -> Form:
    if isinstance(value, (Literal, Number, Complex)):
        return NUMBER
    if isinstance(value, Array):
        return ArrayForm(value.element, value.ndim)
    if isinstance(value, Tuple):
        return TupleForm(tuple(map(form_of, value.items)), value.fields)
    return value


def stored(binding: Binding) -> Stored | Unset | Mixed:
    """The binding once its temporaries are out of scope."""
    return binding if isinstance(binding, (Stored, Unset, Mixed)) else Stored(form_of(binding))


def merge(before: Mapping[str, Binding], paths: Sequence[Environment]) -> Environment | None:
    """The variables where paths meet, or None if no path gets there."""
    if not paths:
        return None
    result, old = dict(before), before.get
    for name in {n: None for path in paths for n, value in path.items() if value is not old(n)}:
        first = paths[0].get(name)
        agreed = all(path.get(name) is first for path in paths)
        if first and agreed and (isinstance(first, (Stored, Unset, Mixed)) or is_constant(first)):
            result[name] = first
        else:
            result[name] = meet(path.get(name, Unset()) for path in paths)
    return result


def meet(bindings: Iterable[Binding]) -> Stored | Unset | Mixed:
    forms: list[Form] = []
    surely = True
    for binding in map(stored, bindings):
        if isinstance(binding, Mixed):
            return binding
        surely &= isinstance(binding, Stored) and binding.surely
        if isinstance(binding, Stored) and binding.form not in forms:
            forms.append(binding.form)
    if len(forms) > 1:
        return Mixed(f"{_describe(forms[0])} on one path and {_describe(forms[1])} on another")
    return Stored(forms[0], surely) if forms else Unset()


def _describe(form: Form) -> str:
    if isinstance(form, NumberForm):
        return "a number"
    if isinstance(form, ArrayForm):
        return f"a {form.ndim}-D array of {form.element}"
    if isinstance(form, TupleForm):
        return f"({', '.join(map(_describe, form.items))})"
    return describe(form)

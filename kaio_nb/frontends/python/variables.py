"""Keeps values in slots, so that they outlive the branch or the loop iteration that made them.

Each assignment has its own type, and a variable has a slot for each type. A read where paths join
takes the joined type, and `finish` makes every definition that reaches it write that slot. A kernel
is lowered again if a loop's back edge widens a type that its body relied on.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kaio_nb import ir
from kaio_nb.frontends.python.bindings import (
    ArrayForm,
    Definition,
    Form,
    Mixed,
    Phi,
    Reaching,
    TupleForm,
    form_of,
    meet,
    unify,
)
from kaio_nb.frontends.python.emitter import Emitter, christen
from kaio_nb.frontends.python.promotion import annotated, cast, convert, fits, kind_of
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
from kaio_nb.support.source import Lines


class Place(NamedTuple):
    """A variable of one inlined call, or one item of it."""

    key: Hashable
    name: str = ""
    scope: Lines | None = None

    def item(self, number: int) -> Place:
        return Place((self.key, number), self.name and f"{self.name}_{number}", self.scope)


# A view's offset, shape and strides, with None for those that need a slot.
_Template = tuple[ir.Operand | None, ...]


@dataclass
class Layouts:
    """What earlier attempts learnt. `everywhere` are the temporaries that are always in scope."""

    everywhere: set[ir.Operand] = field(default_factory=set)
    views: dict[Hashable, dict[ir.Buffer, _Template]] = field(default_factory=dict)
    loops: dict[Hashable, Form | None] = field(default_factory=dict)


class _Load(NamedTuple):
    """A read of a variable, or of one item of it. Only a number has a `kind`."""

    place: Place
    kind: Kind | None


class Variables:
    """`flow` maps a read's result to the writes that reach it, by way of the joins between."""

    def __init__(self, cx: Emitter, layouts: Layouts) -> None:
        self.cx = cx
        self.layouts = layouts
        self.flow: dict[Hashable, list[Hashable]] = {}
        self.carried: set[Hashable] = set()  # the joins in `flow` that are heads of loops
        self._outdated = False
        self._zeroed: dict[ir.Slot, None] = {}
        # Variables that hold arrays. A layout that grew after its use matters only if it is read.
        self._used: set[Hashable] = set()
        self._grown: set[Hashable] = set()
        self._read: set[Hashable] = set()
        self._pinned: dict[Hashable, Kind] = {}
        self._slots: dict[Hashable, ir.Slot] = {}
        self._loads: list[tuple[Phi, _Load]] = []

    def pin(self, place: Place, kind: Kind) -> None:
        """Fix the type of an annotated variable."""
        if (pinned := self._pinned.setdefault(place.key, kind)) != kind:
            raise self.cx.error(f"`{place.name}` is already {pinned}")

    def enter_loop(self, key: Hashable, entry: Reaching) -> Phi:
        """The variable at the head of a loop that assigns it."""
        form = unify(self.cx, form_of(self.cx, entry), self.layouts.loops.get(key))
        return Phi(form, entry.surely if isinstance(entry, Phi) else True, [entry], key, form)

    def close_loop(self, head: Phi, back_edges: Sequence[Reaching]) -> None:
        head.form = meet(self.cx, [head, *back_edges]).form
        head.sources += back_edges

    def admit(self, place: Place, value: Value) -> None:
        """Widen the layout to hold the value's arrays."""
        if isinstance(value, Tuple):
            for number, item in enumerate(value.items):
                self.admit(place.item(number), item)
        elif isinstance(value, Array):
            key = place.key, form_of(self.cx, value)
            templates = self.layouts.views.setdefault(key, {})
            for view in value.views:
                own = [x if self._is_fixed(x) else None for x in _operands(view)]
                old = templates.get(view.buffer)
                new = tuple(a if a == b else None for a, b in zip(own, old or own, strict=True))
                if new != old and key in self._used:
                    self._grown.add(key)
                templates[view.buffer] = new

    def _is_fixed(self, operand: ir.Operand) -> bool:
        return isinstance(operand, ir.Const) or operand in self.layouts.everywhere

    def store(self, place: Place, value: Value, exact: bool = False) -> Definition:
        """Write the slots. An integer literal becomes an i64, unless the variable is `exact`."""
        self.admit(place, value)
        definition = Definition(value, self.cx.span)
        definition.value = self._store(definition, place, value, exact)
        return definition

    def _store(self, definition: Definition, place: Place, value: Value, exact: bool) -> Value:
        cx = self.cx
        if isinstance(value, Tuple):
            items = enumerate(value.items)
            stored = tuple(self._store(definition, place.item(n), x, exact) for n, x in items)
            return Tuple(stored, value.fields)
        if isinstance(value, Array):
            self._store_array(place, value)
            return replace(value, name=place.name or value.name)
        if not isinstance(value, (Literal, Number, Complex)):
            return value
        if pinned := self._pinned.get(place.key):
            value = annotated(cx, value, pinned)
        kind = kind_of(cx, value)
        number = value.value if isinstance(value, Literal) else 0
        unfit = not isinstance(number, complex) and not fits(number, kind.type)
        held = convert(cx, cast(cx, value, Kind(kind.type)) if unfit else value, kind)
        definition.writes[place.key] = value, self._write(place, held)
        if isinstance(value, Literal) and (exact or unfit or kind.type.is_float):
            return Literal(value.value)
        return held

    def _write(self, place: Place, value: Number | Complex) -> list[ir.Write]:
        scalars = (value.operand,) if isinstance(value, Number) else (value.real, value.imag)
        slots = self._number_slots(place, kind_of(self.cx, value))
        writes = [ir.Write(*pair, self.cx.span) for pair in zip(slots, scalars, strict=True)]
        for write in writes:
            christen(write.value, write.slot.name)
            self.cx.emit(write)
        return writes

    def _number_slots(self, place: Place, kind: Kind) -> list[ir.Slot]:
        name, type = place.name, kind.type
        return [
            self._slot((place.key, type, part), type, name and name + part, place.scope)
            for part in (("_real", "_imag") if kind.complex else ("",))
        ]

    def _slot(
        self, key: Hashable, type: ir.Scalar, name: str = "", scope: Lines | None = None
    ) -> ir.Slot:
        slot = self._slots.get(key)
        if slot is None:
            slot = self._slots[key] = ir.Slot(type, name, scope)
        return slot

    def _store_array(self, place: Place, array: Array) -> None:
        """Views of one buffer share their slots, so the chosen one's operands are selected."""
        cx, key = self.cx, (place.key, form_of(self.cx, array))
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

    def load(self, place: Place, phi: Phi) -> Value:
        """A variable that is not `surely` set starts as zero."""
        return self._load(place, phi, phi.form or PLAIN_INT)

    def _load(self, place: Place, phi: Phi, form: Form) -> Value:
        def read(slot: ir.Slot) -> ir.Operand:
            if not phi.surely:
                self._zeroed[slot] = None
            return self.cx.read(slot)

        load = _Load(place, form if isinstance(form, Kind) else None)
        self._loads.append((phi, load))
        if isinstance(form, Kind):
            scalars = [read(slot) for slot in self._number_slots(place, form)]
            if form.complex:
                return Complex(scalars[0], scalars[1], form.plain)
            self.flow[scalars[0]] = [(phi, load)]
            return Number(scalars[0], form.plain)
        if isinstance(form, TupleForm):
            items = (self._load(place.item(n), phi, item) for n, item in enumerate(form.items))
            return Tuple(tuple(items), form.fields)
        if isinstance(form, ArrayForm):
            key, views = (place.key, form), []
            self._used.add(key)
            self._read.add(key)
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
            return Array(name, form.element, tuple(views), which, form.grain)
        assert not isinstance(form, Mixed)
        if not is_constant(form):
            raise self.cx.error(
                f"{describe(form)} cannot be carried out of the branch or loop that makes it",
                "write it where it is used",
            )
        return form

    def is_settled(self) -> bool:
        """Whether the code stands. If not, the next attempt knows more."""
        for binding, _ in self._reaching():
            if isinstance(binding, Phi) and binding.loop and binding.form != binding.assumed:
                # The usual `total = 0.0` that becomes f32 changes no code.
                hardened = (binding.assumed, binding.form) == _HARDENED
                self._outdated |= self.cx.floats_yielded or not hardened
                self.layouts.loops[binding.loop] = binding.form
        return not (self._outdated or self._grown & self._read)

    def _reaching(self) -> Iterator[tuple[Phi | Definition, _Load]]:
        """Each join and definition that reaches a read, once for each way in which it is read."""
        pending: list[tuple[Reaching, _Load]] = list(self._loads)
        seen = set()
        while pending:
            binding, load = pending.pop()
            if isinstance(binding, (Phi, Definition)) and (binding, load) not in seen:
                seen.add((binding, load))
                yield binding, load
                if isinstance(binding, Phi):
                    pending += ((source, load) for source in binding.sources)

    def finish(self, body: ir.Body) -> ir.Body:
        """The body, in which each definition writes the slots that it is read from."""
        cx = self.cx
        needed: set[ir.Write] = set()
        converted: dict[ir.Statement, dict[ir.Slot, tuple[list[ir.Statement], ir.Write]]] = {}
        for binding, load in self._reaching():
            if load.kind is None:
                continue
            if isinstance(binding, Phi):
                sources = (s for s in binding.sources if isinstance(s, (Phi, Definition)))
                self.flow[binding, load] = [(source, load) for source in sources]
                if binding.loop:
                    self.carried.add((binding, load))
                continue
            value, (write, *others) = binding.writes[load.place.key]
            slot = self._number_slots(load.place, load.kind)[0]
            if slot is write.slot:
                needed.update((write, *others))
            else:
                extra = converted.setdefault(write, {})
                converted.update({other: {} for other in others})
                if slot not in extra:
                    cx.span = binding.span
                    with cx.nested() as statements:
                        first = self._write(load.place, convert(cx, value, load.kind))[0]
                    extra[slot] = statements, first
                write = extra[slot][1]
            self.flow[binding, load] = [write]

        def rewrite(body: ir.Body) -> ir.Body:
            out: list[ir.Statement] = []
            for s in body:
                if s in needed or s not in converted:
                    out.append(ir.map_bodies(s, rewrite))
                for statements, _ in converted.get(s, {}).values():
                    out += statements
            return tuple(out)

        span = replace(cx.span, via="unset")
        zeros = (ir.Write(slot, ir.const(slot.type, 0), span) for slot in self._zeroed)
        return (*zeros, *(rewrite(body) if converted else body))


_HARDENED = Kind(ir.F32, plain=True), Kind(ir.F32)


def _operands(view: View) -> Sequence[ir.Operand]:
    return (view.offset, *view.shape, *view.strides)

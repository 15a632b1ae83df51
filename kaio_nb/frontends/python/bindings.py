"""What a variable holds at one point: its reaching definitions, and the type that they join to."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from kaio_nb import ir
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import join, kind_of
from kaio_nb.frontends.python.values import (
    Array,
    Complex,
    Kind,
    Literal,
    Number,
    Tuple,
    Value,
    describe,
    is_constant,
)
from kaio_nb.support.source import Span


@dataclass(frozen=True)
class ArrayForm:
    element: Kind
    ndim: int
    grain: int


@dataclass(frozen=True)
class TupleForm:
    items: tuple[Form, ...]
    fields: tuple[str, ...]


@dataclass(frozen=True)
class Mixed:
    """The form of a variable that different paths leave with values that do not join."""

    what: str


# The type of a value. Anything but a number, an array or a tuple is its own form.
Form = Kind | ArrayForm | TupleForm | Mixed | Value


@dataclass(eq=False)
class Definition:
    """One assignment. `writes` has each number in it, and the statements that store that number."""

    value: Value
    span: Span
    writes: dict[Hashable, tuple[Value, list[ir.Write]]] = field(default_factory=dict)


@dataclass(eq=False)
class Phi:
    """A variable where paths join, to be read from its slots. If not `surely`, it may be unset.

    It has no `form` while no assignment is known to reach it. At the head of a `loop`, the body is
    lowered before the back edges are known, so `assumed` is the form that the body was given.
    """

    form: Form | None
    surely: bool
    sources: list[Reaching]
    loop: Hashable = None
    assumed: Form | None = None


Reaching = Value | Definition | Phi
Environment = dict[str, Reaching]
UNSET = Phi(None, False, [])


def form_of(cx: Emitter, binding: Reaching) -> Form | None:
    if isinstance(binding, Phi):
        return binding.form
    return _value_form(cx, binding.value if isinstance(binding, Definition) else binding)


def _value_form(cx: Emitter, value: Value) -> Form:
    if isinstance(value, (Literal, Number, Complex)):
        return kind_of(cx, value)
    if isinstance(value, Array):
        return ArrayForm(value.element, value.ndim, value.grain)
    if isinstance(value, Tuple):
        return TupleForm(tuple(_value_form(cx, item) for item in value.items), value.fields)
    return value


def merge(
    cx: Emitter, before: Mapping[str, Reaching], paths: Sequence[Environment]
) -> Environment | None:
    """The variables where paths meet, or None if no path gets there."""
    if not paths:
        return None
    result, old = dict(before), before.get
    for name in {n: None for path in paths for n, value in path.items() if value is not old(n)}:
        first = paths[0].get(name)
        agreed = all(path.get(name) is first for path in paths)
        value = first.value if isinstance(first, Definition) else first
        if first and value and agreed and (isinstance(value, Phi) or is_constant(value)):
            result[name] = first
        else:
            result[name] = meet(cx, (path.get(name, UNSET) for path in paths))
    return result


def meet(cx: Emitter, bindings: Iterable[Reaching]) -> Phi:
    sources = list(bindings)
    surely = all(source.surely for source in sources if isinstance(source, Phi))
    return Phi(unify(cx, *(form_of(cx, source) for source in sources)), surely, sources)


def unify(cx: Emitter, *forms: Form | None) -> Form | None:
    known = [form for form in forms if form is not None]
    return reduce(lambda a, b: _unify(cx, a, b), known) if known else None


def _unify(cx: Emitter, a: Form, b: Form) -> Form:
    if a == b or isinstance(a, Mixed):
        return a
    if isinstance(b, Mixed):
        return b
    if isinstance(a, Kind) and isinstance(b, Kind):
        return join(cx, a, b)
    if isinstance(a, TupleForm) and isinstance(b, TupleForm) and len(a.items) == len(b.items):
        items = tuple(_unify(cx, x, y) for x, y in zip(a.items, b.items, strict=True))
        if a.fields == b.fields and not any(isinstance(item, Mixed) for item in items):
            return TupleForm(items, a.fields)
    return Mixed(f"{_describe(a)} on one path and {_describe(b)} on another")


def _describe(form: Form) -> str:
    if isinstance(form, Kind):
        return "a number"
    if isinstance(form, ArrayForm):
        return f"a {'misaligned ' * bool(form.grain)}{form.ndim}-D array of {form.element}"
    if isinstance(form, TupleForm):
        return f"({', '.join(map(_describe, form.items))})"
    return form.what if isinstance(form, Mixed) else describe(form)

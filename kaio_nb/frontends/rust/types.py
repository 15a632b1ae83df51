"""Rust's types, and the inference of those that the source leaves out.

`let mut i = 0; while i < n` learns the type of `0` only at `n`. So an unknown type is guessed where
code has to be made, and a kernel is lowered again for as long as a guess turns out wrong.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal

from kaio_nb import ir
from kaio_nb.frontends.rust.items import Item, Namespace
from kaio_nb.support.errors import CompileError

# A "number" is an integer literal that may also become a float.
Kind = Literal["any", "number", "int", "float", "size"]
_GUESSES: dict[Kind, ir.Scalar | int] = {
    "any": ir.F32, "number": ir.I32, "int": ir.I32, "float": ir.F32, "size": 1,
}  # fmt: skip


@dataclass(eq=False)
class Unknown:
    """A type variable. It `is_guessed` once code has been made on the strength of its `guess`."""

    kind: Kind
    guess: ir.Scalar | int
    link: Type | None = None
    is_guessed: bool = False
    age: int = field(default_factory=itertools.count().__next__)


@dataclass(frozen=True)
class Applied:
    """A built-in type constructor, or a struct or an enum, with its arguments."""

    head: str | Item
    args: tuple[Type, ...] = ()


Type = ir.Scalar | Unknown | Applied | int

_MAX_PARTS = 2000
ANY = Applied("_")
UNIT = Applied("tuple")
# There is no borrow checker, so these agree with what they hold.
REFERENCES = ("&", "&mut")
_POINTERS = (*REFERENCES, "Box", "Shared")
# These agree with each other, except that two arrays must have one length.
SLICES = ("array", "slice", "Array", "Tensor", "SharedMemory")


def unknown(kind: Kind = "any") -> Unknown:
    return Unknown(kind, _GUESSES[kind])


def resolve(type: Type) -> Type:
    while isinstance(type, Unknown) and type.link is not None:
        type = type.link
    return type


def bare(type: Type) -> Type:
    """What it points to, if it is a pointer."""
    type = resolve(type)
    while isinstance(type, Applied) and type.head in _POINTERS:
        type = resolve(type.args[0])
    return type


def head(type: Type) -> str | Item | None:
    type = bare(type)
    return type.head if isinstance(type, Applied) else None


def arguments(type: Type) -> tuple[Type, ...]:
    type = bare(type)
    return type.args if isinstance(type, Applied) else ()


def is_reference(type: Type) -> bool:
    type = resolve(type)
    return isinstance(type, Applied) and type.head in _POINTERS


def is_scalar(type: Type) -> bool:
    """Or not known to be anything else."""
    return isinstance(bare(type), (ir.Scalar, Unknown))


def is_open(type: Type, kind: Kind) -> bool:
    """Whether it is still an unknown of that kind."""
    type = bare(type)
    return isinstance(type, Unknown) and type.kind == kind


def vector(element: Type, size: Type) -> Applied:
    return Applied("Vector", (element, size))


def lane(type: Type) -> Type:
    """The type of the numbers in a vector or an atomic. Any other type is itself."""
    while head(type) in ("Vector", "Atomic"):
        type = arguments(type)[0]
    return bare(type)


def show(type: Type) -> str:
    type = resolve(type)
    if isinstance(type, Unknown):
        return "_" if type.kind == "any" else str(type.guess)
    if not isinstance(type, Applied):
        return str(type)
    args = [show(arg) for arg in type.args]
    if type.head == "tuple":
        return f"({', '.join(args)})"
    if type.head in ("array", "slice"):
        return f"[{'; '.join(args)}]"
    if type.head in REFERENCES:
        return f"{'&' if type.head == '&' else '&mut '}{args[0]}"
    name = type.head.name if isinstance(type.head, Item) else type.head
    return f"{name}<{', '.join(args)}>" if args else name


@dataclass(eq=False)
class Site:
    """One inlined call, with what all the passes so far have learnt about it."""

    unknowns: dict[Hashable, Unknown] = field(default_factory=dict)
    calls: dict[Hashable, Site] = field(default_factory=dict)
    marks: set[Hashable] = field(default_factory=set)

    def unknown(self, key: Hashable, kind: Kind = "any") -> Unknown:
        if key not in self.unknowns:
            self.unknowns[key] = unknown(kind)
        return self.unknowns[key]

    def call(self, key: Hashable) -> Site:
        return self.calls.get(key) or self.calls.setdefault(key, Site())


class NotScalar(Exception):
    """What was guessed to be a number has turned out to be something else."""


class Inference:
    """Once something is `learnt`, this pass's code and errors do not count.

    `doubt` is an error that a wrong guess may have caused, so the pass goes on to find out.
    """

    def __init__(self) -> None:
        self.root = Site()
        self.namespaces: dict[Hashable, Namespace] = {}  # so a block's items stay the same ones
        self.traits: dict[Item, Item | None] = {}  # that of each `impl`, once it is looked up
        self.learnt = False
        self.doubt: CompileError | None = None
        self._trail: list[tuple[Unknown, Unknown]] = []

    def scalar(self, type: Type) -> ir.Scalar:
        found = self._guessed(type)
        if not isinstance(found, ir.Scalar):
            raise NotScalar(show(type))
        return found

    def size(self, type: Type) -> int:
        found = self._guessed(type)
        if not isinstance(found, int) and found != ANY:
            raise NotScalar(show(type))
        return found if isinstance(found, int) else 1

    def _guessed(self, type: Type) -> Type:
        type = bare(type)
        if not isinstance(type, Unknown):
            return type
        type.is_guessed = True
        return type.guess

    def prefer(self, type: Type, guess: ir.Scalar) -> None:
        """Change the guess for a number that nothing has decided."""
        type = bare(type)
        is_open = isinstance(type, Unknown) and type.kind != "any" and _admits(type.kind, guess)
        if isinstance(type, Unknown) and is_open and type.guess is _GUESSES[type.kind]:
            type.guess = guess
            self.learnt |= type.is_guessed

    def unify(self, a: Type, b: Type) -> bool:
        """Make them one type. If they cannot be, nothing changes."""
        return self._attempt(a, b, keep=True)

    def fits(self, a: Type, b: Type) -> bool:
        return self._attempt(a, b, keep=False)

    def _attempt(self, a: Type, b: Type, keep: bool) -> bool:
        learnt, self._trail = self.learnt, []
        agrees = self._unify(a, b)
        if not (agrees and keep):
            self.learnt = learnt
            for variable, before in reversed(self._trail):
                vars(variable).update(vars(before))
        return agrees

    def _unify(self, a: Type, b: Type) -> bool:
        x, y = bare(a), bare(b)
        if x is y or ANY in (x, y):
            return True
        if isinstance(x, Unknown):
            return self._bind(x, resolve(b) if x.kind == "any" and x is resolve(a) else y)
        if isinstance(y, Unknown):
            return self._unify(b, a)
        if not (isinstance(x, Applied) and isinstance(y, Applied)):
            return x == y
        if x.head in SLICES and y.head in SLICES:
            return all(map(self._unify, x.args, y.args))
        alike = x.head == y.head and len(x.args) == len(y.args)
        return alike and all(map(self._unify, x.args, y.args))

    def _bind(self, variable: Unknown, type: Type) -> bool:
        if isinstance(type, Unknown):
            return self._merge(variable, type)
        if not _admits(variable.kind, type) or _occurs(variable, type):
            return False
        self._save(variable)
        variable.link = _opened(type)
        self.learnt |= variable.is_guessed and bare(type) != variable.guess
        return True

    def _merge(self, a: Unknown, b: Unknown) -> bool:
        order = ("any", "number", "int", "float", "size")
        # The one that says more survives, or else the older, which keeps chains of links short.
        a, b = sorted(
            (a, b), key=lambda v: (order.index(v.kind), v.guess != _GUESSES[v.kind], -v.age)
        )
        if a.kind not in ("any", b.kind) and (a.kind != "number" or b.kind == "size"):
            return False
        self._save(a)
        self._save(b)
        a.link = b
        self.learnt |= a.is_guessed and a.guess != b.guess
        b.is_guessed |= a.is_guessed
        return True

    def _save(self, variable: Unknown) -> None:
        self._trail.append((variable, Unknown(**vars(variable))))


def _admits(kind: Kind, type: Type) -> bool:
    if kind in ("any", "size"):
        return kind == "any" or isinstance(type, int)
    if not isinstance(type, ir.Scalar):
        return False
    return (type.is_int and kind != "float") or (type.is_float and kind != "int")


def _occurs(variable: Unknown, type: Type) -> bool:
    parts = [resolve(type)]
    for part in parts:
        parts += map(resolve, part.args) if isinstance(part, Applied) else ()
        if len(parts) > _MAX_PARTS:
            raise RecursionError  # a type that doubles at each step
    return any(part is variable for part in parts)


def _opened(type: Type, site: Site | None = None, key: tuple[Hashable, ...] = ()) -> Type:
    if not isinstance(type, Applied) or not type.args:
        return type
    args: list[Type] = []
    for at, arg in enumerate(type.args):
        kind: Kind = "size" if at == 1 and type.head in ("Vector", "array") else "any"
        if arg == ANY:
            args.append(site.unknown((*key, at), kind) if site else unknown(kind))
        else:
            args.append(_opened(arg, site, (*key, at)))
    return Applied(type.head, tuple(args))


def instantiate(type: Type, site: Site, key: Hashable) -> Type:
    """With an unknown for each argument that was left out."""
    return site.unknown((key,)) if type == ANY else _opened(type, site, (key,))

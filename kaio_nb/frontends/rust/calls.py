"""Finds the function or the value that a path or a method's name stands for, and calls it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.rust import functions, operators, places, storage, types
from kaio_nb.frontends.rust.context import Context, handles
from kaio_nb.frontends.rust.items import Item, is_number, type_key
from kaio_nb.frontends.rust.operators import Argument, Lanes
from kaio_nb.frontends.rust.patterns import constructor
from kaio_nb.frontends.rust.resolution import (
    PASTE_IT,
    Member,
    argument_of,
    bounds_in_force,
    field_types,
    fields_of,
    find_item,
    imported_name,
    members,
    module_of,
    path_type,
    promised,
    split,
    type_item,
)
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.types import ANY, Type
from kaio_nb.frontends.rust.values import (
    Compound,
    Function,
    Generic,
    Number,
    Ref,
    Value,
    describe,
    number,
)

_STANDARD = re.compile(
    r"(cubecl|ruda|kaio)\w*|std|core|cmp|mem|array|num_traits|prelude|frontend|dsl|cmma|library"
)
_FLOAT_METHODS = (
    "sqrt", "exp", "ln", "sin", "cos", "tan", "tanh", "floor", "ceil", "round", "trunc", "fract",
    "recip", "powi", "powf", "min", "max", "clamp", "mul_add",
)  # fmt: skip


@dataclass(frozen=True)
class Call:
    """A call of a built-in. A method's receiver is its first argument.

    `owner` is the type before the `::`, and `generics` are the arguments of a turbofish.
    """

    cx: Context
    name: str
    node: Node
    args: list[Argument]
    owner: Type | None = None
    generics: Sequence[Type] = ()

    def expect(self, *counts: int) -> None:
        if len(self.args) not in counts:
            wanted = " or ".join(map(str, counts))
            raise self.node.error(
                f"{self.name} takes {wanted} argument(s), but got {len(self.args)}"
            )

    def alike(self, count: int, kind: str = "number") -> Lanes:
        """The first `count` arguments, in one type of that kind: "float", "integer" or "any"."""
        args = [(operators.numeric(self.cx, *arg), arg[1]) for arg in self.args[:count]]
        if self.owner is not None:
            self.cx.inference.unify(types.lane(args[0][0].type), types.lane(self.owner))
        for value, node in args:
            type = types.lane(value.type)
            if isinstance(type, ir.Scalar):
                self._require(kind, type, value, node)
        lanes = operators.alike(self.cx, args)
        if kind == "integer":
            self.cx.inference.unify(types.lane(lanes.type), types.unknown("int"))
        self._require(kind, lanes.scalar, *args[0])
        return lanes

    def _require(self, kind: str, type: ir.Scalar, value: Value, node: Node) -> None:
        fits = {"number": type is not ir.BOOL, "float": type.is_float, "integer": type.is_int}
        if not fits.get(kind, True):
            hint = f"convert it with `as {'f32' if kind == 'float' else 'i32'}`"
            raise node.error(f"{self.name} takes {kind}s, but this is {describe(value)}", hint)

    def value(self, at: int) -> Value:
        return places.plain(self.cx, *self.args[at])

    def ref(self, at: int) -> Ref:
        return places.target(self.cx, *self.args[at])

    def typed(self, at: int, type: Type) -> ir.Operand:
        return places.typed(self.cx, self.args[at][0], type, self.args[at][1])

    def index(self, at: int) -> ir.Operand:
        return places.index_of(self.cx, *self.args[at])

    def count(self, at: int) -> int:
        return places.count_of(self.cx, *self.args[at])

    def unknown(self, kind: types.Kind = "any") -> Type:
        """Its first generic argument, which may be left to inference."""
        site = self.cx.frame.site
        if self.generics and self.generics[0] != ANY:
            return types.instantiate(self.generics[0], site, (self.node, "generic"))
        return site.unknown((self.node, "generic"), kind)

    @property
    def type(self) -> Type:
        """The owner, with unknowns for what the path leaves out."""
        return types.instantiate(self.owner or ANY, self.cx.frame.site, self.node)

    def invoke(self, at: int, *values: Value) -> Value:
        """Call an argument."""
        return call_value(self.cx, *self.args[at], [(v, self.node) for v in values], self.node)


Builtin = Callable[[Call], Value]


def families(type: Type) -> list[str]:
    """What a built-in's name may start with, for a type."""
    own, head = getattr(types.resolve(type), "head", None), types.head(type)
    names = [name for name in (own, head) if isinstance(name, str)]
    if head in types.SLICES or head == "Sequence":
        names.append("slice")
    if head == "Vector" or types.is_scalar(type) or type == ANY:
        names.append("number")
    return [*names, "any"]


def builtin(
    cx: Context, keys: Sequence[str], generics: Sequence[Type], owner: Type | None = None
) -> Function | None:
    """The first of these that the dialect has. The library has a module for each family."""
    library = cx.dialect.library()
    for key in map(cx.dialect.respell, keys):
        family, _, name = key.rpartition("::")
        if handler := cx.dialect.functions.get(key):
            return Function(lambda args, at: handler(Call(cx, name, at, args, owner, generics)))  # noqa: B023
        module = library.own(type_key(f"{family.lower()}_methods"))
        item = (module.members if module else library).own(name) if module or not family else None
        if item and item.is_function:
            call = partial(_lane_by_lane if family == "number" else functions.inline, cx, item)
            return Function(partial(call, generics))
    return None


def _lane_by_lane(
    cx: Context, item: Item, generics: Sequence[Type], args: list[Argument], node: Node
) -> Value:
    args = [(operators.numeric(cx, *arg), arg[1]) for arg in args]
    if (size := operators.common_shape(cx, args)) is None:
        return functions.inline(cx, item, generics, args, node)
    count = cx.inference.size(size)
    columns = [[(lane, at) for lane in places.lanes(cx, value, count)] for value, at in args]
    lanes = [functions.inline(cx, item, generics, row, node) for row in zip(*columns, strict=True)]
    if not all(map(places.is_numeric, lanes)):
        raise node.error(f"{item.name} takes numbers, and not vectors")
    return Compound(types.vector(lanes[0].type, size), tuple(lanes))


def _dispatch(
    cx: Context, found: list[Member], generics: Sequence[Type], args: list[Argument], node: Node
) -> Value:
    if found[1:]:
        found = functions.choose(cx, found, args, node) or found
    if found[1:] and types.bare(found[0].owner) == ANY:
        raise node.error("several types have this function", "name one, as in `Type::function()`")
    return functions.inline(cx, found[0], generics, args, node)


def associated(
    cx: Context, owner: Type, name: Node, generics: Sequence[Type], bounds: Sequence[Node] = ()
) -> Value | None:
    """`Type::name`: a function or a constant. One that the `bounds` give comes first."""
    bound = promised(cx, owner, name.text, bounds)
    found = bound or members(cx, owner, name.text)
    if isinstance(types.bare(owner), types.Unknown):
        guess = cx.inference.scalar(owner) if found else ANY
        found = found and (promised(cx, guess, name.text, bounds) or members(cx, guess, name.text))
    keys = [f"{family}::{name.text}" for family in families(owner)]
    own = builtin(cx, keys, generics, owner)
    # In a trait's `abs` for f32, `self.abs()` is the inherent one.
    is_inside = any(frame.item is member.item for member in found[:1] for frame in cx.frames)
    if found and not (own and (is_inside or (not bound and _is_inherent(owner, name.text)))):
        if not found[0].item.is_function:
            return functions.constant(cx, found[0], name)
        return Function(partial(_dispatch, cx, found, generics))
    if own and name.text.isupper():
        return own.call([], name)
    return own


def _is_inherent(owner: Type, name: str) -> bool:
    """Whether Rust's own number has a method that a trait may well repeat."""
    if not isinstance(type := types.bare(owner), ir.Scalar):
        return False
    if name in ("abs", "signum"):
        return type.is_float or type.is_signed
    return name in (_FLOAT_METHODS if type.is_float else ("pow", "div_ceil", "count_ones"))


def construct(
    cx: Context, type: Type, variant: int | None, args: list[Argument], node: Node
) -> Value:
    type = types.instantiate(types.bare(type), cx.frame.site, (node, "constructor"))
    wanted = field_types(cx, type, variant)
    if any(m.impl.name.partition(" for ")[0].endswith("Drop") for m in members(cx, type, "drop")):
        message = f"{types.show(type)} implements `Drop`, which a kernel would not run"
        raise node.error(message, "make it a plain method, and call that")
    if len(args) != len(wanted):
        raise node.error(f"this takes {len(wanted)} field(s), but got {len(args)}")
    parts = [places.conform(cx, v, t, at) for (v, at), t in zip(args, wanted, strict=True)]
    return (
        Compound(type, tuple(parts)) if variant is None else storage.variant(type, variant, *parts)
    )


def outside_number(cx: Context, value: object, node: Node) -> Value:
    plain = value.item() if isinstance(value, np.generic) else value
    assert isinstance(plain, (int, float))
    if isinstance(plain, bool):
        return number(ir.const(ir.BOOL, plain))
    type = cx.frame.site.unknown(node, "float" if isinstance(plain, float) else "int")
    return operators.literal(plain, type, node)


@handles("scoped_identifier", "generic_function")
def path(cx: Context, node: Node, what: str = "constant") -> Value:
    """What a path that is no variable stands for. `what` is the kind that is expected."""
    prefix, name, given = split(node)
    generics = [argument_of(cx, arg) for arg in given]
    if made := constructor(cx, node):
        item = types.head(made[0])
        assert isinstance(item, Item)
        if what == "function" or fields_of(item, made[1]):
            return Function(partial(construct, cx, *made))
        return construct(cx, *made, [], node)
    owner = path_type(cx, prefix) if prefix else None
    if prefix and owner is not None:
        trait = prefix.children[0].fields.get("alias") if prefix.kind == "bracketed_type" else None
        bounds = [trait] if trait else _bounds_of_type(cx, prefix, owner)
        if (found := associated(cx, owner, name, generics, bounds)) is None:
            raise cx.unknown(name, f"{what} of {types.show(owner)}", _names(cx, owner))
        return found
    if prefix and (item := type_item(cx, prefix)) and item.kind == "trait":
        return Function(partial(_through_trait, cx, prefix, name, generics))
    if prefix and split(prefix)[1].text[0].isupper() and not module_of(cx, prefix):
        if cx.dialect.types.get(imported_name(cx, split(prefix)[1].text), 0) is not None:
            raise cx.unknown(split(prefix)[1], "type or trait", cx.dialect.types, PASTE_IT)
        return Function(partial(_through_trait, cx, None, name, generics))
    return _named(cx, node, generics, what)


def _bounds_of_type(cx: Context, written: Node, type: Type) -> list[Node]:
    """All that generic code knows of a type is its bounds, so they choose its methods."""
    parts = list(written.walk())
    if traits := [node["trait"] for node in parts if node.kind == "abstract_type"]:
        return traits
    return bounds_in_force(cx, type) if any(n.text in cx.frame.generics for n in parts) else []


def _bounds_of_receiver(cx: Context, source: Node, type: Type) -> list[Node]:
    """Where its type is not written, it is taken for any generic parameter that it could be."""
    for parameter in cx.frame.item.node.under("parameters"):
        if parameter.kind == "parameter" and parameter["pattern"].text == source.text:
            return _bounds_of_type(cx, parameter["type"], type)
    return [] if source.text[0].isupper() and "(" not in source.text else bounds_in_force(cx, type)


def _named(cx: Context, node: Node, generics: list[Type], what: str) -> Value:
    prefix, name, _ = split(node)
    module = module_of(cx, prefix)
    found = find_item(cx, name.text, module=module)
    given = None if what == "function" or name.is_library else cx.outside.given_number(name.text)
    replacement = None if given is None else outside_number(cx, given, node)
    if isinstance(found, Item) and found.kind in ("const", "static"):
        return functions.constant(cx, found, node, replacement)
    if replacement:
        return replacement
    spelt = imported_name(cx, name.text)
    keys = [spelt, f"number::{spelt}"]
    if prefix and not module:
        keys.insert(0, f"{split(prefix)[1].text}::{spelt}")
    first, *rest = re.findall(r"\w+", node.text.partition("<")[0]) or [name.text]
    imports = (space.imports.get(first) for space in cx.frame.namespace.chain())
    route = [*next(filter(None, imports), [first]), *rest][:-1]
    # What comes from a module of the user's own is no built-in, even if it has the name of one.
    is_standard = any(_STANDARD.fullmatch(word) for word in route)
    may_be_built_in = not spelt.isupper() and (is_standard or not route)
    own = builtin(cx, keys, generics) if may_be_built_in else None
    if isinstance(found, Item) and not (own and is_standard and not module):
        return Function(partial(functions.inline, cx, found, generics))
    if spelt in cx.dialect.constants:
        return cx.dialect.constants[spelt](cx)
    for type in (ir.SCALARS[word] for word in route if word in ir.SCALARS):
        if value := associated(cx, type, name.word(spelt), generics):  # as in `use f32::consts::PI`
            return value
    if is_number(found) and what != "function":
        return outside_number(cx, found, node)
    if own:
        return own
    if what != "function":
        hint = f"paste its `const`, or write {spelt}=... on the cell's line" * spelt.isupper()
        names = (key.partition("#")[0] for key in cx.frame.names)
        raise cx.unknown(node, what, [*names, *cx.dialect.constants], hint)
    raise cx.unknown(node, what, _names(cx, None), PASTE_IT)


def _names(cx: Context, owner: Type | None) -> list[str]:
    """The built-ins of a type, or the free ones, for a hint."""
    wanted = ["", "number"] if owner is None else families(owner)
    split_keys = (key.rpartition("::") for key in cx.dialect.functions)
    return [name for family, _, name in split_keys if family in wanted]


def _through_trait(
    cx: Context,
    trait: Node | None,
    name: Node,
    generics: list[Type],
    args: list[Argument],
    node: Node,
) -> Value:
    """`Trait::name(x)`, where `x` says which type is meant."""
    found: Value | None = None
    if trait:
        candidates = members(cx, ANY, name.text, trait)
        found = Function(partial(_dispatch, cx, candidates, generics)) if candidates else None
    elif args and name.text not in ("cast_from", "from"):
        found = associated(cx, types.bare(args[0][0].type), name, generics)
    else:
        owner = cx.frame.site.unknown((node, "owner"))
        found = associated(cx, owner, name, generics)
    if not isinstance(found, Function):
        raise cx.unknown(name, "function of this trait", [], PASTE_IT)
    return found.call(args, node)


def generic_value(cx: Context, generic: Generic) -> Value:
    return Number(ir.const(generic.type, cx.inference.size(generic.value)), generic.type)


def call_value(cx: Context, callee: Value, at: Node, args: list[Argument], node: Node) -> Value:
    function = places.plain(cx, callee, at)
    if not isinstance(function, Function):
        raise at.error(f"`{at.brief}` cannot be called: it is {describe(function)}")
    return function.call(args, node)


def _by_reference(found: list[Member], is_reference: bool) -> list[Member]:
    """A trait may be for both `T` and `&T`. The one for the receiver comes first."""

    def is_other(member: Member) -> bool:
        takes_self = any(p.text == "self" for p in member.item.node.under("parameters"))
        is_for_reference = member.impl.node["type"].kind == "reference_type"
        return is_for_reference != (is_reference and takes_self)

    return sorted(found, key=is_other)


def user_method(cx: Context, name: str, args: list[Argument], node: Node) -> Value | None:
    """The call of an operator's method, if the source has one for these arguments."""
    owner = args[0][0].type
    found = [m for m in members(cx, types.bare(owner), name) if "trait" in m.impl.node.fields]
    found = _by_reference(functions.choose(cx, found, args, node), isinstance(args[0][0], Ref))
    return functions.inline(cx, found[0], (), args, node) if found else None


@handles("call_expression")
def _call(cx: Context, node: Node) -> Value:
    function, given = node["function"], node["arguments"].children
    _, name, turbofish = split(function)
    if name.kind == "field_expression":
        return _method(cx, node, name, [argument_of(cx, arg) for arg in turbofish])
    is_path = function.kind in ("identifier", "scoped_identifier", "generic_function")
    if is_path and not cx.frame.find(function):
        callee = path(cx, function, "function")
    else:
        callee = cx.lower(function)
    return call_value(cx, callee, function, [(cx.lower(arg), arg) for arg in given], node)


def _method(cx: Context, node: Node, function: Node, generics: list[Type]) -> Value:
    source, name = function["value"], function["field"]
    ref = places.target(cx, given := cx.place(source), source)
    type = ref.place.type
    bounds = _bounds_of_receiver(cx, source, type)
    callee = associated(cx, type, name, generics, bounds)
    if not isinstance(callee, Function):
        raise cx.unknown(name, f"method of {describe(ref.place)}", _names(cx, type))
    found = promised(cx, type, name.text, bounds) or members(cx, type, name.text)
    if any(member.impl.node["type"].kind == "reference_type" for member in found):
        found = _by_reference(found, ref is not given)
        callee = Function(partial(_dispatch, cx, found, generics))
    own = next(iter(functions.parameters_of(found[0].item.node)), None) if found else None
    receiver: Value = ref
    if own and "&" in own.tokens and own.is_mutable and not (ref.is_mutable or ref.name):
        receiver = storage.temporary(cx, places.read(cx, ref, source), source)
    elif (own and not own.text.startswith("&")) or (not own and types.is_scalar(type)):
        receiver = places.read(cx, ref, source)  # before the arguments can change it
    args = [(cx.lower(arg), arg) for arg in node["arguments"].children]
    return callee.call([(receiver, source), *args], node)

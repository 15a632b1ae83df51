"""Finds what names stand for: items, types, the fields of a type, and its `impl` blocks."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kaio_nb import ir
from kaio_nb.frontends.rust import macros, types
from kaio_nb.frontends.rust.context import Context, Frame
from kaio_nb.frontends.rust.items import Item, Namespace, type_key
from kaio_nb.frontends.rust.syntax import Node, last_word
from kaio_nb.frontends.rust.types import ANY, Applied, Site, Type
from kaio_nb.frontends.rust.values import Generic, Literal, Number
from kaio_nb.support.errors import CompileError

_MAX_FRAMES = 60
_GENERIC = ("generic_type", "generic_type_with_turbofish", "generic_function")
_SCOPED = ("scoped_identifier", "scoped_type_identifier")
_CONSTANTS = ("integer_literal", "boolean_literal", "block", "negative_literal")
PASTE_IT = "if another file defines it, paste that definition here or in an earlier cell"


def split(node: Node) -> tuple[Node | None, Node, list[Node]]:
    """A path's prefix, its last name, and that name's generic arguments."""
    given = node.under("type_arguments") if node.kind in _GENERIC else []
    args = [arg for arg in given if arg.kind not in ("lifetime", "type_binding")]
    if node.kind in _GENERIC:
        node = node.fields.get("type") or node["function"]
    if node.kind in _SCOPED:
        return node.fields.get("path"), node["name"], args
    return None, node, args


def find_item(
    cx: Context, name: str, is_type: bool = False, module: Namespace | None = None
) -> object:
    """What the source or the notebook has under a name: an item, a number, or None."""
    start = module or cx.frame.namespace
    for space in start.chain():
        path = space.imports.get(name, ())
        places = (
            [(space, name), (space.module_at(path[:-1]), path[-1])] if path else [(space, name)]
        )
        places += [(space.module_at(glob), name) for glob in space.globs if not path]
        for inner, word in places:
            if inner and (item := inner.own(type_key(word) if is_type else word)):
                return item
        name = path[-1] if path else name
    key = type_key(name) if is_type else name
    if cx.frame.item.node.is_library:
        return None
    # The cell's line may name a type that is in a module.
    for space in [*start.chain()][-1].nested if is_type else ():
        if item := space.own(key):
            return item
    return cx.outside.find(key)


def expansion(cx: Context, call: Node) -> Node | None:
    """The block that the call of a `macro_rules!` stands for."""
    if not isinstance(macro := find_item(cx, macros.key(call)), Item):
        return None
    block = macros.expand(macro.node, call)
    cx.spend(call, block.end // 2)
    return block


def module_of(cx: Context, prefix: Node | None) -> Namespace | None:
    """The source's module that a path leads through."""
    return (
        cx.frame.namespace.module_at("".join(prefix.text.split()).split("::")) if prefix else None
    )


def imported_name(cx: Context, name: str) -> str:
    """The name before a `use` changed it, as the dialect spells it."""
    paths = (space.imports.get(name) for space in cx.frame.namespace.chain())
    return cx.dialect.respell(next(filter(None, paths), (name,))[-1])


def type_item(cx: Context, node: Node) -> Item | None:
    """The struct, enum, alias, trait or module that a path names."""
    prefix, name, _ = split(node)
    return named_item(cx, name.text, module_of(cx, prefix))


def named_item(cx: Context, name: str, module: Namespace | None = None) -> Item | None:
    found = find_item(cx, name, True, module)
    if isinstance(found, Item):
        return found
    return cx.dialect.library().own(type_key(imported_name(cx, name)))


def constant_of(cx: Context, node: Node) -> int:
    """An integer or a bool that must be known at compile time."""
    with cx.b.nested(), cx.comptime():
        value = cx.lower(node)
    if isinstance(value, Literal) and isinstance(value.value, int):
        return value.value
    if isinstance(value, Number) and isinstance(value.operand, ir.Const):  # noqa: SIM102
        if not value.operand.type.is_float:
            return int(value.operand.value)
    hint = "declare it with `const`, or make it a notebook number"
    raise node.error("this must be an integer that is known at compile time", hint)


def type_of(cx: Context, node: Node) -> Type:
    """What it leaves out is `ANY`."""
    cx.spend(node)
    if node.kind in ("reference_type", "pointer_type"):
        return Applied("&mut" if node.is_mutable else "&", (type_of(cx, node["type"]),))
    if node.kind == "array_type":
        element = type_of(cx, node["element"])
        if "length" not in node.fields:
            return Applied("slice", (element,))
        return Applied("array", (element, argument_of(cx, node["length"], is_value=True)))
    if node.kind in ("tuple_type", "unit_type"):
        parts = tuple(type_of(cx, child) for child in node.children)
        return parts[0] if len(parts) == 1 and "," not in node.tokens else Applied("tuple", parts)
    if node.kind in ("bracketed_type", "qualified_type"):
        return type_of(cx, node.children[0])
    if node.kind == "macro_invocation" and last_word(node) == "comptime_type":
        return type_of(cx, node.contents("type").children[0])
    if node.kind in ("abstract_type", "function_type", "bounded_type", "never_type"):
        return ANY
    if (found := path_type(cx, node)) is not None:
        return found
    hint = PASTE_IT if node.text[0].isupper() else "the numbers are bool, i8 to u64 and f16 to f64"
    raise node.error(f"`{node.brief}` is not a type that kernels have", hint)


def argument_of(cx: Context, node: Node, is_value: bool = False) -> Type:
    """A generic argument, which is a type or a constant."""
    if node.text in cx.frame.generics:
        return cx.frame.generics[node.text]
    if is_value or node.kind in _CONSTANTS:
        return constant_of(cx, node)
    is_name = node.kind == "type_identifier" and path_type(cx, node) is None
    if is_name and (cx.outside.given_number(node.text) or find_item(cx, node.text)):
        return constant_of(cx, node.word(node.text))
    return type_of(cx, node)


def path_type(cx: Context, node: Node) -> Type | None:
    """The type that a path names. A module or a trait gives None."""
    if node.kind == "bracketed_type":
        return type_of(cx, node)
    prefix, name, given = split(node)
    if prefix is None and name.text in (*cx.frame.generics, "_"):
        return cx.frame.generics.get(name.text, ANY)
    if prefix and (owner := path_type(cx, prefix)) is not None:
        if types.is_scalar(owner) and name.text == "consts":
            return owner
        return _associated_type(cx, owner, name, [argument_of(cx, arg) for arg in given])
    if item := type_item(cx, node):
        if item.kind in ("trait", "mod"):
            return None
        return apply(cx, item, [argument_of(cx, arg) for arg in given], node)
    spelt = imported_name(cx, name.text)
    if spelt in ("usize", "isize"):
        return ir.integer(cx.usize.size, spelt == "isize")
    if not isinstance(known := cx.dialect.types.get(spelt), tuple):
        return known
    head, count = known
    args = (*(argument_of(cx, arg) for arg in given[:count]), *[ANY] * count)[:count]
    return args[0] if head == "Const" else Applied(head, args)


def apply(cx: Context, item: Item, args: Sequence[Type], node: Node) -> Type:
    """A struct, an enum or an alias with these arguments."""
    with within(cx, item, node) as frame:
        bound = bind_generics(cx, item.node, args)
        if item.kind == "type":
            return type_of(cx, item.node["type"])
    return Applied(frame.item, bound)


@contextlib.contextmanager
def within(cx: Context, item: Item, node: Node, site: Site | None = None) -> Iterator[Frame]:
    """Names mean what they do in that item."""
    if len(cx.frames) > _MAX_FRAMES:
        raise node.error(f"`{item.name}` is defined in terms of itself, or nested too deep")
    with cx.inside(Frame(item, site or cx.frame.site.call(item), item.namespace)) as frame:
        yield frame


def generic_parameters(node: Node) -> list[Node]:
    return [p for p in node.under("type_parameters") if p.kind != "lifetime_parameter"]


def bounds_of(owner: Node, parameter: Node) -> list[Node]:
    clause = owner.child("where_clause")
    predicates = [p for p in clause.children if "left" in p.fields] if clause else []
    own = [parameter, *(p for p in predicates if p["left"].text == parameter["name"].text)]
    return [bound for each in own for bound in each.under("bounds")]


def bind_generics(
    cx: Context, node: Node, args: Sequence[Type], infers: bool = False
) -> tuple[Type, ...]:
    """Give the frame an item's generic parameters. With `infers`, those left out are unknowns."""
    frame, bound = cx.frame, []
    frame.declarers.append(node)
    for at, parameter in enumerate(generic_parameters(node)):
        if "name" not in parameter.fields:
            raise parameter.error("this generic parameter is not one that kernels can use")
        name, is_const = parameter["name"].text, parameter.kind == "const_parameter"
        type = args[at] if at < len(args) else ANY
        if args and at >= len(args) and "default_type" in parameter.fields:
            type = type_of(cx, parameter["default_type"])
        elif infers and type == ANY:
            is_size = is_const or "Size" in map(last_word, bounds_of(node, parameter))
            type = frame.site.unknown(parameter, "size" if is_size else "any")
        if is_const:
            frame.names[name] = Generic(type, cx.inference.scalar(type_of(cx, parameter["type"])))
        frame.generics[name] = type
        bound.append(type)
    return tuple(bound)


@dataclass(frozen=True)
class Field:
    name: str
    node: Node
    is_comptime: bool


def fields_of(item: Item, variant: int | None = None) -> list[Field]:
    node = item.node if variant is None else item.node.under("body")[variant]
    nodes = [child for child in node.under("body") if child.kind != "visibility_modifier"]
    return [
        Field(
            child["name"].text if child.kind == "field_declaration" else str(at),
            child["type"] if child.kind == "field_declaration" else child,
            any(re.search(r"\bcomptime\b", a.text) for a in child.attributes),
        )
        for at, child in enumerate(nodes)
    ]


def field_types(cx: Context, type: Type, variant: int | None = None) -> list[Type]:
    item = types.head(type)
    assert isinstance(item, Item)
    with within(cx, item, item.node) as frame:
        bind_generics(cx, item.node, types.arguments(type))
        frame.generics["Self"] = type
        return [type_of(cx, field.node) for field in fields_of(item, variant)]


@dataclass(frozen=True)
class Member:
    """An associated item for the type `owner`. With a `trait`, it is that trait's default."""

    item: Item
    impl: Item
    owner: Type
    trait: Item | None = None


def impls(cx: Context, owner: Type) -> list[Item]:
    """All that are in reach, the inherent ones first and the library's last."""
    spaces = dict.fromkeys(frame.namespace for frame in reversed(cx.frames))
    found = [*(impl for space in spaces for impl in space.impls_in_reach), *cx.outside.impls()]
    if isinstance(item := types.head(owner), Item):
        found += item.namespace.impls_in_reach
    found += cx.dialect.library().impls
    return sorted(dict.fromkeys(found), key=lambda i: (i.node.is_library, "trait" in i.node.fields))


def trait_of(cx: Context, impl: Item) -> Item | None:
    known = cx.inference.traits
    if "trait" in impl.node.fields and impl not in known:
        with contextlib.suppress(CompileError), within(cx, impl, impl.node):
            known[impl] = type_item(cx, impl.node["trait"])
    return known.get(impl)


def members(cx: Context, owner: Type, key: str, trait: Node | None = None) -> list[Member]:
    found, args = [], list[Type]()
    with contextlib.suppress(CompileError):  # a supertrait's may name what is not in reach here
        args = [argument_of(cx, arg) for arg in split(trait)[2]] if trait else []
    for impl in impls(cx, owner):
        named = impl.node.fields.get("trait")
        if trait and not (named and split(named)[1].text == split(trait)[1].text):
            continue
        item, default = impl.members.own(key), None
        if item is None and (default := trait_of(cx, impl)):
            item = default.members.own(key)
        if item and item.kind != "function_signature" and _applies(cx, impl, owner, args):
            found.append(Member(item, impl, owner, default))
    return found


def bounds_in_force(cx: Context, owner: Type) -> list[Node]:
    """Those on the generic parameters that stand for a type. In a trait, `Self` is one."""
    found, generics = [], cx.frame.generics
    for node in cx.frame.declarers:
        own = {p["name"].text: bounds_of(node, p) for p in generic_parameters(node)}
        own |= {"Self": [node["name"]]} if node.kind == "trait_item" else {}
        for name in (name for name in own if name in generics):
            found += own[name] if cx.inference.fits(generics[name], owner) else []
    return found


def promised(cx: Context, owner: Type, key: str, bounds: Sequence[Node]) -> list[Member]:
    """The members that these traits or their supertraits give."""
    pending = list(bounds)
    for bound in pending:
        if found := members(cx, owner, key, bound):
            return found
        if trait := type_item(cx, bound):
            pending += [each for each in trait.node.under("bounds") if each not in pending]
    return []


def _applies(cx: Context, impl: Item, owner: Type, args: Sequence[Type] = ()) -> bool:
    """`args` are those that its trait must have."""
    # A host's `impl` may name any type at all.
    with contextlib.suppress(CompileError), within(cx, impl, impl.node, Site()):
        bind_generics(cx, impl.node, (), infers=True)
        if not cx.inference.fits(type_of(cx, impl.node["type"]), owner):
            return False
        for wanted, own in zip(args, split(impl.node["trait"])[2] if args else (), strict=False):
            if not cx.inference.fits(argument_of(cx, own), wanted):
                return False
        whole = (
            p for p in generic_parameters(impl.node) if p["name"].text == impl.node["type"].text
        )
        return all(satisfies(cx, owner, b, impl) for p in whole for b in bounds_of(impl.node, p))
    return False


def satisfies(cx: Context, type: Type, bound: Node, unless: Item | None = None) -> bool:
    """False only where a type surely lacks a trait."""
    name, number = split(bound)[1].text, types.lane(type)
    if (trait := type_item(cx, bound)) and trait.kind == "trait":
        others = (impl for impl in impls(cx, type) if impl is not unless)
        return any(trait_of(cx, impl) is trait and _applies(cx, impl, type) for impl in others)
    if name not in ("Float", "Int", "Numeric") or isinstance(number, types.Unknown):
        return True
    if not isinstance(number, ir.Scalar):
        return False
    return (number.is_float and name != "Int") or (number.is_int and name != "Float")


@contextlib.contextmanager
def as_member(cx: Context, member: Member, node: Node, site: Site) -> Iterator[Frame]:
    """A frame in which the generic parameters of its `impl` and trait are bound."""
    impl = member.impl.node
    with within(cx, member.item, node, site) as frame:
        frame.namespace = member.impl.namespace
        bind_generics(cx, impl, (), infers=True)
        own = frame.generics["Self"] = types.instantiate(type_of(cx, impl["type"]), site, impl)
        cx.inference.unify(own, types.bare(member.owner))
        if member.trait:
            args = [argument_of(cx, arg) for arg in split(impl["trait"])[2]]
            frame.namespace, frame.generics = member.trait.namespace, {"Self": own}
            bind_generics(cx, member.trait.node, args, infers=True)
        yield frame


def _associated_type(cx: Context, owner: Type, name: Node, args: list[Type]) -> Type:
    is_vector = types.head(owner) == "Vector"
    if isinstance(types.bare(owner), types.Unknown) and name.text != "Scalar":
        cx.inference.scalar(owner)  # so that there is another pass once it is known
        return ANY
    for member in members(cx, owner, type_key(name.text)):
        with as_member(cx, member, name, Site()):
            bind_generics(cx, member.item.node, args)
            return type_of(cx, member.item.node["type"])
    if name.text in ("Scalar", "Output") and (is_vector or types.is_scalar(owner)):
        return types.lane(owner) if name.text == "Scalar" else owner
    if name.text == "Size" and (is_vector or types.is_scalar(owner)):
        return types.arguments(owner)[1] if is_vector else 1
    raise name.error(f"{types.show(owner)} has no associated type called `{name.text}`", PASTE_IT)

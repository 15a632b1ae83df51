"""Inlines calls of functions, methods and closures, and evaluates constants."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial

from kaio_nb import ir
from kaio_nb.frontends.rust import control, memory, patterns, places, storage, types
from kaio_nb.frontends.rust.context import Context, Exited, Frame, Region, handles
from kaio_nb.frontends.rust.items import Item
from kaio_nb.frontends.rust.operators import Argument
from kaio_nb.frontends.rust.resolution import Member, as_member, bind_generics, type_of, within
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.types import Site, Type
from kaio_nb.frontends.rust.values import (
    UNIT,
    Compound,
    Enum,
    Function,
    Literal,
    Number,
    Ref,
    Scalar,
    Value,
    View,
    describe,
)
from kaio_nb.support.errors import CompileError

_MAX_RECURSION = 12


def parameters_of(function: Node) -> list[Node]:
    parameters, names = function["parameters"].children, set()
    for parameter in parameters:
        if parameter.kind not in ("parameter", "self_parameter"):
            raise parameter.error("a parameter is written `name: type`")
        if (name := parameter.fields.get("pattern", parameter).text) in names and name != "_":
            raise parameter.error(f"there are two parameters called `{name}`")
        names.add(name)
    return parameters


def parameter_type(cx: Context, parameter: Node) -> Type:
    if parameter.kind == "parameter":
        return type_of(cx, parameter["type"])
    own = cx.frame.generics.get("Self", types.ANY)
    if "&" not in parameter.tokens:
        return own
    return types.Applied("&mut" if parameter.is_mutable else "&", (own,))


def entering(
    cx: Context, callee: Item | Member, node: Node, site: Site
) -> AbstractContextManager[Frame]:
    if isinstance(callee, Member):
        return as_member(cx, callee, node, site)
    return within(cx, callee, node, site)


def accepts(cx: Context, callee: Member, args: Sequence[Argument], node: Node) -> bool:
    """Whether the arguments' types fit, where several `impl` blocks offer a function."""
    with entering(cx, replace(callee, owner=types.ANY), node, Site()):
        bind_generics(cx, callee.item.node, (), infers=True)
        wanted = tuple(parameter_type(cx, p) for p in parameters_of(callee.item.node))
    given = tuple(value.type for value, _ in args)
    return cx.inference.fits(types.Applied("tuple", wanted), types.Applied("tuple", given))


def choose(cx: Context, found: list[Member], args: Sequence[Argument], node: Node) -> list[Member]:
    """Those that accept the arguments. Of several, an open number takes the one for its guess."""
    found = [member for member in found if accepts(cx, member, args, node)]
    if not found[1:]:
        return found
    guessed = [
        (Number(ir.FALSE, cx.inference.scalar(v.type)) if isinstance(v, Scalar) else v, at)
        for v, at in args
    ]
    return [member for member in found if accepts(cx, member, guessed, node)] or found


def inline(
    cx: Context,
    callee: Item | Member,
    generics: Sequence[Type],
    args: Sequence[Argument],
    node: Node,
) -> Value:
    item = callee.item if isinstance(callee, Member) else callee
    function, parameters = item.node, parameters_of(item.node)
    if "body" not in function.fields:
        raise node.error(f"{item.name} has no body")
    if len(args) != len(parameters):
        raise node.error(f"{item.name} takes {len(parameters)} argument(s), but got {len(args)}")
    if sum(frame.item is item for frame in cx.frames) >= _MAX_RECURSION:
        hint = f"a GPU kernel cannot recurse, except {_MAX_RECURSION} deep at compile time"
        raise node.error(f"{item.name} uses itself", f"{hint}: write a loop")
    with entering(cx, callee, node, cx.frame.site.call((node, item))) as frame:
        bind_generics(cx, function, generics, infers=True)
        returned = function.fields.get("return_type")
        frame.returns = type_of(cx, returned) if returned else None
        values = [_passed(cx, p, *arg) for p, arg in zip(parameters, args, strict=True)]

        def run(region: Region) -> Value:
            frame.exit = region
            return body(cx, function, values)

        is_known = all(places.known(cx, v) is not None for v in values) if item.is_const else False
        with cx.comptime() if is_known and cx.dialect.name != "kaio" else nullcontext():
            return control.exitable(cx, node, run, item.name)


def _passed(cx: Context, parameter: Node, value: Value, node: Node) -> Value:
    type = parameter_type(cx, parameter)
    value = places.conform(cx, value, type, node)
    if getattr(type, "head", "") == "&mut" and isinstance(value, Ref):
        ref = places.target(cx, value, node)
        if not ref.is_mutable and isinstance(ref.place, View) and ref.name:  # noqa: SIM102
            if types.head(ref.place.element) != "Atomic":
                raise node.error(f"`{ref.name}` is read-only here, but is passed as mutable")
    return value


def body(cx: Context, function: Node, values: Sequence[Value]) -> Value:
    """A function's body, in the frame that has been made for it."""
    for parameter, value in zip(parameters_of(function), values, strict=True):
        is_mutable = parameter.is_mutable and "&" not in parameter.tokens
        pattern = parameter.fields.get("pattern") or parameter.children[-1]
        patterns.bind(cx, pattern, value, is_mutable)
    return returning(cx, cx.lower(function["body"]), control.last_part(function["body"]))


def returning(cx: Context, value: Value, node: Node) -> Value:
    frame = cx.frame
    if frame.returns is not None:
        return places.conform(cx, value, frame.returns, node)
    if value != UNIT:
        hint = "declare `-> T`" if frame.exit else "a kernel writes its results to a slice"
        raise node.error(f"{frame.item.name} returns nothing, but this is {describe(value)}", hint)
    return value


@handles("return_expression")
def _return(cx: Context, node: Node) -> Value:
    source = node.children[0] if node.children else node
    return leave_function(cx, cx.lower(source) if node.children else UNIT, source)


def leave_function(cx: Context, value: Value, node: Node) -> Value:
    value = returning(cx, value, node)
    if cx.frame.exit is None:
        if len(cx.frames) > 1:
            raise node.error("`return` is not inside a function")
        return control.end_thread(cx)
    control.leave(cx, cx.frame.exit, value, node)
    raise Exited


@handles("closure_expression")
def _closure(cx: Context, node: Node) -> Value:
    return _capture(cx, node, replace(cx.frame, names=ChainMap(dict(cx.frame.names))))


def _capture(cx: Context, node: Node, home: Frame) -> Function:
    """A `move` closure has copies of its variables, and so has each copy of it."""
    names, namespace, parameters = dict(home.names), home.namespace, node["parameters"].children
    used = set(re.findall(r"\w+", node["body"].text)) if "move" in node.tokens else ()
    moved = {k: ref for k, ref in names.items() if isinstance(ref, Ref) and k.split("#")[0] in used}
    for name, ref in moved.items():
        with suppress(CompileError):  # it may have no value yet, or the name be a field's
            copy = storage.allocate(cx, places.read(cx, ref, node), cx.variable(node, name))
            names[name] = replace(ref, place=copy)

    def call(args: list[Argument], use: Node) -> Value:
        if len(args) != len(parameters):
            raise use.error(f"the closure takes {len(parameters)} argument(s), but got {len(args)}")
        site = cx.frame.site.call((use, node))
        frame = Frame(home.item, site, namespace, home.generics, ChainMap({}, names))
        frame.declarers = home.declarers

        def run(region: Region) -> Value:
            returned = node.fields.get("return_type")
            frame.exit, frame.returns = region, type_of(cx, returned) if returned else types.ANY
            for parameter, (value, at) in zip(parameters, args, strict=True):
                if parameter.kind == "parameter":
                    value = _passed(cx, parameter, value, at)
                is_mutable = parameter.kind == "parameter" and parameter.is_mutable
                patterns.bind(cx, parameter.fields.get("pattern", parameter), value, is_mutable)
            return returning(cx, cx.lower(node["body"]), node["body"])

        with cx.inside(frame):
            return control.exitable(cx, use, run)

    has_state = any(ref.is_mutable for ref in moved.values())
    copy_of = partial(_capture, cx, node, replace(home, names=ChainMap(names)))
    return Function(call, copy_of if has_state else None)


def constant(cx: Context, owner: Item | Member, node: Node, given: Value | None = None) -> Value:
    """The value of a `const` item, or the one `given` in its place."""
    item = owner.item if isinstance(owner, Member) else owner
    if item in cx.constants and given is None:
        return cx.constants[item]
    if "value" not in item.node.fields or item.node.is_mutable:
        raise node.error(f"`{item.name}` is not a constant")
    if sum(frame.item is item for frame in cx.frames) >= _MAX_RECURSION:
        raise node.error(f"{item.name} uses itself")
    site = cx.inference.root.call(item) if owner is item else cx.frame.site.call((node, item))
    outer, cx.naming = cx.naming, item.name
    with entering(cx, owner, node, site), cx.b.nested(), cx.comptime():
        type, source = type_of(cx, item.node["type"]), item.node["value"]
        value = _frozen(cx, places.conform(cx, given or cx.lower(source), type, source), source)
    cx.naming = outer
    if owner is item:
        cx.constants[item] = value
        if isinstance(value, Number) and not (item.node.is_library or given):
            cx.outside.constants[item.name] = places.known(cx, value)
    return value


def _frozen(cx: Context, value: Value, node: Node) -> Value:
    """In a form that any part of the kernel can use. An array of numbers goes into memory."""
    if isinstance(value, Ref):
        return Ref(_frozen(cx, places.load(cx, value.place, node), node), False)
    if isinstance(value, (Literal, Number)):
        if places.known(cx, value) is None:
            raise node.error("this is not known at compile time")
        return Number(cx.operand(value), value.type)
    if isinstance(value, Enum):
        payloads = {at: _frozen(cx, part, node) for at, part in value.payloads.items()}
        return Enum(value.type, _frozen(cx, value.tag, node), payloads)
    if not isinstance(value, Compound):
        return value
    if types.head(value.type) == "array" and value.parts and memory.can_hold(value.type):
        return constant_array(cx, value, node)
    return Compound(value.type, tuple(_frozen(cx, part, node) for part in value.parts))


def constant_array(cx: Context, value: Compound, node: Node) -> View:
    def data(part: Value) -> bytes:
        cx.spend(node)
        if not places.is_numeric(part):
            return b"".join(map(data, places.values_in(cx, part, node)))
        lanes = [x for x in places.operands(cx, part) if isinstance(x, ir.Const)]
        if len(lanes) < memory.width(cx, part.type):
            raise node.error("the elements of a constant array must be known at compile time")
        return b"".join(x.bits.to_bytes(x.type.size, "little") for x in lanes)

    element = types.arguments(value.type)[0]
    return memory.allocate(cx, "const", element, len(value.parts), node, data(value))

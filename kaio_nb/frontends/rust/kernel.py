"""One kernel: its parameters, its generic arguments, and the passes that lower it."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.protocol import ArrayType, ConstValue, Lowered, Parameter, Specialisation
from kaio_nb.frontends.rust import expressions, functions, memory, storage, syntax, types  # noqa: F401
from kaio_nb.frontends.rust.arguments import Adapter, Arguments, is_slice
from kaio_nb.frontends.rust.context import MAX_NODES, Context, Dialect, Exited, Settings
from kaio_nb.frontends.rust.items import Item, Outside, is_number
from kaio_nb.frontends.rust.resolution import (
    argument_of,
    bind_generics,
    bounds_of,
    constant_of,
    generic_parameters,
    impls,
    satisfies,
    split,
    trait_of,
    type_item,
    type_of,
)
from kaio_nb.frontends.rust.syntax import Node, last_word
from kaio_nb.frontends.rust.types import Inference, Type
from kaio_nb.frontends.rust.values import UNIT, Value
from kaio_nb.support.errors import CompileError, Dim3, LaunchError
from kaio_nb.support.source import Source, Span

_MAX_THREADS = 1024
_MAX_STEPS = 5 * MAX_NODES  # over all the passes


def _name(parameter: Node) -> str:
    pattern = parameter.fields.get("pattern")
    if pattern is None or pattern.kind not in ("identifier", "_"):
        raise parameter.error("a kernel's parameter is written `name: type`")
    return pattern.text


@contextlib.contextmanager
def _reported(node: Node) -> Iterator[None]:
    """No error leaves the front end without a place in the user's source."""
    try:
        yield
    except CompileError as error:
        if error.span and error.span.source.name == syntax.LIBRARY:
            raise node.error(error.message, error.hint) from None
        raise
    except RecursionError:
        raise node.error("with its helpers, this kernel is nested too deep") from None
    except types.NotScalar as error:
        raise node.error(f"expected a number, found {error}") from None


class RustKernel:
    """`attribute` is the one that marks it as a kernel."""

    def __init__(
        self,
        item: Item,
        attribute: Node | None,
        dialect: Dialect,
        scope: Mapping[str, object],
        constants: Mapping[str, object],
    ) -> None:
        self.item, self.attribute, self.dialect = item, attribute, dialect
        self.scope, self.constants = scope, constants
        self.name: str = item.name
        self.span: Span = item.node["name"].span
        self._declared: tuple[list[object], Outside, tuple[Parameter, ...]] | None = None

    def _option(self, name: str) -> Node | None:
        """The value of a `name = value` in its attribute."""
        if self.attribute is None or not re.search(rf"\b{name}\s*=", self.attribute.text):
            return None
        given = (n for n in self.attribute.contents("arguments").children if "left" in n.fields)
        return next((n["right"] for n in given if n["left"].text == name), None)

    def _usize(self, is_wide: bool = False) -> ir.Scalar:
        if self.dialect.name == "kaio":
            return ir.U64
        address = getattr(self._option("address_type"), "text", "").strip('"')
        return ir.U64 if address == "u64" or (address == "dynamic" and is_wide) else ir.U32

    def context(self, outside: Outside) -> Context:
        return Context(self.item, Settings(self.dialect, outside, self._usize()), Inference())

    @property
    def block(self) -> Dim3 | None:
        return self._block(Outside(self.scope, self.constants))

    def _block(self, outside: Outside) -> Dim3 | None:
        if (given := self._option("block_size")) is None:
            return None
        nodes = given.children if given.kind == "tuple_expression" else [given]
        if len(nodes) > 3:
            raise given.error("block_size has at most three axes")
        with _reported(given):
            sizes = [constant_of(self.context(outside), node) for node in nodes]
        if min(sizes) < 1:
            raise given.error("a block's size must be a positive integer")
        if math.prod(sizes) > _MAX_THREADS:
            raise given.error(
                f"the block has {math.prod(sizes)} threads, and the limit is {_MAX_THREADS}"
            )
        x, y, z = (*sizes, 1, 1)[:3]
        return x, y, z

    def parameters(self, constants: Mapping[str, object]) -> tuple[Parameter, ...]:
        node = self.item.node
        key = [constants.get(p.fields.get("name", p).text) for p in generic_parameters(node)]
        if self._declared is not None:
            before, outside, declared = self._declared
            if all(a is b for a, b in zip(key, before, strict=True)) and outside.is_current():
                return declared
        if (returned := node.fields.get("return_type")) and returned.text != "()":
            hint = "write the result to a `&mut [T]`"
            raise returned.error("a kernel cannot return a value", hint)
        names = {p.fields.get("name", p).text for p in generic_parameters(node)}
        outside = Outside(self.scope, {n: constants[n] for n in names if n in constants})
        cx = self.context(outside)
        with _reported(node["name"]):
            bind_given(cx)
            declared = tuple(_declare(cx, p) for p in functions.parameters_of(node))
        self._declared = key, outside, declared
        return declared

    def lower(self, specialisation: Specialisation, constants: Mapping[str, object]) -> Lowered:
        outside, inference, node = Outside(self.scope, constants), Inference(), self.item.node
        if given := self._option("cluster_dim"):
            raise given.error("clusters are not supported")
        usize = self._usize(any(getattr(a, "wide", False) for a in specialisation.arguments))
        warp_size, steps = specialisation.warp_size, 0
        settings = Settings(self.dialect, outside, usize, self._block(outside), warp_size)
        while True:
            inference.learnt, inference.doubt = False, None
            cx = Context(self.item, settings, inference)
            try:
                with _reported(node["name"]):
                    params = _pass(cx, specialisation)
            except CompileError as error:
                inference.doubt = inference.doubt or error
            steps += cx.steps
            if not inference.learnt or cx.steps > MAX_NODES:
                break
            if steps > _MAX_STEPS:
                hint = "declare the types of some of its variables"
                raise node["name"].error("this kernel's types take too long to infer", hint)
        if inference.doubt:
            raise inference.doubt
        body = (*cx.prologue, *cx.b.body())
        body = body[:-1] if body and isinstance(body[-1], ir.Return) else body
        function = ir.Function(self.name, params, body, node.span.source, warp_size=warp_size)
        return Lowered(function, outside.constants, outside.is_current)


def _declare(cx: Context, node: Node) -> Parameter:
    name, span = _name(node), node.span
    if node.attribute("define"):
        return Parameter(name, span, "const", default=None, adapt=_hashable)
    type = type_of(cx, node["type"])
    adapt = partial(Adapter(cx, node).adapt, type, name, node.attribute("comptime") is not None)
    if node.attribute("comptime"):
        return Parameter(name, span, "const", adapt=adapt)
    if is_slice(type):
        lane = types.lane(types.arguments(type)[0])
        if not memory.can_hold(element := types.arguments(type)[0]) and element != types.ANY:
            raise node["type"].error(f"a kernel's array holds numbers, not {types.show(element)}")
        dtype = lane if isinstance(lane, ir.Scalar) else None
        if types.head(type) == "Tensor":
            return Parameter(name, span, "array", dtype, dense=True)
        check = None if dtype else partial(_require_numbers, node)
        return Parameter(name, span, "array", dtype, 1, flat=True, check_elements=check)
    if isinstance(scalar := types.bare(type), ir.Scalar):
        if getattr(type, "head", "") == "&mut":
            hint = f"to get a number back, take `&mut [{scalar}]` and write its first element"
            raise node["type"].error(
                f"a kernel's parameter cannot be a `{node['type'].brief}`", hint
            )
        return Parameter(name, span, "scalar", scalar)
    if types.head(type) == "str":
        raise node["type"].error(
            f"a kernel's parameter cannot be a `{node['type'].brief}`",
            "it takes numbers such as u32, and slices such as &[f32] or &mut [f32]",
        )
    return Parameter(name, span, dense=True, adapt=adapt)


def _require_numbers(parameter: Node, dtype: np.dtype[Any]) -> None:
    if dtype.kind == "c" or dtype.names:
        message = f"{_name(parameter)} takes plain numbers, and not {dtype}"
        raise LaunchError(message, parameter.span, "pass each part as an array of its own")


def _hashable(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value


def _generic_argument(cx: Context, value: Any, parameter: Node) -> Type:
    """From a number, a dtype, or a type as Rust writes it."""
    name = parameter["name"].text
    if is_number(value) and not isinstance(value, (float, np.floating)):
        return int(value)
    if isinstance(value, str) and not re.search(r"[;{}/]", value):
        with _reported(parameter):
            (alias,) = syntax.parse(Source(f"type T = {value};", syntax.LIBRARY)).children
            return argument_of(cx, alias["type"])
    with contextlib.suppress(TypeError, ValueError):
        if found := ir.from_numpy(np.dtype(value)):
            return found
    hint = f'give a dtype such as {name}=np.float32, a number, or a Rust type such as {name}="Sum"'
    raise parameter.error(f"{name} cannot be {value!r:.60}", hint)


def _is_size(cx: Context, parameter: Node) -> bool:
    return "Size" in map(last_word, bounds_of(cx.frame.item.node, parameter))


def _require_lanes(value: object, name: str, node: Node) -> int:
    if not isinstance(value, (int, np.integer)) or not 1 <= value <= memory.MAX_LANES:
        raise node.error(
            f"{name} is a vector's size, from 1 to {memory.MAX_LANES}, not {value!r:.60}"
        )
    return int(value)


def bind_given(cx: Context) -> None:
    """The generic arguments that the cell's line gives, and those that have only one choice."""
    node = cx.frame.item.node
    bound = bind_generics(cx, node, (), infers=True)
    for parameter, type in zip(generic_parameters(node), bound, strict=True):
        name, is_const = parameter["name"].text, parameter.kind == "const_parameter"
        value = cx.outside.given(name)
        if _is_size(cx, parameter):
            value = _require_lanes(1 if value is None else value, name, parameter)
        elif value is None and is_const and is_number(found := cx.outside.find(name)):
            value = found
        elif value is None and len(options := choices(cx, parameter)) == 1:
            value = options[0]
        if value is None or not isinstance(types.resolve(type), types.Unknown):
            continue
        given = _generic_argument(cx, value, parameter)
        if isinstance(given, int) != (is_const or _is_size(cx, parameter)):
            raise parameter.error(
                f"{name} is {'a number' if is_const else 'a type'}, not {value!r}"
            )
        cx.inference.unify(type, given)


def choices(cx: Context, parameter: Node, owner: Node | None = None) -> list[str]:
    """The types that implement the trait that bounds a parameter of the kernel, or of `owner`."""
    traits = [type_item(cx, bound) for bound in bounds_of(owner or cx.frame.item.node, parameter)]
    found = []
    for impl in (i for i in impls(cx, types.ANY) if (t := trait_of(cx, i)) and t in traits):
        texts = [impl.node["type"].brief]
        for inner in generic_parameters(impl.node):
            word = rf"\b{re.escape(inner.fields.get('name', inner).text)}\b"
            options = ([] if owner else choices(cx, inner, impl.node)) or ["_"]
            texts = [re.sub(word, lambda _, o=o: o, t) for t in texts[:8] for o in options]  # type: ignore[misc]
        found += texts
    return list(dict.fromkeys(found))


def _lanes(cx: Context, parameter: str) -> int:
    """The size of a `Line`, whose type has none. A dict gives each parameter its own."""
    node = cx.frame.item.node
    name = "line_size" if "N" in cx.frame.generics or cx.outside.given("line_size") else "N"
    given = cx.outside.given(name)
    if isinstance(given, Mapping):
        given = given.get(parameter, given.get(re.split(r"[.[]", parameter)[0]))
    return _require_lanes(1 if given is None else given, name, node["name"])


def _pass(cx: Context, specialisation: Specialisation) -> tuple[ir.Param, ...]:
    node = cx.frame.item.node
    bind_given(cx)
    declared = list(zip(functions.parameters_of(node), specialisation.arguments, strict=True))
    for parameter, given in declared:
        if (define := parameter.attribute("define")) and isinstance(given, ConstValue):
            _define(cx, define, given.value)
        elif isinstance(given, ArrayType) and is_slice(type := type_of(cx, parameter["type"])):
            cx.inference.unify(types.lane(types.arguments(type)[0]), given.dtype)
    arguments, values = Arguments(cx, partial(_lanes, cx)), list[Value]()
    for parameter, given in declared:
        with cx.placed(parameter):
            if parameter.attribute("define"):
                values.append(UNIT)
                continue
            type = type_of(cx, parameter["type"])
            value = arguments.value(type, given, _name(parameter), parameter)
            if getattr(type, "head", "") == "&mut" and not is_slice(type):
                value = storage.temporary(cx, value, parameter)
            values.append(value)
    _settle_generics(cx, arguments)
    with contextlib.suppress(Exited):
        functions.body(cx, node, values)
    return tuple(arguments.params)


def _define(cx: Context, attribute: Node, value: object) -> None:
    """`#[define(F)]` marks a parameter that gives types. They may come from the arrays instead."""
    names = attribute.contents("type").children
    values = value if isinstance(value, tuple) else [value] * len(names)
    for name, given in zip(names, values, strict=False):
        parameters = (
            p for p in generic_parameters(cx.frame.item.node) if p["name"].text == name.text
        )
        for parameter in parameters if given is not None else ():
            own = cx.frame.generics[name.text]
            if not cx.inference.unify(own, type := _generic_argument(cx, given, parameter)):
                raise attribute.error(
                    f"{name.text} is both {types.show(own)} and {types.show(type)}"
                )


def _settle_generics(cx: Context, arguments: Arguments) -> None:
    """Each generic parameter must be known by now, and have its traits."""
    node = cx.frame.item.node
    for parameter in generic_parameters(node):
        name, bounds = parameter["name"].text, bounds_of(node, parameter)
        type, words = cx.frame.generics[name], [split(bound)[1].text for bound in bounds]
        if isinstance(types.resolve(type), types.Unknown):
            guesses = (own for t, own in arguments.guesses if types.bare(t) is types.resolve(type))
            if (guess := next(guesses, None)) is None:
                raise parameter.error(
                    f"nothing says what {name} is", _how_to_give(cx, parameter, words)
                )
            cx.inference.unify(type, ir.F32 if "Float" in words and guess.is_int else guess)
        for bound in bounds:
            if bound.kind != "lifetime" and not satisfies(cx, type, bound):
                message = f"{name} must be `{bound.brief}`, but here it is {types.show(type)}"
                raise bound.error(
                    message, "the arguments' dtypes decide it: convert them with .astype"
                )


def _how_to_give(cx: Context, parameter: Node, bounds: list[str]) -> str:
    name, options = parameter["name"].text, choices(cx, parameter)
    example = (
        "4"
        if parameter.kind == "const_parameter"
        else "np.int32"
        if "Int" in bounds
        else "np.float32"
    )
    others = f"; it may be {', '.join(options)}" if options[1:] else ""
    example = f'"{options[0]}"' if options else example
    return f"write {name}={example} on the cell's line, or put it in `constants`{others}"

"""Reads the signatures that `cuda.jit` takes, such as "void(float32[:], int32)"."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np

from kaio_nb.frontends.names import ArrayOf, TypeName
from kaio_nb.frontends.python.builtins import vocabulary
from kaio_nb.frontends.python.promotion import kind_of
from kaio_nb.frontends.python.resolution import Resolver
from kaio_nb.frontends.python.scope import Function
from kaio_nb.frontends.python.values import (
    NONE,
    Array,
    ArrayAnnotation,
    Complex,
    DType,
    Kind,
    Literal,
    Number,
    Object,
    String,
    Tuple,
    Value,
)

# The type of each parameter, and of "return". That of one that takes any argument is None.
Signature = Mapping[str, Value]

_OPEN = "..."


def unquoted(node: ast.expr) -> ast.expr:
    """An annotation in quotes, placed where the quotes are."""
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
        return node
    inner = _parse(node.value) or node
    for part in ast.walk(inner):
        ast.copy_location(part, node)
    return inner


def _parse(text: str) -> ast.expr | None:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None


def spelling(signature: Any) -> str:
    """A signature, a list of them or a type, as text. They may be an installed numba's own."""
    if isinstance(signature, list):
        return repr(list(map(spelling, signature)))
    if isinstance(signature, tuple):
        return f"({', '.join(map(spelling, signature))}{',' * (len(signature) == 1)})"
    if isinstance(signature, TypeName):
        return signature.dtype.name
    is_numbas = type(signature).__module__.startswith("numba.")
    if isinstance(signature, ArrayOf) or (is_numbas and hasattr(signature, "ndim")):
        element = signature.dtype if is_numbas else signature.element
        return f"{spelling(element)}[{', '.join(':' * signature.ndim) or '()'}]"
    if not is_numbas:
        return _OPEN if isinstance(signature, np.dtype) and signature.names else str(signature)
    if hasattr(signature, "return_type"):
        return f"{spelling(signature.return_type or 'void')}{spelling(tuple(signature.args))}"
    if hasattr(signature, "types"):
        return spelling(tuple(signature.types))
    # The argument itself says what a record, an enum or an optional value is.
    return str(signature) if str(signature) in (*vocabulary.NUMBA_TYPES, "none") else _OPEN


def listed(cx: Resolver, function: Function) -> list[Signature]:
    outer, cx.span = cx.span, function.span
    signatures = [_read(cx, function, *item) for item in _items(cx, function.signature, False)]
    cx.span = outer
    return signatures


def _items(cx: Resolver, node: object, quoted: bool) -> list[tuple[ast.expr, bool]]:
    """Each signature's syntax, and whether that comes from text."""
    if isinstance(node, str):
        return _items(cx, _parse(node), True)
    if isinstance(node, ast.List):
        return [item for part in node.elts for item in _items(cx, part, quoted)]
    if not isinstance(node, ast.expr):
        raise cx.error("the signature cannot be read", 'write it as in "void(float32[:], int32)"')
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return _items(cx, node.value, True)
    if isinstance(node, ast.Name) and not quoted:
        value = cx.expression(node)
        if isinstance(value, (String, Object)):
            text = value.constant if isinstance(value, String) else spelling(value.value)
            return _items(cx, text, True)
    return [(node, quoted)]


def _read(cx: Resolver, function: Function, node: ast.expr, quoted: bool) -> Signature:
    def type_of(part: ast.expr) -> Value:
        return _named_type(cx, part) if quoted else _from_numba(cx, cx.expression(part))

    result = type_of(node.func) if isinstance(node, ast.Call) else NONE
    if isinstance(node, ast.Call):
        types = [type_of(part) for part in node.args]
    else:
        types = list(whole.items) if isinstance(whole := type_of(node), Tuple) else [whole]
    if len(types) != len(function.parameters):
        raise cx.error(
            f"the signature has {len(types)} types, "
            f"and `{function.name}` has {len(function.parameters)} parameters"
        )
    return {**dict(zip(function.parameters, types, strict=True)), "return": result}


def _from_numba(cx: Resolver, value: Value) -> Value:
    if isinstance(value, Tuple):
        return Tuple(tuple(_from_numba(cx, item) for item in value.items))
    if isinstance(value, Object) and value != NONE and (node := _parse(spelling(value.value))):
        return _named_type(cx, node)
    return value


def _named_type(cx: Resolver, node: ast.expr) -> Value:
    match node:
        case ast.Constant():
            return NONE
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return Tuple(tuple(_named_type(cx, item) for item in items))
        case ast.Subscript(value=element, slice=axes):
            named = _named_type(cx, element)
            kind = named.kind if isinstance(named, DType) else None
            return ArrayAnnotation(kind, len(axes.elts) if isinstance(axes, ast.Tuple) else 1)
        case ast.Call(func=maker, args=[item, ast.Constant(value=int(count))]) if (
            _name(maker) == "UniTuple"
        ):
            return Tuple((_named_type(cx, item),) * count)
        case ast.Call(func=maker, args=[items]) if _name(maker) == "Tuple":
            return _named_type(cx, items)
    value = vocabulary.lookup(cx, f"numba.{_name(node)}")
    if value is None:
        raise vocabulary.lacking(cx, "numba", _name(node))
    return value


def _name(node: ast.expr) -> str:
    return ast.unparse(node).rpartition(".")[2]


def choose(cx: Resolver, signatures: list[Signature], arguments: Mapping[str, Value]) -> Signature:
    """The first of those that change the arguments least. If none fits, any types are taken."""
    if len(signatures) == 1:
        return signatures[0]

    def changes(signature: Signature) -> list[int]:
        pairs = ((signature[name], value) for name, value in arguments.items())
        return sorted((_change(cx, *pair) for pair in pairs), reverse=True)

    fitting = (signature for signature in signatures if _UNFIT not in changes(signature))
    return min(fitting, key=changes, default={})


_EXACT, _WIDER, _SAFE, _LOSSY, _UNFIT = range(5)


def _change(cx: Resolver, type: Value, value: Value) -> int:
    match type, value:
        case ArrayAnnotation(element=element, ndim=ndim), Array():
            return _EXACT if ndim == value.ndim and element in (None, value.element) else _UNFIT
        case Tuple(items=types), Tuple(items=items) if len(types) == len(items):
            return max(
                (_change(cx, *pair) for pair in zip(types, items, strict=True)), default=_EXACT
            )
        case DType(kind=kind), Literal() | Number() | Complex():
            given, wanted = _numpy(kind_of(cx, value)), _numpy(kind)
            if given == wanted:
                return _EXACT
            if np.can_cast(given, wanted):
                return _WIDER if given.kind == wanted.kind else _SAFE
            return _UNFIT if given.kind == "c" != wanted.kind else _LOSSY
    return _EXACT if type == NONE else _UNFIT


def _numpy(kind: Kind) -> np.dtype[Any]:
    return np.dtype(str(kind)) if kind.complex else kind.type.numpy

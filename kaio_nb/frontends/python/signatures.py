"""Reads the signatures that `cuda.jit` takes, such as "void(float32[:], int32)"."""

from __future__ import annotations

import ast

from kaio_nb.frontends.python.builtins import vocabulary
from kaio_nb.frontends.python.resolution import Resolver
from kaio_nb.frontends.python.scope import Function
from kaio_nb.frontends.python.values import NONE, ArrayAnnotation, DType, String, Tuple, Value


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


def declared(cx: Resolver, function: Function) -> dict[str, Value]:
    """The type of each parameter, and of "return". Given several signatures, it leaves all open."""
    outer, cx.span = cx.span, function.span
    node = function.signature
    if isinstance(node, (ast.Name, ast.Constant)) and isinstance(
        text := cx.expression(node), String
    ):
        node = text.constant
    if isinstance(node, ast.List):
        if len(node.elts) != 1:
            return {}
        node = str(only.value) if isinstance(only := node.elts[0], ast.Constant) else only
    quoted = isinstance(node, str)
    if isinstance(node, str):
        node = _parse(node)
    if not isinstance(node, ast.expr):
        raise cx.error("the signature cannot be read", 'write it as in "void(float32[:], int32)"')

    def type_of(part: ast.expr) -> Value:
        if not quoted:
            return cx.expression(part)
        if isinstance(part, ast.Subscript) and isinstance(element := type_of(part.value), DType):
            axes = part.slice.elts if isinstance(part.slice, ast.Tuple) else [part.slice]
            return ArrayAnnotation(element.kind, len(axes))
        name = ast.unparse(part).rpartition(".")[2]
        value = vocabulary.lookup(cx, f"numba.{name}")
        if value is None:
            raise vocabulary.lacking(cx, "numba", name)
        return value

    result = type_of(node.func) if isinstance(node, ast.Call) else NONE
    if isinstance(node, (ast.Call, ast.Tuple)):
        types = [type_of(part) for part in (node.args if isinstance(node, ast.Call) else node.elts)]
    else:
        types = list(whole.items) if isinstance(whole := type_of(node), Tuple) else [whole]
    if len(types) != len(function.parameters):
        raise cx.error(
            f"the signature has {len(types)} types, "
            f"and `{function.name}` has {len(function.parameters)} parameters"
        )
    cx.span = outer
    return {**dict(zip(function.parameters, types, strict=True)), "return": result}

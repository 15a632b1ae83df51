"""What an object of the host's means in a kernel."""

from __future__ import annotations

import ast
import builtins
import enum
import inspect
import linecache
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import cast

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.names import ArrayOf, Name
from kaio_nb.frontends.python import bytecode, limits, syntax
from kaio_nb.frontends.python.builtins import vocabulary
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.scope import Function, Scope, Watch
from kaio_nb.frontends.python.values import (
    NONE,
    ArrayAnnotation,
    Builtin,
    Complex,
    DType,
    Kind,
    Literal,
    Number,
    Object,
    String,
    Tuple,
    Value,
    element_kind,
)
from kaio_nb.frontends.text import clean
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import Source


def value_of(cx: Emitter, watch: Watch, thing: object, name: str) -> Value:
    """Anything that has no meaning in a kernel stays an `Object`, for its attributes."""
    if isinstance(thing, enum.Enum):
        thing = thing.value
    is_number = isinstance(thing, np.generic) and not thing.dtype.names
    if isinstance(thing, np.generic) and is_number and (kind := element_kind(thing.dtype)):
        number = thing.item()
        if kind.complex:
            return Complex(ir.const(kind.type, number.real), ir.const(kind.type, number.imag))
        return Number(ir.const(kind.type, number))
    if isinstance(thing, (int, float, complex)):
        return Literal(thing)
    if isinstance(thing, (tuple, range)):
        if len(thing[: limits.TUPLE_ITEMS + 1]) > limits.TUPLE_ITEMS:
            raise cx.error(
                f"`{name}` has over {limits.TUPLE_ITEMS:,} items", "pass it as an array parameter"
            )
        items = tuple(value_of(cx, watch, item, name) for item in thing)
        return Tuple(items, getattr(thing, "_fields", ()))
    if isinstance(thing, str):
        return String((thing,))
    if thing is None:
        return NONE
    if isinstance(thing, ir.Scalar):
        return DType(Kind(thing))
    if isinstance(thing, ir.Operation):
        return Builtin(f"ir.{thing.name}")
    if type(thing).__module__.startswith("numba.") and type(thing).__name__ == "Record":
        thing = getattr(thing, "dtype", thing)
    if isinstance(thing, np.dtype) and (kind := element_kind(thing)):
        return DType(kind)
    if isinstance(thing, ArrayOf):
        element = vocabulary.lookup(cx, thing.element.name)
        return ArrayAnnotation(element.kind if isinstance(element, DType) else None, thing.ndim)
    if (path := _path(thing)) and (value := vocabulary.lookup(cx, path)):
        return value
    return Object(helper_of(watch, thing) or thing, name)


def _path(thing: object) -> str:
    """The dotted name under which the table of built-ins may know the object."""
    if isinstance(thing, Name):
        return thing.name
    if isinstance(thing, ModuleType):
        return vocabulary.module_path(thing.__name__)
    if isinstance(thing, np.ufunc):
        return f"np.{thing.__name__}"
    if type(thing).__module__.startswith("numba.") and ".types." in type(thing).__module__:
        return f"numba.{thing}"
    if not callable(thing):
        return ""
    module, name = str(getattr(thing, "__module__", "")), str(getattr(thing, "__name__", ""))
    if module == "builtins":
        return name if getattr(builtins, name, None) is thing else ""
    if module == "ml_dtypes" and name == "bfloat16":
        return "bf16"
    package = vocabulary.package_path(module)
    return package and f"{package}.{name}"


def is_helper(thing: object) -> bool:
    """Whether the user wrote it as a function, so that it may replace a built-in."""
    if isinstance(thing, FunctionType):
        return not vocabulary.package_path(thing.__module__ or "")
    return _is_wrapper(thing)


def _is_wrapper(thing: object) -> bool:
    package = type(thing).__module__.partition(".")[0]
    return package in ("kaio_nb", "numba") and (
        hasattr(thing, "definition") or hasattr(thing, "py_func")
    )


def helper_of(watch: Watch, thing: object) -> Function | FunctionType | None:
    """The function behind a helper or a kernel, ours or numba's."""
    if not _is_wrapper(thing):
        return None
    function = getattr(watch.attribute(thing, "definition"), "function", None)
    if isinstance(function, Function):
        return function
    plain = getattr(thing, "py_func", None)
    return parsed(plain, numba=True) if isinstance(plain, FunctionType) else None


def parsed(function: FunctionType, numba: bool = False, signature: str | None = None) -> Function:
    """A function that Python has defined, with the line numbers of its file or cell."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    source = _cleaned("".join(lines), code.co_filename)
    node = _find(source, code.co_name, code.co_firstlineno)
    if node is None:
        source = _cleaned(_recovered(function), f"<{code.co_name}, rewritten from its bytecode>")
        node = cast(ast.FunctionDef, syntax.parse(source, source.text)[0])
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    positional = code.co_varnames[: code.co_argcount]
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    evaluated = {
        **{("default", k): v for k, v in (defaults | (function.__kwdefaults__ or {})).items()},
        **{("type", k): v for k, v in function.__annotations__.items() if not isinstance(v, str)},
    }
    return Function(node, Scope(source, function.__globals__, cells), numba, signature, evaluated)


@lru_cache(maxsize=1024)
def _find(source: Source, name: str, line: int) -> ast.FunctionDef | None:
    if name == "<lambda>":
        nodes = (node for top in syntax.parse(source, source.text) for node in ast.walk(top))
        found = [node for node in nodes if isinstance(node, ast.Lambda) and node.lineno == line]
        if len(found) == 1:
            return syntax.as_def(found[0])
    elif source.line(line):
        block = inspect.getblock([f"{text}\n" for text in source.lines[line - 1 :]])
        for node in syntax.parse(source, "".join(block), line)[:1]:
            if isinstance(node, ast.FunctionDef) and node.name == name:
                return node
    return None


def _recovered(function: FunctionType) -> str:
    quoted = tuple((k, v) for k, v in function.__annotations__.items() if isinstance(v, str))
    try:
        return bytecode.source_of(function.__code__, quoted)
    except bytecode.Unreadable as reason:
        raise CompileError(
            f"the source of `{function.__code__.co_name}` cannot be found, and with {reason} it "
            "cannot be recovered",
            hint="write it with `def` in a file or a notebook cell, or give kaio_nb.compile text",
        ) from None


_cleaned = lru_cache(maxsize=32)(clean)

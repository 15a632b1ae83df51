"""Sorts a cell into Triton's kernels, their helpers and the Python around them."""

from __future__ import annotations

import ast
import copy
from collections.abc import Mapping
from typing import Any

from kaio_nb.frontends.protocol import Definition, Module
from kaio_nb.frontends.triton import places
from kaio_nb.frontends.triton.definition import TritonFunction
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import Source, Span


def from_function(jit: Any) -> Module:
    definition = TritonFunction(jit)
    return Module("triton", definition.span.source, {definition.name: definition})


def read_module(source: Source, scope: Mapping[str, object]) -> Module:
    try:
        body = ast.parse(source.text).body
    except SyntaxError as error:
        column = (error.offset or 1) - 1
        raise CompileError(error.msg, Span(source, error.lineno or 1, column, column + 1)) from None
    # The rest of the cell runs later, but a `def` needs `triton.jit` and `tl.constexpr` at once.
    made: dict[str, Any] = {}
    functions: list[ast.FunctionDef] = []
    host = list(source.lines)
    for node in body:
        if isinstance(node, (ast.Import, ast.ImportFrom)) and " triton" in ast.unparse(node):
            _run(node, source, scope, made)
        elif isinstance(node, ast.FunctionDef) and node.decorator_list:
            *outer, jit = node.decorator_list
            if ast.unparse(jit).partition("(")[0] not in ("triton.jit", "jit"):
                continue
            functions.append(bare := copy.copy(node))
            bare.decorator_list = [jit]
            _run(bare, source, scope, made)
            last = (jit if outer else node).end_lineno or 0
            host[jit.lineno - 1 : last] = [""] * (last - jit.lineno + 1)
            if outer:  # such as `triton.autotune`, which then wraps what the notebook was given
                host[jit.lineno - 1] = f"@lambda _: {node.name}"
    called = {n.id for f in functions for n in ast.walk(f) if isinstance(n, ast.Name)}
    kernels: dict[str, Definition] = {
        f.name: TritonFunction(made[f.name])
        for f in functions
        if f.name not in called
        and not any(isinstance(n, ast.Return) and n.value for n in ast.walk(f))
    }
    helpers = {f.name: made[f.name] for f in functions if f.name not in kernels}
    return Module("triton", source, kernels, helpers, "\n".join(host))


def _run(node: ast.stmt, source: Source, scope: Any, made: dict[str, Any]) -> None:
    try:
        code = compile(ast.Module([node], []), places.file_of(source), "exec", dont_inherit=True)
        exec(code, scope, made)
    except Exception as error:
        hint = "import or define it in an earlier cell" * isinstance(error, NameError)
        message = f"{type(error).__name__}: {error}"
        raise CompileError(message, Span(source, node.lineno), hint) from None

"""Runs the ordinary Python of a `%%kernel` cell as IPython would."""

from __future__ import annotations

import ast
import re
from typing import Any

_MAGIC = re.compile(r"^[%!][A-Za-z].*", re.MULTILINE)


def expand_magics(shell: Any, text: str) -> str:
    """Turn top-level `%magic` and `!command` lines into Python, each on its own line still."""
    if _MAGIC.search(text):
        try:
            ast.parse(text)  # If this works, such a line is inside a string or brackets.
        except SyntaxError:
            return _MAGIC.sub(lambda line: str(shell.transform_cell(line[0])).strip(), text)
    return text


def looks_at(code: str, names: set[str], line: int) -> bool:
    """Whether an assertion or a bare expression, such as a print, uses a name below `line`."""
    return any(
        isinstance(node, ast.Name) and node.id in names
        for statement in ast.parse(code).body
        if statement.lineno > line and isinstance(statement, (ast.Assert, ast.Expr))
        for node in ast.walk(statement)
    )


def run_host(shell: Any, code: str, cell: str) -> Any:
    """`code` is `cell` with the kernels blanked. Gives the value of a final expression."""
    __tracebackhide__ = True
    name = shell.compile.cache(cell, shell.execution_count)
    tree = shell.transform_ast(ast.parse(code, name))
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(shell.compile(tree, name, "exec"), shell.user_global_ns, shell.user_ns)
    if last is None:
        return None
    expression = shell.compile(ast.Expression(last.value), name, "eval")
    value = eval(expression, shell.user_global_ns, shell.user_ns)
    return None if code.rstrip().endswith(";") else value

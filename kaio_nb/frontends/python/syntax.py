"""Python's own parser, with errors and places in our terms."""

from __future__ import annotations

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from kaio_nb.frontends.python import limits
from kaio_nb.frontends.text import lookalike
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import Source, Span

_FIRST_CODE = re.compile(r"^([ \t]*)[^\s#]", re.MULTILINE)
# What a line that Python cannot parse may have been meant as.
_HABITS = {
    r"^(__kernel|kernel void|@compute)\b": "the languages are Python, Rust, CUDA C and PTX",
    r"^(_*global_*\s+)?void\s+\w+\s*\(": (
        "this was read as Python; a CUDA C kernel starts with `__global__`"
    ),
    r"&&|\|\||![\w(]": "Python writes `and`, `or` and `not`",
    r"\+\+|\w--": "Python writes `+= 1` and `-= 1`",
    r"^(const |unsigned )?(int|float|double) \w": "a Python variable needs no declaration",
}


def indentation(text: str) -> str:
    """What the first line of code is indented by."""
    first = _FIRST_CODE.search(text)
    return first[1] if first else ""


def parse(source: Source, text: str, first_line: int = 1) -> list[ast.stmt]:
    """The statements of `text`, which is whole lines of the source, and may be indented."""
    if len(text) > limits.SOURCE_CHARACTERS:
        raise CompileError(
            f"the source has {len(text):,} characters, and the limit for Python is "
            f"{limits.SOURCE_CHARACTERS:,}",
            hint="pass data to a kernel as an array, not as source",
        )
    # Under an `if`, indented code parses as it stands, so that no column moves.
    indented = bool(indentation(text))
    shift = first_line - 1 - indented
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(("if 1:\n" if indented else "") + text + "\n", "<kernel>")
    except SyntaxError as error:
        raise _syntax_error(source, error, shift) from None
    except (RecursionError, MemoryError):
        raise CompileError("the source is nested too deeply for Python to parse") from None
    except ValueError as error:
        raise CompileError(f"the source is not valid text: {error}") from None
    if shift:
        ast.increment_lineno(tree, shift)
    if indented and isinstance(wrapper := tree.body[0], ast.If):
        return wrapper.body + tree.body[1:]
    return tree.body


def _syntax_error(source: Source, error: SyntaxError, shift: int) -> CompileError:
    number = max(1, min((error.lineno or 1) + shift, len(source.lines)))
    line, start = source.line(number), max(0, (error.offset or 1) - 1)
    end = (error.end_offset or 0) - 1 if error.end_lineno == error.lineno else 0
    span = Span(source, number, start, max(end, start + 1))
    if "U+" in error.msg and (swapped := lookalike(source, number, max(0, start - 1))):
        return swapped
    if isinstance(error, IndentationError):
        tabs = "\t" in line or "\t" in source.line(number - 1)
        hint = "indent with tabs or with spaces, not both" if tabs else ""
        return CompileError(error.msg, Span(source, number), hint)
    message = re.sub(r"(?<=line )\d+", lambda found: str(int(found[0]) + shift), error.msg)
    code = line.partition("#")[0].strip()
    hint = next((hint for habit, hint in _HABITS.items() if re.search(habit, code)), "")
    return CompileError(message, span, hint)


def span_of(source: Source, node: ast.expr | ast.stmt | ast.arg) -> Span:
    """The part of the node that is on its first line."""
    line = source.line(node.lineno)
    start = node.col_offset
    end = node.end_col_offset if node.end_lineno == node.lineno else None
    if not line.isascii():
        raw = line.encode()
        start, end = (
            len(raw[:start].decode(errors="ignore")),
            len(raw[:end].decode(errors="ignore")),
        )
    return Span(source, node.lineno, start, len(line) if end is None else end)


def dotted(node: ast.expr) -> str:
    """`a.b.c` for a name with attributes, or else nothing."""
    if isinstance(node, ast.Attribute):
        return (base := dotted(node.value)) and f"{base}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _statements(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """All statements of one scope."""
    pending = list(body)
    while pending:
        statement = pending.pop()
        yield statement
        if isinstance(statement, (ast.If, ast.For, ast.While)):
            pending += statement.body + statement.orelse


def assigned(body: Iterable[ast.stmt]) -> Counter[str]:
    """How many statements assign each name."""
    counts: Counter[str] = Counter()
    for statement in _statements(body):
        match statement:
            case ast.Assign():
                for target in statement.targets:
                    counts.update(target_names(target))
            case ast.AugAssign() | ast.For() | ast.AnnAssign():
                counts.update(target_names(statement.target))
            case ast.FunctionDef():
                counts[statement.name] += 1
            case ast.Import() | ast.ImportFrom():
                counts.update(map(imported_name, statement.names))
    return counts


def imported_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def target_names(target: ast.expr) -> list[str]:
    if isinstance(target, (ast.Tuple, ast.List)):
        return [name for item in target.elts for name in target_names(item)]
    return [target.id] if isinstance(target, ast.Name) else []


def as_def(function: ast.Lambda) -> ast.FunctionDef:
    result = ast.copy_location(ast.Return(function.body), function.body)
    fields: dict[str, Any] = {"decorator_list": [], "returns": None, "type_params": []}
    node = ast.FunctionDef(name="lambda", args=function.args, body=[result], **fields)
    return ast.copy_location(node, function)


def returns_value(function: ast.FunctionDef) -> ast.Return | None:
    """The first statement that does."""
    returns = (s for s in _statements(function.body) if isinstance(s, ast.Return) and s.value)
    return next((s for s in returns if getattr(s.value, "value", s) is not None), None)

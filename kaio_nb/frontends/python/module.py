"""Sorts a cell or file into kernels, helpers and the host's own code."""

from __future__ import annotations

import ast
import difflib
import inspect
import re
from collections.abc import Mapping
from types import FunctionType
from typing import Any, NoReturn

from kaio_nb import ir
from kaio_nb.frontends.protocol import Module
from kaio_nb.frontends.python import numba_imports, objects, syntax
from kaio_nb.frontends.python.definition import PythonDefinition
from kaio_nb.frontends.python.promotion import POSITIONS
from kaio_nb.frontends.python.scope import Assignment, Function, Import, Scope
from kaio_nb.support.errors import CompileError, LaunchError
from kaio_nb.support.source import Source

_CPU_JIT = re.compile(r"(numba|nb)\.jit")
_HOST_CALLS = ("cuda.jit", ".launch", ".check", ".forall", ".to_device")
_DEVICE_ONLY = {*POSITIONS, *ir.SCALARS, "lane_id", "shared"} - {"bool"}


class Helper:
    """A function from a kernel cell. Kernels inline it, and the host runs it as plain Python."""

    def __init__(self, function: Function) -> None:
        self.definition = PythonDefinition(function)
        self.__name__ = function.name
        self.__doc__ = ast.get_docstring(function.node)
        statement = syntax.returns_value(function.node)
        self.returns_at = statement and syntax.span_of(function.scope.source, statement)

    def __repr__(self) -> str:
        return f"<helper {self.__name__}({', '.join(self.definition.function.parameters)})>"

    def __getitem__(self, config: object) -> NoReturn:
        raise LaunchError(
            f"{self.__name__} is a helper, as it returns a value or a kernel calls it",
            self.definition.span,
            "launch a kernel that calls it and stores the result in an array",
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self.definition.function
        node = ast.FunctionDef(**{**vars(function.node), "decorator_list": []})
        # This file's `from __future__` is inherited, so annotations such as `f32[:]` are not run.
        code = compile(ast.Module([node], []), function.scope.source.name, "exec")
        namespace, defined = function.scope.namespace, dict[str, Any]()
        exec(code, namespace if isinstance(namespace, dict) else dict(namespace), defined)
        return defined[function.name](*args, **kwargs)


def parse(
    source: Source, scope: Mapping[str, object], entry: str | None, constants: Mapping[str, object]
) -> Module:
    body = syntax.parse(source, source.text)
    top = Scope(source, scope)
    defs = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
    uses = {name: _Uses(node) for name, node in defs.items()}
    for name, node in defs.items():
        decorated = any(not _decorator_name(d).endswith("jit") for d in node.decorator_list)
        if _marker(node) or not (decorated or uses[name].is_host_code):
            top.functions[name] = _function(node, top)
    host = [n for n in body if not (isinstance(n, ast.FunctionDef) and n.name in top.functions)]
    for order, statement in enumerate(host):
        _record(top, order, statement)
    names = _kernel_names({name: defs[name] for name in top.functions}, uses, host)
    if entry is not None and entry not in top.functions:
        close = difflib.get_close_matches(entry, top.functions, n=1)
        known = f"it defines {', '.join(top.functions)}" if top.functions else ""
        hint = f"did you mean `{close[0]}`?" if close else known
        raise CompileError(f"the source has no function `{entry}`", hint=hint)
    kernels = {n: PythonDefinition(f) for n, f in top.functions.items() if n in names or n == entry}
    helpers = {name: Helper(f) for name, f in top.functions.items() if name not in kernels}

    def hosted() -> None:
        top.hosted = True

    return Module("python", source, kernels, helpers, _host_text(source, host), hosted=hosted)


def from_function(function: object, numba: bool = False, signature: str | None = None) -> Module:
    """The module of a decorated function. Under `numba`, that spelling's rules hold."""
    plain = inspect.unwrap(function) if callable(function) else function
    if not isinstance(plain, FunctionType):
        raise CompileError(f"a kernel is written with `def`, and this is {type(plain).__name__}")
    parsed = objects.parsed(plain, numba, signature)
    return Module("python", parsed.scope.source, {parsed.name: PythonDefinition(parsed)})


class _Uses:
    """The outside names that a function reads, and whether it makes or launches kernels."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.names: set[str] = set()
        self.is_host_code = False
        own: set[str] = set()
        for node in ast.walk(function):
            if isinstance(node, ast.Name):
                (self.names if isinstance(node.ctx, ast.Load) else own).add(node.id)
            elif isinstance(node, ast.arg):
                own.add(node.arg)
            elif isinstance(node, ast.FunctionDef) and node is not function:
                self.is_host_code |= _marker(node) is not None
            elif isinstance(node, ast.Call):
                callee = node.func
                self.is_host_code |= (
                    isinstance(callee.slice, ast.Tuple)
                    if isinstance(callee, ast.Subscript)
                    else syntax.dotted(callee).endswith(_HOST_CALLS)
                )
        self.names -= own


def _kernel_names(
    defs: Mapping[str, ast.FunctionDef], uses: Mapping[str, _Uses], host: list[ast.stmt]
) -> list[str]:
    """A kernel returns nothing, and no other function calls it. Decorators, if any, narrow that."""
    inlined = {other for name in defs for other in uses[name].names - {name}}
    run_on_host = {
        syntax.dotted(node.func)
        for statement in host
        for node in ast.walk(statement)
        if isinstance(node, ast.Call)
    }
    candidates = [name for name, node in defs.items() if _marks_kernel(node)] or [
        name
        for name, node in defs.items()
        if not node.decorator_list and (name not in run_on_host or uses[name].names & _DEVICE_ONLY)
    ]
    return [n for n in candidates if n not in inlined and not syntax.returns_value(defs[n])]


def _decorator_name(decorator: ast.expr) -> str:
    return syntax.dotted(decorator.func if isinstance(decorator, ast.Call) else decorator)


def _marker(node: ast.FunctionDef) -> ast.expr | None:
    """The decorator that says that the function is for the device."""
    for decorator in node.decorator_list:
        name = _decorator_name(decorator)
        if name.rpartition(".")[2] in ("jit", "kernel") and not _CPU_JIT.fullmatch(name):
            return decorator
    return None


def _marks_kernel(node: ast.FunctionDef) -> bool:
    marker = _marker(node)
    options = marker.keywords if isinstance(marker, ast.Call) else []
    device = any(k.arg == "device" and getattr(k.value, "value", True) for k in options)
    return marker is not None and not device


def _function(node: ast.FunctionDef, scope: Scope) -> Function:
    marker = _marker(node)
    numba = any(_decorator_name(decorator).endswith("jit") for decorator in node.decorator_list)
    signature = marker.args[0] if numba and isinstance(marker, ast.Call) and marker.args else None
    return Function(node, scope, numba, signature)


def _record(scope: Scope, order: int, statement: ast.stmt) -> None:
    """Note what a top-level statement binds, for kernels that are compiled without running it."""

    def bind(target: ast.expr, value: ast.expr, path: tuple[int, ...] = ()) -> None:
        if isinstance(target, ast.Name):
            scope.statements.setdefault(target.id, []).append(Assignment(order, value, path))
        elif isinstance(target, (ast.Tuple, ast.List)):
            for number, item in enumerate(target.elts):
                bind(item, value, (*path, number))

    match statement:
        case ast.Assign():
            for target in statement.targets:
                bind(target, statement.value)
        case ast.AnnAssign(value=ast.expr() as value):
            bind(statement.target, value)
        case ast.AugAssign():
            total = ast.BinOp(statement.target, statement.op, statement.value)
            bind(statement.target, ast.copy_location(total, statement))
        case ast.Import():
            for alias in statement.names:
                name = syntax.imported_name(alias)
                found = Import(order, alias.name if alias.asname else name)
                scope.statements.setdefault(name, []).append(found)
        case ast.ImportFrom(module=str(module), level=0):
            for alias in statement.names:
                if alias.name == "*":
                    scope.starred.append(module)
                else:
                    found = Import(order, module, alias.name)
                    scope.statements.setdefault(syntax.imported_name(alias), []).append(found)
        case ast.If() | ast.For() | ast.While():
            # Only running the host's code can tell what these leave in a name.
            for name in syntax.assigned([statement]):
                scope.statements.pop(name, None)


def _host_text(source: Source, host: list[ast.stmt]) -> str:
    if not host:
        return ""
    indent = syntax.indentation(source.text)
    lines = [""] * len(source.lines)
    for statement in host:
        first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])
        for number in range(first, (statement.end_lineno or first) + 1):
            lines[number - 1] = source.line(number).removeprefix(indent)
    return "\n".join(numba_imports.redirected(lines))

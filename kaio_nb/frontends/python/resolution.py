"""Finds what a name means: a variable, something of the notebook's, or a built-in."""

from __future__ import annotations

import ast
import builtins
import difflib
import importlib
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.python import objects
from kaio_nb.frontends.python.bindings import Definition, Environment, Mixed, Phi
from kaio_nb.frontends.python.builtins import memory, vocabulary
from kaio_nb.frontends.python.emitter import Emitter, Settings
from kaio_nb.frontends.python.scope import (
    MISSING,
    Assignment,
    Function,
    Import,
    Scope,
    Watch,
    cell_contents,
)
from kaio_nb.frontends.python.values import (
    Builtin,
    DType,
    Literal,
    Number,
    Object,
    Tuple,
    Value,
    is_constant,
    known,
)
from kaio_nb.frontends.python.variables import Layouts, Place, Variables
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import Span


@dataclass
class Exits:
    """The variables on each path that leaves for the end of a block or loop."""

    label: ir.Label
    paths: list[Environment] = field(default_factory=list)


class Loop(NamedTuple):
    breaks: Exits
    continues: Exits


@dataclass
class Frame:
    """One inlined call, or the kernel itself. `env` is None where no path reaches.

    A frame without a `function` evaluates the top level, as it stood before statement `order`.
    `top` is the frame's outermost body, and `parent` the frame that defined a nested function.
    The code of a built-in that is written in the language is `placed_at` the user's call.
    """

    scope: Scope
    function: Function | None = None
    path: Hashable = ()
    env: Environment | None = field(default_factory=dict)
    order: int | None = None
    loops: list[Loop] = field(default_factory=list)
    iterations: tuple[int, ...] = ()
    returns: Exits | None = None
    top: list[ir.Statement] | None = None
    result: Value | None = None
    parent: Frame | None = None
    placed_at: Span | None = None

    def place(self, name: str) -> Place:
        scope = self.function.lines if self.function and self.returns else None
        return Place((self.path, name), "" if self.placed_at else name, scope)

    def is_local(self, name: str) -> bool:
        function = self.function
        return function is not None and (name in function.assigned or name in function.parameters)


@dataclass
class Job:
    """What all attempts at one kernel share. `used` are the outside constants that it names."""

    settings: Settings
    constants: Mapping[str, object]
    layouts: Layouts = field(default_factory=Layouts)
    watch: Watch = field(default_factory=Watch)
    used: dict[str, object] = field(default_factory=dict)


class Resolver(Emitter):
    """`failure` is the first error. Lowering goes on after it, as wider types may lift it."""

    failure: CompileError | None = None

    def __init__(self, job: Job, function: Function) -> None:
        super().__init__(job.settings, function.span)
        self.job = job
        self.numba = function.numba
        self.frame = Frame(function.scope, function)
        self.variables = Variables(self, job.layouts)
        self._assignments: dict[ast.expr, Value] = {}

    def expression(self, node: ast.expr) -> Value:
        raise NotImplementedError

    @property
    def env(self) -> Environment:
        assert self.frame.env is not None
        return self.frame.env

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        outer = self.frame, self.numba, self.calls
        self.frame = frame
        self.numba |= frame.function is not None and frame.function.numba
        try:
            yield
        finally:
            self.frame, self.numba, self.calls = outer

    def host_value(self, thing: object, name: str) -> Value:
        if isinstance(thing, (np.ndarray, np.void)) and self.numba:
            self.job.watch.contents(array := np.asarray(thing))
            return memory.constant_array(self, array, name)
        value = objects.value_of(self, self.job.watch, thing, name)
        if _is_data(value) and not (isinstance(value, DType) and name in vocabulary.TYPE_NAMES):
            self.job.used[name] = thing
        return value

    def resolve(self, name: str, applied: bool = False) -> Value:
        """An `applied` name is being called, or asked for an attribute."""
        frame: Frame | None = self.frame
        while frame is not None:
            if frame.is_local(name):
                return self._variable(frame, name)
            frame = frame.parent
        builtin = vocabulary.lookup(self, name)
        if builtin is None:
            value = self._outside(name)
            if value is None:
                raise self._unknown(name)
            return value
        return self._override(name, builtin, applied) or builtin

    def _variable(self, frame: Frame, name: str) -> Value:
        if frame.env is None:
            raise self.error(f"`{name}` belongs to a function that has returned", "pass it in")
        binding = frame.env.get(name)
        if isinstance(binding, Definition):
            return binding.value
        if binding is not None and not isinstance(binding, Phi):
            return binding
        if binding and isinstance(binding.form, Mixed):
            raise self.error(f"`{name}` is {binding.form.what}", "use two names")
        # As in `lane_id = lane_id % 16`.
        if not (binding and binding.form) and (builtin := vocabulary.lookup(self, name)):
            return builtin
        if binding is None:
            raise self.error(
                f"`{name}` is read before it is assigned",
                f"the function assigns `{name}`, so the name is its own variable: set it first",
            )
        if binding.surely or self.numba:
            return self.variables.load(frame.place(name), binding)
        raise self.error(
            f"`{name}` may be unset here",
            f"give it a value before the `if` or the loop that assigns it, as in `{name} = 0`",
        )

    def _override(self, name: str, builtin: Value, applied: bool) -> Value | None:
        """A built-in gives way to the user's function, and to a number where one is meant."""
        scope, watch = self.frame.scope, self.job.watch
        if name in scope.functions:
            return self._outside(name)
        thing = watch.name(scope.namespace, name)
        if name in scope.cells:
            thing = watch.call(id(scope.cells[name]), cell_contents, scope.cells[name])
        if objects.is_helper(thing):
            return self.host_value(thing, name)
        deliberate = name in scope.cells or name in scope.statements or name in self.job.constants
        if name == "const" or (thing is MISSING and not deliberate):
            return None
        if deliberate or self.numba or (isinstance(builtin, Builtin) and not applied):
            if isinstance(thing, np.ndarray) and (applied or not self.numba):
                return None
            value = self._outside(name)
            if isinstance(value, DType) or (value and _is_data(value) and not applied):
                return value
        return None

    def _outside(self, name: str) -> Value | None:
        frame, watch = self.frame, self.job.watch
        scope = frame.scope
        if name in self.job.constants:
            return self.host_value(self.job.constants[name], name)
        if name in scope.cells:
            thing = watch.call(id(scope.cells[name]), cell_contents, scope.cells[name])
            return None if thing is MISSING else self.host_value(thing, name)
        if name in scope.functions or name in scope.statements:
            hosted = watch.attribute(scope, "hosted")
            thing = watch.name(scope.namespace, name) if hosted else MISSING
            if name in scope.functions and not objects.is_helper(thing):
                return Object(scope.functions[name], name)
            if thing is MISSING and (value := self._top_level(name)):
                return value
        thing = watch.name(scope.namespace, name)
        if thing is not MISSING:
            return self.host_value(thing, name)
        for module in reversed(scope.starred):
            if value := self.member(self.imported(module), name):
                return value
        return vocabulary.lookup(self, vocabulary.UNIMPORTED.get(name, ""))

    def _top_level(self, name: str) -> Value | None:
        """The constant that the source's own statements give a name."""
        scope, order = self.frame.scope, self.frame.order
        earlier = [s for s in scope.statements[name] if order is None or s.order < order]
        if not earlier:
            return None
        statement = earlier[-1]
        if isinstance(statement, Import):
            return self.imported(statement.module, statement.attribute)
        try:
            value = self._assigned(statement)
        except CompileError:
            if name in scope.namespace:
                return None
            raise
        if _is_data(value):
            self.job.used[name] = _python(value)
        return value

    def _assigned(self, statement: Assignment) -> Value:
        if statement.value not in self._assignments:
            frame = Frame(self.frame.scope, path=statement.value, order=statement.order)
            self._assignments[statement.value] = self.constant(statement.value, frame)
        value = self._assignments[statement.value]
        for number in statement.path:
            if not isinstance(value, Tuple) or number >= len(value.items):
                raise self.error("the top-level assignment of this name does not unpack")
            value = value.items[number]
        return value

    def constant(self, node: ast.expr, frame: Frame) -> Value:
        """An expression outside any function's body."""
        with self.inside(frame), self.nested():
            value = self.expression(node)
        if not is_constant(value):
            raise self.error("this has to be known at compile time")
        return value

    def imported(self, module: str, attribute: str = "") -> Value:
        """The language's own modules are never really imported, so numba need not be there."""
        value = vocabulary.lookup(self, vocabulary.module_path(module))
        try:
            value = value or Object(importlib.import_module(module), module)
            if attribute and (found := self.member(value, attribute)):
                return found
            if attribute and isinstance(value, Builtin):
                raise vocabulary.lacking(self, value.name, attribute)
            return self.imported(f"{module}.{attribute}") if attribute else value
        except ImportError as error:
            raise self.error(f"cannot import it: {error.name or module} was not found") from None

    def member(self, owner: Value, name: str) -> Value | None:
        """An attribute of a namespace or of a host object."""
        if isinstance(owner, Builtin):
            return vocabulary.lookup(self, f"{owner.name}.{name}")
        if isinstance(owner, Object) and not isinstance(owner.value, Function):
            thing = self.job.watch.attribute(owner.value, name)
            if thing is not MISSING:
                return self.host_value(thing, f"{owner.name}.{name}")
        return None

    def _unknown(self, name: str) -> CompileError:
        if advice := vocabulary.ADVICE.get(name):
            return self.error(f"`{name}` is not part of the kernel language", advice)
        scope, function = self.frame.scope, self.frame.function
        own: Iterable[str] = [*function.parameters, *function.assigned] if function else ()
        notebook = [other for other in list(scope.namespace) if not other.startswith("_")]
        notebook = [other for other in notebook if not hasattr(builtins, other)]  # IPython's `open`
        names = [*own, *vocabulary.bare_names(), *scope.functions, *scope.statements, *notebook]
        close = [other for other in names if other != name and other.lower() == name.lower()]
        if len(name) > 2:  # A shorter name is one letter away from too many others.
            close += difflib.get_close_matches(name, names, n=1, cutoff=0.66)
        hint = "make it a parameter, or define it first"
        if close and not self.failure:
            hint = f"did you mean `{close[0]}`?"
        elif name.lower() in ("n", "size", "length"):
            hint += "; the length of an array `x` is `len(x)`"
        return self.error(f"`{name}` is not defined", hint)


def _is_data(value: Value) -> bool:
    return isinstance(value, (Literal, Number, Tuple, DType))


def _python(value: Value) -> object:
    if isinstance(value, Tuple):
        return tuple(map(_python, value.items))
    return value.kind.type if isinstance(value, DType) else known(value)

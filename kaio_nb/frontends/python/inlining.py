"""Lowers a function's body for given arguments: a kernel once, and a helper at each call."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import FunctionType
from typing import TypeVar

from kaio_nb import ir
from kaio_nb.frontends.python import limits, objects, signatures
from kaio_nb.frontends.python.bindings import Definition, Mixed, Phi, merge
from kaio_nb.frontends.python.builtins import attributes, derived
from kaio_nb.frontends.python.emitter import christen
from kaio_nb.frontends.python.promotion import annotated
from kaio_nb.frontends.python.resolution import Exits, Frame, Job
from kaio_nb.frontends.python.scope import MISSING, Function
from kaio_nb.frontends.python.statements import RESULT, Closure, Statements
from kaio_nb.frontends.python.values import (
    NONE,
    Array,
    ArrayAnnotation,
    Builtin,
    DType,
    Number,
    Object,
    Tuple,
    Value,
    describe,
    is_constant,
)
from kaio_nb.frontends.python.variables import Place
from kaio_nb.support.errors import CompileError

T = TypeVar("T")
_MOST_ATTEMPTS = 64


class Lowering(Statements):
    """One attempt at a kernel, with the variables' types as far as they are known."""

    def __init__(self, job: Job, function: Function) -> None:
        super().__init__(job, function)
        self._active = [function.node]

    def annotation(self, function: Function, name: str) -> Value | None:
        """What a parameter, or "return", is declared as."""
        if function.signature is not None:
            listed = self._signatures(function)
            return listed[0][name] if len(listed) == 1 else None
        frame = Frame(function.scope, path=function.node)
        node = function.node.returns if name == RESULT else function.parameters[name][0].annotation
        if node is None or function.scope.namespace is vars(derived):
            return None
        thing = function.evaluated.get(("type", name), MISSING)
        try:
            if thing is not MISSING:
                value = objects.value_of(self, self.job.watch, thing, name)
            else:
                value = self.constant(signatures.unquoted(node), frame)
        except CompileError:
            if function.numba or name == RESULT:
                return None
            raise
        # numba reads no annotations, so only those that can be nothing but ours count there.
        return (
            value if not function.numba or isinstance(value, (ArrayAnnotation, Builtin)) else None
        )

    def _signatures(self, function: Function) -> list[signatures.Signature]:
        if function.signature is None:
            return []
        with self.inside(Frame(function.scope, path=function.node)):
            return signatures.listed(self, function)

    def signed(self, function: Function, arguments: Mapping[str, Value]) -> dict[str, Value]:
        """The arguments, converted for the signature that suits them."""
        chosen = signatures.choose(self, self._signatures(function), arguments)
        return {
            name: self._as_declared(value, chosen.get(name)) for name, value in arguments.items()
        }

    def _as_declared(self, value: Value, type: Value | None) -> Value:
        if isinstance(type, DType) and type.kind.record is None and value != NONE:
            return annotated(self, value, type.kind)
        if not isinstance(type, Tuple):
            return value
        if not isinstance(value, Tuple) or len(value.items) != len(type.items):
            raise self.error(f"the signature asks for {describe(type)}, not {describe(value)}")
        return Tuple(tuple(map(self._as_declared, value.items, type.items)), value.fields)

    def default(self, function: Function, name: str) -> Value | None:
        thing = function.evaluated.get(("default", name), MISSING)
        if thing is not MISSING:
            return objects.value_of(self, self.job.watch, thing, name)
        node = function.parameters[name][1]
        return self.constant(node, Frame(function.scope, path=node)) if node else None

    def enter(self, arguments: Mapping[str, Value]) -> None:
        """Bind the parameters. One that is never assigned has a slot only for the debugger."""
        function = self.frame.function
        assert function is not None
        for name, value in arguments.items():
            if name in function.assigned:
                self.bind(name, value)
            else:
                if isinstance(value, Number) and not self.frame.placed_at:
                    christen(value.operand, name)
                    if self.calls:
                        self.variables.store(self.frame.place(name), value)
                self.env[name] = self.named(value, name)

    def call_helper(
        self, helper: Object, args: list[Value], keywords: dict[str, Value], node: ast.Call
    ) -> Value:
        function, parent, placed_at = helper.value, None, None
        if getattr(function, "__module__", None) == derived.__name__:
            placed_at = replace(self.span, via=self.span.via or helper.name.rpartition(".")[2])
        if isinstance(function, Closure):
            parent, function = function.frame, function.function
        elif isinstance(function, FunctionType) and objects.is_helper(function):
            for part in ("__code__", "__defaults__"):
                self.job.watch.attribute(function, part)
            try:
                function = objects.parsed(function)
            except CompileError as error:
                raise self.error(error.message, error.hint) from None
        elif isinstance(function, type) and issubclass(function, tuple):
            fields = getattr(function, "_fields", ())
            given = dict(zip(fields, args, strict=False)) | keywords
            if set(given) != set(fields) or len(args) + len(keywords) != len(fields):
                raise self.error(f"`{helper.name}` takes {', '.join(fields)}")
            return Tuple(tuple(given[name] for name in fields), fields)
        if not isinstance(function, Function):
            raise self.error(
                f"`{helper.name}` cannot be called in a kernel",
                attributes.host_advice(helper)
                or "a kernel calls built-ins, and functions written with `def`",
            )
        if function.node in self._active:
            raise limits.Refusal(
                f"`{function.name}` is recursive, and a kernel has no call stack",
                self.span,
                "write a loop, with a `local` array for a stack if it needs one",
            )
        if len(self._active) > limits.CALL_DEPTH:
            raise limits.Refusal(
                f"helper calls are nested over {limits.CALL_DEPTH} deep", self.span
            )
        arguments = self._match(function, args, keywords)
        path = self.frame.path, self.frame.iterations, node
        frame = Frame(function.scope, function, path, parent=parent, placed_at=placed_at)
        result = self.inline(frame, self.signed(function, arguments), node)
        chosen = signatures.choose(self, self._signatures(function), arguments)
        return self._as_declared(result, chosen.get(RESULT))

    def _match(
        self, function: Function, args: list[Value], keywords: dict[str, Value]
    ) -> dict[str, Value]:
        spec = function.node.args
        positional = [arg.arg for arg in spec.posonlyargs + spec.args]
        usage = f"it is defined as `{function.name}({', '.join(function.parameters)})`"
        if spec.vararg or spec.kwarg:
            raise self.error(f"`{function.name}` takes `*` or `**` arguments", "pass a tuple")
        if len(args) > len(positional):
            raise self.error(
                f"`{function.name}` takes {len(positional)} argument{'s' * (len(positional) != 1)}"
                f", and is given {len(args)}",
                usage,
            )
        given = dict(zip(positional, args, strict=False))
        for name in keywords:
            if name in given or name not in function.parameters:
                problem = "is given twice" if name in given else "is not a parameter"
                raise self.error(f"`{name}` {problem} in this call of `{function.name}`", usage)
        arguments = {}
        for name in function.parameters:
            value = given.get(name) or keywords.get(name) or self.default(function, name)
            if value is None:
                raise self.error(f"this call of `{function.name}` lacks `{name}`", usage)
            arguments[name] = self._conform(function, name, value)
        return arguments

    def _conform(self, function: Function, name: str, value: Value) -> Value:
        annotation = self.annotation(function, name)
        subject = f"`{name}` of `{function.name}`"
        if isinstance(annotation, DType):
            return self._as_declared(value, annotation)
        if isinstance(annotation, ArrayAnnotation) and not (
            isinstance(value, Array)
            and annotation.ndim in (None, value.ndim)
            and (annotation.element in (None, value.element) or annotation.element.plain)
        ):
            wanted = f"{annotation.element or 'array'}[{', '.join(':' * (annotation.ndim or 1))}]"
            raise self.error(
                f"{subject} is declared {wanted}, and is given {describe(value)}",
                "without an annotation, a helper takes any array",
            )
        if annotation == Builtin("const") and not is_constant(value):
            raise self.error(f"{subject} is `const`, so it must be known at compile time")
        return value

    def inline(
        self, frame: Frame, arguments: Mapping[str, Value], call: ast.expr | None = None
    ) -> Value:
        function = frame.function
        assert function is not None
        wanted, span = call is not self.discarded or call is None, self.span
        failed = self.failure
        returns = frame.returns = Exits(ir.Label(function.name))
        self._active.append(function.node)
        try:
            with self.inside(frame), self.nested() as body:
                self.calls += (call,) if call else ()
                frame.top = body
                self.enter(arguments)
                self.block(function.node.body)
        finally:
            self._active.pop()
        if self.failure and not failed:
            if call and not self.failure.detail and not frame.placed_at:
                self.failure.detail = f"in `{function.name}`, called from line {span.line}"
            raise self.failure
        if not returns.paths:
            self.splice(body)
            result = frame.result or NONE
        else:
            self.emit(ir.Block(returns.label, tuple(body), span))
            ended = merge(self, {}, returns.paths + [{RESULT: NONE}] * (frame.env is not None))
            assert ended is not None
            binding = ended[RESULT]
            if not isinstance(binding, Phi):
                result = binding.value if isinstance(binding, Definition) else binding
            elif not isinstance(binding.form, Mixed):
                result = self.variables.load(Place((frame.path, RESULT)), binding)
            elif wanted:
                raise self.error(
                    f"`{function.name}` returns {binding.form.what}",
                    "end every path with a `return` of the same kind of value",
                )
            else:
                return NONE
        annotation = self.annotation(function, RESULT)
        return self._as_declared(result, annotation) if isinstance(annotation, DType) else result


def lower_to_fixed_point(
    job: Job, function: Function, lower: Callable[[Lowering], T]
) -> tuple[ir.Body, T]:
    """Lower until no loop widens a variable's type."""
    for _ in range(_MOST_ATTEMPTS):
        cx = Lowering(job, function)
        try:
            result = lower(cx)
        except RecursionError:
            raise CompileError(
                "the kernel is nested too deeply", cx.span, "split it into simpler statements"
            ) from None
        except limits.Refusal as refusal:
            raise CompileError(refusal.message, refusal.span, refusal.hint) from None
        except CompileError as error:
            cx.failure = cx.failure or error
        if not cx.variables.is_settled():
            continue
        if cx.failure:
            raise cx.failure.with_traceback(None)
        return cx.variables.finish(cx.body()), result
    raise CompileError(
        "the types of the variables do not settle",
        function.span,
        "annotate them, as in `total: f32 = 0`",
    )

"""Lowers statements: assignments and control flow."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kaio_nb import ir
from kaio_nb.frontends.python import arrays, limits, syntax, tuples, views
from kaio_nb.frontends.python.bindings import UNSET, Environment, merge
from kaio_nb.frontends.python.builtins import printing
from kaio_nb.frontends.python.expressions import Expressions
from kaio_nb.frontends.python.promotion import annotated
from kaio_nb.frontends.python.resolution import Exits, Frame, Loop
from kaio_nb.frontends.python.scope import Function
from kaio_nb.frontends.python.values import (
    NONE,
    Array,
    DType,
    Literal,
    Object,
    Series,
    String,
    Tuple,
    Value,
    describe,
)
from kaio_nb.frontends.python.variables import Place
from kaio_nb.support.errors import CompileError

RESULT = "return"
_NO_TARGET = "a kernel can assign only to variables and array elements"
_NESTED_ARMS = 12  # a longer chain of `elif` is laid out flat
_UNSUPPORTED: dict[type[ast.AST], tuple[str, str]] = {
    ast.Try: ("`try`", "test for the bad case with `if`"),
    ast.With: ("`with`", ""),
    ast.Match: ("`match`", "write `if` and `elif`"),
    ast.Delete: ("`del`", ""),
    ast.ClassDef: ("`class`", "use tuples"),
    ast.Global: ("`global`", "a kernel gives results by writing to an array parameter"),
    ast.Nonlocal: ("`nonlocal`", "return the new value"),
}


@dataclass(frozen=True, eq=False)
class Closure:
    """A function defined inside another, whose variables it can read."""

    function: Function
    frame: Frame


class Statements(Expressions):
    nesting = 0
    discarded: ast.expr | None = None

    def block(self, body: Sequence[ast.stmt]) -> None:
        outer = self.span
        self.nesting += 1
        try:
            if self.nesting > limits.NESTING:
                raise limits.Refusal(
                    f"branches, loops and calls are nested over {limits.NESTING} deep",
                    self.at(body[0]),
                    "leave early with `return` or `continue`, or join conditions with `and`",
                )
            for node in body:
                if self.frame.env is None:
                    break
                self._statement(node)
        finally:
            self.nesting -= 1
            self.span = outer

    def _statement(self, node: ast.stmt) -> None:
        self.span = self.at(node)
        self.spend()
        env = self.frame.env
        try:
            lower = getattr(self, f"_{type(node).__name__}", None)
            if lower is None:
                what, hint = _UNSUPPORTED.get(type(node), ("this statement", ""))
                raise self.error(f"a kernel cannot use {what}", hint)
            lower(node)
        except limits.Refusal:
            raise
        except CompileError as error:
            self.failure = self.failure or error
            self.frame.env = env

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        self.discarded = node.value
        value = self.expression(node.value)
        if not isinstance(node.value, (ast.Call, ast.Constant)) and not isinstance(value, String):
            uncalled = isinstance(node.value, (ast.Name, ast.Attribute))
            if uncalled and describe(value).startswith("`"):
                text = self.at(node.value).text
                raise self.error(f"`{text}` is not called, so it does nothing", f"write `{text}()`")

    def _Assign(self, node: ast.Assign) -> None:
        value = self.expression(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        annotation = NONE if self.numba else self.expression(node.annotation)
        value = self.expression(node.value) if node.value else None
        if isinstance(annotation, DType) and isinstance(node.target, ast.Name):
            if not annotation.kind.plain:
                self.variables.pin(self.frame.place(node.target.id), annotation.kind)
            value = value and annotated(self, value, annotation.kind)
        if value is not None:
            self.assign(node.target, value)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        target = node.target
        if not isinstance(target, (ast.Subscript, ast.Attribute)):
            self.assign(target, self.operate(node.op, self.expression(target), node.value))
            return
        whole, self.span = self.span, self.at(target)
        element = arrays.Element(self, *self._array_target(target))
        self.span = whole
        element.store(self.operate(node.op, element.load(), node.value))

    def _array_target(
        self, target: ast.Subscript | ast.Attribute
    ) -> tuple[Array, list[arrays.Index]]:
        if isinstance(target, ast.Attribute):
            owner = self.expression(target.value)
            if not (isinstance(owner, Array) and (names := views.field_names(owner))):
                raise self.error(_NO_TARGET)
            if target.attr not in names:
                raise views.no_field(self, owner, f"`{target.attr}`")
            return views.field(self, owner, target.attr), []
        base, indices = self.subscripted(target)
        if isinstance(base, Tuple):
            raise self.error("a tuple cannot be changed", "use an array from `local(size, dtype)`")
        if not isinstance(base, Array):
            raise self.not_indexable(base)
        return base, indices

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
            return
        outer, self.span = self.span, self.at(target)
        if isinstance(target, (ast.Subscript, ast.Attribute)):
            array, indices = self._array_target(target)
            whole_row = len(indices) < array.ndim and (
                self.numba or isinstance(value, Tuple) or not indices
            )
            if whole_row or views.field_names(array) or any(map(arrays.is_range, indices)):
                views.store(self, arrays.subarray(self, array, indices), value)
            else:
                arrays.Element(self, array, indices).store(value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            items = tuples.unpack(self, value, len(target.elts))
            if len(items) != len(target.elts):
                raise self.error(f"cannot unpack {len(items)} values into {len(target.elts)}")
            for part, item in zip(target.elts, items, strict=True):
                self.assign(part, item)
        else:
            raise self.error(_NO_TARGET)
        self.span = outer

    def bind(self, name: str, value: Value) -> None:
        function = self.frame.function
        assert function is not None
        exact = function.assigned.get(name, 0) + (name in function.parameters) == 1
        self.env[name] = self.variables.store(
            self.frame.place(name), self.named(value, name), exact
        )

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        closure = Closure(Function(node, self.frame.scope), self.frame)
        self.env[node.name] = Object(closure, node.name)

    def _Lambda(self, node: ast.Lambda) -> Value:
        function = Function(syntax.as_def(node), self.frame.scope)
        return Object(Closure(function, self.frame), "lambda")

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            name = syntax.imported_name(alias)
            self.env[name] = self.imported(alias.name if alias.asname else name)

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        if node.level or node.module is None:
            raise self.error("a kernel cannot use a relative import")
        for alias in node.names:
            self.env[syntax.imported_name(alias)] = self.imported(node.module, alias.name)

    def _Assert(self, node: ast.Assert) -> None:
        holds = self.condition(node.test)
        if holds == ir.TRUE or not self.settings.checked:
            return
        text: ir.Text = (f"assertion failed: {self.at(node.test).text}",)
        with self.nested() as message:
            if node.msg is not None:
                text = ("assertion failed: ", *printing.text_of(self, self.expression(node.msg)))
        printing.limit_fields(self, text)
        if not message:
            self.check("assertion", holds, text)
            return
        # Only a thread that fails works out the message.
        with self.when(self.fold("not", holds)):
            self.splice(message)
            self.check("assertion", ir.FALSE, text)

    def _Raise(self, node: ast.Raise) -> None:
        call = node.exc if isinstance(node.exc, ast.Call) else None
        what = call.func if call else node.exc
        text: ir.Text = (f"raised {self.at(what).text}" if what else "raised",)
        for argument in call.args if call else ():
            text += (": ", *printing.text_of(self, self.expression(argument)))
        printing.limit_fields(self, text)
        self.check("assertion", ir.FALSE, text)
        self.emit(ir.Return(self.span))
        self.frame.env = None

    def _Return(self, node: ast.Return) -> None:
        frame = self.frame
        self.discarded = node.value if frame.returns is None else None
        value = self.expression(node.value) if node.value else NONE
        if frame.env is None:
            return
        if frame.returns is None:
            if value != NONE:
                raise self.error(
                    "a kernel cannot return a value", "write the result to an array parameter"
                )
            self.emit(ir.Return(self.span))
        elif self.statements is frame.top and not frame.returns.paths:
            frame.result = value
        else:
            definition = self.variables.store(Place((frame.path, RESULT)), value)
            frame.returns.paths.append({RESULT: definition})
            self.emit(ir.Break(frame.returns.label, self.span))
        frame.env = None

    def _If(self, node: ast.If) -> None:
        arms = [node]
        while len(rest := arms[-1].orelse) == 1 and isinstance(rest[0], ast.If):
            arms.append(rest[0])
        if len(arms) > _NESTED_ARMS:
            done = Exits(ir.Label("done"))
            self._leavable(done, lambda: self._chain(arms, done))
            return
        condition = self.condition(node.test)
        if isinstance(condition, ir.Const):
            self.block(node.body if condition.value else node.orelse)
            return
        before, bodies, paths = self.env, [], []
        for arm in (node.body, node.orelse):
            self.frame.env = dict(before)
            with self.nested() as body:
                self.block(arm)
            bodies.append(tuple(body))
            paths += self._path()
        self.emit(ir.If(condition, bodies[0], bodies[1], self.at(node.test)))
        self.frame.env = merge(self, before, paths)

    def _chain(self, arms: Sequence[ast.If], done: Exits) -> None:
        """A long `elif` chain as a row of branches that each leave it, so that it is not deep."""
        for arm in arms:
            span = self.span = self.at(arm.test)
            condition = self.condition(arm.test)
            if condition == ir.TRUE:
                self.block(arm.body)
                return
            if condition == ir.FALSE:
                continue
            before = self.env
            self.frame.env = dict(before)
            with self.nested() as body:
                self.block(arm.body)
                if self.frame.env is not None:
                    self._leave(done, ir.Break(done.label, span))
            self.emit(ir.If(condition, tuple(body), (), span))
            self.frame.env = before
        self.block(arms[-1].orelse)

    def _path(self) -> list[Environment]:
        return [] if self.frame.env is None else [self.frame.env]

    def _Break(self, node: ast.Break) -> None:
        exits = self._loop_around().breaks
        self._leave(exits, ir.Break(exits.label, self.span))

    def _Continue(self, node: ast.Continue) -> None:
        exits = self._loop_around().continues
        leave = ir.Continue if exits.label.name == _LOOP else ir.Break
        self._leave(exits, leave(exits.label, self.span))

    def _loop_around(self) -> Loop:
        if not self.frame.loops:
            raise self.error(f"`{self.span.text}` is outside any loop")
        return self.frame.loops[-1]

    def _leave(self, exits: Exits, statement: ir.Statement) -> None:
        exits.paths.append(self.env)
        self.emit(statement)
        self.frame.env = None

    def _leavable(self, exits: Exits, lower: Callable[[], None]) -> None:
        """Lower statements that may break to their end. If none does, they need no block."""
        before, span = dict(self.env), self.span
        with self.nested() as body:
            lower()
        if exits.paths:
            self.emit(ir.Block(exits.label, tuple(body), span))
            self.frame.env = merge(self, before, exits.paths + self._path())
        else:
            self.splice(body)

    def _loop_body(self, node: ast.For | ast.While, loop: Loop) -> None:
        self.frame.loops.append(loop)
        try:
            self.block(node.body)
        finally:
            self.frame.loops.pop()

    def _repeat(
        self,
        node: ast.For | ast.While,
        begin: Callable[[Exits], None],
        build: Callable[[ir.Label, ir.Body], ir.Statement],
        may_skip: bool = False,
    ) -> None:
        """Each iteration will `begin` by binding the target or by testing the condition."""
        frame, variables = self.frame, self.variables
        label = ir.Label(_LOOP)
        ends, continues = Exits(label), Exits(label)
        breaks = Exits(ir.Label("done")) if node.orelse else ends

        def lower() -> None:
            entry, key = self.env, (frame.path, frame.iterations, node)
            changing = {
                name: variables.enter_loop((key, name), entry.get(name, UNSET))
                for name in syntax.assigned([node])
            }
            head = {**entry, **changing}
            frame.env = dict(head)
            with self.nested() as body:
                begin(ends)
                self._loop_body(node, Loop(breaks, continues))
            again = continues.paths + self._path()
            for name, phi in changing.items():
                variables.close_loop(phi, [path[name] for path in again])
            self.emit(build(label, tuple(body)))
            if isinstance(node, ast.For):
                ends.paths += again + [head] * may_skip
            frame.env = merge(self, head, ends.paths)
            if node.orelse:
                self.block(node.orelse)

        if node.orelse:
            self._leavable(breaks, lower)
        else:
            lower()

    def _While(self, node: ast.While) -> None:
        span = self.span = self.at(node.test)

        def test(ends: Exits) -> None:
            holds = self.condition(node.test)
            if holds == ir.FALSE:
                self._leave(ends, ir.Break(ends.label, span))
            elif holds != ir.TRUE:
                ends.paths.append(dict(self.env))
                self.emit(ir.If(holds, (), (ir.Break(ends.label, span),), span))

        self._repeat(node, test, lambda label, body: ir.Loop(label, body, span))

    def _For(self, node: ast.For) -> None:
        span = self.span = self.at(node.iter)
        series = tuples.series_of(self, self.iterable(node.iter))
        iterations = tuples.iterations(series)
        if iterations is not None and (series.unrolled or not iterations):
            self._unroll(node, series, iterations)
            return
        index = ir.Temp(series.start.type)
        step = series.step
        direction = (1 if step.value > 0 else -1) if isinstance(step, ir.Const) else 0
        self._repeat(
            node,
            lambda ends: self.assign(node.target, series.item(index)),
            lambda label, body: ir.For(
                label, index, series.start, series.stop, step, body, span, direction
            ),
            may_skip=iterations is None,
        )

    def _unroll(self, node: ast.For, series: Series, iterations: range) -> None:
        if iterations[limits.UNROLLED_ITERATIONS :]:
            raise limits.Refusal(
                f"this loop has over {limits.UNROLLED_ITERATIONS:,} iterations to unroll",
                self.span,
                "loop over a plain `range`",
            )
        frame, breaks = self.frame, Exits(ir.Label("done"))
        outer, span, start = frame.iterations, self.span, self.work
        is_even = not any(isinstance(n, (ast.If, ast.IfExp)) for n in ast.walk(node))

        def lower() -> None:
            try:
                for count, number in enumerate(iterations):
                    # The factor leaves room for later iterations to be shorter, as in a triangle.
                    foreseen = (self.work - start) * len(iterations)
                    if is_even and count > 1 and foreseen > 4 * limits.STATEMENTS * count:
                        raise limits.too_large(span)
                    if frame.env is None or (self.failure and number != iterations[0]):
                        break
                    frame.iterations = (*outer, number)
                    self.assign(node.target, series.item(ir.const(series.start.type, number)))
                    loop = Loop(breaks, Exits(ir.Label("iteration")))
                    self._leavable(loop.continues, lambda loop=loop: self._loop_body(node, loop))  # type: ignore[misc]
            finally:
                frame.iterations = outer
            if node.orelse:
                self.block(node.orelse)

        self._leavable(breaks, lower)

    @staticmethod
    def named(value: Value, name: str) -> Value:
        """The value under the user's name for it. A negative literal no longer counts back."""
        if isinstance(value, Array):
            for view in value.views:
                if not view.buffer.name:
                    object.__setattr__(view.buffer, "name", name)
            return replace(value, name=name)
        if isinstance(value, Tuple):
            items = (Statements.named(x, f"{name}[{n}]") for n, x in enumerate(value.items))
            return Tuple(tuple(items), value.fields)
        return Literal(value.value) if isinstance(value, Literal) else value


_LOOP = "loop"

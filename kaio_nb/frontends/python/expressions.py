"""Lowers expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from enum import EnumMeta
from typing import Any

from kaio_nb import ir
from kaio_nb.frontends.python import arithmetic, arrays, limits, tuples, views
from kaio_nb.frontends.python.arrays import Index
from kaio_nb.frontends.python.bindings import Mixed, meet
from kaio_nb.frontends.python.builtins import attributes, printing, table, ufuncs, vocabulary
from kaio_nb.frontends.python.promotion import cast, truth
from kaio_nb.frontends.python.resolution import Resolver
from kaio_nb.frontends.python.scope import MISSING
from kaio_nb.frontends.python.values import (
    NONE,
    Array,
    ArrayAnnotation,
    Builtin,
    DType,
    Literal,
    Number,
    Object,
    Slice,
    String,
    Tuple,
    Value,
    describe,
    known,
)
from kaio_nb.frontends.python.variables import Place
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import Span

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.LShift: "shl", ast.RShift: "shr", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "not",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip

_KEYED = Mapping, EnumMeta
_NO_LISTS = "use a tuple, or an array from `local(size, dtype)`"
_UNSUPPORTED: dict[type[ast.AST], tuple[str, str]] = {
    ast.List: ("a list", _NO_LISTS),
    ast.ListComp: ("a list", "fill an array from `local(size, dtype)` in a `for` loop"),
    ast.GeneratorExp: ("a generator", "write a `for` loop"),
    ast.Dict: ("a dict", _NO_LISTS),
    ast.DictComp: ("a dict", _NO_LISTS),
    ast.Set: ("a set", "use a tuple"),
    ast.SetComp: ("a set", "use a tuple"),
    ast.NamedExpr: ("`:=`", "assign on a line of its own"),
    ast.Yield: ("`yield`", "write results to an array"),
    ast.YieldFrom: ("`yield`", "write results to an array"),
    ast.Await: ("`await`", ""),
    ast.Starred: ("`*` here", "name each item"),
}

# These can be no fault or finding, so an arm that holds no others needs no branch.
_HARMLESS = {"eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "cast", "select"}


class Expressions(Resolver):
    depth = 0

    def call_helper(
        self, helper: Object, args: list[Value], keywords: dict[str, Value], node: ast.Call
    ) -> Value:
        raise NotImplementedError

    def at(self, node: ast.expr | ast.stmt | ast.arg) -> Span:
        return self.frame.placed_at or self.frame.scope.span(node)

    def expression(self, node: ast.expr) -> Value:
        outer, self.span = self.span, self.at(node)
        self.depth += 1
        try:
            if self.depth > limits.EXPRESSION_DEPTH:
                raise limits.Refusal(
                    f"this expression is nested over {limits.EXPRESSION_DEPTH} deep",
                    self.span,
                    "split it over several assignments",
                )
            lower = getattr(self, f"_{type(node).__name__}", None)
            if lower is None:
                what, hint = _UNSUPPORTED.get(type(node), ("this expression", ""))
                raise self.error(f"a kernel cannot use {what}", hint)
            value: Value = lower(node)
            return value
        finally:
            self.span = outer
            self.depth -= 1

    def _Constant(self, node: ast.Constant) -> Value:
        if isinstance(node.value, (int, float, complex)):
            if isinstance(node.value, int) and node.value.bit_length() > limits.CONSTANT_BITS:
                raise self.error(f"this constant has over {limits.CONSTANT_BITS} bits")
            return Literal(node.value)
        if isinstance(node.value, str):
            return String((node.value,))
        if isinstance(node.value, bytes):
            raise self.error("a kernel cannot use bytes", "pass an array of u8")
        return NONE if node.value is None else arrays.ELLIPSIS

    def _Name(self, node: ast.Name) -> Value:
        return self.resolve(node.id)

    def _applied(self, node: ast.expr) -> Value:
        if not isinstance(node, ast.Name):
            return self.expression(node)
        outer, self.span = self.span, self.at(node)
        value = self.resolve(node.id, applied=True)
        self.span = outer
        return value

    def _Tuple(self, node: ast.Tuple) -> Value:
        return Tuple(tuple(self._values(node.elts)))

    def _values(self, nodes: Sequence[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += tuples.unpack(self, self.expression(node.value))
                tuples.limit(self, len(values))
            else:
                values.append(self.expression(node))
        return values

    def _Slice(self, node: ast.Slice) -> Value:
        ends = (
            self.expression(part) if part else None for part in (node.lower, node.upper, node.step)
        )
        return Slice(*(None if end == NONE else end for end in ends))

    def _JoinedStr(self, node: ast.JoinedStr) -> Value:
        text: list[str | ir.Field] = []
        for part in node.values:
            if not isinstance(part, ast.FormattedValue):
                text += printing.text_of(self, self.expression(part))
                continue
            spec = self.expression(part.format_spec) if part.format_spec else String(())
            if not isinstance(spec, String) or spec.constant is None:
                raise self.error("a format must be known at compile time")
            text += printing.text_of(self, self.expression(part.value), spec.constant)
        return String(tuple(text))

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return Number(self.condition(node))
        value = arithmetic.unary(self, OPERATORS[type(node.op)], self.expression(node.operand))
        if isinstance(value, Literal) and isinstance(node.operand, ast.Constant):
            return Literal(value.value, written=isinstance(node.op, ast.USub))
        return value

    def _BinOp(self, node: ast.BinOp) -> Value:
        # A long sum leans left, so walking down that side in a loop keeps the stack shallow.
        chain = [node]
        while isinstance(left := chain[-1].left, ast.BinOp) and not _is_term(left, chain[-1]):
            chain.append(left)
        first = chain[-1]
        value = self.term(first.left) if _is_sum(first.op) else self.expression(first.left)
        for link in reversed(chain):
            self.span = self.at(link)
            value = result = self.operate(link.op, value, link.right)
        return result

    def term(self, node: ast.expr) -> Value | arithmetic.Product:
        """One side of a sum."""
        if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
            return self.expression(node)
        left, right = self.expression(node.left), self.expression(node.right)
        outer, self.span = self.span, self.at(node)
        constant = isinstance(left, Literal) and isinstance(right, Literal)
        deferred = not constant and arithmetic.may_fuse(self, left, right)
        value = arithmetic.Product(left, right) if deferred else self._binary("mul", left, right)
        self.span = outer
        return value

    def operate(self, op: ast.operator, left: Value | arithmetic.Product, right: ast.expr) -> Value:
        if isinstance(op, ast.MatMult):
            raise self.error("a kernel cannot use `@`", "sum the products in a `for` loop")
        name = OPERATORS[type(op)]
        other = self.term(right) if _is_sum(op) else self.expression(right)
        if isinstance(left, arithmetic.Product) or isinstance(other, arithmetic.Product):
            return arithmetic.add(self, name, left, other)
        return self._binary(name, left, other)

    def _binary(self, name: str, left: Value, right: Value) -> Value:
        if isinstance(left, String) and name == "mod":
            return printing.interpolate(self, left, right)
        if isinstance(left, String) and isinstance(right, String) and name == "add":
            return String(left.text + right.text)
        if isinstance(left, Tuple) or isinstance(right, Tuple):
            return tuples.binary(self, name, left, right)
        return arithmetic.binary(self, name, left, right)

    def condition(self, node: ast.expr) -> ir.Operand:
        """Whether an expression is true."""
        outer, self.span = self.span, self.at(node)
        if isinstance(node, ast.BoolOp):
            name = "and" if isinstance(node.op, ast.And) else "or"
            result = self.condition(node.values[0])
            for other in node.values[1:]:
                result = self._short_circuit(name, result, lambda n=other: self.condition(n))  # type: ignore[misc]
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            result = self.fold("not", self.condition(node.operand))
        else:
            result = truth(self, self.expression(node))
        self.span = outer
        return result

    def _short_circuit(
        self, name: str, first: ir.Operand, second: Callable[[], ir.Operand]
    ) -> ir.Operand:
        if isinstance(first, ir.Const):
            return second() if first.value == (name == "and") else first
        with self.nested() as body:
            result = second()
        if all(map(_is_harmless, body)):
            self.splice(body)
            return self.fold(name, first, result)
        slot = ir.Slot(ir.BOOL)
        evaluated = (*body, ir.Write(slot, result, self.span))
        skipped = (ir.Write(slot, ir.const(ir.BOOL, name == "or"), self.span),)
        then, otherwise = (evaluated, skipped) if name == "and" else (skipped, evaluated)
        self.emit(ir.If(first, then, otherwise, self.span))
        return self.read(slot)

    def _BoolOp(self, node: ast.BoolOp) -> Value:
        value = self.expression(node.values[0])
        for other in node.values[1:]:
            arms = (lambda n=other: self.expression(n), lambda v=value: v)
            then, otherwise = arms if isinstance(node.op, ast.And) else arms[::-1]
            value = self._choose(other, truth(self, value), then, otherwise)
        return value

    def _IfExp(self, node: ast.IfExp) -> Value:
        return self._choose(
            node,
            self.condition(node.test),
            lambda: self.expression(node.body),
            lambda: self.expression(node.orelse),
        )

    def _choose(
        self,
        node: ast.expr,
        condition: ir.Operand,
        then: Callable[[], Value],
        otherwise: Callable[[], Value],
    ) -> Value:
        if isinstance(condition, ir.Const):
            return then() if condition.value else otherwise()
        bodies, values = [], []
        for arm in (then, otherwise):
            with self.nested() as body:
                values.append(arm())
            bodies.append(body)
        if isinstance(mixed := meet(self, values).form, Mixed):
            raise self.error(f"this is {mixed.what}", "both sides must have one type")
        if all(_is_harmless(statement) for body in bodies for statement in body):
            self.splice(bodies[0] + bodies[1])
            return tuples.select(self, condition, *values)
        place = Place((self.frame.path, self.frame.iterations, node, "choice"))
        for value in values:
            self.variables.admit(place, value)
        definitions = []
        for body, value in zip(bodies, values, strict=True):
            with self.nested() as stores:
                definitions.append(self.variables.store(place, value))
            body += stores
        self.emit(ir.If(condition, tuple(bodies[0]), tuple(bodies[1]), self.span))
        return self.variables.load(place, meet(self, definitions))

    def _Compare(self, node: ast.Compare) -> Value:
        def rest(left: Value, link: int) -> ir.Operand:
            operand = node.comparators[link]
            if isinstance(node.ops[link], (ast.In, ast.NotIn)):
                right = self.iterable(operand)
            else:
                right = self.expression(operand)
            holds = self._compare(node.ops[link], left, right)
            if link + 1 == len(node.ops):
                return holds
            return self._short_circuit("and", holds, lambda: rest(right, link + 1))

        return Number(rest(self.expression(node.left), 0))

    def iterable(self, node: ast.expr) -> Value:
        """What follows `in`, where a list that is written out serves as a tuple."""
        if isinstance(node, (ast.List, ast.Set)):
            return Tuple(tuple(self._values(node.elts)))
        return self.expression(node)

    def _compare(self, op: ast.cmpop, left: Value, right: Value) -> ir.Operand:
        if isinstance(op, (ast.In, ast.NotIn)):
            result = tuples.contains(self, right, left)
        elif isinstance(op, (ast.Is, ast.IsNot)):
            result = tuples.identical(self, left, right)
        else:
            return tuples.compare(self, OPERATORS[type(op)], left, right)
        return self.fold("not", result) if isinstance(op, (ast.NotIn, ast.IsNot)) else result

    def _Attribute(self, node: ast.Attribute) -> Value:
        owner = self._applied(node.value)
        value = self.member(owner, node.attr) or attributes.attribute(self, owner, node.attr)
        if value is not None:
            return value
        if isinstance(owner, Builtin):
            raise vocabulary.lacking(self, owner.name, node.attr)
        raise attributes.lacking(self, owner, node.attr)

    def indices(self, node: ast.expr) -> list[Index]:
        return arrays.indices_of(self.expression(node), self._texts(node))

    def _texts(self, node: ast.expr) -> list[str]:
        return [
            self.at(part).text for part in (node.elts if isinstance(node, ast.Tuple) else [node])
        ]

    def subscripted(self, node: ast.Subscript) -> tuple[Value, list[Index]]:
        """The base and its indices, with `a[i][j]` folded into `a[i, j]` and fields chosen."""
        base, indices = self._folded(node)
        if isinstance(base, Array):
            return views.through_fields(self, base, indices)
        return base, indices

    def _folded(self, node: ast.Subscript) -> tuple[Value, list[Index]]:
        if not isinstance(node.value, ast.Subscript):
            return self.expression(node.value), self.indices(node.slice)
        base, first = self.subscripted(node.value)
        if isinstance(base, Array) and not any(map(arrays.is_range, first)):
            return base, first + self.indices(node.slice)
        outer, self.span = self.span, self.at(node.value)
        base = self._item(base, first)
        self.span = outer
        return base, self.indices(node.slice)

    def _Subscript(self, node: ast.Subscript) -> Value:
        return self._item(*self.subscripted(node))

    def _item(self, base: Value, indices: list[Index]) -> Value:
        if isinstance(base, Array):
            return arrays.subscript(self, base, indices)
        if isinstance(base, DType) and all(isinstance(index.value, Slice) for index in indices):
            return ArrayAnnotation(base.kind, len(indices))
        if isinstance(base, Tuple) and len(indices) == 1:
            return tuples.item(self, base, indices[0])
        if isinstance(base, Object) and isinstance(base.value, _KEYED) and len(indices) == 1:
            index = indices[0].value
            key = index.constant if isinstance(index, String) else known(index)
            members: Any = getattr(base.value, "__members__", base.value)
            thing = self.job.watch.call((id(base.value), key), members.get, key, MISSING)
            if key is None or thing is MISSING:
                raise self.error(f"this is not a key of `{base.name}` known at compile time")
            return self.host_value(thing, f"{base.name}[{key!r}]")
        raise self.not_indexable(base)

    def not_indexable(self, base: Value) -> CompileError:
        hint = attributes.host_advice(base)
        if isinstance(base, Object) and not hint:
            hint = "a kernel cannot launch another"
        elif isinstance(base, DType):
            hint = f"an array type is written `{base.kind}[:]`; make an array with `local`"
        return self.error(f"{describe(base)} cannot be indexed like this", hint)

    def _Call(self, node: ast.Call) -> Value:
        callee = self._applied(node.func)
        args = self._values(node.args)
        keywords = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise self.error("a kernel cannot use `**` in a call", "name each argument")
            keywords[keyword.arg] = self.expression(keyword.value)
        if isinstance(callee, Builtin):
            self.argument_texts = lambda n: self._texts(node.args[n]) if n < len(node.args) else ()
            if ufuncs.has_output(callee, args, keywords):
                return ufuncs.call(self, callee, args, keywords)
            return table.call(self, callee, args, keywords)
        if isinstance(callee, DType) and callee.kind.record is None:
            if callee.kind.complex:
                return cast(
                    self, table.call(self, Builtin("complex()"), args, keywords), callee.kind
                )
            if len(args) != 1 or keywords:
                raise self.error(f"`{self.at(node.func).text}` converts one number")
            return cast(self, args[0], callee.kind)
        if isinstance(callee, Object) and callee != NONE:
            return self.call_helper(callee, args, keywords, node)
        raise self.error(
            f"`{self.at(node.func).text}` is {describe(callee)}, so it cannot be called",
            "index with `[...]`" if isinstance(callee, (Array, Tuple)) else "",
        )


def _is_sum(op: ast.operator) -> bool:
    return isinstance(op, (ast.Add, ast.Sub))


def _is_term(node: ast.BinOp, parent: ast.BinOp) -> bool:
    return isinstance(node.op, ast.Mult) and _is_sum(parent.op)


def _is_harmless(statement: ir.Statement) -> bool:
    if not isinstance(statement, ir.Op):
        return isinstance(statement, ir.Read)
    if statement.name in ("add", "sub", "mul", "neg", "abs"):
        return statement.dest.type is not ir.I32
    return statement.name in _HARMLESS or not statement.args

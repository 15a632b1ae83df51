"""Lowers Rust's blocks, bindings, branches and loops."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from kaio_nb import ir
from kaio_nb.frontends.rust.expressions import Expressions
from kaio_nb.frontends.rust.items import Item
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.values import (
    Literal,
    Number,
    Result,
    Slice,
    Value,
    Variable,
    describe,
    scalar_type,
)

_IGNORED = ("attribute_item", "inner_attribute_item", "use_declaration", "empty_statement", "label")


def pattern_name(node: Node) -> str:
    if node.kind not in ("identifier", "_"):
        raise node.error("only a plain name can be bound here")
    return node.text


class Control(Expressions):
    @contextmanager
    def scope(self) -> Iterator[None]:
        frame = self.frame
        frame.names = frame.names.new_child()
        yield
        frame.names = frame.names.parents

    def bind(self, name: str, value: Value, mutable: bool) -> None:
        slot = ir.Slot(value.type, "" if name == "_" else name)
        self.b.write(slot, value.operand)
        self.frame.names[name] = Variable(slot, mutable, value.open, value.widens)

    def on_block(self, node: Node) -> Result:
        result: Result = None
        with self.scope():
            for child in node.children:
                if child.kind in ("const_item", "function_item"):
                    siblings = {n: i for n, i in self.frame.names.items() if isinstance(i, Item)}
                    item = Item(child, {**self.frame.item.siblings, **siblings})
                    self.frame.names[child["name"].text] = item
                elif child.kind not in _IGNORED:
                    result = self.lower(child)
        return result

    def on_unsafe_block(self, node: Node) -> Result:
        return self.lower(node.children[0])

    def on_expression_statement(self, node: Node) -> Result:
        result = self.lower(node.children[0])
        return None if ";" in node.tokens else result

    def on_let_declaration(self, node: Node) -> None:
        name, declared = pattern_name(node["pattern"]), node.fields.get("type")
        mutable = node.child("mutable_specifier") is not None
        if "value" not in node.fields or "alternative" in node.fields:
            raise node.error(f"`{name}` needs a first value", f"write `let mut {name} = 0;`")
        source = node["value"].bare()
        if source.kind in ("shared_array", "array_expression"):
            self.frame.names[name] = self.array(name, source, declared, mutable)
            return
        result = self.lower(source)
        if isinstance(result, Slice):
            self.frame.names[name] = result
        elif declared is not None:
            self.bind(
                name,
                Value(self.inference.convert(self.b, result, scalar_type(declared), source)),
                mutable,
            )
        elif result is not None:
            self.bind(name, self.inference.value(result), mutable)
        elif name != "_":
            raise source.error(
                "this gives no value", "a block's value is its last line, with no `;`"
            )

    def on_if_expression(self, node: Node) -> Result:
        condition = self.typed(node["condition"], ir.BOOL)
        places = [
            node["consequence"],
            *(node["alternative"].children if "alternative" in node.fields else ()),
        ]
        arms: list[list[ir.Statement]] = [[], []]
        given: dict[int, tuple[Number, Node]] = {}
        falls_through = 2 - len(places)
        for at, place in enumerate(places):
            with self.b.nested() as arms[at]:
                result = self.lower(place)
                falls_through += not self.b.exited
                if isinstance(result, Slice):
                    raise place.error(
                        "an `if` cannot choose between arrays", "index them in its arms"
                    )
                if result is not None and not self.b.exited:
                    given[at] = result, place.children[-1] if place.kind == "block" else place
        if not given or len(given) < falls_through:
            self.b.emit(ir.If(condition, tuple(arms[0]), tuple(arms[1]), node.span))
            if not falls_through:  # both arms leave, so what follows cannot be reached
                self.b.emit(ir.Return(node.span))
            return None

        with self.b.nested():  # only to learn the type: the conversions belong in the arms
            common = self.inference.unify(self.b, list(given.values()))[0]
        slot = ir.Slot(common.type)
        for at, (number, _) in given.items():
            with self.b.nested() as ending:
                constant = (
                    ir.const(slot.type, number.value) if isinstance(number, Literal) else None
                )
                self.b.write(
                    slot, constant or self.b.cast(self.inference.value(number).operand, slot.type)
                )
            arms[at] += ending
        self.b.emit(ir.If(condition, tuple(arms[0]), tuple(arms[1]), node.span))
        return Value(self.b.read(slot), common.open, common.widens)

    @contextmanager
    def loop(self, node: Node) -> Iterator[tuple[ir.Label, list[ir.Statement]]]:
        name, label = node.child("label"), ir.Label()
        self.frame.loops.append((name.text if name else None, label))
        with self.scope(), self.b.nested() as body:
            yield label, body
        self.frame.loops.pop()

    def on_loop_expression(self, node: Node) -> None:
        with self.loop(node) as (label, body):
            if "condition" in node.fields:
                with self.b.when(self.b.op("not", self.typed(node["condition"], ir.BOOL))):
                    self.b.emit(ir.Break(label, node.span))
            self.lower(node["body"])
        self.b.emit(ir.Loop(label, tuple(body), node.span))
        if not any(isinstance(s, ir.Break) and s.label is label for s in ir.walk(tuple(body))):
            self.b.emit(ir.Return(node.span))  # nothing leaves the loop for what follows it

    on_while_expression = on_loop_expression

    def on_for_expression(self, node: Node) -> None:
        first, start, stop, step, direction = self._range(node["value"])
        index = ir.Temp(start.type)
        with self.loop(node) as (label, body):
            value = Value(self.b.cast(index, first.type), first.open, first.widens)
            self.bind(pattern_name(node["pattern"]), value, mutable=False)
            self.lower(node["body"])
        self.b.emit(ir.For(label, index, start, stop, step, tuple(body), node.span, direction))

    def _range(self, node: Node) -> tuple[Value, ir.Operand, ir.Operand, ir.Operand, int]:
        """The first bound, then the loop's start, stop, step and direction."""
        adapters, node = [], node.bare()
        while node.kind == "call_expression" and node["function"].kind == "field_expression":
            adapters.append((node["function"]["field"], node["arguments"].children))
            node = node["function"]["value"].bare()
        if node.kind != "range_expression" or len(node.children) != 2:
            raise node.error("a `for` loop takes a range", "write `for i in 0..n`, or `0..x.len()`")
        b, bounds = (
            self.b,
            self.inference.unify(self.b, [(self.number(n), n) for n in node.children]),
        )
        if not bounds[0].type.is_int:
            raise node.error(f"a range is of integers, not {describe(bounds[0])}")
        inclusive = node.tokens != [".."]
        if not (adapters or inclusive or bounds[0].type.is_narrow):
            return bounds[0], bounds[0].operand, bounds[1].operand, ir.const(bounds[0].type, 1), 1

        # In 64 bits neither `..=u32::MAX` nor a step past the end can wrap.
        start, stop = (b.cast(bound.operand, ir.I64) for bound in bounds)
        stop = b.op("add", stop, 1) if inclusive else stop
        step: ir.Operand = ir.const(ir.I64, 1)
        direction = 1
        for name, args in reversed(adapters):
            if name.text == "step_by" and len(args) == 1:
                step = b.op("mul", step, self._step(args[0]))
            elif name.text == "rev" and not args:
                span = b.op("sub", b.op("sub", stop, direction), start)
                last = b.op("add", start, b.op("mul", b.op("floordiv", span, step), step))
                start, stop = last, b.op("sub", start, direction)
                step, direction = b.op("neg", step), -direction
            else:
                raise name.error(
                    f"a range has no `{name.text}` here", "it has .step_by(n) and .rev()"
                )
        return bounds[0], start, stop, step, direction

    def _step(self, node: Node) -> ir.Operand:
        value = self.inference.value(self.number(node))
        if not value.type.is_int:
            raise node.error(f"a step is an integer, not {value.type}")
        step = self.b.cast(value.operand, ir.I64)
        self.b.emit(
            ir.Check(
                "assertion", self.b.op("gt", step, 0), ("the step must be above 0",), node.span
            )
        )
        return step

    def on_break_expression(self, node: Node) -> None:
        name = node.child("label")
        if len(node.children) > (name is not None):
            raise node.error("`break` cannot carry a value here", "assign it to a variable first")
        labels = [label for own, label in self.frame.loops if name is None or own == name.text]
        if not labels:
            raise node.error(f"`{node.text}` is not inside {'that' if name else 'a'} loop")
        self.b.emit(
            (ir.Break if node.kind == "break_expression" else ir.Continue)(labels[-1], node.span)
        )

    on_continue_expression = on_break_expression

    def on_return_expression(self, node: Node) -> None:
        value = node.children[0] if node.children else node
        self.leave(self.lower(value) if node.children else None, value)

    def leave(self, result: Result, node: Node) -> None:
        frame = self.frame
        if self.b.exited:
            return
        if frame.result is not None:
            self.b.write(
                frame.result, self.inference.convert(self.b, result, frame.result.type, node)
            )
        elif result is not None:
            hint = (
                "a kernel writes its results to a slice" if frame.exit is None else "declare `-> T`"
            )
            raise node.error(
                f"{frame.item.node['name'].text} returns nothing, but this is {describe(result)}",
                hint,
            )
        self.b.emit(ir.Break(frame.exit, node.span) if frame.exit else ir.Return(node.span))

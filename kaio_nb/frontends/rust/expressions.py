"""Lowers the Rust expressions that compute a value or touch memory."""

from __future__ import annotations

import difflib
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from kaio_nb import ir
from kaio_nb.errors import CompileError, Dim3
from kaio_nb.frontends.rust import builtins
from kaio_nb.frontends.rust.items import Item, Outside
from kaio_nb.frontends.rust.operators import Operators, Product, literal
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.values import (
    TYPES,
    Inference,
    Literal,
    Number,
    Result,
    Slice,
    Value,
    Variable,
    describe,
    scalar_type,
)

MAX_DEPTH = 150
MAX_NODES = 200_000
MAX_ARRAY_BYTES = {"shared": 48 * 1024, "local": 64 * 1024, "const": 64 * 1024}
_NUMBER = re.compile(r"(0x[0-9a-fA-F]+|0b[01]+|0o[0-7]+|[\d.]+(?:[eE][-+]?\d+)?)(\w*)")


@dataclass
class Frame:
    """One function being lowered. A helper's `return` writes `result` and leaves `exit`."""

    item: Item
    names: ChainMap[str, Variable | Slice | Item] = field(default_factory=ChainMap)
    loops: list[tuple[str | None, ir.Label]] = field(default_factory=list)
    exit: ir.Label | None = None
    result: ir.Slot | None = None


class Expressions:
    """A method called `on_KIND` lowers that kind of node."""

    def __init__(
        self, item: Item, outside: Outside, inference: Inference, block: Dim3 | None
    ) -> None:
        self.b = ir.Builder(item.node.span)
        self.outside, self.inference, self.block = outside, inference, block
        self.operators = Operators(self.b, inference)
        self.frames = [Frame(item)]
        self._depth = self._nodes = self._shared_bytes = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def lower(self, node: Node) -> Result:
        with self.at(node):
            method = getattr(self, f"on_{node.kind}", None)
            if method is None:
                what = node.kind.removesuffix("_expression").removesuffix("_item").replace("_", " ")
                name = f"`{node['macro'].text}!`" if "macro" in node.fields else f"this {what}"
                raise node.error(f"{name} is not part of the Rust that kernels can use")
            result: Result = method(node)
            return result

    @contextmanager
    def at(self, node: Node) -> Iterator[None]:
        self._depth, self._nodes = self._depth + 1, self._nodes + 1
        if self._depth > MAX_DEPTH:
            raise node.error(f"with its helpers, this is nested more than {MAX_DEPTH} deep")
        if self._nodes > MAX_NODES:
            raise node.error(f"with its helpers inlined, the kernel has over {MAX_NODES:,} parts")
        outer, self.b.span = self.b.span, node.span
        yield
        self.b.span, self._depth = outer, self._depth - 1

    @contextmanager
    def inside(self, frame: Frame, use: Node) -> Iterator[None]:
        if any(active.item is frame.item for active in self.frames):
            raise use.error(
                f"{frame.item.node['name'].text} uses itself",
                "a GPU kernel cannot recurse: write a loop",
            )
        self.frames.append(frame)
        yield
        self.frames.pop()

    def number(self, node: Node) -> Number:
        result = self.lower(node)
        if not isinstance(result, (Literal, Value)):
            raise node.error(f"expected a number, found {describe(result)}")
        return result

    def typed(self, node: Node, type: ir.Scalar) -> ir.Operand:
        return self.inference.convert(self.b, self.lower(node), type, node)

    def count(self, node: Node) -> int:
        value = self.inference.value(self.number(node)).operand
        if not (isinstance(value, ir.Const) and value.type.is_int and value.value > 0):
            hint = "declare it with `const`, or make it a notebook number"
            raise node.error("this must be a positive integer that is known at compile time", hint)
        return int(value.value)

    def unknown(self, node: Node, what: str, known: Iterable[str]) -> CompileError:
        close = difflib.get_close_matches(node.text, [*known, *self.frame.item.siblings], 1)
        return node.error(
            f"there is no {what} called `{node.text}`",
            f"did you mean `{close[0]}`?" if close else "",
        )

    def find(self, name: str) -> object:
        return self.frame.names.get(name) or self.outside.find(name, self.frame.item.siblings)

    def on_integer_literal(self, node: Node) -> Number:
        match = _NUMBER.fullmatch(node.text.replace("_", ""))
        if match is None or len(match[1]) > 200 or (match[2] and match[2] not in TYPES):
            raise node.error(f"`{node.text[:40]}` is not a number that kernels have")
        digits, base = match[1], 0 if match[1][1:2] in ("x", "b", "o") else 10
        number = literal(float(digits) if node.kind == "float_literal" else int(digits, base), node)
        return (
            Value(self.inference.convert(self.b, number, TYPES[match[2]], node))
            if match[2]
            else number
        )

    on_float_literal = on_integer_literal

    def on_boolean_literal(self, node: Node) -> Value:
        return Value(ir.const(ir.BOOL, node.text == "true"))

    def on_parenthesized_expression(self, node: Node) -> Result:
        return self.lower(node.children[0])

    def on_unit_expression(self, node: Node) -> None:
        return None

    def on_scoped_identifier(self, node: Node) -> Number:
        return builtins.constant(node)

    def on_identifier(self, node: Node) -> Result:
        found = self.find(node.text)
        if isinstance(found, Variable):
            return Value(self.b.read(found.slot), found.open, found.widens)
        if isinstance(found, Slice):
            return found
        if found is None:
            raise self.unknown(node, "variable", self.frame.names)
        if not isinstance(found, Item):
            return self._outside_number(found, node, self.frame.item.siblings)
        if found.is_function or "value" not in found.node.fields:
            raise node.error(f"`{node.text}` is not a value", "to call a function, add parentheses")
        with self.inside(Frame(found), node):
            return self._const_item(found.node)

    def _outside_number(self, value: object, node: Node, siblings: Mapping[str, Item]) -> Number:
        plain = value.item() if isinstance(value, np.generic) else value
        assert isinstance(plain, (int, float))
        number = (
            Value(ir.const(ir.BOOL, plain)) if isinstance(plain, bool) else literal(plain, node)
        )
        item = siblings.get(node.text)
        if item is None or item.is_function:
            return number
        return Value(self.inference.convert(self.b, number, scalar_type(item.node["type"]), node))

    def _const_item(self, node: Node) -> Result:
        if node["type"].kind != "array_type":
            result = Value(self.typed(node["value"], scalar_type(node["type"])))
            if isinstance(result.operand, ir.Const):
                self.outside.constants[node["name"].text] = result.operand.value
            return result
        elements, _ = self.elements(node["value"], node["type"])
        if not all(isinstance(element, ir.Const) for element in elements):
            raise node["value"].error("the elements of a constant array must be plain numbers")
        type, name = elements[0].type, node["name"].text
        data = b"".join(
            e.bits.to_bytes(type.size, "little") for e in elements if isinstance(e, ir.Const)
        )
        buffer = ir.Buffer(name, "const", type, (len(elements),), data=data, span=node.span)
        return Slice(name, buffer, ir.const(ir.I64, len(elements)), writable=False)

    def elements(self, node: Node, declared: Node | None) -> tuple[list[ir.Operand], Node | None]:
        """The values in `[a, b]` or `[a; n]`, and the literal whose type they still share."""
        if node.kind != "array_expression" or not node.children:
            raise node.error("expected an array, such as [0.0; 4] or [1, 2, 3]")
        repeated = "length" in node.fields
        items = [(self.number(n), n) for n in (node.children[:1] if repeated else node.children)]
        if declared is not None:
            type = scalar_type(declared["element"] if declared.kind == "array_type" else declared)
            values = [Value(self.inference.convert(self.b, n, type, place)) for n, place in items]
        else:
            values = self.inference.unify(self.b, items)
        length = self.count(node["length"]) if repeated else len(values)
        self._check_size("local", values[0].type.size * length, node)
        if declared and (
            "length" not in declared.fields or self.count(declared["length"]) != length
        ):
            raise node.error(f"expected {declared.text}, found an array of {length}")
        return [v.operand for v in values] * (length if repeated else 1), values[0].open

    def _check_size(self, space: str, nbytes: int, node: Node) -> None:
        if nbytes > MAX_ARRAY_BYTES[space]:
            raise node.error(
                f"this needs {nbytes} bytes of {space} memory, and the limit is "
                f"{MAX_ARRAY_BYTES[space]}"
            )

    def array(self, name: str, node: Node, declared: Node | None, mutable: bool) -> Slice:
        """The array that `let name = ...` makes, in shared or in local memory."""
        if node.kind == "shared_array":
            if "length" not in node.fields:
                raise node.error(
                    "shared_mem! takes a type and a length", "write shared_mem![f32; 256]"
                )
            type, length = scalar_type(node.children[0]), self.count(node["length"])
            self._shared_bytes += type.size * length
            self._check_size("shared", self._shared_bytes, node)
            buffer = ir.Buffer(name, "shared", type, (length,), span=node.span)
            return Slice(name, buffer, ir.const(ir.I64, length), writable=True)
        elements, open = self.elements(node, declared)
        buffer = ir.Buffer(name, "local", elements[0].type, (len(elements),), span=node.span)
        array = Slice(name, buffer, ir.const(ir.I64, len(elements)), mutable, open)
        if "length" not in node.fields:
            for index, element in enumerate(elements):
                self.b.store(_access(array, ir.const(ir.I64, index)), element)
            return array
        at, zero, one = ir.Temp(ir.I64), ir.const(ir.I64, 0), ir.const(ir.I64, 1)
        fill = ir.Store(_access(array, at), elements[0], node.span)
        self.b.emit(
            ir.For(ir.Label(), at, zero, array.length, one, (fill,), node.span, direction=1)
        )
        return array

    def on_shared_array(self, node: Node) -> None:
        raise node.error("an array needs a name", "write `let name = ...;` first")

    on_array_expression = on_shared_array

    def place(
        self, array_node: Node, index_node: Node, *, writing: bool
    ) -> tuple[Slice, ir.Access]:
        array = self.lower(array_node)
        if not isinstance(array, Slice):
            raise array_node.error(
                f"`{array_node.text}` cannot be indexed: it is {describe(array)}"
            )
        if writing and not array.writable:
            fix = f"`&mut [{array.buffer.dtype}]`" if array.buffer.space == "global" else "`mut`"
            raise array_node.error(
                f"`{array.name}` is read-only", f"to write to it, declare it with {fix}"
            )
        number = self.number(index_node)
        if isinstance(number, Literal):
            index = self.inference.convert(self.b, number, ir.I64, index_node)
        elif number.type.is_int:
            index = self.b.cast(number.operand, ir.I64)
        else:
            raise index_node.error(
                f"an index is an integer, not {number.type}", "convert it with `as u32`"
            )
        return array, _access(array, index, " ".join(index_node.text.split()))

    def on_index_expression(self, node: Node) -> Value:
        array, access = self.place(*node.children, writing=False)
        return Value(self.b.load(access), array.open)

    def on_reference_expression(self, node: Node) -> Slice:
        array = self.lower(node["value"])
        if not isinstance(array, Slice):
            raise node.error("only a whole array can be borrowed", "pass a number by value")
        return replace(
            array, writable=array.writable and node.child("mutable_specifier") is not None
        )

    def on_type_cast_expression(self, node: Node) -> Value:
        type, number = scalar_type(node["type"]), self.number(node["value"])
        if type is ir.BOOL and describe(number) != "bool":
            raise node.error("nothing can be cast to bool", "compare it instead: `x != 0`")
        if isinstance(number, Literal):
            return Value(ir.const(type, number.value))
        return Value(self.b.cast(number.operand, type))

    def on_unary_expression(self, node: Node) -> Number:
        operand = node.children[0]
        suffix = (
            re.search(r"i(8|16|32|64|size)$", operand.text)
            if operand.kind == "integer_literal"
            else None
        )
        if suffix and node.tokens[0] == "-":  # -128i8 fits, though 128i8 does not
            digits = self.number(replace(operand, data=operand.data[: suffix.start()]))
            negated = self.operators.unary("-", digits, node)
            return Value(self.inference.convert(self.b, negated, TYPES[suffix[0]], node))
        return self.operators.unary(node.tokens[0], self.number(operand), node)

    def term(self, node: Node) -> Number | Product:
        """A number, or a product that the caller may still fuse with a sum."""
        node = node.bare()
        if node.kind != "binary_expression" or node["operator"].text in ("&&", "||"):
            return self.number(node)
        with self.at(node):
            left = self.term(node["left"])
            return self.operators.binary(
                node["operator"].text, left, self.term(node["right"]), node
            )

    def on_binary_expression(self, node: Node) -> Number:
        symbol = node["operator"].text
        if symbol not in ("&&", "||"):
            return self.operators.finish(self.term(node))
        slot, left = ir.Slot(ir.BOOL), self.typed(node["left"], ir.BOOL)
        self.b.write(slot, left)
        with self.b.when(left if symbol == "&&" else self.b.op("not", left)):
            self.b.write(slot, self.typed(node["right"], ir.BOOL))
        return Value(self.b.read(slot))

    def on_assignment_expression(self, node: Node) -> None:
        target, right = node["left"].bare(), self.term(node["right"])
        array = access = None
        if target.kind == "index_expression":
            array, access = self.place(*target.children, writing=True)
            with self.at(target):
                current = Value(
                    self.b.load(access) if "operator" in node.fields else ir.const(access.type, 0),
                    array.open,
                )
        else:
            variable = self._assignable(target)
            old = (
                self.b.read(variable.slot)
                if "operator" in node.fields
                else ir.const(variable.slot.type, 0)
            )
            current = Value(old, variable.open)
        if "operator" in node.fields:
            right = self.operators.binary(node["operator"].text[:-1], current, right, node)
        value = self.operators.finish(right)
        if current.open:
            value = self.inference.unify(self.b, [(current, target), (value, node["right"])])[1]
            operand = self.b.cast(value.operand, current.type)
        else:
            operand = self.inference.convert(self.b, value, current.type, node["right"])
        with self.at(target):
            self.b.store(access, operand) if access else self.b.write(variable.slot, operand)

    on_compound_assignment_expr = on_assignment_expression

    def _assignable(self, target: Node) -> Variable:
        variable = self.frame.names.get(target.text)
        if not isinstance(variable, Variable):
            self.lower(target)  # which has the better words for an unknown name
            raise target.error("only a variable or an element can be assigned to")
        if not variable.mutable:
            raise target.error(
                f"`{target.text}` is not mutable", f"declare it as `mut {target.text}`"
            )
        return variable


def _access(array: Slice, index: ir.Operand, text: str = "") -> ir.Access:
    type, axis = array.buffer.dtype, ir.Axis(index, array.length, ir.const(ir.I64, 1), text=text)
    return ir.Access(array.buffer, type, type.size, ir.const(ir.I64, 0), (axis,), array.name)

"""Runs the instructions of Python 3.10 to 3.13 that do not jump, with expressions for values."""

from __future__ import annotations

import ast
import re
from dis import Instruction
from types import CodeType
from typing import Any

_OPERATORS = {
    "ADD": "+", "SUBTRACT": "-", "MULTIPLY": "*", "TRUE_DIVIDE": "/", "FLOOR_DIVIDE": "//",
    "MODULO": "%", "POWER": "**", "AND": "&", "OR": "|", "XOR": "^", "LSHIFT": "<<", "RSHIFT": ">>",
}  # fmt: skip
# Each takes a value from the stack for each field, and gives this expression.
_EXPRESSIONS = {
    **{
        f"{way}_{name}": f"({{}} {sign} {{}})"
        for name, sign in _OPERATORS.items()
        for way in ("BINARY", "INPLACE")
    },
    "BINARY_SUBSCR": "{}[{}]",
    "BINARY_SLICE": "{}[{}:{}]",
    "UNARY_NEGATIVE": "(-{})",
    "UNARY_POSITIVE": "(+{})",
    "UNARY_INVERT": "(~{})",
    "UNARY_NOT": "(not {})",
    "TO_BOOL": "(not (not {}))",
    "LOAD_ASSERTION_ERROR": "AssertionError",
    "FORMAT_SIMPLE": '("%s" % ({},))',
}
_STATEMENTS = {"STORE_SUBSCR": "{1}[{2}] = {0}", "STORE_SLICE": "{1}[{2}:{3}] = {0}"}
# The NULL that goes with a call is never pushed here.
_IDLE = ("RESUME", "PRECALL", "PUSH_NULL", "COPY_FREE_VARS", "GET_ITER")
_LOADS = ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_GLOBAL", "LOAD_DEREF")
_ROTATIONS = {"ROT_TWO": 2, "ROT_THREE": 3, "ROT_FOUR": 4}
_FEATURES = {
    "MAKE_FUNCTION": "a nested function",
    "MAKE_CELL": "a nested function",
    "LOAD_CLOSURE": "a nested function",
    "BUILD_LIST": "a list",
    "IMPORT_NAME": "an import",
}
_CALL = re.compile(r"[\w\])]\(")


class Unreadable(Exception):
    """Its argument names what the function has that cannot be recovered."""


class Fixed(str):
    """An expression whose value no statement can change."""


def _literal(value: object) -> str:
    if isinstance(value, CodeType):
        raise Unreadable("a nested function")
    if isinstance(value, (tuple, frozenset)):
        return f"({''.join(f'{_literal(item)}, ' for item in value)})"
    if isinstance(value, complex):
        return f"complex({_literal(value.real)}, {_literal(value.imag)})"
    constant: Any = value
    return f"({ast.unparse(ast.Constant(constant))})"


class Stack:
    """`values` are yet to be evaluated, so they go into variables before a statement is added."""

    def __init__(self, code: CodeType, values: tuple[str, ...], statements: list[Any]) -> None:
        self.code, self.values, self.statements = code, list(values), statements
        self._keywords: tuple[str, ...] = ()

    def take(self, count: int) -> list[str]:
        start = len(self.values) - count
        taken = self.values[start:]
        del self.values[start:]
        return taken

    def variable(self, *numbers: int) -> Fixed:
        """One that is named for its place in the code, so that copies of a piece are equal."""
        name = "".join(f"_{number}" for number in numbers)
        while name in (*self.code.co_varnames, *self.code.co_names, *self.code.co_freevars):
            name += "_"
        return Fixed(name)

    def settle(self, offset: int, names_too: bool = True) -> None:
        for depth, value in enumerate(self.values):
            if not isinstance(value, Fixed) and (names_too or not value.isidentifier()):
                self.values[depth] = self.variable(offset, depth)
                self.statements.append(f"{self.values[depth]} = {value}")

    def add(self, statement: str, offset: int) -> None:
        self.settle(offset)
        self.statements.append(statement)

    def run(self, i: Instruction) -> None:
        name, given = i.opname, i.argval
        if name in _EXPRESSIONS:
            self._give(_EXPRESSIONS[name])
        elif name in _STATEMENTS:
            form = _STATEMENTS[name]
            self.add(form.format(*self.take(form.count("{"))), i.offset)
        elif name in _LOADS:
            self.values.append(given)
        elif halves := re.fullmatch(r"(LOAD_FAST|STORE_FAST)_(LOAD_FAST|STORE_FAST)", name):
            for half, variable in zip(halves.groups(), given, strict=True):
                self.run(i._replace(opname=half, argval=variable))
        elif name in ("COPY", "SWAP", "DUP_TOP", "DUP_TOP_TWO", *_ROTATIONS):
            self._shuffle(i)
        elif name.startswith("CALL") or name == "KW_NAMES":
            self._call(i)
        elif name not in _IDLE:
            self._other(i)

    def _give(self, form: str) -> None:
        operands = self.take(form.count("{}"))
        self.values.append(form.format(*operands))

    def _shuffle(self, i: Instruction) -> None:
        """A call must be made once, and in its turn."""
        if any(map(_CALL.search, self.values)):
            self.settle(i.offset, names_too=False)
        values, depth = self.values, i.arg or 1
        if i.opname == "SWAP":
            values[-1], values[-depth] = values[-depth], values[-1]
        elif i.opname in _ROTATIONS:
            values.insert(len(values) - _ROTATIONS[i.opname], values.pop())
        else:
            values += values[-2:] if i.opname == "DUP_TOP_TWO" else [values[-depth]]

    def _call(self, i: Instruction) -> None:
        count = i.arg or 0
        if i.opname == "KW_NAMES":
            self._keywords = self.code.co_consts[count]
        elif i.argrepr == "INTRINSIC_UNARY_POSITIVE":
            self._give(_EXPRESSIONS["UNARY_POSITIVE"])
        elif i.opname in ("CALL", "CALL_KW", "CALL_METHOD", "CALL_FUNCTION", "CALL_FUNCTION_KW"):
            names = ast.literal_eval(self.values.pop()) if "KW" in i.opname else self._keywords
            # From 3.11, an assertion's message is passed in the place of `self`.
            count += not count and self.values[-2:-1] == ["AssertionError"]
            callee, *args = self.take(count + 1)
            labels = [""] * (count - len(names)) + [f"{name}=" for name in names]
            self.values.append(f"{callee}({', '.join(map(str.__add__, labels, args))})")
            self._keywords = ()
        else:
            raise Unreadable("`*` or `**` in a call")

    def _other(self, i: Instruction) -> None:
        given = i.argval
        match i.opname:
            case "LOAD_CONST" | "RETURN_CONST":
                self.values.append(Fixed(_literal(given)))
            case "LOAD_ATTR" | "LOAD_METHOD":
                self._give(f"{{}}.{given}")
            case "BINARY_OP":
                self._give(f"({{}} {i.argrepr.removesuffix('=')} {{}})")
            case "COMPARE_OP":
                self._give(f"({{}} {given} {{}})")
            case "IS_OP":
                self._give("({} is not {})" if given else "({} is {})")
            case "CONTAINS_OP":
                self._give("({} not in {})" if given else "({} in {})")
            case "BUILD_SLICE":
                self.values.append(_Slice(":".join(self.take(given))))
            case "BUILD_TUPLE":
                items = self.take(given)
                text = "".join(f"{item}, " for item in items)
                self.values.append(text if _Slice in map(type, items) else f"({text})")
            case "BUILD_STRING":
                self._give(f"({' + '.join(['{}'] * given)})")
            case "FORMAT_VALUE" if not given[1]:
                self._give(_EXPRESSIONS["FORMAT_SIMPLE"])
            case "FORMAT_VALUE" | "FORMAT_WITH_SPEC":
                raise Unreadable("a format in an f-string")
            case "STORE_FAST":
                self.add(f"{given} = {self.values.pop()}", i.offset)
            case "STORE_ATTR":
                value, owner = self.take(2)
                self.add(f"{owner}.{given} = {value}", i.offset)
            case "UNPACK_SEQUENCE":
                items = [self.variable(i.offset, given, number) for number in range(given)]
                self.add(f"{', '.join(items)}, = {self.values.pop()}", i.offset)
                self.values += items[::-1]
            case "POP_TOP":
                if _CALL.search(value := self.values.pop()):
                    self.add(value, i.offset)
            case name:
                raise Unreadable(_FEATURES.get(name, f"the instruction {name}"))


class _Slice(str):
    """It can stand only in brackets, so a tuple of them has no parentheses."""

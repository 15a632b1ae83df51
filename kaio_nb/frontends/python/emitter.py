"""Emits IR for one attempt at a kernel, folding what is known at compile time."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from kaio_nb import ir
from kaio_nb.frontends.python import limits
from kaio_nb.frontends.python.values import ONE, ZERO
from kaio_nb.ir.folding import COMPARISONS, fold
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import Span


@dataclass
class Settings:
    """What all attempts at one kernel share.

    `buffers` are the arrays that it declares, by the place and the calls that declare them.
    `grid_counter` is the array with which it may synchronise its grid.
    """

    wide_floats: bool = False
    warp_size: int = 32
    checked: bool = True
    typed_ranges: bool = False
    buffers: dict[Hashable, ir.Buffer] = field(default_factory=dict)
    grid_counter: ir.Buffer | None = None


class Emitter(ir.Builder):
    """`numba` says whose rules hold here, and `calls` are the helper calls that led here.

    `floats_yielded` says that some plain float has taken another type than an f32 would have.
    `rounded` maps the integer that `math.floor` and its like gave to the same number as a float.
    """

    def __init__(self, settings: Settings, span: Span) -> None:
        super().__init__(span)
        self.settings = settings
        self.numba = False
        self.floats_yielded = False
        self.rounded: dict[ir.Operand, ir.Operand] = {}
        self.calls: tuple[ast.AST, ...] = ()
        self.declared: dict[ir.Buffer, None] = {}
        self.argument_texts: Callable[[int], Sequence[str]] = lambda position: ()
        self.work = 0

    @property
    def float(self) -> ir.Scalar:
        """The type of plain floats."""
        return ir.F64 if self.numba or self.settings.wide_floats else ir.F32

    @property
    def statements(self) -> list[ir.Statement]:
        """The body that is being written."""
        return self._open

    def error(self, message: str, hint: str = "") -> CompileError:
        return CompileError(message, self.span, hint)

    def spend(self) -> None:
        """Count one statement, of the source or of the IR, against the limit."""
        self.work += 1
        if self.work > limits.STATEMENTS:
            raise limits.too_large(self.span)

    def emit(self, statement: ir.Statement) -> None:
        self.spend()
        super().emit(statement)

    def splice(self, statements: Sequence[ir.Statement]) -> None:
        if not self.exited:
            self._open.extend(statements)

    def check(self, kind: ir.FaultKind, holds: ir.Operand, text: ir.Text, hint: str = "") -> None:
        if self.settings.checked and holds != ir.TRUE:
            self.emit(ir.Check(kind, holds, text, self.span, hint))

    def fold(self, name: str, *args: ir.Operand) -> ir.Operand:
        """An operation, or its result where that is an integer or a truth known now.

        Float arithmetic stays, since `precision` has yet to choose its type.
        """
        known = [arg for arg in args if isinstance(arg, ir.Const)]
        type = args[0].type
        if name == "select" and isinstance(args[0], ir.Const):
            return args[1] if args[0].value else args[2]
        if len(known) == len(args):
            if name in COMPARISONS or not type.is_float:
                if result := fold(name, known, type):
                    return result
                if name in ("floordiv", "mod"):  # by zero, which the caller's check reports
                    return ir.const(type, 0)
            elif name == "neg":
                x = known[0]
                return replace(ir.const(type, -x.value), unrounded=x.unrounded and -x.unrounded)
        elif known and type is ir.BOOL and name in ("and", "or"):
            other = args[1] if args[0] is known[0] else args[0]
            return other if known[0].value == (name == "and") else known[0]
        return self.op(name, *args)

    def select(self, condition: ir.Operand, a: ir.Operand, b: ir.Operand) -> ir.Operand:
        return a if a == b else self.fold("select", condition, a, b)

    def plus(self, a: ir.Operand, b: ir.Operand) -> ir.Operand:
        """Address arithmetic in i64, like `minus` and `times`."""
        return b if a == ZERO else a if b == ZERO else self.fold("add", a, b)

    def minus(self, a: ir.Operand, b: ir.Operand) -> ir.Operand:
        return a if b == ZERO else self.fold("sub", a, b)

    def times(self, a: ir.Operand, b: ir.Operand) -> ir.Operand:
        if ZERO in (a, b):
            return ZERO
        return b if a == ONE else a if b == ONE else self.fold("mul", a, b)


def christen(operand: ir.Operand, name: str) -> None:
    """Give the user's name to a temporary that has none. Nothing has seen it but this kernel."""
    if isinstance(operand, ir.Temp) and not operand.name:
        object.__setattr__(operand, "name", name)

"""The optimised IR as a listing."""

from __future__ import annotations

from kaio_nb import ir
from kaio_nb.codegen.listing import Line, Listing
from kaio_nb.ir.printer import show_lines
from kaio_nb.passes.target import Target

# Every operation stays whole, so that `exp` is one line and not a polynomial.
TARGET = Target(
    "ir",
    frozenset((op.name, type) for op in ir.OPERATIONS.values() for type in op.types or {ir.BOOL}),
    unroll_budget=0,
)


def write(function: ir.Function, arch: str | None = None) -> Listing:
    return Listing("text", tuple(Line(text, span) for text, span in show_lines(function)))

"""Lets a kernel go on after reported faults that a GPU would not notice."""

from __future__ import annotations

from dataclasses import replace

from kaio_nb import ir
from kaio_nb.passes.rewriting import rewritten

# How far past an array a GPU still has memory, in bytes.
_SLACK = {"global": 1 << 20, "shared": 1 << 10, "local": 1 << 10, "const": 1 << 10}


def tolerant(function: ir.Function, strict: frozenset[str]) -> ir.Function:
    """Just outside an array that is not `strict`, a load gives 0 and a store does nothing."""

    def change(s: ir.Statement) -> ir.Body | None:
        if isinstance(s, ir.Check):
            is_vectors = any(
                "] is out of bounds" in part for part in s.text if isinstance(part, str)
            )
            return () if is_vectors or s.kind == "division-by-zero" else None
        if not isinstance(s, (ir.Load, ir.Store, ir.Atomic)) or len(s.access.axes) != 1:
            return None
        (axis,), buffer = s.access.axes, s.access.buffer
        s = replace(s, access=replace(s.access, axes=(replace(axis, checked=True),), part=None))
        if buffer.name in strict:
            return (s,)
        out, slack = ir.Builder(s.span), _SLACK[buffer.space] // s.access.unit
        below = out.op("and", out.op("lt", axis.index, 0), out.op("ge", axis.index, -slack))
        past = out.op("sub", axis.index, axis.extent)
        above = out.op("and", out.op("ge", axis.index, axis.extent), out.op("lt", past, slack))
        result, dest = ir.Slot(s.access.type), ir.defined(s)
        out.write(result, ir.const(result.type, 0))
        with out.when(out.op("not", out.op("or", below, above))):
            if isinstance(s, ir.Store):
                out.emit(s)
            else:
                out.emit(replace(s, dest=(value := ir.Temp(result.type))))
                out.write(result, value)
        if dest:
            out.emit(ir.Read(dest, result, s.span))
        return out.body()

    return replace(function, body=rewritten(function.body, change))

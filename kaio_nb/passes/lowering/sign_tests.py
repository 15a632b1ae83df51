"""Splits `(a | b) < 0`, which C compilers make of `a < 0 || b < 0`, into its two tests again.

Each of those can be decided for a whole warp from its end lanes, and the `or` of the bits cannot.
"""

from __future__ import annotations

from dataclasses import replace

from kaio_nb import ir
from kaio_nb.passes.rewriting import rewritten

_JOINS = {("lt", 0): "or", ("le", -1): "or", ("ge", 0): "and", ("gt", -1): "and"}


def split_sign_tests(function: ir.Function) -> ir.Function:
    unions: dict[ir.Operand, ir.Op] = {
        s.dest: s
        for s in ir.walk(function.body)
        if isinstance(s, ir.Op) and s.name == "or" and s.dest.type.is_signed
    }

    def split(s: ir.Statement) -> ir.Body | None:
        if not isinstance(s, ir.Op) or len(s.args) != 2 or s.args[0] not in unions:
            return None
        limit = s.args[1]
        join = _JOINS.get((s.name, int(limit.value))) if isinstance(limit, ir.Const) else None
        if join is None:
            return None
        b = ir.Builder(s.span)
        tests = tuple(b.op(s.name, part, limit) for part in unions[s.args[0]].args)
        return *b.body(), ir.Op(s.dest, join, tests, s.span)

    return replace(function, body=rewritten(function.body, split)) if unions else function

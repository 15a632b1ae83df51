"""`cuda.cg.this_grid().sync()`: a barrier for the whole grid, made of atomics."""

from __future__ import annotations

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.protocol import ArrayType, Parameter, array_param
from kaio_nb.frontends.python.builtins.table import function
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import built_in
from kaio_nb.frontends.python.values import NONE, ZERO, Builtin, Value
from kaio_nb.support.source import Span

_NAME = "grid_barrier"
_GROUP = "cuda.cg.GridGroup"


def counter(group: int, span: Span) -> tuple[Parameter, ir.ArrayParam]:
    """The count of the blocks' arrivals, as the runtime and as the IR know it."""
    zero = np.zeros(1, np.uint64)
    declared = Parameter(
        _NAME, span, "array", ir.U64, flat=True, default=zero, is_scratch=True, is_grid_barrier=True
    )
    return declared, array_param(_NAME, ArrayType(ir.U64, 1, 0, group), span)


@function("cuda.cg.this_grid")
def _this_grid(cx: Emitter) -> Value:
    return Builtin(_GROUP)


@function(f"{_GROUP}.sync")
def _sync(cx: Emitter) -> Value:
    """The count never goes back, so a block waits for the next multiple of the grid's size."""
    if cx.settings.grid_counter is None:
        raise cx.error("only a kernel can synchronise its grid")
    count = ir.Access(cx.settings.grid_counter, ir.U64, 8, ZERO, ())
    cx.emit(ir.Barrier("block", cx.span))
    with built_in(cx, "sync"), cx.when(cx.op("eq", cx.thread_number(), 0)):
        x, y, z = (cx.cast(cx.op(f"grid_dim.{axis}"), ir.U64) for axis in "xyz")
        blocks = cx.op("mul", cx.op("mul", x, y), z)
        cx.emit(ir.Fence("device", cx.span))
        before = cx.atomic("atomic_add", count, ir.const(ir.U64, 1))
        goal = cx.op("mul", cx.op("add", cx.op("quot", before, blocks), 1), blocks)
        waiting = ir.Label("wait")
        with cx.nested() as body, cx.when(cx.op("ge", cx.load(count, True, "device"), goal)):
            cx.emit(ir.Break(waiting, cx.span))
        cx.emit(ir.Loop(waiting, tuple(body), cx.span))
        cx.emit(ir.Fence("device", cx.span))
    cx.emit(ir.Barrier("block", cx.span))
    return NONE

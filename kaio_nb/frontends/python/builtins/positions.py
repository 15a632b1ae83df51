"""Where a thread is in the launch."""

from __future__ import annotations

from functools import partial

from kaio_nb import ir
from kaio_nb.frontends.python.builtins.table import VALUES
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.values import Literal, Number


def position(name: str, cx: Emitter) -> Number:
    return Number(cx.cast(cx.op(name), ir.I64), plain=True)


def global_index(axis: str, cx: Emitter) -> Number:
    block, size = (position(f"{name}.{axis}", cx).operand for name in ("block_idx", "block_dim"))
    first = cx.op("mul", block, size)
    return Number(cx.op("add", first, position(f"thread_idx.{axis}", cx).operand), plain=True)


_NUMBA_NAMES = {
    "thread_idx": "threadIdx",
    "block_idx": "blockIdx",
    "block_dim": "blockDim",
    "grid_dim": "gridDim",
}
for _axis in "xyz":
    VALUES[f"global_idx.{_axis}"] = partial(global_index, _axis)
    for _ours, _numba in _NUMBA_NAMES.items():
        _name = f"{_ours}.{_axis}"
        VALUES[_name] = VALUES[f"cuda.{_numba}.{_axis}"] = partial(position, _name)
VALUES["lane_id"] = VALUES["cuda.laneid"] = partial(position, "lane_id")
VALUES["warp_size"] = VALUES["cuda.warpsize"] = lambda cx: Literal(cx.settings.warp_size)

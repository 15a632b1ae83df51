"""PTX's special registers."""

from __future__ import annotations

import re

from kaio_nb import ir
from kaio_nb.frontends.ptx.context import Context, Unreadable
from kaio_nb.frontends.ptx.syntax import function_address
from kaio_nb.support.errors import CompileError

WARP_SIZE = 32

_OPERATIONS = {
    f"%{register}.{axis}": f"{name}.{axis}"
    for register, name in (
        ("tid", "thread_idx"),
        ("ntid", "block_dim"),
        ("ctaid", "block_idx"),
        ("nctaid", "grid_dim"),
    )
    for axis in "xyz"
} | {"%laneid": "lane_id", "%dynamic_smem_size": "shared_bytes"}

# Each is this number, shifted left by the lane's, and then perhaps inverted.
_LANE_MASKS = {
    "eq": (1, False),
    "ge": (-1, False),
    "gt": (-2, False),
    "lt": (-1, True),
    "le": (-2, True),
}
_HARDWARE = re.compile(
    r"%(clock|globaltimer|n?smid|nwarpid|gridid|pm\d|envreg|n?cluster|is_explicit_cluster"
    r"|total_smem_size|aggr_smem_size|reserved_smem|current_graph_exec).*"
)


def special_register(b: ir.Builder, name: str, context: Context) -> ir.Operand:
    """Its value as an i32."""
    if name in _OPERATIONS:
        return b.op(_OPERATIONS[name])
    if name == "WARP_SZ":
        return ir.const(ir.I32, WARP_SIZE)
    if name == "%warpid":
        return b.op("shr", b.thread_number(), 5)
    if name.startswith("%lanemask_") and name[10:] in _LANE_MASKS:
        bits, inverted = _LANE_MASKS[name[10:]]
        mask = b.op("shl", bits, b.op("lane_id"))
        return b.op("not", mask) if inverted else mask
    if name in ("%smid", "%nsmid") and context.multiprocessors:
        count = ir.const(ir.I32, context.multiprocessors)
        return count if name == "%nsmid" else b.op("rem", b.op("block_idx.x"), count)
    if _HARDWARE.fullmatch(name):
        if context.marks is not None:  # the optimised kernel was read, so it has no use for this
            return ir.const(ir.I32, 0)
        raise Unreadable(f"the special register `{name}`", b.span)
    if name in context.program.routines:
        return ir.const(ir.I32, function_address(name))
    hint = f"declare a register before its use, as in `.reg .b32 {name.partition('.')[0]};`"
    raise CompileError(f"`{name}` is not declared", b.span, hint)

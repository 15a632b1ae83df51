"""Writes a kernel as LLVM IR for a CPU, with the threads of a block in the lanes of vectors.

From the outside in: `module` runs blocks, `blocks` loops over a block's groups of lanes between
barriers, `control` masks the lanes, and `statements` hands the rest to `arithmetic` and `memory`.
"""

from kaio_nb import ir
from kaio_nb.codegen.llvm.listings import write, write_asm
from kaio_nb.passes.target import Target

TARGET = Target(
    "llvm",
    native=frozenset(
        {("copysign", type) for type in (ir.F32, ir.F64)}
        | {("mulhi", type) for type in (ir.I32, ir.U32, ir.I64, ir.U64)}
    ),
    unroll_budget=256,
    runs_past_faults=True,
    drops_tails=True,
)

__all__ = ["TARGET", "write", "write_asm"]

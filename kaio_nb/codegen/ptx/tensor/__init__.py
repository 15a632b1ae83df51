"""Turns intrinsics into PTX instructions, before the kernel is proved and narrowed.

`turing` has only inline PTX, `ampere` adds mma.sync, ldmatrix and cp.async, and `hopper` adds
wgmma and bulk tensor copies. Each falls back on the one before it, and at last on plain statements.
"""

from __future__ import annotations

from dataclasses import dataclass

from kaio_nb import ir


@dataclass(frozen=True)
class Lower:
    """The pass for one of sm_75, sm_80 and sm_90a."""

    sm: int

    def __call__(self, function: ir.Function) -> ir.Function:
        from kaio_nb.codegen.ptx.tensor.ampere import Ampere
        from kaio_nb.codegen.ptx.tensor.hopper import Hopper
        from kaio_nb.codegen.ptx.tensor.turing import Turing

        return {75: Turing, 80: Ampere, 90: Hopper}[self.sm](function).run()

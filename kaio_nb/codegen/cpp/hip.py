"""HIP C++, for hipcc or hiprtc, and for waves of either width."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar

from kaio_nb import ir
from kaio_nb.codegen.cpp import writer
from kaio_nb.codegen.cpp.dialect import Dialect
from kaio_nb.codegen.cpp.expressions import Expression, call, converted
from kaio_nb.codegen.listing import Listing
from kaio_nb.errors import CompileError
from kaio_nb.passes.target import Target


class Hip(Dialect):
    """hiprtc has no bfloat16 built in, and may have no headers to include."""

    name = "hip"
    helper_files = ("numbers.h", "threads.h", "hip.h")
    types: ClassVar[Mapping[ir.Scalar, str]] = {**Dialect.types, ir.BF16: "kaio_bf16"}
    bits: ClassVar[Mapping[ir.Scalar, tuple[str, str]]] = {
        **Dialect.bits,
        ir.BF16: ("kaio_bf16_as_ushort", "kaio_ushort_as_bf16"),
    }
    halves: ClassVar[Mapping[ir.Scalar, tuple[str, str]]] = {
        **Dialect.halves,
        ir.BF16: ("kaio_bf16_to_float", "kaio_float_to_bf16"),
    }

    def preamble(self, function: ir.Function, code: str) -> Iterator[str]:
        if re.search(r"__shfl|__ballot|kaio_lane_id", code):
            yield f"// Its waves must have {function.warp_size} lanes."
        yield "#ifndef __HIPCC_RTC__"
        yield "#include <hip/hip_runtime.h>"
        yield from ["#include <hip/hip_fp16.h>"] * ("half" in code)
        if "assert(" in code:
            yield "#include <cassert>"
            yield "#elif !defined(assert)"
            yield "#define assert(holds) ((holds) ? void() : __builtin_trap())"
        yield "#endif"
        yield "#pragma clang fp contract(off)"

    def needs_lockstep(self, misses: bool, diverges: bool) -> bool:
        """A barrier counts waves, and the lanes of one cannot wait in two places."""
        return diverges

    def together(
        self, s: ir.Together | ir.Barrier, args: Sequence[Expression], lanes: Expression | None
    ) -> Expression:
        """The compiler may join lanes that the IR keeps apart, so the masks count here too."""
        if isinstance(s, ir.Barrier):
            return call("kaio_sync_warp", lanes or "")
        if s.name != "ballot":
            if lanes:
                return call("kaio_shuffle", lanes, *args)
            return call(f"__{s.name.removesuffix('_idx')}", *args)
        votes = call("kaio_ballot", lanes, *args) if lanes else call("__ballot", *args)
        return votes if s.dest.type is ir.U64 else converted("unsigned", votes)

    def atomic(
        self,
        s: ir.Atomic,
        address: Expression,
        args: Sequence[Expression],
        bitcast: Callable[[Expression, ir.Scalar, ir.Scalar], Expression],
    ) -> tuple[Expression, ir.Scalar]:
        if s.access.type is ir.F16:
            return call("kaio_atomic_add", address, *args), ir.F16
        return super().atomic(s, address, args, bitcast)


DIALECT = Hip()
TARGET = DIALECT.target(64)


def target_for(arch: str | None) -> Target:
    """Instinct and older GPUs (gfx9 and before) have waves of 64, and RDNA ones of 32."""
    if arch is None:
        return TARGET
    found = re.fullmatch(r"gfx(\d{1,2})[0-9a-f]{2}(:[a-z]+[+-])*", arch)
    if not found:
        raise CompileError(f"{arch!r} is no AMD GPU", hint="use one like gfx90a, gfx942 or gfx1100")
    return TARGET if int(found[1]) < 10 else DIALECT.target(32)


def write(function: ir.Function, arch: str | None = None) -> Listing:
    return writer.write(function, DIALECT).listing

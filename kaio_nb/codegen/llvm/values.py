"""What a group of lanes holds for one IR value, in the cheapest form that is known to be right.

Each form says whether it `is_uniform`, the constant in every lane if that is `known`, and its
`guess` at the step from one lane to the next.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass

from kaio_nb import ir


@dataclass(slots=True)
class Same:
    """One scalar for all lanes. Integers of 32 and 64 bits are an `Affine` instead."""

    type: ir.Scalar
    ref: str
    known: ir.Number | None = None
    is_uniform, guess = True, 0


@dataclass(slots=True)
class Affine:
    """Lane n holds `base + const + n * step`, wrapped. An empty `base` is zero.

    `const` stays apart so that it can become the displacement of an address. `base` is a multiple
    of `multiple`, which is a power of two.
    """

    type: ir.Scalar
    base: str
    const: int = 0
    step: int = 0
    multiple: int = 1

    @property
    def is_uniform(self) -> bool:
        return not self.step

    @property
    def known(self) -> int | None:
        if self.base or self.step:
            return None
        return self.const if self.type.is_signed else self.const & self.type.max

    @property
    def guess(self) -> int:
        return self.step


@dataclass(slots=True)
class Vector:
    """A value for each lane. Its `guess` has to be tested at run time.

    A bool is an i32 of all ones or zeros: LLVM packs and unpacks an i1 between basic blocks.
    """

    type: ir.Scalar
    ref: str
    guess: int | None = None
    usual: tuple[str, Affine] | None = None  # equal to it while the scalar holds
    is_uniform, known = False, None


@dataclass(slots=True)
class Test:
    """A bool for each lane, whose vector is computed only where it is needed.

    `all` and `none` are scalars, worked out from the first and last lanes. Each may be false when
    it could have been true.
    """

    vector: Callable[[], str]
    all: str
    none: str
    depth: int = 0
    type: ir.Scalar = ir.BOOL
    is_uniform, known, guess = False, None, None


Value = Same | Affine | Vector | Test

# f16 and bf16 are held as bits, since LLVM converts them by calling a library that we do not have.
LLVM_TYPES = {t: f"i{t.bits}" for t in ir.SCALARS.values()} | {
    ir.BOOL: "i1",
    ir.F32: "float",
    ir.F64: "double",
}
AFFINE_TYPES = frozenset({ir.I32, ir.U32, ir.I64, ir.U64})


def wrap(type: ir.Scalar, number: int) -> int:
    """The signed number with the same low bits, which is how LLVM writes any integer."""
    half = 1 << type.bits - 1
    return (number + half) % (2 * half) - half


def uniform(type: ir.Scalar, ref: str) -> Value:
    return Affine(type, ref) if type in AFFINE_TYPES else Same(type, ref)


def constant(value: ir.Const) -> Value:
    type = value.type
    if type in AFFINE_TYPES:
        return Affine(type, "", wrap(type, value.bits))
    if type is ir.BOOL:
        ref = "true" if value.bits else "false"
    elif type.is_narrow:
        ref = str(wrap(type, value.bits))
    elif value.value != value.value:
        ref = f"bitcast (i{type.bits} {wrap(type, value.bits)} to {LLVM_TYPES[type]})"
    else:
        ref = f"0x{struct.pack('>d', value.value).hex()}"
    return Same(type, ref, value.value)


def number(type: ir.Scalar, value: ir.Number) -> Value:
    return constant(ir.const(type, value))

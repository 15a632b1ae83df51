"""What statements name: constants, temporaries, variables and memory."""

from __future__ import annotations

import math
import struct
from dataclasses import field
from functools import lru_cache
from typing import Literal

from kaio_nb.ir.types import BF16, BOOL, F16, F32, F64, Scalar
from kaio_nb.support.source import NOWHERE, Lines, Span
from kaio_nb.support.unguarded import dataclass

Number = bool | int | float


@dataclass(frozen=True, slots=True)
class Const:
    """A constant, made by `const`. Two are equal when their bits are, so -0.0 is not 0.0.

    `unrounded` is the number from which a float was made.
    """

    type: Scalar
    bits: int
    value: Number = field(compare=False)
    unrounded: Number | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True, eq=False)
class Temp:
    """A value that is assigned once, and seen by the rest of its body and bodies nested there.

    `name` is the user's name for it, if any: neither unique nor safe to paste into generated text.
    """

    type: Scalar
    name: str = ""


Operand = Const | Temp


@dataclass(frozen=True, slots=True, eq=False)
class Slot:
    """A thread's variable, seen by the whole kernel. It has a name if the user wrote it.

    Reading it before any write gives an arbitrary value. The debugger shows it only within its
    `scope`, if it has one, and names what it points to if it `is_pointer`.
    """

    type: Scalar
    name: str = ""
    scope: Lines | None = field(default=None, repr=False)
    is_pointer: bool = False


@dataclass(frozen=True, slots=True)
class SourceType:
    """A C type: a number, an array of `count` of `element`, or `members` at their offsets.

    `of` is a number's type. What a pointer points to may be made `of` one type too.
    """

    size: int
    element: SourceType | None = None
    count: int = 0
    members: tuple[tuple[int, str, SourceType], ...] = ()
    is_pointer: bool = False
    of: Scalar | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count, *self.element.shape) if self.element else ()

    def path(self, byte: int) -> str:
        """What follows a variable's name to reach that byte, as in `[3].x`."""
        if self.element and self.element.size:
            index, rest = divmod(byte, self.element.size)
            return f"[{index}]{self.element.path(rest)}"
        for offset, name, type in self.members:
            if 0 <= byte - offset < type.size:
                return (f".{name}" if name else "") + type.path(byte - offset)
        return ""

    def padding(self) -> set[int]:
        """The bytes that belong to no member."""
        if self.element:
            inner, step = self.element.padding(), self.element.size
            return {at * step + byte for byte in inner for at in range(self.count)}
        unused = set(range(self.size)) if self.members else set()
        for offset, _, type in self.members:
            unused -= {offset + byte for byte in set(range(type.size)) - type.padding()}
        return unused


Space = Literal["global", "shared", "local", "const"]


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """Bytes in one space. `dtype` and `shape` are as declared: an access may use any type.

    global  An array parameter. Its base is the element whose indices are all 0, so negative
            strides reach below it. Buffers with the same `group` may overlap; others never do.
            Unless it is `wide`, every valid byte offset fits an i32.
    shared  One for each block, 16-byte aligned, unset at first. The one with no `shape` is the
            launch's dynamic shared memory.
    local   One for each thread, unset at first.
    const   Read-only, holding `data`.

    An `internal` buffer is the library's scratch space, which findings and counts leave out.
    A `tiled` one is a stack of shared matrices, whose bytes a target may arrange as it likes.
    With a `source_type`, messages name its elements as C does.
    """

    name: str
    space: Space
    dtype: Scalar
    shape: tuple[int, ...] | None = None
    group: int = -1
    wide: bool = False
    data: bytes = field(default=b"", repr=False)
    internal: bool = False
    span: Span = field(default=NOWHERE, repr=False)
    tiled: bool = False
    source_type: SourceType | None = field(default=None, repr=False)

    @property
    def nbytes(self) -> int:
        """The declared size, which is 0 where the launch decides it."""
        return 0 if self.shape is None else math.prod(self.shape) * self.dtype.size


@dataclass(frozen=True, slots=True)
class Axis:
    """One index of an access. `index` and `extent` are both i32 or both i64; `stride` is either.

    A `checked` axis faults unless 0 <= index < extent. `text` is the index as the user wrote it.
    """

    index: Operand
    extent: Operand
    stride: Operand
    checked: bool = True
    text: str = ""


@dataclass(frozen=True, slots=True)
class Access:
    """One aligned `type` at byte `unit * (offset + sum(index * stride))` from the buffer's base.

    A view (row, slice or alias) is only these operands, and `name` is the user's name for it.
    `unit` is `type.size`, except where the source counts in bytes, as PTX does. A bool takes one
    byte, and any byte but 0 loads as true. The buffer is always known: where the source chooses
    one at run time, the front end branches.

    An access that fails a check touches no memory and faults. A backend may stop the thread there
    or let it run on, provided that it prints nothing more, reports no second fault and ends soon.
    Passes drop the checks that an earlier one implies, so such a thread must also touch no more
    memory, unless the target is one that `runs_past_faults`.

    A `part` of (k, n) is element k of an aligned vector of n. Its n unchecked loads or stores
    follow each other with only operations between, and no pass drops one, so a target may make
    them in one instruction.
    """

    buffer: Buffer
    type: Scalar
    unit: int
    offset: Operand
    axes: tuple[Axis, ...]
    name: str = ""
    part: tuple[int, int] | None = None

    @property
    def checked(self) -> bool:
        for axis in self.axes:  # noqa: SIM110 (a generator takes three times as long)
            if axis.checked:
                return True
        return False


MAX_RANK = 8
# What fills memory that nothing has set. As a float of any width it is all but 0, so sums that
# relied on fresh memory stay right. It is no index, no small integer, and no likely result.
UNSET_WORD = 0x80A580C3
# The array that `malloc` draws on, and the `Span.via` of the allocator's own accesses.
HEAP = "malloc_heap"

# Significant bits and the lowest normal exponent, as math.frexp counts it.
_FLOAT_FORMATS = {F16: (11, -13), BF16: (8, -125), F32: (24, -125), F64: (53, -1021)}
_FLOAT_LIMITS = {F16: 1 << 16, BF16: 1 << 128, F32: 1 << 128, F64: 1 << 1024}
_FLOAT_CODES = {F16: "<e", BF16: "<f", F32: "<f", F64: "<d"}


def const(type: Scalar, value: Number) -> Const:
    """The constant that a `cast` of `value` to `type` gives."""
    if type is BOOL:
        return Const(type, int(bool(value)), bool(value))
    if type.is_float:
        rounded = _round(type, value)
        bits = int.from_bytes(struct.pack(_FLOAT_CODES[type], rounded), "little")
        return Const(type, bits >> 16 if type is BF16 else bits, rounded, value)
    if isinstance(value, float):
        value = 0 if math.isnan(value) else max(type.min, min(type.max, value))
    return _integer(type, int(value))


@lru_cache(maxsize=1024)
def _integer(type: Scalar, value: int) -> Const:
    return from_bits(type, value)


def from_bits(type: Scalar, bits: int) -> Const:
    """The constant whose representation is the low bits of `bits`."""
    bits &= (1 << type.bits) - 1
    if type is BOOL:
        return const(type, bits)
    if type.is_float:
        raw = (
            (bits << 16).to_bytes(4, "little")
            if type is BF16
            else bits.to_bytes(type.size, "little")
        )
        return Const(type, bits, struct.unpack(_FLOAT_CODES[type], raw)[0])
    return Const(type, bits, bits - (1 << type.bits) if bits > type.max else bits)


def _round(type: Scalar, value: Number) -> float:
    """Round once, to nearest even. Going through a wider float would round twice."""
    digits, lowest = _FLOAT_FORMATS[type]
    if not isinstance(value, float):
        value = int(value)
        drop = max(0, value.bit_length() - digits)
        kept, rest = divmod(value, 1 << drop)
        value = kept + (2 * rest + (kept & 1) > 1 << drop) << drop
    elif type is not F64 and math.isfinite(value) and abs(value) < _FLOAT_LIMITS[type]:
        scale = max(math.frexp(value)[1], lowest) - digits
        value = math.copysign(math.ldexp(round(math.ldexp(value, -scale)), scale), value)
    if abs(value) >= _FLOAT_LIMITS[type]:
        return math.inf if value > 0 else -math.inf
    return float(value)


TRUE = const(BOOL, True)
FALSE = const(BOOL, False)

"""A shader: the small part of the IR that WGSL and SPIR-V both have, and how to launch it.

Types       bool, and 32- and 64-bit numbers.
ShaderMemory      One unchecked i32 index, into a variable of the access's own type.
Exits       `Break` and `Continue` name the innermost `Block` or loop.
Barriers    Every thread of the block reaches each one.
Operations  Shift counts are in range, bits are counted in 32-bit words, a float that is cast to an
            integer fits it, and `min` and `max` are of integers unless the adapter orders floats.
            There are three more:
            `opaque` gives its operand by a way that the driver cannot see through, and
            `subgroup_ballot` and `subgroup_shuffle` are the hardware's, with every lane present.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kaio_nb import ir
from kaio_nb.passes.lowering import status
from kaio_nb.support.errors import Dim3

WARP = 32

# WebGPU has no way to stop a running kernel, so each thread may take this many iterations of loops
# that are not known to be bounded.
LOOP_BUDGET = 1 << 23

# The status buffer is that of `status`, but a lock is not safe here. So the header is used
# differently, and each fault that may be the first is added to a log, from which the host chooses.
STOPPED = status.INTERRUPT  # 1 + the line of a loop that ran out of iterations
LOWEST_BLOCK = status.LOCK  # inverted, so that it starts as 0
FAULTS = status.LAUNCH
DISPATCHES = status.LAUNCH + 1  # how many ran: Metal may skip one with no error (wgpu 9176)
FIRST_FAULT = status.WORDS
MAX_FAULTS = 32768
STATUS_WORDS = FIRST_FAULT + MAX_FAULTS * status.RECORD_WORDS

# The `via` of statements that only report or watch.
CHECK = "check"
Kind = Literal["value", "start", "grid", "first", "zero"]


@dataclass(frozen=True)
class Adapter:
    """What a shader may count on. The defaults are those of any WebGPU device."""

    subgroups: bool = False  # they are 32 wide, and made of consecutive threads
    float_atomics: bool = False
    fuses: bool = True  # its fma rounds once
    subnormals: bool = False  # it keeps those of f32, and does not take them as 0
    orders_floats: bool = False  # its f32 min and max pass over a NaN, and put -0 below 0
    # Mesa's llvmpipe leaves long loops early without a word, and compiles uniforms in as constants.
    llvmpipe: bool = False
    bindings: int = 8


@dataclass(frozen=True)
class Uniform:
    """A number that the launch passes.

    value  Item `index` of the kernel's layout.
    start  Where that array begins in its binding, in units of `unit` bytes.
    grid   The grid's size along axis `index`.
    first  The first block of this dispatch along x. A long grid takes several.
    zero   0, which the driver cannot know.
    """

    temp: ir.Temp
    kind: Kind
    index: int = 0
    unit: int = 1


@dataclass(frozen=True)
class StorageBinding:
    """A storage buffer for the arrays of these alias groups. With none, it is the status buffer."""

    buffer: ir.Buffer
    groups: tuple[int, ...]
    written: bool


@dataclass(frozen=True)
class Shader:
    """The uniforms are binding 0, and `bindings` follow. `atomic` variables hold atomics.

    One that `may_stray` needs WebGPU to keep its indices inside their arrays.
    """

    name: str
    block: Dim3
    uniforms: tuple[Uniform, ...]
    bindings: tuple[StorageBinding, ...]
    atomic: frozenset[ir.Buffer]
    body: ir.Body
    uniform_space: Literal["uniform", "storage"] = "uniform"
    may_stray: bool = True

    def writes(self, binding: StorageBinding) -> bool:
        """Whether it is bound for writing, as atomics must be."""
        return binding.written or binding.buffer in self.atomic

    @property
    def zero(self) -> ir.Temp:
        return next(u.temp for u in self.uniforms if u.kind == "zero")

    @property
    def shares_storage(self) -> bool:
        """Whether a barrier must order storage buffers too: some array is read and written."""
        loaded = {s.access.buffer for s in ir.accesses(self.body) if not isinstance(s, ir.Store)}
        return any(b.groups and b.written and b.buffer in loaded for b in self.bindings)


class Uniforms:
    """Collects the uniforms as they are asked for."""

    def __init__(self) -> None:
        self.all: dict[tuple[str, int], Uniform] = {}
        self.zero = self.get("zero", ir.U32, "zero")

    def get(self, kind: Kind, type: ir.Scalar, name: str, index: int = 0, unit: int = 1) -> ir.Temp:
        if (kind, index) not in self.all:
            self.all[kind, index] = Uniform(ir.Temp(type, name), kind, index, unit)
        return self.all[kind, index].temp


def reinterpret(b: ir.Builder, value: ir.Operand, type: ir.Scalar) -> ir.Operand:
    if value.type is type:
        return value
    if isinstance(value, ir.Const) and type.is_int:
        return ir.from_bits(type, value.bits)
    return b.op("bitcast", value, type=type)


def thread_number(b: ir.Builder, block: Dim3) -> ir.Operand:
    number: ir.Operand = b.op("thread_idx.x")
    for axis, size, stride in (("y", block[1], block[0]), ("z", block[2], block[0] * block[1])):
        if size > 1:
            number = b.op("add", number, b.op("mul", b.op(f"thread_idx.{axis}"), stride))
    return number

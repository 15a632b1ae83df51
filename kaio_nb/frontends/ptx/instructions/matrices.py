"""mma.sync, ldmatrix and cp.async. A copy is done at once, so its waits have nothing to do."""

from __future__ import annotations

from collections.abc import Sequence

from kaio_nb import ir
from kaio_nb.frontends.ptx.instructions.memory import pack, unpack
from kaio_nb.frontends.ptx.instructions.table import required, row, type_of
from kaio_nb.frontends.ptx.machine import Machine
from kaio_nb.frontends.ptx.regions import unresolved
from kaio_nb.frontends.ptx.special import WARP_SIZE
from kaio_nb.frontends.ptx.syntax import Immediate, Instruction, Operand
from kaio_nb.ir.intrinsics import depth_of

_FACTORS = {"f16": ir.F16, "bf16": ir.BF16, "tf32": ir.F32, "s8": ir.I8}
_SHARED = "shared shared::cta"
_SATURATING = "sync aligned row col satfinite"
_TF32_UNIT = 1 << 13


def _require_whole_warp(m: Machine) -> None:
    size = m.block_threads()
    is_whole = m.op("lt", m.thread_number(), m.op("and", size, -WARP_SIZE))
    text = (f"a matrix operation needs all {WARP_SIZE} lanes, and this warp has fewer threads",)
    m.emit(ir.Check("assertion", is_whole, text, m.span, f"use a multiple of {WARP_SIZE} threads"))


def _factor(m: Machine, registers: Sequence[Operand], type: ir.Scalar) -> list[ir.Operand]:
    """The instruction ignores the low bits of a tf32, where the IR would round by them."""
    words = [m.get(register, ir.I32) for register in registers]
    if type is ir.F32:
        return [m.retype(m.op("and", word, -_TF32_UNIT), type) for word in words]
    return [part for word in words for part in unpack(m, word, type)]


@row("mma", "f32", "f16", "f16", "f32", operands=4, modifiers="sync aligned row col m16n8k16")
@row("mma", "f16", "f16", "f16", "f16", operands=4, modifiers="sync aligned row col m16n8k16")
@row("mma", "f32", "bf16", "bf16", "f32", operands=4, modifiers="sync aligned row col m16n8k16")
@row("mma", "f32", "tf32", "tf32", "f32", operands=4, modifiers="sync aligned row col m16n8k8")
@row("mma", "s32", "s8", "s8", "s32", operands=4, modifiers=f"{_SATURATING} m16n8k32")
def multiply(m: Machine, i: Instruction) -> None:
    m.is_emulated |= type_of(i) is ir.F16
    counts = type_of(i).size, 4, 2, type_of(i).size
    d, a, b, c = (m.items(x, count) for x, count in zip(i.operands, counts, strict=True))
    multiply_tile(m, _FACTORS[i.types[1]], d, a, b, c, saturates="satfinite" in i.modifiers)


@row("mma", "f64", "f64", "f64", "f64", operands=4, modifiers="sync aligned row col m8n8k4")
def multiply_doubles(m: Machine, i: Instruction) -> None:
    """Lane 4 * r + k has a[r, k] and b[k, r], and the sums in columns 2 * k and 2 * k + 1."""
    m.is_emulated = True
    _require_whole_warp(m)
    a, b = (m.get(m.items(operand, 1)[0], ir.F64) for operand in i.operands[1:3])
    sums, lane = [m.get(c, ir.F64) for c in m.items(i.operands[3], 2)], m.op("lane_id")
    first_row, first_column = m.op("and", lane, -4), m.op("mul", m.op("and", lane, 3), 8)
    for k in range(4):
        left = m.op("shfl_idx", a, m.op("add", first_row, k))
        rights = [m.op("shfl_idx", b, m.op("add", first_column, k + at)) for at in (0, 4)]
        sums = [m.op("fma", left, right, c) for right, c in zip(rights, sums, strict=True)]
    for register, value in zip(m.items(i.operands[0], 2), sums, strict=True):
        m.put(register, value)


def multiply_tile(
    m: Machine, type: ir.Scalar, *registers: Sequence[Operand], saturates: bool = False
) -> None:
    """d = a @ b + c, for 16 rows and 8 columns. Two registers hold f16 sums, which round once."""
    (d, a, b, c), total = registers, ir.F32 if type.is_float else ir.I32
    if m.context.signature is None:  # our own kernels are refused such a block
        _require_whole_warp(m)
    if len(c) == 2:
        sums = [m.cast(half, total) for half in _factor(m, c, ir.F16)]
    else:
        sums = [m.get(register, total) for register in c]
    start = [ir.const(total, 0)] * len(sums) if saturates else sums
    args = *start, *_factor(m, (a[0], a[2], a[1], a[3]), type), *_factor(m, b, type)
    dests = tuple(ir.Temp(total) for _ in sums)
    m.emit(ir.Intrinsic(dests, "mma", args, m.span, (16, 8, depth_of(type))))
    values: Sequence[ir.Operand] = dests
    if saturates:  # The products of one tile cannot overflow by themselves.
        pairs = zip(sums, dests, strict=True)
        exact = (m.op("add", *(m.cast(v, ir.I64) for v in pair)) for pair in pairs)
        values = [m.cast(m.op("min", m.op("max", v, total.min), total.max), total) for v in exact]
    if len(d) == 2:
        values = [pack(m, [m.cast(v, ir.F16) for v in pair]) for pair in (dests[:2], dests[2:])]
    for register, value in zip(d, values, strict=True):
        m.put(register, value)


@row("cvt", "tf32", "f32", operands=2, modifiers="rna")
def round_to_tf32(m: Machine, i: Instruction) -> None:
    value = m.get(i.operands[1], ir.F32)
    bits = m.retype(value, ir.U32)
    rounded = m.op("and", m.op("add", bits, _TF32_UNIT // 2), -_TF32_UNIT)
    m.put(i.operands[0], m.op("select", m.op("eq", value, value), rounded, 2**31 - _TF32_UNIT))


@row("ldmatrix", "b16", operands=2, modifiers=f"sync aligned m8n8 x1 x2 x4 trans {_SHARED}")
def load_matrices(m: Machine, i: Instruction) -> None:
    """Lane 8 * n + r has the address of row r of matrix n."""
    targets = m.items(i.operands[0], int(required(m, i, ("x1", "x2", "x4"))[1:]))
    own, lane = m.address(i.operands[1]), m.op("lane_id")
    group, pair = m.op("shr", lane, 2), m.op("and", lane, 3)

    def load(row: ir.Operand, column: ir.Operand, type: ir.Scalar) -> ir.Operand:
        offset = m.cast(m.op("mul", column, type.size), own.type)
        address = m.op("add", m.op("shfl_idx", own, row), offset)
        return m.load(unresolved("shared", address, type, type.size))

    for n, target in enumerate(targets):
        if "trans" in i.modifiers:
            rows = (m.op("add", m.op("mul", pair, 2), 8 * n + second) for second in (0, 1))
            m.put(target, pack(m, [load(row, group, ir.I16) for row in rows]))
        else:
            m.put(target, load(m.op("add", group, 8 * n), pair, ir.I32))


@row("cp", operands=range(2), modifiers="async commit_group wait_group wait_all")
def wait(m: Machine, i: Instruction) -> None:
    pass


@row("cp", operands=range(3, 5), modifiers=f"async ca cg global {_SHARED} L2::64B L2::128B")
def copy(m: Machine, i: Instruction) -> None:
    """The fourth operand is how many bytes to read. The rest become zeros."""
    size = i.operands[2].value if isinstance(i.operands[2], Immediate) else 0
    if size not in (4, 8, 16):
        raise m.error(f"`{i.name}` copies 4, 8 or 16 bytes")
    if m.context.marks is not None and not m.waits_for_copies:
        text = ("nothing waits for this asynchronous copy, so its result may come at any time",)
        hint = "call __pipeline_commit() and __pipeline_wait_prior(0) before the data is read"
        m.emit(ir.Check("race", ir.FALSE, text, m.span, hint))
    to, source = map(m.address, i.operands[:2])
    wanted, slot = m.get(i.operands[-1], ir.I32), ir.Slot(ir.I32)
    for start in range(0, int(size), 4):
        alignment = 4 if start else int(size)
        m.write(slot, ir.const(ir.I32, 0))
        with m.when(m.op("ge", wanted, start + 4)):
            m.write(
                slot, m.load(unresolved("global", m.displace(source, start), ir.I32, alignment))
            )
        with m.when(m.op("and", m.op("gt", wanted, start), m.op("lt", wanted, start + 4))):
            for at in range(3):
                with m.when(m.op("gt", wanted, start + at)):
                    byte = m.load(unresolved("global", m.displace(source, start + at), ir.U8, 1))
                    m.write(
                        slot, m.op("or", m.read(slot), m.op("shl", m.cast(byte, ir.I32), 8 * at))
                    )
        m.store(unresolved("shared", m.displace(to, start), ir.I32, alignment), m.read(slot))

"""Moves, loads and stores, and the parameters of kernels and calls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.ptx.instructions.table import BITS, STORED, chosen, required, row, type_of
from kaio_nb.frontends.ptx.machine import Machine, signed, unsigned
from kaio_nb.frontends.ptx.regions import WINDOW_BYTES, WINDOWS, unresolved
from kaio_nb.frontends.ptx.syntax import (
    Displaced,
    Group,
    Instruction,
    Operand,
    Register,
    Variable,
)

_SPACES = {
    **{space: space for space in WINDOWS},
    "shared::cta": "shared",
    **dict.fromkeys(("param", "param::entry", "param::func"), "local"),
}
SPACES = " ".join(_SPACES)
SCOPES = "cta cluster gpu sys"
_ORDERS = "weak volatile relaxed acquire release"
# Advice for caches, which changes no value.
_HINTS = (
    "nc ca cg cs lu cv wb wt L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last "
    "L1::no_allocate L2::evict_normal L2::evict_first L2::evict_last L2::64B L2::128B L2::256B"
)
_ACCESS = f"{SPACES} {SCOPES} {_ORDERS} {_HINTS} v2 v4 v8"


def space_of(i: Instruction) -> str:
    return _SPACES.get(chosen(i, _SPACES), "generic")


def scope_of(i: Instruction) -> ir.Scope:
    return "block" if "cta" in i.modifiers else "device"


def fence(m: Machine, i: Instruction) -> None:
    m.emit(ir.Fence(scope_of(i), m.span))


def pack(m: Machine, parts: Sequence[ir.Operand]) -> ir.Operand:
    """The parts side by side in one integer, the first lowest."""
    if len(parts) == 1:
        return parts[0]
    type = ir.integer(len(parts) * parts[0].type.size, True)
    whole = m.resize(parts[0], type.widened)
    for index, part in enumerate(parts[1:], 1):
        shifted = m.op("shl", m.resize(part, type.widened), index * part.type.bits)
        whole = m.op("or", whole, shifted)
    return m.cast(whole, type)


def unpack(m: Machine, value: ir.Operand, type: ir.Scalar) -> list[ir.Operand]:
    return [_field(m, value, offset, type) for offset in range(0, value.type.size, type.size)]


def _field(m: Machine, value: ir.Operand, offset: int, type: ir.Scalar) -> ir.Operand:
    if offset:
        value = m.op("shr", m.resize(value, signed(value.type).widened), 8 * offset)
    return m.resize(value, type)


@row("mov", f"pred {STORED}", operands=2)
def move(m: Machine, i: Instruction) -> None:
    type, (to, source) = type_of(i), i.operands
    vector = to if isinstance(to, Group) else source if isinstance(source, Group) else None
    if vector is None:
        m.put(to, m.bits(source, type))
        return
    count = len(vector.items)
    if i.types[0] not in BITS or count not in (2, 4) or count > type.size:
        raise m.error(f"`{i.name}` cannot be split into {count} parts")
    part = ir.integer(type.size // count, True)
    if vector is source:
        m.put(to, pack(m, [m.get(item, part) for item in vector.items]))
    else:
        for item, value in zip(vector.items, unpack(m, m.get(source, type), part), strict=True):
            m.put(item, value)


@row("mov", STORED, operands=2, modifiers="v2 v4")
def move_vector(m: Machine, i: Instruction) -> None:
    targets, sources = (m.items(operand, _lanes(i)) for operand in i.operands)
    for target, value in zip(targets, [m.bits(s, type_of(i)) for s in sources], strict=True):
        m.put(target, value)


@row("cvta", "u32 u64", operands=2, modifiers=f"to {SPACES}")
def convert_address(m: Machine, i: Instruction) -> None:
    m.put(i.operands[0], m.bits(i.operands[1], signed(type_of(i))))


@row("isspacep", operands=2, modifiers="global shared shared::cta local const")
def is_in_space(m: Machine, i: Instruction) -> None:
    required(m, i, _SPACES)
    start, address = WINDOWS[space_of(i)][0], m.get(i.operands[1], ir.I64)
    if space_of(i) == "global":  # the host's addresses may be anywhere else
        inside = m.op("or", m.op("lt", address, WINDOW_BYTES), m.op("ge", address, 1 << 31))
        inside = m.op("and", inside, m.op("ne", address, 0))
    else:
        inside = m.op("and", m.op("ge", address, start), m.op("lt", address, start + WINDOW_BYTES))
    m.put(i.operands[0], inside)


def _lanes(i: Instruction) -> int:
    return int(chosen(i, ("v2", "v4", "v8"))[1:] or 1)


def _strength(i: Instruction) -> tuple[bool, ir.Scope | None]:
    """Whether a load or a store is volatile, and its scope if it is atomic."""
    if chosen(i, ("relaxed", "acquire", "release")):
        return True, scope_of(i)
    return bool(chosen(i, ("volatile", "cv"))), None


def _is_one_word(i: Instruction) -> bool:
    """A GPU does not divide such a vector, and CUB's blocks signal to each other with one."""
    return _strength(i)[0] and _lanes(i) > 1 and _lanes(i) * type_of(i).size <= 8


def _accesses(m: Machine, i: Instruction, place: Operand) -> list[ir.Access]:
    """One for each element. The first answers for the alignment of the whole vector."""
    address, type, lanes = m.address(place), type_of(i), _lanes(i)
    if _is_one_word(i):
        type, lanes = ir.integer(type.size * lanes, True), 1
    accesses = [
        unresolved(
            space_of(i), m.displace(address, k * type.size), type, type.size * (1 if k else lanes)
        )
        for k in range(lanes)
    ]
    return [replace(a, part=(k, lanes)) for k, a in enumerate(accesses)] if lanes > 1 else accesses


def _parameter(m: Machine, place: Operand) -> tuple[Variable, int] | None:
    """The .param variable and the offset that `place` names, if that one is kept in registers."""
    match place:
        case Displaced(Variable(space="param") as variable, offset, True):
            return None if variable in m.variables else (variable, offset)
    return None


@row("ld ldu", STORED, operands=2, modifiers=_ACCESS)
def load(m: Machine, i: Instruction) -> None:
    type, targets = type_of(i), m.items(i.operands[0], _lanes(i))
    if found := _parameter(m, i.operands[1]):
        variable, offset = found
        offsets = [offset + k * type.size for k in range(len(targets))]
        values = [load_parameter(m, variable, at, type) for at in offsets]
    else:
        values = [m.load(access, *_strength(i)) for access in _accesses(m, i, i.operands[1])]
        values = list(unpack(m, values[0], type)) if _is_one_word(i) else values
    for target, value in zip(targets, values, strict=True):
        if type.is_int and not (isinstance(target, Register) and _is_exact(target, type)):
            value = m.retype(value, unsigned(type) if i.types[0][0] == "b" else type)
        m.put(target, value, extend=True)
    if "acquire" in i.modifiers:
        fence(m, i)


def _is_exact(register: Register, type: ir.Scalar) -> bool:
    return register.type is not None and register.type.size == type.size


@row("st", STORED, operands=2, modifiers=_ACCESS)
def store(m: Machine, i: Instruction) -> None:
    type = type_of(i)
    values = [m.get(item, type, truncate=True) for item in m.items(i.operands[1], _lanes(i))]
    if found := _parameter(m, i.operands[0]):
        for k, value in enumerate(values):
            store_parameter(m, found[0], found[1] + k * type.size, m.original(value))
        return
    if "release" in i.modifiers:
        fence(m, i)
    values = [pack(m, values)] if _is_one_word(i) else values
    for access, value in zip(_accesses(m, i, i.operands[0]), values, strict=True):
        m.store(access, value, *_strength(i))


def store_parameter(m: Machine, variable: Variable, offset: int, value: ir.Operand) -> None:
    _check_inside(m, variable, offset, value.type)
    pieces = m.params.setdefault(variable, {})
    if offset not in pieces:
        pieces[offset] = Register("", signed(value.type))
    if not _is_exact(pieces[offset], value.type):
        raise m.unreadable(f"stores of different sizes to one place in `{variable.name}`")
    m.put(pieces[offset], value)


def load_parameter(m: Machine, variable: Variable, offset: int, type: ir.Scalar) -> ir.Operand:
    """Its bytes from `offset`, in a type of the size of `type`. Those never stored are 0."""
    _check_inside(m, variable, offset, type)
    pieces, wide = m.params.get(variable, {}), signed(type).widened
    if offset in pieces and _is_exact(pieces[offset], type):
        return m.bits(pieces[offset], type)
    whole: ir.Operand = ir.const(wide, 0)
    for start in range(offset - 7, offset + type.size):
        piece = pieces.get(start)
        if piece and piece.type and start + piece.type.size > offset:
            value = m.resize(m.get(piece, piece.type), unsigned(piece.type).widened)
            value = m.resize(m.op("shr", value, 8 * max(offset - start, 0)), wide)
            whole = m.op("or", whole, m.op("shl", value, 8 * max(start - offset, 0)))
    return m.resize(whole, type)


def _check_inside(m: Machine, variable: Variable, offset: int, type: ir.Scalar) -> None:
    if not 0 <= offset <= (variable.size or 0) - type.size:
        raise m.error(
            f"`{variable.name}` has {variable.size or 0} bytes, "
            f"and this access takes {type.size} from byte {offset}"
        )


@row("createpolicy", "b64", operands=range(1, 3), modifiers=f"fractional {_HINTS}")
def cache_policy(m: Machine, i: Instruction) -> None:
    m.put(i.operands[0], ir.const(ir.I64, 0))


@row("prefetch prefetchu", operands=1, modifiers=f"{SPACES} L1 L2 {_HINTS}")
@row("nanosleep", "b32 u32", operands=1)
def advice(m: Machine, i: Instruction) -> None:
    """The specification lets these do nothing."""

"""Shuffles and votes. A kernel that has any runs in groups of one warp."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kaio_nb import ir
from kaio_nb.codegen.llvm.arithmetic import Arithmetic
from kaio_nb.codegen.llvm.reports import Reports
from kaio_nb.codegen.llvm.transfers import gather
from kaio_nb.codegen.llvm.values import Affine, Value, Vector, number
from kaio_nb.passes.rewriting import SOURCE_LANE


def collective(op: Arithmetic, name: str, args: Sequence[Value]) -> Value:
    if name == "ballot":
        return _ballot(op, args[0])
    value, by = args
    if value.is_uniform:
        return value
    lanes = op.lanes
    if name == "shfl_idx" and by.is_uniform and lanes.mask is None:
        return lanes.lane(value, lanes.scalar(op("and", by, lanes.width - 1)))
    fetch = _variable_sources(op, name, by) if by.known is None else _fixed_sources(op, name, by)
    own = lanes.vector(value)
    moved = fetch(value.type, own)
    if lanes.mask is not None:
        moved = lanes.blend(value.type, fetch(ir.I32, lanes.mask), moved, own)
    return Vector(value.type, moved)


def among_healthy(reports: Reports, name: str, args: Sequence[Value]) -> Value:
    """A lane that has faulted runs on, but takes no part."""
    op, lanes = reports.op, reports.lanes
    if name != "ballot" and args[0].is_uniform:
        return args[0]

    def without_faulted() -> Value:
        with lanes.code.checking():
            flags = lanes.code.value(f"bitcast i32 {reports.healthy()} to {lanes.flags_type}")
            mask, lanes.mask = lanes.mask, lanes.bools(flags)
            result = collective(op, name, args)
            lanes.mask = mask
        return result

    def usual() -> Value:
        result = collective(op, name, args)
        return result if name == "ballot" else Vector(result.type, lanes.vector(result))

    result = lanes.either(reports.none_faulted(), usual, without_faulted)
    assert result is not None
    return result


def _ballot(op: Arithmetic, vote: Value) -> Value:
    lanes = op.lanes
    if vote.known and lanes.mask is None:
        return number(ir.U32, lanes.all_bits)
    return Affine(ir.U32, lanes.bits(lanes.active(lanes.vector(vote))))


def _fixed_sources(op: Arithmetic, name: str, by: Value) -> Callable[[ir.Scalar, str], str]:
    lanes, n = op.lanes, int(by.known or 0)
    sources = []
    for lane in range(lanes.width):
        source = {
            "shfl_idx": n % lanes.width,
            "shfl_up": lane - n,
            "shfl_down": lane + n,
            "shfl_xor": lane ^ n,
        }[name]
        sources.append(source if 0 <= source < lanes.width else lane)
    return lambda type, ref: lanes.shuffle(type, ref, "poison", sources)


def _variable_sources(op: Arithmetic, name: str, by: Value) -> Callable[[ir.Scalar, str], str]:
    lanes, code = op.lanes, op.lanes.code
    own = Affine(ir.I32, "", 0, 1)
    if name == "shfl_idx":
        sources = op("and", by, lanes.width - 1)
    else:
        sources = op(SOURCE_LANE[name], own, by)
        sources = op("select", op("lt", op.cast(sources, ir.U32), lanes.width), sources, own)

    def fetch(type: ir.Scalar, ref: str) -> str:
        t, table = lanes.types[type], lanes.scratch(0)
        code.do(f"store {t} {ref}, ptr {table}, align 64")
        offsets = op("mul", sources, type.size)
        return gather(lanes, type, table, offsets, None).ref

    return fetch

"""The parts of numba.cuda's spelling that are more than another name for one of ours."""

from __future__ import annotations

from functools import partial
from itertools import product

from kaio_nb import ir
from kaio_nb.frontends.python import arithmetic, tuples
from kaio_nb.frontends.python.builtins import collectives, memory, positions
from kaio_nb.frontends.python.builtins.table import FUNCTIONS, constant, family, function
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import built_in, cast, integer, kind_of, operand, truth
from kaio_nb.frontends.python.values import (
    NONE,
    Array,
    Kind,
    Literal,
    Number,
    Tuple,
    Value,
    describe,
    known_int,
)

constant("numba.void numba.none", NONE)


@family(grid="cuda.grid", gridsize="cuda.gridsize")
def _grid(name: str, cx: Emitter, ndim: Value) -> Value:
    count = known_int(ndim)
    if count not in (1, 2, 3):
        raise cx.error(f"`cuda.{name}` takes the constant 1, 2 or 3")

    def along(axis: str) -> Value:
        if name == "grid":
            return positions.global_index(axis, cx)
        sizes = (positions.position(f"{size}.{axis}", cx) for size in ("grid_dim", "block_dim"))
        return arithmetic.binary(cx, "mul", *sizes)

    return along("x") if count == 1 else Tuple(tuple(map(along, "xyz"[:count])))


@family(**{f"shfl_{way}": f"cuda.shfl_{way}_sync" for way in ("up", "down", "xor")})
@family(shfl_idx="cuda.shfl_sync")
def _shuffle(name: str, cx: Emitter, mask: Value, value: Value, lane: Value) -> Value:
    return collectives.shuffle(name, cx, value, lane, mask)


@family(ballot="cuda.ballot_sync", warp_any="cuda.any_sync", warp_all="cuda.all_sync")
def _vote(name: str, cx: Emitter, mask: Value, predicate: Value) -> Value:
    result = collectives.vote(name, cx, predicate, mask).operand
    return Number(_as_mask(cx, result) if name == "ballot" else result)


@family(
    block_reduce_sum="cuda.syncthreads_count",
    block_reduce_min="cuda.syncthreads_and",
    block_reduce_max="cuda.syncthreads_or",
)
def _barrier_vote(name: str, cx: Emitter, predicate: Value) -> Value:
    return Number(cx.op(name, cx.cast(truth(cx, predicate), ir.I32)))


@function("cuda.eq_sync")
def _eq_sync(cx: Emitter, mask: Value, predicate: Value) -> Value:
    some, every = (collectives.vote(name, cx, predicate, mask) for name in ("warp_any", "warp_all"))
    return Number(cx.op("eq", some.operand, every.operand))


@function("cuda.match_any_sync")
def _match_any(cx: Emitter, mask: Value, value: Value) -> Number:
    """The members that have the same bits, which a vote on each bit narrows down."""
    type, lanes = kind_of(cx, value).type, collectives.lanes_type(cx)
    bits = operand(cx, value, type)
    if type.is_float:
        bits = cx.op("bitcast", bits, type=ir.integer(type.size, signed=False))
    bits, same, place = cx.cast(bits, ir.U64), ir.Slot(lanes), ir.Temp(ir.I32)
    with built_in(cx, "match"):
        cx.write(same, collectives.vote("ballot", cx, Literal(True), mask).operand)
        with cx.nested() as body:
            bit = cx.op("ne", cx.op("and", cx.op("shr", bits, cx.cast(place, ir.U64)), 1), 0)
            ones = collectives.vote("ballot", cx, Number(bit), mask).operand
            cx.write(same, cx.op("and", cx.read(same), cx.select(bit, ones, cx.op("not", ones))))
        start, stop, step = (ir.const(ir.I32, n) for n in (0, type.bits, 1))
        cx.emit(ir.For(ir.Label(), place, start, stop, step, tuple(body), cx.span, direction=1))
    return Number(_as_mask(cx, cx.read(same)))


@function("cuda.match_all_sync")
def _match_all(cx: Emitter, mask: Value, value: Value) -> Value:
    same = _match_any(cx, mask, value).operand
    everyone = _as_mask(cx, collectives.vote("ballot", cx, Literal(True), mask).operand)
    agreed = cx.op("eq", same, everyone)
    return Tuple((Number(cx.op("select", agreed, same, 0)), Number(agreed)))


def _as_mask(cx: Emitter, lanes: ir.Operand) -> ir.Operand:
    return cx.cast(lanes, ir.integer(lanes.type.size, signed=True)) if cx.numba else lanes


def _vector(type: ir.Scalar, count: int, cx: Emitter, *parts: Value) -> Value:
    """A vector is a named tuple. It is made of numbers and shorter vectors."""
    items = [x for part in parts for x in (part.items if isinstance(part, Tuple) else [part])]
    if len(items) != count:
        raise cx.error(f"this vector has {count} components, and is given {len(items)}")
    return Tuple(tuple(cast(cx, item, Kind(type)) for item in items), tuple("xyzw"[:count]))


_C_NAMES = {
    ir.I8: "char", ir.I16: "short", ir.I32: "int", ir.I64: "long longlong", ir.U8: "uchar",
    ir.U16: "ushort", ir.U32: "uint", ir.U64: "ulong ulonglong", ir.F32: "float", ir.F64: "double",
}  # fmt: skip
for (_type, _names), _count in product(_C_NAMES.items(), (1, 2, 3, 4)):
    for _name in (f"{_type.numpy_name}x", *_names.split()):
        FUNCTIONS[f"cuda.{_name}{_count}"] = partial(_vector, _type, _count)


@function("cuda.activemask")
def _activemask(cx: Emitter) -> Value:
    return collectives.vote("ballot", cx, Literal(True))


@function("cuda.lanemask_lt")
def _lanemask_lt(cx: Emitter) -> Value:
    lane = cx.cast(cx.op("lane_id"), collectives.lanes_type(cx))
    return Number(cx.op("sub", cx.op("shl", 1, lane), 1))


@function("cuda.ffs")
def _find_first_set(cx: Emitter, x: Value) -> Value:
    place = arithmetic.binary(cx, "add", FUNCTIONS["trailing_zeros"](cx, x), Literal(1))
    return tuples.select(cx, truth(cx, x), place, Literal(0))


@function("cuda.nanosleep")
def _nanosleep(cx: Emitter, ns: Value) -> Value:
    """CUDA promises a sleep of between none and twice the time, and this is none."""
    integer(cx, ns, "the time")
    return NONE


@function("cuda.const.array_like")
def _array_like(cx: Emitter, ary: Value) -> Value:
    if not isinstance(ary, Array):
        raise cx.error(f"expected a numpy array from outside the kernel, and got {describe(ary)}")
    return ary


@function("cuda.atomic.compare_and_swap")
def _swap_first(cx: Emitter, ary: Value, old: Value, val: Value) -> Value:
    cx.argument_texts = lambda position: ("0",)
    return memory.compare_and_swap(cx, ary, Literal(0), old, val)


@family(inc="cuda.atomic.inc", dec="cuda.atomic.dec")
def _count_around(name: str, cx: Emitter, ary: Value, idx: Value, val: Value) -> Value:
    """`inc` and `dec`, which wrap between 0 and `val`: swap until no other thread got in first."""
    element = memory.atomic_element(cx, "cas", ary, idx)
    type = element.array.element.type
    if type.kind != "unsigned":
        raise cx.error(f"`cuda.atomic.{name}` needs an array of uint32 or uint64")
    limit = operand(cx, val, type)

    def swap(old: ir.Operand) -> ir.Operand:
        new = cx.wrapping_count(name, old, limit)
        return element.apply(lambda access: cx.atomic("atomic_cas", access, old, new))

    return Number(cx.retry_swap(type, swap))

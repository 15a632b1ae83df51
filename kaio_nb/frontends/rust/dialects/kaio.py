"""kaio's dialect: `#[gpu_kernel]`, `thread_idx_x()`, `shared_mem!` and the like."""

from __future__ import annotations

from kaio_nb import ir
from kaio_nb.frontends.rust import memory, places, storage, types
from kaio_nb.frontends.rust.calls import Builtin, Call
from kaio_nb.frontends.rust.context import Context, Dialect
from kaio_nb.frontends.rust.dialects import maths, std
from kaio_nb.frontends.rust.operators import compute
from kaio_nb.frontends.rust.resolution import type_of
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.values import Element, Value, describe, number


def _position(operation: str) -> Builtin:
    def lower(call: Call) -> Value:
        call.expect(0)
        return number(call.cx.b.cast(call.cx.b.op(operation), ir.U32))

    return lower


def _shuffle(operation: str) -> Builtin:
    def lower(call: Call) -> Value:
        call.expect(2, 3)
        b, lanes, warp_size = call.cx.b, call.alike(1, "any"), call.cx.settings.warp_size
        n = b.cast(call.index(1), ir.I32)
        width = places.known(call.cx, call.value(2)) if len(call.args) == 3 else 32
        if width not in (1, 2, 4, 8, 16, 32, warp_size):
            raise call.args[2][1].error("the width must be a constant power of two, up to 32")
        name, type = operation, lanes.scalar
        if width != warp_size:
            name, n = "shfl_idx", _source_lane(b, operation, n, int(width or 1))
        wide = ir.U32 if type is ir.BOOL else type.widened
        return lanes.map(lambda x: b.cast(b.op(name, b.cast(x, wide), n), type))

    return lower


def _source_lane(b: ir.Builder, operation: str, n: ir.Operand, width: int) -> ir.Operand:
    """Each group of `width` lanes acts as a warp, except that xor may reach an earlier group."""
    lane = b.op("lane_id")
    first = b.op("and", lane, -width)
    if operation == "shfl_idx":
        return b.op("or", first, b.op("and", n, width - 1))
    source = b.op({"shfl_up": "sub", "shfl_down": "add", "shfl_xor": "xor"}[operation], lane, n)
    lowest = 0 if operation == "shfl_xor" else first
    inside = b.op("and", b.op("ge", source, lowest), b.op("lt", source, b.op("add", first, width)))
    return b.op("select", inside, source, lane)


def _vote(operation: str) -> Builtin:
    def lower(call: Call) -> Value:
        call.expect(1)
        type = ir.lane_mask(call.cx.settings.warp_size) if operation == "ballot" else None
        return number(call.cx.b.op(operation, call.typed(0, ir.BOOL), type=type))

    return lower


def atomic(call: Call, name: str, element: Element, first: int) -> Value:
    """An atomic operation on each lane. Its operands are the arguments from `first` on."""
    cx, operation = call.cx, ir.OPERATIONS["atomic_add" if name == "atomic_sub" else name]
    type, buffer = element.type, element.view.buffer
    type = types.arguments(type)[0] if types.head(type) == "Atomic" else type
    call.expect(first + len(operation.operands))
    values = [places.conform(cx, value, type, at) for value, at in call.args[first:]]
    if buffer.dtype not in operation.types or buffer.space not in ("global", "shared"):
        raise call.args[0][1].error(f"{call.name} does not work on {buffer.space} {buffer.dtype}")
    accesses = memory.accesses(cx, element, together=False)
    columns = [places.operands(cx, value, len(accesses)) for value in values]
    if name == "atomic_sub":
        columns = [[compute(cx, "neg", x) for x in columns[0]]]
    rows = zip(accesses, *columns, strict=True)
    old = [
        cx.b.atomic(operation.name, at, *(cx.b.cast(x, at.type) for x in xs)) for at, *xs in rows
    ]
    return memory.assemble(type, old)


def _atomic(call: Call) -> Value:
    """As `(array, index, value)` or `(&mut array[index], value)`."""
    values = "expected, new" if call.name == "atomic_cas" else "value"
    first = len(call.args) - 1 - values.count(",")
    if first not in (1, 2):
        hint = f"write {call.name}(array, index, {values})"
        raise call.node.error(f"{call.name} has the wrong arguments", hint)
    ref, node = call.ref(0), call.args[0][1]
    if first == 2:
        ref = places.element(call.cx, ref, call.index(1), node, call.args[1][1].brief)
    if not isinstance(ref.place, Element):
        raise node.error(f"{call.name} takes an element of an array, not {describe(ref.place)}")
    if ref.name:
        storage.require_mutable(ref, node)
    return atomic(call, call.name, ref.place, first)


def _shared_mem(cx: Context, node: Node) -> Value:
    declared = node.contents("array type")
    if "length" not in declared.fields:
        raise node.error("shared_mem! takes a type and a length", "write shared_mem![f32; 256]")
    element, length = types.arguments(type_of(cx, declared))
    return std.reference(memory.allocate(cx, "shared", element, cx.inference.size(length), node))


_COLLECTIVES = [
    f"{scope}_{name}"
    for scope in ("warp", "block")
    for name in ("scan_sum", "reduce_sum", "reduce_min", "reduce_max")
]
ATOMICS = (*(name for name in ir.OPERATIONS if name.startswith("atomic_")), "atomic_sub")
FUNCTIONS: dict[str, Builtin] = {
    **std.FUNCTIONS,
    **{f"number::{name}": maths.direct(name, "number") for name in _COLLECTIVES},
    **{name.replace(".", "_"): _position(name) for name in (*ir.operations.POSITIONS, "lane_id")},
    **{name: _vote(name) for name in ("ballot", "warp_any", "warp_all")},
    **dict.fromkeys(ATOMICS, _atomic),
    "bar_sync": std.effect(lambda b: ir.Barrier("block", b.span)),
    "sync_warp": std.effect(lambda b: ir.Barrier("warp", b.span)),
    "threadfence": std.effect(lambda b: ir.Fence("device", b.span)),
    "threadfence_block": std.effect(lambda b: ir.Fence("block", b.span)),
    "number::shfl_sync_down": _shuffle("shfl_down"),
    "number::shfl_sync_up": _shuffle("shfl_up"),
    "number::shfl_sync_bfly": _shuffle("shfl_xor"),
    "number::shfl_sync_idx": _shuffle("shfl_idx"),
}
DIALECT = Dialect(
    "kaio",
    std.TYPES,
    FUNCTIONS,
    {},
    {**std.MACROS, "shared_mem": _shared_mem},
    lambda: std.library("std"),
)

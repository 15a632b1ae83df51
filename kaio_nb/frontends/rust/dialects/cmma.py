"""CubeCL's cooperative matrices, on the IR's tensor-core operations.

A matrix is kept as a fragment, padded with zeros up to a shape that `mma` has.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kaio_nb import ir
from kaio_nb.frontends.rust import memory, places, storage, types
from kaio_nb.frontends.rust.calls import Builtin, Call
from kaio_nb.frontends.rust.context import Context
from kaio_nb.frontends.rust.dialects import containers
from kaio_nb.frontends.rust.items import Item
from kaio_nb.frontends.rust.types import Type
from kaio_nb.frontends.rust.values import ONE, UNIT, ZERO, Enum, Value, View, describe
from kaio_nb.ir.intrinsics import LANES, depth_of, run_of

_SUMS = {ir.F16: ir.F32, ir.BF16: ir.F32, ir.F32: ir.F32, ir.F64: ir.F64, ir.I8: ir.I32}
_LONGEST = 64


@dataclass(frozen=True, eq=False)
class Matrix(Value):
    """`role` is "A", "B" or "Accumulator", and `sizes` are m, n and k. B is kept transposed."""

    type: Type
    role: str
    sizes: tuple[int, ...]
    layout: str
    values: View

    @property
    def dtype(self) -> ir.Scalar:
        return self.values.buffer.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return _shape(self.role, self.sizes)

    @property
    def options(self) -> tuple[int, int, int]:
        return _padded(self.role, self.sizes, self.dtype)

    def read(self, cx: Context, type: ir.Scalar) -> list[ir.Operand]:
        return [cx.b.cast(cx.b.load(access), type) for access in self._accesses(cx)]

    def write(self, cx: Context, operands: Sequence[ir.Operand]) -> None:
        for at, access in enumerate(self._accesses(cx)):
            cx.b.store(access, cx.b.cast(operands[at % len(operands)], self.dtype))

    def _accesses(self, cx: Context) -> list[ir.Access]:
        buffer, count = self.values.buffer, self.values.buffer.nbytes // self.dtype.size
        offsets = (ir.const(ir.I64, at) for at in range(count))
        return [
            ir.Access(buffer, self.dtype, self.dtype.size, at, (), buffer.name) for at in offsets
        ]


def _shape(role: str, sizes: Sequence[int]) -> tuple[int, int]:
    m, n, k = sizes
    return {"A": (m, k), "B": (n, k)}.get(role, (m, n))


def _padded(role: str, sizes: Sequence[int], dtype: ir.Scalar) -> tuple[int, int, int]:
    """A fragment's rows, columns and run."""
    steps = 16, 8, depth_of(dtype)
    whole = [-(-size // step) * step for size, step in zip(sizes, steps, strict=True)]
    return *_shape(role, whole), 2 if role == "Accumulator" else run_of(dtype)


def _variant(call: Call, at: int, name: str) -> str:
    value = call.value(at)
    item = types.head(value.type)
    tag = places.known(call.cx, value.tag) if isinstance(value, Enum) else None
    if tag is None or not isinstance(item, Item) or item.name != name:
        raise call.args[at][1].error(f"expected a {name} that is known at compile time")
    return item.variants[int(tag)]


def _matrix(call: Call, at: int) -> Matrix:
    if not isinstance(found := call.value(at), Matrix):
        raise call.args[at][1].error(f"expected a Matrix, found {describe(found)}")
    return found


def _allocate(call: Call, type: Type, role: str, sizes: tuple[int, ...], layout: str) -> Matrix:
    cx, lane = call.cx, types.lane(types.arguments(type)[0])
    rows, columns, _ = _padded(role, sizes, cx.inference.scalar(lane))
    values = memory.allocate(cx, "local", lane, rows * columns // LANES, call.node)
    return Matrix(type, role, sizes, layout, values)


def _new(call: Call) -> Value:
    call.expect({"uninitialized": 5, "from_value": 6}.get(call.name, 7))
    cx, type = call.cx, types.bare(call.type)
    element, scope = types.arguments(type)
    if types.head(scope) == "Cube":
        raise call.node.error("matrices that a whole cube shares are not supported, only a plane's")
    sizes = tuple(call.count(at) for at in (1, 2, 3))
    if not 1 <= min(sizes) <= max(sizes) <= _LONGEST:
        raise call.node.error(f"a matrix's m, n and k are from 1 to {_LONGEST}")
    if call.name != "uninitialized":
        source = call.value(5) if call.name == "from_value" else containers.view_of(call, 5)
        cx.inference.unify(types.lane(element), types.lane(getattr(source, "element", source.type)))
    layout = _variant(call, 4, "MatrixLayout")
    matrix = _allocate(call, type, _variant(call, 0, "MatrixIdent"), sizes, layout)
    if call.name == "from_value":
        matrix.write(cx, [call.typed(5, types.lane(element))])
    elif call.name == "from_slice":
        _load_from(call, matrix, 5, 6, layout)
    return matrix


def _require_whole_plane(call: Call) -> None:
    b = call.cx.b
    present = b.op(
        "popcount", b.op("ballot", ir.TRUE, type=ir.lane_mask(call.cx.settings.warp_size))
    )
    text = f"`{call.name}` needs all 32 units of the plane, and has ", ir.Field(present)
    hint = "use a block of a multiple of 32 threads, and branch only by whole planes"
    call.cx.check("assertion", b.op("eq", b.op("and", present, LANES - 1), 0), text, hint)


def _window(call: Call, matrix: Matrix, view: View, step: int, layout: str) -> list[ir.Operand]:
    """Where the matrix lies in a slice. The stride counts numbers, even in a slice of vectors."""
    b, stride = call.cx.b, call.index(step)
    if layout == "Undefined":
        raise call.node.error("this needs a layout: RowMajor or ColMajor", "use `load_with_layout`")
    if view.buffer.space not in ("global", "shared") or view.outer:
        raise call.node.error(f"`{view.name}` must be a parameter or shared memory")
    by_rows = (layout == "RowMajor") != (matrix.role == "B")
    lines, length = matrix.shape if by_rows else matrix.shape[::-1]
    end = b.op("add", b.op("mul", stride, lines - 1), length)
    size = b.op("mul", view.length, memory.width(call.cx, view.element))
    text = (
        "the matrix is out of bounds: it spans ",
        ir.Field(end),
        f" numbers, and {view.name} has ",
    )
    inside = b.op("and", b.op("le", b.cast(stride, ir.U64), ir.U32.max), b.op("le", end, size))
    call.cx.check("out-of-bounds", inside, (*text, ir.Field(size)))
    _require_whole_plane(call)
    extents = [ir.const(ir.I64, extent) for extent in matrix.shape]
    return [view.offset, *extents, *((stride, ONE) if by_rows else (ONE, stride)), ZERO, ZERO]


def _load_from(call: Call, matrix: Matrix, at: int, step: int, layout: str) -> None:
    b, view = call.cx.b, containers.view_of(call, at)
    window, (rows, columns, _) = tuple(_window(call, matrix, view, step, layout)), matrix.options
    dests = tuple(ir.Temp(view.buffer.dtype) for _ in range(rows * columns // LANES))
    b.emit(ir.Intrinsic(dests, "load_fragment", window, b.span, matrix.options, (view.buffer,)))
    matrix.write(call.cx, dests)


def _load(call: Call) -> Value:
    call.expect(3 + (call.name != "load"))
    matrix = _matrix(call, 0)
    layout = _variant(call, 3, "MatrixLayout") if call.args[3:] else matrix.layout
    _load_from(call, matrix, 1, 2, layout)
    return UNIT


def _store(call: Call) -> Value:
    call.expect(4)
    b, view, matrix = call.cx.b, containers.view_of(call), _matrix(call, 1)
    storage.require_mutable(call.ref(0), call.args[0][1])
    window = _window(call, matrix, view, 2, _variant(call, 3, "MatrixLayout"))
    args = (*window, *matrix.read(call.cx, view.buffer.dtype))
    b.emit(ir.Intrinsic((), "store_fragment", args, b.span, matrix.options, writes=(view.buffer,)))
    return UNIT


def _fill(call: Call) -> Value:
    call.expect(2)
    matrix = _matrix(call, 0)
    matrix.write(call.cx, [call.typed(1, matrix.values.element)])
    return UNIT


def _cast(call: Call) -> Value:
    call.expect(1)
    cx, source = call.cx, _matrix(call, 0)
    given = call.generics[1] if call.generics[1:] else types.ANY
    type = types.instantiate(
        replace(types.Applied("Matrix"), args=(given, types.ANY)), cx.frame.site, call.node
    )
    result = _allocate(call, type, source.role, source.sizes, source.layout)
    if result.options != source.options:
        cx.doubt(call.node.error(f"this matrix cannot be cast to {result.dtype}"))
    result.write(cx, source.read(cx, result.dtype))
    return result


def _execute(call: Call) -> Value:
    """d = a @ b + c."""
    call.expect(4)
    cx, (a, b, c, d) = call.cx, (_matrix(call, at) for at in range(4))
    if [a.role, b.role, c.role, d.role] != ["A", "B", "Accumulator", "Accumulator"]:
        raise call.node.error("execute takes matrices A and B, and then two accumulators")
    if not a.sizes == b.sizes == c.sizes == d.sizes:
        raise call.node.error("the four matrices must have the same m, n and k")
    total = _SUMS.get(a.dtype)
    if total is None or b.dtype is not a.dtype or c.dtype.is_float != total.is_float:
        message = f"there is no product of {a.dtype} and {b.dtype} that adds to {c.dtype}"
        cx.doubt(call.node.error(message, "both factors are f16, bf16, tf32, f64 or i8"))
        return UNIT
    # The padding of a matrix that was filled is not zero, and would join the sums.
    if a.options[1] != a.sizes[2]:
        _clear_padding(cx, a)
        _clear_padding(cx, b)
    _require_whole_plane(call)
    sums = c.read(cx, total)
    args, dests = (
        (*sums, *a.read(cx, a.dtype), *b.read(cx, a.dtype)),
        tuple(ir.Temp(total) for _ in sums),
    )
    cx.b.emit(ir.Intrinsic(dests, "mma", args, cx.b.span, (*c.options[:2], a.options[1])))
    d.write(cx, dests)
    return UNIT


def _clear_padding(cx: Context, matrix: Matrix) -> None:
    b, (_, columns, run) = cx.b, matrix.options
    first = b.op("mul", b.op("and", b.op("lane_id"), 3), run)
    kept = []
    for at, value in enumerate(matrix.read(cx, matrix.dtype)):
        column = b.op("add", first, ir.intrinsics.column(at % (columns // 4), run))
        kept.append(b.op("select", b.op("lt", column, matrix.sizes[2]), value, 0))
    matrix.write(cx, kept)


FUNCTIONS: dict[str, Builtin] = {
    **{f"Matrix::{name}": _new for name in ("uninitialized", "from_value", "from_slice")},
    "cmma::fill": _fill,
    "cmma::load": _load,
    "cmma::load_with_layout": _load,
    "cmma::store": _store,
    "cmma::cast": _cast,
    "cmma::execute": _execute,
}

"""Arrays in memory: making them, and reading and writing their numbers and vectors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.rust import types
from kaio_nb.frontends.rust.context import Context
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.types import Type
from kaio_nb.frontends.rust.values import ONE, ZERO, Compound, Element, Number, Value, View
from kaio_nb.support.errors import CompileError

MAX_BYTES = {"shared": 48 * 1024, "local": 64 * 1024, "const": 64 * 1024}
MAX_LANES = 64
_WIDEST = 16  # the bytes that one instruction moves


def can_hold(type: Type) -> bool:
    """Memory holds numbers, vectors, atomics and arrays of them."""
    if types.is_reference(type):
        return False
    if types.head(type) in ("array", "Vector", "Atomic"):
        return can_hold(types.arguments(type)[0])
    return types.is_scalar(type)


def layout(cx: Context, type: Type) -> tuple[ir.Scalar, tuple[int, ...]]:
    """The numbers that make up a value, and their shape."""
    head, args = types.head(type), types.arguments(type)
    if head not in ("array", "Vector", "Atomic"):
        return cx.inference.scalar(type), ()
    dtype, shape = layout(cx, args[0])
    if head == "Atomic":
        return dtype, shape
    count = cx.inference.size(args[1])
    if head == "Vector" and not 1 <= count <= MAX_LANES:
        raise CompileError(f"a vector has 1 to {MAX_LANES} lanes, not {count}", cx.b.span)
    return dtype, (count, *shape)


def width(cx: Context, type: Type) -> int:
    return math.prod(layout(cx, type)[1])


def allocate(
    cx: Context, space: ir.Space, element: Type, length: int, node: Node, data: bytes = b""
) -> View:
    if not can_hold(element):
        raise node.error(f"{space} memory holds numbers and vectors, not {types.show(element)}")
    dtype, inner = layout(cx, element)
    if min(shape := (length, *inner)) < 1:
        raise node.error(f"an array needs at least one element, and this has {min(shape)}")
    if len(shape) > ir.MAX_RANK:
        raise node.error(f"an array has at most {ir.MAX_RANK} axes")
    nbytes = dtype.size * math.prod(shape)
    cx.shared_bytes += nbytes * (space == "shared")
    if (total := cx.shared_bytes if space == "shared" else nbytes) > MAX_BYTES[space]:
        limit = f"and the limit is {MAX_BYTES[space]}"
        cx.doubt(node.error(f"this needs {total} bytes of {space} memory, {limit}"))
    buffer = ir.Buffer(cx.naming, space, dtype, shape, data=data, span=cx.b.span)
    return View(buffer.name, buffer, element, ir.const(ir.I64, length), is_array=True)


def at(cx: Context, view: View, index: ir.Operand, text: str = "") -> View | Element:
    if types.head(view.element) != "array":
        return Element(view, index, text)
    element, length = types.arguments(view.element)
    axis = ir.Axis(index, view.length, ir.const(ir.I64, width(cx, view.element)), text=text)
    count, outer = ir.const(ir.I64, cx.inference.size(length)), (*view.outer, axis)
    return View(
        view.name, view.buffer, element, count, view.offset, outer, is_array=True, count=length
    )


def part(cx: Context, view: View, start: ir.Operand, end: ir.Operand) -> View:
    b = cx.b
    inside = b.op("and", b.op("le", start, end), b.op("le", end, view.length))
    text = f"{view.name}[", ir.Field(start), "..", ir.Field(end), "] is out of bounds: "
    length = f"{view.name} has length ", ir.Field(view.length)
    cx.check("out-of-bounds", b.op("and", b.op("ge", start, 0), inside), (*text, *length))
    offset = b.op("add", view.offset, b.op("mul", start, width(cx, view.element)))
    return View(view.name, view.buffer, view.element, b.op("sub", end, start), offset, view.outer)


def require_inside(
    cx: Context, name: str, index: ir.Operand, length: ir.Operand, hint: str = ""
) -> None:
    inside = cx.b.op("and", cx.b.op("ge", index, 0), cx.b.op("lt", index, length))
    text = f"{name}[", ir.Field(index), f"] is out of bounds: {name} has length ", ir.Field(length)
    cx.check("out-of-bounds", inside, text, hint)


def accesses(cx: Context, element: Element, together: bool = True) -> list[ir.Access]:
    """One for each lane. A vector's go `together`, as the parts of as few instructions as may."""
    view, b, type = element.view, cx.b, element.view.buffer.dtype

    def access(*axes: ir.Axis, part: tuple[int, int] | None = None) -> ir.Access:
        axes = (*view.outer, *axes)
        return ir.Access(view.buffer, type, type.size, view.offset, axes, view.name, part)

    lanes = width(cx, view.element)
    count = ir.const(ir.I64, lanes)
    own = ir.Axis(element.index, view.length, count, text=element.text)
    if element.lane is not None:
        return [access(own, ir.Axis(element.lane, count, ONE))]
    if lanes == 1:
        return [access(own)]
    run = math.gcd(lanes, _WIDEST // type.size)
    is_far = view.buffer.space in ("global", "shared") and not view.outer
    if not (together and is_far and run > 1 and type is not ir.BOOL):
        return [access(own, ir.Axis(ir.const(ir.I64, k), count, ONE)) for k in range(lanes)]
    guard = f"if {element.text or 'i'} < {view.name}.len() {{ ... }}"
    hint = f"its index and length count vectors of {lanes}; guard the access with `{guard}`"
    if view.shape and view.shape[1:] and "stride" in element.text:
        size = f"{view.name}.vector_size()"
        hint = f"its index counts vectors of {lanes}, and a stride numbers: divide it by `{size}`"
    require_inside(cx, view.name, element.index, view.length, hint)
    first, extent = b.op("mul", element.index, lanes), b.op("mul", view.length, lanes)
    axes = [ir.Axis(b.op("add", first, k), extent, ONE, checked=False) for k in range(lanes)]
    return [access(axis, part=(k % run, run)) for k, axis in enumerate(axes)]


def _constant(access: ir.Access) -> ir.Const | None:
    """The element of a constant array, where the compiler knows which one it is."""
    operands = [x for axis in access.axes for x in (axis.index, axis.extent, axis.stride)]
    known = [int(x.value) for x in (access.offset, *operands) if isinstance(x, ir.Const)]
    if access.buffer.space != "const" or len(known) <= len(operands):
        return None
    axes = list(zip(known[1::3], known[2::3], known[3::3], strict=True))
    if not all(0 <= index < extent for index, extent, _ in axes):
        return None
    start = (known[0] + sum(index * stride for index, _, stride in axes)) * access.unit
    data = access.buffer.data[start : start + access.unit]
    return ir.from_bits(access.type, int.from_bytes(data, "little"))


def assemble(type: Type, operands: Sequence[ir.Operand]) -> Value:
    """A number or a vector."""
    lanes = tuple(Number(operand, types.lane(type)) for operand in operands)
    return Compound(type, lanes) if types.head(type) == "Vector" else lanes[0]


def read(cx: Context, element: Element) -> Value:
    return assemble(element.type, [_constant(a) or cx.b.load(a) for a in accesses(cx, element)])


def write(cx: Context, element: Element, operands: Sequence[ir.Operand]) -> None:
    values = [cx.b.cast(operand, element.view.buffer.dtype) for operand in operands]
    for access, value in zip(accesses(cx, element), values, strict=False):
        cx.b.store(access, value)


@contextmanager
def each(cx: Context, view: View) -> Iterator[ir.Operand]:
    """What the caller emits runs for every index."""
    index = ir.Temp(ir.I64)
    with cx.b.nested() as body:
        yield index
    cx.b.emit(ir.For(ir.Label(), index, ZERO, view.length, ONE, tuple(body), cx.b.span, 1))


def copy(cx: Context, to: View, source: View) -> None:
    with each(cx, to) as index:
        target, item = at(cx, to, index), at(cx, source, index)
        if isinstance(target, View) and isinstance(item, View):
            copy(cx, target, item)
        elif isinstance(target, Element) and isinstance(item, Element):
            write(cx, target, [cx.b.load(access) for access in accesses(cx, item)])


def copied(cx: Context, view: View, node: Node) -> View:
    """An array's value at this moment, in memory that nothing else can change."""
    assert isinstance(view.length, ir.Const)
    result = allocate(cx, "local", view.element, int(view.length.value), node)
    copy(cx, result, view)
    return replace(result, is_temporary=True, count=view.count)

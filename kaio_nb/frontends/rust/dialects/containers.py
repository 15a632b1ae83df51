"""CubeCL's arrays, tensors, shared memory, sequences and atomics."""

from __future__ import annotations

from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.rust import functions, memory, places, storage, types
from kaio_nb.frontends.rust.calls import Builtin, Call
from kaio_nb.frontends.rust.context import Context
from kaio_nb.frontends.rust.dialects import kaio, std, vectors
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.types import Applied, Type
from kaio_nb.frontends.rust.values import (
    ONE,
    UNIT,
    ZERO,
    Compound,
    Element,
    Holder,
    Value,
    View,
    describe,
)

# Each operation of the IR, under its present name and its older one.
_UPDATES = ("add", "sub", "min", "max", "and", "or", "xor")
_ATOMICS = {
    **{prefix + name: name for name in _UPDATES for prefix in ("fetch_", "")},
    "exchange": "exch", "swap": "exch", "compare_exchange_weak": "cas", "compare_and_swap": "cas",
}  # fmt: skip


def _element_type(call: Call) -> Type:
    element = call.cx.frame.site.unknown((call.node, "element"))
    if not call.cx.inference.unify(call.type, Applied("slice", (element,))):
        raise call.node.error(f"{call.name} makes a slice, and not {types.show(call.type)}")
    return element


def _allocated(space: ir.Space, *counts: int, lined: int = 0) -> Builtin:
    """The length comes first. In a call with `lined` arguments, a line's size comes next."""

    def lower(call: Call) -> Value:
        call.expect(*counts)
        element = _element_type(call)
        if len(call.args) == lined:
            lane = types.lane(element) if types.head(element) == "Vector" else element
            element = types.vector(lane, call.count(1))
        view = memory.allocate(call.cx, space, element, call.count(0), call.node)
        return std.reference(replace(view, is_array=False))

    return lower


def _shared_value(call: Call) -> Value:
    call.expect(0)
    type = types.instantiate(types.bare(call.type), call.cx.frame.site, call.node)
    view = memory.allocate(call.cx, "shared", type, 1, call.node)
    return replace(std.reference(memory.at(call.cx, view, ZERO)), name=view.name)


def _from_data(call: Call) -> Value:
    call.expect(1)
    cx, (source,) = call.cx, call.node["arguments"].children
    with cx.b.nested(), cx.comptime():
        place = places.target(cx, cx.lower(source), source).place
        items = places.values_in(cx, place, source)
    element = _element_type(call)
    parts = tuple(vectors.cast(call, item, element) for item in items)
    view = functions.constant_array(cx, Compound(Applied("array", (element,)), parts), source)
    return replace(std.reference(replace(view, is_array=False)), is_mutable=False)


def view_of(call: Call, at: int = 0) -> View:
    ref = call.ref(at)
    if not isinstance(view := places.content(ref.place), View):
        raise call.args[at][1].error(f"expected a slice, found {describe(view)}")
    return replace(view, name=ref.name or view.name)


def _shape(call: Call) -> tuple[ir.Operand, ...]:
    if (shape := view_of(call).shape) is None:
        hint = "declare the kernel's parameter as `&Tensor<F>`"
        raise call.args[0][1].error(f"only a Tensor has `{call.name}`", hint)
    return shape


def _rank(call: Call) -> Value:
    call.expect(1)
    return std.size(call.cx, len(_shape(call)))


def _axis(call: Call) -> Value:
    """A tensor is C-contiguous, and its strides count numbers."""
    if call.name == "shape" and len(call.args) == 1:  # as a linear view has it
        return std.size(call.cx, view_of(call).length)
    call.expect(2)
    b, sizes, axis = call.cx.b, list(_shape(call)), call.index(1)
    if call.name == "stride":
        extents, sizes = sizes, [ONE for _ in sizes[:1]]
        for extent in reversed(extents[1:]):
            sizes.insert(0, b.op("mul", sizes[0], extent))
    name = view_of(call).name
    text = (
        f"{name}.{call.name}(",
        ir.Field(axis),
        f") is out of bounds: {name} has {len(sizes)} axes",
    )
    call.cx.check("out-of-bounds", b.op("lt", b.cast(axis, ir.U64), len(sizes)), text)
    result = sizes[0] if sizes else ONE
    for at, size in enumerate(sizes[1:], 1):
        result = b.op("select", b.op("eq", axis, at), size, result)
    return std.size(call.cx, result)


def _revectored(call: Call) -> Value:
    """The same numbers, in vectors of another size."""
    cx, b, view = call.cx, call.cx.b, view_of(call)
    old = memory.width(cx, view.element)
    call.expect(1 + (call.name == "with_line_size"))
    size: Type = old
    if call.name.startswith("with"):
        size = call.count(1) if call.args[1:] else call.unknown("size")
    if view.outer or types.head(view.element) == "array":
        raise call.node.error(f"{call.name} takes a slice of numbers or vectors")
    element = types.vector(types.lane(view.element), size)
    new = memory.width(cx, element)
    if old % new:
        text = (
            f"{view.name} starts ",
            ir.Field(view.offset),
            f" numbers in, which is no multiple of {new}",
        )
        cx.check("misaligned", b.op("eq", b.op("rem", view.offset, new), 0), text)
    length = view.length if old == new else b.op("quot", b.op("mul", view.length, old), new)
    return replace(call.ref(0), place=replace(view, element=element, length=length, is_array=False))


def sequence(cx: Context, values: list[Value], node: Node) -> Value:
    element = cx.frame.site.unknown((node, "element"))
    parts = tuple(places.conform(cx, value, element, node) for value in values)
    return Compound(Applied("Sequence", (element,)), parts)


def _new_sequence(call: Call) -> Value:
    call.expect(0)
    return Compound(types.bare(call.type))


def _insert(call: Call) -> Value:
    """`push` adds an item, and `insert` adds or replaces one."""
    call.expect(2 + (call.name == "insert"))
    cx, ref = call.cx, call.ref(0)
    storage.require_mutable(ref, call.args[0][1])
    holder = ref.place
    while isinstance(holder, Holder) and isinstance(holder.content, Holder):
        holder = holder.content
    if not isinstance(holder, Holder) or cx.is_conditional(holder.variable):
        hint = "fill it outside any branch, or in a loop with `#[unroll]`"
        raise call.node.error("a Sequence grows at compile time, so it cannot grow here", hint)
    held = holder.content
    assert isinstance(held, Compound)
    at = call.count(1) if call.name == "insert" else len(held.parts)
    if at > len(held.parts):
        raise call.args[1][1].error(f"the Sequence has only {len(held.parts)} items")
    value = places.conform(cx, call.args[-1][0], types.arguments(held.type)[0], call.args[-1][1])
    variable = replace(holder.variable, name=f"{holder.variable.name}[{at}]")
    # Memory and references that are made in a nested region must outlast it.
    item = storage.allocate(cx, value, replace(variable, is_late=True))
    holder.content = replace(held, parts=(*held.parts[:at], item, *held.parts[at + 1 :]))
    return UNIT


def _reversed(call: Call) -> Value:
    call.expect(1)
    value = call.value(0)
    assert isinstance(value, Compound)
    return replace(value, parts=value.parts[::-1])


def _atomic_element(call: Call) -> Element:
    place = places.content(call.ref(0).place) if call.args else UNIT
    if not isinstance(place, Element) or types.head(place.type) != "Atomic":
        raise call.node.error(f"{call.name} takes an atomic, as in `x[i].{call.name}(...)`")
    return place


def _update(call: Call) -> Value:
    return kaio.atomic(call, f"atomic_{_ATOMICS[call.name]}", _atomic_element(call), 1)


def _load_or_store(call: Call) -> Value:
    call.expect(1 + (call.name == "store"))
    cx, element = call.cx, _atomic_element(call)
    type = types.arguments(element.type)[0]
    value = places.conform(cx, call.args[1][0], type, call.args[1][1]) if call.args[1:] else None
    accesses = memory.accesses(cx, element, together=False)
    if value is None:
        return memory.assemble(type, [cx.b.load(access, True, "device") for access in accesses])
    for access, x in zip(accesses, places.operands(cx, value, len(accesses)), strict=True):
        cx.b.store(access, cx.b.cast(x, access.type), True, "device")
    return UNIT


_REVECTORED = (
    "with_vector_size", "with_vector_size_mut", "with_line_size", "as_vectorized",
    "as_vectorized_mut", "into_lined", "into_vectorized", "into_aligned",
)  # fmt: skip
FUNCTIONS: dict[str, Builtin] = {
    **{f"Atomic::{name}": _update for name in _ATOMICS},
    **{f"slice::{name}": _revectored for name in _REVECTORED},
    "Atomic::load": _load_or_store,
    "Atomic::store": _load_or_store,
    "Array::new": _allocated("local", 1),
    "Array::vectorized": _allocated("local", 2, lined=2),
    "Array::lined": _allocated("local", 2, lined=2),
    "Array::from_data": _from_data,
    "SharedMemory::new": _allocated("shared", 1),
    "SharedMemory::new_lined": _allocated("shared", 2, lined=2),
    "SharedMemory::vectorized": _allocated("shared", 2, lined=2),
    "SharedMemory::new_aligned": _allocated("shared", 2, 3, lined=3),
    "Shared::new": _shared_value,
    "Shared::new_slice": _allocated("shared", 1),
    "Shared::new_array": _allocated("shared", 1),
    "Shared::new_aligned_slice": _allocated("shared", 2),
    "slice::rank": _rank,
    "slice::shape": _axis,
    "slice::stride": _axis,
    "Sequence::new": _new_sequence,
    "Sequence::push": _insert,
    "Sequence::insert": _insert,
    "Sequence::rev": _reversed,
    "Sequence::reversed": _reversed,
}

"""Gives values places of their own, and writes to places.

A variable's number stays known at compile time until a branch or a loop that runs on the device
assigns to it. Where a loop has read it before that, the next pass knows better.
"""

from __future__ import annotations

from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.rust import memory, places, types
from kaio_nb.frontends.rust.context import Context
from kaio_nb.frontends.rust.items import Item
from kaio_nb.frontends.rust.places import conform, content, load
from kaio_nb.frontends.rust.resolution import field_types, fields_of
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.types import Applied, Type
from kaio_nb.frontends.rust.values import (
    Cell,
    Chosen,
    Compound,
    Element,
    Enum,
    Function,
    Holder,
    Iterator,
    Literal,
    Number,
    Pointer,
    Ref,
    Scalar,
    Value,
    Variable,
    View,
    describe,
    number,
    tuple_of,
)


def variant(type: Type, at: int, *fields: Value) -> Enum:
    return Enum(type, number(ir.const(ir.U32, at)), {at: tuple_of(*fields)})


def allocate(cx: Context, value: Value, variable: Variable) -> Value:
    """A new place that holds `value`."""
    node = variable.node
    cx.spend(node)
    match value:
        case Literal() | Number():
            return _cell(cx, value, variable)
        case Compound():
            is_vector = places.is_vector(value)
            parts = places.lanes(cx, value) if is_vector else value.parts
            names = _part_names(value.type, len(parts))
            owners = (replace(variable, name=variable.name + name) for name in names)
            made = Compound(value.type, tuple(map(allocate, [cx] * len(parts), parts, owners)))
            return Holder(made, variable) if types.head(value.type) == "Sequence" else made
        case Enum():
            return _enum(cx, value, variable)
        case View() if cx.is_comptime and value.buffer.space == "const":
            return allocate(cx, Compound(value.type, places.values_in(cx, value, node)), variable)
        case View():
            if not value.is_temporary and (variable.may_change or value.buffer.space != "const"):
                value = memory.copied(cx, value, node)
            return replace(value, is_temporary=False)
        case Ref() if variable.is_late or cx.is_marked(variable, "moves"):
            return Holder(_pointer(cx, value, variable), variable)
        case Function() | Iterator() if variable.is_late and cx.is_conditional(variable):
            what = "a function" if isinstance(value, Function) else "a range or an iterator"
            raise node.error(
                f"{what} cannot be chosen at run time", "use it in each branch instead"
            )
        case Function() if value.copy:
            value = value.copy()
    return Holder(value, variable)


def _part_names(type: Type, count: int) -> list[str]:
    if isinstance(head := types.head(type), Item):
        return [f".{field.name}" for field in fields_of(head)]
    return [f".{at}" if head == "tuple" else f"[{at}]" for at in range(count)]


def _cell(cx: Context, value: Scalar, variable: Variable) -> Cell:
    operand, name, scope = cx.operand(value), "", None
    if variable.is_shown and not variable.node.is_library and not cx.is_comptime:
        name, scope = variable.name, cx.frame.item.node.lines
    cell = Cell(ir.Slot(operand.type, name, scope), value.type, variable)
    if isinstance(value, Number):
        cell.widens, cell.is_length = value.widens, value.is_length and not variable.may_change
    _write(cx, cell, operand)
    return cell


def _write(cx: Context, cell: Cell, operand: ir.Operand) -> None:
    variable = cell.variable
    if cx.is_repeated(variable):
        cx.mark(variable, "varies", cell.was_folded)
    is_fixed = not (cx.is_conditional(variable) or cx.is_marked(variable, "varies"))
    operand = cx.b.cast(operand, cell.slot.type)
    cell.known = operand if is_fixed and isinstance(operand, ir.Const) else None
    if cell.known is None or not variable.is_comptime:
        cx.b.write(cell.slot, operand)


def _enum(cx: Context, value: Enum, variable: Variable) -> Enum:
    item = types.head(value.type)
    assert isinstance(item, Item)
    tag = allocate(cx, value.tag, replace(variable, is_shown=False))
    made, payloads = Enum(value.type, tag, {}, variable), dict(value.payloads)
    if cx.is_marked(variable, "changes variant"):
        for at in set(range(len(item.variants))) - set(payloads):
            blanks = (blank(cx, type, variable.node) for type in field_types(cx, value.type, at))
            payloads[at] = tuple_of(*blanks)
    for at, payload in sorted(payloads.items()):
        _add_payload(cx, made, at, payload, variable.is_late)
    return made


def _add_payload(cx: Context, place: Enum, at: int, payload: Value, is_late: bool) -> None:
    """A copy of the enum reads every payload, so one that may not be written starts as zeros."""
    assert place.variable is not None
    name = f"{place.variable.name}#{at}"
    owner = replace(place.variable, name=name, is_shown=False, is_late=is_late)
    with cx.b.nested() as writes:
        place.payloads[at] = allocate(cx, payload, owner)
    for statement in writes:
        cx.b.emit(statement)
        if is_late and isinstance(statement, ir.Write):
            cx.prologue.append(replace(statement, value=ir.const(statement.slot.type, 0)))


def blank(cx: Context, type: Type, node: Node) -> Value:
    """All zeros, or an enum's default variant, or else its first."""
    cx.spend(node)
    head, args = types.head(type), types.arguments(type)
    if types.is_scalar(type):
        return Number(ir.const(cx.inference.scalar(type), 0), types.bare(type))
    if head in ("Vector", "array"):
        count = 1 if head == "Vector" else cx.inference.size(args[1])
        cx.spend(node, count)
        return Compound(types.bare(type), (blank(cx, args[0], node),) * count)
    if head in ("tuple", "Sequence", "PhantomData"):
        parts = args if head == "tuple" else ()
        return Compound(types.bare(type), tuple(blank(cx, part, node) for part in parts))
    if not isinstance(head, Item):
        raise node.error(f"{types.show(type)} has no default value, and one is needed here")
    if head.kind == "struct":
        return Compound(types.bare(type), tuple(blank(cx, t, node) for t in field_types(cx, type)))
    marked = (at for at, each in enumerate(head.node.under("body")) if each.attribute("default"))
    at = next(marked, 0)
    if not head.variants:
        raise node.error(f"`{head.name}` has no variants")
    return variant(types.bare(type), at, *(blank(cx, t, node) for t in field_types(cx, type, at)))


def _pointer(cx: Context, ref: Ref, variable: Variable) -> Value:
    """A reference in a form that needs no temporaries."""
    ref = places.target(cx, ref, variable.node)
    place = content(ref.place)
    is_copy = not ref.is_mutable and types.head(place.type) not in ("Atomic", "slice")
    if is_copy and not isinstance(place, View):
        return allocate(cx, load(cx, place, variable.node), variable)
    if isinstance(place, Chosen):
        message = "a `&mut` to an element that is chosen at run time cannot be kept here"
        raise variable.node.error(message, "keep the index instead")
    if not isinstance(place, (View, Element)):
        return ref
    cells = tuple(
        _cell(cx, number(x), replace(variable, name=f"{variable.name}#{at}", is_shown=False))
        for at, x in enumerate(places.position(place))
    )
    return Pointer(replace(ref, place=place), cells, ref.type)


def store(cx: Context, place: Value, value: Value, node: Node) -> None:
    cx.spend(node)
    match place:
        case Holder():
            _replace(cx, place, value, node)
        case Cell():
            is_comptime = cx.is_comptime or place.variable.is_comptime
            if is_comptime and cx.is_conditional(place.variable):
                message = "this changes a variable at compile time, under a run-time condition"
                raise node.error(message, "take it out of `comptime!`")
            if place.widens and isinstance(value, Number) and value.operand.type.is_int:
                value = number(cx.b.cast(value.operand, place.slot.type))
            _write(cx, place, places.typed(cx, value, place.type, node))
        case Element():
            if types.head(place.type) == "Atomic":
                raise node.error("an atomic cannot be assigned to", "write `.store(value)`")
            value = conform(cx, value, place.type, node)
            memory.write(cx, place, places.operands(cx, value, memory.width(cx, place.type)))
        case Chosen():
            for at, option in enumerate(place.options):
                old, is_it = load(cx, option, node), cx.b.op("eq", place.index, at)
                new = conform(cx, value, old.type, node)
                store(cx, option, places.select(cx, is_it, new, old, node), node)
        case Enum(variable=Variable() as variable):
            value = conform(cx, value, place.type, node)
            assert isinstance(value, Enum)
            store(cx, place.tag, value.tag, node)
            for at, payload in value.payloads.items():
                if at in place.payloads:
                    store(cx, place.payloads[at], payload, node)
                    continue
                if cx.is_repeated(variable) and variable.is_mutable:
                    cx.mark(variable, "changes variant")
                _add_payload(cx, place, at, payload, is_late=True)
        case View() | Compound():
            _store_parts(cx, place, conform(cx, value, place.type, node), node)
        case _:
            raise node.error("only a variable or an element can be assigned to")


def _store_parts(cx: Context, place: View | Compound, value: Value, node: Node) -> None:
    if isinstance(place, View) and not place.is_array:
        raise node.error("a whole slice cannot be assigned to", "write `.copy_from_slice(...)`")
    if isinstance(place, View) and isinstance(value, View):
        memory.copy(cx, place, value)
        return
    targets = places.items(cx, place, node)
    if places.is_vector(value):
        parts: list[Value] = [*places.lanes(cx, value, len(targets))]
    else:
        parts = [*places.values_in(cx, value, node)]
    if len(parts) != len(targets):
        raise node.error(f"expected {len(targets)} items, found {len(parts)}")
    for target, part in zip(targets, parts, strict=True):
        store(cx, target, part, node)


def _replace(cx: Context, holder: Holder, value: Value, node: Node) -> None:
    held, variable = holder.content, holder.variable
    late = replace(variable, is_late=True)
    if held is None:
        holder.content = allocate(cx, conform(cx, value, holder.declared, node), late)
    elif isinstance(held, (Holder, Cell, Enum, View)) or _has_fixed_parts(held):
        store(cx, held, value, node)
    elif not cx.is_conditional(variable):
        holder.content = content(allocate(cx, conform(cx, value, held.type, node), late))
    elif isinstance(held, Pointer) and isinstance(value, Ref):
        _repoint(cx, held, places.target(cx, value, node), node)
    elif isinstance(held, Compound):
        _store_parts(cx, held, conform(cx, value, held.type, node), node)
    elif held != value:
        cx.mark(variable, "moves")
        message = f"{describe(value)} cannot be chosen or changed at run time"
        cx.doubt(node.error(message, "use it in each branch instead"))


def _has_fixed_parts(place: Value) -> bool:
    return isinstance(place, Compound) and types.head(place.type) != "Sequence"


def _repoint(cx: Context, pointer: Pointer, ref: Ref, node: Node) -> None:
    def outline(place: Value) -> object:
        view = place.view if isinstance(place, Element) else place
        if not isinstance(view, View):
            return None
        length = view.length if view.is_array else None
        return type(place), view.buffer, len(places.position(place)), view.shape, length

    place = content(ref.place)
    conform(cx, ref, pointer.type, node)
    if outline(place) != outline(pointer.template.place):
        message = "a kernel cannot choose between slices of different arrays at run time"
        raise node.error(message, "index them in each branch instead")
    for cell, operand in zip(pointer.cells, places.position(place), strict=True):
        store(cx, cell, number(operand), node)


def require_mutable(ref: Ref, node: Node) -> None:
    place = content(ref.place)
    view = place.view if isinstance(place, Element) else place
    if isinstance(view, View) and view.buffer.space == "const" and not ref.is_mutable:
        hint = f"write to a copy of it: `let mut copy = {ref.name};`"
        raise node.error(f"`{ref.name}` is read-only", hint)
    if ref.is_mutable:
        return
    if not ref.name:
        raise node.error("only a variable or an element can be assigned to")
    if not isinstance(view, View):
        hint = f"declare it as `mut {ref.name}`, and any reference to it with `&mut`"
        raise node.error(f"`{ref.name}` is not mutable", hint)
    fix = "`mut`, and any reference to it with `&mut`"
    if view.buffer.space == "global":
        fix = f"`&mut`, as in `&mut {types.show(Applied('slice', (view.element,)))}`"
    raise node.error(f"`{ref.name}` is read-only", f"to write to it, declare it with {fix}")


def temporary(cx: Context, value: Value, node: Node) -> Ref:
    """A place for a value that is borrowed with `&mut`."""
    return Ref(allocate(cx, value, cx.variable(node)), True, "a temporary")

"""Branches and exits, which are decided at compile time where they can be."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.rust import places, storage
from kaio_nb.frontends.rust.context import Context, Exited, Region
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.values import UNIT, Holder, Value, is_bare

Arm = Callable[[], Value]


def junction(cx: Context, node: Node) -> Holder:
    """A place for the value that meets where control flow joins."""
    return Holder(None, cx.variable(node, is_mutable=False))


def gather(cx: Context, result: Holder, value: Value, node: Node) -> None:
    if result.content is None and is_bare(value, int):
        # As an operand does, it may become the float that it meets.
        type = cx.frame.site.unknown((value.node, "join"), "number")
        value = replace(value, type=type)
    storage.store(cx, result, value, node)


def require_runtime(cx: Context, node: Node) -> None:
    if cx.is_comptime:
        hint = "use only constants and `#[comptime]` parameters in it"
        raise node.error("this must be decided at compile time, and it cannot be", hint)


def last_part(node: Node) -> Node:
    """Where a block's value comes from."""
    return last_part(node.children[-1]) if node.kind == "block" and node.children else node


def branch(cx: Context, condition: ir.Operand, node: Node, *arms: tuple[Arm, Node]) -> Value:
    """There are two arms, each with its place. If either gives no value, neither does the whole."""
    if isinstance(condition, ir.Const):
        return arms[not condition.value][0]()
    require_runtime(cx, node)
    result, bodies, values = junction(cx, node), [], []
    for arm, place in arms:
        with cx.b.nested() as body, cx.region(is_dynamic=True):
            bodies.append(body)
            try:
                values.append(arm())
            except Exited:
                continue
            if UNIT not in values:
                gather(cx, result, values[-1], last_part(place))
    cx.b.emit(ir.If(condition, tuple(bodies[0]), tuple(bodies[1]), cx.b.span))
    if not values:
        raise Exited
    return UNIT if UNIT in values else places.load(cx, result, node)


def when(cx: Context, condition: ir.Operand, node: Node, arm: Arm) -> None:
    branch(cx, condition, node, (arm, node), (lambda: UNIT, node))


def leave(cx: Context, region: Region, value: Value, node: Node, jumps: bool = True) -> None:
    """Give a region its value. If every thread in it gets here, no jump is needed."""
    if not any(r.is_dynamic for r in cx.regions if r.number >= region.number):
        region.value = value
        return
    region.is_dynamic = True
    assert region.result is not None
    gather(cx, region.result, value, node)
    if jumps:
        cx.b.emit(ir.Break(region.label, cx.b.span))


def exitable(cx: Context, node: Node, run: Callable[[Region], Value], name: str = "") -> Value:
    """Lower something that `leave` may leave, such as an inlined function."""
    result = junction(cx, node)
    with cx.b.nested() as body, cx.region(is_dynamic=False) as region:
        region.result, region.label = result, ir.Label(name)
        with suppress(Exited):
            leave(cx, region, run(region), node, jumps=False)
    for statement in (
        [ir.Block(region.label, tuple(body), cx.b.span)] if region.is_dynamic else body
    ):
        cx.b.emit(statement)
    if region.value is not None:
        return region.value
    if result.content is None:
        raise Exited
    return places.load(cx, result, node)


def end_thread(cx: Context) -> Value:
    cx.b.emit(ir.Return(cx.b.span))
    raise Exited

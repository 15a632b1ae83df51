"""Lowers loops, and the iterators that they go over. Some are unrolled at compile time."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from kaio_nb import ir
from kaio_nb.frontends.rust import control, operators, patterns, places, ranges, statements
from kaio_nb.frontends.rust.context import Context, Exited, Region, Target, handles
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.values import (
    UNIT,
    ZERO,
    Iterator,
    Number,
    Ref,
    Value,
    View,
    describe,
    number,
)


@handles("range_expression")
def _range(cx: Context, node: Node) -> Value:
    ends = [places.integer(cx, cx.lower(end), end, "the end of a range") for end in node.children]
    start = ends.pop(0) if ends and node.children[0].start == node.start else None
    return Iterator(start, ends[0] if ends else None, ".." not in node.tokens)


def iterator(cx: Context, value: Value, node: Node) -> Iterator:
    """`value.into_iter()`: a borrowed array gives references."""
    ref = places.target(cx, value, node)
    if isinstance(held := places.content(ref.place), Iterator):
        return held
    if (length := places.length(cx, held)) is None:
        hint = "write `for i in 0..n`, or `for v in x`"
        raise node.error(f"{describe(held)} is no range or array, so it has no items", hint)

    def item(index: Number) -> Value:
        found = places.element(cx, ref, index.operand, node)
        return found if isinstance(value, Ref) else places.read(cx, found, node)

    end = Number(length, ir.I64, is_length=True)
    return Iterator(number(ZERO), end, item=item, is_static=not isinstance(held, View))


def counted(
    cx: Context, source: Iterator, node: Node, by_count: bool = False
) -> tuple[ranges.Counter, Callable[[ir.Operand], Value]]:
    """The loop that goes over an iterator, and what gives the item for its index."""
    if source.start is None:
        raise node.error("a range that is looped over needs a start")
    last = source.end
    if last is None:
        type = source.start.type
        last = Number(ir.const(cx.inference.scalar(type), cx.inference.scalar(type).max), type)
    lanes = operators.alike(cx, [(source.start, node), (last, node)])
    (start, end), adapters = lanes.rows[0], list(source.adapters)
    if by_count:
        counter = ranges.by_count(cx.b, start, end, adapters, source.is_inclusive)
    else:
        is_length = isinstance(last, Number) and last.is_length
        counter = ranges.counter(
            cx.b, start, end, adapters, inclusive=source.is_inclusive, is_length=is_length
        )

    def item(index: ir.Operand) -> Value:
        at = Number(cx.b.cast(counter.item(cx.b, index), start.type), lanes.type, lanes.widens)
        return source.item(at) if source.item else at

    return counter, item


def adapted(cx: Context, source: Iterator, step: Value | None, node: Node) -> Iterator:
    """`.step_by(step)`, or `.rev()` for None."""
    if step is None:
        return replace(source, adapters=(*source.adapters, None))
    given = places.integer(cx, step, node, "a step")
    known = places.known(cx, given)
    operand = ir.const(ir.U64, known) if known and known > 0 else cx.operand(given)
    operand = cx.b.cast(operand, ir.I64) if operand.type.is_narrow else operand
    cx.check("assertion", cx.b.op("gt", operand, 0), ("the step must be above 0",))
    return replace(source, adapters=(*source.adapters, operand))


def _target(
    cx: Context, node: Node, whole: Region, iteration: Region, run: Callable[[], object]
) -> None:
    label = node.child("label")
    cx.frame.targets.append(Target(label.keys[0] if label else None, whole, iteration))
    try:
        with cx.scope():
            run()
    finally:
        cx.frame.targets.pop()


def _unrolled(cx: Context, node: Node, iterations: Iterable[Callable[[], object]]) -> Value:
    def run(whole: Region) -> Value:
        for iteration in iterations:
            cx.spend(node)

            def once(region: Region, iteration: Callable[[], object] = iteration) -> Value:
                _target(cx, node, whole, region, iteration)
                return UNIT

            control.exitable(cx, node, once)
        return UNIT

    return control.exitable(cx, node, run)


def _repeated(cx: Context, node: Node, run: Callable[[], object]) -> tuple[Region, ir.Body]:
    control.require_runtime(cx, node)
    result = control.junction(cx, node)
    with cx.b.nested() as body, cx.region(is_dynamic=True, is_loop=True) as region:
        region.result = result
        with contextlib.suppress(Exited):
            _target(cx, node, region, region, run)
    return region, tuple(body)


@handles("loop_expression", "while_expression")
def _loop(cx: Context, node: Node) -> Value:
    def stop() -> Value:
        control.leave(cx, cx.frame.targets[-1].whole, UNIT, node)
        raise Exited

    def run() -> object:
        test, body = node.fields.get("condition"), node["body"]
        if test and test.kind in ("let_condition", "let_chain"):
            return statements.conditional(
                cx, test, node, (lambda: cx.lower(body), body), (stop, node)
            )
        if test:
            control.when(cx, cx.b.op("not", statements.condition_of(cx, test)), test, stop)
        return cx.lower(body)

    if cx.is_comptime:
        return _unrolled(cx, node, itertools.repeat(run))
    region, body = _repeated(cx, node, run)
    cx.b.emit(ir.Loop(region.label, body, cx.b.span))
    if region.result is None or region.result.content is None:
        raise Exited  # nothing leaves the loop for what follows it
    return places.load(cx, region.result, node)


def _asks_to_unroll(cx: Context, node: Node) -> bool:
    if (attribute := node.attribute("unroll")) is None:
        return False
    given = attribute.fields.get("value")
    if attribute.child("token_tree"):
        given = attribute.contents("block")
    condition = statements.condition_of(cx, given) if given else ir.TRUE
    if not isinstance(condition, ir.Const):
        raise attribute.error("whether to unroll must be known at compile time")
    return bool(condition.value)


@handles("for_expression")
def _for(cx: Context, node: Node) -> Value:
    source = iterator(cx, cx.lower(node["value"]), node["value"])
    counter, item = counted(cx, source, node["value"])

    def run(index: ir.Operand) -> object:
        patterns.bind(cx, node["pattern"], item(index))
        return cx.lower(node["body"])

    bounds, type = (counter.start, counter.stop, counter.step), counter.start.type
    known = [int(bound.value) for bound in bounds if isinstance(bound, ir.Const)]
    is_asked = _asks_to_unroll(cx, node)
    if len(known) == 3 and known[2] and (is_asked or source.is_static or cx.is_comptime):
        indices = (ir.const(type, index) for index in range(*known))
        _unrolled(cx, node, (partial(run, index) for index in indices))
        return UNIT
    if is_asked and cx.dialect.name != "kaio":
        message = "this loop cannot be unrolled: its range is not known at compile time"
        cx.doubt(node["value"].error(message, "make its ends `#[comptime]`, or remove `#[unroll]`"))
    index = ir.Temp(type)
    region, body = _repeated(cx, node, lambda: run(index))
    cx.b.emit(ir.For(region.label, index, *bounds, body, cx.b.span, counter.direction))
    return UNIT


@handles("break_expression", "continue_expression")
def _exit(cx: Context, node: Node) -> Value:
    label, given = node.child("label"), [n for n in node.children if n.kind != "label"]
    is_break = node.kind == "break_expression"
    found = [
        target
        for target in cx.frame.targets
        if (target.name == label.keys[0] if label else target.iteration)
        and (is_break or target.iteration)
    ]
    if not found:
        raise node.error(f"`{node.brief}` is not inside {'that' if label else 'a'} loop")
    region = found[-1].whole if is_break else found[-1].iteration
    assert region is not None
    if region.is_loop and not is_break:
        cx.b.emit(ir.Continue(region.label, cx.b.span))
    else:
        control.leave(cx, region, cx.lower(given[0]) if given else UNIT, node)
    raise Exited

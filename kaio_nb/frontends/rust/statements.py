"""Lowers blocks, `let`, `if` and `match`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from kaio_nb import ir
from kaio_nb.frontends.rust import control, functions, macros, patterns, places, types
from kaio_nb.frontends.rust.context import Context, Exited, Region, Target, handles
from kaio_nb.frontends.rust.control import Arm
from kaio_nb.frontends.rust.items import ITEMS, Item, Namespace, is_test
from kaio_nb.frontends.rust.patterns import Match
from kaio_nb.frontends.rust.resolution import expansion, type_of
from kaio_nb.frontends.rust.syntax import Node, last_word
from kaio_nb.frontends.rust.values import UNIT, Enum, Ref, Value, describe, number

_MOST_NESTED_ARMS = 8  # more follow each other, and leave by a jump
_IGNORED = ("inner_attribute_item", "empty_statement", "label", *ITEMS)


@handles("block")
def _block(cx: Context, node: Node) -> Value:
    label = node.child("label")
    if label is None:
        return _statements(cx, node)

    def run(region: Region) -> Value:
        cx.frame.targets.append(Target(label.keys[0], region, None))
        try:
            return _statements(cx, node)
        finally:
            cx.frame.targets.pop()

    return control.exitable(cx, node, run)


def _statements(cx: Context, node: Node) -> Value:
    with cx.scope():
        return _in_scope(cx, node)


def _in_scope(cx: Context, node: Node) -> Value:
    """What they declare stays in the present scope, as the statements of a macro need."""
    result: Value = UNIT
    frame, known = cx.frame, cx.inference.namespaces
    has_items = any(child.kind in ITEMS for child in node.children)
    if has_items and not any(node in space.expansions for space in frame.namespace.chain()):
        known[node] = known.get(node) or Namespace.of(node.children, frame.namespace)
        frame.namespace = known[node]
    for child in node.children:
        if child.attributes and child.kind not in ITEMS and not _is_configured(child):
            continue
        if (call := macros.call_in(child)) and (block := expansion(cx, call)):
            result = cx.run(_in_scope, block)
            result = UNIT if ";" in child.tokens else result
        elif child.kind == "macro_definition":
            for key in macros.keys_in(child) & frame.names.keys():
                frame.names[key + macros.mark(child)] = frame.names[key]
        elif child.kind not in _IGNORED:
            result = cx.lower(child)
        elif child.kind == "empty_statement":
            result = UNIT
    return result


def _is_configured(node: Node) -> bool:
    """Whether a `#[cfg]` leaves a statement or an arm in."""
    if (attribute := node.attribute("cfg")) and not is_test(node):
        hint = "delete the attribute to keep what it marks, or else delete both"
        raise attribute.error("there are no features for this `#[cfg]` to choose by", hint)
    return attribute is None


@handles("unsafe_block", "parenthesized_expression", "else_clause")
def _inner(cx: Context, node: Node) -> Value:
    return cx.lower(node.children[0])


@handles("const_block")
def _const_block(cx: Context, node: Node) -> Value:
    with cx.comptime():
        return cx.lower(node["body"])


@handles("expression_statement")
def _expression(cx: Context, node: Node) -> Value:
    result = cx.lower(node.children[0])
    return UNIT if ";" in node.tokens else result


@handles("let_declaration")
def _let(cx: Context, node: Node) -> Value:
    pattern = node["pattern"]
    type = type_of(cx, node["type"]) if "type" in node.fields else types.ANY
    if "value" not in node.fields:
        patterns.declare_later(cx, pattern, type)
        return UNIT
    source = node["value"].bare()
    if pattern.kind == "macro_invocation" and last_word(pattern) == "size":
        name = pattern.contents("type").children[0].text
        cx.frame.generics[name] = places.count_of(cx, cx.lower(source), source)
        return UNIT
    if "alternative" in node.fields or any(
        n.kind == "ref_pattern" or "ref" in n.tokens for n in pattern.walk()
    ):
        _let_place(cx, node, Match(cx, pattern, cx.place(source)))
        return UNIT
    outer, cx.naming = cx.naming, pattern.text if pattern.kind == "identifier" else cx.naming
    try:
        value = cx.lower(source)
        is_shared = isinstance(value, Ref) and source.kind == "macro_invocation"
        if not (is_shared and types.head(type) == "array"):
            value = places.conform(cx, value, type, source)
    finally:
        cx.naming = outer
    if value == UNIT and source.kind == "block" and pattern.text[0] != "_" and type != UNIT.type:
        raise source.error("this gives no value", "a block's value is its last line, with no `;`")
    patterns.bind(cx, pattern, value, node.is_mutable)
    return UNIT


def _let_place(cx: Context, node: Node, match: Match) -> None:
    def otherwise() -> Value:
        if "alternative" not in node.fields:
            raise node["pattern"].error("this pattern may not match", "add an `else`")
        cx.lower(node["alternative"])
        raise node["alternative"].error("this `else` must leave, with `return` or `break`")

    control.when(cx, cx.b.op("not", match.condition), node, otherwise)
    match.bind()


def condition_of(cx: Context, node: Node) -> ir.Operand:
    value = cx.lower(node)
    if places.is_vector(value) and len(places.lanes(cx, value)) > 1:
        hint = "test one lane, or choose lane by lane with `select_many`"
        raise node.error(f"expected bool, found {describe(value)}", hint)
    return places.typed(cx, value, ir.BOOL, node)


def conditional(
    cx: Context, test: Node, node: Node, then: tuple[Arm, Node], otherwise: tuple[Arm, Node]
) -> Value:
    """The test may bind names for the first arm, as in `if let`."""
    if test.kind == "let_chain":
        return _chain(cx, test.children, node, then, otherwise)
    if test.kind != "let_condition":
        return control.branch(cx, condition_of(cx, test), node, then, otherwise)
    options = [(option, None, *then) for option in _alternatives(test["pattern"])]
    return _arms(cx, cx.place(test["value"]), options, node, otherwise)


def _chain(
    cx: Context, tests: list[Node], node: Node, then: tuple[Arm, Node], otherwise: tuple[Arm, Node]
) -> Value:
    names = cx.frame.names

    def outside() -> Value:
        with cx.scope():
            cx.frame.names = names
            return otherwise[0]()

    def rest() -> Value:
        return _chain(cx, tests[1:], node, then, (outside, otherwise[1]))

    return conditional(cx, tests[0], node, (rest, then[1]) if tests[1:] else then, otherwise)


@handles("if_expression")
def _if(cx: Context, node: Node) -> Value:
    then, otherwise = node["consequence"], next(iter(node.under("alternative")), None)
    first = (lambda: cx.lower(then)), then
    second = (lambda: cx.lower(otherwise) if otherwise else UNIT), otherwise or node
    result = conditional(cx, node["condition"], node, first, second)
    return result if otherwise else UNIT


def _alternatives(pattern: Node) -> list[Node]:
    """Those of `a | b` stay together unless they may bind names."""
    binds = any(
        n.kind in ("tuple_struct_pattern", "struct_pattern", "tuple_pattern")
        for n in pattern.walk()
    )
    if pattern.kind != "or_pattern" or not binds:
        return [pattern]
    return [option for child in pattern.children for option in _alternatives(child)]


@handles("match_expression")
def _match(cx: Context, node: Node) -> Value:
    arms: list[tuple[Node, Node | None, Arm, Node]] = []
    for arm in node.under("body"):
        pattern, value = arm["pattern"], arm["value"]
        if not _is_configured(pattern):
            continue
        guard, run = pattern.fields.get("condition"), partial(cx.lower, value)
        arms += [(option, guard, run, value) for option in _alternatives(pattern.children[0])]
    ref = cx.place(node["value"])

    def one_by_one(region: Region) -> Value:
        def leaving(arm: Arm, place: Node) -> Value:
            control.leave(cx, region, arm(), place)
            raise Exited

        for pattern, guard, arm, place in arms[:-1]:
            option = pattern, guard, partial(leaving, arm, place), place
            _arms(cx, ref, [option], node, (lambda: UNIT, node))
        return _arms(cx, ref, arms[-1:], node, None)

    if len(arms) > _MOST_NESTED_ARMS:
        return control.exitable(cx, node, one_by_one)
    return _arms(cx, ref, arms, node, None)


def _arms(
    cx: Context,
    ref: Ref,
    arms: Sequence[tuple[Node, Node | None, Arm, Node]],
    node: Node,
    otherwise: tuple[Arm, Node] | None,
) -> Value:
    """Each arm has a pattern, perhaps a guard, and its value with that one's place."""
    for at, (pattern, guard, arm, place) in enumerate(arms):
        match = Match(cx, pattern, ref)
        condition = match.condition
        if guard and condition != ir.FALSE:
            condition = _guarded(cx, match, guard)
        if condition == ir.FALSE:
            continue

        def taken(match: Match = match, arm: Arm = arm) -> Value:
            with cx.scope():
                match.bind()
                return arm()

        rest = arms[at + 1 :]
        if not (rest or otherwise):
            cx.check("assertion", condition, ("no arm of this `match` applies",))
            return taken()
        others = partial(_arms, cx, ref, rest, node, otherwise)
        last = rest[0][3] if rest else otherwise[1] if otherwise else node
        return control.branch(cx, condition, pattern, (taken, place), (others, last))
    if otherwise:
        return otherwise[0]()
    cx.check("assertion", ir.FALSE, ("no arm of this `match` applies",))
    return control.end_thread(cx)


def _guarded(cx: Context, match: Match, guard: Node) -> ir.Operand:
    def holds() -> Value:
        with cx.scope():
            match.bind()
            return number(condition_of(cx, guard))

    arms = (holds, guard), (lambda: number(ir.FALSE), guard)
    return places.typed(cx, control.branch(cx, match.condition, guard, *arms), ir.BOOL, guard)


def matches(cx: Context, node: Node) -> Value:
    """The `match` that `matches!` stands for."""
    pattern = node.under("body")[0]["pattern"]
    guard, yes = pattern.fields.get("condition"), lambda: number(ir.TRUE)
    arms = [(option, guard, yes, node) for option in _alternatives(pattern.children[0])]
    return _arms(cx, cx.place(node["value"]), arms, node, (lambda: number(ir.FALSE), node))


@handles("try_expression")
def _try(cx: Context, node: Node) -> Value:
    value = cx.lower(node.children[0])
    item = types.head(value.type)
    if not (isinstance(value, Enum) and isinstance(item, Item) and item.name == "Option"):
        raise node.error(f"`?` takes an Option, not {describe(value)}")
    some = item.variants.index("Some")
    is_none = cx.b.op("ne", places.typed(cx, value.tag, ir.U32, node), some)
    control.when(
        cx, is_none, node, lambda: functions.leave_function(cx, cx.lower(node.word("None")), node)
    )
    if some not in value.payloads:
        raise Exited
    return places.part(value.payloads[some], 0)

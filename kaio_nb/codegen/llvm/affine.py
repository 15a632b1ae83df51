"""Arithmetic on affine values with no vector, and comparisons decided from their end lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from kaio_nb import ir
from kaio_nb.analysis.intervals import MIRRORED, OPPOSITE
from kaio_nb.codegen.llvm.lanes import Lanes
from kaio_nb.codegen.llvm.values import (
    AFFINE_TYPES,
    Affine,
    Same,
    Test,
    Value,
    Vector,
    number,
    wrap,
)
from kaio_nb.ir.folding import COMPARISONS

MAX_STEP = 1 << 16  # so that the lanes of an affine value span far less than any type

_ANY_MULTIPLE = 1 << 30
_MAX_TEST_DEPTH = 8


def predicate(name: str, type: ir.Scalar) -> str:
    return name if name in ("eq", "ne") else ("s" if type.is_signed else "u") + name


def compute(lanes: Lanes, name: str, type: ir.Scalar, args: Sequence[Affine]) -> Value | None:
    """The result, where it can be had without a vector."""
    a, b = args[0], args[-1]
    by = b.known
    if name in ("add", "sub"):
        return _sum(lanes, name, a, b)
    if name == "neg":
        return _scale(lanes, a, -1)
    if name == "not":
        return _sum(lanes, "sub", Affine(type, "", -1), a)
    if name == "mul":
        if a.known is not None:
            a, by = b, a.known
        return None if by is None else _scale(lanes, a, int(by))
    if name in ("cast", "bitcast") and type in AFFINE_TYPES:
        return _convert(lanes, a, type)
    if by is None:
        return None
    if name in COMPARISONS and (first := a.known) is not None:
        return number(ir.BOOL, COMPARISONS[name](first, by))
    if name == "shl" and 0 <= by < type.bits:
        return _scale(lanes, a, 1 << int(by))
    if _is_aligned(lanes, a):
        width, t = lanes.width, f"i{type.bits}"
        if name == "shr" and width.bit_length() - 1 <= by < type.bits:
            shift = "ashr" if type.is_signed else "lshr"
            return Affine(type, lanes.code.pure(f"{shift} {t} {lanes.scalar(a)}, {by}"))
        if name == "and" and by == width - 1:
            return Affine(type, "", 0, 1)
        if name == "and" and by % width in (0, width - 1):
            base = lanes.code.pure(f"and {t} {lanes.scalar(a)}, {b.const}")
            return Affine(type, base, 0, int(by) & 1, width)
    return None


def _multiple(value: Affine) -> int:
    return value.multiple if value.base else _ANY_MULTIPLE


def _is_aligned(lanes: Lanes, value: Affine) -> bool:
    """Whether the lanes differ in their low bits only, so that none of them has wrapped."""
    return value.step == 1 and _multiple(value) >= lanes.width and value.const % lanes.width == 0


def _sum(lanes: Lanes, name: str, a: Affine, b: Affine) -> Affine | None:
    sign = 1 if name == "add" else -1
    step = a.step + sign * b.step
    if abs(step) > MAX_STEP:
        return None
    if not b.base or (not a.base and name == "add"):
        base = a.base or b.base
    else:
        base = lanes.code.pure(f"{name} i{a.type.bits} {a.base or 0}, {b.base}")
    const = wrap(a.type, a.const + sign * b.const)
    return Affine(a.type, base, const, step, min(_multiple(a), _multiple(b)))


def _scale(lanes: Lanes, a: Affine, by: int) -> Affine | None:
    by = wrap(a.type, by)
    if by == 1:
        return a
    if abs(a.step * by) > MAX_STEP:
        return None
    base = a.base and lanes.code.pure(f"mul i{a.type.bits} {a.base}, {by}")
    multiple = min(_ANY_MULTIPLE, a.multiple * (by & -by or 1))
    return Affine(a.type, base, wrap(a.type, a.const * by), a.step * by, multiple)


def _convert(lanes: Lanes, a: Affine, type: ir.Scalar) -> Affine | None:
    if type.size == a.type.size:
        return replace(a, type=type)
    if type.size < a.type.size:
        base = a.base and lanes.code.pure(f"trunc i64 {a.base} to i32")
        return Affine(type, base, wrap(type, a.const), a.step, a.multiple)
    if not a.base:
        first = a.const if a.type.is_signed else a.const & a.type.max
        fits = a.type.min <= first + a.step * (lanes.width - 1) <= a.type.max
        return Affine(type, "", first, a.step) if fits else None
    if a.step and not _is_aligned(lanes, a):
        return None
    extend = "sext" if a.type.is_signed else "zext"
    base = lanes.code.pure(f"{extend} i32 {lanes.scalar(a)} to i64")
    return Affine(type, base, 0, a.step, min(a.multiple, a.const & -a.const or _ANY_MULTIPLE))


def compare(lanes: Lanes, name: str, a: Value, b: Value, vector: Callable[[], str]) -> Test | None:
    """Compare an affine value with a uniform value."""
    if a.is_uniform:
        name, a, b = MIRRORED[name], b, a
    if not isinstance(a, Affine) or not b.is_uniform:
        return None
    code, type, bound = lanes.code, a.type, lanes.scalar(b)
    t, span = f"i{type.bits}", a.step * (lanes.width - 1)
    low, high = lanes.scalar(a), lanes.scalar(replace(a, const=wrap(type, a.const + span)))
    if span < 0:
        low, high = high, low
    if name in ("eq", "ne"):
        apart = code.pure(f"icmp ugt {t} {code.pure(f'sub {t} {bound}, {low}')}, {abs(span)}")
        return Test(vector, "false", apart) if name == "eq" else Test(vector, apart, "false")

    def holds_throughout(name: str) -> str:
        end = high if name in ("lt", "le") else low
        holds = code.pure(f"icmp {predicate(name, type)} {t} {end}, {bound}")
        if _is_aligned(lanes, a):
            return holds
        unwrapped = code.pure(f"icmp {predicate('le', type)} {t} {low}, {high}")
        return code.pure(f"and i1 {holds}, {unwrapped}")

    return Test(vector, holds_throughout(name), holds_throughout(OPPOSITE[name]))


def combine(
    lanes: Lanes, name: str, args: Sequence[Value], vector: Callable[[], str]
) -> Test | None:
    """`not`, `and` or `or` of tests and uniform bools."""
    code = lanes.code
    tests = []
    for arg in args:
        if isinstance(arg, Same):
            arg = Test(vector, arg.ref, code.pure(f"xor i1 {arg.ref}, true"))
        if not isinstance(arg, Test) or arg.depth == _MAX_TEST_DEPTH:
            return None
        tests.append(arg)
    a, b = tests[0], tests[-1]
    depth = 1 + max(a.depth, b.depth)
    if name == "not":
        return Test(vector, a.none, a.all, depth)

    def logic(name: str, left: str, right: str) -> str:
        if name == "and" and "false" in (left, right):
            return "false"
        return code.pure(f"{name} i1 {left}, {right}")

    dual = "or" if name == "and" else "and"
    return Test(vector, logic(name, a.all, b.all), logic(dual, a.none, b.none), depth)


def as_usual(values: Sequence[Value]) -> tuple[list[str], list[Value]]:
    """What the values are away from edges and the ends of rows, and the scalars that say so."""
    usuals = [v.usual if isinstance(v, Vector) else None for v in values]
    conditions = dict.fromkeys(usual[0] for usual in usuals if usual)
    return list(conditions), [u[1] if u else v for u, v in zip(usuals, values, strict=True)]


def unclamped(lanes: Lanes, name: str, args: Sequence[Affine]) -> tuple[str, Affine] | None:
    """The affine operand of `min` or `max`, and whether it is the result in every lane."""
    if name not in ("min", "max"):
        return None
    bound, line = sorted(args, key=lambda line: abs(line.step))
    test = compare(lanes, "le" if name == "min" else "ge", line, bound, lambda: "")
    return (test.all, line) if test else None


def all_of(lanes: Lanes, conditions: Sequence[str]) -> str:
    return reduce(lambda a, b: lanes.code.pure(f"and i1 {a}, {b}"), conditions)


def likely_step(name: str, args: Sequence[Value]) -> int | None:
    """What an integer result probably gains from lane to lane, as clamped indices mostly do."""
    steps = [arg.guess for arg in (args[1:] if name == "select" else args)]
    a, b, by = steps[0], steps[-1], args[-1].known
    if a is None or b is None:
        return None
    if name in ("add", "sub"):
        return a + b if name == "add" else a - b
    if name == "neg":
        return -a
    if not a and not b:
        return 0
    if name == "mul" and (left := args[0].known) is not None:
        return b * int(left)
    if name in ("mul", "shl") and by is not None and abs(by) <= MAX_STEP:
        return a * int(by) if name == "mul" else a << int(by) % 64
    if name in ("cast", "bitcast", "abs", "min", "max", "select"):
        return a or b
    small = by is not None and abs(by) < 8
    if name in ("rem", "and", "or", "xor") and not b and not small:
        return a
    if name == "quot" and not b and not small:
        return 0
    return 0 if name == "shr" and by is not None and by >= 3 else None

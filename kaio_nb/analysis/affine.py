"""Affine indices: how an integer follows from a thread's position.

`AffineForm` is the exact form, for when a launch's sizes are known. Without them, `warp_offsets`
proves that an index counts the lanes of a warp, and `access_spreads` guesses how accesses are
strided.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from kaio_nb import ir
from kaio_nb.ir.folding import fold
from kaio_nb.ir.operations import INTS

_FOLDED = frozenset({"floordiv", "quot", "mod", "shr", "min", "max"})
_KEEP_STEPS = frozenset({"add", "sub", "cast", "min", "max", "select", "rem"})
_NEAR_STEP = 4


@dataclass(frozen=True)
class AffineForm:
    """A constant plus multiples of positions, such as 256 * block_idx.x + thread_idx.x + 1."""

    constant: int
    terms: frozenset[tuple[str, int]] = frozenset()

    def plus(self, other: AffineForm, times: int = 1) -> AffineForm:
        terms = dict(self.terms)
        for name, factor in other.terms:
            terms[name] = terms.get(name, 0) + times * factor
        kept = frozenset(term for term in terms.items() if term[1])
        return AffineForm(self.constant + times * other.constant, kept)


def compute(name: str, a: AffineForm, b: AffineForm) -> AffineForm | None:
    """The result of an integer operation, if it is affine. Nothing is taken to wrap."""
    if name in ("add", "sub"):
        return a.plus(b, 1 if name == "add" else -1)
    if name == "mul" and not (a.terms and b.terms):
        return AffineForm(0).plus(a, b.constant) if a.terms else AffineForm(0).plus(b, a.constant)
    if name == "shl" and not b.terms and 0 <= b.constant < 64:
        return AffineForm(0).plus(a, 1 << b.constant)
    if name not in _FOLDED or a.terms or b.terms:
        return None
    result = fold(name, [ir.const(ir.I64, x.constant) for x in (a, b)], ir.I64)
    return AffineForm(int(result.value)) if result else None


def warp_offsets(
    index: ir.Operand,
    definitions: Mapping[ir.Operand, ir.Op],
    is_warp_multiple: Callable[[ir.Operand], bool],
) -> list[ir.Operand] | None:
    """If `index` is `thread_idx.x` plus products that are multiples of the warp size: those."""

    def source(value: ir.Operand) -> ir.Op | None:
        op = definitions.get(value)
        while op and op.name == "cast" and {op.dest.type, op.args[0].type} <= INTS:
            op = definitions.get(op.args[0])
        return op

    def is_offset(value: ir.Operand) -> bool:
        op = source(value)
        return op is not None and op.name == "mul" and any(map(is_warp_multiple, op.args))

    offsets = []
    while (op := source(index)) and op.name == "add":
        index, offset = op.args if is_offset(op.args[1]) else op.args[::-1]
        if not is_offset(offset):
            return None
        offsets.append(offset)
    return offsets if op and op.name == "thread_idx.x" else None


class Spread(NamedTuple):
    """How a value changes from thread to thread. A field has a bit for each axis of the block."""

    near: int = 0  # by a small step
    far: int = 0  # by a large step, as down a column
    irregular: int = 0

    @property
    def scattered(self) -> int:
        return self.far | self.irregular

    def join(self, other: Spread) -> Spread:
        return Spread(self[0] | other[0], self[1] | other[1], self[2] | other[2])

    def times(self, factor: ir.Operand) -> Spread:
        if isinstance(factor, ir.Const) and abs(factor.value) <= _NEAR_STEP:
            return self
        return Spread(0, self.near | self.far, self.irregular)


def access_spreads(body: ir.Body) -> Iterator[tuple[ir.Access, int, Spread]]:
    """Each access, the number of loops around it, and a guess at how its address spreads."""
    seen: defaultdict[object, Spread] = defaultdict(Spread)

    def visit(body: ir.Body, depth: int) -> Iterator[tuple[ir.Access, int, Spread]]:
        for s in body:
            sources = (s.slot,) if isinstance(s, ir.Read) else ir.operands(s)
            spread = reduce(Spread.join, map(seen.__getitem__, sources), Spread())
            name = s.name if isinstance(s, ir.Op) else ""
            if name.startswith("thread_idx"):
                spread = Spread(1 << "xyz".index(name[-1]))
            elif isinstance(s, ir.Op) and name == "mul" and s.dest.type.is_int:
                spread = spread.times(s.args[1])
            elif isinstance(s, (ir.Op, ir.Load, ir.Atomic)) and (
                name not in _KEEP_STEPS or s.dest.type.is_float
            ):
                spread = Spread(irregular=spread.near | spread.scattered)
            seen[s.slot if isinstance(s, ir.Write) else ir.defined(s)] = spread
            if isinstance(s, (ir.Load, ir.Store, ir.Atomic)):
                along = (seen[axis.index].times(axis.stride) for axis in s.access.axes)
                yield s.access, depth, reduce(Spread.join, along, seen[s.access.offset])
            for nested in ir.bodies(s):
                yield from visit(nested, depth + isinstance(s, (ir.Loop, ir.For)))

    return visit(body, 0)

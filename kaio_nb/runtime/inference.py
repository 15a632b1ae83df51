"""Works out a launch shape that was left out, from what the kernel does with its position."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from kaio_nb import ir
from kaio_nb.analysis import affine
from kaio_nb.analysis.affine import AffineForm
from kaio_nb.backends.protocol import Limits
from kaio_nb.passes import target
from kaio_nb.support.errors import Dim3, LaunchError
from kaio_nb.support.source import Span


class ShapeNeeded(LaunchError):
    """The user has to give what is `missing`: "grid" or "block"."""

    def __init__(self, message: str, span: Span, missing: str, example: str = "4") -> None:
        hint = f"pass --{missing} {example} to %%kernel, or call it as kernel[grid, block](...)"
        super().__init__(message, span, hint)
        self.missing = missing


def default_block(function: ir.Function, span: Span, max_threads: int | None = None) -> Dim3:
    used, block = target.positions_used(function), list(target.default_block(function))
    while max_threads and math.prod(block) > max_threads:
        block[max(2, 1, 0, key=block.__getitem__)] //= 2
    example = [size for size in block if size > 1] or [1]
    shared = [b for b in ir.buffers(function.body) if b.space == "shared" and not b.internal]
    if shared:
        why = "it uses shared memory, whose size goes with the block's"
        largest = max((buffer.shape or () for buffer in shared), key=math.prod)
        tile = [size - size % 8 or size for size in reversed(largest)]  # less halo and padding
        if len(tile) == len(example) and math.prod(tile) <= (max_threads or Limits().threads):
            example = tile
    elif not any(name.startswith("block_idx") for name in used):
        why = "it never looks past its own block"
    else:
        return block[0], block[1], block[2]
    message = f"{function.name} needs a block size: {why}"
    raise ShapeNeeded(message, span, "block", ",".join(map(str, example)))


def infer_grid(
    function: ir.Function, block: Dim3, known: Mapping[ir.Temp, int], span: Span
) -> Dim3:
    """Enough blocks to cover the longest axis or guard that the global index meets."""
    tracer, used = _Tracer(block, known), target.positions_used(function)
    tracer.body(function.body)
    grid = []
    for axis, size in zip("xyz", block, strict=True):
        lengths = tracer.exact.get(axis) or tracer.shifted.get(axis)
        if lengths:
            grid.append(max(0, -(-max(lengths) // size)))
        elif f"block_idx.{axis}" not in used:
            grid.append(1)
        else:
            raise ShapeNeeded(
                f"{function.name} needs a grid size: the global index along {axis} is never "
                "used, as it stands, as an array's index or compared with a length",
                span,
                "grid",
            )
    return grid[0], grid[1], grid[2]


@dataclass(frozen=True)
class _Guard:
    """A comparison of `index` with `length`, which holds `below` that length or from it on."""

    index: AffineForm
    length: int
    below: bool


_Value = AffineForm | frozenset[_Guard] | None
# For `a OP b`: whether it holds for small a, and what to add to b to get the first a beyond.
_COMPARISONS = {"lt": (True, 0), "le": (True, 1), "ge": (False, 0), "gt": (False, 1)}


class _Tracer:
    """One pass in program order, so a variable in a loop has the value of its first iteration."""

    def __init__(self, block: Dim3, known: Mapping[ir.Temp, int]) -> None:
        self.block = dict(zip("xyz", block, strict=True))
        self.temps: dict[ir.Temp, _Value] = {
            temp: AffineForm(value) for temp, value in known.items()
        }
        self.slots: dict[ir.Slot, _Value] = {}
        self.exact: dict[str, list[int]] = {}
        self.shifted: dict[str, list[int]] = {}
        self.global_index = {
            self.position(f"thread_idx.{axis}")
            .plus(self.position(f"block_idx.{axis}"), size)
            .terms: axis
            for axis, size in self.block.items()
        }

    def position(self, name: str) -> AffineForm:
        kind, _, axis = name.partition(".")
        if kind == "block_dim":
            return AffineForm(self.block[axis])
        if kind == "thread_idx" and self.block[axis] == 1:
            return AffineForm(0)
        return AffineForm(0, frozenset({(name, 1)}))

    def value(self, operand: ir.Operand) -> _Value:
        if isinstance(operand, ir.Const):
            return AffineForm(int(operand.value)) if operand.type.is_int else None
        return self.temps.get(operand)

    def guards(self, operand: ir.Operand) -> frozenset[_Guard]:
        value = self.value(operand)
        return value if isinstance(value, frozenset) else frozenset()

    def meet(self, index: _Value, length: _Value) -> None:
        if isinstance(index, AffineForm) and isinstance(length, AffineForm) and not length.terms:  # noqa: SIM102
            if axis := self.global_index.get(index.terms):
                found = self.shifted if index.constant else self.exact
                found.setdefault(axis, []).append(length.constant - index.constant)

    def body(self, body: ir.Body) -> None:
        for s in body:
            match s:
                case ir.Op():
                    self.temps[s.dest] = self.operation(s)
                case ir.Read():
                    self.temps[s.dest] = self.slots.get(s.slot)
                case ir.Write():
                    self.slots[s.slot] = self.value(s.value)
                case ir.Load() | ir.Store() | ir.Atomic():
                    for axis in s.access.axes if s.access.buffer.space == "global" else ():
                        self.meet(self.value(axis.index), self.value(axis.extent))
                case ir.Check(kind="out-of-bounds"):
                    self.use(s.condition, below=True)
                case ir.If():
                    self.branch(s)
                case ir.Block():
                    self.body(s.body)
                case ir.Loop() | ir.For():
                    self.loop(s)

    def use(self, condition: ir.Operand, below: bool) -> None:
        """Count the comparisons that let the low indices work. `i > 0` says nothing of the size."""
        for guard in self.guards(condition):
            if guard.below == below:
                self.meet(guard.index, AffineForm(guard.length))

    def branch(self, s: ir.If) -> None:
        before, after = self.slots, []
        for arm, holds in ((s.then, True), (s.otherwise, False)):
            leaves = bool(arm) and isinstance(arm[-1], (ir.Break, ir.Continue, ir.Return))
            if arm:
                self.use(s.condition, below=holds != leaves)
            self.slots = dict(before)
            self.body(arm)
            if not leaves:
                after.append(self.slots)
        self.slots = after[0] if after else before
        for slot, other in after[1].items() if len(after) == 2 else ():
            mine = self.slots.get(slot, other)
            if slot.type is ir.BOOL:
                self.slots[slot] = frozenset().union(
                    *(v for v in (mine, other) if isinstance(v, frozenset))
                )
            else:
                self.slots[slot] = mine if mine == other else None

    def loop(self, s: ir.Loop | ir.For) -> None:
        if isinstance(s, ir.For):
            self.meet(self.value(s.start), self.value(s.stop))
        self.body(s.body)
        self.slots |= {w.slot: None for w in ir.walk(s.body) if isinstance(w, ir.Write)}

    def operation(self, s: ir.Op) -> _Value:
        if "." in s.name:
            if s.span.via == ir.OTHER_AXES:
                return AffineForm(int("_dim" in s.name))
            return self.position(s.name)
        if s.name == "wrap_index":
            return self.value(s.args[0])
        if s.name == "select":
            self.use(s.args[0], below=True)
        if s.dest.type is ir.BOOL and s.name in ("and", "or", "select"):
            return frozenset().union(*map(self.guards, s.args))
        if s.dest.type is ir.BOOL and s.name == "not":
            return frozenset(_Guard(g.index, g.length, not g.below) for g in self.guards(s.args[0]))
        args = [value for value in map(self.value, s.args) if isinstance(value, AffineForm)]
        if not args or len(args) < len(s.args):
            return None
        if s.name == "cast":
            return args[0] if s.dest.type.is_int and not s.dest.type.is_narrow else None
        if len(args) != 2:
            return None
        return _guard(s.name, *args) if s.name in _COMPARISONS else affine.compute(s.name, *args)


def _guard(name: str, a: AffineForm, b: AffineForm) -> _Value:
    if bool(a.terms) == bool(b.terms):
        return None
    below, beyond = _COMPARISONS[name]
    if a.terms:
        return frozenset({_Guard(a, b.constant + beyond, below)})
    return frozenset({_Guard(b, a.constant + 1 - beyond, not below)})

"""Plans a block's code: which statements run once for the block, and which once for each group."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from kaio_nb import ir
from kaio_nb.analysis.intervals import MIRRORED, OPPOSITE
from kaio_nb.analysis.uniformity import Level, Uniformity
from kaio_nb.codegen.llvm.values import AFFINE_TYPES
from kaio_nb.passes.lowering.barriers import Phased

_MAX_RECOMPUTED = 32  # the operations that are cheaper to repeat than to keep in memory


@dataclass(eq=False)
class ParallelRegion:
    """Statements with no barrier, which each group runs in turn.

    `imports` are the temporaries of earlier regions that it uses, and `recomputed` the operations
    that give those which are not kept. `slots` says of each variable whether it is written.
    It is repeated `until` every live thread has set that variable.
    """

    body: list[ir.Statement] = field(default_factory=list)
    slots: dict[ir.Slot, bool] = field(default_factory=dict)
    imports: list[ir.Temp] = field(default_factory=list)
    recomputed: list[ir.Op] = field(default_factory=list)
    until: ir.Slot | None = None


class Plan:
    """`steps` maps the first statement of each joint body to what the block does there.

    `kept` are the temporaries and variables that outlive a region.
    """

    def __init__(self, phased: Phased, uniformity: Uniformity) -> None:
        self.phased = phased
        self.uniformity = uniformity
        self.steps: dict[ir.Statement, list[ir.Statement | ParallelRegion]] = {}
        self.regions: list[ParallelRegion] = []
        self.kept: set[ir.Temp | ir.Slot] = set()
        self._costs: dict[ir.Operand, int] = {}
        self._recipes: dict[ir.Operand, ir.Op] = {}
        self._homes: dict[ir.Operand, ParallelRegion] = {}
        self._users: Counter[ir.Slot] = Counter()
        self._body(phased.function.body)
        if phased.joint:
            for region in self.regions:
                self._link(region)

    def _body(self, body: ir.Body) -> None:
        if not body:
            return
        steps = self.steps[body[0]] = []
        region = ParallelRegion()

        def close() -> ParallelRegion:
            if region.body:
                steps.append(region)
                self.regions.append(region)
                self._users.update(list(region.slots))
            return ParallelRegion()

        for s in body:
            if s in self.phased.joint:
                region = close()
                steps.append(s)
                self.kept.update(
                    o for o in ir.operands(s) if isinstance(o, ir.Temp) and o in self._homes
                )
                for nested in ir.bodies(s):
                    self._body(nested)
            elif self._is_once(s, region):
                steps.append(s)
                if isinstance(s, (ir.Read, ir.Write)):
                    self._users[s.slot] += 2
            elif until := self.phased.repeats_until(s):
                region = close()
                self._add(s, region)
                region.until = until
                region = close()
            else:
                self._add(s, region)
        close()

    def _is_once(self, s: ir.Statement, pending: ParallelRegion) -> bool:
        """Whether the block can run it once, ahead of the statements that are pending."""
        if isinstance(s, ir.Op):
            level = self.uniformity.value(s.dest)
            if s.name.startswith(("thread_idx", "lane_id")):
                return False
        elif isinstance(s, (ir.Read, ir.Write)) and s.slot not in pending.slots:
            if not self.phased.joint:  # nothing is kept, so each group sets its own variables
                return False
            level = self.uniformity.value(s.slot)
        else:
            return False
        return level >= Level.BLOCK and self._homes.keys().isdisjoint(ir.operands(s))

    def _add(self, s: ir.Statement, region: ParallelRegion) -> None:
        region.body.append(s)
        for inner in ir.walk((s,)):
            if isinstance(inner, (ir.Read, ir.Write)):
                written = region.slots.get(inner.slot, False) or isinstance(inner, ir.Write)
                region.slots[inner.slot] = written
        if (temp := ir.defined(s)) is None:
            return
        self._homes[temp] = region
        if isinstance(s, ir.Op) and not temp.type.is_float:
            unknown = (self._costs.get(a, _MAX_RECOMPUTED) for a in s.args if a in self._homes)
            if (cost := 1 + sum(unknown)) <= _MAX_RECOMPUTED:
                self._costs[temp], self._recipes[temp] = cost, s

    def last_thread(self, region: ParallelRegion) -> ir.Operand | None:
        """A bound on `thread_idx.x` past which a region does nothing, as in a tree reduction."""
        work = [s for s in region.body if not isinstance(s, (ir.Op, ir.Read))]
        if len(work) != 1 or not self.kept.isdisjoint(map(ir.defined, region.body)):
            return None
        guard = work[0]
        if not isinstance(guard, ir.If) or (guard.then and guard.otherwise):
            return None
        return self._bound(guard.condition, bool(guard.then))

    def _bound(self, condition: ir.Operand, truth: bool) -> ir.Operand | None:
        op = self._recipes.get(condition)
        if op is None:
            return None
        if op.name == "not":
            return self._bound(op.args[0], not truth)
        if op.name == ("and" if truth else "or"):
            return self._bound(op.args[0], truth) or self._bound(op.args[1], truth)
        if op.name not in OPPOSITE:
            return None
        name = op.name if truth else OPPOSITE[op.name]
        for order, (x, bound) in ((name, op.args), (MIRRORED[name], op.args[::-1])):
            is_at_hand = bound not in self._homes and self.uniformity.value(bound) >= Level.BLOCK
            if order in ("lt", "le", "eq") and self._is_thread_x(x) and is_at_hand:
                if order == "lt" and isinstance(bound, ir.Const) and bound.value > 0:
                    return ir.const(bound.type, bound.value - 1)
                return bound
        return None

    def _is_thread_x(self, value: ir.Operand) -> bool:
        op = self._recipes.get(value)
        if op is None or value.type not in AFFINE_TYPES:
            return False
        return op.name == "thread_idx.x" or (op.name == "cast" and self._is_thread_x(op.args[0]))

    def _link(self, region: ParallelRegion) -> None:
        needed: set[ir.Operand] = set()

        def need(operand: ir.Operand) -> None:
            if operand in needed or self._homes.get(operand, region) is region:
                return
            needed.add(operand)
            if recipe := self._recipes.get(operand):
                for arg in recipe.args:
                    need(arg)
                region.recomputed.append(recipe)
            elif isinstance(operand, ir.Temp):
                region.imports.append(operand)
                self.kept.add(operand)

        for s in ir.walk(tuple(region.body)):
            for operand in ir.operands(s):
                need(operand)
        unset = _maybe_unset(tuple(region.body), set())
        self.kept.update(slot for slot in region.slots if self._users[slot] > 1 or slot in unset)


def _maybe_unset(body: ir.Body, written: set[ir.Slot]) -> set[ir.Slot]:
    """The variables that may be read before the body has written them."""
    unset = set()
    for s in body:
        if isinstance(s, ir.Write):
            written.add(s.slot)
        elif isinstance(s, ir.Read) and s.slot not in written:
            unset.add(s.slot)
        arms = [written.copy() for _ in ir.bodies(s)]
        for nested, own in zip(ir.bodies(s), arms, strict=True):
            unset |= _maybe_unset(nested, own)
        if isinstance(s, ir.If):
            written |= arms[0] & arms[1]
    return unset

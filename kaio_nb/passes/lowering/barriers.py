"""Makes every block barrier one that all live threads reach together.

Most kernels need only tidying. The rest become resumable: each thread runs until its next stop and
notes where that was, and a single barrier in an outer loop serves them all. A loop that waits for
another thread is a stop too, or lanes in lockstep would park the holder of a lock for ever.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from kaio_nb import ir
from kaio_nb.analysis.control_flow import (
    destination,
    has_block_barrier,
    is_unbounded,
    outward_exits,
)
from kaio_nb.analysis.dependence import MEMORY, Dependence
from kaio_nb.analysis.uniformity import Level, Uniformity, analyse
from kaio_nb.passes.lowering.interleaving import interleave
from kaio_nb.passes.lowering.resumable import Step, make_resumable
from kaio_nb.passes.rewriting import redirected


@dataclass(frozen=True)
class Phased:
    """`joint` holds the barriers and the statements that lead to or around them. Their conditions
    and bounds are the same for the whole block. Other statements leave only by returning.

    Where loops wait, the block must repeat `step` until each live thread has parked. It must also
    repeat each `Block` in `turns`, until each live thread has set that variable.
    """

    function: ir.Function
    joint: frozenset[ir.Statement] = frozenset()
    step: Step | None = None
    turns: dict[ir.Label, ir.Slot] = field(default_factory=dict)

    def repeats_until(self, s: ir.Statement) -> ir.Slot | None:
        if self.step and s is self.step.statement:
            return self.step.parked
        return self.turns.get(s.label) if isinstance(s, ir.Block) else None


def taking_turns(function: ir.Function) -> Phased | None:
    """The function with its far-striding loops interleaved, if the whole block reaches them."""
    stripped, turns = interleave(function)
    phased = None if stripped is function else _uniform(stripped)
    return phased and replace(phased, turns=turns)


def uniform_barriers(function: ir.Function, waiting: frozenset[ir.Label] = frozenset()) -> Phased:
    """`waiting` names the loops that must let other threads run. Expand block operations first."""
    if not waiting:
        if not has_block_barrier(function.body):
            return Phased(function)
        if phased := _uniform(function):
            return phased
    function, step = make_resumable(function, waiting)
    return Phased(function, frozenset(_joint(function.body)), step if waiting else None)


def _uniform(function: ir.Function) -> Phased | None:
    tidy = replace(function, body=_tidied(function.body, None, is_last=True))
    joint = _joint(tidy.body)
    return Phased(tidy, frozenset(joint)) if _agreed(joint, analyse(tidy)) else None


def _tidied(body: ir.Body, end: ir.Break | ir.Continue | None, is_last: bool) -> ir.Body:
    """Turn a guard around the kernel's last barriers into an early return, and keep exits that
    follow a body's last barrier to themselves. `end` is the exit that goes to the body's end."""
    marks = [at for at, s in enumerate(body) if has_block_barrier((s,))]
    if not marks:
        return body
    result = list(body[: marks[-1] + 1])
    tail = body[marks[-1] + 1 :]
    for at in marks:
        s, last = body[at], is_last and at == len(body) - 1
        if (
            isinstance(s, ir.If)
            and last
            and has_block_barrier(s.then) != has_block_barrier(s.otherwise)
        ):
            arms = [s.then, s.otherwise]
            kept = int(has_block_barrier(s.otherwise))
            rest, other = arms[kept], arms[1 - kept]
            exits = other and isinstance(other[-1], (ir.Break, ir.Return))
            other = (*(other[:-1] if exits else other), ir.Return(s.span))
            arms[kept], arms[1 - kept] = (), other
            result[at:] = [ir.If(s.condition, arms[0], arms[1], s.span), *_tidied(rest, end, True)]
        elif isinstance(s, ir.If):
            result[at] = ir.If(
                s.condition, _tidied(s.then, None, last), _tidied(s.otherwise, None, last), s.span
            )
        elif isinstance(s, ir.Block) and last:
            inner = redirected(s.body, (ir.Break, s.label), None)
            result[at:] = _tidied(inner, end, True)
        elif isinstance(s, (ir.Block, ir.Loop, ir.For)):
            exit = ir.Break if isinstance(s, ir.Block) else ir.Continue
            result[at] = replace(s, body=_tidied(s.body, exit(s.label, s.span), False))
    if end is not None and destination(end) in map(destination, outward_exits(tail)):
        label = ir.Label("rest")
        tail = (ir.Block(label, redirected(tail, destination(end), label), end.span),)
    return (*result, *tail)


def _joint(body: ir.Body) -> list[ir.Statement]:
    joint: list[ir.Statement] = []
    for s in body:
        leaves = any(not isinstance(exit, ir.Return) for exit in outward_exits((s,)))
        if leaves or has_block_barrier((s,)):
            joint.append(s)
            for nested in ir.bodies(s):
                joint += _joint(nested)
    return joint


def _agreed(joint: list[ir.Statement], uniformity: Uniformity) -> bool:
    deciding = (o for s in joint if isinstance(s, (ir.If, ir.For)) for o in ir.operands(s))
    return all(uniformity.value(operand) >= Level.BLOCK for operand in deciding)


def waiting_loops(function: ir.Function) -> frozenset[ir.Label]:
    """The loops whose ending depends on an atomic or a volatile load inside them."""
    return frozenset(
        s.label
        for s in ir.walk(function.body)
        if isinstance(s, (ir.Loop, ir.For)) and is_unbounded(s) and (seen := _observations(s.body))
        if not Dependence(s.body).dependents(seen, MEMORY).isdisjoint(outward_exits(s.body))
    )


def _observations(body: ir.Body) -> list[ir.Temp]:
    """The results of atomics and volatile loads, through which a thread can wait for another."""
    return [
        s.dest
        for s in ir.walk(body)
        if isinstance(s, ir.Atomic) or (isinstance(s, ir.Load) and s.volatile)
    ]

"""Tells which launches of a kernel are alike to the checker, so that one check serves them all."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from kaio_nb import ir
from kaio_nb.analysis.dependence import CONTROL, Dependence
from kaio_nb.runtime.call import Call
from kaio_nb.runtime.compiled import Compiled
from kaio_nb.support.bounded_cache import BoundedCache

if TYPE_CHECKING:
    from kaio_nb.checker import Report

_LEAST_STEPS = 375_000
_BYTES_PER_STEP = 100  # of the arrays, which the check copies and goes through
_MAX_REMEMBERED = 256


class Signature(NamedTuple):
    """A launch of one `Compiled`. Its `pattern` says which threads there are to race."""

    pattern: Hashable
    sizes: Hashable


class History:
    """`passed` has the launches that need no further check.

    The `steering` parameters are the integers that decide an address, a branch or a check, and
    `indexing` has the arrays whose contents decide an address. The `deciding` parameters are the
    arrays and floats whose values decide where or whether other threads' memory is touched.
    """

    def __init__(self, function: ir.Function) -> None:
        self.passed: BoundedCache[Signature, None] = BoundedCache(_MAX_REMEMBERED)
        flow, accesses = Dependence(function.body), list(ir.accesses(function.body))
        seeds: list[Hashable] = [o for s in accesses for o in ir.address_operands(s.access)]
        indices = flow.sources(seeds, stop=CONTROL)
        loads = (s.access.buffer for s in accesses if ir.defined(s) in indices)
        self.indexing = sorted({buffer.name for buffer in loads if buffer.space == "global"})
        seen = [s for s in accesses if s.access.buffer.space in ("global", "shared")]
        barriers = [s for s in flow.control if isinstance(s, ir.Barrier)]
        causes = flow.sources([*seeds, *(flow.control[s] for s in (*seen, *barriers))])
        loads = (s.access.buffer for s in accesses if ir.defined(s) in causes)
        self.deciding = {buffer.name for buffer in loads if buffer.space == "global"}
        for s in ir.walk(function.body):
            if isinstance(s, (ir.If, ir.For, ir.Check, ir.Collective, ir.Intrinsic)):
                seeds += ir.operands(s)[isinstance(s, ir.Collective) :]
        sources = flow.sources(seeds)
        numbers = [p for p in function.params if isinstance(p, ir.ScalarParam)]
        self.deciding |= {p.name for p in numbers if p.value.type.is_float and p.value in causes}
        self.steering = [p.name for p in numbers if p.value.type.is_int and p.value in sources]


_histories: WeakKeyDictionary[Compiled, History] = WeakKeyDictionary()


def history_of(call: Call) -> History:
    compiled = call.binding.compiled
    if compiled not in _histories:
        _histories[compiled] = History(compiled.function)
    return _histories[compiled]


def signature_of(call: Call) -> Signature:
    binding = call.binding
    arrays = tuple((array.shape, array.strides) for array in call.arrays.values())
    overlaps = tuple(
        tuple(r.offsets.items()) for r in binding.placement.regions if len(r.arrays) > 1
    )
    unset = tuple(region.may_be_unset for region in binding.placement.regions)
    integers = tuple(
        binding.scalars[name][1] for name in history_of(call).steering if name in binding.scalars
    )
    # A stride as large as a block takes a thread to another block's elements.
    threads = math.prod(call.block) if math.prod(call.grid) > 1 else math.inf
    reach = tuple(abs(number) >= threads for number in integers)
    return Signature(
        (call.block, tuple(size > 1 for size in call.grid), reach),
        (call.grid, call.shared_bytes, arrays, overlaps, unset, integers),
    )


def cost_of(call: Call, report: Report | None) -> int:
    nbytes = sum(array.nbytes for array in call.arrays.values())
    return max(_LEAST_STEPS, report.steps + nbytes // _BYTES_PER_STEP if report else 0)

"""What is really wrong with a launch, told from its results alone.

It races if they depend on the schedule, and reads undefined values if they depend on the fill. A
race that changes no result under these schedules goes unseen, so it errs toward "nothing".
"""

import math
from typing import NamedTuple

import numpy as np

from kaio_nb import ir
from kaio_nb.runtime.call import replan
from kaio_nb.sim.waiting import is_explicit
from tools.mutation.schedules import Endless, Fault, Program, Schedule

_LOCKSTEP = Schedule()
_FILLS = Schedule(fill=0x4B), Schedule(fill=0xCB)  # as f32, 13 million and its negative
_THREADS, _WARPS, _BLOCKS, _CACHED = (
    [Schedule(unit, backward, cached) for backward in (False, True)]
    for unit, cached in (("thread", False), ("warp", False), ("block", False), ("block", True))
)
_SLOWDOWN = 8  # a mutant that does so many times its original's work is taken to be endless
_SPARE_WORK = 10_000_000


def _same_bits(a, b):
    return (a == b) | ((a != a) & (b != b))


def _same_sum(a, b):
    """Float atomics round differently in each order."""
    epsilon = float(np.finfo(a.dtype).eps)
    a, b = a.astype(np.float64), b.astype(np.float64)
    typical = np.median(abs(b[np.isfinite(b)])) if np.isfinite(b).any() else 0
    return _same_bits(a, b) | (abs(a - b) <= min(0.05, 200 * epsilon) * (abs(b) + typical))


def _same_multiset(a, b):
    return _same_bits(np.sort(a, axis=None), np.sort(b, axis=None))


def _anything(a, b):
    return np.True_


class _Runs:
    def __init__(self, launch):
        self.launch, self.call = launch, launch.plan("sim")
        self.program = Program(self.call.for_simulator()[0])
        self.schedules = _THREADS + _WARPS * bool(self.program.warp_barriers)
        if math.prod(self.call.grid) > 1:
            self.schedules += _BLOCKS + _CACHED * bool(self.program.cacheable)
        self.work = {}

    def results(self, schedule, limit=math.inf):
        call = replan(self.call, self.launch.fresh_arguments())
        for name in self.launch.unset:
            call.arrays[name].view(np.uint8)[...] = self.fill(name, schedule)
        self.work[schedule] = self.program.run(call.for_simulator()[1], schedule, limit)
        return dict(call.arrays)

    def fill(self, name, schedule):
        """Each array has its own byte, so that a copy of an unset value does not look unset."""
        return schedule.fill and schedule.fill + 1 + sorted(self.launch.unset).index(name)

    def plain_waits(self):
        """How many loops poll with plain loads alone, which a compiler may make only once."""
        waits = self.program.code.waits.values()
        return sum(bool(w.polls) and not any(map(is_explicit, w.polls)) for w in waits)

    def adds_floats(self):
        return {
            s.access.buffer.name
            for s in ir.accesses(self.call.function.body)
            if isinstance(s, ir.Atomic) and s.name == "atomic_add" and s.dest.type.is_float
        }


class Truth(NamedTuple):
    """`defect` is "race", "fault", "undefined" or nothing."""

    defect: str = ""
    is_endless: bool = False


class Oracle:
    """It learns from an original what may differ between runs, such as the order of tickets."""

    def __init__(self, original):
        runs = _Runs(original)
        first, *others = (runs.results(s) for s in (_LOCKSTEP, *runs.schedules))
        self._work, self._tests = runs.work, {}
        for name, array in first.items():
            tests = [
                _same_bits,
                *[_same_sum] * (array.dtype.kind == "f"),
                _same_multiset,
                _anything,
            ]
            self._tests[name] = next(
                test for test in tests if all(test(array, other[name]).all() for other in others)
            )
        self._rounding, self._plain_waits = runs.adds_floats(), runs.plain_waits()

    def differ(self, first, second, rounding=()):
        """The arrays that differ by more than the original's do from run to run."""
        return [
            name
            for name, array in first.items()
            if not self._test(name, array, rounding)(array, second[name]).all()
        ]

    def _test(self, name, array, rounding):
        test = self._tests[name]
        rounds = name in {*rounding, *self._rounding} and array.dtype.kind == "f"
        return _same_sum if rounds and test is _same_bits else test

    def truth(self, mutant):
        runs = _Runs(mutant)

        def results(schedule):
            usual = self._work.get(schedule) or self._work[_THREADS[0]]
            return runs.results(schedule, _SLOWDOWN * usual + _SPARE_WORK)

        defect, may_hang = "", runs.plain_waits() > self._plain_waits
        try:
            usual = results(_LOCKSTEP)
            for schedule in runs.schedules:
                if self.differ(results(schedule), usual, runs.adds_floats()):
                    defect = "race"
                    break
            for schedule in _FILLS:
                filled = results(schedule)
                for name in mutant.unset:  # what no thread wrote still holds its fill
                    size, fill = filled[name].itemsize, runs.fill(name, schedule)
                    left = filled[name].view(f"V{size}") == np.void(bytes([fill] * size))
                    filled[name][left & (usual[name] == 0)] = 0
                if self.differ(filled, usual):
                    defect = defect or "undefined"
        except Fault:
            return Truth(defect or "fault", may_hang)
        except Endless as error:
            return Truth(defect or "fault" * error.args[0], is_endless=True)
        return Truth(defect, may_hang)

"""The launches that one cell makes, and the arrays that they use: a `context.Journal`.

Launches of one kernel, with one shape, on the same arrays are one `Step`, so a loop costs a look-up
for each. The steps are bounded, and of the launches past them only the last few leave a trace.
"""

from __future__ import annotations

import ctypes
import mmap
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kaio_nb.arrays import adapters, interop
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.cell.owners import allocation, array_or_none
from kaio_nb.cell.recording import fingerprint
from kaio_nb.cell.recording.lineage import Origin
from kaio_nb.cell.recording.repeatability import Effect, effects, operation_effect
from kaio_nb.runtime.cached_launch import CachedLaunch, pickers
from kaio_nb.runtime.call import Call, plan
from kaio_nb.runtime.compiled import Compiled
from kaio_nb.runtime.specialiser import Specialiser
from kaio_nb.support import context

if TYPE_CHECKING:
    from kaio_nb.checker import Report

MAX_STEPS_OF_A_KERNEL = 16
_MAX_STEPS = 128
_MAX_SHORTCUTS = 1024
_MAX_STRAYS = 64
_MAX_VERDICTS = 64


class Verdict(NamedTuple):
    """What the checker said of a launch. `unstable` is empty unless it found something."""

    findings: tuple[tuple[str, int], ...]
    unstable: frozenset[str]


# A launch is checked once, and a later cell may make it again.
_verdicts: weakref.WeakKeyDictionary[Compiled, dict[Hashable, Verdict]] = (
    weakref.WeakKeyDictionary()
)


def remember(call: Call, report: Report | None) -> None:
    """Call it with each report on one of the user's launches."""
    known = _verdicts.setdefault(call.binding.compiled, {})
    if report and (report.findings or len(known) < _MAX_VERDICTS):
        findings = tuple((finding.kind, finding.line) for finding in report.findings)
        unstable = report.unstable if findings else frozenset()
        known[call.grid, call.block, call.shared_bytes] = Verdict(findings, unstable)


@dataclass(eq=False)
class Tracked:
    """An array, which `argument` gives for as long as it lives.

    Once a launch writes it, it has a `label`, and may have the checksum of its `start` and a copy
    from `before`. It is `foreign` if another thread came to it first, and so in no fixed order.
    """

    argument: Callable[[], Any]
    address: int
    is_foreign: bool
    label: str = ""
    start: int | None = None
    before: fingerprint.Array | None = None

    @property
    def array(self) -> interop.Array | None:
        array = array_or_none(self.argument())
        is_unmapped = array is not None and getattr(_lender(array), "closed", False)
        return None if is_unmapped else array


@dataclass(eq=False)
class Step:
    """`checksums` are of what its first launch read, as far as that is known.

    `numbers` are its other arguments. `history` is a hash of those of the later launches, and is 0
    while they are the same. An operation of the library has no `kernel`.
    """

    name: str
    arrays: dict[str, Tracked]
    effects: Mapping[str, Effect]
    numbers: Mapping[str, object]
    checksums: dict[str, int] = field(default_factory=dict)
    kernel: Specialiser | None = None
    compiled: Compiled | None = None
    shape: tuple[Any, ...] = ()
    backend: str = ""
    signature: str = ""
    integers: Mapping[Hashable, int] = field(default_factory=dict)
    forms: Sequence[Hashable] = ()
    last: Hashable = None
    history: int = 0
    count: int = 1

    @property
    def verdict(self) -> Verdict:
        """Where this shape was not checked, it may have the races of any other."""
        known = _verdicts.get(self.compiled, {}) if self.compiled else {}
        others = frozenset[str]().union(*(verdict.unstable for verdict in known.values()))
        return known.get(self.shape, Verdict((), others))

    @property
    def reads(self) -> frozenset[str]:
        """The parameters on which any of its results depends."""
        return frozenset[str]().union(*(effect.reads for effect in self.effects.values()))

    def repeat(self, numbers: Hashable) -> None:
        self.count += 1
        if numbers != self.last:
            self.last, self.history = numbers, hash((self.history, numbers))

    def replan(self, changes: Mapping[str, object]) -> Call | None:
        """Its first launch, unless one of the arrays is gone."""
        arrays = {name: tracked.argument() for name, tracked in self.arrays.items()}
        if self.kernel is None or any(tracked.array is None for tracked in self.arrays.values()):
            return None
        given, (grid, block, shared_bytes) = {**self.numbers, **arrays, **changes}, self.shape
        arguments = {p.name: given[p.name] for p in self.kernel.parameters}
        is_checked = not (self.compiled and self.compiled.lowered.unreadable)
        return plan(self.kernel, arguments, grid, block, self.backend, shared_bytes, is_checked)


class Stray(NamedTuple):
    """An array that only a launch past the last step wrote."""

    argument: Callable[[], Any]
    address: int
    source: Compiled | Effect
    parameter: str


class Journal:
    """It keeps up to `limit` bytes of arrays alive, and reads as many ahead of launches.

    `habits` is asked at the first launch. Nothing is read in a cell that is timed, and nothing is
    copied unless some array may be unset. `skipped` is a reason to leave all the results out.
    """

    def __init__(self, limit: int, habits: Callable[[], Origin]) -> None:
        self.steps: list[Step] = []
        self.surplus: dict[str, int] = {}  # the launches of each kernel that has no more steps
        self.strays: deque[tuple[Any, ...]] = deque(maxlen=_MAX_STRAYS)
        self.limit, self.skipped, self.is_quiet, self.has_failed = limit, "", False, False
        self.is_undone = False  # A cell that failed has put back all that its launches wrote.
        self._may_hold, self._may_read, self.habits = limit, limit, cache(habits)
        self._shortcuts: dict[Hashable, Step] = {}
        self._by_launch: dict[Hashable, list[Step]] = {}
        self._tracked: dict[Hashable, Tracked] = {}
        self._held: set[Hashable] = set()
        self._written: set[int] = set()
        self._labels, self._counts = Counter[str](), Counter[str]()
        self._thread, self._lock = threading.get_ident(), threading.RLock()

    @property
    def is_timed(self) -> bool:
        return self.habits().is_timed

    def repeats(self, cached: CachedLaunch, args: Sequence[Any], values: Sequence[Any]) -> bool:
        """Every step here shows in the time of a launch."""
        addresses = cached.addresses(values)
        step = self._shortcuts.get((cached, addresses))
        if step is None:
            launch = cached.compiled, cached.shape, addresses
            if launch not in self._by_launch or not (step := self._find(launch, cached, args)):
                if cached.name not in self.surplus:
                    return not cached.written_at
                self.surplus[cached.name] += 1
                for at, name in cached.written_at:
                    if values[at] not in self._written:
                        self.strays.append((_weak(args[at]), values[at], cached.compiled, name))
                return True
        step.repeat(cached.numbers(values))
        return True

    def _find(self, launch: Any, cached: CachedLaunch, args: Sequence[Any]) -> Step | None:
        forms = [adapters.describe(argument)[0] for argument in cached.addresses(args)]
        step = next((s for s in self._by_launch.get(launch, ()) if s.forms == forms), None)
        if step and len(self._shortcuts) < _MAX_SHORTCUTS:
            self._shortcuts[cached, launch[2]] = step
        return step

    def launch(self, call: Call) -> None:
        if not call.written:
            return
        compiled, name = call.binding.compiled, call.kernel.name
        described = [_described(argument) for argument in call.arguments.values()]
        values = [value for _, value in described]
        of_arrays, of_numbers = pickers(list(call.arguments), values, call.arrays)
        shape, numbers = (call.grid, call.block, call.shared_bytes), of_numbers(values)
        launch = compiled, shape, of_arrays(values)
        forms = [form for form, _ in of_arrays(described)]
        with self._lock:
            for step in self._by_launch.get(launch, ()):
                if step.forms == forms:
                    step.repeat(numbers)
                    return
            given = {n: call.arguments[n] for n in call.arrays}
            if name in self.surplus:
                self._pass_over(name, {n: given[n] for n in call.written}, compiled)
                return
            scalars = {n: value for n, value in call.arguments.items() if n not in given}
            kept = {n: e for n, e in effects(compiled, call.checked).items() if n in call.written}
            step = self._add(name, given, kept, {**call.constants, **scalars})
            step.kernel, step.compiled, step.backend = call.kernel, compiled, call.backend.name
            step.shape, step.signature = shape, call.signature
            step.forms, step.last = forms, numbers
            known = zip(call.function.layout(), call.binding.integers(), strict=True)
            step.integers = {temp: number for temp, number in known if number is not None}
            if None not in launch[2]:
                self._by_launch.setdefault(launch, []).append(step)
            self._look_ahead(step)

    def operation(self, name: str, given: Mapping[Any, object], results: Sequence[object]) -> None:
        written = {
            "result" if len(results) == 1 else f"result {n}": np.asarray(result)
            if isinstance(result, np.generic)
            else result
            for n, result in enumerate(results)
        }
        name = f"ops.{name}"
        with self._lock:
            if name in self.surplus:
                self._pass_over(name, written, operation_effect(name, {}))
                return
            arrays = {f"argument {n}": a for n, a in given.items() if n != "out"}
            arrays = {n: a for n, a in arrays.items() if array_or_none(a) is not None}
            numbers = {str(n): value for n, value in given.items() if np.isscalar(value)}
            effect = operation_effect(name, arrays)
            self._add(name, arrays | written, dict.fromkeys(written, effect), numbers)

    def fail(self) -> None:
        self.has_failed = True

    def _pass_over(self, name: str, written: Mapping[str, object], source: object) -> None:
        self.surplus[name] += 1
        for parameter, argument in written.items():
            if (address := _described(argument)[1]) not in self._written:
                self.strays.append((_weak(argument), address, source, parameter))

    def _add(
        self,
        name: str,
        arrays: Mapping[str, object],
        writes: Mapping[str, Effect],
        numbers: Mapping[str, object],
    ) -> Step:
        step = Step(name, {n: self._track(a) for n, a in arrays.items()}, writes, numbers)
        self.steps.append(step)
        self._counts[name] += 1
        if self._counts[name] >= MAX_STEPS_OF_A_KERNEL or len(self.steps) >= _MAX_STEPS:
            self.surplus[name] = 0
        for parameter in writes:
            if not (tracked := step.arrays[parameter]).label:
                self._labels[label := f"{parameter} of {name}"] += 1
                tracked.label = label + f" #{self._labels[label]}" * (self._labels[label] > 1)
                self._written.add(tracked.address)
        return step

    def _track(self, argument: object) -> Tracked:
        """A function's own arrays are gone by the end of the cell, unless they are held."""
        array = array_or_none(argument)
        if array is None:
            array = argument = np.asarray(argument)
        key = interop.identity(array)
        if key not in self._tracked:
            whole = allocation(array)
            place = interop.locate(whole)
            if (
                place not in self._held
                and whole.nbytes <= self._may_hold
                and _lender(array) is None
            ):
                self._held.add(place)
                self._may_hold -= whole.nbytes
            # Autograd may yet claim a tensor, which could then not be read.
            kept = getattr(argument, "detach", lambda: argument)()
            getter = (lambda: kept) if place in self._held else self._watch(argument, key)
            is_foreign = threading.get_ident() != self._thread
            self._tracked[key] = Tracked(getter, _described(argument)[1], is_foreign)
        return self._tracked[key]

    def _watch(self, argument: object, key: Hashable) -> Callable[[], Any]:
        """When it dies, another array may get its address."""
        journal = weakref.ref(self)

        def forget(reference: object) -> None:
            if (self := journal()) and (tracked := self._tracked.pop(key, None)):
                self._written.discard(tracked.address)
                self._shortcuts.clear()
                self._by_launch.clear()

        return _weak(argument, forget)

    def _look_ahead(self, step: Step) -> None:
        """Note what the launch is about to read, and what it is about to write over."""
        if self.skipped or self.is_timed or context.root.recorders:
            return
        earlier = {s.arrays[name] for s in self.steps[:-1] for name in s.effects}
        for name, tracked in step.arrays.items():
            is_new = name in step.effects and tracked not in earlier
            array = tracked.array if is_new or name in step.reads else None
            if array is None or array.nbytes > self._may_read:
                continue
            self._may_read -= array.nbytes
            values = np.asarray(array)
            step.checksums[name] = fingerprint.checksum(fingerprint.plain(values))
            if is_new:
                tracked.start = step.checksums[name]
                if self.habits().unset:
                    tracked.before = values if isinstance(array, DeviceArray) else values.copy()


def _lender(array: interop.Array) -> object:
    """The owner of its memory, if that can take the memory away, as by closing a file."""
    base = getattr(allocation(array), "base", None)
    return base if isinstance(base, (mmap.mmap, memoryview, ctypes.Array)) else None


def _described(argument: object) -> adapters.Described:
    try:
        form, value = adapters.describe(argument)
    except Exception:
        return None, None
    return form, int(value) if type(form) is tuple else value  # which keeps no memory alive


def _weak(argument: object, callback: Callable[[Any], None] | None = None) -> Callable[[], Any]:
    try:
        return weakref.ref(argument, callback)
    except TypeError:
        return lambda: None

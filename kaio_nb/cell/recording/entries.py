"""Turns a cell's journal into an entry for each written array. See docs/nbval-record.md."""

from __future__ import annotations

import math
import weakref
import zlib
from collections import ChainMap, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from kaio_nb import backends, ir
from kaio_nb.arrays import adapters, interop
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.cell.owners import allocation, array_or_none, shares_memory, variables
from kaio_nb.cell.record import VERSION, finding_names
from kaio_nb.cell.recording import allowance, fingerprint, unwritten
from kaio_nb.cell.recording.agreement import UNORDERED
from kaio_nb.cell.recording.fingerprint import Array
from kaio_nb.cell.recording.journal import (
    MAX_STEPS_OF_A_KERNEL,
    Journal,
    Step,
    Stray,
    Tracked,
)
from kaio_nb.cell.recording.lineage import PLAIN, UNSEEDED, Lineage, Origin, merged
from kaio_nb.cell.recording.repeatability import Effect, Order, effects
from kaio_nb.cell.recording.script import Script
from kaio_nb.support.version import VERSION as RELEASE

Entry = dict[str, Any]
Keeper = Callable[[Array], object]

_MAX_ENTRIES = 32
_MAX_NUMBERS = 16
_READ_FACTOR = 8  # all of a cell's results together may be this many times the journal's limit
_TOO_LARGE = "is too large (see `KernelMagics.snapshot_bytes`)"
_IEEE = ("cuda", "cpu", "sim")
_RANDOM = ("ops.random", "ops.standard_normal", "ops.random_bits")
_FINDINGS = {"race": "depends on a race", "uninitialized": "depends on unset memory"}


@dataclass(eq=False)
class _Result:
    """A written array, with the launches that wrote it. `reason` is why it is left out."""

    tracked: Tracked
    array: interop.Array | None
    name: str
    writes: list[tuple[Step, Effect]] = field(default_factory=list)
    inherited: Origin = PLAIN
    reason: str = ""
    is_stray: bool = False
    entry: Entry = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"`{self.name}`" if self.name else f"`{self.tracked.label.replace(' of ', '` of ')}"

    @property
    def order(self) -> Order:
        return max(effect.order for _, effect in self.writes)


class Recorder:
    """A notebook's memory from cell to cell. `keep` gives what a record holds of a whole array."""

    def __init__(self, scope: Mapping[str, Any], keep: Keeper | None = None) -> None:
        self.lineage, self.keep = Lineage(scope), keep
        self._origins: dict[Hashable, tuple[Callable[[], Any], Origin]] = {}

    def journal(self, script: Script, limit: int) -> Journal:
        return Journal(limit, lambda: self.lineage.habits(script) | Origin(unset=bool(self.keep)))

    def record(self, journal: Journal, script: Script) -> dict[str, Any]:
        return _Cell(self, journal, script).record()

    def origin(self, array: interop.Array) -> Origin:
        owner, origin = self._origins.get(_place(array), (lambda: None, PLAIN))
        return PLAIN if owner() is None else origin

    def note(self, array: interop.Array, origin: Origin) -> None:
        self._origins = {key: v for key, v in self._origins.items() if v[0]() is not None}
        owner = array._pointer.memory if isinstance(array, DeviceArray) else allocation(array)
        self._origins[_place(array)] = weakref.ref(owner), origin


class _Cell:
    def __init__(self, recorder: Recorder, journal: Journal, script: Script) -> None:
        self._recorder, self._lineage = recorder, recorder.lineage
        self._journal, self._script = journal, script
        self._skipped = journal.skipped or "comes from a launch that failed" * journal.has_failed
        self._habits = journal.habits()
        self._has_surplus = any(journal.surplus.values())
        self._may_read = _READ_FACTOR * journal.limit
        self._variables = [
            (text, array)
            for text, value in variables(self._lineage.scope)
            if (issubclass(type(value), (np.ndarray, DeviceArray)) or interop.library_of(value))
            and (array := array_or_none(value)) is not None
        ]
        self._names = {interop.identity(a): text for text, a in reversed(self._variables)}
        self._results: dict[Tracked, _Result] = {}
        self._notes: list[str] = []
        for step in journal.steps:
            for parameter, effect in step.effects.items():
                self._result(step.arrays[parameter]).writes.append((step, effect))
        if self._has_surplus:
            self._add_surplus()

    def record(self) -> dict[str, Any]:
        results = sorted(self._results.values(), key=lambda result: not result.name)
        for number, result in enumerate(results):
            result.reason = self._reason(result)
            if number >= _MAX_ENTRIES:
                result.reason = f"is past the first {_MAX_ENTRIES} arrays"
        self._trace()
        findings: dict[str, set[tuple[str, int]]] = defaultdict(set)
        launches = []
        for step in (step for step in self._journal.steps if step.kernel):
            findings[step.name].update(step.verdict.findings)
            launches.append(f"{step.signature} {list(step.shape[0])} {list(step.shape[1])}")
        return {
            "version": VERSION,
            "results": {r.tracked.label: r.entry for r in results[:_MAX_ENTRIES]},
            "found": {name: finding_names(found) for name, found in findings.items() if found},
            "launches": list(dict.fromkeys(launches)),
            "left_out": self._left_out(results),
        }

    def _result(self, tracked: Tracked) -> _Result:
        if tracked not in self._results:
            array = tracked.array
            name = self._name_of(array)
            self._results[tracked] = _Result(tracked, array, name)
        return self._results[tracked]

    def _name_of(self, array: interop.Array | None) -> str:
        return "" if array is None else self._names.get(interop.identity(array), "")

    def _overlapping(self, array: interop.Array) -> dict[str, interop.Array]:
        return {text: other for text, other in self._variables if shares_memory(array, other)}

    def _holders(self, array: interop.Array | None) -> list[str]:
        """The variables through which it can be reached."""
        if array is None:
            return []
        return [text.partition("[")[0] for text in self._overlapping(array)]

    def _place_of(self, array: interop.Array) -> Entry:
        """The largest variable that it is a view of, and which view."""
        holders = self._overlapping(array)
        entry: Entry = {}
        if self._recorder.keep:
            entry["untouched"] = [text for text, _ in self._variables if text not in holders]
        if holders:
            text, whole = max(holders.items(), key=lambda item: item[1].nbytes)
            entry["place"] = [text]
            if interop.identity(array) != interop.identity(whole):
                size = array.dtype.itemsize
                start = (interop.locate(array)[1] - interop.locate(whole)[1]) // size
                steps = [stride // size for stride in array.strides]
                entry["place"].append(f"from element {start} in steps of {steps}")
        return entry

    def _add_surplus(self) -> None:
        """Past the last step, a loop over rows stands for their array, and variables count."""
        views: dict[Hashable, list[_Result]] = defaultdict(list)
        for result in self._results.values():
            if result.array is not None:
                views[_place(result.array)].append(result)
        spans = []
        for first, *others in (group for group in views.values() if len(group) > 1):
            assert first.array is not None
            whole = first.array = self._whole(first.array)
            first.name, first.tracked.before, first.tracked.start = self._name_of(whole), None, None
            spans.append(range(low := adapters.describe(allocation(whole))[1], low + whole.nbytes))
            for other in others:
                first.writes += other.writes
                self._results[other.tracked] = first
        strays = [Stray(*stray) for stray in self._journal.strays]
        strays = [stray for stray in strays if not any(stray.address in span for span in spans)]
        named = {self._name_of(array_or_none(stray.argument())): stray for stray in strays}
        for name, (argument, address, source, parameter) in named.items():
            if name and name not in (result.name for result in self._results.values()):
                effect = source if isinstance(source, Effect) else effects(source)[parameter]
                result = self._result(Tracked(argument, address, False, name))
                result.writes.append((Step(name, {}, {}, {}), effect))
                result.is_stray = True
        self._results = {result.tracked: result for result in self._results.values()}
        if "" in named or len(strays) == self._journal.strays.maxlen:
            self._notes += [
                f"the temporary arrays of {count:,} launches of {name}, past its first "
                f"{MAX_STEPS_OF_A_KERNEL} different ones"
                for name, count in self._journal.surplus.items()
                if count
            ]

    def _whole(self, view: interop.Array) -> interop.Array:
        whole = allocation(view)
        for _, array in self._variables:
            if _place(array) == _place(view) and array.nbytes == whole.nbytes:
                return array
        if not isinstance(whole, DeviceArray):
            return whole
        form = view.dtype, (whole.nbytes // view.dtype.itemsize,), (view.dtype.itemsize,)
        return DeviceArray(whole._backend, whole._pointer, *form)

    def _reason(self, result: _Result) -> str:
        """Why it cannot be compared at all, in words that follow "which"."""
        array, limit = result.array, self._journal.limit
        if self._skipped:
            return self._skipped
        for step, _ in result.writes:
            names = [name for name in step.effects if step.arrays[name] is result.tracked]
            if not (verdict := step.verdict).unstable.isdisjoint(names):
                kinds = (_FINDINGS[kind] for kind, _ in verdict.findings if kind in _FINDINGS)
                return next(kinds, "depends on what the checker found")
        if any(effect.reads_clock for _, effect in result.writes):
            return "depends on the clock"
        if result.order == Order.VALUES or any(_overflows(*write) for write in result.writes):
            return UNORDERED
        if self._habits.repeats and any(_reads(result, *w) for w in self._upstream(result)):
            return "depends on how often a timer repeats the launch"
        if result.tracked.is_foreign and not result.name:
            return "was made by another thread"
        if array is None:
            return "is gone: its memory was closed, or is past `KernelMagics.snapshot_bytes`"
        if isinstance(array, DeviceArray) and array.nbytes > limit:
            return _TOO_LARGE
        if not isinstance(array, np.ndarray) or array.nbytes > limit // 16:
            self._may_read -= array.nbytes
        return _TOO_LARGE * (self._may_read < 0)

    def _upstream(self, result: _Result) -> list[tuple[Step, Effect]]:
        """Its own writes, and those of all that they read."""
        found, pending = {result: None}, [result]
        while pending:
            for step, effect in pending.pop().writes:
                for other in self._read_results(step, effect):
                    if other not in found:
                        found[other] = None
                        pending.append(other)
        return [write for other in found for write in other.writes]

    def _read_results(self, step: Step, effect: Effect) -> list[_Result]:
        read = [step.arrays[name] for name in sorted(effect.reads & step.arrays.keys())]
        arrays = [array for tracked in read if (array := tracked.array) is not None]
        return [
            result
            for result in self._results.values()
            if result.tracked in read
            or (result.array is not None and any(shares_memory(result.array, a) for a in arrays))
        ]

    def _trace(self) -> None:
        """Make the entries in the order of the launches, since each passes its doubts on."""
        lineage, script = self._lineage, self._script
        fixed: dict[str, Origin] = {}
        done: dict[_Result, Origin] = {}
        loose = PLAIN  # of the results that no variable holds
        names, is_stale = ChainMap[str, Origin](), True
        for result in self._results.values():
            if is_stale:
                names = ChainMap(lineage.after(script, fixed, loose), lineage.names)
            own = self._earlier(result.array, names)
            result.inherited = merged(
                self._read_origin(step, effect, result, names, done)
                for step, effect in result.writes
            )
            if result.is_stray or (self._has_surplus and len(result.writes) > 1):
                result.inherited |= lineage.mentioned(script, names) | merged(done.values())
            origin = done[result] = self._fill(result, own)
            chosen = own | lineage.mentioned(script, names)  # as `y[r]` is, by `r`
            if result.array is not None and not (result.reason or chosen.cause or chosen.is_timed):
                result.entry |= self._place_of(result.array)
            holders = self._holders(result.array)
            fixed |= {name: merged([fixed.get(name, PLAIN), origin]) for name in holders}
            loose = loose if holders else loose | origin
            is_stale = origin != PLAIN
        for result, origin in done.items():
            if result.array is not None:
                self._recorder.note(result.array, origin)
        lineage.read(script, fixed, loose)

    def _earlier(self, array: interop.Array | None, names: Mapping[str, Origin]) -> Origin:
        """The origin of what an array held before this cell's launches."""
        if holders := self._holders(array):
            return merged(names.get(name, PLAIN) for name in holders)
        known = PLAIN if array is None else self._recorder.origin(array)
        return known | self._lineage.mentioned(self._script, names)

    def _read_origin(
        self,
        step: Step,
        effect: Effect,
        result: _Result,
        names: Mapping[str, Origin],
        done: Mapping[_Result, Origin],
    ) -> Origin:
        arrays = {text.partition("[")[0] for text, _ in self._variables}
        scope = self._lineage.scope
        others = (w for w in self._script.words if w not in arrays and not callable(scope.get(w)))
        origins = []
        if step.numbers:
            origins += [names.get(word, PLAIN) for word in others]
            origins.append(self._lineage.arguments(self._script, names))
        read = effect.reads & step.arrays.keys()
        origins += [self._earlier(step.arrays[name].array, names) for name in sorted(read)]
        for other in self._read_results(step, effect):
            if other is not result:  # In a loop, it may be one whose entry is still to come.
                origins.append(done.get(other) or _doubt(other))
        if step.name in _RANDOM and not {"seed", "1"} & step.numbers.keys():
            origins.append(Origin(UNSEEDED))
        return replace(merged(origins).of_values, unset=False, is_timed=False)

    def _fill(self, result: _Result, own: Origin) -> Origin:
        """Make its entry. Gives its origin, for what is computed from it."""
        entry = result.entry = {"name": result.name} if result.name else {}
        if result.is_stray or result.tracked.is_foreign:
            entry["by_name"] = True
        if result.reason or result.array is None:
            entry["left_out"] = result.reason
            return _doubt(result)
        array = np.asarray(result.array)
        values = fingerprint.plain(array)
        entry |= {"dtype": array.dtype.name, "shape": list(array.shape)}
        allowed = allowance.of_writes(
            values, result.writes, result.inherited, self._launches(result)
        )
        entry |= self._repeatability(result, allowed.is_exact) | allowed.entry()
        doubt = result.inherited.cause
        if values.size != array.size:
            entry["parts"] = values.size // array.size
        mask = None
        if _reads(result, *result.writes[0]):
            own = replace(own, unset=False)  # as in `+=`, so something must have set it
        if own.unset or own.cause or self._recorder.keep:
            mask = unwritten.mask(result.tracked, values, result.writes)
        has_kept = mask is None or bool(mask.any())
        if mask is None:
            doubt = doubt or own.cause
        may_be_unset = own.unset or own.cause or isinstance(result.array, DeviceArray)
        if self._recorder.keep and (doubt or allowed.is_rough or (has_kept and may_be_unset)):
            entry["beyond_version_1"] = True
        if doubt:
            entry["doubt"] = doubt
        if result.order == Order.PLACES:
            entry["any_order"] = True
        entry |= describe(
            values, allowed.scale, result.order == Order.PLACES, mask, self._recorder.keep
        )

        origin = Origin(doubt, allowed.passed_on, allowed.jumps != "") | _doubt(result)
        if mask is not None and (count := int(np.count_nonzero(mask))) and (own.unset or own.cause):
            what = own.cause or "unset memory"
            elements = f"{count:,} unwritten element{'s' * (count > 1)}"
            self._notes.append(f"{elements} of {result.title}, from {what}")
            origin |= Origin(own.cause or f"{result.title}, which has unset elements", unset=True)
        if allowed.is_rough:
            origin |= Origin(f"{result.title}, which is mostly rounding errors")
        return origin | Origin(tolerance=own.tolerance * has_kept, jumps=own.jumps and has_kept)

    def _launches(self, result: _Result) -> int:
        steps = {step for step, _ in self._upstream(result)}
        return sum(step.count for step in steps) + sum(self._journal.surplus.values())

    def _repeatability(self, result: _Result, is_exact: bool) -> Entry:
        """Two runs with the same `inputs` and the same `arithmetic` give the same bits."""
        writes = result.writes
        if any(step.count > 1 for step, _ in writes):  # Only the first launch's inputs were seen.
            writes = self._upstream(result)
        others = [effect for write in writes if write not in result.writes for effect in write[1:]]
        steps = list(dict.fromkeys(step for step, _ in writes))
        entry: Entry = {"numbers": _numbers(steps), "start": result.tracked.start}
        inputs = [
            step.checksums.get(name) for step, effect in writes for name in sorted(effect.reads)
        ]
        if (
            None in inputs
            or self._habits.writes
            or self._has_surplus
            or not all(step.kernel for step in steps)
            or any(effect.sums or effect.order for effect in others)
        ):
            return entry
        numbers = [_text(value) for step in steps for value in step.numbers.values()]
        uncertain = [text for text in numbers if "." in text or result.inherited.cause]
        entry["inputs"] = _crc(inputs, uncertain, [step.history for step in steps])
        is_exact = is_exact and all(effect.is_exact for effect in others)
        machines = sorted({_machine(step, is_exact) for step in steps})
        if "" not in machines:
            launches = [(s.shape, s.count, [*map(_text, s.numbers.values())]) for s in steps]
            entry["arithmetic"] = f"{', '.join(machines)} {_crc(launches)}"
        return entry

    def _left_out(self, results: Iterable[_Result]) -> list[str]:
        groups: dict[str, list[str]] = defaultdict(list)
        for result in results:
            if result.reason:
                groups[f"{{}}, which {result.reason}"].append(result.title)
            elif doubt := result.entry.get("doubt"):
                groups[f"{{}}, wherever it differs, as it is computed from {doubt}"].append(
                    result.title
                )
            elif result.order == Order.PLACES:
                groups["the order of {}, which atomics decide"].append(result.title)
        lines = []
        for text, titles in groups.items():
            more = f" and {len(titles) - 4:,} more" * (len(titles) > 4)
            each = "each of " * (len(titles) > 1)
            lines.append(text.replace("{}", f"{each}{', '.join(titles[:4])}{more}", 1))
        return lines + self._notes[:_MAX_ENTRIES]


def describe(
    values: Array, scale: float, any_order: bool, mask: Array | None, keep: Keeper | None
) -> Entry:
    """The part of an entry that holds the values. `mask` has the elements that were not written."""

    def one(array: Array) -> Entry:
        array = np.sort(fingerprint.elements(array)) if any_order else array
        entry = fingerprint.fingerprint(array, scale)
        if keep and "values" not in entry:
            entry["whole"] = keep(fingerprint.elements(array))
        return entry

    if mask is None:
        return one(values)
    is_small = fingerprint.is_small(values)
    if is_small and not any_order:
        return one(values) | {"unwritten": fingerprint.encode(np.packbits(mask))}
    if not values[mask].any():
        return one(values) | {"written": {}}
    written = one(np.where(mask, np.zeros((), values.dtype), values))
    return written | {"written": {}} if is_small else one(values) | {"written": written}


def _reads(result: _Result, step: Step, effect: Effect) -> bool:
    return any(step.arrays.get(name) is result.tracked for name in effect.reads)


def _doubt(result: _Result) -> Origin:
    if result.reason and not result.reason.startswith("is "):
        return Origin(f"{result.title}, which {result.reason}")
    if result.order == Order.PLACES:
        return Origin(f"{result.title}, whose order atomics decide")
    return result.inherited


def _overflows(step: Step, effect: Effect) -> bool:
    """Whether more threads wanted a place than there were, so that the first to come got them."""
    if not effect.limits:
        return False
    arrays = (step.arrays[name].array for name in effect.counters & step.arrays.keys())
    taken = max((np.asarray(a).max(initial=0) for a in arrays if a is not None), default=0)
    for sources in effect.limits:
        numbers = [n.value if isinstance(n, ir.Const) else step.integers.get(n, 0) for n in sources]
        if 0 < max(numbers, default=0) < taken:
            return True
    return False


def _machine(step: Step, is_exact: bool) -> str:
    """What decides the last bits. It is empty where that is not known, as for a driver's."""
    backend = backends.get(step.backend)
    kind, compiler = backend.name.partition(":")[0], ""
    if step.kernel and step.kernel.module.language == "cuda":  # NVRTC decides what is fused.
        from kaio_nb.toolchain import nvrtc

        compiler = f" NVRTC {nvrtc.version()}"
    if step.kernel and step.kernel.module.language == "triton":
        import triton

        compiler = f" Triton {triton.__version__}"
    if step.compiled and step.compiled.lowered.unreadable:
        return ""
    if is_exact and kind in _IEEE:
        return f"exact{compiler}"
    return {"cpu": f"cpu {RELEASE}{compiler}", "cuda": f"{backend.device} {RELEASE}{compiler}"}.get(
        kind, ""
    )


def _numbers(steps: Iterable[Step]) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for step in steps:
        for name, value in step.numbers.items():
            number = float(value) if isinstance(value, Real) else math.inf
            if math.isfinite(number) and len(numbers) < _MAX_NUMBERS:
                numbers.setdefault(name[:24], int(number) if number % 1 == 0 else number)
    return numbers


def _text(value: object) -> str:
    """The same for equal values under any release of numpy. A float's has a point."""
    if isinstance(value, (tuple, list)):
        return str([*map(_text, value)])
    if isinstance(value, np.ndarray):
        return f".{fingerprint.checksum(value)}"
    if isinstance(value, (float, complex, np.inexact)):
        return f".{complex(value)!r}"
    return str(int(value)) if isinstance(value, (int, np.integer)) else ""


def _crc(*parts: object) -> str:
    return f"{zlib.crc32(repr(parts).encode()):08x}"


def _place(array: interop.Array) -> Hashable:
    return interop.locate(allocation(array))

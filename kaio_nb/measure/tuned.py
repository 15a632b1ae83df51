"""`autotune`: a kernel that finds its best launch for each kind of input, and remembers it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from types import CodeType, FunctionType
from typing import Any
from unicodedata import normalize

import numpy as np

from kaio_nb import ir
from kaio_nb.arrays.adapters import forms_of
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.backends import devices
from kaio_nb.measure.space import SHAPES, Candidate, Names, Rule, label, size_class
from kaio_nb.measure.space import candidates as list_candidates
from kaio_nb.measure.tolerances import check_tolerance
from kaio_nb.measure.tuning import Trial, Tuning, search
from kaio_nb.runtime import arguments
from kaio_nb.runtime.call import Call, plan
from kaio_nb.runtime.dispatch import Dispatcher
from kaio_nb.support import disk_cache
from kaio_nb.support.bounded_cache import BoundedCache
from kaio_nb.support.errors import BackendUnavailable, KernelError, LaunchError

_MAX_CHOICES = 1024
_Choice = tuple[Candidate, str, Callable[[], bool]]  # with its backend, and whether it still holds


def autotune(
    kernel: Dispatcher,
    space: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]],
    *,
    grid: Any = None,
    block: Any = None,
    shared_bytes: Any = 0,
    when: Callable[..., bool] | None = None,
    tolerance: float | None = None,
) -> TunedKernel:
    """Make a kernel that launches with the fastest of the candidates in `space`.

    `space` is a dict of lists, of which every combination is tried, or a list of dicts. Its names
    are `block`, `grid`, `shared_bytes`, `const` parameters and constants that the kernel uses::

        fast = autotune(matmul, {"TILE": [16, 8, 32]}, block=lambda TILE: (TILE, TILE))
        fast(a, b, out)

    `grid`, `block`, `shared_bytes` and `when` may be functions. Each is given what it names of the
    kernel's arguments, the candidate, `block`, and `backend`, a name. Where `when` is false, the
    first candidate is launched and nothing is tuned. Floats agree within `tolerance`.
    """
    if not isinstance(kernel, Dispatcher):
        getattr(kernel, "definition", None)  # A kernel that failed to compile says why.
        raise LaunchError(
            f"autotune takes a kernel, not a {type(kernel).__name__}",
            hint="pass the kernel's name alone, with no [grid, block]",
        )
    check_tolerance(tolerance)
    wanted = True if when is None else when
    rules = {"block": block, "grid": grid, "shared_bytes": shared_bytes, "when": wanted}
    candidates = list_candidates(space)
    if kernel.module.language == "python":  # Python has normalised the source's names (PEP 3131).
        candidates = [{normalize("NFKC", str(n)): v for n, v in c.items()} for c in candidates]
    return TunedKernel(kernel, candidates, rules, tolerance)


class TunedKernel:
    """Call it with the kernel's arguments, less those that are tuned.

    The first call with each class of shapes on each device tunes, unless the disk has its winner.
    `last` is the `Tuning` behind the latest choice, if any.
    """

    def __init__(
        self,
        kernel: Dispatcher,
        candidates: Sequence[Candidate],
        rules: Mapping[str, Any],
        tolerance: float | None,
    ) -> None:
        self.kernel, self._candidates, self._tolerance = kernel, candidates, tolerance
        self.last: Tuning | None = None
        self._constants = [name for name in candidates[0] if name not in SHAPES]
        self._variants: dict[int, Dispatcher] = {}
        self._tunings: dict[str, Tuning] = {}
        self._choices: BoundedCache[Hashable, _Choice] = BoundedCache(_MAX_CHOICES)
        default = self._variant(candidates[0])
        for parameter in default.parameters:
            if parameter.name in self._constants and parameter.kind != "const":
                message = f"{parameter.name} cannot be tuned: it is not a compile-time parameter"
                raise LaunchError(message, parameter.span, f"write {parameter.name}: const")
        self._parameters = [p for p in default.parameters if p.name not in self._constants]
        self._positional = arguments.positional(default.parameters, default.constants, 0)
        self._presets = arguments.presets(default.parameters, default.constants)
        known = [*(p.name for p in self._parameters), *candidates[0], "block", "backend"]
        self._rules = {what: Rule(what, rule, dict.fromkeys(known)) for what, rule in rules.items()}
        for what in SHAPES:
            if what in candidates[0] and self._rules[what].value:
                raise LaunchError(f"{what} is both tuned and given", hint="leave one of them out")

    def __repr__(self) -> str:
        return f"<kernel {self.kernel.name}, tuned over {', '.join(self._candidates[0])}>"

    def __call__(
        self,
        /,
        *args: object,
        backend: str | None = None,
        checked: bool = True,
        stream: object = None,
        **kwargs: object,
    ) -> None:
        forms = forms_of((*args, *kwargs.values()))
        key = devices.requested(backend), checked, *kwargs, forms
        choice = self._choices.get(key)
        if choice is None or not choice[2]():
            choice = self._choose(self._match(args, kwargs), backend, checked)
            if forms is not None:
                self._choices[key] = choice
        candidate, backend, _ = choice
        names = {**self._presets, **dict(zip(self._positional, args, strict=False)), **kwargs}
        grid, block, shared_bytes = self._shape(candidate, names, backend)
        options = grid, block, backend, shared_bytes, checked
        self._variant(candidate).dispatch(options, stream, *args, **kwargs)

    def tune(
        self, /, *args: object, backend: str | None = None, checked: bool = True, **kwargs: object
    ) -> Tuning:
        """Try every candidate now, on copies of the arrays, and keep the winner for later calls."""
        tuning = self._tuning(self._match(args, kwargs), backend, checked, afresh=True)
        self._choices.clear()
        return tuning

    def _match(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        default = self._variant(self._candidates[0])
        span, constants = default.definition.span, default.constants
        if tuned := [name for name in kwargs if name in self._candidates[0] or name in SHAPES]:
            raise LaunchError(f"a tuned kernel chooses its own {tuned[0]}", span)
        return arguments.match(default.name, span, self._parameters, constants, args, kwargs)

    def _choose(self, names: Names, backend: str | None, checked: bool) -> _Choice:
        first, call = self._first_call(names, backend, checked)
        backend, is_current = call.backend.name, call.binding.compiled.lowered.is_current
        wanted = self._rules["when"]({**names, **first, "block": call.block, "backend": backend})
        is_empty = 0 in call.grid and not all(array.size for array in call.arrays.values())
        has_choice = len(self._candidates) > 1 and call.backend.optimises and not is_empty
        if not (wanted and has_choice) or os.environ.get("KAIO_TUNE") == "0":
            return first, backend, is_current
        best = self._known(call, names).best
        if self._variant(best) is call.kernel:
            return best, backend, is_current
        # The winner may use helpers and constants that the first candidate does not.
        lowered = self._plan(best, names, backend, checked).binding.compiled.lowered
        return best, backend, lambda: is_current() and lowered.is_current()

    def _tuning(self, names: Names, backend: str | None, checked: bool, afresh: bool) -> Tuning:
        call = self._first_call(names, backend, checked)[1]
        return self._search(call, names) if afresh else self._known(call, names)

    def _known(self, call: Call, names: Names) -> Tuning:
        """From memory, else from the disk, else by trying."""
        key = self._class(call, names)
        if key not in self._tunings and (data := disk_cache.Entry("tuning", key).read()):
            pairs = zip(self._candidates, json.loads(data), strict=True)
            trials = tuple(Trial(candidate, *outcome) for candidate, outcome in pairs)
            where = call.backend.name, call.backend.device
            self._tunings[key] = Tuning(self.kernel.name, *where, trials, remembered=True)
        self.last = self._tunings.get(key) or self._search(call, names)
        return self.last

    def _search(self, call: Call, names: Names) -> Tuning:
        planner = partial(self._plan, names=names, backend=call.backend.name, checked=call.checked)
        tuning = search(
            self.kernel.name, self._candidates, planner, self._tolerance, self.kernel.is_library
        )
        self._report_unused(call, names)
        key = self._class(call, names)
        outcomes = [(trial.seconds, trial.rejected, trial.spread) for trial in tuning.trials]
        self.last = self._tunings[key] = tuning
        disk_cache.Entry("tuning", key).write(json.dumps(outcomes).encode())
        return tuning

    def _report_unused(self, call: Call, names: Names) -> None:
        """With a misspelt name, the candidates are all one launch and noise picks the winner."""
        used = set(re.findall(r"\w+", self.kernel.module.source.text))
        used.update(*(rule.names for rule in self._rules.values()))
        used.update(*(each.constants for each in self._each_variant(call, names)))
        for name in self._constants:
            others = {repr({**candidate, name: None}) for candidate in self._candidates}
            if name not in used and len(others) < len(self._candidates):
                print(f"{self.kernel.name}: {name} is tuned, but nothing uses it", file=sys.stderr)

    def _each_variant(self, first: Call, names: Names) -> list[Call]:
        """A launch of each set of constants that has one."""
        calls = {id(first.kernel): first}
        # The library's helpers change only with the release, which keys the cache, so it is spared
        # the lowering.
        for candidate in () if self.kernel.is_library else self._candidates:
            with contextlib.suppress(KernelError):
                if (key := id(self._variant(candidate))) not in calls:
                    calls[key] = self._plan(candidate, names, first.backend.name, first.checked)
        return list(calls.values())

    def _first_call(
        self, names: Names, backend: str | None, checked: bool
    ) -> tuple[Candidate, Call]:
        """The first candidate that can be launched. Its plan says which backend they all use."""
        errors = []
        guess = devices.requested(backend)
        if guess == "auto":
            homes = (v.backend for v in names.values() if isinstance(v, DeviceArray))
            guess = next(homes, None) or next(devices.candidates(None)).name
        for candidate in self._candidates:
            try:
                return candidate, self._plan(candidate, names, guess, checked, backend or "")
            except BackendUnavailable:
                raise
            except KernelError as error:
                errors.append(error)
        raise errors[0]

    def _plan(
        self,
        candidate: Candidate,
        names: Names,
        backend: str,
        checked: bool,
        asked: str | None = None,
    ) -> Call:
        grid, block, shared_bytes = self._shape(candidate, names, backend)
        backend = backend if asked is None else asked
        return plan(self._variant(candidate), names, grid, block, backend, shared_bytes, checked)

    def _shape(self, candidate: Candidate, names: Names, backend: str) -> tuple[Any, Any, Any]:
        rules, known = self._rules, {**names, **candidate, "backend": backend}
        block = known["block"] = (
            candidate["block"] if "block" in candidate else rules["block"](known)
        )
        grid = candidate["grid"] if "grid" in candidate else rules["grid"](known)
        if "shared_bytes" in candidate:
            return grid, block, candidate["shared_bytes"]
        return grid, block, rules["shared_bytes"](known)

    def _variant(self, candidate: Candidate) -> Dispatcher:
        """Candidates that differ only in shape share one, and its compiled code."""
        variant = self._variants.get(id(candidate))
        if variant is None:
            kernel, own = self.kernel, {name: candidate[name] for name in self._constants}
            constants = {**kernel.constants, **own}
            same = (k for k in self._variants.values() if _same(own, k.constants))
            variant = next(same, None) or Dispatcher(
                kernel.module, kernel.definition, constants, kernel.is_library
            )
            variant.is_new = False  # a notebook would save its first check, shape and all
            self._variants[id(candidate)] = variant
        return variant

    def _class(self, call: Call, names: Names) -> str:
        """All that a winner is kept under. The IR stands for the helpers and constants too."""
        # A grid that does not follow the sizes may be too small for others of their class.
        is_fixed = not (call.grid_inferred or callable(self._rules["grid"].value))
        sizes = [n if is_fixed else size_class(n) for n in call.binding.integers() if n is not None]
        code = [ir.show(each.function) for each in self._each_variant(call, names)]
        texts = call.kernel.module.source.text, code
        space = [label(candidate) for candidate in self._candidates]
        rules = [_rule_key(rule.value) for rule in self._rules.values()]
        backend = call.backend.name.partition(":")[0], call.backend.device
        kinds = call.binding.types, sizes, call.checked
        key = ascii((texts, space, rules, self._tolerance, backend, kinds))
        return hashlib.sha256(key.encode()).hexdigest()


def _same(own: Candidate, constants: Mapping[str, object]) -> bool:
    return all(repr(constants[name]) == repr(value) for name, value in own.items())


def _rule_key(rule: Any) -> object:
    """A function counts by its code and the numbers that it sees, as in the next process."""
    rule = getattr(rule, "__func__", rule)
    if not isinstance(rule, FunctionType):
        return None if callable(rule) else rule
    codes = list(_codes(rule.__code__))
    seen = [*(rule.__defaults__ or ())]
    for cell in rule.__closure__ or ():
        with contextlib.suppress(ValueError):  # the variable is not assigned yet
            seen.append(cell.cell_contents)
    for code in codes:
        seen += [*code.co_consts, *map(rule.__globals__.get, code.co_names)]
    return [(code.co_code, code.co_names) for code in codes], list(filter(_is_plain, seen))


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, (int, float, str, np.number))

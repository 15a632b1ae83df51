"""Where a notebook's values came from, as far as its source and its launches tell.

It errs towards doubt, which costs little: a doubtful array still has to agree with the saved one
whenever its inputs turn out to be the same.
"""

from __future__ import annotations

import ast
import re
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import dropwhile
from operator import or_
from types import FunctionType, ModuleType
from typing import Any

from kaio_nb.cell.recording.script import Script, Statement

UNSEEDED = "random numbers with no seed"

_UNSET = re.compile(r"\b(?:new_)?empty|\b(?:pinned|mapped|managed)_array|\bndarray\(")
_REPEATS = re.compile(
    r"%timeit\b(?!.* -n *\d)|\b(?:autorange|do_bench)\(|\bwhile\b.*(?:time|counter|monotonic)\("
)
_CLOCK = re.compile(
    r"%time|\b(?:timeit|time\(|time_ns|perf_counter|process_time|monotonic|elapsed_time|do_bench)"
)
_GENERATORS = ("default_rng", "RandomState", "Random", "SeedSequence", "PCG64", "Philox", "MT19937")
_TORCH_DRAWS = re.compile(
    r"torch\.(?:rand|normal|bernoulli|multinomial|poisson|nn\.[A-Z])"
    r"|.*(?:uniform|normal|random|bernoulli|exponential)_$"
)
_OWN_GENERATOR = ("generator", "random_state")


@dataclass(frozen=True)
class Origin:
    """`cause` names what makes a value differ between runs, as in "computed from <cause>".

    It carries rounding errors of up to `tolerance`, and `jumps` if they decided a comparison. It is
    `unset` if it was made with no values. It `is_timed` if it reads a clock. A function may also
    be one that `writes` into arrays, or `repeats` for as long as a clock says.
    """

    cause: str = ""
    tolerance: float = 0.0
    jumps: bool = False
    unset: bool = False
    writes: bool = False
    is_timed: bool = False
    repeats: bool = False

    def __or__(self, other: Origin) -> Origin:
        pairs = list(zip(vars(self).values(), vars(other).values(), strict=True))
        return Origin(self.cause or other.cause, *(max(pair) for pair in pairs[1:]))

    @property
    def of_values(self) -> Origin:
        if self is PLAIN:
            return self
        return replace(self, writes=False, repeats=False)


PLAIN = Origin()


def merged(origins: Iterable[Origin]) -> Origin:
    return reduce(or_, (origin for origin in origins if origin is not PLAIN), PLAIN)


class Lineage:
    """`names` has the origin of each of the notebook's names, after the cells that were `read`."""

    def __init__(self, scope: Mapping[str, Any]) -> None:
        self.scope = scope
        self.names: dict[str, Origin] = {}
        self.has_doubts = False  # of what any array holds
        self._bound: dict[str, int] = {}
        self._functions: dict[str, Statement] = {}
        self._seeded: set[str] = set()
        self._draws: set[str] = set()  # functions that were imported from a `random` module

    def read(self, script: Script, fixed: Mapping[str, Origin], results: Origin = PLAIN) -> None:
        changed = self.after(script, fixed, results)
        self.has_doubts |= any(o.unset or o.cause for o in (results, *changed.values()))
        self.names |= changed
        self._bound = {name: id(self.scope.get(name)) for name in self.names}

    def forget_rebound(self) -> None:
        """Between cells, only code that has no source here gives names other values."""
        names = self.names.items()
        self.names = {n: o for n, o in names if self._bound[n] == id(self.scope.get(n))}

    def after(
        self, script: Script, fixed: Mapping[str, Origin], results: Origin = PLAIN
    ) -> dict[str, Origin]:
        """The names that the cell changes, given the `fixed` ones that its launches wrote.

        `results` is the origin of what they wrote elsewhere, which any call may have returned.
        """
        changed: dict[str, Origin] = {}
        names = ChainMap(changed, self.names)
        for s in script.statements:
            known = (fixed.get(name) or names.get(name, PLAIN) for name in sorted(s.loads))
            origin = merged([*known, self._own(s, names), results if s.may_launch else PLAIN])
            if s.defines:
                names[s.defines] = origin | Origin(writes=bool(s.changes))
                self._functions[s.defines] = s
                continue
            changed |= dict.fromkeys(s.stores, origin.of_values)
            called = (self._functions[p].changed_by(c) for p, c in s.calls if p in self._functions)
            for name in s.changes.union(*called):
                names[name] = merged([names.get(name, PLAIN), origin.of_values])
        return changed | dict(fixed)

    def habits(self, script: Script) -> Origin:
        """What the cell does, itself or in the functions that it calls."""
        names = ChainMap(self.after(script, {}), self.names)
        defined = {s.defines for s in script.statements}
        used = [s for s in script.statements if not s.defines]
        used = list(dropwhile(lambda s: not s.may_launch, used))
        called = merged(
            names.get(name, PLAIN)
            for name in sorted({name for s in used for name in s.loads})
            if isinstance(self.scope.get(name), (FunctionType, type))
            or type(self.scope.get(name)).__module__ == "triton.testing"  # from `perf_report`
            or (name in defined and name not in self.scope)
        )
        writes = any(
            not isinstance(self.scope.get(name), (int, float, str, list, dict))
            for s in used
            for name in s.changes
        )
        has_doubts = self.has_doubts or any(origin.cause for origin in names.values())
        return called | _said(script.text) | Origin(unset=has_doubts, writes=writes)

    def mentioned(self, script: Script, names: Mapping[str, Origin]) -> Origin:
        """Of an array that no variable holds: anything in the cell may have gone into it."""
        own = (self._own(s, names) for s in script.statements)
        loads = sorted({name for s in script.statements for name in s.loads})
        return merged([*(names.get(name, PLAIN) for name in loads), *own]).of_values

    def arguments(self, script: Script, names: Mapping[str, Origin]) -> Origin:
        """Of the values that are drawn within the cell's launches."""
        return merged(self._own(s, names) for s in script.statements if s.is_launch)

    def _own(self, s: Statement, names: Mapping[str, Origin]) -> Origin:
        """What its calls bring in from outside the notebook."""
        if isinstance(s.root, ast.ImportFrom) and (s.root.module or "").endswith("random"):
            is_ours = "cuda" in (s.root.module or "")
            self._draws.update(a.asname or a.name for a in s.root.names if not is_ours)
        origins = []
        for path, call in s.calls:
            first = path.partition(".")[0]
            if isinstance(imported := self.scope.get(first), ModuleType):
                path = imported.__name__ + path.removeprefix(first)
            module, _, name = path.rpartition(".")
            is_torch = "torch" in path or name == "manual_seed" or name.endswith("_")
            library = "torch" if is_torch else "numpy" if name == "rvs" else path.partition(".")[0]
            library = library if module else "random"
            given = [*call.args, *(keyword.value for keyword in call.keywords)]
            is_seed = name in ("seed", "manual_seed")
            if is_seed or name in _GENERATORS or name.endswith("_states"):
                text = " ".join(map(ast.unparse, given))
                is_random = text in ("", "None") or bool(_CLOCK.search(text))
                is_random |= any(names.get(name, PLAIN).is_timed for name in s.loads)
                if is_seed and not is_random:
                    self._seeded.add(library)
            else:
                draws = f".{module}".endswith(".random") and "cuda" not in module
                draws = draws or path in self._draws or bool(_TORCH_DRAWS.match(path))
                has_own = name == "Generator" or any(k.arg in _OWN_GENERATOR for k in call.keywords)
                is_random = (draws or name == "rvs") and library not in self._seeded and not has_own
            origins += [Origin(UNSEEDED) if is_random else PLAIN, _said(f"{path}(")]
        return merged(origins)


def _said(text: str) -> Origin:
    unset, is_timed, repeats = (bool(words.search(text)) for words in (_UNSET, _CLOCK, _REPEATS))
    return Origin(unset=unset, is_timed=is_timed, repeats=repeats) if unset or is_timed else PLAIN

"""Decides which of a kernel's launches are checked, so that a repeated launch stays fast.

The budgets count the checker's steps, and not seconds, so that every run has the same findings.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from kaio_nb.checker import DEFAULT_BUDGET, Report
from kaio_nb.programs.device_code import Piece
from kaio_nb.programs.memory import Allocation
from kaio_nb.runtime import signatures
from kaio_nb.runtime.call import Call

_FOR_NEW_ADDRESSES, _FOR_NEW_BRANCHES = 5 * DEFAULT_BUDGET, 2 * DEFAULT_BUDGET
_SMALL = DEFAULT_BUDGET // 2


class Inputs:
    """What the check of a planned launch depends on. `held` has the allocations of each array."""

    def __init__(
        self, call: Call, held: Mapping[str, Sequence[Allocation]], pieces: Sequence[Piece]
    ) -> None:
        history, signature = signatures.history_of(call), signatures.signature_of(call)
        self.pattern = call.binding.compiled, signature.pattern
        self.allocations = [a for name in held if name in history.deciding for a in held[name]]
        self._sizes = signature.sizes
        self._indexing = [a for name in history.indexing for a in held.get(name, ())]
        self._floats = sum(piece.mask for piece in pieces if piece.name in history.deciding)

    def of_addresses(self) -> Hashable:
        return self.pattern, self._sizes, _versions(self._indexing)

    def of_branches(self, parameters: int) -> Hashable:
        return self.pattern, self._sizes, _versions(self.allocations), parameters & self._floats


def _versions(allocations: Sequence[Allocation]) -> Hashable:
    return tuple([(a, a.version) for a in allocations])


@dataclass
class Coverage:
    """`skipped` counts the launches that no check stands for. `parameters` are a launch's bits."""

    skipped: int = 0
    _checked: set[Hashable] = field(default_factory=set)
    _last_steps: int = 0
    _for_addresses: int = 0
    _for_branches: int = 0

    def covers(self, inputs: Inputs, parameters: int) -> bool:
        return inputs.of_branches(parameters) in self._checked

    def can_afford(self, inputs: Inputs) -> bool:
        if inputs.pattern not in self._checked:
            return True
        if self._last_steps <= _SMALL and self._for_branches < _FOR_NEW_BRANCHES:
            return True
        return self._pays_as_addresses(inputs)

    def add(self, inputs: Inputs, parameters: int, call: Call, report: Report | None) -> None:
        self._last_steps = signatures.cost_of(call, report)
        if self._pays_as_addresses(inputs):
            self._for_addresses += self._last_steps
        else:
            self._for_branches += self._last_steps
        self._checked |= {inputs.pattern, inputs.of_addresses(), inputs.of_branches(parameters)}

    def _pays_as_addresses(self, inputs: Inputs) -> bool:
        has_room = self._for_addresses < _FOR_NEW_ADDRESSES
        return has_room and inputs.of_addresses() not in self._checked

"""Undoes all of a finished cell's launches, from whichever of its panels asks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Protocol
from weakref import WeakSet

import numpy as np

from kaio_nb.arrays import regions
from kaio_nb.arrays.interop import Array, identity
from kaio_nb.cell.owners import Owner
from kaio_nb.cell.recording.fingerprint import checksum
from kaio_nb.cell.rollback import Rollback, Written, owner_names
from kaio_nb.support.errors import LaunchError

State = dict[Hashable, int]


class Listener(Protocol):
    on_refusal: Callable[[str], None]

    def undone(self, text: str) -> None: ...


class Undo:
    """`nbytes` counts the copies that no panel's snapshot holds. `refusal` says why it has none."""

    def __init__(self, scope: Mapping[str, object]) -> None:
        self.panels: WeakSet[Listener] = WeakSet()
        self.nbytes, self.refusal = 0, ""
        self._scope = scope
        self._written: list[Written] = []
        self._owners: list[tuple[Written, Owner | None]] = []
        self._state: State = {}

    def take_over(
        self, rollback: Rollback, bindings: Mapping[str, str], limit: int, known: State
    ) -> None:
        """At the end of the cell. `known` has any checksums that are up to date."""
        written = rollback.written()
        if rollback.is_contested:
            self.drop("Another thread's launch also wrote to these arrays")
        elif sum(one.array.nbytes for one in written) > limit:
            self.drop("The cell's arrays are larger than KernelMagics.snapshot_bytes")
        if self.panels and not self.refusal:
            for one in written:
                one.checkpoint = None
            self._written, self._owners = written, rollback.owners(bindings, self._scope)
            self.nbytes = sum(
                regions.copy_bytes({"": w.array}) for w in written if not w.is_borrowed
            )
            self.accept(known)

    def accept(self, known: State) -> None:
        """Take the arrays, as they are now, to be the cell's own doing."""
        self._state = state_of((one.array for one in self._written), known)

    def is_current(self) -> bool:
        return self._state == state_of(one.array for one in self._written)

    def arrays(self) -> list[tuple[Array, Owner | None]]:
        return [(one.array, owner) for one, owner in self._owners]

    def drop(self, reason: str) -> None:
        if not self.refusal:
            self._written, self._owners, self._state = [], [], {}
            self.nbytes, self.refusal = 0, reason
            for panel in self.panels:
                panel.on_refusal(reason)

    def apply(self) -> str:
        if not self._written:
            raise LaunchError("there is no copy of the arrays from before the cell")
        names = quoted(owner_names(self._owners))
        require_owners(self.arrays(), self._scope)
        if not self.is_current():
            raise changed_since(names)
        for one in reversed(self._written):
            assert one.original is not None
            one.array[...] = one.original
        self.accept({})
        text = f"Reset {names} to the values from before this cell ran."
        for panel in self.panels:
            panel.undone(text)
        return text


def state_of(arrays: Iterable[Array], known: State | None = None) -> State:
    """A checksum of each."""
    keyed, known = {identity(array): array for array in arrays}, known or {}
    return {k: known[k] if k in known else checksum(np.asarray(a)) for k, a in keyed.items()}


def require_owners(
    arrays: Iterable[tuple[Array, Owner | None]], scope: Mapping[str, object]
) -> None:
    for array, owner in arrays:
        if owner and not owner.still_has(array, scope):
            message = f"`{owner.text}` is no longer the array that this cell wrote"
            raise LaunchError(message, hint="run the cell again")


def changed_since(names: str) -> LaunchError:
    return LaunchError(
        f"something has changed {names} since this cell ran, and this would wipe that out",
        hint="use the later cells' Reset first; or make the arrays anew, and run this cell again",
    )


def quoted(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)

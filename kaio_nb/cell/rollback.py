"""Takes back what a cell's launches wrote, and leaves what other code wrote.

An array is copied before a launch first writes it. Once other code has written to it too, all that
came before stands, and only later launches are taken back. So it ends as it really was at one time.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kaio_nb import api
from kaio_nb.api import Kernel
from kaio_nb.arrays import device_array, regions
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.interop import Array, identity
from kaio_nb.backends import devices
from kaio_nb.cell.copies import Copier
from kaio_nb.cell.owners import Owner, allocation, find_owner
from kaio_nb.runtime.cached_launch import CachedLaunch
from kaio_nb.runtime.call import Call, Result
from kaio_nb.support import context
from kaio_nb.support.errors import KernelError, LaunchError

NO_CHANGE = "no kernel's result was kept"
_SMALL_BYTES = 1 << 16
_WHOLE_FACTOR = 8
_MAX_NAMED = 8  # of the views of one array
_COMPARE = """
def compare(now, after, differs):
    for i in range(global_idx.x, len(now), grid_dim.x * block_dim.x):
        if now[i] != after[i]:
            differs[0] = 1
"""


@dataclass(eq=False)
class Written:
    """An array that a launch writes. `original` is a copy from before the first that did."""

    parameter: str
    argument: object
    array: Array
    original: Array | None = None
    is_borrowed: bool = False  # from a panel's snapshot
    checkpoint: Array | None = None  # a copy from after other code last wrote to it


class Rollback:
    """`is_contested` once another thread's launch has written an array that the cell's wrote."""

    def __init__(self) -> None:
        self.copier, self.is_contested = Copier(), False
        self._only_launches = True
        self._known: dict[Hashable, tuple[Written, _Group]] = {}
        self._by_base: dict[int, Hashable] = {}
        self._groups: list[_Group] = []
        self._open: list[_Group] = []

    def expect(self, only_launches: bool) -> None:
        """Say whether the code that runs next writes arrays only by launching kernels."""
        self._only_launches = only_launches
        if not only_launches:
            self._seal()

    def run(self, call: Call, copies: Mapping[str, Array], wait: bool = True) -> Result:
        """Launch it. `copies` are any of its arrays that were copied just now, to be read only."""
        # The lock keeps other threads' launches from coming between this one and its copies.
        with call.backend.lock:
            for name, (written, group) in zip(call.written, self.note(call), strict=True):
                self._save(written, group, copies.get(name))
            if journal := context.journal():
                journal.launch(call)
            result: Result = self._guarded(functools.partial(call.run, wait=wait))
            return result

    def rerun(
        self, cached: CachedLaunch, args: Sequence[Any], values: Sequence[Any], stream: int | None
    ) -> bool:
        """Launch it, if it writes only known arrays. Every step shows in the time of a launch."""
        with cached.backend.lock:
            for key in cached.written(values):
                if (known := self._known.get(key) or self._another_view(key, args, values)) is None:
                    return False
                written, group = known
                if not (group.is_open and written in group.saved):
                    self._save(written, group)
            self._guarded(cached.launch, args, values, stream)
        return True

    def give_way(self, call: Call) -> None:
        """Another thread is about to launch this, which stands whatever becomes of the cell."""
        wholes = [allocation(call.arrays[name]) for name in call.written]
        if any(group.meets(_span(whole)) for whole in wholes for group in list(self._groups)):
            self.is_contested = True
            self._seal()

    def note(self, call: Call) -> list[tuple[Written, _Group]]:
        """Get to know the arrays that it writes."""
        keys = [identity(call.arrays[name]) for name in call.written]
        for name, key in zip(call.written, keys, strict=True):
            if key not in self._known:
                written = Written(name, call.arguments[name], _nearest(call.arrays[name]))
                group = self._group_of(whole := allocation(call.arrays[name]), written)
                if isinstance(whole, np.ndarray):  # `written` keeps it alive
                    self._by_base[id(whole)] = key
                self._known[key], group.members[key] = (written, group), written
        return [self._known[key] for key in keys]

    def restore(self) -> None:
        with contextlib.suppress(KernelError):
            devices.synchronize()
        for group in self._groups:
            with contextlib.suppress(KernelError):  # A GPU that was shut down gives nothing back.
                self._reopen(group)
                for written, copy in reversed(group.saved.items()):
                    written.array[...] = copy
                group.saved.clear()

    def outcome(self, bindings: Mapping[str, str], scope: Mapping[str, object]) -> str:
        """What `restore` did, in the notebook's names for the arrays."""
        undone, shared, lost = (
            ", ".join(owner_names(self.owners(bindings, scope, groups)))
            for groups in (
                [group for group in self._groups if not (group.saved or group.others_wrote)],
                [group for group in self._groups if not group.saved and group.others_wrote],
                [group for group in self._groups if group.saved],
            )
        )
        if not (shared or lost):
            return undone and f"{NO_CHANGE}: the old values of {undone} were put back"
        lines = [
            undone and f"the old values of {undone} were put back",
            shared
            and f"other code also wrote to {shared}: what launches wrote there before its last "
            "change is kept, and what they wrote after it was undone",
            lost and f"{lost} could not be put back, and may be partly written",
        ]
        return "\n".join(filter(None, lines))

    def written(self) -> list[Written]:
        """In the order in which they were first written."""
        return [written for written, _ in self._known.values() if written.original is not None]

    def owners(
        self,
        bindings: Mapping[str, str],
        scope: Mapping[str, object],
        groups: Sequence[_Group] | None = None,
    ) -> list[tuple[Written, Owner | None]]:
        return [
            (one, find_owner(one.argument, bindings.get(one.parameter, one.parameter), scope))
            for group in (self._groups if groups is None else groups)
            for one in list(group.members.values())[:_MAX_NAMED]
        ]

    def _another_view(
        self, key: Any, args: Sequence[Any], values: Sequence[Any]
    ) -> tuple[Written, _Group] | None:
        """A loop over the rows of a numpy array need not plan a launch for each."""
        for array, address in zip(args, values, strict=True):
            sibling = type(array) is np.ndarray and self._by_base.get(id(array.base))
            if sibling and key == ((0, address), array.dtype, array.shape, array.strides):
                first, group = self._known[sibling]
                written = group.members[key] = Written(first.parameter, array, array)
                self._known[key] = written, group
                return written, group
        return None

    def _guarded(self, launch: Callable[..., Any], *args: Any) -> Any:
        try:
            return launch(*args)
        except (KernelError, KeyboardInterrupt, MemoryError):
            if self._only_launches:  # Nothing in the cell can catch it.
                self.restore()
            elif journal := context.journal():
                journal.fail()
            raise
        finally:
            if not self._only_launches:
                self._seal()

    def _seal(self) -> None:
        """Other code is about to run."""
        while self._open:
            group = self._open[-1]
            for watch in group.watches:
                watch.record()
            self._open.pop().is_open = False

    def _reopen(self, group: _Group) -> None:
        if group.is_open:
            return
        for watch in group.watches if group.saved else ():
            if watch.has_changed():
                group.saved.clear()
                group.others_wrote = True
                break
        group.is_open = True
        self._open.append(group)

    def _save(self, written: Written, group: _Group, copy: Array | None = None) -> None:
        self._reopen(group)
        if written in group.saved:
            return
        if written.original is None:
            written.is_borrowed = copy is not None
            if copy is None:
                copy = _copy_of(written.array, written.parameter, self.copier)
            copy = written.original = _nearest(copy)
            if not group.is_watched_whole:
                group.watches.append(_Watch(written.array, written.parameter, self.copier))
        elif written.checkpoint is None:
            copy = written.checkpoint = _copy_of(written.array, written.parameter, self.copier)
        else:
            copy = written.checkpoint
            copy[...] = written.array
        group.saved[written] = copy

    def _group_of(self, whole: Array, view: Written) -> _Group:
        span = _span(whole)
        met = [group for group in self._groups if group.meets(span)]
        if len(met) == 1 and met[0].span[1] <= span[1] and span[2] <= met[0].span[2]:
            return met[0]
        spans = [span, *(group.span for group in met)]
        merged = _Group((span[0], min(s[1] for s in spans), max(s[2] for s in spans)))
        most = max(_SMALL_BYTES, _WHOLE_FACTOR * view.array.nbytes)
        if span[2] - span[1] == whole.nbytes <= most and not met:
            merged.watches.append(_Watch(_nearest(whole), view.parameter, self.copier))
            merged.is_watched_whole = True
        for group in met:  # Another library's views do not say what they are views of.
            self._reopen(group)
            self._groups.remove(group)
            self._open.remove(group)
            merged.members |= group.members
            merged.saved |= group.saved
            merged.watches += group.watches
            merged.others_wrote |= group.others_wrote
        self._known |= {key: (written, merged) for key, written in merged.members.items()}
        self._groups.append(merged)
        self._open.append(merged)
        return merged


class _Group:
    """The written views of one array. While it `is_open`, every change to them is a launch's.

    `saved` has what to put back. Where a view is a small part of a large array, only the views are
    watched, since each launch would otherwise cost a copy of the whole.
    """

    def __init__(self, span: tuple[int, int, int]) -> None:
        self.span = span
        self.members: dict[Hashable, Written] = {}
        self.saved: dict[Written, Array] = {}
        self.watches: list[_Watch] = []
        self.is_open, self.is_watched_whole, self.others_wrote = True, False, False

    def meets(self, span: tuple[int, int, int]) -> bool:
        return span[0] == self.span[0] and span[1] < self.span[2] and self.span[1] < span[2]


class _Watch:
    """Tells whether an array has changed since it was recorded."""

    def __init__(self, array: Array, name: str, copier: Copier) -> None:
        self._array: Any = array if isinstance(array, np.ndarray) else _words(array)
        self._name, self._copier = name, copier
        self._as_bytes = isinstance(array, np.ndarray) and array.nbytes <= _SMALL_BYTES
        self._recorded: Any = None
        self._differs: DeviceArray | None = None

    def record(self) -> None:
        if self._as_bytes:
            self._recorded = self._array.tobytes()
        elif self._recorded is None:
            self._recorded = _copy_of(self._array, self._name, self._copier)
        else:
            self._recorded[...] = self._array

    def has_changed(self) -> bool:
        if self._as_bytes:
            return bool(self._array.tobytes() != self._recorded)
        if isinstance(self._recorded, DeviceArray):
            with contextlib.suppress(LaunchError):
                return self._has_changed_on_device()
        size = self._array.dtype.itemsize
        bits = f"u{size}" if size in (1, 2, 4, 8) else f"V{size}"  # so that a NaN equals itself
        now, then = (np.asarray(array).view(bits) for array in (self._array, self._recorded))
        return not (now == then).all()

    def _has_changed_on_device(self) -> bool:
        """A loop of launches would be many times slower if each one's arrays went to the host."""
        now = self._array
        if self._differs is None:
            self._differs = device_array.empty(now._backend, (1,), np.dtype(np.uint32))
            self._differs[...] = 0
        grid = min(len(now) // 256 + 1, 4096)
        _compare().launch(
            now, self._recorded, self._differs, grid=grid, block=256, backend=now.backend
        )
        if differs := bool(np.asarray(self._differs)[0]):
            self._differs = None
        return differs


def owner_names(owners: Sequence[tuple[Written, Owner | None]]) -> list[str]:
    return list({owner.text if owner else one.parameter: None for one, owner in owners})


def _copy_of(array: Array, name: str, copier: Copier) -> Array:
    if type(array) is np.ndarray and array.nbytes <= _SMALL_BYTES:
        return array.copy()
    return _nearest(copier.copy({name: array})[name])


def _span(array: Array) -> tuple[int, int, int]:
    (region,) = regions.find({"": array})
    return region.space, region.low, region.high


def _nearest(array: Array) -> Array:
    """A numpy view, if the array is in the host's memory."""
    if not (isinstance(array, DeviceArray) and array._backend.on_host):
        return array
    (region,) = regions.find({"": array})
    return region.views(None, region.start())[""]


def _words(array: DeviceArray) -> DeviceArray:
    """All the memory that it spans."""
    (region,) = regions.find({"": array})
    size = 1 if region.low % 4 or region.nbytes % 4 else 4
    form = np.dtype(f"u{size}"), (region.nbytes // size,), (size,)
    return DeviceArray(array._backend, region.start(), *form)


@functools.cache
def _compare() -> Kernel:
    module, _ = api.load(_COMPARE, {})
    return Kernel(module, module.kernels["compare"], {}, is_library=True)

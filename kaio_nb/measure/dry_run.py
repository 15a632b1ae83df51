"""Runs and times launches on private copies of their arrays."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kaio_nb import ir
from kaio_nb.arrays import regions
from kaio_nb.arrays.interop import Array, locate
from kaio_nb.backends import devices
from kaio_nb.backends.protocol import Launch, Pointer
from kaio_nb.runtime.call import Call, replan

if TYPE_CHECKING:
    from kaio_nb.checker import Report

Outputs = Mapping[str, NDArray[Any]]

_BLANK_BYTE = 0xA5


class DryRun:
    """`calls` are the given ones, on copies that they share. All have one backend.

    Every run starts from the same contents. An array that none of them reads starts blank, so that
    a right answer that is already in it cannot hide an element that a launch leaves out.
    """

    def __init__(self, calls: Sequence[Call]) -> None:
        backend = self._backend = calls[0].backend
        devices.wait_for(backend)
        arrays = {_key(call, name): array for call in calls for name, array in call.arrays.items()}
        written = {_key(call, name) for call in calls for name in call.written}
        read = {_key(call, name) for call in calls for name in read_arrays(call)}
        copies: dict[str, Array] = {}
        self._resets: list[tuple[Pointer, Pointer, int]] = []
        self._blanks: list[Array] = []
        self._timed: dict[int, Call] = {}
        for region in regions.find(arrays):
            start = region.start() if region.is_on(backend) else region.copy_to(backend)
            views = region.views(backend, start)
            if not written.isdisjoint(views):
                (original,) = regions.find(views)
                private = original.copy_to(backend)
                views = original.views(backend, private)
                if read.isdisjoint(views):
                    self._blanks += [views[key] for key in written.intersection(views)]
                elif region.nbytes:
                    self._resets.append((private, start, region.nbytes))
            copies |= views
        self.calls = [
            replan(call, {name: copies[_key(call, name)] for name in call.arrays}) for call in calls
        ]

    def run(self, call: Call) -> Outputs:
        """What it writes. Its prints are dropped.

        This run is always checked, so that a wrong launch is a fault before it is ever timed.
        """
        self._start_over()
        _checked(call).run(out=len)
        return _outputs(call)

    def load(self, call: Call) -> None:
        """Compile what `run` launches."""
        _checked(call).load()

    def untouched(self, call: Call) -> Outputs:
        """What `run` would give if the launch did nothing."""
        self._start_over()
        return _outputs(call)

    def _start_over(self) -> None:
        self.reset()
        for array in self._blanks:
            array[...] = blank(array.dtype)

    def timed(self, call: Call, report: Report | None = None) -> Call:
        """The launch that `time` makes, of one that `run` has made with no fault.

        On a CUDA GPU, CUDA C in which the checker finds nothing is timed as NVRTC compiled it.
        """
        compiled = call.binding.compiled
        if (
            compiled.lowered.unreadable
            or 0 in call.grid
            or not compiled.runs_natively(call.backend)
        ):
            return call
        if id(call) not in self._timed:
            from kaio_nb.checker import DEFAULT_BUDGET

            self.reset()
            report = report or call.check(DEFAULT_BUDGET)
            # A device array may start anywhere, and NVRTC's code trusts its type's alignment.
            is_aligned = not any(locate(array)[1] % 16 for array in call.arrays.values())
            self._timed[id(call)] = replace(call, checked=bool(report.findings) or not is_aligned)
        return self._timed[id(call)]

    def time(self, call: Call, most: int, seconds: float) -> list[float]:
        """After a run to warm up: `most` runs, or as many as fit in about that many `seconds`."""
        call = self.timed(call)
        first = self._time(call, 1)
        if first[0] > 4 * seconds and call.checked:  # `run` has warmed the checked code up
            return first
        start = time.perf_counter()  # only now, since the first run may have had to compile
        samples = self._time(call, 1)
        took = max(time.perf_counter() - start, 1e-9)
        if took > 4 * seconds:
            return samples
        return samples + self._time(call, max(3, min(most, int(seconds / took))) - 1)

    def _time(self, call: Call, repeats: int) -> list[float]:
        samples = []
        for count in [1] * repeats if self._resets else [repeats]:
            self.reset()
            samples += time_launches(call, count)
        return samples

    def reset(self) -> None:
        """Put back the arrays that are both read and written."""
        with self._backend.lock:
            for to, source, nbytes in self._resets:
                self._backend.copy(to.memory, to.offset, source.memory, source.offset, nbytes)


def time_launches(call: Call, repeats: int) -> list[float]:
    """By the device's clock where it has one. They write the call's own arrays."""
    if 0 in call.grid:
        return [0.0] * repeats
    backend, program = call.backend, call.load().program
    with backend.lock:
        values = call.binding.values(call.binding.placement.send())
        launch = Launch(call.grid, call.block, call.shared_bytes, values)
        samples = backend.time(program, launch, repeats)
        devices.wait_for(backend, late=False)
    return samples


def _checked(call: Call) -> Call:
    return replace(call, checked=not call.binding.compiled.lowered.unreadable)


def _outputs(call: Call) -> Outputs:
    return {name: np.asarray(call.arrays[name]) for name in call.written}


def _key(call: Call, name: str) -> str:
    return f"{id(call.arguments[name])} {call.arrays[name].dtype}"


def read_arrays(call: Call) -> list[str]:
    """The array parameters whose contents the kernel may look at."""
    if call.binding.compiled.lowered.unreadable:
        return list(call.arrays)
    body = call.function.body
    read = {s.access.buffer for s in ir.accesses(body) if not isinstance(s, ir.Store)}
    read.update(b for s in ir.walk(body) if isinstance(s, ir.Intrinsic) for b in s.reads)
    return [p.name for p in call.function.params if getattr(p, "buffer", None) in read]


def blank(dtype: np.dtype[Any]) -> Any:
    """A value that a kernel is unlikely to write."""
    if dtype.kind in "iu":
        return np.full(dtype.itemsize, _BLANK_BYTE, np.uint8).view(dtype)[0]
    return dtype.type(np.nan)

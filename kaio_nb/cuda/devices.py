"""numba's devices, streams and events, over whichever backend launches would use."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import cast

from kaio_nb.arrays.adapters import stream_handle
from kaio_nb.backends import devices
from kaio_nb.backends.devices import synchronize
from kaio_nb.backends.protocol import DeviceEvent
from kaio_nb.support.errors import BackendUnavailable, LaunchError

__all__ = [
    "default_stream",
    "detect",
    "event",
    "event_elapsed_time",
    "get_current_device",
    "is_available",
    "stream",
    "synchronize",
]


def is_available() -> bool:
    """Whether kernels can run, on a GPU or not."""
    try:
        next(devices.candidates(None))
    except BackendUnavailable:
        return False
    return True


def get_current_device() -> SimpleNamespace:
    """The name and limits of the device, under numba's attribute names."""
    backend = next(devices.candidates(None))
    limits = backend.limits
    return SimpleNamespace(
        name=backend.device,
        WARP_SIZE=backend.target.warp_size,
        MAX_THREADS_PER_BLOCK=limits.threads,
        MAX_SHARED_MEMORY_PER_BLOCK=limits.static_shared_bytes,
        **{f"MAX_BLOCK_DIM_{axis}": n for axis, n in zip("XYZ", limits.block, strict=True)},
        **{f"MAX_GRID_DIM_{axis}": n for axis, n in zip("XYZ", limits.grid, strict=True)},
    )


def detect() -> bool:
    backend = next(devices.candidates(None))
    print(f"kernels run on {backend.name}: {backend.device}")
    return True


class Stream:
    """On cuda, launches on two streams may overlap. Elsewhere every stream is the same queue."""

    def __init__(self, handle: int = 0, owner: object = None) -> None:
        self._handle, self._owner = handle, owner

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle

    def synchronize(self) -> None:
        """It waits for the other streams too."""
        synchronize()

    @contextmanager
    def auto_synchronize(self) -> Iterator[Stream]:
        yield self
        synchronize()


def stream() -> Stream:
    backend = next(devices.candidates(None))
    with backend.lock:
        return Stream(*backend.new_stream())


def default_stream() -> Stream:
    return Stream()


class Event:
    """It reads the GPU's clock on cuda. Elsewhere, it waits for launches and reads the host's."""

    def __init__(self) -> None:
        self._when: DeviceEvent | float | None = None

    def record(self, stream: object = 0) -> None:
        backend = next(devices.candidates(None))
        with backend.lock:
            self._when = backend.record_event(stream_handle(stream) or 0)
        if self._when is None:
            synchronize()
            self._when = time.perf_counter()

    def synchronize(self) -> None:
        synchronize()

    def wait(self, stream: object = 0) -> None:
        """Make the stream's later work wait for this event."""
        if self._when is not None and not isinstance(self._when, float):
            self._when.hold_back(stream_handle(stream) or 0)

    def elapsed_time(self, evtend: Event) -> float:
        """In milliseconds."""
        start, end = self._when, evtend._when
        if start is None or end is None or type(start) is not type(end):
            raise LaunchError("both events must be recorded before the time between them is read")
        synchronize()
        if isinstance(end, float):
            return 1000 * (end - cast(float, start))
        return 1000 * end.seconds_since(start)


def event(timing: bool = True) -> Event:
    return Event()


def event_elapsed_time(evtstart: Event, evtend: Event) -> float:
    return evtstart.elapsed_time(evtend)

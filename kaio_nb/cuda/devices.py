"""numba's devices, streams and events, over whichever backend launches would use."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

from kaio_nb.errors import BackendUnavailable, LaunchError
from kaio_nb.runtime import devices, synchronize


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
    """Every stream is the same queue, so work on two of them never overlaps."""

    def synchronize(self) -> None:
        synchronize()

    @contextmanager
    def auto_synchronize(self) -> Iterator[Stream]:
        yield self
        synchronize()


def stream() -> Stream:
    return Stream()


default_stream = stream


class Event:
    """Recording waits for earlier launches, and then reads the host's clock."""

    def __init__(self) -> None:
        self._seconds: float | None = None

    def record(self, stream: object = 0) -> None:
        synchronize()
        self._seconds = time.perf_counter()

    def synchronize(self) -> None:
        synchronize()

    def wait(self, stream: object = 0) -> None:
        synchronize()

    def elapsed_time(self, evtend: Event) -> float:
        """In milliseconds."""
        if self._seconds is None or evtend._seconds is None:
            raise LaunchError("both events must be recorded before the time between them is read")
        return 1000 * (evtend._seconds - self._seconds)


def event(timing: bool = True) -> Event:
    return Event()


def event_elapsed_time(evtstart: Event, evtend: Event) -> float:
    return evtstart.elapsed_time(evtend)

"""numba's devices, streams and events, over whichever backend launches would use."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from kaio_nb.arrays.adapters import stream_handle
from kaio_nb.backends import devices
from kaio_nb.backends.devices import synchronize
from kaio_nb.backends.protocol import DeviceEvent
from kaio_nb.support.errors import BackendUnavailable, LaunchError

__all__ = [
    "close", "current_context", "default_stream", "defer_cleanup", "detect", "event",
    "event_elapsed_time", "external_stream", "get_current_device", "gpus", "is_available",
    "is_float16_supported", "legacy_default_stream", "list_devices", "per_thread_default_stream",
    "profile_start", "profile_stop", "profiling", "require_context", "select_device", "stream",
    "synchronize",
]  # fmt: skip

T = TypeVar("T")

_EMULATED_SM = 80


def is_available() -> bool:
    """Whether kernels can run, on a GPU or not."""
    try:
        next(devices.candidates(None))
    except BackendUnavailable:
        return False
    return True


class _Name(str):
    """It was bytes in older releases of numba."""

    def decode(self, encoding: str = "") -> str:
        return self


class Device(nullcontext[None]):
    """The backend that launches would use, with its limits under numba's names."""

    id = 0
    supports_float16 = True

    def __init__(self) -> None:
        super().__init__()
        backend = next(devices.candidates(None))
        limits, self.name = backend.limits, _Name(backend.device)
        self.compute_capability = divmod(int(getattr(backend, "sm", _EMULATED_SM)), 10)
        self.COMPUTE_CAPABILITY_MAJOR, self.COMPUTE_CAPABILITY_MINOR = self.compute_capability
        self.WARP_SIZE = backend.target.warp_size
        self.MULTIPROCESSOR_COUNT = limits.resident_blocks
        self.MAX_THREADS_PER_BLOCK = limits.threads
        self.MAX_SHARED_MEMORY_PER_BLOCK = limits.static_shared_bytes
        self.MAX_BLOCK_DIM_X, self.MAX_BLOCK_DIM_Y, self.MAX_BLOCK_DIM_Z = limits.block
        self.MAX_GRID_DIM_X, self.MAX_GRID_DIM_Y, self.MAX_GRID_DIM_Z = limits.grid

    def __repr__(self) -> str:
        return f"<CUDA device 0 {self.name!r}>"

    def reset(self) -> None:
        synchronize()


class _Devices(Sequence[Device]):
    """There is one. KAIO_BACKEND chooses it, as in "cuda:1"."""

    current = property(lambda self: Device())

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: Any) -> Any:
        return [Device()][index]

    def __repr__(self) -> str:
        return repr(Device())


gpus = _Devices()
get_current_device = Device


def list_devices() -> Sequence[Device]:
    return gpus


def select_device(device_id: int) -> Device:
    if device_id != 0:
        raise LaunchError(
            f"there is no device {device_id}: kaio_nb shows one device, number 0",
            hint=f'for another GPU, set os.environ["KAIO_BACKEND"] = "cuda:{device_id}"',
        )
    return Device()


def current_context(devnum: int = 0) -> SimpleNamespace:
    return SimpleNamespace(device=select_device(devnum), synchronize=synchronize, reset=synchronize)


def require_context(function: T) -> T:
    return function


def is_float16_supported() -> bool:
    return True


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

    def query(self) -> bool:
        """It waits, so the answer is always yes."""
        synchronize()
        return True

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


legacy_default_stream = per_thread_default_stream = default_stream
external_stream = Stream
close = profile_start = profile_stop = synchronize
defer_cleanup = profiling = nullcontext

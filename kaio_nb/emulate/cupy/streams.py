"""The devices, streams and events of CuPy and of `cuda.core`. All work is in one queue."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any, ClassVar

from kaio_nb.cuda import devices
from kaio_nb.emulate.patches import Partial


class _Handle(AbstractContextManager[Any], Partial):
    def __exit__(self, *error: object) -> None:
        pass

    def use(self) -> Any:
        return self

    def synchronize(self) -> None:
        devices.synchronize()

    @property
    def done(self) -> bool:
        """It waits, so the answer is always yes."""
        devices.synchronize()
        return True

    sync = close = synchronize
    is_done = done


class Event(_Handle):
    def __init__(self, *args: object, **options: object) -> None:
        self._event = devices.Event()

    def record(self, stream: object = None) -> None:
        self._event.record()

    def __sub__(self, start: Event) -> float:
        """In milliseconds."""
        return start._event.elapsed_time(self._event)


class Stream(_Handle):
    null: ClassVar[Stream]
    ptr = handle = device_id = 0

    def __init__(self, *args: object, **options: object) -> None:
        pass

    def record(self, event: Event | None = None, options: object = None) -> Event:
        (event := event or Event()).record()
        return event

    def wait(self, other: Event | Stream) -> None:
        """Work that was queued earlier comes first anyway."""

    wait_event = wait


Stream.null = Stream()


class Device(_Handle):
    id = device_id = 0
    create_stream, create_event, default_stream = Stream, Event, Stream.null

    def __init__(self, device: Any = None) -> None:
        found = devices.select_device(int(device or 0))
        self.name, self._capability = found.name, found.compute_capability
        self.arch = self.compute_capability = "".join(map(str, self._capability))

    def __repr__(self) -> str:
        return "<CUDA Device 0>"

    def __int__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device)

    def __hash__(self) -> int:
        return 0

    def set_current(self) -> None:
        """There is no other."""


MODULES = {
    "cupy.cuda": {
        "Device": Device,
        "Event": Event,
        "Stream": Stream,
        "get_current_stream": lambda device_id=-1: Stream.null,
        "get_elapsed_time": lambda start, end: end - start,
        "is_available": devices.is_available,
    },
    "cupy.cuda.runtime": {
        "deviceSynchronize": devices.synchronize,
        "getDevice": lambda: 0,
        "getDeviceCount": lambda: 1,
    },
}

"""Tells the traces that are open, if any, what was done and when."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Event:
    """`category` is compile, pass, copy, launch or kernel. `track` names a thread or a stream."""

    category: str
    name: str
    start: float
    seconds: float
    track: str
    details: Mapping[str, object]


class Recorder(Protocol):
    def add(self, event: Event) -> None:
        """Its start is on the clock of `time.perf_counter`."""

    def launch(self, name: str, backend: Any, program: Any, launch: Any) -> Any:
        """Call `program.launch(launch)`, and time it."""


recorders: list[Recorder] = []


@contextmanager
def span(category: str, name: str, **details: object) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        if recorders:
            seconds, thread = time.perf_counter() - start, threading.current_thread().name
            for recorder in tuple(recorders):
                recorder.add(Event(category, name, start, seconds, thread, details))

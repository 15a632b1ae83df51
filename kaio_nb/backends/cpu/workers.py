"""The threads that run blocks, and the memory that each of them works in."""

from __future__ import annotations

import ctypes
import os
import queue
import threading
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kaio_nb.codegen.llvm import abi
from kaio_nb.passes.lowering import status
from kaio_nb.support.errors import BackendUnavailable

_STACK_BYTES = 64 << 20  # for huge code in tier 0. Only the pages that are used take memory
_KEPT_ARENA_BYTES = 1 << 22


class Arena:
    """One worker's memory, as `abi` describes it."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self._owner = np.zeros(nbytes + abi.ALIGNMENT, np.uint8)
        start = self._owner.ctypes.data
        self.address = start + -start % abi.ALIGNMENT
        self.words = (ctypes.c_uint64 * abi.FAULTED).from_address(self.address)
        self.prints: NDArray[np.uint64] | None = None

    def expect_prints(self) -> None:
        self.prints = np.empty((status.MAX_PRINTS, status.RECORD_WORDS), np.uint64)
        self.words[abi.PRINT_BUFFER] = self.prints.ctypes.data


class Worker:
    """A thread that runs one job at a time. `finished` counts those that it is done with."""

    def __init__(self) -> None:
        self.started = self.finished = 0
        self._jobs: queue.SimpleQueue[tuple[int, Callable[[], None] | None]] = queue.SimpleQueue()
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()
        usual = threading.stack_size(_STACK_BYTES)
        try:
            threading.Thread(target=self._serve, name="kaio_nb cpu", daemon=True).start()
        finally:
            threading.stack_size(usual)

    def start(self, job: Callable[[], None] | None) -> None:
        """None ends the thread."""
        self.started += 1
        self._jobs.put((self.started, job))

    def wait(self, seconds: float) -> bool:
        """Whether its jobs are done. An interrupt at any moment leaves this usable."""
        try:
            while self.finished != self.started:
                self._news.get(timeout=seconds)
        except queue.Empty:
            return False
        return True

    def _serve(self) -> None:
        while True:
            number, job = self._jobs.get()
            if job is None:
                return
            try:
                job()
            finally:
                del job
                self.finished = number
                self._news.put(None)


class Pool:
    """Threads start when they are first needed. Those of a parent process are forgotten."""

    def __init__(self) -> None:
        self.size = _cores()
        self._process = os.getpid()
        self._workers: list[Worker] = []
        self._arenas: list[Arena] = []

    def workers(self, count: int) -> list[Worker]:
        if self._process != os.getpid():
            self._process, self._workers, self._arenas = os.getpid(), [], []
        while len(self._workers) < count:
            self._workers.append(Worker())
        return self._workers[:count]

    def take(self, nbytes: int) -> Arena:
        arena = self._arenas.pop() if self._arenas else None
        return arena if arena and arena.nbytes >= nbytes else Arena(nbytes)

    def give_back(self, arenas: list[Arena]) -> None:
        """Their headers must still be zeros."""
        self._arenas += [a for a in arenas[: self.size] if a.nbytes <= _KEPT_ARENA_BYTES]

    def synchronize(self) -> None:
        """Wait until no job runs. A fresh job covers one that an interrupt kept from its queue."""
        for worker in self._workers:
            worker.start(lambda: None)
            while not worker.wait(1):
                pass

    def shrink(self) -> None:
        while len(self._workers) > self.size:
            self._workers.pop().start(None)


def _cores() -> int:
    if asked := os.environ.get("KAIO_CPU_THREADS"):
        if not asked.isdecimal() or not int(asked):
            raise BackendUnavailable(f"KAIO_CPU_THREADS is {asked!r}, not a number from 1 up")
        return int(asked)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1

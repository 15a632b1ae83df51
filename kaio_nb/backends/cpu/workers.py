"""The threads that run blocks, and the memory that each of them works in."""

from __future__ import annotations

import ctypes
import os
import threading
from ctypes import c_int64, c_void_p
from pathlib import Path
from string import Template

import numpy as np
from numpy.typing import NDArray

from kaio_nb.backends.cpu.loader import Loaded, address, pause_address
from kaio_nb.codegen.llvm import abi
from kaio_nb.codegen.llvm.machine import host
from kaio_nb.passes.lowering import status
from kaio_nb.support.errors import BackendUnavailable

MAX_WORKERS = 1024  # for blocks that wait for each other, as a GPU's resident blocks may

_DISMISSED = 4
_PATIENCE = 400  # a few hundred microseconds, in which a loop of launches brings the next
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


class _Board(ctypes.Structure):
    """What all the workers read. A bell is a lock, released to wake whoever waits on it."""

    _fields_ = (
        ("busy", c_int64),  # the workers that were called, and have not finished or been recalled
        ("called", c_int64),
        ("waiting", c_int64),  # 1 while the caller sleeps
        ("entry", c_void_p),  # with the next two, as `abi` describes them
        ("quota", c_int64),
        ("launch", c_void_p),
        ("seats", c_void_p),
        ("patience", c_int64),  # the pauses before an idle worker sleeps
        ("bell", c_void_p),
        ("pause", c_void_p),
        ("acquire", c_void_p),
        ("release", c_void_p),
    )


class _Seat(ctypes.Structure):
    """One worker's cache line."""

    _fields_ = (
        ("state", c_int64),
        ("bell", c_void_p),
        ("arena", c_void_p),
        ("taken", c_int64),  # an interrupt can make us start a second thread for it, which leaves
        ("padding", c_int64 * 4),
    )


class Crew:
    """Threads that stay in native code. They spin for a moment after a launch, and then sleep.

    Hold the `lock` from `begin` to `end`. An interrupt at any moment leaves this usable.
    """

    def __init__(self, size: int) -> None:
        self.lock = threading.RLock()
        self.process = os.getpid()
        self._size = size
        self._threads: list[threading.Thread] = []
        self._held: object = None
        text = Template(Path(__file__).with_suffix(".ll").read_text("utf-8")).substitute(vars(abi))
        self._code = Loaded(host().object_code(text, tier_0=True), host(), "serve")
        self._call, self._tell, self._wait = map(self._code.entry, ("call", "tell", "wait"))
        self._seats = (_Seat * max(size, MAX_WORKERS))()
        self._board = _Board(
            seats=ctypes.addressof(self._seats),
            patience=_PATIENCE if size > 1 else 0,
            bell=_new_bell(),
            pause=pause_address(),
            acquire=address(ctypes.pythonapi, "PyThread_acquire_lock_timed"),
            release=address(ctypes.pythonapi, "PyThread_release_lock"),
        )
        self._address = ctypes.addressof(self._board)
        # The threads go on using all this while Python exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    @property
    def called(self) -> int:
        return int(self._board.called)

    def begin(self, words: ctypes.Array[c_int64], *held: object) -> None:
        """`held` is the rest of what the workers will use."""
        self.end()
        self._held, self._words = held, words
        self._board.launch = ctypes.addressof(words)

    def use(self, entry: int, quota: int) -> None:
        """Workers look at these again after each quota of chunks."""
        self._board.entry = entry
        self._board.quota = quota

    def call(self, arenas: list[Arena]) -> None:
        """Have a worker for each arena, counting those that were called before."""
        while len(self._threads) < len(arenas):
            self._hire()
        for at in range(self.called, len(arenas)):
            self._seats[at].arena = arenas[at].address
        self._call(self._address, None, len(arenas))

    def wait(self, seconds: float, spins: int = 0) -> bool:
        """Whether every worker has left the launch."""
        self._wait(self._address, spins, int(1e6 * seconds))
        return not self._board.busy

    def end(self) -> None:
        """Stop the launch if it still runs, and dismiss the workers that only it needed."""
        if self._board.busy:
            self._words[abi.LIMIT] = abi.STOP
            while not self.wait(1):
                pass
        self._board.called, self._held = 0, None
        for at in range(self._size, len(self._threads)):
            self._tell(self._address, ctypes.addressof(self._seats[at]), _DISMISSED)
        while len(self._threads) > self._size:
            self._threads[-1].join()
            self._threads.pop()

    def _hire(self) -> None:
        seat = self._seats[len(self._threads)]
        if not seat.taken:
            seat.state, seat.bell = 0, seat.bell or _new_bell()
        arguments = self._address, ctypes.addressof(seat), 0
        thread = threading.Thread(None, self._code.run, "kaio_nb cpu", arguments, daemon=True)
        usual = threading.stack_size(_STACK_BYTES)
        try:
            thread.start()
        finally:
            threading.stack_size(usual)
        self._threads.append(thread)


def _new_bell() -> int:
    allocate = ctypes.PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
    bell: int = allocate()
    ctypes.pythonapi.PyThread_acquire_lock(c_void_p(bell), 0)
    return bell


class Pool:
    """Threads start when they are first needed. Those of a parent process are forgotten."""

    def __init__(self) -> None:
        self.size = _cores()
        self._crew: Crew | None = None
        self._arenas: list[Arena] = []

    @property
    def crew(self) -> Crew:
        crew = self._crew
        if crew is None or crew.process != os.getpid():
            crew = self._crew = Crew(self.size)
        return crew

    def take(self, nbytes: int) -> Arena:
        try:
            arena = self._arenas.pop()
        except IndexError:
            return Arena(nbytes)
        return arena if arena.nbytes >= nbytes else Arena(nbytes)

    def give_back(self, arenas: list[Arena]) -> None:
        """Their headers must still be zeros."""
        self._arenas += [a for a in arenas[: self.size] if a.nbytes <= _KEPT_ARENA_BYTES]


def _cores() -> int:
    if asked := os.environ.get("KAIO_CPU_THREADS"):
        if not asked.isdecimal() or not int(asked):
            raise BackendUnavailable(f"KAIO_CPU_THREADS is {asked!r}, not a number from 1 up")
        return int(asked)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1

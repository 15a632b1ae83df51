"""What the runtime asks of a backend: allocate, copy, load, launch and time.

The runtime has checked the arguments and the limits, never launches an empty grid, and holds the
backend's lock during every call.
"""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kaio_nb import ir
from kaio_nb.frontends.protocol import NativeKernel
from kaio_nb.passes.lowering.status import Record
from kaio_nb.passes.target import Target
from kaio_nb.support.errors import Dim3

Bytes = NDArray[np.uint8]

_FILLED_AT_ONCE = 1 << 20  # words


@dataclass(frozen=True)
class Limits:
    """CUDA's limits by default, so that a lesson that runs with no GPU also runs on one."""

    threads: int = 1024
    block: Dim3 = (1024, 1024, 64)
    grid: Dim3 = (2**31 - 1, 65535, 65535)
    static_shared_bytes: int = 48 * 1024
    shared_bytes: int = 227 * 1024
    resident_blocks: int = 128  # that are sure to run at once: on a GPU, one for each SM


class Memory:
    """Bytes on a device. They live as long as `owner`, which also keeps a foreign array alive.

    Where they `may_be_unset`, each word that holds `ir.UNSET_WORD` has never been written.
    """

    __slots__ = ("__weakref__", "address", "may_be_unset", "nbytes", "owner")

    def __init__(
        self, address: int, nbytes: int, owner: object, may_be_unset: bool = False
    ) -> None:
        self.address = address
        self.nbytes = nbytes
        self.owner = owner
        self.may_be_unset = may_be_unset


@dataclass(slots=True, unsafe_hash=True)  # a frozen one takes three times as long to make
class Pointer:
    """An array's base. Arrays in one alias group point into the same `Memory` object."""

    memory: Memory
    offset: int


@dataclass(slots=True)
class Launch:
    """`values` follows `ir.Function.layout`. Numbers fit their types exactly.

    `stream` is a CUDA stream's handle, which other backends ignore.
    """

    grid: Dim3
    block: Dim3
    shared_bytes: int
    values: Sequence[Pointer | ir.Number]
    stream: int = 0


@dataclass(frozen=True)
class Outcome:
    """What a launch reported. One thread's `prints` are in program order; threads may be mixed."""

    function: ir.Function
    launch: Launch
    fault: Record | None = None
    prints: Sequence[Record] = ()
    prints_dropped: int = 0


@dataclass(frozen=True)
class Resources:
    """What one block needs. `occupancy` is the share of a multiprocessor's warps that can run."""

    registers: int  # for each thread
    local_bytes: int  # for each thread: local arrays and spilled registers
    shared_bytes: int
    blocks_per_multiprocessor: int
    occupancy: float
    multiprocessors: int
    limit: str  # what runs out first, or empty where that is not known


class DeviceEvent(Protocol):
    """A point in a stream's work, on the device's clock."""

    def hold_back(self, stream: int) -> None:
        """Make that stream's later work wait for this point."""

    def seconds_since(self, earlier: Any) -> float:
        """Call it once the work before both marks is done."""


class Program(ABC):
    """A kernel that is loaded on a device, until this object is collected."""

    takes_addresses = False  # True if `launch` also takes the values that `shortcut` does

    @abstractmethod
    def launch(self, launch: Launch) -> Outcome | None:
        """Run it, or queue it and return None. A kernel that prints is never left queued.

        On KeyboardInterrupt, here or in `Backend.wait`, the kernel has stopped before the
        exception leaves, and the backend is ready for the next launch.
        """

    def shortcut(
        self, grid: Dim3, block: Dim3, shared_bytes: int
    ) -> Callable[[Sequence[Any], int], bool] | None:
        """A quicker way to queue it, if there is one, given the values and a stream.

        The values have addresses for pointers and floats that are not yet rounded, and are kept.
        It gives False, having done nothing, when this launch has to go through `launch`.
        """
        return None

    def warm_up(self) -> None:
        """Do now any compiling that a later launch would."""
        return None

    def progress(self) -> float | None:
        """The share of a running launch's blocks that have started. Any thread may ask."""
        return None

    def resources(self, block: Dim3, shared_bytes: int = 0) -> Resources | None:
        """None where the device does not tell."""
        return None


class Backend(ABC):
    """One device. Making one raises BackendUnavailable, saying why, where it cannot work."""

    name: str  # as the user asks for it, such as "cuda" or "cuda:1"
    device: str  # a description for people
    target: Target
    limits = Limits()
    is_gpu = False  # real GPU hardware, which `auto` prefers
    on_host = False  # it runs on numpy's memory in place
    runs_everything = True  # False where a valid kernel may be refused, or stopped as too long
    optimises = True  # False gets the IR as the front end made it, with library calls expanded
    dlpack_device: tuple[int, int] | None = None

    def __init__(self) -> None:
        self.lock = threading.RLock()

    def refusal(self, function: ir.Function) -> str | None:
        """Why this device cannot run the front end's `function`, if it cannot.

        Raises BackendUnavailable if the device can no longer run anything.
        """
        return None

    def lacks(self, dtype: np.dtype[Any]) -> str | None:
        """The feature that kernels would need for arrays of `dtype`, if the device lacks it."""
        return None

    @abstractmethod
    def load(self, function: ir.Function) -> Program:
        """Compile a kernel whose `block` is set."""

    def load_native(self, function: ir.Function, native: NativeKernel) -> Program | None:
        """Load PTX as it is, if the device can. `function` has only the parameters."""
        return None

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """At least 16-byte aligned, and 0 bytes is allowed. Raises MemoryError when full."""

    @abstractmethod
    def upload(self, memory: Memory, offset: int, data: Bytes) -> None:
        """Copies are ordered after queued launches. This one has read `data` when it returns."""

    @abstractmethod
    def download(self, memory: Memory, offset: int, out: Bytes) -> None: ...

    @abstractmethod
    def copy(
        self, to: Memory, to_offset: int, source: Memory, offset: int, nbytes: int
    ) -> None: ...

    def fill(self, memory: Memory, word: int) -> None:
        """Set each 32 bits of a whole number of them."""
        data = np.full(min(memory.nbytes // 4, _FILLED_AT_ONCE), word, np.uint32).view(np.uint8)
        for offset in range(0, memory.nbytes, 4 * _FILLED_AT_ONCE):
            self.upload(memory, offset, data[: memory.nbytes - offset])

    def wait(self) -> Outcome | None:
        """Let queued launches finish, and give the outcome of the first that faulted."""
        return None

    def has_fault(self) -> bool:
        """Whether a queued launch is already known to have faulted. Cheap, and never blocks."""
        return False

    def device_of(self, address: int) -> int:
        """The number of the device that holds another library's memory."""
        return 0

    def follow(self, stream: int) -> None:
        """Order later launches after the work now queued on another library's stream."""
        return None

    def pinned(self, data: Bytes) -> AbstractContextManager[object]:
        """Within this, host bytes are copied both ways, so they may be made ready only once."""
        return nullcontext()

    def new_stream(self) -> tuple[int, object]:
        """Its handle, and what keeps it alive. Where all work is in one queue, that is stream 0."""
        return 0, None

    def record_event(self, stream: int) -> DeviceEvent | None:
        """The present end of the stream's work. None where the host's clock has to serve."""
        return None

    def time(self, program: Program, launch: Launch, repeats: int) -> list[float]:
        """The seconds that each of `repeats` launches takes on the device."""
        program.warm_up()
        seconds = []
        for _ in range(repeats):
            start = time.perf_counter()
            program.launch(launch)
            self.wait()
            seconds.append(time.perf_counter() - start)
        return seconds

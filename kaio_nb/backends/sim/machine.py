"""One launch: its arguments and memory, and its blocks, taken a batch at a time in rising order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from kaio_nb import ir
from kaio_nb.backends.host import host_bytes
from kaio_nb.backends.protocol import Launch, Outcome, Pointer, Record
from kaio_nb.backends.sim.batch import Batch
from kaio_nb.backends.sim.memory import Region
from kaio_nb.backends.sim.steps import Code
from kaio_nb.backends.sim.values import Value, constant
from kaio_nb.backends.sim.waiting import is_explicit
from kaio_nb.codegen import status

_BATCH_LANES = 1 << 14  # enough to hide the interpreter, while values stay in the cache
_CONTENDED_LANES = 1 << 11  # each turn of a spin lock costs as much as the lanes that wait on it
_BATCH_BYTES = 1 << 27
_RESIDENT_LANES = 1 << 18  # about as many threads as a large GPU holds at once


def _in_place(buffer: ir.Buffer, pointer: Pointer) -> Region:
    return Region(host_bytes(pointer.memory), pointer.offset)


class Machine:
    """`attach` gives the memory for an array argument."""

    max_prints = status.MAX_PRINTS

    def __init__(
        self, code: Code, launch: Launch, attach: Callable[[ir.Buffer, Pointer], Region] = _in_place
    ) -> None:
        self.code = code
        self.launch = launch
        self.threads = math.prod(launch.block)
        self.stride = self.threads + -self.threads % code.function.warp_size
        self.fault: Record | None = None
        self.prints: list[Record] = []
        self.prints_dropped = 0
        self.registers = code.blank.copy()
        self.regions = {
            buffer: Region(np.frombuffer(buffer.data, np.uint8))
            for buffer in code.buffers
            if buffer.space == "const"
        }
        for name, value in zip(code.function.layout(), launch.values, strict=True):
            if isinstance(name, ir.Buffer):
                assert isinstance(value, Pointer)
                self.regions[name] = attach(name, value)
            else:
                assert not isinstance(value, Pointer)
                self.registers[code.registers.of[name]] = constant(ir.const(name.type, value))

    def nbytes(self, buffer: ir.Buffer) -> int:
        """The size of one copy of a shared or local buffer."""
        return self.launch.shared_bytes if buffer.shape is None else buffer.nbytes

    def blocks_per_batch(self, lanes: int = _BATCH_LANES) -> int:
        sizes = {"shared": 1, "local": self.stride}
        nbytes = sum(self.nbytes(b) * sizes[b.space] for b in self.code.buffers if b.space in sizes)
        nbytes += 8 * self.stride * self.code.registers.count
        return max(1, min(lanes // self.stride, _BATCH_BYTES // max(1, nbytes)))

    def batches(self, size: int) -> Iterator[Value]:
        """The numbers of all the blocks, `size` at a time."""
        total = math.prod(self.launch.grid)
        for start in range(0, total, size):
            yield np.arange(start, min(start + size, total))

    def report(self, fault: Record) -> bool:
        """Keep a fault if it is the lowest so far, and say whether later threads can stop."""
        if self.fault is None or _rank(fault) < _rank(self.fault):
            self.fault = fault
        return True

    def run(self) -> Outcome:
        spins = any(is_explicit(poll) for wait in self.code.waits.values() for poll in wait.polls)
        upcoming = self.batches(self.blocks_per_batch(_CONTENDED_LANES if spins else _BATCH_LANES))
        waiting: list[Batch] = []
        with np.errstate(all="ignore"):
            while self.fault is None:
                # Blocks that wait for a later one stay resident while it starts, as on a GPU.
                if sum(batch.size for batch in waiting) < _RESIDENT_LANES:
                    if (blocks := next(upcoming, None)) is not None:
                        waiting.append(Batch(self, blocks))
                    elif not waiting:
                        break
                waiting = [batch for batch in waiting if not batch.run()]
        return Outcome(
            self.code.function, self.launch, self.fault, self.prints, self.prints_dropped
        )


def _rank(fault: Record) -> tuple[int, int, int]:
    return fault.block, fault.phase, fault.thread

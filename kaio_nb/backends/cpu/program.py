"""A kernel in native code, and how a launch of it is spread over threads."""

from __future__ import annotations

import ctypes
import math
import struct
import time

from kaio_nb import ir
from kaio_nb.analysis.induction import trip_count
from kaio_nb.backends import records
from kaio_nb.backends.cpu.loader import pause_address
from kaio_nb.backends.cpu.tiers import Tiers
from kaio_nb.backends.cpu.workers import MAX_WORKERS, Arena, Crew, Pool
from kaio_nb.backends.protocol import Launch, Outcome, Pointer, Program
from kaio_nb.codegen.llvm import abi
from kaio_nb.codegen.llvm.machine import Machine
from kaio_nb.codegen.llvm.module import write_module
from kaio_nb.passes.lowering import status
from kaio_nb.passes.lowering.status import Record

# Work is counted in statements that one thread runs.
_ALONE_WORK = 1 << 21  # less than this is over before another thread would have woken
_CHUNK_WORK = 1 << 22  # claimed at a time, at most
_LEAST_CHUNK_WORK = 1 << 17
_HELPED_WORK = 1 << 25  # in a block, at most, for the caller's thread to run blocks too
_GUESSED_ITERATIONS = 1 << 10  # of a loop whose bounds are not constants
_CHUNKS_PER_WORKER = 8
_MAX_TIER_0_THREADS = 1 << 20

_TICK_SECONDS = 0.02  # about how often the caller's thread looks for an interrupt
_SPINS = 100_000  # before it sleeps, while workers finish their last chunks
_FAULT_GRACE_SECONDS = 0.5  # for earlier blocks, which may be waiting for the faulted one
_EVERYTHING = 1 << 62


class CpuProgram(Program):
    """One that runs `in_order` takes one block at a time, unless that waits for a later one."""

    takes_addresses = True
    _spread_words: ctypes.Array[ctypes.c_int64] | None = None

    def __init__(
        self, function: ir.Function, machine: Machine, pool: Pool, in_order: bool = False
    ) -> None:
        assert function.block is not None
        module = write_module(function, function.block, machine, in_order)
        self.in_order = in_order
        self.function = function
        self.pool = pool
        self.code = Tiers(function.name, module.text, machine, may_use_tier_0=not module.waits)
        self.sites, self.arena_bytes = module.sites, module.arena_bytes
        self.polls, self.waits = module.polls, module.waits
        self.prints = any(isinstance(site, ir.Print) for site in self.sites)
        self.block_work = (1 + _work(function.body)) * math.prod(function.block)
        layout = function.layout()
        self._words = ctypes.c_int64 * (abi.VALUES + len(layout))
        self._packing = struct.Struct(f"<{abi.VALUES - abi.LIMIT}q{''.join(map(_code, layout))}")
        self._arrays = [at for at, v in enumerate(layout) if isinstance(v, ir.Buffer)]
        self._halves = [
            (at, v.type)
            for at, v in enumerate(layout)
            if isinstance(v, ir.Temp) and v.type in (ir.F16, ir.BF16)
        ]

    def launch(self, launch: Launch) -> Outcome:
        blocks = launch.grid[0] * launch.grid[1] * launch.grid[2]
        if self.code.is_tier_0:
            self._choose_tier(launch, blocks)
        is_small = not (self.polls or self.code.is_huge) and blocks * self.block_work <= _ALONE_WORK
        count = 1 if is_small or self.in_order else min(self.pool.size, blocks)
        chunks = (blocks, blocks, 0) if is_small else self._chunks(blocks, count)
        words = self._pack(launch, blocks, chunks)
        arenas = [self._arena(launch) for _ in range(count)]
        if is_small:
            start = time.perf_counter()
            self.code.run(words, arenas[0].address, 1)
            self.code.charge(start)
        else:
            self._spread_words = words
            self._spread(launch, words, arenas)
        if words[abi.LIMIT] == blocks and not self.prints:
            self.pool.give_back(arenas)
            return Outcome(self.function, launch)
        return self._outcome(launch, arenas)

    def warm_up(self) -> None:
        self.code.optimise()

    def progress(self) -> float | None:
        words = self._spread_words
        return min(words[abi.NEXT] / max(words[abi.LIMIT], 1), 1) if words else None

    def _choose_tier(self, launch: Launch, blocks: int) -> None:
        """A block ends in the code that it began in, so a few long ones must not be in tier 0."""
        few = blocks < self.pool.size * _CHUNKS_PER_WORKER
        is_long = (self.polls and few) or blocks * math.prod(launch.block) > _MAX_TIER_0_THREADS
        if is_long and not self.code.is_huge:
            self.code.optimise()
        self.code.optimise_if_earned()

    def _chunks(self, blocks: int, workers: int) -> tuple[int, int, int]:
        """The most and the fewest blocks in a chunk, and `abi.SHARE_BITS`."""
        if self.waits:
            return 1, 1, 0
        fair = blocks // (workers * _CHUNKS_PER_WORKER)
        most = max(1, min(fair, _CHUNK_WORK // self.block_work))
        return most, max(1, min(most, _LEAST_CHUNK_WORK // self.block_work)), workers.bit_length()

    def _pack(
        self, launch: Launch, blocks: int, chunks: tuple[int, int, int]
    ) -> ctypes.Array[ctypes.c_int64]:
        values = list(launch.values)
        for at in self._arrays:
            if isinstance(pointer := values[at], Pointer):
                values[at] = pointer.memory.address + pointer.offset
        for at, type in self._halves:
            half = values[at]
            assert not isinstance(half, Pointer)
            values[at] = ir.const(type, half).bits
        words = self._words()
        header = (blocks, *chunks, *launch.grid, launch.shared_bytes, pause_address())
        self._packing.pack_into(words, 8 * abi.LIMIT, *header, *values)
        return words

    def _arena(self, launch: Launch) -> Arena:
        arena = self.pool.take(self.arena_bytes + launch.shared_bytes)
        if self.prints:
            arena.expect_prints()
        return arena

    def _spread(
        self, launch: Launch, words: ctypes.Array[ctypes.c_int64], arenas: list[Arena]
    ) -> None:
        """Native code holds an interrupt back, so this thread helps only in short slices."""
        crew = self.pool.crew
        helps = not (self.polls or self.code.is_huge) and self.block_work <= _HELPED_WORK
        with crew.lock:
            try:
                crew.begin(words, self.code, launch, arenas)
                self._share_code(crew)
                crew.call(arenas[: len(arenas) - helps])
                if helps:
                    self._help(crew, words, arenas[-1])
                has_core = helps or len(arenas) < self.pool.size
                self._watch(crew, launch, words, arenas, _SPINS if has_core else 0)
            finally:
                crew.end()

    def _share_code(self, crew: Crew) -> None:
        crew.use(self.code.address, 1 if self.code.is_tier_0 else _EVERYTHING)

    def _tier_up(self, crew: Crew) -> None:
        if self.code.is_tier_0:
            self.code.optimise_if_earned()
            self._share_code(crew)

    def _help(self, crew: Crew, words: ctypes.Array[ctypes.c_int64], arena: Arena) -> None:
        quota = 1
        while words[abi.NEXT] < words[abi.LIMIT]:
            self._tier_up(crew)
            start = time.perf_counter()
            self.code.run(words, arena.address, quota)
            quota = 2 * quota if self.code.charge(start) - start < _TICK_SECONDS / 2 else 1

    def _watch(
        self,
        crew: Crew,
        launch: Launch,
        words: ctypes.Array[ctypes.c_int64],
        arenas: list[Arena],
        spins: int,
    ) -> None:
        blocks = math.prod(launch.grid)
        claimed, faulted, start = -1, math.inf, time.perf_counter()
        while not crew.wait(_TICK_SECONDS, spins):
            start = self.code.charge(start)
            if words[abi.NEXT] < words[abi.LIMIT]:
                self._tier_up(crew)
            if not self.waits:
                continue
            if words[abi.LIMIT] < blocks:
                faulted = min(faulted, time.monotonic())
                if time.monotonic() > faulted + _FAULT_GRACE_SECONDS:
                    words[abi.LIMIT] = abi.STOP
            elif claimed == words[abi.NEXT] < blocks:
                # The running blocks may be waiting for ones that have not started.
                more = min(4 * len(arenas), blocks, MAX_WORKERS) - len(arenas)
                arenas += [self._arena(launch) for _ in range(more)]
                crew.call(arenas)
            claimed = words[abi.NEXT]
        self.code.charge(start)

    def _outcome(self, launch: Launch, arenas: list[Arena]) -> Outcome:
        faults: list[Record] = []
        printed: list[list[int]] = []
        attempted = 0
        for arena in arenas:
            if fault := records.decode(arena.words[abi.FAULT : abi.PRINTS], self.sites):
                faults.append(fault)
            if arena.prints is not None:
                attempted += arena.words[abi.PRINTS]
                printed += arena.prints[: arena.words[abi.PRINTS]].tolist()
        # Each worker kept its first prints, so the lowest blocks' are all here, on any machine.
        printed.sort(key=lambda words: words[status.BLOCK])
        kept = (records.decode(words, self.sites) for words in printed[: status.MAX_PRINTS])
        prints = [record for record in kept if record]
        first = min(faults, key=lambda fault: fault.block, default=None)
        return Outcome(self.function, launch, first, prints, attempted - len(prints))


def _code(value: ir.Buffer | ir.Temp) -> str:
    """How `struct` packs a launch value into a word."""
    if isinstance(value, ir.Buffer) or value.type is ir.U64:
        return "Q"
    return "d" if value.type in (ir.F32, ir.F64) else "q"


def _work(body: ir.Body) -> int:
    total = len(body)
    for s in body:
        times = int(trip_count(s, _GUESSED_ITERATIONS)) if isinstance(s, (ir.Loop, ir.For)) else 1
        total += times * sum(map(_work, ir.bodies(s)))
    return total

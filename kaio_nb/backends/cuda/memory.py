"""Device memory from a stream-ordered pool, and copies between it and the host."""

from __future__ import annotations

import contextlib
import functools
import itertools
import mmap
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from cuda.bindings import driver

from kaio_nb.backends.cuda.context import Context
from kaio_nb.backends.cuda.queue import Queue
from kaio_nb.backends.cuda.streams import STREAM
from kaio_nb.backends.protocol import Bytes, Memory
from kaio_nb.support.errors import KernelError

_KEPT_SHARE = 1 / 32  # of the GPU's memory, which the pool holds on to while it is unused
# The last blocks that were freed are kept for reuse, since asking the pool takes the host longer
# than a launch. A kernel that fills a larger one takes longer still.
_SPARE_BYTES, _MOST_SPARES = 1 << 25, 16
_PIN_BYTES = 12 << 20  # from here on, pinning the user's pages beats the driver's staging
_TOUCH_BYTES = 32 << 20  # arrays this large come straight from the system, with no pages yet
_TOUCH_THREADS = 8

_now_pinned: set[tuple[int, int]] = set()


class Allocator:
    def __init__(self, context: Context, queue: Queue) -> None:
        self.context, self.queue = context, queue
        self.total = int(context.call(driver.cuDeviceTotalMem, context.device))
        self.pool = self._new_pool() if context.attribute("MEMORY_POOLS_SUPPORTED") else None
        self._spares: dict[int, int] = {}  # each one's size by its address, oldest first
        self._spare_bytes = min(_SPARE_BYTES, self.total * _KEPT_SHARE / _MOST_SPARES)

    def _new_pool(self) -> Any:
        """Our own, so that its settings do not change another library's."""
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = int(self.context.device)
        pool = self.context.call(driver.cuMemPoolCreate, properties)
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        kept = driver.cuuint64_t(int(self.total * _KEPT_SHARE))
        self.context.call(driver.cuMemPoolSetAttribute, pool, threshold, kept)
        return pool

    def allocate(self, nbytes: int) -> Memory:
        if nbytes == 0:
            return Memory(0, 0, None)
        for spare, size in reversed(self._spares.copy().items()):
            if size == nbytes and not self.context.lost and self._spares.pop(spare, 0):
                return _Allocation(self, spare, nbytes)
        with self.context:
            address = self._take(nbytes)
            if address is None:
                self._release_spares(keep=0)
                self.queue.drain()
                self.queue.tidy()
                address = self._take(nbytes)
            if address is None:
                if self.pool is not None:
                    self.context.call(driver.cuMemPoolTrimTo, self.pool, 0)
                free = self.context.call(driver.cuMemGetInfo)
                raise MemoryError(
                    f"the GPU has no room for {nbytes:,} bytes: {free:,} of {self.total:,} are free"
                )
        return _Allocation(self, address, nbytes)

    def _take(self, nbytes: int) -> int | None:
        if nbytes <= self.total * _KEPT_SHARE or nbytes <= self._most():
            with contextlib.suppress(MemoryError):
                if self.pool is None:
                    return int(self.context.call(driver.cuMemAlloc, nbytes))
                take = driver.cuMemAllocFromPoolAsync
                return int(self.context.call(take, nbytes, self.pool, STREAM))
        return None

    def _most(self) -> int:
        """Asked for more than this, the pool would first take all that is left, and slowly."""
        free = int(self.context.call(driver.cuMemGetInfo))
        if self.pool is None:
            return free
        reserved = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
        return free + int(self.context.call(driver.cuMemPoolGetAttribute, self.pool, reserved))

    def free(self, address: int, nbytes: int) -> None:
        """The collector calls this on any thread and at any moment, so it never waits."""
        # With no other stream ahead, the next user's work follows the last's by itself.
        if nbytes > self._spare_bytes or self.queue.streams.ahead:
            self._release(address)
            return
        self._spares[address] = nbytes
        if len(self._spares) > _MOST_SPARES:
            self._release_spares(keep=_MOST_SPARES)

    def _release_spares(self, keep: int) -> None:
        """The oldest. Another thread may take one first."""
        for address in list(self._spares)[: -keep or None]:
            if self._spares.pop(address, None):
                self._release(address)

    def _release(self, address: int) -> None:
        if self.pool is None:
            self.queue.when_idle(driver.cuMemFree, address)
            return
        with contextlib.suppress(KernelError), self.context:
            self.queue.streams.follow_all()
            driver.cuMemFreeAsync(address, STREAM)
            self.queue.freed = True


class _Allocation(Memory):
    __slots__ = ("allocator",)

    def __init__(self, allocator: Allocator, address: int, nbytes: int) -> None:
        self.allocator, self.address, self.nbytes = allocator, address, nbytes
        self.owner, self.may_be_unset = None, False

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            self.allocator.free(self.address, self.nbytes)


def upload(queue: Queue, address: int, data: Bytes) -> None:
    with queue.context:
        queue.drain()  # the copy would wait too, but could not be interrupted
        with pinned(queue.context, data):
            for offset, host, size in _pieces(data):
                queue.context.call(driver.cuMemcpyHtoD, address + offset, host, size)


def download(queue: Queue, address: int, out: Bytes) -> None:
    with queue.context:
        if out.size >= _TOUCH_BYTES and _whole_pages(out) not in _now_pinned:
            _touch(out)
        queue.drain()
        with pinned(queue.context, out):
            for offset, host, size in _pieces(out):
                queue.context.call(driver.cuMemcpyDtoH, host, address + offset, size)


def _touch(out: Bytes) -> None:
    """Giving a new array its pages takes longer than the copy, so several threads share it."""
    parts = np.array_split(out[:: mmap.PAGESIZE], min(_TOUCH_THREADS, os.cpu_count() or 1))
    list(_helpers().map(lambda part: np.bitwise_or(part, 0, out=part), parts))


@functools.cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_TOUCH_THREADS, "kaio_nb-pages")


@contextlib.contextmanager
def pinned(context: Context, data: Bytes) -> Iterator[None]:
    """The driver refuses some pages, such as read-only or pinned ones. They are copied as is."""
    pages = start, end = _whole_pages(data)
    if data.size < _PIN_BYTES or pages in _now_pinned:
        yield
        return
    with context:
        try:
            if not driver.cuMemHostRegister(start, end - start, 0)[0]:
                _now_pinned.add(pages)
            yield
        finally:
            if pages in _now_pinned:
                _now_pinned.discard(pages)
                driver.cuMemHostUnregister(start)


def _whole_pages(data: Bytes) -> tuple[int, int]:
    """Only these are pinned, since the pages at its ends may hold parts of other arrays."""
    start, end = data.ctypes.data, data.ctypes.data + data.size
    return start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE


def _pieces(data: Bytes) -> Iterator[tuple[int, int, int]]:
    """Each one's offset, address and size. None lies partly in pinned pages."""
    start, end = data.ctypes.data, data.ctypes.data + data.size
    cuts = {edge for pages in list(_now_pinned) for edge in pages if start < edge < end}
    for low, high in itertools.pairwise([start, *sorted(cuts), end]):
        yield low - start, low, high - low

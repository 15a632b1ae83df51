"""Finds the bytes that a whole launch reads and writes, to compare it with other work."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kaio_nb import ir
from kaio_nb.analysis.dependence import storage, written_storage
from kaio_nb.backends.host import host_bytes
from kaio_nb.backends.protocol import Backend, Pointer, Program
from kaio_nb.checker.detector import Site
from kaio_nb.checker.shadow import memory
from kaio_nb.checker.shadow.screening import Native, backward_slice
from kaio_nb.passes.optimising.dead_code import remove_dead_code
from kaio_nb.passes.rewriting import rewritten
from kaio_nb.sim.values import Value
from kaio_nb.support.bounded_cache import BoundedCache

_FUEL = 1 << 26
NO_BYTES = np.empty((0, 2), np.int64)


class Footprint(NamedTuple):
    """Each has rising rows of (first byte, end). `atomics` has the volatile accesses too."""

    reads: Value = NO_BYTES
    writes: Value = NO_BYTES
    atomics: Value = NO_BYTES


@dataclass(frozen=True)
class _Instrumented:
    program: Program
    shadows: memory.Shadows
    kept: set[Hashable]


_compiled: BoundedCache[Hashable, _Instrumented] = BoundedCache(16)


def footprints(native: Native) -> dict[str, Footprint]:
    """By array, from its first element. Arrays that overlap each show the accesses of all."""
    backend, function, launch = native.backend, native.function, native.launch()
    key = backend, function, memory.is_wide(launch, ir.U8)
    with backend.lock:
        if key not in _compiled:
            _compiled[key] = _instrument(*key)
        code = _compiled[key]
        tags = code.shadows.allocate(backend, launch, np.inf)
        private = memory.with_copies(backend, function, launch, code.kept)
        memory.run(backend, code.program, private, *tags, _FUEL)
        runs: dict[Hashable, tuple[int, Value]] = {}
        given = dict(zip(function.layout(), launch.values, strict=True))
        for shadow, pointer in zip(code.shadows.all, tags, strict=True):
            if shadow.key not in runs:
                start = given[shadow.of]
                assert isinstance(start, Pointer)
                found = (_runs(backend, pointer) - pointer.offset) * shadow.grain
                runs[shadow.key] = start.offset, found
    result = {}
    for buffer, start in given.items():
        if isinstance(buffer, ir.Buffer) and isinstance(start, Pointer):
            layers = (runs.get((storage(buffer), layer), (0, NO_BYTES)) for layer in range(3))
            result[buffer.name] = Footprint(*(found + (at - start.offset) for at, found in layers))
    return result


def _runs(backend: Backend, tags: Pointer) -> Value:
    if backend.on_host:
        data = host_bytes(tags.memory)
    else:
        backend.download(tags.memory, 0, data := np.empty(tags.memory.nbytes, np.uint8))
    inner = np.flatnonzero(data[1:] != data[:-1]) + 1
    first, last = [0] * int(data[:1].any()), [data.size] * int(data[-1:].any())
    return np.concatenate([first, inner, last]).astype(np.int64).reshape(-1, 2)


def _instrument(backend: Backend, function: ir.Function, wide: bool) -> _Instrumented:
    """It computes only what decides an address. A launch that has run may have changed that, so
    an element that decides whether it is written counts as written."""
    sites = {s for s in ir.accesses(function.body) if s.access.buffer.space == "global"}
    shadows = memory.Shadows(function, sites, ir.U8, wide)
    needed = backward_slice(function.body, sites)
    kept = written_storage(function.body) & needed

    def change(s: ir.Statement) -> ir.Body | None:
        if not isinstance(s, Site):
            return () if isinstance(s, ir.Print) else None
        out, access = ir.Builder(s.span), replace(s.access, part=None)
        place = storage(access.buffer)
        is_stale = place in kept and _is_guard(s, function)
        for tag in shadows.tags(out, access, 1 if is_stale else _layer(s)) if s in sites else ():
            out.store(tag, ir.const(ir.U8, 1))
        if s.dest in needed if isinstance(s, ir.Load) else place in kept:
            out.emit(replace(s, access=access))
        elif dest := ir.defined(s):
            out.emit(ir.Op(dest, "bitcast", (ir.const(dest.type, 0),), s.span))
        return out.body()

    body = rewritten(function.body, change)
    marking = replace(function, params=(*function.params, *shadows.params), body=body)
    return _Instrumented(backend.load(memory.with_fuel(remove_dead_code(marking))), shadows, kept)


def _layer(s: Site) -> int:
    return 2 if isinstance(s, ir.Atomic) or s.volatile else int(isinstance(s, ir.Store))


def _is_guard(s: Site, function: ir.Function) -> bool:
    """Whether it loads the very element that a store writes, as `if (x[i] < 0) x[i] = 0` does."""
    stores = (other for other in ir.accesses(function.body) if isinstance(other, ir.Store))
    place = s.access.buffer, ir.index_operands(s.access)
    return _layer(s) == 0 and any(
        (other.access.buffer, ir.index_operands(other.access)) == place for other in stores
    )

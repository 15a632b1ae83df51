"""Notes elements that no thread writes because the launch is too small.

Many kernels write only part of an array on purpose. So the note is given only where a larger launch
would write more, which is tried by simulating one more block.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kaio_nb import ir
from kaio_nb.analysis.dependence import CONTROL, MEMORY, storage
from kaio_nb.backends.protocol import Launch
from kaio_nb.backends.sim import arguments
from kaio_nb.checker.budget import Budget, OutOfSteps
from kaio_nb.checker.detector import Observers, Site, Subject
from kaio_nb.checker.footprints import Footprints, Steps
from kaio_nb.checker.overlay import Overlay
from kaio_nb.checker.report import Finding
from kaio_nb.checker.shadow import WholeLaunch
from kaio_nb.passes.lowering.status import Record
from kaio_nb.passes.optimising.dead_code import remove_dead_code
from kaio_nb.passes.rewriting import rewritten
from kaio_nb.sim.observer import Observer, Watcher
from kaio_nb.sim.scheduler import Scheduler
from kaio_nb.sim.simulation import Simulation
from kaio_nb.sim.steps import Executable
from kaio_nb.sim.values import Value
from kaio_nb.support.errors import Dim3

_PROBE_STEPS = 3_000_000
_PLANE = {"thread_idx.x", "thread_idx.y", "mul"}
_FOLDING = {"min", "max", "select", "floordiv", "quot", "mod", "rem", "shr", "and"}  # on purpose


def unwritten(footprints: Footprints, rest: WholeLaunch) -> Iterator[Finding]:
    """One note at most, since one cause leaves all the arrays short."""
    subject, launch = footprints.subject, footprints.subject.launch
    threads = math.prod(launch.grid) * math.prod(launch.block)
    for buffer, (_, writes) in footprints.steps.items():
        if buffer.space != "global" or buffer.internal or not writes.kept:
            continue
        layout = subject.layouts[buffer]
        size = math.prod(layout.shape)
        elements = layout.flat(np.concatenate([address for _, _, address in writes.kept]))
        if not _saw_all(footprints) or writes.room < 0:
            # A count takes a run of the whole launch, so what is known must first point to a gap.
            if _strides_by_grid(subject, buffer) or not _remedy(footprints, buffer, elements):
                continue
            if (everywhere := rest.written(buffer)) is None or everywhere.all():
                continue
            elements = np.flatnonzero(everywhere)
        missing = size - _count_distinct(elements)
        if missing > 0 and (hint := _remedy(footprints, buffer, elements)):
            message = (
                f"{layout.name} has elements that no thread writes: {missing:,} of {size:,}; "
                f"the grid has {threads:,} thread{'s' * (threads > 1)}"
            )
            yield Finding("unwritten", message, _stores(subject, buffer)[0].span, hint)
            return


def overlapping_rows(footprints: Footprints, rest: WholeLaunch) -> Iterator[Finding]:
    """A flat index with too short a row, where threads that collide store the same value."""
    subject, launch = footprints.subject, footprints.subject.launch
    threads = math.prod(launch.grid) * math.prod(launch.block)
    for buffer, (_, writes) in footprints.steps.items():
        if buffer.space != "global" or not writes.kept or not _has_flat_rows(subject, buffer):
            continue
        layout, (writers, addresses) = subject.layouts[buffer], writes.accesses(footprints.stride)
        size, count = math.prod(layout.shape), _count_distinct(layout.flat(addresses))
        if threads < size or not (_saw_all(footprints) or rest.has_sharing):
            continue
        is_shared = count < _count_distinct(writers)
        if writes.room < 0 or not _saw_all(footprints):
            everywhere = rest.written(buffer)
            count = size if everywhere is None else int(everywhere.sum())
            is_shared = rest.has_sharing
        if is_shared and count < size:
            message = (
                f"{layout.name} has elements that no thread writes: {size - count:,} of {size:,}; "
                "and others that several threads write"
            )
            hint = "the rows overlap: multiply the row by the width, as in row * width + column"
            yield Finding("unwritten", message, _stores(subject, buffer)[0].span, hint)


def _has_flat_rows(subject: Subject, buffer: ir.Buffer) -> bool:
    """Whether one index is made of a thread's x and y, by sums and products alone."""
    if subject.launch.block[1] == 1 or not _is_by_position(subject, buffer):
        return False
    operations = [s for s in ir.walk(subject.function.body) if isinstance(s, ir.Op)]
    for store in _stores(subject, buffer):
        sources = subject.flow.sources(ir.index_operands(store.access), MEMORY + CONTROL)
        names = {s.name for s in operations if s.dest in sources}
        if len(store.access.axes) > 1 or names & _FOLDING or not names >= _PLANE:
            return False
    return True


def outline(function: ir.Function) -> ir.Function:
    """The kernel with only what decides where it stores, and so without a dot product's loop."""

    def change(s: ir.Statement) -> ir.Body | None:
        if isinstance(s, ir.Store) and s.access.buffer.space == "global":
            return (replace(s, value=ir.const(s.access.type, 0)),)
        if isinstance(s, ir.Load):
            axes = tuple(replace(axis, checked=False) for axis in s.access.axes)
            return (replace(s, access=replace(s.access, axes=axes, part=None)),)
        is_dropped = isinstance(s, (ir.Store, ir.Barrier, ir.Check, ir.Print))
        return () if is_dropped else None

    sliced = remove_dead_code(replace(function, body=rewritten(function.body, change)))

    def without_idle_loop(s: ir.Statement) -> ir.Body | None:
        if not isinstance(s, ir.Loop):
            return None
        inside = set(ir.walk(s.body))
        later = {t.slot for t in ir.walk(sliced.body) if isinstance(t, ir.Read) and t not in inside}
        has_effect = any(
            t.slot in later if isinstance(t, ir.Write) else isinstance(t, (Site, ir.Return))
            for t in inside
        )
        return None if has_effect else ()

    return replace(sliced, body=rewritten(sliced.body, without_idle_loop))


def _saw_all(footprints: Footprints) -> bool:
    return sum(map(len, footprints.idle)) == math.prod(footprints.subject.launch.grid)


def _count_distinct(numbers: Value) -> int:
    size = int(numbers.max()) + 1
    if size > 64 * len(numbers):
        return len(np.unique(numbers))
    marked = np.zeros(size, bool)
    marked[numbers] = True
    return int(np.count_nonzero(marked))


def _strides_by_grid(subject: Subject, buffer: ir.Buffer) -> bool:
    """Whether a loop's step is the size of the grid, so that any grid covers the same elements."""
    by_grid = subject.flow.derived_from("grid_dim", stop=MEMORY)
    statements, stores = ir.walk(subject.function.body), set(_stores(subject, buffer))
    loops = (s for s in statements if isinstance(s, (ir.Loop, ir.For)) and s.label in by_grid)
    return any(not stores.isdisjoint(ir.accesses(loop.body)) for loop in loops)


def _stores(subject: Subject, buffer: ir.Buffer) -> list[Site]:
    """The writes to this array, and to any that overlaps it."""
    return [
        s
        for s in ir.accesses(subject.function.body)
        if not isinstance(s, ir.Load) and storage(s.access.buffer) == storage(buffer)
    ]


def _is_by_position(subject: Subject, buffer: ir.Buffer) -> bool:
    """Whether it is only written by plain stores of one element, at indices that no data decides.

    That leaves out scatters, compactions and histograms.
    """
    layout, indices = subject.layouts[buffer], list[ir.Operand]()
    if any(n > 1 and not stride for n, stride in zip(layout.shape, layout.strides, strict=True)):
        return False
    for s in _stores(subject, buffer):
        access = s.access
        if isinstance(s, ir.Atomic) or access.buffer is not buffer:
            return False
        if access.type.size != layout.size:
            return False
        indices += ir.index_operands(access)
    sources = subject.flow.sources(indices, MEMORY + CONTROL)
    data = (ir.Load, ir.Atomic, ir.Collective)
    return not any(
        isinstance(s, data) and s.dest in sources for s in ir.walk(subject.function.body)
    )


def _larger_launches(footprints: Footprints, writes: Steps) -> Iterator[tuple[Launch, int, str]]:
    """Launches that may write more, each with a block that is new or larger, and a hint."""
    launch, stride = footprints.subject.launch, footprints.stride
    used = {s.name for s in ir.walk(footprints.subject.function.body) if isinstance(s, ir.Op)}
    size = max(math.prod(layout.shape) for layout in footprints.subject.layouts.values())
    has_enough = math.prod(launch.grid) * math.prod(launch.block) >= size
    # A sample's last block may be idle because the grid is too large along another axis.
    final = math.prod(launch.grid) - 1
    is_seen = _saw_all(footprints) or final + 1 in launch.grid
    is_seen = is_seen or any(final in blocks[lanes // stride] for blocks, lanes, _ in writes.kept)
    for axis, name in enumerate("xyz"):
        by_block = bool(used & {f"block_idx.{name}", f"global_idx.{name}"})
        if not by_block and f"thread_idx.{name}" not in used:
            continue
        # If there is a thread for each element and the last ones do nothing, a guard stopped them.
        last = _is_last(np.arange(stride), launch.block, axis)
        if (
            has_enough
            and is_seen
            and not any(
                np.outer(_is_last(blocks, launch.grid, axis), last).ravel()[lanes].any()
                for blocks, lanes, _ in writes.kept
            )
        ):
            continue
        along = f" along {name}" if axis or max(*launch.grid[1:], *launch.block[1:]) > 1 else ""
        if by_block:
            hint = f"launch more blocks{along}; where you divide to find the grid, round up"
            block = math.prod(launch.grid[: axis + 1])
            yield replace(launch, grid=_grown(launch.grid, axis)), block, hint
        else:
            hint = f"compute the index from the block's index too, and launch enough blocks{along}"
            yield replace(launch, block=_grown(launch.block, axis)), 0, hint


def _remedy(footprints: Footprints, buffer: ir.Buffer, elements: Value) -> str:
    """A hint at a larger launch that writes more of the array than `elements`, if there is one."""
    writes = footprints.steps[buffer][1]
    subject, launch = footprints.subject, footprints.subject.launch
    layout = subject.layouts[buffer]
    size, threads = math.prod(layout.shape), math.prod(launch.grid) * math.prod(launch.block)
    larger = list(_larger_launches(footprints, writes))
    if not larger or not _is_by_position(subject, buffer):
        return ""
    writers, addresses = writes.accesses(footprints.stride)
    before, after = elements.min(), size - 1 - elements.max()
    if after and (before == after or before >= max(threads, 2)):
        return ""  # a border all round, or a window in the middle of the array
    warps = _count_distinct(writers // subject.function.warp_size)
    # An array with a result for each block or warp may have room to spare: is there input left?
    is_reduction = math.prod(launch.block) > 1 and _count_distinct(layout.flat(addresses)) <= warps
    if is_reduction and not _saw_all(footprints):
        return ""
    # Work in place leaves alone the elements that are only its input.
    inputs = layout.flat(footprints.steps[buffer][0].accesses(footprints.stride)[1])
    function = subject.function
    if not is_reduction and any(isinstance(s, (ir.Loop, ir.For)) for s in ir.walk(function.body)):
        short = outline(function)  # quicker, and the same if no memory decides where it stores
        if all(isinstance(s, ir.Store) for s in ir.accesses(short.body)):
            function = short
    for other, block, hint in larger:
        probe = _probe(function, other, block)
        probed = layout.flat(probe.addresses(buffer, ir.Store))
        is_new = ~np.isin(probed, elements)
        if block and not is_new.all():
            continue  # one more block would collide with the others, so the grid is as meant
        writes_more = not np.isin(probed[is_new], inputs).all()
        if writes_more and (not is_reduction or _reads_more(footprints, probe)):
            return f"if that is not meant, {hint}"
    return ""


def _reads_more(footprints: Footprints, probe: _Addresses) -> bool:
    return any(
        not np.isin(probe.addresses(buffer, ir.Load), reads.accesses(footprints.stride)[1]).all()
        for buffer, (reads, _) in footprints.steps.items()
        if buffer.space == "global" and reads.room >= 0
    )


def _is_last(numbers: Value, shape: Dim3, axis: int) -> Value:
    return np.asarray(numbers // math.prod(shape[:axis]) % shape[axis] == shape[axis] - 1)


def _grown(shape: Dim3, axis: int) -> Dim3:
    x, y, z = (extent + (n == axis) for n, extent in enumerate(shape))
    return x, y, z


class _Addresses(Observer):
    def __init__(self) -> None:
        self._seen: dict[tuple[ir.Buffer, type], list[Value]] = defaultdict(list)

    def watch_access(self, statement: Site) -> Watcher | None:
        seen = self._seen[statement.access.buffer, type(statement)]
        return lambda group, address, *values: seen.append(address)

    def addresses(self, buffer: ir.Buffer, kind: type) -> Value:
        return np.concatenate([np.empty(0, np.int64), *self._seen[buffer, kind]])


class _Probing(Simulation):
    max_prints = 0

    def report(self, fault: Record) -> bool:
        """In a kernel with no guard, the threads beyond the array fault, and the others go on."""
        return False


def _probe(function: ir.Function, launch: Launch, block: int) -> _Addresses:
    """The addresses that one block of another launch touches."""
    touched = _Addresses()
    code = Executable(function, Observers(touched, Budget(function, _PROBE_STEPS)))
    simulation = _Probing(code, launch, arguments(function, launch, Overlay(function).attach))
    with suppress(OutOfSteps):
        Scheduler(simulation, np.array([block])).run(patient=True)
    return touched

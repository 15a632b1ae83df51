"""Step 4, execute: check the launch while it compiles, save its arrays, and run it."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from kaio_nb import ir
from kaio_nb.arrays.interop import Array
from kaio_nb.cell import results
from kaio_nb.cell.checks import Checks, checked_call, compiling_meanwhile, raise_known_fault
from kaio_nb.cell.parse import Options
from kaio_nb.cell.plan import Planned, front_code, listed
from kaio_nb.cell.record import Record
from kaio_nb.cell.recording import fingerprint
from kaio_nb.cell.retention import Session
from kaio_nb.cell.rollback import Rollback
from kaio_nb.cell.shell import Shell
from kaio_nb.cell.view import Run
from kaio_nb.runtime.call import Call, Result, replan
from kaio_nb.runtime.snapshot import Snapshot, changing_arrays

if TYPE_CHECKING:
    from kaio_nb.measure.benchmark import Benchmark

# The simulator joins a comparison if checking the whole launch would take less than this.
_SIMULATION_SECONDS = 30


@dataclass(frozen=True)
class Launched:
    """A finished launch. `constants` are all those that were set."""

    call: Call
    options: Options
    constants: Mapping[str, object]
    result: Result
    snapshot: Snapshot
    fingerprints: Mapping[str, Record]
    is_small: bool
    is_written: bool


@dataclass(frozen=True)
class Executed:
    """It holds what only the first panel needs: `run` so far, and the arrays before and after."""

    launched: Launched
    run: Run
    before: Mapping[str, Array]
    written: Mapping[str, fingerprint.Array]


def execute(planned: Planned, rollback: Rollback, session: Session, shell: Shell) -> Executed:
    call, options = planned.call, planned.options
    warnings = _continuation(call, session, options.snapshot_bytes)
    with compiling_meanwhile(call):
        start = time.thread_time()
        call, report, notes = checked_call(call, options)
        check_seconds = time.thread_time() - start
        if report and options.exercise:  # the verdict above has the notes
            report = replace(report, notes=[])
        code, listing_notes = front_code(listed(call, options, report), options)
        drawn = shell.draw_ahead(code, report)
    rollback.note(call)
    raise_known_fault(call, report)
    has_controls = options.widgets and shell.is_rich
    snapshot = rollback.copier.snapshot(call, options.snapshot_bytes if has_controls else 0)
    if has_controls and not snapshot.can_restore:
        warnings.append(
            "The arrays are too large to keep a copy of (see `KernelMagics.snapshot_bytes`): they "
            "cannot be reset, and other settings are tried on the last run's output."
        )
    before = snapshot.before
    if options.time and not snapshot.can_restore:
        before = rollback.copier.copy(changing_arrays(call))
    result = rollback.run(call, before)

    written = results.written_arrays(call, options.snapshot_bytes)
    fingerprints = results.fingerprints(call, written)
    session.note_outputs(call, written)
    checked_blocks = report.blocks_checked if report else 0
    is_small = check_seconds * math.prod(call.grid) < _SIMULATION_SECONDS * checked_blocks
    launched = Launched(
        call,
        options,
        planned.constants,
        result,
        snapshot,
        fingerprints,
        is_small,
        planned.is_written,
    )
    notes = [*planned.notes, *notes, *listing_notes]
    run = Run(call.kernel.name, code, report=report, warnings=warnings, notes=notes, drawn=drawn)
    return Executed(launched, run, before, written)


def execute_quietly(planned: Planned, rollback: Rollback, shell: Shell, checks: Checks) -> None:
    call, options = planned.call, planned.options
    if options.time:
        shell.show_measurement(benchmark(call, {}))
    if options.check:
        call, report, _ = checked_call(call, options)
        if report and report.findings:
            shell.show_report(call, report)
        rollback.note(call)
        raise_known_fault(call, report)
        checks.note(call, report)
    rollback.run(call, {})


def benchmark(call: Call, before: Mapping[str, object]) -> Benchmark:
    """`before` has the arrays as they were, if the launch has changed them."""
    from kaio_nb.measure.benchmark import benchmark

    return benchmark(replan(call, before))


def _continuation(call: Call, session: Session, copy_limit: int) -> list[str]:
    """Warns where the kernel reads an array that still holds what its last run wrote there."""
    body = call.function.body
    read = {s.access.buffer.group for s in ir.accesses(body) if not isinstance(s, ir.Store)}
    groups = {buffer.name: buffer.group for buffer in ir.buffers(body) if buffer.space == "global"}
    last = session.outputs.get(call.kernel.name, {})
    names = [
        f"`{name}`"
        for name in call.written
        if name in last
        and groups.get(name) in read
        and call.arrays[name].nbytes <= copy_limit
        and fingerprint.checksum(np.asarray(call.arrays[name])) == last[name]
    ]
    if not names:
        return []
    return [
        f"This run started from the last run's output in {', '.join(names)}. "
        "To start afresh, run the cell that makes the arrays again."
    ]

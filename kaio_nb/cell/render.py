"""Step 5, render: what the panel shows, and the record that a saved notebook keeps for nbval."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kaio_nb import ir
from kaio_nb.arrays.interop import as_array
from kaio_nb.cell.bind import value_text
from kaio_nb.cell.execute import Executed
from kaio_nb.cell.plan import STORE_IT, Compiled, what_a_kernel_is
from kaio_nb.cell.previews import previews
from kaio_nb.cell.record import FOLDER_VARIABLE, VERSION, Record, findings_record
from kaio_nb.cell.view import Code, LaunchSummary, Run, clip, describe
from kaio_nb.runtime.call import Call, Result
from kaio_nb.runtime.specialiser import TypesNeeded

if TYPE_CHECKING:
    from kaio_nb.checker import Report

# A helper that asks for its thread's place in the grid may have been meant as a kernel.
_GLOBAL_INDEX = re.compile(r"\b(global_idx|block_idx|cuda\.grid)\b")
_WHATEVER_THE_SHAPE = ("version", "kernel", "parameters", "arrays")


def executed(done: Executed) -> Run:
    launched, call, notes = done.launched, done.launched.call, [*done.run.notes]
    if large := [name for name in call.written if name not in done.written]:
        notes.append(f"Too large to copy from the device, so not shown: {', '.join(large)}.")
    # NVRTC drops the store of an unset value, which the source still has.
    writes = call.written or call.binding.compiled.as_written.written
    if not writes and not any(isinstance(s, ir.Print) for s in ir.walk(call.function.body)):
        notes.append(
            "The kernel writes no array. Assigning to a number changes only one thread's copy."
        )
    values = {**call.arguments, **launched.constants}
    return replace(
        done.run,
        launch=summary(call, launched.result),
        bindings=describe_bindings(values, launched.options.bindings),
        results=previews(call, done.written, done.before, done.run.report),
        is_judged=bool(launched.options.exercise),
        warnings=[*done.run.warnings, *(f"{n[:1].upper()}{n[1:]}." for n in launched.result.notes)],
        notes=notes,
    )


def record_of(done: Executed) -> Record:
    from kaio_nb import checker

    call, options, report = done.launched.call, done.launched.options, done.run.report
    record = check_record(call, report)
    if options.compare and os.environ.get(FOLDER_VARIABLE):  # The saved one may be of version 1.
        # Those that depend on a race, on unset memory or on the value that an atomic returned.
        unstable = report.unstable if report else checker.unstable_arrays(call.function)
        record["arrays"] = {
            name: {"left_out": "not repeatable"}
            if name in unstable
            else done.launched.fingerprints.get(name, {"left_out": "too large"})
            for name in call.written
        }
    if options.tune:  # each device has its own winner
        return {key: value for key, value in record.items() if key in _WHATEVER_THE_SHAPE}
    return record


def check_record(call: Call, report: Report | None) -> dict[str, Any]:
    """The record of a launch, without its results."""
    record: dict[str, Any] = {
        "version": VERSION,
        "kernel": call.kernel.name,
        "parameters": call.signature.removeprefix(call.kernel.name),
        "grid": list(call.grid),
        "block": list(call.block),
        "shared_bytes": call.shared_bytes,
    }
    if report is not None:
        record |= findings_record(report.findings)
    return record


def unlaunched(compiled: Compiled) -> tuple[Run, Record, bool]:
    """The panel, its record, and whether there is a listing."""
    module, options, kernels = compiled.module, compiled.options, compiled.kernels
    if not kernels:
        return _without_kernels(compiled), {"version": VERSION, "kernel": None}, False
    notes, status, listing = [*module.notes, *compiled.notes], "compiled, not launched", None
    try:
        listing = compiled.listing("ir" if options.show == "none" else options.show)
    except TypesNeeded as error:
        notes.append(f"There is no listing yet, as {error.message}.")
        status = "defined, not launched"
    code = Code(module.source, module.language, listing, options.show)
    run = Run(
        ", ".join(kernel.name for kernel in kernels),
        None if options.show == "none" else code,
        bindings=describe_bindings(
            compiled.examples[0] if compiled.warning else {}, options.bindings
        ),
        warnings=[compiled.warning] * bool(compiled.warning),
        notes=notes,
        status=status,
    )
    names = ", ".join(f"({', '.join(p.name for p in kernel.parameters)})" for kernel in kernels)
    record = {"version": VERSION, "kernel": run.name, "parameters": names, "grid": None}
    return run, record, listing is not None


def _without_kernels(compiled: Compiled) -> Run:
    module = compiled.module
    about, notes = what_a_kernel_is(module), [*module.notes]
    is_meant = module.helpers and not _GLOBAL_INDEX.search(module.source.text)
    if not is_meant:
        notes.append(f"{about[0].upper()}{about[1:]}.")
    if any(getattr(helper, "returns_at", None) for helper in module.helpers.values()):
        notes.append(
            "Nothing was launched: a function that returns a value is a helper, for kernels to "
            f"call. In a kernel, {STORE_IT}."
        )
    if compiled.options.bindings:
        notes.append("The bindings are not used, since the cell has no kernel.")
    status = "defined for later cells" if module.helpers else "nothing to launch"
    return Run(", ".join(module.helpers) or "No kernel", notes=notes, status=status)


def summary(call: Call, result: Result) -> LaunchSummary:
    where = call.backend.name, call.backend.device
    return LaunchSummary(call.grid, call.block, call.grid_inferred, *where, result.seconds)


def describe_bindings(values: Mapping[str, object], expressions: Mapping[str, str]) -> list[str]:
    """As in "y = out[::2]: f32[500]". An expression that says nothing more is left out."""
    bindings = []
    for name, value in values.items():
        array = as_array(value, name)
        text = clip(value_text(value)) if array is None else describe(array)
        expression = expressions.get(name, "")
        origin = "" if expression in ("", name, text, "...") else f" = {clip(expression)}"
        bindings.append(f"{name}{origin}: {text}")
    return bindings

"""Puts a planned launch in the debugger. Nothing here changes the launch's arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from kaio_nb import ir
from kaio_nb.arrays import regions
from kaio_nb.backends.messages import number_of, thread_name
from kaio_nb.checker import Finding, Report
from kaio_nb.checker.report import Event
from kaio_nb.checker.shadow.memory import TOO_LONG, with_fuel
from kaio_nb.debugger import Debugger, scenes
from kaio_nb.passes.rewriting import rewritten
from kaio_nb.runtime.call import Call, replan
from kaio_nb.runtime.compiled import Compiled
from kaio_nb.runtime.snapshot import changing_arrays
from kaio_nb.support.errors import KernelFault, LaunchError
from kaio_nb.support.source import NOWHERE

# Iterations of one thread.
_LONG_LOOPS, _ENDLESS_LOOPS = ir.const(ir.I32, 100_000), ir.const(ir.I32, 10_000_000)


def debugger(call: Call) -> Debugger:
    """It reads the call's arrays as it goes, so they must stay as they are."""
    if not math.prod(call.grid):
        raise LaunchError("there is nothing to step through: the launch has no threads")
    return Debugger(*call.for_simulator(for_debugger=True))


def explained(call: Call, report: Report) -> Report:
    """With the scenes of its findings, and a note of the first breakpoint that is reached.

    The findings stand without their scenes, so a failure here is a note and stops no launch.
    """
    try:
        notes = with_scenes(call, [stop] if (stop := first_breakpoint(call)) else [])
        findings = with_scenes(call, report.findings)
    except Exception as error:
        message = f"the debugger could not play this launch: {error!r}"
        notes, findings = [Finding("warning", message, NOWHERE)], report.findings
    return replace(report, findings=findings, notes=[*notes, *report.notes])


def with_scenes(call: Call, findings: Sequence[Finding]) -> list[Finding]:
    if not any(finding.events for finding in findings):
        return list(findings)
    return scenes.with_scenes(findings, *call.for_simulator(for_debugger=True))


def finding_of(fault: KernelFault, call: Call) -> Finding:
    span, events = fault.span or call.kernel.definition.span, []
    if fault.block and fault.thread:
        place = number_of(fault.block, call.grid), number_of(fault.thread, call.block)
        events.append(Event(span, *place, faults=True))
    message = "; ".join(filter(None, [fault.message, fault.detail]))
    return Finding(fault.kind, message, span, fault.hint, None, tuple(events))


def first_breakpoint(call: Call) -> Finding | None:
    def failing(s: ir.Statement) -> ir.Body | None:
        if not ir.is_breakpoint(s):
            return None
        return (ir.Check("assertion", ir.FALSE, ir.BREAKPOINT, s.span),)

    def change(function: ir.Function) -> ir.Function:
        return with_fuel(replace(function, body=rewritten(function.body, failing)), _ENDLESS_LOOPS)

    if not call.binding.compiled.has_breakpoint:
        return None
    if (event := _first_fault(call, change, ir.BREAKPOINT)) is None:
        return None
    message = f"{thread_name(event.thread, event.block, call)} gets here first"
    events = (replace(event, faults=False, verb="stops"),)
    return Finding("breakpoint", message, event.span, events=events)


def slow_block(call: Call) -> int:
    """The first block with a thread whose loops are long, or else 0."""
    event = _first_fault(call, partial(with_fuel, fixed=_LONG_LOOPS), TOO_LONG)
    return event.block if event else 0


def _first_fault(
    call: Call, change: Callable[[ir.Function], ir.Function], text: ir.Text
) -> Event | None:
    """Of a launch on copies, in which `change` has made what we look for a fault with that text."""
    private = replace(replan(call, regions.copy(changing_arrays(call))), checked=True)
    lowered = private.binding.compiled.lowered
    private.binding.compiled = Compiled(replace(lowered, function=change(lowered.function)))
    try:
        private.run(out=len)
    except KernelFault as fault:
        if (fault.message,) == text:
            return finding_of(fault, call).events[0]
    return None

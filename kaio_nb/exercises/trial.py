"""Tries a kernel on an exercise's cases, up to the first that it fails."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kaio_nb import ir
from kaio_nb.api import Kernel
from kaio_nb.checker import DEFAULT_BUDGET
from kaio_nb.exercises.budgets import spendings
from kaio_nb.exercises.case import Case
from kaio_nb.exercises.mismatch import Mismatch, Writers, simulate
from kaio_nb.exercises.sharing import largest, unshared
from kaio_nb.exercises.verdict import Trial, Verdict
from kaio_nb.runtime import debugging
from kaio_nb.runtime.arguments import presets
from kaio_nb.runtime.call import Call, plan
from kaio_nb.support.errors import LaunchError

# An endless loop is given up after a few seconds. These are steps, so every machine agrees.
_STEPS = 30 * DEFAULT_BUDGET
_FAULTS = ("out-of-bounds", "division-by-zero", "assertion", "misaligned")


def try_cases(title: str, kernel: Kernel, cases: Sequence[Case]) -> Verdict:
    trials = []
    for case in cases:
        trials.append(_try(kernel, case, cases))
        if not trials[-1].passed:
            break
    return Verdict(title, kernel.name, cases, trials)


def plan_case(kernel: Kernel, case: Case, backend: str | None) -> Call:
    """The case's launch, on fresh arrays."""
    offered, optional = case.arguments(), presets(kernel.parameters, kernel.constants)
    hint = f"take any of these, by name and in any order: {', '.join(offered)}"
    for parameter in kernel.parameters:
        if parameter.name not in offered and parameter.name not in optional:
            message = f"the exercise has nothing called {parameter.name}"
            raise LaunchError(message, parameter.span, hint)
    arguments = {p.name: offered[p.name] for p in kernel.parameters if p.name in offered}
    for name in case.expected:
        if name not in arguments:
            message = f"{kernel.name} needs a parameter called {name}, for its result"
            raise LaunchError(message, kernel.definition.span, hint)
    return plan(kernel, arguments, case.grid, case.block, backend, case.shared_bytes)


def _try(kernel: Kernel, case: Case, cases: Sequence[Case]) -> Trial:
    try:
        call = plan_case(kernel, case, "sim")
    except LaunchError as error:
        return Trial(case, obstacle=str(error))
    report = debugging.explained(call, call.check(_STEPS))
    trial = Trial(case, report, is_blank=not call.written)
    kinds = {finding.kind for finding in report.findings}
    # Blocks are sampled too where the log of accesses fills. Only a budget needs them all.
    is_short = report.steps * math.prod(case.grid) <= _STEPS * report.blocks_checked
    ends = report.complete or (report.conclusive and report.trace.finished and is_short)
    if (not ends or (case.budget and not report.complete)) and not kinds:
        hint = "look for a loop that never ends, or one that does far more work than it needs to"
        return replace(trial, obstacle=f"{kernel.name} did not finish. {report.summary}\n  {hint}")
    if not ends or "barrier-divergence" in kinds:
        return trial
    writers, prints = simulate(call)
    trial = replace(trial, prints=prints)
    if kinds.intersection(_FAULTS):
        return trial
    mismatches = list(_mismatches(case, call, writers))
    if mismatches or kinds:  # what a wrong answer costs is beside the point
        return replace(trial, mismatches=mismatches)
    if case.parallel and case is largest(cases):
        trial = replace(trial, unshared=unshared(case, cases, call.function, report, writers))
    return replace(trial, spendings=spendings(report, case.budget))


def _mismatches(case: Case, call: Call, writers: Mapping[str, Writers]) -> Iterator[Mismatch]:
    accesses = ir.accesses(call.function.body)
    read = {s.access.buffer.name for s in accesses if not isinstance(s, ir.Store)}
    overwritten = [name for name in call.written if name in case.inputs]
    targets: dict[str, Any] = {name: case.inputs[name] for name in overwritten} | {**case.expected}
    for name, expected in targets.items():
        if name in case.scratch:
            continue
        got, hint = np.asarray(call.arguments[name]), ""
        wrong = case.differences(got, expected)
        if name not in case.expected:
            hint = f"{name} is an input, so leave it as it is"
        elif name not in case.inputs:
            wrong |= writers[name].count.reshape(wrong.shape) == 0
            if name in read:
                hint = f"{name} starts as junk, like new GPU memory: write it before you read it"
        if wrong.any():
            yield Mismatch(name, expected, got, wrong, writers[name], case.grid, case.block, hint)

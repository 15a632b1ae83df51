"""A `%%cuda` cell: a whole program, with the groups of files that earlier cells saved."""

from __future__ import annotations

import re
import shlex
import shutil
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from kaio_nb.cell.record import VERSION, Record, finding_names
from kaio_nb.cell.render import summary
from kaio_nb.cell.shell import Shell
from kaio_nb.cell.view import Code, ProgramView, Run, describe
from kaio_nb.checker import Report
from kaio_nb.measure.shown import time_text
from kaio_nb.programs.build import Request
from kaio_nb.programs.options import Options
from kaio_nb.programs.run import ProgramResult, Settings, run
from kaio_nb.runtime.call import Call, Result
from kaio_nb.support.errors import CompileError

CELL = "cell.cu"
SHARED = "shared"  # the group whose files every program has
_MAX_PANELS, _MAX_DEBUGGERS = 12, 4
_FILE_NAME = re.compile(r"\w[\w.+-]*\.(cu|cuh|h|hpp|cpp|c)")


class Groups:
    """Files by group, as nvcc4jupyter has them. They last until the notebook restarts."""

    def __init__(self) -> None:
        self._files: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def save(self, group: str, name: str, text: str) -> None:
        if not _FILE_NAME.fullmatch(name):
            hint = "give a plain name that ends in .cu, .cpp, .c, .cuh, .hpp or .h"
            raise CompileError(f"a group cannot hold a file called {name!r}", hint=hint)
        self._files[group][name] = text

    def delete(self, group: str) -> None:
        self._files.pop(group, None)

    def with_cell(self, text: str) -> dict[str, str]:
        return {CELL: text, **self._files[SHARED]}

    def of(self, group: str) -> dict[str, str]:
        if not _compiled(self._files[group]):
            hint = f'save one with `%%cuda_group_save -n main.cu -g "{group}"`'
            raise CompileError(f"the group {group!r} has no source file", hint=hint)
        return self._files[group] | self._files[SHARED] | self._files[group]


def _compiled(files: Mapping[str, str]) -> list[str]:
    return [name for name in files if name.endswith((".cu", ".cpp", ".c"))]


def run_files(files: Mapping[str, str], given: Namespace, shell: Shell) -> None:
    """`given` has the options of the magic's line."""
    __tracebackhide__ = True
    request = Request(_compiled(files), files, Options.parse(shlex.split(given.compiler_args)))
    panels: dict[str, str] = {}
    offers: list[Callable[[], None]] = []

    def draw(call: Call, report: Report | None) -> None:
        """At once, so that nothing keeps the launch's memory alive."""
        if shell.is_rich and (call.kernel.name in panels or len(panels) < _MAX_PANELS):
            panels[call.kernel.name] = shell.draw_run(_first_launch(call, report))
        if report and report.stops and len(offers) < _MAX_DEBUGGERS:
            offers.append(shell.offer_debugger(call, report.stops))

    def write(name: str, text: str) -> None:
        if not given.timeit:
            (stream := getattr(sys, name)).write(text)
            stream.flush()

    settings = Settings(
        shlex.split(given.args), given.backend or None, not given.no_check, output=write
    )
    profiler = shutil.which(given.profiler) if given.profile and not given.timeit else None
    if profiler:
        settings.profiler = [profiler, *shlex.split(given.profiler_args)]
    with shell.status_line() as settings.on_progress:
        settings.on_kernel = draw
        result = run(request, settings)
    if given.timeit:
        result.remarks.append(f"The run took {time_text(result.seconds)}.")
    elif given.profile and not (profiler and result.backend == "native"):
        result.remarks.append(
            f"{given.profiler} profiles only a run with --no-check on an NVIDIA GPU. Open a kernel "
            "below for its counts."
        )
    compares = not (given.no_compare or given.timeit or given.profile)
    shell.show_program(ProgramView(result, panels), _record(result, compares))
    for offer in offers:
        offer()


def _first_launch(call: Call, report: Report | None) -> Run:
    listing, source = call.listing(), call.kernel.module.source
    lines = [line.span.line for line in listing.lines if line.span.source == source]
    first = call.kernel.definition.span.line
    code = Code(
        source, "cuda", listing, lines=range(min([first, *lines]), max([first, *lines]) + 2)
    )
    arrays = (f"{name}: {describe(array)}" for name, array in call.arrays.items())
    numbers = (f"{name}: {value:g}" for name, (_, value) in call.binding.scalars.items())
    launch = replace(summary(call, Result()), seconds=None)
    return Run(call.kernel.name, code, launch, [*arrays, *numbers], report=report)


def _record(result: ProgramResult, compares: bool) -> Record:
    record = {"version": VERSION, "status": result.exit_status, "output": compares}
    names = finding_names((finding.kind, finding.line or None) for finding in result.findings)
    return record if result.backend == "native" else record | {"findings": names}

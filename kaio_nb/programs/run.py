"""Builds a program and runs it to its end, on our runtime or on NVIDIA's."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kaio_nb.backends import devices
from kaio_nb.backends.protocol import Backend
from kaio_nb.checker.report import Finding, Report
from kaio_nb.measure.time_limit import TimedOut, time_limit
from kaio_nb.programs import calls
from kaio_nb.programs.build import Binary, Request, build
from kaio_nb.programs.channel import Channel, Command
from kaio_nb.programs.diagnostics import ON_THE_HOST, Lacking
from kaio_nb.programs.errors import Stopped
from kaio_nb.programs.findings import Log, described
from kaio_nb.programs.launches import Launcher
from kaio_nb.programs.options import Options
from kaio_nb.programs.process import Child, Output
from kaio_nb.runtime.call import Call
from kaio_nb.support.source import NOWHERE
from kaio_nb.toolchain import nvcc

LONG_SECONDS = 10.0  # a launch that will take longer shows its progress
_TICK_SECONDS = 1.0
_TIMED_OUT = 124  # as timeout(1) has it
_BY_SYMBOL = (
    "the host has only a stand-in for it: use cudaMemcpyToSymbol and cudaMemcpyFromSymbol, or "
    "declare it __managed__"
)


@dataclass(frozen=True)
class Activity:
    """A copy, a kernel or a callback. Times are in seconds, less compiling and checking."""

    kind: str
    name: str
    line: int
    stream: str
    start: float
    seconds: float


@dataclass(repr=False)
class ProgramResult:
    """`exit_status` is the program's own. `gaps` say what was left unchecked, and `remarks` what
    else a reader should know. `timeline` has the first of its `operations`."""

    exit_status: int = 0
    stdout: str = ""
    stderr: str = ""
    findings: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    backend: str = ""
    seconds: float = 0.0
    launches: int = 0
    operations: int = 0
    timeline: list[Activity] = field(default_factory=list)

    @property
    def status(self) -> int:
        """The program's, or 1 if that is 0 and there is a finding."""
        return self.exit_status or int(bool(self.findings))

    @property
    def verdict(self) -> str:
        if count := len(self.findings):
            return f"{count} problem{'s' * (count > 1)} found."
        if self.exit_status and not self.gaps:
            return f"The program ended with status {self.exit_status}. The checker found nothing."
        return " ".join(self.gaps) or "No problems found."

    def report(self) -> str:
        """The findings and the notes, as text."""
        notes = (f"note: {described(note)}" for note in self.notes)
        last = " ".join([self.verdict, *self.remarks])
        return "\n\n".join([*map(described, self.findings), *notes, last])

    def __repr__(self) -> str:
        return f"{self.stdout}{self.stderr}[status {self.status}] {self.report()}"


@dataclass
class Settings:
    """With no `output`, the program has this process's own standard streams.

    `on_kernel` is as for a `Launcher`. `on_progress` takes a line about a long launch, and then "".
    """

    arguments: Sequence[str] = ()
    backend: str | None = None
    check: bool = True
    timeout: float | None = None
    input: str = ""
    output: Output | None = None
    on_kernel: Callable[[Call, Report | None], object] = lambda call, report: None
    on_progress: Callable[[str], object] = lambda text: None
    profiler: Sequence[str] = ()  # a command to run it under, if it runs on NVIDIA's runtime


def run(request: Request, settings: Settings) -> ProgramResult:
    backend = _backend(settings.backend)
    with tempfile.TemporaryDirectory(prefix="kaio_nb-") as folder:
        scratch, why = Path(folder, "emulated"), "it ran on NVIDIA's runtime."
        scratch.mkdir()
        if settings.check or not _has_nvidia_runtime(backend):
            try:
                binary = build(request, calls.stubs(), scratch)
            except Lacking as lacking:
                if not _has_nvidia_runtime(backend):
                    raise
                why = f"{lacking.message}, so it ran on NVIDIA's."
            else:
                return _Execution(request, settings, binary, scratch).emulated(backend)
        (scratch := Path(folder, "native")).mkdir()
        result = _Execution(request, settings, build(request, None, scratch), scratch).native()
        result.gaps, result.backend = [f"Not checked: {why}"], "native"
        return result


def _backend(name: str | None) -> Backend:
    """`auto` passes over one that may refuse a kernel, since the memory cannot move on."""
    is_auto = devices.requested(name) == "auto"
    return next(b for b in devices.candidates(name) if b.runs_everything or not is_auto)


def _has_nvidia_runtime(backend: Backend) -> bool:
    """Whether it is an NVIDIA GPU whose driver is as new as nvcc's runtime needs."""
    if not (backend.is_gpu and backend.name.startswith("cuda")):
        return False
    from cuda.bindings import driver

    return bool(driver.cuDriverGetVersion()[1] >= 1000 * nvcc.RELEASE)


class _Execution:
    def __init__(self, request: Request, settings: Settings, binary: Binary, scratch: Path) -> None:
        self._request, self._settings, self._binary = request, settings, binary
        self._path = scratch / "program"
        binary.install(self._path)
        self._log = Log(self._path, binary.sources)
        self._arguments = [f"./{Path(request.files[0]).stem}", *settings.arguments]
        self._is_late = False

    def native(self) -> ProgramResult:
        s, executable, arguments = self._settings, self._path, self._arguments
        if s.profiler:
            executable, arguments = (
                Path(s.profiler[0]),
                [*s.profiler, str(self._path), *s.arguments],
            )
        status, start = None, time.perf_counter()
        with self._supervised(Child(executable, arguments, s.output, s.input)) as child:
            status = child.wait()
        return self._result(status, time.perf_counter() - start)

    def emulated(self, backend: Backend) -> ProgramResult:
        s, (ours, theirs), status = self._settings, socket.socketpair(), None
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, file := os.memfd_create("kaio_nb"))
            channel = stack.enter_context(contextlib.closing(Channel(ours)))
            per_thread = self._request.options.is_per_thread
            rt = calls.Context(
                self._binary, backend, channel, file, self._log, s.check, per_thread, s.on_kernel
            )
            stack.callback(rt.close)
            with theirs:
                files = theirs.fileno(), file
                environment = {"KAIO_CHANNEL": f"{files[0]} {files[1]}"}
                child = Child(self._path, self._arguments, s.output, s.input, environment, files)
            with self._supervised(child), _showing_progress(rt.launcher, s.on_progress):
                with contextlib.suppress(ConnectionError):
                    try:
                        rt.serve()
                    except Stopped as stop:
                        channel.send(Command.EXIT, stop.status)
                status = child.wait()
            seconds = rt.now()
            calls.crashes.report_at_exit(rt, has_finished=status == 0)
            result = self._result(status, seconds)
            self._log.look_up(activity.site for activity in rt.activities)
            result.timeline = [
                Activity(a.kind, a.name, self._log.span(a.site).line, a.stream, a.start, a.seconds)
                for a in rt.activities
            ]
            result.backend, result.operations = backend.name, rt.operations
            result.launches = rt.launcher.launches
            if rt.has_read_times:
                result.remarks.append(_on_times(backend))
            if not s.check:
                result.gaps = ["Not checked, except for faults."]
        return result

    @contextlib.contextmanager
    def _supervised(self, child: Child) -> Iterator[Child]:
        """The child ends with the block, or when its time is up."""

        def stop() -> None:
            self._is_late = True
            child.kill()

        seconds = self._settings.timeout
        with contextlib.closing(child), contextlib.ExitStack() as stack:
            if seconds is not None:
                stack.callback((timer := threading.Timer(seconds, stop)).cancel)
                timer.start()
                stack.enter_context(contextlib.suppress(TimedOut))
                stack.enter_context(time_limit(seconds + 0.1))  # for a launch that is under way
            yield child

    def _result(self, status: int | None, seconds: float) -> ProgramResult:
        log = self._log
        if self._is_late or status is None:
            message = f"the program was stopped after {self._settings.timeout:g} seconds"
            log.add(Finding("timeout", message, NOWHERE))
            status = _TIMED_OUT
        elif status - 128 in signal.valid_signals() and not log.findings:
            log.add(
                Finding(
                    "crash", f"the program ended with: {signal.strsignal(status - 128)}", NOWHERE
                )
            )
        warnings = []
        for span, text in self._binary.warnings:
            if self._settings.check and ON_THE_HOST.search(text):
                log.add(Finding("device-variable", text, span, _BY_SYMBOL))
            else:
                warnings.append(Finding("warning", text, span))
        gaps, remarks = list(log.gaps.values()), list(log.remarks.values())
        return ProgramResult(
            status, "", "", log.findings, [*warnings, *log.notes], gaps, remarks, seconds=seconds
        )


def _on_times(backend: Backend) -> str:
    where = f"of checked code on {backend.device}" if backend.is_gpu else "this CPU's, and no GPU's"
    return f"Event times are {where}. They leave out compiling and checking."


@contextlib.contextmanager
def _showing_progress(launcher: Launcher, show: Callable[[str], object]) -> Iterator[None]:
    is_over = threading.Event()

    def watch() -> None:
        shown = ""
        while not is_over.wait(_TICK_SECONDS) or shown:
            text = "" if is_over.is_set() else _progress(launcher)
            if text != shown:
                show(shown := text)

    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def _progress(launcher: Launcher) -> str:
    if (running := launcher.running) is None:
        return ""
    name, program, start = running
    elapsed, done = time.perf_counter() - start, program.progress()
    if not done or done == 1:
        return f"{name} has run for {elapsed:.0f} s" * (elapsed > LONG_SECONDS)
    if elapsed < _TICK_SECONDS or elapsed / done < LONG_SECONDS:
        return ""
    left = elapsed / done - elapsed
    about = f"{left / 60:.0f} min" if left > 120 else f"{left:.0f} s"
    return f"{name}: {done:.0%} done, about {about} left"


def run_program(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    args: Sequence[str] = (),
    *,
    compiler_args: str | Sequence[str] = (),
    input: str = "",
    backend: str | None = None,
    check: bool = True,
    timeout: float | None = None,
) -> ProgramResult:
    """Build and run a whole CUDA program, and give its output, status and findings.

    `source` is a file, a list of files, or the program's text. `compiler_args` are nvcc's, such as
    `-I` and `-D`. After `timeout` seconds of running, it is stopped with a finding.
    """
    if isinstance(compiler_args, str):
        compiler_args = shlex.split(compiler_args)
    options = Options.parse(compiler_args)
    if isinstance(source, str) and "{" in source:
        request = Request(["program.cu"], {"program.cu": source}, options)
    else:
        files = [source] if isinstance(source, (str, os.PathLike)) else source
        request = Request([os.fspath(file) for file in files], {}, options)
    written: dict[str, list[str]] = {"stdout": [], "stderr": []}
    arguments = [str(argument) for argument in args]
    settings = Settings(
        arguments, backend, check, timeout, input, lambda n, t: written[n].append(t)
    )
    result = run(request, settings)
    result.stdout, result.stderr = ("".join(texts) for texts in written.values())
    return result

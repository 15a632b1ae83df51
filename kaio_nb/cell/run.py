"""One run of a `%%kernel` cell, in five steps: parse, bind, plan, execute and render."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from kaio_nb.backends import devices
from kaio_nb.cell import plan, render
from kaio_nb.cell.bind import Bindings, refuse_copied_arguments
from kaio_nb.cell.checks import Checks
from kaio_nb.cell.execute import benchmark, execute, execute_quietly
from kaio_nb.cell.experiments import Experiments
from kaio_nb.cell.host import RAN_FIRST, CallSites, run_host
from kaio_nb.cell.parse import Options, parse
from kaio_nb.cell.plan import Compiled, Planned
from kaio_nb.cell.recording.journal import Journal
from kaio_nb.cell.retention import Session
from kaio_nb.cell.rollback import NO_CHANGE, Rollback
from kaio_nb.cell.shell import Panel, Shell
from kaio_nb.cell.undo import State, Undo
from kaio_nb.runtime.cached_launch import CachedLaunch
from kaio_nb.runtime.call import Call
from kaio_nb.support import context
from kaio_nb.support.errors import KernelError


class Cell(context.Interceptor):
    """Making one parses and binds. It then holds the cell's panels, until `close`."""

    def __init__(self, shell: Shell, options: Options, text: str, session: Session) -> None:
        self._shell, self._session = shell, session
        text, language, self._options = parse(text, options, shell)
        self._bound = Bindings(text, language, self._options, shell, session.helpers)
        self.scope, self._thread = object(), threading.get_ident()
        self._rollback, self._undo = Rollback(), Undo(shell.variables)
        self._sites, self._checks = CallSites(), Checks(shell)
        self._launched: set[str] = set()
        self._experiments: list[Experiments] = []
        self._panels: list[Panel] = []

    def run(self) -> Any:
        """Gives the value of the last expression of the cell's other Python."""
        __tracebackhide__ = True
        options, bound = self._options, self._bound
        bound.define()
        if isinstance(journal := context.journal(), Journal):
            journal.is_quiet, journal.skipped = (
                options.quiet,
                "`--no-compare` leaves out" * (not options.compare),
            )
        with self._all_or_nothing():
            value = self._run_host() if bound.module.host.strip() else None
            if options.exercise and options.launch:
                self._try_exercise()
            elif not self._launched:
                bound.refresh()
                planned = plan.automatic(bound)
                if isinstance(planned, Planned):
                    self._launch(planned, self._rollback, self._undo)
                else:
                    self._show_unlaunched(planned)
            devices.synchronize()
        return value

    def launch(self, call: Call) -> Call | None:
        """A launch that the cell's Python makes. The first of each of its kernels gets a panel."""
        is_own = call.kernel.module is self._bound.module
        is_first = is_own and call.kernel.name not in self._launched
        is_here = threading.get_ident() == self._thread
        if is_own and not self._options.checked:
            call = replace(call, checked=False)
        planned = plan.written(call, self._bound) if is_first else None
        if is_first and planned is None:
            return None
        refuse_copied_arguments(call, self._sites)
        if planned:
            self._launched.add(call.kernel.name)
            if is_here:
                self._launch(planned, self._rollback, self._undo)
            else:
                self._launch_apart(planned)
            return None
        if is_here:
            self._rollback.note(call)
        call = self._checks.admit(call, self._options)
        if is_here:
            with _explaining(call):
                self._rollback.run(call, {}, wait=False)
        else:
            with call.backend.lock:
                self._rollback.give_way(call)
                if journal := context.journal():
                    journal.launch(call)
                call.run(wait=False)
        return call

    def relaunch(
        self, cached: CachedLaunch, args: Sequence[Any], values: Sequence[Any], stream: int | None
    ) -> bool:
        is_here = threading.get_ident() == self._thread
        return is_here and self._rollback.rerun(cached, args, values, stream)

    def names_still_bound(self) -> set[str]:
        scope = self._shell.variables
        return {name for name, value in self._bound.defined.items() if scope.get(name) is value}

    def close(self) -> None:
        while self._panels:
            self._session.retained.pop(panel := self._panels.pop(), None)
            panel.close()

    def _run_host(self) -> Any:
        """Other threads are in the root context, and their launches have to be seen too."""
        __tracebackhide__ = True
        before = context.root.interceptor
        run = partial(run_host, self._shell, self._bound.module, self._rollback.expect)
        try:
            context.root.interceptor = self
            value = context.call_in(run, interceptor=self, backend=self._options.backend or None)
        except AssertionError as error:
            if self._bound.kernels and not self._launched:
                vars(error).setdefault("__notes__", []).append(RAN_FIRST)
            raise
        finally:
            context.root.interceptor = before
        self._rollback.expect(only_launches=True)
        return value

    def _try_exercise(self) -> None:
        self._bound.refresh()
        verdict, case = plan.exercise(self._bound)
        self._shell.show_verdict(verdict)
        trial = verdict.last
        if trial.report is None or self._options.quiet:
            return
        if self._options.widgets and (trial.report.stops or verdict.state == "failed"):
            self._shell.offer_debugger(case().call, trial.report.stops)()
        if trial.is_sound and (trial.prints or not trial.is_blank):
            self._session.outputs.pop(verdict.kernel, None)
            self._launch(case(), self._rollback, self._undo)

    def _launch(self, planned: Planned, rollback: Rollback, undo: Undo) -> None:
        shell, options = self._shell, planned.options
        if options.quiet:
            with _explaining(planned.call):
                execute_quietly(planned, rollback, shell, self._checks)
            return
        if planned.tuning:
            shell.show_measurement(planned.tuning)
        with _explaining(planned.call):
            executed = execute(planned, rollback, self._session, shell)
        launched, run = executed.launched, render.executed(executed)
        if run.report:
            self._checks.note(launched.call, run.report)
        show = shell.show_run(run, render.record_of(executed))
        if options.time:
            shell.show_measurement(benchmark(launched.call, executed.before))
        if options.widgets and shell.is_rich:
            experiments = Experiments(launched, run, show, shell.variables, self._session, undo)
            self._experiments.append(experiments)
            self._show_controls(experiments)

    def _launch_apart(self, planned: Planned) -> None:
        """Another thread's launch stands, whatever becomes of the cell, and is undone by itself."""
        rollback, undo = Rollback(), Undo(self._shell.variables)
        with planned.call.backend.lock:
            self._rollback.give_way(planned.call)
        self._launch(planned, rollback, undo)
        undo.take_over(rollback, planned.options.bindings, planned.options.snapshot_bytes, {})

    def _show_unlaunched(self, compiled: Compiled) -> None:
        run, record, has_listing = render.unlaunched(compiled)
        if not self._options.quiet:
            self._shell.show_run(run, record)
            has_choice = has_listing and "code" in compiled.views
            if has_choice and self._options.widgets and self._shell.is_rich:
                self._show_controls(compiled)

    def _show_controls(self, model: Experiments | Compiled) -> None:
        self._panels.append(panel := self._shell.show_controls(model))
        self._session.retained[panel] = model

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            yield
        except KernelError as error:
            if outcome := self._roll_back(self._rollback, self._undo):
                error.detail = f"{error.detail}\n{outcome}".lstrip()
            raise
        except (KeyboardInterrupt, MemoryError) as error:
            _explain_stop(error, self._roll_back(self._rollback, self._undo))
            raise
        finally:
            self._hand_over()

    def _roll_back(self, rollback: Rollback, undo: Undo) -> str:
        rollback.restore()
        undo.drop("The cell failed, and its error says what was put back")
        outcome = rollback.outcome(self._options.bindings, self._shell.variables)
        if isinstance(journal := context.journal(), Journal):
            journal.is_undone = not outcome or outcome.startswith(NO_CHANGE)
            journal.has_failed = not journal.is_undone
        return outcome

    def _hand_over(self) -> None:
        """From here on only the controls hold the arguments, and they keep to a limit."""
        options, scope = self._options, self._shell.variables
        rollback, undo, panels = self._rollback, self._undo, self._experiments
        try:
            self._rollback, self._undo, self._experiments = Rollback(), Undo(scope), []
            self._bound.release()
            self._checks.close()
            with contextlib.suppress(KernelError):  # A GPU that was shut down cannot be read.
                known: State = {}
                for experiments in panels:
                    known |= experiments.finish(went_on=bool(self._launched))
                undo.take_over(rollback, options.bindings, options.snapshot_bytes, known)
            self._session.trim(options.snapshot_bytes, scope)
        except (KeyboardInterrupt, MemoryError) as error:  # Checksums of large arrays take time.
            _explain_stop(error, self._roll_back(rollback, undo))
            raise


@contextlib.contextmanager
def _explaining(call: Call) -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except BaseException as error:
        context.explain(error, lambda: call)
        raise


def _explain_stop(error: KeyboardInterrupt | MemoryError, outcome: str) -> None:
    cause = "Out of memory" if isinstance(error, MemoryError) else "Interrupted"
    text = f"{cause}: {outcome or NO_CHANGE}"
    vars(error)["_render_traceback_"] = lambda: [text]  # A notebook shows this instead.

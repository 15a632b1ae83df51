"""One run of a `%%kernel` cell: define its kernels, run its Python, launch and show."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kaio_nb.widgets.view import Run

from kaio_nb import backends, codegen, frontends, runtime
from kaio_nb.codegen.listing import Listing
from kaio_nb.errors import KernelError, LaunchError
from kaio_nb.runtime import Call, Kernel, ShapeNeeded, TypesNeeded
from kaio_nb.settings import settings

from . import binding
from .experiments import Experiments
from .host import expand_magics, looks_at, run_host
from .launching import Launched, Undo, checked_call, launch
from .listings import Compiled, front_code
from .memory import Memory
from .options import Options
from .output import Output
from .record import VERSION

if TYPE_CHECKING:
    from kaio_nb.widgets.tabs import Tabs

# A helper that asks for its thread's place in the grid may have been meant as a kernel.
_GLOBAL_INDEX = re.compile(r"\b(global_idx|block_idx|cuda\.grid)\b")
_RAN_FIRST = (
    "A cell's other Python runs before its launch. To use the result, write the launch in the "
    "cell, as in `kernel[grid, block](...)`, or move those lines to the next cell."
)
_WHATEVER_THE_SHAPE = ("version", "kernel", "parameters", "arrays")


class Cell:
    """Making one parses the cell. It then holds the cell's panels, until `close`."""

    def __init__(
        self, shell: Any, options: Options, text: str, output: Output, memory: Memory
    ) -> None:
        self._shell, self._output, self._memory = shell, output, memory
        self._options = options
        self._panels: list[Tabs] = []
        self._launched: set[str] = set()
        self._lists: dict[str, Any] = {}
        self._undo = Undo(options.snapshot_bytes)
        if options.show != "none":
            codegen.writer(options.show)
        language = options.lang or frontends.detect(text)
        if language == "python":
            text = expand_magics(shell, text)
        # The Python in a cell may define what its bindings name, so they get a second chance.
        self._given, self._unevaluated = self._evaluate_bindings(lenient=language == "python")
        self._module, self._kernels = runtime.load(
            text, shell.user_ns, language, options.entry or None, self._given, "<cell>"
        )
        self._defined = {
            **self._module.helpers,
            **{name.partition("<")[0]: kernel for name, kernel in self._kernels.items()},
        }

    def run(self) -> Any:
        __tracebackhide__ = True
        self._shell.push(self._defined)
        self._memory.helpers.update(self._module.helpers)
        self._module.hosted()
        value = None
        with self._all_or_nothing():
            if self._module.host.strip():
                value = self._run_host()
            if self._options.exercise and self._options.launch:
                self._try_exercise()
            elif not self._launched:
                self._finish()
            runtime.synchronize()
        return value

    def names_still_bound(self) -> set[str]:
        scope = self._shell.user_ns
        return {name for name, value in self._defined.items() if scope.get(name) is value}

    def close(self) -> None:
        while self._panels:
            self._panels.pop().close()
        if self._memory.trial and self._memory.trial[0] in self._kernels.values():
            self._memory.trial = None

    def _evaluate_bindings(self, lenient: bool = False) -> tuple[dict[str, object], bool]:
        """Each sees the notebook's variables, not the others, so `a=b b=a` swaps two arrays."""
        given = {}
        for name, expression in self._options.bindings.items():
            with contextlib.suppress(*[LaunchError] * lenient):
                given[name] = self._options.evaluate(expression, self._shell.user_ns)
        if self._options.tune:  # until there is a winner, each list stands for its first value
            from .tuning import lists_in

            self._lists = lists_in(given, self._options)
            given |= {name: values[0] for name, values in self._lists.items()}
        return given, len(given) < len(self._options.bindings)

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            yield
        except KernelError as error:
            if warning := self._undo.restore():
                error.detail = f"{error.detail}\n{warning}".lstrip()
            raise
        except (KeyboardInterrupt, MemoryError) as error:
            outcome = self._undo.restore() or "the cell's launches have changed nothing"
            text = (
                f"{'Out of memory' if isinstance(error, MemoryError) else 'Interrupted'}: {outcome}"
            )
            vars(error)["_render_traceback_"] = lambda: [text]  # IPython shows this instead.
            raise
        finally:
            self._undo.forget()

    def _run_host(self) -> Any:
        """Not a context manager: an interrupt on entering `__exit__` would leave the hook set."""
        __tracebackhide__ = True
        before = settings.intercept, settings.backend
        try:
            settings.intercept = self._on_written_launch
            settings.backend = self._options.backend or None
            return run_host(self._shell, self._module.host, self._module.source.text)
        except AssertionError as error:
            if self._kernels and not self._launched:
                vars(error).setdefault("__notes__", []).append(_RAN_FIRST)
            raise
        finally:
            settings.intercept, settings.backend = before

    def _on_written_launch(self, call: Call) -> None:
        """The first launch of each of the cell's kernels gets the panel."""
        options, name = self._options, call.kernel.name
        is_own = call.kernel.module is self._module
        if is_own and not options.checked:
            call = replace(call, checked=False)
        if not is_own or name in self._launched:
            self._undo.cover(call)
            call.run(wait=False)
            return
        if options.tune:
            hint = "remove that launch, or use kaio_nb.autotune"
            raise options.error("a launch that is written in the cell is not tuned", "--tune", hint)
        self._launched.add(name)
        if not options.launch:
            self._launched.discard(name)
            return
        ignored = [f"`--{flag}`" for flag in ("grid", "block") if flag in options.given]
        notes = [f"The launch written in the cell overrides {' and '.join(ignored)}."] * bool(
            ignored
        )
        constants = {n: e for n, e in options.bindings.items() if n not in call.arguments}
        bindings = {**binding.expressions_of(call, self._shell.user_ns), **constants}
        self._launch(call, options.describing(call, bindings), notes)

    def _finish(self) -> None:
        """Launch the cell's one kernel, or else compile what there is."""
        options, kernels = self._options, self._kernels
        if self._unevaluated or self._module.host.strip():
            self._given, _ = self._evaluate_bindings()
            for kernel in kernels.values():
                kernel.constants.update(self._given)
        if not kernels:
            names = ", ".join(self._module.helpers) or "No kernel"
            about = "A kernel is a function that returns nothing and that no other calls."
            is_meant = self._module.helpers and not _GLOBAL_INDEX.search(self._module.source.text)
            notes = [*self._module.notes, *([] if is_meant else [about])]
            status = "defined for later cells" if self._module.helpers else "nothing to launch"
            self._show(Run(names, notes=notes, status=status), {"kernel": None})
            return
        if not options.entry and len(kernels) > 1:
            first = next(iter(kernels))
            hint = f"The cell has several kernels. To launch one, write `--entry {first}`."
            self._compile_only(list(kernels.values()), notes=[hint] * options.launch)
            return

        kernel = kernels[options.entry or next(iter(kernels))]
        if not options.launch:
            self._compile_only([kernel])
            return
        arguments, missing = binding.bind(kernel, self._given, self._shell)
        if missing:
            binding.refuse_unused(options, kernel, {})
            self._compile_only([kernel], warning=binding.missing_text(missing))
            return
        scope = {**self._shell.user_ns, **arguments, **self._given}
        try:
            if options.tune:
                options = self._tune(kernel, arguments, scope)
            call = options.plan(kernel, arguments, scope)
        except ShapeNeeded as error:
            binding.refuse_unused(options, kernel, {})
            self._compile_only([kernel], warning=f"{error.message}. To launch it, {error.hint}.")
            return
        binding.refuse_unused(options, kernel, call.constants)
        written = {name for name in call.written if name not in options.bindings}
        is_early = looks_at(self._module.host, written, kernel.definition.span.line)
        self._launch(call, options, [_RAN_FIRST] * is_early)

    def _tune(self, kernel: Kernel, arguments: dict[str, Any], scope: dict[str, Any]) -> Options:
        """Puts the winner's constants in place of the lists, also for later calls of the kernel."""
        from .tuning import tune

        binding.refuse_unused(self._options, kernel, {})
        tuning, options = tune(kernel, arguments, scope, self._lists, self._options)
        winners = {name: tuning.best[name] for name in self._lists}
        for names in (self._given, scope):
            names.update(winners)
        arguments.update({name: winners[name] for name in winners.keys() & arguments.keys()})
        kernel._set_constants(winners)
        if not options.quiet:
            self._output.show_measurement(tuning)
        return options

    def _try_exercise(self) -> None:
        """The verdict, and then the panel of the case that it is about, if that is safe to run."""
        from kaio_nb.exercises.trial import plan_case

        from .exercising import named_exercise, only_kernel

        options = self._options
        exercise = named_exercise(options, self._shell.user_ns)
        kernel = only_kernel(options, self._kernels)
        kernel.constants.update(self._evaluate_bindings()[0])
        binding.refuse_unused(options, kernel, {})
        verdict = exercise._verdict(kernel)
        self._output.show_verdict(verdict)
        trial = verdict.last
        if trial.is_sound and not options.quiet and (trial.prints or not trial.is_blank):
            # The arrays are the exercise's, so the controls would have nothing to keep or undo.
            self._options = replace(options, widgets=False)
            self._memory.outputs.pop(kernel.name, None)
            call = plan_case(kernel, trial.case, options.backend or None)
            note = "This launch is the case that failed, though with no race or fault."
            self._launch(call, self._options, [] if verdict.passed else [note])

    def _launch(self, call: Call, options: Options, notes: Sequence[str] = ()) -> None:
        if options.quiet:
            if options.time:
                self._time(call, {})
            self._launch_quietly(call)
            return
        snapshot = self._undo.take(call, inputs_too=self._has_widgets)
        constants = {n: v for n, v in self._given.items() if n not in call.arguments}
        is_rich = self._output.is_rich
        run, record, launched = launch(call, options, snapshot, constants, self._memory, is_rich)
        if options.tune:  # each device has its own winner
            record = {k: v for k, v in record.items() if k in _WHATEVER_THE_SHAPE}
            notes = [*notes, f"To launch this without tuning: `{options.text()}`"]
        self._output.show_run(replace(run, notes=[*self._module.notes, *notes, *run.notes]), record)
        if options.time:
            self._time(call, snapshot.before)
        if self._has_widgets:
            self._show_controls(launched)

    def _time(self, call: Call, before: Mapping[str, object]) -> None:
        """`before` has the arrays as they were, if the launch has changed them."""
        from kaio_nb.runtime.measuring.benchmark import benchmark
        from kaio_nb.runtime.measuring.rehearsal import replan

        self._output.show_measurement(benchmark(replan(call, before)))

    def _launch_quietly(self, call: Call) -> None:
        self._undo.cover(call)
        if self._options.check:
            call, report, _ = checked_call(call, self._options)
            if report and report.findings:
                self._output.show_report(call, report)
        call.run()

    def _compile_only(
        self, kernels: Sequence[Kernel], warning: str = "", notes: Sequence[str] = ()
    ) -> None:
        options = self._options
        if warning and options.quiet:
            raise LaunchError(f"{kernels[0].name} was not launched. {warning}")
        examples = [binding.bind(kernel, self._given, self._shell)[0] for kernel in kernels]
        scope = {**self._shell.user_ns, **self._given}
        compiled = Compiled(kernels, examples, options, options.shape("block", scope))
        notes, status = [*self._module.notes, *notes], "compiled, not launched"
        listing: Listing | None = None
        try:
            listing = compiled.listing("ir" if options.show == "none" else options.show)
        except TypesNeeded as error:
            notes.append(f"There is no listing yet, as {error.message}.")
            status = "defined, not launched"
        name = ", ".join(kernel.name for kernel in kernels)
        shown = examples[0] if warning else {}
        run = Run(
            name,
            front_code(self._module, options, lambda _: listing),
            bindings=binding.describe_bindings(shown, options.bindings),
            warnings=[warning] * bool(warning),
            notes=notes,
            status=status,
        )
        names = [f"({', '.join(p.name for p in kernel.parameters)})" for kernel in kernels]
        self._show(run, {"kernel": name, "parameters": ", ".join(names), "grid": None})
        if listing and self._has_widgets:
            from kaio_nb.widgets.tabs import Tabs

            self._show_panel(Tabs(compiled, ["Targets:", *codegen.REGISTRY]))

    @property
    def _has_widgets(self) -> bool:
        return self._options.widgets and not self._options.quiet and self._output.is_rich

    def _show(self, run: Run, record: Mapping[str, object]) -> None:
        if not self._options.quiet:
            self._output.show_run(run, {"version": VERSION, **record})

    def _show_controls(self, launched: Launched) -> None:
        from kaio_nb.widgets.controls import Controls

        experiments = Experiments(launched, self._shell.user_ns, self._memory)
        relaunch = experiments.relaunch(list(backends.REGISTRY))
        self._show_panel(Controls(experiments, list(codegen.REGISTRY), relaunch))

    def _show_panel(self, panel: Tabs) -> None:
        self._panels.append(panel)
        self._output.show_widget(panel.root)

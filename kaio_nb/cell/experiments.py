"""What the panel's controls do. Only `keep` and `undo` touch the notebook's arrays."""

from __future__ import annotations

import numbers
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from kaio_nb import backends, ir
from kaio_nb.api import Kernel
from kaio_nb.arrays.interop import Array as DeviceOrHost
from kaio_nb.arrays.interop import identity
from kaio_nb.cell import render, results
from kaio_nb.cell.bind import load, value_text
from kaio_nb.cell.checks import checked_call, compiling_meanwhile
from kaio_nb.cell.debugging import no_copy
from kaio_nb.cell.execute import Launched
from kaio_nb.cell.line import normal
from kaio_nb.cell.owners import Owner, arrays_among, find_owner
from kaio_nb.cell.parse import Options
from kaio_nb.cell.plan import front_code, listed, listing_of, ptx_cell
from kaio_nb.cell.previews import previews, previews_of
from kaio_nb.cell.recording.fingerprint import Array
from kaio_nb.cell.recording.version_1 import fingerprint
from kaio_nb.cell.retention import Rerun, Session
from kaio_nb.cell.undo import State, Undo, changed_since, quoted, require_owners, state_of
from kaio_nb.cell.view import Code, Preview, Run, Settings, Timing, Trial, is_image, shape_text
from kaio_nb.measure.time_limit import time_limit
from kaio_nb.runtime.call import Call
from kaio_nb.support.errors import KernelError, LaunchError

if TYPE_CHECKING:
    from kaio_nb.checker import Finding, Report
    from kaio_nb.debugger import Debugger

_MAX_NUMBERS = 12
_MIN_SECONDS = 30
_TIMED_RUNS = 3


class Experiments:
    """`show` puts a run in place of `run`, in the panel that the notebook saves.

    Any method may raise a KernelError, which the controls show.
    """

    def __init__(
        self,
        launched: Launched,
        run: Run,
        show: Callable[[Run], None],
        scope: Mapping[str, object],
        session: Session,
        undo: Undo,
    ) -> None:
        self._cell, self._scope, self._session, self._undo = launched, scope, session, undo
        self._counts_undo = not undo.panels  # The cell's first panel answers for its bytes.
        self.on_refusal: Callable[[str], None] = lambda reason: None
        # Neither the results nor the data behind the pictures is needed again, and both are large.
        report = run.report and replace(run.report, _trace=NotImplemented)
        self._run, self._show = replace(run, results=(), report=report), show
        self._kernel: tuple[Mapping[str, str], Kernel] | None = None
        self._last: Settings | None = None
        self._seconds = max(_MIN_SECONDS, 50 * launched.result.seconds)
        # The launch's expressions keep their meaning, though later cells change the variables.
        names = launched.options.shape_names()
        self._captured = {name: scope[name] for name in names if name in scope}
        self._owners: dict[str, Owner | None] = {}
        self._find_owners()
        call = launched.call
        sums = session.outputs.get(call.kernel.name, {})
        known: State = {
            identity(call.arrays[name]): sums[name] for name in call.written if name in sums
        }
        self._own_state = self._state(known) if launched.snapshot.can_restore else {}
        self._went_on = False
        self.has_image = any(is_image(result.array) for result in run.results)
        undo.panels.add(self)
        if not launched.snapshot.can_restore:
            undo.drop("The arrays are too large to keep a copy of")

    def finish(self, went_on: bool) -> State:
        """The cell is over. Gives the arrays' checksums. `went_on` if more ran after the launch."""
        if not (went_on and self._cell.snapshot.can_restore):
            return {} if went_on else self._own_state
        self._find_owners()
        state = self._state()
        self._went_on = state != self._own_state
        return state

    @property
    def settings(self) -> Settings:
        """Those of the cell's own launch."""
        call, options = self._cell.call, self._cell.options
        texts = dict(list(self._numbers().items())[:_MAX_NUMBERS])
        block = "" if self.language == "triton" else options.block or shape_text(call.block)
        return Settings(options.grid, block, call.backend.name, texts)

    @property
    def findings(self) -> Sequence[Finding]:
        return self._run.report.stops if self._run.report else ()

    @property
    def views(self) -> Sequence[str]:
        return self._cell.options.views

    @property
    def language(self) -> str:
        return self._cell.call.kernel.module.language

    @property
    def axes(self) -> int:
        body = self._cell.call.function.body
        used = {s.name[-2:] for s in ir.walk(body) if isinstance(s, ir.Op)}
        return 3 if ".z" in used else 2 if ".y" in used else 1

    @property
    def can_undo(self) -> bool:
        return bool(self._cell.call.written) and not self._undo.refusal

    @property
    def copied(self) -> int:
        return self._cell.snapshot.nbytes + self._undo.nbytes * self._counts_undo

    def arrays(self) -> list[tuple[DeviceOrHost, Owner | None]]:
        own = [(array, self._owners[name]) for name, array in self._cell.call.arrays.items()]
        return own + arrays_among(self._captured, {}, self._scope) + self._undo.arrays()

    def drop_copies(self) -> None:
        self._cell.snapshot.drop()
        self._last = None
        self._undo.drop("The copy was freed, to keep within KernelMagics.snapshot_bytes")

    def rerun(self, settings: Settings) -> Trial:
        self._session.trial = self._last = None
        if not self._cell.snapshot.can_restore:  # It starts from the arrays as they are.
            self._own_state = self._state()
        call, options = self._plan(settings, private=True)
        prints: list[str] = []
        with self._time_limit():
            with compiling_meanwhile(call):
                call, report, notes = checked_call(call, options)
            result = call.run(out=prints.append)

        written = results.written_arrays(call, options.snapshot_bytes)
        originals = self._originals()
        differences = self._differences(written, originals)
        verdict = " ".join(difference.text for difference in differences if difference.text)
        differs = any(difference.matters for difference in differences)
        warnings = list(result.notes)
        if not self._cell.snapshot.can_restore:
            warnings.append("This started from the last run's output: no copy was kept.")
        elif not self._cell.snapshot.complete:
            notes.append("The inputs were too large to copy, so they were read as they are now.")
        if self._went_on:
            warnings.append("This repeats one launch, and not what the cell went on to do.")
        run = Run(
            call.kernel.name,
            launch=render.summary(call, result),
            results=previews(call, written, self._cell.snapshot.before, report, originals),
            report=report,
            warnings=warnings,
            notes=notes,
        )
        self._session.trial, self._last = Rerun(self, call, options, run), settings
        line = "" if self._cell.is_written else options.text()
        return Trial(run, line, differs, verdict, "".join(prints))

    def images(self, settings: Settings) -> Sequence[Preview]:
        """What a launch with these settings writes, beside what it started from."""
        self._session.trial = None
        call, options = self._plan(settings, private=True)
        with self._time_limit():
            call.run(out=len)
        written = results.written_arrays(call, options.snapshot_bytes)
        return previews(call, written, self._cell.snapshot.before, self._run.report)

    def keep(self) -> str:
        if self._last is None:
            raise LaunchError("there is no result to keep: try some settings first")
        self._require_own_result()
        if self._session.trial is None or self._session.trial.origin is not self:
            self.rerun(self._last)
        trial, self._session.trial = self._session.trial, None
        assert trial
        cell, call, options = self._cell.call, trial.call, trial.options
        if unknown := [name for name in call.written if name not in cell.written]:
            raise LaunchError(
                f"these settings also write {quoted(unknown)}, which the cell did not",
                hint=f"to keep it, run the cell as `{options.text()}`",
            )
        # What only the cell wrote is, in the re-run, as it was before the cell.
        can_undo = self._undo.is_current()
        for name in cell.written:
            cell.arrays[name][...] = call.arrays[name]
        self._own_state = self._state()
        if can_undo:
            self._undo.accept(self._own_state)
        written = results.written_arrays(call, options.snapshot_bytes)
        self._session.note_outputs(call, written)
        how = "change its launch" if self._cell.is_written else f"start it with `{options.text()}`"
        remark = f"This shows the result that you kept. For the cell to give the same, {how}"
        constants = {**self._cell.constants, **call.constants}
        self._show(
            replace(
                trial.run,
                code=front_code(call, options)[0],
                bindings=render.describe_bindings(
                    {**call.arguments, **constants}, options.bindings
                ),
                results=previews(call, written, self._cell.snapshot.before, trial.run.report),
                warnings=[remark, *trial.run.warnings],
            )
        )
        if scratch := [name for name in cell.written if self._owners[name] is None]:
            return f"The panel now shows this result. No notebook variable has {quoted(scratch)}."
        return f"Kept: this result is now in {self.written_names()}."

    def undo(self) -> str:
        return self._undo.apply()

    def undone(self, text: str) -> None:
        call = self._cell.call
        self._own_state, self._went_on = self._state(), False
        self._session.outputs.pop(call.kernel.name, None)
        shown = [
            view
            for name in call.written
            for view in previews_of(name, np.asarray(call.arrays[name]), "(as before the cell ran)")
        ]
        self._show(replace(self._run, results=shown, warnings=[text]))

    def code(self, settings: Settings | None, target: str) -> Code:
        call, options = self._plan(settings)
        module = call.kernel.module
        listing = listing_of(listed(call, options, self._run.report), options, target)
        return Code(module.source, module.language, listing, target)

    def ptx_cell(self, settings: Settings | None) -> str:
        """With the listing that `code` gives. Our PTX reader adds bounds checks of its own."""
        call, options = self._plan(settings)
        listing = listing_of(listed(call, options, self._run.report), options, "ptx")
        options = options.describing(call, options.bindings, fix_grid=True)
        return ptx_cell(options, call.kernel, listing)

    def compare(self, settings: Settings) -> Sequence[Timing]:
        self._session.trial = None
        originals = self._originals()
        timings: list[Timing] = []
        for info in map(backends.describe, backends.REGISTRY):
            if not info.available:
                timings.append(
                    Timing(info.name, "", None, "Cannot run here. `%kernel_info` says why.")
                )
                continue
            seconds, outcome = None, "Not run: simulating this launch may take minutes."
            if info.name != "sim" or self._cell.is_small or settings.backend == "sim":
                try:
                    seconds, outcome = self._time(replace(settings, backend=info.name), originals)
                except KernelError as error:
                    outcome = f"Not run: {error.message}."
            timings.append(Timing(info.name, info.device, seconds, outcome))
        return sorted(timings, key=lambda timing: not timing.device)

    def report(self, settings: Settings) -> Report:
        self._session.trial = None
        return _report(self._plan(settings, private=True)[0])

    def debug(self, settings: Settings | None) -> tuple[Debugger, Sequence[Finding]]:
        """Of the cell's own launch, or of one with these settings."""
        from kaio_nb.runtime.debugging import debugger

        if not self._cell.snapshot.can_restore:
            raise no_copy()
        call = self._plan(settings or self.settings, private=True)[0]
        is_own = settings in (None, self.settings)
        return debugger(call), self.findings if is_own else _report(call).stops

    def written_names(self) -> str:
        owners = ((name, self._owners[name]) for name in self._cell.call.written)
        return quoted(list({owner.text if owner else name: 0 for name, owner in owners}))

    def _find_owners(self) -> None:
        call, bindings = self._cell.call, self._cell.options.bindings
        for name in call.arrays:
            owner = find_owner(call.arguments[name], bindings.get(name, normal(name)), self._scope)
            self._owners[name] = owner or self._owners.get(name)

    def _require_own_result(self) -> None:
        call, names = self._cell.call, self.written_names()
        require_owners(((call.arrays[n], self._owners[n]) for n in call.written), self._scope)
        if self._state() == self._own_state:
            return
        if not self._went_on:
            raise changed_since(names)
        raise LaunchError(
            f"the cell went on to change {names} after this launch, and this would wipe that out",
            hint="put these settings in the cell's launch; then reset the arrays, and run it again",
        )

    def _state(self, known: State | None = None) -> State:
        return state_of((self._cell.call.arrays[name] for name in self._cell.call.written), known)

    def _numbers(self) -> dict[str, str]:
        """The text of each scalar argument and constant that a `name=` can set."""
        values = {**self._cell.call.arguments, **self._cell.constants}
        return {n: value_text(v) for n, v in values.items() if n.isidentifier() and _is_plain(v)}

    def _time_limit(self) -> AbstractContextManager[None]:
        """JupyterLab runs widget callbacks off the main thread, where Interrupt cannot reach."""
        if threading.current_thread() is threading.main_thread():
            return nullcontext()
        hint = "put these settings on the %%kernel line, where a launch has no time limit"
        return time_limit(self._seconds, hint)

    def _time(self, settings: Settings, originals: Mapping[str, Array]) -> tuple[float, str]:
        """The best of a few runs, each on a fresh copy."""
        times: list[float] = []
        while len(times) < _TIMED_RUNS and sum(times) < 1:
            call = None
            call, options = self._plan(settings, private=True)
            with self._time_limit():
                times.append(call.run(out=len).seconds)
        assert call
        written = results.written_arrays(call, options.snapshot_bytes)
        differences = self._differences(written, originals)
        verdict = "≠ differs" if any(d.matters for d in differences) else "= same"
        sizes = [d.largest for d in differences if d.largest is not None]
        if sizes and len(sizes) == len(differences):
            verdict = f"{max(sizes):.3g} ({verdict})"
        return min(times), verdict

    def _originals(self) -> dict[str, Array]:
        """The cell's results, where the notebook's arrays still hold them."""
        cell = self._cell
        return {
            name: array
            for name, array in results.written_arrays(
                cell.call, cell.options.snapshot_bytes
            ).items()
            if fingerprint(array).items() <= cell.fingerprints[name].items()
        }

    def _differences(
        self, written: Mapping[str, Array], originals: Mapping[str, Array]
    ) -> list[results.Difference]:
        known = self._cell.fingerprints
        return [
            results.difference(name, written[name], known[name], originals.get(name))
            if name in written and name in known
            else results.Difference(True, f"Only one of the runs writes {name}.", None)
            for name in {**written, **known}
        ]

    def _plan(self, settings: Settings | None, private: bool = False) -> tuple[Call, Options]:
        """The cell's call under `settings`, and the options that say the same."""
        cell, options = self._cell, self._cell.options
        if settings is None:
            return cell.call, options
        own = self._numbers()
        changed = {name: text for name, text in settings.numbers.items() if text != own[name]}
        for name in (name for name, text in changed.items() if not text):
            raise LaunchError(f"`{name}` has no value", hint=f"type one, such as {own[name]}")
        values = {name: options.evaluate(text, self._scope) for name, text in changed.items()}
        constants = {name: values.get(name, value) for name, value in cell.constants.items()}
        compiled_in = {name: text for name, text in changed.items() if name in constants}
        if self._kernel is None or self._kernel[0] != compiled_in:
            self._kernel = compiled_in, self._compile(constants)
        given = {**options.given, "grid": True, "block": True}
        if settings.backend != cell.call.backend.name:
            given["backend"] = True
        options = replace(
            options,
            line="",
            bindings={**options.bindings, **changed},
            given=given,
            grid=settings.grid,
            block=settings.block,
            backend=settings.backend,
        )
        arguments = dict(cell.snapshot.private_arguments() if private else cell.call.arguments)
        arguments |= {name: value for name, value in values.items() if name in arguments}
        scope = {**self._scope, **self._captured, **arguments, **constants}
        return options.plan(self._kernel[1], arguments, scope), options

    def _compile(self, constants: Mapping[str, object]) -> Kernel:
        """A kernel of its own, with the constants pinned, so the notebook's is left alone."""
        kernel = self._cell.call.kernel
        module, entry = kernel.module, self._cell.options.entry or None
        constants = {**kernel.constants, **constants}
        module, kernels = load(
            module.source.text, self._scope, module.language, entry, constants, module.source.name
        )
        module.hosted()
        own = kernels[entry] if entry and kernel.name not in kernels else kernels[kernel.name]
        return cast(Kernel, own.varied_as(kernel))


def _report(call: Call) -> Report:
    from kaio_nb.checker import DEFAULT_BUDGET
    from kaio_nb.runtime.debugging import explained

    return explained(call, call.check(DEFAULT_BUDGET))


def _is_plain(value: object) -> bool:
    """Whether its text reads back as the same value."""
    if isinstance(value, tuple):
        return len(value) <= 4 and all(map(_is_plain, value))
    return isinstance(value, numbers.Real)

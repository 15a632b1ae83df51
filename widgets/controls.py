"""The controls under a panel: other settings to try, and what to do with the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as ipw

from kaio_nb import backends
from kaio_nb.backends.devices import is_absent
from kaio_nb.cell.experiments import Experiments
from kaio_nb.cell.view import Settings, clip

from .debugger.tabs import DebuggerTabs
from .findings import report_html
from .markup import card, prose_html
from .panel import pictures_html, results_html, trial_html
from .tables import comparison_html
from .tabs import Page, error_html

RESULT, PIXELS = "Result", "Full-size image"
THREADS, COMPARE = "What the threads did", "Compare backends"
_BLOCKS = {
    1: ("1", "8", "32", "64", "128", "256", "512", "1024"),
    2: ("4,4", "8,8", "16,16", "32,8", "8,32", "32,32", "256,1", "1,256"),
    3: ("4,4,4", "8,8,4", "8,8,8", "32,4,2", "16,16,4"),
}


class Controls(DebuggerTabs):
    """The tabs, under the settings of a launch. Changing a setting launches again, on copies."""

    def __init__(self, experiments: Experiments) -> None:
        self._actions, views = experiments, set(experiments.views)
        tabs: dict[str, Callable[[], Page]] = {RESULT: self._rerun}
        if experiments.has_image:
            tabs[PIXELS] = self._pixels
        if views & {"blocks", "threads", "warps", "counts"}:
            tabs[THREADS] = self._pictures
        if "backends" in views:
            tabs[COMPARE] = lambda: comparison_html(experiments.compare(self._settings()))
        super().__init__(experiments, tabs)

    def _rows(self) -> list[Any]:
        actions, settings = self._actions, self._actions.settings
        self.grid = self._text("blocks", settings.grid, placeholder="automatic")
        blocks = _with(settings.block, _BLOCKS[actions.axes])
        self.block = self._choice("threads per block", settings.block, blocks)
        names = _with(settings.backend, list(backends.REGISTRY))
        marked = [
            (f"{name} (cannot run here)" if is_absent(name) else name, name) for name in names
        ]
        self.backend = self._choice("run on", settings.backend, marked)
        self.numbers = {
            name: self._text(name, value, "kn-number", placeholder="")
            for name, value in settings.numbers.items()
        }
        fields = [
            self.grid,
            *[self.block] * bool(settings.block),  # Triton's follows from num_warps.
            *[self.backend] * ("backends" in actions.views),
            *self.numbers.values(),
        ]
        for field in fields:
            field.observe(self._on_change, "value")

        written = actions.written_names().replace("`", "")
        short = written if 0 < len(written) <= 20 else "the arrays"
        self.run = self._button(
            "Try these settings", "Launch on copies. Your arrays do not change", self._on_run
        )
        self.keep = self._button(
            f"Keep this result in {short}",
            f"Replace what is in {clip(written)} with the result of the settings that you tried",
            self._on_keep,
        )
        self.undo = self._button(
            f"Reset {short}", "Go back to the values from before this cell ran", self._on_undo
        )
        self.keep.disabled, self.undo.disabled = True, not actions.can_undo
        actions.on_refusal = self._disable_undo
        buttons = [self.run, *[self.keep, self.undo] * bool(written)]
        rows = (self._make(ipw.HBox, "kn-bar", children=row) for row in (fields, buttons))
        return [*super()._rows(), *rows]

    def _disable_undo(self, reason: str) -> None:
        self.keep.disabled = self.undo.disabled = True
        self.undo.tooltip = reason

    def _choice(self, name: str, value: str, options: Sequence[object]) -> Any:
        return self._make(ipw.Dropdown, description=name, options=options, value=value)

    def _settings(self) -> Settings:
        numbers = {name: field.value.strip() for name, field in self.numbers.items()}
        return Settings(self.grid.value.strip(), self.block.value, self.backend.value, numbers)

    def _on_change(self, _: Any) -> None:
        self._start_afresh("" if self.tabs.value or self.target.value else RESULT)

    def _on_run(self, _: Any) -> None:
        self._start_afresh(RESULT)

    def _start_afresh(self, tab: str) -> None:
        """Whatever is running or has been built is for settings that no longer hold."""

        def forget() -> None:
            self.keep.disabled = True
            self._forget_pages()

        self._stopper.stop()
        self._queue(forget)
        self._open(tab or self.tabs.value)

    def _rerun(self) -> Page:
        trial = self._actions.rerun(self._settings())
        self.keep.disabled = not trial.run.results
        return trial_html(trial)

    def _pixels(self) -> Page:
        return card(results_html(self._actions.images(self._settings()), full=True), styled=False)

    def _pictures(self) -> Page:
        report = self._actions.report(self._settings())
        pictures = pictures_html(report, self._actions.views, full=True)
        return card(report_html(report), pictures, styled=False)

    def _on_keep(self, _: Any) -> None:
        self.keep.disabled = True
        self._change_arrays(self._actions.keep)

    def _on_undo(self, _: Any) -> None:
        self._change_arrays(self._actions.undo)

    def _change_arrays(self, action: Callable[[], str]) -> None:
        """Stop does not reach it, since that could leave an array half written."""

        def job() -> None:
            try:
                self._pages[RESULT] = card(f"<div>{prose_html(action())}</div>", styled=False)
            except Exception as error:
                self._pages[RESULT] = error_html(error)

        self._stopper.stop()
        self._queue(job)
        self._open(RESULT)


def _with(value: str, usual: Sequence[str]) -> Sequence[str]:
    return usual if value in usual else [value, *usual]

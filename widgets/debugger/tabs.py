"""The ways into the debugger: its tab, and a button for each finding."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import ipywidgets as ipw

from kaio_nb.cell.debugging import Replay
from kaio_nb.cell.experiments import Experiments
from kaio_nb.cell.view import Settings

from ..findings import show_me
from ..tabs import Page, Tabs

if TYPE_CHECKING:
    from kaio_nb.checker import Finding

DEBUGGER = "Debugger"
_MAX_OPEN = 4  # in the whole notebook, since each holds steps and copies of arrays


class DebuggerTabs(Tabs):
    """It opens by itself at a breakpoint."""

    _opened: ClassVar[dict[DebuggerTabs, None]] = {}

    def __init__(
        self, model: Experiments | Replay, tabs: Mapping[str, Callable[[], Page]] | None = None
    ) -> None:
        is_offered = isinstance(model, Replay) or "debugger" in model.views
        self._model, self._findings = model, model.findings if is_offered else ()
        self._wanted: tuple[Settings | None, Finding] | None = None
        own = {DEBUGGER: self._debugger} if is_offered else {}
        super().__init__(None if isinstance(model, Replay) else model, {**(tabs or {}), **own})
        if stop := next((f for f in self._findings if f.kind == "breakpoint"), None):
            self._show_me(None, stop)
        elif isinstance(model, Replay) and model.is_open:
            self._open(DEBUGGER)

    def _rows(self) -> list[Any]:
        return self._show_buttons(None, self._findings)

    def _show_buttons(self, settings: Settings | None, findings: Sequence[Finding]) -> list[Any]:
        buttons = [
            self._button(
                show_me(finding),
                "Open the debugger at that moment",
                partial(self._show_me, settings, finding),
            )
            for finding in findings
            if finding.events
        ]
        return [self._make(ipw.HBox, "kn-bar kn-shows", children=buttons)] if buttons else []

    def _show_me(self, settings: Settings | None, finding: Finding, button: Any = None) -> None:
        def job() -> None:
            self._forget_page(DEBUGGER)
            self._wanted = settings, finding

        self._queue(job)
        self._open(DEBUGGER)

    def _debugger(self) -> Page:
        from .controls import DebuggerPage

        (settings, finding), self._wanted = self._wanted or (self._settings(), None), None
        whole, findings = self._model.debug(settings)
        self._opened[self] = self._opened.pop(self, None)
        for oldest in list(self._opened)[:-_MAX_OPEN]:
            oldest._shut()
        others = () if findings == self._findings else findings
        return DebuggerPage(
            whole, findings, finding, self._run, self._show_buttons(settings, others)
        )

    def _run(self, job: Callable[[], None]) -> None:
        self._queue(partial(self._stoppable, job))

    def _shut(self) -> None:
        self._forget_page(DEBUGGER)
        if self.tabs.value == DEBUGGER:
            self.tabs.value = None

    def _forget_page(self, name: str) -> None:
        if name == DEBUGGER:
            self._opened.pop(self, None)
        super()._forget_page(name)

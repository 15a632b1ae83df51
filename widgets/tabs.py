"""The pages under a panel: its tabs and the chooser of generated code. Each is built when opened.

A widget's messages wait for the callback before them. So where JupyterLab runs callbacks off the
main thread, out of Interrupt's reach, the work goes to a thread of its own and a button stops it.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from html import escape
from typing import Any, TypeVar

import ipywidgets as ipw

from kaio_nb import codegen
from kaio_nb.cell.experiments import Experiments
from kaio_nb.cell.plan import Compiled
from kaio_nb.cell.view import Settings
from kaio_nb.frontends.triton import STAGES
from kaio_nb.measure.time_limit import Stopper
from kaio_nb.support.errors import KernelError

from .listing import code_html, target_label
from .markup import ASLEEP, card, note_html, prose_html, style_tag, warning_html
from .parts import Parts

_STOPPED = "Stopped. Your arrays have not changed."
# One for all panels, since CUDA's driver leaks a little for every thread that compiles.
_worker = ThreadPoolExecutor(1, "kaio_nb-controls")


Page = str | Parts
T = TypeVar("T")


class Tabs(Parts):
    def __init__(
        self,
        listings: Experiments | Compiled | None,
        tabs: Mapping[str, Callable[[], Page]] | None = None,
    ) -> None:
        """`tabs` has what builds each one's page, as HTML or as widgets."""
        super().__init__()
        self._pages: dict[str, Page] = {}
        self._jobs: list[Future[None]] = []
        self._stopper = Stopper()
        self._builders, targets = dict(tabs or {}), []
        if listings and "code" in listings.views:
            targets = [*STAGES * (listings.language == "triton"), *codegen.REGISTRY]
            self._builders |= {name: partial(self._listing, listings, name) for name in targets}

        self.tabs = self._make(ipw.ToggleButtons, "kn-tabs", options=list(tabs or ()), value=None)
        choices = [("choose…", ""), *((target_label(name), name) for name in targets)]
        self.target = self._make(ipw.Dropdown, description="Generated code", options=choices)
        self.stop = self._button("Running… Stop", "", lambda _: self._stopper.stop(), "kn-stop")
        self.tabs.observe(self._on_tab, "value")
        self.target.observe(self._on_target, "value")
        strip = [self.tabs] * bool(tabs) + [self.target] * bool(targets)
        self.page = self._make(ipw.HTML, "kn-page")
        self.live = self._make(ipw.VBox, "kn-page")
        # The style sheet shows this alone once the notebook's kernel has gone.
        asleep = self._make(ipw.HTML, "kn-asleep", value=style_tag("controls") + ASLEEP)
        rows = [*self._rows(), self._make(ipw.HBox, "kn-strip", children=[*strip, self.stop])]
        self.root = self._make(
            ipw.VBox, "kn kn-card kn-controls", children=[*rows, self.live, self.page, asleep]
        )

    def close(self) -> None:
        if "_jobs" in vars(self):
            self._abandon()
        super().close()

    def expire(self, text: str) -> None:
        """Show only `text`, and let go of everything but the widgets."""
        self._abandon()
        self.page.value = card(note_html(prose_html(text)), styled=False)
        self.root.children = self.root.children[-2:]
        for name in vars(self).keys() - {"root", "page", "_made"}:
            delattr(self, name)

    def _rows(self) -> list[Any]:
        return []

    def _settings(self) -> Settings | None:
        return None

    def _on_tab(self, change: Any) -> None:
        if change.new:
            self.target.value = ""
            self._queue(self._show_page)

    def _on_target(self, change: Any) -> None:
        if change.new:
            self.tabs.value = None
        if not self.tabs.value:
            self._queue(self._show_page)

    def _queue(self, job: Callable[[], None]) -> None:
        """Jobs run one at a time, in order. Only they touch the pages."""
        if threading.current_thread() is threading.main_thread():
            job()
        else:
            self._jobs = [*(other for other in self._jobs if not other.done()), _worker.submit(job)]

    def _abandon(self) -> None:
        running = [job for job in self._jobs if not job.cancel()]
        while wait(running, timeout=0.02).not_done:
            self._stopper.stop()
        self._forget_pages()

    def _forget_pages(self) -> None:
        for name in list(self._pages):
            self._forget_page(name)

    def _forget_page(self, name: str) -> None:
        if not isinstance(page := self._pages.pop(name, ""), str):
            self.live.children = ()
            page.close()

    def _open(self, tab: str | None) -> None:
        if tab == self.tabs.value:
            self._queue(self._show_page)
        else:
            self.tabs.value = tab

    def _show_page(self) -> None:
        name = self.tabs.value or self.target.value
        page = self._pages.get(name, "")
        if name and name not in self._pages:
            try:
                page = self._pages[name] = self._attempt(self._builders[name])
            except KeyboardInterrupt:
                page = card(f"<div>{_STOPPED}</div>", styled=False)
        self.page.value, self.live.children = (
            (page, ()) if isinstance(page, str) else ("", (page.root,))
        )

    def _attempt(self, build: Callable[[], Page]) -> Page:
        """An exception that left a callback would reach no one, so it becomes the page."""
        is_main = threading.current_thread() is threading.main_thread()
        if not self.page.value:
            working = "Running…" + " Interrupt the kernel to stop." * is_main
            self.page.value = card(note_html(working), styled=False)
        try:
            return self._stoppable(build)
        except Exception as error:
            return error_html(error)

    def _stoppable(self, job: Callable[[], T]) -> T:
        is_main = threading.current_thread() is threading.main_thread()
        self.root.add_class(busy := "kn-busy" if is_main else "kn-stoppable")
        try:
            with self._stopper:
                return job()
        finally:
            self.root.remove_class(busy)

    def _listing(self, listings: Experiments | Compiled, target: str) -> Page:
        code = listings.code(self._settings(), target)
        listing = code_html(code.source, code.language, code.listing, target)
        editable = target == "ptx" and code.language not in ("ptx", "triton")
        edit = _edit_html(listings.ptx_cell(self._settings())) if editable else ""
        return card(listing, edit, styled=False)


def error_html(error: Exception) -> str:
    if not isinstance(error, KernelError):
        return card(warning_html(repr(error)), styled=False)
    text = str(error)
    return card(warning_html(f"That did not work: {text}"), styled=False)


def _edit_html(cell: str) -> str:
    """A widget's callback cannot add a cell, so the button asks JupyterLab itself to do it."""
    commands = ["notebook:insert-cell-below", "notebook:replace-selection"]
    arguments = json.dumps({"commands": commands, "args": {"text": cell}})
    return (
        "<div class=kn-edit><button data-commandlinker-command=apputils:run-all-enabled "
        f'data-commandlinker-args="{escape(arguments)}">Edit this PTX in a new cell</button>'
        "<details><summary><small>If the button does nothing, copy the cell</small></summary>"
        f"<pre class=kn-text>{escape(cell)}</pre></details></div>"
    )

"""The controls under a panel: its tabs, the settings of a re-run, and Keep and Undo."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import ipywidgets as ipw

from kaio_nb import backends, codegen
from kaio_nb.cell.experiments import Experiments
from kaio_nb.cell.plan import Compiled
from kaio_nb.cell.view import Settings
from kaio_nb.frontends.triton import STAGES
from kaio_nb.support.errors import KernelError

from .listing import code_html
from .markup import card, note_html, prose_html, style_tag, warning_html
from .panel import pictures_html, report_html, trial_html
from .tables import comparison_html

_RESULT, _PICTURES, _COMPARE = "Re-run", "Pictures", "Compare"
_BLOCKS = {
    1: ("1", "8", "32", "64", "128", "256", "512", "1024"),
    2: ("4,4", "8,8", "16,16", "32,8", "8,32", "32,32", "256,1", "1,256"),
    3: ("4,4,4", "8,8,4", "8,8,8", "32,4,2", "16,16,4"),
}


class Tabs:
    """A tab for each target, built when opened. `root` is the widget to display, until `close`."""

    def __init__(self, listings: Experiments | Compiled, names: Sequence[str]) -> None:
        """The first of `names` is the tab that is open at first, which has nothing to build."""
        self._listings = listings
        self._made: list[Any] = []
        self._layout = ipw.Layout()
        self._home = names[0]
        self._pages: dict[str, str] = {}
        targets = [*STAGES * (listings.language == "triton"), *codegen.REGISTRY]
        self.tabs = self._make(ipw.ToggleButtons, "kn-tabs", options=[*names, *targets])
        self.tabs.observe(self._show_page, "value")
        self.page = self._make(ipw.HTML, "kn-page")
        style = self._make(ipw.HTML, "kn-style", value=style_tag("controls"))
        self.root = self._make(
            ipw.VBox, "kn kn-card kn-controls", children=[*self._rows(), self.page, style]
        )

    def close(self) -> None:
        """Take the widgets off the page, and let go of everything that they hold."""
        for widget in [*reversed(self._made), self._layout]:
            widget.close()
        vars(self).clear()

    def expire(self, text: str) -> None:
        """Show only `text`, and let go of everything but the widgets."""
        self.page.value = card(note_html(prose_html(text)), styled=False)
        self.root.children = self.root.children[-2:]
        for name in vars(self).keys() - {"root", "page", "_made", "_layout"}:
            delattr(self, name)

    def _rows(self) -> list[Any]:
        return [self.tabs]

    def _settings(self) -> Settings | None:
        return None

    def _make(self, kind: Any, classes: str = "", **traits: Any) -> Any:
        """A style is a widget too, and as slow to make, so those of one kind share theirs."""
        alike = next((made for made in self._made if type(made) is kind), None)
        if alike is not None and alike.has_trait("style"):
            traits["style"] = alike.style
        widget = kind(layout=self._layout, _dom_classes=classes.split(), **traits)
        self._made += [widget.style, widget] if widget.has_trait("style") else [widget]
        return widget

    def _show_page(self, _: Any = None) -> None:
        tab = self.tabs.value
        if tab not in self._pages:
            self._pages[tab] = "" if tab == self._home else self._attempt(lambda: self._build(tab))
        self.page.value = self._pages[tab]

    def _build(self, tab: str) -> str:
        code = self._listings.code(self._settings(), tab)
        listing = code_html(code.source, code.language, code.listing, tab)
        editable = tab == "ptx" and code.language not in ("ptx", "triton")
        edit = _edit_html(self._listings.ptx_cell(self._settings())) if editable else ""
        return card(listing, edit, styled=False)

    def _attempt(self, build: Callable[[], str]) -> str:
        """An exception that left a callback would reach no one, so it becomes the page."""
        if not self.page.value:
            self.page.value = card(note_html("Working…"), styled=False)
        self.page.add_class("kn-busy")
        try:
            return build()
        except KernelError as error:
            return card(warning_html(f"{type(error).__name__}: {error}"), styled=False)
        except (Exception, KeyboardInterrupt) as error:
            return card(warning_html(repr(error)), styled=False)
        finally:
            self.page.remove_class("kn-busy")


class Controls(Tabs):
    """The tabs, under the settings of a launch. Changing a setting launches again."""

    def __init__(self, experiments: Experiments) -> None:
        self._actions = experiments
        super().__init__(experiments, [_RESULT, _PICTURES, _COMPARE])

    def _rows(self) -> list[Any]:
        settings = self._actions.settings
        self.grid = self._text("grid", settings.grid, placeholder="inferred")
        self.block = self._choice("block", settings.block, _BLOCKS[self._actions.axes])
        self.backend = self._choice("backend", settings.backend, list(backends.REGISTRY))
        self.constants = {
            name: self._text(name, value, "kn-constant", placeholder="")
            for name, value in settings.constants.items()
        }
        self.run = self._button("Run", "Run again, on a private copy", self._on_run)
        self.keep = self._button(
            "Keep this result", "Put the re-run's result in the notebook's arrays", self._on_keep
        )
        self.keep.disabled = True
        self.undo = self._button(
            "Undo the cell",
            "Put the arrays back as they were before the cell's launches",
            self._on_undo,
        )
        self.undo.disabled = not self._actions.can_undo
        self._actions.on_refusal = self._disable_undo
        fields = [self.grid, self.block, self.backend, *self.constants.values()]
        if not settings.block:  # Triton's follows from num_warps.
            fields.remove(self.block)
        for field in fields:
            field.observe(self._on_change, "value")
        bar = self._make(ipw.HBox, "kn-bar", children=[*fields, self.run, self.keep, self.undo])
        return [bar, self.tabs]

    def _disable_undo(self, reason: str) -> None:
        self.keep.disabled = self.undo.disabled = True
        self.undo.tooltip = reason

    def _text(self, name: str, value: str, classes: str = "", **traits: Any) -> Any:
        traits |= {"description": name, "value": value, "continuous_update": False}
        return self._make(ipw.Text, classes, **traits)

    def _choice(self, name: str, value: str, usual: Sequence[str]) -> Any:
        options = usual if value in usual else [value, *usual]
        return self._make(ipw.Dropdown, description=name, options=options, value=value)

    def _button(self, label: str, tooltip: str, handler: Callable[[Any], None]) -> Any:
        button = self._make(ipw.Button, description=label, tooltip=tooltip)
        button.on_click(handler)
        return button

    def _settings(self) -> Settings:
        constants = {name: field.value for name, field in self.constants.items()}
        return Settings(self.grid.value.strip(), self.block.value, self.backend.value, constants)

    def _on_change(self, _: Any) -> None:
        self._pages.clear()
        self.keep.disabled = True
        self._pages[_RESULT] = self._attempt(self._rerun)
        self._show_page()

    def _on_run(self, _: Any) -> None:
        self.tabs.value = _RESULT
        self._on_change(None)

    def _rerun(self) -> str:
        trial = self._actions.rerun(self._settings())
        self.keep.disabled = not trial.run.results
        return trial_html(trial)

    def _on_keep(self, _: Any) -> None:
        self.keep.disabled = True
        self._report(self._actions.keep)

    def _on_undo(self, _: Any) -> None:
        self._report(self._actions.undo)

    def _report(self, action: Callable[[], str]) -> None:
        self._pages[_RESULT] = self._attempt(
            lambda: card(f"<div>{prose_html(action())}</div>", styled=False)
        )
        self.tabs.value = _RESULT
        self._show_page()

    def _build(self, tab: str) -> str:
        if tab == _COMPARE:
            return comparison_html(self._actions.compare(self._settings()))
        if tab == _PICTURES:
            report = self._actions.report(self._settings())
            return card(report_html(report), pictures_html(report, full=True), styled=False)
        return super()._build(tab)


def _edit_html(cell: str) -> str:
    """A widget's callback cannot add a cell, so the button asks JupyterLab itself to do it."""
    commands = ["notebook:insert-cell-below", "notebook:replace-selection"]
    arguments = json.dumps({"commands": commands, "args": {"text": cell}})
    return (
        "<div class=kn-edit><button data-commandlinker-command=apputils:run-all-enabled "
        f'data-commandlinker-args="{escape(arguments)}">Edit this PTX in a new cell</button>'
        "<details><summary><small>Outside JupyterLab and Notebook, copy the cell</small></summary>"
        f"<pre class=kn-text>{escape(cell)}</pre></details></div>"
    )

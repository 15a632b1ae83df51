"""Makes the widgets of one control panel, and closes them together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets as ipw

# These take as long to make as the widget itself, so all widgets of a kind share them.
_SHARED = "layout", "style", "keys"
_common: dict[type, dict[str, Any]] = {}


class Parts:
    """`root` is the widget to display, until `close`."""

    root: Any

    def __init__(self) -> None:
        self._made: list[Any] = []

    def close(self) -> None:
        """Take the widgets off the page, and let go of everything that they hold."""
        for widget in reversed(self._made):
            widget.close()
        vars(self).clear()

    def _make(self, kind: Any, classes: str = "", **traits: Any) -> Any:
        common = _common.get(kind, {})
        if common and common["layout"].comm is None:  # as after `Widget.close_all`
            common = {}
        self._made.append(widget := kind(_dom_classes=classes.split(), **common, **traits))
        _common[kind] = common or {n: getattr(widget, n) for n in _SHARED if widget.has_trait(n)}
        return widget

    def _button(
        self, label: str, tooltip: str, handler: Callable[[Any], None], classes: str = ""
    ) -> Any:
        button = self._make(ipw.Button, classes, description=label, tooltip=tooltip)
        button.on_click(handler)
        return button

    def _text(self, name: str, value: str, classes: str = "", **traits: Any) -> Any:
        traits |= {"description": name, "value": value, "continuous_update": False}
        return self._make(ipw.Text, classes, **traits)

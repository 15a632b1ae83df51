"""Makes the widgets of one control panel, and closes them together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets as ipw


class Parts:
    """`root` is the widget to display, until `close`."""

    root: Any

    def __init__(self) -> None:
        self._made: list[Any] = []
        self._layout = ipw.Layout()

    def close(self) -> None:
        """Take the widgets off the page, and let go of everything that they hold."""
        for widget in [*reversed(self._made), self._layout]:
            widget.close()
        vars(self).clear()

    def _make(self, kind: Any, classes: str = "", **traits: Any) -> Any:
        """A style is a widget too, and as slow to make, so those of one kind share theirs."""
        alike = next((made for made in self._made if type(made) is kind), None)
        if alike is not None and alike.has_trait("style"):
            traits["style"] = alike.style
        widget = kind(layout=self._layout, _dom_classes=classes.split(), **traits)
        self._made += [widget.style, widget] if widget.has_trait("style") else [widget]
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

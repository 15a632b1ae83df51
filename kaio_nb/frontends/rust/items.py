"""The functions and constants of a Rust source, and the outside names that it may use."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kaio_nb.frontends.rust.syntax import Node


@dataclass(frozen=True, eq=False, repr=False)
class Item:
    """A `fn` or a `const`. It goes into the notebook under its name, for later cells to use."""

    node: Node
    siblings: Mapping[str, Item]

    def __repr__(self) -> str:
        return f"<Rust {'fn' if self.is_function else 'const'} {self.node['name'].text}>"

    @property
    def is_function(self) -> bool:
        return self.node.kind == "function_item"


class Outside:
    """Finds names that are not variables, and remembers what the notebook gave for them."""

    def __init__(self, scope: Mapping[str, object], constants: Mapping[str, object]) -> None:
        self.scope, self.given = scope, constants
        self.constants: dict[str, object] = {}
        self._seen: dict[str, object] = {}

    def find(self, name: str, siblings: Mapping[str, Item]) -> object:
        """An Item, a number, or None. A value from `constants` replaces a `const` item's."""
        if _is_number(self.given.get(name)):
            self.constants[name] = self.given[name]
            return self.given[name]
        if name in siblings:
            return siblings[name]
        found = self._seen[name] = self.scope.get(name)
        if _is_number(found):
            self.constants[name] = found
        return found if isinstance(found, Item) or _is_number(found) else None

    def is_current(self) -> bool:
        return all(self.scope.get(name) is value for name, value in self._seen.items())


def _is_number(value: object) -> bool:
    return isinstance(value, (numbers.Integral, float, np.floating, np.bool_))

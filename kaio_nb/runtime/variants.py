"""Kernels whose parameters depend on the call.

All that follows planning knows an array by its parameter. So each array in a tuple gets a parameter
of its own, such as `pair[0]`, and so does scratch memory that the kernel turns out to need.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kaio_nb.arrays.interop import as_array
from kaio_nb.frontends.protocol import (
    NO_DEFAULT,
    ArgumentType,
    ConstValue,
    Definition,
    Lowered,
    Parameter,
    Specialisation,
    TupleType,
    item_names,
)
from kaio_nb.runtime.arguments import MAX_TUPLE


class _Tree(NamedTuple):
    """A tuple that is taken apart. An item that is None stays whole."""

    items: tuple[_Tree | None, ...]
    fields: tuple[str, ...] = ()


Trees = tuple[_Tree | None, ...]


def _tree(name: str, value: object, depth: int = 0) -> _Tree | None:
    if not isinstance(value, tuple) or max(len(value), depth) > MAX_TUPLE:
        return None
    items = tuple(_tree(name, item, depth + 1) for item in value)
    arrays = (isinstance(x, (np.void, ConstValue)) or as_array(x, name) is not None for x in value)
    return _Tree(items, getattr(value, "_fields", ())) if any(items) or any(arrays) else None


def _leaves(name: str, tree: _Tree | None, value: Any = None) -> Iterator[tuple[str, object]]:
    if tree is None:
        # One record is passed as an array of no axes, which shares its memory.
        yield name, np.asarray(value) if isinstance(value, np.void) else value
        return
    for number, part in enumerate(item_names(name, len(tree.items), tree.fields)):
        yield from _leaves(part, tree.items[number], value and value[number])


def _gathered(tree: _Tree | None, types: Iterator[ArgumentType]) -> ArgumentType:
    if tree is None:
        return next(types)
    return TupleType(tuple(_gathered(item, types) for item in tree.items), fields=tree.fields)


@dataclass(frozen=True)
class Variant:
    """A definition with a tree for each of its parameters, and then more parameters."""

    definition: Definition
    trees: Trees
    scratch: tuple[Parameter, ...] = ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.definition, name)

    def parameters(self, constants: Mapping[str, object]) -> tuple[Parameter, ...]:
        spread = (
            replace(parameter, name=name, default=NO_DEFAULT, adapt=None) if tree else parameter
            for parameter, tree in zip(
                self.definition.parameters(constants), self.trees, strict=True
            )
            for name, _ in _leaves(parameter.name, tree)
        )
        return (*spread, *self.scratch)

    def gathered(self, types: Sequence[ArgumentType]) -> tuple[ArgumentType, ...]:
        """Its own parameters' types, as those of the definition."""
        remaining = iter(types)
        return tuple(_gathered(tree, remaining) for tree in self.trees)

    def lower(self, specialisation: Specialisation, constants: Mapping[str, object]) -> Lowered:
        arguments = self.gathered(specialisation.arguments)
        lowered = self.definition.lower(replace(specialisation, arguments=arguments), constants)
        return replace(lowered, scratch=()) if self.scratch else lowered


def spread(
    parameters: Sequence[Parameter], arguments: Mapping[str, object]
) -> tuple[Trees, dict[str, object]]:
    """How each parameter is taken apart, and the arguments with no array left in a tuple."""
    trees = {
        p.name: _tree(p.name, arguments.get(p.name)) if p.kind == "any" else None
        for p in parameters
    }
    leaves = (x for name in arguments for x in _leaves(name, trees.get(name), arguments[name]))
    return tuple(trees.values()), dict(leaves)

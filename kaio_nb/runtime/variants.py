"""Kernels whose parameters depend on the call.

All that follows planning knows an array by its parameter. So each array in a tuple gets a parameter
of its own, such as `pair[0]`, and so does scratch memory that the kernel turns out to need.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kaio_nb.arrays.interop import as_array
from kaio_nb.frontends.protocol import (
    NO_DEFAULT,
    ArgumentType,
    Definition,
    Lowered,
    Parameter,
    Specialisation,
    TupleType,
)
from kaio_nb.runtime.arguments import MAX_TUPLE

if TYPE_CHECKING:
    from kaio_nb.runtime.specialiser import Specialiser


class _Tree(NamedTuple):
    """A tuple that is taken apart. An item that is None stays whole."""

    items: tuple[_Tree | None, ...]
    fields: tuple[str, ...] = ()


def _tree(name: str, value: object) -> _Tree | None:
    if not isinstance(value, tuple) or len(value) > MAX_TUPLE:
        return None
    items = tuple(_tree(name, item) for item in value)
    arrays = (isinstance(item, np.void) or as_array(item, name) is not None for item in value)
    return _Tree(items, getattr(value, "_fields", ())) if any(items) or any(arrays) else None


def _leaves(name: str, tree: _Tree | None, value: Any = None) -> Iterator[tuple[str, object]]:
    if tree is None:
        yield name, value
    for number, item in enumerate(tree.items if tree else ()):
        yield from _leaves(f"{name}[{number}]", item, value and value[number])


def _gathered(tree: _Tree | None, types: Iterator[ArgumentType]) -> ArgumentType:
    if tree is None:
        return next(types)
    return TupleType(tuple(_gathered(item, types) for item in tree.items), fields=tree.fields)


@dataclass(frozen=True)
class _Variant:
    """A definition with a tree for each of its parameters, and then more parameters."""

    definition: Definition
    trees: tuple[_Tree | None, ...]
    scratch: tuple[Parameter, ...] = ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.definition, name)

    def parameters(self, constants: Mapping[str, object]) -> tuple[Parameter, ...]:
        spread = (
            replace(parameter, name=name, default=NO_DEFAULT) if tree else parameter
            for parameter, tree in zip(
                self.definition.parameters(constants), self.trees, strict=True
            )
            for name, _ in _leaves(parameter.name, tree)
        )
        return (*spread, *self.scratch)

    def lower(self, specialisation: Specialisation, constants: Mapping[str, object]) -> Lowered:
        types = iter(specialisation.arguments)
        arguments = tuple(_gathered(tree, types) for tree in self.trees)
        lowered = self.definition.lower(replace(specialisation, arguments=arguments), constants)
        return replace(lowered, scratch=()) if self.scratch else lowered


def spread(
    kernel: Specialiser, arguments: dict[str, object]
) -> tuple[Specialiser, dict[str, object]]:
    """The kernel and its arguments, with no array left in a tuple."""
    if not any(isinstance(value, tuple) for value in arguments.values()):
        return kernel, arguments
    trees = tuple(
        _tree(p.name, arguments[p.name]) if p.kind == "any" and p.name in arguments else None
        for p in kernel.parameters
    )
    if not any(trees):
        return kernel, arguments
    given = (
        (p.name, t) for p, t in zip(kernel.parameters, trees, strict=True) if p.name in arguments
    )
    leaves = (leaf for name, tree in given for leaf in _leaves(name, tree, arguments[name]))
    return kernel.variant(trees, _Variant(kernel.definition, trees)), dict(leaves)


def with_scratch(kernel: Specialiser, scratch: tuple[Parameter, ...]) -> Specialiser:
    whole = (None,) * len(kernel.parameters)
    return kernel.variant(
        tuple(p.name for p in scratch), _Variant(kernel.definition, whole, scratch)
    )

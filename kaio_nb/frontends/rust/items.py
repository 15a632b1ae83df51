"""The items of a Rust source by name, and the outside names that it may use."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kaio_nb.frontends.rust import macros
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.support.errors import CompileError

_VALUES = ("function_item", "function_signature_item", "const_item", "static_item")
_TYPES = ("struct_item", "enum_item", "trait_item", "type_item", "mod_item")
ITEMS = (*_VALUES, *_TYPES, "impl_item", "use_declaration", "macro_definition")
_MAX_EXPANDED = 200_000  # the bytes that macros may add to a module


def is_test(node: Node) -> bool:
    return any(attribute.brief in ("cfg(test)", "test") for attribute in node.attributes)


def type_key(name: str) -> str:
    """Types have names of their own, so a Rust struct never replaces a notebook's class."""
    return f"type {name}"


@dataclass(frozen=True, eq=False, repr=False)
class Item:
    """It goes into the notebook under its `key`, for later cells to use."""

    node: Node
    namespace: Namespace

    def __repr__(self) -> str:
        return f"<Rust {'fn' if self.is_function else self.kind} {self.name}>"

    @cached_property
    def kind(self) -> str:
        return self.node.kind.removesuffix("_item")

    @cached_property
    def name(self) -> str:
        if self.kind == "impl":
            parts = (self.node[n].brief for n in ("trait", "type") if n in self.node.fields)
            return " for ".join(parts)
        return self.node["name"].text

    @property
    def key(self) -> str:
        if self.kind == "impl":
            first = [item.name for item in self.members.items.values()][:1]
            return " with ".join([f"impl {self.name}", *first])  # a type may have several
        if self.kind == "macro_definition":
            return f"{self.name}!"
        return type_key(self.name) if self.node.kind in _TYPES else self.name

    @property
    def is_function(self) -> bool:
        return self.kind == "function"

    @property
    def is_const(self) -> bool:
        """Whether it is a `const fn`."""
        return "const" in getattr(self.node.child("function_modifiers"), "tokens", ())

    @cached_property
    def members(self) -> Namespace:
        """What a module, a trait, an `impl` or a function holds."""
        return Namespace.of(self.node.under("body"), self.namespace, self.kind == "mod")

    @cached_property
    def variants(self) -> list[str]:
        return [variant["name"].text for variant in self.node.under("body")]


@dataclass(eq=False)
class Namespace:
    """`imports` has the path of each name that a `use` brings in, and `globs` those before a `*`.

    `doubles` are the keys that several items have, as macros and those under a `#[cfg]` may.
    It has the items of the macros' `expansions`, and `notes` tell of calls that were skipped.
    """

    parent: Namespace | None
    is_module: bool
    items: dict[str, Item] = field(default_factory=dict)
    impls: list[Item] = field(default_factory=list)
    imports: dict[str, tuple[str, ...]] = field(default_factory=dict)
    globs: list[tuple[str, ...]] = field(default_factory=list)
    doubles: set[str] = field(default_factory=set)
    expansions: set[Node] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, nodes: Iterable[Node], parent: Namespace | None, is_module: bool = False
    ) -> Namespace:
        result = cls(parent, is_module or parent is None)
        for node, is_made in result._expanded(nodes):
            may_repeat = is_made or node.attribute("cfg")
            if node.kind not in ITEMS or (is_test(node) and node.kind != "mod_item"):
                continue
            if node.kind == "use_declaration":
                result._use(node["argument"], ())
            elif (item := Item(node, result)).kind == "impl":
                result.impls.append(item)
            elif item.key not in result.items or item.name == "_":
                result.items[item.key] = item
            elif item.kind == "macro_definition":
                result.items[item.key] = item
                result.doubles.add(item.key)
            elif may_repeat:
                result.doubles.add(item.key)
            else:
                raise node["name"].error(f"`{item.name}` is defined twice")
        return result

    def _expanded(self, nodes: Iterable[Node]) -> Iterator[tuple[Node, bool]]:
        """With the items that its macros make, and whether each is one of those."""
        pending, size = [(node, False) for node in nodes][::-1], 0
        while pending:
            node, is_made = pending.pop()
            if (call := macros.call_in(node)) is None or is_test(node):
                yield node, is_made
                continue
            known = (space.items.get(macros.key(call)) for space in self.chain())
            if (macro := next(filter(None, known), None)) is None:
                continue
            try:
                if size > _MAX_EXPANDED:
                    raise call.error(f"macros have made over {_MAX_EXPANDED:,} bytes of source")
                size += 100  # so that a macro which only calls itself ends too
                self.expansions.add(block := macros.expand(macro.node, call))
                size += block.end
                pending += [(child, True) for child in block.children[::-1]]
            except CompileError as error:  # it may be the host's
                size += macros.MAX_STEPS
                self.notes.append(f"line {call.span.line} was skipped: {error.message}")

    def _use(self, node: Node, prefix: tuple[str, ...]) -> None:
        def path(part: Node | None) -> tuple[str, ...]:
            return (*prefix, *("".join(part.text.split()).split("::") if part else ()))

        if node.kind in ("use_list", "scoped_use_list"):
            for child in node.fields.get("list", node).children:
                self._use(child, path(node.fields.get("path")))
        elif node.kind == "use_wildcard":
            self.globs.append(path(next(iter(node.children), None)))
        elif node.kind == "use_as_clause":
            self.imports[node["alias"].text] = path(node["path"])
        else:
            self.imports[path(node)[-1]] = path(node)

    def chain(self) -> Iterator[Namespace]:
        """Itself, and then those around it."""
        namespace: Namespace | None = self
        while namespace:
            yield namespace
            namespace = namespace.parent

    @cached_property
    def nested(self) -> list[Namespace]:
        """Itself, and its modules at any depth."""
        modules = (item.members for item in self.items.values() if item.kind == "mod")
        return [self, *(inner for module in modules for inner in module.nested)]

    @cached_property
    def impls_in_reach(self) -> list[Item]:
        spaces = dict.fromkeys(inner for outer in self.chain() for inner in outer.nested)
        return [impl for space in spaces for impl in space.impls]

    def module_at(self, path: Sequence[str]) -> Namespace | None:
        """None where the path leaves this source."""
        found: Namespace | None = self if path else None
        for word in path:
            spaces = list(found.chain()) if found else []
            modules = [space for space in spaces if space.is_module]
            if word in ("self", "super", "crate"):
                found = [*modules, None, None][{"self": 0, "super": 1}.get(word, len(modules) - 1)]
                continue
            routes = (space.imports[word] for space in spaces if word in space.imports)
            key = type_key(next(routes, (word,))[-1])
            items = (space.items.get(key) for outer in spaces for space in outer.nested)
            found = next((item.members for item in items if item and item.kind == "mod"), None)
        return found

    def own(self, key: str) -> Item | None:
        item = self.items.get(key)
        if item and key in self.doubles:
            hint = "delete all but one: there are no features for a `#[cfg]` to choose by"
            raise item.node["name"].error(f"`{item.name}` is defined twice", hint)
        return item

    def names(self) -> list[str]:
        return [item.name for namespace in self.chain() for item in namespace.items.values()]


class Outside:
    """What the notebook and the cell's line give, and which of it a kernel has used."""

    def __init__(self, scope: Mapping[str, object], constants: Mapping[str, object]) -> None:
        self.scope, self._given = scope, constants
        self.constants: dict[str, object] = {}
        self._seen: dict[str, object] = {}
        self._impls: list[Item] | None = None

    def given(self, name: str) -> object:
        """What the cell's line or `constants` has under a name, or None."""
        if (value := self._given.get(name)) is not None:
            self.constants[name] = value
        return value

    def given_number(self, name: str) -> object:
        return self.given(name) if is_number(self._given.get(name)) else None

    def find(self, key: str) -> object:
        """The notebook's item or number, or None."""
        found = self._seen[key] = self.scope.get(key)
        if found is None:
            return None
        if is_number(found):
            self.constants[key] = found
        elif kernel := inspect.getattr_static(found, "definition", None):  # it may be called too
            found = inspect.getattr_static(kernel, "item", None)
        return found if isinstance(found, Item) or is_number(found) else None

    def impls(self) -> list[Item]:
        """Those of earlier cells, the latest first."""
        if self._impls is None:
            keys = [key for key in list(self.scope)[::-1] if str(key).startswith("impl ")]
            self._impls = [item for item in map(self.find, keys) if isinstance(item, Item)]
        return self._impls

    def is_current(self) -> bool:
        return all(self.scope.get(name) is value for name, value in self._seen.items())


def is_number(value: object) -> bool:
    return isinstance(value, (numbers.Integral, float, np.floating, np.bool_))

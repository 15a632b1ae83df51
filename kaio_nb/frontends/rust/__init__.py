"""The Rust front end, for kernels in the dialects of kaio, CubeCL and RUDA.

It evaluates the source at compile time, and leaves only arithmetic on numbers for the IR.

| Files | Job |
|---|---|
| `syntax`, `macros`, `items` | Text to nodes, and nodes to named items |
| `types`, `values`, `context` | What the evaluator works on |
| `resolution` | Names to types, fields and `impl` blocks |
| `memory`, `places`, `storage` | Reading and writing |
| `control`, `statements`, `loops`, `patterns` | Control flow |
| `operators`, `functions`, `calls`, `expressions` | The rest of the language |
| `dialects` | The names that a kernel may use without defining them |
| `arguments`, `kernel` | From a launch's values to a lowered kernel |
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from kaio_nb.frontends.protocol import Module
from kaio_nb.frontends.rust import macros, syntax
from kaio_nb.frontends.rust.dialects import cubecl, kaio
from kaio_nb.frontends.rust.items import ITEMS, Item, Namespace, is_test
from kaio_nb.frontends.rust.kernel import RustKernel
from kaio_nb.frontends.rust.resolution import split
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.support.source import Source

_MAX_NOTES = 3
_CUBE = ("cube", "ruda")
_SKIPPED = ("inner_attribute_item", "extern_crate_declaration", "empty_statement", *ITEMS)


def parse(
    source: Source, scope: Mapping[str, object], entry: str | None, constants: Mapping[str, object]
) -> Module:
    nodes = syntax.parse(source).children
    root = Namespace.of(nodes, None)
    items, everything = list(_items(root, False)), list(_items(root, True))
    is_cube = any(item.node.attribute(*_CUBE) for item in everything)
    marks = {item: mark for item in everything if item.is_function and (mark := _mark(item.node))}
    marked = [item for item in items if item in marks] or [*{i.name: i for i in marks}.values()]
    notes = [note for node in nodes if (note := _skipped(node, is_cube or bool(marked)))]
    notes += root.notes[:_MAX_NOTES]
    if main := root.items.get("main"):
        items.remove(main)
        notes.append("`main` was skipped: the notebook is the host program")

    functions = [item for item in items if item.is_function]
    chosen = [*(marked or ([] if is_cube else _uncalled(functions, items)))]
    chosen += [item for item in (*functions, *marks) if item.name == entry][:1]
    kernels: dict[str, RustKernel] = {}
    for item in dict.fromkeys(chosen):
        if item.name in kernels:
            notes.append(
                f"line {item.node.span.line} was skipped: `{item.name}` is a kernel already"
            )
            continue
        is_kaio = not is_cube or item.node.attribute("gpu_kernel")
        dialect = kaio.DIALECT if is_kaio else cubecl.DIALECT
        kernels[item.name] = RustKernel(item, marks.get(item), dialect, scope, constants)
    # The host functions of a whole file would only crowd the notebook.
    helpers = {
        item.key: item for item in items if item not in chosen and not (is_cube and _is_hosts(item))
    }
    return Module("rust", source, kernels, helpers, notes=tuple(notes))


def _mark(function: Node) -> Node | None:
    """The attribute that makes a function a kernel."""
    cube = function.attribute(*_CUBE)
    if cube and re.search(r"\blaunch(_unchecked)?\b", cube.text):
        return cube
    return function.attribute("gpu_kernel")


def _is_hosts(item: Item) -> bool:
    return item.is_function and not (item.is_const or item.node.attribute(*_CUBE))


def _items(space: Namespace, is_thorough: bool) -> Iterator[Item]:
    """A thorough search goes into tests and functions too."""
    for item in (*space.items.values(), *space.impls):
        if is_thorough or not is_test(item.node):
            yield item
            if item.kind == "mod" or (is_thorough and item.is_function):
                yield from _items(item.members, is_thorough)


def _skipped(node: Node, is_lenient: bool) -> str:
    """A note, if it is no item. Beside marked kernels, a stray statement is the host's."""
    if node.kind in _SKIPPED or macros.call_in(node):
        return ""
    if is_lenient or node.kind.endswith("_item"):
        return f"line {node.span.line} was skipped: it is no part of a kernel"
    raise node.error("only items such as `fn`, `const` and `struct` can stand outside a function")


def _uncalled(functions: list[Item], items: list[Item]) -> list[Item]:
    """The functions that return nothing and that no other calls."""
    called = {
        split(node["function"])[1].text
        for item in items
        for node in item.node.walk()
        if item.kind != "mod" and node.kind == "call_expression"
        if split(node["function"])[1].text != item.name
    }
    texts = (item.node.text for item in items if item.kind == "macro_definition")
    called.update(re.findall(r"(?<!fn )\b(\w+)\s*[(:]", " ".join(texts)))
    return [f for f in functions if f.name not in called and "return_type" not in f.node.fields]

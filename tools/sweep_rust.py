"""Reports which Rust kernels of a checkout load, and why the rest do not: `sweep_cuda --rust`.

Each file is pasted whole, after the files of the -I folders, as if those were earlier cells. A
kernel loads when it lowers to valid IR for example arguments, which are made up from its types.
"""

from __future__ import annotations

import argparse
import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

import kaio_nb
from kaio_nb import ir
from kaio_nb.api import Kernel, load
from kaio_nb.frontends.protocol import Specialisation
from kaio_nb.frontends.rust import resolution, types
from kaio_nb.frontends.rust.arguments import is_slice
from kaio_nb.frontends.rust.context import Context
from kaio_nb.frontends.rust.items import Item, Outside
from kaio_nb.frontends.rust.kernel import bind_given, choices
from kaio_nb.frontends.rust.syntax import last_word

LOADS = "loads"
_KERNEL = re.compile(
    r"^\s*#\[(?:(?:cube|ruda)\(launch|gpu_kernel).*?\bfn\s+(\S+?)\s*[<(]", re.MULTILINE | re.DOTALL
)
_RANK = 4


def _example(cx: Context, type: types.Type, size: int) -> object:
    head, args = types.head(type), types.arguments(type)
    if is_slice(type):
        return np.zeros((4,) * _RANK, cx.inference.scalar(types.lane(args[0])).numpy)
    if head == "tuple":
        return tuple(_example(cx, arg, size) for arg in args)
    if head in ("Sequence", "array"):
        return [_example(cx, args[0], size)] * (_RANK if head == "Sequence" else args[1])
    if not isinstance(head, Item):
        return "text" if head == "str" else True if types.bare(type) is ir.BOOL else size
    variant = None if head.kind == "struct" else len(head.variants) - 1
    if variant is not None and "Some" in head.variants:
        return _example(cx, resolution.field_types(cx, type, head.variants.index("Some"))[0], size)
    fields = tuple(_example(cx, part, size) for part in resolution.field_types(cx, type, variant))
    return fields if variant is None else (head.variants[variant], *fields)


def _attempts(kernel: Kernel, scope: Mapping[str, object]) -> Iterator[dict[str, object]]:
    """Arguments to try. Each attempt sets the kernel's generic arguments too."""
    node = kernel.definition.item.node
    for number, size in ((np.float32, 4), (np.int32, 1), (np.float16, 16)):
        cx, generics = kernel.definition.context(Outside(scope, {})), {"N": 4}
        for parameter in resolution.generic_parameters(node):
            bounds = [last_word(bound) for bound in resolution.bounds_of(node, parameter)]
            by_bound = {"Size": 4, "Int": np.int32, "Float": np.float32}
            usual = 4 if parameter.kind == "const_parameter" else number
            found = [by_bound[bound] for bound in bounds if bound in by_bound]
            generics[parameter["name"].text] = (*found, *choices(cx, parameter), usual)[0]
        kernel.set_constants(generics)
        cx = kernel.definition.context(Outside(scope, generics))
        bind_given(cx)
        given = (p for p in node["parameters"].children if not p.attribute("define"))
        yield {
            p["pattern"].text: _example(cx, resolution.type_of(cx, p["type"]), size) for p in given
        }


def verdict(kernel: Kernel, scope: Mapping[str, object]) -> str:
    errors = []
    try:
        for examples in _attempts(kernel, scope):
            try:
                ir.verify(
                    kernel.specialise(Specialisation(kernel.argument_types(examples))).function
                )
                return LOADS
            except kaio_nb.KernelError as error:
                errors.append(error)
    except kaio_nb.KernelError as error:
        errors.append(error)
    except Exception as error:
        return f"crash: {error!r}"
    span = errors[0].span
    return errors[0].message + (f" ({span.source.name}:{span.line})" if span else "")


def verdicts(path: Path, scope: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    text = path.read_text(encoding="utf-8", errors="replace")
    if not (marks := list(_KERNEL.finditer(text))):
        return
    try:
        kernels, absent = (
            load(text, scope, "rust", name=path.name)[1],
            "is in a host function or a test, or its macro is not called",
        )
    except kaio_nb.KernelError as error:
        kernels, absent = {}, f"{error.message} ({path.name}:{error.line})"
    by_line = {kernel.definition.item.node.span.line: kernel for kernel in kernels.values()}
    for mark in marks:
        kernel = by_line.get(text.count("\n", 0, mark.start(1)) + 1)
        yield mark[1], verdict(kernel, scope) if kernel else absent


def _files(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.rs")) if folder.is_dir() else [folder]


def sweep(folder: Path, options: argparse.Namespace, results: dict[str, str]) -> None:
    scope: dict[str, object] = {}
    for path in (path for include in options.includes for path in _files(include)):
        # The mark makes it CubeCL's, so that the host's functions are left out.
        text = path.read_text(encoding="utf-8", errors="replace") + "\n#[cube] fn _mark() {}"
        with contextlib.suppress(kaio_nb.KernelError):
            scope |= load(text, scope, "rust", name=path.name)[0].helpers
    reasons: Counter[str] = Counter()
    for path in _files(folder):
        for name, found in verdicts(path, scope):
            results[f"{path} {name}"] = found
            reasons[re.sub(r" \(\S+:\d+\)$", "", found)] += 1
            if found != LOADS:
                print(f"{path.name} {name}: {found}", flush=True)
    loaded, total = reasons[LOADS], reasons.total()
    print(f"{folder}: {loaded} of {total} kernels load")
    for reason, count in reasons.most_common():
        if reason != LOADS and count > 1:
            print(f"{count:5}  {reason}")
    print(flush=True)

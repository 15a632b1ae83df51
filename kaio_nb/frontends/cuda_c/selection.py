"""Puts together what NVRTC gets: a cell's device code, and whatever that uses.

It may use declarations of the cell, of local headers, of earlier cells and of prelude.h. All else
is blanked out, so that every line and column stays where the user sees it.
"""

from __future__ import annotations

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from pathlib import Path

from kaio_nb.frontends.cuda_c.outside import Outside
from kaio_nb.frontends.cuda_c.scanner import Declaration, Unit, scan
from kaio_nb.frontends.text import clean
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import Source

MAX_HEADERS = 200
# Text to add to each unit, at offsets.
Insertions = Mapping[Unit, Iterable[tuple[int, str]]]

_INCLUDE = re.compile(r'#\s*include\s*([<"])([^>"\n]*)[>"]')
_DEVICE_HEADERS = re.compile(
    r"(cuda_(fp\d+|bf16|pipeline\w*|awbarrier\w*)|cooperative_groups(/.*)?|mma|math_constants"
    r"|cuComplex)\.h|(cuda|nv)/.*|cub/(block|warp|thread)/.*"
)
STAND_INS = {"cub/cub.cuh": "cub.h", "curand_kernel.h": "curand.h"}
# What these declare for device code is built in, or in prelude.h.
_BUILT_IN_HEADERS = re.compile(
    r"c?(math|stdint|limits|float|assert|stddef|stdbool)(\.h)?"
    r"|(cuda|cuda_runtime\w*|device_\w+|vector_(types|functions))\.h"
)
_HEADER_NAMESPACES = frozenset({"std", "cuda", "nvcuda", "cooperative_groups", "cub"})


@dataclass(frozen=True, eq=False, repr=False)
class Helper:
    """Stands in the notebook for something that a CUDA C cell declared."""

    name: str
    unit: Unit

    def __repr__(self) -> str:
        return f"<CUDA C declaration of {self.name}>"


def helpers_of(unit: Unit, scope: Mapping[str, object], has_kernels: bool) -> dict[str, object]:
    """Only a function replaces a Python value. A kernel's cell keeps its constants to itself."""
    helpers: dict[str, object] = {}
    for d in unit.declarations:
        is_function = d.kind == "function" and d.has_body and not d.is_host_function
        is_value = (
            d.value is not None or d.kind == "constant" or (d.kind == "variable" and d.is_device)
        )
        is_shared = not has_kernels if is_value else d.kind in ("type", "macro")
        for name in d.names:
            if is_function or (is_shared and isinstance(scope.get(name, _ANY), Helper)):
                helpers[name] = Helper(name, unit)
    return helpers


_ANY = Helper("", Unit(Source("")))


@cache
def packaged(name: str) -> str:
    return (resources.files("kaio_nb.frontends.cuda_c") / name).read_text(encoding="utf-8")


@cache
def _prelude() -> Unit:
    return scan(Source(packaged("prelude.h"), "prelude.h"))


@dataclass(eq=False)
class _File:
    """`includes` has the new text of each #include line that does not stay as it is."""

    unit: Unit
    name: str
    is_own: bool
    by_name: defaultdict[str, list[Declaration]] = field(default_factory=lambda: defaultdict(list))
    includes: dict[Declaration, str] = field(default_factory=dict)


class Selection:
    """`kept` are the declarations that device code needs."""

    def __init__(self, cell: Unit, scope: Mapping[str, object]) -> None:
        self._scope = scope
        self._files: dict[Unit, _File] = {}
        self._headers: dict[Path, _File] = {}
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        self._helpers: dict[str, Helper] = {}
        self._needs: defaultdict[_File, list[_File]] = defaultdict(list)
        self._pending: list[tuple[_File, Declaration]] = []
        self.kept: dict[Declaration, Unit] = {}
        self.skipped_headers: list[str] = []
        self.missing_headers: list[str] = []
        self._prelude = self._add(_prelude(), False, Path())
        self._cell = self._add(cell, True, Path())
        while self._pending:
            self._follow(*self._pending.pop())

    @property
    def own_units(self) -> list[Unit]:
        """The cell and its local headers."""
        return [file.unit for file in self._files.values() if file.is_own]

    @property
    def sources(self) -> dict[str, Source]:
        return {f.name: f.unit.source for f in self._files.values() if f is not self._prelude}

    def is_current(self) -> bool:
        return all(self._scope.get(name) is h for name, h in self._helpers.items()) and all(
            _stamp(path) == stamp for path, stamp in self._stamps.items()
        )

    def includes(self) -> list[str]:
        """The lines that bring in the cell, after all that it needs."""
        order: dict[_File, None] = {self._prelude: None}
        entered = {self._prelude}

        def visit(file: _File) -> None:
            if file not in entered:
                entered.add(file)
                for needed in self._needs[file]:
                    visit(needed)
                order[file] = None

        visit(self._cell)
        headers = set(self._headers.values())
        return [f'#include "{file.name}"' for file in order if file not in headers]

    def texts(self, outside: Outside, inserted: Insertions | None = None) -> dict[str, str]:
        files = self._files.values()
        return {f.name: self._text(f, outside, (inserted or {}).get(f.unit, ())) for f in files}

    def device_code(self) -> list[tuple[Unit, Declaration]]:
        """The user's declarations that are compiled."""
        return [(unit, d) for d, unit in self.kept.items() if unit is not self._prelude.unit]

    def _add(self, unit: Unit, is_own: bool, folder: Path, path: Path | None = None) -> _File:
        file = self._files[unit] = _File(unit, f"kaio_{len(self._files)}.cu", is_own)
        if path is not None:
            self._headers[path] = file
        for d in unit.declarations:
            if d.kind == "include":
                self._include(file, d, folder)
            elif not d.is_host_function and (d.kind != "variable" or d.is_device):
                for name in d.names:
                    file.by_name[name].append(d)
        for d in unit.declarations:
            if self._is_root(file, d):
                self._keep(file, d)
        self._pending.append((file, Declaration("other", (), words=frozenset(unit.tested))))
        return file

    def _is_root(self, file: _File, d: Declaration) -> bool:
        if [token.text for token in d.tokens[:2]] == ["using", "namespace"]:
            known = _HEADER_NAMESPACES.union(*(unit.namespaces for unit in self._files))
            return len(d.tokens) > 2 and d.tokens[2].text in known
        if d.kind == "macro":
            return False
        if d.kind == "function" and not d.names:  # an operator, which no name leads to
            return not d.is_host_function
        return file.is_own and (d.is_device or d.tokens[0].text == "static_assert")

    def _include(self, file: _File, d: Declaration, folder: Path) -> None:
        found = _INCLUDE.match(d.tokens[0].text)
        if found is None or _DEVICE_HEADERS.fullmatch(found[2]):
            return
        file.includes[d] = ""
        if found[2] in STAND_INS:
            file.includes[d] = f'#include "kaio_{STAND_INS[found[2]]}"'
        elif path := self._find(found[2], folder if found[1] == '"' else None):
            header = self._headers.get(path) or self._read(file, d, path)
            file.includes[d] = f'#include "{header.name}"'
            self._needs[file].append(header)
        elif file.is_own and not _BUILT_IN_HEADERS.fullmatch(found[2]):
            (self.missing_headers if found[1] == '"' else self.skipped_headers).append(found[2])

    def _find(self, name: str, folder: Path | None) -> Path | None:
        listed = os.environ.get("KAIO_INCLUDE_PATH", "").split(os.pathsep)
        is_built_in = _BUILT_IN_HEADERS.fullmatch(name)  # a toolkit's folder may be listed
        for place in filter(None, [folder, *([] if is_built_in else listed)]):
            path = Path(place, name).expanduser().resolve()
            self._stamps[path] = _stamp(path)
            if self._stamps[path] is not None:
                return path
        return None

    def _read(self, file: _File, d: Declaration, path: Path) -> _File:
        span = file.unit.span(d.tokens[0].start)
        if len(self._headers) >= MAX_HEADERS:
            raise CompileError(f"more than {MAX_HEADERS} local headers are included", span)
        try:
            text = path.read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            raise CompileError(f"{path.name} cannot be read: {error.strerror}", span) from None
        return self._add(scan(clean(text, path.name)), file.is_own, path.parent, path)

    def _keep(self, file: _File, d: Declaration) -> None:
        if d not in self.kept:
            self.kept[d] = file.unit
            self._pending.append((file, d))

    def _follow(self, file: _File, d: Declaration) -> None:
        hidden = {t.start for member in _host_members(d) for t in member.tokens}
        words = {t.text for t in d.tokens if t.start not in hidden} & d.words if hidden else d.words
        for word in sorted(words):
            self._use(file, word)

    def _use(self, file: _File, name: str) -> None:
        for owner in self._owners(file, name):
            if owner is not file and owner not in self._needs[file] and not owner.is_own:
                self._needs[file].append(owner)
            for d in owner.by_name[name]:
                self._keep(owner, d)

    def _owners(self, file: _File, name: str) -> list[_File]:
        """The files that declare a name. As in Python, a helper gets the latest of its helpers."""
        near = [f for f in (file, *self._headers.values()) if name in f.by_name]
        if file is self._prelude:
            return near[:1]
        own = [f for f in self._files.values() if f.is_own and name in f.by_name]
        if file.is_own and own:
            return own
        helper = self._scope.get(name)
        is_local = bool(near) and (file.is_own or near[0].by_name[name][0].kind != "function")
        if isinstance(helper, Helper) and helper.name == name and not is_local:
            self._helpers[name] = helper
            return [self._files.get(helper.unit) or self._add(helper.unit, False, Path())]
        return near or ([self._prelude] if name in self._prelude.by_name else [])

    def _text(self, file: _File, outside: Outside, inserted: Iterable[tuple[int, str]]) -> str:
        text, edits = file.unit.source.text, [(at, at, new) for at, new in inserted]
        for d in file.unit.declarations:
            if d.kind == "include":
                if d in file.includes:
                    edits.append((d.tokens[0].start, d.tokens[0].end, file.includes[d]))
            elif d in self.kept or (d.kind == "macro" and file.is_own):
                edits += [(t.start, t.end, "") for m in _host_members(d) for t in m.tokens]
                if d.value and d in self.kept and (value := outside.text(d.names[0], False)):
                    edits.append((*d.value, f" {value}"))
            else:
                edits += [(token.start, token.end, "") for token in d.tokens]
        pieces, at = [], 0
        for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
            pieces += [text[at:start], new or " " * (end - start - text.count("\n", start, end))]
            pieces.append("\n" * text.count("\n", start, end))
            at = end
        return "".join([*pieces, text[at:], "\n"])


def _host_members(d: Declaration) -> Iterator[Declaration]:
    return (member for member in d.members if member.is_host_function and member.has_body)


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return (status.st_mtime_ns, status.st_size) if stat.S_ISREG(status.st_mode) else None

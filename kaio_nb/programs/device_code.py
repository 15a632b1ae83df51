"""The kernels and variables in one file's PTX. Each is parsed when the program first uses it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.cuda_c.as_written import Unoptimised
from kaio_nb.frontends.ptx.context import Context
from kaio_nb.frontends.ptx.dwarf import SourceVariable, split_debug_info
from kaio_nb.frontends.ptx.names import plain_name
from kaio_nb.frontends.ptx.parser import parse_program
from kaio_nb.frontends.ptx.syntax import PATH_HASH, Instruction, Program, Variable
from kaio_nb.frontends.ptx.translation import Translation
from kaio_nb.programs.build import Unit
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import NOWHERE, Source, Span

MULTIPROCESSORS = 4  # so that all of a cooperative launch's blocks run at once, on any backend
# Only these start at a line's first column. A `}` there may be in inline assembly.
_START = re.compile(
    r"^(?=\.(?:visible|weak|extern|entry|func|global|const|shared)\b)", re.MULTILINE
)
_NAME = re.compile(r"(?:\.\w+(?:\([^)]*\))?\s+|\d+ |\([^)]*\) *)*([\w$]+)")
_FILE = re.compile(r"^\t\.file\b.*", re.MULTILINE)
_WORD, _COMMENT = re.compile(r"[A-Za-z_$][\w$]*"), re.compile("//.*")


class _Text:
    """PTX, cut into its functions and variables."""

    def __init__(self, text: str) -> None:
        self._files = _FILE.findall(text)
        items = _START.split(_FILE.sub("", text).partition("\t.section")[0])[1:]
        self._items = [(found[1], item) for item in items if (found := _NAME.match(item))]
        self.bodies = dict(self._items)  # a definition comes after its declaration

    def needed(self, symbol: str) -> set[str]:
        """All that the symbol needs. A call through a pointer may reach any function."""
        needed, pending = {symbol}, [symbol]
        while pending:
            text = self.bodies[pending.pop()]
            words = (
                self.bodies.keys()
                if ".callprototype" in text
                else _WORD.findall(_COMMENT.sub("", text))
            )
            pending += (new := (self.bodies.keys() & words) - needed)
            needed |= new
        return needed

    def program(self, symbol: str) -> Program:
        needed = self.needed(symbol)
        items = [text for name, text in self._items if name in needed]
        return parse_program(Source("\n".join([*items, *self._files]), "nvcc's PTX"))


class DeviceModule:
    def __init__(self, unit: Unit, sources: Mapping[str, Source]) -> None:
        self._unit, self._sources = unit, sources
        self._text = _Text(unit.ptx)

    def variable(self, symbol: str) -> Variable:
        return self._text.program(symbol).variables[symbol]

    def context(self, symbol: str) -> Context:
        program = self._text.program(symbol)
        context = Context(program, files=self._files(program))
        body = (i for i in program.routines[symbol].body or () if isinstance(i, Instruction))
        first = next((span for i in body if (span := context.span(i.place)).line), NOWHERE)
        return Context(program, None, self._files(program), first, None, MULTIPROCESSORS)

    def parameters(self, symbol: str) -> list[SourceVariable]:
        """As the source declares them, or none if that is not known."""
        own = self._unoptimised_symbol(symbol)
        return [v for v in self._unoptimised[1] if v.function == own] if own else []

    def named_as_written(self, symbol: str) -> set[str]:
        own = self._unoptimised_symbol(symbol)
        return self._unoptimised[0].needed(own) if own else set()

    def as_written(self, symbol: str, for_debugger: bool) -> tuple[Unoptimised, str]:
        """The kernel's `-G` code, and its symbol there."""
        if (own := self._unoptimised_symbol(symbol)) is None:
            raise CompileError("its file could not be compiled without optimisation")
        text, variables = self._unoptimised
        program = text.program(own)
        files, marks = self._files(program), self._unit.marks
        return Unoptimised(program, variables, files, marks, for_debugger), own

    def _files(self, program: Program) -> dict[str, Source]:
        found = {path: self._sources.get(os.path.abspath(path)) for path in program.files.values()}
        return {path: source for path, source in found.items() if source}

    @cached_property
    def _unoptimised(self) -> tuple[_Text, list[SourceVariable]]:
        text, variables = split_debug_info(self._unit.as_written or "")
        return _Text(text), variables

    def _unoptimised_symbol(self, symbol: str) -> str | None:
        if self._unit.as_written is None:
            return None
        wanted, symbols = PATH_HASH.sub("", symbol), self._unoptimised[0].bodies
        return next((s for s in symbols if PATH_HASH.sub("", s) == wanted), None)


class Piece(NamedTuple):
    """A number or a pointer, at `offset` in parameter `position` and at `start` in all of them."""

    name: str
    position: int
    offset: int
    start: int
    type: ir.Scalar
    declared: ir.SourceType | None

    @property
    def mask(self) -> int:
        """Its bits, of all the parameters as one number."""
        return (1 << self.type.bits) - 1 << 8 * self.start

    def value(self, data: bytes) -> Any:
        return np.frombuffer(data, self.type.numpy, 1, self.start)[0]


class DeviceKernel:
    """One that `is_library`'s has no line of the program's own, as those of Thrust may not."""

    def __init__(self, module: DeviceModule, symbol: str) -> None:
        self.module, self.symbol, self.name = module, symbol, plain_name(symbol)
        self.context = module.context(symbol)
        self.entry = self.context.program.routines[symbol]
        self.outline = Translation(self.context, self.entry)
        self.span: Span = self.outline.span
        self.is_library = not self.span.line
        self.sizes = [variable.size or 0 for variable in self.outline.params]

    @cached_property
    def shared_bytes(self) -> int:
        return sum(v.size or 0 for v in self.outline.variables if v.space == "shared")

    @cached_property
    def pieces(self) -> list[Piece]:
        declared = [] if self.is_library else self.module.parameters(self.symbol)
        pieces, start = list[Piece](), 0
        for position, variable in enumerate(self.outline.params):
            known = declared[position] if len(declared) == len(self.sizes) else None
            name = (known and known.name) or f"arg{position}"
            leaves = dict(_leaves(known.type)) if known else {}
            for offset, type in self._split(variable, leaves):
                path = known.type.path(offset) if known else f"_{offset}" * variable.is_array
                is_taken = any(piece.name == name + path for piece in pieces)
                full = f"{name}{path}{f'_{position}_{offset}' * is_taken}"
                pieces.append(
                    Piece(full, position, offset, start + offset, type, leaves.get(offset))
                )
            start += variable.size or 0
        return pieces

    def _split(
        self, variable: Variable, leaves: Mapping[int, ir.SourceType]
    ) -> Iterator[tuple[int, ir.Scalar]]:
        """Into its members, or else into the widest words that no load divides."""
        loads, size, offset = self.outline.parameter_loads(variable), variable.size or 0, 0
        while offset < size:
            widths = (n for n in (8, 4, 2, 1) if not offset % n and offset + n <= size)
            width = next(
                n for n in widths if not any(offset < at < offset + n for at in leaves or loads)
            )
            loaded = loads.get(offset)
            is_float = loaded is not None and loaded.is_float and loaded.size == width
            yield offset, loaded if loaded and is_float else ir.integer(width, True)
            offset += width


def _leaves(type: ir.SourceType, offset: int = 0) -> Iterator[tuple[int, ir.SourceType]]:
    parts: Sequence[tuple[int, str, ir.SourceType]] = type.members
    if type.element:
        parts = [(at * type.element.size, "", type.element) for at in range(type.count)]
    for at, _, part in parts:
        yield from _leaves(part, offset + at)
    if not parts:
        yield offset, type

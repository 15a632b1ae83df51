"""What is remembered between cells: their panels, and the names that they defined."""

from __future__ import annotations

import re
from argparse import ArgumentParser
from collections.abc import Hashable, Iterable
from typing import Any, NoReturn

from kaio_nb.api import Kernel
from kaio_nb.cell.debugging import Replay
from kaio_nb.cell.line import NAME, PREAMBLE, normal, with_gutter
from kaio_nb.cell.parse import Options
from kaio_nb.cell.retention import Session
from kaio_nb.cell.run import Cell
from kaio_nb.cell.shell import Panel, Shell
from kaio_nb.support.errors import CompileError, KernelError

_DEFINED = re.compile(rf"(?:\bdef|\bfn|\bvoid|\.entry)\s+({NAME})")
_MAX_DEBUGGERS = 32


class KernelThatFailedToCompile:
    """Stands where a kernel was. Any error that names a value's type shows this name."""

    def __init__(self, name: str, reason: str) -> None:
        self._name, self._reason = name, reason

    def __repr__(self) -> str:
        return f"<kernel {self._name}, whose cell failed to compile>"

    def __getattr__(self, name: str) -> NoReturn:
        """Tools probe for all sorts of attributes, so only a kernel's own give its error."""
        if name == "definition" or (hasattr(Kernel, name) and not name.startswith("_")):
            self()
        raise AttributeError(f"{self!r} has no {name}")

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise CompileError(
            f"{self._name} cannot run, because its cell failed to compile: {self._reason}",
            hint="fix that cell and run it again",
        )

    __getitem__ = __call__


class Notebook:
    """`defaults` has an attribute for each option that `parser` reads."""

    def __init__(self, shell: Shell, parser: ArgumentParser, defaults: Any) -> None:
        self._shell, self._parser, self._defaults = shell, parser, defaults
        self._session = Session()
        # By the front end's id for the cell. Where it gives none, by the names that it defines.
        self._cells: dict[Hashable, Cell] = {}
        self._debuggers: list[Panel] = []

    def run_cell(self, line: str, body: str, raw: str, cell_id: str | None) -> Any:
        """`raw` is the whole text of the notebook's cell that is running."""
        __tracebackhide__ = True
        preamble, text = PREAMBLE.match(raw), with_gutter(body, raw)
        names = set(map(normal, _DEFINED.findall(body)))
        key = (preamble and cell_id) or frozenset(names)
        replaced = self._retire(key, names)
        try:
            options = Options.parse(line, self._parser, self._defaults)
            cell = Cell(self._shell, options, text, self._session)
        except KernelError as error:
            self._withdraw(names | replaced, error)
            raise
        self._cells[key] = cell
        return cell.run()

    def show_debugger(self, replay: Replay) -> None:
        """It belongs to no kernel cell, so it stays until there are many newer ones."""
        self._debuggers.append(panel := self._shell.show_controls(replay))
        self._session.retained[panel] = replay
        if len(self._debuggers) > _MAX_DEBUGGERS:
            self._session.retained.pop(oldest := self._debuggers.pop(0), None)
            oldest.expire("Run the cell again to use the debugger.")

    def trim(self) -> None:
        """After any cell, since it may have deleted arrays that some controls still have."""
        self._session.trim(self._defaults.snapshot_bytes, self._shell.variables)

    def close(self, cell_ids: Iterable[Hashable] | None = None) -> None:
        """Close the panels of those cells, or of all."""
        for key in list(self._cells) if cell_ids is None else cell_ids:
            if key in self._cells:
                self._cells.pop(key).close()
        while cell_ids is None and self._debuggers:
            self._debuggers.pop().close()

    def _retire(self, key: Hashable, names: set[str]) -> set[str]:
        """Free the cell's earlier run. Gives the names that it defined."""
        replaced: set[str] = set()
        for other in list(self._cells):
            if other == key or (isinstance(other, frozenset) and other & names):
                cell = self._cells.pop(other)
                replaced |= cell.names_still_bound() if other == key else set()
                cell.close()
        return replaced

    def _withdraw(self, names: set[str], error: KernelError) -> None:
        """The old version of a broken cell must not run in its place."""
        scope = self._shell.variables
        for name in names & scope.keys():
            if isinstance(scope[name], (Kernel, KernelThatFailedToCompile)):
                scope[name] = KernelThatFailedToCompile(name, error.message)
            elif scope[name] is self._session.helpers.pop(name, self):
                del scope[name]

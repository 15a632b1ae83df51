"""What a cell needs of the notebook that runs it. `magics` gives it that in IPython."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from types import CodeType
from typing import TYPE_CHECKING, Any, Protocol

from kaio_nb.cell.record import Record
from kaio_nb.cell.view import Code, ProgramView, Run

if TYPE_CHECKING:
    from kaio_nb.checker import Finding, Report
    from kaio_nb.exercises.verdict import Verdict
    from kaio_nb.runtime.call import Call


class Panel(Protocol):
    def close(self) -> None: ...

    def expire(self, text: str) -> None:
        """Show only `text`, in place of the controls."""


class Shell(Protocol):
    """`hidden` are the shell's own among the `variables`. `is_rich` says that it shows HTML."""

    variables: dict[str, Any]
    globals: dict[str, Any]
    hidden: Mapping[str, Any]
    define: Callable[[Mapping[str, object]], None]

    @property
    def is_rich(self) -> bool: ...

    def to_python(self, line: str) -> str:
        """The Python for a `%magic` or `!command` line."""

    def compile(self, code: str, cell: str) -> list[tuple[ast.stmt, CodeType]]:
        """Each statement, the last as an expression if it is one. Tracebacks quote `cell`."""

    def draw_ahead(self, code: Code | None, report: Report | None) -> tuple[str, str] | None:
        """The parts of a panel that need no result, for `Run.drawn`."""

    def show_run(self, run: Run, record: Record) -> Callable[[Run], None]:
        """Gives a function that shows another run in its place, with the same record."""

    def draw_run(self, run: Run) -> str:
        """A panel to go within a program's."""

    def show_program(self, view: ProgramView, record: Record) -> None: ...

    def status_line(self) -> AbstractContextManager[Callable[[str], object]]:
        """Gives a function that shows a line in place of the last, from any thread."""

    def show_controls(self, model: Any) -> Panel:
        """For `Experiments`, a `Replay`, or what is only `Compiled`."""

    def offer_debugger(self, call: Call, findings: Sequence[Finding]) -> Callable[[], None]:
        """Copies the arrays as they are now. Gives a function that shows the debugger's buttons."""

    def show_report(self, call: Call, report: Report, name: str = "") -> None:
        """It is headed by `name`, or else by the kernel's."""

    def show_note(self, text: str) -> None:
        """nbval does not compare it."""

    def show_verdict(self, verdict: Verdict) -> None: ...

    def show_measurement(self, result: Any) -> None: ...

"""IPython as a cell sees it: its variables, its compiler, and whichever front end there is.

A panel is two outputs: the static one, which a saved notebook keeps, and then the controls. In a
single output, the HTML would be lost when the notebook is reopened or converted.
"""

from __future__ import annotations

import ast
import contextlib
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import CodeType
from typing import TYPE_CHECKING, Any

from kaio_nb.widgets import VIEWS
from kaio_nb.widgets.findings import exported, finding_html, moment_html, report_html
from kaio_nb.widgets.markup import ASLEEP, aside_html, card, note_html, prose_html, saved_html
from kaio_nb.widgets.panel import draw_ahead, export_text, panel_html, summary_text, terminal_panel
from kaio_nb.widgets.prints import ends_of, is_long, prints_html

from kaio_nb import backends
from kaio_nb.cell.debugging import Replay, breakpoints, stopped_at
from kaio_nb.cell.experiments import Experiments
from kaio_nb.cell.plan import Compiled
from kaio_nb.cell.record import MIME, NOT_COMPARED, PRINTED, VERSION, Record, findings_record
from kaio_nb.cell.render import check_record
from kaio_nb.cell.shell import Panel
from kaio_nb.cell.view import Code, ProgramView, Run
from kaio_nb.runtime.call import Call
from kaio_nb.support.errors import KernelError

from . import REGISTRY_KEY, underlines

if TYPE_CHECKING:
    from kaio_nb.widgets.measurements import Measurement

    from kaio_nb.checker import Finding, Report
    from kaio_nb.debugger import Debugger
    from kaio_nb.exercises.verdict import Verdict

WIDGET_MIME = "application/vnd.jupyter.widget-view+json"
_PLAYED_AGAIN = "The debugger played the launch again to see this, on the arrays as they are now."


class IPythonShell:
    """A `cell.shell.Shell`, whose methods are described there."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.variables, self.globals = shell.user_ns, shell.user_global_ns
        self.hidden, self.define = shell.user_ns_hidden, shell.push

    @property
    def is_rich(self) -> bool:
        return "text/html" in self._shell.display_formatter.active_types

    @property
    def _views(self) -> Sequence[str]:
        return getattr(self._shell.magics_manager.registry.get(REGISTRY_KEY), "views", VIEWS)

    def to_python(self, line: str) -> str:
        return str(self._shell.transform_cell(line)).strip()

    def compile(self, code: str, cell: str) -> list[tuple[ast.stmt, CodeType]]:
        shell = self._shell
        name = shell.compile.cache(cell, shell.execution_count)
        body = shell.transform_ast(ast.parse(code, name)).body
        return [
            (statement, shell.compile(ast.Expression(statement.value), name, "eval"))
            if statement is body[-1] and isinstance(statement, ast.Expr)
            else (statement, shell.compile(ast.Module([statement], []), name, "exec"))
            for statement in body
        ]

    def draw_ahead(self, code: Code | None, report: Report | None) -> tuple[str, str] | None:
        return draw_ahead(code, report, self._views) if self.is_rich else None

    def show_run(self, run: Run, record: Record) -> Callable[[Run], None]:
        transient = {"display_id": uuid.uuid4().hex}

        def show(run: Run, update: bool = True) -> None:
            html = saved_html(panel_html(run, views=self._views), export_text(run))
            data = {"text/html": html, MIME: record}
            marks = self._underlines(run.report.findings if run.report else ())
            self._publish(summary_text(run), data, marks, transient=transient, update=update)

        if self.is_rich:
            show(run, update=False)
        else:
            print(terminal_panel(run, coloured=self._shell.colors.lower() != "nocolor"))
        return show

    def draw_run(self, run: Run) -> str:
        return panel_html(run, styled=False, views=self._views)

    def show_program(self, view: ProgramView, record: Record) -> None:
        from kaio_nb.widgets.program import program_html

        text = view.result.report()
        if self.is_rich:
            marks = self._underlines(view.result.findings)
            html = saved_html(program_html(view), exported(text, view.result.findings))
            self._publish(text, {"text/html": html, MIME: record}, marks)
        else:
            print(text)

    @contextlib.contextmanager
    def status_line(
        self, to_html: Callable[[str], str] = prose_html
    ) -> Iterator[Callable[[str], None]]:
        """It is an output that is updated in place, and left empty at the end."""
        transient, is_shown = {"display_id": uuid.uuid4().hex}, False

        def show(text: str) -> None:
            nonlocal is_shown
            if self.is_rich and (text or is_shown):
                data = {"text/html": to_html(text)}
                self._publish("", data, NOT_COMPARED, transient=transient, update=is_shown)
                is_shown = True

        try:
            yield show
        finally:
            show("")

    def show_report(self, call: Call, report: Report, name: str = "") -> None:
        name = name or call.kernel.name
        text = f"{name}: {report}"
        if not self.is_rich:
            print(text)
            return
        html = saved_html(card(report_html(report, name)), exported(text, report.stops))
        data = {"text/html": html, MIME: check_record(call, report) | {"report": True}}
        self._publish(text, data, self._underlines(report.findings))
        if report.stops:
            self.offer_debugger(call, report.stops)()

    def offer_debugger(self, call: Call, findings: Sequence[Finding]) -> Callable[[], None]:
        if (magics := self._debugging_magics()) is None:
            return lambda: None
        replay = Replay.of(call, findings, magics.snapshot_bytes)
        return partial(magics.notebook.show_debugger, replay)

    def show_debugger(self, debugger: Debugger) -> None:
        self._publish(repr(debugger), {})
        if magics := self._debugging_magics():
            magics.notebook.show_debugger(Replay(lambda: debugger, is_open=True))

    def _debugging_magics(self) -> Any:
        magics = self._shell.magics_manager.registry.get(REGISTRY_KEY)
        is_wanted = magics and magics.widgets and self.is_rich and "debugger" in magics.views
        return magics if is_wanted else None

    def explain(self, error: BaseException, call: Call) -> None:
        """Below the error that ended a cell."""
        if (finding := stopped_at(error, call)) is None:
            return
        is_fault = isinstance(error, KernelError)
        if self.is_rich:
            html = moment_html(finding) if is_fault else finding_html(finding)
            text = "" if is_fault else str(finding)
            html = saved_html(card(html, note_html(_PLAYED_AGAIN)), exported(text, [finding]))
            self._publish(text, {"text/html": html}, NOT_COMPARED)
            self.offer_debugger(call, [finding, *breakpoints(call)])()
        elif not is_fault:
            print(finding)

    def underline(self, error: KernelError) -> None:
        """An error's own output has no metadata, so an empty one follows it."""
        marks = underlines.of_error(error, self._shell.history_manager.input_hist_raw)
        if marks and self.is_rich:
            self._publish("", {"text/html": ""}, marks | NOT_COMPARED)

    def show_note(self, text: str) -> None:
        self._publish(text, {"text/html": aside_html(text)}, NOT_COMPARED)

    def show_prints(self, text: str) -> None:
        """Many lines are folded. nbval's plugin compares that output as a stream."""
        is_on_screen = self.is_rich and hasattr(sys.stdout, "pub_thread")  # and not captured
        if is_on_screen and is_long(text):
            html = saved_html(card(prints_html(text)), ends_of(text))
            self._publish(text, {"text/html": html}, PRINTED)
        else:
            sys.stdout.write(text)

    def show_verdict(self, verdict: Verdict, explained: bool = True) -> None:
        from kaio_nb.widgets.verdict import verdict_html

        if self.is_rich:
            record = {"version": VERSION, "kernel": verdict.kernel, "verdict": verdict.state}
            record["reason"] = str(verdict)
            findings = verdict.last.report.findings if verdict.last.report else ()
            plain = exported(str(verdict), findings)
            html = saved_html(verdict_html(verdict, explained, self._views), plain)
            marks = self._underlines(findings)
            self._publish(str(verdict), {"text/html": html, MIME: record}, marks)
        elif explained:
            print(verdict)

    def show_measurement(self, result: Any) -> None:
        if self.is_rich:
            self._publish(repr(result), *bundle(result))
        else:
            print(result)

    def show_controls(self, model: Experiments | Replay | Compiled) -> Panel:
        from kaio_nb.widgets.controls import Controls
        from kaio_nb.widgets.debugger.tabs import DebuggerTabs
        from kaio_nb.widgets.tabs import Tabs

        kinds = {Experiments: Controls, Replay: DebuggerTabs}
        panel: Tabs = kinds.get(type(model), Tabs)(model)
        view = {"version_major": 2, "version_minor": 0, "model_id": panel.root.model_id}
        self._publish(ASLEEP, {WIDGET_MIME: view}, NOT_COMPARED)
        return panel

    def show_backends(self) -> None:
        from kaio_nb.widgets.tables import info_html, info_text

        rows = []
        for info in map(backends.describe, backends.REGISTRY):
            limits = backends.get(info.name).limits if info.available else None
            rows.append((info.name, info.device or info.reason, limits))
        text = info_text(rows)
        self._publish(text, {"text/html": saved_html(info_html(rows), text)}, NOT_COMPARED)

    def _underlines(self, findings: Sequence[Finding]) -> Record:
        return underlines.of_findings(findings, self._shell.history_manager.input_hist_raw)

    def _publish(
        self, text: str, data: Record, metadata: Record | None = None, **options: Any
    ) -> None:
        sys.stdout.flush()
        data = {"text/plain": text, **data}
        self._shell.display_pub.publish(data, dict(metadata or {}), **options)


def bundle(result: Measurement) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its MIME data and metadata, such that nbval compares nothing that varies."""
    from kaio_nb.widgets.measurements import measurement_html

    from kaio_nb.measure.comparison import COUNTS, Comparison

    text = repr(result)
    html = saved_html(measurement_html(result), text)
    data: dict[str, Any] = {"text/plain": text, "text/html": html}
    if not isinstance(result, Comparison):
        return data, dict(NOT_COMPARED)
    rows = [
        {
            # Whether a race changes the result depends on the device.
            "agrees": None if any(other.findings for other in (row, result[0])) else row.agrees,
            **findings_record(row.findings, with_lines=False),
            **{count: getattr(row, count) for count in COUNTS},
            "exact": row.exact,
        }
        for row in result
    ]
    names = ", ".join(row.name for row in result)
    return {**data, MIME: {"version": VERSION, "kernel": names, "rows": rows}}, {}

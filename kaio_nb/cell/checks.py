"""Runs the checker before a notebook's launches: a kernel's first, and each that differs from it.

Which launches are checked depends on their sizes and their order, and never on time or the backend.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.backends.devices import synchronize
from kaio_nb.cell.copies import Copier, NoRoom
from kaio_nb.cell.recording import journal
from kaio_nb.runtime import shape
from kaio_nb.runtime.call import ASKED_CHECK_FACTOR, Call, replan, show_prints
from kaio_nb.runtime.dispatch import Dispatcher
from kaio_nb.runtime.signatures import cost_of, history_of, signature_of
from kaio_nb.runtime.snapshot import changing_arrays
from kaio_nb.support import background, context
from kaio_nb.support.errors import KernelError, KernelFault

if TYPE_CHECKING:
    from kaio_nb.cell.parse import Options
    from kaio_nb.cell.shell import Shell
    from kaio_nb.checker import Report

_STRAYS = ("out-of-bounds", "misaligned")
_FAULTS = (*_STRAYS, "division-by-zero", "assertion")
# What one cell may spend on one kernel's later launches, in the checker's steps.
_BUDGET = 3_000_000
_INSIST = "`%config KernelMagics.check = True`"
_TOO_LARGE = f"Not checked: the device arrays are too large to copy. {_INSIST} checks anyway."


class Settings(NamedTuple):
    """The options of these names, for a launch outside a `%%kernel` cell."""

    check: bool | None
    quiet: bool
    snapshot_bytes: int


@dataclass
class _Account:
    """One kernel in one cell. It `is_unsettled` if a later cell must check some launch of it."""

    steps: int = 0
    checked: set[Hashable] = field(default_factory=set)
    findings: set[Hashable] = field(default_factory=set)
    is_unsettled: bool = False
    has_skipped: bool = False
    has_notice: bool = False


class Checks:
    """Those of one run of one cell. A launch with a finding is checked again in the next."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._accounts: dict[Dispatcher, _Account] = defaultdict(_Account)

    def admit(self, call: Call, settings: Options | Settings) -> Call:
        """The launch to make, once it has had any check that is due. Raises a known fault."""
        kernel = call.kernel
        assert isinstance(kernel, Dispatcher)
        account = self._accounts[kernel]
        if settings.check is False or (settings.quiet and not settings.check):
            kernel.watched, account.is_unsettled = None, True
            return call
        kernel.watched = None if account.has_skipped else history_of(call).steering
        if not (kernel.is_new or self._is_due(call, kernel, bool(settings.check))):
            return call
        with compiling_meanwhile(call):
            call, report, notes = checked_call(call, settings)
        is_news = bool(report and not account.findings.issuperset(_places(report)))
        if report and kernel.is_new and (is_news or not (settings.quiet or account.findings)):
            self._shell.show_report(call, report)
        account.steps += 0 if kernel.is_new else cost_of(call, report)
        account.findings.update(_places(report) if report else ())
        raise_known_fault(call, report)
        self.note(call, report)
        if notes:
            self._notice(call, account, notes[0])
        elif report and not kernel.is_new:
            if is_news:
                self._shell.show_report(call, report, _name(call))
            elif not (report.conclusive or report.findings):
                self._notice(call, account, report.verdict)
        return call

    def note(self, call: Call, report: Report | None) -> None:
        """The launch has had its check."""
        assert isinstance(call.kernel, Dispatcher)
        compiled, signature = call.binding.compiled, signature_of(call)
        account = self._accounts[call.kernel]
        account.checked |= {(compiled, signature), (compiled, signature.pattern)}
        if report and report.stops:
            account.findings.update(_places(report))
            account.is_unsettled = True
        else:
            history_of(call).passed[signature] = None

    def close(self) -> None:
        while self._accounts:
            kernel, account = self._accounts.popitem()
            if account.is_unsettled:
                kernel.forget_launches()

    def _is_due(self, call: Call, kernel: Dispatcher, is_asked: bool) -> bool:
        compiled, signature = call.binding.compiled, signature_of(call)
        account = self._accounts[kernel]
        if signature in history_of(call).passed or (compiled, signature) in account.checked:
            return False
        is_timed = isinstance(running := context.journal(), journal.Journal) and running.is_timed
        has_room = account.steps < _BUDGET or (compiled, signature.pattern) not in account.checked
        if is_asked or (has_room and not is_timed):
            return True
        if not account.has_skipped:
            why = "this cell is timed" if is_timed else "this cell has used up its checks"
            self._shell.show_note(
                f"{_name(call)} was not checked for races or bad indices, and later launches may "
                f"not be: {why}. {_INSIST} checks them all."
            )
        kernel.watched, account.is_unsettled, account.has_skipped = None, True, True
        return False

    def _notice(self, call: Call, account: _Account, text: str) -> None:
        if not account.has_notice:
            account.has_notice = True
            self._shell.show_note(f"{_name(call)}: {text}")


def _name(call: Call) -> str:
    return f"{call.kernel.name}[{shape.show(call.grid)}, {shape.show(call.block)}]"


def _places(report: Report) -> list[Hashable]:
    return [(finding.kind, finding.line) for finding in report.stops]


def checked_call(call: Call, options: Options | Settings) -> tuple[Call, Report | None, list[str]]:
    """The report, or a note on why there is none. Call it within `compiling_meanwhile`.

    A launch that is known to stray gets its bounds checks back. So does one with any problem, if it
    would run NVRTC's code, which cannot be interrupted.
    """
    from kaio_nb.checker import DEFAULT_BUDGET

    if options.check is False or 0 in call.grid:
        return call, None, []
    on_device = [array for array in call.arrays.values() if isinstance(array, DeviceArray)]
    if options.check:
        report = call.check(ASKED_CHECK_FACTOR * DEFAULT_BUDGET)
    elif sum(array.nbytes for array in on_device) > options.snapshot_bytes:
        return call, None, [_TOO_LARGE]
    else:
        try:
            report = call.check(DEFAULT_BUDGET)
        except KernelError as error:
            return call, None, [f"Not checked: {error.message}."]
        except MemoryError:
            return call, None, ["Not checked: there is too little memory."]
    journal.remember(call, report)
    if report.findings or call.binding.compiled.has_breakpoint:
        from kaio_nb.runtime.debugging import explained

        report = explained(call, report)
    is_risky = call.binding.compiled.lowered.native and (report.findings or report.never_ends)
    if is_risky or any(finding.kind in _STRAYS for finding in report.findings):
        call = replace(call, checked=True)
    return call, report, []


def raise_known_fault(call: Call, report: Report | None) -> None:
    """If the check found a fault, launch on copies, for the prints and the error of a real launch.

    It returns if that launch has no fault after all, as may happen where there is also a race.
    """
    faults = [f for f in report.findings if f.kind in _FAULTS] if report and call.checked else []
    if not faults:
        return
    prints: list[str] = []
    try:
        replan(call, Copier().copy(changing_arrays(call))).run(out=prints.append)
    except KernelFault as fault:
        show_prints("".join(prints))
        raise fault.with_traceback(None) from None  # IPython would keep the copies in its frames.
    except (NoRoom, MemoryError):
        first = faults[0]
        raise KernelFault(first.message, first.span, first.hint, kind=first.kind) from None


def compiling_meanwhile(call: Call) -> AbstractContextManager[None]:
    """The block runs while the kernel compiles. The launch meets any error again, and raises it."""
    # An earlier launch's fault is raised here, where it cannot be taken for the checker's. Loading
    # would wait for that launch too, but on a thread that cannot be interrupted.
    synchronize()
    if 0 in call.grid or not call.backend.optimises:
        return nullcontext()
    return background.compiling(call.load)

"""Turns failed checks and signed overflow into findings, and an index that wraps into a note."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Hashable

import numpy as np

from kaio_nb import ir
from kaio_nb.analysis.dependence import CONTROL
from kaio_nb.backends.messages import fault_error
from kaio_nb.checker.detector import Detector, Site, Subject, is_visible
from kaio_nb.checker.report import Event, Finding
from kaio_nb.checker.taint import Taint
from kaio_nb.passes.lowering.status import Record
from kaio_nb.sim.observer import Watcher
from kaio_nb.sim.state import ThreadGroup
from kaio_nb.sim.values import Value, number
from kaio_nb.support.source import Span

_NEVER_VALID = (
    "no thread has a valid index here, so correct the index or the loop that gives it: indices "
    "start at 0, and the last is one less than the length"
)


class Faults(Detector):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._lowest: dict[Span, Record] = {}

    def fault(self, record: Record) -> None:
        known = self._lowest.get(record.site.span, record)
        self._lowest[record.site.span] = min(known, record, key=Record.rank)

    def findings(self, made: Container[Span]) -> list[Finding]:
        """One for each line and hint: `a[i]` and `a[i + 1]` may need different guards.

        `made` has the accesses to global and shared memory that some thread made.
        """
        found: dict[Hashable, Finding] = {}
        for record in sorted(self._lowest.values(), key=Record.rank):
            error, span = fault_error(record, self.subject.launch), record.site.span
            hint = _NEVER_VALID if span not in made and self._always_fails(record) else error.hint
            events = (Event(span, record.block, record.thread, faults=True),)
            finding = Finding(
                error.kind, f"{error.message}; {error.detail}", span, hint, None, events
            )
            found.setdefault((span.source, span.line, error.kind, hint), finding)
        return list(found.values())

    def _always_fails(self, record: Record) -> bool:
        """Whether an access that no thread made would fail in any other block too."""
        site = record.site
        if not (isinstance(site, Site) and is_visible(site, "global", "shared")):
            return False
        if site.access.buffer.space == "shared" and site.access.buffer.shape is None:
            return False  # the launch sets its length
        indices = (axis.index for axis in site.access.axes)
        sources = self.subject.flow.sources(indices, stop=CONTROL)
        return not any(
            isinstance(s, ir.Op) and s.name.startswith("block_idx") and s.dest in sources
            for s in ir.walk(self.subject.function.body)
        )


def _sum_wraps(a: Value, b: Value, result: Value) -> Value:
    wraps: Value = (result < a) != (b < 0)
    return wraps


def _difference_wraps(a: Value, b: Value, result: Value) -> Value:
    wraps: Value = (result > a) != (b < 0)
    return wraps


def _product_wraps(a: Value, b: Value, result: Value) -> Value:
    # A wrapped product is off by a multiple of 2**bits, far more than f64's rounding.
    wraps: Value = np.abs(np.multiply(a, b, dtype=np.float64) - result) > 2.0**31
    return wraps


def _sign_wraps(a: Value, result: Value) -> Value:
    wraps: Value = (a & result) < 0
    return wraps


# For each operation: which threads wrapped, the exact result, and how it is written.
_WRAPPING: dict[str, tuple[Callable[..., Value], Callable[..., int], str]] = {
    "add": (_sum_wraps, operator.add, "{} + {}"),
    "sub": (_difference_wraps, operator.sub, "{} - {}"),
    "mul": (_product_wraps, operator.mul, "{} * {}"),
    "neg": (_sign_wraps, operator.neg, "-({})"),
    "abs": (_sign_wraps, abs, "abs({})"),
}


class Overflows(Detector):
    """An undefined operand is no true number, and has a finding of its own where it matters."""

    def __init__(self, subject: Subject, taint: Taint) -> None:
        super().__init__(subject)
        self._taint = taint

    def watch(self, statement: ir.Statement) -> Watcher | None:
        if isinstance(statement, ir.Op) and statement.name in _WRAPPING:
            return self._watcher(statement.name, statement)
        return None

    def watch_access(self, statement: Site) -> Watcher | None:
        if not (isinstance(statement, ir.Atomic) and statement.name == "atomic_add"):
            return None
        test = self._watcher("add", statement)
        return test and (lambda group, address, old, new: test(group, old, new - old, new))

    def _watcher(self, name: str, statement: ir.Op | ir.Atomic) -> Watcher | None:
        type, span = statement.dest.type, statement.span
        if not type.is_signed or span.via or self.subject.function.wraps:
            return None
        wraps, exact, form = _WRAPPING[name]
        key = span.source, span.line

        def test(group: ThreadGroup, *values: Value) -> None:
            if len(values[-1]) == 1:
                *operands, result = (value.item() for value in values)
                if exact(*operands) == result:
                    return
            elif not np.count_nonzero(wraps(*values)):
                return
            if key in self.by_line:
                return
            wrapped = wraps(*values) & self._taint.is_defined(statement.args, group.lanes)
            if wrapped.any():
                at = int(wrapped.argmax())
                *operands, result = (number(value, at) for value in values)
                message = (
                    f"{form.format(*operands)} does not fit {type}, so "
                    f"{self.subject.thread(group.batch, group.lanes[at])} gets {result}"
                )
                wider = "use i64" if type.size < 8 else "use a float, or reduce the value first"
                if isinstance(statement, ir.Atomic) and type.size < 8:
                    wider = f"give {statement.access.buffer.name} 64-bit elements"
                hint = f"{wider}; where wrapping is meant, as in a hash, use u{type.bits}"
                event = self.subject.event(group.batch, group.lanes[at], span, result=result)
                self.by_line[key] = Finding("overflow", message, span, hint, None, (event,))

        return test


class WrappedIndices(Detector):
    """numba counts a negative index from the end, which also hides the usual stencil bug."""

    def watch(self, statement: ir.Statement) -> Watcher | None:
        if not isinstance(statement, ir.Op) or statement.name != "wrap_index":
            return None
        if isinstance(statement.args[0], ir.Const):
            return None
        span = statement.span

        def test(group: ThreadGroup, index: Value, length: Value, result: Value) -> None:
            if (span.source, span.line) not in self.by_line and (wrapped := index != result).any():
                at = int(wrapped.argmax())
                message = (
                    f"{self.subject.thread(group.batch, group.lanes[at])} computes the index "
                    f"{number(index, at)}, which counts from the end and becomes "
                    f"{number(result, at)}"
                )
                hint = "if that is not meant, use the index only where it is 0 or more"
                self.by_line[span.source, span.line] = Finding("wrapped-index", message, span, hint)

        return test if not span.via else None

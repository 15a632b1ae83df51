"""Lays a kernel out as straight segments, in source order, and gives its values registers.

Running the lowest-numbered segment that has threads waiting makes them reconverge exactly where
the IR says: at the end of an `If`, a `Block` or a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace

from kaio_nb import ir
from kaio_nb.sim.state import ThreadGroup
from kaio_nb.sim.waiting import Wait

Variable = ir.Temp | ir.Slot


@dataclass(eq=False)
class Segment:
    """Statements, and then a way on. With no `next`, threads end here.

    `control` is the statement that decides the way: an `If` or a `For` that sends threads whose
    `condition` fails to `otherwise`, a block barrier, or a loop that `repeats`.
    """

    statements: list[ir.Statement] = field(default_factory=list)
    next: Segment | None = None
    otherwise: Segment | None = None
    control: ir.Statement | None = None
    condition: ir.Operand | None = None
    repeats: bool = False
    wait: Wait | None = None
    enters: Wait | None = None
    leaves: Wait | None = None
    reconverges: bool = False  # lanes should not enter while others of their warp are asleep

    number: int = 0
    live: tuple[int, ...] = ()  # the registers that matter on entry
    steps: list[Callable[[ThreadGroup], None]] = field(default_factory=list)
    condition_register: int = 0

    @property
    def is_end(self) -> bool:
        return self.next is None and not self.statements


def lay_out(
    body: ir.Body, waits: Mapping[ir.Label, Wait], cuts: Container[ir.Statement] = ()
) -> list[Segment]:
    """Each of `cuts` starts a segment."""
    layout = _Layout(waits, cuts)
    layout.body(body)
    for segment in reversed(layout.segments):
        segment.next, segment.otherwise = _skip_empty(segment.next), _skip_empty(segment.otherwise)
    return layout.segments


def _skip_empty(segment: Segment | None) -> Segment | None:
    while segment and segment.next and not (segment.statements or segment.control):
        if segment.enters or segment.leaves:
            break
        segment = segment.next
    return segment


def is_warp_operation(s: ir.Statement) -> bool:
    return isinstance(s, ir.Collective) or (isinstance(s, ir.Barrier) and s.scope == "warp")


class _Layout:
    def __init__(self, waits: Mapping[ir.Label, Wait], cuts: Container[ir.Statement]) -> None:
        self.waits, self.cuts = waits, cuts
        self.open = Segment()
        self.segments = [self.open]
        self.ends: dict[ir.Label, Segment] = {}
        self.latches: dict[ir.Label, Segment] = {}

    def start(self, segment: Segment, then: Segment | None) -> None:
        """Close the open segment, whose threads go on to `then`, and open another."""
        self.open.next = then
        segment.number = len(self.segments)
        self.segments.append(segment)
        self.open = segment

    def enter(self, segment: Segment) -> None:
        self.start(segment, segment)

    def branch(self, s: ir.Statement, condition: ir.Operand, otherwise: Segment) -> None:
        self.open.control, self.open.condition, self.open.otherwise = s, condition, otherwise
        self.enter(Segment())

    def body(self, body: ir.Body) -> None:
        for s in body:
            match s:
                case ir.If():
                    otherwise, end = Segment(), Segment()
                    self.branch(s, s.condition, otherwise)
                    self.body(s.then)
                    self.start(otherwise, end)
                    self.body(s.otherwise)
                    self.enter(end)
                case ir.Block():
                    self.ends[s.label] = Segment()
                    self.body(s.body)
                    self.enter(self.ends[s.label])
                case ir.Loop() | ir.For():
                    self.loop(s)
                case ir.Break():
                    self.start(Segment(), self.ends[s.label])
                case ir.Continue():
                    self.start(Segment(), self.latches[s.label])
                case ir.Return():
                    self.start(Segment(), None)
                case ir.Barrier(scope="block"):
                    self.open.control = s
                    self.enter(Segment())
                case _:
                    if self.waits and is_warp_operation(s):
                        self.enter(Segment(reconverges=True))
                    elif s in self.cuts:
                        self.enter(Segment())
                    self.open.statements.append(s)

    def loop(self, s: ir.Loop | ir.For) -> None:
        wait = self.waits.get(s.label)
        head, self.open.enters = Segment(), wait
        end = self.ends[s.label] = Segment(leaves=wait)
        latch = self.latches[s.label] = Segment(control=s, repeats=True, wait=wait)
        latch.reconverges = bool(self.waits) and any(map(is_warp_operation, ir.walk(s.body)))
        if isinstance(s, ir.For):
            span, counter = replace(s.span, via=s.span.via or "range"), ir.Slot(s.index.type)
            self.open.statements.append(ir.Write(counter, s.start, span))
            self.enter(head)
            test, advance = ir.Builder(span), ir.Builder(span)
            test.emit(ir.Read(s.index, counter, span))
            self.branch(s, _is_short_of_stop(test, s), end)
            head.statements += test.body()
            advance.write(counter, _next_index(advance, s))
            latch.statements += advance.body()
        else:
            self.enter(head)
        self.body(s.body)
        self.enter(latch)
        self.start(end, head)


def _next_index(b: ir.Builder, s: ir.For) -> ir.Temp:
    is_unit = isinstance(s.step, ir.Const) and abs(s.step.value) == 1
    return b.op(
        "add" if is_unit or s.index.type is not ir.I64 else "saturating_add", s.index, s.step
    )


def _is_short_of_stop(b: ir.Builder, s: ir.For) -> ir.Temp:
    if s.direction:
        return b.op("lt" if s.direction > 0 else "gt", s.index, s.stop)
    below, above = b.op("lt", s.index, s.stop), b.op("gt", s.index, s.stop)
    return b.op("select", b.op("gt", s.step, 0), below, above)


def sources(s: ir.Statement) -> tuple[ir.Operand | ir.Slot, ...]:
    return (s.slot,) if isinstance(s, ir.Read) else ir.operands(s)


def target(s: ir.Statement) -> Variable | None:
    return s.slot if isinstance(s, ir.Write) else ir.defined(s)


class Registers:
    """Constants, parameters and values that outlive a segment each have a register of their own.

    The other values share theirs, so a long kernel keeps few arrays alive.
    """

    def __init__(self, segments: list[Segment], parameters: list[ir.Temp]) -> None:
        self.of: dict[ir.Operand | ir.Slot, int] = {p: n for n, p in enumerate(parameters)}
        self.used: set[ir.Operand | ir.Slot] = set()
        needs, sets = zip(*map(self._scan, segments), strict=True)
        self.initial = list(self.of)
        self.varying = {self.of[v] for v in self.initial[len(parameters) :] if _varies(v)}
        self._find_live(segments, needs, sets)
        self.count = len(self.of)
        for segment in segments:
            self._share(segment)

    def _scan(self, segment: Segment) -> tuple[set[int], set[Variable]]:
        """The registers that a segment reads before it writes them, and the variables it writes."""
        needs: set[int] = set()
        sets: set[Variable] = set()
        for reads, written in _effects(segment):
            self.used.update(reads)
            needs.update(self.of.setdefault(v, len(self.of)) for v in reads if v not in sets)
            if written is not None:
                sets.add(written)
                if isinstance(written, ir.Slot):
                    self.of.setdefault(written, len(self.of))
        return needs, sets

    def _find_live(
        self, segments: list[Segment], needs: tuple[set[int], ...], sets: tuple[set[Variable], ...]
    ) -> None:
        live = [need & self.varying for need in needs]
        killed = [{self.of[v] for v in written if v in self.of} for written in sets]
        changed = True
        while changed:
            changed = False
            for segment in reversed(segments):
                own = live[segment.number]
                before = len(own)
                for successor in (segment.next, segment.otherwise):
                    if successor:
                        own |= live[successor.number] - killed[segment.number]
                changed |= len(own) != before
        for segment in segments:
            segment.live = tuple(live[segment.number])

    def _share(self, segment: Segment) -> None:
        first = top = len(self.initial)
        free: list[int] = []
        for reads, written in reversed(list(_effects(segment))):
            # A result never shares with an operand: an observer sees both after the step.
            for variable in (*reads, written):
                if variable is not None and variable not in self.of:
                    if not free:
                        free.append(top)
                        top += 1
                    self.of[variable] = free.pop()
            if written is not None and self.of[written] >= first:
                free.append(self.of[written])
        self.count = max(self.count, top)


def _varies(value: ir.Operand | ir.Slot) -> bool:
    return not isinstance(value, ir.Const)


def _effects(
    segment: Segment,
) -> Iterator[tuple[tuple[ir.Operand | ir.Slot, ...], Variable | None]]:
    for s in segment.statements:
        yield sources(s), target(s)
    if segment.condition is not None:
        yield (segment.condition,), None

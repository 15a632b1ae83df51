"""What a check gives back. Saved notebooks compare the text of these, so it must not drift."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from textwrap import indent

from kaio_nb.checker.trace import Trace
from kaio_nb.support.source import Span


@dataclass(frozen=True)
class Event:
    """One thread at one place, told apart from its other visits by whatever more is known.

    With an `array`, it `verb`s the byte at `address` there, and at a breakpoint it "stops". `phase`
    counts its block's barriers so far, and `result` is what the operation gives it.
    """

    span: Span
    block: int
    thread: int
    array: str = ""
    verb: str = ""
    address: int = 0
    phase: int | None = None
    result: int | float | None = None
    faults: bool = False


@dataclass(frozen=True)
class Scene:
    """A finding, played in the debugger: what threads did, and the `outcome` of that.

    `table` has a row of headings, and then the variables of a few threads.
    """

    title: str
    actions: tuple[str, ...]
    table: tuple[tuple[str, ...], ...] = ()
    outcome: str = ""


@dataclass(frozen=True, repr=False)
class Finding:
    """One bug. `other` is the second place involved, such as the earlier access of a race.

    The debugger finds it again by its `events`. A race has one of its `scenes` for each order.
    """

    kind: str
    message: str
    span: Span
    hint: str = ""
    other: Span | None = None
    events: tuple[Event, ...] = field(default=(), compare=False)
    scenes: tuple[Scene, ...] = field(default=(), compare=False)

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def other_line(self) -> int | None:
        return self.other.line if self.other else None

    def __str__(self) -> str:
        places = [self.span]
        if self.other and (self.other.source, self.other.line) != (self.span.source, self.line):
            places = sorted([self.span, self.other], key=lambda span: span.line)
        width = max(len(str(span.line)) for span in places)
        excerpts = (indent(s.excerpt(), " " * (width - len(str(s.line)))) for s in places if s.line)
        lines = [f"{self.kind}: {self.message}", *excerpts]
        return "\n".join([*lines, f"  hint: {self.hint}"] if self.hint else lines)

    def __repr__(self) -> str:
        return f"Finding(kind={self.kind!r}, line={self.line}, message={self.message!r})"


@dataclass(frozen=True)
class Counts:
    """What the checked threads did at one line, or with `line` 0 in the whole kernel.

    An atomic counts as a read and a write. A request is one access by one warp, and a bank conflict
    is one extra pass over shared memory. A branch is one test by one warp.
    """

    line: int = 0
    text: str = ""
    global_reads: int = 0
    global_writes: int = 0
    shared_reads: int = 0
    shared_writes: int = 0
    most_global_reads: int = 0  # these four are the most by any one thread
    most_global_writes: int = 0
    most_shared_reads: int = 0
    most_shared_writes: int = 0
    global_requests: int = 0
    sectors: int = 0
    shared_requests: int = 0
    bank_conflicts: int = 0
    branches: int = 0
    divergent_branches: int = 0

    @property
    def sectors_per_request(self) -> float:
        return self.sectors / self.global_requests if self.global_requests else 0.0


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """`summary` says how much was checked, `complete` that all of the launch was simulated, and
    `conclusive` that any other blocks were checked for races and faults.

    `unstable` names the written arrays whose contents can differ between runs or devices: they
    depend on a race, on unset memory, or on the order in which atomics were served. `notes` are of
    what is legal but often not meant.
    """

    findings: list[Finding]
    summary: str
    complete: bool
    blocks_checked: int
    unstable: frozenset[str]
    counts: tuple[Counts, ...]
    totals: Counts
    _trace: Callable[[], Trace] = field(repr=False)
    notes: list[Finding] = field(default_factory=list)
    never_ends: bool = False
    conclusive: bool = False
    steps: int = 0  # of the simulator's budget

    @cached_property
    def trace(self) -> Trace:
        """The data behind the pictures. Its shape may change between releases."""
        return self._trace()

    @property
    def stops(self) -> list[Finding]:
        """What a user must see at each launch: the findings, and the note of a breakpoint."""
        return [*self.findings, *(note for note in self.notes if note.kind == "breakpoint")]

    @property
    def verdict(self) -> str:
        """It leads with what went wrong, or else with what was left unchecked."""
        count = len(self.findings)
        if count or self.conclusive:
            return f"{count or 'No'} problem{'' if count == 1 else 's'} found. {self.summary}"
        return self.summary if self.never_ends else f"{self.summary} No problems found so far."

    def __repr__(self) -> str:
        return "\n\n".join(
            [self.verdict, *map(str, self.findings), *(f"note: {n}" for n in self.notes)]
        )

"""A run's steps by number. Only the latest are kept: a run repeats itself exactly, so an earlier
one is reached by playing from the start."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import islice

from kaio_nb import ir
from kaio_nb.backends.messages import thread_name
from kaio_nb.backends.protocol import Launch
from kaio_nb.debugger.memory import Memory
from kaio_nb.debugger.playback import Order, Playback
from kaio_nb.debugger.recorder import Recorded, Recorder, with_stops
from kaio_nb.support.source import Span

MAX_STEPS = 1_000_000
_KEPT_BYTES = 64 << 20


class Timeline:
    """`ending` says how the run ended, once it has, and `finished` that every thread has ended.

    `met` has the numbers of the steps at which the two accesses of the `order` were made.
    """

    def __init__(
        self,
        function: ir.Function,
        launch: Launch,
        blocks: Sequence[int],
        order: Order | None = None,
        sought: Collection[Span] = (),
    ) -> None:
        self._given = with_stops(function), launch, blocks
        self._order, self._sought, self._launch = order, sought, launch
        self.met: tuple[int, int] | None = None
        self._restart()

    def _restart(self) -> None:
        self.recorder = Recorder(self._sought)
        self.playback = Playback(*self._given, self.recorder, self._order)
        self.ending, self.finished = "", False
        self._first = self._nbytes = 0  # of the steps that are kept
        self._applied = 0  # the steps whose writes are in memory

    @property
    def count(self) -> int:
        """Of the steps that are known so far."""
        return self._first + max(len(self.recorder.steps) - (not self.ending), 0)

    def get(self, number: int) -> Recorded | None:
        """None if the run ends sooner."""
        if number < self._first:
            self._restart()
        while number >= self.count and not self.ending:
            self._play()
        return self.recorder.steps[number - self._first] if number < self.count else None

    def memory(self, number: int) -> Memory:
        """As that step left it, or for -1 as it started, until this is next asked for anything."""
        self.get(max(number, 0))
        self._apply(number + 1)
        return self.playback.contents

    def _apply(self, count: int) -> None:
        memory, (low, high) = self.playback.contents, sorted((self._applied, count))
        steps = islice(self.recorder.steps, low - self._first, high - self._first)
        writes = [t for step in steps for t in step.touches if not isinstance(t.site, ir.Load)]
        for touch in writes if count > self._applied else reversed(writes):
            (memory.redo if count > self._applied else memory.undo)(touch)
        self._applied = count

    def _play(self) -> None:
        steps, known = self.recorder.steps, self.count
        self._apply(self._first + len(steps))
        while self._nbytes > _KEPT_BYTES and len(steps) > 2:
            self._nbytes -= steps.popleft().nbytes
            self._first += 1
        try:
            outcome = self.playback.play()
        except BaseException:  # An interrupt leaves the simulator between two statements.
            self._restart()
            raise
        self._applied = self._first + len(steps)
        self.finished = bool(outcome) and not self.playback.halted.any()
        self.ending = self._ending(outcome)
        self._nbytes += sum(steps[n - self._first].nbytes for n in range(known, self.count))
        if self.met is None and (met := self.playback.met):
            first, second = (self._first + (steps.index(s) if s in steps else 0) for s in met)
            self.met = first, second

    def _ending(self, outcome: bool | None) -> str:
        playback = self.playback
        if outcome is None:
            return f"The debugger stops after {MAX_STEPS:,} steps." * (self.count >= MAX_STEPS)
        if outcome:
            return "Every thread has ended." if self.finished else "A fault has stopped the block."
        assert playback.stalled
        wait, lane = playback.stalled
        position, thread = divmod(lane, playback.stride)
        name = thread_name(thread, int(playback.blocks[position]), self._launch)
        why = "it waits for a write that no thread here makes" if wait.polls else "nothing changes"
        return f"The loop at line {wait.loop.span.line} never ends for {name}: {why}."

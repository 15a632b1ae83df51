"""`Debugger`: the steps of a block, and ways to find the next one of a kind."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kaio_nb import ir
from kaio_nb.backends.messages import number_of, place
from kaio_nb.backends.protocol import Launch
from kaio_nb.checker.report import Event, Finding
from kaio_nb.debugger.memory import find_element, views
from kaio_nb.debugger.playback import Order, is_site_of, reaches
from kaio_nb.debugger.recorder import Recorded, State
from kaio_nb.debugger.steps import Step
from kaio_nb.debugger.timeline import MAX_STEPS, Timeline
from kaio_nb.support import context
from kaio_nb.support.errors import LaunchError

_SEARCHED_STEPS = 200_000  # for a finding
_FEW_THREADS = 1 << 13


class Debugger:
    """The steps of one `block`, which runs as if it were the launch's first. No array changes.

    Other `blocks` may run beside it. One that shows a finding has its `events`, and the `marks` at
    which they happened, if they did within `patience` steps.
    """

    def __init__(
        self,
        function: ir.Function,
        launch: Launch,
        blocks: Sequence[int] = (0,),
        events: Sequence[Event] = (),
        order: Order | None = None,
        patience: int = _SEARCHED_STEPS,
    ) -> None:
        self.function, self.launch, self.blocks, self.events = function, launch, blocks, events
        self.block = events[0].block if events else blocks[0]
        self.views = views(function, launch)
        sought = {event.span for event in events if event.result is not None}
        self.timeline = Timeline(function, launch, blocks, order, sought)
        self.marks = self._ordered(patience) if order else self._found(patience)

    def __repr__(self) -> str:
        return f"<debugger of {self.function.name}, block {place(self.block, self.launch.grid)}>"

    def _ipython_display_(self) -> None:
        if notebook := context.notebook():
            notebook.show_debugger(self)

    def __getitem__(self, number: int) -> Step:
        """A negative number counts from the end."""
        if number < 0:
            self.timeline.get(MAX_STEPS * 2)
        return self.step(number + self.timeline.count * (number < 0), self.block)

    def __iter__(self) -> Iterator[Step]:
        numbers = itertools.takewhile(self.timeline.get, itertools.count())
        return (step for number in numbers if len((step := self[number]).threads))

    @property
    def ending(self) -> str:
        """How the run ends, in words."""
        self.timeline.get(MAX_STEPS * 2)
        return self.timeline.ending

    def step(self, number: int, block: int) -> Step:
        return Step(self.timeline, self.launch, self.views, number, block)

    def in_block(self, block_idx: Any) -> Debugger:
        """Of another block: its number, or its (x, y) or (x, y, z)."""
        grid = self.launch.grid
        given = tuple(block_idx) if isinstance(block_idx, (tuple, list)) else (block_idx,)
        limits = grid if len(given) > 1 else (math.prod(grid),)
        pairs = zip(given, limits, strict=False)
        if not 0 < len(given) <= 3 or not all(
            isinstance(at, (int, np.integer)) and 0 <= at < limit for at, limit in pairs
        ):
            last = place(math.prod(grid) - 1, grid)
            raise LaunchError(f"there is no block {block_idx}: the last is {last}")
        return Debugger(self.function, self.launch, [number_of(given, grid)])

    def show(self, finding: Finding) -> list[Debugger]:
        """One that is at the finding, or for a race one for each order of its two accesses."""
        if not finding.events:
            raise LaunchError(f"this {finding.kind} is about the whole launch, and not one moment")
        return shown(self.function, self.launch, finding)

    def next_line(self, line: int, after: Step | None = None) -> Step | None:
        """The first step at that line, or None. Like the next two, it may start `after` a step."""
        return self._next(lambda step: step.line == line, after)

    def next_barrier(self, after: Step | None = None) -> Step | None:
        return self._next(lambda step: step.is_barrier, after)

    def next_breakpoint(self, after: Step | None = None) -> Step | None:
        return self._next(lambda step: step.is_breakpoint, after)

    def next_write(self, element: str, after: Step | None = None) -> Step | None:
        """Of an element such as "tile[3, 4]"."""
        view, index = find_element(element, self.views)
        return self._next(lambda step: bool(len(step.writers(view, index))), after)

    def _next(self, test: Callable[[Step], bool], after: Step | None) -> Step | None:
        number = after.number + 1 if after else 0
        while self.timeline.get(number):
            if len((step := self[number]).threads) and test(step):
                return step
            number += 1
        return None

    def _ordered(self, patience: int) -> list[Step]:
        timeline = self.timeline
        while not (timeline.met or timeline.ending or timeline.count >= patience):
            timeline.get(timeline.count)
        pairs = zip(timeline.met or (), self.events, strict=False)
        return [self.step(number, event.block) for number, event in pairs]

    def _found(self, patience: int) -> list[Step]:
        marks: list[Step] = []
        for event in self.events:
            steps = itertools.takewhile(bool, map(self.timeline.get, range(patience)))
            numbers = (n for n, step in enumerate(steps) if step and self._happens(event, step))
            if (number := next(numbers, None)) is None:
                return []
            marks.append(self.step(number, event.block))
        return marks

    def _happens(self, event: Event, step: Recorded) -> bool:
        batch = self.timeline.playback
        lane, span = batch.lane(event), event.span
        if (span.line, span.source) != (step.span.line, step.span.source) or not step.active[lane]:
            return False
        if event.faults:
            return bool(step.faults and step.states[lane] == State.FAULTED)
        if event.verb == "stops":
            return step.is_breakpoint
        if event.phase is not None and step.phases[lane // batch.stride] != event.phase:
            return False
        if event.array:
            own = (touch for touch in step.touches if is_site_of(event, touch.site))
            return any(reaches(event, lane, t.site, t.lanes, t.addresses) for t in own)
        results = [*step.results, *((touch.lanes, touch.after) for touch in step.touches)]
        return event.result is None or any(event.result in v[at == lane] for at, v in results)


def shown(
    function: ir.Function, launch: Launch, finding: Finding, patience: int = _SEARCHED_STEPS
) -> list[Debugger]:
    """What happens only beside other blocks is found too, if the launch is small."""
    events = finding.events

    def play(blocks: Sequence[int]) -> list[Debugger]:
        if finding.kind != "race" or len(events) < 2:  # One with an async copy is a fault.
            return [Debugger(function, launch, blocks, events, None, patience)]
        orders = (events[0], events[1]), (events[1], events[0])
        return [Debugger(function, launch, blocks, order, order, patience) for order in orders]

    played, count = play(sorted({event.block for event in events})), math.prod(launch.grid)
    is_small = len(played[0].blocks) < count <= _FEW_THREADS // math.prod(launch.block)
    if is_small and not any(one.marks for one in played):
        return play(range(count))
    return played

"""The debugger's buttons. Stepping follows one warp, or the two that take part in a finding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape
from typing import Any

import ipywidgets as ipw
import numpy as np

from kaio_nb import ir
from kaio_nb.backends.messages import place
from kaio_nb.checker import Finding
from kaio_nb.debugger import Debugger, Step, scenes
from kaio_nb.debugger.memory import find_element
from kaio_nb.support.errors import KernelError, LaunchError

from ..markup import card, note_html, prose_html, style_tag, warning_html
from ..parts import Parts
from .view import Focus, step_html

_STEPS_AT_ONCE = 20_000
_ELSEWHERE = (
    "It did not happen in the first steps of this block. Here the block runs before all others, "
    "so what they would have written is missing."
)
_IN_STEP = (
    "This line is part of a race. Here all threads run each line together, which can hide it; a "
    "GPU need not. Show me plays it in both orders."
)

Run = Callable[[Callable[[], None]], None]


class DebuggerPage(Parts):
    """`run` does a job where it can be stopped. With a `finding`, the page opens at that.

    The widgets `above` it are the caller's.
    """

    def __init__(
        self,
        whole: Debugger,
        findings: Sequence[Finding],
        finding: Finding | None,
        run: Run,
        above: Sequence[Any],
    ) -> None:
        super().__init__()
        self._run, self._is_drawing = run, False
        self._racing = [e.span for f in findings if f.kind == "race" for e in f.events]
        self._played = whole.show(finding) if finding else [whole]
        self._played = [one for one in self._played if one.marks] or self._played[:1]
        known = finding.scenes if finding else ()
        self._scenes = known if len(known) == len(self._played) else scenes.scenes(self._played)
        self._debugger, self._focus = self._played[0], Focus()
        self._followed: set[tuple[int, int]] = set()
        rows = [self._choices(whole), self._moves(), self._targets(whole)]
        self.view = self._make(ipw.HTML, "kn-page")
        bars = [self._make(ipw.HBox, "kn-bar", children=row) for row in rows]
        self.orders = self._make(
            ipw.ToggleButtons,
            "kn-tabs",
            options=[(scene.title, n) for n, scene in enumerate(self._scenes) if scene.title],
        )
        self.orders.observe(self._on(lambda: self._open(self._played[self.orders.value])), "value")
        style = self._make(ipw.HTML, "kn-style", value=style_tag("debugger/debugger"))
        self._plain = [*above, *bars, self.view, style]
        orders = [self.orders] * bool(self.orders.options)
        self.root = self._make(ipw.VBox, "kn-debugger", children=[*orders, *self._plain])
        self._open(self._debugger)

    def _choices(self, whole: Debugger) -> list[Any]:
        threads, width = math.prod(whole.launch.block), whole.function.warp_size
        warps = [
            (f"{first // width}: threads {first} to {min(first + width, threads) - 1}", first)
            for first in range(0, threads, width)
        ]
        self.block = self._text("block", "")
        self.warp = self._make(ipw.Dropdown, "kn-wide", description="warp", options=warps)
        self.thread = self._make(ipw.BoundedIntText, description="thread", max=threads - 1)
        self.block.observe(self._on(self._change_block), "value")
        self.warp.observe(self._on(lambda: self._follow(self.warp.value)), "value")
        self.thread.observe(self._on(lambda: self._follow(self.thread.value)), "value")
        return [self.block, self.warp, self.thread]

    def _moves(self) -> list[Any]:
        moves: dict[str, tuple[str, Callable[[], None]]] = {
            "Start": ("Go to the first line", partial(self._go, start=-1)),
            "◀ Back": ("Go to the last line that this warp ran", partial(self._go, direction=-1)),
            "Step ▶": ("Run this warp's next line", self._go),
            "End": ("Run to the end of the block", partial(self._go, lambda step: False)),
            "Next barrier": ("Run until this warp reaches a barrier", self._to_barrier),
        }
        if any(map(ir.is_breakpoint, ir.walk(self._debugger.function.body))):
            test = partial(self._go, lambda step: step.is_breakpoint, any_warp=True)
            moves["Next breakpoint"] = "Run until a thread calls breakpoint()", test
        return [self._button(label, tip, self._on(move)) for label, (tip, move) in moves.items()]

    def _targets(self, whole: Debugger) -> list[Any]:
        spans = {
            (s.span.line, s.span.source.line(s.span.line)) for s in ir.walk(whole.function.body)
        }
        lines = [(f"{n}: {text.strip()[:40]}", (n, text)) for n, text in sorted(spans) if n]
        example = next((view.label(0) for view in whole.views if view.size), "")
        self.line = self._make(ipw.Dropdown, "kn-wide", description="line", options=lines)
        self.element = self._text("element", "", placeholder=example)
        self.element.observe(self._on(self._look), "value")
        return [
            self.line,
            self._button("Run to this line", "", self._on(self._to_line)),
            self.element,
            self._button("Run to its next write", "By any thread", self._on(self._to_write)),
        ]

    def _on(self, action: Callable[[], None]) -> Callable[[Any], None]:
        """A handler. A change that drawing makes to a control is not the user's."""

        def job() -> None:
            try:
                action()
            except KernelError as error:
                self._draw(warning_html(str(error)))
            except KeyboardInterrupt:
                self._draw(note_html("Stopped."))

        return lambda _: None if self._is_drawing else self._run(job)

    def _open(self, debugger: Debugger) -> None:
        self._debugger, events = debugger, debugger.events
        self._focus = Focus(events[0].thread if events else self._focus.thread)
        width = debugger.function.warp_size
        self._followed = {(e.block, e.thread // width) for e in events}
        self._followed |= {(debugger.block, self._focus.thread // width)}
        for event in events:
            for view in (view for view in debugger.views if view.buffer.name == event.array):
                if (element := int(view.elements(np.array([event.address]))[0])) >= 0:
                    self._focus.element = view, element
        if debugger.marks:
            self._show(debugger.marks[0])
        elif debugger.timeline.get(0):
            self._show(debugger[0], warning_html(_ELSEWHERE) * bool(events))
        else:
            raise LaunchError("there is nothing to step through: the kernel does nothing")

    def _change_block(self) -> None:
        parts = self.block.value.strip("()[] ").replace(",", " ").split()
        if not all(part.isdecimal() for part in parts):
            raise LaunchError("a block is a number, or numbers such as 3, 1 for its x and y")
        other = self._debugger.in_block([int(part) for part in parts])
        self.root.children = self._plain
        self._open(other)

    def _follow(self, thread: int) -> None:
        self._focus.thread = thread
        self._followed = {(self._step.block, thread // self._debugger.function.warp_size)}
        self._draw()

    def _look(self) -> None:
        text = self.element.value.strip()
        self._focus.element = find_element(text, self._debugger.views) if text else None
        self._draw()

    def _to_barrier(self) -> None:
        self._go(lambda step: step.is_barrier)

    def _to_line(self) -> None:
        self._go(lambda step: (step.line, step.span.source.line(step.line)) == self.line.value)

    def _to_write(self) -> None:
        if not (text := self.element.value.strip()):
            example = self.element.placeholder
            raise LaunchError(f"first type an element, such as `{example}`, in the box beside it")
        view, index = self._focus.element = find_element(text, self._debugger.views)
        self._go(lambda step: bool(len(step.writers(view, index))), any_warp=True)

    def _go(
        self,
        test: Callable[[Step], bool] | None = None,
        direction: int = 1,
        start: int | None = None,
        any_warp: bool = False,
    ) -> None:
        """To the next step that passes the `test`, or else as far as a search for it goes."""
        debugger, width = self._debugger, self._debugger.function.warp_size
        first = (self._step.number if start is None else start) + direction
        blocks = sorted({block for block, _ in self._followed}, key=self._step.block.__ne__)
        last = self._step
        for number in range(first, first + direction * _STEPS_AT_ONCE, direction):
            if number < 0 or debugger.timeline.get(number) is None:
                remark = "This is the first line." if number < 0 else debugger.timeline.ending
                break
            for step in (debugger.step(number, block) for block in blocks):
                last = step if test and len(step.threads) else last
                warps = {(step.block, warp) for warp in (step.threads // width).tolist()}
                is_followed = warps if any_warp else warps & self._followed
                if is_followed and (test is None or test(step)):
                    self._show(step, any_warp=any_warp)
                    return
        else:
            remark = f"Paused after {_STEPS_AT_ONCE:,} steps. Press the button again to go on."
        if test is None and direction > 0 and debugger.timeline.count > first:
            remark = "This warp runs no more lines. Choose another, or press End."
        self._show(last, note_html(escape(remark)), any_warp=test is not None)

    def _show(self, step: Step, remark: str = "", any_warp: bool = False) -> None:
        """The focus moves to a thread that has done something in this step."""
        debugger, focus, width = self._debugger, self._focus, self._debugger.function.warp_size
        self._step = step
        focus.others = [event.thread for event in debugger.events if event.block == step.block]
        marked = [event.thread for event, mark in self._marks() if mark.block == step.block]
        writers = step.writers(*focus.element).tolist() if focus.element and any_warp else []
        active = step.threads.tolist()
        candidates: Iterable[int] = itertools.chain(
            marked,
            writers,
            [focus.thread] * any(t // width == focus.thread // width for t in active),
            (t for t in focus.others if t in active),
            (t for t in active if any_warp or (step.block, t // width) in self._followed),
        )
        focus.thread = next(iter(candidates), focus.thread)
        if (warp := (step.block, focus.thread // width)) not in self._followed:
            self._followed = {warp}
        self._draw(remark)

    def _outcome(self) -> str:
        """What this order of a race's two accesses does."""
        if self._debugger not in self._played or not self.orders.options:
            return ""
        scene = self._scenes[self._played.index(self._debugger)]
        return note_html(prose_html(" ".join([*scene.actions, scene.outcome])))

    def _marks(self) -> list[tuple[Any, Step]]:
        pairs = zip(self._debugger.events, self._debugger.marks, strict=False)
        return [(event, mark) for event, mark in pairs if mark.number == self._step.number]

    def _draw(self, remark: str = "") -> None:
        debugger, step, focus = self._debugger, self._step, self._focus
        actions = " ".join(scenes.action(debugger, *pair) for pair in self._marks())
        is_racing = any((s.source, s.line) == (step.span.source, step.line) for s in self._racing)
        if actions:
            remark += warning_html(actions, "▶")
        elif is_racing and not debugger.events:
            remark += warning_html(_IN_STEP)
        self.view.value = card(
            remark, self._outcome(), step_html(debugger, step, focus), styled=False
        )
        self._is_drawing = True
        try:
            self.block.value = place(step.block, debugger.launch.grid).strip("()")
            self.warp.value = focus.thread - focus.thread % debugger.function.warp_size
            self.thread.value = focus.thread
            if focus.element:
                self.element.value = focus.element[0].label(focus.element[1])
        finally:
            self._is_drawing = False

"""Short accounts of what the debugger sees, for outputs that have to stand without it."""

from __future__ import annotations

import keyword
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kaio_nb import ir
from kaio_nb.backends.messages import place, thread_name
from kaio_nb.backends.protocol import Launch
from kaio_nb.checker.report import Event, Finding, Scene
from kaio_nb.debugger.memory import View
from kaio_nb.debugger.stepping import Debugger, shown
from kaio_nb.debugger.steps import Step, value_text
from kaio_nb.sim.values import Value

_MOST_FINDINGS = 6
_NEIGHBOURS, _COLUMNS, _DIFFERENCES = 2, 8, 2
_LOOP_STEPS, _SCENE_STEPS = 2000, 5000
_SAME = "With these inputs, both orders happen to give the same results."
_UNWRITTEN = "which nothing has written yet"
_UNSET = "Unwritten memory gives 0 here, but on a GPU it can hold anything."
_TOO_LONG = "The rest of the run is too long to give its result here."
_NOT_PLAYED = (
    "The other order cannot be played here, where all threads see a write at once. On a GPU, "
    "another thread can see it late."
)


def with_scenes(
    findings: Sequence[Finding], function: ir.Function, launch: Launch
) -> list[Finding]:
    """They share their steps, so that many findings cost a cell no more than one."""
    steps = _SCENE_STEPS // max(1, len(findings[:_MOST_FINDINGS]))
    return [
        replace(f, scenes=scenes(shown(function, launch, f, steps), steps))
        if f.events and number < _MOST_FINDINGS
        else f
        for number, f in enumerate(findings)
    ]


def scenes(played: Sequence[Debugger], steps: int = _SCENE_STEPS) -> tuple[Scene, ...]:
    """One for each, leaving out those in which the finding did not happen."""
    is_forced = any(not debugger.marks and debugger.timeline.finished for debugger in played)
    played = [debugger for debugger in played if debugger.marks]
    outcomes = _outcomes(played, steps) if len(played) == 2 else [_NOT_PLAYED * is_forced]
    found = []
    for debugger, outcome in zip(played, outcomes, strict=False):
        pairs = list(zip(debugger.events, debugger.marks, strict=True))
        actions = tuple(action(debugger, *pair) for pair in pairs)
        if debugger.timeline.met:
            title = f"If {_name(debugger, debugger.events[0])} gets there first"
            if outcome and any(_UNWRITTEN in text for text in actions):
                outcome = f"{outcome} {_UNSET}"
            found.append(Scene(title, actions, outcome=outcome))
        else:
            found.append(
                Scene("", actions, _table(debugger, debugger.events[0], debugger.marks[-1]))
            )
    return tuple(found)


def _name(debugger: Debugger, event: Event) -> str:
    if len({other.block for other in debugger.events}) > 1 or len(debugger.events) == 1:
        return thread_name(event.thread, event.block, debugger.launch)
    return f"thread {place(event.thread, debugger.launch.block)}"


def action(debugger: Debugger, event: Event, step: Step) -> str:
    """What the event's thread did at that step."""
    start = f"Line {step.line}: {_name(debugger, event)}"
    for access in (
        a for a in step.accesses if (a.view.buffer.name, a.verb) == (event.array, event.verb)
    ):
        element = int(access.view.elements(np.array([event.address]))[0])
        for at in np.flatnonzero((access.threads == event.thread) & (access.elements == element)):
            name = f"`{access.view.label(element)}`"
            before, after = value_text(access.before[at]), value_text(access.after[at])
            if event.verb == "writes":
                return f"{start} writes {after} to {name}."
            if before == "unset":
                return f"{start} {event.verb} {name}, {_UNWRITTEN}."
            changed = f", and makes it {after}" * (event.verb == "updates")
            return f"{start} reads {before} from {name}{changed}."
    if event.faults and step.fault:
        return f"{start} faults."
    if event.verb == "stops":
        return f"{start} is at the breakpoint."
    if event.result is not None:
        return f"{start} computes {event.result}."
    if step.is_barrier:
        return f"{start} waits at this barrier, with {len(step.threads) - 1} others."
    return f"{start} runs `{step.text}`."


def state_texts(step: Step) -> list[str]:
    pairs = zip(step.states, step.lines, strict=True)
    return [f"waits at line {line}" if state == "waiting" else state for state, line in pairs]


def _table(debugger: Debugger, event: Event, step: Step) -> tuple[tuple[str, ...], ...]:
    """The thread and its neighbours. The variables that their line names come first."""
    states, variables = state_texts(step), step.variables
    first = max(0, min(event.thread - _NEIGHBOURS, len(states) - 2 * _NEIGHBOURS - 1))
    names = list(dict.fromkeys([*_named(step, step.text), *variables]))[:_COLUMNS]
    rows = (
        (place(t, debugger.launch.block), states[t], *(value_text(variables[n][t]) for n in names))
        for t in range(len(states))[first : first + 2 * _NEIGHBOURS + 1]
    )
    return ("thread", "", *names), *rows


def _named(step: Step, text: str) -> list[str]:
    words = (word for word in re.findall(r"(?<![\w.])\w+", text) if not keyword.iskeyword(word))
    return [word for word in dict.fromkeys(words) if word in step.variables]


def _outcomes(played: Sequence[Debugger], steps: int) -> list[str]:
    """For a race's two orders, the first few results in which they differ."""
    written: defaultdict[str, list[Value]] = defaultdict(list)
    ends = []
    for debugger in played:
        for view, addresses in _global_writes(debugger, steps):
            written[view.name].append(view.elements(addresses))
        if not debugger.timeline.finished or debugger.timeline.count > steps:
            return ["" if debugger.timeline.count < steps else _TOO_LONG] * 2
        ends.append(debugger[-1])
    differences: list[list[str]] = []
    count = 0
    for view in (view for view in played[0].views if view.name in written):
        elements = np.setdiff1d(np.concatenate(written[view.name]), [-1])
        one, other = (end.read(view, elements, np.zeros_like(elements)) for end in ends)
        differs = (one.data != other.data) & ((one.data == one.data) | (other.data == other.data))
        count += int(np.count_nonzero(differs))
        for at in np.flatnonzero(differs)[: _DIFFERENCES - len(differences)]:
            label = view.label(elements[at])
            differences.append([f"`{label}` is {value_text(v[at])}" for v in (one, other)])
    if not differences:
        return [_SAME] * 2
    rest = count - len(differences)
    more = f" {rest:,} more element{' differs' if rest == 1 else 's differ'}." * bool(rest)
    blocks = " and ".join(place(block, played[0].launch.grid) for block in played[0].blocks)
    is_whole = len(played[0].blocks) == np.prod(played[0].launch.grid)
    when = "In the end" if is_whole else f"After block{'s' * (' and ' in blocks)} {blocks} alone"
    return [f"{when}, {' and '.join(own)}.{more}" for own in zip(*differences, strict=True)]


def _global_writes(debugger: Debugger, steps: int) -> Iterator[tuple[View, Value]]:
    for number in range(steps):
        if (step := debugger.timeline.get(number)) is None:
            return
        for touch in (touch for touch in step.touches if not isinstance(touch.site, ir.Load)):
            for view in debugger.views:
                if view.buffer is touch.site.access.buffer and view.buffer.space == "global":
                    yield view, np.unique(touch.addresses)


def long_loop(debugger: Debugger) -> Finding | None:
    """The loop that the block is still in after many steps, with what its condition depends on."""
    timeline = debugger.timeline
    timeline.get(_LOOP_STEPS)
    recorder, batch = timeline.recorder, timeline.playback
    if recorder.looping is None or (timeline.ending and (timeline.finished or batch.halted.any())):
        return None
    latest, lanes = recorder.looping
    counts = recorder.iterations
    around = (loop for loop in counts if latest in ir.walk((loop,)))
    loop = max(around, key=lambda loop: (counts[loop] > recorder.longest[loop], counts[loop]))
    span, thread = loop.span, int(lanes[0]) % batch.stride
    own = [s for s in map(debugger.__getitem__, range(timeline.count)) if thread in s.threads]
    step = ([s for s in own if s.line == span.line] or own or [debugger[0]])[-1]
    values = [
        f"{name} = {value_text(step.variables[name][thread])}" for name in _named(step, step.text)
    ]
    values += [
        f"{access.view.label(access.elements[at])} = {value_text(access.before[at])}"
        for access in step.accesses
        for at in np.flatnonzero(access.threads == thread)
    ]
    state = "can never leave" if timeline.ending else "is still in"
    count = f" after {counts[loop]:,} iteration{'s' * (counts[loop] > 1)}" * (not timeline.ending)
    message = (
        f"{thread_name(thread, debugger.block, debugger.launch)} {state} the loop at line "
        f"{span.line}{count}{', with ' * bool(values)}{', '.join(dict.fromkeys(values))}"
    )
    event = Event(step.span, debugger.block, thread)  # `while True` has no step of its own
    return Finding("long-loop", message, span, events=(event,))

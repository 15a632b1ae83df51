"""Draws one step: the source, every thread's state, one warp's variables, and the arrays."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape

import numpy as np

from kaio_nb import frontends
from kaio_nb.backends.messages import place
from kaio_nb.debugger import Access, Debugger, Step
from kaio_nb.debugger.memory import View
from kaio_nb.debugger.scenes import state_texts
from kaio_nb.debugger.steps import value_text
from kaio_nb.sim.values import Value

from ..highlight import html_lines
from ..markup import note_html, warning_html
from ..pictures.drawing import plural

_CONTEXT = 8  # lines on each side of the current one
_ACCESSES, _ARRAYS, _PRINTS = 6, 8, 8
_WHOLE_ROWS, _ROWS, _NARROW_DIGITS = 16, 4, 6
_STATES = {
    "active": "ran this line",
    "inactive": "did not",
    "waiting": "waits at a barrier",
    "faulted": "has faulted",
    "ended": "has ended",
}


@dataclass
class Focus:
    """What the user is looking at. The `thread` chooses the warp, and whose local memory is shown.

    `rows` has the first element of each row that was last shown of an array, and `widths` the
    elements in a row. They stay from step to step, so that the picture does not jump.
    """

    thread: int = 0
    element: tuple[View, int] | None = None
    others: Sequence[int] = ()
    rows: dict[str, list[int]] = field(default_factory=dict)
    widths: dict[str, int] = field(default_factory=dict)


def step_html(debugger: Debugger, step: Step, focus: Focus) -> str:
    width, states = debugger.function.warp_size, step.states
    first = focus.thread - focus.thread % width
    warp = range(first, min(first + width, len(states)))
    left = _source(step) + _block(states, width, first) + _arrays(debugger, step, focus, warp)
    return (
        _title(debugger, step, len(states))
        + (warning_html(str(step.fault).partition("\n")[0]) if step.fault else "")
        + f"<div class=kn-debug><div>{left}</div>"
        f"<div>{_variables(debugger, step, focus, warp)}{_prints(step, warp)}</div></div>"
    )


def _title(debugger: Debugger, step: Step, threads: int) -> str:
    did = "reached the barrier at" if step.is_barrier else "just run"
    return (
        f"<div class=kn-title><b>Step {step.number + 1:,}</b><span>{len(step.threads):,} of "
        f"{plural(threads, 'thread')} in block {place(step.block, debugger.launch.grid)} "
        f"{'has' if len(step.threads) == 1 else 'have'} {did} line {step.line}.</span></div>"
    )


def _source(step: Step) -> str:
    source = step.span.source
    lines = source.text.rstrip().split("\n")
    first = next(n for n, line in enumerate(lines, 1) if line.strip())
    start = max(first, min(step.line - _CONTEXT, len(lines) - 2 * _CONTEXT))
    lines = lines[start - 1 : start + 2 * _CONTEXT]
    coloured = html_lines([line[:200] for line in lines], frontends.detect(source.text))
    rows = (
        f"<span{' class=kn-now' * (n == step.line)}><i>{'▶' if n == step.line else ' '}{n:>3} </i>"
        f"{html}</span>"
        for n, html in enumerate(coloured, start)
    )
    return f"<pre class=kn-lines>{''.join(rows)}</pre>"


def _block(states: Sequence[str], width: int, shown: int) -> str:
    """A bar for each warp, with a mark for each of its threads."""

    def bar(first: int) -> str:
        runs = itertools.groupby(states[first : first + width])
        marks = "".join(
            f'<i class=kn-{state} style="width:{3 * len(list(run))}px"></i>' for state, run in runs
        )
        return f"<span{' class=kn-now' * (first == shown)}><b>{first // width}</b>{marks}</span>"

    key = " ".join(f"<i class=kn-{s}></i> {text}" for s, text in _STATES.items() if s in states)
    return (
        f"<div class=kn-warps><small>The block's threads, in warps of {width}: {key}</small>"
        f"<div>{''.join(map(bar, range(0, len(states), width)))}</div></div>"
    )


def _variables(debugger: Debugger, step: Step, focus: Focus, warp: range) -> str:
    """A column for each access, and for each variable that is not the same in all of the warp."""
    lanes, states, assigned = np.array(warp), step.states, step.assigned
    values = {name: value[lanes] for name, value in step.variables.items()}
    for view in (
        view for view in debugger.views if view.buffer.space == "local" and not view.shape
    ):
        values[view.name] = step.read(view, np.zeros_like(lanes), lanes)
    texts = {name: [value_text(v) for v in own] for name, own in values.items() if own.count()}
    same = {n: own[0] for n, own in texts.items() if len(set(own)) == 1 and n not in assigned}
    accesses = [a for a in step.accesses if np.isin(a.threads, lanes).any()]
    columns = [
        *((name, own, name in assigned) for name, own in texts.items() if name not in same),
        *((access.verb, _accessed(access, warp), False) for access in accesses[:_ACCESSES]),
    ]
    rows, words = [], state_texts(step)
    for at, thread in enumerate(warp):
        state = states[thread]
        cells = "".join(
            f"<td{' class=kn-written' * (is_new and thread in step.threads)}>{escape(own[at])}"
            for _, own, is_new in columns
        )
        chosen = " kn-chosen" * (thread in (focus.thread, *focus.others))
        rows.append(
            f'<tr class="kn-{state}{chosen}"><th>{place(thread, debugger.launch.block)}'
            f"<td>{words[thread]}{cells}"
        )
    head = "".join(f"<th>{escape(name)}" for name, _, _ in columns)
    common = ", ".join(f"<code>{escape(f'{name} = {text}')}</code>" for name, text in same.items())
    more = len(accesses) - _ACCESSES
    return (
        f"<small>Warp {warp.start // debugger.function.warp_size}"
        f"{common and '. In all of its threads: '}</small>{common}"
        f"<div class=kn-scroll><table class=kn-lanes><tr><th>thread<th>{head}{''.join(rows)}"
        f"</table></div>{note_html(f'And {more:,} more accesses on this line.' * (more > 0))}"
    )


def _accessed(access: Access, warp: range) -> list[str]:
    texts = [""] * len(warp)
    for at in np.flatnonzero((access.threads >= warp.start) & (access.threads < warp.stop)):
        old, new = value_text(access.before[at]), value_text(access.after[at])
        value = f"{old} → {new}" if access.verb == "updates" else new
        texts[access.threads[at] - warp.start] = (
            f"{access.view.label(access.elements[at])} = {value}"
        )
    return texts


def _prints(step: Step, warp: range) -> str:
    texts = [text for thread, text in sorted(step.prints.items()) if thread in warp]
    shown = escape("".join(texts[:_PRINTS])) + "…" * (len(texts) > _PRINTS)
    return f"<small>This warp printed</small><pre class=kn-text>{shown}</pre>" if texts else ""


def _arrays(debugger: Debugger, step: Step, focus: Focus, warp: range) -> str:
    views = [view for view in debugger.views if view.size and (view.shape or _is_shared(view))]
    wanted = {a.view.name for a in step.accesses} | {focus.element[0].name if focus.element else ""}
    kept = sorted(views, key=lambda view: view.name not in wanted)[:_ARRAYS]
    tables = "".join(_array(view, step, focus, warp) for view in views if view in kept)
    key = (
        "<small>Memory after this line: <span class=kn-read>read</span> "
        "<span class=kn-written>written</span> and · where nothing has been written.</small>"
    )
    return f"<div class=kn-memory>{key}{tables}</div>" if tables else ""


def _is_shared(view: View) -> bool:
    return view.buffer.space != "local"


def _array(view: View, step: Step, focus: Focus, warp: range) -> str:
    threads = warp if _is_shared(view) else range(focus.thread, focus.thread + 1)
    marks: dict[int, str] = {}
    near = [focus.element[1]] if focus.element and focus.element[0].name == view.name else []
    chosen = set(near)
    for access in (access for access in step.accesses if access.view is view):
        own = (access.threads >= threads.start) & (access.threads < threads.stop)
        near += [*access.elements[access.threads == focus.thread], *access.elements[own]]
        for element in (access.elements if _is_shared(view) else access.elements[own]).tolist():
            if marks.get(element) != "kn-written":
                marks[element] = "kn-read" if access.verb == "reads" else "kn-written"
    rows = list(_rows(view, step, focus, near))
    if focus.widths[view.name] > 8 and any(len(t) > _NARROW_DIGITS for _, row in rows for t in row):
        focus.widths[view.name] = 8
        rows = list(_rows(view, step, focus, near))
    lines, end = [], 0
    for start, row in rows:
        cells = "".join(
            f'<td class="{marks.get(n, "")}{" kn-chosen" * (n in chosen)}" '
            f'title="+{n - start}">{escape(text)}'
            for n, text in enumerate(row, start)
        )
        lines += ["<tr><th>⋮"] * (start > end) + [f"<tr><th>{escape(view.label(start))}{cells}"]
        end = start + len(row)
    space = {"local": f"local memory of thread {focus.thread}", "const": "constant memory"}
    about = space.get(view.buffer.space, f"{view.buffer.space} memory")
    shape = f"[{', '.join(map(str, view.shape))}]" * bool(view.shape)
    return (
        f"<div><code><b>{escape(view.name)}</b></code> <small>{view.type}{shape}, {about}</small>"
        f"<div class=kn-scroll><table>{''.join(lines)}{'<tr><th>⋮' * (end < view.size)}"
        "</table></div></div>"
    )


def _rows(view: View, step: Step, focus: Focus, near: list[int]) -> Iterator[tuple[int, list[str]]]:
    """All of a small array, and else those that hold the elements `near`, in order of need."""
    length, width = view.shape[-1] if view.shape else 1, focus.widths.setdefault(view.name, 16)

    def start(element: int) -> int:
        return int(element - element % length % width)

    most = _WHOLE_ROWS if view.buffer.space == "shared" else _ROWS
    is_small = view.size // length * -(-length // width) <= most
    wanted = range(view.size) if is_small else near or focus.rows.get(view.name, [0])
    starts = focus.rows[view.name] = sorted([*dict.fromkeys(map(start, wanted))][:most])
    for first in starts:
        elements: Value = first + np.arange(min(width, length - first % length))
        values = step.read(view, elements, np.full(len(elements), focus.thread))
        yield first, ["·" if v is np.ma.masked else value_text(v) for v in values]

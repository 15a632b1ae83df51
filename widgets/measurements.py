"""Draws benchmarks, tunings, comparisons and traces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from kaio_nb.cell.view import clip, shape_text
from kaio_nb.measure.benchmark import Benchmark
from kaio_nb.measure.comparison import COUNTS, Comparison, Row, count_text, remarks
from kaio_nb.measure.shown import amount_text, time_text
from kaio_nb.measure.space import label, value_text
from kaio_nb.measure.tracing import Trace
from kaio_nb.measure.tuning import Tuning
from kaio_nb.runtime.shape import in_words

from .markup import card, note_html, prose_html, table_html
from .pictures.drawing import (
    ALERT,
    BLANK,
    CHARACTER,
    FAINT,
    INK,
    MIXED,
    PALETTE,
    Canvas,
    choices,
    plural,
)

Measurement = Benchmark | Tuning | Comparison | Trace

STRONG, PLAIN = "#3b86d1", PALETTE[0]
PITCH = 18
_LABEL_LIMIT = 48
_LEFT, _TOP, _ROOF_WIDTH, _ROOF_HEIGHT = 38, 20, 330, 170
_MOST_BARS, _MOST_REJECTED = 32, 12
_BAR = 100
_SCALED = "~ marks a count that was scaled up from a sample of the blocks."
_UNCOUNTED = "Counts are missing where a launch faults, or takes too long to simulate."
_SPREAD = "Each time is a median, and about half of the runs were within the ± of it."
_REMEMBERED = "These times were kept from an earlier run."
_AFRESH = "To measure afresh, change `--tune` to `--retune`, or call a tuned kernel's `.tune(...)`."
_FILLS = {
    "compile": PALETTE[1], "pass": PALETTE[3], "copy": PALETTE[2], "launch": MIXED,
    "kernel": STRONG,
}  # fmt: skip
_WIDTH, _MOST_LANES = 560, 16
_MOST_IR_CHARACTERS = 200_000


class Bar(NamedTuple):
    size: float
    text: str
    fill: str = PLAIN
    spread: float = 0.0


def measurement_html(result: Measurement) -> str:
    if isinstance(result, Benchmark):
        return card(*_benchmark_sections(result))
    if isinstance(result, Tuning):
        return card(*_tuning_sections(result))
    if isinstance(result, Comparison):
        return card(*_comparison_sections(result))
    return card(*_trace_sections(result))


def progress_html(title: str, step: str, done: int, steps: int) -> str:
    return (
        f'<progress value={done} max={steps} aria-label="{escape(title)}"></progress> '
        f"{escape(title)}, {done + 1} of {steps}: <code>{escape(step)}</code>"
    )


def _benchmark_sections(result: Benchmark) -> list[str]:
    rows = "".join(
        f"<tr><th>{name.capitalize()}</th><td>{escape(text)}</td></tr>"
        for name, text in result._rows()
    )
    return [
        title(
            result.kernel,
            in_words(result.grid, result.block),
            result.backend,
            result.device,
        ),
        f"<div class=kn-beside><table class=kn-table>{rows}</table>{_roofline(result)}</div>",
    ]


def _roofline(result: Benchmark) -> str:
    bandwidth, peak = result.peak_bytes_per_second, result.peak_flops_per_second
    rate = result.flops_per_second
    if not (bandwidth and peak and rate and result.bytes and result.flops):
        return ""
    intensity, ridge = result.flops / result.bytes, peak / bandwidth
    x_low, x_high = _decades(min(intensity, ridge) / 3, max(intensity, ridge) * 5)
    y_low, y_high = _decades(min(rate / 2, bandwidth * 10**x_low), max(rate, peak) * 2)

    def at(intensity: float, rate: float) -> tuple[float, float]:
        across = (math.log10(intensity) - x_low) / (x_high - x_low)
        down = (y_high - math.log10(rate)) / (y_high - y_low)
        return _LEFT + _ROOF_WIDTH * across, _TOP + _ROOF_HEIGHT * down

    canvas = Canvas()
    for power in range(x_low, x_high + 1):
        x = at(10**power, 1)[0]
        canvas.path([(x, _TOP), (x, _TOP + _ROOF_HEIGHT)], BLANK)
        canvas.text(x, _TOP + _ROOF_HEIGHT + 14, f"{10**power:g}", "middle", FAINT)
    for power in range(y_low, y_high + 1):
        y = at(1, 10**power)[1]
        canvas.path([(_LEFT, y), (_LEFT + _ROOF_WIDTH, y)], BLANK)
        canvas.text(_LEFT - 5, y + 4, amount_text(10**power, "").replace(" ", ""), "end", FAINT)
    canvas.text(0, 8, "FLOP/s", fill=FAINT)
    canvas.text(_LEFT + _ROOF_WIDTH / 2, _TOP + _ROOF_HEIGHT + 29, "FLOP per byte", "middle", FAINT)

    start, corner, end = at(10**x_low, bandwidth * 10**x_low), at(ridge, peak), at(10**x_high, peak)
    canvas.path([start, corner, end], STRONG, 2)
    canvas.text(end[0], end[1] - 6, amount_text(peak, "FLOP/s"), "end", STRONG)
    slope = (start[0] + 3 * corner[0]) / 4 - 6, (start[1] + 3 * corner[1]) / 4 - 6
    canvas.text(*slope, amount_text(bandwidth, "B/s"), "end", STRONG)
    x, y = at(intensity, rate)
    canvas.path([at(intensity, min(peak, bandwidth * intensity)), (x, y)], FAINT)
    canvas.path([(x, y), (x, y)], ALERT, 9)
    side = 1 if x < _LEFT + _ROOF_WIDTH / 2 else -1
    canvas.text(x + 8 * side, y + 13, result.kernel[:22], "start" if side > 0 else "end", ALERT)
    return canvas.image(
        f"Roofline: {intensity:.3g} FLOP per byte at {amount_text(rate, 'FLOP/s')}. Memory limits "
        f"a kernel below {ridge:.3g} FLOP per byte, and arithmetic limits it above."
    )


def _decades(low: float, high: float) -> tuple[int, int]:
    return math.floor(math.log10(low)), math.ceil(math.log10(high))


def _tuning_sections(result: Tuning) -> list[str]:
    best = result.best
    timed = [
        (
            Bar(
                t.seconds, f"{t.time}, {remark}", STRONG if t.candidate is best else PLAIN, t.spread
            ),
            t.candidate,
        )
        for t, remark in zip(result.trials, result._remarks(), strict=True)
        if t.seconds is not None
    ]
    fastest = sorted(timed, key=lambda pair: pair[0].size)[:_MOST_BARS]
    shown = fastest if len(timed) > _MOST_BARS else timed
    canvas = Canvas()
    # Long labels are cut short, so they leave out what the candidates have in common.
    varied = [n for n in best if len({value_text(c[n]) for _, c in shown}) > 1] or best
    labels = [label({name: c[name] for name in varied}) for _, c in shown]
    _draw_bars(canvas, _draw_labels(canvas, labels), 240, [bar for bar, _ in shown])
    about = f"{label(best)} is the fastest of {plural(len(result.trials), 'candidate')}"
    notes = [f"These are the {len(shown)} fastest."] * (len(shown) < len(timed))
    notes += [_SPREAD, *[_REMEMBERED] * result.remembered, _AFRESH]
    sections = [
        title(result.kernel, about, result.backend, result.device),
        f"<div>{canvas.image(about)}{note_html(prose_html(' '.join(notes)))}</div>",
    ]
    rejected = [
        f"<div>Rejected <code>{escape(label(t.candidate))}</code>: {escape(t.rejected)}</div>"
        for t in result.trials
        if t.rejected
    ]
    if len(rejected) > _MOST_REJECTED:
        rejected[_MOST_REJECTED:] = [f"<div>And {len(rejected) - _MOST_REJECTED} more.</div>"]
    return sections + [f"<div class=kn-warning>{''.join(rejected)}</div>"] * bool(rejected)


def _comparison_sections(result: Comparison) -> list[str]:
    rows = result.rows
    first = next((row for row in rows if row.seconds is not None), rows[0])
    about = "the results agree" if result.agree else "the results do not agree"
    headings = ["", "Blocks", "Threads per block", "Result", "Time", *map(_heading, COUNTS)]
    sections = [
        title("Comparison", about, result.backend, result.device),
        table_html(headings, [_cells(row, first) for row in rows]),
    ]
    if problems := [
        f"<b>{escape(r.name)}</b>: {escape(text)}" for r in rows for text in remarks(r)
    ]:
        sections.append(f"<div class=kn-warning>{'<br>'.join(problems)}</div>")
    notes = [_SCALED] * any(not row.exact and row.sectors is not None for row in rows)
    notes += [_UNCOUNTED] * any(row.sectors is None for row in rows)
    return [*sections, f"<div>{_chart(rows)}{note_html(' '.join(notes))}</div>"]


def _heading(count: str) -> str:
    return count.replace("_", " ").capitalize()


def _cells(row: Row, first: Row) -> list[str]:
    verdict = "the reference" if row is first else "<span class=kn-good>✓&nbsp;agrees</span>"
    failure = "faults" if row.seconds is None else "differs from the reference"
    time = "-" if row.seconds is None else time_text(row.seconds)
    if row.seconds and first.seconds and row is not first:
        ratio = first.seconds / row.seconds
        way = "faster" if ratio >= 1 else "slower"
        time += f" <small>{max(ratio, 1 / ratio):.1f}\u00d7 {way}</small>"
    return [
        f"<samp><b>{escape(row.name)}</b></samp>",
        *(shape_text(shape, "\u00d7") for shape in (row.grid, row.block)),
        verdict if row.agrees else f"<b>✗&nbsp;{failure}</b>",
        time,
        *(count_text(getattr(row, count), row.exact) for count in COUNTS),
    ]


def _chart(rows: tuple[Row, ...]) -> str:
    """The first row of the picture holds the headings. A count that is 0 throughout is left out."""
    columns = {
        "Time": [Bar(r.seconds or 0, time_text(r.seconds) if r.seconds else "-") for r in rows]
    }
    for count, fill in zip(COUNTS, PALETTE[1:], strict=True):
        sizes = [(getattr(row, count), row.exact) for row in rows]
        if any(size for size, _ in sizes):
            columns[_heading(count)] = [
                Bar(n or 0, count_text(n, exact), fill) for n, exact in sizes
            ]
    canvas = Canvas()
    left = _draw_labels(canvas, ["", *(row.name for row in rows)])
    for heading, bars in columns.items():
        canvas.text(left, PITCH - 8, heading, fill=FAINT)
        left = max(left + _BAR, _draw_bars(canvas, left, _BAR, [Bar(0, ""), *bars])) + 20
    return canvas.image("Bars for the times and counts of the table above")


def _trace_sections(trace: Trace) -> list[str]:
    dropped = f", and {trace.dropped:,} more that were dropped" * bool(trace.dropped)
    sections = [title("Trace", plural(len(trace.events), "event") + dropped)]
    if trace.events:
        rows = [list(map(escape, row)) for row in trace._rows()]
        table = table_html(("", "What", "Times", "In all"), rows)
        sections.append(f"<div class=kn-beside>{_timeline(trace)}{table}</div>")
    sections.append(note_html(trace._remark()))
    folds, room = [], _MOST_IR_CHARACTERS
    for event in (event for event in trace.events if "ir" in event.details):
        text, kernel = str(event.details["ir"]), escape(str(event.details["kernel"]))
        room -= len(text)
        if room < 0:
            folds.append(("Later passes", "The trace's <code>ir()</code> has them all."))
            break
        lines = plural(len(text.splitlines()), "line")
        summary = f"{kernel} after <code>{escape(event.name)}</code> <small>{lines}</small>"
        folds.append((summary, f"<pre class=kn-text>{escape(text)}</pre>"))
    return sections + [f"<div>{choices(folds, chosen=-1)}</div>"] * bool(folds)


def _timeline(trace: Trace) -> str:
    """Events are rounded to pixels and merged, so that a long trace makes a small picture."""
    begin = trace.events[0].start
    length = max(event.start + event.seconds for event in trace.events) - begin or 1e-9
    lanes: dict[tuple[str, str], list[list[int]]] = {}
    for event in trace.events:
        spans = lanes.setdefault((event.category, event.track), [])
        start = int(_WIDTH * (event.start - begin) / length)
        end = max(start + 3, round(_WIDTH * (event.start + event.seconds - begin) / length))
        if spans and start < spans[-1][1] - 1:
            spans[-1][1] = max(spans[-1][1], end)
        else:
            spans.append([start, end])
    order = sorted(lanes, key=lambda lane: list(_FILLS).index(lane[0]))[:_MOST_LANES]
    canvas = Canvas()
    names = [kind + f", {track}" * (track != "MainThread") for kind, track in order]
    left, bottom = _draw_labels(canvas, names), PITCH * len(order)
    for row, lane in enumerate(order):
        for start, end in lanes[lane]:
            canvas.box(left + start, PITCH * row, end - start, PITCH - 3, _FILLS[lane[0]])
    canvas.line(left, bottom, left + _WIDTH, bottom)
    canvas.text(left, bottom + 14, "0", fill=FAINT)
    canvas.text(left + _WIDTH, bottom + 14, time_text(length), "end", FAINT)
    return canvas.image(f"A timeline of {time_text(length)}, which the table sums up")


def title(name: str, about: str, backend: str = "", device: str = "") -> str:
    where = f"<small class=kn-aside>on {escape(backend)}, {escape(device)}</small>" * bool(backend)
    return f"<div class=kn-title><b>{escape(name)}</b> <span>{escape(about)}</span> {where}</div>"


def _draw_labels(canvas: Canvas, labels: Sequence[str]) -> float:
    """One for each row. Gives the x at which bars can start."""
    labels = [clip(text, _LABEL_LIMIT) for text in labels]
    right = CHARACTER * max(map(len, labels))
    for row, text in enumerate(labels):
        canvas.text(right, PITCH * row + 11, text, "end")
    return right + 8


def _draw_bars(canvas: Canvas, left: float, width: float, bars: Sequence[Bar]) -> float:
    """The largest is `width` long. Gives the x at which the widest row ends."""
    largest, right = max(bar.size for bar in bars) or 1, left
    for row, bar in enumerate(bars):
        end = left
        if bar.size:
            end += max(2, width * bar.size / largest) + 5
            canvas.box(left, PITCH * row, end - left - 5, PITCH - 3, bar.fill)
        if bar.spread:
            reach, middle = min(width * bar.spread / largest, end - left - 5), PITCH * row + 7.5
            canvas.path([(end - 5 - reach, middle), (end - 5 + reach, middle)], INK)
            end += reach
        canvas.text(end, PITCH * row + 11, bar.text)
        right = max(right, end + CHARACTER * len(bar.text))
    return right

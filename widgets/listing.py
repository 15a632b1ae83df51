"""Source beside generated code, linked line by line with no script.

A source line and its instructions share a class, and one CSS selector for each class lights them
together. Inline styles carry the layout alone, for an untrusted notebook.
"""

from __future__ import annotations

from collections.abc import Collection
from html import escape

from kaio_nb.codegen.listing import Line, Listing
from kaio_nb.support.source import Source

from .highlight import GREY, html_lines
from .instructions import explain

MAX_LINES = 1500
_MAX_WIDTH = 400
_MIN_SUPPORT = 3
_MIN_FOLDED = 6
_VISIBLE_LINES = 20
_TITLES = {
    "python": "Python", "rust": "Rust", "cuda": "CUDA C", "metal": "Metal", "triton": "Triton",
    "ttir": "Triton IR", "ttgir": "Triton GPU IR", "spirv": "SPIR-V", "llvm": "LLVM IR",
    "asm": "Assembly",
}  # fmt: skip
_PURPOSES = {
    "ptx": "NVIDIA's portable assembly", "sass": "NVIDIA's machine code",
    "ir": "kaio_nb's own form", "llvm": "for the CPU", "asm": "this CPU's machine code",
    "wgsl": "for WebGPU", "spirv": "for Vulkan", "cuda": "for NVIDIA GPUs", "hip": "for AMD GPUs",
    "metal": "for Apple GPUs", "amdgcn": "AMD's machine code",
}  # fmt: skip
_PANE = "margin:0;overflow:auto;max-height:387px;white-space:pre-wrap;font-size:12px"
_LIT = "background:var(--kn-lit);box-shadow:inset 3px 0 var(--kn-accent);--kn-snap:start"

_Links = dict[tuple[Source, int], int]


def code_html(
    source: Source,
    language: str,
    listing: Listing | None,
    target: str,
    flagged: Collection[int] = (),
    excerpt: range | None = None,
) -> str:
    """`flagged` are the source lines that have findings. An `excerpt` has those to show."""
    links: _Links = {}
    for line in listing.lines[:MAX_LINES] if listing else ():
        if line.span.line:
            links.setdefault((line.span.source, line.span.line), len(links))
    rows = _source_rows(source, language, links, flagged, excerpt)
    panes = _pane("kn-source", _title(language), "", rows)
    if listing:
        is_ptx = listing.language == "ptx"
        switches = _switch("explain") if is_ptx else ""
        if any(line.check for line in abridged(listing)[0]):
            switches += _switch("hide safety checks")
        panes += _pane("kn-target", _title(target), switches, _listing_rows(listing, links))
    selectors = ",".join(
        f".kn-code:has(.k{link}:is(:hover,:focus)) .k{link}" for link in links.values()
    )
    style = f"<style>{selectors}{{{_LIT}}}</style>" if links else ""
    hint = ""
    if links:
        # Where the style sheet survives, it puts its own hint in place of this one.
        hint = "Run the cell, or trust the notebook, to link lines to their instructions."
        hint = f"<div class=kn-hint><small>{hint}</small></div>"
    return (
        f'{style}<div class=kn-code style="margin:8px 0"><div class=kn-panes '
        f'style="display:flex;flex-wrap:wrap;gap:12px">{panes}</div>{hint}</div>'
    )


def abridged(listing: Listing) -> tuple[tuple[Line, ...], str]:
    """The lines worth showing, and a remark on the rest. Support code at the end is left out."""
    lines = listing.lines
    end = len(lines)
    while (
        end and not lines[end - 1].span.line and (lines[end - 1].check or not lines[end - 1].text)
    ):
        end -= 1
    if end > MAX_LINES:
        return lines[:MAX_LINES], f"… and {len(lines) - MAX_LINES:,} more lines"
    support = sum(not line.text.startswith("//") for line in lines[end:] if line.text)
    if len(lines) - end < _MIN_SUPPORT:
        return lines, ""
    remark = f"Not shown: {support} lines that only handle errors, prints and interrupts."
    return lines[:end], remark * bool(support)


def target_label(name: str) -> str:
    return f"{_title(name)}: {_PURPOSES[name]}" if name in _PURPOSES else _title(name)


def _title(name: str) -> str:
    return _TITLES.get(name, name.upper())


def _switch(label: str) -> str:
    """Hidden unless the style sheet, which does the switching, is there to show it."""
    box = f"<input type=checkbox class=kn-{label.split()[0]}>"
    return f"<label style=display:none>{box}{label}</label>"


def _pane(kind: str, title: str, switches: str, rows: str) -> str:
    """The panes stack where there is no room for both."""
    width = 300 if kind == "kn-source" else 460
    return (
        f'<div class={kind} style="width:{width}px;flex-grow:1;min-width:0">'
        f"<div class=kn-caption><b>{escape(title)}</b>{switches}</div>"
        f'<pre tabindex=0 aria-label="{escape(title)}" style="{_PANE}"><div>{rows}</div></pre>'
        "</div>"
    )


def _source_rows(
    main: Source, language: str, links: _Links, flagged: Collection[int], excerpt: range | None
) -> str:
    """The cell, then the lines of other cells that the listing came from."""
    written = [number for number, line in enumerate(main.lines, 1) if line.strip()] or [1]
    shown = {main: [n for n in written if excerpt is None or n in excerpt] or written}
    for source, number in links:
        if source != main:
            shown.setdefault(source, []).append(number)
    rows = []
    for source, numbers in shown.items():
        if source is not main:
            rows.append(_break("from outside this cell"))
        first = min(numbers)
        last = min(max(numbers), first + MAX_LINES)
        lines = [_clip(line) for line in source.lines[first - 1 : last]]
        for number, markup in enumerate(html_lines(lines, language), first):
            link = links.get((source, number))
            attributes = "" if link is None else f' class="k{link} h" tabindex=0'
            gutter = f"<small>{number:>{len(str(last)) + 1}}  </small>"
            if source is main and number in flagged:
                gutter = f'<mark title="See the finding">{gutter.replace("  <", "! <")}</mark>'
            rows.append(f"<div{attributes}>{gutter}{markup}</div>")
        if max(numbers) > last:
            rows.append(_break(f"… and {max(numbers) - last:,} more lines"))
    return "".join(rows)


def _listing_rows(listing: Listing, links: _Links) -> str:
    lines, remark = abridged(listing)
    rows = []
    previous = None
    marked_up = html_lines([_clip(line.text) for line in lines], listing.language)
    for line, markup in zip(lines, marked_up, strict=True):
        link = links.get((line.span.source, line.span.line))
        classes = [] if link is None else [f"k{link}"]
        if link is not None and link != previous and not line.check:
            classes.append("h")
            previous = link
        sentence = explain(line.text[:_MAX_WIDTH]) if listing.language == "ptx" else ""
        if sentence and line.span.via:
            sentence += f"; part of {line.span.via}"
        attributes = ""
        if line.check:
            classes.append("c")
            attributes = ' style="opacity:.5"'
            sentence = f"safety check: {sentence}" if sentence else ""
        if classes:
            attributes += f' class="{" ".join(classes)}"'
        if sentence:
            attributes += f' title="{escape(sentence)}"'
        rows.append(f"<div{attributes}>{markup or ' '}</div>")
    # Open on the kernel's own work, with the declarations before it folded away.
    work = (n for n, line in enumerate(lines) if line.span.line and line.text.lstrip()[:1] != ".")
    first = next(work, 0)
    if first > _MIN_FOLDED and len(rows) > _VISIBLE_LINES:
        summary = f"<summary><font color={GREY}>{first} lines of declarations</font></summary>"
        rows[:first] = [f"<details>{summary}{''.join(rows[:first])}</details>"]
    return "".join(rows) + _break(remark)


def _clip(line: str) -> str:
    return line if len(line) <= _MAX_WIDTH else line[:_MAX_WIDTH] + " …"


def _break(text: str) -> str:
    return f"<div class=kn-break>{text}</div>" if text else ""

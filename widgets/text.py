"""The panel as text: a plain summary for a saved notebook, and colours for a terminal."""

from __future__ import annotations

from .highlight import terminal_text
from .listing import abridged
from .panel import binding_text, launch_text
from .preview import describe, values_text
from .view import Run, time_text


def summary_text(run: Run) -> str:
    """It names no backend, time or generated code."""
    about = launch_text(run.launch) if run.launch else run.status
    lines = [f"{run.name}: {about}"]
    lines += [f"  {binding_text(binding)}" for binding in run.bindings]
    lines += run.warnings
    if run.report:
        lines.append(str(run.report))
    lines += [f"{r.name}: {describe(r.array)} = {values_text(r.array)}" for r in run.results]
    return "\n".join([*lines, *run.notes])


def terminal_panel(run: Run, coloured: bool) -> str:
    """The listing comes first, so that the results are still on the screen at the end."""
    lines = []
    if run.code and (listing := run.code.listing):
        shown, remark = abridged(listing)
        texts = [line.text for line in shown]
        if coloured:
            painted = terminal_text("\n".join(texts), listing.language).split("\n")
            texts = [
                f"\x1b[2m{line.text}\x1b[0m" if line.check else text
                for line, text in zip(shown, painted, strict=False)
            ]
        lines += [*texts, f"{remark}\n" if remark else ""]
    lines.append(summary_text(run))
    if run.launch:
        lines.append(f"Ran on {run.launch.backend} in {time_text(run.launch.seconds)}.")
    return "\n".join(lines)

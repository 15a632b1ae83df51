"""One warp's request at each line: the sectors that it fetches, or the banks that it hits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from kaio_nb.backends.messages import place
from kaio_nb.checker.counts import BANK_BYTES, BANKS, SECTOR_BYTES
from kaio_nb.checker.trace import Trace, WarpAccess

from . import drawing
from .drawing import Canvas, choices, code, figure, plural

_PITCH, _ROW, _LEFT = 3 * drawing.CHARACTER, 15, 48
_MAX_PATTERNS, _MAX_DEPTH = 4, 8


def warps_html(trace: Trace, full: bool = False) -> str:
    alike: dict[Hashable, list[WarpAccess]] = defaultdict(list)
    for access in trace.warps:
        alike[access.space, access.size, access.lanes, access.addresses].append(access)
    worst = sorted(alike.values(), key=lambda group: _waste(group[0]), reverse=True)
    shown = [group for group in alike.values() if group in worst[: 40 if full else _MAX_PATTERNS]]
    return choices([_fold(group, trace) for group in shown], shown.index(worst[0])) if shown else ""


def _used(access: WarpAccess) -> int:
    return len(set(access.addresses)) * access.size


def _waste(access: WarpAccess) -> int:
    """The sectors or passes that a better pattern would save."""
    return access.cost + (0 if access.space == "shared" else -_used(access) // SECTOR_BYTES)


def _fold(group: list[WarpAccess], trace: Trace) -> tuple[str, str]:
    """Accesses with the same pattern share a picture."""
    access = group[0]
    who = f"Warp {access.warp} of block {place(access.block, trace.grid)} {access.verb}"
    if access.space == "shared":
        cost, canvas = plural(access.cost, "bank conflict"), _banks(access)
        caption = (
            f"{who} shared memory. Each box is a word, with the first lane that asks for it. "
            "A bank serves one word at a time."
        )
        if access.size > BANK_BYTES:
            caption += " Elements this wide are served a part of the warp at a time."
    else:
        cost, canvas = plural(access.cost, "sector"), _sectors(access)
        caption = f"{who} {_used(access)} bytes. Memory moves whole sectors of {SECTOR_BYTES} bytes"
        wasted = access.cost * SECTOR_BYTES - _used(access)
        caption += f", so {wasted} more, shown pale, are wasted." if wasted else "."
    places = dict.fromkeys(f"line {a.line} {code(a.text)}" for a in group[:6])
    summary = f"{', '.join(places)}: {cost}"
    return summary, figure(caption, canvas.image(f"line {access.line}: {cost}"))


def _sectors(access: WarpAccess) -> Canvas:
    canvas, lanes = Canvas(), max(32, access.lanes[-1] + 1)
    numbers = sorted({address // SECTOR_BYTES for address in access.addresses})
    pitch = min(lanes * _PITCH / len(numbers), 8 * _PITCH)
    byte = (pitch - 3) / SECTOR_BYTES
    canvas.text(0, 11, "lane", fill=drawing.FAINT)
    canvas.row(_LEFT, 11, _PITCH, [str(n) if n in access.lanes else "·" for n in range(lanes)])
    canvas.text(0, 66, "sector", fill=drawing.FAINT)
    every = 1 + int((max(len(str(n)) for n in numbers) + 1) * drawing.CHARACTER // pitch)
    for position, number in enumerate(numbers):
        canvas.box(_LEFT + position * pitch, 54, pitch - 3, 16, drawing.BLANK)
        if position % every == 0:
            canvas.text(_LEFT + position * pitch, 83, str(number))

    def x(address: int) -> float:
        return (
            _LEFT + numbers.index(address // SECTOR_BYTES) * pitch + address % SECTOR_BYTES * byte
        )

    for address in sorted(set(access.addresses)):
        canvas.box(x(address), 54, max(3, access.size * byte), 16, "#3b82c4")
    for lane, address in zip(access.lanes, access.addresses, strict=True):
        canvas.line(_LEFT + (lane + 0.5) * _PITCH, 16, x(address) + access.size * byte / 2, 54)
    return canvas


def _banks(access: WarpAccess) -> Canvas:
    words: dict[int, dict[int, int]] = defaultdict(dict)  # for each bank, each word's first lane
    for lane, address in zip(access.lanes, access.addresses, strict=True):
        for word in range(address // BANK_BYTES, (address + access.size - 1) // BANK_BYTES + 1):
            words[word % BANKS].setdefault(word, lane)
    canvas, stacks = Canvas(), [list(words[bank].values()) for bank in range(BANKS)]
    canvas.text(0, 9, "bank", fill=drawing.FAINT)
    canvas.row(_LEFT, 9, _PITCH, [str(bank) for bank in range(BANKS)], drawing.FAINT)
    canvas.text(0, 26, "lane", fill=drawing.FAINT)
    canvas.box(_LEFT, 15, BANKS * _PITCH, _ROW, drawing.BLANK)
    deepest = max(map(len, stacks))
    for depth in range(min(deepest, _MAX_DEPTH)):
        y = 15 + depth * _ROW
        for bank in (bank for bank, stack in enumerate(stacks) if len(stack) > depth):
            fill = drawing.PALETTE[1 if depth and access.cost else 0]
            canvas.box(_LEFT + bank * _PITCH, y, _PITCH, _ROW, fill)
        canvas.row(_LEFT, y + 11, _PITCH, [str(s[depth]) if len(s) > depth else "" for s in stacks])
    if deepest > _MAX_DEPTH:
        totals = [str(len(stack) or "") for stack in stacks]
        canvas.text(0, 27 + _MAX_DEPTH * _ROW, "in all", fill=drawing.FAINT)
        canvas.row(_LEFT, 27 + _MAX_DEPTH * _ROW, _PITCH, totals)
    return canvas

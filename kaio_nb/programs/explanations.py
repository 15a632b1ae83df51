"""Traces what a kernel did wrong back to the host's line, where the cause lies there."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement

from kaio_nb import ir
from kaio_nb.checker.report import Finding
from kaio_nb.frontends.ptx.definition import POINTEES
from kaio_nb.frontends.ptx.inlining import GRID_BARRIER
from kaio_nb.programs.findings import Log, Site
from kaio_nb.programs.memory import Allocation, Arena
from kaio_nb.programs.runtime import Runtime
from kaio_nb.runtime.call import Call

IN_BYTES = "CUDA's sizes are in bytes: multiply the number of elements by sizeof of their type"
_TO_DEVICE = "allocate device memory with cudaMalloc, copy to it with cudaMemcpy, and pass that"
# Hints that speak of Python, by a word in each, and what a program should do.
_HINTS = {
    "device_array()": "cudaMalloc sets no byte: use cudaMemset or cudaMemcpy first, or see that "
    "each element is written before it is read",
    f"{ir.HEAP}=": "raise cudaLimitMallocHeapSize with cudaDeviceSetLimit before the first launch; "
    "kaio_nb's heap can have up to 128 MB",
    "--shared-bytes": "the third number in <<<...>>> gives the bytes of dynamic shared memory",
}
_SIGNS_OF_BYTES = re.compile(r"sizeof|[bB]yte|BYTE|\* *[48]\b|\b[48] *\*|[pP]itch")


@dataclass
class Arguments:
    """What a launch's pointers hold. `allocations` are by the name of their array.

    `offsets` has the array and the byte that each pointer parameter points to, and `strays` the
    freed allocation, if any, and the address of each that points to no memory of the device.
    """

    allocations: dict[str, Allocation] = field(default_factory=dict)
    offsets: dict[str, tuple[str, int]] = field(default_factory=dict)
    strays: dict[str, tuple[Allocation | None, int]] = field(default_factory=dict)
    arena: Arena | None = None
    call: Call | None = None


def explained(finding: Finding, given: Arguments, rt: Runtime, site: Site) -> Finding:
    assert given.call is not None
    kernel, launch, log = given.call.kernel.name, rt.log.span(site), rt.log
    hint = next((new for word, new in _HINTS.items() if word in finding.hint), finding.hint)
    message = finding.message.replace("it was given None", "the launch passed null")
    finding = replace(finding, message=_in_allocations(message, given, rt), hint=hint)
    name = _array_in(finding.message, given)
    if name == GRID_BARRIER and finding.kind == "out-of-bounds":
        message = f"{kernel} synchronises its whole grid, but this launch is not cooperative"
        hint = "launch it with cudaLaunchCooperativeKernel"
        return Finding("bad-launch", message, launch, hint, finding.span)
    if name in given.strays:
        freed, address = given.strays[name]
        if address in rt.symbols:
            variable = rt.symbols[address]().name
            message = f"{kernel} uses `{name}`, which is given the host's stand-in for `{variable}`"
            hint = "pass the address that cudaGetSymbolAddress gives, or name it in the kernel"
            return Finding("host-pointer", message, launch, hint, finding.span)
        if freed and freed.freed is not None:
            message = f"{kernel} uses `{name}`, whose memory was freed at {log.line(freed.freed)}"
            return Finding("use-after-free", message, launch, "free it later", finding.span)
        message = f"{kernel} uses `{name}`, which is given a host pointer, or one that is not set"
        return Finding("host-pointer", message, launch, _TO_DEVICE, finding.span)
    if (a := given.allocations.get(name)) is None:
        return finding
    if finding.kind == "out-of-bounds" and _has_a_byte_for_each_element(a, given.call, log):
        message = f"this asks for {a.size:,} bytes, too few for {kernel}: {finding.message}"
        return Finding("size-in-elements", message, log.span(a.site), IN_BYTES, finding.span)
    pointers = {p: byte for p, (array, byte) in given.offsets.items() if array == name}
    if len(pointers) > 1 or any(pointers.values()):
        size = given.call.arrays[name].dtype.itemsize
        places = " and ".join(f"`{p}` points to {name}[{b // size}]" for p, b in pointers.items())
        message = f"{finding.message} (here `{name}` is all of {rt.describe(a)}, and {places})"
        return replace(finding, message=message)
    return finding


def note_unwritten(note: Finding, given: Arguments, rt: Runtime) -> None:
    """A launch may well be meant for a part of an allocation, unless it is told the whole size.

    Otherwise the note on device memory waits to see whether the host asks for all of it.
    """
    assert given.call is not None
    name = note.message.partition(" ")[0]
    offsets = [byte for array, byte in given.offsets.values() if array == name]
    if (a := given.allocations.get(name)) is None or any(offsets):
        return
    if a.kind != "device" or _is_given(given.call.arrays[name].size, given.call):
        rt.log.add(note, is_note=True)
    else:
        rt.unwritten[a] = a.version + 1, note


def _is_given(count: int, call: Call) -> bool:
    """Whether it is an integer argument, or the product of two."""
    numbers = [1, *(n for _, n in call.binding.scalars.values() if isinstance(n, int))]
    return any(x * y == count for x, y in combinations_with_replacement(numbers, 2))


def _array_in(message: str, given: Arguments) -> str:
    """The first array whose element a message names, as in `x[3]` or `((f32*)x)[3]`."""
    names = "|".join(map(re.escape, (*given.strays, *given.allocations, GRID_BARRIER)))
    found = re.search(rf"(?<![\w.])({names})\)?\[", message)
    return found[1] if found else ""


def _in_allocations(message: str, given: Arguments, rt: Runtime) -> str:
    """Names the elements of the arena by the allocations that they are in."""
    if (arena := given.arena) is None:
        return message
    allocations, starts = list(arena.offsets), list(arena.offsets.values())

    def place(found: re.Match[str]) -> str:
        byte = int(found[1]) * arena.array.dtype.itemsize
        at = max(bisect_right(starts, byte) - 1, 0)
        return f"the word at byte {byte - starts[at]:,} of {rt.describe(allocations[at])}"

    return re.sub(rf"\b{POINTEES}\[(\d+)\]", place, message)


def _has_a_byte_for_each_element(a: Allocation, call: Call, log: Log) -> bool:
    threads, block = math.prod(call.grid) * math.prod(call.block), math.prod(call.block)
    is_count = threads - block < a.size <= threads or _is_given(a.size, call)
    widest = max(s.access.type.size for s in ir.accesses(call.function.body))
    return is_count and widest > 1 and not a.name and not counts_bytes(log, a.site)


def counts_bytes(log: Log, site: Site) -> bool:
    """Whether the statement there, or the definition of a name in it, shows a size in bytes.

    A library, which leaves no call of CUDA's there, is taken to count rightly.
    """
    source, texts, seen = log.span(site).source.text, [log.statement(site)], set[str]()
    for text in texts:
        if _SIGNS_OF_BYTES.search(text):
            return True
        for name in set(re.findall(r"[A-Za-z_]\w*", text)) - seen:
            seen.add(name)
            values = re.findall(rf"(?:#define +{name}\b|\b{name} *=(?!=))([^;\n]*)", source)
            texts += (value for value in values if not re.search(r"alloc *\(|\bnew\b", value))
    return not any("cuda" in text for text in texts)

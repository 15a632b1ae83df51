"""Puts records into words, the same words on every backend."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from kaio_nb import frontends, ir
from kaio_nb.backends.protocol import Launch, Outcome
from kaio_nb.passes.lowering.status import Record
from kaio_nb.support.errors import Dim3, KernelFault
from kaio_nb.support.source import Span

MAX_CHARACTERS = 8_000_000

# How each language writes a branch, and an array's length.
_GUARDS = {
    "python": ("if {}:", "len({name})"),
    "rust": ("if {} {{ ... }}", "{name}.len()"),
    "cuda": ("if ({})", "{extent}"),
}


class Shaped(Protocol):
    @property
    def grid(self) -> Dim3: ...

    @property
    def block(self) -> Dim3: ...


def position(number: int, shape: Dim3) -> Dim3:
    """The (x, y, z) of a thread or block from its number."""
    return number % shape[0], number // shape[0] % shape[1], number // (shape[0] * shape[1])


def number_of(position: Sequence[int], shape: Dim3) -> int:
    return sum(int(at) * math.prod(shape[:axis]) for axis, at in enumerate(position))


def place(number: int, shape: Dim3) -> str:
    """A thread or block as people write it: `7`, or `(7, 2)` where there are two axes."""
    rank = 3 if shape[2] > 1 else 2 if shape[1] > 1 else 1
    return str(position(number, shape)[:rank]) if rank > 1 else str(number)


def thread_name(thread: int, block: int, launch: Shaped) -> str:
    return f"thread {place(thread, launch.block)} of block {place(block, launch.grid)}"


def format_text(text: ir.Text, values: Sequence[ir.Number]) -> str:
    remaining = iter(values)
    return "".join(p if isinstance(p, str) else _format(p, next(remaining)) for p in text)


def _format(field: ir.Field, value: ir.Number) -> str:
    if field.spec.startswith("%"):
        return field.spec % value
    type = field.value.type
    if field.spec == ir.Field.RUST:
        if type.is_float:
            return np.format_float_positional(type.numpy.type(value), trim="-").replace(
                "nan", "NaN"
            )
        return str(value).lower()
    if field.spec:
        return format(value, field.spec)
    # numpy gives the fewest digits that tell an f32 from its neighbours: 0.1, not 0.10000000149.
    return str(type.numpy.type(value) if type in (ir.F16, ir.F32) else value)


def printed(outcome: Outcome) -> str:
    """The kernel's output: by block, then thread, then program order, and up to any fault."""
    records = sorted(outcome.prints, key=lambda record: (record.block, record.thread))
    if fault := outcome.fault:
        records = [r for r in records if (r.block, r.phase) <= (fault.block, fault.phase)]
    pieces, room = [], MAX_CHARACTERS
    for record in records:
        if isinstance(record.site, ir.Print):
            pieces.append(format_text(record.site.text, record.values))
            if (room := room - len(pieces[-1])) < 0:
                limit = f"a launch prints {MAX_CHARACTERS:,} characters at most"
                return f"{''.join(pieces)[:MAX_CHARACTERS]}\n... and more: {limit}\n"
    text = "".join(pieces)
    if outcome.prints_dropped and not fault:
        text += (
            f"... and {outcome.prints_dropped:,} more prints: a launch shows "
            f"{len(outcome.prints):,} at most, so print from fewer threads\n"
        )
    return text


def fault_error(record: Record, launch: Launch) -> KernelFault:
    site = record.site
    detail = f"{thread_name(record.thread, record.block, launch)} got here"
    if isinstance(site, ir.Check):
        kind, message, hint = site.kind, format_text(site.text, record.values), site.hint
    else:
        assert not isinstance(site, ir.Print)
        kind = "out-of-bounds"
        message, values, hint = _out_of_bounds(site.access, record, launch, site.span)
        detail += f" with {values}" if values else ""
    if kind == "out-of-bounds" and frontends.detect(site.span.source.text) == "triton":
        hint = "each load and store needs a `mask` that leaves out the offsets outside the array"
    return KernelFault(
        message,
        site.span,
        hint,
        detail,
        kind=kind,
        block=position(record.block, launch.grid),
        thread=position(record.thread, launch.block),
    )


def _out_of_bounds(
    access: ir.Access, record: Record, launch: Launch, span: Span
) -> tuple[str, str, str]:
    rank, name = len(access.axes), access.name or access.buffer.name
    indices = [int(value) for value in record.values[:rank]]
    shape = [int(value) for value in record.values[rank:]]
    bad = next((a for a in range(rank) if not 0 <= indices[a] < shape[a]), 0)
    if rank == 1 and access.unit != access.type.size:
        # The axis counts bytes, and its extent leaves room for the last access.
        size = access.buffer.dtype.size
        indices = [indices[0] * access.unit // size]
        shape = [((shape[0] - 1) * access.unit + access.type.size) // size if shape[0] else 0]

    language = frontends.detect(span.source.text)
    if language == "cuda" and -(2**58) < indices[bad] < -(2**48):  # less our address of the array
        return f"this pointer is null, and does not point into {name}", "", "set it on every path"
    subscripts = ("][" if language == "cuda" else ", ").join(map(str, indices))
    message = f"{name}[{subscripts}] is out of bounds: {name} has shape {tuple(shape)}"
    named = {a.text: i for a, i in zip(access.axes, indices, strict=True) if a.text != str(i)}
    values = ", ".join(f"{text} = {index}" for text, index in named.items() if text)
    return message, values, _hint(access, bad, indices[bad], shape[bad], record, launch, language)


def _hint(
    access: ir.Access,
    axis: int,
    index: int,
    extent: int,
    record: Record,
    launch: Launch,
    language: str,
) -> str:
    """A guard is suggested only where it can be true."""
    branch, length = _GUARDS.get(language, _GUARDS["cuda"])
    name, text = access.name or access.buffer.name, access.axes[axis].text
    space, block = access.buffer.space, math.prod(launch.block)
    if language == "python" and len(access.axes) > 1:
        length = "{name}.shape[{axis}]"
    length = length.format(name=name, axis=axis, extent=extent)
    computed = bool(text) and not text.lstrip("-").isdigit()
    if re.search(r"\b(as|if|and|or)\b|[&|^<>=?]", text):
        text = f"({text})"
    if index < 0:
        cause = "negative indices do not wrap around in a kernel"
        if re.fullmatch(r"-[\w.]+( *- *\d+)?", text) and index >= -extent:
            return f"{cause}; count from the end with `{length} - {text[1:]}`"
        guard = f"; guard the access with `{branch.format(f'{text} >= 0')}`" if computed else ""
        return f"{'the index is negative' if index < -extent else cause}{guard}"
    if space == "shared" and access.buffer.shape is None:
        return (
            f"the launch has {launch.shared_bytes} bytes of dynamic shared memory; "
            "--shared-bytes or shared_bytes= sets that"
        )
    if not extent:
        return f"{name} is empty, so no index is valid"
    if 0 < 2**32 - index <= block:
        return "an unsigned number that goes below 0 becomes huge: test it before you subtract"
    if space == "shared" and record.block and index == record.block * block + record.thread:
        return f"each block has its own {name}: index it by the thread's place in its block"
    is_first = not (record.block or record.thread)
    if (
        is_first
        or (text and not computed)
        or re.search(rf"(^|\+ *){re.escape(length)}( *\+|$)", text)
    ):
        return f"the last valid index is {extent - 1}: correct the index, or the loop that gives it"
    guard = f"guard the access with `{branch.format(f'{text} < {length}')}`"
    guard = guard if text else "test the index against the array's length"
    if space != "global":
        cause = f"a block has {block} threads; " if space == "shared" else ""
        return f"{cause}make {name} larger, or {guard}"
    threads = math.prod(launch.grid) * block
    return f"the launch has {threads} threads; {guard}" if threads > extent else guard

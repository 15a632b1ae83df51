"""Turns calls of vprintf into prints, once it is known which format strings they can be given."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import takewhile

from kaio_nb import ir
from kaio_nb.frontends.ptx.facts import Facts
from kaio_nb.frontends.ptx.machine import Machine
from kaio_nb.frontends.ptx.regions import MemoryRegion, unresolved

_CONVERSION = re.compile(
    r"%(-?\*|[-+ #0]*\d{0,4}(?:\.\d{0,4})?)(hh|h|ll|l|z|t|j|)(.|\Z)", re.DOTALL
)
_BASES = {"d": 10, "i": 10, "u": 10, "o": 8, "x": 16, "X": 16}
_INT_SIZES = {"hh": 1, "h": 2, "": 4}


def expand_printfs(m: Machine, body: ir.Body, facts: Facts) -> ir.Body:
    def expand(body: ir.Body) -> ir.Body:
        with m.nested() as result:
            for s in body:
                if isinstance(s, ir.Print) and s in m.printfs:
                    m.span = s.span
                    _call(m, facts, *ir.fields(s.text))
                else:
                    m.emit(ir.map_bodies(s, expand))
        return tuple(result)

    return expand(body)


def _call(m: Machine, facts: Facts, format: ir.Operand, arguments: ir.Operand) -> None:
    formats = sorted(facts.of(format).regions, key=lambda region: region.base)
    if not formats or any(region.string is None for region in formats):
        raise m.unreadable("a printf whose format is not a string literal")
    strings = facts.stored_in(arguments)
    _for_each(m, format, formats, lambda text: _print(m, text, arguments, strings))


def _for_each(
    m: Machine, pointer: ir.Operand, regions: list[MemoryRegion], use: Callable[[str], None]
) -> None:
    """Emit `use` of whichever of these strings the pointer is at."""
    for region in regions:
        with m.when(m.op("eq", pointer, region.pointer)):
            use(region.string or "")


def _print(m: Machine, format: str, arguments: ir.Operand, strings: list[MemoryRegion]) -> None:
    text: list[str | ir.Field] = []
    offset = 0

    def take(type: ir.Scalar) -> ir.Operand:
        nonlocal offset
        offset += -offset % type.size + type.size
        address = m.displace(arguments, offset - type.size)
        return m.load(unresolved("generic", address, type, type.size))

    def flush() -> None:
        if parts := tuple(part for part in text if part != ""):
            m.emit(ir.Print(parts, m.span))
        text.clear()

    pieces = _CONVERSION.split(format)
    for at in range(0, len(pieces) - 1, 4):
        before, flags, length, letter = pieces[at : at + 4]
        text.append(before)
        if letter == "%":
            text.append("%")
        elif "*" in flags:
            if letter not in _BASES:
                raise m.unreadable(f"`%{flags}{length}{letter}` in the format of a printf")
            flush()
            width = take(ir.I32)
            width = m.op("neg", m.op("abs", width)) if "-" in flags else width
            _print_padded(m, _field(m, "", length, letter, take), _BASES[letter], width)
        elif letter == "s":
            flush()
            _print_string(m, take(ir.I64), f"%{flags}s", strings)
        else:
            text.append(_field(m, flags, length, letter, take))
            if len(ir.fields(tuple(text))) == ir.MAX_FIELDS:
                flush()
    text.append(pieces[-1])
    flush()


def _field(
    m: Machine, flags: str, length: str, letter: str, take: Callable[[ir.Scalar], ir.Operand]
) -> ir.Field:
    if letter in _BASES:
        size, is_signed = _INT_SIZES.get(length, 8), letter in "di"
        value = m.cast(take(ir.I64 if size == 8 else ir.I32), ir.integer(size, is_signed))
        return ir.Field(value, f"%{flags}{'d' if letter in 'iu' else letter}")
    if letter and letter in "fFeEgG":
        return ir.Field(take(ir.F64), f"%{flags}{letter}")
    if letter == "c":
        return ir.Field(m.cast(take(ir.I32), ir.U8), f"%{flags}c")
    if letter == "p":
        return ir.Field(m.cast(take(ir.I64), ir.U64), f"%#{flags}x")
    raise m.unreadable(f"`%{flags}{length}{letter}` in the format of a printf")


def _print_padded(m: Machine, field: ir.Field, base: int, width: ir.Operand) -> None:
    """A print's format is fixed, so the spaces are printed one by one. A negative `width` has
    them follow the integer."""
    type, value = field.value.type, m.cast(field.value, ir.I64)
    is_negative = m.op("lt", value, 0) if type.is_signed else ir.FALSE
    size = m.cast(m.op("select", is_negative, m.op("neg", value), value), ir.U64)
    length = m.op("add", m.cast(is_negative, ir.I32), 1)
    for power in takewhile(lambda n: n <= type.max, (base**k for k in range(1, 64))):
        length = m.op("add", length, m.cast(m.op("ge", size, power), ir.I32))

    def pad(to: ir.Operand) -> None:
        space, one = (ir.Print((" ",), m.span),), ir.const(ir.I32, 1)
        m.emit(ir.For(ir.Label("spaces"), ir.Temp(ir.I32), length, to, one, space, m.span, 1))

    pad(width)
    m.emit(ir.Print((field,), m.span))
    pad(m.op("neg", width))


def _print_string(m: Machine, pointer: ir.Operand, spec: str, regions: list[MemoryRegion]) -> None:
    """A literal is printed whole, and any other string by characters, with no padding."""
    done, loop = ir.Label("printed"), ir.Label("characters")

    def literal(text: str) -> None:
        m.emit(ir.Print((spec % text,), m.span))
        m.emit(ir.Break(done, m.span))

    with m.nested() as body:
        _for_each(m, pointer, [r for r in regions if r.string is not None], literal)
        count = ir.Slot(ir.I64)
        m.write(count, ir.const(ir.I64, 0))
        with m.nested() as iteration:
            printed = m.read(count)
            character = m.load(unresolved("generic", m.op("add", pointer, printed), ir.U8, 1))
            ends = m.op("eq", m.cast(character, ir.I32), 0)
            if "." in spec:
                ends = m.op("or", ends, m.op("ge", printed, int(spec.split(".")[1][:-1] or 0)))
            with m.when(ends):
                m.emit(ir.Break(loop, m.span))
            m.emit(ir.Print((ir.Field(character, "%c"),), m.span))
            m.write(count, m.op("add", printed, 1))
        m.emit(ir.Loop(loop, tuple(iteration), m.span))
    m.emit(ir.Block(done, tuple(body), m.span))

"""Reads the variables of the source, with their types and places, from the DWARF in `-G` PTX."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kaio_nb import ir
from kaio_nb.ir import SourceType

# The numbers are those of the DWARF 2 standard, chapter 7.
_ARRAY, _CLASS, _PARAMETER, _MEMBER, _STRUCT, _UNION, _BASE_CLASS = 1, 2, 5, 13, 19, 23, 28
_POINTERS, _VARIABLE, _BLOCK, _INLINED, _FUNCTION = (15, 16, 31, 66), 52, 11, 29, 46
_LOCATION, _NAME, _SIZE, _UPPER_BOUND, _ORIGIN, _COUNT, _OFFSET = 2, 3, 11, 47, 49, 55, 56
_BIT_SIZE, _FILE, _ENCODING, _SPECIFICATION, _TYPE, _SYMBOL = 13, 58, 62, 71, 73, 0x2007
_LOW_PC, _HIGH_PC, _LINE = 17, 18, 59
_FLOAT, _SIGNED = 4, (5, 6)
_HALVES = {"__half": ir.F16, "__nv_bfloat16": ir.BF16}
_ADDRESS, _PLUS, _REGISTER = 3, 35, 0x90
_FIXED_FORMS = {1: 8, 5: 2, 6: 4, 7: 8, 11: 1, 12: 1, 16: 4, 17: 1, 18: 2, 19: 4, 20: 8, 25: 0}
_BLOCK_FORMS = {3: 2, 4: 4, 10: 1}
_STRING_FORM, _HEADER_BYTES = 8, 11

_SECTION = re.compile(r"\.section\s+\.debug_(\w+)\s*\{([^}]*)\}")
_DATA = re.compile(r"\.b(\d+) +(.*)")


@dataclass(frozen=True)
class Residence:
    """Where a variable that is declared at `line` lives, if that is in registers of a `routine`.

    `registers` has each label from which another holds it, with "" for one that always does.
    It is in scope between the two labels of `scope`, which may be its routine's `outermost`.
    """

    routine: str
    line: int
    registers: tuple[tuple[str, str], ...]
    scope: tuple[str, str]
    outermost: bool


@dataclass(frozen=True)
class SourceVariable:
    """It is `offset` bytes into the PTX variable `symbol`, if it is in memory.

    For a pointer, `pointee` is the type that it points to. A parameter has its `function`'s symbol.
    """

    name: str
    file: int
    type: SourceType
    pointee: SourceType
    symbol: str = ""
    offset: int = 0
    function: str = ""
    residence: Residence | None = None


@dataclass(eq=False)
class _Entry:
    tag: int
    attributes: dict[int, Any]
    parent: _Entry | None = None
    children: list[_Entry] = field(default_factory=list)


class _Cursor:
    """A symbol stands in the first byte of its field."""

    def __init__(self, data: list[int | str], at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, count: int) -> list[Any]:
        self.at += count
        return self.data[self.at - count : self.at]

    def fixed(self, size: int) -> Any:
        data = self.take(size)
        return data[0] if data and isinstance(data[0], str) else int.from_bytes(data, "little")

    def leb128(self) -> int:
        value = shift = 0
        while (byte := self.fixed(1)) >= 128:
            value, shift = value | (byte - 128) << shift, shift + 7
        return int(value | byte << shift)

    def value(self, form: int) -> Any:
        if form in _FIXED_FORMS:
            return self.fixed(_FIXED_FORMS[form])
        if form in _BLOCK_FORMS:
            return self.take(self.fixed(_BLOCK_FORMS[form]))
        if form == _STRING_FORM:
            return bytes(self.take(self.data.index(0, self.at) + 1 - self.at)[:-1]).decode()
        return self.leb128()


def split_debug_info(ptx: str) -> tuple[str, list[SourceVariable]]:
    """The text without its debugging sections, and the variables that they describe."""
    sections = dict(_SECTION.findall(ptx))
    unit = _Unit(*(_assembled(sections.get(name, "")) for name in ("abbrev", "info", "loc")))
    return _SECTION.sub("", ptx), list(unit.variables())


def _assembled(text: str) -> list[int | str]:
    data: list[int | str] = []
    for bits, values in _DATA.findall(text):
        if bits == "8":
            data += map(int, values.split(","))
        elif values.strip().isdecimal():
            data += int(values).to_bytes(int(bits) // 8, "little")
        else:
            data += [values.strip(), *bytes(int(bits) // 8 - 1)]
    return data


class _Unit:
    def __init__(
        self, abbreviations: list[int | str], info: list[int | str], locations: list[int | str]
    ) -> None:
        self._locations = locations
        self._entries: dict[int, _Entry] = {}
        self._types: dict[int, SourceType] = {}
        layouts, cursor = {}, _Cursor(abbreviations)
        while code := cursor.leb128():
            tag, has_children, fields = cursor.leb128(), cursor.fixed(1), []
            while any(pair := (cursor.leb128(), cursor.leb128())):
                fields.append(pair)
            layouts[code] = tag, has_children, fields
        parents, cursor = [_Entry(0, {})], _Cursor(info, _HEADER_BYTES)
        while parents and (start := cursor.at) < len(cursor.data):
            if not (code := cursor.leb128()):
                parents.pop()
                continue
            tag, has_children, fields = layouts[code]
            entry = _Entry(tag, {name: cursor.value(form) for name, form in fields}, parents[-1])
            self._entries[start] = entry
            parents[-1].children.append(entry)
            parents += [entry] * has_children

    def variables(self) -> Iterator[SourceVariable]:
        for parent in self._entries.values():
            for entry in (e for e in parent.children if e.tag in (_VARIABLE, _PARAMETER)):
                function = parent.attributes.get(_SYMBOL, "") * (entry.tag == _PARAMETER)
                name, file, type = (self._get(entry, a) for a in (_NAME, _FILE, _TYPE))
                place = _place(entry.attributes.get(_LOCATION))
                pointee = self._entries[type].attributes.get(_TYPE, 0) if type else 0
                types = self._type(type), self._type(pointee)
                residence = self._residence(entry)
                yield SourceVariable(name or "", file, *types, *place, function, residence)

    def _residence(self, entry: _Entry) -> Residence | None:
        location, scopes = entry.attributes.get(_LOCATION), []
        places = self._listed(location) if isinstance(location, str) else [("", location)]
        registers = tuple((label, name) for label, place in places if (name := _register(place)))
        outer = entry.parent
        while outer and outer.tag in (_BLOCK, _INLINED):
            scopes.append(outer)
            outer = outer.parent
        if not (registers and outer and outer.tag == _FUNCTION):
            return None
        ends = [*scopes, outer][0].attributes
        return Residence(
            self._get(outer, _SYMBOL) or self._get(outer, _NAME),
            self._get(entry, _LINE) or 0,
            registers,
            (ends.get(_LOW_PC, ""), ends.get(_HIGH_PC, "")),
            [scope.tag for scope in scopes] in ([], [_BLOCK]),
        )

    def _listed(self, reference: str) -> Iterator[tuple[str, object]]:
        """The first label and the expression of each range, for such as `.debug_loc+133`."""
        cursor = _Cursor(self._locations, int(reference.partition("+")[2] or 0))
        while label := cursor.fixed(8):
            cursor.fixed(8)
            yield label, cursor.take(cursor.fixed(2))

    def _get(self, entry: _Entry, attribute: int) -> Any:
        """An inlined copy, or a definition, leaves out what its original or declaration has."""
        given = entry.attributes
        original = self._entries.get(given.get(_ORIGIN) or given.get(_SPECIFICATION, 0))
        return given.get(attribute, original and self._get(original, attribute))

    def _type(self, reference: int) -> SourceType:
        if reference not in self._types:
            self._types[reference] = self._read_type(reference)
        return self._types[reference]

    def _number(self, reference: int) -> ir.Scalar | None:
        """The one type of number that a type is made of, if it is."""
        entry = self._entries.get(reference)
        if entry is None or entry.tag in _POINTERS:
            return ir.U64 if entry else None
        given = entry.attributes
        if given.get(_NAME) in _HALVES:
            return _HALVES[given[_NAME]]
        if entry.tag in (_STRUCT, _CLASS, _UNION):
            members = (c.attributes for c in entry.children if _OFFSET in c.attributes)
            numbers = {self._number(member[_TYPE]) for member in members}
            return numbers.pop() if len(numbers) == 1 else None
        if _ENCODING not in given:
            return self._number(given.get(_TYPE, 0))
        if given[_ENCODING] == _FLOAT:
            return {4: ir.F32, 8: ir.F64}.get(given[_SIZE])
        return ir.integer(given[_SIZE], given[_ENCODING] in _SIGNED) if given[_SIZE] <= 8 else None

    def _read_type(self, reference: int) -> SourceType:
        if (entry := self._entries.get(reference)) is None:
            return SourceType(0)
        given = entry.attributes
        if entry.tag in _POINTERS:
            return SourceType(8, is_pointer=True, of=self._number(given.get(_TYPE, 0)))
        if given.get(_NAME) in _HALVES:
            return SourceType(2, of=_HALVES[given[_NAME]])
        if _ENCODING in given:
            return SourceType(given[_SIZE], of=self._number(reference))
        if entry.tag in (_STRUCT, _CLASS, _UNION):
            parts = (c.attributes for c in entry.children if c.tag in (_MEMBER, _BASE_CLASS))
            members = tuple(
                # Setting a bit field reads the bits beside it, so its bytes count as padding.
                (0, "", SourceType(0))
                if _BIT_SIZE in p
                else (_Cursor(p[_OFFSET], 1).leb128(), p.get(_NAME, ""), self._type(p[_TYPE]))
                for p in parts
                if _OFFSET in p
            )
            return SourceType(given.get(_SIZE, 0), members=members)
        type = self._type(given[_TYPE]) if _TYPE in given else SourceType(given.get(_SIZE, 0))
        for axis in reversed(entry.children) if entry.tag == _ARRAY else ():
            count = axis.attributes.get(_COUNT, axis.attributes.get(_UPPER_BOUND, -1) + 1)
            type = SourceType(count * type.size, type, count)
        return type


def _register(location: object) -> str:
    """NVIDIA's number for a register is the letters of its name."""
    if not isinstance(location, list) or (cursor := _Cursor(location)).fixed(1) != _REGISTER:
        return ""
    number = cursor.leb128()
    name = number.to_bytes(-(-number.bit_length() // 8), "big").decode(errors="replace")
    return name if cursor.at == len(location) else ""  # or else it holds only a piece


def _place(location: object) -> tuple[str, int]:
    """A location is an expression, or else refers to a list of registers."""
    if not isinstance(location, list) or (cursor := _Cursor(location)).fixed(1) != _ADDRESS:
        return "", 0
    return cursor.fixed(8), cursor.leb128() if cursor.fixed(1) == _PLUS else 0

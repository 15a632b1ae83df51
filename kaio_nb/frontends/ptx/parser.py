"""Parses PTX. Any instruction is accepted here: what it means is settled when a kernel is read."""

from __future__ import annotations

import math
from collections import ChainMap
from dataclasses import dataclass, replace

from kaio_nb import ir
from kaio_nb.frontends.ptx.lexer import END, Tokens, is_name, number
from kaio_nb.frontends.ptx.syntax import (
    TILE_MEMORY,
    TYPES,
    Displaced,
    Group,
    Immediate,
    Instruction,
    Label,
    Link,
    Name,
    Negated,
    Operand,
    Place,
    Program,
    Register,
    Routine,
    Variable,
    function_address,
    instruction,
)
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import Source, Span

MAX_NESTING = 64
MAX_VARIABLE_BYTES = 1 << 30

_LINKAGE = (".visible", ".extern", ".weak", ".common")
_SPACES = (".reg", ".param", ".local", ".shared", ".const", ".global")
_OPAQUE = (".texref", ".samplerref", ".surfref")
_CLOSERS = {"{": "}", "(": ")", "[": "]"}
_DIGITS = "0123456789"


@dataclass(frozen=True)
class _Family:
    """The registers that `%r<9>` declares, which are made as they are used."""

    count: int
    type: ir.Scalar | None
    lanes: int


_Scope = ChainMap[str, Operand | _Family]


def parse_program(source: Source) -> Program:
    return _Parser(source).program()


class _Parser:
    def __init__(self, source: Source) -> None:
        self.tokens = Tokens(source)
        self.scope: _Scope = ChainMap({"%reserved_smem_offset_1": TILE_MEMORY})
        self.result = Program(source, {}, {}, {})
        self.origins: tuple[tuple[int, int], ...] = ()
        self.inlined: dict[tuple[str, ...], tuple[tuple[int, int], ...]] = {}

    def program(self) -> Program:
        tokens = self.tokens
        while tokens.next != END:
            if tokens.next in _LINKAGE or tokens.next == ";":
                tokens.take()
            elif tokens.next in (".entry", ".func"):
                self.routine()
            elif tokens.next in _SPACES[2:]:
                for variable in self.declaration():
                    if isinstance(variable, Variable):
                        self.result.variables[variable.name] = variable
            elif not self.directive():
                raise tokens.unexpected("a directive such as .entry")
        return self.result

    def directive(self) -> bool:
        """Read a directive that declares nothing, if one is next."""
        tokens = self.tokens
        if tokens.accept(".version"):
            tokens.take()
        elif tokens.accept(".target"):
            tokens.name()
            while tokens.accept(","):
                tokens.name()
        elif tokens.accept(".address_size"):
            if tokens.next != "64":
                raise tokens.error("only `.address_size 64` is supported")
            tokens.take()
        elif tokens.accept(".file"):
            index = tokens.integer()
            self.result.files[index] = tokens.take().strip('"')
            tokens.rest_of_line()
        elif tokens.accept(".loc"):
            self.location()
        elif tokens.next in (".pragma", ".alias", ".callprototype", ".calltargets"):
            self.skip_past(";")
        elif tokens.accept(".section"):
            self.skip_past("}")
        else:
            return False
        return True

    def skip_past(self, text: str) -> None:
        while self.tokens.take() != text:
            pass

    def location(self) -> None:
        file, line = self.tokens.integer(), self.tokens.integer()
        rest = self.tokens.rest_of_line()
        origins: tuple[tuple[int, int], ...] = ((file, line),)
        if "inlined_at" in rest:
            origins += self.inlined.get(tuple(rest[-3:]), ())[:MAX_NESTING]
        self.inlined[(str(file), str(line), *rest[:1])] = origins
        if line:
            self.origins = origins

    def routine(self) -> None:
        tokens = self.tokens
        is_entry = tokens.take() == ".entry"
        self.scope = self.scope.new_child()
        self.origins = ()
        results = self.formals()
        line, name = tokens.line, tokens.name()
        params = self.formals()
        block = max_threads = None
        while tokens.next.startswith("."):
            if self.directive():
                continue
            if tokens.next in (*_LINKAGE, *_SPACES, ".entry", ".func"):
                raise tokens.unexpected("`{` or `;`")
            setting, values = tokens.take(), []
            while tokens.next[:1].isdigit():
                values.append(tokens.integer())
                tokens.accept(",")
            if setting == ".reqntid" and values:
                x, y, z = (*values, 1, 1)[:3]
                block = (x, y, z)
            elif setting == ".maxntid" and values:
                max_threads = math.prod(values)
        body = None if tokens.accept(";") else self.body()
        self.scope = self.scope.parents
        known = self.result.routines.get(name)
        if known is None or known.body is None:
            self.result.routines[name] = Routine(
                name, line, is_entry, results, params, body, block, max_threads
            )
        elif body is not None:
            raise CompileError(f"`{name}` is defined twice", Span(tokens.source, line))

    def formals(self) -> tuple[Operand, ...]:
        formals: list[Operand] = []
        if self.tokens.accept("("):
            while not self.tokens.accept(")"):
                if formals:
                    self.tokens.expect(",")
                if self.tokens.next not in (".param", ".reg"):
                    raise self.tokens.unexpected("`.param`")
                formals += self.declaration(single=True)
        return tuple(formals)

    def body(self) -> tuple[Instruction | Label, ...]:
        tokens, outside = self.tokens, len(self.scope.maps)
        items: list[Instruction | Label] = []
        branches: list[tuple[int, _Scope]] = []
        tables: list[tuple[Label, _Scope]] = []
        if tokens.next != "{":
            raise tokens.unexpected("`{`")
        while True:
            if tokens.accept("{"):
                self.scope = self.scope.new_child()
                self.limit_nesting(len(self.scope.maps))
            elif tokens.accept("}"):
                self.scope = self.scope.parents
                if len(self.scope.maps) == outside:
                    break
            elif tokens.next in _SPACES:
                self.declaration()
            elif tokens.next in (*_LINKAGE, ";", END):
                tokens.take()
            elif tokens.next[0] != "." or not self.directive():
                item = self.statement()
                if isinstance(item, Instruction) and item.opcode in ("bra", "brx"):
                    branches.append((len(items), self.scope))
                if isinstance(item, Label) and item.targets:
                    tables.append((item, self.scope))
                items.append(item)
        # A label may be declared after its use, and may hide one of an outer scope.
        for table, scope in tables:
            table.targets[:] = [_label(target, scope) for target in table.targets]
        for index, scope in branches:
            branch = items[index]
            assert isinstance(branch, Instruction)
            operands = tuple(_label(operand, scope) for operand in branch.operands)
            items[index] = replace(branch, operands=operands)
        return tuple(items)

    def limit_nesting(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self.tokens.error(f"brackets are nested more than {MAX_NESTING} deep")

    def statement(self) -> Instruction | Label:
        tokens = self.tokens
        line = tokens.line
        guard = self.operand() if tokens.accept("@") else None
        if not is_name(tokens.next):
            raise tokens.unexpected("an instruction")
        name = tokens.take()
        if guard is None and tokens.accept(":"):
            label = Label(name)
            self.declare(name, label, line)
            if tokens.accept(".branchtargets"):
                label.targets.extend(self.operands(";"))
            return label
        while tokens.next.startswith(".") and tokens.line == line and number(tokens.next) is None:
            name += tokens.take()
        operands = self.operands(";")
        for operand in operands if name.startswith("mov") else ():
            if isinstance(operand, Name) and operand.text in self.result.routines:
                self.result.addressed[operand.text] = None
        return instruction(name, operands, Place(line, self.origins), guard)

    def operands(self, closer: str, depth: int = 0) -> tuple[Operand, ...]:
        self.limit_nesting(depth)
        if self.tokens.accept(closer):
            return ()
        operands = [self.operand(depth)]
        while self.tokens.accept(","):
            operands.append(self.operand(depth))
        self.tokens.expect(closer)
        return tuple(operands)

    def operand(self, depth: int = 0) -> Operand:
        tokens = self.tokens
        if tokens.next in _CLOSERS:
            mark = tokens.take()
            items = self.operands(_CLOSERS[mark], depth + 1)
            if mark != "[" or len(items) != 1:
                return Group(mark, items)
            if isinstance(items[0], Displaced) and not items[0].bracketed:
                return replace(items[0], bracketed=True)
            return Displaced(items[0], 0, True)
        if tokens.accept("!"):
            return Negated(self.named())
        if not is_name(tokens.next):
            return Immediate(self.literal())
        operand = self.named()
        if tokens.accept("|"):
            return Group("|", (operand, self.named()))
        if tokens.next in ("+", "-"):
            return Displaced(operand, self.integer(), False)
        if isinstance(operand, Variable) and tokens.accept("["):
            offset = self.integer() * operand.type.size
            tokens.expect("]")
            return Displaced(operand, offset, True)
        return operand

    def integer(self) -> int:
        value = self.literal()
        if not isinstance(value, int):
            raise self.tokens.error("an offset must be an integer")
        return value

    def literal(self) -> int | float | ir.Const:
        """A signed number, or a sum of products of integers."""
        value = self.signed()
        if not isinstance(value, int):
            return value
        total = 0
        while self.tokens.next in ("+", "-", "*"):
            multiply = self.tokens.accept("*")
            term = self.signed()
            if not isinstance(term, int):
                raise self.tokens.error("only integers can be computed in an operand")
            total, value = (total, value * term % 2**64) if multiply else (total + value, term)
        return total + value

    def signed(self) -> int | float | ir.Const:
        negative = False
        while self.tokens.next in ("+", "-"):
            negative ^= self.tokens.take() == "-"
        value = number(self.tokens.next)
        if value is None:
            raise self.tokens.unexpected("an operand")
        self.tokens.take()
        if isinstance(value, ir.Const):
            return ir.from_bits(value.type, value.bits ^ negative << value.type.bits - 1)
        return -value if negative else value

    def named(self) -> Operand:
        text = self.tokens.name()
        stem, _, lane = text.partition(".")
        found = self.look_up(stem)
        if not lane and found is not None:
            return found
        if isinstance(found, Group) and len(lane) == 1:
            index = max("xyzw".find(lane), "rgba".find(lane))
            if 0 <= index < len(found.items):
                return found.items[index]
        return Name(text)

    def look_up(self, name: str) -> Operand | None:
        stem = name.rstrip(_DIGITS)
        for names in self.scope.maps:
            found = names.get(name)
            if found is not None and not isinstance(found, _Family):
                return found
            family = names.get(f"{stem}<") if 0 < len(name) - len(stem) < 10 else None
            if isinstance(family, _Family) and int(name[len(stem) :]) < family.count:
                made = names[name] = _register(name, family.type, family.lanes)
                return made
        return None

    def declare(self, name: str, thing: Operand | _Family, line: int) -> None:
        # At the top level, a definition may follow an .extern declaration.
        if name in self.scope.maps[0] and len(self.scope.maps) > 1:
            span = Span(self.tokens.source, line)
            raise CompileError(f"`{name.rstrip('<')}` is declared twice", span)
        self.scope[name] = thing

    def declaration(self, single: bool = False) -> list[Operand]:
        tokens = self.tokens
        space = tokens.take()[1:]
        type_name, lanes = self.attributes()
        type = TYPES.get(type_name)
        declared: list[Operand] = []
        while True:
            line, name = tokens.line, tokens.name()
            if space == "reg" and not single and tokens.accept("<"):
                self.declare(f"{name}<", _Family(tokens.integer(), type, lanes), line)
                tokens.expect(">")
            else:
                declared.append(
                    _register(name, type, lanes)
                    if space == "reg"
                    else self.variable(name, space, type_name, lanes, line)
                )
                self.declare(name, declared[-1], line)
            if single:
                return declared
            if not tokens.accept(","):
                tokens.expect(";")
                return declared

    def attributes(self) -> tuple[str, int]:
        tokens, type_name, lanes = self.tokens, "", 1
        while tokens.next.startswith("."):
            word = tokens.next
            if word[1:] in TYPES or word in (".b128", *_OPAQUE):
                type_name = word[1:]
            elif word in (".v2", ".v4"):
                lanes = int(word[2])
            elif word not in (".align", ".ptr", ".attribute", *_SPACES):
                raise tokens.error(f"`{word}` is not a type or an attribute")
            tokens.take()
            if word == ".align":
                tokens.integer()
            elif word == ".attribute":
                self.skip_past(")")
        if not type_name:
            raise tokens.unexpected("a type such as .f32")
        return type_name, lanes

    def variable(self, name: str, space: str, type_name: str, lanes: int, line: int) -> Variable:
        tokens = self.tokens
        if type_name == "pred":
            raise tokens.error("only a register can be a .pred")
        type = TYPES.get(type_name, ir.I64)
        shape: list[int | None] = []
        while tokens.accept("["):
            shape.append(None if tokens.next == "]" else self.integer())
            tokens.expect("]")
        unit = type.size * lanes * (2 if type_name == "b128" else 1)
        size = None if None in shape else unit * math.prod(n or 0 for n in shape)
        if size is not None and not 0 <= size <= MAX_VARIABLE_BYTES:
            raise tokens.error(f"`{name}` must have from 0 to {MAX_VARIABLE_BYTES} bytes")
        data, links = self.initial_value(type) if tokens.accept("=") else (b"", ())
        if data:
            size = len(data) if size is None else size
            if len(data) > size:
                raise tokens.error(f"`{name}` has more initial values than elements")
        untyped = type_name[1:].isdigit() and type_name[0] == "b"
        is_array = bool(shape) or lanes > 1
        return Variable(name, space, type, size, line, data, untyped, is_array, links)

    def table(self, type: ir.Scalar) -> bytes:
        texts, encoded = self.tokens.next[1:-1].split(","), {}
        for text in set(texts):
            if (value := number(text.strip())) is None:
                raise self.tokens.unexpected("numbers with commas between them")
            encoded[text] = _encoded(value, type)
        self.tokens.take()
        return b"".join(map(encoded.__getitem__, texts))

    def initial_value(self, type: ir.Scalar) -> tuple[bytes, tuple[Link, ...]]:
        tokens, data, links, depth = self.tokens, bytearray(), list[Link](), 0
        while True:
            while tokens.accept("{"):
                depth += 1
            if tokens.next.startswith("{"):
                data += self.table(type)
            elif is_name(tokens.next):
                data += _encoded(self.initial_address(len(data), links), type)
            else:
                value = self.literal()
                if isinstance(value, int) and tokens.accept("("):  # a mask of one of its bytes
                    byte = max(value.bit_length() // 8 - 1, 0)
                    value = self.initial_address(len(data) - byte, links) >> 8 * byte & 255
                    tokens.expect(")")
                data += _encoded(value, type)
            while depth and tokens.accept("}"):
                depth -= 1
            if not depth:
                return bytes(data), tuple(dict.fromkeys(links))
            tokens.expect(",")

    def initial_address(self, start: int, links: list[Link]) -> int:
        """A function's. That of a variable is not known yet, so it gives 0 and adds a link."""
        tokens = self.tokens
        name = tokens.name()
        if name == "generic" and tokens.accept("("):
            name = tokens.name()
            tokens.expect(")")
        if name in self.result.routines:
            self.result.addressed[name] = None
            return function_address(name)
        links.append(Link(start, name, self.integer() if tokens.next in ("+", "-") else 0))
        return 0


def constant(value: int | float | ir.Const, type: ir.Scalar) -> ir.Const:
    """A literal as an instruction of `type` sees it."""
    if isinstance(value, ir.Const):
        if value.type.size == type.size:
            return ir.from_bits(type, value.bits)
        value = value.value
    if isinstance(value, float) and type.is_int and type.size >= 4:
        return ir.from_bits(type, ir.const(ir.F32 if type.size == 4 else ir.F64, value).bits)
    return ir.const(type, value)


def _encoded(value: int | float | ir.Const, type: ir.Scalar) -> bytes:
    return constant(value, type).bits.to_bytes(type.size, "little")


def _register(name: str, type: ir.Scalar | None, lanes: int) -> Operand:
    if lanes == 1:
        return Register(name, type)
    return Group("{", tuple(Register(f"{name}.{lane}", type) for lane in "xyzw"[:lanes]))


def _label(operand: Operand, scope: _Scope) -> Operand:
    if isinstance(operand, (Name, Label)):
        found = scope.get(operand.text if isinstance(operand, Name) else operand.name)
        if isinstance(found, Label):
            return found
    return operand

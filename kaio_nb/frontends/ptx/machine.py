"""The state that instructions act on, while they are turned into IR: registers and variables.

A register is bits. It holds a value of whatever type was last put in it, and is converted when an
instruction wants another. Each assignment also writes the register's slot, which is read only
where the value is not in scope. `cleanup` later drops the native slots and types the rest.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.ptx.context import Context, Unreadable
from kaio_nb.frontends.ptx.heap import Heap
from kaio_nb.frontends.ptx.names import plain_name
from kaio_nb.frontends.ptx.parser import constant
from kaio_nb.frontends.ptx.regions import Declared, MemoryRegion, Regions
from kaio_nb.frontends.ptx.special import special_register
from kaio_nb.frontends.ptx.syntax import (
    Displaced,
    Group,
    Immediate,
    Name,
    Negated,
    Operand,
    Register,
    Variable,
)
from kaio_nb.frontends.ptx.textures import Texture
from kaio_nb.support.errors import CompileError

CLOCKS = frozenset(map(Name, ("%clock", "%clock64", "%globaltimer")))
SINK = Name("_")
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}


def signed(type: ir.Scalar) -> ir.Scalar:
    return ir.integer(type.size, True)


def unsigned(type: ir.Scalar) -> ir.Scalar:
    return ir.integer(type.size, False)


class Machine(ir.Builder):
    def __init__(self, context: Context, declared: Mapping[Variable, Declared]) -> None:
        super().__init__()
        self.context = context
        self.regions = Regions()
        self.variables: dict[Variable, MemoryRegion] = {}
        # A .param variable is a register for each offset that was stored to, unless its address
        # is taken: then it is among `variables`.
        self.params: dict[Variable, dict[int, Register]] = {}
        self.carry = Register("carry", ir.BOOL)
        self.named_barriers: ir.Buffer | None = None
        self.has_arrivals = self.waits_for_copies = False
        self.heap: Heap | None = None
        self.cycles: ir.Slot | None = None  # counts instructions, in a kernel that reads the clock
        self.is_emulated = False  # something is slower or more limited than on a GPU
        self.textures: list[Texture] | None = []
        self.subscripts: dict[tuple[int, int], tuple[Register, int]] = {}
        self.marked: dict[Hashable, ir.Buffer] = {}
        self.printfs: set[ir.Statement] = set()
        self._declared = declared
        self._dynamic: MemoryRegion | None = None
        self._slots: dict[Register, ir.Slot] = {}
        self._known: dict[Register, ir.Operand] = {}
        self._journal: list[Register] = []
        self._same_bits: dict[ir.Operand, ir.Operand] = {}
        self._conditions: dict[ir.Operand, tuple[str, tuple[ir.Operand, ...]]] = {}

    def error(self, message: str, hint: str = "") -> CompileError:
        return CompileError(message, self.span, hint)

    def unreadable(self, what: str) -> Unreadable:
        return Unreadable(what, self.span)

    @contextmanager
    def nested(self) -> Iterator[list[ir.Statement]]:
        mark = len(self._journal)
        with super().nested() as body:
            yield body
        self.forget(self._journal[mark:])

    def forget(self, registers: Iterable[Register]) -> None:
        for register in registers:
            self._known.pop(register, None)

    def get(self, operand: Operand, type: ir.Scalar, truncate: bool = False) -> ir.Operand:
        """The operand as a `type`. To `truncate` lets a register be wider than that."""
        match operand:
            case Register():
                return self._register(operand, type, truncate)
            case Immediate():
                return constant(operand.value, type)
            case Negated() if type is ir.BOOL:
                return self.negate(self.get(operand.operand, type))
            case Variable() if type.is_int and type.size >= 4:
                return self.address_of(operand, type)
            case Displaced(bracketed=False) if type.is_int and type.size >= 4:
                return self.displace(self.get(operand.base, type), operand.offset)
            case Name() if self.cycles and operand in CLOCKS:
                time, count = ir.Temp(ir.I64), self.read(self.cycles)
                register = "%clock64" if operand.text == "%clock" else operand.text
                self.emit(ir.Intrinsic((time,), "clock", (count,), self.span, (register,)))
                return self.resize(time, type)
            case Name():
                value = special_register(self, operand.text, self.context)
                return self.retype(value, type) if type.size == 4 else self.cast(value, type)
        raise self.error(f"an operand should be a register or a number: {_spelt(type)}")

    def number(self, operand: Operand, type: ir.Scalar) -> ir.Operand:
        """The operand as a `type`, widened for arithmetic."""
        return self.cast(self.get(operand, type), type.widened)

    def bits(self, operand: Operand, type: ir.Scalar) -> ir.Operand:
        """The operand in whichever type of that size needs no conversion."""
        if isinstance(operand, Register) and operand in self._known:
            self._check_size(operand, type, False)
            return self._known[operand]
        return self.get(operand, type)

    def put(self, operand: Operand, value: ir.Operand, extend: bool = False) -> None:
        """To `extend` lets the register be wider than the value."""
        if not isinstance(operand, Register):
            if operand == SINK:
                return
            if isinstance(operand, Name):
                special_register(self, operand.text, self.context)
            raise self.error("the result must go to a register")
        held = self._check_size(operand, value.type, extend)
        if held.size > value.type.size:
            whole = value if value.type.is_int else self.retype(value, unsigned(value.type))
            value = self.cast(whole, signed(held))
        self.write(self._slot(operand, held), value)
        self._known[operand] = value
        self._journal.append(operand)

    def items(self, operand: Operand, count: int) -> tuple[Operand, ...]:
        """The elements of a vector operand."""
        items = operand.items if isinstance(operand, Group) and operand.mark == "{" else (operand,)
        if len(items) != count:
            raise self.error(f"an operand has {len(items)} elements, where {count} are needed")
        return items

    def retype(self, value: ir.Operand, type: ir.Scalar) -> ir.Operand:
        """The same bits as another type."""
        if value.type is type:
            return value
        value = self.original(value)
        if value.type is type:
            return value
        if isinstance(value, ir.Const):
            return ir.from_bits(type, value.bits)
        result = self.op(
            "cast" if type.is_int and value.type.is_int else "bitcast", value, type=type
        )
        self._same_bits[result] = value
        return result

    def original(self, value: ir.Operand) -> ir.Operand:
        return self._same_bits.get(value, value)

    def resize(self, value: ir.Operand, type: ir.Scalar) -> ir.Operand:
        """The low bits of `value`, or its bits with zeros above."""
        if value.type.size != type.size:
            if value.type.size < type.size or not value.type.is_int:
                value = self.retype(value, unsigned(value.type))
            value = self.cast(value, type if type.is_int else unsigned(type))
        return self.retype(value, type)

    def compare(self, name: str, a: ir.Operand, b: ir.Operand) -> ir.Operand:
        result = self.op(name, a, b)
        if not a.type.is_float:
            self._conditions[result] = (name, (a, b))
        return result

    def negate(self, condition: ir.Operand) -> ir.Operand:
        if isinstance(condition, ir.Const):
            return ir.const(ir.BOOL, not condition.value)
        name, args = self._conditions.get(condition, ("", ()))
        if name == "not":
            return args[0]
        if name:
            return self.compare(_OPPOSITES[name], *args)
        result = self.op("not", condition)
        self._conditions[result] = ("not", (condition,))
        return result

    def displace(self, address: ir.Operand, offset: int) -> ir.Operand:
        return self.op("add", address, offset) if offset else address

    def address(self, operand: Operand) -> ir.Operand:
        """The address in brackets, which is as wide as its register."""
        if not (isinstance(operand, Displaced) and operand.bracketed):
            raise self.error("an address must stand in brackets, as in [%rd1 + 4]")
        base = operand.base
        if isinstance(base, Register):
            wide = base.type is None or base.type.size != 4
        else:
            wide = not isinstance(base, Variable) or base.space == "global"
        return self.displace(self.get(base, ir.I64 if wide else ir.I32), operand.offset)

    def address_of(self, variable: Variable, type: ir.Scalar) -> ir.Operand:
        if variable not in self.variables:
            self.variables[variable] = self._allocate(variable)
        pointer = self.variables[variable].pointer
        return self.retype(pointer, type) if type.size == 8 else self.cast(pointer, type)

    def _allocate(self, variable: Variable) -> MemoryRegion:
        name, space, size = plain_name(variable.name), variable.space, variable.size
        if size is None and space != "shared":
            raise self.error(f"`{name}` is declared, but it is not defined with a size")
        if size is None and self._dynamic:
            return self._dynamic
        declared = self._declared.get(variable, Declared())
        if declared.dtype is None and not variable.untyped:
            declared = replace(declared, dtype=variable.type)
        if variable.links and variable.is_literal:  # each thread fills in a copy of its own
            declared = replace(declared, internal=True)
        elif space in ("const", "global") and declared.data is None:
            declared = replace(declared, data=variable.data.ljust(size or 0, b"\0"))
        space = "local" if space == "param" else space
        region = self.regions.add_variable(name, space, size, declared, self.span)
        if size is None:
            self._dynamic = region
        return region

    def _register(self, register: Register, type: ir.Scalar, truncate: bool) -> ir.Operand:
        held = self._check_size(register, type, truncate)
        value = self._known.get(register)
        if value is None:
            slot = self._slot(register, held)
            value = ir.Temp(type if type.size == held.size else held, slot.name)
            self.emit(ir.Read(value, slot, self.span))
            self._known[register] = value
            self._journal.append(register)
        return self.resize(value, type)

    def _slot(self, register: Register, type: ir.Scalar) -> ir.Slot:
        if register not in self._slots:
            name = "" if self.context.is_compiled else register.name.lstrip("%")
            self._slots[register] = ir.Slot(type, name)
        return self._slots[register]

    def _check_size(self, register: Register, type: ir.Scalar, may_be_wider: bool) -> ir.Scalar:
        held = register.type
        if held is None:
            raise self.unreadable(f"the 128-bit register `{register.name}`")
        fits = held.size == type.size or (may_be_wider and held.size > type.size)
        if not fits or (held is ir.BOOL) != (type is ir.BOOL):
            needed = _spelt(type)
            raise self.error(f"`{register.name}` is {_spelt(held)}, where {needed} is needed")
        return held


def _spelt(type: ir.Scalar) -> str:
    return "a predicate" if type is ir.BOOL else f"a {type.bits}-bit value"

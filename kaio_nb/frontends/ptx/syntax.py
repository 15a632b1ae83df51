"""What the parser makes of PTX text. Names are already resolved to what they declare."""

from __future__ import annotations

import re
import zlib
from dataclasses import dataclass, field

from kaio_nb import ir
from kaio_nb.support.source import Source

# The symbols of a file's private names have a hash of its path.
PATH_HASH = re.compile(r"(?<=_GLOBAL__N__)[0-9a-f]{8}|(?<=_INTERNAL_)[0-9a-f]{8}")
_LITERAL = re.compile(r"(\$str|__unnamed|__cudart).*|.*\$\d+")
# Untyped bits and packed pairs are held as signed integers.
TYPES: dict[str, ir.Scalar] = {
    "pred": ir.BOOL,
    **{f"{k}{8 * size}": ir.integer(size, k != "u") for k in "bsu" for size in (1, 2, 4, 8)},
    **{t.name: t for t in (ir.F16, ir.BF16, ir.F32, ir.F64)},
    "tf32": ir.F32,
    "f16x2": ir.I32,
    "bf16x2": ir.I32,
}


@dataclass(frozen=True, slots=True, eq=False)
class Register:
    """`type` is None for one that no instruction here can use, such as a .b128."""

    name: str
    type: ir.Scalar | None


@dataclass(frozen=True, slots=True)
class Link:
    """The 8 bytes from `start` of an initial value hold the address of `symbol`, plus `offset`."""

    start: int
    symbol: str
    offset: int


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    """Named memory. `size` is None for an array whose length is left open.

    `data` is its initial value, with zeros in place of the addresses that its `links` name.
    """

    name: str
    space: str
    type: ir.Scalar
    size: int | None
    line: int
    data: bytes = b""
    untyped: bool = False
    is_array: bool = False
    links: tuple[Link, ...] = ()

    @property
    def is_literal(self) -> bool:
        """Whether it is a string or a table that the compiler made, and numbered as it liked."""
        return bool(_LITERAL.fullmatch(self.name))


# The shared memory that a GPU reserves for cooperative groups' tiles of more than one warp. It
# starts with their barriers, which are zero.
TILE_MEMORY = Variable("tile_memory", "shared", ir.U32, 288, 0, is_array=True)
TILE_BARRIERS = 5


@dataclass(frozen=True, slots=True, eq=False)
class Label:
    """`targets` are those of a .branchtargets list."""

    name: str
    targets: list[Operand] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Name:
    """A function, a special register, the sink `_`, or something undeclared."""

    text: str


@dataclass(frozen=True, slots=True)
class Immediate:
    """A float written as its bits is a constant of that width."""

    value: int | float | ir.Const


@dataclass(frozen=True, slots=True)
class Negated:
    operand: Operand


@dataclass(frozen=True, slots=True)
class Displaced:
    """`base + offset`, which is an access where it stands in brackets."""

    base: Operand
    offset: int
    bracketed: bool


@dataclass(frozen=True, slots=True)
class Group:
    """`{a, b}`, `(a, b)`, `[a, b]` or `a|b`, told apart by `mark`."""

    mark: str
    items: tuple[Operand, ...]


Operand = Register | Variable | Label | Name | Immediate | Negated | Displaced | Group


@dataclass(frozen=True, slots=True)
class Place:
    """A line of the text, and the (file, line) pairs that .loc gives it, innermost call first."""

    line: int
    origins: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Instruction:
    """`name` is as written, and the next three are its parts."""

    name: str
    opcode: str
    modifiers: tuple[str, ...]
    types: tuple[str, ...]
    operands: tuple[Operand, ...]
    place: Place
    guard: Operand | None = None


Item = Instruction | Label


def instruction(
    name: str, operands: tuple[Operand, ...], place: Place, guard: Operand | None = None
) -> Instruction:
    opcode, *parts = name.split(".")
    modifiers = tuple([part for part in parts if part not in TYPES])
    types = tuple([part for part in parts if part in TYPES])
    return Instruction(name, opcode, modifiers, types, operands, place, guard)


def leaves(operand: Operand) -> list[Operand]:
    """The registers, names and numbers that an operand is made of."""
    match operand:
        case Group():
            return [leaf for item in operand.items for leaf in leaves(item)]
        case Displaced():
            return leaves(operand.base)
        case Negated():
            return leaves(operand.operand)
    return [operand]


@dataclass(frozen=True, eq=False)
class Routine:
    """An .entry or a .func. One that is only declared has no `body`.

    `block` is its .reqntid, and `max_threads` the product of its .maxntid.
    """

    name: str
    line: int
    is_entry: bool
    results: tuple[Operand, ...]
    params: tuple[Operand, ...]
    body: tuple[Instruction | Label, ...] | None
    block: tuple[int, int, int] | None = None
    max_threads: int | None = None


def function_address(name: str) -> int:
    """It is the same in every compilation, so that a pointer in memory stays valid."""
    return zlib.crc32(PATH_HASH.sub("", name).encode()) >> 1 | 1


@dataclass(frozen=True)
class Program:
    """`storage` has the present bytes of the .global variables, which its kernels share.

    `addressed` are the functions whose address is taken.
    """

    source: Source
    routines: dict[str, Routine]
    variables: dict[str, Variable]
    files: dict[int, str]
    storage: dict[Variable, bytearray] = field(default_factory=dict)
    addressed: dict[str, None] = field(default_factory=dict)

    @property
    def entries(self) -> list[Routine]:
        return [r for r in self.routines.values() if r.is_entry and r.body is not None]

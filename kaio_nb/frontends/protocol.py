"""What a front end gives the runtime: parsed kernels, which lower to IR for given types."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.records import source_type
from kaio_nb.support.errors import CompileError, Dim3
from kaio_nb.support.source import Source, Span

NO_DEFAULT = object()


@dataclass(frozen=True)
class Parameter:
    """A parameter as declared. What the source leaves open is None, or the kind "any".

    "int" and "float" are plain numbers. A `flat` array is seen as one C-contiguous axis, whatever
    its rank, and a `dense` one keeps its rank but must be C-contiguous: the runtime copies other
    layouts in and out.

    A flat array of structs or complex numbers is seen as the numbers that make them up, unless
    `check_elements` refuses its dtype. Where `dtype` is set, that takes a `check_elements`.

    Each launch gets a fresh copy of an array that `is_scratch`, and keeps nothing of it. With one
    that `is_grid_barrier`, all its blocks must run at once. One that `takes_constants` compiles in
    None or a member of an enum. `adapt` first turns an argument into tuples of arrays, numbers and
    `ConstValue`s, or for a constant into something hashable. It leaves its own results as they are.
    """

    name: str
    span: Span
    kind: Literal["any", "array", "scalar", "int", "float", "const"] = "any"
    dtype: ir.Scalar | None = None
    ndim: int | None = None
    flat: bool = False
    dense: bool = False
    default: object = NO_DEFAULT
    complex: bool = False  # `dtype` is then that of each part
    pair: str = ""  # the name for a complex number that gives this parameter and the next
    check_elements: Callable[[np.dtype[Any]], None] | None = field(default=None, compare=False)
    is_scratch: bool = False
    is_grid_barrier: bool = False
    takes_constants: bool = False
    adapt: Callable[[object], object] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ArrayType:
    """`unit_axis` is the axis whose stride is 1, if any. See `ir.Buffer` for `group` and `wide`.

    A `complex` array is passed as floats, with a last axis of two that `ndim` counts. In the same
    way, each `record` is a row of words.
    """

    dtype: ir.Scalar
    ndim: int
    unit_axis: int | None
    group: int
    wide: bool = False
    complex: bool = False
    record: np.dtype[Any] | None = None

    @property
    def rank(self) -> int:
        """The axes that the user sees."""
        return self.ndim - (self.complex or self.record is not None)


@dataclass(frozen=True)
class ScalarType:
    """A `plain` number is i64 or f64 here, and the front end decides how wide it is passed."""

    dtype: ir.Scalar
    plain: bool = False


class NullType(ScalarType):
    """The type of None, which a `flat` array takes as a null pointer. It is passed as a 0."""


NULL = NullType(ir.U64)


def item_names(name: str, count: int, fields: tuple[str, ...]) -> list[str]:
    """Those of a tuple's items, as in `p[1]`, or `p.x` where they have `fields`."""
    return [f"{name}.{field}" for field in fields] or [f"{name}[{at}]" for at in range(count)]


@dataclass(frozen=True)
class TupleType:
    """A tuple of numbers, arrays and tuples, or the parts of a `complex` number.

    Each number is a parameter: see `scalars`. `fields` are the names of a named tuple's items.
    """

    items: tuple[ArgumentType, ...]
    complex: bool = False
    fields: tuple[str, ...] = ()

    def names(self, name: str) -> list[str]:
        return item_names(name, len(self.items), self.fields)

    def scalars(self, name: str) -> Iterator[tuple[str, ScalarType]]:
        """The numbers at every depth, in order, each with the name of its parameter."""
        for part, item in zip(self.names(name), self.items, strict=True):
            if isinstance(item, TupleType):
                yield from item.scalars(part)
            elif isinstance(item, ScalarType):
                yield part, item


@dataclass(frozen=True, eq=False)
class ConstValue:
    """The argument of a compile-time parameter. 1, 1.0 and True differ, as do 0.0 and -0.0."""

    value: object

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ConstValue):
            return False
        return self.value is other.value or (
            self.value == other.value and repr(self) == repr(other)
        )

    def __hash__(self) -> int:
        return hash(self.value)


ArgumentType = ArrayType | ScalarType | TupleType | ConstValue


@dataclass(frozen=True)
class Specialisation:
    """One argument type for each parameter, and what the kernel may ask about its target."""

    arguments: tuple[ArgumentType, ...]
    warp_size: int = 32


@dataclass(frozen=True)
class NativeKernel:
    """A kernel as PTX that a CUDA driver can run as it is, with no checks.

    `image` gives machine code to load in place of `ptx`, for a name such as "sm_90", and `lines`
    the PTX to show, with each line's source. The kernel may write the arrays named in `writable`,
    and `variables` are the bytes to put in its module's variables.

    With `places`, an array is only its address, and each parameter fills the bytes at an offset in
    one of the entry's, which have those `sizes`. Without, the entry takes the function's layout.
    """

    ptx: Source
    entry: str
    writable: frozenset[str]
    variables: Mapping[str, bytes] = field(default_factory=dict)
    places: Mapping[str, tuple[int, int]] | None = None
    sizes: Sequence[int] = ()
    image: Callable[[str], bytes] | None = None
    lines: Callable[[str | None], Iterable[tuple[str, Span]]] | None = None


@dataclass(frozen=True)
class Lowered:
    """`function` has a parameter for each argument that is not a `ConstValue`, in order, and one
    for each number or array in a tuple. After those come the `scratch` ones, which it turned out
    to need.

    `constants` are the outside numbers, tuples and dtypes that it used. `is_current` is called at
    each launch, and says whether they and its helpers are still what they were. An unchecked
    launch on a CUDA GPU runs `native`. That is the only way to run a kernel that is `unreadable`,
    whose function has only its parameters. `max_threads` is the most that the source allows a
    block. `warnings` are those of another compiler, which a check passes on as notes. Where that
    compiler has optimised `function`, `as_written` makes the one to check, or raises CompileError.
    `for_debugger` makes that one again, with every assignment to the user's variables.
    """

    function: ir.Function
    constants: Mapping[str, object] = field(default_factory=dict)
    is_current: Callable[[], bool] = lambda: True
    native: NativeKernel | None = None
    max_threads: int | None = None
    warnings: tuple[tuple[Span, str], ...] = ()
    as_written: Callable[[], ir.Function] | None = None
    for_debugger: Callable[[], ir.Function] | None = None
    unreadable: CompileError | None = None
    scratch: tuple[Parameter, ...] = ()


class Definition(Protocol):
    """One parsed function."""

    @property
    def name(self) -> str: ...

    @property
    def span(self) -> Span:
        """Where its name stands."""

    @property
    def block(self) -> Dim3 | None:
        """The block shape that the source asks for, if any."""

    def parameters(self, constants: Mapping[str, object]) -> tuple[Parameter, ...]:
        """`constants` here and in `lower` come before the names in the module's scope."""

    def lower(self, specialisation: Specialisation, constants: Mapping[str, object]) -> Lowered:
        """Raises CompileError for anything wrong with the source."""


@dataclass(frozen=True)
class Module:
    """A parsed cell or file.

    `helpers` are the objects to put in the notebook so that later cells can call them. `host` is
    the top-level Python that is no kernel or helper, with the other lines blanked. `notes` tell
    the user what was skipped. Whoever runs `host` in the scope calls `hosted` first: from then
    on the scope's values count, and not those that the source assigns.
    """

    language: str
    source: Source
    kernels: Mapping[str, Definition]
    helpers: Mapping[str, object] = field(default_factory=dict)
    host: str = ""
    notes: tuple[str, ...] = ()
    hosted: Callable[[], None] = lambda: None


class FrontEnd(Protocol):
    """The package of one language."""

    def parse(
        self,
        source: Source,
        scope: Mapping[str, object],
        entry: str | None,
        constants: Mapping[str, object],
    ) -> Module:
        """`scope` is the live namespace of the notebook or module: keep it, and do not copy it.

        An `entry` that the source can provide is among the module's kernels, under that name.
        """


def array_param(name: str, type: ArrayType, span: Span) -> ir.ArrayParam:
    """The IR parameter that the runtime knows how to fill."""
    fields = None if type.record is None else source_type(type.record)
    buffer = ir.Buffer(
        name, "global", type.dtype, group=type.group, wide=type.wide, span=span, source_type=fields
    )
    axes = range(type.ndim)
    shape = tuple(
        ir.Temp(ir.I64, f"{name}_len" if type.ndim == 1 else f"{name}_shape{a}") for a in axes
    )
    strides = tuple(
        ir.const(ir.I64, 1) if axis == type.unit_axis else ir.Temp(ir.I64, f"{name}_stride{axis}")
        for axis in axes
    )
    return ir.ArrayParam(name, buffer, shape, strides)

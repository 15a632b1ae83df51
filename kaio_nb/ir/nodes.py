"""Statements and kernels. Control flow is structured, and statements run in the order written.

Lanes of a warp that diverge at an `If`, or leave a `Block` or a loop early, reconverge at its end.
That decides which lanes take part in a warp operation.
"""

from __future__ import annotations

from typing import Any, ClassVar, Literal

from kaio_nb.ir.values import Access, Buffer, Operand, Slot, Temp
from kaio_nb.support.errors import Dim3
from kaio_nb.support.source import Source, Span
from kaio_nb.support.unguarded import dataclass

Scope = Literal["block", "device"]


@dataclass(frozen=True, slots=True, eq=False)
class Label:
    """The identity of a `Block` or a loop, for the exits that name it."""

    name: str = ""


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    """A pure operation from the table."""

    dest: Temp
    name: str
    args: tuple[Operand, ...]
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Read:
    dest: Temp
    slot: Slot
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Write:
    slot: Slot
    value: Operand
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Load:
    """A `volatile` load is made anew each time, and a loop may wait on it.

    A volatile load or store with a `scope` is atomic among those threads. Only the checker reads
    the scope of an access: generated code is right for the whole device.
    """

    dest: Temp
    access: Access
    span: Span
    volatile: bool = False
    scope: Scope | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Store:
    access: Access
    value: Operand
    span: Span
    volatile: bool = False
    scope: Scope | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Atomic:
    """An atomic operation from the table, on global or shared memory. A loop may wait on it.

    One that `keeps_nan` leaves an element that is a NaN as it is. No code generator sees that.
    """

    dest: Temp
    name: str
    access: Access
    args: tuple[Operand, ...]
    span: Span
    keeps_nan: bool = False
    scope: Scope = "device"


@dataclass(frozen=True, slots=True, eq=False)
class Collective:
    """A warp or block operation from the table, among the threads that reach it.

    `members` is the lane mask that the source passed, if any. It changes no result here, since
    front ends make the kernel honour it. The checker reports lanes that it names and do not come.
    """

    dest: Temp
    name: str
    args: tuple[Operand, ...]
    span: Span
    members: Operand | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Intrinsic:
    """An operation from the table in `intrinsics`, with any number of results.

    `options` are its compile-time settings, and `reads` and `writes` the memory that it touches.
    Passes replace it with plain statements, unless the target has instructions for it.
    """

    dests: tuple[Temp, ...]
    name: str
    args: tuple[Operand, ...]
    span: Span
    options: tuple[Any, ...] = ()
    reads: tuple[Buffer, ...] = ()
    writes: tuple[Buffer, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Barrier:
    """Orders the memory accesses of a block, or of the lanes of a warp that reach it together.

    A block barrier opens when each thread has ended or waits at a block barrier, this or another.
    The number of block barriers that a thread has passed is its phase.
    """

    scope: Literal["block", "warp"]
    span: Span
    members: Operand | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Fence:
    scope: Scope
    span: Span


@dataclass(frozen=True, slots=True)
class Field:
    """A value in a message. The host formats it: `spec` is printf's if it starts with "%", else
    Python's."""

    value: Operand
    spec: str = ""

    RUST: ClassVar[str] = "{}"  # the spec that shows a value as Rust does: `true`, `1`, `NaN`


Text = tuple[str | Field, ...]
MAX_FIELDS = 16


@dataclass(frozen=True, slots=True, eq=False)
class Print:
    """`text` includes its own line end."""

    text: Text
    span: Span


FaultKind = Literal["out-of-bounds", "division-by-zero", "assertion", "misaligned", "race"]


@dataclass(frozen=True, slots=True, eq=False)
class Check:
    """Unless `condition` holds, the thread faults and ends. An unchecked launch drops these.

    It does not make control divergent: after a fault, only the report has to be right.
    """

    kind: FaultKind
    condition: Operand
    text: Text
    span: Span
    hint: str = ""


# The `Span.via` of what a flattened position adds for y and z. It is 0 in a launch along x alone.
OTHER_AXES = "other axes"
BREAKPOINT: Text = ("breakpoint",)  # the text of a check that always holds, for the debugger


@dataclass(frozen=True, slots=True, eq=False)
class If:
    condition: Operand
    then: Body
    otherwise: Body
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """A body that `Break` can leave, such as an inlined helper."""

    label: Label
    body: Body
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    """Repeats its body until something leaves it."""

    label: Label
    body: Body
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class For:
    """`index` runs from `start` by `step` while it is short of `stop`. All four have one type.

    The step is not 0. `stop + step` may overflow only if the step is 1 or -1 or, until the function
    is specialised, if the type is i64. The index itself never wraps.
    `direction` is the step's sign, or 0 while that is unknown; code generators never see 0.
    `unroll` is the user's request. A `bounded` loop is known to end soon, so it need not watch for
    an interrupt.
    """

    label: Label
    index: Temp
    start: Operand
    stop: Operand
    step: Operand
    body: Body
    span: Span
    direction: int = 0
    unroll: bool = False
    bounded: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Break:
    """Go to the end of an enclosing `Block` or loop. Like any exit, it is last in its body."""

    label: Label
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Continue:
    """Go to the next iteration of an enclosing loop."""

    label: Label
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Return:
    """End the thread."""

    span: Span


Statement = (
    Op | Read | Write | Load | Store | Atomic | Collective | Barrier | Fence | Print | Check
    | If | Block | Loop | For | Break | Continue | Return | Intrinsic
)  # fmt: skip
Body = tuple[Statement, ...]


@dataclass(frozen=True, slots=True)
class ScalarParam:
    """One with `address_of` has no argument: it is where the host knows that array to start."""

    name: str
    value: Temp
    address_of: str = ""


@dataclass(frozen=True, slots=True)
class ArrayParam:
    """Strides count elements, and are constants where the kernel is specialised on them."""

    name: str
    buffer: Buffer
    shape: tuple[Temp, ...]
    strides: tuple[Operand, ...]


Param = ScalarParam | ArrayParam


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A kernel, with every helper inlined.

    `block` is the block shape that it is specialised on, if any. `wraps` says that the source
    overflows signed integers on purpose, as PTX does, so that overflow is no finding.
    `grid_limit` is the largest grid for which its 32-bit indices were proved, if there is one.
    `compiled_in` has the position, name and repr of each argument that has no parameter here.
    """

    name: str
    params: tuple[Param, ...]
    body: Body
    source: Source
    block: Dim3 | None = None
    warp_size: int = 32
    wraps: bool = False
    runs_past_faults: bool = False  # so one access's check says nothing about a later one
    drops_tails: bool = False  # a launch with no ragged tail gets a variant of its own
    is_checked: bool = True  # so an access with no check has been proved to need none
    grid_limit: Dim3 | None = None
    compiled_in: tuple[tuple[int, str, str], ...] = ()

    def layout(self) -> list[Buffer | Temp]:
        """The values that a launch passes, in order, on every backend.

        An array is its base, its shape and its strides that are not constants.
        """
        values: list[Buffer | Temp] = []
        for param in self.params:
            if isinstance(param, ScalarParam):
                values.append(param.value)
            else:
                values += [param.buffer, *param.shape]
                values += [stride for stride in param.strides if isinstance(stride, Temp)]
        return values


@dataclass(frozen=True, slots=True)
class Fragment:
    """A function of scalars, ready to be copied into a kernel. `result` is in scope at its end."""

    params: tuple[Temp, ...]
    body: Body
    result: Operand

"""Writes a kernel's LLVM module: the entry that claims blocks and runs them."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

from kaio_nb import ir
from kaio_nb.analysis.control_flow import is_unbounded
from kaio_nb.analysis.uniformity import Level, Uniformity, analyse
from kaio_nb.codegen.llvm import abi
from kaio_nb.codegen.llvm.addresses import Addresses, Arena
from kaio_nb.codegen.llvm.arithmetic import Arithmetic
from kaio_nb.codegen.llvm.atomics import Atomics
from kaio_nb.codegen.llvm.blocks import BlockWriter
from kaio_nb.codegen.llvm.control import MaskedControl
from kaio_nb.codegen.llvm.flow import Flow, unmasked_writes
from kaio_nb.codegen.llvm.groups import Grouping, streams
from kaio_nb.codegen.llvm.lanes import Lanes
from kaio_nb.codegen.llvm.machine import Machine, is_llvm_15
from kaio_nb.codegen.llvm.memory import VectorMemory
from kaio_nb.codegen.llvm.regions import Plan
from kaio_nb.codegen.llvm.reports import Reports
from kaio_nb.codegen.llvm.statements import Statements
from kaio_nb.codegen.llvm.text import METADATA, FunctionText
from kaio_nb.codegen.llvm.values import LLVM_TYPES, Affine, number, uniform
from kaio_nb.passes.lowering import status
from kaio_nb.passes.lowering.barriers import Phased, taking_turns, uniform_barriers, waiting_loops
from kaio_nb.passes.lowering.sign_tests import split_sign_tests
from kaio_nb.support.errors import Dim3
from kaio_nb.support.source import NOWHERE

# The more places a worker visits before it comes back to one, the less far ahead it should look.
_PREFETCH_BYTES = {"rows": 3072, "strips": 1024, "tiles": 192}


@dataclass(frozen=True)
class Module:
    """`code.lines` lie between `head` and `tail`.

    `arena_bytes` leaves out dynamic shared memory. A kernel that `polls` may run for ever, and one
    that `waits` may need later blocks to be running.
    """

    head: list[str]
    code: FunctionText
    tail: list[str]
    sites: list[status.Site]
    arena_bytes: int
    polls: bool
    waits: bool

    @cached_property
    def text(self) -> str:
        return "\n".join([*self.head, *self.code.lines, *self.tail, ""])


def write_module(
    function: ir.Function, block: Dim3, machine: Machine, in_order: bool = False
) -> Module:
    """Code that runs `in_order` finishes a block, or a group's phase, before it starts the next."""
    grouping = Grouping.choose(function, block, machine)
    function = grouping.transposed(function)
    waiting = waiting_loops(function)
    function = status.ending_at_checks(split_sign_tests(function))
    may_interleave = not (waiting or in_order) and math.prod(grouping.counts) > 1
    turns = taking_turns(grouping.as_warps(function)) if may_interleave else None
    phased = turns or uniform_barriers(function, waiting)
    function = phased.function
    uniformity = analyse(grouping.as_warps(function))

    code, arena = FunctionText(), Arena()
    op = Arithmetic(Lanes(code, grouping.width, machine))
    groups = math.prod(grouping.counts) if phased.joint else 1
    addresses = Addresses(op, arena, function.body, groups)
    reports = Reports(op, function, stop=code.label("block_end"))
    atomics = Atomics(addresses, arena, function.body)
    # Where nothing ties a block's rows together, their order cannot be seen.
    prints = any(isinstance(site, ir.Print) for site in reports.sites)
    is_loose = not (phased.joint or prints or grouping.axis or in_order)
    has_rows = grouping.counts[1:] != (1, 1)
    by_rows = is_loose and has_rows and streams(function.body)
    walk = "tiles" if has_rows and not by_rows else "strips" if turns else "rows"
    memory = VectorMemory(addresses, atomics, reports, _PREFETCH_BYTES[walk])
    statements = Statements(memory, uniformity, unmasked_writes(function.body))
    dropping = {s for s in reports.after_faults - phased.joint if _must_drop(s, phased, uniformity)}
    control = MaskedControl(statements, Flow(function.body, uniformity, dropping))
    writer = BlockWriter(control, Plan(phased, uniformity), grouping, arena)

    _read_arguments(function, statements)
    for axis, size in zip("xyz", block, strict=True):
        statements.positions[f"block_dim.{axis}"] = number(ir.I32, size)
    atomics.counters.clear()
    atomics.sums.clear()
    with code.scope():
        _for_each_block(statements, writer, by_rows)
    atomics.counters.flush()
    atomics.sums.flush()
    code.do("ret void")
    if is_llvm_15():
        code.spell_out_splats(grouping.width)

    head = [
        f'target triple = "{machine.code_triple}"',
        "",
        f"define void @{abi.ENTRY}(ptr %launch, ptr align {abi.ALIGNMENT} %arena, i64 %quota) "
        f"{machine.attributes} {{",
        "entry:",
        *code.allocas,
        f"  %dynamic = getelementptr i8, ptr %arena, i64 {arena.nbytes}",
    ]
    tail = ["}", "", *"\n".join(code.globals.values()).split("\n"), *METADATA]
    size = arena.nbytes + abi.MARGIN_BYTES
    return Module(head, code, tail, reports.sites, size, reports.polls, bool(waiting))


def _must_drop(s: ir.Statement, phased: Phased, uniformity: Uniformity) -> bool:
    """Whether it is a loop whose faulted lanes may not just leave it early and go on.

    What is proved after a `For` holds for any number of iterations, but the rest of the block must
    not get a variable from one that was cut short. A strip may have been any kind of loop.
    """
    if isinstance(s, ir.For) and phased.joint:
        written = {inner.slot for inner in ir.walk(s.body) if isinstance(inner, ir.Write)}
        if not written.isdisjoint(phased.turns.values()):
            return is_unbounded(s)
        return any(uniformity.value(slot) >= Level.BLOCK for slot in written)
    return isinstance(s, ir.Loop)


def _word(code: FunctionText, index: int, type: str = "i64") -> str:
    return code.value(f"load {type}, ptr {code.offset('%launch', 8 * index)}")


def _read_arguments(function: ir.Function, statements: Statements) -> None:
    code, op, bases = statements.code, statements.op, statements.memory.addresses.bases
    for index, parameter in enumerate(function.layout(), abi.VALUES):
        if isinstance(parameter, ir.Buffer):
            bases[parameter] = _word(code, index, "ptr")
            continue
        passed = {ir.F32: ir.F64, ir.BOOL: ir.U8}.get(parameter.type, parameter.type)
        value = uniform(passed, _word(code, index, LLVM_TYPES[passed]))
        statements.values[parameter] = op.cast(value, parameter.type)
    for buffer in ir.buffers(function.body):
        if buffer.space == "shared" and buffer.shape is None:
            bases[buffer] = "%dynamic"
    statements.positions["shared_bytes"] = Affine(ir.I32, _word(code, abi.SHARED_BYTES, "i32"))


def _chunk(code: FunctionText, counter: str, limit: str) -> str:
    """Guided self-scheduling: chunks shrink towards the end, so that workers finish together."""
    first = code.value(f"load atomic i64, ptr {counter} monotonic, align 8")
    left = code.value(f"sub i64 {limit}, {first}")
    size = code.value(f"ashr i64 {left}, {_word(code, abi.SHARE_BITS)}")
    for name, bound in (("smin", _word(code, abi.CHUNK)), ("smax", _word(code, abi.LEAST_CHUNK))):
        size = code.value(code.intrinsic(f"llvm.{name}.i64", "i64", ("i64", size), ("i64", bound)))
    return size


def _for_each_block(statements: Statements, writer: BlockWriter, by_rows: bool) -> None:
    """A chunk is run in strips: blocks that lie side by side along x.

    `by_rows` runs the first row of all a strip's blocks, then their second, and so on.
    """
    code, reports, positions = statements.code, statements.reports, statements.positions
    grid = [_word(code, abi.GRID + axis) for axis in range(3)]
    claim, strip, done = code.label("claim"), code.label("strip"), code.label("done")
    quota, current = code.variable("i64", "quota"), code.variable("i64", "first")
    code.do(f"store i64 %quota, ptr {quota}")

    def position(name: str, wide: str) -> None:
        positions[name] = Affine(ir.I32, code.value(f"trunc i64 {wide} to i32"))

    def stop_at_limit(block: str) -> None:
        code.leave_if(code.value(f"icmp sge i64 {block}, {reports.limit()}"), done, likely=False)

    for axis, size in zip("xyz", grid, strict=True):
        position(f"grid_dim.{axis}", size)
    code.place(claim)
    left = code.value(f"load i64, ptr {quota}")
    code.leave_if(code.value(f"icmp eq i64 {left}, 0"), done)
    code.do(f"store i64 {code.value(f'add i64 {left}, -1')}, ptr {quota}")
    counter = code.offset("%launch", 8 * abi.NEXT)
    chunk = _chunk(code, counter, reports.limit())
    claimed = code.value(f"atomicrmw add ptr {counter}, i64 {chunk} monotonic")
    code.do(f"store i64 {claimed}, ptr {current}")
    end = code.value(f"add i64 {claimed}, {chunk}")

    code.place(strip)
    first = code.value(f"load i64, ptr {current}")
    x, rest = (code.value(f"{name} i64 {first}, {grid[0]}") for name in ("urem", "udiv"))
    position("block_idx.y", code.value(f"urem i64 {rest}, {grid[1]}"))
    position("block_idx.z", code.value(f"udiv i64 {rest}, {grid[1]}"))
    room = [("i64", code.value(f"sub i64 {a}, {b}")) for a, b in ((end, first), (grid[0], x))]
    length = code.value(code.intrinsic("llvm.umin.i64", "i64", *room))
    left_edge, blocks = (code.value(f"trunc i64 {wide} to i32") for wide in (x, length))
    with ExitStack() as loops:
        if by_rows:
            stop_at_limit(first)
            writer.row = loops.enter_context(writer.grouping.rows(statements.op))
        at = loops.enter_context(code.count(blocks, "block"))
        block = code.value(f"add i64 {first}, {code.value(f'zext i32 {at} to i64')}")
        if not by_rows:
            stop_at_limit(block)
        elif reports.can_fault:
            is_past = code.value(f"icmp sgt i64 {block}, {reports.limit()}")
            code.leave_if(is_past, reports.stop, likely=False)
        positions["block_idx.x"] = Affine(ir.I32, code.value(f"add nsw i32 {left_edge}, {at}"))
        reports.start_block(block)
        with code.scope():
            writer.write()
        code.place(reports.stop)
        code.mark(NOWHERE)

    following = code.value(f"add i64 {first}, {length}")
    code.do(f"store i64 {following}, ptr {current}")
    code.branch(code.value(f"icmp slt i64 {following}, {end}"), strip, claim)
    code.place(done)

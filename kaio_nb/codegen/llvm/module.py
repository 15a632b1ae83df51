"""Writes a kernel's LLVM module: the entry that claims blocks and runs them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

from kaio_nb import ir
from kaio_nb.codegen import status
from kaio_nb.codegen.llvm import abi
from kaio_nb.codegen.llvm.addresses import Addresses, Arena
from kaio_nb.codegen.llvm.arithmetic import Arithmetic
from kaio_nb.codegen.llvm.atomics import Atomics
from kaio_nb.codegen.llvm.blocks import BlockWriter
from kaio_nb.codegen.llvm.control import Control
from kaio_nb.codegen.llvm.flow import Flow
from kaio_nb.codegen.llvm.groups import Grouping
from kaio_nb.codegen.llvm.lanes import Lanes
from kaio_nb.codegen.llvm.machine import Machine
from kaio_nb.codegen.llvm.memory import Memory
from kaio_nb.codegen.llvm.regions import Plan
from kaio_nb.codegen.llvm.reports import Reports
from kaio_nb.codegen.llvm.statements import Statements
from kaio_nb.codegen.llvm.text import METADATA, Code
from kaio_nb.codegen.llvm.values import LLVM_TYPES, Ramp, number, uniform
from kaio_nb.errors import Dim3
from kaio_nb.passes.barriers import uniform_barriers, waiting_loops
from kaio_nb.passes.uniformity import analyse
from kaio_nb.source import NOWHERE


@dataclass(frozen=True)
class Module:
    """`code.lines` lie between `head` and `tail`.

    `arena_bytes` leaves out dynamic shared memory. A kernel that `polls` may run for ever, and one
    that `waits` may need later blocks to be running.
    """

    head: list[str]
    code: Code
    tail: list[str]
    sites: list[status.Site]
    arena_bytes: int
    polls: bool
    waits: bool

    @cached_property
    def text(self) -> str:
        return "\n".join([*self.head, *self.code.lines, *self.tail, ""])


def write_module(function: ir.Function, block: Dim3, machine: Machine) -> Module:
    grouping = Grouping.choose(function, block, machine)
    function = grouping.turned(function)
    waiting = waiting_loops(function)
    phased = uniform_barriers(replace(function, body=_ending_at_checks(function.body)), waiting)
    function = phased.function
    uniformity = analyse(grouping.as_warps(function))

    code, arena = Code(), Arena()
    op = Arithmetic(Lanes(code, grouping.width, machine))
    groups = math.prod(grouping.counts) if phased.joint else 1
    addresses = Addresses(op, arena, function.body, groups)
    reports = Reports(op, function, stop=code.label("block_end"))
    atomics = Atomics(addresses, arena, function.body)
    statements = Statements(Memory(addresses, atomics, reports), uniformity)
    loops: set[ir.Statement] = {s for s in reports.after_faults if isinstance(s, ir.Loop)}
    control = Control(statements, Flow(function.body, uniformity, loops - phased.joint))
    writer = BlockWriter(control, Plan(phased, uniformity), grouping, arena)

    _read_arguments(function, statements)
    for axis, size in zip("xyz", block, strict=True):
        statements.positions[f"block_dim.{axis}"] = number(ir.I32, size)
    atomics.tallies.clear()
    with code.scope():
        _for_each_block(statements, writer)
    atomics.tallies.flush()
    code.do("ret void")

    head = [
        f'target triple = "{machine.triple}"',
        "",
        f"define void @{abi.ENTRY}(ptr %launch, ptr align {abi.ALIGNMENT} %arena, i64 %quota) "
        "nounwind {",
        "entry:",
        *code.allocas,
        f"  %dynamic = getelementptr i8, ptr %arena, i64 {arena.nbytes}",
    ]
    tail = ["}", "", *"\n".join(code.globals.values()).split("\n"), *METADATA]
    size = arena.nbytes + abi.MARGIN_BYTES
    return Module(head, code, tail, reports.sites, size, reports.polls, bool(waiting))


def _ending_at_checks(body: ir.Body) -> ir.Body:
    """Leave each `Check` only where it has failed, and end the thread after it."""
    return tuple(
        ir.If(s.condition, (), (s, ir.Return(s.span)), s.span)
        if isinstance(s, ir.Check)
        else ir.map_bodies(s, _ending_at_checks)
        for s in body
    )


def _word(code: Code, index: int, type: str = "i64") -> str:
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
    statements.positions["shared_bytes"] = Ramp(ir.I32, _word(code, abi.SHARED_BYTES, "i32"))


def _for_each_block(statements: Statements, writer: BlockWriter) -> None:
    code, reports, positions = statements.code, statements.reports, statements.positions
    grid = [_word(code, abi.GRID + axis, "i32") for axis in range(3)]
    for axis, size in zip("xyz", grid, strict=True):
        positions[f"grid_dim.{axis}"] = Ramp(ir.I32, size)
    chunk = _word(code, abi.CHUNK)
    claim, run, done = code.label("claim"), code.label("block"), code.label("done")
    quota, current, end = (code.variable("i64", hint) for hint in ("quota", "block", "end"))
    place = [code.variable("i32", axis) for axis in "xyz"]
    code.do(f"store i64 %quota, ptr {quota}")

    code.place(claim)
    left = code.value(f"load i64, ptr {quota}")
    code.leave_if(code.value(f"icmp eq i64 {left}, 0"), done)
    code.do(f"store i64 {code.value(f'add i64 {left}, -1')}, ptr {quota}")
    counter = code.offset("%launch", 8 * abi.NEXT)
    rest = code.value(f"atomicrmw add ptr {counter}, i64 {chunk} monotonic")
    code.do(f"store i64 {rest}, ptr {current}")
    code.do(f"store i64 {code.value(f'add i64 {rest}, {chunk}')}, ptr {end}")
    for variable, size in zip(place, grid, strict=True):
        wide = code.value(f"zext i32 {size} to i64")
        index = rest if variable == place[2] else code.value(f"urem i64 {rest}, {wide}")
        code.do(f"store i32 {code.value(f'trunc i64 {index} to i32')}, ptr {variable}")
        rest = code.value(f"udiv i64 {rest}, {wide}")

    code.place(run)
    block = code.value(f"load i64, ptr {current}")
    code.leave_if(code.value(f"icmp sge i64 {block}, {reports.limit()}"), done, likely=False)
    indices = [code.value(f"load i32, ptr {variable}") for variable in place]
    for axis, index in zip("xyz", indices, strict=True):
        positions[f"block_idx.{axis}"] = Ramp(ir.I32, index)
    reports.start_block(block)
    with code.scope():
        writer.write()

    code.place(reports.stop)
    code.mark(NOWHERE)
    carry = "1"
    for variable, index, size in zip(place, indices, grid, strict=True):
        following = code.value(f"add i32 {index}, {carry}")
        wraps = code.value(f"icmp eq i32 {following}, {size}")
        code.do(
            f"store i32 {code.value(f'select i1 {wraps}, i32 0, i32 {following}')}, ptr {variable}"
        )
        carry = code.value(f"zext i1 {wraps} to i32")
    following = code.value(f"add i64 {block}, 1")
    code.do(f"store i64 {following}, ptr {current}")
    more = code.value(f"icmp slt i64 {following}, {code.value(f'load i64, ptr {end}')}")
    code.branch(more, run, claim, likely=True)
    code.place(done)

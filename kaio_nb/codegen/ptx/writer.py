"""Writes a kernel: its heading, its branches, and the statements that threads do together."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from functools import cached_property, lru_cache

from kaio_nb import ir
from kaio_nb.analysis import coalescing
from kaio_nb.analysis.control_flow import Exit, is_unbounded
from kaio_nb.codegen import names
from kaio_nb.codegen.listing import Line, Listing
from kaio_nb.codegen.ptx import conversions, instructions, peephole
from kaio_nb.codegen.ptx.assembly import BITS, HELD, INDENT, RESERVED_SYMBOLS, STORED, Assembly
from kaio_nb.codegen.ptx.checks import Checks
from kaio_nb.codegen.ptx.loops import Loops
from kaio_nb.codegen.ptx.memory import MemoryInstructions
from kaio_nb.codegen.ptx.tensor.needs import (
    UNKNOWN_SM,
    Needs,
    has_inline_ptx,
    least_blocks,
    oldest_sm,
)
from kaio_nb.frontends.ptx import signature
from kaio_nb.passes.lowering import status
from kaio_nb.passes.lowering.divergence import lower_divergence
from kaio_nb.support.errors import CompileError

DEFAULT_ARCH = "sm_75"
# The first version of PTX that has each target, or the oldest that we write.
ARCHES = {
    "sm_70": (6, 3), "sm_72": (6, 3), "sm_75": (6, 3), "sm_80": (7, 0), "sm_86": (7, 1),
    "sm_87": (7, 4), "sm_89": (7, 8), "sm_90": (7, 8), "sm_90a": (8, 0), "sm_100": (8, 6),
    "sm_100a": (8, 6), "sm_103": (8, 8), "sm_103a": (8, 8), "sm_110": (9, 0), "sm_110a": (9, 0),
    "sm_120": (8, 7), "sm_120a": (8, 7), "sm_121": (8, 8), "sm_121a": (8, 8),
}  # fmt: skip
# The newest PTX that a version of CUDA reads, where that is not its own number less 4.0.
_NEWEST_PTX = {(12, 6): (8, 5), (12, 7): (8, 6), (12, 8): (8, 7), (12, 9): (8, 8)}

# The mode, and the operand that bounds the source lane (PTX ISA, "shfl.sync").
_SHUFFLES = {
    "shfl_idx": ("idx", "31"),
    "shfl_up": ("up", "0"),
    "shfl_down": ("down", "31"),
    "shfl_xor": ("bfly", "31"),
}
_VOTES = {"ballot": "ballot.b32", "warp_any": "any.pred", "warp_all": "all.pred"}


def write(
    function: ir.Function, arch: str | None = None, cuda: tuple[int, int] = (12, 9)
) -> Listing:
    """PTX for a kernel that has only core and native operations.

    Inline PTX may be of any age, so it gets the newest version that `cuda` can assemble.
    """
    sm = oldest_sm(function.body)
    if arch is None or sm == 90:
        arch = {80: "sm_80", 90: "sm_90a"}.get(sm, DEFAULT_ARCH)
    if arch not in ARCHES:
        raise CompileError(f"{arch!r} is no PTX target", hint=f"use one of {', '.join(ARCHES)}")
    version = ARCHES[arch]
    if has_inline_ptx(function.body):
        version = max(version, _NEWEST_PTX.get(cuda, (cuda[0] - 4, cuda[1])))
    return _listing(function, arch, version)


def fullest_arch(sm: int) -> str:
    """The target that has the most of a GPU's instructions."""
    if f"sm_{sm}a" in ARCHES:
        return f"sm_{sm}a"
    return next(f"sm_{older}" for older in range(sm, 0, -1) if f"sm_{older}" in ARCHES)


@lru_cache(maxsize=2)  # a cell shows the PTX that it has just loaded
def _listing(function: ir.Function, arch: str, version: tuple[int, int]) -> Listing:
    return _Writer(function, arch, Needs.of(function.body)).listing(version)


def is_same_everywhere(function: ir.Function) -> bool:
    """Whether no target after the default has better instructions for it."""
    return not any(
        isinstance(s, ir.Intrinsic)
        or (isinstance(s, (ir.Op, ir.Atomic)) and (s.dest.type is ir.BF16 or "bf16" in s.name))
        for s in ir.walk(function.body)
    )


def entry_name(function: ir.Function) -> str:
    return names.Names(RESERVED_SYMBOLS).fresh(function.name)


def _is_wgmma(s: ir.Statement) -> bool:
    return isinstance(s, ir.Intrinsic) and "wgmma.mma_async" in s.options[0]


class _Writer:
    def __init__(self, function: ir.Function, arch: str, needs: Needs) -> None:
        converged = lower_divergence(function)
        self.aligned = converged.aligned
        body, self.needed = peephole.fold(converged.function.body)
        self.function, self.arch = replace(function, body=body), arch
        self.sites = status.sites(self.function)
        self.symbols = names.Names(RESERVED_SYMBOLS)
        self.entry = self.symbols.fresh(function.name)
        self.out = Assembly(coalescing.homes(body, conversions.is_copy), int(arch[3:].rstrip("a")))
        self.checks = Checks(self.out, body, self.sites)
        self.memory = MemoryInstructions(self.out, self.checks, body, self.symbols, needs.offsets)
        self.tile_bytes = needs.tile_bytes
        self.maps = {described: self.symbols.fresh("tensor_map") for described in needs.maps}
        self.loops = Loops(self.checks, self.memory.addresses, self.statements, self.needed)

    def listing(self, version: tuple[int, int]) -> Listing:
        out, function, reporters = self.out, self.function, self.checks.reporters
        for value in function.layout():  # parameters get the first claim on their names
            if value in self.needed and isinstance(value, ir.Temp):
                out.register(value)
        self.body(function.body)
        if not (function.body and isinstance(function.body[-1], ir.Return)):
            out.note("The thread is done.")
            out.emit("ret")
        self.checks.stubs()
        code, out.lines = out.lines, []
        parameters = self.prologue(code)
        version = max(out.version, version)
        shape = [f".reqntid {', '.join(map(str, function.block))}"] if function.block else []
        if shape and (blocks := least_blocks(function, self.tile_bytes)):
            shape.append(f".minnctapersm {blocks}")
        outside = self.memory.module_declarations()
        outside += [Line(text, check=True) for text in reporters.prototypes()]
        stated = signature.Signature(
            function.name,
            self.entry,
            signature.arguments(function),
            tuple(map(signature.site, self.sites)),
            function.grid_limit,
        )
        lines = (
            Line(f".version {version[0]}.{version[1]}"),
            Line(f".target {self.arch}"),
            Line(".address_size 64"),
            Line(""),
            *outside,
            *([Line("")] if outside else []),
            Line(f".visible .entry {self.entry}("),
            *(replace(line, text=f"{line.text},") for line in parameters[:-1]),
            *parameters[-1:],
            *map(Line, (")", *shape, "{")),
            *self.memory.kernel_declarations(),
            *out.declarations(),
            *out.lines,
            *code,
            Line("}"),
            *(Line(text, check=True) for text in reporters.definitions()),
            *(Line(text, check=True) for text in ("", *signature.write(stated))),
        )
        return Listing("ptx", lines)

    def prologue(self, code: list[Line]) -> list[Line]:
        """Emit the loads of the parameters that the body used, and give all the declarations."""
        out, declared = self.out, []
        out.note("Fetch the arguments.")
        computation = "\n".join(line.text for line in code if not line.check)
        for value in self.function.layout():
            symbol = self.symbols.fresh(f"{value.name}_param")
            register = out.registers.get(value)
            if isinstance(value, ir.Buffer):
                type, pointer = "u64", f" .ptr .global .align {value.dtype.size}"
            else:
                type, pointer = STORED[value.type], ""
            declared.append(Line(f"{INDENT}.param .{type}{pointer} {symbol}"))
            out.checking = register is not None and register not in computation
            if register and isinstance(value, ir.Temp) and value.type is ir.BOOL:
                byte = out.compute("ld.param.u8", ir.U32, f"[{symbol}]")
                out.emit("setp.ne.u32", register, byte, "0")
            elif register:
                out.emit(f"ld.param.{type}", register, f"[{symbol}]")
        out.checking = False
        for symbol in self.maps.values():
            declared.append(Line(f"{INDENT}.param .align 64 .b8 {symbol}[128]"))
            declared.append(Line(f"{INDENT}.param .u32 {symbol}_valid"))
        self.memory.prologue()
        self.checks.prologue()
        if len(out.lines) == 2:
            out.lines.clear()
        if self.checks.reporters:
            declared.append(Line(f"{INDENT}.param .u32 {signature.LAUNCH}", check=True))
            declared.append(Line(f"{INDENT}.param .u64 {signature.STATUS}", check=True))
        return declared

    def body(self, body: ir.Body) -> None:
        with self.memory.addresses.scope():
            self.statements(body)

    def statements(self, body: ir.Body) -> None:
        out, checks, shared = self.out, self.checks, self.memory.addresses.shared(body)
        for s in body:
            out.span = s.span
            if isinstance(s, ir.Op):
                if not (conversions.is_copy(s) and isinstance(s.args[0], ir.Temp)):
                    dest = out.register(s.dest, "" if s.args else s.name)
                    checks.before_setting(dest)
                    instructions.select(out, dest, s)
            elif isinstance(s, ir.Load):
                self.memory.load(s)
            elif isinstance(s, ir.Read):
                self.move(s.dest, out.register(s.slot))
            elif isinstance(s, ir.Write):
                self.move(s.slot, self.moved(s.value))
            elif isinstance(s, ir.Store):
                self.memory.store(s)
            elif isinstance(s, ir.Atomic):
                self.memory.atomic(s, used=s.dest in self.needed)
            elif isinstance(s, ir.Check):
                checks.check(s)
            else:
                checks.flush()
                if isinstance(s, ir.If):
                    self.memory.addresses.ahead(s, shared)
                self.effect(s)
        checks.flush()

    def moved(self, value: ir.Operand) -> str:
        return self.out.literal(value) if isinstance(value, ir.Const) else self.out.register(value)

    def move(self, to: coalescing.Home, value: str) -> None:
        dest = self.out.register(to)
        if dest != value:
            self.checks.before_setting(dest)
            self.out.emit(f"mov.{HELD[to.type]}", dest, value)

    def effect(self, s: ir.Statement) -> None:
        out = self.out
        match s:
            case ir.If():
                self.branch(s)
            case ir.For():
                self.loops.counted(s)
            case ir.Loop():
                self.loops.open_ended(s)
            case ir.Block():
                self.loops.breaks[s.label] = out.label(f"end_{s.label.name or 'block'}")
                self.body(s.body)
                out.land(self.loops.breaks[s.label])
            case ir.Break() | ir.Continue() | ir.Return():
                self.exit(s)
            case ir.Collective():
                self.collective(s)
            case ir.Intrinsic() if s.options[1] == UNKNOWN_SM:
                self.inline_ptx(s)
            case ir.Intrinsic():
                self.instruction(s)
            case ir.Barrier(scope="warp"):
                out.emit("bar.warp.sync", self.mask(s))
            case ir.Barrier():  # the aligned form needs whole warps at one and the same barrier
                out.emit("bar.sync" if self.aligned else "barrier.sync", "0")
                if s.span.via != status.VOTE:
                    self.checks.count_barrier()
            case ir.Fence():
                out.emit("membar.cta" if s.scope == "block" else "membar.gl")
            case ir.Print():
                self.checks.print(s)

    def inline_ptx(self, s: ir.Intrinsic) -> None:
        """Its operands are untyped registers of their own, which every instruction accepts."""
        out, values = self.out, s.dests + s.args
        own = [
            out.new(ir.F16 if v.type.size == 2 else ir.integer(v.type.size, False)) for v in values
        ]
        for register, arg in zip(own[len(s.dests) :], s.args, strict=True):
            out.emit(f"mov.{BITS[arg.type]}", register, self.moved(arg))
        for line in re.sub(r"\$(\d+)", lambda found: own[int(found[1])], s.options[0]).splitlines():
            out.verbatim(line.strip())
        for dest, register in zip(s.dests, own, strict=False):
            out.emit(f"mov.{BITS[dest.type]}", out.register(dest), register)

    def instruction(self, s: ir.Intrinsic) -> None:
        """A sequence may set a result before it reads an operand that shares the register.

        Such an operand is copied first, unless the text only moves it to that very result: ptxas
        lets a wgmma run on only while its accumulators stay where they are.
        """
        out, (text, _, described) = self.out, s.options
        if _is_wgmma(s) and self.may_lose_threads:
            self.checks.end_unless_complete(math.prod(self.function.block or ()))
        values = {str(n): self.in_register(value) for n, value in enumerate(s.dests + s.args)}
        results = {values[str(n)]: n for n in range(len(s.dests))} if text.count(";") > 1 else {}
        for n, arg in enumerate(s.args, len(s.dests)):
            if (register := values[str(n)]) in results:
                move = f"mov.{HELD[arg.type]} ${results[register]}, ${n};\n"
                if move in text and len(re.findall(rf"\${n}\b", text)) == 1:
                    text = text.replace(move, "")
                else:
                    values[str(n)] = out.compute(f"mov.{HELD[arg.type]}", arg.type, register)
        if "$b0" in text:
            values["b0"] = self.memory.addresses.base((s.reads + s.writes)[0])
        if described:
            values["m"] = self.maps[described]
        text = re.sub(r"\$(\d+|b0|m)", lambda found: values.get(found[1], found[0]), text)
        for line in text.splitlines():
            out.verbatim(line.strip())

    @cached_property
    def may_lose_threads(self) -> bool:
        """Whether a fault or an interrupt may end some threads before the last wgmma."""
        body = self.function.body
        while not any(map(_is_wgmma, ir.walk(body[-1:]))):
            body = body[:-1]
        sites = status.sites(replace(self.function, body=body))
        return status.can_fault(sites) or any(map(is_unbounded, ir.walk(body)))

    def in_register(self, value: ir.Operand) -> str:
        if isinstance(value, ir.Temp):
            return self.out.register(value)
        return self.out.compute(f"mov.{HELD[value.type]}", value.type, self.out.literal(value))

    def exit(self, s: Exit, when: str = "") -> None:
        if isinstance(s, ir.Return):
            self.out.emit("ret", when=when)
        else:
            targets = self.loops.breaks if isinstance(s, ir.Break) else self.loops.continues
            self.out.jump(targets[s.label], when)

    def branch(self, s: ir.If) -> None:
        out, holds = self.out, self.out.operand(s.condition)
        fails, first, second = f"!{holds}", s.then, s.otherwise
        if not first or (len(second) == 1 and isinstance(second[0], Exit)):
            holds, fails, first, second = fails, holds, second, first
        if len(first) == 1 and isinstance(first[0], Exit):
            self.exit(first[0], when=holds)
            self.body(second)
            return
        end = out.label(f"end_if_{s.span.line}")
        other = out.label(f"else_{s.span.line}") if second else end
        out.jump(other, when=fails)
        self.body(first)
        if second:
            if not isinstance(first[-1], Exit):
                out.jump(end)
            out.land(other)
            self.body(second)
        out.land(end)

    def mask(self, s: ir.Collective | ir.Barrier) -> str:
        assert s.members is not None
        return hex(s.members.bits) if isinstance(s.members, ir.Const) else self.moved(s.members)

    @cached_property
    def from_variables(self) -> set[ir.Operand]:
        """The values that are computed from a variable, which a branch may have set."""
        found: set[ir.Operand] = set()
        for s in ir.walk(self.function.body):
            if isinstance(s, ir.Read) or (isinstance(s, ir.Op) and not found.isdisjoint(s.args)):
                found.add(s.dest)
        return found

    def opaque_copy(self, predicate: str) -> str:
        """The same predicate, from a comparison that ptxas cannot remove: no grid is empty.

        Where a branch sets a variable to 0 or 1 and a vote tests it, ptxas 12.9 and 13.0, for sm_90
        and later, vote on the branch's predicate instead, and drop that predicate's negation. Used
        as a member mask, the opposite vote leaves out the lanes that pass it, which the GPU reports
        as an illegal instruction.
        """
        blocks = self.out.compute("mov.u32", ir.U32, "%nctaid.x")
        return self.out.compute("setp.ne.and.u32", ir.BOOL, blocks, "0", predicate, name="vote")

    def collective(self, s: ir.Collective) -> None:
        out, mask = self.out, self.mask(s)
        value, *rest = map(out.operand, s.args)
        dest = out.register(s.dest)
        if s.name in _VOTES:
            if s.args[0] in self.from_variables:
                value = self.opaque_copy(value)
            out.emit(f"vote.sync.{_VOTES[s.name]}", dest, value, mask)
            return
        mode, bound = _SHUFFLES[s.name]
        opcode, lane = f"shfl.sync.{mode}.b32", (*rest, bound, mask)
        if isinstance(s.args[0], ir.Const):
            out.emit(f"mov.{HELD[s.dest.type]}", dest, value)
        elif s.dest.type.size == 4:
            out.emit(opcode, dest, value, *lane)
        else:
            halves = out.new(ir.U32), out.new(ir.U32)
            pair = f"{{{', '.join(halves)}}}"
            out.emit("mov.b64", pair, value)
            for half in halves:
                out.emit(opcode, half, half, *lane)
            out.emit("mov.b64", dest, pair)

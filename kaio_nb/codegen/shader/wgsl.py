"""Prints a shader as WGSL. 64-bit types, subgroups and float atomics are wgpu's extensions."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from kaio_nb import ir
from kaio_nb.codegen.listing import Line, Listing
from kaio_nb.codegen.names import comment, identifier
from kaio_nb.passes.lowering import shader as shaders
from kaio_nb.passes.lowering.shader.form import CHECK, Adapter, Shader
from kaio_nb.passes.rewriting import elements_of
from kaio_nb.support.source import NOWHERE, Span

TARGET = shaders.TARGET

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "quot": "/", "rem": "%", "and": "&", "or": "|",
    "xor": "^", "shl": "<<", "shr": ">>", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">",
    "ge": ">=",
}  # fmt: skip
_FUNCTIONS = {
    **{name: name for name in ("abs", "min", "max", "sqrt", "fma", "floor", "ceil", "trunc")},
    **shaders.APPROXIMATE,
    "rint": "round",
    "popcount": "countOneBits",
    "leading_zeros": "countLeadingZeros",
    "select": "select",
    "subgroup_ballot": "subgroupBallot",
    "subgroup_shuffle": "subgroupShuffle",
}
_POSITIONS = {"thread_idx": "thread", "block_idx": "group"}
_SPACES = {"shared": "workgroup", "local": "private", "const": "private"}
_SUFFIXES = {ir.I32: "i", ir.U32: "u", ir.I64: "li", ir.U64: "lu", ir.F32: "f", ir.F64: "lf"}
_SMALLEST = {ir.F32: 2.0**-126, ir.F64: 2.0**-1022}
_LONGEST_EXPRESSION = 70
# WGSL reserves hundreds of ordinary words, but none of one letter, or with a digit or a final `_`.
_SAFE_NAME = re.compile(r"[A-Za-z]|[a-z]{1,2}\d")


def write(function: ir.Function, arch: str | None = None) -> Listing:
    return show(shaders.lower(function, Adapter()))


def show(shader: Shader) -> Listing:
    return Listing("wgsl", tuple(_Writer(shader).module()))


class _Writer:
    def __init__(self, shader: Shader) -> None:
        self.shader = shader
        self.barriers = ["workgroupBarrier();", *["storageBarrier();"] * shader.shares_storage]
        self.lines: list[Line] = []
        self.indent, self.span, self.shown = "", NOWHERE, NOWHERE
        self.names: dict[object, str] = {}
        self.taken: Counter[str] = Counter()
        self.hidden: set[ir.Scalar] = set()
        self.uses = Counter(o for s in ir.walk(shader.body) for o in ir.operands(s))
        self.stored = {s.value for s in ir.walk(shader.body) if isinstance(s, ir.Store)}
        # Values with one use wait here, to be written where it is. Each is an expression, whether
        # it needs parentheses, and whether it reads something that can change.
        self.pending: dict[ir.Temp, tuple[str, bool, bool]] = {}
        self.reads = False

    def name(self, thing: ir.Temp | ir.Slot | ir.Buffer) -> str:
        if thing not in self.names:
            stem = identifier(thing.name).strip("_") if thing.name else ""
            count = self.taken[stem]
            self.taken[stem] += 1
            if not stem or not stem[0].isalpha():
                self.names[thing] = f"_{len(self.names)}"
            elif count:
                self.names[thing] = f"{stem}_{count}"
            else:
                self.names[thing] = stem if _SAFE_NAME.fullmatch(stem) else f"{stem}_"
        return self.names[thing]

    def line(self, text: str) -> None:
        span = self.span
        if span.line and (span.source, span.line) != (self.shown.source, self.shown.line):
            self.shown = span
            heading = comment(span.source.line(span.line))
            self.lines.append(Line(self.indent + heading, Span(span.source, span.line)))
        self.lines.append(Line(self.indent + text, span, span.via == CHECK))

    @contextmanager
    def braces(self, head: str, close: str = "}") -> Iterator[None]:
        span = self.span
        self.line(f"{head} {{")
        self.indent += "    "
        yield
        self.indent = self.indent[:-4]
        if close:
            self.lines.append(Line(self.indent + close, span, span.via == CHECK))

    def module(self) -> list[Line]:
        shader = self.shader
        self.line(comment(shader.name))
        with self.braces("struct Launch"):
            for uniform in shader.uniforms:
                self.line(f"{self.name(uniform.temp)}: {uniform.temp.type},")
                self.names[uniform.temp] = f"launch.{self.name(uniform.temp)}"
        self.line(f"@group(0) @binding(0) var<{shader.uniform_space}> launch: Launch;")
        for number, binding in enumerate(shader.bindings, 1):
            access = "read_write" if shader.writes(binding) else "read"
            self.variable(f"@group(0) @binding({number}) var<storage, {access}>", binding.buffer)
        for buffer in ir.buffers(shader.body):
            if buffer.space != "global":
                self.variable(f"var<{_SPACES[buffer.space]}>", buffer)
        self.line("")
        self.line(f"@compute @workgroup_size({', '.join(map(str, shader.block))})")
        with self.braces(
            "fn main(@builtin(local_invocation_id) thread: vec3u, "
            "@builtin(workgroup_id) group: vec3u)"
        ):
            for slot in ir.slots(shader.body):
                self.line(f"var {self.name(slot)}: {slot.type};")
            self.body(shader.body)
        self.span = NOWHERE
        for type in sorted(self.hidden, key=str):
            bits = ir.integer(type.size, signed=False)
            self.line("")
            self.line(
                "// The driver cannot see through this, so it cannot reorder or fuse arithmetic."
            )
            with self.braces(f"fn exact_{type}(x: {type}) -> {type}"):
                self.line(f"return {self.from_bits(type, f'bitcast<{bits}>(x)')};")
        return self.lines

    def variable(self, head: str, buffer: ir.Buffer) -> None:
        type = buffer.dtype
        element = f"atomic<{type}>" if buffer in self.shader.atomic else str(type)
        array = f"array<{element}, {buffer.shape[0]}>" if buffer.shape else f"array<{element}>"
        data = ", ".join(map(self.constant, elements_of(buffer)))
        self.line(f"{head} {self.name(buffer)}: {array}{f' = {array}({data})' if data else ''};")

    def from_bits(self, type: ir.Scalar, bits: str) -> str:
        """A float that the driver cannot work out beforehand. With xor, two would cancel."""
        return f"bitcast<{type}>({bits} + u{type.bits}({self.name(self.shader.zero)}))"

    def constant(self, c: ir.Const) -> str:
        type, value = c.type, c.value
        if type is ir.BOOL:
            return str(value).lower()
        if type.is_float and c.bits and not _SMALLEST[type] <= abs(value) < math.inf:
            # A constant expression may not be infinite, so these are made at run time.
            bits = ir.integer(type.size, signed=False)
            return self.from_bits(type, f"{c.bits:#x}{_SUFFIXES[bits]}")
        if type.is_signed and value == type.min:
            return f"({value + 1}{_SUFFIXES[type]} - 1{_SUFFIXES[type]})"
        return f"{type.numpy.type(value) if type.is_float else value}{_SUFFIXES[type]}"

    def value(self, operand: ir.Operand, tight: bool = False) -> str:
        """`tight` is for the operand of an operator."""
        if isinstance(operand, ir.Const):
            text = self.constant(operand)
            return f"({text})" if tight and text[0] == "-" else text
        if operand not in self.pending:
            return self.name(operand)
        text, loose, reads = self.pending.pop(operand)
        self.reads |= reads
        return f"({text})" if tight and loose else text

    def define(self, temp: ir.Temp, text: str, loose: bool = False, now: bool = False) -> None:
        if self.uses[temp] == 1 and not (now or len(text) > _LONGEST_EXPRESSION):
            self.pending[temp] = text, loose, self.reads
        else:
            self.line(f"let {self.name(temp)} = {text};")

    def materialise(self, everything: bool = False) -> None:
        """Write out the waiting values that the next statement could change."""
        for temp, (text, _, reads) in list(self.pending.items()):
            if reads or everything:
                del self.pending[temp]
                self.line(f"let {self.name(temp)} = {text};")

    def effect(self, text: str) -> None:
        self.materialise()
        self.line(text)

    def place(self, access: ir.Access) -> str:
        index = access.axes[0].index
        (length,) = access.buffer.shape or (math.inf,)
        if isinstance(index, ir.Const) and not 0 <= index.value < length:
            # Its check will fail, but a constant index out of range does not compile.
            return f"{self.name(access.buffer)}[{self.name(self.shader.zero)}]"
        return f"{self.name(access.buffer)}[{self.value(index)}]"

    def body(self, body: ir.Body) -> None:
        for s in body:
            self.span, self.reads = s.span, False
            self.statement(s)

    def statement(self, s: ir.Statement) -> None:
        match s:
            case ir.Op():
                self.operation(s)
            case ir.Collective():
                text = f"{_FUNCTIONS[s.name]}({', '.join(map(self.value, s.args))})"
                self.define(s.dest, text + ".x" * (s.name == "subgroup_ballot"), now=True)
            case ir.Read():
                self.reads = True
                self.define(s.dest, self.name(s.slot))
            case ir.Write():
                self.effect(f"{self.name(s.slot)} = {self.value(s.value)};")
            case ir.Load():
                place, atomic = self.place(s.access), s.access.buffer in self.shader.atomic
                self.reads = True
                self.define(s.dest, f"atomicLoad(&{place})" if atomic else place, now=atomic)
            case ir.Store():
                place, value = self.place(s.access), self.value(s.value)
                atomic = s.access.buffer in self.shader.atomic
                self.effect(f"atomicStore(&{place}, {value});" if atomic else f"{place} = {value};")
            case ir.Atomic():
                self.atomic(s)
            case ir.Barrier():
                for barrier in self.barriers:
                    self.effect(barrier)
            case ir.If():
                condition = self.value(s.condition)
                self.materialise(everything=True)
                with self.braces(f"if {condition}", "" if s.otherwise else "}"):
                    self.body(s.then)
                if s.otherwise:
                    self.span = self.shown = s.span
                    with self.braces("} else"):
                        self.body(s.otherwise)
            case ir.Block() | ir.Loop() | ir.For():
                self.construct(s)
            case _:
                self.line(f"{type(s).__name__.lower()};")

    def construct(self, s: ir.Block | ir.Loop | ir.For) -> None:
        self.materialise(everything=True)
        head = "switch 0 { default" if isinstance(s, ir.Block) else "loop"
        if isinstance(s, ir.For):
            index, (start, stop, step) = self.name(s.index), map(self.value, ir.operands(s))
            test = f"{index} {'<' if s.direction > 0 else '>'} {stop}"
            head = f"for (var {index} = {start}; {test}; {index} += {step})"
        with self.braces(head, "}}" if isinstance(s, ir.Block) else "}"):
            self.body(s.body)

    def atomic(self, s: ir.Atomic) -> None:
        if s.name != "atomic_cas":
            action = "Exchange" if s.name == "atomic_exch" else s.name[7:].title()
            call = f"atomic{action}(&{self.place(s.access)}, {self.value(s.args[0])});"
            self.effect(f"let {self.name(s.dest)} = {call}" if self.uses[s.dest] else call)
            return
        self.materialise(everything=True)
        old, expected, new = self.name(s.dest), *map(self.value, s.args)
        self.line(f"var {old}: {s.dest.type};")
        with self.braces("loop"):  # the weak form may fail for no reason
            self.line(
                f"let swap = atomicCompareExchangeWeak(&{self.place(s.access)}, {expected}, {new});"
            )
            self.line(f"{old} = swap.old_value;")
            self.line(f"if swap.exchanged || {old} != {expected} {{ break; }}")

    def operation(self, s: ir.Op) -> None:
        name, args, type, loose = s.name, s.args, s.dest.type, False
        if not args:
            kind, axis = name.split(".")
            self.names[s.dest] = f"i32({_POSITIONS[kind]}.{axis})"
            return
        if name != "opaque" and all(isinstance(arg, ir.Const) for arg in args):
            # WGSL would evaluate it now, and refuse an overflow.
            first = ir.Temp(args[0].type)
            self.line(f"let {self.name(first)} = {self.value(args[0])};")
            args = (first, *args[1:])
        if name in _INFIX:
            symbol = "!=" if name == "xor" and type is ir.BOOL else _INFIX[name]
            right = args[1]
            if name not in ("shl", "shr") or right.type is ir.U32:
                count = self.value(right, tight=True)
            elif isinstance(right, ir.Const):
                count = f"{right.value}u"
            else:
                count = f"u32({self.value(right)})"
            text, loose = f"{self.value(args[0], tight=True)} {symbol} {count}", True
        elif name in ("neg", "not"):
            symbol = "-" if name == "neg" else "!" if type is ir.BOOL else "~"
            text, loose = symbol + self.value(args[0], tight=True), True
        elif (name == "opaque" and self.uses[s.dest] == 1 and s.dest in self.stored) or (
            name in ("cast", "bitcast") and type is args[0].type
        ):
            text, loose = self.value(args[0]), True
        else:
            if name == "opaque":
                self.hidden.add(type)
            typed = {"cast": type.name, "bitcast": f"bitcast<{type}>", "opaque": f"exact_{type}"}
            ordered = args[::-1] if name == "select" else args
            text = f"{typed.get(name) or _FUNCTIONS[name]}({', '.join(map(self.value, ordered))})"
        self.define(s.dest, text, loose, now=bool(s.dest.name))

"""Prints a shader as a Vulkan compute module, in the text form of spirv-as and spirv-dis."""

from __future__ import annotations

import math
from collections import Counter

from kaio_nb import ir
from kaio_nb.codegen.listing import Line, Listing
from kaio_nb.codegen.names import comment, identifier
from kaio_nb.passes.lowering import shader as shaders
from kaio_nb.passes.lowering.shader.form import CHECK, Adapter, Shader
from kaio_nb.passes.rewriting import elements_of, i32, u32
from kaio_nb.support.source import NOWHERE

TARGET = shaders.TARGET

# Each operation's instruction for signed, unsigned, float and bool operands.
_INSTRUCTIONS = {
    "add": "IAdd IAdd FAdd",
    "sub": "ISub ISub FSub",
    "mul": "IMul IMul FMul",
    "div": "- - FDiv",
    "neg": "SNegate SNegate FNegate",
    "quot": "SDiv UDiv",
    "rem": "SRem UMod",
    "and": "BitwiseAnd BitwiseAnd - LogicalAnd",
    "or": "BitwiseOr BitwiseOr - LogicalOr",
    "xor": "BitwiseXor BitwiseXor - LogicalNotEqual",
    "not": "Not Not - LogicalNot",
    "shl": "ShiftLeftLogical ShiftLeftLogical",
    "shr": "ShiftRightArithmetic ShiftRightLogical",
    "popcount": "BitCount BitCount",
    "eq": "IEqual IEqual FOrdEqual LogicalEqual",
    "ne": "INotEqual INotEqual FUnordNotEqual LogicalNotEqual",
    "lt": "SLessThan ULessThan FOrdLessThan",
    "le": "SLessThanEqual ULessThanEqual FOrdLessThanEqual",
    "gt": "SGreaterThan UGreaterThan FOrdGreaterThan",
    "ge": "SGreaterThanEqual UGreaterThanEqual FOrdGreaterThanEqual",
    "select": "Select Select Select Select",
    "bitcast": "Bitcast Bitcast Bitcast",
    "atomic_add": "AtomicIAdd AtomicIAdd",
    "atomic_min": "AtomicSMin AtomicUMin",
    "atomic_max": "AtomicSMax AtomicUMax",
    "atomic_and": "AtomicAnd AtomicAnd",
    "atomic_or": "AtomicOr AtomicOr",
    "atomic_xor": "AtomicXor AtomicXor",
    "atomic_exch": "AtomicExchange AtomicExchange",
}
# The same for GLSL.std.450.
_EXTENDED = {
    "abs": "SAbs - FAbs",
    "min": "SMin UMin",
    "max": "SMax UMax",
    "rint": "- - RoundEven",
    **{name: f"- - {name.title()}" for name in ("sqrt", "fma", "floor", "ceil", "trunc")},
    **{name: f"- - {glsl[0].upper()}{glsl[1:]}" for name, glsl in shaders.APPROXIMATE.items()},
}
_KINDS = ("signed", "unsigned", "float", "bool")
_CLASSES = {
    "global": "StorageBuffer",
    "shared": "Workgroup",
    "local": "Private",
    "const": "Private",
}
_BUILTINS = {"thread_idx": "LocalInvocationId", "block_idx": "WorkgroupId"}
_DEVICE, _WORKGROUP = u32(1), u32(2)
# Acquire and release, of workgroup memory, and of storage buffers.
_ORDERS_SHARED, _ORDERS_STORAGE = 0x108, 0x40


def write(function: ir.Function, arch: str | None = None) -> Listing:
    return show(shaders.lower(function, Adapter()))


def show(shader: Shader) -> Listing:
    return Listing("llvm", tuple(_Writer(shader).module()))


def _pick(table: dict[str, str], name: str, type: ir.Scalar) -> str:
    return table[name].split()[_KINDS.index(type.kind)]


class _Writer:
    def __init__(self, shader: Shader) -> None:
        self.shader = shader
        self.orders = u32(_ORDERS_SHARED | _ORDERS_STORAGE * shader.shares_storage)
        self.capabilities = {"Shader": None}
        self.decorations: list[str] = []
        self.declarations: dict[str, str] = {}  # in order of first use, which is a valid order
        self.code: list[Line] = []
        self.ids: dict[object, str] = {}
        self.taken: Counter[str] = Counter()
        self.exits: dict[ir.Label, tuple[str, str]] = {}
        self.span = self.shown = NOWHERE

    def new(self, name: str = "") -> str:
        """Users' names end in a digit after `_`, and no fixed name does."""
        stem = f"{identifier(name)}_" if name else ""
        self.taken[stem] += 1
        return f"%{stem or 't'}{self.taken[stem]}"

    def declare(self, name: str, instruction: str) -> str:
        self.declarations.setdefault(f"%{name}", instruction)
        return f"%{name}"

    def type(self, type: ir.Scalar) -> str:
        if type.size == 8:
            self.capabilities["Float64" if type.is_float else "Int64"] = None
        if type.is_int:
            return self.declare(type.name, f"OpTypeInt {type.bits} {int(type.is_signed)}")
        instruction = f"OpTypeFloat {type.bits}" if type.is_float else "OpTypeBool"
        return self.declare(type.name, instruction)

    def pointer(self, storage: str, to: str) -> str:
        return self.declare(f"{to[1:]}_in_{storage}", f"OpTypePointer {storage} {to}")

    def value(self, operand: ir.Operand) -> str:
        if isinstance(operand, ir.Temp):
            return self.ids[operand]
        type, value = self.type(operand.type), operand.value
        if operand.type is ir.BOOL:
            return self.declare(str(value).lower(), f"OpConstant{value} {type}")
        if operand.type.is_int:
            name = f"{operand.type}_{value}{operand.type.name[0]}".replace("-", "minus")
            return self.declare(name, f"OpConstant {type} {value}")
        past = 128 if operand.type is ir.F32 else 1024  # the exponent of infinities and NaNs
        special = f"{'-' * (value < 0)}0x1{'.8' * math.isnan(value)}p+{past}"
        text = float(value).hex() if math.isfinite(value) else special
        return self.declare(f"{operand.type}_x{operand.bits:x}", f"OpConstant {type} {text}")

    def emit(self, text: str) -> None:
        span = self.span
        if span.line and (span.source, span.line) != (self.shown.source, self.shown.line):
            self.shown = span
            self.code.append(Line(f"    ;{comment(span.source.line(span.line))[2:]}", span))
        self.code.append(Line(f"    {text}", span, span.via == CHECK))

    def compute(
        self, instruction: str, type: ir.Scalar | str, *operands: ir.Operand | str, name: str = ""
    ) -> str:
        words = [self.type(type) if isinstance(type, ir.Scalar) else type]
        words += [o if isinstance(o, str) else self.value(o) for o in operands]
        result = self.new(name)
        self.emit(f"{result} = Op{instruction} {' '.join(words)}")
        return result

    def define(self, temp: ir.Temp, instruction: str, *operands: ir.Operand | str) -> None:
        self.ids[temp] = self.compute(instruction, temp.type, *operands, name=temp.name)

    def label(self, label: str) -> None:
        self.code.append(Line(f"  {label} = OpLabel", self.span, self.span.via == CHECK))

    def module(self) -> list[Line]:
        shader = self.shader
        void = self.declare("void", "OpTypeVoid")
        kernel = self.declare("kernel", f"OpTypeFunction {void}")
        self.code.append(Line(f"%main = OpFunction {void} None {kernel}"))
        self.label("%entry")
        indices = [s.index for s in ir.walk(shader.body) if isinstance(s, ir.For)]
        owners: dict[object, ir.Slot | ir.Temp] = {(index,): index for index in indices}
        owners |= {slot: slot for slot in ir.slots(shader.body)}
        for owner, slot in owners.items():
            pointer = self.pointer("Function", self.type(slot.type))
            zero = ir.const(slot.type, 0)
            self.ids[owner] = self.compute("Variable", pointer, "Function", zero, name=slot.name)
        self.uniforms()
        for number, binding in enumerate(shader.bindings, 1):
            self.binding(number, binding.buffer, shader.writes(binding))
        for buffer in ir.buffers(shader.body):
            if buffer.space != "global":
                self.variable(buffer)
        vector = self.declare("uvec3", f"OpTypeVector {self.type(ir.U32)} 3")
        for name, builtin in _BUILTINS.items():
            self.declare(name, f"OpVariable {self.pointer('Input', vector)} Input")
            self.decorations.append(f"OpDecorate %{name} BuiltIn {builtin}")
        self.body(shader.body, "OpReturn")

        head = [
            f";{comment(shader.name)[2:]}: assemble with spirv-as --target-env vulkan1.1",
            *(f"OpCapability {name}" for name in self.capabilities),
            '%glsl = OpExtInstImport "GLSL.std.450"',
            "OpMemoryModel Logical GLSL450",
            f'OpEntryPoint GLCompute %main "main" {" ".join(f"%{name}" for name in _BUILTINS)}',
            f"OpExecutionMode %main LocalSize {' '.join(map(str, shader.block))}",
            *self.decorations,
            *(f"{name} = {instruction}" for name, instruction in self.declarations.items()),
        ]
        return [*map(Line, head), *self.code, Line("OpFunctionEnd")]

    def resource(self, name: str, storage: str, number: int, members: list[str]) -> str:
        variable = self.new(name)
        block = self.declare(f"{variable[1:]}_block", f"OpTypeStruct {' '.join(members)}")
        self.declare(variable[1:], f"OpVariable {self.pointer(storage, block)} {storage}")
        self.decorations += [
            f"OpDecorate {block} Block",
            f"OpDecorate {variable} DescriptorSet 0",
            f"OpDecorate {variable} Binding {number}",
        ]
        return variable

    def uniforms(self) -> None:
        temps, offset = [uniform.temp for uniform in self.shader.uniforms], 0
        storage = "Uniform" if self.shader.uniform_space == "uniform" else "StorageBuffer"
        launch = self.resource("launch", storage, 0, [self.type(temp.type) for temp in temps])
        for member, temp in enumerate(temps):
            self.decorations.append(f"OpMemberDecorate {launch}_block {member} Offset {offset}")
            if storage != "Uniform":
                self.decorations.append(f"OpMemberDecorate {launch}_block {member} NonWritable")
            offset += temp.type.size
            pointer = self.pointer(storage, self.type(temp.type))
            self.define(temp, "Load", self.compute("AccessChain", pointer, launch, i32(member)))

    def binding(self, number: int, buffer: ir.Buffer, written: bool) -> None:
        name = f"{buffer.dtype}_array"
        if f"%{name}" not in self.declarations:
            self.decorations.append(f"OpDecorate %{name} ArrayStride {buffer.dtype.size}")
        array = self.declare(name, f"OpTypeRuntimeArray {self.type(buffer.dtype)}")
        variable = self.ids[buffer] = self.resource(buffer.name, "StorageBuffer", number, [array])
        self.decorations.append(f"OpMemberDecorate {variable}_block 0 Offset 0")
        if not written:
            self.decorations.append(f"OpMemberDecorate {variable}_block 0 NonWritable")

    def variable(self, buffer: ir.Buffer) -> None:
        type, storage = buffer.dtype, _CLASSES[buffer.space]
        length = buffer.nbytes // type.size
        instruction = f"OpTypeArray {self.type(type)} {self.value(u32(length))}"
        array = self.declare(f"{type}_x{length}_array", instruction)
        variable, initial = self.new(buffer.name), ""
        if buffer.data:
            data = f"OpConstantComposite {array} {' '.join(map(self.value, elements_of(buffer)))}"
            initial = " " + self.declare(f"{variable[1:]}_data", data)
        instruction = f"OpVariable {self.pointer(storage, array)} {storage}{initial}"
        self.ids[buffer] = self.declare(variable[1:], instruction)

    def body(self, body: ir.Body, then: str) -> None:
        """`then` ends the last block, unless the body does."""
        for s in body:
            self.span = s.span
            self.statement(s)
        if not (body and isinstance(body[-1], (ir.Break, ir.Continue, ir.Return))):
            self.emit(then)

    def statement(self, s: ir.Statement) -> None:
        match s:
            case ir.Op():
                self.ids[s.dest] = self.operation(s)
            case ir.Read():
                self.define(s.dest, "Load", self.ids[s.slot])
            case ir.Write():
                self.emit(f"OpStore {self.ids[s.slot]} {self.value(s.value)}")
            case ir.Load() | ir.Store() | ir.Atomic():
                self.access(s)
            case ir.Barrier():
                scope = self.value(_WORKGROUP)
                self.emit(f"OpControlBarrier {scope} {scope} {self.value(self.orders)}")
            case ir.If():
                then, otherwise, end = self.new("then"), self.new("else"), self.new("end")
                self.emit(f"OpSelectionMerge {end} None")
                targets = f"{then} {otherwise if s.otherwise else end}"
                self.emit(f"OpBranchConditional {self.value(s.condition)} {targets}")
                for label, arm in ((then, s.then), *[(otherwise, s.otherwise)] * bool(s.otherwise)):
                    self.label(label)
                    self.body(arm, f"OpBranch {end}")
                self.label(end)
            case ir.Block() | ir.Loop() | ir.For():
                self.construct(s)
            case ir.Break() | ir.Continue():
                self.emit(f"OpBranch {self.exits[s.label][isinstance(s, ir.Continue)]}")
            case _:
                assert isinstance(s, ir.Return), "subgroups are not asked of this writer"
                self.emit("OpReturn")

    def construct(self, s: ir.Block | ir.Loop | ir.For) -> None:
        """A `Block` is a loop whose body ends by leaving it."""
        head, test, body, again, end = map(self.new, ("loop", "test", "body", "again", "end"))
        self.exits[s.label] = end, again
        if isinstance(s, ir.For):
            self.emit(f"OpStore {self.ids[s.index,]} {self.value(s.start)}")
        self.emit(f"OpBranch {head}")
        self.label(head)
        self.emit(f"OpLoopMerge {end} {again} None")
        self.emit(f"OpBranch {test}")
        self.label(test)
        if isinstance(s, ir.For):
            type = s.index.type
            self.define(s.index, "Load", self.ids[s.index,])
            compare = _pick(_INSTRUCTIONS, "lt" if s.direction > 0 else "gt", type)
            goes_on = self.compute(compare, ir.BOOL, s.index, s.stop)
            self.emit(f"OpBranchConditional {goes_on} {body} {end}")
            self.label(body)
        self.body(s.body, f"OpBranch {end if isinstance(s, ir.Block) else again}")
        self.span = s.span
        self.label(again)
        if isinstance(s, ir.For):
            now = self.compute("Load", type, self.ids[s.index,])
            self.emit(f"OpStore {self.ids[s.index,]} {self.compute('IAdd', type, now, s.step)}")
        self.emit(f"OpBranch {head}")
        self.label(end)

    def access(self, s: ir.Load | ir.Store | ir.Atomic) -> None:
        buffer, type, index = s.access.buffer, s.access.type, self.value(s.access.axes[0].index)
        pointer = self.pointer(_CLASSES[buffer.space], self.type(type))
        if buffer.shape:  # Vulkan keeps only the accesses of buffers in bounds
            bits = self.compute("Bitcast", ir.U32, index)
            index = self.compute("ExtInst", ir.U32, "%glsl UMin", bits, u32(buffer.shape[0] - 1))
        member = [] if buffer.shape else [i32(0)]
        place = self.compute("AccessChain", pointer, self.ids[buffer], *member, index)
        how = []
        if buffer in self.shader.atomic:
            how = [self.value(_WORKGROUP if buffer.shape else _DEVICE), self.value(u32(0))]
            if type.size == 8:
                self.capabilities["Int64Atomics"] = None
        kind = "Atomic" if how else ""
        if isinstance(s, ir.Store):
            self.emit(" ".join([f"Op{kind}Store", place, *how, self.value(s.value)]))
        elif isinstance(s, ir.Load):
            self.define(s.dest, f"{kind}Load", place, *how)
        elif s.name == "atomic_cas":
            self.define(s.dest, "AtomicCompareExchange", place, *how, how[1], *s.args[::-1])
        else:
            self.define(s.dest, _pick(_INSTRUCTIONS, s.name, type), place, *how, *s.args)

    def operation(self, s: ir.Op) -> str:
        name, type = s.name, s.dest.type
        if not s.args:
            builtin, axis = name.split(".")
            vector = self.compute("Load", "%uvec3", f"%{builtin}")
            position = self.compute("CompositeExtract", ir.U32, vector, str("xyz".index(axis)))
            return self.compute("Bitcast", type, position)
        source = s.args[-1].type
        if name == "cast" or (name == "bitcast" and source is type):
            return self.cast(s.args[0], type)
        if name == "opaque":
            bits = ir.integer(type.size, signed=False)
            zero = self.cast(self.shader.zero, bits)
            hidden = self.compute("IAdd", bits, self.compute("Bitcast", bits, *s.args), zero)
            return self.compute("Bitcast", type, hidden)
        if name == "leading_zeros":
            highest = self.compute("ExtInst", type, "%glsl FindUMsb", *s.args)
            return self.compute("ISub", type, u32(31), highest)
        if name in _EXTENDED:
            function = f"%glsl {_pick(_EXTENDED, name, source)}"
            return self.compute("ExtInst", type, function, *s.args, name=s.dest.name)
        instruction = _pick(_INSTRUCTIONS, name, source)
        if name in ("quot", "rem") and isinstance(s.args[1], ir.Temp):
            return self.compute(instruction, type, s.args[0], self.divisor(*s.args))
        return self.compute(instruction, type, *s.args, name=s.dest.name)

    def divisor(self, dividend: ir.Operand, divisor: ir.Operand) -> str:
        """As in WGSL, 1 stands in where the division would be undefined."""
        type = divisor.type
        undefined = self.compute("IEqual", ir.BOOL, divisor, ir.const(type, 0))
        if type.is_signed:
            lowest = self.compute("IEqual", ir.BOOL, dividend, ir.const(type, type.min))
            negates = self.compute("IEqual", ir.BOOL, divisor, ir.const(type, -1))
            overflows = self.compute("LogicalAnd", ir.BOOL, lowest, negates)
            undefined = self.compute("LogicalOr", ir.BOOL, undefined, overflows)
        return self.compute("Select", type, undefined, ir.const(type, 1), divisor)

    def cast(self, value: ir.Operand, type: ir.Scalar) -> str:
        source, target = (t.name[0].upper().replace("I", "S") for t in (value.type, type))
        if value.type is type:
            return self.value(value)
        if value.type.is_float != type.is_float:
            return self.compute(f"Convert{source}To{target}", type, value)
        if value.type.size == type.size:
            return self.compute("Bitcast", type, value)
        if source == target:
            return self.compute(f"{source}Convert", type, value)
        resized = ir.integer(type.size, value.type.is_signed)
        return self.compute("Bitcast", type, self.compute(f"{source}Convert", resized, value))

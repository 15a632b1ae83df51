"""Computes addresses, each once, in the forms from which the driver makes the fastest code.

Global offsets are summed in 32 bits where they fit, and widened once. The other spaces have 32-bit
addresses, made with one `mad` in bytes for each axis, which lets the driver merge nearby loads.
"""

from __future__ import annotations

from collections.abc import Hashable

from kaio_nb import ir
from kaio_nb.codegen.ptx.assembly import Assembly

Term = tuple[ir.Temp, ir.Temp | int]  # a product in the sum that is an offset


class Addresses:
    def __init__(self, out: Assembly, symbols: dict[ir.Buffer, str], spaces: dict[ir.Buffer, str]):
        self.out = out
        self.symbols = symbols
        self.spaces = spaces
        self.known: dict[Hashable, str] = {}  # registers that are in scope, oldest first

    def forget(self, count: int) -> None:
        """Keep only the first `count` registers of `known`."""
        while len(self.known) > count:
            self.known.popitem()

    def of(self, access: ir.Access) -> str:
        """The operand, such as `[%x_ptr+16]`."""
        offset, terms = 0, []
        pairs = [(axis.index, axis.stride) for axis in access.axes]
        for a, b in (*pairs, (access.offset, ir.const(ir.I32, 1))):
            a, b = (b, a) if isinstance(a, ir.Const) else (a, b)
            if isinstance(a, ir.Const):
                assert isinstance(b, ir.Const)
                offset += int(a.value * b.value) * access.unit
            elif factor := b if isinstance(b, ir.Temp) else int(b.value):
                terms.append((a, factor))
        if self.spaces[access.buffer] != "global":
            base = self._short(access, terms) if terms else self.symbols[access.buffer]
            offset = _wrapped(offset, ir.I32)
        else:
            base = self._long(access, terms, offset)
            if offset != _wrapped(offset, ir.I32):
                base = self._once("add.s64", ir.U64, base, str(_wrapped(offset, ir.I64)))
                offset = 0
        return f"[{base}+{offset}]" if offset else f"[{base}]"

    def base(self, buffer: ir.Buffer) -> str:
        """The register that the kernel's first lines set to the buffer's address."""
        if buffer not in self.out.registers:
            type = ir.U64 if self.spaces[buffer] == "global" else ir.U32
            self.out.registers[buffer] = self.out.new(type, buffer.name or "memory")
        return self.out.registers[buffer]

    def _short(self, access: ir.Access, terms: list[Term]) -> str:
        address, name = self.base(access.buffer), _pointer_name(access)
        for index, stride in terms:
            if isinstance(stride, int):
                step: ir.Temp | str | int = _wrapped(stride * access.unit, ir.I32)
            else:
                step = self._scaled(stride, access.unit, ir.I32)
            address = self._mad(ir.I32, self._as(index, ir.I32), step, address, name)
        return address

    def _long(self, access: ir.Access, terms: list[Term], offset: int) -> str:
        address, name, unit = self.base(access.buffer), _pointer_name(access), access.unit
        simple = len(terms) == 1 and isinstance(terms[0][1], int)
        # Without its constant part, a valid offset still fits 32 bits if it counts larger units.
        fits = not access.buffer.wide and (offset == 0 or (unit > 1 and abs(offset) < 2**30))
        if terms and fits and not simple:
            total = self._elements(terms)
            return self._once("mad.wide.s32", ir.U64, total, unit, address, name=name)
        for index, stride in terms:
            if isinstance(stride, int):
                step: ir.Temp | str | int = _wrapped(stride * unit, ir.I64)
                narrow = step == _wrapped(stride * unit, ir.I32)
            else:
                narrow = unit == 1 and stride.type is ir.I32
                step = stride if narrow else self._scaled(stride, unit, ir.I64)
            if narrow and index.type is ir.I32:
                address = self._once("mad.wide.s32", ir.U64, index, step, address, name=name)
            else:
                address = self._mad(ir.I64, self._as(index, ir.I64), step, address, name)
        return address

    def _elements(self, terms: list[Term]) -> ir.Temp | str:
        total: ir.Temp | str | None = None
        for index, stride in sorted(terms, key=lambda term: term[1] != 1):
            value = self._as(index, ir.I32)
            step = _wrapped(stride, ir.I32) if isinstance(stride, int) else self._as(stride, ir.I32)
            if total is not None:
                total = self._mad(ir.I32, value, step, total)
            else:
                total = value if step == 1 else self._once("mul.lo.s32", ir.I32, value, step)
        assert total is not None
        return total

    def _mad(
        self,
        type: ir.Scalar,
        index: ir.Temp | str,
        step: ir.Temp | str | int,
        start: ir.Temp | str,
        name: str = "",
    ) -> str:
        if step == 1:
            return self._once(f"add.s{type.bits}", type, start, index, name=name)
        return self._once(f"mad.lo.s{type.bits}", type, index, step, start, name=name)

    def _scaled(self, stride: ir.Temp, unit: int, type: ir.Scalar) -> ir.Temp | str:
        value = self._as(stride, type)
        return value if unit == 1 else self._once(f"mul.lo.s{type.bits}", type, value, unit)

    def _as(self, value: ir.Temp, type: ir.Scalar) -> ir.Temp | str:
        if value.type is type:
            return value
        return self._once(f"cvt.s{type.bits}.s{value.type.bits}", type, value)

    def _once(
        self, opcode: str, type: ir.Scalar, *args: ir.Temp | str | int, name: str = ""
    ) -> str:
        """Temporaries key the memory, since a variable's register changes while they do not."""
        key = opcode, args
        if key not in self.known:
            texts = [self.out.register(a) if isinstance(a, ir.Temp) else str(a) for a in args]
            self.known[key] = self.out.compute(opcode, type, *texts, name=name)
        return self.known[key]


def _pointer_name(access: ir.Access) -> str:
    return f"{access.name or access.buffer.name}_ptr"


def _wrapped(value: int, type: ir.Scalar) -> int:
    return value if type.min <= value <= type.max else int(ir.from_bits(type, value).value)

"""Turns a range and its adapters into a counted loop that wraps at the end of no type."""

from __future__ import annotations

from dataclasses import dataclass

from kaio_nb import ir

# No loop gets through this many iterations, and two such numbers still add up in an i64.
_FAR = 1 << 61

# A `.step_by()` as its step, which is above 0, or None for `.rev()`.
Adapter = ir.Operand | None


@dataclass(frozen=True)
class Counter:
    """The operands of an `ir.For`. With a `scale` of (first, stride), its index counts items."""

    start: ir.Operand
    stop: ir.Operand
    step: ir.Operand
    direction: int = 1
    scale: tuple[ir.Operand, ir.Operand] | None = None

    def item(self, b: ir.Builder, index: ir.Operand) -> ir.Operand:
        if self.scale is None:
            return index
        return b.op("add", self.scale[0], b.op("mul", index, self.scale[1]))


def counter(
    b: ir.Builder,
    start: ir.Operand,
    end: ir.Operand,
    adapters: list[Adapter],
    *,
    inclusive: bool,
    is_length: bool,
) -> Counter:
    """`is_length` says that `end` is an array's length, and so far from the end of its type."""
    if not (adapters or inclusive or start.type.is_narrow):
        return Counter(start, end, ir.const(start.type, 1))
    is_near = (is_length or _is_small(end)) and (_is_small(start) or not start.type.is_signed)
    if is_near and sum(step is not None for step in adapters) < 2:
        return _by_value(b, start, end, adapters, inclusive)
    return by_count(b, start, end, adapters, inclusive)


def _is_small(value: ir.Operand) -> bool:
    return value.type.size < 8 or (isinstance(value, ir.Const) and abs(value.value) < 1 << 32)


def _clamped(b: ir.Builder, value: ir.Operand) -> ir.Operand:
    return b.cast(value if _is_small(value) else b.op("min", value, _FAR), ir.I64)


def _by_value(
    b: ir.Builder, start: ir.Operand, end: ir.Operand, adapters: list[Adapter], inclusive: bool
) -> Counter:
    """The index is the item itself, which lets more accesses be proved in bounds."""
    start, stop = _clamped(b, start), b.cast(end, ir.I64)
    stop = b.op("add", stop, 1) if inclusive else stop
    step: ir.Operand = ir.const(ir.I64, 1)
    direction = 1
    for adapter in adapters:
        if adapter is not None:
            step = b.op("mul", step, _clamped(b, adapter))
        else:
            span = b.op("sub", b.op("sub", stop, direction), start)
            last = b.op("add", start, b.op("mul", b.op("floordiv", span, step), step))
            start, stop = last, b.op("sub", start, direction)
            step, direction = b.op("neg", step), -direction
    return Counter(start, stop, step, direction)


def by_count(
    b: ir.Builder, start: ir.Operand, end: ir.Operand, adapters: list[Adapter], inclusive: bool
) -> Counter:
    """Every item fits the type, so the wrapping arithmetic that finds one is exact."""
    if start.type.is_narrow:
        start, end = b.cast(start, ir.I32), b.cast(end, ir.I32)
    is_empty = b.op("gt" if inclusive else "ge", start, end)
    first = b.cast(start, ir.I64)
    last = b.cast(b.op("sub", b.op("sub", b.cast(end, ir.I64), first), int(not inclusive)), ir.U64)
    stride: ir.Operand = ir.const(ir.I64, 1)
    for adapter in adapters:
        if adapter is not None:
            last = b.op("quot", last, b.cast(adapter, ir.U64))
            stride = b.op("mul", stride, b.cast(adapter, ir.I64))
        else:
            first = b.op("add", first, b.op("mul", b.cast(last, ir.I64), stride))
            stride = b.op("neg", stride)
    count = b.op("select", is_empty, 0, b.op("add", _clamped(b, last), 1))
    return Counter(ir.const(ir.I64, 0), count, ir.const(ir.I64, 1), scale=(first, stride))

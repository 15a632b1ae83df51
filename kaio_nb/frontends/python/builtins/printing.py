"""`print`, `breakpoint`, and the text of messages."""

from __future__ import annotations

import re
from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.python import arrays
from kaio_nb.frontends.python.builtins.table import function
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import POSITIONS
from kaio_nb.frontends.python.values import (
    NONE,
    ONE,
    ZERO,
    Array,
    Complex,
    DType,
    Literal,
    Number,
    String,
    Tuple,
    Value,
    describe,
    index_const,
)

_SPACE, _NEWLINE = String((" ",)), String(("\n",))
_PRINTF = re.compile(r"(%[-+ #0]*\d*(?:\.\d+)?[a-zA-Z%])")
_WIDEST = 1000
_PRINTED_ELEMENTS = 32, 8  # along an array's last axis, and along each of the others


def text_of(cx: Emitter, value: Value, spec: str = "") -> ir.Text:
    """How a value prints. `spec` is that of an f-string."""
    match value:
        case Literal():
            return (_formatted(cx, value.value, spec),)
        case Number():
            spec = ".6%" if spec == "%" else spec
            _formatted(cx, ir.const(value.operand.type, 65).value, spec)
            if spec.startswith("%"):
                raise cx.error("`%` cannot be the fill character of a format")
            return (ir.Field(value.operand, spec),)
        case Complex():
            signed = "+" + spec.lstrip("+- ")
            _formatted(cx, 1.0, signed)
            return ("(", ir.Field(value.real, spec), ir.Field(value.imag, signed), "j)")
        case String() if not spec:
            return value.text
        case String() if value.constant is not None:
            return (_formatted(cx, value.constant, spec),)
        case Tuple():
            parts = [part for item in value.items for part in (", ", *text_of(cx, item, spec))]
            return ("(", *parts[1:], ",)" if len(value.items) == 1 else ")")
        case DType():
            return (str(value.kind),)
    if value == NONE:
        return ("None",)
    hint = ""
    if isinstance(value, Array):
        hint = f'give it to print by itself, as in `print("{value.name} =", {value.name})`'
    if describe(value).strip("`") in POSITIONS:
        hint = f"pick an axis, as in {describe(value)[:-1]}.x`"
    raise cx.error(f"a kernel cannot put {describe(value)} into text", hint)


def _formatted(cx: Emitter, sample: object, spec: str, printf: bool = False) -> str:
    if any(len(digits) > 4 or int(digits) > _WIDEST for digits in re.findall(r"\d+", spec)):
        raise cx.error(f"a format's width and precision are at most {_WIDEST}")
    try:
        return spec % sample if printf else format(sample, spec)
    except (ValueError, TypeError, OverflowError) as problem:
        raise cx.error(f"the format `{spec}` does not suit this value: {problem}") from None


def limit_fields(cx: Emitter, text: ir.Text) -> None:
    if len(ir.fields(text)) > ir.MAX_FIELDS:
        raise cx.error(f"a message shows at most {ir.MAX_FIELDS} values")


def interpolate(cx: Emitter, template: String, given: Value) -> String:
    """`"%d" % value`."""
    values = list(given.items if isinstance(given, Tuple) else (given,))
    parts = _PRINTF.split(template.constant or "")
    if sum(spec != "%%" for spec in parts[1::2]) != len(values):
        raise cx.error(f"the format does not have a place for each of {len(values)} values")
    text: list[str | ir.Field] = []
    for number, part in enumerate(parts):
        if number % 2 == 0 or part == "%%":
            text.append("%" if number % 2 else part)
        elif isinstance(value := values.pop(0), Literal):
            text.append(_formatted(cx, value.value, part, printf=True))
        elif isinstance(value, Number) and part[-1] not in "sr":
            _formatted(cx, ir.const(value.operand.type, 65).value, part, printf=True)
            text.append(ir.Field(value.operand, part))
        else:
            text += text_of(cx, value)
    return String(tuple(text))


@function("print")
def _print(
    cx: Emitter, *values: Value, sep: Value = _SPACE, end: Value = _NEWLINE, flush: Value = NONE
) -> Value:
    text: list[str | ir.Field] = []
    for number, value in enumerate(values):
        text += text_of(cx, _SPACE if sep == NONE else sep) if number else ()
        if isinstance(value, Array):
            _emit(cx, text)
            _print_array(cx, value, [])
            text = []
        else:
            text += text_of(cx, value)
    _emit(cx, [*text, *text_of(cx, _NEWLINE if end == NONE else end)])
    return NONE


def _print_array(cx: Emitter, array: Array, indices: list[arrays.Index]) -> None:
    """As nested lists, with `...` in place of the end of a long axis."""
    axis = len(indices)
    if axis == array.ndim:
        _emit(cx, list(text_of(cx, arrays.Element(cx, array, indices).load())))
        return
    index, length = ir.Temp(ir.I64), arrays.extent(cx, array, axis)
    most = index_const(_PRINTED_ELEMENTS[axis < array.ndim - 1])
    _emit(cx, ["["])
    with cx.nested() as body:
        with cx.when(cx.op("gt", index, 0)):
            _emit(cx, [", "])
        _print_array(cx, array, [*indices, arrays.Index(Number(index, plain=True))])
    span, stop = replace(cx.span, via="print"), cx.fold("min", length, most)
    cx.emit(ir.For(ir.Label(), index, ZERO, stop, ONE, tuple(body), span, direction=1))
    with cx.when(cx.op("gt", length, most)):
        _emit(cx, [", ..."])
    _emit(cx, ["]"])


def _emit(cx: Emitter, text: list[str | ir.Field]) -> None:
    pieces: list[list[str | ir.Field]] = [[]]
    fields = 0
    for part in text:
        fields += isinstance(part, ir.Field)
        if fields > ir.MAX_FIELDS:
            pieces.append([])
            fields = 1
        piece = pieces[-1]
        if isinstance(part, str) and piece and isinstance(piece[-1], str):
            piece[-1] += part
        else:
            piece.append(part)
    for piece in filter(None, pieces):
        cx.emit(ir.Print(tuple(piece), cx.span))


@function("breakpoint")
def _breakpoint(cx: Emitter) -> Value:
    cx.emit(ir.Check("assertion", ir.TRUE, ir.BREAKPOINT, cx.span))
    return NONE

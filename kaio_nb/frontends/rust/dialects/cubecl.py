"""CubeCL's dialect, in its present spelling and its older ones, and in RUDA's."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from kaio_nb import ir
from kaio_nb.frontends.rust import control, formatting, loops, places
from kaio_nb.frontends.rust.calls import Builtin, Call
from kaio_nb.frontends.rust.context import Context, Dialect, Handler
from kaio_nb.frontends.rust.dialects import cmma, containers, kaio, maths, std, vectors
from kaio_nb.frontends.rust.syntax import Node
from kaio_nb.frontends.rust.values import UNIT, Iterator, Value, number

_Position = Callable[[Context, str], ir.Operand]


def _register(name: str) -> _Position:
    return lambda cx, axis: cx.b.cast(cx.b.op(f"{name}.{axis}"), ir.U32)


_UNIT_POS, _CUBE_POS = _register("thread_idx"), _register("block_idx")
_CUBE_DIM, _CUBE_COUNT = _register("block_dim"), _register("grid_dim")


def _absolute_pos(cx: Context, axis: str) -> ir.Operand:
    first = cx.b.op("mul", _CUBE_POS(cx, axis), _CUBE_DIM(cx, axis))
    return cx.b.op("add", first, _UNIT_POS(cx, axis))


def _absolute_count(cx: Context, axis: str) -> ir.Operand:
    return cx.b.op("mul", _CUBE_COUNT(cx, axis), _CUBE_DIM(cx, axis))


def _flattened(
    position: _Position | None, extent: _Position, is_size: bool
) -> Callable[[Context], Value]:
    """A position over all three axes, x fastest. With no `position`, the count of them."""

    def lower(cx: Context) -> Value:
        b, span, type = cx.b, cx.b.span, cx.usize if is_size else ir.U32

        def read(register: _Position, axis: str) -> ir.Operand:
            return b.cast(register(cx, axis), type)

        b.span = replace(span, via=ir.OTHER_AXES)
        if position is None:
            rest = b.op("mul", read(extent, "y"), read(extent, "z"))
        else:
            rows = b.op(
                "add", b.op("mul", read(position, "z"), read(extent, "y")), read(position, "y")
            )
            rest = b.op("mul", rows, read(extent, "x"))
        b.span = span
        whole = (
            b.op("add", rest, read(position, "x"))
            if position
            else b.op("mul", rest, read(extent, "x"))
        )
        return std.size(cx, whole) if is_size else number(whole)

    return lower


def _along(position: _Position, axis: str) -> Callable[[Context], Value]:
    return lambda cx: number(position(cx, axis))


def _fixed(value: int) -> Callable[[Context], Value]:
    return lambda cx: number(ir.const(ir.U32, value))


def _plane_pos(cx: Context) -> Value:
    unit = places.typed(cx, CONSTANTS["UNIT_POS"](cx), ir.U32, cx.frame.item.node)
    return number(cx.b.op("quot", unit, cx.settings.warp_size))


_AXES = {
    "UNIT_POS": _UNIT_POS, "CUBE_POS": _CUBE_POS, "CUBE_DIM": _CUBE_DIM, "CUBE_COUNT": _CUBE_COUNT,
    "ABSOLUTE_POS": _absolute_pos,
}  # fmt: skip
CONSTANTS: dict[str, Callable[[Context], Value]] = {
    **{f"{name}_{a.upper()}": _along(own, a) for name, own in _AXES.items() for a in "xyz"},
    "UNIT_POS": _flattened(_UNIT_POS, _CUBE_DIM, False),
    "CUBE_DIM": _flattened(None, _CUBE_DIM, False),
    "CUBE_POS": _flattened(_CUBE_POS, _CUBE_COUNT, True),
    "CUBE_COUNT": _flattened(None, _CUBE_COUNT, True),
    "ABSOLUTE_POS": _flattened(_absolute_pos, _absolute_count, True),
    "PLANE_DIM": lambda cx: _fixed(cx.settings.warp_size)(cx),
    "PLANE_POS": _plane_pos,
    "UNIT_POS_PLANE": lambda cx: number(cx.b.cast(cx.b.op("lane_id"), ir.U32)),
}


def _round(call: Call) -> Value:
    """On a device, halves go to even."""
    return (maths.round_away if call.cx.is_comptime else maths.direct("rint", "float"))(call)


def _range(call: Call) -> Value:
    call.expect(2 + (call.name == "range_stepped"))
    start, end = (places.integer(call.cx, *arg, "the end of a range") for arg in call.args[:2])
    whole = Iterator(start, end)
    return loops.adapted(call.cx, whole, *call.args[2]) if call.args[2:] else whole


def _comptime(cx: Context, node: Node) -> Value:
    with cx.comptime():
        return cx.lower(node.contents("block"))


def _debug_print(cx: Context, node: Node) -> Value:
    args = node.contents("arguments").children
    cx.b.emit(ir.Print(formatting.printf(args, lambda arg: std.shown(cx, arg)), cx.b.span))
    return UNIT


def _seq(cx: Context, node: Node) -> Value:
    return containers.sequence(cx, [*map(cx.lower, node.contents("arguments").children)], node)


def _respell(name: str) -> str:
    """RUDA has its own name wherever CubeCL has "cube"."""
    return re.sub("(?<![a-z])(?:RUDA|Ruda|ruda)", lambda found: _WORDS[found[0]], name)


_WORDS = {"RUDA": "CUBE", "Ruda": "Cube", "ruda": "cube"}
_TRAITS = """Float Int Numeric Scalar CubePrimitive Cast Reinterpret BitCast Abs Exp Log Log1p Expm1
    Cos Sin Tan Tanh Sinh Cosh ArcCos ArcSin ArcTan ArcSinh ArcCosh ArcTanh ArcTan2 Degrees Radians
    Sqrt InverseSqrt Round Floor Ceil Trunc Erf Recip Magnitude Normalize VectorSum CountOnes
    ReverseBits LeadingZeros TrailingZeros FindFirstSet IsNan IsInf Powf Powi Hypot Rhypot ModFloor
    MulHi SaturatingAdd SaturatingSub Dot Max Min Clamp Zero One"""
_SLICES = ("Slice", "SliceMut", "LinearView", "LinearViewMut")
TYPES: dict[str, ir.Scalar | tuple[str, int] | None] = {
    **std.TYPES,
    **dict.fromkeys(_TRAITS.split()),
    **dict.fromkeys(_SLICES, ("slice", 1)),
    **{
        name: (name, 1) for name in ("Array", "Tensor", "SharedMemory", "Shared", "Atomic", "Const")
    },
    **{name: (name, 0) for name in ("Plane", "Cube")},
    **dict.fromkeys(("Vector", "Line"), ("Vector", 2)),
    **dict.fromkeys(("Sequence", "Vec"), ("Sequence", 1)),
    **dict.fromkeys(("ElemType", "StorageType", "Elem"), ("ElemType", 0)),
    **dict.fromkeys(("tf32", "flex32"), ir.F32),
    "Matrix": ("Matrix", 2),
    "InputScalar": ("_", 0),
}
_RENAMED = {"inverse_sqrt": "rsqrt", "log1p": "log1p", "expm1": "expm1"}
FUNCTIONS: dict[str, Builtin] = {
    **kaio.FUNCTIONS,
    **vectors.FUNCTIONS,
    **containers.FUNCTIONS,
    **cmma.FUNCTIONS,
    **{f"number::{name}": maths.direct(own, "float") for name, own in _RENAMED.items()},
    **dict.fromkeys(("sync_cube", "sync_units", "sync_storage"), kaio.FUNCTIONS["bar_sync"]),
    **{f"any::{name}": std.itself for name in ("comptime", "runtime", "into_lit_unchecked")},
    "sync_plane": kaio.FUNCTIONS["sync_warp"],
    "number::round": _round,
    "number::mod_floor": maths.direct("mod", "number"),
    "range": _range,
    "range_stepped": _range,
}
MACROS: dict[str, Handler] = {
    **std.MACROS,
    "comptime": _comptime,
    "terminate": lambda cx, node: control.end_thread(cx),
    "debug_print": _debug_print,
    "comment": lambda cx, node: UNIT,
    "seq": _seq,
    "vec": _seq,
}
DIALECT = Dialect(
    "cubecl", TYPES, FUNCTIONS, CONSTANTS, MACROS, lambda: std.library("std", "cubecl"), _respell
)

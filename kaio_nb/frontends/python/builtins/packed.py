"""Arithmetic on f16 and bf16 numbers two at a time, rounded to their own type."""

from __future__ import annotations

from kaio_nb import ir
from kaio_nb.frontends.python.builtins.table import family, function
from kaio_nb.frontends.python.builtins.vectors import items_of
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import kind_of, operand
from kaio_nb.frontends.python.values import Array, Number, Tuple, Value


def _binary(name: str, cx: Emitter, a: Value, b: Value) -> Value:
    return _packed(cx, name, a, b)


@function("packed_fma")
def _fma(cx: Emitter, a: Value, b: Value, c: Value) -> Value:
    return _packed(cx, "fma", a, b, c)


def _packed(cx: Emitter, name: str, *args: Value) -> Value:
    """A single number stands for as many copies as the tuples beside it have items."""
    lists = [items_of(cx, arg) if isinstance(arg, (Tuple, Array)) else None for arg in args]
    lengths = sorted({len(items) for items in lists if items is not None})
    if len(lengths) != 1 or lengths[0] % 2 or not lengths[0]:
        found = " and ".join(map(str, lengths)) or "none"
        raise cx.error(
            f"`packed_{name}` takes tuples of one even length, and their lengths here are {found}",
            "`load_vector(a, i, 2)` gives such a tuple",
        )
    columns = [items or [arg] * lengths[0] for items, arg in zip(lists, args, strict=True)]
    kinds = {kind_of(cx, item) for items in columns for item in items}
    typed = sorted(str(kind) for kind in kinds if not kind.plain)
    if typed not in (["f16"], ["bf16"]):
        raise cx.error(
            f"`packed_{name}` takes f16 or bf16 numbers of one type, and these are "
            f"{' and '.join(typed) or 'plain numbers'}",
            "convert them first, as in `f16(x)`",
        )
    half, results = ir.SCALARS[typed[0]], []
    for first in range(0, lengths[0], 2):
        pairs = [[operand(cx, item, half) for item in c[first : first + 2]] for c in columns]
        word = cx.op(f"{name}_{half}x2", *(cx.op("pack_halves", *pair) for pair in pairs))
        for bits in (word, cx.op("shr", word, 16)):
            results.append(Number(cx.op("bitcast", cx.cast(bits, ir.U16), type=half)))
    return Tuple(tuple(results))


family(_binary, {name: f"packed_{name}" for name in ("add", "sub", "mul")})

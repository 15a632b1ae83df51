"""Inline PTX. It may use only registers, so that it can neither crash nor hang a GPU."""

from __future__ import annotations

import re
import textwrap

from kaio_nb import ir
from kaio_nb.frontends.python.builtins.memory import element_type
from kaio_nb.frontends.python.builtins.table import function
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.promotion import kind_of, operand
from kaio_nb.frontends.python.values import Number, String, Tuple, Value

_TYPES = (ir.I32, ir.U32, ir.I64, ir.U64, ir.F16, ir.BF16, ir.F32, ir.F64)
_REFUSED = re.compile(
    r"[\[\"#/]|[^\n\t -~]|(?<![\w.%])(?:bra|brx|call|ret|exit|trap|brkpt|bar|barrier|alloca|"
    r"stackrestore|setmaxnreg|wgmma|tcgen05|griddepcontrol|nanosleep)\b|\.sync\b"
)


def _text(cx: Emitter, text: Value, count: int) -> str:
    if not isinstance(text, String) or text.constant is None:
        raise cx.error("`inline_ptx` starts with text that is known at compile time")
    code = textwrap.dedent(re.sub(r"//.*", "", text.constant)).strip()
    if found := _REFUSED.search(code):
        raise cx.error(
            f"inline PTX cannot have {found[0]!r}",
            "it computes on one thread's registers: write memory accesses, branches and warp "
            "operations in the kernel, or the whole kernel in PTX",
        )
    if re.search(r"[{}]", re.sub(r"\{[^{};]*\}", "", code)):
        raise cx.error("in inline PTX, braces can only group operands", "it has a scope of its own")
    for name in re.findall(r"\$(\w*)", code):
        if name not in map(str, range(count)):
            raise cx.error(
                f"the PTX has ${name}, and its operands are $0 to ${count - 1}",
                "the results come first, and then the values",
            )
    return code if code.endswith(";") else f"{code};"


@function("inline_ptx")
def _inline_ptx(cx: Emitter, text: Value, dtype: Value, *values: Value) -> Value:
    """A plain integer is passed in 32 bits, as most instructions want."""
    results = [element_type(cx, x) for x in (dtype.items if isinstance(dtype, Tuple) else [dtype])]
    given = [kind_of(cx, value) for value in values]
    for kind in results + given:
        if kind.complex or kind.type not in _TYPES:
            names = ", ".join(type.name for type in _TYPES)
            raise cx.error(f"inline PTX has no register of {kind}", f"use one of {names}")
    if not results:
        raise cx.error("inline PTX needs a result")
    code = _text(cx, text, len(results) + len(values))
    types = [ir.I32 if kind.plain and kind.type.is_int else kind.type for kind in given]
    args = tuple(operand(cx, value, type) for value, type in zip(values, types, strict=True))
    dests = tuple(ir.Temp(kind.type) for kind in results)
    cx.emit(ir.Intrinsic(dests, "inline_ptx", args, cx.span, (code,)))
    return Tuple(tuple(map(Number, dests))) if isinstance(dtype, Tuple) else Number(dests[0])

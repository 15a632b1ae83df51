"""Writes source for a function that has none, as when it was typed at a prompt or made by `exec`.

`stack` runs the instructions that do not jump over a stack of expressions, and `flow` makes
branches and loops of the jumps. Whatever either does not know is refused.
"""

from __future__ import annotations

import ast
import dis
from collections import Counter
from functools import lru_cache
from types import CodeType

from kaio_nb.frontends.python.bytecode.flow import body_of
from kaio_nb.frontends.python.bytecode.stack import Unreadable

__all__ = ["Unreadable", "source_of"]

_INTRICATE = "control flow that is this intricate"
_STARRED = 0x04 | 0x08  # the flags of `*args` and `**kwargs`


@lru_cache(maxsize=256)
def source_of(code: CodeType, annotations: tuple[tuple[str, str], ...] = ()) -> str:
    """A `def` that does the same. It has no defaults, and only the annotations that are given."""
    if code.co_flags & _STARRED:
        raise Unreadable("`*` or `**` arguments")
    types = dict(annotations)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    parameters = [f"{name}: {types[name]}" if name in types else name for name in names]
    if code.co_kwonlyargcount:
        parameters.insert(code.co_argcount, "*")
    name = code.co_name if code.co_name.isidentifier() else "anonymous"
    result = f" -> {types['return']}" if "return" in types else ""
    try:
        lines = [f"def {name}({', '.join(parameters)}){result}:", *body_of(code)]
        tree = ast.parse("\n".join(lines))
    except (IndexError, RecursionError, SyntaxError):
        raise Unreadable(_INTRICATE) from None
    # Python would not mind a second copy of a call, but a barrier or a shared array has identity.
    callees = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    called = Counter(callee.attr for callee in callees if isinstance(callee, ast.Attribute))
    if called - Counter(i.argval for i in dis.get_instructions(code) if i.opcode in dis.hasname):
        raise Unreadable(_INTRICATE)
    return ast.unparse(tree)

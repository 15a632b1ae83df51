"""Turns the arguments of `println!` and `assert!` into a message for the host to format."""

from __future__ import annotations

import re
from collections.abc import Callable

from kaio_nb import ir
from kaio_nb.frontends.rust.syntax import Node

_PIECE = re.compile(r"\{\{|\}\}|\{([^{}:]*)(?::([^{}]*))?\}|[{}]")
_SPEC = re.compile(
    r"(?P<layout>(.?[<^>])?\+?#?0?\d{0,3})(?P<precision>\.\d{1,3})?(?P<kind>[?xXobe]?)"
)
_CONVERSION = re.compile(r"(%%|%[-+ #0]*\d{0,3}(?:\.\d{1,3})?[hl]{0,2}[diuxXoeEfgG])")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "0": "\0", "\\": "\\", '"': '"', "'": "'"}


def message(args: list[Node], evaluate: Callable[[Node], ir.Operand]) -> ir.Text:
    if not args:
        return ()
    template, *rest = args
    if template.kind != "string_literal":
        raise template.error("the first argument must be a string", 'write println!("{}", value)')
    named = {
        n["left"].text: evaluate(n["right"]) for n in rest if n.kind == "assignment_expression"
    }
    positional = [evaluate(n) for n in rest if n.kind != "assignment_expression"]

    text, parts, at, following = string(template), list[str | ir.Field](), 0, 0
    for piece in _PIECE.finditer(text):
        parts.append(text[at : piece.start()])
        at, name = piece.end(), piece[1]
        if name is None:
            if len(piece[0]) == 1:
                raise template.error(f"a lone `{piece[0]}` in a format", "double it to print it")
            parts.append(piece[0][0])
            continue
        if name.isidentifier():
            value = named.get(name) or evaluate(template.word(name))
        else:
            index = int(name) if name.isdecimal() and len(name) < 4 else None if name else following
            following += not name
            if index is None or index >= len(positional):
                raise template.error(f"the format has no argument for `{piece[0]}`")
            value = positional[index]
        parts.append(ir.Field(value, _spec(piece[2] or "", value.type, template)))
    parts.append(text[at:])
    if len(ir.fields(tuple(parts))) > ir.MAX_FIELDS:
        raise template.error(f"a message can show at most {ir.MAX_FIELDS} values")
    return tuple(part for part in parts if part != "")


def printf(args: list[Node], evaluate: Callable[[Node], ir.Operand]) -> ir.Text:
    """A message in the format of C's `printf`."""
    if not args or args[0].kind != "string_literal":
        return message(args, evaluate)
    template, values, parts = args[0], [evaluate(arg) for arg in args[1:]], list[str | ir.Field]()
    if len(values) > ir.MAX_FIELDS:
        raise template.error(f"a message can show at most {ir.MAX_FIELDS} values")
    for at, piece in enumerate(_CONVERSION.split(string(template))):
        if at % 2 == 0 or piece == "%%":
            parts.append(piece[at % 2 :])
        elif not values or values[0].type.is_float != (piece[-1] in "eEfgG"):
            raise template.error(f"the format has no argument of the right type for `{piece}`")
        else:
            parts.append(ir.Field(values.pop(0), re.sub("[hl]", "", piece)))
    return tuple(part for part in parts if part != "")


def string(node: Node) -> str:
    return "".join(c.text if c.kind == "string_content" else _escape(c) for c in node.children)


def _escape(node: Node) -> str:
    code = node.text[1:]
    if digits := re.fullmatch(r"x([0-7][0-9a-fA-F])|u\{([0-9a-fA-F]{1,6})\}", code):
        point = int(digits[1] or digits[2], 16)
        if point < 0xD800 or 0xDFFF < point < 0x110000:
            return chr(point)
    if code not in _ESCAPES:
        raise node.error(f"`{node.text.strip()}` is not an escape that kernels have")
    return _ESCAPES[code]


def _spec(spec: str, type: ir.Scalar, node: Node) -> str:
    """The same format in Python's words."""
    match = _SPEC.fullmatch(spec)
    kind = match["kind"].strip("?") if match else ""
    if (
        not match
        or (kind and (kind == "e") != type.is_float)
        or (match["precision"] and not type.is_float)
    ):
        raise node.error(f"the format `{{:{spec}}}` cannot show {type}")
    if match["precision"] and not kind:
        kind = "f"
    python = match["layout"] + (match["precision"] or "") + kind
    return python if spec and type is not ir.BOOL else ir.Field.RUST

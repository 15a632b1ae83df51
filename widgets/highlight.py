"""Syntax colours, as HTML lines and as terminal text.

Colours are `<font>` tags because those pass the sanitiser of an untrusted notebook, which drops
style sheets. They are mid-tones, legible on white and on black; `panel.css` adapts them further.
"""

from __future__ import annotations

import re
from functools import cache
from html import escape
from typing import ClassVar

from pygments import format as format_tokens
from pygments import token
from pygments.lexer import Lexer, RegexLexer, bygroups
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from kaio_nb.support.bounded_cache import BoundedCache

BLUE, GREEN, ORANGE, PURPLE, GREY = "#38d", "#2a7", "#c72", "#a6d", "#888"

_COLOURS = {
    token.Comment: GREY,
    token.Comment.Preproc: PURPLE,
    token.Keyword: BLUE,
    token.Keyword.Type: GREEN,
    token.Keyword.Reserved: PURPLE,
    token.Operator.Word: BLUE,
    token.Literal: ORANGE,
    token.Name.Builtin: PURPLE,
    token.Name.Decorator: PURPLE,
    token.Name.Function: GREEN,
    token.Name.Label: PURPLE,
}
_LEXER_NAMES = {"hip": "cuda", "metal": "cpp", "cuda_c": "cuda", "triton": "python"}

# Where a text has none of these, each of its lines stands alone.
_JOINS_LINES = {"ptx": re.compile(r"/\*"), "python": re.compile(r"'''|\"\"\"|\\$|\{[^}]*$")}

_kept_lines: dict[str, BoundedCache[str, str]] = {name: BoundedCache(2000) for name in _JOINS_LINES}


class _PtxLexer(RegexLexer):
    """Pygments' own PTX lexer finds opcodes inside names, and splits hexadecimal floats."""

    tokens: ClassVar = {
        "root": [
            (r"//[^\n]*|/\*[\s\S]*?\*/", token.Comment),
            (r"^([ \t]*)([\w$]+:)(?!:)", bygroups(token.Text, token.Name.Label)),
            (
                r"^([ \t{]*(?:@!?[%\w$]+[ \t]+)?)([a-z][a-z0-9]*)((?:\.[\w:]+)*)(?=[\s;])",
                bygroups(token.Text, token.Keyword, token.Keyword.Type),
            ),
            (r"%(?:n?tid|n?ctaid)\.[xyz]|%(?:laneid|warpid)\b", token.Name.Builtin),
            (r"\.[a-z][\w:]*", token.Keyword.Reserved),
            (r'"[^"\n]*"', token.String),
            (r"-?\d[\w.]*", token.Number),
            (r"[%$A-Za-z_][\w$]*[ ,;\]]*|[ \t,;\[\]+]+|[\s\S]", token.Text),
        ]
    }


@cache
def _lexer(language: str) -> Lexer:
    if language == "ptx":
        return _PtxLexer(stripnl=False)
    try:
        return get_lexer_by_name(_LEXER_NAMES.get(language, language), stripnl=False)
    except ClassNotFound:
        return get_lexer_by_name("text", stripnl=False)


@cache
def _colour(kind: token._TokenType | None) -> str:
    return "" if kind is None else _COLOURS.get(kind) or _colour(kind.parent)


def html_lines(lines: list[str], language: str) -> list[str]:
    """The markup of each line, with no tag left open from one line to the next."""
    if language not in _JOINS_LINES or any(map(_JOINS_LINES[language].search, lines)):
        return _html_lines(lines, language)
    kept = _kept_lines[language]  # most lines are the same after an edit
    known = {line: kept[line] for line in lines if line in kept}
    fresh = list(set(lines) - known.keys())
    for line, markup in zip(fresh, _html_lines(fresh, language), strict=True):
        known[line] = kept[line] = markup
    return [known[line] for line in lines]


def _html_lines(lines: list[str], language: str) -> list[str]:
    text = "".join(line.replace("\r", " ").replace("\n", " ") + "\n" for line in lines)
    done: list[str] = []
    parts: list[str] = []
    for kind, value in _lexer(language).get_tokens(text):
        colour = _colour(kind)
        for number, piece in enumerate(value.split("\n")):
            if number:
                done.append("".join(parts))
                parts.clear()
            piece = escape(piece, quote=False)
            if not colour or not piece.strip():
                parts.append(piece)
            else:
                parts.append(f"<font color={colour}>{piece}</font>")
    return done[: len(lines)]


def terminal_text(text: str, language: str) -> str:
    from pygments.formatters.terminal import TerminalFormatter

    return format_tokens(_lexer(language).get_tokens(text), TerminalFormatter())

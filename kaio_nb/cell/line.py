"""Splits the `%%kernel` line, and matches its names with those in the cell, as Python would.

Loading the extension imports this, so it imports no numpy.
"""

from __future__ import annotations

import ast
import re
import unicodedata
from argparse import ArgumentParser
from collections.abc import Iterator

from kaio_nb.frontends.text import clean
from kaio_nb.support.errors import LaunchError
from kaio_nb.support.source import Source, Span

# Beyond ASCII, a name may hold characters that `\w` lacks, such as a combining accent.
NAME = r"[A-Za-z_\xa1-\U0010ffff][\w\xa1-\U0010ffff]*"
_NOT_CODE = re.compile(r'//.*|/\*[\s\S]*?\*/|"(?:[^"\\\n]|\\.)*"')
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_START = rf"(?<!\S)(?:(?P<flag>--[a-z][\w-]*)\s*=?|(?P<name>{NAME})\s*=(?!=))"
_TOKEN = re.compile(rf"{_STRING}|{_START}|[()\[\]{{}}#'\"]")
_TYPOGRAPHY = {
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "a curly quote: type ' in its place"),
    **dict.fromkeys("\u2013\u2014", "a long dash: options start with two hyphens, --"),
}
# What may stand above the line, such as Colab's `#@title` or a teacher's instructions.
PREAMBLE = re.compile(
    r"\ufeff?(?:[^\S\n]*(?:(?:#|//).*)?\n)*(?=[^\S\n]*%%(kernel|(?:kaio_)?cuda(?:_group_save)?)\b)"
)


def without_preamble(lines: list[str]) -> list[str]:
    """An input transformer: IPython finds a cell magic only first, and before a plain space."""
    if not (found := PREAMBLE.match("".join(lines))):
        return lines
    first, *body = lines[found[0].count("\n") :]
    return [clean(first).text, *body]


def with_gutter(body: str, raw: str) -> str:
    """Blank lines in place of the magic's line and any above it keep the gutter's numbers."""
    preamble = PREAMBLE.match(raw)
    return "\n" * (1 + (preamble[0].count("\n") if preamble else 0)) + body


def split(line: str) -> tuple[list[str], dict[str, str]]:
    """The options as `argparse` takes them, and the expression of each `name=`.

    A value runs up to the next `--option` or `name=` that is outside brackets and quotes.
    """
    line = re.sub(r"\s", " ", line).strip()
    starts = list(_starts(line))
    first = starts[0].start() if starts else len(line)
    if line[:first].strip():
        raise line_error(
            f"`{line[:first].strip()}` is neither an option nor a binding",
            line,
            line[:first].strip(),
            "write `parameter=expression` or `--option value`; `%%kernel?` lists the options",
        )
    options: list[str] = []
    bindings: dict[str, str] = {}
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        value = line[start.end() : following.start() if following else len(line)].strip()
        if start["flag"]:
            if re.fullmatch(_STRING, value):
                value = value[1:-1]
            options.append(f"{start['flag']}={value}" if value else start["flag"])
        elif name := start["name"]:
            if not value or normal(name) in map(normal, bindings):
                problem = "is given twice" if value else "has no value"
                raise line_error(f"`{name}` {problem}", line, start[0])
            bindings[name] = value.removesuffix(",")
    return options, bindings


def flags(parser: ArgumentParser) -> list[str]:
    return [flag for action in parser._actions for flag in action.option_strings]


def line_error(message: str, line: str, part: str, hint: str = "") -> LaunchError:
    """An error with carets under `part` of the cell's first line."""
    text = f"%%kernel {line}"
    start = max(0, text.find(part, len("%%kernel ")))
    return LaunchError(message, Span(Source(text), 1, start, start + len(part)), hint)


def _starts(line: str) -> Iterator[re.Match[str]]:
    """Where each option and binding starts, and then the comment, if there is one."""
    for character, meaning in _TYPOGRAPHY.items():
        if character in re.sub(rf"{_STRING}|#.*", "", line):
            raise line_error(f"this is {meaning}", line, character)
    depth = 0
    for token in _TOKEN.finditer(line):
        if token[0] == "#":
            yield token
            break
        if token[0] in "'\"":
            raise line_error("this quote is never closed", line, line[token.start() :])
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth == 0 and token.lastgroup:
            yield token
    if depth:
        raise line_error("the brackets on this line do not match", line, line)


def normal(name: str) -> str:
    """Python reads the micro sign as a Greek mu, for example (PEP 3131)."""
    return unicodedata.normalize("NFKC", name)


def words(text: str) -> set[str]:
    return set(re.findall(NAME, text))


def spelt_as_in(source: str, language: str, text: str) -> str:
    """`text` with each name as the front end will have it. Only Python's normalises names."""
    if language in ("python", "triton") or (text.isascii() and source.isascii()):
        return normal(text)
    known = outside_names(source, language)
    spellings = {normal(word): word for word in sorted(known)}
    return re.sub(
        NAME, lambda m: m[0] if m[0] in known else spellings.get(normal(m[0]), m[0]), text
    )


def outside_names(source: str, language: str) -> set[str]:
    """The names that a cell's functions may take from outside."""
    if language == "triton":  # whose compiler reads them from the notebook, and not from the line
        return set()
    if language == "python":
        return set(_free_names(ast.parse(source)))
    found = words(_NOT_CODE.sub(" ", source))
    has_lines = language == "rust" and found & {"Line", "Vector"}  # whose size may have no name
    return found | {"N", "line_size"} if has_lines else found


def _free_names(tree: ast.AST) -> Iterator[str]:
    for function in ast.walk(tree):
        if isinstance(function, (ast.FunctionDef, ast.Lambda)):
            names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
            local = {node.id for node in names if isinstance(node.ctx, ast.Store)}
            local |= {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
            yield from (node.id for node in names if node.id not in local)

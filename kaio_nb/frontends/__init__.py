"""Front ends: text in, IR out. This is their registry, which also tells the languages apart."""

from __future__ import annotations

import ast
import importlib
import re
import textwrap
import warnings
from typing import TYPE_CHECKING, cast

from kaio_nb.support.errors import CompileError

if TYPE_CHECKING:
    from kaio_nb.frontends.protocol import FrontEnd

# Each language's package.
REGISTRY = {"python": "python", "rust": "rust", "ptx": "ptx", "cuda": "cuda_c", "triton": "triton"}
# Those whose cells are Python, and may hold other code than kernels.
IN_PYTHON = ("python", "triton")

_LINE = r"^[ \t]*"
_DIRECTIVE = r"(?:[ \t]*(?:include[ \t]*[<\"]|define[ \t]+[A-Z_]|pragma[ \t])|define[ \t])"
# What marks a language in code that has no comments or strings, the surest first.
_MARKS = (
    ("ptx", _LINE + r"\.(version\s+\d|target\s+sm_|visible\s+\.|entry\s+[\w$%])"),
    ("cuda", r"(?<![\w.])__(global|device|constant)__\b"),
    ("triton", _LINE + r"@[ \t]*triton\.jit\b"),
    ("python", _LINE + r"def\s+\w+\s*[(\[]"),
    ("cuda", _LINE + r"\#" + _DIRECTIVE),
    (
        "rust",
        _LINE + r"(\#!?\[|macro_rules!|(pub(\(\w+\))?\s+)?(use\s+\w+::"
        r"|((const|unsafe)\s+)*fn\s+\w+\s*[(<]"
        r"|(const|static)\s+\w+\s*:(?!:)|impl(\s+\w|\s*<)|trait\s+\w+\s*[{:<]"
        r"|struct\s+\w+\s*\{\s*(pub\s+)?(?!public|private|protected)\w+\s*:(?!:)))",
    ),
    (
        "cuda",
        _LINE + r"(template\s*<|(typedef|constexpr|const|using|namespace|struct|union|enum|static"
        r"|inline|extern)[ \t]+\w)",
    ),
)
# The comments and strings of all the languages. Each is read once, even if it never closes.
_NOT_CODE = re.compile(
    rf"""//[^\n]* | /\*.*?(?:\*/|\Z) | \#(?!!?\[|{_DIRECTIVE})[^\n]* | \\.
    | \"\"\".*?(?:\"\"\"|\Z) | \'\'\'.*?(?:\'\'\'|\Z)
    | \bR"(?P<mark>\w{{0,16}})\(.*?(?:\)(?P=mark)"|\Z)
    | (?P<quote>")(?:\\.|[^"\\])*" | '(?:\\.|[^'\\\n])*'
    """,
    re.DOTALL | re.VERBOSE,
)


def detect(text: str) -> str:
    """The language of the surest mark. Valid Python is Python, whatever its comments look like."""
    code = _NOT_CODE.sub(lambda found: found["quote"] or " ", text)
    found = (language for language, mark in _MARKS if re.search(mark, code, re.MULTILINE))
    language = next(found, "python")
    return language if language in IN_PYTHON or not _is_python(text) else "python"


def _is_python(text: str) -> bool:
    """To Python a C macro is a comment, and the lines that continue it may be statements."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            body = ast.parse(textwrap.dedent(text)).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return any("\\\n" not in text or isinstance(s, ast.FunctionDef) for s in body)


def front_end(language: str) -> FrontEnd:
    if language not in REGISTRY:
        raise CompileError(
            f"there is no language called {language!r}",
            hint=f"the languages are {', '.join(REGISTRY)}",
        )
    return cast("FrontEnd", importlib.import_module(f"{__name__}.{REGISTRY[language]}"))

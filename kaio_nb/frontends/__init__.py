"""Front ends: text in, IR out. This is their registry, which also tells the languages apart."""

from __future__ import annotations

import importlib
import re
from typing import TYPE_CHECKING, cast

from kaio_nb.errors import CompileError

if TYPE_CHECKING:
    from kaio_nb.frontends.protocol import FrontEnd

# Each language's package, and how a line that only it has begins.
REGISTRY = {
    "python": ("python", r"def\s+\w+\s*[(\[]"),
    "rust": ("rust", r"\#\[|use\s+\w+::|(pub\s+)?((unsafe\s+)?fn\s+\w+\s*[(<]|const\s+\w+\s*:)"),
    "ptx": ("ptx", r"\.(version|target|visible|entry)\b"),
    "cuda": (
        "cuda_c",
        r"\#\s*(include\s*[<\"]|define\s+[A-Z_]|pragma\s)"
        r"|((?!//|\#|/?\*)[\w\"<>,=():;{}]+[ \t]+){0,12}__(global|device|constant)__\b",
    ),
}

_COMMENTS = re.compile(r'^[ \t]*/\*.*?(?:\*/|\Z)|""".*?"""', re.DOTALL | re.MULTILINE)


def detect(text: str) -> str:
    """The first language in the registry that has a line of its own outside comments."""
    code = _COMMENTS.sub("", text)
    for language, (_, start) in REGISTRY.items():
        if re.search(rf"^[ \t]*(?:{start})", code, re.MULTILINE):
            return language
    return "python"


def front_end(language: str) -> FrontEnd:
    if language not in REGISTRY:
        raise CompileError(
            f"there is no language called {language!r}",
            hint=f"the languages are {', '.join(REGISTRY)}",
        )
    return cast("FrontEnd", importlib.import_module(f"{__name__}.{REGISTRY[language][0]}"))

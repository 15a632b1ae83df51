"""Turns text as people paste it into a `Source`, for every language. Line numbers never move."""

from __future__ import annotations

from kaio_nb.errors import CompileError
from kaio_nb.source import Source, Span

MAX_CHARACTERS = 4_000_000

_SPACES = "\u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_INVISIBLE = "\ufeff\u200b\u2060"
_PLAIN = str.maketrans(_SPACES + "\r", " " * len(_SPACES) + "\n", _INVISIBLE)


def clean(text: str, name: str = "<kernel>") -> Source:
    """Drop byte order marks and zero-width spaces, and make spaces and line ends plain."""
    if len(text) > MAX_CHARACTERS:
        raise CompileError(
            f"the source has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}",
            hint="pass data to a kernel as an array, not as source",
        )
    source = Source(text.replace("\r\n", "\n").translate(_PLAIN), name)
    if (place := source.text.find("\0")) >= 0:
        raise CompileError(
            "the source holds a NUL character",
            Span(source, source.text.count("\n", 0, place) + 1),
            hint="the file may be binary, or saved as UTF-16; save it as UTF-8",
        )
    return source

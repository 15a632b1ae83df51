"""Where a kernel's instructions stand in the user's text, and the errors that point there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kaio_nb import ir
from kaio_nb.frontends.ptx.signature import Signature
from kaio_nb.frontends.ptx.syntax import Place, Program
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import NOWHERE, Source, Span


class Unreadable(CompileError):
    """The PTX may well be valid, but it uses something that has no counterpart in the IR."""

    def __init__(self, what: str, span: Span) -> None:
        super().__init__(
            f"kaio_nb cannot read {what}",
            span,
            "such a kernel runs only on the cuda backend, with --unchecked (checked=False)",
        )

    def for_user(self) -> CompileError:
        """Notebooks show and compare an error's name, so it has to be the public one."""
        return CompileError(self.message, self.span, self.hint)


@dataclass(frozen=True)
class Mark:
    """What a marker in the PTX stands for: the variable `name`, or its subscripts by `indices`.

    One in a macro has no `span`. An assignment's has the `slot` in which the debugger sees it.
    """

    name: str
    span: Span | None
    indices: tuple[str, ...] = ()
    is_shared: bool = False
    slot: ir.Slot | None = None


class Context:
    """With `files`, the PTX was compiled from those sources, and spans point into them.

    With `marks`, it was compiled with no optimisation, and its markers have these numbers.
    `multiprocessors` are those of an emulated device, which `%smid` counts.
    """

    def __init__(
        self,
        program: Program,
        signature: Signature | None = None,
        files: Mapping[str, Source] | None = None,
        fallback: Span = NOWHERE,
        marks: Sequence[Mark] | None = None,
        multiprocessors: int = 0,
    ) -> None:
        self.marks, self.multiprocessors = marks, multiprocessors
        self.program = program
        self.signature = signature
        self.is_compiled = files is not None
        self._fallback = fallback
        # The compiler puts its working directory before each name.
        self.sources = {
            index: source
            for index, path in program.files.items()
            for name, source in (files or {}).items()
            if path.endswith(name)
        }

    def span(self, place: Place) -> Span:
        if not self.is_compiled:
            return Span(self.program.source, place.line)
        for file, line in place.origins:
            if line and file in self.sources:
                return Span(self.sources[file], line)
        return self._fallback

    def branch_span(self, place: Place) -> Span:
        """As written, a branch within a library's function is not the user's."""
        is_own = self.marks is None or any(file in self.sources for file, _ in place.origins[:1])
        return self.span(place) if is_own else replace(self.span(place), via="library")

    def error(self, message: str, place: Place, hint: str = "") -> CompileError:
        return CompileError(message, self.span(place), hint)

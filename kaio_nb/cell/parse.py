"""Step 1, parse: the options of a cell, its language and its source."""

from __future__ import annotations

import ast
import operator
import re
from argparse import ArgumentError, ArgumentParser
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, cast

from kaio_nb import codegen, frontends
from kaio_nb.api import Kernel
from kaio_nb.cell.line import flags, line_error, normal, spelt_as_in, split, words
from kaio_nb.cell.shell import Shell
from kaio_nb.cell.view import shape_text
from kaio_nb.frontends.text import clean
from kaio_nb.frontends.triton import STAGES
from kaio_nb.runtime.call import Call, plan
from kaio_nb.support.errors import LaunchError

if TYPE_CHECKING:
    from kaio_nb.triton import TritonKernel

_MAGIC = re.compile(r"^[%!][A-Za-z].*", re.MULTILINE)
_HELP = "`%%kernel?` lists the options"


@dataclass(frozen=True)
class Options:
    """The line's options over the configured defaults. `given` are those on the line itself."""

    line: str
    bindings: Mapping[str, str]
    given: Mapping[str, object]
    grid: str
    block: str
    backend: str
    lang: str
    entry: str
    exercise: str
    shared_bytes: str
    show: str
    arch: str
    launch: bool
    checked: bool
    check: bool | None
    widgets: bool
    compare: bool
    quiet: bool
    time: bool
    tune: bool
    retune: bool
    snapshot_bytes: int
    views: Sequence[str]

    @classmethod
    def parse(cls, line: str, parser: ArgumentParser, defaults: object) -> Options:
        """`parser` must not exit on an error. `defaults` has an attribute for each option."""
        arguments, bindings = split(line)
        # Abbreviations are refused too, since a new option could change what one means.
        for flag in (word.partition("=")[0] for word in arguments):
            if flag not in flags(parser):
                close = flag != "--help" and get_close_matches(flag, flags(parser), 1)
                hint = f"did you mean {close[0]}?" if close else _HELP
                raise line_error(f"%%kernel has no option {flag}", line, flag, hint)
        try:
            parsed = parser.parse_args(arguments)
        except ArgumentError as error:
            message = str(error).replace("ignored explicit argument", "takes no value, but got")
            raise line_error(message, line, line, _HELP) from None
        given = {name: value for name, value in vars(parsed).items() if value is not None}
        values = {f.name: given.get(f.name, getattr(defaults, f.name)) for f in fields(cls)[3:]}
        values["tune"] |= values["retune"] and "tune" not in given
        if "code" not in values["views"] and "show" not in given:
            values["show"] = "none"
        return cls(line, bindings, given, **values)

    def evaluate(self, expression: str, scope: Mapping[str, Any]) -> Any:
        others = {normal(n): v for n, v in scope.items() if isinstance(n, str) and not n.isascii()}
        try:
            return eval(expression, {**scope, **others})
        except Exception as error:
            reason = error.msg if isinstance(error, SyntaxError) else error
            message = f"cannot evaluate `{expression}`: {type(error).__name__}: {reason}"
            raise self.error(message, expression) from error

    def shape(self, flag: str, scope: Mapping[str, Any]) -> tuple[int, ...] | None:
        """The value of --grid or --block."""
        expression = getattr(self, flag).strip()
        if not expression:
            return None
        value = self.evaluate(expression, scope)
        if callable(value):  # as in Triton, a function of the arguments
            value = self.evaluate(f"({expression})(_)", {**scope, "_": scope})
        sizes = value if isinstance(value, (tuple, list)) else [value]
        return tuple(self._integer(size, f"--{flag}", expression) for size in sizes)

    def shape_names(self) -> set[str]:
        """The names in the expressions of the launch's shape."""
        return words(normal(f"{self.grid} {self.block} {self.shared_bytes}"))

    def plan(self, kernel: Kernel, arguments: Mapping[str, Any], scope: Mapping[str, Any]) -> Call:
        grid, block = self.shape("grid", scope), self.shape("block", scope)
        text = self.shared_bytes.strip()
        shared_bytes = (
            self._integer(self.evaluate(text, scope), "--shared-bytes", text) if text else 0
        )
        if kernel.module.language == "triton":
            arguments, block, shared_bytes = cast("TritonKernel", kernel).shaped(arguments, block)
        backend = self.backend or None
        return plan(kernel, arguments, grid, block, backend, shared_bytes, self.checked)

    def describing(
        self, call: Call, bindings: Mapping[str, str], fix_grid: bool = False
    ) -> Options:
        """The options that would make the same launch as `call`."""
        shapes: dict[str, Any] = {
            "grid": "" if call.grid_inferred and not fix_grid else shape_text(call.grid),
            "block": shape_text(call.block),
            "shared_bytes": str(call.shared_bytes or ""),
            "checked": call.checked,
        }
        if call.kernel.module.language == "triton":  # They follow from num_warps and num_stages.
            del shapes["block"], shapes["shared_bytes"]
        if len(call.kernel.module.kernels) > 1:
            shapes["entry"] = call.kernel.name
        given = {**self.given, **{n: v for n, v in shapes.items() if v is not True}}
        return replace(self, line="", bindings=bindings, given=given, **shapes)

    def arch_of(self, target: str) -> str | None:
        """--arch is for the listing in front, and for those made from the same PTX."""
        targets = ("ptx", "sass") if self.arch.startswith("sm_") else (self.show,)
        return self.arch if self.arch and target in targets else None

    def _integer(self, value: Any, flag: str, expression: str) -> int:
        try:
            return operator.index(value)
        except TypeError:
            hint = "divide with //, as in (n + 255) // 256" if "/" in expression else ""
            message = f"{flag} takes whole numbers, but `{expression}` gives {value!r:.60}"
            raise self.error(message, expression, hint) from None

    def error(self, message: str, part: str, hint: str = "") -> LaunchError:
        if part in self.line:
            return line_error(message, self.line, part, hint)
        return LaunchError(message, hint=hint)

    def text(self) -> str:
        """A `%%kernel` line with the bindings, and the present values of the `given` options."""
        parts = ["%%kernel", *(f"{name}={value}" for name, value in self.bindings.items())]
        for name in (f.name for f in fields(self) if f.name in self.given):
            value, flag = getattr(self, name), name.replace("_", "-")
            if value is False:
                parts.append("--unchecked" if name == "checked" else f"--no-{flag}")
            elif value:
                parts.append(f"--{flag}" if value is True else f"--{flag} {value}")
        return " ".join(parts)


def parse(text: str, options: Options, shell: Shell) -> tuple[str, str, Options]:
    """The source, its language, and the options with their names as that front end has them."""
    language = options.lang or frontends.detect(clean(text).text)
    if options.show != "none" and not (language == "triton" and options.show in STAGES):
        codegen.writer(options.show)
    if language == "triton" and (options.tune or options.exercise):
        flag = "--tune" if options.tune else "--exercise"
        raise options.error(f"{flag} does not take a Triton kernel", flag)
    bindings = {spelt_as_in(text, language, n): value for n, value in options.bindings.items()}
    options = replace(options, bindings=bindings, entry=spelt_as_in(text, language, options.entry))
    if language in frontends.IN_PYTHON and _MAGIC.search(text):
        try:
            ast.parse(text)  # If this works, such a line is inside a string or brackets.
        except SyntaxError:
            text = _MAGIC.sub(lambda line: shell.to_python(line[0]), text)
    return text, language, options

"""Step 2, bind: the cell's kernels, and a value from the notebook for each of their parameters."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from kaio_nb import api, frontends
from kaio_nb.api import Kernel
from kaio_nb.cell.host import CallSites, may_change_objects
from kaio_nb.cell.line import normal, outside_names, words
from kaio_nb.cell.owners import copied_from
from kaio_nb.cell.parse import Options
from kaio_nb.cell.shell import Shell
from kaio_nb.frontends.protocol import NO_DEFAULT, Module
from kaio_nb.runtime.call import Call
from kaio_nb.runtime.specialiser import Specialiser
from kaio_nb.support.errors import KernelError, LaunchError

_COMPLEX = complex, np.complexfloating
HOW_TO_TUNE = "give a list to try, as in `TILE=[8, 16, 32]` or `--block [64, 128, 256]`"


class Bindings:
    """`given` has the value of each `name=`. With --tune, `lists` has those that list values."""

    def __init__(
        self, text: str, language: str, options: Options, shell: Shell, helpers: dict[str, object]
    ) -> None:
        self.options, self.scope = options, shell.variables
        self._shell, self._helpers = shell, helpers
        self.given: dict[str, Any] = {}
        self.lists: dict[str, Any] = {}
        self._seen: dict[str, list[object]] = {}  # what the names in each expression stood for
        for name in options.bindings:
            # The Python in a cell may define what its bindings name, so they get a second chance.
            with contextlib.suppress(*[LaunchError] * (language in frontends.IN_PYTHON)):
                self._evaluate(name)
        self.module, self.kernels = load(
            text, self.scope, language, options.entry or None, self.given, "<cell>"
        )
        kernels = {name.partition("<")[0]: kernel for name, kernel in self.kernels.items()}
        self.defined = {normal(n): v for n, v in {**self.module.helpers, **kernels}.items()}

    def define(self) -> None:
        """Give the notebook the cell's kernels and helpers."""
        self._shell.define(self.defined)
        self._helpers.update({normal(n): v for n, v in self.module.helpers.items()})
        self.module.hosted()

    def refresh(self) -> None:
        """Evaluate again the bindings that the cell's own Python may have changed."""
        is_unsure = bool(self.options.bindings) and may_change_objects(self.module.host)
        for name in self.options.bindings:
            now, then = self._inputs(name), self._seen.get(name)
            is_new = then is None or any(a is not b for a, b in zip(now, then, strict=True))
            if is_new or (is_unsure and any(value is not NO_DEFAULT for value in now)):
                self._evaluate(name)
                for kernel in self.kernels.values():
                    kernel.constants[name] = self.given[name]

    def release(self) -> None:
        """Let go of the arguments, which the kernels were given along with their constants."""
        self._seen.clear()
        for kernel in self.kernels.values() if self.given else ():
            with contextlib.suppress(KernelError):
                for name in passed_names(kernel):
                    self.given.pop(name, None)
                    kernel.constants.pop(name, None)

    def arguments(self, kernel: Kernel) -> tuple[dict[str, object], list[str]]:
        """Those that were found, and the parameters that have nothing to bind to."""
        parameters = kernel.parameters
        parts: dict[str, object] = {}
        for at, parameter in enumerate(parameters):
            number = self.given.get(parameter.pair, self._variable(parameter.pair))
            if isinstance(number, _COMPLEX):
                parts |= {parameter.name: number.real, parameters[at + 1].name: number.imag}
            elif (part := self._part(parameter.name)) is not NO_DEFAULT:
                parts[parameter.name] = part
        given, arguments = parts | self.given, {}
        for p in parameters:
            value = given[p.name] if p.name in given else self._variable(p.name, p.default)
            if value is not NO_DEFAULT:
                arguments[p.name] = value
        return arguments, [p.name for p in parameters if p.name not in arguments]

    def unused(self, kernels: Sequence[Kernel], used: Iterable[str] = ()) -> LaunchError | None:
        """The error for a `name=` that matches nothing, and so would leave another value in use."""
        options = self.options
        if not options.bindings:
            return None
        parameters = [parameter for kernel in kernels for parameter in kernel.parameters]
        known = [*(p.name for p in parameters), *used]
        pairs = [p.pair for p in parameters if isinstance(self.given.get(p.pair), _COMPLEX)]
        wholes = [*pairs, *(whole_name(p.name) for p in parameters)]
        for name in (name for name in options.bindings if name not in (*known, *wholes)):
            others = outside_names(self.module.source.text, self.module.language)
            if name in others | words(options.entry) or normal(name) in self._in_the_shape():
                continue
            close = get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"it has {', '.join(known) or 'none'}"
            if name in vars(options):
                hint = f"for the option, write --{name.replace('_', '-')} {options.bindings[name]}"
            subject = kernels[0].name if len(kernels) == 1 else "the cell"
            return options.error(f"{subject} has no parameter or constant {name}", name, hint)
        return None

    def doubts(self, kernels: Sequence[Kernel], used: Iterable[str] = ()) -> list[str]:
        """Refuses a binding that matches nothing, unless code from elsewhere may yet use it."""
        if not (error := self.unused(kernels, used)):
            return []
        names = outside_names(self.module.source.text, self.module.language)
        for name in names - self.defined.keys():
            if name in ("include", *self._helpers) or inspect.isfunction(self.scope.get(name)):
                return [f"Unless a helper uses it, {error.message}."]
        raise error

    def only_for_the_shape(self) -> set[str]:
        """The names in the launch shape's expressions that the source lacks."""
        return self._in_the_shape() - words(normal(self.module.source.text))

    def refuse_copies(self, call: Call) -> None:
        """A result that goes to `z.reshape(-1)` is lost if that is a copy of z, and not a view."""
        for name in call.written:
            text = self.options.bindings.get(name, "")
            if lost := _lost_result(call, name, text, self.scope, f"write `{name}=result`"):
                raise self.options.error(lost[0], text, lost[1])

    def _evaluate(self, name: str) -> None:
        """Each sees the notebook's variables, not the others, so `a=b b=a` swaps two arrays."""
        options, inputs = self.options, self._inputs(name)
        value = options.evaluate(options.bindings[name], self.scope)
        self.lists.pop(name, None)
        if options.tune and isinstance(value, (list, range)):
            if not value:
                message = f"there is no value of {name} to try"
                raise options.error(message, options.bindings[name], HOW_TO_TUNE)
            self.lists[name], value = value, value[0]  # until there is a winner
        self.given[name], self._seen[name] = value, inputs

    def _inputs(self, name: str) -> list[object]:
        names = sorted(words(normal(self.options.bindings[name])))
        return [self.scope.get(word, NO_DEFAULT) for word in names]

    def _variable(self, name: str, default: object = NO_DEFAULT) -> object:
        value = self.scope.get(normal(name), default)
        return default if value is self._shell.hidden.get(normal(name), NO_DEFAULT) else value

    def _part(self, name: str) -> object:
        """In our own PTX, each item of a tuple or a complex number is a parameter, as in `p[1]`."""
        whole = whole_name(name)
        value = NO_DEFAULT if whole == name else self.given.get(whole, self._variable(whole))
        for digits, word in re.findall(r"\[(\d+)\]|\.(\w+)", name):
            if word:
                known = value if isinstance(value, dict) else {}
                value = known.get(word, getattr(value, word, NO_DEFAULT))
                continue
            index = int(digits)
            items = (value.real, value.imag) if isinstance(value, _COMPLEX) else value
            value = items[index] if isinstance(items, tuple) and index < len(items) else NO_DEFAULT
        return value

    def _in_the_shape(self) -> set[str]:
        return self.options.shape_names() - vars(self.options).keys()


def load(
    text: str,
    scope: Mapping[str, object],
    language: str,
    entry: str | None,
    constants: Mapping[str, object],
    name: str,
) -> tuple[Module, dict[str, Kernel]]:
    """As `api.load`, but Triton's kernels are launched in Triton's way."""
    module, kernels = api.load(text, scope, language, entry, constants, name)
    if language == "triton":
        from kaio_nb.triton import TritonKernel

        kernels = {n: TritonKernel(module, k.definition, k.constants) for n, k in kernels.items()}
    return module, kernels


def passed_names(kernel: Specialiser) -> list[str]:
    """The parameters that are not compiled in."""
    return [whole_name(p.name) for p in kernel.parameters if p.kind != "const"]


def whole_name(name: str) -> str:
    """That of the tuple, for an item such as `p[1]` or `p.x`."""
    return re.split(r"[.[]", name)[0]


def refuse_copied_arguments(call: Call, sites: CallSites) -> None:
    """As `refuse_copies`, for a launch that is written out."""
    for name, text, span, scope in sites.arguments(call):
        if lost := _lost_result(call, name, text, scope, "pass `result`"):
            raise LaunchError(lost[0], span, lost[1])


def _lost_result(
    call: Call, name: str, text: str, scope: Mapping[str, Any], remedy: str
) -> tuple[str, str] | None:
    """A message and a hint, if the argument written as `text` is a copy by accident."""
    if not (text and (owner := copied_from(call.arrays[name], text, scope))):
        return None
    return (
        f"the kernel writes to {name}, but `{text}` is a copy of {owner.text} and not a view, so "
        f"{owner.text} would not change and the result would be lost",
        f"give the copy a name first, as in `result = {text}`, and {remedy}; the kernel then "
        "changes `result`",
    )


def expressions_of(call: Call, scope: Mapping[str, object]) -> dict[str, str]:
    """For a launch that was written out: the `name=` bindings that would pass the same values."""
    expressions = {}
    for name, value in call.arguments.items():
        if scope.get(normal(name), NO_DEFAULT) is value or " " in name:  # or no name of the user's
            continue
        if name in call.arrays:
            holders = (n for n, v in scope.items() if v is value and not n.startswith("_"))
            expressions[name] = next(holders, "...")
        else:
            expressions[name] = value_text(value)
    return expressions


def value_text(value: object) -> str:
    """The same under every numpy version."""
    if isinstance(value, tuple):
        return f"({', '.join(map(value_text, value))}{',' * (len(value) == 1)})"
    return value.__name__ if isinstance(value, type) else str(value)

"""Finds a value in the notebook for each of a kernel's parameters, and describes it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from kaio_nb.widgets.preview import describe
from kaio_nb.widgets.view import Binding

from kaio_nb.frontends.protocol import NO_DEFAULT
from kaio_nb.runtime import Call, Kernel
from kaio_nb.runtime.arrays import as_array

from .options import Options


def bind(
    kernel: Kernel, given: Mapping[str, object], shell: Any
) -> tuple[dict[str, object], list[str]]:
    """The arguments that were found, and the parameters that have nothing to bind to."""
    scope, ipythons_own = shell.user_ns, shell.user_ns_hidden
    arguments, missing = {}, []
    for parameter in kernel.parameters:
        name = parameter.name
        if name in given:
            arguments[name] = given[name]
        elif name in scope and scope[name] is not ipythons_own.get(name, NO_DEFAULT):
            arguments[name] = scope[name]
        elif parameter.default is not NO_DEFAULT:
            arguments[name] = parameter.default
        else:
            missing.append(name)
    return arguments, missing


def missing_text(missing: Sequence[str]) -> str:
    names = ", ".join(f"`{name}`" for name in missing)
    example = " ".join(f"{name}=..." for name in missing)
    many = len(missing) > 1
    return (
        f"{names} {'are' if many else 'is'} unbound: the notebook has no such "
        f"variable{'s' * many}. Define {'them' if many else 'it'}, or write `%%kernel {example}`."
    )


def refuse_unused(options: Options, kernel: Kernel, used: Mapping[str, object]) -> None:
    """A misspelt `name=` would otherwise leave the parameter bound to something else."""
    known = [*(parameter.name for parameter in kernel.parameters), *used]
    words = _words(kernel.module.source.text) | only_for_the_shape(options, kernel)
    for name in options.bindings:
        if name not in known and name not in words:
            close = get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"it has {', '.join(known) or 'none'}"
            if name in vars(options):
                hint = f"for the option, write --{name.replace('_', '-')} {options.bindings[name]}"
            raise options.error(f"{kernel.name} has no parameter or constant {name}", name, hint)


def only_for_the_shape(options: Options, kernel: Kernel) -> set[str]:
    """The names in the launch shape's expressions that the kernel's source lacks."""
    shapes = _words(f"{options.grid} {options.block} {options.shared_bytes}")
    return shapes - _words(kernel.module.source.text) - vars(options).keys()


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def expressions_of(call: Call, scope: Mapping[str, object]) -> dict[str, str]:
    """For a launch that was written out: the `name=` bindings that would pass the same values."""
    expressions = {}
    for name, value in call.arguments.items():
        if scope.get(name, NO_DEFAULT) is value:
            continue
        if name in call.arrays:
            holders = (n for n, v in scope.items() if v is value and not n.startswith("_"))
            expressions[name] = next(holders, "...")
        else:
            expressions[name] = value_text(value)
    return expressions


def describe_bindings(
    values: Mapping[str, object], expressions: Mapping[str, str]
) -> list[Binding]:
    bindings = []
    for name, value in values.items():
        array = as_array(value, name)
        text = _clip(value_text(value)) if array is None else describe(array)
        expression = expressions.get(name, "")
        shown = "" if expression in (name, text, "...") else _clip(expression)
        bindings.append(Binding(name, text, shown))
    return bindings


def value_text(value: object) -> str:
    """The same under every numpy version."""
    if isinstance(value, tuple):
        return f"({', '.join(map(value_text, value))}{',' * (len(value) == 1)})"
    return value.__name__ if isinstance(value, type) else str(value)


def _clip(text: str) -> str:
    return text if len(text) <= 60 else text[:59] + "…"

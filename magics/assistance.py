"""Tab completion and `name?` for the kernel language, whose names need no import in a cell."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from kaio_nb.cell.line import PREAMBLE


class Assistance:
    """Installed on a shell until `remove`. It adds no name to the notebook."""

    def __init__(self, shell: Any, flags: Sequence[str]) -> None:
        self._shell = shell
        self._flags = flags
        self._find_in_notebook = shell._object_find
        shell._object_find = self._find

        def kernel_names(context: Any) -> Any:
            return self._match(context)

        kernel_names.matcher_api_version = 2  # type: ignore[attr-defined]
        self._matcher = kernel_names
        shell.Completer.custom_matchers.append(kernel_names)

    def remove(self) -> None:
        self._shell.Completer.custom_matchers.remove(self._matcher)
        self._shell._object_find = self._find_in_notebook

    def _find(self, name: str, namespaces: Any = None) -> Any:
        """What `name?` and Shift-Tab show. The notebook's own names come first."""
        found = self._find_in_notebook(name, namespaces)
        if found.found:
            return found
        return self._find_in_notebook(name, [("kernel language", _language())])

    def _match(self, context: Any) -> Any:
        if isinstance(context, str):  # Before IPython 8.6, a matcher cannot see the whole cell.
            return self._complete(context, self._shell.Completer.text_until_cursor)

        from IPython.core.completer import SimpleCompletion

        in_kernel = (magic := PREAMBLE.match(context.full_text)) and magic[1] == "kernel"
        matches = self._complete(context.token, context.text_until_cursor) if in_kernel else []
        return {"completions": [SimpleCompletion(match) for match in matches]}

    def _complete(self, word: str, line: str) -> list[str]:
        if not line.startswith("%%kernel"):
            return _names(word) if word else []
        typed = re.search(r"(?<=\s)-[\w-]*$", line)
        if not typed:
            return []
        before_word = len(typed[0]) - len(word)
        return [flag[before_word:] for flag in self._flags if flag.startswith(typed[0])]


def _language() -> dict[str, Any]:
    from kaio_nb import lang

    return {name: getattr(lang, name) for name in lang.__all__}


def _names(prefix: str) -> list[str]:
    names = list(_language())
    owner, dot, _ = prefix.partition(".")
    if dot and owner in names and owner.endswith(("_idx", "_dim")):
        names = [f"{owner}.{axis}" for axis in "xyz"]
    return [name for name in names if name.startswith(prefix)]

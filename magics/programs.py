"""`%%cuda` and the magics for groups of files, with the names and options of nvcc4jupyter."""

# mypy: allow-untyped-decorators

from __future__ import annotations

import shlex
from argparse import ArgumentError, Namespace
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand
from IPython.core.magic_arguments import argument, magic_arguments

from kaio_nb.cell.line import with_gutter
from kaio_nb.support.errors import LaunchError

if TYPE_CHECKING:
    from kaio_nb.cell.program import Groups

PREFIX = "kaio_"  # each magic has this name too, which no other extension takes
_KINDS = {
    "cuda": "cell",
    "cuda_group_save": "cell",
    "cuda_group_run": "line",
    "cuda_group_delete": "line",
}
_TAKING_OPTIONS = ("-c", "--compiler-args", "-a", "--profiler-args", "--args")
_group = argument("-g", "--group", required=True, help="The group. All programs have `shared`.")
_OPTIONS = (
    argument("-c", "--compiler-args", default="", metavar="ARGS", help="For nvcc, in quotes."),
    argument("--args", default="", help="The program's arguments, in quotes."),
    argument("--backend", metavar="NAME", help="auto, or one that %%kernel_info lists."),
    argument("--no-check", action="store_true", help="On a GPU, run on NVIDIA's own runtime."),
    argument("--no-compare", action="store_true", help="nbval skips the output."),
    argument("-t", "--timeit", action="store_true", help="Show its time, and not its output."),
    argument("-p", "--profile", action="store_true", help="With --no-check on a GPU, profile it."),
    argument("-l", "--profiler", choices=("ncu", "nsys"), default="ncu", help="For --profile."),
    argument("-a", "--profiler-args", default="", metavar="ARGS", help="For the profiler."),
)


def _running(magic: Any) -> Any:
    """The options of a magic that runs a program."""
    for option in reversed(_OPTIONS):
        magic = option(magic)
    return magic


class ProgramMagics:
    """Installed on a shell until `remove`. `raw_cell` gives the running cell's text."""

    def __init__(self, shell: Any, raw_cell: Callable[[], str]) -> None:
        self._shell, self._raw_cell = shell, raw_cell
        tables = shell.magics_manager.magics
        is_taken = "cuda" in tables["cell"]
        for name, kind in _KINDS.items():
            for prefix in (PREFIX,) if is_taken else (PREFIX, ""):
                tables[kind][prefix + name] = getattr(self, name)
        if is_taken:
            self._output.show_note(
                f"Another extension has `%%cuda`, and keeps it. kaio_nb's is `%%{PREFIX}cuda`."
            )

    def remove(self) -> None:
        for table in self._shell.magics_manager.magics.values():
            for name in [n for n, f in table.items() if getattr(f, "__self__", None) is self]:
                del table[name]

    @cached_property
    def _groups(self) -> Groups:
        from kaio_nb.cell.program import Groups

        return Groups()

    @property
    def _output(self) -> Any:
        from .output import IPythonShell

        return IPythonShell(self._shell)

    @magic_arguments(name="%cuda")
    @_running
    @no_var_expand
    def cuda(self, line: str, cell: str) -> None:
        """Build and run a whole CUDA program, with or without a GPU, and check what it does.

        Below its output stand the findings, and a timeline in which each kernel opens its panel.
        """
        __tracebackhide__ = True
        self._run(
            self._groups.with_cell(with_gutter(cell, self._raw_cell())), _parse(self.cuda, line)
        )

    @magic_arguments(name="%cuda_group_save")
    @_group
    @argument("-n", "--name", required=True, help="The file's name, such as main.cu or errors.h.")
    @no_var_expand
    def cuda_group_save(self, line: str, cell: str) -> None:
        """Keep the cell as one file of a group, for `%cuda_group_run`."""
        given = _parse(self.cuda_group_save, line)
        self._groups.save(given.group, given.name, with_gutter(cell, self._raw_cell()))

    @magic_arguments()
    @_group
    @_running
    @no_var_expand
    def cuda_group_run(self, line: str) -> None:
        """Build a group's files into one program, and run it as `%%cuda` does."""
        __tracebackhide__ = True
        given = _parse(self.cuda_group_run, line)
        self._run(self._groups.of(given.group), given)

    @magic_arguments()
    @_group
    def cuda_group_delete(self, line: str) -> None:
        """Forget a group's files."""
        self._groups.delete(_parse(self.cuda_group_delete, line).group)

    def _run(self, files: dict[str, str], given: Namespace) -> None:
        from kaio_nb.cell.program import run_files

        __tracebackhide__ = True
        try:
            run_files(files, given, self._output)
        except KeyboardInterrupt as error:
            vars(error)["_render_traceback_"] = lambda: ["Interrupted: the program was ended."]
            raise


def _parse(magic: Any, line: str) -> Namespace:
    """nbval would pass IPython's UsageError, which is only text."""
    try:
        words = iter(shlex.split(line, comments=True))
        # argparse would take the value in `-c -O3` for an option.
        joined = [f"{w}={next(words, '')}" if w in _TAKING_OPTIONS else w for w in words]
        given: Namespace = magic.parser.parse_args(joined)
    except (UsageError, ArgumentError, ValueError) as error:
        hint = f"`{magic.parser.prog}?` lists the options"
        raise LaunchError(f"the magic's line is wrong: {error}", hint=hint) from None
    return given

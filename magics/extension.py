"""The magics and their settings. Loading this imports nothing that IPython has not."""

# mypy: allow-untyped-decorators

from __future__ import annotations

from argparse import BooleanOptionalAction as Switch
from typing import TYPE_CHECKING, Any

from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand
from IPython.core.magic_arguments import argument, kwds, magic_arguments
from kaio_nb.widgets import VIEWS
from traitlets import Bool, Enum, Int, List, Unicode, observe

from kaio_nb.cell.line import flags, without_preamble
from kaio_nb.support import context
from kaio_nb.support.errors import CompileError, KernelError

from . import REGISTRY_KEY
from .assistance import Assistance
from .programs import ProgramMagics

if TYPE_CHECKING:
    from kaio_nb.cell.notebook import Notebook


class _Expression(Unicode):  # type: ignore[type-arg]
    """Text to evaluate in the notebook. A number or a tuple stands for itself."""

    def validate(self, obj: Any, value: Any) -> str:
        return "" if value is None else str(value)


@magics_class
class KernelMagics(Magics):
    """`%%kernel`, `%kernel_info` and `%kernel_load`."""

    grid = _Expression("", help="The default --grid. Empty fits it to the data.").tag(config=True)
    block = _Expression("", help="The default --block. Empty chooses one.").tag(config=True)
    backend = Unicode(
        "", help="The backend of cells and direct calls. Empty is KAIO_BACKEND, else auto."
    ).tag(config=True)
    lang = Unicode("", help="The default --lang. Empty detects it.").tag(config=True)
    entry = Unicode("", help="The default --entry.").tag(config=True)
    exercise = Unicode("", help="The default --exercise.").tag(config=True)
    shared_bytes = _Expression("", help="The default --shared-bytes.").tag(config=True)
    show = Unicode("ptx", help="The listing in front: a target, or none.").tag(config=True)
    arch = Unicode("", help="The default --arch.").tag(config=True)
    launch = Bool(True, help="False is --no-launch.").tag(config=True)
    checked = Bool(True, help="False is --unchecked.").tag(config=True)
    check = Bool(
        None, allow_none=True, help="True is --check, False is --no-check, None checks a sample."
    ).tag(config=True)
    widgets = Bool(True, help="False is --no-widgets.").tag(config=True)
    compare = Bool(True, help="False is --no-compare.").tag(config=True)
    quiet = Bool(False, help="True is --quiet.").tag(config=True)
    time = Bool(False, help="True is --time.").tag(config=True)
    tune = Bool(False, help="True is --tune.").tag(config=True)
    retune = Bool(False, help="True is --retune.").tag(config=True)
    views = List(
        Enum(VIEWS), list(VIEWS), help="What panels offer. A lesson lists what it has taught."
    ).tag(config=True)
    snapshot_bytes = Int(
        256 << 20, min=0, help="The most that all cells together keep, for the panels' controls."
    ).tag(config=True)

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._shell = shell
        self._running: Any = None
        self._notebook: Notebook | None = None
        self._assistance = Assistance(shell, flags(self.parser))
        self._programs = ProgramMagics(shell, lambda: getattr(self._running, "raw_cell", ""))
        shell.events.register("pre_run_cell", self._note_cell)
        shell.events.register("post_run_cell", self._after_cell)
        shell.input_transformers_cleanup.insert(0, without_preamble)
        context.root.checks_launches = True

    @property
    def parser(self) -> Any:
        return self.kernel.parser

    @property
    def notebook(self) -> Notebook:
        """Made on first use, since it imports numpy and the compiler."""
        if self._notebook is None:
            from kaio_nb.cell.notebook import Notebook

            from .output import IPythonShell

            self.parser.exit_on_error = False
            self._notebook = Notebook(IPythonShell(self._shell), self.parser, self)
        return self._notebook

    def close(self) -> None:
        """Take back everything that loading did."""
        shell = self._shell
        if self._notebook is not None:
            self._notebook.close()
        context.root.checks_launches, context.root.backend = False, None
        self._assistance.remove()
        self._programs.remove()
        shell.events.unregister("pre_run_cell", self._note_cell)
        shell.events.unregister("post_run_cell", self._after_cell)
        shell.input_transformers_cleanup.remove(without_preamble)
        shell.configurables.remove(self)
        for kind, names in self.magics.items():
            for name in names:
                shell.magics_manager.magics[kind].pop(name, None)

    @observe("backend")
    def _share_backend(self, change: Any) -> None:
        context.root.backend = change.new or None

    def _note_cell(self, info: Any) -> None:
        self._running = info

    def _after_cell(self, result: Any) -> None:
        if result and isinstance(result.error_in_exec, KernelError):
            from .output import IPythonShell

            IPythonShell(self._shell).underline(result.error_in_exec)
        if self._notebook is not None:
            self._notebook.trim()

    @magic_arguments(name="%kernel")
    @kwds(usage="%%kernel [parameter=expression ...] [options]")
    @argument("--grid", metavar="G", help="Blocks: 4, or 4,4, or (n + 255) // 256. Else enough.")
    @argument("--block", metavar="B", help="Threads in a block. Else 256, (16, 16) or (8, 8, 4).")
    @argument("--backend", metavar="NAME", help="auto, or one that %%kernel_info lists.")
    @argument("--lang", metavar="NAME", help="python, rust, cuda, triton or ptx. Else detected.")
    @argument("--entry", metavar="NAME", help="The kernel to launch; 'k<32>' for a template.")
    @argument("--exercise", metavar="NAME", help="Try the kernel on this Exercise's inputs.")
    @argument("--shared-bytes", metavar="N", help="The size of dynamic shared memory.")
    @argument("--show", metavar="TARGET", help="The listing in front: ptx, another, or none.")
    @argument("--arch", metavar="ARCH", help="The target of the listing, such as sm_90.")
    @argument("--launch", action=Switch, help="--no-launch only compiles.")
    @argument(
        "--unchecked", dest="checked", action="store_const", const=False, help="No bounds checks."
    )
    @argument("--checked", action="store_const", const=True, help="Bounds checks, as by default.")
    @argument("--check", action=Switch, help="Let the checker look 100 times as far, or skip it.")
    @argument("--widgets", action=Switch, help="--no-widgets shows static output only.")
    @argument("--compare", action=Switch, help="With --no-compare, nbval skips the results.")
    @argument("--time", action=Switch, help="Time the launch, against the device's peaks.")
    @argument(
        "--tune", action=Switch, help="Try blocks, and lists such as TILE=[8, 16]; use the best."
    )
    @argument("--retune", action=Switch, help="--tune, with no use of earlier measurements.")
    @argument("--quiet", action=Switch, help="Show no panel.")
    @no_var_expand
    @cell_magic
    def kernel(self, line: str, cell: str) -> Any:
        """Compile the cell's kernel, launch it on the notebook's arrays, and show what it became.

        Parameters bind to notebook variables of the same name, or to what `parameter=expression`
        gives. That also sets a constant, a macro or a template parameter::

            %%kernel y=out[::2] --block 128
            def saxpy(x: f32[:], y: f32[:], a: f32):
                i = block_idx.x * block_dim.x + thread_idx.x
                if i < len(y):
                    y[i] += a * x[i]

        The kernel is then defined in the notebook: `saxpy[grid, block](x, y, 2.0)`.
        `%config KernelMagics` sets the default of each option.
        """
        __tracebackhide__ = True
        metadata = (getattr(self._shell, "parent_header", None) or {}).get("metadata", {})
        self.notebook.close(metadata.get("deletedCells", ()))
        raw, cell_id = (getattr(self._running, name, "") for name in ("raw_cell", "cell_id"))
        return self.notebook.run_cell(line, cell, raw, cell_id)

    @line_magic("%kernel")  # type: ignore[arg-type]
    def _misplaced(self, line: str) -> None:
        """What IPython runs for a `%%kernel` line that stands below other code."""
        raise CompileError(
            "%%kernel must come before any code in its cell",
            hint="move that line to the top; the cell's other Python still runs before the launch",
        )

    @line_magic
    def kernel_load(self, line: str) -> None:
        """Replace this cell with an operation's kernels and an example: `%kernel_load ops.softmax`.

        Run the new cell as it is, or edit it first. The library's own copy does not change.
        """
        from kaio_nb import ops

        __tracebackhide__ = True
        name = line.partition("#")[0].strip().removeprefix("kaio_nb.").removeprefix("ops.")
        cell = f"%%kernel\n# %kernel_load ops.{name}\n{ops.source(name)}"
        alone = self._running is None or len(self._running.raw_cell.strip().splitlines()) == 1
        self._shell.set_next_input(cell.rstrip(), replace=alone)

    @line_magic
    def kernel_info(self, line: str = "") -> None:
        """List each backend with its device and limits, or why it is missing and how to get it."""
        from .output import IPythonShell

        IPythonShell(self._shell).show_backends()


def load(shell: Any) -> None:
    unload(shell)
    registry = shell.magics_manager.registry
    others = dict(registry)
    shell.register_magics(KernelMagics(shell))
    registry[REGISTRY_KEY] = registry.pop("KernelMagics")
    registry.update(others)


def unload(shell: Any) -> None:
    if magics := shell.magics_manager.registry.pop(REGISTRY_KEY, None):
        magics.close()

"""An IPython shell in this process, which collects what a front end would be sent."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import dedent

import numpy as np
import pytest
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from kaio_nb.magics import REGISTRY_KEY, underlines
from traitlets.config import Config

from kaio_nb.cell.record import MIME
from kaio_nb.support import context

SAXPY = """\
def saxpy(x: f32[:], y: f32[:], a: f32):
    i = block_idx.x * block_dim.x + thread_idx.x
    if i < len(x):
        y[i] += a * x[i]
"""


class Collector(DisplayPublisher):
    def publish(self, data, metadata=None, **kwargs):
        is_results = "results" in data.get(MIME, ())
        marks = (metadata or {}).get(underlines.KEY, [])
        self.shell.underlines += marks
        if not marks or data["text/plain"]:  # else it only carries an error's underline
            (self.shell.results if is_results else self.shell.sent).append(data)
        if display_id := (kwargs.get("transient") or {}).get("display_id"):
            assert (display_id in self.shell.panels) == kwargs.get("update", False)
            self.shell.panels[display_id] = data


@dataclass
class Ran:
    outputs: list
    error: BaseException | None
    value: object
    results: list  # the output with the record of the cell's arrays, if there is one

    @property
    def text(self):
        return self.outputs[0]["text/plain"]

    @property
    def html(self):
        return self.outputs[0]["text/html"]

    @property
    def record(self):
        return self.outputs[0][MIME]

    @property
    def entries(self):
        return self.results[0][MIME]["results"]


class Session:
    def __init__(self, shell):
        self.shell, self.names = shell, shell.user_ns

    def attempt(self, cell, cell_id=None):
        self.shell.sent, self.shell.results, self.shell.underlines = [], [], []
        result = self.shell.run_cell(dedent(cell), store_history=True, cell_id=cell_id)
        error = result.error_before_exec or result.error_in_exec
        return Ran(self.shell.sent, error, result.result, self.shell.results)

    def run(self, cell, cell_id=None):
        ran = self.attempt(cell, cell_id)
        if ran.error:
            raise ran.error
        return ran

    def saxpy(self, line="", cell_id=None):
        return self.run(f"%%kernel {line}\n{SAXPY}", cell_id)

    @property
    def controls(self):
        """Those of the cell that ran last."""
        cells = self.shell.magics_manager.registry[REGISTRY_KEY].notebook._cells
        return list(cells.values())[-1]._panels[-1]


@pytest.fixture(scope="module")
def _shell(tmp_path_factory):
    main, config = sys.modules["__main__"], Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.cache_size = 0
    shell = InteractiveShell.instance(
        config=config,
        display_pub_class=Collector,
        ipython_dir=str(tmp_path_factory.mktemp("ipython")),
    )
    yield shell
    InteractiveShell.clear_instance()
    context.root.journal = None
    sys.modules["__main__"] = main


@contextmanager
def restarted(shell):
    shell.panels = {}  # as a saved notebook would have them, after any updates
    shell.underlines = []
    shell.run_line_magic("load_ext", "kaio_nb")
    try:
        yield Session(shell)
    finally:
        shell.run_line_magic("unload_ext", "kaio_nb")
        shell.config.pop("KernelMagics", None)
        shell.reset(new_session=False)
        del shell.history_manager.input_hist_raw[1:]
        context.root.journal = None
        if watcher := vars(shell).pop("_kaio_nb_watcher", None):
            shell.events.unregister("pre_run_cell", watcher._before)
            shell.events.unregister("post_run_cell", watcher._after)


@pytest.fixture
def nb(_shell):
    """A notebook with the extension loaded, and with saxpy's x, y and a."""
    with restarted(_shell) as session:
        _shell.push(
            {"np": np, "x": np.arange(1000, dtype="f4"), "y": np.ones(1000, "f4"), "a": 2.0}
        )
        yield session

"""Keeps a journal while each cell runs, and adds its record to the cell's outputs when it ends."""

from __future__ import annotations

import inspect
import os
import uuid
from typing import Any

import numpy as np
from kaio_nb.widgets.markup import aside_html

from kaio_nb.backends import devices
from kaio_nb.cell.record import FOLDER_VARIABLE, MIME
from kaio_nb.cell.recording.entries import Recorder
from kaio_nb.cell.recording.fingerprint import Array
from kaio_nb.cell.recording.journal import Journal
from kaio_nb.cell.recording.script import Script
from kaio_nb.support import context
from kaio_nb.support.errors import KernelError

from . import REGISTRY_KEY
from .extension import KernelMagics


def setting(shell: Any, name: str) -> Any:
    """One of `KernelMagics`, or its default if the extension is not loaded."""
    magics = shell.magics_manager.registry.get(REGISTRY_KEY)
    return getattr(magics, name, getattr(KernelMagics, name).default_value)


class Watcher:
    """It starts in the middle of the cell that makes a notebook's first launch."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        keep = _to_file if os.environ.get(FOLDER_VARIABLE) else None
        self.recorder = Recorder(shell.user_ns, keep)
        *earlier, current = shell.history_manager.input_hist_raw or [""]
        for text in earlier:
            self.recorder.lineage.read(Script(text), {})
        self._begin(current)
        if hasattr(shell.display_pub, "register_hook"):
            shell.display_pub.register_hook(self._on_message)
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)

    def _before(self, info: Any) -> None:
        if not _is_nested():
            self.recorder.lineage.forget_rebound()
            self._begin(info.raw_cell)

    def _on_message(self, message: dict[str, Any]) -> dict[str, Any]:
        if message["msg_type"] != "update_display_data":
            self._is_clearing = bool(message["content"].get("wait"))
        return message

    def _begin(self, text: str) -> None:
        self._script, self._is_clearing = Script(text), False
        limit = setting(self.shell, "snapshot_bytes")
        journal = context.root.journal = self.recorder.journal(self._script, limit)
        journal.is_quiet = setting(self.shell, "quiet")
        if not setting(self.shell, "compare"):
            journal.skipped = "`KernelMagics.compare` leaves out"

    def _after(self, result: Any) -> None:
        if _is_nested() or not isinstance(journal := context.root.journal, Journal):
            return
        context.root.journal = None
        script = self._script
        error = result.error_in_exec if result else KeyboardInterrupt()
        is_cut_short = isinstance(error, (KeyboardInterrupt, MemoryError))
        is_moot = (error and journal.is_undone) or (is_cut_short and not journal.has_failed)
        if is_moot or not journal.steps:
            self.recorder.lineage.read(script, {})
            return
        try:
            devices.synchronize()
        except KernelError:  # A queued launch's fault, which would else never be raised.
            self.shell.showtraceback()
            journal.fail()
        record = self.recorder.record(journal, script)
        if self._is_clearing:  # Any output would wipe the last frame of an animation.
            record["unsaved"] = "the arrays, which are not saved after `clear_output(wait=True)`"
        if not is_cut_short and (self.recorder.keep or not self._is_clearing):
            self._publish(record, journal.is_quiet)

    def _publish(self, record: dict[str, Any], is_quiet: bool) -> None:
        """It takes no room on the page, unless something is left out."""
        text = "\n".join(f"nbval leaves out {line}." for line in record["left_out"])
        said = text.replace("nbval leaves out", "nbval does not compare")
        html = "" if is_quiet else aside_html(said.replace("nbval", "nbval, a notebook tester,", 1))
        self.shell.display_pub.publish({"text/plain": text, "text/html": html, MIME: record}, {})


def _is_nested() -> bool:
    """`%%capture` and `%run` run cells within a cell."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "run_code":
        frame = frame.f_back
    return frame is not None and "IPython" in frame.f_code.co_filename


def _to_file(array: Array) -> str:
    path = os.path.join(os.environ[FOLDER_VARIABLE], f"{uuid.uuid4().hex}.npy")
    np.save(path, array)
    return path

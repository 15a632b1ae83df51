"""The child process that runs a program, and its output."""

from __future__ import annotations

import codecs
import contextlib
import io
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

MAX_CHARACTERS = 8_000_000
Output = Callable[[str, str], object]  # takes "stdout" or "stderr", and text


class Child:
    """With no `output`, it has our own standard streams."""

    def __init__(
        self,
        executable: Path | str,
        arguments: Sequence[str],
        output: Output | None,
        input: str = "",
        environment: Mapping[str, str] | None = None,
        files: Sequence[int] = (),
    ) -> None:
        self._has_group = output is not None
        with tempfile.TemporaryFile() as stdin:
            stdin.write(input.encode())
            stdin.seek(0)
            pipe = subprocess.PIPE if output else None
            self._process = subprocess.Popen(
                arguments,
                executable=executable,
                stdin=stdin if output else None,
                stdout=pipe,
                stderr=pipe,
                env={**os.environ, **(environment or {})},
                pass_fds=files,
                start_new_session=self._has_group,
            )
        pipes = {"stdout": self._process.stdout, "stderr": self._process.stderr}
        self._pumps = [
            threading.Thread(target=_pump, args=(pipe, name, output), daemon=True)
            for name, pipe in pipes.items()
            if pipe
        ]
        for pump in self._pumps:
            pump.start()

    def wait(self) -> int:
        """Its status, as a shell gives it: 128 and the signal's number, if one ended it."""
        status = self._process.wait()
        return 128 - status if status < 0 else status

    def kill(self) -> None:
        """It, and any processes that it has left behind."""
        self._process.kill()
        if self._has_group:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        for pump in self._pumps:
            pump.join(timeout=5)


def _pump(pipe: IO[bytes], name: str, output: Output) -> None:
    room = MAX_CHARACTERS
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with pipe:
        while data := os.read(pipe.fileno(), io.DEFAULT_BUFFER_SIZE * 8):
            if room >= 0:
                output(name, (text := decoder.decode(data))[:room])
                if (room := room - len(text)) < 0:
                    output(name, f"\n... and more: the limit is {MAX_CHARACTERS:,} characters\n")

"""Sorts nvcc's options by what they mean for a program that runs on our runtime."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass

from kaio_nb.support.errors import CompileError

# These choose a GPU, a file or debugging information, all of which the build sees to.
_DROPPED_WITH_VALUE = (
    "-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code", "-o",
    "--output-file", "-cudart", "--cudart",
)  # fmt: skip
_DROPPED = ("-g", "--debug", "-G", "--device-debug", "-lineinfo", "--generate-line-info", "-run")


@dataclass(frozen=True)
class Options:
    includes: Sequence[str] = ()
    libraries: Sequence[str] = ()
    macros: Sequence[str] = ()
    is_per_thread: bool = False  # whether each host thread has a default stream of its own
    is_relocatable: bool = False
    others: Sequence[str] = ()

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Options:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        parser.add_argument("--include-path", action="append", default=[])
        parser.add_argument("--library", action="append", default=[])
        parser.add_argument("--define-macro", action="append", default=[])
        parser.add_argument("--default-stream")
        parser.add_argument("--relocatable-device-code")
        parser.add_argument("--dropped")
        try:
            known, others = parser.parse_known_args([*_spelt_out(arguments)])
        except argparse.ArgumentError as error:
            raise CompileError(f"the compiler's options are wrong: {error.message}") from None
        includes = tuple(
            part
            for value in known.include_path
            for part in ([value] if os.path.isdir(value) else value.split(","))
        )
        libraries = tuple(part for value in known.library for part in value.split(","))
        per_thread = known.default_stream == "per-thread"
        relocatable = known.relocatable_device_code == "true"
        return cls(
            includes, libraries, tuple(known.define_macro), per_thread, relocatable, tuple(others)
        )

    def compiling(self, is_native: bool) -> list[str]:
        """Our runtime sees to the default stream, and reads each file's device code by itself."""
        flags = ["--default-stream=per-thread"] * self.is_per_thread + ["-rdc=true"] * (
            self.is_relocatable
        )
        return [*self.others, *(flags if is_native else ())]


def _spelt_out(arguments: Sequence[str]) -> list[str]:
    """In the long forms, since argparse would take `-lineinfo` for a library."""
    long = dict.fromkeys(_DROPPED_WITH_VALUE, "--dropped") | {
        "-I": "--include-path",
        "-l": "--library",
        "-D": "--define-macro",
        "-rdc": "--relocatable-device-code",
        "-default-stream": "--default-stream",
    }
    spelt = []
    for argument in (a for a in arguments if a not in _DROPPED):
        name, equals, value = argument.partition("=")
        if name in long:
            spelt.append(f"{long[name]}{equals}{value}")
        elif argument[:2] in ("-I", "-l", "-D"):
            spelt.append(f"{long[argument[:2]]}={argument[2:]}")
        else:
            spelt.append(argument)
    return spelt

"""The command line: `python -m kaio_nb run prog.cu`."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Sequence

from kaio_nb.support.errors import KernelError

_NOT_BUILT, _INTERRUPTED = 2, 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m kaio_nb")
    run = parser.add_subparsers(dest="command", required=True).add_parser(
        "run",
        help="build, check and run a whole CUDA program",
        usage="%(prog)s FILE [FILE ...] [options] [-- the program's arguments]",
        epilog="Findings go to stderr, and make a status of 0 into 1. A failed build gives 2.",
    )
    run.add_argument("files", nargs="+", metavar="FILE", help=".cu, .cpp or .c")
    run.add_argument(
        "-I", action="append", default=[], metavar="DIR", help="look for headers there"
    )
    run.add_argument(
        "-D", action="append", default=[], metavar="NAME[=VALUE]", help="define a macro"
    )
    run.add_argument("--compiler-args", default="", metavar="ARGS", help='as in ="-O2 -std=c++20"')
    run.add_argument("--backend", metavar="NAME", help="auto, cpu, cuda or another")
    run.add_argument("--no-check", action="store_true", help="on a GPU, use NVIDIA's own runtime")
    run.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="stop it after running so long"
    )
    return parser


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
    elif text:
        print(f"kaio_nb: {text}", file=sys.stderr, flush=True)


def main(arguments: Sequence[str]) -> int:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    given = _parser().parse_args(arguments[:end])
    flags = [*(f"-I{folder}" for folder in given.I), *(f"-D{macro}" for macro in given.D)]
    try:
        from kaio_nb.programs.build import Request
        from kaio_nb.programs.options import Options
        from kaio_nb.programs.run import Settings, run

        request = Request(
            given.files, {}, Options.parse([*flags, *shlex.split(given.compiler_args)])
        )
        settings = Settings(arguments[end + 1 :], given.backend, not given.no_check, given.timeout)
        settings.on_progress = _show_progress
        result = run(request, settings)
    except KernelError as error:
        place = f"{error.span.source.name}:{error.line}: " if error.span else ""
        print(f"{place}error: {error}", file=sys.stderr)
        return _NOT_BUILT
    except KeyboardInterrupt:
        return _INTERRUPTED
    if result.findings or result.notes or result.gaps or result.remarks:
        print(f"\n{result.report()}", file=sys.stderr)
    return result.status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

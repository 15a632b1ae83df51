"""Runs the checker's buggy kernels under compute-sanitizer. It needs an NVIDIA GPU.

    python -m tools.compare_sanitizer

Each runs unchecked, in a process of its own, under the tool that is meant for its kind of bug.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import kaio_nb
from tests.checker.bugs import BUGS

TOOLS = {"race": "racecheck", "barrier-divergence": "synccheck", "uninitialized": "initcheck"}
SECONDS = 30


def launch(name: str) -> None:
    bug = BUGS[name]
    kaio_nb.compile(bug.source()).launch(
        *bug.arguments().values(), grid=bug.grid, block=bug.block, backend="cuda", checked=False
    )
    print("launched")


def sanitizer(*arguments: str) -> str:
    command = ["compute-sanitizer", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS, check=False)
    return done.stdout + done.stderr


def verdict(name: str) -> str:
    tool = TOOLS.get(BUGS[name].kind, "memcheck")
    options = ["--tool", tool, "--report-api-errors", "no", "--show-backtrace", "no"]
    if tool == "initcheck" and "--initcheck-address-space" in sanitizer("--help"):
        options += ["--initcheck-address-space", "all"]
    try:
        output = sanitizer(*options, sys.executable, "-m", "tools.compare_sanitizer", name)
    except subprocess.TimeoutExpired:
        return f"| {name} | {BUGS[name].kind} | {tool} | timed out |"
    if found := re.search(r"^=+ (?!COMPUTE|\w+ SUMMARY)(\w.*?)(?: at | in |$)", output, re.M):
        said = found[1]
    else:
        said = "nothing" if "launched" in output else f"did not run: {output[-200:]!r}"
    return f"| {name} | {BUGS[name].kind} | {tool} | {said} |"


def main() -> None:
    print(sanitizer("--version").splitlines()[-1])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for row in pool.map(verdict, BUGS):
            print(row, flush=True)


if __name__ == "__main__":
    launch(sys.argv[1]) if sys.argv[1:] else main()

"""The part of `sweep_cuda` that runs a checkout's whole programs, and compares what they print."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

AGREES, NOT_COUNTED, TOO_LONG = "prints the same", "does not run on the GPU", "takes too long"
_NUMBER = re.compile(r"(?<![A-Za-z_])[-+]?(\d+\.?\d*(e[-+]?\d+)?|inf|nan)", re.IGNORECASE)
_OF_TIME = re.compile(
    r"time|took|elapsed|\b[mu]?s(ec(ond)?s?)?\b|/s|flop|bandwidth|speedup|clocks|while waiting",
    re.IGNORECASE,
)
_OF_THE_DEVICE = re.compile(
    r"NVIDIA|emulated GPU|compute (SM|capability)|Compute \d|multi-?processors|\bSMs?\b|\bCores\b",
    re.IGNORECASE,
)
_TIMED_OUT, _NOT_BUILT = 124, 2


def programs(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each one's main file, and the names of all its sources. A CMakeLists.txt may list those."""
    for path in sorted(folder.rglob("*")) if folder.is_dir() else [folder]:
        is_source = path.suffix in (".cu", ".cpp") and path.is_file()
        if is_source and re.search(r"\bint\s+main\s*\(", path.read_text(errors="replace")):
            recipe = path.with_name("CMakeLists.txt")
            text = recipe.read_text(errors="replace") if recipe.exists() else ""
            targets = (found.split()[1:] for found in re.findall(r"add_executable\((.*?)\)", text))
            names = next((names for names in targets if path.name in names), [path.name])
            if any(name.endswith(".cu") for name in names):
                yield path, names


def outcome(path: Path, names: Sequence[str], flags: Sequence[str]) -> dict[str, Any]:
    command, start = [sys.executable, "-m", "kaio_nb", "run", *names, *flags], time.perf_counter()
    done = subprocess.run(
        command, cwd=path.parent, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    return {
        "status": done.returncode,
        "stdout": done.stdout[:1_000_000],
        "stderr": done.stderr[-20_000:],
        "seconds": round(time.perf_counter() - start, 1),
    }


def _lines(text: str) -> Counter[str]:
    """Without their order, their times, and those that describe the device."""
    lines = (
        " ".join(line.split()) for line in text.splitlines() if not _OF_THE_DEVICE.search(line)
    )
    return Counter(
        _NUMBER.sub("#", line) if _OF_TIME.search(line) else line for line in lines if line
    )


def compared(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    if theirs["status"]:
        return NOT_COUNTED
    if ours["status"] == _TIMED_OUT:
        return TOO_LONG
    if ours["status"] == _NOT_BUILT and not ours["stdout"]:
        return str(ours["stderr"].partition("\n")[0])
    a, b = _lines(ours["stdout"]), _lines(theirs["stdout"])
    return AGREES if a == b else f"prints {[*a - b][:3]} for {[*b - a][:3]}"


def sweep(folder: Path, options: Any, results: dict[str, Any]) -> None:
    flags = [f"-I{path.resolve()}" for path in options.includes]
    flags += ["--timeout", str(options.seconds), *["--no-check"] * options.no_check]
    reference = json.loads(options.against.read_text()) if options.against else {}

    def verdict(program: tuple[Path, list[str]]) -> str:
        key = os.path.relpath(program[0])
        if reference and reference[key]["status"]:
            return NOT_COUNTED
        if key not in results:
            results[key] = outcome(*program, flags)
            if options.results:
                options.results.write_text(json.dumps(dict(results), indent=0))
        ours = results[key]
        found = compared(ours, reference[key]) if reference else f"status {ours['status']}"
        kinds = set(re.findall(r"^\S+:\d+: ([\w-]+): ", ours["stderr"], re.MULTILINE))
        print(f"{key} ({ours['seconds']} s): {found}", *sorted(kinds), flush=True)
        return found

    with ThreadPoolExecutor(options.jobs) as pool:
        counts = Counter(pool.map(verdict, programs(folder)))
    if reference:
        total = counts.total() - counts[NOT_COUNTED]
        print(
            f"{folder}: {counts[AGREES]} of {total} programs print the same, and "
            f"{counts[TOO_LONG]} take too long. {counts[NOT_COUNTED]} more do not run on the GPU\n"
        )

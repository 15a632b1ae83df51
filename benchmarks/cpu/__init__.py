"""The cpu backend, with checks on, beside each peer in `peers` that is installed."""

from __future__ import annotations

import inspect
import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

import kaio_nb
from benchmarks import kernels
from benchmarks.cases import Case, cases
from benchmarks.cpu import course, peers
from benchmarks.cpu.course import kernels as course_kernels
from kaio_nb import backends

Clock = Callable[[], float]
_ROUNDS = 41
_SECONDS_A_KERNEL = 1.5
_BURST_SECONDS = 0.1
_EDITS = 3
_SECONDS_OF_EDITS = 0.6  # for each runner and kernel
_EDIT_SIDE = 128  # a lesson's data is small, so compiling is most of the wait


@dataclass(frozen=True)
class Ours:
    name: str = "kaio_nb"

    def build(self, case: Case) -> peers.Runnable:
        kernel = kaio_nb.compile(_source(case.name))
        device = {
            name: kaio_nb.to_device(value, "cpu") if isinstance(value, np.ndarray) else value
            for name, value in case.arguments.items()
        }

        def run() -> None:
            kernel.launch(*device.values(), grid=case.grid, block=case.block, backend="cpu")

        return peers.Runnable(run, device["out"].numpy)


def _source(name: str) -> str:
    python = inspect.getsource(kernels) + inspect.getsource(course_kernels)
    if (start := python.find(f"def {name}(")) >= 0:
        return re.split(r"\n\n\n|\n\"", python[start:])[0]
    cuda_c = Path(course.__file__).with_name("kernels.cu").read_text("utf-8")
    return cuda_c[cuda_c.index(f"__global__ void {name}(") :].partition("\n}")[0] + "\n}"


def main(side: int, names: Sequence[str], one_core: bool) -> None:
    os.environ["KAIO_CACHE_MB"] = "0"  # or the second table would time the first one's cached code
    if one_core:
        os.environ["KAIO_CPU_THREADS"] = "1"
    clock = time.process_time if one_core else time.perf_counter
    print(f"cpu: {backends.get('cpu').device}", flush=True)
    if sys.platform != "win32":
        # A child inherits this process's peak, so it goes before the peers are loaded.
        subprocess.run([sys.executable, "-m", "benchmarks.cpu.memory"], check=True)
    runners: list[peers.Peer] = [Ours(), *peers.installed(one_core)]

    def chosen(found: Iterable[Case]) -> Iterator[Case]:
        return (case for case in found if not names or case.name in names)

    for title, made in (("kernel time", cases), ("course kernels", course.cases)):
        with mock.patch.dict(os.environ, KAIO_CPU_OPTIMISE="1"):  # so this is the code verified
            times = {case.name: _kernel_times(runners, case, clock) for case in chosen(made(side))}
        _table(title, runners, times)
    times = {case.name: _edit_times(runners, case, clock) for case in chosen(cases(_EDIT_SIDE))}
    _table("edit to result", runners, times)


def verified(runner: peers.Peer, case: Case) -> peers.Runnable | None:
    if runnable := runner.build(case):
        runnable.run()
        case.verify(runnable.result(), runner.name)
    return runnable


def _timed(action: Callable[[], object], clock: Clock) -> float:
    start = clock()
    action()
    return clock() - start


def _turn(run: Callable[[], object], clock: Clock) -> float:
    """On several cores a turn is a burst of runs. Its first few are slow: the last runner's threads
    are still spinning, and this one's are asleep."""
    times = [_timed(run, clock)]
    while clock is time.perf_counter and sum(times) < _BURST_SECONDS:
        times.append(_timed(run, clock))
    return statistics.median(times)


def _kernel_times(runners: Sequence[peers.Peer], case: Case, clock: Clock) -> list[float | None]:
    """The runners take turns, so that a change in the machine's load reaches them all.

    Their order changes, since each finds the caches as the one before left them.
    """
    built = [verified(runner, case) for runner in runners]
    order = random.Random(0)
    rounds: list[list[float]] = []
    while len(rounds) < _ROUNDS and sum(map(sum, rounds)) < _SECONDS_A_KERNEL:
        turns = order.sample(list(enumerate(built)), len(built))
        seconds = {at: _turn(b.run, clock) if b else 0.0 for at, b in turns}
        rounds.append([seconds[at] for at in range(len(built))])
    return [float(median) or None for median in np.median(rounds, axis=0)]


def _edit_times(runners: Sequence[peers.Peer], case: Case, clock: Clock) -> list[float | None]:
    samples: list[list[float]] = [[] for _ in runners]
    for _ in range(_EDITS):
        for runner, own in zip(runners, samples, strict=True):
            if sum(own) < _SECONDS_OF_EDITS:
                own.append(_edit_time(runner, case, clock))
    return [statistics.median(own) or None for own in samples]


def _edit_time(runner: peers.Peer, case: Case, clock: Clock) -> float:
    """From source text to a result, with no cache. Peers compile in other processes too."""
    start, children = clock(), sum(os.times()[2:4])
    runnable = runner.build(case)
    if not runnable:
        return 0.0
    runnable.run()
    elsewhere = sum(os.times()[2:4]) - children if clock is time.process_time else 0.0
    seconds = clock() - start + elsewhere
    case.verify(runnable.result(), runner.name)
    return seconds


def _table(title: str, runners: Sequence[peers.Peer], times: dict[str, list[float | None]]) -> None:
    """A ratio is the peer's time over ours, so above 1 we are faster."""
    if not times:
        return
    others = runners[1:]
    heads = "".join(f"{f'{peer.name} ms':>16}{'ratio':>8}" for peer in others)
    print(f"\n{title:<16}{'kaio_nb ms':>12}{heads}")
    ratios: list[list[float]] = [[] for _ in others]
    for name, (ours, *theirs) in times.items():
        assert ours
        cells = ""
        for seconds, column in zip(theirs, ratios, strict=True):
            cells += f"{1e3 * seconds:>16.2f}{seconds / ours:>8.2f}" if seconds else f"{'-':>24}"
            column += [seconds / ours] if seconds else []
        print(f"{name:<16}{1e3 * ours:>12.2f}{cells}")
    for label, summary in (("geometric mean", statistics.geometric_mean), ("worst", min)):
        cells = "".join(f"{summary(c):>24.2f}" if c else f"{'-':>24}" for c in ratios)
        print(f"{label:<28}{cells}", flush=True)

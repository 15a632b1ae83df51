"""`Kernel.benchmark`: how long a launch takes, and how near that is to what the device can do."""

from __future__ import annotations

import math
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kaio_nb.backends.protocol import Resources
from kaio_nb.measure import peaks
from kaio_nb.measure.dry_run import DryRun
from kaio_nb.measure.shown import Shown, amount_text, columns, spread_of, time_text
from kaio_nb.measure.work import Work, count_work
from kaio_nb.runtime import shape
from kaio_nb.runtime.call import Call, replan
from kaio_nb.runtime.snapshot import Snapshot
from kaio_nb.support.errors import Dim3

RUNS, SECONDS = 50, 0.3
_NEAR_ROOF = 0.6
_OVER_ROOF = 1.1
_BRIEF_SECONDS = 1e-5
# Starting a launch takes far longer than that on some devices, so little work is brief as well.
_LITTLE_WORK, _SLOWEST_START_SECONDS = 1 << 16, 1e-3


@dataclass(frozen=True, repr=False)
class Benchmark(Shown):
    """Times are in seconds, and what cannot be measured on this backend is None.

    `samples` are the kernel's own times. `bytes` counts each element that is read, and each that
    is written, once. `flops` are of `flop_kind` mostly: f32, f64 or matrix. The code `is_native`
    if it is another compiler's, with no checks.
    """

    kernel: str
    backend: str
    device: str
    grid: Dim3
    block: Dim3
    samples: tuple[float, ...]
    compile_seconds: float
    copy_seconds: float
    bytes: int | None
    flops: int | None
    flop_kind: str
    peak_bytes_per_second: float | None
    peak_flops_per_second: float | None
    resources: Resources | None
    is_native: bool = False

    @property
    def seconds(self) -> float:
        """The median."""
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """Half the width of the middle half of the samples."""
        return spread_of(self.samples)

    @property
    def bytes_per_second(self) -> float | None:
        return _ratio(self.bytes, self.seconds)

    @property
    def flops_per_second(self) -> float | None:
        return _ratio(self.flops, self.seconds)

    def __repr__(self) -> str:
        launch = f"{self.kernel}[{shape.show(self.grid)}, {shape.show(self.block)}]"
        rows = [(f"  {name}", text) for name, text in self._rows()]
        return f"{launch} on {self.backend}, {self.device}\n{columns(rows)}"

    def _rows(self) -> Iterator[tuple[str, str]]:
        runs = f"median of {len(self.samples)} runs" if len(self.samples) > 1 else "one run"
        yield "kernel", f"{time_text(self.seconds)} ± {time_text(self.spread)}, {runs}"
        if self.is_native:
            yield "code", "NVIDIA's own, with no bounds checks"
        copied = self.copy_seconds
        yield "copies", f"{time_text(copied)} at each launch" if copied else "none"
        yield "compile", f"{time_text(self.compile_seconds)}, once"
        if self.bytes:
            rate = _rate_text(self.bytes, self.seconds, self.peak_bytes_per_second, "B")
            yield "memory", rate
        if self.flops:
            rate = _rate_text(self.flops, self.seconds, self.peak_flops_per_second, "FLOP")
            yield "arithmetic", f"{rate} ({self.flop_kind})"
        if used := self.resources:
            limit = f", limited by {used.limit}" if used.limit and used.occupancy < 1 else ""
            yield "occupancy", f"{used.occupancy:.0%}{limit}"
            local = f", {used.local_bytes:,} B of local memory" * bool(used.local_bytes)
            shared = f"{used.shared_bytes:,} B of shared memory a block"
            yield "resources", f"{used.registers} registers{local} a thread; {shared}"
        if verdict := self._verdict():
            yield "limit", verdict

    def _verdict(self) -> str:
        memory = _ratio(self.bytes_per_second, self.peak_bytes_per_second)
        arithmetic = _ratio(self.flops_per_second, self.peak_flops_per_second)
        if memory is None or (arithmetic is None and self.flops):
            return ""
        if max(memory, arithmetic or 0) >= _NEAR_ROOF:
            if memory < (arithmetic or 0):
                return "arithmetic: only fewer operations would make it much faster"
            if memory > _OVER_ROOF:
                return "memory, but these arrays fit in a cache: try larger ones"
            return "memory: only fewer bytes would make it much faster"
        blocks = math.prod(self.grid)
        if self.resources and blocks < self.resources.multiprocessors:
            return f"the grid: {blocks} blocks cannot fill {self.resources.multiprocessors} SMs"
        is_little = (self.bytes or 0) + (self.flops or 0) < _LITTLE_WORK
        if self.seconds < (_SLOWEST_START_SECONDS if is_little else _BRIEF_SECONDS):
            return "starting up: the launch is too short to judge, so try larger arrays"
        return "neither peak: look at repeated reads, sectors, bank conflicts and divergence"


def _ratio(amount: float | None, whole: float | None) -> float | None:
    return amount / whole if amount is not None and whole else None


def _rate_text(amount: int, seconds: float, peak: float | None, unit: str) -> str:
    rate = amount / max(seconds, sys.float_info.min)
    text = f"{amount_text(amount, unit)} at {amount_text(rate, f'{unit}/s')}"
    return f"{text}, {rate / peak:.0%} of {amount_text(peak, f'{unit}/s')}" if peak else text


def benchmark(call: Call) -> Benchmark:
    backend, loaded = call.backend, call.load()
    dry_run = DryRun([call])
    (private,) = dry_run.calls
    dry_run.run(private)
    samples = dry_run.time(private, RUNS, SECONDS)
    dry_run.reset()
    call = replace(call, checked=dry_run.timed(private).checked)
    is_native = not call.checked and call.binding.compiled.runs_natively(backend)
    work = count_work(private) if backend.optimises else None
    del dry_run, private
    known = work or Work(0, "f32", 0)
    return Benchmark(
        call.kernel.name, backend.name, backend.device, call.grid, call.block, tuple(samples),
        loaded.seconds,
        _copy_seconds(call),
        work.bytes if work else None,
        work.flops if work else None,
        known.kind,
        peaks.bytes_per_second(backend) if work else None,
        peaks.flops_per_second(backend, known.kind) if known.flops else None,
        call.load().program.resources(call.block, call.shared_bytes),
        is_native,
    )  # fmt: skip


def _copy_seconds(call: Call) -> float:
    """The better of two real launches, since the first pays for memory that is then reused."""
    if call.binding.placement.in_place:
        return 0.0
    unsaved = Snapshot(call, 0)
    return min(
        replan(call, unsaved.private_arguments()).run(out=len).copy_seconds for _ in range(2)
    )

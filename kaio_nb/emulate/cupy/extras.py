"""`cupyx`: its benchmark, and SciPy's functions of images and signals, which SciPy computes."""

from __future__ import annotations

import importlib
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio_nb.emulate.cupy.array import call, require_on_device
from kaio_nb.emulate.cupy.streams import Stream

_SCIPY = {
    "signal": "convolve convolve2d correlate correlate2d fftconvolve",
    "ndimage": "center_of_mass convolve gaussian_filter label median_filter sobel sum_labels "
    "uniform_filter",
}


@dataclass
class Timings:
    """In seconds. `gpu_times` has a row for each device."""

    name: str
    cpu_times: NDArray[np.float64]
    gpu_times: NDArray[np.float64]

    def to_str(self, show_gpu: bool = False) -> str:
        def figures(title: str, seconds: NDArray[np.float64]) -> str:
            t = seconds * 1e6
            spread = f"+/- {t.std():6.3f} (min: {t.min():9.3f} / max: {t.max():9.3f})"
            return f"    {title}: {t.mean():9.3f} us   {spread} us"

        gpu = figures("GPU-0", self.gpu_times) * show_gpu
        return f"{self.name:<20}:{figures('CPU', self.cpu_times)}{gpu}"

    def __repr__(self) -> str:
        return self.to_str(show_gpu=True)


def benchmark(
    func: Callable[..., object],
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    n_repeat: int = 10000,
    *,
    name: str | None = None,
    n_warmup: int = 10,
    max_duration: float = math.inf,
    devices: object = None,
) -> Timings:
    for _ in range(n_warmup):
        func(*args, **kwargs or {})
    host: list[float] = []
    device: list[float] = []
    end = time.perf_counter() + max_duration
    while len(host) < n_repeat and not (host and time.perf_counter() > end):
        first, start = Stream.null.record(), time.perf_counter()
        func(*args, **kwargs or {})
        host.append(time.perf_counter() - start)
        device.append((Stream.null.record() - first) / 1000)
    return Timings(name or getattr(func, "__name__", ""), np.array(host), np.array([device]))


@contextmanager
def _nothing(*args: object, **kwargs: object) -> Iterator[None]:
    yield


def _load_magic(shell: Any) -> None:
    def gpu_timeit(line: str, cell: str | None = None) -> None:
        magics = shell.magics_manager.registry["ExecutionMagics"]
        names = "n-repeat=", "n-warmup=", "max-duration="
        options, text = magics.parse_options(line, "n:w:", *names, posix=False, strict=False)
        code = compile(shell.transform_cell(cell or text), "<gpu_timeit>", "exec")
        timings = benchmark(
            lambda: exec(code, shell.user_ns),
            name="run",
            n_repeat=int(options.get("n", options.get("n-repeat", 10000))),
            n_warmup=int(options.get("w", options.get("n-warmup", 10))),
            max_duration=float(options.get("max-duration", math.inf)),
        )
        print(timings)

    shell.register_magic_function(gpu_timeit, "line_cell")


def _of_scipy(module: str, name: str) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        require_on_device(*args[:1])
        return call(getattr(importlib.import_module(f"scipy.{module}"), name), *args, **kwargs)

    function.__name__ = name
    return function


MODULES = {
    "cupyx": {},
    "cupyx.profiler": {
        "benchmark": benchmark,
        "load_ipython_extension": _load_magic,
        **dict.fromkeys(("profile", "time_range"), _nothing),
    },
    "cupyx.scipy": {},
    **{
        f"cupyx.scipy.{module}": {name: _of_scipy(module, name) for name in names.split()}
        for module, names in _SCIPY.items()
    },
}

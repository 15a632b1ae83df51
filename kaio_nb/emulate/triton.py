"""Where there is no GPU, Triton's launches come to us, and its driver describes an A100."""

from __future__ import annotations

import functools
import importlib.util
import math
import re
import subprocess
import tempfile
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from kaio_nb import backends, emulate
from kaio_nb.emulate import torch as emulated_torch
from kaio_nb.emulate.patches import Patches
from kaio_nb.support.errors import CompileError

_PROPERTIES = {
    "max_shared_mem": 163 << 10,
    "max_num_regs": 65536,
    "multiprocessor_count": emulated_torch.MULTIPROCESSORS,
    "warpSize": 32,
    "sm_clock_rate": 1_410_000,
    "mem_clock_rate": 1_215_000,
    "mem_bus_width": 5120,
}
_INTERPRETED = (
    "TRITON_INTERPRET is set, so Triton's own interpreter runs these kernels, and kaio_nb does not "
    "check them."
)
_UNTIMED = (
    "With no GPU to time them on, triton.autotune takes the smallest configuration that fits. The "
    "others are not run or checked."
)


def take_over(patches: Patches) -> str:
    if importlib.util.find_spec("triton") is None or _has_gpu():
        return ""
    patches.when_imported("triton", functools.partial(_patch, patches.enter_context(Patches())))
    return "Triton"


def _has_gpu() -> bool:
    return any(backends.describe(name).available for name in ("cuda", "hip"))


def _patch(patches: Patches, triton: Any) -> None:
    runtime, say_once = triton.runtime, functools.cache(emulate.say)
    patches.callback(runtime.driver.set_active, runtime.driver._active)
    runtime.driver.set_active(_Driver(triton))

    def run(jit: Any, /, *args: object, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return _kernel_of(jit).run(*args, **kwargs)

    def subscript(function: Any, grid: object) -> Any:
        if type(function).__name__ == "InterpretedFunction":
            say_once(_INTERPRETED)
        return original(function, grid)

    original = runtime.KernelInterface.__getitem__
    patches.set(runtime.JITFunction, "run", run)
    patches.set(runtime.KernelInterface, "__getitem__", subscript)
    _tune_untimed(patches, triton, say_once)


def _kernel_of(jit: Any) -> Any:
    if "_kaio_nb_kernel" not in vars(jit):
        from kaio_nb.frontends.triton.module import from_function
        from kaio_nb.triton import TritonKernel

        module = from_function(jit)
        jit._kaio_nb_kernel = TritonKernel(module, module.kernels[jit.__name__], {})
        jit._kaio_nb_kernel.before_launch = _load
    return jit._kaio_nb_kernel


def _load(compiled: Any) -> None:
    """It gets its `n_regs`, or raises Triton's error if it needs too much shared memory."""
    if compiled.function is None:
        compiled._init_handles()


def _tune_untimed(patches: Patches, triton: Any, say: Callable[[str], None]) -> None:
    """A CPU's times say nothing of a GPU's, and large tiles take long to compile.

    The configuration still has one trial, so a kernel that lacks `reset_to_zero` goes wrong here
    as it does on a GPU.
    """
    autotuner, never = triton.runtime.Autotuner, [math.inf] * 3
    prune, bench = autotuner.prune_configs, autotuner._bench

    def smallest_first(tuner: Any, kwargs: Any) -> list[Any]:
        say(_UNTIMED)
        tuner._has_chosen = False
        return sorted(
            prune(tuner, kwargs),
            key=lambda config: math.prod(n for n in config.kwargs.values() if type(n) is int and n),
        )

    def try_once(tuner: Any, /, *args: object, **kwargs: object) -> Any:
        __tracebackhide__ = True
        if tuner._has_chosen:
            return never
        try:
            times = bench(tuner, *args, **kwargs)
        except CompileError as error:
            if not isinstance(error.__cause__, triton.compiler.errors.CompileTimeAssertionFailure):
                raise
            return never
        tuner._has_chosen = times != never
        return times

    def call_once(launch: Callable[[], None], quantiles: object) -> list[float]:
        __tracebackhide__ = True
        launch()
        return [0.0] * 3

    patches.set(autotuner, "prune_configs", smallest_first)
    patches.set(autotuner, "_bench", try_once)
    patches.set(autotuner, "do_bench", staticmethod(call_once))


class _Driver:
    """What Triton, `triton.testing` and lessons ask of `triton.runtime.driver.active`."""

    def __init__(self, triton: Any) -> None:
        self._triton = triton
        self.utils = SimpleNamespace(
            get_device_properties=lambda device: dict(_PROPERTIES), load_binary=self._load_binary
        )

    def get_current_target(self) -> Any:
        from kaio_nb.frontends.triton.compiler import TARGET

        return TARGET

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return emulated_torch.CAPABILITY

    def get_active_torch_device(self) -> Any:
        return importlib.import_module("torch").device("cpu")

    def get_device_interface(self) -> Any:
        return SimpleNamespace(Event=emulated_torch.Event, synchronize=lambda device=None: None)

    def get_benchmarker(self) -> Any:
        return self._triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        pass

    def clear_cache(self, cache: None) -> None:
        pass

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        """For `compiled[grid](...)`, after `warmup`."""
        names = ("num_warps", "num_stages", "enable_fp_fusion", "debug")
        options = {n: getattr(metadata, n) for n in names if n not in source.fn.arg_names}

        def launch(*args: object) -> None:
            __tracebackhide__ = True
            # Between the grid and the arguments are the stream, the handles and the hooks.
            _kernel_of(source.fn).run(*args[9:], grid=args[:3], warmup=False, **options)

        return launch

    def _load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[Any, ...]:
        """The module, the function, its registers and spills, and the most threads."""
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(cubin)
            file.flush()
            tool = self._triton.knobs.nvidia.cuobjdump.path
            usage = subprocess.check_output([tool, "-res-usage", file.name], text=True)
        registers, stack = (
            max(map(int, re.findall(rf"{k}:(\d+)", usage))) for k in ("REG", "STACK")
        )
        return None, name, registers, stack // 4, 1024

"""Write, run and teach GPU kernels in a notebook, with or without a GPU.

In a notebook, `%load_ext kaio_nb` and then `%%kernel?`. In a program, start from `compile` or
`kernel`. Names are imported on first use, which keeps loading the extension quick.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from kaio_nb.support.errors import (
    BackendUnavailable,
    CompileError,
    KernelError,
    KernelFault,
    LaunchError,
)
from kaio_nb.support.version import VERSION

if TYPE_CHECKING:
    from kaio_nb import backends, ops
    from kaio_nb.api import Kernel, compile, kernel
    from kaio_nb.arrays.device_array import DeviceArray
    from kaio_nb.backends.devices import synchronize
    from kaio_nb.exercises import Exercise
    from kaio_nb.measure.comparison import compare
    from kaio_nb.measure.tracing import trace
    from kaio_nb.measure.tuned import autotune
    from kaio_nb.programs.run import run_program
    from kaio_nb.runtime.arrays import address_of, to_device

__version__ = VERSION
__all__ = [
    "BackendUnavailable",
    "CompileError",
    "DeviceArray",
    "Exercise",
    "Kernel",
    "KernelError",
    "KernelFault",
    "LaunchError",
    "address_of",
    "autotune",
    "backends",
    "compare",
    "compile",
    "kernel",
    "ops",
    "run_program",
    "synchronize",
    "to_device",
    "trace",
]

_MODULES = ("backends", "cuda", "lang", "ops", "types")
_NAMES = {
    **dict.fromkeys(("Kernel", "compile", "kernel"), "api"),
    "DeviceArray": "arrays.device_array",
    "Exercise": "exercises",
    "address_of": "runtime.arrays",
    "autotune": "measure.tuned",
    "compare": "measure.comparison",
    "run_program": "programs.run",
    "synchronize": "backends.devices",
    "to_device": "runtime.arrays",
    "trace": "measure.tracing",
}
# numba's types, so that `from numba import cuda, float32` moves over by changing one word.
_NAMES |= dict.fromkeys(
    (
        "boolean", "complex64", "complex128", "float16", "float32", "float64", "int8", "int16",
        "int32", "int64", "uint8", "uint16", "uint32", "uint64", "void",
        "b1", "c8", "c16", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8",
        "bool_", "byte", "double", "int_", "intc", "intp", "uintc", "uintp",
    ),
    "cuda.types",
)  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_NAMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES, *_NAMES})


def load_ipython_extension(shell: Any) -> None:
    importlib.import_module(f"{__name__}.magics.extension").load(shell)


def unload_ipython_extension(shell: Any) -> None:
    importlib.import_module(f"{__name__}.magics.extension").unload(shell)

"""`RawModule` and `RawKernel`: CUDA C, launched as any kernel is, so with checks."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kaio_nb.api import Kernel, load
from kaio_nb.arrays.device_array import DeviceArray, published
from kaio_nb.emulate.cupy.array import MemoryPointer, asarray, ndarray
from kaio_nb.emulate.patches import Partial
from kaio_nb.frontends.protocol import NO_DEFAULT, Parameter
from kaio_nb.support.errors import CompileError, LaunchError

_COMPLEX = "#include <cuda/std/complex>\nusing cuda::std::complex;"


class RawModule(Partial):
    """Of the compiler's options, only -D has an effect."""

    def __init__(
        self,
        *,
        code: str | None = None,
        path: str | None = None,
        options: Iterable[str] = (),
        name_expressions: Iterable[str] | None = None,
        **tuning: object,
    ) -> None:
        self.code = Path(path or "").read_text(encoding="utf-8-sig") if code is None else code
        found = re.findall(
            r"(?:^|\s)(?:-D\s*|--define-macro[= ])(\w+)(?:=(\S*))?", " ".join(options)
        )
        self._text = "".join(f"#define {name} {value or 1}\n" for name, value in found) + re.sub(
            r"# *include *<cupy/complex.cuh>", _COMPLEX, self.code
        )
        self._entries = list(name_expressions or ())
        self._functions: dict[str, Function] = {}

    @functools.cached_property
    def _kernels(self) -> dict[str, Kernel]:
        kernels = load(self._text, {}, "cuda")[1]
        for entry in self._entries:
            kernels[entry] = load(self._text, {}, "cuda", entry)[1][entry]
        return kernels

    @functools.cached_property
    def _variables(self) -> dict[str, ndarray]:
        definitions: list[Any] = [kernel.definition for kernel in self._kernels.values()]
        found = {n: v for d in definitions for n, v in d.variables().items()}
        return {name: asarray(values) for name, values in found.items()}

    def compile(self, log_stream: object = None) -> None:
        _ = self._kernels

    def get_function(self, name: str) -> Function:
        if name not in self._kernels:
            hint = f"it has {', '.join(self._kernels)}" if self._kernels else ""
            raise CompileError(f"the source has no kernel called {name}", hint=hint)
        if name not in self._functions:
            self._functions[name] = Function(self._kernels[name], self._variables)
        return self._functions[name]

    def get_global(self, name: str) -> MemoryPointer:
        if name not in self._variables:
            raise CompileError(f"no kernel of the source uses a variable called {name}")
        return MemoryPointer(self._variables[name])

    get_kernel = get_function


class Function(Partial):
    max_threads_per_block = 1024

    def __init__(self, kernel: Kernel, variables: dict[str, ndarray]) -> None:
        self.name, self._kernel = kernel.name, kernel
        self._written = {
            p.name: variables[p.name]
            for p in kernel.parameters
            if p.name in variables and p.default is not NO_DEFAULT
        }
        if read := variables.keys() - self._written.keys():
            kernel.set_constants({name: variables[name] for name in read})
        self._parameters = kernel.parameters

    def __call__(
        self, grid: Any, block: Any, args: Sequence[Any], shared_mem: int = 0, **options: object
    ) -> None:
        if not isinstance(args, (tuple, list)):
            raise TypeError(f"the arguments must be a tuple, as in {self.name}(grid, block, (x,))")
        values = [*map(_argument, self._parameters, args), *args[len(self._parameters) :]]
        self._kernel[grid, block, 0, shared_mem or 0](*values, **self._written)


def _argument(parameter: Parameter, value: Any) -> Any:
    """A pointer is all that the kernel gets of an array, whatever its strides."""
    if parameter.kind != "array":
        return value
    if isinstance(value, np.ndarray):
        raise TypeError(f"{parameter.name} is a numpy array: convert it with cupy.asarray")
    if isinstance(value, DeviceArray) and not value._is_dense():
        value = MemoryPointer(value)
    if not isinstance(value, (int, np.integer, MemoryPointer)):
        return value
    if (array := published(int(value))) is None and int(value):
        raise LaunchError(
            f"{parameter.name} is a pointer, and {int(value):#x} is the address of no array",
            parameter.span,
            "pass array.data.ptr, and keep that array in a variable until the kernel has run",
        )
    return array


class RawKernel(Partial):
    """It is compiled at its first call."""

    def __init__(self, code: str, name: str, options: Iterable[str] = (), *_: object, **__: object):
        self.code, self.name, self._module = code, name, RawModule(code=code, options=options)
        self.compile, self.max_threads_per_block = (
            self._module.compile,
            Function.max_threads_per_block,
        )

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self._module.get_function(self.name)(*args, **kwargs)


MODULES = {"cupy": {"RawKernel": RawKernel, "RawModule": RawModule}}

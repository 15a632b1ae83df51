"""`cuda.jit`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from kaio_nb.api import Kernel
from kaio_nb.cuda.types import spelling
from kaio_nb.frontends.python import from_function
from kaio_nb.support.errors import CompileError, LaunchError

__all__ = ["jit"]

# These only tune numba's compiler, or ask for checks that are always on here.
_IGNORED = {
    "cache", "debug", "fastmath", "forceinline", "inline", "launch_bounds", "lineinfo", "lto",
    "max_registers", "opt", "boundscheck",
}  # fmt: skip


class JitKernel(Kernel):
    """A kernel or a device function under numba's rules."""

    py_func: Callable[..., Any]


class DeviceFunction(JitKernel):
    def __call__(self, /, *args: object, **kwargs: object) -> None:
        raise LaunchError(
            f"{self.name} is a device function, so only a kernel can call it",
            hint=f"{self.name}.py_func is the plain Python function",
        )


def jit(func_or_sig: Any = None, device: bool = False, **options: object) -> Any:
    """Make a kernel, or with `device=True` a helper, in which arithmetic is 64-bit as in numba."""
    if lacking := sorted(name for name in options.keys() - _IGNORED if options[name]):
        raise CompileError(f"kaio_nb does not have the `{lacking[0]}` option of numba's cuda.jit")

    def decorate(function: Any, signature: object = None) -> JitKernel:
        if isinstance(signature, list):
            signature = signature[0] if len(signature) == 1 else None
        function = getattr(function, "py_func", function)
        module = from_function(function, True, None if signature is None else spelling(signature))
        (definition,) = module.kernels.values()
        result = (DeviceFunction if device else JitKernel)(module, definition, {})
        result.py_func, result.__module__ = function, function.__module__
        return result

    if isinstance(getattr(func_or_sig, "py_func", func_or_sig), FunctionType):
        return decorate(func_or_sig)
    return functools.partial(decorate, signature=func_or_sig)

"""`cuda.jit`, and the kernels that it makes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TextIO, TypeVar

from kaio_nb.api import Kernel
from kaio_nb.backends import devices
from kaio_nb.cuda.overloads import BySignature, Key, Overload
from kaio_nb.cuda.types import is_type, void
from kaio_nb.frontends.python import from_function
from kaio_nb.frontends.python.signatures import spelling
from kaio_nb.runtime.specialiser import TypesNeeded
from kaio_nb.support.errors import CompileError, LaunchError

__all__ = ["compile_ptx", "compile_ptx_for_current_device", "jit"]

T = TypeVar("T")

# These only tune numba's compiler, or ask for checks that are always on here.
_IGNORED = {
    "cache", "debug", "fastmath", "forceinline", "inline", "launch_bounds", "lineinfo", "lto",
    "max_registers", "opt", "boundscheck",
}  # fmt: skip


class JitKernel(Kernel):
    """A kernel or a device function under numba's rules."""

    py_func: Callable[..., Any]
    declared: Sequence[object] = ()

    @functools.cached_property
    def extensions(self) -> list[Any]:
        """Each one's `prepare_args` gives what to pass for an argument. Its type is always None."""
        extensions: list[Any] = []
        dispatch = self.dispatch

        def prepared(value: object) -> object:
            for extension in reversed(extensions):
                _, value = extension.prepare_args(None, value, stream=0, retr=[])
            return value

        # Only a kernel that has been asked for its extensions pays for them.
        vars(self).pop("_configured", None)
        vars(self)["dispatch"] = lambda options, stream, /, *args, **kwargs: dispatch(
            options, stream, *map(prepared, args), **kwargs
        )
        return extensions

    @property
    def specialized(self) -> bool:
        return len(self.declared) == 1

    @property
    def overloads(self) -> BySignature[Overload]:
        """One for each signature that was given, and for each set of types that it has run on."""
        declared = [self] if len(self.declared) == 1 else self._one_for_each_signature
        found = [Overload(self, types) for types in self.compiled_types()]
        for kernel in reversed(declared):
            with contextlib.suppress(TypesNeeded):  # as with a record, whose fields are not read
                found.insert(0, Overload(kernel, kernel.argument_types({})))
        return BySignature({overload.key: overload for overload in found})

    @functools.cached_property
    def _one_for_each_signature(self) -> list[JitKernel]:
        return [jit(signature)(self.py_func) for signature in self.declared]

    @property
    def signatures(self) -> list[Key]:
        return list(self.overloads)

    @functools.cached_property
    def specializations(self) -> dict[Key, JitKernel]:
        return {}

    def specialize(self, *args: object) -> JitKernel:
        """A kernel whose signature is these types, or those of these arguments."""
        if self.specialized:
            raise LaunchError(f"{self.name} is already specialized")
        if all(map(is_type, args)):
            key = tuple(map(spelling, args))
        else:
            key = Overload(self, self.argument_types(self.match(args, {}))).key
        if key not in self.specializations:
            self.specializations[key] = jit(key)(self.py_func)
        return self.specializations[key]

    def _each(self, signature: object, ask: Callable[[Overload], T]) -> T | dict[Key, T]:
        overloads: Any = self.overloads
        if signature is not None:
            return ask(overloads[signature])
        return BySignature({key: ask(overload) for key, overload in overloads.items()})

    def _figure(self, signature: object, ask: Callable[[Overload], int]) -> int | dict[Key, int]:
        own = next(iter(self.overloads), None) if self.specialized else None
        return self._each(signature or own, ask)

    def inspect_asm(self, signature: object = None) -> str | dict[Key, str]:
        """The PTX for one signature, or a dict of it for each. The other `inspect_` are alike."""
        return self._each(signature, lambda overload: overload.text("ptx"))

    def inspect_sass(self, signature: object = None) -> str | dict[Key, str]:
        return self._each(signature, lambda overload: overload.text("sass"))

    def inspect_llvm(self, signature: object = None) -> str | dict[Key, str]:
        return self._each(signature, lambda overload: overload.text("llvm"))

    def inspect_types(self, file: TextIO | None = None) -> None:
        """Print each overload's IR, in which every value has its type."""
        for key, overload in self.overloads.items():
            print(f"{self.name} {spelling(key)}\n{overload.text('ir')}", file=file)

    def get_regs_per_thread(self, signature: object = None) -> int | dict[Key, int]:
        return self._figure(signature, Overload.registers)

    def get_shared_mem_per_block(self, signature: object = None) -> int | dict[Key, int]:
        return self._figure(signature, lambda overload: overload.declared_bytes("shared"))

    def get_local_mem_per_thread(self, signature: object = None) -> int | dict[Key, int]:
        return self._figure(signature, lambda overload: overload.declared_bytes("local"))

    def get_const_mem_size(self, signature: object = None) -> int | dict[Key, int]:
        return self._figure(signature, lambda overload: overload.declared_bytes("const"))

    def get_max_threads_per_block(self, signature: object = None) -> int | dict[Key, int]:
        return self._figure(signature, lambda _: next(devices.candidates(None)).limits.threads)


class DeviceFunction(JitKernel):
    def __call__(self, /, *args: object, **kwargs: object) -> None:
        raise LaunchError(
            f"{self.name} is a device function, so only a kernel can call it",
            hint=f"{self.name}.py_func is the plain Python function",
        )


def jit(func_or_sig: Any = None, device: bool = False, **options: object) -> Any:
    """Make a kernel, or with `device=True` a helper, in which arithmetic is 64-bit as in numba."""
    extensions: Any = options.pop("extensions", None)
    if lacking := sorted(name for name in options.keys() - _IGNORED if options[name]):
        raise CompileError(f"kaio_nb does not have the `{lacking[0]}` option of numba's cuda.jit")

    def decorate(function: Any, signature: object = None) -> JitKernel:
        function = getattr(function, "py_func", function)
        module = from_function(function, True, None if signature is None else spelling(signature))
        (definition,) = module.kernels.values()
        result = (DeviceFunction if device else JitKernel)(module, definition, {})
        result.py_func, result.__module__ = function, function.__module__
        if extensions:
            result.extensions.extend(extensions)
        if signature is not None:
            result.declared = signature if isinstance(signature, list) else [signature]
        return result

    if isinstance(getattr(func_or_sig, "py_func", func_or_sig), FunctionType):
        return decorate(func_or_sig)
    return functools.partial(decorate, signature=func_or_sig)


def compile_ptx(
    pyfunc: Any,
    sig: object,
    device: bool = False,
    cc: tuple[int, int] | None = None,
    **options: object,
) -> tuple[str, object]:
    """A kernel's PTX for the types of a signature, and its return type, which is void."""
    if device:
        raise CompileError(
            "a device function is inlined, so it has no PTX of its own",
            hint="compile a kernel that calls it and stores the result",
        )
    kernel = jit(sig, False, **options)(pyfunc)
    return kernel.emit("ptx", arch=cc and f"sm_{cc[0]}{cc[1]}"), void


compile_ptx_for_current_device = compile_ptx

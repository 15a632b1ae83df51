"""Triton's host side: `kernel[grid](...)`, where each array is a pointer to its first element."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from triton.runtime.jit import MockTensor, TensorWrapper

from kaio_nb.api import Kernel
from kaio_nb.arrays import layout
from kaio_nb.arrays.adapters import ADAPTERS
from kaio_nb.arrays.broadcasting import restrided
from kaio_nb.arrays.interop import Array, as_array, locate
from kaio_nb.codegen import sass
from kaio_nb.codegen.listing import Line, Listing, with_source
from kaio_nb.frontends.protocol import NO_DEFAULT, ArgumentType, Parameter
from kaio_nb.frontends.triton import STAGES
from kaio_nb.frontends.triton.compiler import TARGET, Pointer, Variant
from kaio_nb.frontends.triton.definition import VARIANT, TritonFunction
from kaio_nb.runtime import arguments, shape
from kaio_nb.runtime.dispatch import Options
from kaio_nb.runtime.specialiser import TypesNeeded
from kaio_nb.support.errors import Dim3, LaunchError

if TYPE_CHECKING:
    from kaio_nb.checker import Report
    from kaio_nb.measure.benchmark import Benchmark

ADAPTERS[Variant] = lambda variant: (variant, None)
_NOT_ARRAYS = int, float, tuple, np.generic, MockTensor
# Those of Triton's launch options that are not parameters of the definition.
_OPTIONS = (
    "num_ctas", "maxnreg", "debug", "enable_fp_fusion", "enable_reflect_ftz", "sanitize_overflow",
    "extern_libs", "ir_override", "launch_cooperative_grid", "launch_pdl", "ptx_options",
)  # fmt: skip


class TritonKernel(Kernel):
    """A `@triton.jit` function. Launch it with `kernel[grid](...)`.

    `fn`, `arg_names`, `run` and `warmup` are what `triton.autotune` asks of a function.
    """

    definition: TritonFunction

    def __repr__(self) -> str:
        return f"<Triton kernel {self.name}({', '.join(self.arg_names)})>"

    @property
    def fn(self) -> Any:
        return self.definition.jit

    @property
    def arg_names(self) -> list[str]:
        return list(self.fn.arg_names)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.fn.fn)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return partial(self.run, grid=grid, warmup=False)

    def warmup(self, /, *args: object, grid: Any, **kwargs: object) -> Any:
        return self.run(*map(MockTensor.wrap_dtype, args), grid=grid, warmup=True, **kwargs)

    def run(self, /, *args: object, grid: Any, warmup: bool, **kwargs: object) -> Any:
        """Gives Triton's `CompiledKernel`."""
        __tracebackhide__ = True
        for hook in self.fn.pre_run_hooks:
            hook(*args, **kwargs)
        given, options = self._named(args, kwargs)
        matched = self._prepared(given, options)
        compiled = matched[VARIANT].compiled
        if not warmup:
            self.before_launch(compiled)
            grid = grid(given) if callable(grid) else grid
            if not hasattr(grid, "__len__"):
                raise LaunchError(f"Triton takes a grid as a tuple, as in {self.name}[({grid},)]")
            block, shared_bytes = matched[VARIANT].shape
            launch = shape.dims(grid, "grid"), block, None, shared_bytes, True
            super().dispatch(launch, None, **matched)
        return compiled

    def before_launch(self, compiled: Any) -> None:
        pass

    def dispatch(self, options: Options, stream: Any, /, *args: object, **kwargs: object) -> None:
        grid, block, backend, _, checked = options
        matched, block, shared_bytes = self.shaped(self.match(args, kwargs), block)
        super().dispatch((grid, block, backend, shared_bytes, checked), stream, **matched)

    def check(self, /, *args: object, grid: Any = None, **kwargs: Any) -> Report:
        return super().check(grid=grid, **self._with_shape(args, kwargs))

    def benchmark(
        self, /, *args: object, grid: Any = None, backend: str | None = None, **kwargs: Any
    ) -> Benchmark:
        checked = kwargs.pop("checked", True)
        given = self._with_shape(args, kwargs)
        return super().benchmark(grid=grid, backend=backend, checked=checked, **given)

    def match(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
        """With the `Variant` for these very arguments. To match the result changes nothing."""
        return self._prepared(*self._named(args, kwargs))

    def shaped(self, given: Mapping[str, object], block: Any = None) -> tuple[Any, Any, int]:
        """The arguments, the block and the shared memory to plan a launch with."""
        matched = self.match((), given)
        threads, shared_bytes = matched[VARIANT].shape
        return matched, block or threads, shared_bytes

    def check_block(self, block: Dim3, lowered: Any) -> None:
        if block != (own := lowered.function.block or block):
            raise LaunchError(
                f"Triton gives {self.name} {own[0]} threads, and not block {shape.show(block)}",
                self.definition.span,
                "leave the block out, and set num_warps",
            )

    def argument_types(self, examples: Mapping[str, object]) -> tuple[ArgumentType, ...]:
        return super().argument_types(self._examples(examples))

    def listing(
        self,
        target: str = "ptx",
        arch: str | None = None,
        examples: Mapping[str, object] | None = None,
        block: Any = None,
        checked: bool = True,
        types: tuple[ArgumentType, ...] | None = None,
    ) -> Listing:
        """The PTX is Triton's own, which has no checks."""
        last: Any = self.last_types[-1] if self.last_types and not examples else None
        variant: Variant = last.value if last else self._examples(examples or {})[VARIANT]
        if target in ("ptx", *STAGES):
            lines = (Line(*line) for line in variant.lines(target))
            return Listing(target, tuple(with_source(lines) if target == "ptx" else lines))
        threads = variant.shape[0], 1, 1
        if target == "sass":
            ptx = tuple(Line(*line) for line in variant.lines("ptx"))
            return sass.assemble(ptx, self.name, threads, arch or f"sm_{TARGET.arch}")
        return super().listing(target, arch, examples, block or threads, checked, types)

    def _with_shape(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
        matched, block, shared_bytes = self.shaped(self.match(args, kwargs))
        return {**matched, "block": block, "shared_bytes": shared_bytes}

    def _examples(self, examples: Mapping[str, object]) -> dict[str, Any]:
        for p in self.parameters:
            if p.name not in {**examples, **self.constants} and p.default is NO_DEFAULT:
                raise TypesNeeded(f"Triton needs a value for {p.name}", p.span)
        return self.match((), examples)

    def _named(
        self, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The value of each parameter, and the other options."""
        span, names = self.definition.span, self.fn.arg_names
        if len(args) > len(names):
            message = f"{self.name} takes {len(names)} arguments, but got {len(args)}"
            raise LaunchError(message, span, f"call it as {self.name}[grid]({', '.join(names)})")
        options = {n: v for n, v in kwargs.items() if n in _OPTIONS and n not in names}
        kwargs = {name: value for name, value in kwargs.items() if name not in options}
        constants = self.constants
        if len(args) > len({*names} - constants.keys()):  # none is skipped, to reach num_warps
            constants = {n: value for n, value in constants.items() if n not in names[: len(args)]}
        try:
            given = arguments.match(self.name, span, self.parameters, constants, args, kwargs)
        except LaunchError as error:
            if error.hint.startswith("call it as"):
                error.hint = f"call it as {self.name}[grid]({', '.join(names)})"
            raise
        return given, options

    def _prepared(self, given: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
        """The options and the pointers' types are taken from an earlier variant, if any."""
        before = given[VARIANT].given if isinstance(given[VARIANT], Variant) else {}
        ours, theirs = dict(given), {**before, **options}
        for parameter in self.parameters[:-1]:
            name, value = parameter.name, given[parameter.name]
            if parameter.kind == "const" or value is None or isinstance(value, _NOT_ARRAYS):
                theirs[name] = _plain(value)
            else:
                ours[name], theirs[name] = _pointed(parameter, value, before.get(name))
        return ours | {VARIANT: self.definition.compiler.variant(theirs)}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _pointed(parameter: Parameter, value: Any, earlier: object) -> tuple[object, Pointer]:
    """An array as we pass it, and as Triton sees it. Floats of 8 bits are passed as bytes."""
    dtype = None
    if isinstance(value, TensorWrapper):
        value, dtype = value.base, value.dtype
    if getattr(value, "requires_grad", False):
        value = value.detach()
    if "float8" in str(getattr(value, "dtype", "")):
        library = np if isinstance(value, np.ndarray) else sys.modules["torch"]
        value, dtype = value.view(library.uint8), dtype or value.dtype
    if (array := as_array(value, parameter.name)) is None:
        raise LaunchError(
            f"{parameter.name} must be an array or a number, but it is a {type(value).__name__}",
            parameter.span,
            f"for a constant, declare it as {parameter.name}: tl.constexpr",
        )
    if not layout.is_dense(array.shape, array.strides, array.dtype.itemsize):
        value = array = _all_that_it_spans(parameter, array)
    if dtype is None and isinstance(earlier, Pointer) and earlier.stored == array.dtype:
        dtype = earlier.dtype
    return value, Pointer(array.dtype if dtype is None else dtype, locate(array)[1], array.dtype)


def _all_that_it_spans(parameter: Parameter, array: Array) -> Array:
    """The kernel is given the strides, so it must see the memory as it lies, and not a copy."""
    size = array.dtype.itemsize
    low, high = layout.reach(array.shape, array.strides, size)
    if low or any(stride % size for stride in array.strides):
        raise LaunchError(
            f"Triton cannot address {parameter.name}, whose strides are {array.strides} bytes",
            parameter.span,
            f"pass a copy: np.ascontiguousarray({parameter.name})",
        )
    return restrided(array, ((high // size,), (size,)))

"""Runs Triton's compiler, with the same specialisation on arguments as a launch on a GPU has."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import compute_cache_key, create_function_from_signature

from kaio_nb.frontends.ptx.context import Context
from kaio_nb.frontends.triton import places
from kaio_nb.support import profiler
from kaio_nb.support.bounded_cache import BoundedCache
from kaio_nb.support.errors import LaunchError
from kaio_nb.support.source import Span

# Later ones have bulk copies and `wgmma`, which the PTX reader lacks.
TARGET = GPUTarget("cuda", 80, 32)
_MAX_VARIANTS = 256


@dataclass(frozen=True)
class Pointer:
    """All that Triton asks of an array. Its elements may be `stored` as another type."""

    dtype: object
    address: int
    stored: object

    def data_ptr(self) -> int:
        return self.address


@dataclass(eq=False, repr=False)
class Variant:
    """Triton's `CompiledKernel` for one set of types, constants, options and assumptions.

    `given` has the arguments and options that it was compiled for, with each array as a `Pointer`.
    """

    compiled: Any
    given: Mapping[str, Any]
    span: Span

    def __repr__(self) -> str:
        source, names = self.compiled.src, self.compiled.src.fn.arg_names
        multiples = {names[path[0]]: None for path, facts in source.attrs.items() if facts}
        ones = (
            f"{p.name} is 1"
            for p in source.fn.params
            if not p.is_constexpr and source.constants.get((p.num,)) == 1
        )
        facts = [f"16 divides {', '.join(multiples)}"] * bool(multiples)
        return "; ".join([*facts, *ones]) or "nothing"

    @property
    def shape(self) -> tuple[int, int]:
        """The threads of a block, and its bytes of shared memory."""
        return TARGET.warp_size * self.compiled.metadata.num_warps, self.compiled.metadata.shared

    @cached_property
    def context(self) -> Context:
        return places.read_ptx(self.compiled.asm["ptx"], self.span)

    def lines(self, stage: str) -> Iterator[tuple[str, Span]]:
        if stage == "ptx":
            return places.ptx_lines(self.context)
        return places.ir_lines(self.compiled.asm[stage])


class _Source(ASTSource):  # type: ignore[misc]
    def hash(self) -> str:
        """Triton would give cached code that names the file where it first saw the function."""
        return f"{super().hash()}-{self.fn.fn.__code__.co_filename}"


class Compiler:
    def __init__(self, jit: Any, span: Span) -> None:
        self._jit, self._span, self._backend = jit, span, make_backend(TARGET)
        self._bind = create_function_from_signature(jit.signature, jit.params, self._backend)
        self._variants: BoundedCache[str, Variant] = BoundedCache(_MAX_VARIANTS)

    def variant(self, given: Mapping[str, Any]) -> Variant:
        """`given` has a value for each parameter, and the options."""
        jit, missing = self._jit, object()
        used = jit.used_global_vals.items()
        if any(scope.get(name, missing) != value for (name, _), (value, scope) in used):
            jit.hash = None
            self._variants.clear()
        given = {"debug": jit.debug or triton.knobs.runtime.debug, **given}
        try:
            bound, specialisation, options = self._bind(**given)
        except (TypeError, KeyError, OverflowError) as error:
            raise LaunchError(f"Triton refuses an argument: {error}", self._span) from None
        key = compute_cache_key({}, specialisation, sorted(options.items()))
        if key not in self._variants:
            with warnings.catch_warnings(), profiler.span("compile", f"triton {jit.__name__}"):
                warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION")
                compiled = self._compile(given, bound, specialisation, options)
            self._variants[key] = Variant(compiled, given, self._span)
        return self._variants[key]

    def _compile(self, given: Mapping[str, Any], *binding: Any) -> Any:
        try:
            options, *signature = self._jit._pack_args(self._backend, dict(given), *binding)
        except (AssertionError, KeyError, ValueError) as error:
            raise LaunchError(f"Triton refuses this launch: {error.args[0]}", self._span) from None
        try:
            return triton.compile(_Source(self._jit, *signature), TARGET, vars(options))
        except (triton.TritonError, RuntimeError) as error:
            raise places.compile_error(error, self._jit) from error

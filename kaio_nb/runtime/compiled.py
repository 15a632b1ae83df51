"""Takes one specialisation of a kernel through the passes to a device, and keeps what it made."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from kaio_nb import ir, passes
from kaio_nb.analysis.intervals import Interval
from kaio_nb.analysis.ranges import LaunchRanges
from kaio_nb.backends.protocol import Backend, Program
from kaio_nb.codegen.listing import Line, Listing, with_source
from kaio_nb.frontends.protocol import Lowered
from kaio_nb.passes.lowering.intrinsics import has_intrinsics
from kaio_nb.passes.target import Target
from kaio_nb.support import profiler
from kaio_nb.support.bounded_cache import BoundedCache
from kaio_nb.support.errors import CompileError, Dim3, KernelError, KernelFault
from kaio_nb.support.source import NOWHERE

# A launch value that has been this many different numbers is from then on widened to a range, so
# that a step counter or a seed does not have the kernel analysed at every launch.
_WIDEN_AFTER = 16
_MAX_PROOFS = 512
_I32_MAX = 2**31 - 1
_MAX_BLOCK = 1024
_MOST_UNOPTIMISED = 25_000  # statements


def _verified(function: ir.Function) -> ir.Function:
    if os.environ.get("KAIO_VERIFY") == "1":
        ir.verify(function)
    return function


def _widened(number: int) -> Interval:
    most = (1 << (number.bit_length() | 3)) - 1  # the sizes include 2**31 - 1 and 2**63 - 1
    return (0, 0) if number == 0 else (1, min(most, 2**64 - 1)) if number > 0 else (-most, -1)


@dataclass(frozen=True)
class Facts:
    """What is known of a launch. `values` follows the layout, with None for arrays and floats."""

    grid: Dim3
    shared_bytes: int
    values: Sequence[int | None]

    @property
    def numbers(self) -> tuple[int | None, ...]:
        return *self.grid, self.shared_bytes, *self.values


@dataclass(frozen=True)
class Loaded:
    """`seconds` is what it took to compile, from the front end on."""

    function: ir.Function
    program: Program
    seconds: float


@dataclass
class _Optimised:
    """The kernel for one target and block, with a variant for each set of facts proved of it."""

    function: ir.Function
    target: Target
    seen: dict[int, set[int]] = field(default_factory=dict)
    proofs: BoundedCache[tuple[Interval | None, ...], passes.Proof] = field(
        default_factory=lambda: BoundedCache(_MAX_PROOFS)
    )
    variants: dict[passes.Proof, ir.Function] = field(default_factory=dict)

    def variant(self, facts: Facts) -> ir.Function:
        bounds = self.bounds(facts)
        proof = self.proofs.get(bounds)
        if proof is None:
            proof = self.proofs[bounds] = passes.prove(self.function, self._ranges(bounds))
        if proof not in self.variants:
            self.variants[proof] = _verified(passes.specialise(self.function, proof, self.target))
        return self.variants[proof]

    def _bound(self, at: int, number: int) -> Interval:
        seen = self.seen.setdefault(at, set())
        if len(seen) < _WIDEN_AFTER:
            seen.add(number)
        if number in seen:
            return number, number
        return _widened(number)

    def bounds(self, facts: Facts) -> tuple[Interval | None, ...]:
        return tuple(
            None if n is None else self._bound(at, n) for at, n in enumerate(facts.numbers)
        )

    def _ranges(self, bounds: Sequence[Interval | None]) -> LaunchRanges:
        x, y, z, shared_bytes = (bound for bound in bounds[:4] if bound)
        values = {
            temp: (max(bound[0], temp.type.min), min(bound[1], temp.type.max))
            for temp, bound in zip(self.function.layout(), bounds[4:], strict=True)
            if isinstance(temp, ir.Temp) and bound
        }
        return LaunchRanges((x, y, z), shared_bytes, values)


class Compiled:
    """A front end's IR for one set of argument types, and everything compiled from it."""

    def __init__(self, lowered: Lowered, seconds: float = 0.0) -> None:
        self.lowered, self._seconds = lowered, seconds
        self.function = _verified(lowered.function)
        self._optimised: dict[tuple[Target, Dim3 | None, bool], _Optimised] = {}
        self._expanded: dict[tuple[Target, Dim3], ir.Function] = {}
        self._programs: dict[tuple[Backend, ir.Function], Loaded] = {}
        self._natives: dict[Backend, Loaded | None] = {}

    @cached_property
    def written(self) -> tuple[str, ...]:
        """The array parameters that the kernel may write."""
        buffers = ir.written_buffers(self.function.body)
        arrays = (p for p in self.function.params if isinstance(p, ir.ArrayParam))
        if self.lowered.unreadable and (native := self.lowered.native):
            return tuple(p.name for p in arrays if p.name in native.writable)
        return tuple(p.name for p in arrays if p.buffer in buffers)

    @cached_property
    def has_breakpoint(self) -> bool:
        return any(map(ir.is_breakpoint, ir.walk(self.function.body)))

    @cached_property
    def alignments(self) -> dict[str, int]:
        """The arrays that are accessed in vectors, each with the bytes of its widest."""
        widest: dict[str, int] = {}
        for access in (s.access for s in ir.accesses(self.function.body)):
            if access.part and access.buffer.space == "global":
                name = access.buffer.name
                widest[name] = max(widest.get(name, 0), access.part[1] * access.type.size)
        return widest

    @cached_property
    def as_written(self) -> Compiled:
        """The kernel that the checker runs. Its warnings say so if that is only this one."""
        lowered = self.lowered
        if lowered.as_written is None or lowered.unreadable:
            return self
        try:
            function = lowered.as_written()
            size, own = (sum(1 for _ in ir.walk(f.body)) for f in (function, self.function))
            if size > max(_MOST_UNOPTIMISED, 4 * own):
                raise CompileError("unoptimised, its library calls would take minutes to check")
            return Compiled(replace(lowered, function=function, as_written=None))
        except CompileError as error:
            text = f"only the optimised code was checked, which can hide a bug: {error.message}"
            warnings = (*lowered.warnings, (error.span or NOWHERE, text))
            return Compiled(replace(lowered, warnings=warnings, as_written=None, for_debugger=None))

    @cached_property
    def for_debugger(self) -> Compiled:
        lowered = self.as_written.lowered
        if lowered.for_debugger and not lowered.unreadable:
            with contextlib.suppress(CompileError):
                return Compiled(replace(lowered, function=lowered.for_debugger()))
        return self.as_written

    def require_ir(self) -> None:
        """Raise the reason why the kernel could not be read, if it could not."""
        if self.lowered.unreadable:
            raise self.lowered.unreadable.with_traceback(None)

    def native_listing(self, target: str, arch: str | None, block: Dim3 | None) -> Listing | None:
        """Of the code that an unchecked launch runs on a CUDA GPU, if that is not ours."""
        native = self.lowered.native
        if native is None or target not in ("ptx", "sass"):
            return None
        from kaio_nb.codegen import sass

        if target == "sass":
            arch = arch or sass.DEFAULT_ARCH
        given = native.lines(arch) if native.lines else ((t, NOWHERE) for t in native.ptx.lines)
        lines = tuple(Line(*line) for line in given)
        if arch and target == "sass":
            return sass.assemble(lines, self.function.name, block, arch)
        return Listing("ptx", tuple(with_source(lines)))

    def runs_natively(self, backend: Backend) -> bool:
        """Whether an unchecked launch there would run another compiler's code."""
        return self._load_native(backend) is not None

    def _load_native(self, backend: Backend) -> Loaded | None:
        """Our own code stands in where NVRTC cannot compile the source for that GPU."""
        native, function = self.lowered.native, self.function
        if native and backend not in self._natives:
            start, program = time.perf_counter(), None
            bare = function if self.lowered.unreadable else replace(function, body=())
            try:
                with backend.lock, profiler.span("compile", f"load {bare.name} on {backend.name}"):
                    program = backend.load_native(bare, native)
            except KernelError as error:
                if self.lowered.unreadable or isinstance(error, KernelFault):
                    raise
            seconds = self._seconds + time.perf_counter() - start
            self._natives[backend] = Loaded(bare, program, seconds) if program else None
        return self._natives.get(backend)

    def expanded(self, target: Target, block: Dim3) -> ir.Function:
        """The unoptimised kernel, which the simulator and the checker run."""
        self.require_ir()
        if (target, block) not in self._expanded:
            function = passes.expand(replace(self.function, block=block), target)
            self._expanded[target, block] = _verified(function)
        return self._expanded[target, block]

    def _optimise(self, target: Target, block: Dim3 | None, checked: bool) -> _Optimised:
        self.require_ir()
        if target.lower and not has_intrinsics(self.function):
            target = replace(target, lower=None)  # so that a listing shares the launch's passes
        key = target, block, checked
        if key not in self._optimised:
            function = passes.optimise(replace(self.function, block=block), target, checked)
            self._optimised[key] = _Optimised(_verified(function), target)
        return self._optimised[key]

    def for_launch(self, target: Target, block: Dim3, checked: bool, facts: Facts) -> ir.Function:
        return self._optimise(target, block, checked).variant(facts)

    def holds_for(
        self, backend: Backend, block: Dim3, checked: bool, facts: Facts
    ) -> Sequence[Interval | None]:
        """For each of the facts' numbers, others for which `load` is known to be right too."""
        if not backend.optimises or (not checked and self.runs_natively(backend)):
            return [None] * len(facts.numbers)
        return self._optimise(backend.target, block, checked).bounds(facts)

    def for_any_launch(self, target: Target, block: Dim3 | None, checked: bool) -> ir.Function:
        """The kernel for arrays of any size that fits an i32, and any grid whose indices do."""
        function = self._optimise(target, block, checked).function
        limit = ((2**31 - _MAX_BLOCK) // (block[0] if block else _MAX_BLOCK), 65535, 65535)
        values: dict[ir.Temp, Interval] = {}
        for param in function.params:
            if isinstance(param, ir.ArrayParam) and not param.buffer.wide:
                values |= dict.fromkeys(param.shape, (0, _I32_MAX))
                values |= {
                    s: (-_I32_MAX, _I32_MAX) for s in param.strides if isinstance(s, ir.Temp)
                }
        ranges = LaunchRanges(((1, limit[0]), (1, limit[1]), (1, limit[2])), (0, 1 << 20), values)
        function = passes.specialise(function, passes.prove(function, ranges), target)
        return _verified(replace(function, grid_limit=function.grid_limit or limit))

    def load(self, backend: Backend, block: Dim3, checked: bool, facts: Facts) -> Loaded:
        start = time.perf_counter()
        if not checked and (loaded := self._load_native(backend)):
            return loaded
        if backend.optimises:
            function = self.for_launch(backend.target, block, checked, facts)
        else:
            function = self.expanded(backend.target, block)
        if (backend, function) not in self._programs:
            with backend.lock, profiler.span("compile", f"load {function.name} on {backend.name}"):
                program = backend.load(function)
                seconds = self._seconds + time.perf_counter() - start
                self._programs[backend, function] = Loaded(function, program, seconds)
        return self._programs[backend, function]

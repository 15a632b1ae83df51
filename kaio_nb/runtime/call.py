"""One launch, planned in full before anything runs."""

from __future__ import annotations

import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from kaio_nb import backends, codegen, ir
from kaio_nb.analysis.intervals import Interval
from kaio_nb.arrays import adapters
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.interop import Array
from kaio_nb.backends import devices, messages
from kaio_nb.backends.protocol import Backend, Launch, Outcome, Pointer, Program
from kaio_nb.codegen.listing import Listing
from kaio_nb.frontends.protocol import (
    NULL,
    ArgumentType,
    ArrayType,
    ConstValue,
    Parameter,
    ScalarType,
    Specialisation,
    TupleType,
)
from kaio_nb.passes.lowering.intrinsics import has_intrinsics
from kaio_nb.runtime import inference, shape
from kaio_nb.runtime.arguments import Converted, convert, fit
from kaio_nb.runtime.compiled import Facts, Loaded
from kaio_nb.runtime.placement import place
from kaio_nb.runtime.specialiser import Specialiser
from kaio_nb.support import context
from kaio_nb.support.errors import BackendUnavailable, Dim3, LaunchError

if TYPE_CHECKING:
    from kaio_nb.checker import Native, Report
    from kaio_nb.checker.shadow.footprints import Footprint

# A check that was asked for may take this many times the steps of one that was not.
ASKED_CHECK_FACTOR = 100


class Binding:
    """A kernel with its arguments, specialised for one backend."""

    def __init__(
        self,
        kernel: Specialiser,
        converted: Converted,
        backend: Backend,
        warp_size: int | None = None,
    ) -> None:
        parameters = kernel.parameters
        self.scalars: dict[str, tuple[Parameter, ir.Number]] = {}
        for parameter in parameters:
            value = converted.get(parameter.name)
            if not isinstance(value, tuple):  # from numpy 2.5, an array matches these patterns too
                continue
            match value:
                case (TupleType() as type, tuple(items)):
                    for (name, _), item in zip(type.scalars(parameter.name), items, strict=True):
                        self.scalars[name] = parameter, item
                case (_, int() | float() as number):
                    self.scalars[parameter.name] = parameter, number
        self.placement, self.types = place(parameters, converted, backend)
        warp_size = warp_size or backend.target.warp_size
        self.compiled = kernel.specialise(Specialisation(tuple(self.types.values()), warp_size))

    def values(self, pointers: Mapping[str, Pointer]) -> list[Pointer | ir.Number]:
        """What a launch passes, in the order of the layout."""
        return [pointers[v] if isinstance(v, str) else v for v in self.layout()]

    def layout(self) -> list[str | ir.Number]:
        """The same, with each array's name in place of its address."""
        values: list[str | ir.Number] = []
        for param in self.compiled.function.params:
            if isinstance(param, ir.ScalarParam):
                values.append(
                    self.placement.address(param.address_of)
                    if param.address_of
                    else fit(*self.scalars[param.name], param.value.type)
                )
                continue
            form = self.placement.forms[param.name]
            strides = zip(form.strides, param.strides, strict=True)
            values += [param.name, *form.shape, *(n for n, s in strides if isinstance(s, ir.Temp))]
        return values

    def integers(self) -> list[int | None]:
        return [value if type(value) is int else None for value in self.layout()]


@dataclass(frozen=True)
class Result:
    """Times are the host's, in seconds. A queued launch's `seconds` covers only the queueing."""

    prints: str = ""
    seconds: float = 0.0
    compile_seconds: float = 0.0
    copy_seconds: float = 0.0
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    kernel: Specialiser
    arguments: Mapping[str, object]
    converted: Converted
    binding: Binding
    backend: Backend
    grid: Dim3
    block: Dim3
    shared_bytes: int
    checked: bool
    grid_inferred: bool
    stream: int | None = None  # None is the current stream of the arguments' library

    @property
    def arrays(self) -> Mapping[str, Array]:
        """The array arguments, each as a numpy array or a DeviceArray over the caller's memory."""
        return self.binding.placement.arrays

    @property
    def function(self) -> ir.Function:
        """The front end's IR."""
        return self.binding.compiled.function

    @property
    def written(self) -> tuple[str, ...]:
        written, scratch = self.binding.compiled.written, self.binding.placement.scratch
        return tuple(name for name in written if name not in scratch) if scratch else written

    @property
    def constants(self) -> dict[str, object]:
        """The compile-time parameters, and the outside names that the kernel used."""
        given = {n: v.value for n, v in self.converted.items() if isinstance(v, ConstValue)}
        return {**self.binding.compiled.lowered.constants, **given}

    @property
    def signature(self) -> str:
        """Such as `saxpy(x: f32[:], y: f32[:], a: f32)`, and the same on every backend."""
        parts = [f"{name}: {_spelling(type)}" for name, type in self.binding.types.items()]
        return f"{self.kernel.name}({', '.join(parts)})"

    @property
    def current_stream(self) -> Callable[[], int] | None:
        return adapters.current_stream(self.arguments.values(), self.backend)

    def _facts(self, binding: Binding) -> Facts:
        x, y, z = (max(1, size) for size in self.grid)
        return Facts((x, y, z), self.shared_bytes, binding.integers())

    def load(self) -> Loaded:
        """Compile it for the backend, unless that has been done."""
        facts = self._facts(self.binding)
        return self.binding.compiled.load(self.backend, self.block, self.checked, facts)

    def holds_for(self) -> tuple[list[Interval], list[Interval | None]]:
        """The grids, and the integers of the layout, for which the loaded code is right."""
        facts, compiled = self._facts(self.binding), self.binding.compiled
        x, y, z, _, *values = compiled.holds_for(self.backend, self.block, self.checked, facts)
        limits = map(
            min, self.backend.limits.grid, self.function.grid_limit or self.backend.limits.grid
        )
        bounds = (bound or (size, size) for bound, size in zip((x, y, z), self.grid, strict=True))
        return [
            (low, min(high, most)) for (low, high), most in zip(bounds, limits, strict=True)
        ], values

    def run(self, *, wait: bool = True, out: Callable[[str], object] | None = None) -> Result:
        """Launch it. The kernel's prints go to `out`, or to stdout, also before a fault.

        Without `wait`, a launch on device arrays alone may still be running on return.
        """
        backend, placement = self.backend, self.binding.placement
        if 0 in self.grid:
            idle = f"no thread ran: the grid is {shape.show(self.grid)}"
            has_data = all(array.size for array in self.arrays.values())
            return Result(notes=(idle,) if has_data else ())
        on_device = placement.in_place and all(
            isinstance(a, DeviceArray) for a in self.arrays.values()
        )
        wait = wait or not on_device or not self.arrays
        times = [time.perf_counter()]
        program = self.load().program
        times.append(time.perf_counter())
        with backend.lock, ExitStack() as pins:
            if wait or backend.has_fault():
                devices.wait_for(backend)
            placement.pin(self.written, pins)
            pointers = placement.send()
            times.append(time.perf_counter())
            values = self.binding.values(pointers)
            stream = self.stream
            if stream is None:
                stream = current() if (current := self.current_stream) else 0
            launch = Launch(self.grid, self.block, self.shared_bytes, values, stream)
            outcome = start(self.kernel.name, backend, program, launch)
            if outcome is None and wait:
                devices.wait_for(backend, late=False)
            times.append(time.perf_counter())
            prints = report(outcome, out) if outcome else ""
            placement.fetch(pointers, self.written)
        times.append(time.perf_counter())
        compiling, sending, running, fetching = (b - a for a, b in itertools.pairwise(times))
        return Result(prints, running, compiling, sending + fetching)

    def listing(self, target: str = "ptx", arch: str | None = None) -> Listing:
        """The code for this very launch: the checks that its sizes prove needless are gone."""
        compiled = self.binding.compiled
        if not self.checked and (listing := compiled.native_listing(target, arch, self.block)):
            return listing
        write, passes_target = codegen.writer(target)[1], codegen.target_at(target, arch)
        binding = Binding(self.kernel, self.converted, backends.get("sim"), passes_target.warp_size)
        facts = self._facts(binding)
        return write(
            binding.compiled.for_launch(passes_target, self.block, self.checked, facts), arch
        )

    def check(self, budget: int | None = None) -> Report:
        """Run the checker, which leaves the arrays as they are. No `budget` checks everything."""
        from kaio_nb import checker

        report = checker.check(*self.for_simulator(), self._for_shadows, budget)
        warnings = self.binding.compiled.as_written.lowered.warnings
        report.notes[:0] = [checker.Finding("warning", text, span) for span, text in warnings]
        return report

    def footprints(self) -> Mapping[str, Footprint]:
        """The bytes of each array that the launch would touch. It leaves them as they are."""
        from kaio_nb.checker.shadow.footprints import footprints

        return footprints(self._for_shadows(as_written=False))

    def _for_shadows(self, as_written: bool = True) -> Native:
        """The launch on its own GPU, and else on the cpu."""
        from kaio_nb.checker import Native

        backend = self.backend
        if not (backend.is_gpu and backend.runs_everything) or has_intrinsics(self.function):
            backend = backends.get("cpu")
        binding = (
            self._as_written if as_written else partial(Binding, self.kernel, self.converted)
        )(backend)
        facts = self._facts(binding)
        function = binding.compiled.for_launch(backend.target, self.block, True, facts)
        return Native(backend, function, partial(self._launch_of, binding))

    def _as_written(self, backend: Backend) -> Binding:
        binding = Binding(self.kernel, self.converted, backend)
        binding.compiled = binding.compiled.as_written
        return binding

    def _launch_of(self, binding: Binding) -> Launch:
        values = binding.values(binding.placement.send())
        return Launch(self.grid, self.block, self.shared_bytes, values)

    def for_simulator(self, for_debugger: bool = False) -> tuple[ir.Function, Launch]:
        sim = backends.get("sim")
        binding = self._as_written(sim)
        if for_debugger:
            binding.compiled = binding.compiled.for_debugger
        return binding.compiled.expanded(sim.target, self.block), self._launch_of(binding)


def _spelling(type: ArgumentType) -> str:
    if isinstance(type, ConstValue):
        return "const"
    if type == NULL:
        return "null"
    if isinstance(type, ArrayType):
        element = f"complex{2 * type.dtype.bits}" if type.complex else type.dtype.name
        if type.record is not None:
            element = f"record({', '.join(type.record.names or ())})"
        return f"{element}[{', '.join(':' * type.rank) or '()'}]"
    if isinstance(type, TupleType):
        if type.complex and isinstance(part := type.items[0], ScalarType):
            return "complex" if part.plain else f"complex{2 * part.dtype.bits}"
        return f"({', '.join(map(_spelling, type.items))})"
    return ("float" if type.dtype.is_float else "int") if type.plain else type.dtype.name


def start(name: str, backend: Backend, program: Program, launch: Launch) -> Outcome | None:
    """Launch the program, under the trace if one is open. Hold the backend's lock."""
    if recorders := context.root.recorders:
        outcome: Outcome | None = recorders[-1].launch(name, backend, program, launch)
        return outcome
    return program.launch(launch)


def show_prints(text: str) -> None:
    (notebook.show_prints if (notebook := context.notebook()) else sys.stdout.write)(text)


def report(outcome: Outcome, out: Callable[[str], object] | None = None) -> str:
    """Write a finished launch's prints, and raise its fault."""
    prints = messages.printed(outcome) if outcome.prints else ""
    if prints:
        (out or show_prints)(prints)
    if outcome.fault is not None:
        raise messages.fault_error(outcome.fault, outcome.launch)
    return prints


def plan(
    kernel: Specialiser,
    arguments: Mapping[str, object],
    grid: Any = None,
    block: Any = None,
    backend: str | None = None,
    shared_bytes: Any = 0,
    checked: bool = True,
) -> Call:
    """Check the arguments, choose the backend and work out the shape. Nothing is copied or run."""
    kernel, arguments = kernel.spread(kernel.match((), arguments))
    converted = {p.name: convert(p, arguments[p.name]) for p in kernel.parameters}
    refusal, is_auto = None, devices.requested(backend) == "auto"
    for chosen in _candidates(converted, backend):
        binding = Binding(kernel, converted, chosen)
        if scratch := binding.compiled.lowered.scratch:
            extended = kernel.with_scratch(scratch)
            return plan(extended, arguments, grid, block, backend, shared_bytes, checked)
        try:
            refusal = chosen.refusal(binding.compiled.function)
        except BackendUnavailable:
            if not is_auto:
                raise
            continue
        if refusal is None:
            one, size = (1, 1, 1), shape.whole(shared_bytes, "shared_bytes")
            given = kernel, arguments, converted, binding, chosen
            call = Call(*given, one, one, size, bool(checked), grid_inferred=grid is None)
            call = _shaped(call, grid, block)
            if not is_auto or chosen.runs_everything or (refusal := _refusal_to_load(call)) is None:
                return call
        if is_auto:
            devices.passed_over(chosen.name, f"in {kernel.name}, {refusal}")
    raise LaunchError(
        f"{kernel.name} cannot run on {chosen.name}: {refusal}", kernel.definition.span
    )


def replan(call: Call, arguments: Mapping[str, object], backend: str | None = None) -> Call:
    """The same launch with some other arguments, or on another backend."""
    shape = call.grid, call.block, backend or call.backend.name, call.shared_bytes
    return plan(call.kernel, {**call.arguments, **arguments}, *shape, call.checked)


def _shaped(call: Call, grid: Any, block: Any) -> Call:
    """Check the call against its kernel and its device, and give it its grid and block."""
    kernel, binding, limits = call.kernel, call.binding, call.backend.limits
    kernel.note_launch(tuple(binding.types[p.name] for p in kernel.parameters))
    if call.checked:
        binding.compiled.require_ir()
    binding.placement.check_writes(binding.compiled.written, call.arguments)
    binding.placement.check_alignments(binding.compiled.alignments, call.arguments)

    function, span = binding.compiled.function, kernel.definition.span
    given_block = kernel.definition.block if block is None else block
    if binding.compiled.lowered.unreadable and (grid is None or given_block is None):
        message = f"{kernel.name} needs a grid and a block: its code cannot be read"
        raise inference.ShapeNeeded(message, span, "grid" if grid is None else "block")
    threads = (
        inference.default_block(function, span, binding.compiled.lowered.max_threads)
        if given_block is None
        else shape.dims(given_block, "block")
    )
    shape.check_block(threads, limits)
    kernel.check_block(threads, binding.compiled.lowered)
    if grid is None:
        known = zip(function.layout(), binding.integers(), strict=True)
        numbers = {t: n for t, n in known if isinstance(t, ir.Temp) and n is not None}
        blocks = inference.infer_grid(function, threads, numbers, span)
    else:
        blocks = shape.dims(grid, "grid")
    if math.prod(blocks):
        shape.check_launch(function, blocks, call.shared_bytes, limits)
    if binding.placement.scratch and any(p.is_grid_barrier for p in kernel.parameters):
        shape.check_resident(blocks, limits, span)
    return replace(call, grid=blocks, block=threads)


def _refusal_to_load(call: Call) -> str | None:
    """Some limits show only in the compiled code, such as indices that need 64 bits."""
    try:
        if math.prod(call.grid):
            call.load()
    except LaunchError as error:
        return error.message.partition(": ")[2]
    return None


def _candidates(converted: Converted, name: str | None) -> Iterator[Backend]:
    """`auto` goes first to where the device arrays already are."""
    if devices.requested(name) == "auto":
        yield from dict.fromkeys(
            v._backend for v in converted.values() if isinstance(v, DeviceArray)
        )
    yield from devices.candidates(name)

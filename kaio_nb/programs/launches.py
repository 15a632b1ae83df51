"""Plans, checks and runs the launches of a program's kernels."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from kaio_nb import ir
from kaio_nb.arrays import device_array
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.backends.protocol import Program
from kaio_nb.checker import DEFAULT_BUDGET, Report
from kaio_nb.checker.shadow.footprints import Footprint
from kaio_nb.frontends.protocol import Module
from kaio_nb.frontends.ptx import heap
from kaio_nb.frontends.ptx.addresses import Untraceable
from kaio_nb.frontends.ptx.definition import POINTEES
from kaio_nb.frontends.ptx.regions import HEAP_BASE
from kaio_nb.frontends.ptx.translation import Null
from kaio_nb.programs.binding import EXTENTS, BoundKernel, Into, Role, Sampled, Shape, offset_name
from kaio_nb.programs.coverage import Coverage, Inputs
from kaio_nb.programs.device_code import DeviceKernel, Piece
from kaio_nb.programs.errors import Code, Stopped
from kaio_nb.programs.explanations import Arguments, explained, note_unwritten
from kaio_nb.programs.findings import Site
from kaio_nb.programs.memory import Allocation, Arena
from kaio_nb.programs.runtime import Runtime
from kaio_nb.programs.streams import Use
from kaio_nb.programs.variables import Variables
from kaio_nb.runtime import debugging, signatures
from kaio_nb.runtime.call import Call, plan
from kaio_nb.runtime.specialiser import Specialiser
from kaio_nb.support import background
from kaio_nb.support.bounded_cache import BoundedCache
from kaio_nb.support.errors import CompileError, Dim3, KernelError, KernelFault, LaunchError

_MAX_PLANS = 512
_HEAP_LIMIT = 2  # of cudaLimit
_FAULTS = ("out-of-bounds", "division-by-zero")


class Configuration(NamedTuple):
    grid: Dim3
    block: Dim3
    shared_bytes: int
    is_cooperative: bool


@dataclass(frozen=True)
class TextureObject:
    """`view` gives the array that stands for it, over the bytes of its allocation."""

    allocation: Allocation
    view: Callable[[DeviceArray], DeviceArray]
    settings: Sampled


@dataclass(eq=False)
class _Plan:
    """It holds for as long as each allocation's bytes are in the array that it was `made_for`.

    One that is never checked has no `inputs`.
    """

    call: Call
    arguments: Arguments
    made_for: list[tuple[Allocation, DeviceArray]]
    arena: Arena | None
    data: bytes
    uses: Sequence[Use] = ()
    program: Program = field(init=False)
    is_warm: bool = False
    inputs: Inputs | None = None


@dataclass(eq=False)
class Function:
    """A kernel as the runtime knows it. `variables` are its module's.

    `pointers` are the pieces that it has turned out to use as addresses. One plan serves any values
    of the `plain` pieces, which the `mask` hides.
    """

    kernel: DeviceKernel
    variables: Variables
    max_dynamic_bytes: int
    launches: int = 0
    pointers: set[str] = field(default_factory=set)
    plain: list[Piece] | None = None
    mask: int = -1
    is_tolerant: bool = False
    coverage: Coverage = field(default_factory=Coverage)
    shapes: dict[Hashable, Shape] = field(default_factory=dict)
    bound: dict[Hashable, Specialiser] = field(default_factory=dict)


class Launcher:
    """`on_kernel` sees each kernel's first launch, and any later one that has a new finding.

    `running` is the launch under way: its kernel's name, its code and when it began.
    """

    def __init__(self, rt: Runtime, on_kernel: Callable[[Call, Report | None], object]) -> None:
        self._rt, self._on_kernel = rt, on_kernel
        self._plans: BoundedCache[Hashable, _Plan] = BoundedCache(_MAX_PLANS)
        self.running: tuple[str, Program, float] | None = None
        self.launches = 0

    def forget(self) -> None:
        """Plans keep their arrays alive, so they go when memory is freed."""
        self._plans.clear()

    def launch(self, f: Function, shape: Configuration, data: bytes, site: Site) -> Sequence[Use]:
        rt, bits = self._rt, int.from_bytes(data, "little")
        found = self._plans.get((f, shape, bits & f.mask))
        try:
            if found is None or not self._holds(found) or _is_due(f, found.inputs, bits):
                found = self._admitted(f, shape, data, site)
                self._narrow(f, found.call)
                self._plans[f, shape, bits & f.mask] = found
            elif data != found.data:
                _set_numbers(found, f, data)
            if found.inputs:
                self._account(f, found.inputs, bits)
            if rt.is_timed and not (found.is_warm or f.kernel.is_library):
                with rt.untimed():
                    found.program.warm_up()
                found.is_warm = True
            f.launches, self.launches = f.launches + 1, self.launches + 1
            self.running = f.kernel.name, found.program, time.perf_counter()
            found.call.run(out=lambda text: rt.prints.append((text, 1, site)))
        except KernelFault as fault:
            assert found is not None
            self._fault(fault, found, site)
        except (CompileError, LaunchError) as error:
            hint = "on an NVIDIA GPU, --no-check runs the program on NVIDIA's own runtime"
            message = f"{f.kernel.name} cannot be run: {error.message}"
            rt.log.report("unsupported", message, site, hint, error.span or f.kernel.span)
            raise Stopped from None
        finally:
            self.running = None
        return found.uses

    def _holds(self, known: _Plan) -> bool:
        memory = self._rt.memory
        if known.arena is not None and memory.arena() is not known.arena:
            return False
        return all(a.array is array for a, array in known.made_for)

    def _admitted(self, f: Function, shape: Configuration, data: bytes, site: Site) -> _Plan:
        with self._rt.untimed():
            new, was_tolerant = self._plan(f, shape, data), f.is_tolerant
            inputs, bits, report = self._inputs(f, new), int.from_bytes(data, "little"), None
            with background.compiling(new.call.load):
                if inputs and _is_due(f, inputs, bits):
                    report = self._check(f, new, site)
                    f.coverage.add(inputs, bits, new.call, report)
            is_news = report is not None and self._note(f, new, report, site)
            if (is_news or not f.launches) and not f.kernel.is_library:
                self._on_kernel(new.call, report)
            if report and report.never_ends:
                self._rt.log.report("endless", report.summary, site)
                raise Stopped
            if f.is_tolerant != was_tolerant:
                new = self._plan(f, shape, data)
            new.program, new.inputs = new.call.load().program, inputs
        return new

    def _narrow(self, f: Function, call: Call) -> None:
        """Leave out of a plan's key the numbers that are no address and decide none."""
        steering = signatures.history_of(call).steering
        pieces = f.kernel.pieces if f.plain is None else f.plain
        plain = [p for p in pieces if p.type is not ir.I64 and p.name not in steering]
        if plain != f.plain:
            f.plain, f.mask = plain, ~sum(piece.mask for piece in plain)
            self.forget()

    def _inputs(self, f: Function, new: _Plan) -> Inputs | None:
        if not self._rt.checks:
            return None
        if f.kernel.is_library:
            self._rt.log.remarks["library"] = "Libraries' own kernels ran with bounds checks alone."
            return None
        held = {name: [a] for name, a in new.arguments.allocations.items()}
        held[POINTEES] = [*new.arena.offsets] if new.arena else []
        return Inputs(new.call, held, f.kernel.pieces)

    def _account(self, f: Function, inputs: Inputs, bits: int) -> None:
        if f.coverage.covers(inputs, bits):
            self._rt.guard.watched.update(inputs.allocations)
            return
        f.coverage.skipped += 1
        self._rt.log.gaps[f, "skipped"] = (
            f"{f.kernel.name} ran with bounds checks alone in {f.coverage.skipped:,} of its "
            "later launches, whose sizes or data were new. A race in those would be missed."
        )

    def _check(self, f: Function, new: _Plan, site: Site) -> Report | None:
        gaps, report = self._rt.log.gaps, None
        try:
            report = debugging.explained(new.call, new.call.check(DEFAULT_BUDGET))
        except (KernelError, MemoryError) as error:
            why = error.message if isinstance(error, KernelError) else "there is too little memory"
            gaps[f] = f"{f.kernel.name} was not checked: {why}."
        else:
            findings = [explained(x, new.arguments, self._rt, site) for x in report.findings]
            f.is_tolerant |= any(finding.kind in _FAULTS for finding in report.findings)
            report = replace(report, findings=findings)
            if not (report.conclusive or findings):
                gaps.setdefault(f, f"{f.kernel.name}: {report.summary}")
        return report

    def _note(self, f: Function, new: _Plan, report: Report, site: Site) -> bool:
        """Gives whether any finding is new."""
        log, before = self._rt.log, len(self._rt.log.findings)
        for finding in report.findings:
            log.add(finding)
        for note in report.notes:
            if note.kind == "unwritten":
                note_unwritten(note, new.arguments, self._rt)
            else:
                log.add(note, is_note=True)
        if any(finding.kind == "uninitialized" for finding in report.findings):
            for allocation, _ in new.made_for:
                self._rt.memory.clear_marks(allocation)
        return len(log.findings) > before

    def _fault(self, fault: KernelFault, failed: _Plan, site: Site) -> None:
        rt, found = self._rt, debugging.finding_of(fault, failed.call)
        span = found.span
        rt.log.add(found := explained(found, failed.arguments, rt, site))
        codes = {"misaligned": Code.MisalignedAddress, "assertion": Code.LaunchFailure}
        rt.fault = codes.get(fault.kind, Code.IllegalAddress)
        if fault.message.startswith("assertion failed"):
            block, thread = (
                ",".join(map(str, place or ())) for place in (fault.block, fault.thread)
            )
            text = (
                f"{span.source.name}:{span.line}: {failed.call.kernel.name}: block: [{block}], "
                f"thread: [{thread}] Assertion `{fault.message.partition(': ')[2]}` failed.\n"
            )
            rt.prints.append((text, 2, site))
            rt.fault = Code.Assert

    def _plan(self, f: Function, shape: Configuration, data: bytes) -> _Plan:
        """A number that is used as an address is a pointer to nothing of ours: an empty array."""
        while True:
            try:
                return self._plan_with_known_pointers(f, shape, data)
            except Untraceable as error:
                names = {root.name for root in error.roots if isinstance(root, ir.Temp)}
                roots = [p for p in f.kernel.pieces if p.name in names - f.pointers]
                declared = [p for p in roots if p.declared and p.declared.is_pointer]
                if not roots:
                    raise
                f.pointers.update(piece.name for piece in declared or roots)

    def _plan_with_known_pointers(self, f: Function, shape: Configuration, data: bytes) -> _Plan:
        rt, memory = self._rt, self._rt.memory
        arguments, values, roles, textures = self._read(f, data)
        if (roles, has_heap := memory.heap is not None) not in f.shapes:
            f.shapes[roles, has_heap] = Shape(f.kernel, roles, f.variables.registered, has_heap)
        form, allocations = f.shapes[roles, has_heap], arguments.allocations
        if form.uses_heap:
            values[ir.HEAP] = self._heap(form.translation.keeps_heap)
        types, aliases = dict(form.types), {}
        for variable, name in zip(form.variables, form.variable_names, strict=True):
            a = f.variables.allocation(variable.name)
            if same := [other for other in form.types if allocations.get(other) is a]:
                aliases[name] = same[0]
            else:
                allocations[name] = a
                types[name] = [form.translation.commonest_types.get(variable, variable.type)]
        arena = arguments.arena = memory.arena() if form.translation.follows_pointers else None
        if arena:
            values |= {POINTEES: arena.array, EXTENTS: arena.table}
        for name, candidates in types.items():
            if held := allocations.get(name):
                values[name] = memory.typed(held, _element(candidates, held.size).numpy)
            else:
                values[name] = device_array.empty(rt.backend, (0,), candidates[0].numpy)
        for name, texture in textures.items():
            allocations[name] = texture.allocation
            values[name] = texture.view(memory.on_device(texture.allocation))
        if form.barrier and not shape.is_cooperative:
            values[form.barrier] = np.empty(0, np.uint32)
        strict = frozenset(n for n, (a, _) in arguments.strays.items() if a is None) | {
            form.barrier
        }
        variant = arena.table.size // 3 if arena else 0, strict if f.is_tolerant else None
        if (key := (form, *aliases.items(), *variant)) not in f.bound:
            module = Module("cuda", f.kernel.span.source, {})
            f.bound[key] = Specialiser(module, BoundKernel(form, aliases, *variant), {})
        call = plan(f.bound[key], values, *shape[:2], rt.backend.name, shape.shared_bytes)
        arguments.call = call
        made_for = [(a, memory.on_device(a)) for a in allocations.values()]
        return _Plan(call, arguments, made_for, arena, data, _uses(call, allocations, arena))

    def _heap(self, is_kept: bool) -> object:
        memory, fresh = self._rt.memory, heap.fresh(self._rt.limits.get(_HEAP_LIMIT, 0))
        if is_kept and memory.heap is None:
            memory.keep_heap(fresh)
            self.forget()
        return memory.heap if is_kept else fresh

    def _read(
        self, f: Function, data: bytes
    ) -> tuple[Arguments, dict[str, object], tuple[Role, ...], dict[str, TextureObject]]:
        """What each piece of the parameters holds."""
        rt, arguments, textures = self._rt, Arguments(), {}
        values: dict[str, object] = {}
        roles: list[Role] = []
        for piece in f.kernel.pieces:
            name = piece.name
            role: Role = None
            value = piece.value(data)
            address = int(value) if piece.type is ir.I64 else -1
            a, thing = rt.memory.find(address), rt.handles.get(address)
            if isinstance(thing, TextureObject) and thing.allocation.freed is None:
                role, textures[name] = thing.settings, thing
            elif a and a.freed is None:
                array = next((n for n, other in arguments.allocations.items() if other is a), name)
                arguments.allocations[array], offset = a, address - a.address
                role = Into(array, step := math.gcd(offset, 16) * bool(offset))
                arguments.offsets[name] = array, offset
                if step:
                    values[offset_name(name)] = offset // step
            elif rt.memory.heap is not None and 0 < address - HEAP_BASE < heap.SPAN:
                role = Into(ir.HEAP, step := math.gcd(address, 16))
                values[offset_name(name)] = (address - HEAP_BASE) // step
            elif not address and (
                name in f.pointers or (piece.declared and piece.declared.is_pointer)
            ):
                role = Null(name)
            elif name in f.pointers:
                role, arguments.strays[name] = Into(name, 0), (a, address)
            else:
                values[name] = value
            roles.append(role)
        return arguments, values, tuple(roles), textures


def _is_due(f: Function, inputs: Inputs | None, bits: int) -> bool:
    return bool(inputs and not f.coverage.covers(inputs, bits) and f.coverage.can_afford(inputs))


def _set_numbers(known: _Plan, f: Function, data: bytes) -> None:
    scalars, known.data = known.call.binding.scalars, data
    for piece in f.plain or ():
        scalars[piece.name] = scalars[piece.name][0], piece.value(data).item()


def _element(candidates: Sequence[ir.Scalar], size: int) -> ir.Scalar:
    """The widest that fills the allocation. Accesses of other types still work."""
    widest = max(candidates, key=lambda type: type.size)
    return ir.integer(math.gcd(size, widest.size), False) if size % widest.size else widest


def _uses(call: Call, allocations: Mapping[str, Allocation], arena: Arena | None) -> list[Use]:
    footprints = cache(call.footprints)

    def footprint(name: str, offset: int) -> Footprint:
        return Footprint(*(runs - offset for runs in footprints()[name]))

    used = {buffer.name for buffer in ir.buffers(call.function.body)}
    places = {a: (name, 0) for name, a in allocations.items() if name in used}
    written = {allocations[name] for name in call.written if name in allocations}
    if arena:
        places |= {a: (POINTEES, offset) for a, offset in arena.offsets.items()}
        written.update(arena.offsets if POINTEES in call.written else ())
    return [
        Use(a, 0, a.size, a in written, cache(partial(footprint, *place)))
        for a, place in places.items()
    ]

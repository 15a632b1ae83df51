"""Reads one kernel into the IR, given what its parameters and variables are bound to."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from kaio_nb import ir
from kaio_nb.frontends.member_masks import check_members
from kaio_nb.frontends.ptx.addresses import resolve, written_regions
from kaio_nb.frontends.ptx.cleanup import clean
from kaio_nb.frontends.ptx.context import Context, Unreadable
from kaio_nb.frontends.ptx.control import write_blocks
from kaio_nb.frontends.ptx.facts import Facts
from kaio_nb.frontends.ptx.flow import BasicBlock, basic_blocks
from kaio_nb.frontends.ptx.heap import HEAP, Heap
from kaio_nb.frontends.ptx.inlining import callee, inline_calls
from kaio_nb.frontends.ptx.instructions.barriers import reset_named_barriers, reset_tile_barriers
from kaio_nb.frontends.ptx.instructions.memory import space_of, store_parameter
from kaio_nb.frontends.ptx.machine import CLOCKS, Machine
from kaio_nb.frontends.ptx.names import plain_name
from kaio_nb.frontends.ptx.printf import expand_printfs
from kaio_nb.frontends.ptx.regions import Declared, Extents, MemoryRegion, unresolved
from kaio_nb.frontends.ptx.rendezvous import may_meet_apart, with_rendezvous
from kaio_nb.frontends.ptx.structure import TOO_DEEP
from kaio_nb.frontends.ptx.syntax import (
    TILE_MEMORY,
    TYPES,
    Displaced,
    Instruction,
    Item,
    Name,
    Place,
    Routine,
    Variable,
    leaves,
)
from kaio_nb.frontends.ptx.textures import Texture
from kaio_nb.support.errors import CompileError


@dataclass(frozen=True)
class Null:
    """The pointer parameter `name`, given None."""

    name: str


@dataclass(frozen=True)
class Inside:
    """A pointer to byte `offset` of an array."""

    array: ir.ArrayParam
    offset: ir.Operand


# An array stands for its address.
Argument = ir.Operand | ir.ArrayParam | Inside | Null | Texture
MAX_CONSTANT_BYTES = 64 * 1024


@dataclass
class EntryArguments:
    """`arguments` has, for each of the entry's parameters, what stands at each offset in it.

    `arrays` are the storage of variables, and `pointees` is an array that pointers in memory lead
    to, perhaps with `extents`. `setup` runs first, and may define arguments.
    """

    params: list[ir.Param] = field(default_factory=list)
    arguments: list[dict[int, Argument]] = field(default_factory=list)
    arrays: dict[Variable, ir.ArrayParam] = field(default_factory=dict)
    pointees: ir.ArrayParam | None = None
    extents: Extents | None = None
    declared: Mapping[Variable, Declared] = field(default_factory=dict)
    setup: ir.Builder = field(default_factory=ir.Builder)


def _arrives(i: Instruction) -> bool:
    return i.opcode in ("bar", "barrier") and "arrive" in i.modifiers


def _waits_for_copies(i: Instruction) -> bool:
    return i.opcode == "cp" and not {"wait_group", "wait_all", "mbarrier"}.isdisjoint(i.modifiers)


def _can_fill_in(variable: Variable) -> bool:
    """Whether it is a literal with addresses in it, such as an object with its virtual table."""
    is_aligned = not any(n % 8 for n in (variable.size or 0, *(k.start for k in variable.links)))
    return bool(variable.links) and variable.is_literal and is_aligned


def _fill_in(m: Machine, variable: Variable) -> None:
    links, start = {link.start: link for link in variable.links}, m.address_of(variable, ir.I64)
    for at in range(0, variable.size or 0, 8):
        word: ir.Operand = ir.from_bits(ir.I64, int.from_bytes(variable.data[at:][:8], "little"))
        if link := links.get(at):
            target = m.context.program.variables[link.symbol]
            word = m.displace(m.address_of(target, ir.I64), link.offset)
        m.store(unresolved("generic", m.displace(start, at), ir.I64, 8), word)


def _with_addresses(m: Machine, body: ir.Body) -> ir.Body:
    """The address of each array `x` is kept in a variable `&x`, by which pointers are named.

    What comes before is the reader's own work on addresses, and no line of the source.
    """
    regions, span = m.regions.by_pointer, replace(m.span, via="address")
    end = 1 + max((at for at, s in enumerate(body) if ir.defined(s) in regions), default=-1)
    writes = (ir.Write(ir.Slot(p.type, f"&{r.name}"), p, span) for p, r in regions.items())
    return (*(replace(s, span=span) for s in body[:end]), *writes, *body[end:])


def _with_prints(m: Machine, body: ir.Body) -> tuple[ir.Body, Facts]:
    if m.printfs:
        body = expand_printfs(m, body, Facts(body, m.regions))
    return body, Facts(body, m.regions)


class Translation:
    """`pointers` has the position and the offset of each parameter that is declared as one.

    If it `keeps_heap`, later launches have the same heap.
    """

    def __init__(
        self,
        context: Context,
        entry: Routine,
        pointers: list[tuple[int, int]] | None = None,
        keeps_heap: bool = False,
    ) -> None:
        self.keeps_heap = keeps_heap
        self._stated_pointers = pointers
        self.context = context
        self.entry = entry
        self.is_emulated = False  # as the machine says, once `function` has run
        self.shows_addresses = False  # as the facts of optimised code say, from then too
        self.span = context.span(Place(entry.line))

    @cached_property
    def params(self) -> list[Variable]:
        variables = [p for p in self.entry.params if isinstance(p, Variable)]
        if len(variables) != len(self.entry.params):
            raise CompileError("each parameter of a kernel must be a .param", self.span)
        return variables

    @cached_property
    def uses_warps(self) -> bool:
        opcodes = ("shfl", "vote", "match", "redux", "activemask", "elect", "wmma")
        return any(i.opcode in opcodes or _arrives(i) for i in self._written_out)

    @property
    def stands_alone(self) -> bool:
        """Whether it needs nothing of the host: no print, assertion or heap."""
        traps = (i.opcode == "trap" and not i.operands for i in self._written_out)  # not our own
        return not any(traps) and not any(i.opcode == "call" for i in self._written_out)

    @cached_property
    def has_wide_tiles(self) -> bool:
        return TILE_MEMORY in self.variables

    @cached_property
    def uses_heap(self) -> bool:
        calls = (i for i in self._written_out if i.opcode == "call" and len(i.operands) == 3)
        names = (callee(i) for i in calls if isinstance(i.operands[1], Name))
        return self.context.is_compiled and not {"malloc", "free"}.isdisjoint(names)

    def parameter_loads(self, variable: Variable) -> dict[int, ir.Scalar]:
        """The type in which each offset of a parameter is read."""
        loads = {}
        for i in self._written_out:
            match i:
                case Instruction(opcode="ld", types=[name], operands=[to, Displaced() as place]):
                    for lane in range(len(leaves(to))) if place.base is variable else ():
                        loads[place.offset + lane * TYPES[name].size] = TYPES[name]
        return {at: type for at, type in loads.items() if at >= 0 and type is not ir.BOOL}

    @cached_property
    def _written_out(self) -> list[Instruction]:
        """The instructions, or only the entry's own where its calls cannot be inlined."""
        try:
            return self._instructions
        except Unreadable:
            return [item for item in self.entry.body or () if isinstance(item, Instruction)]

    @cached_property
    def _items(self) -> list[Item]:
        return inline_calls(self.context, self.entry)

    @cached_property
    def _instructions(self) -> list[Instruction]:
        return [item for item in self._items if isinstance(item, Instruction)]

    @cached_property
    def variables(self) -> list[Variable]:
        """Those that the kernel names, leaving out parameters."""
        named = (leaf for i in self._written_out for o in i.operands for leaf in leaves(o))
        own = {v: None for v in named if isinstance(v, Variable) and v.space != "param"}
        links = [link for v in own if v.is_literal for link in v.links]
        return [*own | {self.context.program.variables[link.symbol]: None for link in links}]

    @cached_property
    def mutable_variables(self) -> list[Variable]:
        """The .global variables that need an array: the rest are compiled in as constants."""
        variables, program = self._named_globals, self.context.program
        heap = [HEAP] * self.uses_heap
        if not (variables or self.follows_pointers):
            return heap
        others = [Translation(Context(program), entry) for entry in program.entries]
        escaping = [v for kernel in others for v in kernel._globals_in(Facts.escaping)]
        written = {v for kernel in others for v in kernel._globals_in(written_regions)}
        written.update(escaping)
        if self.follows_pointers:  # which another kernel may have aimed at them
            variables = list(dict.fromkeys([*variables, *escaping]))
        return [v for v in variables if v in written or (v.size or 0) > MAX_CONSTANT_BYTES] + heap

    @cached_property
    def changed_or_escaping(self) -> set[Variable]:
        """The variables that this kernel writes, and those whose addresses it leaves in memory."""
        if not (self._survey and (self.uses_heap or self.variables)):
            return set()
        m, facts = self._survey
        written = {r for r in written_regions(facts) if r.is_lasting and not r.declared.internal}
        found = facts.escaping() | written
        return {variable for variable, region in m.variables.items() if region in found}

    @cached_property
    def follows_pointers(self) -> bool:
        """Whether it uses pointers that it loads from global memory."""
        loads = (i for i in self._written_out if i.opcode in ("ld", "ldu", "atom"))
        is_possible = any(
            i.types[-1:] in (("u64",), ("b64",), ("s64",))
            and space_of(i) in ("global", "generic", "const")
            for i in loads
        )
        return is_possible and self._survey is not None and self._survey[1].follows_pointers

    @cached_property
    def commonest_types(self) -> dict[tuple[int, int] | Variable, ir.Scalar]:
        """For each pointer parameter and variable, the type of most of its accesses, if any."""
        if self._survey is None:
            return {}
        m, facts = self._survey
        arrays = (r for r in m.regions.by_pointer.values() if r.array and not r.is_heap)
        places: dict[MemoryRegion, tuple[int, int] | Variable]
        places = dict(zip(arrays, sorted(self._pointers), strict=True))
        places |= {region: variable for variable, region in m.variables.items()}
        counts = Counter(
            (places[region], s.access.type)
            for s in facts.accesses
            for region in facts.of(s.access.offset).regions
            if region in places
        )
        return dict(pair for pair, _ in reversed(counts.most_common()))

    @cached_property
    def _survey(self) -> tuple[Machine, Facts] | None:
        """The facts that are known before the arguments are."""
        try:
            bound = EntryArguments(arguments=[{} for _ in self.params])
            for position, offset in sorted(self._pointers):
                buffer = ir.Buffer("", "global", ir.U8)
                bound.arguments[position][offset] = ir.ArrayParam("", buffer, (), ())
            if self.uses_heap:
                buffer = ir.Buffer(ir.HEAP, "global", ir.U32)
                bound.arrays[HEAP] = ir.ArrayParam(ir.HEAP, buffer, (ir.Temp(ir.I64),), ())
            m, body = self._with_unresolved_accesses(bound, is_survey=True)
            return m, _with_prints(m, body)[1]
        except (CompileError, RecursionError):  # reported when the kernel is lowered
            return None

    @property
    def _pointers(self) -> list[tuple[int, int]]:
        """Unless they were stated, any parameter of 64 bits may be one."""
        if self._stated_pointers is not None:
            return self._stated_pointers
        loads = enumerate(map(self.parameter_loads, self.params))
        return [
            (n, at) for n, types in loads for at, t in types.items() if t.is_int and t.size == 8
        ]

    @property
    def _named_globals(self) -> list[Variable]:
        return [v for v in self.variables if v.space == "global" and not (v.links or v.is_literal)]

    def _globals_in(self, find: Callable[[Facts], set[MemoryRegion]]) -> list[Variable]:
        with contextlib.suppress(CompileError):  # reported when that kernel is lowered
            if (named := self._named_globals) and self._survey:
                m, facts = self._survey
                found = find(facts)
                return [variable for variable in named if m.variables.get(variable) in found]
        return []

    def function(self, name: str, bound: EntryArguments, for_debugger: bool = False) -> ir.Function:
        try:
            m, body = self._with_unresolved_accesses(bound)
            for variable, region in m.variables.items():
                if variable.links and not (region.array or _can_fill_in(variable)):
                    what = f"`{plain_name(variable.name)}`, whose initial value holds addresses"
                    raise Unreadable(what, region.span)
            body, facts = _with_prints(m, body)
            self.is_emulated = m.is_emulated
            self.shows_addresses |= self.context.marks is None and facts.shows_addresses
            params, source, escaping = bound.params, self.span.source, facts.escaping()
            if m.heap and m.heap.region in escaping and not self.keeps_heap:
                raise Unreadable(
                    "a kernel that leaves a pointer from `malloc` in an array", self.span
                )
            if self.shows_addresses or facts.follows_pointers or any(r.array for r in escaping):
                params = [*params, *m.regions.place()]
                body = (*m.regions.definitions(), *body[len(m.regions.by_pointer) :])
                facts = Facts(body, m.regions)
            function = ir.Function(name, tuple(params), (), source, wraps=True)
            temps = [value for value in function.layout() if isinstance(value, ir.Temp)]
            body = resolve(m, body, facts, temps)
            body = clean(m, _with_addresses(m, body) if for_debugger else body, for_debugger)
            body = body[:-1] if body and isinstance(body[-1], ir.Return) else body
            return check_members(replace(function, body=body))
        except RecursionError:
            raise CompileError(TOO_DEEP, self.span) from None

    def _with_unresolved_accesses(
        self, bound: EntryArguments, is_survey: bool = False
    ) -> tuple[Machine, ir.Body]:
        """The kernel with its accesses unresolved."""
        m = Machine(self.context, bound.declared)
        m.span = self.span
        m.textures = None if is_survey else []
        m.has_arrivals = any(map(_arrives, self._instructions))
        m.waits_for_copies = any(map(_waits_for_copies, self._instructions))
        for variable, array in bound.arrays.items():
            m.variables[variable] = m.regions.add_array(array, variable.space)
        if bound.pointees:
            m.regions.add_array(bound.pointees).extents = bound.extents
        if HEAP in m.variables:
            m.heap = Heap(m, m.variables[HEAP])
            m.heap.region.is_kept = self.keeps_heap
            m.heap.start()
        if self.context.is_compiled and any(
            CLOCKS & {*i.operands} for i in self._instructions if i.opcode == "mov"
        ):
            m.write(cycles := ir.Slot(ir.I64), ir.const(ir.I64, 0))
            m.cycles = cycles
        for variable in filter(_can_fill_in, self.variables):
            if variable not in bound.arrays:
                _fill_in(m, variable)
        self._pass_arguments(m, bound.arguments)
        write_blocks(m, self._first_block())
        m.span = self.span
        with m.nested() as start:
            if m.named_barriers:
                reset_named_barriers(m)
            if self.has_wide_tiles:
                reset_tile_barriers(m)
        return m, (*m.regions.definitions(), *bound.setup.body(), *start, *m.body())

    def _first_block(self) -> BasicBlock:
        blocks = partial(basic_blocks, self.context, self._items, Place(self.entry.line))
        # Our own PTX gives each operation the mask of just the lanes that reach it.
        if self.context.signature is None and may_meet_apart(self._instructions):
            return with_rendezvous(blocks(), self._instructions) or blocks()
        return blocks()

    def _pass_arguments(self, m: Machine, arguments: Sequence[Mapping[int, Argument]]) -> None:
        for i in self._instructions:
            if i.opcode in ("mov", "cvta") and len(i.operands) == 2:
                for leaf in leaves(i.operands[1]):
                    if isinstance(leaf, Variable) and leaf.space == "param":
                        m.address_of(leaf, ir.I64)

        def pointer(array: ir.ArrayParam) -> ir.Operand:
            known = (r for r in m.regions.by_pointer.values() if r.array is array)
            return (next(known, None) or m.regions.add_array(array)).pointer

        for variable, pieces in zip(self.params, arguments, strict=True):
            for offset, argument in pieces.items():
                value = argument
                if isinstance(value, ir.ArrayParam):
                    value = pointer(value)
                elif isinstance(value, Inside):
                    value = m.op("add", pointer(value.array), value.offset)
                elif isinstance(value, Null):
                    value = m.regions.add_null(value.name, self.span).pointer
                elif isinstance(value, Texture):
                    m.textures = [*(m.textures or ()), value]
                    value = ir.const(ir.I64, len(m.textures))
                if variable in m.variables:
                    address = m.displace(m.address_of(variable, ir.I64), offset)
                    m.store(unresolved("local", address, value.type, value.type.size), value)
                else:
                    store_parameter(m, variable, offset, value)

"""Reads a kernel as its source has it, for the checker. Launches run NVRTC's optimised code, in
which a bug may have become a constant, and two threads' accesses a register."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from kaio_nb import ir
from kaio_nb.frontends.cuda_c import diagnostics
from kaio_nb.frontends.cuda_c.annotation import annotated
from kaio_nb.frontends.cuda_c.build import Build
from kaio_nb.frontends.cuda_c.entry import Entry
from kaio_nb.frontends.cuda_c.markers import TYPE_OF, Markers
from kaio_nb.frontends.protocol import ArgumentType
from kaio_nb.frontends.ptx.assignments import mark_assignments
from kaio_nb.frontends.ptx.context import Context, Mark
from kaio_nb.frontends.ptx.definition import Input, bind_arguments
from kaio_nb.frontends.ptx.dwarf import SourceVariable, split_debug_info
from kaio_nb.frontends.ptx.names import plain_name
from kaio_nb.frontends.ptx.parser import parse_program
from kaio_nb.frontends.ptx.regions import Declared
from kaio_nb.frontends.ptx.syntax import Program, Variable
from kaio_nb.frontends.ptx.translation import Translation
from kaio_nb.frontends.ptx.unoptimised import prepare
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import Source
from kaio_nb.toolchain import nvrtc


class Unoptimised:
    """`-G` PTX, with the `variables` and `marks` of its `sources`."""

    def __init__(
        self,
        program: Program,
        variables: Sequence[SourceVariable],
        sources: Mapping[str, Source],
        marks: Sequence[Mark],
        for_debugger: bool,
    ) -> None:
        own_files = Context(program, files=sources).sources
        if for_debugger:
            marks = mark_assignments(program, variables, own_files, marks)
        self._program, self._sources, self._marks = program, sources, marks
        self._locals = prepare(program, variables, own_files)
        self._types: dict[tuple[str, int | None], ir.SourceType] = {}
        for v in variables:
            if v.name.startswith(TYPE_OF):
                self._types[plain_name(v.name.removeprefix(TYPE_OF)), v.pointee.size] = v.pointee
            elif v.symbol and v.file in own_files and not v.symbol.startswith("__local"):
                self._types[plain_name(v.symbol), v.type.size] = v.type

    def kernel(
        self, symbol: str, optimised: Translation, values: Mapping[Variable, Declared]
    ) -> tuple[Translation, dict[Variable, Declared]]:
        """It takes the arguments of the `optimised` one, whose variables have these `values`."""
        program, count = self._program, optimised.context.multiprocessors
        context = Context(program, None, self._sources, optimised.span, self._marks, count)
        translation = Translation(context, program.routines[symbol], None, optimised.keeps_heap)
        own = {_identity(v): v for v in (*self._program.variables.values(), *translation.variables)}
        translation.mutable_variables = [
            own.get(_identity(v), v) for v in optimised.mutable_variables
        ]
        translation.follows_pointers = optimised.follows_pointers
        translation.shows_addresses = optimised.shows_addresses
        translation.has_wide_tiles = optimised.has_wide_tiles
        known = {_identity(variable): value for variable, value in values.items()}
        declared = dict(self._locals)
        for variable in (v for v in translation.variables if v.space != "local"):
            type = self._types.get((plain_name(variable.name), variable.size))
            value = known.get(_identity(variable), Declared())
            shape = value.shape or (type.shape if type and len(type.shape) > 1 else None)
            declared[variable] = replace(value, shape=shape, source_type=type)
        return translation, declared


@dataclass
class _Compilation:
    """`read` has the code for the checker, and that for the debugger."""

    marks: Sequence[Mark]
    output: nvrtc.Output
    read: dict[bool, Unoptimised] = field(default_factory=dict)


_compiled: WeakKeyDictionary[Build, _Compilation] = WeakKeyDictionary()


def _compile(build: Build) -> _Compilation:
    """The source has compiled once, so an error is the fault of a marker on its line."""
    skipped: set[tuple[Source, int]] = set()
    sources = build.selection.sources
    while True:
        markers = Markers(build.selection.device_code(), skipped)
        try:
            return _Compilation(markers.marks, build.unoptimised(markers.inserted))
        except nvrtc.Rejected as rejection:
            places = (place for d in rejection.diagnostics for place in d.places)
            lines = {(sources[file], line) for file, line in places if file in sources}
            if lines <= skipped:
                first = rejection.diagnostics[0]
                span = diagnostics.place(build.selection, first)
                raise CompileError(first.message, span) from None
            skipped |= lines


def read_as_written(
    name: str,
    build: Build,
    entry: Entry,
    inputs: Sequence[Input],
    types: Sequence[ArgumentType],
    values: Mapping[Variable, Declared],
    for_debugger: bool = False,
) -> ir.Function:
    if build not in _compiled:
        _compiled[build] = _compile(build)
    made = _compiled[build]
    if for_debugger not in made.read:
        text, variables = split_debug_info(made.output.code.decode(errors="replace"))
        program, sources = parse_program(Source(text, "NVRTC's PTX")), build.selection.sources
        made.read[for_debugger] = Unoptimised(program, variables, sources, made.marks, for_debugger)
    code, symbols = made.read[for_debugger], made.output.symbols
    assert entry.translation is not None
    translation, declared = code.kernel(symbols[entry.expression], entry.translation, values)
    bound = bind_arguments(translation, inputs, entry.storage, types, declared)
    return annotated(translation.function(name, bound, for_debugger))


def _identity(variable: Variable) -> tuple[str, Hashable]:
    """The symbol of a static variable has a hash of the source, which markers change."""
    if variable.is_literal and variable.data:
        return variable.space, (variable.data, variable.links)
    is_static = "_INTERNAL_" in variable.name or "_GLOBAL__N_" in variable.name
    return variable.space, plain_name(variable.name) if is_static else variable.name

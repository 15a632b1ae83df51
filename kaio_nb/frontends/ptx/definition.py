"""A PTX entry as a kernel with named parameters: what PTX cells and CUDA C cells have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.protocol import (
    NULL,
    ArgumentType,
    ArrayType,
    Lowered,
    NativeKernel,
    Parameter,
    ScalarType,
    Specialisation,
    TupleType,
    array_param,
)
from kaio_nb.frontends.ptx import heap
from kaio_nb.frontends.ptx.addresses import Untraceable
from kaio_nb.frontends.ptx.context import Unreadable
from kaio_nb.frontends.ptx.names import plain_name
from kaio_nb.frontends.ptx.regions import Declared
from kaio_nb.frontends.ptx.special import WARP_SIZE
from kaio_nb.frontends.ptx.syntax import Variable
from kaio_nb.frontends.ptx.textures import Texture
from kaio_nb.frontends.ptx.translation import Argument, EntryArguments, Null, Translation
from kaio_nb.frontends.ptx.variables import VariableValues
from kaio_nb.support.errors import CompileError, LaunchError

POINTEES = "pointees"


@dataclass(frozen=True)
class Input:
    """A parameter that fills `size` bytes, from `offset`, of the entry's parameter `position`.

    With `settings`, it is the handle of a texture or a surface, and an array stands for that.
    """

    parameter: Parameter
    position: int
    offset: int
    size: int
    read_only: bool = False
    settings: Mapping[str, object] | None = None


def distinct(parameters: tuple[Parameter, ...]) -> tuple[Parameter, ...]:
    names = set()
    for parameter in parameters:
        if parameter.name in names:
            raise CompileError(f"two parameters are both called {parameter.name}", parameter.span)
        names.add(parameter.name)
    return parameters


def require_narrow_warps(specialisation: Specialisation, translation: Translation) -> None:
    if specialisation.warp_size != WARP_SIZE and translation.uses_warps:
        raise CompileError(
            f"this kernel is written for warps of {WARP_SIZE} threads, and the target's have "
            f"{specialisation.warp_size}",
            translation.span,
        )


def storage_parameters(
    translation: Translation, declared: Mapping[Variable, Declared]
) -> list[Parameter]:
    """An array for each .global variable that is written. By default its module keeps one.

    A kernel that follows pointers takes one more, for them to point into.
    """
    parameters = []
    for variable in translation.mutable_variables:
        dtype = declared.get(variable, Declared()).dtype
        held = dtype or variable.type
        if variable is heap.HEAP:
            dtype, default = ir.U32, heap.fresh()
        else:
            initial = bytearray(variable.data.ljust(variable.size or 0, b"\0"))
            data = translation.context.program.storage.setdefault(variable, initial)
            default = np.frombuffer(data, held.numpy, len(data) // held.size)
        name = plain_name(variable.name)
        parameter = Parameter(name, translation.span, "array", dtype, flat=True, default=default)
        is_barrier = variable is translation.context.program.variables.get("%envreg")
        parameters.append(
            replace(
                parameter,
                is_grid_barrier=is_barrier,
                is_scratch=is_barrier or variable is heap.HEAP,
            )
        )
    if translation.follows_pointers:
        parameters.append(Parameter(POINTEES, translation.span, "array", flat=True, default=None))
    return parameters


def read_kernel(
    name: str,
    translation: Translation,
    inputs: Sequence[Input],
    storage: Sequence[Parameter],
    specialisation: Specialisation,
    values: VariableValues,
) -> Lowered:
    """The arguments are for `inputs` and then `storage`."""
    require_narrow_warps(specialisation, translation)
    types = specialisation.arguments
    bound = bind_arguments(translation, inputs, storage, types, values.declared)
    parts = [input for both in zip(inputs, types, strict=False) for input, _ in _parts(*both)]
    native, unreadable = _native(translation, parts, bound, values), None
    try:
        function = translation.function(name, bound)
    except Unreadable as error:
        if isinstance(error, Untraceable):
            _blame_number(error, bound)
        if native is None:
            raise error.for_user() from None
        function = ir.Function(name, tuple(bound.params), (), translation.span.source, wraps=True)
        unreadable = error.for_user()
    else:
        is_better = translation.context.is_compiled or translation.is_emulated
        has_more = storage or len(function.params) > len(bound.params)  # variables, or addresses
        native = native if is_better and translation.stands_alone and not has_more else None

    def for_debugger() -> ir.Function:
        again = bind_arguments(translation, inputs, storage, types, values.declared)
        return translation.function(name, again, for_debugger=True)

    return Lowered(
        *(function, values.used, values.is_current, native, translation.entry.max_threads),
        for_debugger=None if translation.context.is_compiled else for_debugger,
        unreadable=unreadable,
    )


def _native(
    translation: Translation,
    inputs: Sequence[Input],
    bound: EntryArguments,
    values: VariableValues,
) -> NativeKernel | None:
    """None if an array stands for a texture, or a number is wider than its place in a struct."""
    if any(isinstance(a, Texture) for pieces in bound.arguments for a in pieces.values()):
        return None
    sizes = [variable.size or 0 for variable in translation.params]
    for input, param in zip(inputs, bound.params, strict=False):
        is_wide = isinstance(param, ir.ScalarParam) and param.value.type.size > input.size
        if is_wide and input.size < sizes[input.position]:
            return None
    return NativeKernel(
        translation.context.program.source,
        translation.entry.name,
        frozenset(input.parameter.name for input in inputs if not input.read_only),
        values.by_symbol,
        {input.parameter.name: (input.position, input.offset) for input in inputs},
        sizes,
    )


def bind_arguments(
    translation: Translation,
    inputs: Sequence[Input],
    storage: Sequence[Parameter],
    types: Sequence[ArgumentType],
    declared: Mapping[Variable, Declared],
) -> EntryArguments:
    bound = EntryArguments(arguments=[{} for _ in translation.params], declared=declared)
    bound.setup.span = translation.span
    for both in zip(inputs, types, strict=False):
        for input, type in _parts(*both):
            bound.arguments[input.position][input.offset] = _bind(bound, input, type)
    stored = zip(translation.mutable_variables, storage, types[len(inputs) :], strict=False)
    for variable, parameter, type in stored:
        if not isinstance(type, ArrayType):
            raise LaunchError(f"{parameter.name} must be an array", parameter.span)
        bound.arrays[variable] = array_param(parameter.name, type, parameter.span)
        bound.params.append(bound.arrays[variable])
    if translation.follows_pointers and isinstance(types[-1], ArrayType):
        bound.pointees = array_param(POINTEES, types[-1], translation.span)
        bound.params.append(bound.pointees)
    return bound


def _parts(input: Input, type: ArgumentType) -> list[tuple[Input, ArgumentType]]:
    """A complex number is passed as its two parts."""
    if not (input.parameter.complex and isinstance(type, TupleType)):
        return [(input, type)]
    size, parts = input.size // 2, list[tuple[Input, ArgumentType]]()
    for at, (name, part) in enumerate(type.scalars(input.parameter.name)):
        parameter, offset = replace(input.parameter, name=name), input.offset + at * size
        parts.append((Input(parameter, input.position, offset, size), part))
    return parts


def _blame_number(error: Untraceable, bound: EntryArguments) -> None:
    for param in bound.params:
        if isinstance(param, ir.ScalarParam) and param.value in error.roots:
            message = f"{param.name} is used as an address, but it was given a number"
            raise LaunchError(message, error.span, "pass an array") from None


def _bind(bound: EntryArguments, input: Input, type: ArgumentType) -> Argument:
    name, span, b = input.parameter.name, input.parameter.span, bound.setup
    if isinstance(type, ArrayType):
        if input.size != 8:
            message = f"{name} has {8 * input.size} bits, too few for an address: pass a number"
            raise LaunchError(message, span)
        array = array_param(name, type, span)
        bound.params.append(array)
        return array if input.settings is None else Texture(array, **input.settings)
    if not isinstance(type, ScalarType):
        raise LaunchError(f"{name} must be an array or a number", span)
    if type == NULL and input.size == 8:
        bound.params.append(ir.ScalarParam(name, ir.Temp(type.dtype, name)))
        return Null(name)
    floats = {2: ir.F16, 4: ir.F32, 8: ir.F64}
    if type.dtype.size == input.size:
        held = type.dtype
    elif type.dtype.is_float and input.size in floats:
        held = floats[input.size]
    elif type.dtype.is_float:
        raise LaunchError(f"{name} has 8 bits, too few for a float", span)
    else:
        held = ir.I64
    value = ir.Temp(held, name)
    bound.params.append(ir.ScalarParam(name, value))
    if held is ir.BOOL or held.size != input.size:
        return narrowed(b, value, ir.integer(input.size, True), either_sign=True)
    return value


def narrowed(
    b: ir.Builder, value: ir.Temp, type: ir.Scalar, either_sign: bool = False
) -> ir.Operand:
    """A launch's integer in the `type` that the PTX takes it in, which it must fit."""
    if value.type.size > type.size:
        most = (1 << type.bits) - 1 if either_sign else type.max
        fits = b.op("and", b.op("ge", value, type.min), b.op("le", value, most))
        text = (f"{value.name} is ", ir.Field(value), f", and the PTX takes it in {type.bits} bits")
        b.emit(ir.Check("assertion", fits, text, b.span))
    return b.cast(value, type)

"""The kernels of a PTX text: kaio_nb's own, which have a signature, and those of others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from kaio_nb import ir
from kaio_nb.frontends.protocol import (
    ArrayType,
    ConstValue,
    Definition,
    Lowered,
    Module,
    NativeKernel,
    Parameter,
    Specialisation,
    array_param,
)
from kaio_nb.frontends.ptx import signature
from kaio_nb.frontends.ptx.context import Context, Unreadable
from kaio_nb.frontends.ptx.definition import (
    Input,
    distinct,
    narrowed,
    read_kernel,
    require_narrow_warps,
    storage_parameters,
)
from kaio_nb.frontends.ptx.inlining import GRID_BARRIER
from kaio_nb.frontends.ptx.names import parameter_name, plain_name
from kaio_nb.frontends.ptx.parser import parse_program
from kaio_nb.frontends.ptx.syntax import Variable
from kaio_nb.frontends.ptx.translation import Argument, EntryArguments, Translation
from kaio_nb.frontends.ptx.variables import VariableValues
from kaio_nb.frontends.records import word_of
from kaio_nb.support.errors import CompileError, LaunchError
from kaio_nb.support.source import Source, Span


def read_module(source: Source, scope: Mapping[str, object], entry: str | None) -> Module:
    program, stated = parse_program(source), signature.parse(source)
    entries = program.entries
    if not entries:
        raise CompileError("the PTX has no kernel", hint="a kernel starts with `.visible .entry`")
    kernels: dict[str, Definition] = {}
    plain = Counter(plain_name(routine.name) for routine in entries)
    for routine in entries:
        name = plain_name(routine.name)
        if plain[name] > 1 or entry == routine.name:
            name = routine.name
        if stated and (routine.name == stated.entry or len(entries) == 1):
            named = stated if routine.name == stated.entry else replace(stated, name=name)
            kernels[named.name] = SignedKernel(
                named, Translation(Context(program, stated), routine)
            )
        else:
            kernels[name] = ForeignKernel(name, Translation(Context(program), routine), scope)
    return Module("ptx", source, kernels)


class ForeignKernel:
    """It has no signature, so its arguments decide which parameters are addresses."""

    def __init__(self, name: str, translation: Translation, scope: Mapping[str, object]) -> None:
        self.name = name
        self.span = translation.span
        self.block = translation.entry.block
        self._translation = translation
        self._scope = scope

    @cached_property
    def _inputs(self) -> list[Input]:
        inputs, translation = [], self._translation
        for position, variable in enumerate(translation.params):
            name = parameter_name(variable.name, translation.entry.name)
            loads = translation.parameter_loads(variable)
            if variable.is_array:  # a struct, of which each field that is read is a parameter
                fields = {f"{name}_{offset}": (offset, loads[offset]) for offset in sorted(loads)}
            else:
                loaded = loads.get(0, variable.type)
                is_float = loaded.is_float and loaded.size == variable.size
                fields = {name: (0, loaded if is_float else variable.type)}
            for name, (offset, type) in fields.items():
                inputs.append(
                    Input(self._parameter(name, variable, type), position, offset, type.size)
                )
        return inputs

    def _parameter(self, name: str, variable: Variable, type: ir.Scalar) -> Parameter:
        span = Span(self.span.source, variable.line)
        if type.is_float:
            return Parameter(name, span, "scalar", type)
        if type.size == 8 or variable.untyped:
            return Parameter(name, span, "any", flat=True)
        # Compilers declare a C int as .u32.
        return (
            Parameter(name, span, "scalar", type)
            if type.is_signed
            else Parameter(name, span, "int")
        )

    @cached_property
    def _storage(self) -> list[Parameter]:
        return storage_parameters(self._translation, {})

    @cached_property
    def _parameters(self) -> tuple[Parameter, ...]:
        return distinct((*(input.parameter for input in self._inputs), *self._storage))

    def parameters(self, constants: Mapping[str, object]) -> tuple[Parameter, ...]:
        return self._parameters

    def lower(self, specialisation: Specialisation, constants: Mapping[str, object]) -> Lowered:
        translation = self._translation
        values = VariableValues(translation, {}, constants, self._scope)
        inputs, storage = self._inputs, self._storage
        return read_kernel(self.name, translation, inputs, storage, specialisation, values)


@dataclass(frozen=True)
class _Stated:
    """Stands for a constant argument that is left out, of which only the repr is known."""

    text: str

    def __repr__(self) -> str:
        return self.text


class SignedKernel:
    """It takes the arguments that its signature states."""

    def __init__(self, stated: signature.Signature, translation: Translation) -> None:
        self.name = stated.name
        self.span = translation.span
        self.block = translation.entry.block
        self._stated = stated
        self._translation = translation
        self._parameters = distinct(tuple(map(self._parameter, stated.arguments)))

    def _parameter(self, argument: signature.Argument) -> Parameter:
        if isinstance(argument, signature.Constant):
            return Parameter(argument.name, self.span, "const", default=_Stated(argument.value))
        if isinstance(argument, signature.Scalar):
            return Parameter(argument.name, self.span, "scalar", argument.dtype)
        rank = len(argument.strides)
        dense = argument.strides[-1:] == (1,)
        array = Parameter(argument.name, self.span, "array", argument.dtype, rank, dense=dense)
        if (argument.name, argument.dtype) == (GRID_BARRIER, ir.U64):
            zero = np.zeros(1, np.uint64)
            return replace(array, default=zero, is_scratch=True, is_grid_barrier=True)
        return replace(array, check_elements=partial(self._check_elements, argument))

    def _check_elements(self, stated: signature.Array, given: np.dtype[Any]) -> None:
        """The last axis may be the two parts of complex numbers, or the words of records."""
        is_row = given.kind != "c" or len(stated.strides) > 1
        is_word = not given.names or stated.dtype is word_of(given)
        if not (is_row and is_word):
            message = f"this PTX takes {stated.name} as {stated.dtype}, but the array is {given}"
            raise LaunchError(message, self.span, "emit it again, with this array as the example")

    def parameters(self, constants: Mapping[str, object]) -> tuple[Parameter, ...]:
        return self._parameters

    def lower(self, specialisation: Specialisation, constants: Mapping[str, object]) -> Lowered:
        require_narrow_warps(specialisation, self._translation)
        bound, passed = EntryArguments(), list[Argument]()
        bound.setup.span = self.span
        for argument, type in zip(self._stated.arguments, specialisation.arguments, strict=True):
            if isinstance(argument, signature.Array):
                assert isinstance(type, ArrayType)
                passed += self._array(bound, argument, type)
            elif isinstance(argument, signature.Scalar):
                value = ir.Temp(argument.dtype, argument.name)
                bound.params.append(ir.ScalarParam(argument.name, value))
                passed.append(value)
            elif isinstance(type, ConstValue) and repr(type.value) != argument.value:
                message = f"this PTX was compiled with {argument.name} = {argument.value}"
                raise LaunchError(message, self.span, "emit it again for another value")
        variables = self._translation.params
        own = [v for v in variables if v.name not in (signature.LAUNCH, signature.STATUS)]
        if own != variables[: len(passed)] or len(own) != len(passed):
            raise CompileError(
                f"the signature stands for {len(passed)} parameters, and the entry has {len(own)}",
                self.span,
                "edit the `// kaio_nb` lines to match, or delete them all",
            )
        bound.arguments = [
            {0: self._fitted(bound, value, v)} for v, value in zip(own, passed, strict=True)
        ]
        bound.arguments += [{} for _ in variables[len(own) :]]
        try:
            read = Lowered(self._translation.function(self.name, bound))
        except Unreadable as error:
            read = self._as_it_is(bound.params, error)
        function = replace(read.function, grid_limit=self._stated.grid_limit)
        return replace(read, function=function, max_threads=self._translation.entry.max_threads)

    def _as_it_is(self, params: list[ir.Param], error: Unreadable) -> Lowered:
        """The layout is the entry's parameters, and the body is only there to number the sites."""
        routines = self._translation.context.program.routines.values()
        if any(r.name.startswith(signature.PREFIX) and r.body is None for r in routines):
            hint = f"{error.hint}, and needs all the functions that `kernel.emit('ptx')` gives"
            raise CompileError(error.message, error.span, hint) from None
        stated = {a.name: a for a in self._stated.arguments if isinstance(a, signature.Array)}

        def laid_out(param: ir.ArrayParam) -> ir.ArrayParam:
            assumed = stated[param.name].strides
            strides = (ir.Temp(ir.I64) if n is None else ir.const(ir.I64, n) for n in assumed)
            return replace(param, strides=tuple(strides))

        params = [laid_out(p) if isinstance(p, ir.ArrayParam) else p for p in params]
        body, source = tuple(map(self._site, self._stated.sites)), self.span.source
        native = NativeKernel(source, self._translation.entry.name, frozenset(stated))
        function = ir.Function(self.name, tuple(params), body, source)
        return Lowered(function, native=native, unreadable=error.for_user())

    def _site(self, site: signature.Site) -> ir.Statement:
        text = tuple(
            p if isinstance(p, str) else ir.Field(ir.const(p.type, 0), p.spec) for p in site.text
        )
        if site.kind == "print":
            return ir.Print(text, self.span)
        return ir.Check(cast(ir.FaultKind, site.kind), ir.TRUE, text, self.span, site.hint)

    def _array(
        self, bound: EntryArguments, stated: signature.Array, type: ArrayType
    ) -> list[Argument]:
        b, array = bound.setup, array_param(stated.name, type, self.span)
        bound.params.append(array)
        passed: list[Argument] = [array, *array.shape]
        for axis, (assumed, stride) in enumerate(zip(stated.strides, array.strides, strict=True)):
            if assumed is None:
                passed.append(stride)
            elif stride != ir.const(ir.I64, assumed):
                suits = b.op("or", b.op("eq", stride, assumed), b.op("le", array.shape[axis], 1))
                text = f"this PTX needs a stride of {assumed} along axis {axis} of {stated.name}"
                hint = "emit it again, with an array of this layout as the example"
                b.emit(ir.Check("assertion", suits, (text,), self.span, hint))
        return passed

    def _fitted(self, bound: EntryArguments, value: Argument, variable: Variable) -> Argument:
        if not isinstance(value, (ir.Temp, ir.Const)) or value.type.is_float:
            return value
        type = ir.integer(variable.type.size, value.type.is_signed)
        if isinstance(value, ir.Const) or not value.type.is_signed:
            return bound.setup.cast(value, type)
        return narrowed(bound.setup, value, type)

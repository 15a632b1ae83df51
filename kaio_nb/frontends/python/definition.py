"""A Python function as the runtime sees it: its parameters, and its IR for given arguments."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import FunctionType

from kaio_nb import ir
from kaio_nb.frontends import protocol
from kaio_nb.frontends.member_masks import honour_masks
from kaio_nb.frontends.protocol import (
    ArrayType,
    ConstValue,
    Lowered,
    Parameter,
    ScalarType,
    TupleType,
)
from kaio_nb.frontends.python import objects, syntax
from kaio_nb.frontends.python.builtins import grid_groups
from kaio_nb.frontends.python.emitter import Settings
from kaio_nb.frontends.python.inlining import Lowering, lower_to_fixed_point
from kaio_nb.frontends.python.precision import widen_exact_uses
from kaio_nb.frontends.python.promotion import kind_of, operand
from kaio_nb.frontends.python.resolution import Frame, Job
from kaio_nb.frontends.python.scope import MISSING, Function
from kaio_nb.frontends.python.values import (
    NONE,
    ZERO,
    Array,
    ArrayAnnotation,
    Builtin,
    Complex,
    DType,
    Kind,
    Number,
    Object,
    String,
    Tuple,
    Value,
    View,
    describe,
    known,
)
from kaio_nb.frontends.python.variables import Variables
from kaio_nb.support.errors import CompileError, Dim3
from kaio_nb.support.source import Span


class PythonDefinition:
    block: Dim3 | None = None

    def __init__(self, function: Function) -> None:
        self.function, self.name, self.span = function, function.name, function.span
        self._declared: tuple[tuple[Parameter, ...], Job, object] | None = None

    @property
    def doc(self) -> str | None:
        return ast.get_docstring(self.function.node)

    def _job(self, settings: Settings, constants: Mapping[str, object]) -> Job:
        own = self.function.parameters
        return Job(settings, {name: value for name, value in constants.items() if name not in own})

    def parameters(self, constants: Mapping[str, object]) -> tuple[Parameter, ...]:
        if self._declared:
            parameters, job, given = self._declared
            if given is constants and job.watch.is_current():
                return parameters
        function = self.function
        if star := function.node.args.vararg or function.node.args.kwarg:
            span = syntax.span_of(function.scope.source, star)
            raise CompileError("a kernel cannot take `*` or `**` arguments", span, "name each one")
        job = self._job(Settings(), constants)
        parameters = lower_to_fixed_point(job, function, self._parameters)[1]
        self._declared = parameters, job, constants
        return parameters

    def _parameters(self, cx: Lowering) -> tuple[Parameter, ...]:
        return tuple(self._parameter(cx, name) for name in self.function.parameters)

    def _parameter(self, cx: Lowering, name: str) -> Parameter:
        function = self.function
        cx.span = cx.at(function.parameters[name][0])
        parameter = Parameter(name, cx.span, takes_constants=function.numba)
        if (default := function.evaluated.get(("default", name), MISSING)) is not MISSING:
            parameter = replace(parameter, default=default)
        elif (value := cx.default(function, name)) is not None:
            parameter = replace(parameter, default=_host(value))
        match annotation := cx.annotation(function, name):
            case None | Object():
                return parameter
            case Tuple() if function.signature is not None:
                return parameter
            case Builtin(name="const"):
                return replace(parameter, kind="const")
            case DType(kind=kind) if (kind.plain and kind.complex) or kind.record is not None:
                return parameter
            case DType(kind=kind) if kind.plain:
                return replace(parameter, kind="float" if kind.type.is_float else "int")
            case DType(kind=kind):
                return replace(parameter, kind="scalar", dtype=kind.type, complex=kind.complex)
            case ArrayAnnotation(element=element, ndim=ndim) if (ndim or 0) <= ir.MAX_RANK:
                is_open = element is None or element.plain or element.record is not None
                dtype = None if element is None or is_open else element.type
                is_complex = element is not None and element.complex
                return replace(parameter, kind="array", dtype=dtype, ndim=ndim, complex=is_complex)
        raise cx.error(
            f"`{name}` is annotated with {describe(annotation)}, which is not a parameter's type",
            "write a type such as `f32`, `f32[:, :]`, `int` or `const`, or leave it out",
        )

    def lower(
        self, specialisation: protocol.Specialisation, constants: Mapping[str, object]
    ) -> Lowered:
        function = self.function
        types = dict(zip(function.parameters, specialisation.arguments, strict=True))
        wide = function.numba or any(map(_is_f64, types.values()))
        job = self._job(Settings(wide, specialisation.warp_size), constants)
        if self._declared:
            job.watch.extend(self._declared[1].watch)
        params: list[ir.Param] = []
        arguments: dict[str, Value] = {}
        for name, type in types.items():
            span = syntax.span_of(function.scope.source, function.parameters[name][0])
            arguments[name] = _argument(name, type, span, wide, params)
        groups = {p.buffer.group for p in params if isinstance(p, ir.ArrayParam)}
        barrier, counter = grid_groups.counter(len(groups), self.span)
        job.settings.grid_counter = counter.buffer
        kernel = ir.Function(
            self.name, tuple(params), (), function.scope.source, warp_size=specialisation.warp_size
        )
        job.layouts.everywhere.update(x for x in kernel.layout() if isinstance(x, ir.Temp))

        plain = {x for value in arguments.values() for x in _plain_numbers(value)}

        def lower(cx: Lowering) -> Variables:
            given = {name: _with_constants(cx, value) for name, value in arguments.items()}
            cx.enter(cx.signed(function, given))
            cx.block(function.node.body)
            return cx.variables

        body, variables = lower_to_fixed_point(job, function, lower)
        kernel = replace(kernel, body=body)
        if not wide:
            kernel = widen_exact_uses(kernel, variables, plain)
        scratch = (barrier,) if counter.buffer in ir.buffers(body) else ()
        if scratch:
            kernel = replace(kernel, params=(*kernel.params, counter))
        return Lowered(honour_masks(kernel), job.used, job.watch.is_current, scratch=scratch)


def _with_constants(cx: Lowering, value: Value) -> Value:
    if isinstance(value, Tuple):
        return Tuple(tuple(_with_constants(cx, item) for item in value.items), value.fields)
    if isinstance(value, Object):
        return objects.value_of(cx, cx.job.watch, value.value, value.name)
    return value


def _plain_numbers(value: Value) -> list[ir.Operand]:
    if isinstance(value, Tuple):
        return [x for item in value.items for x in _plain_numbers(item)]
    return [value.operand] if isinstance(value, Number) and value.plain else []


def _is_f64(type: protocol.ArgumentType) -> bool:
    if isinstance(type, ConstValue):
        return False
    if isinstance(type, TupleType):
        return any(map(_is_f64, type.items))
    return type.dtype is ir.F64 and not (isinstance(type, ScalarType) and type.plain)


def _argument(
    name: str,
    type: protocol.ArgumentType,
    span: Span,
    wide: bool,
    params: list[ir.Param],
) -> Value:
    """The value of a parameter, which is added to `params`. A constant stays a host object."""
    if isinstance(type, ConstValue):
        return Object(type.value, name)
    if isinstance(type, ArrayType):
        array = protocol.array_param(name, type, span)
        params.append(array)
        ndim = type.rank
        view = View(array.buffer, ZERO, array.shape[:ndim], array.strides[:ndim])
        return Array(name, Kind(type.dtype, False, type.complex, type.record), (view,))
    if isinstance(type, ScalarType):
        narrowed = type.plain and type.dtype.is_float and not wide
        temp = ir.Temp(ir.F32 if narrowed else type.dtype, name)
        params.append(ir.ScalarParam(name, temp))
        return Number(temp, type.plain and type.dtype is not ir.BOOL)
    pairs = zip(type.names(name), type.items, strict=True)
    match items := tuple(_argument(part, item, span, wide, params) for part, item in pairs):
        case (Number() as real, Number() as imag) if type.complex:
            return Complex(real.operand, imag.operand, real.plain)
    return Tuple(items, type.fields)


def _host(value: Value) -> object:
    """A default, as the argument that would give it."""
    match value:
        case Tuple():
            return tuple(map(_host, value.items))
        case DType():
            return value.kind.type.numpy
        case String():
            return value.constant
        case Object():
            return value.value
        case Number() if not value.plain and value.operand.type is not ir.BOOL:
            return value.operand.type.numpy.type(known(value))
    return known(value)


def fragment(
    function: FunctionType, types: Sequence[ir.Scalar], warp_size: int = 32
) -> ir.Fragment:
    """Lower a function of typed scalars, with no checks.

    Here a global that is an `ir.Operation` is that very operation, an `ir.Scalar` is a type, and
    the index of a range has the type of its bounds.
    """
    parsed = objects.parsed(function)
    names = list(parsed.parameters)
    params = tuple(map(ir.Temp, types, names))

    def lower(cx: Lowering) -> ir.Operand:
        arguments: dict[str, Value] = {param.name: Number(param) for param in params}
        for name in names[len(params) :]:
            arguments[name] = cx.default(parsed, name) or NONE
        result = cx.inline(Frame(parsed.scope, parsed), arguments)
        return operand(cx, result, kind_of(cx, result).type)

    settings = Settings(ir.F64 in types, warp_size, checked=False, typed_ranges=True)
    body, result = lower_to_fixed_point(Job(settings, {}), parsed, lower)
    return ir.Fragment(params, body, result)

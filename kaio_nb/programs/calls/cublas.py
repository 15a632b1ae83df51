"""The cuBLAS calls that courses compare their kernels with, on `ops`. All are one operation on
stacks of column-major matrices: `c = alpha * a @ b + beta * c`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kaio_nb import ir
from kaio_nb.arrays import device_array
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.backends.devices import wait_for
from kaio_nb.programs import copies
from kaio_nb.programs.calls.context import Context, call
from kaio_nb.programs.calls.transfers import copy
from kaio_nb.programs.copies import DEVICE_TO_HOST, HOST_TO_DEVICE, Box
from kaio_nb.programs.errors import Code, Failed
from kaio_nb.programs.runtime import Operation
from kaio_nb.programs.streams import Use

DType = np.dtype[Any]
# By cudaDataType, and by cublasComputeType_t the type of alpha and beta where it is not float.
_TYPES = {0: ir.F32, 1: ir.F64, 2: ir.F16, 3: ir.I8, 10: ir.I32, 14: ir.BF16}
_FACTORS = {64: "f2", 65: "f2", 70: "f8", 71: "f8", 72: "i4", 73: "i4"}
_NOT_SUPPORTED = 15


@dataclass
class Handle:
    """`warm` has the shapes whose kernels are compiled."""

    stream: int = 0
    warm: set[object] = field(default_factory=set)


class _Stack(NamedTuple):
    """`steps` are in elements, from matrix to matrix, row to row and column to column."""

    name: str
    address: int
    dtype: DType
    shape: tuple[int, int, int]
    steps: tuple[int, int, int]

    @property
    def rows(self) -> tuple[Box, copies.Extent]:
        """The same memory as a copy would describe it."""
        size, axes = self.dtype.itemsize, sorted(zip(map(abs, self.steps), self.shape, strict=True))
        low = sum(min(step * (n - 1), 0) for step, n in zip(self.steps, self.shape, strict=True))
        axes = [(step, n) for step, n in axes if n > 1 and step]
        run = axes.pop(0)[1] if axes and axes[0][0] == 1 else 1
        (pitch, rows), (slice_pitch, slices) = [*axes, (0, 1), (0, 1)][:2]
        return Box(self.address + low * size, pitch * size, slice_pitch * size), (
            run * size,
            rows,
            slices,
        )

    def check(self, rt: Context) -> None:
        box, extent = self.rows
        copies.check_inside(rt, box.address, box.reach(extent), f"`{self.name}`")

    def array(self, rt: Context) -> DeviceArray:
        allocation = rt.memory.find(self.address)
        assert allocation is not None
        strides = tuple(step * self.dtype.itemsize for step in self.steps)
        return DeviceArray(
            rt.backend, rt.memory.pointer(allocation, self.address), self.dtype, self.shape, strides
        )


def _matrices(
    name: str,
    address: int,
    dtype: DType,
    shape: tuple[int, int, int],
    leading: int,
    step: int,
    flips: int,
) -> _Stack:
    if min(shape) < 0 or leading < max(shape[2 if flips else 1], 1):
        rows = shape[2 if flips else 1]
        raise Failed(
            Code.InvalidValue, f"`{name}` has {rows} rows, and a leading dimension of {leading}"
        )
    return _Stack(name, address, dtype, shape, (step, leading, 1) if flips else (step, 1, leading))


def _column(name: str, address: int, dtype: DType, count: int, step: int) -> _Stack:
    """With a negative step, BLAS starts from the far end."""
    first = address + max((1 - count) * step, 0) * dtype.itemsize
    return _Stack(name, first, dtype, (1, max(count, 0), 1), (0, step, 0))


def _number(rt: Context, address: int, dtype: DType) -> Any:
    """From the host or the device, as the pointer itself tells."""
    if not address:
        raise Failed(Code.InvalidValue, "alpha or beta is a null pointer")
    rt.memory.read(address, data := np.empty(dtype.itemsize, np.uint8))
    value = data.view(dtype)[0]
    return np.float32(value) if dtype.itemsize < 4 else value


def _scale_and_add(rt: Context, out: DeviceArray, x: DeviceArray, alpha: Any, beta: Any) -> None:
    from kaio_nb.ops.job import kernel_of
    from kaio_nb.ops.kernels.copy import scale_and_add
    from kaio_nb.ops.sizes import cdiv

    if out.strides[1] < out.strides[2] and out.shape[2] > 1:  # so that threads go along memory
        out, x = out._transposed((0, 2, 1)), x._transposed((0, 2, 1))
    kernel_of(scale_and_add).launch(
        out, x, alpha, beta, grid=cdiv(out.size, 256), block=256, backend=rt.backend.name
    )


def _converted(rt: Context, x: DeviceArray, dtype: DType) -> DeviceArray:
    if x.dtype == dtype:
        return x
    out = device_array.empty(rt.backend, x.shape, dtype)
    _scale_and_add(rt, out, x, dtype.type(1), dtype.type(0))
    return out


def _combine(
    rt: Context, out: DeviceArray, factors: Sequence[_Stack], alpha: Any, beta: Any
) -> None:
    """Of the product of the factors. A sum is rounded only once, at the end."""
    from kaio_nb import ops

    arrays = [factor.array(rt) for factor in factors]
    if len(arrays) == 2:
        is_plain = alpha == 1 and beta == 0 and out.dtype == arrays[0].dtype
        if not is_plain and arrays[0].dtype.kind != "i":
            arrays = [_converted(rt, array, alpha.dtype) for array in arrays]
        a, b = (array._transposed((0, 2, 1)) for array in arrays)
        arrays = [ops.matmul(b, a, backend=rt.backend.name)._transposed((0, 2, 1))]
    _scale_and_add(rt, out, arrays[0], alpha, beta)


def _submit(
    rt: Context, handle: int, c: _Stack, factors: Sequence[_Stack], alpha: Any, beta: Any
) -> None:
    state = rt.get(handle, Handle)
    if 0 in c.shape:
        return
    if any(0 in factor.shape for factor in factors):
        factors, alpha = [c], alpha.dtype.type(0)
    for stack in (*factors, c):
        stack.check(rt)

    def perform() -> list[Use]:
        key = alpha == 1, beta == 0, *(stack[2:] for stack in (*factors, c))
        if rt.is_timed and key not in state.warm:
            state.warm.add(key)
            with rt.untimed():
                spare = device_array.empty(rt.backend, c.shape, c.dtype, c.array(rt).strides)
                _combine(rt, spare, factors, alpha, beta)
        _combine(rt, c.array(rt), factors, alpha, beta)
        wait_for(rt.backend)
        reads = (use for x in factors for use in copies.use_of(rt, *x.rows, writes=False))
        return [*reads, *copies.use_of(rt, *c.rows, writes=True)]

    rt.submit(rt.stream(state.stream), Operation("kernel", "cuBLAS", rt.site, perform))


@call(arity=23)
def cublasGemmStridedBatchedEx(rt: Context, handle: int, *arguments: int) -> int | None:
    flips_a, flips_b, m, n, k, alpha, *a_and_b, beta, c, c_type, ldc, c_step, count, compute, _ = (
        arguments
    )
    a, a_type, lda, a_step, b, b_type, ldb, b_step = a_and_b
    if not {a_type, b_type, c_type} <= _TYPES.keys() or a_type != b_type:
        rt.log.report("unsupported", "kaio_nb's cuBLAS lacks these data types", rt.site)
        return _NOT_SUPPORTED
    dtype, factor = _TYPES[a_type].numpy, np.dtype(_FACTORS.get(compute, "f4"))
    factors = [
        _matrices("A", a, dtype, (count, m, k), lda, a_step, flips_a),
        _matrices("B", b, dtype, (count, k, n), ldb, b_step, flips_b),
    ]
    out = _matrices("C", c, _TYPES[c_type].numpy, (count, m, n), ldc, c_step, 0)
    _submit(rt, handle, out, factors, _number(rt, alpha, factor), _number(rt, beta, factor))
    return None


@call(arity=19)
def cublasGemmEx(rt: Context, *x: int) -> int | None:
    return cublasGemmStridedBatchedEx(rt, *x[:10], 0, *x[10:13], 0, *x[13:17], 0, 1, *x[17:])


@call(arity=20)
def cublasGemmBatchedEx(rt: Context, *arguments: int) -> int | None:
    *one, count, compute, algorithm = arguments
    lists = {}
    for at, name in {7: "A", 10: "B", 14: "C"}.items() if count > 0 else ():
        copies.check_inside(rt, one[at], 8 * count, f"the list of `{name}`")
        rt.memory.read(one[at], data := np.empty(8 * count, np.uint8))
        lists[at] = data.view(np.uint64).tolist()
    for number in range(count):
        chosen = (lists[at][number] if at in lists else x for at, x in enumerate(one))
        if status := cublasGemmEx(rt, *chosen, compute, algorithm):
            return status
    return None


def _typed(general: Any, type: int, compute: int, rt: Context, *x: int) -> Any:
    """Make the call of the Ex form, which has a type after each matrix."""
    width = 3 if general is cublasGemmStridedBatchedEx else 2
    a, b, c = (x[at : at + width] for at in (7, 7 + width, 8 + 2 * width))
    a, b, c = ((matrix[0], type, *matrix[1:]) for matrix in (a, b, c))
    return general(rt, *x[:7], *a, *b, x[7 + 2 * width], *c, *x[8 + 3 * width :], compute, 0)


def _gemv(dtype: DType, rt: Context, handle: int, *arguments: int) -> None:
    flips, m, n, alpha, a, lda, x, x_step, beta, y, y_step = arguments
    m, n = (n, m) if flips else (m, n)
    factors = [
        _matrices("A", a, dtype, (1, m, n), lda, 0, flips),
        _column("x", x, dtype, n, x_step),
    ]
    numbers = _number(rt, alpha, dtype), _number(rt, beta, dtype)
    _submit(rt, handle, _column("y", y, dtype, m, y_step), factors, *numbers)


def _axpy(dtype: DType, rt: Context, handle: int, n: int, alpha: int, *vectors: int) -> None:
    x, y = (
        _column(name, vectors[at], dtype, n, vectors[at + 1]) for at, name in ((0, "x"), (2, "y"))
    )
    _submit(rt, handle, y, [x], _number(rt, alpha, dtype), dtype.type(1))


def _scal(dtype: DType, rt: Context, handle: int, n: int, alpha: int, x: int, step: int) -> None:
    column = _column("x", x, dtype, n * (step > 0), step)
    _submit(rt, handle, column, [column], _number(rt, alpha, dtype), dtype.type(0))


def _dot(dtype: DType, rt: Context, handle: int, n: int, *vectors: int) -> None:
    x, y = (
        _column(name, vectors[at], dtype, n, vectors[at + 1]) for at, name in ((0, "x"), (2, "y"))
    )
    row = x._replace(shape=(1, 1, x.shape[1]), steps=(0, 0, x.steps[1]))
    result, stream = rt.memory.find(vectors[4]), rt.get(handle, Handle).stream
    spare = (
        None
        if result and result.kind == "device"
        else rt.memory.allocate(dtype.itemsize, "device", rt.site)
    )
    out = _column("result", spare.address if spare else vectors[4], dtype, 1, 1)
    _submit(rt, handle, out, [row, y], dtype.type(1), dtype.type(0))
    if spare:
        copy(
            rt, Box(vectors[4]), Box(spare.address), (dtype.itemsize, 1, 1), DEVICE_TO_HOST, stream
        )
        rt.wait_for(rt.stream(stream))
        rt.memory.free(spare, rt.site)


for _letter, _type, _compute in (("H", 2, 64), ("S", 0, 68), ("D", 1, 70)):
    for _name, _general, _arity in (
        ("gemm", cublasGemmEx, 14),
        ("gemmBatched", cublasGemmBatchedEx, 15),
        ("gemmStridedBatched", cublasGemmStridedBatchedEx, 18),
    ):
        call(f"cublas{_letter}{_name}", arity=_arity)(partial(_typed, _general, _type, _compute))
for _letter, _scalar in (("S", ir.F32), ("D", ir.F64)):
    for _handler, _arity in ((_gemv, 12), (_axpy, 7), (_scal, 5), (_dot, 7)):
        _name = f"cublas{_letter}{_handler.__name__[1:]}"
        call(_name, arity=_arity)(partial(_handler, _scalar.numpy))


@call()
def cublasCreate(rt: Context, out: int) -> None:
    rt.new_handle(out, Handle())


@call()
def cublasDestroy(rt: Context, handle: int) -> None:
    rt.get(handle, Handle)
    del rt.handles[handle]
    rt.wait()


@call()
def cublasSetStream(rt: Context, handle: int, stream: int) -> None:
    rt.get(handle, Handle).stream = stream


@call("cublasSetMathMode", "cublasSetPointerMode")
def set_mode(rt: Context, handle: int, mode: int) -> None:
    """Products keep their full precision, and a pointer tells by itself which side it is on."""
    rt.get(handle, Handle)


def _transfer(kind: int, rt: Context, rows: int, columns: int, size: int, *ends: int) -> None:
    source, source_step, to, to_step = ends
    if min(rows, columns) < 0 or min(size, source_step, to_step) <= 0:
        raise Failed(Code.InvalidValue, "a size or a step is not positive")
    boxes = Box(to, to_step * size), Box(source, source_step * size)
    copy(rt, *boxes, (rows * size, columns, 1), kind, None)


for _name, _kind in (("Set", HOST_TO_DEVICE), ("Get", DEVICE_TO_HOST)):
    call(f"cublas{_name}Matrix", arity=7)(partial(_transfer, _kind))
    call(f"cublas{_name}Vector", arity=6)(lambda rt, *x, kind=_kind: _transfer(kind, rt, 1, *x))

"""Matrix products: of arrays, with 4-bit weights, and of one input with three weights."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.layout import Shape, broadcast_strides
from kaio_nb.ops import tiling
from kaio_nb.ops.job import FLOATS, INTEGERS, Job, cdiv, dtype_name, falls_back, kernel_of, view
from kaio_nb.ops.kernels import matrices as kernels
from kaio_nb.ops.replay import replayed
from kaio_nb.ops.sources import shows
from kaio_nb.ops.tiling import HALVES, Tile

_TYPES = (*FLOATS, *INTEGERS, "bool")
_INT4_GROUPS = 16  # a group is a multiple of this, which is the depth of one product


def _result_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Sums of narrow integers would wrap almost at once."""
    return np.dtype(np.int32) if dtype.kind in "iu" and dtype.itemsize < 4 else dtype


def _inputs(job: Job, *names: str) -> list[DeviceArray]:
    """The arrays, in the type that numpy would multiply them in."""
    arrays = [job.input(name, _TYPES) for name in names]
    types = {array.dtype for array in arrays}
    try:
        dtype = types.pop() if len(types) == 1 else np.result_type(*types)
    except TypeError:
        listed = " and ".join(sorted(map(str, types)))
        raise job.error(f"{listed} have no common type", "convert one with astype") from None
    for at, (name, array) in enumerate(zip(names, arrays, strict=True)):
        if not array.ndim:
            raise job.error(f"{name} is a single number, and it needs at least one axis")
        if array.dtype != dtype:
            arrays[at] = job.astype(array, dtype)
    return arrays


def _require_depth(job: Job, name: str, array: DeviceArray, other: str, depth: int) -> None:
    if array.shape[-1] != depth:
        raise job.error(f"{name} has {array.shape[-1]} columns, but {other} has {depth} rows")


def stack_of(job: Job, array: DeviceArray, batch: Shape) -> DeviceArray:
    """The matrices as a 3-D array. Broadcasting is a copy, unless they only repeat as a whole."""
    *own, rows, columns = array.shape
    while own and own[0] == 1:
        del own[0]
    if tuple(own) != batch[len(batch) - len(own) :]:
        strides = broadcast_strides(array.shape, array.strides, len(batch) + 2)
        spread = array._view(0, (*batch, rows, columns), strides)
        array, own = job.dense(spread), list(batch)
    return view(array, math.prod(own), rows, columns)


def _matmul_grid(out: DeviceArray, tile: Tile) -> int:
    return tiling.tiles_of(tile, out)


def _qkv_grid(q: DeviceArray, k: DeviceArray, v: DeviceArray, tile: Tile) -> int:
    return tiling.tiles_of(tile, q, k, v)


def _multiply(job: Job, kernel: Any, grid: Any, size: int, *arrays: DeviceArray) -> None:
    """Unchecked, as a test of each tile's bounds would hold the tensor cores up."""
    if not size:
        return
    name, inputs = dtype_name(arrays[0].dtype), len(arrays) // 2 + 1
    adapter = getattr(job.backend, "adapter", None)  # only WebGPU has one
    # Shaders emulate each access to a bfloat16, and the kernel has a great many.
    if name == "bool" or (name == "bfloat16" and adapter):
        wide = [job.astype(array, np.float32) for array in arrays[:inputs]]
        wide += [job.empty(array.shape, np.float32) for array in arrays[inputs:]]
        _multiply(job, kernel, grid, size, *wide)
        for array, copy in zip(arrays[inputs:], wide[inputs:], strict=True):
            job.copy(copy, array)
    elif name == "float64" and adapter and not adapter.fuses:
        # Each fma is emulated, and a tile's worth of them takes minutes to compile.
        a, *others = (view(x, math.prod(x.shape[:-2]), *x.shape[-2:]) for x in arrays)
        for b, out in zip(others[: inputs - 1], others[inputs - 1 :], strict=True):
            if out.size:
                job.launch(kernels.matmul_by_elements, cdiv(out.size, 256), 256, a, b, out)
    else:
        plans = tiling.plans(job.backend, name, arrays[0].dtype.itemsize, size)
        tiling.tuned(kernel, plans, grid)(*arrays, backend=job.backend.name, checked=False)


@shows(
    kernels.matmul,
    example="""
    rng = np.random.default_rng(0)
    a = rng.integers(-3, 4, (1, 100, 70)).astype(np.float16)
    b = rng.integers(-3, 4, (1, 70, 50)).astype(np.float16)
    out = np.zeros((1, 100, 50), np.float16)
    # The other ways: "threads" and "block", with a tile of (64, 64, 64, 3) and 2 blocks.
    matmul[8, 128](a, b, out, "warps", (32, 32, 32, 2))
    assert np.array_equal(out, a @ b)
    """,
)
@replayed
def matmul(a: Any, b: Any, *, out: Any = None, backend: str | None = None) -> Any:
    """`a @ b` as in numpy, with vectors and with stacks of matrices that broadcast.

    float16 and bfloat16 are summed in float32. Integers narrower than 32 bits give int32.
    """
    job = Job("matmul", backend, out, a=a, b=b)
    a, b = _inputs(job, "a", "b")
    kept = (*a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    a = a if a.ndim > 1 else view(a, 1, a.size)
    b = b if b.ndim > 1 else view(b, b.size, 1)
    _require_depth(job, "a", a, "b", b.shape[-2])
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise job.error(f"the stacks {a.shape[:-2]} and {b.shape[:-2]} do not broadcast") from None
    result = job.output((*batch, *kept), _result_type(a.dtype))
    count, rows = math.prod(batch), a.shape[-2]
    a, b = stack_of(job, a, batch), stack_of(job, b, batch)
    if b.shape[0] == 1 and a.shape[0] == count:  # one tall product fills more of its tiles
        count, rows = 1, count * rows
        a = view(a, 1, rows, a.shape[-1])
    stack = view(result, count, rows, b.shape[-1])
    _multiply(job, kernels.matmul, _matmul_grid, result.size, a, b, stack)
    return job.result(result)


@shows(
    kernels.qkv_projection,
    example="""
    rng = np.random.default_rng(0)
    x, wq, wk, wv = (rng.integers(-3, 4, (40, n)).astype(np.float16) for n in (40, 64, 16, 16))
    q, k, v = (np.zeros_like(w) for w in (wq, wk, wv))
    qkv_projection[8, 128](x, wq, wk, wv, q, k, v, "warps", (32, 32, 16, 2))
    assert np.array_equal(np.hstack([q, k, v]), x @ np.hstack([wq, wk, wv]))
    """,
)
@falls_back
def qkv_projection(x: Any, wq: Any, wk: Any, wv: Any, *, backend: str | None = None) -> Any:
    """`(x @ wq, x @ wk, x @ wv)` in one launch. The three matrices may differ in their columns."""
    job = Job("qkv_projection", backend, None, x=x, wq=wq, wk=wk, wv=wv)
    x, *weights = _inputs(job, "x", "wq", "wk", "wv")
    for name, w in zip(("wq", "wk", "wv"), weights, strict=True):
        if w.ndim != 2:
            raise job.error(f"{name} must be a matrix, and it has shape {w.shape}")
        _require_depth(job, "x", x, name, w.shape[0])
    results = [job.empty((*x.shape[:-1], w.shape[1]), _result_type(x.dtype)) for w in weights]
    rows, size = math.prod(x.shape[:-1]), sum(result.size for result in results)
    x, *flat = (view(array, rows, array.shape[-1]) for array in (x, *results))
    _multiply(job, kernels.qkv_projection, _qkv_grid, size, x, *weights, *flat)
    return tuple(map(job.deliver, results))


@shows(
    kernels.matmul_int4,
    example="""
    rng = np.random.default_rng(0)
    a = rng.integers(-3, 4, (10, 64)).astype(np.float16)
    weights = rng.integers(-8, 8, (64, 50))
    packed = (weights[::2] & 15 | weights[1::2] << 4).astype(np.uint8)
    scales = rng.choice([0.5, 1.0], (2, 50)).astype(np.float16)
    out = np.zeros((10, 50), np.float16)
    matmul_int4[2, 64](a, packed, scales, out, 32, (16, 32, 32, 2))
    assert np.array_equal(out, a @ (weights * scales.repeat(32, axis=0)))
    """,
)
@replayed
def matmul_int4(
    a: Any,
    packed: Any,
    scales: Any,
    group_size: int = 128,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """`a @ (w * scales.repeat(group_size, axis=0))`, for weights `w` from -8 to 7.

    `packed` is `(w[::2] & 15 | w[1::2] << 4).astype(np.uint8)`. `a` is float16 or bfloat16, and
    each scaled weight is rounded to that type.
    """
    job = Job("matmul_int4", backend, out, a=a, packed=packed, scales=scales)
    a, packed = job.input("a", HALVES), job.input("packed", ("uint8",))
    scales = job.input("scales", ("float32", *HALVES))
    if not isinstance(group_size, (int, np.integer)) or group_size < 1 or group_size % _INT4_GROUPS:
        raise job.error(f"group_size must be a multiple of {_INT4_GROUPS}, not {group_size!r}")
    if not a.ndim or packed.ndim != 2:
        raise job.error(f"cannot multiply shapes {a.shape} and {packed.shape}")
    rows, depth, columns = math.prod(a.shape[:-1]), a.shape[-1], packed.shape[1]
    for name, array, step in (("packed", packed, 2), ("scales", scales, int(group_size))):
        if array.shape != (wanted := (cdiv(depth, step), columns)):
            raise job.error(f"a has {depth} columns, so {name} needs shape {wanted}: {array.shape}")
    result = job.output((*a.shape[:-1], columns), a.dtype)
    if result.size:
        tile = tiling.int4_tile(job.backend, rows)
        flat = view(result, rows, columns)
        arguments = view(a, rows, depth), packed, scales, flat, int(group_size), tile
        kernel_of(kernels.matmul_int4).launch(
            *arguments,
            grid=tiling.tiles_of(tile, flat),
            block=2 * tile[1],
            backend=job.backend.name,
            checked=False,
        )
    return job.result(result)

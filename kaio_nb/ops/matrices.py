"""Matrix products: of arrays, with 4-bit weights, and of one input with three weights."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.layout import Shape, broadcast_strides
from kaio_nb.ops import partials, tiling
from kaio_nb.ops.axes import aligned, computed
from kaio_nb.ops.job import FLOATS, INTEGERS, Job, dtype_name, falls_back
from kaio_nb.ops.kernels import matrices as kernels
from kaio_nb.ops.replay import replayed
from kaio_nb.ops.sizes import cdiv, strided_view, vector_length, view
from kaio_nb.ops.sources import shows
from kaio_nb.ops.tiling import HALVES, Factor, Plan

_TYPES = (*FLOATS, *INTEGERS, "bool")
_INT4_GROUPS = 16  # a group is a multiple of this, which is the depth of one product


def _result_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Sums of narrow integers would wrap almost at once."""
    return np.dtype(np.int32) if dtype.kind in "iu" and dtype.itemsize < 4 else dtype


def _inputs(job: Job, *names: str) -> list[DeviceArray]:
    """The arrays, in the type that numpy would multiply them in. Only on a GPU is a kernel for
    their own layout worth compiling."""
    arrays = [job.input(name, _TYPES, strided=job.backend.is_gpu) for name in names]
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


def _stack_of(job: Job, array: DeviceArray, batch: Shape) -> DeviceArray:
    """The matrices as a 3-D array. Broadcasting is a copy, unless they only repeat as a whole."""
    *own, rows, columns = array.shape
    while own and own[0] == 1:
        del own[0]
    if tuple(own) != batch[len(batch) - len(own) :]:
        strides = broadcast_strides(array.shape, array.strides, len(batch) + 2)
        array, own = array._view(0, (*batch, rows, columns), strides), list(batch)
    return job.reshape(array, math.prod(own), rows, columns)


def _must_widen(job: Job, x: DeviceArray) -> bool:
    """Shaders emulate each access to a bfloat16, and the kernels have a great many."""
    name = dtype_name(x.dtype)
    return name == "bool" or (name == "bfloat16" and hasattr(job.backend, "adapter"))


def _multiply(job: Job, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
    """Of stacks of matrices, in which a shorter one repeats. `out` is C-contiguous."""
    if not out.size:
        return
    if _must_widen(job, a):
        wide = job.empty(out.shape, np.float32)
        _multiply(job, job.astype(a, np.float32), job.astype(b, np.float32), wide)
        job.copy(wide, out)
        return
    plan = tiling.choose(job.backend, Factor.of(a), Factor.of(b))
    sums = out
    if plan.parts > 1:
        sums = job.empty((plan.parts * len(out), *out.shape[1:]), computed(out.dtype))
    _launch(job, plan, *(x.swapaxes(1, 2) for x in (b, a, sums)) if plan.swaps else (a, b, sums))
    if sums is not out:
        partials.reduce(job, view(sums, 1, plan.parts, out.size), out, np.add, 0)


def _launch(job: Job, plan: Plan, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
    grid, way, tile = plan.blocks(*out.shape), plan.way, plan.tile
    flips = tiling.flips(plan, Factor.of(a), Factor.of(b))
    if way == "teams":
        job.launch(kernels.matmul_by_teams, grid, plan.threads, a, b, out, *tile[::2], flips[1])
        return
    a, b = (x.swapaxes(1, 2) if flip else x for x, flip in zip((a, b), flips, strict=True))
    a, b = aligned(job, a, b) if plan.aligns else (a, b)
    is_wide = vector_length(out.shape[2], out) >= 4 and not (way == "threads" and flips[1])
    arguments = a, b, out, way, tile, flips, 4 if is_wide else 1
    job.launch(kernels.matmul, grid, plan.threads, *arguments, checked=False)


@shows(
    kernels.matmul,
    kernels.matmul_by_teams,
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
    a = a if a.ndim > 1 else a[None]
    b = b if b.ndim > 1 else b[:, None]
    _require_depth(job, "a", a, "b", b.shape[-2])
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise job.error(f"the stacks {a.shape[:-2]} and {b.shape[:-2]} do not broadcast") from None
    result = job.output((*batch, *kept), _result_type(a.dtype))
    a, b = _stack_of(job, a, batch), _stack_of(job, b, batch)
    count, rows, depth = math.prod(batch), a.shape[1], a.shape[2]
    if len(b) == 1 and (tall := strided_view(a, 1, len(a) * rows, depth)) is not None:
        a, count, rows = tall, 1, count * rows  # one tall product fills more of its tiles
    _multiply(job, a, b, view(result, count, rows, b.shape[2]))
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
    """`(x @ wq, x @ wk, x @ wv)`, in one launch where that helps. Their columns may differ."""
    job = Job("qkv_projection", backend, None, x=x, wq=wq, wk=wk, wv=wv)
    x, *weights = _inputs(job, "x", "wq", "wk", "wv")
    for name, w in zip(("wq", "wk", "wv"), weights, strict=True):
        if w.ndim != 2:
            raise job.error(f"{name} must be a matrix, and it has shape {w.shape}")
        _require_depth(job, "x", x, name, w.shape[0])
    results = [job.empty((*x.shape[:-1], w.shape[1]), _result_type(x.dtype)) for w in weights]
    rows = math.prod(x.shape[:-1])
    x, *flat = (job.reshape(array, 1, rows, array.shape[-1]) for array in (x, *results))
    left, *rights = (Factor.of(each) for each in (x, *(w[None] for w in weights)))
    plan = tiling.choose(job.backend, left, max(rights, key=lambda w: w.shape[2]))
    is_plain = not (plan.swaps or plan.parts > 1 or plan.way == "teams" or _must_widen(job, x))
    if not is_plain or any(any(tiling.flips(plan, left, w)) for w in rights):
        for w, result in zip(weights, flat, strict=True):
            _multiply(job, x, w[None], result)
    elif grid := sum(plan.blocks(*result.shape) for result in flat):
        factors = aligned(job, x[0], *weights) if plan.aligns else (x[0], *weights)
        arguments = *factors, *(result[0] for result in flat), plan.way, plan.tile
        job.launch(kernels.qkv_projection, grid, plan.threads, *arguments, checked=False)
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
        grid, flat = cdiv(rows, tile[0]) * cdiv(columns, tile[1]), view(result, rows, columns)
        arguments = view(a, rows, depth), packed, scales, flat, int(group_size), tile
        job.launch(kernels.matmul_int4, grid, 2 * tile[1], *arguments, checked=False)
    return job.result(result)

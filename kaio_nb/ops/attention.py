"""Scaled dot-product attention."""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.ops import tiling
from kaio_nb.ops.axes import aligned, computed
from kaio_nb.ops.job import FLOATS, Job
from kaio_nb.ops.kernels import attention as kernels
from kaio_nb.ops.replay import replayed
from kaio_nb.ops.sizes import cdiv, power_of_two
from kaio_nb.ops.sources import shows

_WARP = 32
_WIDEST_SUMS = 128  # more columns of f64 do not fit in registers


class Plan(NamedTuple):
    """`tile` has the queries, the keys, and the sizes of q and of v that there is room for."""

    tile: tuple[int, int, int, int]
    parts: int
    aligns: bool


def _plan(job: Job, q: DeviceArray, k: DeviceArray, v: DeviceArray, causal: bool) -> Plan | None:
    """None, where the tensor cores cannot do it."""
    backend, sm, size = job.backend, tiling.generation(job.backend), max(q.shape[3], v.shape[3])
    heads, length, processors = q.shape[0] * q.shape[1], q.shape[2], backend.limits.resident_blocks
    if q.itemsize == 2 and sm >= 80 and size <= (256 if sm == 90 else 128):
        width = value_width = cdiv(size, 64) * 64
        blocks = heads * cdiv(length, 128) * (length > 64)
        is_large = (
            3 * blocks >= 2 * processors if width > 64 else blocks >= 4 * processors and not causal
        )
        is_deep = width == 64 or (width == 128 and is_large and causal)
        queries, keys = 64 << is_large, (64 if sm == 90 else 32) << (is_deep and sm == 90)
    elif q.itemsize > 2 and tiling.has_fast_doubles(backend) and size <= 256:
        width = cdiv(size, 32) * 32
        value_width, rows = min(width, _WIDEST_SUMS), backend.limits.shared_bytes // q.itemsize
        rows //= width + 8  # that fit: the queries', and two tiles each of keys and values
        # Two blocks with small tiles beat one with large ones.
        keys = 8 if rows < 128 else 16 if rows < 192 or 256 <= rows < 384 else 32
        queries = min(power_of_two(max(length, 16)), 64 if rows >= 64 + 4 * keys else 16)
    else:
        return None
    steps = cdiv(k.shape[2], keys)
    parts = min(2 * processors // (heads * cdiv(length, queries)), steps // 2, _WARP)
    is_split = parts > 2 and steps > (12 if q.itemsize == 2 else 6)
    return Plan((queries, keys, width, value_width), parts if is_split else 1, k.shape[2] > 128)


def _attend(
    job: Job,
    q: DeviceArray,
    k: DeviceArray,
    v: DeviceArray,
    out: DeviceArray,
    scale: float,
    causal: bool,
) -> None:
    rows, shares = math.prod(q.shape[:3]), cdiv(max(q.shape[3], v.shape[3]), _WARP)
    plan = _plan(job, q, k, v, causal) if scale > 0 and k.size else None
    if plan is None:
        job.launch(kernels.attention_by_rows, rows, _WARP, q, k, v, out, scale, causal, shares)
        return
    tile, count, aligns = plan
    if aligns and q.itemsize == 2:
        k, v = aligned(job, k, v)
    grid, kind = (rows // q.shape[2] * cdiv(q.shape[2], tile[0]), count), computed(q.dtype)
    states = job.empty((rows if count > 1 else 0, count, 2), kind)
    for start in range(0, v.shape[3], tile[3]):
        values, results = (x[..., start : start + tile[3]] for x in (v, out))
        parts = job.empty((count * len(q), *results.shape[1:]), kind) if count > 1 else results
        arguments = q, k, values, parts, states, scale, causal, tile, count > 1
        job.launch(kernels.flash_attention, grid, 2 * tile[0], *arguments, checked=False)
        if count > 1:
            arrays = q, k, values, results, parts, states
            job.launch(kernels.join_parts, rows, _WARP, *arrays, scale, causal, shares)


def _check_shapes(job: Job, q: DeviceArray, k: DeviceArray, v: DeviceArray) -> None:
    if not q.dtype == k.dtype == v.dtype:
        raise job.error(f"q, k and v need one type, and have {q.dtype}, {k.dtype} and {v.dtype}")
    fits = 2 <= q.ndim == k.ndim and k.shape[:-1] == v.shape[:-1] and q.shape[-1] == k.shape[-1]
    if fits and q.shape[:-2] != k.shape[:-2]:
        fits = q.shape[:-3] == k.shape[:-3] and k.shape[-3] > 0 and not q.shape[-3] % k.shape[-3]
    if not fits:
        raise job.error(
            f"the shapes of q, k and v do not fit: {q.shape}, {k.shape} and {v.shape}",
            "they are (..., heads, length, size); k and v have one length, q and k one size, and "
            "the heads of q are a multiple of the others'",
        )


@shows(
    kernels.flash_attention,
    kernels.join_parts,
    example="""
    q, k, v = np.random.default_rng(0).normal(size=(3, 1, 2, 40, 16)).astype(np.float16)
    out, states = np.zeros_like(q), np.zeros((0, 1, 2), np.float32)
    flash_attention[4, 64](q, k, v, out, states, 0.25, True, (32, 16, 16, 16))
    weights = np.tril(np.exp(0.25 * q.astype(float) @ k.swapaxes(2, 3)))
    assert np.allclose(out, weights / weights.sum(3, keepdims=True) @ v, atol=0.01)
    """,
)
@replayed
def flash_attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """`softmax(q @ k.mT * scale) @ v` for arrays of shape (..., heads, length, size).

    `scale` is `1 / sqrt(size)` unless given. With `causal`, query i sees keys 0 to i. `k` and `v`
    may have fewer heads than `q`, each of which then serves a run of its heads.
    """
    job = Job("flash_attention", backend, out, q=q, k=k, v=v)
    q, k, v = (job.input(name, FLOATS, strided=job.backend.is_gpu) for name in "qkv")
    _check_shapes(job, q, k, v)
    if scale is not None and not isinstance(scale, numbers.Real):
        raise job.error(f"scale must be a number, not {scale!r}")
    scale = float(max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    causal = job.flag(causal, "causal")
    result = job.output((*q.shape[:-1], v.shape[-1]), q.dtype)
    if result.size:
        batch = math.prod(q.shape[:-3])
        q, k, v, stack = (job.reshape(x, batch, *(1, *x.shape)[-3:]) for x in (q, k, v, result))
        _attend(job, q, k, v, stack, scale, causal)
    return job.result(result)

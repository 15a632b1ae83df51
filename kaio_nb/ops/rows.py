"""Softmax and the norms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.ops.axes import along_rows, around, axis_last, computed
from kaio_nb.ops.job import FLOATS, Job
from kaio_nb.ops.kernels import rows as kernels
from kaio_nb.ops.replay import replayed
from kaio_nb.ops.sizes import cdiv, power_of_two, strided_view, vector_length
from kaio_nb.ops.sources import shows

_MOST_REGISTERS = 32  # for a thread's share of a row
_MOST_SCATTERED = 1 << 20  # elements: a GPU reads so few across memory before it can transpose them
_SOFTMAX = kernels.softmax_rows, kernels.softmax_long_rows
_NORMALISE = kernels.normalise_rows, kernels.normalise_long_rows


@shows(
    *_SOFTMAX,
    example="""
    x = np.random.default_rng(0).normal(size=(6, 1000)).astype(np.float32)
    out = np.zeros_like(x)
    softmax_rows[6, 128](x, out, T=np.float32, TEAM=128, STEPS=2, V=4)
    assert np.allclose(out, np.exp(x) / np.exp(x).sum(axis=1, keepdims=True))
    """,
)
@replayed
def softmax(x: Any, axis: int = -1, *, out: Any = None, backend: str | None = None) -> Any:
    """`exp(x)` over its sum along `axis`, with no overflow for large values."""
    job = Job("softmax", backend, out, x=x)
    x = job.input("x", FLOATS, strided=True)
    axis, result = job.axis(axis, x.ndim), job.output(x.shape, x.dtype)
    _along_rows(job, x, result, axis, lambda rows, out: _launch(job, _SOFTMAX, rows, out))
    return job.result(result)


_NORM_EXAMPLE = """
    x = np.random.default_rng(0).normal(size=(6, 1000)).astype(np.float32)
    weight, bias, out = np.full(1000, 2, np.float32), np.zeros(0, np.float32), np.zeros_like(x)
    normalise_rows[6, 128](
        x, weight, bias, out, 1e-5, CENTRE={}, T=np.float32, TEAM=128, STEPS=2, V=4
    )
    rows = {}
    assert np.allclose(out, 2 * rows / np.sqrt((rows**2).mean(axis=1, keepdims=True)), atol=1e-4)
"""


@shows(*_NORMALISE, example=_NORM_EXAMPLE.format(True, "x - x.mean(axis=1, keepdims=True)"))
@replayed
def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    axis: int = -1,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` along `axis`."""
    return _normalise(Job("layer_norm", backend, out, x=x, weight=weight, bias=bias), eps, axis)


@shows(*_NORMALISE, example=_NORM_EXAMPLE.format(False, "x"))
@replayed
def rms_norm(
    x: Any,
    weight: Any = None,
    eps: float = 1e-5,
    axis: int = -1,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """`x / sqrt(mean(x**2) + eps) * weight` along `axis`."""
    return _normalise(Job("rms_norm", backend, out, x=x, weight=weight), eps, axis)


def _normalise(job: Job, eps: float, axis: int) -> Any:
    x = job.input("x", FLOATS, strided=True)
    axis = job.axis(axis, x.ndim)
    try:
        eps = float(eps)
    except (TypeError, ValueError):
        raise job.error(f"eps must be a number, not {eps!r}") from None
    factors = []
    for name in ("weight", "bias"):
        factors.append(job.input(name, FLOATS) if name in job.given else job.empty((0,), x.dtype))
        if name in job.given and factors[-1].shape != (x.shape[axis],):
            raise job.error(
                f"{name} must have shape ({x.shape[axis]},), as axis {axis} of x does, "
                f"and it has {factors[-1].shape}"
            )
    result, centre = job.output(x.shape, x.dtype), job.name == "layer_norm"

    def normalise(rows: DeviceArray, out: DeviceArray) -> None:
        _launch(job, _NORMALISE, rows, *factors, out, eps, CENTRE=centre)

    _along_rows(job, x, result, axis, normalise)
    return job.result(result)


def _along_rows(
    job: Job,
    x: DeviceArray,
    out: DeviceArray,
    axis: int,
    operation: Callable[[DeviceArray, DeviceArray], None],
) -> None:
    """These kernels take any strides, so the rows stay where they are unless that is slower."""
    (layers, n, width), moved = around(x.shape, axis), (axis_last(x, axis), axis_last(out, axis))
    is_along = all(array.strides[-1] == array.itemsize for array in moved)
    if x.size and (is_along or (not job.on_cpu and x.size <= _MOST_SCATTERED)):
        for shape in ((layers * width, n), (layers, width, n)):
            rows, results = (strided_view(array, *shape) for array in moved)
            if rows is not None and results is not None:
                operation(rows, results)
                return
    along_rows(job, x, out, axis, operation)


def _launch(
    job: Job, pair: tuple[Callable[..., None], ...], x: DeviceArray, *args: Any, **constants: Any
) -> None:
    """Run the kernel that keeps rows in registers if they fit, and else the one for long rows."""
    n, kind, most = x.shape[-1], computed(x.dtype), min(job.backend.limits.threads, 1024)
    room = _MOST_REGISTERS * 4 // kind.itemsize
    fits = n <= most * room and not job.on_cpu
    arrays = x, *(arg for arg in args if isinstance(arg, DeviceArray))
    finds_vectors = pair is _SOFTMAX and not fits and all(array._is_dense() for array in arrays)
    length = vector_length(0 if finds_vectors else n, *arrays)
    team = 32 if job.on_cpu else most
    if fits:
        # Even a short row has threads side by side, and one warp needs no barrier.
        share = 8 if x.itemsize == length == 4 and n <= 4096 else 16
        team = min(
            max(power_of_two(cdiv(n, share)), min(power_of_two(cdiv(n, 4 * length)), 8)), most
        )
        team = 32 if team == 64 and x.itemsize == 2 and length > 1 else team
        constants["STEPS"] = cdiv(n, team * length)
    block = max(team, 128)
    grid = cdiv(x.size // n * team, block)
    job.launch(pair[not fits], grid, block, x, *args, T=kind, TEAM=team, V=length, **constants)

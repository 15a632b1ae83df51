"""Functions of single elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.ops.job import FLOATS, Job
from kaio_nb.ops.kernels.activations import gelu_elements, silu_gate_elements
from kaio_nb.ops.replay import replayed
from kaio_nb.ops.sizes import cdiv, vector_length, view
from kaio_nb.ops.sources import shows


@shows(
    gelu_elements,
    example="""
    x, out = np.linspace(-4, 4, 1000, dtype=np.float32), np.zeros(1000, np.float32)
    gelu_elements[1, 256](x, out, TANH=False, V=4)
    assert np.allclose(out, [v * (1 + math.erf(v / 2**0.5)) / 2 for v in x], atol=1e-6)
    """,
)
@replayed
def gelu(x: Any, approximate: str = "none", *, out: Any = None, backend: str | None = None) -> Any:
    """`x` times the normal distribution's share below `x`. `approximate` may be "tanh"."""
    job = Job("gelu", backend, out, x=x)
    if not isinstance(approximate, str) or approximate not in ("none", "tanh"):
        raise job.error(f'approximate must be "none" or "tanh", not {approximate!r}')
    return _apply(job, gelu_elements, job.input("x", FLOATS), TANH=approximate == "tanh")


@shows(
    silu_gate_elements,
    example="""
    gate, up = np.random.default_rng(0).normal(size=(2, 1000)).astype(np.float32)
    out = np.zeros_like(gate)
    silu_gate_elements[1, 256](gate, up, out, V=4)
    assert np.allclose(out, gate / (1 + np.exp(-gate)) * up)
    """,
)
@replayed
def silu_gate(gate: Any, up: Any, *, out: Any = None, backend: str | None = None) -> Any:
    """`gate * sigmoid(gate) * up`, for two arrays of one shape and type."""
    job = Job("silu_gate", backend, out, gate=gate, up=up)
    gate, up = job.input("gate", FLOATS), job.input("up", FLOATS)
    if (gate.shape, gate.dtype) != (up.shape, up.dtype):
        raise job.error(
            f"gate is {gate.dtype} of shape {gate.shape}, but up is {up.dtype} of shape {up.shape}"
        )
    return _apply(job, silu_gate_elements, gate, up)


def _apply(job: Job, kernel: Callable[..., None], *inputs: DeviceArray, **constants: Any) -> Any:
    result = job.output(inputs[0].shape, inputs[0].dtype)
    if size := result.size:
        lines = [view(array, size) for array in (*inputs, result)]
        space = [{"block": block} for block in (256, 128, 512)]
        job.tune(kernel, _blocks, space, *lines, V=vector_length(size, *lines), **constants)
    return job.result(result)


def _blocks(out: DeviceArray, V: int, block: int) -> int:
    return cdiv(out.shape[0], V * block)

"""Finds a WebGPU adapter, opens it, and tries out what it does not state."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
import tempfile
from typing import Any

import numpy as np

from kaio_nb.passes.lowering.shader.form import WARP, Adapter
from kaio_nb.support.errors import BackendUnavailable

FEATURES = (
    "shader-f64",
    "shader-int64",
    "shader-int64-atomic-all-ops",
    "shader-float32-atomic",
    "subgroup",
    "timestamp-query",
)
_PREFERENCE = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")
_APIS = ("Vulkan", "Metal", "D3D12")
# NVIDIA and Apple, whose subgroups have one size. AMD's and Intel's drivers choose for each shader.
_FIXED_SUBGROUPS = ("nvidia", "apple")

_PROBE = """
@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@compute @workgroup_size(16, 4)
fn main(@builtin(local_invocation_index) thread: u32) {
    if thread == 0u { data[0] = fma(data[1], data[1], data[2]); data[1] = data[3] * data[3]; }
    if thread < 4u {
        let x = data[68u + 2u * thread];
        let y = data[69u + 2u * thread];
        data[68u + 2u * thread] = min(x, y);
        data[69u + 2u * thread] = max(x, y);
    }
    SUBGROUPS
}
"""
_PROBE_SUBGROUPS = "data[4u + thread] = f32(subgroupShuffle(thread, 31u));"
# Pairs of floats, and what the probe's min and max must make of them.
_PAIRS = np.array([[np.nan, 1, 1, np.nan, 0, -0.0, -0.0, 0], [1] * 4 + [-0.0, 0] * 2], np.float32)


def find(api: str | None, index: int) -> Any:
    """The `index`th best adapter, of one API or of any."""
    if importlib.util.find_spec("wgpu") is None:
        hint = 'with Python 3.11 or later, pip install "wgpu==0.33.*"'
        raise BackendUnavailable("the wgpu package is not installed", hint=hint)
    if api == "Metal" and sys.platform != "darwin":
        raise BackendUnavailable("Metal exists only on macOS", hint="use the wgpu backend here")
    import wgpu
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    if sys.platform == "linux":  # without it, Mesa's search for a display complains on stderr
        os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())
    with contextlib.suppress(RuntimeError):  # someone has made the instance already
        set_instance_extras(backends=["Primary"])
    adapters = [
        adapter
        for adapter in wgpu.gpu.enumerate_adapters_sync()
        if adapter.info["backend_type"] in ((api,) if api else _APIS)
    ]
    adapters.sort(key=lambda adapter: _PREFERENCE.index(adapter.info["adapter_type"]))
    if index >= len(adapters):
        found = f"only {len(adapters)}" if adapters else "no"
        raise BackendUnavailable(
            f"there is {found} {api or 'WebGPU'} adapter",
            hint="install your GPU's driver; on Debian or Ubuntu, apt install mesa-vulkan-drivers",
        )
    return adapters[index]


def open_device(adapter: Any) -> Any:
    features = [feature for feature in FEATURES if feature in adapter.features]
    return adapter.request_device_sync(required_features=features, required_limits=adapter.limits)


def describe(device: Any) -> Adapter:
    import wgpu

    info = device.adapter.info
    maker = f"{info['vendor']} {info['device']}".lower()
    subgroups = "subgroup" in device.features and any(name in maker for name in _FIXED_SUBGROUPS)
    data = np.concatenate([np.zeros(4 + 2 * WARP, np.float32), _PAIRS[0]])
    # The first product has a last bit that only a true fma keeps, and the second is subnormal.
    data[1:4] = 1 + 2.0**-13, -(1 + 2.0**-12), 2.0**-70
    usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
    buffer = device.create_buffer_with_data(data=data, usage=usage)
    module = device.create_shader_module(
        code=_PROBE.replace("SUBGROUPS", _PROBE_SUBGROUPS * subgroups)
    )
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
    entries = [{"binding": 0, "resource": {"buffer": buffer}}]
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(
        0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
    )
    compute.dispatch_workgroups(1)
    compute.end()
    device.queue.submit([encoder.finish()])
    data, pairs = np.split(np.frombuffer(device.queue.read_buffer(buffer), np.float32), [-8])
    return Adapter(
        subgroups=subgroups and data[4:].tolist() == [WARP - 1] * WARP + [2 * WARP - 1] * WARP,
        float_atomics="shader-float32-atomic" in device.features,
        fuses=bool(data[0]) or "shader-f64" not in device.features,
        subnormals=bool(data[1]),
        orders_floats=pairs.tobytes() == _PAIRS[1].tobytes() and "llvmpipe" not in maker,
        llvmpipe="llvmpipe" in maker,
        bindings=device.limits["max-storage-buffers-per-shader-stage"],
    )


def shader_module(device: Any, wgsl: str, clamps_indices: bool) -> Any:
    """Without the 64-bit count that wgpu adds to every loop, since ours have their own budget.

    wgpu-py does not offer that choice, so this calls the native library.
    """
    from wgpu.backends.wgpu_native import _api as api

    code = api.ffi.new("char[]", wgsl.encode())
    chain = {"sType": api.lib.WGPUSType_ShaderSourceWGSL}
    text = {"data": code, "length": len(code) - 1}
    source = api.ffi.new("WGPUShaderSourceWGSL *", {"chain": chain, "code": text})
    descriptor = api.ffi.new("WGPUShaderModuleDescriptor *", [api.ffi.addressof(source, "chain")])
    checks = api.lib.WGPUShaderRuntimeChecks_BoundsChecks if clamps_indices else 0
    module = api.libf.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, checks)
    return api.GPUShaderModule("", module, device)


def tick_nanoseconds(device: Any) -> float:
    """The unit of timestamps, which wgpu-py leaves unscaled."""
    from wgpu.backends.wgpu_native import lib

    return float(lib.wgpuQueueGetTimestampPeriod(device.queue._internal))

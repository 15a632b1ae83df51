"""The `wgpu`, `vulkan` and `metal` backends: WGSL on whatever GPU wgpu-py can reach."""

from __future__ import annotations

from functools import partial

from kaio_nb.backends.protocol import Backend
from kaio_nb.backends.wgpu import adapters


def _create(name: str, api: str | None, index: int = 0) -> Backend:
    adapter = adapters.find(api, index)
    from kaio_nb.backends.wgpu.backend import WgpuBackend

    return WgpuBackend(f"{name}:{index}" if index else name, adapter)


create = partial(_create, "wgpu", None)
create_vulkan = partial(_create, "vulkan", "Vulkan")
create_metal = partial(_create, "metal", "Metal")

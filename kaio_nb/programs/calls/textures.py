"""CUDA arrays, copies in three dimensions, and texture and surface objects."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kaio_nb.arrays import layout
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.backends.protocol import Pointer
from kaio_nb.programs import copies
from kaio_nb.programs.binding import Sampled
from kaio_nb.programs.calls.context import Context, call
from kaio_nb.programs.calls.transfers import copy
from kaio_nb.programs.copies import Box
from kaio_nb.programs.errors import Code, Failed, Stopped
from kaio_nb.programs.launches import TextureObject
from kaio_nb.programs.memory import Allocation

_ADDRESS_MODES = ("wrap", "clamp", "mirror", "border")
_ARRAY, _LINEAR = 0, 2  # of cudaResourceType
_LAYERED, _CUBEMAP = 1, 4


@dataclass(frozen=True)
class Array:
    """Texels at `offset` in an allocation, in rows `pitch` apart. `shape` leaves out channels."""

    allocation: Allocation
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    channels: int
    pitch: int
    coordinates: int
    offset: int = 0

    @property
    def texel(self) -> int:
        return self.dtype.itemsize * self.channels

    def box(self, byte: int, row: int, depth: int = 0) -> Box:
        slice_pitch = self.pitch * (self.shape[-2] if len(self.shape) > 2 else 1)
        address = self.allocation.address + byte + row * self.pitch + depth * slice_pitch
        return Box(address, self.pitch, slice_pitch)

    def view(self, data: DeviceArray) -> DeviceArray:
        shape, strides = (
            self.shape,
            (*layout.dense_strides(self.shape[:-1], self.pitch), self.texel),
        )
        if self.channels > 1:
            shape, strides = (*shape, self.channels), (*strides, self.dtype.itemsize)
        pointer = Pointer(data._pointer.memory, data._pointer.offset + self.offset)
        return DeviceArray(data._backend, pointer, self.dtype, shape, strides)


def _format(description: list[int]) -> tuple[np.dtype[Any], int]:
    kind, *bits = description
    used = [count for count in bits if count]
    is_valid = (
        kind in range(3) and len(set(used)) == 1 and len(used) != 3 and bits[0] in (8, 16, 32)
    )
    if not is_valid or (kind, bits[0]) == (2, 8):
        raise Failed(Code.InvalidChannelDescriptor, "a texel is 1, 2 or 4 numbers of up to 32 bits")
    return np.dtype(f"{'iuf'[kind]}{bits[0] // 8}"), len(used)


@call()
def cudaMalloc3DArray(
    rt: Context, out: int, format: list[int], extent: list[int], flags: int
) -> None:
    dtype, channels = _format(format)
    if not extent[0]:
        raise Failed(Code.InvalidValue, "an array needs a width")
    shape, pitch = tuple(n for n in extent[::-1] if n), extent[0] * dtype.itemsize * channels
    allocation = rt.memory.allocate(pitch * math.prod(shape[:-1]), "device", rt.site)
    coordinates = len(shape) - bool(flags & (_LAYERED | _CUBEMAP))
    rt.new_handle(out, Array(allocation, shape, dtype, channels, pitch, coordinates))


@call()
def cudaMallocArray(
    rt: Context, out: int, format: list[int], width: int, height: int, flags: int
) -> None:
    cudaMalloc3DArray(rt, out, format, [width, height, 0], flags)


@call()
def cudaFreeArray(rt: Context, handle: int) -> None:
    if handle:
        rt.wait()
        rt.free(rt.get(handle, Array).allocation)
        del rt.handles[handle]


@call()
def cudaMemcpyToArray(
    rt: Context, to: int, x: int, y: int, source: int, size: int, kind: int
) -> None:
    copy(rt, rt.get(to, Array).box(x, y), Box(source), (size, 1, 1), kind, None)


@call()
def cudaMemcpyFromArray(
    rt: Context, to: int, source: int, x: int, y: int, size: int, kind: int
) -> None:
    copy(rt, Box(to), rt.get(source, Array).box(x, y), (size, 1, 1), kind, None)


@call()
def cudaMemcpy2DToArray(
    rt: Context,
    to: int,
    x: int,
    y: int,
    source: int,
    pitch: int,
    width: int,
    height: int,
    kind: int,
) -> None:
    copy(rt, rt.get(to, Array).box(x, y), Box(source, pitch), (width, height, 1), kind, None)


@call()
def cudaMemcpy2DFromArray(
    rt: Context,
    to: int,
    pitch: int,
    source: int,
    x: int,
    y: int,
    width: int,
    height: int,
    kind: int,
) -> None:
    copy(rt, Box(to, pitch), rt.get(source, Array).box(x, y), (width, height, 1), kind, None)


@call("cudaMemcpy3DAsync")
@call(arity=1)
def cudaMemcpy3D(rt: Context, parameters: list[Any], stream: int | None = None) -> None:
    """Where an array takes part, the width counts its texels."""
    *ends, (width, height, depth), kind = parameters
    boxes, texel = [], 1
    for handle, (address, pitch, rows), (x, y, z) in (ends[:3], ends[3:]):
        if handle:
            texel = (array := rt.get(handle, Array)).texel
            boxes.append(array.box(x * texel, y, z))
        else:
            boxes.append(Box(address + x + (y + z * rows) * pitch, pitch, rows * pitch))
    copy(rt, boxes[0], boxes[1], (width * texel, height, depth), kind, stream)


def _resource(rt: Context, description: list[Any]) -> Array:
    type, address, *rest = description
    if type == _ARRAY:
        return rt.get(address, Array)
    if not rest:
        raise Failed(Code.InvalidValue, "kaio_nb has no mipmaps")
    dtype, channels = _format(rest[0])
    texel = dtype.itemsize * channels
    shape, pitch = ((rest[1] // texel,), 0) if type == _LINEAR else ((rest[2], rest[1]), rest[3])
    a = copies.check_inside(rt, address, pitch * (shape[0] - 1) + shape[-1] * texel, "the texture")
    return Array(a, shape, dtype, channels, pitch, len(shape), address - a.address)


@call()
def cudaCreateSurfaceObject(rt: Context, out: int, description: list[Any]) -> None:
    array = _resource(rt, description)
    rt.new_handle(out, TextureObject(array.allocation, array.view, Sampled()))


@call()
def cudaCreateTextureObject(
    rt: Context, out: int, description: list[Any], settings: list[int], view: int
) -> None:
    array, (is_linear, is_normalized, *modes) = _resource(rt, description), settings
    # Only normalized coordinates wrap or mirror.
    used = {m if is_normalized or m % 2 else 1 for m in modes[: array.coordinates]}
    if view or len(used) > 1:
        message = "kaio_nb's textures have one address mode for all axes, and no views"
        rt.log.report("unsupported", message, rt.site)
        raise Stopped
    sampled = Sampled(
        "linear" if is_linear else "point", _ADDRESS_MODES[used.pop() % 4], bool(is_normalized)
    )
    rt.new_handle(out, TextureObject(array.allocation, array.view, sampled))


@call("cudaDestroyTextureObject", "cudaDestroySurfaceObject")
def destroy(rt: Context, handle: int) -> None:
    if handle:
        rt.get(handle, TextureObject)
        del rt.handles[handle]
        rt.launcher.forget()

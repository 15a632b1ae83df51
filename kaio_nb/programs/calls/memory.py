"""Allocating and freeing."""

from __future__ import annotations

from kaio_nb.programs.calls.context import Context, call
from kaio_nb.programs.calls.devices import cudaSetDevice
from kaio_nb.programs.errors import Code, Failed
from kaio_nb.programs.memory import Allocation, Kind

_PITCH = 512
_TYPES = {"pinned": 1, "registered": 1, "device": 2, "managed": 3}  # by cudaMemoryType
_NO_DEVICE = -2
_FREED_BY = {
    "device": "cudaFree",
    "managed": "cudaFree",
    "pinned": "cudaFreeHost",
    "registered": "cudaHostUnregister",
}


def _allocate(rt: Context, out: int, size: int, kind: Kind) -> None:
    rt.put(out, "Q", 0)
    if size:
        rt.put(out, "Q", rt.memory.allocate(size, kind, rt.site).address)


@call()
def cudaMalloc(rt: Context, out: int, size: int) -> None:
    _allocate(rt, out, size, "device")


@call()
def cudaMallocAsync(rt: Context, out: int, size: int, stream: int) -> None:
    if rt.stream(stream) in rt.captures:
        raise Failed(Code.StreamCaptureUnsupported, "kaio_nb's graphs cannot allocate")
    cudaMalloc(rt, out, size)


@call()
def cudaMallocManaged(rt: Context, out: int, size: int, flags: int) -> None:
    _allocate(rt, out, size, "managed")


@call("cudaMallocHost", arity=2)
@call()
def cudaHostAlloc(rt: Context, out: int, size: int, flags: int = 0) -> None:
    _allocate(rt, out, size, "pinned")


@call()
def cudaMallocPitch(rt: Context, out: int, pitch_out: int, width: int, height: int) -> None:
    pitch = -(-width // _PITCH) * _PITCH
    rt.put(pitch_out, "Q", pitch % 2**64)
    cudaMalloc(rt, out, pitch * height)


@call()
def cudaMalloc3D(rt: Context, out: int, extent: list[int]) -> None:
    width, height, depth = extent
    cudaMallocPitch(rt, out, out + 8, width, height * depth)
    rt.put(out + 16, "2Q", width, height)


@call()
def cudaHostRegister(rt: Context, address: int, size: int, flags: int) -> None:
    if not (address and size):
        raise Failed(Code.InvalidValue, "there is nothing to register")
    if any(a.address < address + size and address < a.address + a.size for a in rt.memory.live):
        raise Failed(Code.HostMemoryAlreadyRegistered, "CUDA knows this memory already")
    rt.memory.add(Allocation(address, size, "registered", rt.site))


def _to_free(rt: Context, address: int, name: str) -> Allocation:
    a = rt.memory.find(address)
    if a is None:
        message = f"{name} is given a host pointer, or one that is not set"
        hint = "what malloc or new gave is freed by free or delete"
    elif a.is_reset:
        message = f"this frees {rt.describe(a)}, which cudaDeviceReset has freed already"
        hint = "reset the device last of all, after any destructor that frees, or leave that out"
    elif a.freed is not None:
        message, hint = f"this frees {rt.describe(a)} a second time", ""
    elif a.name or a.address != address:
        message, hint = f"this pointer is into {rt.describe(a)}, and no allocation returned it", ""
    elif _FREED_BY[a.kind] != name:
        message, hint = f"{name} is given {rt.describe(a)}", f"use {_FREED_BY[a.kind]}"
    else:
        return a
    rt.log.report("bad-free", message, rt.site, hint, (a.freed or a.site) if a else ())
    is_unknown = name == "cudaHostUnregister" and a is None
    raise Failed(Code.HostMemoryNotRegistered if is_unknown else Code.InvalidValue)


def _free(rt: Context, address: int, name: str) -> None:
    if address:
        allocation = _to_free(rt, address, name)
        rt.wait()
        rt.free(allocation)


@call()
def cudaFree(rt: Context, address: int) -> None:
    _free(rt, address, "cudaFree")


@call()
def cudaFreeHost(rt: Context, address: int) -> None:
    _free(rt, address, "cudaFreeHost")


@call()
def cudaHostUnregister(rt: Context, address: int) -> None:
    _free(rt, address, "cudaHostUnregister")


@call(always=True)
def host_free(rt: Context, address: int) -> int:
    """Gives whether the memory is ours, which the C library must not be given."""
    if (a := rt.memory.find(address)) is None or a.kind == "registered":
        return False
    message = f"free or delete is given {rt.describe(a)}"
    rt.log.report("bad-free", message, rt.site, f"use {_FREED_BY[a.kind]}", a.site)
    return True


@call()
def cudaFreeAsync(rt: Context, address: int, stream: int) -> None:
    if rt.stream(stream) in rt.captures:
        raise Failed(Code.StreamCaptureUnsupported, "kaio_nb's graphs cannot free")
    if address:
        rt.free(_to_free(rt, address, "cudaFree"))


def _live(rt: Context, address: int) -> Allocation | None:
    a = rt.memory.find(address)
    return a if a and a.freed is None and 0 <= address - a.address < a.size else None


@call()
def cudaHostGetDevicePointer(rt: Context, out: int, address: int, flags: int) -> None:
    if (a := _live(rt, address)) is None or a.kind == "device":
        raise Failed(Code.InvalidValue, "this memory is not pinned")
    rt.put(out, "Q", address)


@call()
def pointer_attributes(
    rt: Context, address: int, type: int, device: int, there: int, here: int
) -> None:
    a = _live(rt, address)
    rt.put(type, "i", _TYPES[a.kind] if a else 0)
    rt.put(device, "i", 0 if a else _NO_DEVICE)
    rt.put(there, "Q", address if a else 0)
    rt.put(here, "Q", 0 if a and a.kind == "device" else address)


@call()
def cudaMemGetInfo(rt: Context, free: int, total: int) -> None:
    rt.put(free, "Q", max(rt.memory.total - rt.memory.used, 0))
    rt.put(total, "Q", rt.memory.total)


def _require_managed(rt: Context, address: int, size: int, location: list[int]) -> None:
    a = _live(rt, address)
    if a is None or a.kind != "managed" or address + size > a.address + a.size:
        raise Failed(Code.InvalidValue, "those bytes are not all managed memory")
    cudaSetDevice(rt, location[1] * (location[0] == 1))


@call()
def cudaMemPrefetchAsync(
    rt: Context, address: int, size: int, location: list[int], flags: int, stream: int
) -> None:
    rt.stream(stream)
    _require_managed(rt, address, size, location)


@call()
def cudaMemAdvise(rt: Context, address: int, size: int, advice: int, location: list[int]) -> None:
    _require_managed(rt, address, size, location)


@call()
def cudaStreamAttachMemAsync(rt: Context, stream: int, address: int, size: int, flags: int) -> None:
    cudaMemPrefetchAsync(rt, address, size, [1, 0], 0, stream)

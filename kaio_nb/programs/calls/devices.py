"""The one device, and the last error."""

from __future__ import annotations

from kaio_nb.programs.calls.context import Context, call
from kaio_nb.programs.errors import Code, Failed
from kaio_nb.toolchain import nvcc

# By cudaLimit: a thread's stack, printf's buffer and malloc's heap.
_LIMITS = {0: 1024, 1: 8 << 20, 2: 8 << 20}


@call(always=True)
def cudaPeekAtLastError(rt: Context) -> int:
    for site, why in rt.unread.pop(rt.thread, ()):
        rt.log.report("bad-launch", f"{why}, so it never runs", site, is_note=True)
    return rt.last_errors.get(rt.thread, 0)


@call(always=True)
def cudaGetLastError(rt: Context) -> int:
    error = cudaPeekAtLastError(rt)
    rt.last_errors.pop(rt.thread, None)
    return error


@call(always=True)
def cudaGetDeviceCount(rt: Context, out: int) -> None:
    rt.put(out, "i", 1)


@call("cudaGetDevice", "cudaGetDeviceFlags", "cudaDeviceGetCacheConfig", always=True)
def give_zero(rt: Context, out: int) -> None:
    rt.put(out, "i", 0)


@call("cudaDriverGetVersion", "cudaRuntimeGetVersion", always=True)
def give_version(rt: Context, out: int) -> None:
    rt.put(out, "i", 1000 * nvcc.RELEASE)


@call(always=True)
def cudaSetDevice(rt: Context, device: int) -> None:
    if device:
        raise Failed(Code.InvalidDevice, f"there is only device 0, and no device {device}")


@call(always=True)
def device_memory(rt: Context, out: int, device: int) -> None:
    cudaSetDevice(rt, device)
    rt.put(out, "Q", rt.memory.total)


@call(always=True)
def device_attribute(rt: Context, out: int, value: int, device: int) -> None:
    cudaSetDevice(rt, device)
    if value < 0:
        raise Failed(Code.InvalidValue, "there is no such attribute")
    rt.put(out, "i", value)


@call()
def cudaDeviceCanAccessPeer(rt: Context, out: int, device: int, peer: int) -> None:
    cudaSetDevice(rt, device or peer)
    rt.put(out, "i", 0)


@call()
def cudaDeviceEnablePeerAccess(rt: Context, peer: int, flags: int) -> None:
    raise Failed(Code.InvalidDevice, "there is only one device")


@call()
def cudaDeviceDisablePeerAccess(rt: Context, peer: int) -> None:
    cudaDeviceEnablePeerAccess(rt, peer, 0)


@call()
def cudaDeviceGetLimit(rt: Context, out: int, limit: int) -> None:
    rt.put(out, "Q", rt.limits.get(limit, _LIMITS.get(limit, 0)))


@call()
def cudaDeviceSetLimit(rt: Context, limit: int, value: int) -> None:
    rt.limits[limit] = value


@call()
def cudaDeviceSynchronize(rt: Context) -> None:
    rt.refuse_capture(list(rt.captures))
    rt.wait()


@call(always=True)
def cudaDeviceReset(rt: Context) -> None:
    rt.fault = rt.sticky = 0
    rt.wait()
    for allocation in [a for a in rt.memory.live if not a.name]:
        rt.free(allocation)
        allocation.is_reset = True
    rt.handles.clear()
    rt.memory.heap = None
    rt.launcher.forget()


@call("cudaProfilerStart", "cudaProfilerStop", "cudaCtxResetPersistingL2Cache", arity=0)
@call("cudaSetDeviceFlags", "cudaDeviceSetCacheConfig", "cudaDeviceSetSharedMemConfig", arity=1)
@call("cudaFuncSetCacheConfig", arity=2)
@call("cudaStreamSetAttribute", arity=3)
def only_tunes(rt: Context, *settings: object) -> None:
    """These steer a profiler, a cache or how the host waits, and change no result."""

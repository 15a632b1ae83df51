"""Brings any library's array to one of two forms: a numpy array, or a DeviceArray."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio_nb import backends
from kaio_nb.errors import LaunchError
from kaio_nb.runtime import device_array, devices, dlpack, layout
from kaio_nb.runtime.device_array import DeviceArray

Array = NDArray[Any] | DeviceArray

# For each GPU in DLPack: our backend, and DLPack's name for the default stream, on which we launch.
_GPUS = {dlpack.CUDA: ("cuda", 1), dlpack.CUDA_MANAGED: ("cuda", 1), dlpack.ROCM: ("hip", 0)}


def as_array(value: Any, name: str) -> Array | None:
    """`value`'s own memory, with no copy, or None if it is not an array."""
    if isinstance(value, DeviceArray):
        return value
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    kind = type(value)
    try:
        if hasattr(kind, "__dlpack__") and not isinstance(value, np.generic):
            return _from_dlpack(value)
        if hasattr(kind, "__cuda_array_interface__") or "__cuda_array_interface__" in getattr(
            value, "__dict__", ()
        ):
            return _from_cuda_interface(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise LaunchError(f"the {kind.__name__} given for {name} cannot be used: {error}") from None
    return None


def _from_dlpack(value: Any) -> Array:
    kind, index = value.__dlpack_device__()
    if kind in (dlpack.CPU, dlpack.CUDA_HOST):
        return dlpack.view(dlpack.read(value))
    if kind not in _GPUS:
        raise BufferError("it is on a device whose memory kaio_nb cannot share; move it to the CPU")
    name, stream = _GPUS[kind]
    return device_array.adopt(backends.get(f"{name}:{index}"), dlpack.read(value, stream=stream))


def _from_cuda_interface(value: Any) -> DeviceArray:
    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise BufferError("it has a mask")
    address, read_only = interface["data"]
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    strides = tuple(interface.get("strides") or layout.dense_strides(shape, dtype.itemsize))
    backend = backends.get("cuda")
    if address:
        backend = backends.get(f"cuda:{backend.device_of(address)}")
    if stream := interface.get("stream"):
        with backend.lock:
            backend.follow(stream)
    exported = dlpack.Exported(address or 0, dtype, shape, strides, not read_only, value)
    return device_array.adopt(backend, exported)


def is_writeable(array: Array) -> bool:
    return array._writeable if isinstance(array, DeviceArray) else bool(array.flags.writeable)


def locate(array: Array) -> tuple[int, int]:
    """An address space (0 is the host's), and the first element's address in it."""
    if not isinstance(array, DeviceArray):
        return 0, array.__array_interface__["data"][0]
    memory, offset = array._pointer.memory, array._pointer.offset
    if array._backend.dlpack_device is None:
        return id(memory), offset
    return 0 if array._backend.on_host else id(array._backend), memory.address + offset


def to_device(array: Any, backend: str | None = None) -> DeviceArray:
    """Copy an array to a backend's memory, where it stays between launches."""
    source = as_array(array, "to_device")
    source = np.asarray(array) if source is None else source
    if source.dtype.hasobject or source.dtype.kind in "SU":
        raise LaunchError(f"to_device takes an array of numbers, not of {source.dtype}")
    result = device_array.empty(next(devices.candidates(backend)), source.shape, source.dtype)
    result[...] = source
    return result

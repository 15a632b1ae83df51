"""Brings any library's array to one of two forms: a numpy array, or a DeviceArray."""

from __future__ import annotations

import sys
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio_nb import backends
from kaio_nb.arrays import device_array, dlpack, layout
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.backends import devices
from kaio_nb.support.errors import LaunchError

Array = NDArray[Any] | DeviceArray

# For each GPU in DLPack: our backend, and DLPack's name for the default stream, on which we launch.
_GPUS = {dlpack.CUDA: ("cuda", 1), dlpack.CUDA_MANAGED: ("cuda", 1), dlpack.ROCM: ("hip", 0)}
_LIBRARIES = {"torch": "Tensor", "cupy": "ndarray", "jax": "Array"}


def as_array(value: Any, name: str) -> Array | None:
    """`value`'s own memory, or None if it is not an array.

    Only a tensor that torch has yet to negate or conjugate is copied, and the copy is read-only.
    """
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
            return from_cuda_interface(value.__cuda_array_interface__, value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise LaunchError(f"the {kind.__name__} given for {name} cannot be used: {error}") from None
    return None


def library_of(value: object) -> str | None:
    """The name of the library whose array it is, if that is torch, cupy or jax."""
    for library, kind in _LIBRARIES.items():
        if issubclass(type(value), getattr(sys.modules.get(library), kind, ())):
            return library
    return None


def _from_dlpack(value: Any) -> Array:
    (kind, index), library = value.__dlpack_device__(), library_of(value)
    if kind in (dlpack.CPU, dlpack.CUDA_HOST):
        return dlpack.view(_read(value, library))
    if kind not in _GPUS:
        raise BufferError("it is on a device whose memory kaio_nb cannot share; move it to the CPU")
    name, stream = _GPUS[kind]
    backend = backends.get(f"{name}:{index}")
    with _current_device(library, index):
        return device_array.adopt(backend, _read(value, library, stream=stream))


def _current_device(library: str | None, index: int) -> Any:
    """torch exports only from its current GPU, and cupy waits for that one's stream."""
    if library == "torch":
        return sys.modules["torch"].cuda.device(index)
    return sys.modules["cupy"].cuda.Device(index) if library == "cupy" else nullcontext()


def _read(value: Any, library: str | None, **options: object) -> dlpack.Exported:
    if library == "torch" and (value.is_neg() or value.is_conj()):
        # Its memory has the other sign. A write to the copy would be lost.
        resolved = dlpack.read(value.resolve_conj().resolve_neg(), False, **options)
        return replace(resolved, writeable=False)
    if library == "jax":
        return replace(dlpack.read(value, False, **options), writeable=False)
    return dlpack.read(value, library is not None or _says_writeable(value), **options)


def _says_writeable(value: Any) -> bool:
    for protocol in ("__cuda_array_interface__", "__array_interface__"):
        with suppress(AttributeError, BufferError, RuntimeError, TypeError):
            return not getattr(value, protocol)["data"][1]
    return False


def from_cuda_interface(interface: Any, owner: object) -> DeviceArray:
    if interface.get("mask") is not None:
        raise BufferError("it has a mask")
    address, read_only = interface["data"]
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    strides = tuple(interface.get("strides") or layout.dense_strides(shape, dtype.itemsize))
    if not address:
        return device_array.empty(next(devices.candidates(None)), shape, dtype)
    if (ours := device_array.published(address)) is not None and not interface.get("stream"):
        low, high = layout.reach(shape, strides, dtype.itemsize)
        if not -low <= ours._pointer.offset <= ours._pointer.memory.nbytes - high:
            raise BufferError("it reaches past the memory that its address is in")
        return DeviceArray(ours._backend, ours._pointer, dtype, shape, strides, not read_only)
    if not backends.describe("cuda").available:
        raise BufferError("its address is that of no array: keep that array in a variable")
    backend = backends.get(f"cuda:{backends.get('cuda').device_of(address)}")
    if stream := interface.get("stream"):
        with backend.lock:
            backend.follow(stream)
    exported = dlpack.Exported(address, dtype, shape, strides, not read_only, owner)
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


def identity(array: Array) -> tuple[tuple[int, int], np.dtype[Any], layout.Shape, layout.Shape]:
    """Equal for views of the very same elements."""
    space, address = locate(array)
    if isinstance(array, DeviceArray) and array._backend.dlpack_device is None:
        space, address = 0, array._address
    return (space, address), array.dtype, array.shape, array.strides

"""Arrays that stay on a device between launches."""

from __future__ import annotations

import math
import pkgutil
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike, DTypeLike, NDArray

from kaio_nb import ir
from kaio_nb.arrays import dlpack, layout
from kaio_nb.arrays.computing import Computing
from kaio_nb.arrays.layout import Shape
from kaio_nb.backends.devices import wait_for
from kaio_nb.backends.protocol import Backend, Bytes, Memory, Pointer
from kaio_nb.support import profiler
from kaio_nb.support.errors import LaunchError
from kaio_nb.support.source import Span

A = TypeVar("A", bound="DeviceArray")

ALIGNMENT = 16  # no code is specialised on more of an address than this
_UNSET_BYTES = np.uint32(ir.UNSET_WORD).tobytes()
_PUBLISHED: WeakKeyDictionary[Memory, tuple[Backend, int, np.dtype[Any]]] = WeakKeyDictionary()


class DeviceArray(Computing):
    """An array in a backend's memory, made by `kaio_nb.to_device`. `numpy()` copies it back.

    It has `shape`, `strides`, `dtype`, `ndim`, `size`, `nbytes` and `backend`. Slices, `T` and
    `reshape` are views; a single element is copied to or from the host. Arithmetic, numpy's ufuncs,
    reductions and `@` run on its device. torch and cupy can use it in place.
    """

    __slots__ = (
        "__weakref__", "_address", "_backend", "_dtype", "_form", "_pointer", "_shape", "_strides",
        "_writeable",
    )  # fmt: skip

    # For a lesson that hands its arrays from one emulated library to another.
    _poses_as_cuda = False

    def __init__(
        self,
        backend: Backend,
        pointer: Pointer,
        dtype: np.dtype[Any],
        shape: Shape,
        strides: Shape,
        writeable: bool = True,
    ) -> None:
        self._backend, self._pointer, self._writeable = backend, pointer, writeable
        self._dtype, self._shape, self._strides = dtype, shape, strides
        # Memory that has no address is given one that nothing else has.
        memory = pointer.memory
        start = memory.address or (id(memory) << 64 if memory.nbytes else 0)
        address = self._address = start + pointer.offset
        # A notebook checks a launch again where an array may be unset, so that is planned anew.
        unset = memory.may_be_unset
        self._form = shape, strides, dtype, backend, writeable, unset, address % ALIGNMENT

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def strides(self) -> Shape:
        return self._strides

    @property
    def shape(self) -> Shape:
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        view = self.reshape(shape)
        if view._pointer.memory is not self._pointer.memory:
            raise AttributeError("that shape needs a copy: use reshape")
        self._shape, self._strides, self._form = view.shape, view.strides, view._form

    @property
    def backend(self) -> str:
        return self._backend.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> DeviceArray:
        return self._view(0, self.shape[::-1], self.strides[::-1])

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def flags(self) -> Any:
        """numpy's, of an array with this layout."""
        return self._outline().flags

    @property
    def real(self) -> DeviceArray:
        return self._part(0) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, value: ArrayLike) -> None:
        self.real[...] = value

    @property
    def imag(self) -> DeviceArray:
        if self.dtype.kind == "c":
            return self._part(1)
        return self._beside(np.zeros(self.shape, self.dtype))

    @imag.setter
    def imag(self, value: ArrayLike) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"an array of {self.dtype} has no imaginary part to set")
        self.imag[...] = value

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"

    def numpy(self) -> NDArray[Any]:
        """A copy on the host. It waits for earlier launches, and raises their fault if any."""
        low, data = self._download()
        return np.asarray(self._over(data, low), order="C")

    def reshape(self, *shape: Any, order: str = "C") -> DeviceArray:
        """A view where the strides allow one, and else a copy."""
        new = np.broadcast_to(0, (self.size,)).reshape(*shape, order=order).shape  # type: ignore[call-overload]
        if order == "F" or (order == "A" and self.flags.fnc):
            return DeviceArray.reshape(self.T, new[::-1]).T
        strides = layout.reshaped_strides(self.shape, self.strides, new, self.itemsize)
        return self.copy().reshape(new) if strides is None else self._view(0, new, strides)

    def ravel(self, order: str = "C", stream: object = 0) -> DeviceArray:
        if order == "K":
            return self._transposed(layout.memory_order(self.shape, self.strides)).ravel()
        flat = self.reshape(-1, order=order)
        return flat if flat._is_dense() else flat.copy()

    def swapaxes(self, axis1: int, axis2: int) -> DeviceArray:
        return self._transposed(np.empty(range(self.ndim)).swapaxes(axis1, axis2).shape)

    def squeeze(self, axis: Any = None, stream: object = 0) -> DeviceArray:
        outline = self._outline().squeeze(axis)
        return self._view(0, outline.shape, outline.strides)

    def view(self, dtype: DTypeLike) -> DeviceArray:
        outline = self._outline().view(dtype)
        return self._view(0, outline.shape, outline.strides, outline.dtype)

    def transpose(self, *axes: Any) -> DeviceArray:
        return self._transposed(np.empty(range(self.ndim)).transpose(*axes).shape)

    def __getitem__(self, key: object) -> Any:
        if _has_arrays(key):
            return self._on_host(np.ndarray.__getitem__, self, key)
        return self._result(self._view(*layout.select(self.shape, self.strides, key)))

    def __setitem__(self, key: object, value: ArrayLike) -> None:
        if not self._writeable:
            raise ValueError("this device array is read-only")
        if _has_arrays(key):
            self._on_host(np.ndarray.__setitem__, self, key, value)
            return
        part, memory = (
            self._view(*layout.select(self.shape, self.strides, key)),
            self._pointer.memory,
        )
        part._assign(value)
        if isinstance(value, DeviceArray) and value._pointer.memory.may_be_unset:
            memory.may_be_unset = True
        elif memory.may_be_unset:
            # Data that looks unset, having been written, would be taken for it.
            is_whole = part.nbytes + 4 > memory.nbytes
            if is_whole or _UNSET_BYTES in np.asarray(value, self.dtype).tobytes():
                memory.may_be_unset = False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a device array cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name("kaio_nb:to_device"), (self._to_host(), self.backend, "K")

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if (self._backend.dlpack_device or (None,))[0] == dlpack.CUDA:
            self._export()
        elif not self._poses_as_cuda:
            raise AttributeError(f"an array on {self.backend} has no __cuda_array_interface__")
        return {
            "version": 3,
            "data": (self._publish() if self.size else 0, not self._writeable),
            "typestr": self.dtype.str,
            "shape": self.shape,
            "strides": None if self._is_dense() else self.strides,
            "stream": None,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._backend.dlpack_device is None:
            raise BufferError(f"an array on {self.backend} cannot be shared; use .numpy()")
        return self._backend.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """As in the array API standard. The array is complete on return, so for any `stream`."""
        device = self.__dlpack_device__() if dl_device is None else dl_device
        is_here = device == self._backend.dlpack_device
        if is_here and not copy:
            return dlpack.write(self._export(), device, max_version, is_copy=False)
        if is_here:
            duplicate = empty(self._backend, self.shape, self.dtype)
            duplicate[...] = self
            return dlpack.write(duplicate._export(), device, max_version, is_copy=True)
        if device != (dlpack.CPU, 0):
            raise BufferError(f"an array on {self.backend} can be handed over there or on the CPU")
        if copy is False:
            raise BufferError(f"an array on {self.backend} cannot reach the CPU without a copy")
        host = self.numpy()
        exported = dlpack.Exported(
            host.ctypes.data, host.dtype, host.shape, host.strides, True, host
        )
        return dlpack.write(exported, device, max_version, is_copy=True)

    def _export(self) -> dlpack.Exported:
        """Handing the memory over counts as a read: launches finish, and faults are raised."""
        wait_for(self._backend)
        memory = self._pointer.memory
        memory.may_be_unset = False  # the other library's writes cannot be seen coming
        address = memory.address + self._pointer.offset
        return dlpack.Exported(
            address, self.dtype, self.shape, self.strides, self._writeable, memory
        )

    def _publish(self) -> int:
        """Its address, by which `published` finds the memory again."""
        memory = self._pointer.memory
        _PUBLISHED[memory] = self._backend, self._address - self._pointer.offset, self.dtype
        return self._address

    @classmethod
    def _of(cls: type[A], other: DeviceArray) -> A:
        """The same elements, in this class."""
        if type(other) is cls:
            return other
        form = other.dtype, other.shape, other.strides, other._writeable
        return cls._over_memory(other._backend, other._pointer, *form)

    @classmethod
    def _over_memory(cls: type[A], *parts: Any) -> A:
        """A subclass may be called in another library's way."""
        array = object.__new__(cls)
        DeviceArray.__init__(array, *parts)
        return array

    def _beside(self, host: NDArray[Any]) -> DeviceArray:
        """A copy of `host` on this array's device."""
        array = empty(self._backend, host.shape, host.dtype)
        array._assign(host)
        return self._of(array)

    def _view(
        self, offset: int, shape: Shape, strides: Shape, dtype: np.dtype[Any] | None = None
    ) -> DeviceArray:
        pointer = Pointer(self._pointer.memory, self._pointer.offset + offset)
        form = self.dtype if dtype is None else dtype, shape, strides, self._writeable
        return self._over_memory(self._backend, pointer, *form)

    def _part(self, number: int) -> DeviceArray:
        part = np.finfo(self.dtype).dtype
        return self._view(number * part.itemsize, self.shape, self.strides, part)

    def _outline(self) -> NDArray[Any]:
        """For numpy to work out layouts with. It has no elements to read."""
        return as_strided(
            np.empty(1, self.dtype), self.shape, self.strides, writeable=self._writeable
        )

    def _is_dense(self) -> bool:
        return layout.is_dense(self.shape, self.strides, self.dtype.itemsize)

    def _to_host(self) -> NDArray[Any]:
        """As `numpy`, but the axes keep their order in memory."""
        axes = layout.memory_order(self.shape, self.strides)
        return self._transposed(axes).numpy().transpose(np.argsort(axes))

    def _transposed(self, axes: Sequence[int]) -> DeviceArray:
        return self._view(
            0, tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes)
        )

    def _download(self) -> tuple[int, Bytes]:
        """Every byte from the array's lowest to its highest, and the offset of the lowest."""
        wait_for(self._backend)
        low, high = layout.reach(self.shape, self.strides, self.dtype.itemsize)
        data = np.empty(high - low, np.uint8)
        if data.size:
            download(self._backend, self._pointer.memory, self._pointer.offset + low, data)
        return low, data

    def _over(self, data: Bytes, low: int) -> NDArray[Any]:
        if not self.size:
            return np.empty(self.shape, self.dtype)
        return np.ndarray(self.shape, self.dtype, data.data, -low, self.strides)

    def _assign(self, value: ArrayLike) -> None:
        backend, pointer = self._backend, self._pointer
        require_unmasked(value, "the array")
        if isinstance(value, (np.ndarray, DeviceArray)) and value.ndim > self.ndim:
            value = value.reshape(value.shape[value.ndim - self.ndim :])  # numpy drops axes of 1
        axes = [] if self._is_dense() else layout.memory_order(self.shape, self.strides)
        if axes and (ordered := self._transposed(axes))._is_dense():
            if isinstance(value, DeviceArray) and value.shape == self.shape:
                ordered._assign(value._transposed(axes))
            else:
                whole = np.broadcast_to(np.asarray(value, self.dtype), self.shape)
                ordered._assign(whole.transpose(axes))
            return
        if not axes:
            if (
                isinstance(value, DeviceArray)
                and (value._backend, value.dtype, value.shape) == (backend, self.dtype, self.shape)
                and value._pointer.memory is not pointer.memory
                and value._is_dense()
            ):
                source = value._pointer
                with backend.lock:
                    backend.copy(
                        pointer.memory, pointer.offset, source.memory, source.offset, self.nbytes
                    )
                return
            whole = np.broadcast_to(np.asarray(value, self.dtype), self.shape)
            low, data = 0, np.ascontiguousarray(whole).reshape(-1).view(np.uint8)
        else:
            low, data = self._download()
            self._over(data, low)[...] = value
        if data.size:
            upload(backend, pointer.memory, pointer.offset + low, data)


def _has_arrays(key: object) -> bool:
    """Whether it asks for what numpy calls advanced indexing."""
    items = key if isinstance(key, tuple) else (key,)
    return any(
        isinstance(item, (list, tuple, bool, np.bool_))
        or (isinstance(item, (np.ndarray, DeviceArray)) and (item.ndim or item.dtype == bool))
        for item in items
    )


def published(address: int) -> DeviceArray | None:
    """The elements from an address that an array gave out to its memory's end, if that lives."""
    for memory, (backend, start, dtype) in list(_PUBLISHED.items()):
        if 0 <= (offset := address - start) < memory.nbytes:
            shape = ((memory.nbytes - offset) // dtype.itemsize,)
            return DeviceArray(backend, Pointer(memory, offset), dtype, shape, (dtype.itemsize,))
    return None


def require_unmasked(value: object, name: str, span: Span | None = None) -> None:
    """A device knows no masks, so it would use and overwrite the elements under one."""
    if type(value) is np.ndarray or not isinstance(value, np.ndarray):
        return
    if np.ascontiguousarray(np.ma.getmask(value)).view(np.uint8).any():
        variable = name if name.isidentifier() else "array"
        raise LaunchError(
            f"{name} has masked elements, and the mask would be ignored",
            span,
            f"give them a value first, with {variable} = {variable}.filled(0), "
            f"or pass {variable}.data to use what is under the mask",
        )


def upload(backend: Backend, memory: Memory, offset: int, data: Bytes) -> None:
    with backend.lock, profiler.span("copy", f"to {backend.name}", bytes=data.size):
        backend.upload(memory, offset, data)


def download(backend: Backend, memory: Memory, offset: int, out: Bytes) -> None:
    with backend.lock, profiler.span("copy", f"from {backend.name}", bytes=out.size):
        backend.download(memory, offset, out)


def empty(
    backend: Backend,
    shape: Shape,
    dtype: DTypeLike,
    strides: Shape | None = None,
    marked: bool = False,
) -> DeviceArray:
    """An array whose elements are not set. Without `strides` it is C-contiguous.

    One that the user may read as it is should be `marked`: filled, so that the checker can tell.
    """
    dtype = np.dtype(dtype).newbyteorder("=")
    if strides is None:
        strides = layout.dense_strides(shape, dtype.itemsize)
        low, high = 0, math.prod(shape) * dtype.itemsize
    else:
        low, high = layout.reach(shape, strides, dtype.itemsize)
    with backend.lock:
        memory = backend.allocate(high - low + ((low - high) % 4 if marked else 0))
        if marked:
            backend.fill(memory, ir.UNSET_WORD)
            memory.may_be_unset = not _has_padding(dtype)
    return DeviceArray(backend, Pointer(memory, -low), dtype, shape, strides)


def _has_padding(dtype: np.dtype[Any]) -> bool:
    """A right kernel copies a record whole, with the bytes between its fields."""
    fields = [dtype[name].base for name in dtype.names or ()]
    used = sum(dtype[name].itemsize for name in dtype.names or ())
    return bool(fields) and (used < dtype.itemsize or any(map(_has_padding, fields)))


def adopt(backend: Backend, array: dlpack.Exported) -> DeviceArray:
    """Another library's array on this backend's device, in place."""
    low, high = layout.reach(array.shape, array.strides, array.dtype.itemsize)
    pointer = Pointer(Memory(array.address + low, high - low, array.owner), -low)
    return DeviceArray(backend, pointer, array.dtype, array.shape, array.strides, array.writeable)

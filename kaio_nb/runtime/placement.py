"""Puts a launch's arrays where a backend can reach them, and brings back those that it wrote."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from kaio_nb.arrays import device_array, hints, layout, regions
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.interop import Array, identity, is_writeable, locate
from kaio_nb.arrays.layout import Shape
from kaio_nb.backends.host import host_bytes
from kaio_nb.backends.protocol import Backend, Pointer
from kaio_nb.frontends.protocol import ArgumentType, ArrayType, ConstValue, Parameter
from kaio_nb.frontends.records import word_of
from kaio_nb.runtime.arguments import Converted, element_type
from kaio_nb.support.errors import LaunchError

# How hard numpy tries to prove that two interleaved views are apart.
_OVERLAP_WORK = 100_000
_NOWHERE = 1 << 58  # above any address of the host


@dataclass(frozen=True)
class Form:
    """An array as the kernel sees it. Strides count elements."""

    type: ArrayType
    shape: Shape
    strides: Shape


class Placement:
    """The plan for one launch's arrays. Making it copies nothing.

    An array is used in place if it is on the backend's device, and otherwise its region is copied
    there as it lies. One whose layout the kernel cannot address is packed: copied C-contiguous.
    """

    def __init__(
        self, parameters: Sequence[Parameter], arrays: Mapping[str, Array], backend: Backend
    ) -> None:
        self.backend, self.arrays = backend, arrays
        self._parameters = {p.name: p for p in parameters if p.name in arrays}
        self.scratch = [p.name for p in parameters if p.is_scratch]
        packs: dict[object, list[str]] = {}
        for name, array in arrays.items():
            if _must_pack(self._parameters[name], array):
                packs.setdefault(identity(array), []).append(name)
        packed = {name for names in packs.values() for name in names}
        self._packs = list(packs.values())
        self.regions = []
        for region in regions.find({n: a for n, a in arrays.items() if n not in packed}):
            if region.is_sparse and not self._reaches(region):
                self._packs.append(list(region.arrays))
            else:
                self.regions.append(region)

        groups = [(list(r.arrays), r.nbytes, False) for r in self.regions]
        groups += [(names, arrays[names[0]].nbytes, True) for names in self._packs]
        self.forms = {
            name: _form(self._parameters[name], arrays[name], group, nbytes, packed)
            for group, (names, nbytes, packed) in enumerate(groups)
            for name in names
        }

    def _reaches(self, region: regions.Region) -> bool:
        return region.is_on(self.backend)

    @property
    def in_place(self) -> bool:
        return not self._packs and all(map(self._reaches, self.regions))

    def address(self, name: str) -> int:
        """What a pointer to the array's start holds. The host cannot point into a packed one."""
        packs = (number for number, names in enumerate(self._packs) if name in names)
        number = next(packs, None)
        return regions.address(self.arrays[name]) if number is None else _NOWHERE + (number << 48)

    def check_writes(self, written: Collection[str], given: Mapping[str, object]) -> None:
        for name in written:
            if not is_writeable(self.arrays[name]):
                raise LaunchError(
                    f"the kernel writes to {name}, but that array is read-only",
                    self._parameters[name].span,
                    f"pass a copy that can be written: {hints.copied(name, given[name])}",
                )
        for names in self._packs:
            for name in names:
                for other in self.arrays:
                    if (
                        other not in names
                        and {name, other} & {*written}
                        and self._share(name, other)
                    ):
                        raise LaunchError(
                            f"{name} and {other} share memory and one is written, but {name} has "
                            "a layout that this kernel can use only through a copy",
                            self._parameters[name].span,
                            "make both from one C-contiguous array in native byte order",
                        )

    def check_alignments(self, alignments: Mapping[str, int], given: Mapping[str, object]) -> None:
        """A kernel checks a vector's place in its array, and trusts where the array starts."""
        for name, size in alignments.items():
            is_packed = any(name in names for names in self._packs)  # into an aligned copy
            if (
                self.arrays[name].size
                and not is_packed
                and (past := locate(self.arrays[name])[1] % size)
            ):
                raise LaunchError(
                    f"{name} is misaligned: it starts {past} bytes past a multiple of {size}, "
                    f"and the kernel accesses it in vectors of {size} bytes",
                    self._parameters[name].span,
                    "pass the whole array and an offset, or a copy: "
                    f"{hints.copied(name, given[name])}",
                )

    def _share(self, *names: str) -> bool:
        first, second = (self.arrays[name] for name in names)
        if not regions.overlap(first, second):
            return False
        if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
            return True
        return np.may_share_memory(first, second, _OVERLAP_WORK)  # type: ignore[arg-type]

    def pin(self, written: Collection[str], stack: ExitStack) -> None:
        """Ready, until the stack closes, the host memory that is copied there and back."""
        for region in self.regions:
            if region.home is None and not self.backend.on_host and region.arrays.keys() & written:
                stack.enter_context(self.backend.pinned(host_bytes(region.start().memory)))

    def send(self) -> dict[str, Pointer]:
        """Each array's first element, on the backend."""
        pointers = {}
        for region in self.regions:
            start = region.start() if self._reaches(region) else region.copy_to(self.backend)
            for name, offset in region.offsets.items():
                pointers[name] = Pointer(start.memory, start.offset + offset)
        for names in self._packs:
            array = self.arrays[names[0]]
            copy = device_array.empty(self.backend, array.shape, array.dtype)
            copy[...] = array
            pointers |= dict.fromkeys(names, copy._pointer)
        return pointers

    def fetch(self, pointers: Mapping[str, Pointer], written: Collection[str]) -> None:
        """Copy back the elements of the written arrays that were not used in place."""
        moved = {name for r in self.regions if not self._reaches(r) for name in r.arrays}
        packed = {name for names in self._packs for name in names}
        for name in (moved | packed).intersection(written):
            array, pointer = self.arrays[name], pointers[name]
            if name in moved and isinstance(array, np.ndarray) and array.flags.forc:
                regions.read(self.backend, pointer, array.reshape(-1, order="A").view(np.uint8))
                continue
            dtype = array.dtype.newbyteorder("=")
            dense = layout.dense_strides(array.shape, dtype.itemsize)
            strides = dense if name in packed else array.strides
            array[...] = DeviceArray(self.backend, pointer, dtype, array.shape, strides)


def _must_pack(parameter: Parameter, array: Array) -> bool:
    size, word = array.dtype.itemsize, word_of(array.dtype)
    if parameter.is_scratch:
        return True
    if parameter.flat or parameter.dense:  # noqa: SIM102
        if not layout.is_dense(array.shape, array.strides, size):
            return True
    steps = [
        stride for extent, stride in zip(array.shape, array.strides, strict=True) if extent > 1
    ]
    unit = word.size if word else size
    is_native = array.dtype == array.dtype.newbyteorder("=") if word else array.dtype.isnative
    return not is_native or any(n % unit for n in (locate(array)[1], *steps))


def _form(parameter: Parameter, array: Array, group: int, nbytes: int, packed: bool) -> Form:
    size, word, is_complex = array.dtype.itemsize, word_of(array.dtype), array.dtype.kind == "c"
    dtype = word or element_type(array.dtype)
    assert dtype is not None
    shape = (math.prod(array.shape),) if parameter.flat else array.shape
    if packed or layout.is_dense(array.shape, array.strides, size):
        strides = layout.dense_strides(shape, size // dtype.size)
    else:
        strides = tuple(stride // dtype.size for stride in array.strides)
    if word or is_complex:
        shape, strides = (*shape, size // dtype.size), (*strides, 1)
    unit = next((a for a in reversed(range(len(shape))) if strides[a] == 1), None)
    record = array.dtype.newbyteorder("=") if word else None
    type = ArrayType(dtype, len(shape), unit, group, nbytes >= 2**31, is_complex, record)
    return Form(type, shape, strides)


def place(
    parameters: Sequence[Parameter], converted: Converted, backend: Backend
) -> tuple[Placement, dict[str, ArgumentType]]:
    """The plan for the arrays, and with it every argument's type."""
    arrays = {n: v for n, v in converted.items() if not isinstance(v, (tuple, ConstValue))}
    placement = Placement(parameters, arrays, backend)
    types: dict[str, ArgumentType] = {}
    for name, value in converted.items():
        if isinstance(value, ConstValue):
            types[name] = value
        else:
            types[name] = value[0] if isinstance(value, tuple) else placement.forms[name].type
    return placement, types

"""numba's types, as signatures use them. This module also stands in for `numba` itself."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kaio_nb.frontends.names import ArrayOf, Name, TypeName
from kaio_nb.frontends.python.builtins import vocabulary
from kaio_nb.frontends.python.signatures import spelling


@dataclass(frozen=True)
class Signature:
    text: str

    def __str__(self) -> str:
        return self.text


class NumbaType(TypeName):
    """`float32[:]` is an array, `void(float32[:])` a signature, and `float32(1)` a number."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(str(self))

    def __repr__(self) -> str:
        return self.name.removeprefix("numba.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if all(map(is_type, args)):
            return Signature(f"{self}{spelling(args)}")
        return self.dtype.type(*args)


def is_type(thing: object) -> bool:
    return isinstance(thing, (TypeName, ArrayOf, _TupleOf)) or ".types." in type(thing).__module__


class _TupleOf(tuple[object, ...]):
    """The type of a tuple."""


def Tuple(types: Iterable[object]) -> _TupleOf:
    return _TupleOf(types)


def UniTuple(dtype: object, count: int) -> _TupleOf:
    return _TupleOf([dtype] * count)


def Array(dtype: TypeName, ndim: int, layout: str, readonly: bool = False) -> ArrayOf:
    return ArrayOf(dtype, ndim)


class _DeviceName(Name):
    def __getattr__(self, name: str) -> Any:
        return device_name(f"{self.__dict__.get('name')}.{name}")


def device_name(path: str) -> Name:
    """What the host sees of a name such as `cuda.grid`."""
    if not vocabulary.knows(path):
        raise AttributeError(f"kaio_nb does not have numba's `{path}`")
    return _DeviceName(path, f"numba's `{path}`, for use in a kernel.")


void = none = NumbaType("numba.void")


def __getattr__(name: str) -> Any:
    if name in ("cuda", "types"):
        return sys.modules[__name__ if name == "types" else "kaio_nb.cuda"]
    kind = vocabulary.NUMBA_TYPES.get(name)
    if kind is None:
        return device_name(f"numba.{name}")
    return NumbaType(f"numba.{kind if kind.complex else kind.type.numpy_name}")

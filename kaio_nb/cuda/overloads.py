"""What a `cuda.jit` kernel tells of its compiled forms, each of which numba calls an overload."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TypeVar

from kaio_nb import ir
from kaio_nb.backends import devices
from kaio_nb.frontends.protocol import (
    ArgumentType,
    ArrayType,
    ConstValue,
    ScalarType,
    Specialisation,
    TupleType,
)
from kaio_nb.frontends.python.signatures import spelling
from kaio_nb.runtime.specialiser import Specialiser

T = TypeVar("T")
Key = tuple[str, ...]


@dataclass(frozen=True)
class Overload:
    """A kernel for one set of argument types."""

    kernel: Specialiser
    types: tuple[ArgumentType, ...]

    @property
    def key(self) -> Key:
        return tuple(map(_spelt, self.types))

    @property
    def cooperative(self) -> bool:
        """Whether it synchronises its grid."""
        return bool(self.kernel.specialise(Specialisation(self.types)).lowered.scratch)

    def max_cooperative_grid_blocks(self, blockdim: object, dynsmemsize: int = 0) -> int:
        """The most blocks that may synchronise, which here is the same for any block."""
        return next(devices.candidates(None)).limits.resident_blocks

    def text(self, target: str, arch: str | None = None) -> str:
        return self.kernel.listing(target, arch, types=self.types).text

    def declared_bytes(self, space: ir.Space) -> int:
        body = self.kernel.specialise(Specialisation(self.types)).function.body
        return sum(b.nbytes for b in ir.buffers(body) if b.space == space and not b.internal)

    def registers(self) -> int:
        found = re.search(r"registers: (\d+)", self.text("sass"))
        assert found is not None
        return int(found[1])


class BySignature(dict[Key, T]):
    """A key has a type's name for each parameter, but any spelling of a signature finds it."""

    def __missing__(self, signature: object) -> T:
        for key, value in self.items():
            if _bare(key) == _bare(signature):
                return value
        known = " and ".join(map(spelling, self)) or "no types yet: launch it first"
        raise KeyError(f"the kernel is compiled for {known}, and not for {spelling(signature)}")

    def __contains__(self, signature: object) -> bool:
        return _bare(signature) in map(_bare, self)


def _bare(signature: object) -> str:
    """Only the parameters' types, with no layouts."""
    text = re.sub(r"\s|::1", lambda found: ":" * (found[0] == "::1"), spelling(signature))
    return re.sub(r"^\w*\(|,?\)$", "", text)


def _spelt(type: ArgumentType) -> str:
    match type:
        case ConstValue():
            return "none" if type.value is None else "..."
        case TupleType(items=(ScalarType(dtype=part), _), complex=True):
            return f"complex{2 * part.bits}"
        case TupleType():
            return spelling(tuple(map(_spelt, type.items)))
        case ArrayType():
            name = f"complex{2 * type.dtype.bits}" if type.complex else type.dtype.numpy_name
            axes = ", ".join(":" * type.rank) or "()"
            return f"{name if type.record is None else '...'}[{axes}]"
    return type.dtype.numpy_name

"""What a kernel with tiles or matrix instructions needs of its target and of its launches."""

from __future__ import annotations

from dataclasses import dataclass

from kaio_nb import ir
from kaio_nb.codegen.ptx.tensor.tiles import ALIGNMENT
from kaio_nb.support.errors import CompileError

_STATIC_BYTES, _HALF_OF_HOPPER = 48 * 1024, 112 * 1024
# In place of an instruction's first target: it is the user's, and we cannot know.
UNKNOWN_SM = -1


@dataclass(frozen=True)
class TensorMap:
    """The source of a bulk copy. The first four are positions in the kernel's `layout`.

    Its two parameters follow the kernel's own: the map's 128 bytes, and whether one could be made.
    """

    base: int
    rows: int
    columns: int
    row_stride: int
    item_size: int
    box: tuple[int, int]
    swizzle_bytes: int


@dataclass(frozen=True)
class Needs:
    """Tiles too large to declare get `offsets` in dynamic shared memory, `tile_bytes` in all."""

    maps: tuple[TensorMap, ...]
    offsets: dict[ir.Buffer, int]
    tile_bytes: int

    @classmethod
    def of(cls, body: ir.Body) -> Needs:
        options = [s.options for s in ir.walk(body) if isinstance(s, ir.Intrinsic)]
        maps = tuple(dict.fromkeys(described for _, _, described in options if described))
        shared = [buffer for buffer in ir.buffers(body) if buffer.space == "shared"]
        offsets, end = {}, 0
        for tile in (buffer for buffer in shared if buffer.tiled):
            offsets[tile], end = end, end + _rounded(tile.nbytes)
        others = [buffer for buffer in shared if not buffer.tiled]
        if not offsets or end + sum(_rounded(buffer.nbytes) for buffer in others) <= _STATIC_BYTES:
            return cls(maps, {}, 0)
        for buffer in others:
            if buffer.shape is None:
                message = "tiles of over 48 KB take the place of dynamic shared memory"
                raise CompileError(message, buffer.span, "give this array a constant size")
        return cls(maps, offsets, end)


def oldest_sm(body: ir.Body) -> int:
    """The first target that has all of its instructions, or at most 0 if any will do."""
    return max((s.options[1] for s in ir.walk(body) if isinstance(s, ir.Intrinsic)), default=0)


def least_blocks(function: ir.Function, tile_bytes: int) -> int:
    """How many blocks ptxas should leave registers for on a multiprocessor, or 0 to let it guess.

    It spills f64 sums to fit more. And it cannot see dynamic shared memory, so it may take a few
    registers too many for the second block of two warpgroups that would fit there.
    """
    found = [s for s in ir.walk(function.body) if isinstance(s, ir.Intrinsic)]
    sums = sum(len(s.dests) for s in found if "wgmma.mma_async" in s.options[0])
    if function.block == (256, 1, 1) and 0 < sums <= 96 and 0 < tile_bytes <= _HALF_OF_HOPPER:
        return 2
    return int(any(".col.f64" in s.options[0] for s in found))


def has_inline_ptx(body: ir.Body) -> bool:
    return any(isinstance(s, ir.Intrinsic) and s.options[1] == UNKNOWN_SM for s in ir.walk(body))


def _rounded(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT

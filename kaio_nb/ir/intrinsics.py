"""The table of intrinsics, and how a matrix is spread over the registers of a warp.

A fragment of R rows and C columns gives each of 32 lanes R / 8 by C / 4 values, listed row by row.
Value (i, j) of a lane is in row `8 * i + lane // 4` and column `column(j, run) + run * (lane % 4)`.
That is the layout of PTX's `mma.sync`, whose second operand is the fragment of a transpose.

A window is seven i64 operands: a view's offset, two extents and two strides, in elements, and
then a row and a column in it.
"""

from __future__ import annotations

from kaio_nb.ir.types import Scalar

LANES = 32
WINDOW = 7

INTRINSICS = {
    "load_fragment": "options (R, C, run); args: a window. Elements outside the view are 0",
    "store_fragment": "options (R, C, run); args: a window, then the values. None goes outside",
    "mma": "options (M, N, K); args: the fragments of c, a and b.T; gives c + a @ b",
    "mma_async": (
        "options (N, K); args: c's fragment of 16 rows, the window of the tile b.T, and then a's "
        "fragment or the window of a tile with 16 rows for each warp; gives c + a @ b"
    ),
    "mma_wait": "options (n,): only the last n of `mma_async` may still be running",
    "copy_async": "args: a window, then the offset of the tile that the block fills from it",
    "copy_wait": "options (n,): only the last n copies may still be running. A barrier follows",
    "inline_ptx": "options (text,): the user's PTX, in which $0, $1... are the dests and the args",
    "clock": "options (register,): that register of an NVIDIA GPU, and elsewhere its argument",
    "instruction": (
        "options (text, sm, tensor map): PTX for that architecture, as in `inline_ptx`. $b0 is the "
        "first buffer's address and $m the map. Only the PTX writer sees it"
    ),
    "call": "options (name,): a helper of a C++ dialect, given the buffers and then the args",
}


def run_of(type: Scalar) -> int:
    """How many neighbours in a row a lane holds."""
    return 4 if type.size == 1 else 2


def column(j: int, run: int) -> int:
    """The column of the first lane's value (i, j)."""
    return j // run * 4 * run + j % run


def depth_of(type: Scalar) -> int:
    """The K of one instruction, which takes 32 bytes from each row, or a run from each lane."""
    return max(32 // type.size, 4 * run_of(type))

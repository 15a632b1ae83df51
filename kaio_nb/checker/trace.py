"""What the threads of a checked launch did, as plain data for pictures.

Arrays of more than two axes are seen as rows of their last axis, and 1-D arrays as one row.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kaio_nb.sim.values import Value
from kaio_nb.support.errors import Dim3


@dataclass(frozen=True, eq=False)
class Touches:
    """Distinct pairs: `who[n]` touched the element whose flat index is `elements[n]`.

    The pairs of one element are next to each other.
    """

    who: Value
    elements: Value

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Touches)
            and np.array_equal(self.who, other.who)
            and np.array_equal(self.elements, other.elements)
        )


@dataclass(frozen=True)
class ArrayUse:
    """`reads` and `writes` are by the threads of the first block.

    `by_block` has the writes of every checked block, or the reads if the array is only read. It is
    None for shared memory, and where there were too many to keep.
    """

    name: str
    space: str
    shape: tuple[int, ...]
    written: bool
    reads: Touches
    writes: Touches
    cut_short: bool  # the first block made more accesses than were kept
    by_block: Touches | None


@dataclass(frozen=True)
class WarpAccess:
    """The costliest request at one place. `addresses` count bytes from the array's start.

    `cost` is in sectors for global memory, and in bank conflicts for shared memory.
    """

    line: int
    text: str
    space: str
    verb: str
    size: int
    block: int
    warp: int
    lanes: tuple[int, ...]
    addresses: tuple[int, ...]
    cost: int


@dataclass(frozen=True)
class Trace:
    """`idle[n]` counts the threads of block `blocks[n]` that accessed no global or shared memory.

    `idlest` marks those threads in the block that has most. Unless `finished`, some checked threads
    were not followed to their end.
    """

    grid: Dim3
    block: Dim3
    blocks: Value
    finished: bool
    idle: Value
    idlest: Value
    arrays: tuple[ArrayUse, ...]
    warps: tuple[WarpAccess, ...]

"""A team is TEAM neighbouring threads that share a piece of work, such as a row.

TEAM is a power of two that divides the block. Every thread of the block must make each call.
"""

from kaio_nb.lang import (
    lane_id,
    shared,
    shfl_xor,
    sync_threads,
    thread_idx,
    trailing_zeros,
    unroll,
    warp_size,
)


def team_reduce(value, combine, TEAM):
    """Combine a value from each of the team's threads, and give them all the result."""
    for step in unroll(range(trailing_zeros(min(TEAM, warp_size)))):
        value = combine(value, shfl_xor(value, 1 << step))
    if warp_size < TEAM:
        partials = shared(1024 // warp_size, value.dtype)
        if lane_id == 0:
            partials[thread_idx.x // warp_size] = value
        sync_threads()
        # Each warp's lanes fetch the totals of the team's warps, and swap them once more.
        warps = TEAM // warp_size
        value = partials[thread_idx.x // TEAM * warps + lane_id % warps]
        for step in unroll(range(trailing_zeros(TEAM // warp_size))):
            value = combine(value, shfl_xor(value, 1 << step))
    return value


def vector_part(offset, start, stop, V):
    """The ends of the most of `start:stop` that aligned vectors cover, in a row at `offset`."""
    first = min(start + -(offset + start) % V, stop)
    return first, stop - (stop - first) % V


def skipping(column, first, last):
    """Counts along the few columns before `first`, and then on from `last`."""
    return column if column < first else column + last - first


def number(element, T, BOOLS):
    """An element of a vector as a T. Any byte of a bool but 0 is True."""
    return T(min(element, 1) if BOOLS else element)

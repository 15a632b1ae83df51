"""Counts the values between each edge and the next."""

from kaio_nb.lang import (
    atomic_add,
    block_dim,
    const,
    global_idx,
    grid_dim,
    i32,
    load_vector,
    shared,
    sync_threads,
    thread_idx,
)


def bin_of(value, edges, bins, low, scale):
    """Where the edges are evenly spaced, a guess is nearly always right. If not, search."""
    place = min(max(i32((value - low) * scale), 0), bins - 1)
    if not edges[place] <= value < edges[place + 1]:
        place, above = 0, bins
        while above - place > 1:
            middle = (place + above) // 2
            if edges[middle] <= value:
                place = middle
            else:
                above = middle
    return place


def count_values(x, edges, counts, bins, V):
    """The grid strides over `x`. The last bin includes its upper edge."""
    low, high = edges[0], edges[bins]
    scale = bins / (high - low)
    for i in range(global_idx.x * V, len(x), grid_dim.x * block_dim.x * V):
        for element in load_vector(x, i, V):
            value = low.dtype(element)
            if low <= value <= high:
                atomic_add(counts, bin_of(value, edges, bins, low, scale), 1)


def count_bins(x, edges, counts, ROOM: const, V: const):
    """Adds to `counts`. Atomics are much faster in shared memory, so each block counts there
    first, in ROOM bins. A ROOM of 0 is for when they do not fit."""
    bins = i32(len(counts))
    if ROOM == 0:
        count_values(x, edges, counts, bins, V)
        return
    own_edges, own_counts = shared(ROOM + 1, edges.dtype), shared(ROOM + 1, i32)
    for place in range(thread_idx.x, bins + 1, block_dim.x):
        own_edges[place], own_counts[place] = edges[place], 0
    sync_threads()
    count_values(x, own_edges, own_counts, bins, V)
    sync_threads()
    for place in range(thread_idx.x, bins, block_dim.x):
        if own_counts[place]:
            atomic_add(counts, place, own_counts[place])

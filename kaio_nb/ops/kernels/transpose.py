"""Transposes a stack of matrices."""

from kaio_nb.lang import block_idx, const, shared, sync_threads, thread_idx, unroll


def transpose_tiles(x, out, TILE: const, DOWN: const):
    """A block reads a tile along its rows, and writes it along what were its columns. So on both
    sides neighbouring threads touch neighbouring elements. The block is (TILE, DOWN)."""
    _, height, width = x.shape
    rest, across = divmod(block_idx.x, (width + TILE - 1) // TILE)
    layer, down = divmod(rest, (height + TILE - 1) // TILE)
    top, left = down * TILE, across * TILE
    tile = shared((TILE, TILE + 1), x.dtype)  # the spare column spreads a column over the banks

    # Past an edge this repeats the last element. With no branch, the loads are under way at once.
    for step in unroll(range(0, TILE, DOWN)):
        i, j = thread_idx.y + step, thread_idx.x
        tile[i, j] = x[layer, min(top + i, height - 1), min(left + j, width - 1)]
    sync_threads()
    for step in unroll(range(0, TILE, DOWN)):
        i, j = thread_idx.x, thread_idx.y + step
        if top + i < height and left + j < width:
            out[layer, left + j, top + i] = tile[i, j]

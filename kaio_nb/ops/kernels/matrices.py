"""Matrix products. A block makes one tile of the result, in one of three ways.

Each way walks along K through a ring of shared tiles, and copies the next while it multiplies.
`tile` is (rows, columns, depth, stages). Copies give zeros past an array's edges, and fragments
are stored only up to them, so no size needs special care.
"""

from kaio_nb.lang import (
    bf16,
    bitcast,
    block_idx,
    const,
    copy_async,
    copy_wait,
    f16,
    f32,
    fragment,
    fragment_position,
    global_idx,
    i32,
    load_fragment,
    local,
    mma,
    mma_async,
    mma_wait,
    shared_tile,
    store_fragment,
    thread_idx,
    u32,
    unroll,
)

# Blocks that run at the same time take this many rows of tiles, so that they share them in cache.
BAND = 8


def tiles_in(length, size):
    return (length + size - 1) // size


def tile_of(number, down, across):
    """The row and column of a tile, counted down each band's columns."""
    first = number // (BAND * across) * BAND
    height = min(BAND, down - first)
    within = number - first * across
    return first + within % height, within // height


def make_ring(a, b, row, col, tile):
    rows, columns, depth, stages = tile
    a_tiles = shared_tile((stages, rows, depth), a.dtype)
    b_tiles = shared_tile((stages, depth, columns), b.dtype)
    return a, b, row, col, a_tiles, b_tiles


def fetch(ring, step):
    """Start the two copies for one step along K."""
    a, b, row, col, a_tiles, b_tiles = ring
    stages, depth, _ = b_tiles.shape
    copy_async(a_tiles[step % stages], a, row, step * depth)
    copy_async(b_tiles[step % stages], b, step * depth, col)


def by_threads(a, b, out, row, col, tile):
    """Plain arithmetic. Each thread keeps the sums of eight rows and a 16th of the columns."""
    rows, columns, depth, stages = tile
    ring = make_ring(a, b, row, col, tile)
    a_tiles, b_tiles = ring[-2:]
    # Neighbouring lanes share a row or a column, so one read of shared memory serves both.
    y = thread_idx.x // 32 * 2 + thread_idx.x % 2
    x = thread_idx.x % 32 // 2 * 4
    number = f32 if a.dtype in (f16, bf16) else out.dtype
    sums = local((8, columns // 16), number)
    left, right = local((8, 4), number), local(columns // 16, number)
    sums[:] = 0

    for step in range(stages - 1):
        fetch(ring, step)
    for step in range(tiles_in(a.shape[1], depth)):
        copy_wait(2 * (stages - 2))
        fetch(ring, step + stages - 1)
        a_tile, b_tile = a_tiles[step % stages], b_tiles[step % stages]
        for start in range(depth // 8):
            for k in unroll(range(8)):
                # Both are read four neighbours at a time, which the GPU does in one load.
                if k % 4 == 0:
                    for i in range(8):
                        for n in range(4):
                            left[i, n] = a_tile[y + rows // 8 * i, 8 * start + (k + n)]
                for j in range(columns // 16):
                    right[j] = b_tile[8 * start + k, x + (j // 4 * 64 + j % 4)]
                # Going up and down in turn lets each product reuse a register of the last.
                for j in range(columns // 16):
                    for n in range(8):
                        i = n if j % 2 else 7 - n
                        sums[i, j] += left[i, k % 4] * right[j]

    for i in range(8):
        for j in range(columns // 16):
            r, c = row + y + rows // 8 * i, col + x + (j // 4 * 64 + j % 4)
            if r < out.shape[0] and c < out.shape[1]:
                out[r, c] = sums[i, j]


def by_warps(a, b, out, row, col, tile):
    """Tensor cores, fed from registers. Each of four warps makes a quarter of the tile."""
    rows, columns, depth, stages = tile
    ring = make_ring(a, b, row, col, tile)
    a_tiles, b_tiles = ring[-2:]
    warp = thread_idx.x // 32
    top, left = warp // 2 * (rows // 2), warp % 2 * (columns // 2)
    slab = 32 // a.itemsize
    sums = fragment((rows // 2, columns // 2), i32 if a.itemsize == 1 else f32)
    a_part = fragment((rows // 2, slab), a.dtype)
    b_part = fragment((slab, columns // 2), b.dtype, order="F")

    for step in range(stages - 1):
        fetch(ring, step)
    for step in range(tiles_in(a.shape[1], depth)):
        copy_wait(2 * (stages - 2))
        fetch(ring, step + stages - 1)
        for k in unroll(range(0, depth, slab)):
            load_fragment(a_part, a_tiles[step % stages], top, k)
            load_fragment(b_part, b_tiles[step % stages], k, left)
            mma(sums, a_part, b_part)
    store_fragment(sums, out, row + top, col + left)


def by_block(a, b, out, row, col, tile):
    """Tensor cores that read shared memory themselves, as Hopper's do. A warp has 16 rows.

    Two products are under way at a time, so the copies run two stages less than the ring ahead.
    """
    _, columns, depth, stages = tile
    ring = make_ring(a, b, row, col, tile)
    a_tiles, b_tiles = ring[-2:]
    sums = fragment((16, columns), f32)

    for step in range(stages - 2):
        fetch(ring, step)
    for step in range(tiles_in(a.shape[1], depth)):
        copy_wait(2 * (stages - 3))
        mma_async(sums, a_tiles[step % stages], b_tiles[step % stages])
        fetch(ring, step + stages - 2)
        mma_wait(1)
    mma_wait(0)
    store_fragment(sums, out, row + thread_idx.x // 32 * 16, col)


def multiply(a, b, out, row, col, way, tile):
    if way == "block":
        by_block(a, b, out, row, col, tile)
    elif way == "warps":
        by_warps(a, b, out, row, col, tile)
    else:
        by_threads(a, b, out, row, col, tile)


def matmul(a, b, out, way: const, tile: const):
    """`out[n] = a[n] @ b[n]`. A stack of one matrix serves for every n."""
    down, across = tiles_in(out.shape[1], tile[0]), tiles_in(out.shape[2], tile[1])
    n = block_idx.x // (down * across)
    y, x = tile_of(block_idx.x % (down * across), down, across)
    multiply(a[n % len(a)], b[n % len(b)], out[n], y * tile[0], x * tile[1], way, tile)


def matmul_by_elements(a, b, out):
    """The same with a thread for each element, and so with very little code to compile."""
    rest, col = divmod(global_idx.x, out.shape[2])
    n, row = divmod(rest, out.shape[1])
    if n < len(out):
        total = out.dtype(0)
        for k in range(a.shape[2]):
            total += a[n % len(a), row, k] * b[n % len(b), k, col]
        out[n, row, col] = total


def qkv_projection(x, wq, wk, wv, q, k, v, way: const, tile: const):
    """Three products of x in one launch, as if the weights stood side by side."""
    q_end = tiles_in(q.shape[1], tile[1])
    k_end = q_end + tiles_in(k.shape[1], tile[1])
    across = k_end + tiles_in(v.shape[1], tile[1])
    y, part = tile_of(block_idx.x, tiles_in(len(x), tile[0]), across)
    if part < q_end:
        weights, out = wq, q
    elif part < k_end:
        weights, out, part = wk, k, part - q_end
    else:
        weights, out, part = wv, v, part - k_end
    multiply(x, weights, out, y * tile[0], part * tile[1], way, tile)


def signed_nibble(bits):
    """The low four bits, from -8 to 7. Put in the last bits of 2**23, they need no conversion."""
    return bitcast(u32(bits) & 15 ^ 0x4B000008, f32) - (2**23 + 8)


def matmul_int4(a, packed, scales, out, group_size: const, tile: const):
    """Byte [k, n] of `packed` holds the weights [2 * k, n] and [2 * k + 1, n].

    A lane's share of a fragment has just such pairs, so it unpacks them straight into registers.
    Only a left factor can come from there, so each warp makes 16 rows of out.T = w.T @ a.T.
    """
    rows, columns, depth, stages = tile
    y, x = tile_of(block_idx.x, tiles_in(len(out), rows), tiles_in(out.shape[1], columns))
    row, col, left = y * rows, x * columns, thread_idx.x // 32 * 16
    a_tiles = shared_tile((stages, rows, depth), a.dtype)
    # With 16 spare bytes, rows start in different banks.
    byte_tiles = shared_tile((stages, depth // 2, columns + 16), packed.dtype)
    sums, weights = fragment((16, rows), f32), fragment((16, depth), a.dtype)
    alike = depth if group_size % depth == 0 else 16  # so many weights in a row share their scale
    scale = local((2, depth // alike), f32)

    def start(step):
        copy_async(a_tiles[step % stages], a, row, step * depth)
        copy_async(byte_tiles[step % stages], packed, step * depth // 2, col)

    for step in range(stages - 1):
        start(step)
    for step in range(tiles_in(a.shape[1], depth)):
        for i in range(2):
            n = min(col + left + fragment_position(weights, i, 0)[0], out.shape[1] - 1)
            for j in range(depth // alike):
                group = (step * depth + j * alike) // group_size
                scale[i, j] = scales[min(group, len(scales) - 1), n]
        copy_wait(2 * (stages - 2))
        for i in range(2):
            for j in range(0, weights.shape[1], 2):
                n, k = fragment_position(weights, i, j)
                byte = byte_tiles[step % stages, k // 2, left + n]
                weights[i, j] = signed_nibble(byte) * scale[i, 4 * j // alike]
                weights[i, j + 1] = signed_nibble(byte >> 4) * scale[i, 4 * j // alike]
        mma_async(sums, weights, a_tiles[step % stages].T)
        start(step + stages - 1)
        mma_wait(0)
    store_fragment(sums, out.T, col + left, row)

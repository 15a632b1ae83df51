"""Matrix products. A block makes one tile of the result, in one of three ways.

Each way walks along K through a ring of shared tiles, and copies the next while it multiplies.
`tile` is (rows, columns, depth, stages). Copies give zeros past an array's edges, and fragments
are stored only up to them, so no size needs special care.

A factor whose columns are contiguous is passed as its transpose, and `flips` says which ones are.
Where the result has too few tiles to keep a GPU busy, K is split into parts, which the blocks sum
separately.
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
    load_fragment,
    local,
    mma,
    mma_async,
    mma_wait,
    shared,
    shared_tile,
    store_fragment,
    store_vector,
    sync_threads,
    sync_warp,
    thread_idx,
    trailing_zeros,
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


def oriented(x, flipped):
    return x.T if flipped else x


def make_ring(a, b, place, tile, flips, spare=(0, 0)):
    """The number of steps along K, and what `fetch` needs. The rows of each factor's tiles may have
    `spare` bytes, so that they start in different banks."""
    (row, col, part, parts), (rows, columns, depth, stages) = place, tile
    a_shape = (depth, rows) if flips[0] else (rows, depth)
    b_shape = (columns, depth) if flips[1] else (depth, columns)
    a_tiles = shared_tile((stages, a_shape[0], a_shape[1] + spare[0] // a.itemsize), a.dtype)
    b_tiles = shared_tile((stages, b_shape[0], b_shape[1] + spare[1] // b.itemsize), b.dtype)
    whole = tiles_in(oriented(a, flips[0]).shape[1], depth)
    first = part * tiles_in(whole, parts)
    steps = min(tiles_in(whole, parts), whole - first)
    # The largest tiles go with a long K, where spare copies cost less than a test in each step.
    overruns = rows * columns >= 128 * 256
    return steps, (a, b, row, col, first, depth, steps, overruns, flips, a_tiles, b_tiles)


def fetch(ring, step):
    """Start the two copies for one step along K, if there is such a step."""
    a, b, row, col, first, depth, steps, overruns, flips, a_tiles, b_tiles = ring
    k, stage = (first + step) * depth, step % len(a_tiles)
    if overruns or step < steps:
        copy_async(a_tiles[stage], a, k if flips[0] else row, row if flips[0] else k)
        copy_async(b_tiles[stage], b, col if flips[1] else k, k if flips[1] else col)


def await_tiles(ring, step, ahead):
    """Those of a step. The copies for `ahead` more may go on, but the last steps have fewer."""
    steps, overruns, flips, a_tiles, b_tiles = ring[-5:]
    if overruns or (ahead and step + ahead < steps):
        copy_wait(2 * ahead)
    else:
        copy_wait(0)
    stage = step % len(a_tiles)
    return oriented(a_tiles[stage], flips[0]), oriented(b_tiles[stage], flips[1])


def own_line(thread, threads, i, along_k):
    """A thread's i-th row or column. Where those are contiguous, it has four neighbours."""
    return thread + threads * i if along_k else 4 * thread + (i // 4 * 4 * threads + i % 4)


def read_lines(values, tile, thread, threads, start, k, along_k):
    """Ready `values[:, k % 4]`. A GPU reads four neighbours in one load, whichever way they run."""
    for i in range(len(values)):
        line = own_line(thread, threads, i, along_k)
        if not along_k:
            values[i, k % 4] = tile[line, start + k]
        elif k % 4 == 0:
            for n in range(4):
                values[i, n] = tile[line, start + (k + n)]


def by_threads(a, b, out, place, tile, flips, V):
    """Plain arithmetic. Each thread keeps the sums of eight rows and a 16th of the columns."""
    rows, columns, depth, stages = tile
    steps, ring = make_ring(a, b, place, tile, flips, (0, 16 * flips[1]))
    # Neighbouring lanes share a row or a column, so one read of shared memory serves both.
    y, x = thread_idx.x // 32 * 2 + thread_idx.x % 2, thread_idx.x % 32 // 2
    number = f32 if a.dtype in (f16, bf16) else out.dtype
    sums = local((8, columns // 16), number)
    left, right = local((8, 4), number), local((columns // 16, 4), number)
    sums[:] = 0

    for step in range(stages - 1):
        fetch(ring, step)
    for step in range(steps):
        a_tile, b_tile = await_tiles(ring, step, stages - 2)
        fetch(ring, step + stages - 1)
        for start in range(depth // 8):
            for k in unroll(range(8)):
                read_lines(left, a_tile, y, rows // 8, 8 * start, k, not flips[0])
                read_lines(right, b_tile.T, x, 16, 8 * start, k, flips[1])
                # Going up and down in turn lets each product reuse a register of the last.
                for j in range(columns // 16):
                    for n in range(8):
                        i = n if j % 2 else 7 - n
                        sums[i, j] += left[i, k % 4] * right[j, k % 4]

    for i in unroll(range(8)):
        r = place[0] + own_line(y, rows // 8, i, not flips[0])
        for j in unroll(range(0, columns // 16, V)):
            c = place[1] + own_line(x, 16, j, flips[1])
            if r < out.shape[0] and c < out.shape[1]:
                if V == 1:
                    out[r, c] = sums[i, j]
                else:
                    store_vector(out, (r, c), sums[i, j : j + V])


def by_warps(a, b, out, place, tile, flips):
    """Tensor cores, fed from registers. Each of four warps makes a quarter of the tile."""
    rows, columns, depth, stages = tile
    # Narrow types have their rows shuffled instead.
    spare = (16 * flips[0], 16 * (not flips[1])) if a.itemsize == 8 else (0, 0)
    steps, ring = make_ring(a, b, place, tile, flips, spare)
    warp = thread_idx.x // 32
    top, left = warp // 2 * (rows // 2), warp % 2 * (columns // 2)
    slab = max(32 // a.itemsize, 8)
    sums = fragment((rows // 2, columns // 2), f32 if a.itemsize == 2 else out.dtype)
    a_part = fragment((rows // 2, slab), a.dtype)
    b_part = fragment((slab, columns // 2), b.dtype, order="F")

    for step in range(stages - 1):
        fetch(ring, step)
    for step in range(steps):
        a_tile, b_tile = await_tiles(ring, step, stages - 2)
        fetch(ring, step + stages - 1)
        for k in unroll(range(0, depth, slab)):
            load_fragment(a_part, a_tile, top, k)
            load_fragment(b_part, b_tile, k, left)
            mma(sums, a_part, b_part)
    store_fragment(sums, out, place[0] + top, place[1] + left)


def store_unaligned(sums, out, row, col, warps):
    """A lane's own few bytes would fill no sector, so the warp stores whole runs of a row."""
    lane, lines = thread_idx.x % 32, shared((warps, 16, 72), out.dtype)[thread_idx.x // 32]
    for left in unroll(range(0, 4 * sums.shape[1], 64)):
        for i in unroll(range(2)):
            for j in unroll(range(16)):
                lines[fragment_position(sums, i, j)] = sums[i, left // 4 + j]
        sync_warp()
        for r in range(min(16, len(out) - row)):
            for c in (lane, lane + 32):
                if col + left + c < out.shape[1]:
                    out[row + r, col + left + c] = lines[r, c]
        sync_warp()


def by_block(a, b, out, place, tile, flips, V):
    """Tensor cores that read shared memory themselves, as Hopper's do. A warp has 16 rows.

    Two products are under way at a time, so the copies run two stages less than the ring ahead.
    """
    rows, columns, _, stages = tile
    steps, ring = make_ring(a, b, place, tile, flips)
    sums = fragment((16, columns), f32)

    for step in range(stages - 2):
        fetch(ring, step)
    for step in range(steps):
        a_tile, b_tile = await_tiles(ring, step, stages - 3)
        mma_async(sums, a_tile, b_tile)
        fetch(ring, step + stages - 2)
        mma_wait(1)
    mma_wait(0)
    top = place[0] + thread_idx.x // 32 * 16
    if V < 4 and out.itemsize == 2 and columns % 64 == 0:
        store_unaligned(sums, out, top, place[1], rows // 16)
    else:
        store_fragment(sums, out, top, place[1])


def multiply(a, b, out, place, way, tile, flips=(False, False), V=1):
    """`place` has the tile's first row and column, its part of K, and the number of parts."""
    if way == "block":
        by_block(a, b, out, place, tile, flips, V)
    elif way == "warps":
        by_warps(a, b, out, place, tile, flips)
    else:
        by_threads(a, b, out, place, tile, flips, V)


def matmul(a, b, out, way: const, tile: const, flips: const = (False, False), V: const = 1):
    """`out[n] = a[n] @ b[n]`, where a shorter stack repeats. If `out` is longer than both, it gets
    a whole stack for each part of K. Its rows are aligned for vectors of length V."""
    down, across = tiles_in(out.shape[1], tile[0]), tiles_in(out.shape[2], tile[1])
    n, count = block_idx.x // (down * across), max(len(a), len(b))
    y, x = tile_of(block_idx.x % (down * across), down, across)
    place = y * tile[0], x * tile[1], n // count, len(out) // count
    multiply(a[n % len(a)], b[n % len(b)], out[n], place, way, tile, flips, V)


def matmul_by_teams(a, b, out, ROWS: const, TEAM: const, ALONG: const):
    """The same with no tiles, for a few rows of `a`, as in a product with a vector, or for tiny
    matrices. TEAM threads of a block of 256 take turns along K, for ROWS elements of one column.

    Neighbouring threads read neighbours in `b`: those in a team if it is contiguous ALONG K.
    """
    teams, count = 256 // TEAM, max(len(a), len(b))
    team, member = divmod(thread_idx.x, TEAM) if ALONG else divmod(thread_idx.x, teams)[::-1]
    rest, col = divmod(block_idx.x * teams + team, out.shape[2])
    n, group = divmod(rest, tiles_in(out.shape[1], ROWS))
    share = tiles_in(b.shape[1], len(out) // count)
    start, left, right = n // count * share, a[n % len(a)], b[n % len(b)]
    sums = local(ROWS, f32 if a.dtype in (f16, bf16) else out.dtype)
    sums[:] = 0
    steps, stop = min(8, 32 // ROWS), min(start + share, b.shape[1])
    lefts, rights = local((steps, ROWS), a.dtype), local(steps, b.dtype)

    def load(k, count):
        for step in unroll(range(count)):
            rights[step] = right[k + step * TEAM, col]
            for r in unroll(range(ROWS)):
                lefts[step, r] = left[min(group * ROWS + r, len(left) - 1), k + step * TEAM]

    def add(count):
        for step in unroll(range(count)):
            for r in unroll(range(ROWS)):
                sums[r] += sums.dtype(lefts[step, r]) * rights[step]

    # An iteration loads what the next one adds, so that all of those loads are under way at once.
    whole = max(stop - start, 0) // (steps * TEAM) * (steps * TEAM)
    if whole:
        load(start + member, steps)
        for k in range(start + member + steps * TEAM, start + whole, steps * TEAM):
            add(steps)
            load(k, steps)
        add(steps)
    for k in range(start + whole + member, stop, TEAM):
        load(k, 1)
        add(1)

    if TEAM > 1:
        others, apart = shared((ROWS, 256), sums.dtype), 1 if ALONG else teams
        for step in unroll(range(trailing_zeros(TEAM))):
            half = TEAM >> step + 1
            if half <= member < 2 * half:
                others[:, thread_idx.x] = sums
            sync_threads()
            if member < half:
                for r in unroll(range(ROWS)):
                    sums[r] += others[r, thread_idx.x + half * apart]
    for r in unroll(range(ROWS)):
        if member == 0 and n < len(out) and group * ROWS + r < out.shape[1]:
            out[n, group * ROWS + r, col] = sums[r]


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
    multiply(
        x,
        weights,
        out,
        (y * tile[0], part * tile[1], 0, 1),
        way,
        tile,
        V=1 if way == "threads" else 4,
    )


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

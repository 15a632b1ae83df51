"""softmax(q @ k.T * scale) @ v for stacks of heads, without ever storing the scores.

Each query keeps the highest score so far, and its sums relative to that score. When a higher one
comes, the sums are scaled down to match. It starts finite, or a first score of -inf would give a
NaN. Arrays have the shape (batch, heads, length, size), and several heads of q may share one of k
and v.
"""

import math

import numpy as np

from kaio_nb.lang import (
    block_idx,
    const,
    copy_async,
    copy_wait,
    f16,
    f32,
    f64,
    fast_exp2,
    fragment,
    fragment_position,
    grid_dim,
    load_fragment,
    local,
    mma,
    mma_async,
    mma_wait,
    shared_tile,
    shfl_idx,
    shfl_xor,
    store_fragment,
    sync_warp,
    thread_idx,
    unroll,
    warp_any,
    warp_reduce_max,
    warp_reduce_sum,
)

LOG2_E = 1.4426950408889634


def hide_keys(scores, first_query, first_key, key_count, causal):
    """Scores of keys past the end, or after their query, must count for nothing."""
    for i in range(2):
        row, _ = fragment_position(scores, i, 0)
        end = min(key_count, first_query + row + 1) if causal else key_count
        for j in range(scores.shape[1]):
            if fragment_position(scores, i, j)[1] >= end - first_key:
                scores[i, j] = -math.inf


def own_head(q, k, v, out, number):
    """The four matrices of a head. Heads are numbered through the whole batch."""
    layer, head = divmod(number, q.shape[1])
    source = head // (q.shape[1] // k.shape[1])
    return q[layer, head], k[layer, source], v[layer, source], out[layer, head]


def power(x, dtype):
    """2**x, with as many digits as the inputs' type needs."""
    return math.exp2(x) if dtype == f64 else fast_exp2(f32(x))


def soften(scores, highest, totals, sums, scale, dtype):
    """Turn scores into weights. A lane has parts of two rows, and four lanes have a whole one."""
    for i in range(2):
        high = highest[i]
        for j in range(scores.shape[1]):
            high = max(high, scores[i, j])
        high = max(high, shfl_xor(high, 1))
        high = max(high, shfl_xor(high, 2))
        shrink = power((highest[i] - high) * scale, dtype)
        highest[i] = high
        totals[i] *= shrink
        shift = high * scale
        for j in range(scores.shape[1]):
            scores[i, j] = power(scores[i, j] * scale - shift, dtype)
            totals[i] += scores[i, j]
        for j in range(sums.shape[1]):
            sums[i, j] *= shrink


def add_scores(scores, q_tile, k_tile, keys, width):
    """For f32 too the tensor cores multiply in f64, as their tf32 would drop digits."""
    if q_tile.itemsize == 2:
        mma_async(scores, q_tile, k_tile.T)
        return
    left, right = fragment((16, 8), f64), fragment((8, keys), f64, order="F")
    for column in unroll(range(0, width, 8)):
        load_fragment(left, q_tile, thread_idx.x // 32 * 16, column)
        load_fragment(right, k_tile.T, column, 0)
        mma(scores, left, right)


def add_values(sums, scores, v_tile, keys, width):
    if v_tile.itemsize == 2:
        weights = fragment((16, keys), v_tile.dtype)
        weights[:] = scores
        mma_async(sums, weights, v_tile)
        mma_wait(0)
        return
    right = fragment((8, width), f64, order="F")
    for key in unroll(range(0, keys, 8)):
        load_fragment(right, v_tile, key, 0)
        mma(sums, scores[:, key // 4 : key // 4 + 2], right)


def is_too_high(highest, scale):
    """With huge scores, `soften` has too coarse a `shift`."""
    return not abs(highest) * scale < 2**20


def flash_attention(q, k, v, out, states, scale, causal: const, tile: const, SPLIT: const = False):
    """On tensor cores. A block takes `queries` rows, 16 for each warp, past `keys` at a time.

    Where those are too few blocks, the keys are SPLIT into parts along the grid's y. `out` and
    `states` then have a batch for each part, which `join_parts` puts together.
    """
    queries, keys, width, value_width = tile
    blocks = (q.shape[2] + queries - 1) // queries
    head = block_idx.x // blocks
    top = (blocks - 1 - block_idx.x % blocks) * queries  # when causal, the longest go first
    own_top, results = top + thread_idx.x // 32 * 16, out[block_idx.y * len(q) :] if SPLIT else out
    q_rows, k_rows, v_rows, out_rows = own_head(q, k, v, results, head)
    key_count = min(len(k_rows), top + queries) if causal else len(k_rows)
    first, steps = 0, (key_count + keys - 1) // keys
    if SPLIT:
        share = (steps + grid_dim.y - 1) // grid_dim.y
        first, steps = block_idx.y * share, min(share, steps - block_idx.y * share)

    # Halves have their rows shuffled, and wider types have spare columns, to spread over the banks.
    real, spare = (f32, 0) if q.itemsize == 2 else (f64, 1)
    q_tile = shared_tile((queries, width + spare * 8), q.dtype)
    k_tiles = shared_tile((2, keys, width + spare * 8), q.dtype)
    v_tiles = shared_tile((2, keys, value_width + spare * 16 // q.itemsize), q.dtype)
    sums = fragment((16, value_width), real)
    highest, totals = local(2, real), local(2, real)
    highest[:], totals[:] = -1e38 / max(scale, 1), 0  # finite when scaled too

    def fetch(step):
        # This tile's steps are the quickest, and a spare copy costs less than the test.
        if tile[:3] == (128, 128, 64) or step < steps:
            copy_async(k_tiles[step % 2], k_rows, (first + step) * keys, 0)
            copy_async(v_tiles[step % 2], v_rows, (first + step) * keys, 0)

    copy_async(q_tile, q_rows, top, 0)
    fetch(0)
    for step in range(steps):
        copy_wait(0)
        scores, key = fragment((16, keys), real), (first + step) * keys
        if spare:
            fetch(step + 1)
        add_scores(scores, q_tile, k_tiles[step % 2], keys, width)
        if not spare:
            fetch(step + 1)
            mma_wait(0)
        if key + keys > (min(key_count, top + 1) if causal else key_count):
            hide_keys(scores, own_top, key, key_count, causal)
        soften(scores, highest, totals, sums, scale * LOG2_E, q.dtype)
        add_values(sums, scores, v_tiles[step % 2], keys, value_width)

    probe = real(0)
    for i in range(2):
        total = totals[i] + shfl_xor(totals[i], 1)
        total += shfl_xor(total, 2)
        if SPLIT:
            row, column = fragment_position(sums, i, 0)
            if column == 0 and own_top + row < len(q_rows):
                state = states[head * len(q_rows) + own_top + row, block_idx.y]
                state[0], state[1] = highest[i], total
        else:
            share = 1 / total
            probe += math.nan if is_too_high(highest[i], scale) else 0
            for j in range(sums.shape[1]):
                sums[i, j] *= share
                if q.dtype != f16:  # any other type's products may overflow
                    probe += sums[i, j] * 0
    store_fragment(sums, out_rows, own_top, 0)
    if not SPLIT and warp_any(probe != probe):
        sync_warp()
        for row in range(own_top, min(own_top + 16, len(q_rows))):
            attend(q_rows, k_rows, v_rows, out_rows, row, scale, causal, (width + 31) // 32)


def join_parts(q, k, v, out, parts, states, scale, causal: const, shares: const):
    """A block is one warp, and takes one query. Each lane weighs one of the parts."""
    (head, row), lane, count = divmod(block_idx.x, q.shape[2]), thread_idx.x, states.shape[1]
    q_rows, k_rows, v_rows, out_rows = own_head(q, k, v, out, head)
    state = states[block_idx.x, min(lane, count - 1)]
    highest = warp_reduce_max(state[0])
    weight = math.exp((state[0] - highest) * scale) if lane < count else 0
    weight /= warp_reduce_sum(weight * state[1])

    sums, (layer, head) = local(shares, states.dtype), divmod(head, q.shape[1])
    sums[:] = 0
    for part in range(count):
        line, factor = parts[part * len(q) + layer, head, row], shfl_idx(weight, part)
        for j in range(shares):
            sums[j] += factor * line[min(lane + 32 * j, len(line) - 1)]
    probe = math.nan if is_too_high(highest, scale) else highest * 0
    for j in range(shares):
        probe += sums[j] * 0
        if lane + 32 * j < out.shape[3]:
            out_rows[row, lane + 32 * j] = sums[j]
    if warp_any(probe != probe):
        attend(q_rows, k_rows, v_rows, out_rows, row, scale, causal, shares)


def attend(q, k, v, out, row, scale, causal, shares):
    """A warp takes one query, and a lane `shares` of each row's elements. If a score or a sum
    overflows, it goes round again with the query and the weights scaled down."""
    lane, real = thread_idx.x % 32, f64 if q.dtype == f64 else f32
    query, sums = local(shares, real), local(shares, real)
    root, lighter = real(1), real(1)  # the query is divided by root**2

    for attempt in range(2):
        for j in range(shares):
            element = q[row, lane + 32 * j] if lane + 32 * j < q.shape[1] else 0
            query[j] = element * (1 / root) * (1 / root) * scale
        sums[:] = 0
        highest, total = real(np.finfo(real).min), real(0)

        for key in range(min(len(k), row + 1) if causal else len(k)):
            part = real(0)
            for j in range(shares):
                if lane + 32 * j < k.shape[1]:
                    part += query[j] * k[key, lane + 32 * j]
            score = warp_reduce_sum(part)
            ratio = math.exp(-abs(score - highest) * root * root)
            shrink = ratio if score > highest else 1
            weight = lighter if score > highest else ratio * lighter
            highest, total = max(highest, score), total * shrink + weight
            for j in range(shares):
                if lane + 32 * j < v.shape[1]:
                    sums[j] = sums[j] * shrink + weight * v[key, lane + 32 * j]

        probe, largest = highest * 0, real(1)
        for j in range(shares):
            if lane + 32 * j < v.shape[1]:
                result = sums[j] / total + highest * 0 if len(k) else 0
                out[row, lane + 32 * j], probe = result, probe + result * 0
        if attempt or not warp_any(probe != probe):
            break
        for column in range(q.shape[1]):
            largest = max(largest, abs(q[row, column]))
        root, lighter = math.ldexp(real(1), math.frexp(largest)[1] // 2 + 8), real(2**-32)


def attention_by_rows(q, k, v, out, scale, causal: const, shares: const):
    """For any type and GPU. A block is one warp."""
    head, row = divmod(block_idx.x, q.shape[2])
    q_rows, k_rows, v_rows, out_rows = own_head(q, k, v, out, head)
    attend(q_rows, k_rows, v_rows, out_rows, row, scale, causal, shares)

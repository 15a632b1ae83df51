"""Reductions along one axis, in parts of `chunk` elements.

A long axis is cut up to give every processor work, and a second launch reduces the parts' results.
That needs no atomics, so floats add up the same way in every run. `combine` joins two values of
type T, and START is the value that it ignores.

With RESCUE, a total that overflows is taken again, and `spilled` and `spills` carry it from one
launch to the next. With BOOLS, `x` holds the bytes of bools, which vectors cannot.
"""

import numpy as np

from kaio_nb.lang import (
    block_idx,
    const,
    global_idx,
    load_vector,
    local,
    shared,
    sync_threads,
    thread_idx,
    unroll,
)
from kaio_nb.ops.kernels.overflow import is_out_of_range, reduce_again
from kaio_nb.ops.kernels.teams import number, skipping, team_reduce, vector_part

NOWHERE = 2**31 - 1  # a place after all the others of a chunk


def finish(total, count):
    """A mean gives the count to divide by, and the other reductions give 0."""
    if total.dtype(0.5):  # only a float can hold that
        return total / count if count else total
    return total


def reduce_rows(
    x, out, spilled, spills, chunk, count,
    combine: const, START: const, T: const, TEAM: const, V: const,
    RESCUE: const = False, BOOLS: const = False,
):  # fmt: skip
    """A team reduces one part of one row of `x` to `out[row, part]`."""
    team, member = divmod(global_idx.x, TEAM)
    row, part = divmod(team, out.shape[1])
    start = part * chunk
    stop = min(start + chunk, x.shape[1]) if row < len(x) else start
    first, last = vector_part(row * (x.strides[0] // x.itemsize), start, stop, V)

    total = T(START)
    for column in range(first + member * V, last, TEAM * V):
        values = load_vector(x, (row, column), V)
        joined = number(values[0], T, BOOLS)
        for value in values[1:]:
            joined = combine(joined, number(value, T, BOOLS))
        total = combine(total, joined)
    for i in range(start + member, stop - (last - first), TEAM):
        total = combine(total, number(x[row, skipping(i, first, last)], T, BOOLS))

    total = team_reduce(total, combine, TEAM)
    if member == 0 and row < len(x):
        out[row, part] = finish(total, count)
        if RESCUE and is_out_of_range(total, START == 1):
            line, at = x[row, start:stop], row * x.shape[1] + start
            out[row, part] = reduce_again(line, spilled, at, 1, spills, team, count, START == 1, T)


def place_of(number, out, STRIP=0):
    """The layer, part and column of an element of `out`. With a STRIP, a block keeps to that many
    columns of one row, so the last in each row has some past its end."""
    if STRIP:
        rest, strip = divmod(block_idx.x, (out.shape[2] + STRIP - 1) // STRIP)
        column = strip * STRIP + (number - block_idx.x * STRIP)
    else:
        rest, column = divmod(number, out.shape[2])
    layer, part = divmod(rest, out.shape[1])
    return layer, part, column


def reduce_columns(
    x, out, spilled, spills, chunk, count,
    combine: const, START: const, T: const, ACROSS: const, DOWN: const, V: const,
    RESCUE: const = False, BOOLS: const = False, STRIP: const = 0,
):  # fmt: skip
    """Reduces `x[layer, :, column]`. Neighbouring threads take neighbouring columns, which keeps
    the loads together, and the DOWN rows of threads in a block take turns at the rows of `x`."""
    _, n, width = x.shape
    down, across = divmod(thread_idx.x, ACROSS)
    layer, part, column = place_of((block_idx.x * ACROSS + across) * V, out, STRIP)

    totals = local(V, T)
    totals[:] = T(START)
    if column < width if STRIP else layer < len(x):
        for row in range(part * chunk + down, min((part + 1) * chunk, n), DOWN):
            for k, value in enumerate(load_vector(x, (layer, row, column), V)):
                totals[k] = combine(totals[k], number(value, T, BOOLS))

    partials = shared((DOWN, ACROSS * V), T)
    for k in unroll(range(V)):
        partials[down, across * V + k] = totals[k]
    sync_threads()
    for place in range(thread_idx.x, ACROSS * V, ACROSS * DOWN):
        to = block_idx.x * ACROSS * V + place
        layer, part, column = place_of(to, out, STRIP)
        if column < width if STRIP else layer < len(x):
            total = partials[0, place]
            for other in range(1, DOWN):
                total = combine(total, partials[other, place])
            result = finish(total, count)
            if RESCUE and is_out_of_range(total, START == 1):
                line = x[layer, part * chunk : min((part + 1) * chunk, n), column]
                at = (layer * n + part * chunk) * width + column
                to = (layer * out.shape[1] + part) * width + column if STRIP else to
                result = reduce_again(line, spilled, at, width, spills, to, count, START == 1, T)
            out[layer, part, column] = result


def beats(value, best, better):
    """As in numpy, a NaN beats every number."""
    return better(value, best) or (value != value and best == best)


def find_in_rows(
    x, before, values, places, chunk,
    better: const, T: const, TEAM: const, V: const, BOOLS: const = False,
):  # fmt: skip
    """The best value in one part of one row, and the first place that has it.

    In the second launch, `x` holds the first one's values, and `before` has their places.
    """
    team, member = divmod(global_idx.x, TEAM)
    row, part = divmod(team, values.shape[1])
    start, row_is_real = part * chunk, row < len(x)
    length = min(chunk, x.shape[1] - start) if row_is_real else 0

    best, place = number(x[row, start] if row_is_real else 0, T, BOOLS), 0
    for offset in range(member * V, length, TEAM * V):
        for k, value in enumerate(load_vector(x, (row, start + offset), V)):
            if beats(number(value, T, BOOLS), best, better):
                best, place = number(value, T, BOOLS), offset + k

    winner = team_reduce(best, lambda a, b: b if beats(b, a, better) else a, TEAM)
    place = team_reduce(np.int32(NOWHERE if beats(winner, best, better) else place), min, TEAM)
    # A row may be too long for an i32. The `%` lets the compiler see when it is not.
    column = start + int(place) % chunk
    if member == 0 and row_is_real:
        values[row, part] = winner
        places[row, part] = before[row, column] if before.size else column


def find_in_columns(
    x, before, values, places, chunk, better: const, T: const, ACROSS: const, DOWN: const
):
    """The same down columns, with a block's threads placed as in `reduce_columns`."""
    down, across = divmod(thread_idx.x, ACROSS)
    own = block_idx.x * ACROSS + across
    layer, part, column = place_of(min(own, values.size - 1), values)
    start, n = part * chunk, x.shape[1]

    best, place = T(x[layer, start, column]), 0
    for offset in range(down, min(chunk, n - start), DOWN):
        value = T(x[layer, start + offset, column])
        if beats(value, best, better):
            best, place = value, offset

    bests, offsets = shared((DOWN, ACROSS), T), shared((DOWN, ACROSS), np.int32)
    bests[down, across], offsets[down, across] = best, place
    sync_threads()
    if down == 0 and own < values.size:
        for other in range(1, DOWN):
            value, offset = bests[other, across], int(offsets[other, across])
            if beats(value, best, better) or (offset < place and not beats(best, value, better)):
                best, place = value, offset
        row = start + place % chunk
        values[layer, part, column] = best
        places[layer, part, column] = before[layer, row, column] if before.size else row

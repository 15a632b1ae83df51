"""Running sums along rows.

A long row takes three launches: the sum of each chunk, the running sums of those, and then this
kernel, with each chunk starting from the total before it. So no block ever waits for another.
"""

from kaio_nb.lang import (
    const,
    global_idx,
    lane_id,
    load_vector,
    local,
    shfl_idx,
    shfl_up,
    store_vector,
    trailing_zeros,
    unroll,
)


def sum_before(value, TEAM):
    """The sum over the team's earlier threads, and the sum over all of them."""
    member = lane_id % TEAM
    for step in unroll(range(trailing_zeros(TEAM))):
        lower = shfl_up(value, 1 << step)
        if member >= 1 << step:
            value += lower
    before = shfl_up(value, 1)
    return (before if member else 0), shfl_idx(value, lane_id | (TEAM - 1))


def scan_rows(x, carries, out, chunk, T: const, TEAM: const, STEPS: const, V: const):
    """A team of at most a warp walks along one chunk. `carries[row, part]` is the sum up to the
    end of that part, and is not read if a row has only one."""
    rows, n = x.shape
    team, member = divmod(global_idx.x, TEAM)
    row, part = divmod(team, (n + chunk - 1) // chunk)
    stop = min((part + 1) * chunk, n) if row < rows else 0
    carry = T(carries[row, part - 1] if part and row < rows else 0)

    values = local((STEPS, V), T)
    for offset in range(0, chunk, STEPS * TEAM * V):
        first = part * chunk + offset + member * V
        # All the loads come first, so that they are under way together.
        for step in unroll(range(STEPS)):
            place = min(row, rows - 1), min(first + step * TEAM * V, n - V)
            values[step, :] = load_vector(x, place, V)
        for step in unroll(range(STEPS)):
            for k in unroll(range(1, V)):
                values[step, k] += values[step, k - 1]
            before, total = sum_before(values[step, V - 1], TEAM)
            for k in unroll(range(V)):
                values[step, k] += carry + before
            carry += total
            if first + step * TEAM * V < stop:
                store_vector(out, (row, first + step * TEAM * V), values[step])

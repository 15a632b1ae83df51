"""Softmax and the norms, which need totals over a row before they can write any of it.

The time goes on moving memory. So a row that fits in a team's registers is read only once, and
only longer ones are read again. T is the type to compute in, and V is the length of a vector.
"""

import math

import numpy as np

from kaio_nb.lang import (
    const,
    f16,
    global_idx,
    load_vector,
    local,
    rsqrt,
    store_vector,
    thread_idx,
    unroll,
)
from kaio_nb.ops.kernels.overflow import compensated_add, smallest_normal
from kaio_nb.ops.kernels.teams import skipping, team_reduce, vector_part


def column_of(step, TEAM, V):
    """At each step, neighbouring threads take neighbouring vectors."""
    return (step * TEAM + thread_idx.x % TEAM) * V


def own_row(x, out, TEAM):
    """This team's row of each, and whether it has one. The rows may be counted on two axes."""
    row, rows = global_idx.x // TEAM, len(x) if x.ndim == 2 else len(x) * x.shape[1]
    at = min(row, rows - 1) if x.ndim == 2 else divmod(min(row, rows - 1), x.shape[1])
    return x[at], out[at], row < rows


def load_share(line, T, TEAM, STEPS, V):
    """This thread's share of a row. Past the end it repeats the last vector: with no branch
    between them, all the loads are under way at once."""
    values = local((STEPS, V), T)
    for step in unroll(range(STEPS)):
        values[step, :] = load_vector(line, min(column_of(step, TEAM, V), len(line) - V), V)
    return values


def row_total(values, term, n, TEAM, STEPS, V):
    """The sum of `term` over a row that the team holds, less the repeats."""
    total = 0
    for step in unroll(range(STEPS)):
        part = term(values[step, 0])
        for k in unroll(range(1, V)):
            part += term(values[step, k])
        total += part if column_of(step, TEAM, V) < n else 0
    return team_reduce(total, np.add, TEAM)


def softmax_rows(x, out, T: const, TEAM: const, STEPS: const, V: const):
    line, result, is_real = own_row(x, out, TEAM)
    values, n = load_share(line, T, TEAM, STEPS, V), len(line)

    # Taking the largest value from all of them changes no result, and keeps exp from overflowing.
    largest = values[0, 0]
    for step in unroll(range(STEPS)):
        for k in unroll(range(V)):
            largest = max(largest, values[step, k])
    largest = team_reduce(largest, max, TEAM)

    for step in unroll(range(STEPS)):
        for k in unroll(range(V)):
            values[step, k] = math.exp(values[step, k] - largest)
    scale = 1 / row_total(values, T, n, TEAM, STEPS, V)

    for step in unroll(range(STEPS)):
        for k in unroll(range(V)):
            values[step, k] *= scale
        column = column_of(step, TEAM, V)
        if is_real and column < n:
            store_vector(result, column, values[step])


def absorb(largest, total, values):
    """Add to a sum of `exp(value - largest)`, which is rescaled as the largest value grows."""
    before = largest
    for value in values:
        largest = max(largest, value)
    total *= math.exp(before - largest)
    for value in values:
        total += math.exp(value - largest)
    return largest, total


def softmax_long_rows(x, out, T: const, TEAM: const, V: const):
    """One pass finds both totals, and the second writes. Rows may have any length: the elements
    that are left at their ends go one at a time."""
    line, result, is_real = own_row(x, out, TEAM)
    (row, member), n = divmod(global_idx.x, TEAM), len(line) if is_real else 0
    first, last = vector_part(row * n, 0, n, V)

    largest, total = T(np.finfo(T).min), T(0)
    for column in range(first + member * V, last, TEAM * V):
        largest, total = absorb(largest, total, load_vector(line, column, V))
    for i in range(member, n - (last - first), TEAM):
        largest, total = absorb(largest, total, (line[skipping(i, first, last)],))
    overall = team_reduce(largest, max, TEAM)
    scale = 1 / team_reduce(total * math.exp(largest - overall), np.add, TEAM)

    # Backward, because the cache is most likely to still have what was read last.
    vector = local(V, T)
    for column in range(last - (member + 1) * V, first - 1, -TEAM * V):
        for k, value in enumerate(load_vector(line, column, V)):
            vector[k] = math.exp(value - overall) * scale
        store_vector(result, column, vector)
    for i in range(member, n - (last - first), TEAM):
        column = skipping(i, first, last)
        result[column] = math.exp(line[column] - overall) * scale


def store_scaled(result, column, values, scale, weight, bias, V):
    """Write `values * scale * weight + bias`. An empty weight or bias is left out."""
    for k in unroll(range(V)):
        values[k] *= scale
    if len(weight):
        for k, factor in enumerate(load_vector(weight, column, V)):
            values[k] *= factor
    if len(bias):
        for k, term in enumerate(load_vector(bias, column, V)):
            values[k] += term
    store_vector(result, column, values)


def centre(values, n, T, TEAM, STEPS, V):
    """Take the mean away from a row that the team holds."""
    mean = row_total(values, T, n, TEAM, STEPS, V) / n
    for step in unroll(range(STEPS)):
        for k in unroll(range(V)):
            values[step, k] -= mean


def is_extreme(x, variance):
    """Whether squares overflowed, or were so small that they lost digits. A float16's cannot."""
    return x.dtype != f16 and not smallest_normal(variance) * 2**26 <= abs(variance) < math.inf


def mean_alone(line, term, T):
    total = lost = T(0)
    for i in range(len(line)):
        total, lost = compensated_add(total, lost, term(line[i]))
        if total != total:
            break
    return total / len(line)


def normalise_extreme(line, weight, bias, out, eps, variance, CENTRE, T, TEAM):
    """Scales the row by a power of two, and what it squares by that again. This is rare, so each
    thread finds the totals by itself, and no other team has to take part."""
    step = 2.0 ** (45 if line.itemsize < 8 else 358)
    factor = T(step) if abs(variance) < 1 else T(1 / step)
    # Tiny differences may be between large values, so those are scaled up after the subtraction.
    before, after = min(factor, 1), max(factor, 1)
    mean = rest = T(0)
    if CENTRE:
        mean = mean_alone(line, lambda v: v * before, T)
        rest = mean_alone(line, lambda v: (v * before - mean) * after, T)

    def centred(value):
        return (value * before - mean) * after - rest

    squares = mean_alone(line, lambda v: (centred(v) * factor) ** 2, T)
    scaled_eps = max(eps * factor * factor * factor * factor, min(eps, smallest_normal(variance)))
    scale = rsqrt(squares + scaled_eps) * factor
    for column in range(thread_idx.x % TEAM, len(line), TEAM):
        value = centred(line[column]) * scale
        if len(weight):
            value *= weight[column]
        out[column] = value + bias[column] if len(bias) else value


def normalise_rows(
    x, weight, bias, out, eps, CENTRE: const, T: const, TEAM: const, STEPS: const, V: const
):
    """RMS norm. With CENTRE it takes the mean away first, which makes it layer norm."""
    line, result, is_real = own_row(x, out, TEAM)
    values, n = load_share(line, T, TEAM, STEPS, V), len(line)

    if CENTRE:
        centre(values, n, T, TEAM, STEPS, V)
        # The mean was rounded, and where it dwarfs the spread, what is left of it matters.
        # Halves have fewer digits than T, so for them it does not.
        if x.itemsize > 2:
            centre(values, n, T, TEAM, STEPS, V)
    variance = row_total(values, np.square, n, TEAM, STEPS, V) / n + eps
    if is_extreme(x, variance) and is_real:
        normalise_extreme(line, weight, bias, result, eps, variance, CENTRE, T, TEAM)
        return

    scale = rsqrt(variance)
    for step in unroll(range(STEPS)):
        column = column_of(step, TEAM, V)
        if is_real and column < n:
            store_scaled(result, column, values[step], scale, weight, bias, V)


def normalise_long_rows(x, weight, bias, out, eps, CENTRE: const, T: const, TEAM: const, V: const):
    """The same in passes over the row, of which the later ones find it in the cache."""
    line, result, is_real = own_row(x, out, TEAM)
    n, first, stop = len(line), column_of(0, TEAM, V), len(line) if is_real else 0

    mean = rest = squares = T(0)
    if CENTRE:
        for column in range(first, stop, TEAM * V):
            mean += sum(load_vector(line, column, V))
        mean = team_reduce(mean, np.add, TEAM) / n
    if CENTRE and x.itemsize > 2:
        for column in range(first, stop, TEAM * V):
            for value in load_vector(line, column, V):
                rest += value - mean
        rest = team_reduce(rest, np.add, TEAM) / n
    for column in range(first, stop, TEAM * V):
        for value in load_vector(line, column, V):
            squares += (value - mean - rest) ** 2
    variance = team_reduce(squares, np.add, TEAM) / n + eps
    if is_extreme(x, variance) and is_real:
        normalise_extreme(line, weight, bias, result, eps, variance, CENTRE, T, TEAM)
        return

    scale, values = rsqrt(variance), local(V, T)
    for column in range(first, stop, TEAM * V):
        for k, value in enumerate(load_vector(line, column, V)):
            values[k] = value - mean - rest
        store_scaled(result, column, values, scale, weight, bias, V)

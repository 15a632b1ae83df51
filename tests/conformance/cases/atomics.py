"""Atomics under contention, and threads that wait for each other."""

import numpy as np

from tests.conformance.case import Case, Near
from tests.conformance.values import DTYPES, digits, ramp, scattered, zeros

BINS = 7
UPDATES = {"add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum}
BIT_UPDATES = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def contended(type):
    """Each operation updates a few bins: once in global memory, and once through shared memory."""
    updates = UPDATES if type[0] == "f" else UPDATES | BIT_UPDATES
    lines = [
        "def kernel(a, bins, direct, staged):",
        f"    s = shared(({len(updates)}, {BINS}), {type})",
        "    t, i = thread_idx.x, global_idx.x",
        f"    if t < {BINS}:",
        *(f"        s[{n}, t] = staged[{n}, block_idx.x, t]" for n in range(len(updates))),
        "    sync_threads()",
        "    if a[i] != 3:",
        *(f"        atomic_{name}(direct, ({n}, bins[i]), a[i])" for n, name in enumerate(updates)),
        *(f"        atomic_{name}(s[{n}], bins[i], a[i])" for n, name in enumerate(updates)),
        "    sync_threads()",
        f"    if t < {BINS}:",
        *(f"        staged[{n}, block_idx.x, t] = s[{n}, t]" for n in range(len(updates))),
    ]

    def arguments():
        a = digits(2000, type, 200) - 120 if type[0] == "f" else scattered(2000, type)
        start = np.full((len(updates), 20, BINS), 85, DTYPES[type])
        return {
            "a": a,
            "bins": digits(2000, high=BINS, seed=1),
            "direct": start[:, 0].copy(),
            "staged": start,
        }

    def expected(a, bins, direct, staged):
        taken = a != 3
        for n, update in enumerate(updates.values()):
            update.at(direct[n], bins[taken], a[taken])
            update.at(staged[n], ((ramp(2000) // 100)[taken], bins[taken]), a[taken])

        def describe(index):
            return f"atomic_{list(updates)[index[0]]} at {index[1:]}"

        return {
            "direct": Near(direct, describe=describe),
            "staged": Near(staged, describe=describe),
        }

    return Case(
        f"contended-{type}",
        "\n".join(lines),
        arguments,
        expected,
        grid=20,
        block=100,
        findings="overflow" * (type[0] == "i"),
    )


def old_values(type):
    """Whatever the order, each old value is seen once."""
    count = 600
    return Case(
        f"old-values-{type}",
        """
        def kernel(cells, seen, own):
            i = global_idx.x
            seen[0, i] = atomic_add(cells, 0, 1)
            seen[1, i] = atomic_exch(cells, 1, i + 1)
            seen[2, i] = atomic_cas(cells, 2, 0, 5)
            seen[3, i] = atomic_max(own, i, 4) + 10 * atomic_min(own, i, 6)
            seen[3, i] += 100 * atomic_cas(own, i, 5, 9) + 1000 * atomic_sub(own, i, 1)
        """,
        lambda: {
            "cells": zeros(3, type),
            "seen": zeros((4, count), type),
            "own": digits(count, type),
        },
        lambda own, **_: _after_old_values(own, count),
        grid=8,
        block=75,
        observe=lambda cells, seen, own: {
            "tickets": np.sort([*seen[0], cells[0]]),
            "exchanged": np.sort([*seen[1], cells[1]]),
            "swapped": np.sort([*seen[2], cells[2]]),
            "chain": seen[3],
            "own": own,
        },
    )


def _after_old_values(own, count):
    raised = np.maximum(own, 4)
    lowered = np.minimum(raised, 6)
    swapped = np.where(lowered == 5, 9, lowered)
    return {
        "tickets": ramp(count + 1),
        "exchanged": ramp(count + 1),
        "swapped": [0] + [5] * count,
        "chain": own + 10 * raised + 100 * lowered + 1000 * swapped,
        "own": swapped - 1,
    }


CASES = [
    *map(contended, ("i32", "u32", "i64", "u64", "f32", "f64")),
    *map(old_values, ("i32", "u64", "f32", "f64")),
    Case(
        "half-floats-beside-each-other",
        """
        def kernel(bins, out):
            atomic_add(out, bins[global_idx.x], 0.5)
        """,
        lambda: {"bins": digits(1024, high=5), "out": zeros(7, "f16")[1:6]},
        lambda bins, out: {"out": np.bincount(bins) / 2},
        grid=8,
        block=128,
    ),
    Case(
        "float-min-and-max-ignore-a-nan",
        """
        def kernel(a, low, high):
            atomic_min(low, thread_idx.x % 3, a[thread_idx.x])
            atomic_max(high, thread_idx.x % 3, a[thread_idx.x])
        """,
        lambda: {
            "a": np.array([np.nan, -2, np.nan, -1, -3, np.nan], np.float32),
            "low": np.array([5, np.nan, 1], np.float32),
            "high": np.array([-5, np.nan, 1], np.float32),
        },
        lambda **_: {"low": [-1, -3, 1], "high": [-1, -2, 1]},
        block=6,
        needs="ieee",
    ),
    Case(
        "every-core-on-one-counter",
        """
        def kernel(whole, real):
            atomic_add(whole, 0, 1)
            atomic_add(whole, 1 + thread_idx.x % 2, thread_idx.x)
            atomic_add(real, 0, 1.0)
        """,
        lambda: {"whole": zeros(3), "real": zeros(1, "f32")},
        lambda **_: {"whole": [2**20, 4096 * 127 * 128, 4096 * 128 * 128], "real": [2**20]},
        grid=4096,
        block=256,
        needs="speed",
    ),
    Case(
        "compare-and-swap-loop",
        """
        def kernel(a, product):
            old = 1
            while True:
                found = atomic_cas(product, 0, old, old * a[global_idx.x] % 10007)
                if found == old:
                    break
                old = found
        """,
        lambda: {"a": digits(150) + 1, "product": np.ones(1, np.int32)},
        lambda a, product: {"product": [a.astype(object).prod() % 10007]},
        grid=3,
        block=50,
    ),
    Case(
        "spin-lock",
        """
        def kernel(lock, total):
            while atomic_cas(lock, 0, 0, 1) != 0:
                pass
            threadfence()
            total[0] += global_idx.x
            threadfence()
            atomic_exch(lock, 0, 0)
        """,
        lambda: {"lock": zeros(1), "total": zeros(1)},
        lambda **_: {"total": [sum(range(210))]},
        grid=3,
        block=70,
        needs="progress",
    ),
    Case(
        "spin-lock-in-shared-memory-in-a-loop",
        """
        def acquire(lock):
            while True:
                if atomic_exch(lock, 0, 1) == 0:
                    threadfence_block()
                    return

        def kernel(out):
            s = shared(2, i32)
            t = thread_idx.x
            if t < 2:
                s[t] = 0
            sync_threads()
            for turn in range(t % 3):
                acquire(s)
                s[1] += t + turn
                threadfence_block()
                atomic_exch(s, 0, 0)
            sync_threads()
            out[block_idx.x, t] = s[1]
        """,
        lambda: {"out": zeros((2, 40))},
        lambda out: {"out": sum(t + turn for t in range(40) for turn in range(t % 3))},
        grid=2,
        block=40,
        needs="progress",
    ),
    Case(
        "threads-take-turns-from-the-last",
        """
        def kernel(turn, out):
            t = thread_idx.x
            while atomic_add(turn, 0, 0) != block_dim.x - 1 - t:
                pass
            out[t] = atomic_add(turn, 0, 1)
        """,
        lambda: {"turn": zeros(1), "out": zeros(70)},
        lambda **_: {"turn": [70], "out": ramp(70)[::-1]},
        block=70,
        needs="progress",
    ),
    Case(
        "a-block-waits-for-the-one-before",
        """
        def kernel(a, ready, out):
            b = block_idx.x
            total = block_reduce_sum(a[b, thread_idx.x])
            if thread_idx.x == 0:
                if b > 0:
                    while atomic_or(ready, b - 1, 0) == 0:
                        pass
                    threadfence()
                    total += out[b - 1]
                out[b] = total
                threadfence()
                atomic_exch(ready, b, 1)
        """,
        lambda: {"a": digits((24, 64)), "ready": zeros(24), "out": zeros(24)},
        lambda a, **_: {"ready": 1, "out": a.sum(axis=1).cumsum()},
        grid=24,
        block=64,
        needs="progress",
    ),
    Case(
        "the-last-block-finishes-the-sum",
        """
        def kernel(a, partial, done, out):
            total = block_reduce_sum(a[global_idx.x])
            if thread_idx.x == 0:
                partial[block_idx.x] = total
                threadfence()
                if atomic_add(done, 0, 1) == grid_dim.x - 1:
                    threadfence()
                    for value in partial:
                        out[0] += value
        """,
        lambda: {"a": digits(1920), "partial": zeros(30), "done": zeros(1), "out": zeros(1)},
        lambda a, **_: {"partial": a.reshape(30, 64).sum(axis=1), "done": 30, "out": a.sum()},
        grid=30,
        block=64,
    ),
]

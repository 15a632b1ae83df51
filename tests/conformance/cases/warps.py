"""Shuffles, votes, reductions and scans, among whichever threads are there."""

import math

import numpy as np

from tests.conformance.case import Case, Near
from tests.conformance.values import DTYPES, digits, normal, ramp, scattered, zeros

THREAD = "(thread_idx.z * block_dim.y + thread_idx.y) * block_dim.x + thread_idx.x"


def grouped(function, values, live, width):
    """`function` of the live values in each run of `width` threads of each block. Others give 0."""
    result = np.zeros_like(values)
    for block in range(len(values)):
        for start in range(0, values.shape[1], width):
            threads = start + np.flatnonzero(live[block, start : start + width])
            if len(threads):
                result[block, threads] = function(values[block, threads])
    return result


def shuffled(values, live, source):
    """Each live thread reads the lane `source(lane)`, or itself where that lane is not there."""
    result = np.zeros_like(values)
    for block, thread in np.argwhere(live):
        lane = source(int(thread) % 32)
        other = thread // 32 * 32 + lane
        there = 0 <= lane < 32 and other < values.shape[1] and live[block, other]
        result[block, thread] = values[block, other if there else thread]
    return result


SHUFFLES = {
    "shfl_idx(v, 5)": lambda lane: 5,
    "shfl_idx(v, 37)": lambda lane: 5,
    "shfl_idx(v, lane_id * 7 + 3)": lambda lane: (lane * 7 + 3) % 32,
    "shfl_idx(v, lane_id - 1)": lambda lane: (lane - 1) % 32,
    "shfl_up(v, 3)": lambda lane: lane - 3,
    "shfl_up(v, lane_id % 5)": lambda lane: lane - lane % 5,
    "shfl_down(v, 1)": lambda lane: lane + 1,
    "shfl_down(v, 16)": lambda lane: lane + 16,
    "shfl_down(v, 33)": lambda lane: lane + 33,
    "shfl_xor(v, 1)": lambda lane: lane ^ 1,
    "shfl_xor(v, 21)": lambda lane: lane ^ 21,
    "shfl_xor(v, 32)": lambda lane: lane ^ 32,
}
COMBINATIONS = {
    "reduce_sum": lambda values: values.sum(dtype=values.dtype),
    "reduce_min": np.min,
    "reduce_max": np.max,
    "scan_sum": lambda values: values.cumsum(dtype=values.dtype),
}


def presence(threads):
    """A block for each pattern: all, a prefix, scattered, no first warp, one thread, and none."""
    t = np.arange(threads)
    return np.array(
        [t >= 0, t < threads - 41, digits(threads) < 6, t >= 35, t == threads - 2, t < 0]
    )


def among_live(name, type, block, oracles, leave, needs=""):
    """Threads that are not live either return first, or skip a branch and go on."""
    threads = math.prod(block)
    guard = ["if not live[b, t]:", "    return"] if leave else ["if live[b, t]:"]
    rows = [f"{'' if leave else '    '}out[{n}, b, t] = {text}" for n, text in enumerate(oracles)]
    body = ["b = block_idx.x", f"t = {THREAD}", "v = a[b, t]", *guard, *rows]

    def arguments():
        shape = (6, threads)
        a = (
            digits(shape, type, 200) - 120
            if type[0] == "f"
            else scattered(6 * threads, type).reshape(shape)
        )
        return {"a": a, "live": presence(threads), "out": zeros((len(oracles), *shape), type)}

    def expected(a, live, out):
        def describe(index):
            return f"`{list(oracles)[index[0]]}` in thread {index[2]} of block {index[1]}"

        return {"out": Near([oracle(a, live) for oracle in oracles.values()], describe=describe)}

    source = "\n    ".join(["def kernel(a, live, out):", *body])
    return Case(f"{name}-{type}", source, arguments, expected, 6, block, needs=needs)


def shuffles(type, block, leave):
    oracles = {
        text: lambda a, live, source=source: shuffled(a, live, source)
        for text, source in SHUFFLES.items()
    }
    return among_live("shuffles", type, block, oracles, leave, "warp32")


def reductions(scope, type, block, leave):
    width = 32 if scope == "warp" else 1024
    oracles = {
        f"{scope}_{name}(v)": lambda a, live, function=function: grouped(function, a, live, width)
        for name, function in COMBINATIONS.items()
    }
    return among_live(
        f"{scope}-reductions", type, block, oracles, leave, "warp32" * (scope == "warp")
    )


def votes():
    def ballot(a, live):
        bits = (a % 3 == 0).astype(np.uint32) << ramp(a.shape[1], "u32") % 32
        return grouped(np.bitwise_or.reduce, bits, live, 32)

    def vote(function, test):
        return lambda a, live: grouped(function, test(a).astype(np.uint32), live, 32)

    oracles = {
        "ballot(v % 3 == 0)": ballot,
        "popcount(ballot(True))": vote(np.sum, lambda a: a == a),
        "warp_any(v % 16 == 5)": vote(np.any, lambda a: a % 16 == 5),
        "warp_all(v % 16 != 5)": vote(np.all, lambda a: a % 16 != 5),
        "warp_all(live[b, t])": lambda a, live: live.astype(np.uint32),
        "lane_id + warp_size": lambda a, live: (ramp(a.shape[1], "u32") % 32 + 32) * live,
    }
    return among_live("votes", "u32", (9, 5, 2), oracles, False, "warp32")


def _in_documented_order(a, out):
    """A warp adds neighbours, then pairs and so on. A block adds its warps from the first."""
    warps = np.concatenate([a, np.zeros(-len(a) % 32, a.dtype)]).reshape(-1, 32)
    while warps.shape[1] > 1:
        warps = warps[:, ::2] + warps[:, 1::2]
    return {"out": [np.repeat(warps, 32)[: len(a)], np.full(len(a), warps.cumsum()[-1])]}


def _narrow(small, half, out):
    other, small, half = ramp(64) ^ 1, small.astype(int), half.astype(int)
    out[:3] = small[other], half[other], small[other] > 0
    out[3], out[4] = small.sum(), half.sum()
    return {"out": out}


def _in_a_loop(a, out):
    values, live = a.copy(), np.ones(a.shape, bool)
    for turn in range(5):
        live &= ramp(a.shape[1]) >= 20 * turn
        values = np.where(live, (values + grouped(np.sum, values, live, 1024)) % 101, values)
        values = np.where(live, grouped(np.cumsum, values, live, 1024) % 103, values)
    return {"out": values}


def _under_divergence(a, out):
    everyone = np.ones(a.shape, bool)
    out[0] = grouped(np.sum, a, a % 2 == 0, 32) - grouped(np.sum, a, a % 2 == 1, 32)
    out[1] = grouped(np.sum, a, everyone, 32)
    for turn in range(10):
        out[2] += grouped(len, a, (turn < a) & (turn != a % 3), 32)
    out[3] = grouped(len, a, everyone, 32)
    for value in range(10):
        out[4] += grouped(len, a, a == value, 32)
    out[5] = shuffled(a, everyone, lambda lane: lane ^ 1)
    return {"out": out}


CASES = [
    Case(
        "shuffle-at-the-edge",
        """
        def kernel(out):
            t = thread_idx.x
            out[t] = shfl_down(t, 1)
        """,
        lambda: {"out": zeros(32)},
        lambda out: {"out": [*range(1, 32), 31]},
    ),
    Case(
        "narrow-values-and-bools",
        """
        def kernel(small, half, out):
            t = thread_idx.x
            out[0, t] = shfl_xor(small[t], 1)
            out[1, t] = shfl_xor(half[t], 1)
            out[2, t] = shfl_xor(small[t] > 0, 1)
            out[3, t] = block_reduce_sum(small[t])
            out[4, t] = block_reduce_sum(half[t])
        """,
        lambda: {
            "small": digits(64, "i8", 127) - 20,
            "half": digits(64, "f16", 2000),
            "out": zeros((5, 64)),
        },
        _narrow,
        block=64,
    ),
    shuffles("i32", (64,), leave=True),
    shuffles("f32", (10, 7), leave=False),
    shuffles("u64", (45,), leave=False),
    shuffles("f64", (4, 4, 4), leave=True),
    votes(),
    reductions("warp", "i32", (77,), leave=True),
    reductions("warp", "u32", (16, 4), leave=False),
    reductions("warp", "f32", (7, 5, 2), leave=False),
    reductions("warp", "i64", (64,), leave=False),
    reductions("warp", "f64", (50,), leave=True),
    reductions("block", "i32", (1024,), leave=True),
    reductions("block", "u32", (7, 5, 3), leave=False),
    reductions("block", "f32", (16, 9), leave=True),
    reductions("block", "u64", (45,), leave=True),
    reductions("block", "f64", (96,), leave=False),
    Case(
        "float-sums-have-one-order",
        """
        def kernel(a, out):
            t = thread_idx.x
            out[0, t] = warp_reduce_sum(a[t])
            out[1, t] = block_reduce_sum(a[t])
        """,
        lambda: {"a": normal(211) * 10 ** normal(211, seed=1), "out": zeros((2, 211), "f32")},
        _in_documented_order,
        block=211,
        needs="warp32",
    ),
    Case(
        "reductions-of-nans-and-zeros",
        """
        def kernel(a, out):
            b, t = block_idx.x, thread_idx.x
            out[0, b, t] = block_reduce_min(a[b, t])
            out[1, b, t] = block_reduce_max(a[b, t])
            out[2, b, t] = block_reduce_sum(a[b, t])
        """,
        lambda: {
            "a": np.tile(
                np.array(
                    [[np.nan, np.nan], [np.nan, 2], [-0.0, -0.0], [np.inf, -np.inf]], DTYPES["f32"]
                ),
                20,
            ),
            "out": zeros((3, 4, 40), "f32"),
        },
        lambda a, out: {
            "out": np.array(
                [
                    [np.nan, 2, -0.0, -np.inf],
                    [np.nan, 2, -0.0, np.inf],
                    [np.nan, np.nan, -0.0, np.nan],
                ]
            )[..., None]
        },
        grid=4,
        block=40,
        needs="ieee",
    ),
    Case(
        "block-reductions-in-a-loop-with-early-returns",
        """
        def kernel(a, out):
            b, t = block_idx.x, thread_idx.x
            v = a[b, t]
            for turn in range(len(a)):
                if t < 20 * turn:
                    return
                v = (v + block_reduce_sum(v)) % 101
                v = block_scan_sum(v) % 103
                out[b, t] = v
        """,
        lambda: {"a": digits((5, 150)), "out": zeros((5, 150))},
        _in_a_loop,
        grid=5,
        block=150,
    ),
    Case(
        "a-block-reduction-is-a-barrier",
        """
        def kernel(a, out):
            s = shared(100, i32)
            t = thread_idx.x
            s[t] = a[t]
            count = block_reduce_sum(1)
            out[t] = s[99 - t] + count + 1000 * block_reduce_sum(a[t] > 4)
        """,
        lambda: {"a": digits(100), "out": zeros(100)},
        lambda a, out: {"out": a[::-1] + 100 + 1000 * (a > 4).sum()},
        block=100,
    ),
    Case(
        "lanes-part-and-meet-again",
        """
        def peers(v):
            for value in range(10):
                if v == value:
                    return popcount(ballot(True))
            return 0

        def kernel(a, out):
            b, t = block_idx.x, thread_idx.x
            v = a[b, t]
            if v % 2 == 0:
                out[0, b, t] = warp_reduce_sum(v)
            else:
                out[0, b, t] = -warp_reduce_sum(v)
            out[1, b, t] = warp_reduce_sum(v)
            for turn in range(v):
                if turn == v % 3:
                    continue
                out[2, b, t] += popcount(ballot(True))
            out[3, b, t] = popcount(ballot(True))
            out[4, b, t] = peers(v)
            out[5, b, t] = shfl_xor(v, 1)
        """,
        lambda: {"a": digits((2, 75)), "out": zeros((6, 2, 75))},
        _under_divergence,
        grid=2,
        block=75,
        needs="warp32",
    ),
    Case(
        "a-loop-that-a-vote-ends",
        """
        def kernel(a, out):
            t = thread_idx.x
            left = a[t]
            while warp_any(left > 0):
                left -= 1
                out[t] += 1
        """,
        lambda: {"a": digits(70, high=60), "out": zeros(70)},
        lambda a, out: {"out": grouped(np.max, a[None], a[None] >= 0, 32)[0]},
        block=70,
        needs="warp32",
    ),
    Case(
        "sync-warp-orders-shared-memory",
        """
        def kernel(a, out):
            s = shared(96, i32)
            t = thread_idx.x
            s[t] = a[t]
            for reach in (16, 8, 4, 2, 1):
                sync_warp()
                if lane_id < reach:
                    s[t] += s[t + reach]
            sync_warp()
            out[t] = s[t - lane_id]
        """,
        lambda: {"a": digits(96), "out": zeros(96)},
        lambda a, out: {"out": np.repeat(a.reshape(3, 32).sum(axis=1), 32)},
        block=96,
        needs="warp32",
    ),
]

"""Shared memory and block barriers."""

import numpy as np

from tests.conformance.case import Case
from tests.conformance.values import digits, ramp, zeros


def _shrinking(a, out):
    """Threads leave from the top, eight at each turn, and the rest rotate their values."""
    values = a.reshape(2, 80).copy()
    for live in range(80, 80 - 8 * 6, -8):
        values[:, :live] += np.roll(values[:, :live], -1, axis=1)
    return {"out": values.ravel()}


def _ragged_turns(a, turns, out):
    values = a.reshape(3, 50).copy()
    for row, count in zip(values, turns, strict=True):
        for turn in range(count):
            if turn != 1:
                row[:] = row[::-1] + np.arange(50) % 3 * turn
    return {"out": values.ravel()}


CASES = [
    Case(
        "tiled-matmul",
        """
        def kernel(a, b, c):
            tile_a = shared((16, 16), f32)
            tile_b = shared((16, 16), f32)
            tx, ty = thread_idx.x, thread_idx.y
            col, row = global_idx.x, global_idx.y
            m, n, inner = c.shape[0], c.shape[1], len(b)
            acc = 0.0
            for start in range(0, inner, 16):
                tile_a[ty, tx] = a[row, start + tx] if row < m and start + tx < inner else 0.0
                tile_b[ty, tx] = b[start + ty, col] if start + ty < inner and col < n else 0.0
                sync_threads()
                for k in range(16):
                    acc += tile_a[ty, k] * tile_b[k, tx]
                sync_threads()
            if row < m and col < n:
                c[row, col] = acc
        """,
        lambda: {
            "a": digits((35, 50), "f32"),
            "b": digits((50, 21), "f32", seed=1),
            "c": zeros((35, 21), "f32"),
        },
        lambda a, b, c: {"c": a @ b},
        grid=(2, 3),
        block=(16, 16),
    ),
    Case(
        "tree-reduction",
        """
        def kernel(a, out):
            s = shared(1024, i32)
            t = thread_idx.x
            s[t] = a[global_idx.x] if global_idx.x < len(a) else 0
            sync_threads()
            half = block_dim.x // 2
            while half > 0:
                if t < half:
                    s[t] += s[t + half]
                sync_threads()
                half //= 2
            if t == 0:
                out[block_idx.x] = s[0]
        """,
        lambda: {"a": digits(2500), "out": zeros(3)},
        lambda a, out: {"out": np.add.reduceat(a, [0, 1024, 2048])},
        grid=3,
        block=1024,
    ),
    Case(
        "double-buffered-scan",
        """
        def kernel(a, out):
            first = shared(100, i32)
            second = shared(100, i32)
            t = thread_idx.x
            source, target = first, second
            source[t] = a[block_idx.x, t]
            reach = 1
            while reach < 100:
                sync_threads()
                target[t] = source[t] + (source[t - reach] if t >= reach else 0)
                source, target = target, source
                reach *= 2
            out[block_idx.x, t] = source[t]
        """,
        lambda: {"a": digits((3, 100)), "out": zeros((3, 100))},
        lambda a, out: {"out": a.cumsum(axis=1)},
        grid=3,
        block=100,
    ),
    Case(
        "padded-transpose-in-3d",
        """
        def kernel(a, out):
            tile = shared((3, 7, 6), f32)
            x, y, z = thread_idx.x, thread_idx.y, thread_idx.z
            tile[z, y, x] = a[block_idx.x, z, y, x]
            sync_threads()
            n = (z * 7 + y) * 5 + x
            out[block_idx.x, n // 21, n // 3 % 7, n % 3] = tile[n % 3, n // 3 % 7, n // 21]
        """,
        lambda: {"a": ramp((2, 3, 7, 5), "f32"), "out": zeros((2, 5, 7, 3), "f32")},
        lambda a, out: {"out": a.transpose(0, 3, 2, 1)},
        grid=2,
        block=(5, 7, 3),
    ),
    Case(
        "both-arms-of-a-branch-on-the-block",
        """
        def kernel(a, out):
            s = shared(70, i32)
            t = thread_idx.x
            kept = t * 1000
            if a[block_idx.x, 0] % 2 == 0:
                s[t] = a[block_idx.x, t]
                sync_threads()
                v = s[69 - t]
            else:
                s[69 - t] = -a[block_idx.x, t]
                sync_threads()
                v = s[t]
                sync_threads()
                s[t] = v * 2
                sync_threads()
                v = s[69 - t]
            out[block_idx.x, t] = v + kept
        """,
        lambda: {"a": ramp((4, 71))[:, :70], "out": zeros((4, 70))},
        lambda a, out: {"out": np.where(a[:, :1] % 2, -2 * a, a[:, ::-1]) + ramp(70) * 1000},
        grid=4,
        block=70,
    ),
    *(
        Case(
            f"both-arms-of-a-branch-on-the-{name}",
            f"""
            def kernel(out):
                s = shared(96, i32)
                t = thread_idx.x
                if {condition}:
                    s[t] = t
                    sync_threads()
                    out[t] = s[95 - t]
                else:
                    s[t] = -t
                    sync_threads()
                    out[t] = s[95 - t] + 1000
            """,
            lambda: {"out": zeros(96)},
            lambda out, first=first: {
                "out": np.where(first, ramp(96), -ramp(96))[::-1] + 1000 * ~first
            },
            block=96,
            needs="progress",
            findings="barrier-divergence",
        )
        for name, condition, first in [
            ("warp", "t < 32", ramp(96) < 32),
            ("lane", "t % 3 == 0", ramp(96) % 3 == 0),
        ]
    ),
    Case(
        "return-before-a-barrier",
        """
        def kernel(a, out):
            s = shared(128, i32)
            t = thread_idx.x
            i = global_idx.x
            if i >= len(a):
                return
            s[t] = a[i]
            sync_threads()
            if t == 0:
                for j in range(min(128, len(a) - i)):
                    out[block_idx.x] += s[j]
        """,
        lambda: {"a": digits(163), "out": zeros(3)},
        lambda a, out: {"out": [a[:128].sum(), a[128:].sum(), 0]},
        grid=3,
        block=128,
    ),
    Case(
        "barrier-inside-a-guard",
        """
        def kernel(a, out):
            s = shared(64, i32)
            t = thread_idx.x
            i = global_idx.x
            if i < len(a):
                s[t] = a[i]
                sync_threads()
                out[i] = s[t] + 10 * s[t // 2]
        """,
        lambda: {"a": digits(105), "out": zeros(105)},
        lambda a, out: {"out": a + 10 * a[ramp(105) // 64 * 64 + ramp(105) % 64 // 2]},
        grid=2,
        block=64,
    ),
    Case(
        "barriers-in-a-loop-with-early-returns",
        """
        def kernel(a, out):
            s = shared(80, i32)
            t = thread_idx.x
            v = a[global_idx.x]
            for turn in range(6):
                live = 80 - 8 * turn
                if t >= live:
                    out[global_idx.x] = v
                    return
                s[t] = v
                sync_threads()
                v += s[(t + 1) % live]
                sync_threads()
            out[global_idx.x] = v
        """,
        lambda: {"a": digits(160), "out": zeros(160)},
        _shrinking,
        grid=2,
        block=80,
    ),
    Case(
        "barriers-in-a-loop-that-threads-leave",
        """
        def kernel(a, out):
            s = shared(80, i32)
            t = thread_idx.x
            v = a[global_idx.x]
            live = 80
            while t < live and live > 32:
                s[t] = v
                sync_threads()
                v += s[(t + 1) % live]
                sync_threads()
                live -= 8
            out[global_idx.x] = v
        """,
        lambda: {"a": digits(160), "out": zeros(160)},
        _shrinking,
        grid=2,
        block=80,
    ),
    Case(
        "barriers-in-a-helper-with-break-and-continue",
        """
        def mirror(s, v):
            s[thread_idx.x] = v
            sync_threads()
            v = s[49 - thread_idx.x]
            sync_threads()
            return v

        def kernel(a, turns, out):
            s = shared(50, i32)
            v = a[global_idx.x]
            for turn in range(100):
                if turn == turns[block_idx.x]:
                    break
                if turn == 1:
                    continue
                v = mirror(s, v)
                for _ in range(thread_idx.x % 3):
                    v += turn
            out[global_idx.x] = v
        """,
        lambda: {"a": digits(150), "turns": np.array([0, 3, 6], np.int32), "out": zeros(150)},
        _ragged_turns,
        grid=3,
        block=50,
    ),
    Case(
        "a-loop-that-shared-memory-ends",
        """
        def kernel(a):
            changed = shared(1, i32)
            t = thread_idx.x
            row = a[block_idx.x]
            while True:
                if t == 0:
                    changed[0] = 0
                sync_threads()
                for parity in range(2):
                    j = 2 * t + parity
                    if j + 1 < len(row) and row[j] > row[j + 1]:
                        row[j], row[j + 1] = row[j + 1], row[j]
                        atomic_or(changed, 0, 1)
                    sync_threads()
                again = changed[0]
                sync_threads()
                if not again:
                    break
        """,
        lambda: {"a": digits((2, 75), high=1000)},
        lambda a: {"a": np.sort(a)},
        grid=2,
        block=38,
    ),
    Case(
        "values-and-local-arrays-outlive-barriers",
        """
        def kernel(a, out):
            s = shared(66, i32)
            own = local(4, i32)
            t = thread_idx.x
            for j in range(4):
                own[(j + t) % 4] = a[t] + j
            odd = t % 2 == 1
            before = a[(t + 1) % 66]
            s[t] = t
            first = s[t]
            sync_threads()
            a[t] = -1
            s[65 - t] = 7
            sync_threads()
            out[0, t] = own[t % 4]
            out[1, t] = before if odd else first
            out[2, t] = a[(t + 1) % 66] + s[t]
        """,
        lambda: {"a": digits(66), "out": zeros((3, 66))},
        lambda a, out: {
            "a": -1,
            "out": [a, np.where(ramp(66) % 2, np.roll(a, -1), ramp(66)), 0 * a + 6],
        },
        block=66,
    ),
    Case(
        "dynamic-shared-memory-beside-static",
        """
        def kernel(a, out):
            fixed = shared(3, i32)
            pool = shared(0, i32)
            low, high = pool[:50], pool[50:]
            t = thread_idx.x
            low[t] = a[t]
            high[t] = 100 * a[t]
            if t < 3:
                fixed[t] = len(pool)
            sync_threads()
            out[t] = pool[49 - t] + pool[99 - t] + 10000 * fixed[t % 3]
        """,
        lambda: {"a": digits(50), "out": zeros(50)},
        lambda a, out: {"out": 101 * a[::-1] + 10000 * 120},
        block=50,
        shared_bytes=480,
    ),
    Case(
        "all-of-static-shared-memory",
        """
        def kernel(out):
            s = shared(12288, i32)
            for j in range(thread_idx.x, 12288, 256):
                s[j] = j + block_idx.x
            sync_threads()
            out[block_idx.x, thread_idx.x] = s[12287 - 48 * thread_idx.x]
        """,
        lambda: {"out": zeros((5, 256))},
        lambda out: {"out": 12287 - 48 * ramp(256) + ramp((5, 1))},
        grid=5,
        block=256,
    ),
]

"""The fault to report: the lowest block, its first fault between barriers, the lowest thread."""

import numpy as np

from tests.conformance.case import Case, Fault
from tests.conformance.values import digits, ramp, zeros

BOUNDS, DIVISION, ASSERTION = "out-of-bounds", "division-by-zero", "assertion"


def faulty(name, source, fault, grid=4, block=64, needs="", **arrays):
    """The arguments are `a` and `out`, of 256 elements, unless makers of others are given."""
    makers = arrays or {"a": lambda: ramp(256), "out": lambda: zeros(256)}

    def arguments():
        return {name: make() for name, make in makers.items()}

    return Case(name, source, arguments, grid=grid, block=block, fault=fault, needs=needs)


CASES = [
    faulty(
        "missing-guard",
        """
        def kernel(y):
            i = global_idx.x
            y[i] += 1  # fault
        """,
        Fault(BOUNDS, 3, 232, ("y[1000]", "(1000,)")),
        block=256,
        y=lambda: zeros(1000, "f32"),
    ),
    faulty(
        "negative-index",
        """
        def kernel(a, out):
            i = global_idx.x
            out[i] = a[i] - a[i - 1]  # fault
        """,
        Fault(BOUNDS, 0, 0, ("a[-1]", "wrap")),
    ),
    faulty(
        "wild-store",
        """
        def kernel(a, out):
            out[global_idx.x + 10**9] = 1  # fault
        """,
        Fault(BOUNDS, 0, 0, ("out[1000000000]",)),
    ),
    faulty(
        "index-that-is-valid-in-32-bits",
        """
        def kernel(a, out):
            i = global_idx.x
            out[i] = a[i // 100 * 2**32 + 1]  # fault
        """,
        Fault(BOUNDS, 1, 36, ("a[4294967297]",)),
    ),
    faulty(
        "unsigned-index-past-the-signed-range",
        """
        def kernel(a, index):
            a[index[global_idx.x]] = 1  # fault
        """,
        Fault(BOUNDS, 1, 6, ("a[4294967295]",)),
        a=lambda: zeros(256),
        index=lambda: np.where(ramp(256) == 70, 2**32 - 1, ramp(256, "i64")).astype(np.uint32),
    ),
    faulty(
        "one-axis-of-two",
        """
        def kernel(a):
            x, y = global_idx.x, global_idx.y
            if y >= 5:
                a[y, x] = 1  # fault
        """,
        Fault(BOUNDS, (1, 1), (5, 1), ("a[5, 13]", "(20, 13)")),
        grid=(2, 3),
        block=(8, 4),
        a=lambda: zeros((20, 13)),
    ),
    faulty(
        "x-runs-fastest",
        """
        def kernel(a, out):
            b = block_idx.x + block_idx.y + block_idx.z
            t = thread_idx.x + thread_idx.y + thread_idx.z
            assert b < 3 or t < 7  # fault
        """,
        Fault(ASSERTION, (1, 1, 1), (4, 2, 1)),
        grid=(2, 2, 3),
        block=(5, 3, 4),
    ),
    faulty(
        "empty-array",
        """
        def kernel(a, out):
            out[0] = a[-1]  # fault
        """,
        Fault(BOUNDS, 0, 0, ("(0,)",)),
        a=lambda: zeros(0),
        out=lambda: zeros(1),
    ),
    faulty(
        "past-a-slice-inside-its-array",
        """
        def kernel(a, out):
            part = a[10:50]
            out[global_idx.x] = part[thread_idx.x]  # fault
        """,
        Fault(BOUNDS, 0, 40, ("[40]", "(40,)")),
    ),
    faulty(
        "a-load-whose-value-is-unused",
        """
        def kernel(a, out):
            unused = a[global_idx.x + 1]  # fault
            out[global_idx.x] = 1
        """,
        Fault(BOUNDS, 3, 63),
    ),
    faulty(
        "shared-memory-before-a-barrier",
        """
        def kernel(a, out):
            s = shared(60, i32)
            s[thread_idx.x] = 1  # fault
            sync_threads()
            out[global_idx.x] = s[0]
        """,
        Fault(BOUNDS, 0, 60, ("s[60]", "(60,)")),
    ),
    Case(
        "too-little-dynamic-shared-memory",
        """
        def kernel():
            pool = shared(0, f32)
            pool[thread_idx.x] = 1  # fault
        """,
        dict,
        shared_bytes=82,
        fault=Fault(BOUNDS, 0, 20, ("(20,)",)),
    ),
    faulty(
        "local-array-in-an-unrolled-loop",
        """
        def kernel(a, out):
            own = local(4, i32)
            for j in range(5):
                if j < 4 or global_idx.x > 130:
                    own[j] = j  # fault
            out[global_idx.x] = own[1]
        """,
        Fault(BOUNDS, 2, 3, ("own[4]",)),
    ),
    faulty(
        "atomic-in-a-helper",
        """
        def count(bins, value):
            atomic_add(bins, value, 1)  # fault

        def kernel(a, out):
            count(out, a[global_idx.x] * 3)
        """,
        Fault(BOUNDS, 1, 22, ("[258]",)),
    ),
    faulty(
        "the-shorter-of-two-arrays",
        """
        def kernel(a, b):
            i = global_idx.x
            chosen = b if i % 2 else a
            chosen[i] = 1  # fault
        """,
        Fault(BOUNDS, 1, 37, ("[101]", "(100,)")),
        a=lambda: zeros(256),
        b=lambda: zeros(100),
    ),
    faulty(
        "division",
        """
        def kernel(a, out):
            i = global_idx.x
            out[i] = 100 // (a[i] % 100 - 77)  # fault
        """,
        Fault(DIVISION, 1, 13),
    ),
    faulty(
        "remainder-of-plain-integers",
        """
        def kernel(a, out):
            out[global_idx.x] = thread_idx.x % (2 - block_idx.x)  # fault
        """,
        Fault(DIVISION, 2, 0),
    ),
    faulty(
        "assert-with-a-message",
        """
        def kernel(a, out):
            assert a[global_idx.x] < 200, "too <large> at 100%"  # fault
        """,
        Fault(ASSERTION, 3, 8, ("too <large> at 100%",)),
    ),
    faulty(
        "the-lowest-thread-though-it-faults-last",
        """
        def kernel(a, out):
            t = thread_idx.x
            assert t != 40 and t != 9
            total = 0
            for j in range(t * 50):
                total += a[j]  # fault
            out[global_idx.x] = total // (t - 7)
        """,
        Fault(BOUNDS, 0, 6, ("a[256]",)),
    ),
    faulty(
        "the-lowest-block-though-it-faults-last",
        """
        def kernel(a, out):
            assert block_idx.x < 2
            total = 0
            for j in range(300):
                total += a[j % 256]
                sync_threads()
            if block_idx.x == 1 and thread_idx.x > 32:
                out[total] = 1  # fault
        """,
        Fault(BOUNDS, 1, 33),
        grid=40,
    ),
    faulty(
        "an-earlier-phase-before-a-lower-thread",
        """
        def kernel(a, out):
            t = thread_idx.x
            for turn in range(len(a) // 64):
                out[t] = a[t + 1000 * (t == 50 - 20 * (turn - 1) and turn > 0)]  # fault
                sync_threads()
        """,
        Fault(BOUNDS, 0, 50, ("a[1050]",)),
        grid=1,
    ),
    faulty(
        "a-threads-first-fault",
        """
        def kernel(a, out):
            i = global_idx.x
            v = a[i + 300]  # fault
            w = 5 // v
            assert w > 100
            out[i + 400] = w
        """,
        Fault(BOUNDS, 0, 0, ("a[300]",)),
    ),
    faulty(
        "a-search-that-only-the-fault-ends",
        """
        def kernel(a, out):
            j = global_idx.x
            while a[j] != -1:  # fault
                j += 1
            out[global_idx.x] = j
        """,
        Fault(BOUNDS, 0, 0, ("a[256]",)),
    ),
    faulty(
        "before-warp-and-block-reductions",
        """
        def kernel(a, out):
            v = a[global_idx.x]  # fault
            v = warp_reduce_sum(v) + shfl_down(v, 1)
            out[block_idx.x] = block_reduce_sum(v)
        """,
        Fault(BOUNDS, 2, 22),
        a=lambda: digits(150),
        out=lambda: zeros(4),
    ),
    faulty(
        "while-others-wait-for-its-lock",
        """
        def kernel(lock, out):
            while atomic_cas(lock, 0, 0, 1) != 0:
                pass
            out[1 if thread_idx.x == 5 else 0] = 1  # fault
            atomic_exch(lock, 0, 0)
        """,
        Fault(BOUNDS, 0, 5),
        grid=1,
        needs="progress",
        lock=lambda: zeros(1),
        out=lambda: zeros(1),
    ),
]

"""What `print` shows, and its order: by block, then thread, then program order."""

import numpy as np

from tests.conformance.case import Case, Fault
from tests.conformance.values import DTYPES, INTEGERS, ramp, zeros


def printing(name, source, lines, arguments=dict, **options):
    return Case(name, source, arguments, lambda **_: {}, prints=tuple(lines), **options)


def _extremes(type):
    limits = np.iinfo(DTYPES[type])
    return np.array([limits.min, limits.max], DTYPES[type])


CASES = [
    printing(
        "each-thread",
        """
        def kernel():
            print("t", global_idx.x)
        """,
        (f"t {i}" for i in range(4)),
        grid=2,
        block=2,
    ),
    printing(
        "order-across-loops-barriers-and-blocks",
        """
        def kernel():
            t = thread_idx.y * block_dim.x + thread_idx.x
            b = block_idx.y * grid_dim.x + block_idx.x
            for j in range(t % 3):
                print("loop", b, t, j)
            sync_threads()
            if t % 2:
                print("odd", b, t)
            else:
                print("even", b, t)
        """,
        (
            line
            for b in range(6)
            for t in range(35)
            for line in [
                *(f"loop {b} {t} {j}" for j in range(t % 3)),
                f"{'odd' if t % 2 else 'even'} {b} {t}",
            ]
        ),
        grid=(3, 2),
        block=(7, 5),
    ),
    printing(
        "integers-of-each-type",
        f"""
        def kernel({", ".join(f"{type}_" for type in INTEGERS)}):
            print({", ".join(f"{type}_[thread_idx.x]" for type in INTEGERS)})
        """,
        (" ".join(str(_extremes(type)[end]) for type in INTEGERS) for end in (0, 1)),
        lambda: {f"{type}_": _extremes(type) for type in INTEGERS},
        block=2,
    ),
    printing(
        "floats-and-bools",
        """
        def kernel(half, single, double):
            t = thread_idx.x
            print(half[t], single[t], double[t], single[t] > 0)
        """,
        ["0.1 0.1 0.1 True", "-2.0 -2.0 -2.0 False", "inf inf inf True", "nan nan nan False"],
        lambda: {
            name: np.array([0.1, -2, np.inf, np.nan], DTYPES[type])
            for name, type in {"half": "f16", "single": "f32", "double": "f64"}.items()
        },
        block=4,
        needs="ieee",
    ),
    printing(
        "text-stays-text",
        r"""
        def kernel(a):
            print(f"{a[1]:.2f}|{thread_idx.x:3d}|{len(a)}")
            print('100% "naïve" {x} %d \\n <b> */ ; ret;')
            print()
            print(1, 2.5, True, sep=", ", end="!\n")
        """,
        ["1.00|  0|4", '100% "naïve" {x} %d \\n <b> */ ; ret;', "", "1, 2.5, True!"],
        lambda: {"a": ramp(4, "f32")},
        block=1,
    ),
    printing(
        "before-a-fault",
        """
        def kernel(a):
            i = global_idx.x
            print("before", i)
            a[i] = 1  # fault
            print("after", i)
        """,
        [*(f"{when} {i}" for i in range(5) for when in ("before", "after")), "before 5"],
        lambda: {"a": zeros(5)},
        grid=4,
        block=3,
        fault=Fault("out-of-bounds", 1, 2),
    ),
    printing(
        "none-from-the-phases-after-a-fault",
        """
        def kernel():
            t = thread_idx.x
            print("first", t)
            assert t != 1  # fault
            sync_threads()
            print("second", t)
        """,
        [f"first {t}" for t in range(3)],
        block=3,
        fault=Fault("assertion", 0, 1),
    ),
]

"""Arguments in every layout, views, aliases and local arrays."""

import numpy as np

from tests.conformance.case import Case
from tests.conformance.values import DTYPES, digits, ramp, zeros

COPY = """
    def kernel(a, out):
        i = global_idx.x
        if i < out.size:
            out[i] = a[i]
    """
COPY_2D = """
    def kernel(a, out):
        x, y = global_idx.x, global_idx.y
        if y < out.shape[0] and x < out.shape[1]:
            out[y, x] = a[y, x]
    """


def copy(name, make):
    """`out` is a view, and `observe` looks at all of its buffer, to see that the gaps are kept."""

    def arguments():
        return dict(zip(("a", "out"), make(), strict=True))

    def whole(a, out):
        return {"out": out if out.base is None else out.base}

    def expected(a, out):
        out[...] = a
        return whole(a, out)

    source, grid, block = (COPY, 3, 40) if make()[1].ndim == 1 else (COPY_2D, (3, 3), (8, 4))
    return Case(name, source, arguments, expected, grid, block, observe=whole)


def _one_array_twice():
    a = ramp(4, "f32")
    return {"a": a, "out": a}


def _far_apart():
    """The pages between the elements are never touched, so they cost no memory."""
    view = zeros(2**32 + 1, "u8")[:: 2**30]
    view[:] = ramp(5) + 1
    return view


def _two_dtypes():
    words = zeros(64, "u32")
    return {
        "words": words,
        "floats": words.view(np.float32),
        "octets": words.view(np.uint8),
        "out": zeros((2, 64), "u32"),
    }


def _after_two_dtypes(words, floats, octets, out):
    floats[:] = np.arange(64)
    out[0] = words
    octets[1::4] = 7
    out[1] = words
    return {"words": words, "floats": floats, "octets": octets, "out": out}


def _overlapping():
    whole = ramp(130)
    return {"even": whole[::2], "odd": whole[1::2], "shifted": whole[2:], "out": zeros(64)}


def _on_the_stack():
    lines = [f"def kernel({', '.join(f'{type}_' for type in DTYPES)}):", "    t = thread_idx.x"]
    for type in DTYPES:
        lines += [
            f"    own_{type} = local(3, {type})",
            f"    ours_{type} = shared(35, {type})",
            f"    own_{type}[t % 3] = {type}_[t]",
            f"    ours_{type}[t] = own_{type}[t % 3]",
        ]
    lines += ["    sync_threads()", *(f"    {type}_[t] = ours_{type}[34 - t]" for type in DTYPES)]
    return Case(
        "each-type-in-local-and-shared-memory",
        "\n".join(lines),
        lambda: {f"{type}_": (digits(35) - 3).astype(dtype) for type, dtype in DTYPES.items()},
        lambda **arrays: {name: array[::-1] for name, array in arrays.items()},
        block=35,
    )


CASES = [
    copy("strided", lambda: (ramp(300)[::3], zeros(200)[::2])),
    copy("reversed", lambda: (ramp(100)[::-1], zeros(200)[::-2])),
    copy("broadcast", lambda: (np.broadcast_to(np.int32(7), 100), zeros(200)[1::2])),
    copy("byte-swapped", lambda: (ramp(100).astype(">i4"), np.zeros(100, ">i4"))),
    copy("unaligned", lambda: (ramp(401, "u8")[1:].view(np.int32), zeros(100))),
    copy("offset", lambda: (ramp(101)[1:], zeros(110)[3:103])),
    copy("empty", lambda: (zeros(0), zeros(0))),
    copy(
        "bytes-beside-other-bytes",
        lambda: (ramp(102, "u8")[1:], np.full(206, 255, np.uint8)[3:-1:2]),
    ),
    copy("bools-that-are-not-0-or-1", lambda: (ramp(100, "u8").view(bool), zeros(100))),
    copy("transposed", lambda: (ramp((21, 11), "f32").T, zeros((11, 21), "f32"))),
    copy("windows", lambda: (ramp((30, 50))[::-2, 5:45:2][:11], zeros((25, 15))[2:22, 1:12].T)),
    Case(
        "elements-over-4-gib-apart",
        COPY,
        lambda: {"a": _far_apart(), "out": zeros(5, "u8")},
        lambda **_: {"out": ramp(5) + 1},
        needs="speed",
    ),
    Case("no-blocks", COPY, lambda: {"a": zeros(0), "out": zeros(0)}, lambda **_: {}, grid=0),
    Case(
        "one-array-twice",
        """
        def kernel(a, out):
            i = global_idx.x
            if i < len(a):
                out[i] = a[i] + 1
                out[i] = a[i] * 2
        """,
        _one_array_twice,
        lambda **_: {"a": [2, 4, 6, 8], "out": [2, 4, 6, 8]},
        needs="aliasing",
    ),
    Case(
        "one-buffer-under-three-dtypes",
        """
        def kernel(words, floats, octets, out):
            i = global_idx.x
            words[i] = 5
            floats[i] = i
            out[0, i] = words[i]
            octets[4 * i + 1] = 7
            out[1, i] = words[i]
        """,
        _two_dtypes,
        _after_two_dtypes,
        block=64,
        needs="aliasing",
    ),
    Case(
        "overlapping-views",
        """
        def kernel(even, odd, shifted, out):
            i = global_idx.x
            before = shifted[2 * i]
            even[i + 1] = -before
            shifted[2 * i + 1] += 1000
            out[i] = shifted[2 * i] * 3 + odd[i + 1]
        """,
        _overlapping,
        block=64,
        needs="aliasing",
    ),
    Case(
        "shapes-and-ranks",
        """
        def kernel(scalar, cube, five, out):
            t = thread_idx.x
            depth, height, width = cube.shape
            out[0, t] = scalar[()] + 10 * scalar.size + 100 * scalar.ndim
            out[1, t] = depth + 10 * height + 100 * width + 1000 * cube.size
            out[2, t] = cube[t % 2, t % 3, t % 4] + 100 * cube[t % 2][t % 3][3]
            out[3, t] = five[t % 2, 0, t % 3, 1, t % 2] + 1000 * five.ndim
            out[4, t] = cube[-1, -2, t % 4] + 100 * cube.shape[-1] + 1000 * len(cube[0])
            where = (t % 2, 1, 2)
            out[-1, t] = cube[where]
        """,
        lambda: {
            "scalar": np.array(7, np.int32),
            "cube": ramp((4, 2, 3)).transpose(1, 2, 0),
            "five": ramp((2, 1, 3, 2, 2)),
            "out": zeros((6, 32)),
        },
    ),
    Case(
        "rows-and-slices",
        """
        def total(values):
            s = 0
            for value in values:
                s = s * 2 + value
            return s

        def kernel(a, out):
            t = thread_idx.x
            row = a[t]
            mine = out[:, t]
            mine[0] = total(row)
            mine[1] = total(row[2:])
            mine[2] = total(row[: t % 12])
            mine[3] = total(row[1::3])
            mine[4] = total(row[::-1])
            mine[5] = total(a[t : t + 3, 4])
            mine[6] = len(row[t % 12 : 6]) + 10 * len(row[-3:]) + 100 * len(row[:-1])
            window = a[t // 2 :, 1:5]
            mine[7] = window[1, 2] + 10 * window.shape[0] + window[0][-1]
            for line in a[:3]:
                mine[8] += line[t % 9]
            rest = row
            while len(rest) > 2:
                mine[9] += rest[0]
                rest = rest[1 + t % 2 :]
        """,
        lambda: {"a": digits((40, 9)), "out": zeros((10, 40))},
        block=40,
    ),
    Case(
        "an-array-chosen-at-run-time",
        """
        def pick(first, second, which):
            if which:
                return first
            return second

        def kernel(a, b, out):
            i = global_idx.x
            chosen = a if i % 3 else b
            out[0, i] = chosen[i] + 100 * len(chosen)
            pick(a, b, i % 2 == 0)[i] = -i
            source, target = a, b
            for _ in range(i % 4):
                target[i] = source[i] + 1
                source, target = target, source
            out[1, i] = source[i]
        """,
        lambda: {"a": digits(70), "b": digits(160, seed=1)[::2], "out": zeros((2, 70))},
        grid=2,
        block=35,
    ),
    Case(
        "shared-local-or-global-chosen-at-run-time",
        """
        def kernel(a, out):
            t = thread_idx.x
            ours = shared(48, i32)
            own = local(48, i32)
            ours[t] = 100 + t
            own[t] = 200 + t
            chosen = a
            if t % 3 == 1:
                chosen = ours
            elif t % 3 == 2:
                chosen = own
            chosen[t] += 1000
            out[t] = chosen[t] + ours[t]
        """,
        lambda: {"a": ramp(48), "out": zeros(48)},
        lambda a, out: {
            "a": a + 1000 * (a % 3 == 0),
            "out": 1100 + 2 * a + np.array([0, 1100, 200])[a % 3],
        },
        block=48,
    ),
    Case(
        "local-arrays",
        """
        def kernel(a, out):
            i = global_idx.x
            values = local(8, i32)
            for j in range(8):
                k = j
                while k > 0 and values[k - 1] > a[i, j]:
                    values[k] = values[k - 1]
                    k -= 1
                values[k] = a[i, j]
            tile = local((2, 4), i32)
            for j in range(2):
                for k in range(4):
                    tile[j, k] = values[4 * j + k]
            if i % 2:
                tile[1, 1] = -1
            for j in range(8):
                out[i, j] = tile[j // 4, j % 4]
        """,
        lambda: {"a": digits((100, 8), high=100), "out": zeros((100, 8))},
        grid=2,
        block=50,
    ),
    Case(
        "gather-and-scatter",
        """
        def kernel(a, order, small, out):
            i = global_idx.x
            if i < len(order):
                out[0, i] = a[order[i]]
                out[1, order[i]] = a[i]
                out[2, len(order) - 1 - i] = a[i // 2] + a[i % 7] + a[small[i]]
                out[3, i ^ 1] = a[(3 * i) % len(a)]
        """,
        lambda: {
            "a": ramp(300) * 3,
            "order": np.random.default_rng(0).permutation(300).astype(np.int32),
            "small": digits(300, "u8", 256),
            "out": zeros((4, 300)),
        },
        grid=3,
        block=128,
    ),
    _on_the_stack(),
]

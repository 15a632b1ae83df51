"""Loops that run in rounds, or step a pointer, take exactly the turns that Python takes.

The PTX for launches of any size polls in every loop. It is read back and run on the simulator.
"""

import numpy as np
import pytest

import kaio_nb

TOP = 2**31 - 1
COUNTS = [0, 1, 1023, 1024, 1025, 2049]
LOOPS = {
    "up": "for j in range(a, a + n):\n        total = total * 3 + i64(j)",
    "down by two": "for j in range(a + n, a, -2):\n        total = total * 3 + i64(j)",
    "by a variable": "for j in range(a, a + n, s):\n        total = total * 3 + i64(j)",
    "counting while": "j = a\n    while j < a + n and total != 7:\n"
    "        total = total * 3 + i64(j)\n        j += 1",
    "other while": "j = a + n\n    while j > a:\n        j -= 1\n        if j % 3 == 0:\n"
    "            continue\n        total = total * 3 + i64(j)",
    "test at the end": "j = a\n    while True:\n        total = total * 3 + i64(j)\n"
    "        if j >= a + n:\n            break\n        j += 1",
}


def through_ptx(source):
    ptx = kaio_nb.compile(source).emit("ptx")
    return ptx, kaio_nb.compile(ptx)


@pytest.mark.parametrize("loop", LOOPS.values(), ids=list(LOOPS))
def test_rounds_lose_and_repeat_no_turn(loop):
    body = f"\n    total = 0\n    {loop}\n"
    ptx, kernel = through_ptx(
        "def k(starts: i32[:], counts: i32[:], s: i32, o: i64[:]):\n"
        f"    a, n = starts[thread_idx.x], counts[thread_idx.x]{body}"
        "    o[thread_idx.x] = total\n"
    )
    assert "kaio_poll" in ptx
    cases = [(a, n) for n in COUNTS for a in (-5, TOP - n, -TOP - 1)]
    starts, counts = np.array(cases, np.int32).T.copy()
    out = np.zeros(len(cases), np.int64)
    kernel.launch(starts, counts, 2, out, grid=1, block=len(cases), backend="sim")
    scope = {"i64": int}
    exec(f"def python(a, n, s):{body}    return total", scope)
    assert out.view(np.uint64).tolist() == [scope["python"](a, n, 2) % 2**64 for a, n in cases]


def test_pointers_follow_loops_that_skip_start_late_or_run_backwards():
    _, kernel = through_ptx(
        "def k(a: i32[:, :], o: i32[:]):\n"
        "    t = thread_idx.x\n"
        "    for j in range(-3, a.shape[0], 2):\n"
        "        if j < 0:\n"
        "            continue\n"
        "        o[t] += a[j, t]\n"
        "    for j in range(a.shape[1] - t):\n"
        "        o[t] += 100 * a[t, t + j]\n"
        "    for j in range(a.shape[0] - 1, t, -1):\n"
        "        o[t] += 10000 * a[j - 1, 2]\n"
    )
    a, out = np.random.default_rng(0).integers(0, 9, (9, 6), np.int32), np.zeros(6, np.int32)
    kernel.launch(a, out, grid=1, block=6, backend="sim")
    sums = [a[1::2, t].sum() + 100 * a[t, t:].sum() + 10000 * a[t:-1, 2].sum() for t in range(6)]
    assert out.tolist() == sums

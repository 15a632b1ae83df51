"""On random kernels, the checker finds a race exactly when comparing all pairs of accesses does."""

import random
from itertools import combinations

import numpy as np
import pytest

import kaio_nb

GRID, BLOCK = 2, 64
INDICES = ["t", "t", "t ^ 1", "t ^ 32", "63 - t", "t // 2", "(t + 1) % 64", "0"]
GUARDS = ["True", "True", "t < 32", "t == 0", "t % 2 == 0", "t == 33", "b == 1"]
FORMS = {
    "read": "total += {element}",
    "write": "{element} = 1000 * {step} + 64 * b + t",
    "atomic": "atomic_add({array}, {index}, 1000000)",
}


def draw(rng):
    array, own = rng.choice([("s", ""), ("a", "64 * b + "), ("a", "")])
    steps = []
    for _ in range(rng.randint(2, 4)):
        steps.append((rng.choice(list(FORMS)), f"{own}({rng.choice(INDICES)})", rng.choice(GUARDS)))
        steps += rng.choice([[], ["sync_warp"], ["sync_threads"], ["sync_threads"]])
    return array, steps


def source(array, steps):
    lines = ["t, b, total = thread_idx.x, block_idx.x, 0", "s = shared(64, i32)", "s[t] = -1"]
    lines.append("sync_threads()")
    for number, step in enumerate(steps, 1):
        if isinstance(step, str):
            lines.append(f"{step}()")
        else:
            kind, index, guard = step
            fields = {"array": array, "index": index, "element": f"{array}[{index}]"}
            lines.append(f"if {guard}: {FORMS[kind].format(step=number, **fields)}")
    lines.append("out[global_idx.x] = total")
    return "def k(a, out):\n" + "".join(f"    {line}\n" for line in lines)


def has_race(array, steps):
    elements = {}
    for number, step in enumerate(steps):
        if isinstance(step, str):
            continue
        phase = steps[:number].count("sync_threads")
        warp_phase = phase + steps[:number].count("sync_warp")
        kind, index, guard = step[0], *(compile(text, "", "eval") for text in step[1:])
        for b, t in np.ndindex(GRID, BLOCK):
            if eval(guard, {"b": b, "t": t}):
                element = eval(index, {"b": b, "t": t}), b if array == "s" else None
                elements.setdefault(element, []).append((kind, b, t, phase, warp_phase))
    return any(
        (x[0] != y[0] or x[0] == "write")
        and (x[1] != y[1] or (x[2] != y[2] and x[3] == y[3]))
        and not (x[1] == y[1] and x[2] // 32 == y[2] // 32 and x[4] != y[4])
        for accesses in elements.values()
        for x, y in combinations(accesses, 2)
    )


@pytest.mark.parametrize("seed", range(4))
def test_races_agree_with_brute_force(seed):
    rng, verdicts = random.Random(seed), set()
    for _ in range(50):
        array, steps = draw(rng)
        arrays = np.zeros(128, np.int32), np.zeros(128, np.int64)
        report = kaio_nb.compile(source(array, steps)).check(*arrays, grid=GRID, block=BLOCK)
        expected = {"race"} if has_race(array, steps) else set()
        assert {f.kind for f in report.findings} == expected, source(array, steps)
        verdicts.add(bool(expected))
    assert verdicts == {True, False}

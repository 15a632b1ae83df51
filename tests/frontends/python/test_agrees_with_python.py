"""On default numpy arrays a kernel behaves as Python does, so Python is the oracle."""

import collections
import math
import random
import textwrap

import numpy as np
import pytest

HELPERS = """
def clamp(v, lo=0, *, hi=10):
    if v < lo:
        return lo
    if v > hi:
        return hi
    return v
def find(a, wanted):
    for n, v in enumerate(a):
        if v == wanted:
            return n, True
    return -1, False
def bump(a, by=None):
    if by is None:
        a[0] += 1
        return
    a[0] += by
def twice(f, x):
    return f(f(x))
def pick(a, b, first):
    if first:
        return a
    return b[1:]
"""

BODIES = [
    "o[0] = clamp(a[0]); o[1] = clamp(a[1], hi=2); o[2] = clamp(lo=5, v=a[2])",
    "n, found = find(a, 7); o[0] = n; o[1] = found; o[2] = find(a, 99)[0]",
    "bump(o); bump(o[1:], 4); o[2] = twice(clamp, a[3])",
    "p = pick(a, m[1], a[0] > 0); q = pick(a, m[1], a[0] < 0); o[0] = p[1] + len(p); "
    "o[1] = q[0] * q.size",
    "x = 0\nfor j in range(3):\n    o[j] = x\n    x += 0.5",
    "x = y = z = 0\nfor j in range(4):\n    z = y\n    y = x\n    x = 0.25\no[0] = z",
    "x, y = 1, 2\nfor j in range(a[1]):\n    x, y = y, x + y\no[0] = x",
    "p = (1, (2, 3))\nif a[1] > 0:\n    p = (a[0], (0.5, p[0]))\no[0] = p[0] + p[1][0] + p[1][1]",
    "u, v = m[0], m[2]\nfor j in range(3):\n    u[j] = v[j] + 1\n    u, v = v, u",
    "u = m[0]\nif a[0] < 0:\n    u = a\nu[1] += 5; o[0] = u.shape[0]",
    "u = m[0] if a[1] > 0 else m[1, ::2]\nw = u\nfor v in w:\n    o[0] += v",
    "for j in range(3):\n    o[j] = (a, m[0], m[:, 1])[j][2]",
    "o[0] = a[-1]; o[1] = m[-1][-2]; o[2] = m.T[3, 1]; o[3] = m[..., 1][2]",
    "for v in a[::-1][1:3]:\n    o[0] = o[0] * 10 + v",
    "o[0] = len(a[2:99]); o[1] = len(a[4:2]); o[2] = len(a[-99::2]); o[3] = a[a[1] :: a[1]][0]",
    "o[0] = len(a[99::-2]); o[1] = a[-2:0:-1][2]; o[2] = m[1:, 1:3].size",
    "o[:] = 2; m[1, 1:] = a[:3]",
    "for row in m:\n    x, y, z, w = row\n    o[0] += x * w - y * z",
    "for j, (x, y) in enumerate(zip(a, reversed(m[0])), 1):\n    o[j] = x - y",
    "for j in reversed(range(1, a[3], 3)):\n    o[0] = o[0] * 10 + j",
    "for j in range(a[3], 0, a[0]):\n    o[0] += j\nfor j in range(0, 2**63 - 1, 2**62):\n"
    "    o[1] += 1",
    "for j in range(5):\n    if a[j] == 7:\n        break\nelse:\n    j = -1\no[0] = j",
    "j = 0\nwhile j < 3:\n    j += 1\nelse:\n    o[1] = 1\no[0] = j",
    "while True:\n    x = o[0] + 1\n    o[0] = x\n    if x > 3:\n        break\no[1] = x",
    "for d in (-1, 0, 1, 2):\n    if d == a[2]:\n        continue\n    if d > 1:\n"
    "        break\n    o[0] += d + 5\no[1] = d",
    "for dx, dy in [(0, 1), (2, 3)]:\n    o[dx] = m[dx, dy]",
    "o[0] = a[2] or a[1]; o[1] = a[1] and a[3]; o[2] = a[2] and 1 // a[2]; o[3] = not a[2]",
    "o[0] = a[0] < a[2] < a[1] <= 3; o[1] = 9 < len(a) and a[9] > 0; o[2] = a[2] > 0 < a[99]",
    "o[0] = a[1] in (1, 3); o[1] = a[1] not in range(3); o[2] = m.shape == (3, 4); "
    "o[3] = (a[1], 1) < (3, 2)",
    "t = (1.5, 2, 3, 4, 5, 6)\no[0] = t[a[1]] + t[-1] + sum(t[1:3]) + max(t) + len(t + t * 2)",
    "o[0], o[1] = divmod(a[0], 2); o[2] = a[1] ** 3; o[3] = a[1] ** a[1]; o[4] = 2 ** -1",
    "o[0] = round(a[1] / 2); o[1] = math.ceil(a[0] / 2); o[2] = int(a[0] / 2); "
    "o[3] = round(a[3] / 3, 2)",
    "o[0], o[1] = math.frexp(a[3] / 3); o[2], o[3] = math.modf(a[0] / 4); "
    "o[4] = math.ldexp(1.5, 3)",
    "o[0] = np.clip(a[3], 0, 5); o[1] = np.sign(a[0]); o[2] = np.where(a[2], 1, 2); "
    "o[3] = np.fmod(a[0], 2)",
    "o[0] = math.log(a[3], 2); o[1] = math.hypot(a[0], a[1], 1); o[2] = np.logaddexp(a[0], 1)",
    "o[0] = np.iinfo(np.int16).min; o[1] = np.finfo(np.float32).eps; o[2] = math.degrees(a[1])",
    "def near(j):\n    return a[j] + base\nbase = 1; o[0] = near(0); base = 5; o[1] = near(1)",
    "from math import sqrt\no[0] = sqrt(a[1]); o[1] = Point(1, y=a[1]).y + ORIGIN.x; "
    "o[2] = max(*m.shape)",
    "o[0] = twice(lambda x: x * a[1], 2); m[1] = 1, 2, a[0], 4; o[1] = HALVE(a[1])",
    "o[0] = math.gcd(a[0] * 4, 18); o[1] = np.lcm(a[4], 6); o[2] = math.factorial(a[3])",
    "o[0] = math.isqrt(a[1] ** 38 - 1); o[1] = math.isqrt(a[2]); o[2] = math.comb(60, a[3] * 4)",
    "o[0] = math.prod(m.shape); o[1] = math.dist(m[0], m[1]); o[2] = np.heaviside(a[2], 0.5)",
    "o[0] = math.isclose(a[1], 3 + 1e-7); o[1] = np.isclose(a[1], 3 + 1e-7); o[2] = np.sinc(0.5)",
    "o[0] = np.logaddexp2(a[0], 1); o[1] = np.heaviside(a[0], 0.5); o[2] = np.ceil(-1.5)",
    "z = 0\nfor j in range(3):\n    z = z * z + complex(a[1], 0.5) / (1 - 2j)\n"
    "o[0] = z.real; o[1] = abs(z); o[2] = (z**-3).conjugate().imag",
]
Point = collections.namedtuple("Point", "x y")
HALVE = lambda x: x / 2  # noqa: E731


def arguments():
    return {"a": np.array([-3, 3, 0, 7, 4]), "m": np.arange(12).reshape(3, 4), "o": np.zeros(5)}


def compare(run, body):
    scope = {"math": math, "np": np, "Point": Point, "HALVE": HALVE, "ORIGIN": Point(2, 3)}
    expected, actual = arguments(), arguments()
    python = dict(scope)
    exec(f"{HELPERS}\ndef k(a, m, o):\n{textwrap.indent(body, '    ')}", python)
    python["k"](**expected)
    run(body, before=HELPERS, scope=scope, **actual)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-13, err_msg=body)


@pytest.mark.parametrize("body", BODIES)
def test_a_kernel_computes_what_python_does(run, body):
    compare(run, body)


def random_block(rng, depth, in_loop):
    """Assignments of numbers, tuples and views, under every kind of branch, loop and exit."""

    def number():
        return rng.choice(["x", "y", "p[0]", "p[1]", "u[1]", "len(u)", "a[3]", "2", "clamp(x)"])

    def condition():
        test = f"{number()} {rng.choice(['<', '>', '!='])} {number()}"
        return rng.choice([test, test, f"{test} and {number()} % 2", f"{number()} % 3 or {test}"])

    lines = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.randrange(10 if depth else 5)
        if kind < 2:
            lines.append(f"{rng.choice('xy')} = ({number()} * 3 + {number()}) % 11")
        elif kind == 2:
            lines.append(f"p = ({number()}, {number()}) if {condition()} else p[::-1]")
        elif kind == 3:
            lines.append(f"u = {rng.choice(['a', 'm[x % 3]', 'm[:, 1]', 'u[::-1]', 'a[1:]'])}")
        elif kind == 4:
            exits = ["break", "continue"] * 2 * in_loop + ["return", "u[0] = x", "x = 1"]
            lines += [f"o[4] = (o[4] * 3 + {number()}) % 1009", f"if {condition()}:"]
            lines.append(f"    {rng.choice(exits)}")
        else:
            head = [
                f"if {condition()}:",
                f"if {condition()}:",
                f"for {rng.choice('jx')} in range({number()} % 3):",
                f"for {rng.choice('jy')} in (1, 2):",
                f"while (o[3] + {number()}) % 4 and o[3] < 20:\n    o[3] += 1",
            ][kind - 5]
            lines += [
                head,
                textwrap.indent(random_block(rng, depth - 1, in_loop or kind > 6), "    "),
            ]
            if rng.random() < 0.4:
                lines += ["else:", textwrap.indent(random_block(rng, depth - 1, in_loop), "    ")]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(80))
def test_random_control_flow_computes_what_python_does(run, seed):
    block = random_block(random.Random(seed), 3, False)
    compare(
        run,
        f"x = 1; y = a[1]; p = (0, 5); u = a\n{block}\no[0] = x + 20 * y; "
        "o[1] = p[0] - p[1]; o[2] = u[0]",
    )

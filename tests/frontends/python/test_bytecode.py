"""Functions with no source. What is recovered must do what the original does, call for call."""

import itertools

import numpy as np
import pytest

import kaio_nb
from kaio_nb import cuda
from kaio_nb.frontends.python.bytecode import source_of

BODIES = [
    "a, b = b, a\nt[a % 3] += note(b) * -2 ** a\nreturn (-2) ** b, +a, ~a, not a, t[1:], t[::2]",
    "if a and b or c:\n    note(1)\nelif a or not c:\n    note(2)\nelse:\n    return 3\nnote(4)",
    "if (a or b) and (note(c) or a > 1):\n    note(1)\nelse:\n    note(2)\nnote(3)",
    "t[note(a)] = note(b) and note(c) or note(7)\nreturn note(1) + (note(2) if note(a) else 3)",
    "if 0 < note(a) <= note(b) < 3:\n    note(5)\nreturn a < b < c, a in (1, 2), t is not None",
    "for i in range(3):\n    if i == a:\n        continue\n    for j, k in enumerate(t):\n"
    "        if j == b:\n            break\n        if j > c + i:\n            return j\n"
    "        note((i, k))\nnote(9)",
    "while a < 4 and b:\n    a += 1\n    if a == c:\n        break\n    note(a)\nreturn a",
    "for i in range(a):\n    while True:\n        b += 1\n        if b > c:\n            break\n"
    "        note(b)\nreturn b",
    "if a:\n    while b < 2:\n        b += 1\n        note(b)\nelse:\n    note(7)\nnote(x=c)",
    "x = y = note(a)\nt[0], t[1] = t[1], t[0] + x\nt[1:] = y, 1e999\nassert c < 3, 'no'\n"
    "return f'{a} and {b}', 2j",
]


def defined(text, **names):
    exec(text, names)
    return names["f"]


def outcome(text, arguments):
    log, t = [], [5, 6, 7]
    return defined(text, note=lambda x: log.append(x) or x)(*arguments, t), log, t


@pytest.mark.parametrize("body", BODIES, ids=range(len(BODIES)))
def test_recovered_source_does_the_same(body):
    text = "def f(a, b, c, t):\n    " + body.replace("\n", "\n    ")
    recovered = source_of(defined(text).__code__)
    for arguments in itertools.product(range(3), repeat=3):
        assert outcome(recovered, arguments) == outcome(text, arguments), recovered


def test_a_kernel_from_exec_runs_and_its_faults_show_the_line():
    text = "def f(a, n=2):\n    for i in range(cuda.grid(1), 6, n):\n        a[i] += i"
    kernel, a = cuda.jit(defined(text, cuda=cuda)), np.ones(6)
    kernel[1, 2](a)
    assert a.tolist() == [1, 2, 3, 4, 5, 6]
    with pytest.raises(kaio_nb.KernelFault, match=r"a\[i\] = a\[i\] \+ i"):
        kernel[1, 2](a[:5])


def test_what_cannot_be_recovered_is_named():
    with pytest.raises(kaio_nb.CompileError, match="with a nested function it cannot be recovered"):
        cuda.jit(defined("def f(a):\n    a[0] = (lambda: 1)()"))

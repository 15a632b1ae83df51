"""Each mistake gets its line, a caret under the right text, and words that name the cause."""

import random

import numpy as np
import pytest

import kaio_nb
from kaio_nb.api import load
from kaio_nb.frontends.python import limits

ARGUMENTS = {"a": np.zeros(4, np.float32), "m": np.zeros((2, 2), np.uint32), "n": 3}

MISTAKES = [
    ("i = thread_id.x", "thread_id", "did you mean `thread_idx`?"),
    ("i = threadIdx.x", "threadIdx", "write `thread_idx`"),
    ("a[0] = math.sqr(2)", "math.sqr", "did you mean `math.sqrt`?"),
    ("a[thread_idx] = 0", "a[thread_idx]", "`thread_idx.x`"),
    ("größe = 1; x = [größe, 2]", "[größe, 2]", "a list"),
    ("a[0] = 'one'", "a[0]", "strings are only for"),
    ("a[0, 1] = 0", "a[0, 1]", "1 dimension, and is given 2 indices"),
    ("m[0] = 1", "m[0]", "2 dimensions, and is given 1 index"),
    ("a[0] = a[0][1]", "a[0][1]", "is given 2 indices"),
    ("a[0] = m[0] + 1", "m[0] + 1", "one element at a time"),
    ("a[n / 2] = 0", "a[n / 2]", "`//`"),
    ("if n:\n    x = 1\na[0] = x", "x", "may be unset"),
    ("for j in range(n):\n    x = 1\na[0] = x", "x", "may be unset"),
    ("total += 1", "total", "read before it is assigned"),
    ("x = a\nif n:\n    x = 1\na[0] = x", "x", "on one path"),
    ("x = a\nfor j in range(n):\n    x = x[0]", "x", "on one path"),
    ("s = shared(n, f32)", "shared(n, f32)", "`n: const`"),
    ("s = shared(8192, f32)\nt = shared(4097, f32)", "shared(4097, f32)", "limit is 49,152"),
    ("s = local(10**9, f32)", "local(10**9, f32)", "local memory"),
    ("s = shared(4)", "shared(4)", "'dtype'"),
    ("s = np.zeros(4)", "np.zeros", "local(size, dtype)"),
    ("m[0, 0] = m[0, 0] + -1", "m[0, 0] + -1", "-1 does not fit in u32"),
    ("a[0] = a[0] * 1e60", "a[0] * 1e60", "does not fit in f32"),
    ("a[0] = a[0] ^ 2", "a[0] ^ 2", "`**`"),
    ("atomic_add(a[0], 0, 1)", "atomic_add(a[0], 0, 1)", "not `array[index]`"),
    ("atomic_and(a, 0, 1)", "atomic_and(a, 0, 1)", "no atomic and on f32"),
    ("sync_threads", "sync_threads", "not called"),
    ("k(a, m, n)", "k(a, m, n)", "recursive"),
    ("return n", "return n", "cannot return a value"),
    ("for j in n: pass", "n", "range(...)"),
    ("for j in unroll(range(n)): pass", "unroll(range(n))", "compile time"),
    ("print((a, 1))", "print((a, 1))", "by itself"),
    ("print(f'{a[0]:d}')", "f'{a[0]:d}'", "format"),
    ("t = (1, 2); t[0] = 1", "t[0]", "cannot be changed"),
    ("a[0] = table[0]", "table[0]", "add it to the kernel's parameters"),
    ("a[0] = items[0]", "items[0]", "is a list"),
    ("x = cuda.tex1d(0)", "cuda.tex1d", "does not have numba's `cuda.tex1d`"),
    ("print(\u201chi\u201d)", "\u201c", "curly quote"),
    ("x = n \u2212 1", "\u2212", "type - in its place"),
    ("x = math.gcd(a[0], 2)", "math.gcd(a[0], 2)", "needs integers"),
    ("x = 9**9**9", "9**9**9", "bits"),
]


@pytest.mark.parametrize(("body", "marked", "words"), MISTAKES)
def test_a_mistake_is_marked_and_named(refused, body, marked, words):
    error = refused(body, scope={"table": np.zeros(2), "items": [1]}, **ARGUMENTS)
    assert (error.line, error.span.text) == (body.count("\n") + 2, marked)
    assert words in str(error)


def test_an_error_in_a_helper_names_the_call(refused):
    error = refused("a[0] = f(a)", before="def f(x):\n    return x + 1", **ARGUMENTS)
    assert (error.line, error.detail) == (2, "in `f`, called from line 4")


def test_a_helper_that_may_return_nothing_is_an_error_only_if_its_value_is_used(run, refused):
    before = "def f(x):\n    if x:\n        return 1"
    run("f(n)", before=before, **ARGUMENTS)
    assert "None" in refused("a[0] = f(n)", before=before, **ARGUMENTS).message


DOUBLING = "def f0(x):\n    return x + 1\n" + "".join(
    f"def f{n + 1}(x):\n    return f{n}(f{n}(x))\n" for n in range(30)
)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("for j in unroll(range(10**18)): a[0] += 1", "iterations to unroll"),
        ("for j in unroll(range(999)):\n for l in unroll(range(999)): a[0] += 1", "grows past"),
        ("a[0] = f30(n)", "grows past"),
        ("x = f30(1)", "grows past"),
        (
            "".join(" " * j + "for j in range(n):\n" for j in range(90)) + " " * 90 + "f12(n)",
            "nested",
        ),
        ("x = " + "-" * 250 + "n", "nested over"),
        ("x = " + "(" * 500 + "n" + ")" * 500, "too many nested"),
        ("t = (1, 1)\n" + "t = (t, t)\n" * 60, "grows past"),
        ("#" * limits.SOURCE_CHARACTERS, "the limit for Python"),
    ],
    ids=range(9),
)
def test_a_kernel_past_a_limit_is_refused(refused, monkeypatch, body, words):
    monkeypatch.setattr(limits, "STATEMENTS", 5000)
    assert words in refused(body, before=DOUBLING, **ARGUMENTS).message


@pytest.mark.parametrize("backend", ["sim", "cpu", "cuda"], indirect=True)
def test_a_long_elif_chain_is_not_deep(backend):
    arms = "".join(f"    elif v == {j}:\n        r = {j * j}\n" for j in range(3, 150))
    source = (
        "def k(o):\n    v = 3 * thread_idx.x\n    if v == 0:\n        return\n"
        f"    elif False:\n        r = undefined\n{arms}    else:\n        r = 0.5\n"
        "    o[thread_idx.x] = r\n"
    )
    o, v = np.full(64, -1, "f4"), 3 * np.arange(64)
    kaio_nb.compile(source).launch(o, grid=1, block=64, backend=backend)
    assert (o == np.select([v == 0, v < 150], [-1, v * v], 0.5)).all()


def test_a_long_sum_is_not_deep(run):
    assert run("o[0] = " + " + ".join(["n * 0.5"] * 400), n=2, o=np.zeros(1))[0] == 400


OPERATORS = "+ * / // % ** << & < == in is or"
ATOMS = (
    "a m n 0 -1 2.5 1e999 2**70 1j True None 'x' f32 bool float a.shape (n,1) () a[0] m[0,0] m[0] "
    "a[1:] thread_idx math range(n) range(3) f16(1) u8(n) complex(n,1) ... k f32[:] n>1"
)


def test_any_use_of_any_built_in_lowers_or_is_a_compile_error():
    from kaio_nb.frontends.python.builtins.table import FUNCTIONS

    rng, atoms = random.Random(0), ATOMS.split()
    forms = [f"{name}({', '.join(['{}'] * n)})" for name in FUNCTIONS for n in (1, 2, 3)]
    forms = [form for form in forms if form[0] != "." and "()(" not in form]
    forms += [
        "{}[{}]",
        "{}[{}:{}:{}]",
        "{}({})",
        "{} if {} else {}",
        "-{}",
        "~{}",
        'f"{{{}}}"',
    ] * 20
    forms += [f"{{}} {op} {{}}" for op in OPERATORS.split()] * 20
    lowered = 0
    for form in forms:
        expression = form.format(*(f"({rng.choice(atoms)})" for _ in range(4)))
        source = f"def k(a: f32[:], m: u32[:, :], n: int):\n x = {expression}\n if n: x = x\n y = x"
        try:
            for kernel in load(source, {})[1].values():  # none, if `m[0, 0](...)` reads as a launch
                kernel.specialise(
                    kaio_nb.frontends.protocol.Specialisation(kernel.argument_types({}))
                )
                lowered += 1
        except kaio_nb.CompileError as error:
            assert error.line, expression
    assert lowered > 100

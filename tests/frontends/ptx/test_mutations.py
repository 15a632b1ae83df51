"""Damaged PTX gives a result or a KernelError, and never another exception or a hang.

KAIO_TEST_MUTANTS sets how many mutants of each text are tried.
"""
# ruff: noqa: E501 (a case is one line of kernel text)

import os
import random
import re
from functools import cache

import numpy as np
import pytest

import kaio_nb
from kaio_nb.runtime.call import plan
from tests.frontends.ptx import test_instructions, test_together
from tests.frontends.ptx.support import text
from tests.frontends.ptx.test_addresses import CHOICE, WALK
from tests.frontends.ptx.test_control_flow import graph_text
from tests.frontends.ptx.test_parameters import NUMBA_STYLE

MUTANTS = int(os.environ.get("KAIO_TEST_MUTANTS", "120"))
OURS = """
def k(x: f32[:], y: f32[:]):
    tile = shared(32, f32)
    tile[thread_idx.x] = x[thread_idx.x]
    sync_threads()
    for j in range(len(x) // (thread_idx.x + 1)):
        y[j] += tile[j]
    print("y", y[0])
"""
CALLS = text(
    """.local .align 8 .b8 depot[16]; st.local.u32 [depot], %i; mov.u64 %d1, word;
    st.local.u64 [depot + 8], %d1; mov.u64 %d2, depot; mov.u64 %d1, format;
    { .param .b64 a; .param .b64 b; .param .b32 r; st.param.b64 [a], %d1; st.param.b64 [b], %d2;
      call.uni (r), vprintf, (a, b); call (r), twice, (%i); ld.param.b32 %r2, [r]; }
    atom.global.add.u32 %r3, [count], %r2; st.global.u32 [%y], %r3;""",
    declarations="""
    .extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 a);
    .global .b8 format[6] = {37, 100, 37, 115, 10}; .global .b8 word[] = {104, 0};
    .global .u32 count = 3;
    .func (.param .b32 r) twice(.reg .b32 v) { add.s32 v, v, v; st.param.b32 [r], v; ret; }""",
)
ROWS = [row for rows in test_instructions.GROUPS.values() for row in rows]
ROWS = [test_instructions.row_of_kernel(0, code, types.split()) for code, types, _ in ROWS]
ROWS += [f"{code};\n" for code in test_together.WARP_CASES]
TEXTS = {
    "ours": lambda rng: our_ptx(),
    "calls": lambda rng: CALLS,
    "addresses": lambda rng: rng.choice([CHOICE, text(WALK), NUMBA_STYLE, test_together.PIPELINE]),
    "branches": lambda rng: text(graph_text([[1, 2], [2, 3, 0], [1, 3]], "B")),
    "instructions": lambda rng: text(re.sub(r"%x \+ \d+", "%x", "".join(rng.sample(ROWS, 3)))),
}
ODD = ["0", "-1", "99999999999", "0f7FC00000", "1.5", "_", "{", "}", "[", ";", "!", "@", "é", "%tid.x"]  # fmt: skip


@cache
def our_ptx():
    return kaio_nb.compile(OURS).emit("ptx")


def kind_of(token):
    return "digit" if token[0].isdigit() else token[0] if token[0] in "%." else token[0].isalpha()


def mutate(source, rng):
    """Most changes swap a token for one of its kind, so that the text still parses."""
    for _ in range(rng.randint(1, 2)):
        if rng.random() < 0.2:
            parts = re.split(r"(?<=[;\n])", source)
            at = rng.randrange(len(parts))
            parts[at] = rng.choice(["", parts[at] * 2, rng.choice(parts)])
            source = "".join(parts)
            continue
        tokens = list(re.finditer(r"[%.$]?\w+|\S", source))
        token = rng.choice(tokens[len(tokens) // 3 * (rng.random() < 0.7) :])
        alike = [t[0] for t in tokens if kind_of(t[0]) == kind_of(token[0])]
        new = rng.choice(alike if rng.random() < 0.7 else ["", *ODD])
        source = source[: token.start()] + new + source[token.end() :]
    return source


def attempt(source):
    """Under a budget of steps, since a mutant may well loop for ever."""
    kernel = kaio_nb.compile(source, lang="ptx")
    is_array = lambda p: p.kind == "array" or p.name in ("x", "y", "arg4")  # noqa: E731
    arguments = {
        p.name: np.ones(64, p.dtype.numpy if p.dtype else "f4") if is_array(p) else 4
        for p in kernel.parameters
    }
    call = plan(kernel, arguments, 1, 32, "sim")
    call.check(20_000)
    call.listing("ptx")


@pytest.mark.timeout(60 + MUTANTS)
@pytest.mark.parametrize("name", TEXTS)
def test_mutants(name):
    ran = 0
    for seed in range(MUTANTS):
        rng = random.Random(f"{name} {seed}")
        source = mutate(TEXTS[name](rng), rng)
        try:
            attempt(source)
            ran += 1
        except kaio_nb.KernelError:
            pass
        except Exception as error:
            raise AssertionError(f"mutant {seed}:\n{source}") from error
    assert 0 < ran < MUTANTS

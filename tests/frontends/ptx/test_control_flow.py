"""Any graph of branches is rebuilt so that it computes the same, and lanes meet where they can."""

import operator
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.frontends.ptx.support import launch, text

STORE = "mad.wide.s32 %at, %i, 4, %y; st.global.u32 [%at], %r2;"
FUEL = 40


def random_graph(rng):
    """Each block's targets. Backward ones make loops, many of them with several entries."""
    count = rng.randint(2, 14)
    return [[rng.randint(0, count) for _ in range(rng.choice([1, 2, 2, 3]))] for _ in range(count)]


def graph_text(graph, prefix):
    lines = [f"mov.u32 %r3, {FUEL};"]
    for block, targets in enumerate(graph):
        labels = [f"{prefix}{target}" for target in targets]
        lines.append(f"{prefix}{block}: mad.lo.u32 %r2, %r2, 1664525, {2 * block + 1};")
        lines.append(
            f"sub.u32 %r3, %r3, 1; setp.eq.u32 %p1, %r3, 0; @%p1 bra {prefix}{len(graph)};"
        )
        lines.append(f"shr.u32 %r4, %r2, 20; rem.u32 %r4, %r4, {len(targets)};")
        if len(targets) == 3:
            lines.append(f"{prefix}t{block}: .branchtargets {', '.join(labels)};")
            lines.append(f"brx.idx %r4, {prefix}t{block};")
        else:
            lines.append(f"setp.ne.u32 %p1, %r4, 0; @!%p1 bra {labels[0]}; bra {labels[-1]};")
    return "\n".join([*lines, f"{prefix}{len(graph)}:\n"])


def walk(graph, state):
    block = 0
    for _ in range(FUEL):
        if block == len(graph):
            break
        state = (state * 1664525 + 2 * block + 1) % 2**32
        block = graph[block][(state >> 20) % len(graph[block])]
    return state


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs(seed, route):
    rng = random.Random(seed)
    graphs = [random_graph(rng) for _ in range(5)]
    body = "".join(graph_text(graph, f"G{index}_") for index, graph in enumerate(graphs))
    y, expected = np.zeros(64, "u4"), list(range(64))
    launch(text(f"mov.u32 %r2, %i;\n{body}{STORE}", "y"), route, y, block=64)
    for graph in graphs:
        expected = [walk(graph, state) for state in expected]
    assert y.tolist() == expected


def test_lanes_meet_after_a_loop_that_they_leave_at_different_turns(route):
    body = f"""
        mov.u32 %r3, 0;
    LOOP:
        add.u32 %r3, %r3, 1;
        setp.eq.u32 %p1, %r3, 20; @%p1 bra OUT;
        setp.lt.u32 %p1, %r3, %i; @%p1 bra LOOP;
        add.u32 %r3, %r3, 100;
    OUT:
        shfl.sync.bfly.b32 %r2, %r3, 31, 31, -1;
        {STORE}"""
    y = np.zeros(32, "u4")
    launch(text(body, "y"), route, y)
    assert y[::-1].tolist() == [20 if i >= 20 else 100 + max(i, 1) for i in range(32)]


def test_a_barrier_in_a_loop_with_two_entries(route):
    body = f"""
        mov.u32 %r2, %i; mov.u32 %r3, 0; mov.u32 %r5, s;
        and.b32 %r4, %i, 63; mad.lo.u32 %r6, %r4, 4, %r5;
        xor.b32 %r7, %r4, 63; mad.lo.u32 %r7, %r7, 4, %r5;
        setp.eq.u32 %p1, %r0, 1; @%p1 bra SWAP;
    ADD:
        add.u32 %r2, %r2, %r2;
    SWAP:
        st.shared.u32 [%r6], %r2; bar.sync 0; ld.shared.u32 %r2, [%r7]; bar.sync 0;
        add.u32 %r3, %r3, 1; setp.lt.u32 %p1, %r3, 3; @%p1 bra ADD;
        {STORE}"""
    y = np.zeros((2, 64), "u4")
    launch(text(body, "y", ".shared .align 4 .b8 s[256];"), route, y, grid=2, block=64)
    assert_array_equal(y, np.arange(128).reshape(2, 64)[:, ::-1] * [[8], [4]])


def test_calls_with_registers_parameters_guards_and_early_returns(route):
    functions = """
    .func (.reg .b32 r) clamp(.reg .b32 v) {
        .reg .pred p; mov.b32 r, 20; setp.gt.s32 p, v, 20; @p ret; mov.b32 r, v; ret;
    }
    .func (.param .b32 r) sum(.param .align 8 .b8 pair[8]) {
        .reg .b32 a, b; ld.param.v2.b32 {a, b}, [pair];
        call (a), clamp, (a); add.s32 a, a, b; st.param.b32 [r], a; ret;
    }"""
    body = f"""
        mov.u32 %r2, 7; setp.ne.u32 %p1, %i, 3; mov.b64 %d1, {{%i, 1000}};
        @!%p1 bra DONE;
        {{ .param .align 8 .b8 in[8]; .param .b32 out;
           st.param.b64 [in], %d1; call (out), sum, (in); ld.param.b32 %r2, [out]; }}
    DONE:
        setp.eq.u32 %p2, %i, 5; @%p2 call (%r2), clamp, (%r2);
        {STORE}"""
    y = np.zeros(32, "u4")
    launch(text(body, "y", functions), route, y)
    assert y.tolist() == [{3: 7, 5: 20}.get(i, 1000 + min(i, 20)) for i in range(32)]


def test_labels_and_registers_of_inner_scopes_are_their_own(route):
    scope = "{ .reg .b32 n; mov.u32 n, 3; L: add.u32 %r2, %r2, n; sub.u32 n, n, 1;"
    scope += " setp.ne.u32 %p1, n, 0; @%p1 bra L; }\n"
    y = np.zeros(32, "u4")
    launch(text(f"mov.u32 %r2, %i; {scope * 2}{STORE}", "y"), route, y)
    assert_array_equal(y, np.arange(32) + 12)


def test_a_long_chain_of_exits_does_not_nest():
    steps = "add.u32 %r2, %r2, 1; setp.eq.u32 %p1, %r2, %r3; @%p1 bra OUT;\n" * 1500
    y = np.zeros(32, "u4")
    launch(text(f"mov.u32 %r2, 0; mul.lo.u32 %r3, %i, 50;\n{steps}OUT: {STORE}", "y"), "sim", y)
    assert y.tolist() == [1500, *(min(50 * i, 1500) for i in range(1, 32))]


COMPARISONS = {
    "eq": operator.eq,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def counted(start, step, name, limit, dtype):
    """The sum of a loop's counter, and its last value, or None if it takes many turns."""
    total = 0
    for _ in range(60):
        total, start = total + start, (start + step) % 2**32
        if COMPARISONS[name](*np.array([start, limit], "u4").view(dtype)):
            return (total + 7 * start) % 2**32
    return None


@pytest.mark.timeout(60)
def test_counting_loops_take_the_same_turns_also_where_they_wrap(route):
    rng, body, expected = random.Random(0), "mov.u32 %r2, 0;", []
    while len(expected) < 40:
        near = rng.choice([0, 2**31, 1000])
        start, limit = ((near + rng.randint(-24, 24)) % 2**32 for _ in range(2))
        step, name = rng.choice([1, -1, 4, -4, 3, -7, 2**29]), rng.choice(list(COMPARISONS))
        type = rng.choice(["s32", "u32"])
        if (total := counted(start, step, name, limit, {"s32": "i4", "u32": "u4"}[type])) is None:
            continue
        label = f"L{len(expected)}"
        body += f"""
            add.u32 %r3, %i, {start}; add.u32 %r4, %i, {limit}; mov.u32 %r2, 0;
            {label}: add.u32 %r2, %r2, %r3; add.s32 %r3, %r3, {step};
            setp.{name}.{type} %p1, %r3, %r4; @!%p1 bra {label};
            mad.lo.u32 %r2, %r3, 7, %r2; st.global.u32 [%y + {4 * len(expected)}], %r2;"""
        expected.append(total)
    y = np.zeros(40, "u4")
    launch(text(body, "y"), route, y, block=1)
    assert y.tolist() == expected

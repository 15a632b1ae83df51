"""Every finding is found again in the debugger, and a race is played in both orders."""

import numpy as np
import pytest

import kaio_nb
from kaio_nb.debugger import scenes
from kaio_nb.runtime import debugging
from kaio_nb.runtime.call import plan
from tests.checker.bugs import BUGS


def played(source, *args, grid=1, block=64):
    """The only finding, and a debugger for each of its scenes."""
    try:
        kernel = kaio_nb.compile(source)
    except kaio_nb.BackendUnavailable as error:
        pytest.skip(error.message)
    [finding] = kernel.check(*args, grid=grid, block=block).findings
    return finding, kernel.debug(*args, grid=grid, block=block).show(finding)


@pytest.mark.parametrize("name", BUGS)
def test_each_bug_is_shown_on_its_threads(name):
    bug = BUGS[name]
    finding, runs = played(bug.source(), *bug.arguments().values(), grid=bug.grid, block=bug.block)
    assert len(runs) == len(scenes.scenes(runs)) == 1 + (bug.kind == "race")
    for run in runs:
        for event, step in zip(run.events, run.marks, strict=True):
            assert step.line == event.span.line and event.thread in step.threads
        if bug.kind == "race":
            assert run.marks[0].number <= run.marks[1].number
            assert {step.line for step in run.marks} == {finding.line, finding.other_line}


def test_a_reduction_without_its_barrier_gives_a_right_and_a_wrong_sum():
    source = """def k(x, out):
    part = shared(256, f32)
    t = thread_idx.x
    part[t] = x[t]
    sync_threads()
    s = 128
    while s > 0:
        if t < s:
            part[t] += part[t + s]
        s //= 2
    if t == 0:
        out[0] = part[0]"""
    _, runs = played(source, np.ones(256, "f4"), np.zeros(1, "f4"), block=256)
    first, second = scenes.scenes(runs)
    assert first.actions[1] == "Line 9: thread 0 reads 2.0 from `part[64]`."
    assert second.actions[0] == "Line 9: thread 0 reads 1.0 from `part[64]`."
    # Thread 64's warp is late, so the sum lacks the 32 ones that it adds first.
    assert [run[-1].memory("out")[0] for run in runs] == [256, 224]
    assert (first.outcome, second.outcome) == tuple(
        f"In the end, `out[0]` is {n}.0." for n in (256, 224)
    )


def test_the_iteration_that_races_is_played_and_not_the_first():
    source = """__global__ void k(float* x, float* out) {
    __shared__ float tile[64];
    int t = threadIdx.x;
    float sum = 0;
    for (int j = 0; j < 2; j++) {
        tile[t] = x[64 * j + t];
        __syncthreads();
        sum += tile[63 - t];
    }
    out[t] = sum; }"""
    x = np.arange(128, dtype="f4")
    finding, runs = played(source, x, np.zeros(64, "f4"))
    t = finding.events[0].thread
    results = [run[-1].memory("out")[t] for run in runs]
    assert results == [x[63 - t] + x[127 - t], 2 * x[127 - t]]


def test_a_warp_that_was_split_to_order_a_race_shuffles_whole():
    source = """def k(out, sums):
    s = shared(32, i32)
    t = thread_idx.x
    for j in range(2):
        sums[j, t] = warp_reduce_sum(t + j)
        s[t] = j + 1
        out[t] = s[31 - t]"""
    _, runs = played(source, np.zeros(32, "i4"), np.zeros((2, 32), "i4"), block=32)
    assert all(run.marks for run in runs)
    for run in runs:
        assert run[-1].memory("sums").tolist() == [[sum(range(32))] * 32, [sum(range(33))] * 32]


def test_a_fault_that_needs_the_other_blocks_is_shown_beside_them():
    source = "def k(count, out):\n    out[atomic_add(count, 0, 1)] = 1"
    _, [run] = played(source, np.zeros(1, "i4"), np.zeros(100, "i4"), grid=4, block=32)
    assert run.marks[0].fault.message.startswith("out[100] is out of bounds")


@pytest.mark.parametrize(
    ("stride", "text"),
    [
        (-1, "is still in the loop at line 3 after"),
        (0, "can never leave the loop at line 3, with i = 0"),
    ],
)
def test_a_long_loop_is_named_with_its_condition_in_whichever_block(stride, text):
    kernel = kaio_nb.compile(f"""def k(x, n):
    i = 0
    while i < n:
        x[0] += 1
        for j in range(2):
            i += {stride} if global_idx.x == 7000 else 1""")
    call = plan(kernel, {"x": np.zeros(1), "n": 5}, 100, 128, "cpu")
    found = scenes.long_loop(debugging.debugger(call).in_block(debugging.slow_block(call)))
    assert found.message.startswith(f"thread 88 of block 54 {text}")
    assert found.message.endswith(", n = 5")

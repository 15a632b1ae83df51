"""Every finding is found again in the debugger, and a race is played in both orders."""

import numpy as np
import pytest

import kaio_nb
from kaio_nb.debugger import scenes
from kaio_nb.runtime import debugging
from kaio_nb.runtime.call import plan
from tests.checker.bugs import BUGS
from tests.magics.test_debugger import REDUCTION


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
    _, runs = played(REDUCTION, np.ones(256, "f4"), np.zeros(1, "f4"), block=256)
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


def test_a_read_that_races_with_an_async_copy_is_shown_as_the_fault_that_it_is():
    source = """def k(a, c):
    tile = shared_tile((8, 32), f16)
    copy_async(tile, a, 0, 0)
    sync_threads()
    c[thread_idx.x] = tile[0, thread_idx.x]"""
    finding, [run] = played(source, np.ones((8, 32), "f2"), np.zeros(32, "f4"), block=32)
    assert finding.kind == "race" and run.marks[0].line == 5 and run.marks[0].fault


def test_the_zero_of_unwritten_memory_is_not_passed_off_as_a_result():
    source = """def k(y):
    s = shared(64, f32)
    s[thread_idx.x] = 0
    y[thread_idx.x] = s[63 - thread_idx.x]"""
    written, unwritten = scenes.scenes(played(source, np.ones(64, "f4"))[1])
    assert "anything" in unwritten.outcome and "anything" not in written.outcome


def test_a_race_that_needs_a_late_write_says_why_it_has_one_order():
    source = """def k(flag, y):
    if block_idx.x == 0:
        y[0] = 1
        atomic_exch(flag, 0, 1)
    else:
        while atomic_add(flag, 0, 0) == 0:
            pass
        y[1] = y[0]"""
    _, runs = played(source, np.zeros(1, "i4"), np.zeros(2), grid=2, block=1)
    [scene] = scenes.scenes(runs)
    assert "other order cannot be played" in scene.outcome


def test_a_long_run_is_given_up_after_one_order():
    source = "def k(y):\n    for j in range(2000):\n        y[0] += thread_idx.x"
    _, runs = played(source, np.zeros(1), block=2)
    assert all("too long" in scene.outcome for scene in scenes.scenes(runs, steps=500))
    assert runs[1].timeline.count < 500


def test_an_inner_loop_that_has_been_seen_to_end_is_not_blamed():
    source = "def k(x):\n    while x[0] >= 0:\n        for j in range(300):\n            x[0] += 1"
    found = scenes.long_loop(kaio_nb.compile(source).debug(np.zeros(1), grid=1, block=1))
    assert found.line == 2


def test_a_loop_with_no_condition_is_shown_at_a_line_within_it():
    source = "def k(x):\n    while True:\n        x[0] += 1"
    whole = kaio_nb.compile(source).debug(np.zeros(1), grid=1, block=1)
    found = scenes.long_loop(whole)
    assert found.line == 2 and whole.show(found)[0].marks[0].line == 3

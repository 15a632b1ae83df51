"""`Kernel.debug` gives each line's threads, variables and memory. numpy is the oracle."""

import numpy as np
import pytest

import kaio_nb
from kaio_nb.debugger import timeline

SUM = """def square(v):
    i = v * v
    return i
def total(x, out):
    part = shared(64, f32)
    t = thread_idx.x
    i = block_idx.x * 64 + t
    part[t] = square(x[i])
    s = 32
    while s > 0:
        sync_threads()
        if t < s:
            part[t] += part[t + s]
        s //= 2
    if t == 0:
        out[block_idx.x] = part[0]
"""
CUDA = """struct Pair { float a; int b; };
__device__ float square(float v) {
    float i = v * v;
    return i;
}
__global__ void k(const float* x, float* out) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    const float* row = x + i;
    Pair p; p.a = 1.5f; p.b = -(int)i;
    float sum = 0;
    for (int j = 0; j < 3; j++) {
        if (i % 2) sum += square(row[j]);
    }
    out[i] = sum + p.a + p.b;
}"""
PTX = """.version 7.0
.target sm_75
.address_size 64
.visible .entry k(.param .u64 x) {
    .reg .b32 %i; .reg .b64 %p; .reg .f32 %v;
    ld.param.u64  %p, [x];
    mov.u32       %i, %tid.x;
    mad.wide.u32  %p, %i, 4, %p;
    ld.global.f32 %v, [%p];
    add.f32       %v, %v, %v;
    st.global.f32 [%p], %v;
    ret;
}"""
RUST = """fn square(v: f32) -> f32 {
    let i = v * v;
    i
}
#[gpu_kernel(block_size = 32)]
fn k(x: &mut [f32]) {
    let i = thread_idx_x();
    let twice = 2.0 * x[i];
    x[i] = square(twice);
}"""
X = np.random.default_rng(0).random(256, np.float32)


def compiled(source):
    try:
        return kaio_nb.compile(source)
    except kaio_nb.BackendUnavailable as error:
        pytest.skip(error.message)


def debug_sum(**options):
    return kaio_nb.compile(SUM).debug(X, np.zeros(4, "f4"), grid=4, block=64, **options)


def test_steps_follow_the_source_with_the_threads_that_run_each_line():
    steps = [(step.line, len(step.threads)) for step in debug_sum()]
    start = [(line, 64) for line in (6, 7, 8, 2, 8, 9)]
    loop = [
        pair
        for s in (32, 16, 8, 4, 2, 1)
        for pair in [(10, 64), (11, 64), (12, 64), (13, s), (14, 64)]
    ]
    assert steps == [*start, *loop, (10, 64), (15, 64), (16, 1)]


def test_any_block_has_its_own_exact_values_and_memory():
    debugger, own = debug_sum(block_idx=2), X[128:192] ** 2
    step = debugger.next_line(13)
    np.testing.assert_array_equal(step.variables["i"], np.arange(128, 192))
    np.testing.assert_array_equal(step.memory("part"), [*(own[:32] + own[32:]), *own[32:]])
    assert [(a.verb, a.array, a.elements[0]) for a in step.accesses] == [
        ("reads", "part", 0), ("reads", "part", 32), ("writes", "part", 0),
    ]  # fmt: skip
    assert step.states == ["active"] * 32 + ["inactive"] * 32
    assert debugger[0].memory("part").mask.all()
    np.testing.assert_allclose(debugger[-1].memory("out"), [0, 0, own.sum(), 0], 1e-6)
    assert debugger.ending == "Every thread has ended."


def test_a_helper_s_variables_hide_the_kernel_s_only_inside_it():
    debugger = debug_sum()
    inside = debugger.next_line(2)
    np.testing.assert_array_equal(inside.variables["v"], X[:64])
    np.testing.assert_array_equal(inside.variables["i"], X[:64] ** 2)
    after = debugger[inside.number + 1].variables
    assert "v" not in after and after["i"].tolist() == list(range(64))


def test_it_runs_to_a_barrier_or_to_the_next_write_of_an_element():
    debugger, step, sizes = debug_sum(), None, []
    assert set(debugger.next_barrier().states) == {"waiting"}
    while step := debugger.next_write("part[5]", after=step):
        sizes.append(len(step.threads))
    assert sizes == [64, 32, 16, 8]
    with pytest.raises(kaio_nb.LaunchError, match=r"part\[64\] is not an element"):
        debugger.next_write("part[64]")
    with pytest.raises(kaio_nb.LaunchError, match="no array called prat"):
        debugger.next_write("prat[0]")
    with pytest.raises(kaio_nb.LaunchError, match="no block 4: the last is 3"):
        debug_sum(block_idx=4)


def test_it_works_on_copies_made_when_it_was_opened():
    x, out = X.copy(), np.zeros(4, "f4")
    debugger = kaio_nb.compile(SUM).debug(x, out, grid=4, block=64)
    x[:] = 0
    assert debugger[-1].memory("out")[0] == pytest.approx((X[:64] ** 2).sum())
    assert not out.any()


def test_going_back_past_the_kept_steps_undoes_colliding_atomics(monkeypatch):
    monkeypatch.setattr(timeline, "_KEPT_BYTES", 50_000)
    kernel = kaio_nb.compile("""def k(count):
        for j in range(200):
            atomic_add(count, (thread_idx.x + j) % 3, j)""")
    debugger = kernel.debug(np.zeros(3, "i4"), grid=1, block=40)
    for j in (199, 3, 150, 149, 0, 198):
        rows = np.arange(j + 1)[:, None]
        expected = np.bincount(((np.arange(40) + rows) % 3).ravel(), rows.repeat(40))
        np.testing.assert_array_equal(debugger[2 * j + 1].memory("count"), expected)
        assert len(debugger.timeline.recorder.steps) < 100


def test_two_axes_strided_views_records_and_local_arrays_are_shown_as_declared():
    kernel = kaio_nb.compile("""def k(m, points):
        mine = local(2, i32)
        mine[1] = thread_idx.x - thread_idx.y
        m[global_idx.y, global_idx.x] = points[thread_idx.x].w""")
    m, points = np.zeros((4, 8))[::-1, ::2].T, np.array([(1, 0.5), (2, 1.5)], "i2,f8")
    points.dtype.names = "n", "w"
    last = kernel.debug(m, points, grid=(2, 2), block=(2, 2), block_idx=(1, 0))[-1]
    expected = np.zeros((4, 4))
    expected[:2, 2:] = [0.5, 1.5]
    np.testing.assert_array_equal(last.memory("m"), expected)
    assert last.memory("mine").tolist() == [[None, 0], [None, 1], [None, -1], [None, 0]]
    read, _ = last.accesses
    assert (read.array, read.after.tolist()) == ("points.w", [0.5, 1.5] * 2)


def test_cuda_c_has_its_variables_pointers_and_structs():
    debugger = compiled(CUDA).debug(X, np.zeros(64, "f4"), grid=2, block=32, block_idx=1)
    i = np.arange(32, 64)
    assert [step.line for step in debugger][:9] == [6, 7, 8, 9, 10, 11, 12, 2, 3]
    inside = debugger.next_line(3)
    assert inside.threads.tolist() == list(range(1, 32, 2))
    np.testing.assert_array_equal(inside.variables["i"].compressed(), X[33:64:2] ** 2)
    last = debugger.next_line(14)
    assert "j" not in last.variables and "v" not in last.variables
    assert last.variables["row"].tolist() == [f"&x[{n}]" for n in i]
    sums = i % 2 * (X[i] ** 2 + X[i + 1] ** 2 + X[i + 2] ** 2)
    np.testing.assert_allclose(last.variables["sum"], sums, 1e-6)
    assert set(last.memory("p.a")) == {1.5} and last.memory("p.b").tolist() == (-i).tolist()


def test_ptx_has_a_step_for_each_instruction_and_shows_its_registers():
    debugger = kaio_nb.compile(PTX).debug(X, grid=1, block=8)
    assert [step.line for step in debugger] == [6, 7, 8, 9, 10, 11]
    np.testing.assert_array_equal(debugger.next_line(9).variables["v"], X[:8])
    np.testing.assert_array_equal(debugger.next_line(10).variables["v"], 2 * X[:8])


def test_rust_has_its_variables():
    debugger = kaio_nb.compile(RUST).debug(X, grid=1)
    np.testing.assert_array_equal(debugger.next_line(2).variables["v"], 2 * X[:32])
    np.testing.assert_array_equal(debugger[-1].variables["twice"], 2 * X[:32])
    assert debugger[-1].variables["i"].tolist() == list(range(32))


@pytest.mark.parametrize(
    "source",
    [
        "def k(x):\n    for j in range(3):\n"
        "        if global_idx.x == 777 and j == 2: breakpoint()\n"
        "    x[global_idx.x] = 1",
        "__global__ void k(float* x) { int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
        "for (int j = 0; j < 3; j++)\n if (i == 777 && j == 2) breakpoint();\n x[i] = 1; }",
    ],
    ids=["python", "cuda"],
)
def test_a_breakpoint_is_found_in_any_block_and_changes_no_result(source, backend, monkeypatch):
    monkeypatch.setenv("KAIO_BACKEND", backend)
    kernel, x = compiled(source), np.zeros(1280, "f4")
    debugger = kernel.debug(x, grid=10, block=128)
    [step] = debugger.marks
    assert (debugger.block, step.line, step.variables["j"][9]) == (6, 3, 2)
    assert debugger.next_breakpoint().number == step.number and not x.any()
    kernel.launch(x, grid=10, block=128, checked=False)
    assert x.all()


def test_a_loop_that_never_ends_ends_the_steps():
    kernel = kaio_nb.compile("def k(x):\n    while x[0] == 0:\n        pass")
    assert "line 2 never ends" in kernel.debug(np.zeros(1), grid=1, block=4).ending


def test_print_takes_an_array(backend, capsys):
    kernel = kaio_nb.compile("def k(x, m):\n    print('x', x, m[1], m, end='!')")
    x, m = np.arange(40, dtype="f4"), np.arange(6, dtype="i4").reshape(2, 3)
    kernel.launch(x, m, grid=1, block=1, backend=backend)
    start = str(x[:32].tolist())[:-1]
    assert capsys.readouterr().out == f"x {start}, ...] {m[1].tolist()} {m.tolist()}!"

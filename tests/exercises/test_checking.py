"""An exercise passes right kernels, and says what is wrong with the others."""

import numpy as np
import pytest

import kaio_nb
from kaio_nb import Exercise

HEAD = "def add(x, y, out):\n    i = global_idx.x\n"
RIGHT = HEAD + "    if i < len(x):\n        out[i] = x[i] + y[i]\n"


def adding(**changes):
    statement = {
        "sizes": {"n": [8, 64, 70]},
        "inputs": lambda n: {"x": np.arange(n, dtype="f4"), "y": np.full(n, 100, "f4")},
        "reference": lambda x, y: x + y,
        "block": 32,
    }
    return Exercise("Add", **statement | changes)


def failure(source, exercise=None):
    with pytest.raises(AssertionError) as raised:
        (exercise or adding()).check(kaio_nb.compile(source))
    return str(raised.value)


C = """__global__ void add(int n, const float *x, const float *y, float *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i] + y[i];
}"""
RUST = """#[gpu_kernel(block_size = 32)]
fn add(x: &[f32], y: &[f32], out: &mut [f32], n: u32) {
    let i = thread_idx_x() + block_idx_x() * block_dim_x();
    if i < n { out[i] = x[i] + y[i]; }
}"""


@pytest.mark.parametrize("language", ["python", "rust", "cuda", "ptx"])
def test_every_language_is_judged_alike(language):
    if language == "cuda":
        pytest.importorskip("cuda.pathfinder", reason="CUDA C needs the nvrtc extra")
    right = {"python": RIGHT, "rust": RUST, "cuda": C, "ptx": RIGHT}[language]
    wrong = right.replace("x[i] + y[i]", "x[i] - y[i]")
    if language == "ptx":
        x = np.zeros(1, "f4")
        right, wrong = (kaio_nb.compile(s).emit("ptx", x, +x, +x) for s in (right, wrong))
    adding().check(kaio_nb.compile(right))
    assert "out[3] should be 103, but thread 3 of block 0 wrote -97 at line" in failure(wrong)


def test_a_failure_names_the_case_the_elements_and_their_threads():
    assert failure(RIGHT.replace("+ y[i]", "+ y[i] + (i > 67)")) == (
        "Add: `add` fails with n = 70 (3 blocks of 32 threads).\n\n"
        "out is wrong in 2 of 70 elements:\n"
        "  out[68] should be 168, but thread 4 of block 2 wrote 169 at line 4\n"
        "  out[69] should be 169, but thread 5 of block 2 wrote 170 at line 4"
    )


def test_a_matrix_is_covered_with_rows_along_y():
    exercise = adding(
        sizes={"rows": [3], "cols": [9]},
        inputs=lambda rows, cols: {"x": np.ones((rows, cols), "i4")},
        reference=lambda x: x,
        block=(4, 2),
    )
    source = """def k(x, out, rows, cols):
        r, c = global_idx.y, global_idx.x
        if r < rows and c < cols:
            out[r, c] = 7 if (r, c) == (2, 5) else 1"""
    text = failure(source, exercise)
    assert "3\u00d72 blocks of 4\u00d72 threads" in text
    assert "out[2, 5] should be 1, but thread (1, 0) of block (1, 1) wrote 7" in text


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (HEAD, "`add` writes nothing to `out` yet"),
        (HEAD + "    out[i] = x[i] + y[i]", "out-of-bounds"),
        (RIGHT.replace("i < len(x)", "0 < i < len(x)"), "out[0] should be 100, but no thread"),
        (RIGHT.replace("] = x", "] += x"), "out starts as junk"),
        (RIGHT + "        x[i] = -1", "x is an input"),
        (RIGHT.replace("out", "z"), "nothing called z"),
        ("def add(x):\n    x[0] = 1", "needs a parameter called out"),
        (RIGHT.replace("(x, y", "(x: f64[:], y"), "f64"),
        (HEAD + "    while x[0] == 0:\n        pass\n    out[0] = 1", "never ends"),
        (HEAD + "    print('here', i)\n    out[i] = 0", "It printed:\nhere 0\nhere 1"),
    ],
)
@pytest.mark.timeout(60)
def test_each_kind_of_mistake_is_named(source, words):
    assert words in failure(source)


@pytest.mark.timeout(60)
def test_a_loop_that_counts_for_ever_is_given_up(monkeypatch):
    monkeypatch.setattr("kaio_nb.exercises.trial._STEPS", 100_000)
    assert "did not finish" in failure(HEAD + "    while i >= 0:\n        i += 1\n    out[0] = i")


def test_a_race_fails_even_when_the_answer_is_right():
    source = """def add(x, y, out):
        s = shared(32, f32)
        i, t = global_idx.x, thread_idx.x
        s[31 - t] = x[i + 31 - 2 * t]
        s[t] = x[i]
        out[i] = x[i] + y[i] + 0 * s[31 - t]
        s[t] = -1"""
    text = failure(source, adding(sizes={"n": [64]}))
    assert "race" in text
    assert "wrong" not in text


def test_an_element_that_should_be_nan_must_still_be_written():
    exercise = adding(reference=lambda x: x * np.nan)
    assert "no thread wrote it" in failure(
        HEAD + "    if i == 0:\n        out[0] = math.nan", exercise
    )


def test_a_budget_may_follow_the_size_and_names_the_costliest_line():
    exercise = adding(budget={"global_reads": lambda n: 2 * n})
    exercise.check(kaio_nb.compile(RIGHT))
    text = failure(RIGHT.replace("+ y[i]", "+ y[i] + y[0] - y[1]"), exercise)
    assert "global reads in all: 32, of 16 allowed" in text
    assert "4 | out[i] = x[i]" in text


def test_rounding_passes_unless_the_tolerance_is_tighter():
    nearly = RIGHT.replace("x[i] + y[i]", "(x[i] + y[i]) * 1.00001")
    adding().check(kaio_nb.compile(nearly))
    assert "8 of 8" in failure(nearly, adding(tolerance=1e-6))


def test_outputs_may_be_updated_in_place_and_scratch_is_ignored():
    x = np.arange(8, dtype="f4")

    def reference(x):
        x *= 2
        return {"x": x, "y": None}

    exercise = adding(sizes={"n": [8]}, inputs=lambda: {"x": x, "y": +x}, reference=reference)
    source = (
        "def k(x, y):\n    i = global_idx.x\n    if i < 8:\n        x[i] *= 2\n        y[i] = 5"
    )
    exercise.check(kaio_nb.compile(source))
    assert x.tolist() == list(range(8))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"sizes": [8, 16]}, "lists of one length"),
        ({"sizes": {"n": [8], "m": [1, 2]}}, "lists of one length"),
        ({"budget": {"reads": 2}}, "no budget called reads"),
        ({"reference": lambda z: z}, "reference takes z, but the exercise has only n, x, y"),
        ({"reference": lambda x: None}, "must give an array"),
        ({"reference": lambda x: {"y": x[1:]}}, r"gives y the shape \(7,\)"),
        ({"inputs": lambda n: np.ones(n)}, "must give a dict"),
        ({"block": (4, 4)}, "give a grid"),
    ],
)
def test_a_faulty_statement_is_refused_at_once(change, words):
    with pytest.raises((TypeError, ValueError), match=words):
        adding(**change)


def test_a_plain_function_is_not_a_kernel():
    with pytest.raises(TypeError, match="checks a kernel"):
        adding().check(lambda x, y, out: None)

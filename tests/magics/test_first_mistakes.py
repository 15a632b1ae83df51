"""What a newcomer gets wrong on the first day either works or is explained."""

import inspect

import numpy as np
import pytest

import kaio_nb

FILL = "def fill(y):\n    if global_idx.x < len(y):\n        y[global_idx.x] = 7\n"
RUST = """\
#[gpu_kernel(block_size = 256)]
fn saxpy(x: &[f32], y: &mut [f32], a: f32) {
    let i = thread_idx_x() + block_idx_x() * block_dim_x();
    GUARD { y[i] = twice(a) * x[i] + y[i]; }
}
"""


def test_comments_may_stand_above_the_line_and_keep_the_gutters_numbers(nb):
    error = nb.attempt(
        "#@title One\n\n%%kernel --grid 1 --block 1\ndef k(y):\n    y[1000] = 1"
    ).error
    assert (error.kind, error.line) == ("out-of-bounds", 5)


def test_code_above_the_line_is_a_real_error(nb):
    error = nb.attempt(f"n = 3\n%%kernel\n{FILL}").error
    assert isinstance(error, kaio_nb.CompileError)
    assert "before any code" in error.message


def test_a_pasted_line_and_a_fenced_body(nb):
    nb.run(f"%%kernel\u00a0\u200b--block\u00a0128\r\n```python\n{FILL}```\n")
    assert (nb.names["y"] == 7).all()


def test_looking_at_the_result_too_early_is_explained(nb):
    assert (
        "runs before its launch"
        in nb.attempt(f"%%kernel\n{FILL}assert y[0] == 7").error.__notes__[0]
    )
    assert "runs before its launch" in nb.run(f"%%kernel\n{FILL}print(y[0])").text
    assert "runs before its launch" not in nb.run(f"%%kernel\n{FILL}y[:] = 0").text
    assert "runs before its launch" not in nb.run(f"%%kernel\n{FILL}fill(y)\nprint(y[0])").text


def test_a_result_that_goes_nowhere_is_explained(nb):
    summed = nb.run("%%kernel\ndef k(x, a):\n    if global_idx.x < len(x): a += x[global_idx.x]")
    assert "writes no array" in summed.text
    assert "returns nothing" in nb.run("%%kernel\ndef k(x):\n    return x[global_idx.x]").text
    assert "is a helper" in nb.run("%%kernel\ndef twice(v):\n    return 2 * v").text


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("def k(y):\n    if y[0] && y[1]: pass", "`and`"),
        ("def k(y):\n    int i = 0", "no declaration"),
        ("def k(y):\n    y[0]++", "+= 1"),
        ("void k(float* y) { y[0] = 1; }", "__global__"),
        ("__kernel void k(__global float* y) {}", "the languages are"),
        ("def k(y):\n    y.flatten()[0] = 1", "y.ravel()"),
        ("def k(y):\n    y[0] = y.sum()", "`for` loop"),
        ("def k(y):\n    y[0] = sum(y)", "`for` loop"),
        ("def k(y):\n    print(thread_idx)", "thread_idx.x"),
        ("def k(y):\n    shared(0, f32)[0] = 1", "--shared-bytes"),
    ],
)
def test_a_habit_from_elsewhere_gets_a_hint(nb, body, words):
    assert words in nb.attempt(f"%%kernel --grid 1 --block 1\n{body}").error.hint


def test_a_cells_kernel_lists_checks_and_describes_itself(nb):
    nb.run("%%kernel\n" + FILL.replace(":\n", ':\n    "Sevens."\n', 1))
    fill, z = nb.names["fill"], np.zeros(300, "f4")
    assert "st.global.f32" in fill.emit("ptx")
    assert not fill.check(z).findings
    assert (fill.__doc__, str(inspect.signature(fill))) == ("Sevens.", "(y)")
    fill.forall(256)(z)
    assert z.tolist() == [7] * 256 + [0] * 44


def test_a_rust_cell_uses_an_earlier_one_and_its_hints_are_rust(nb):
    nb.run("%%kernel\nfn twice(v: f32) -> f32 { v + v }")
    hint = nb.attempt("%%kernel\n" + RUST.replace("GUARD", "")).error.hint
    assert hint.endswith("`if i < x.len() { ... }`")
    nb.run("%%kernel\n" + RUST.replace("GUARD", "if i < x.len()"))
    assert (nb.names["y"] == 4 * np.arange(1000) + 1).all()
    racy = "fn k(y: &mut [f32]) { let t = thread_idx_x(); y[t] = y[63 - t]; }"
    assert "bar_sync()" in nb.run(f"%%kernel --block 64\n{racy}").text


@pytest.mark.parametrize(
    ("shape", "index", "block"),
    [("64", "thread_idx.x", "64"), ("(8, 33)", "thread_idx.y, thread_idx.x", "32,8")],
)
def test_the_block_that_is_suggested_fits_the_shared_array(nb, shape, index, block):
    source = f"def k(y):\n    s = shared({shape}, f32)\n    s[{index}] = 1\n    y[0] = s[{index}]"
    assert f"pass --block {block} to" in nb.run(f"%%kernel\n{source}").text
    nb.run(f"%%kernel --block {block}\n{source}")
    assert nb.names["y"][0] == 1


def test_a_name_is_not_taken_for_one_that_ipython_adds(nb):
    assert "open" not in nb.attempt("%%kernel --block 1\ndef k(y):\n    y[0] = nope").error.hint


@pytest.mark.parametrize(("name", "words"), [("n", "`len(x)`"), ("Y", "`y`?"), ("lenn", "`len`?")])
def test_a_short_name_is_not_taken_for_a_slip_of_another(nb, name, words):
    hint = nb.attempt(f"%%kernel --block 1\ndef k(y):\n    y[0] = {name}").error.hint
    assert words in hint and "np" not in hint


@pytest.mark.parametrize(
    "use",
    [
        "fill.debug(y)",
        "fill.launch(y)",
        "kaio_nb.autotune(fill, {'block': [32, 64]})",
        "kaio_nb.compare([fill], y)",
        "kaio_nb.Exercise('', sizes={'n': [1]}, inputs={}, reference=x, block=1).check(fill)",
        "%%kernel --block 1\ndef outer(y):\n    fill(y)",
    ],
)
def test_any_use_of_a_kernel_whose_cell_broke_says_so(nb, use):
    nb.run(f"%%kernel\n{FILL}import kaio_nb")
    assert nb.attempt(f"%%kernel\n{FILL}(").error
    assert "its cell failed to compile" in nb.attempt(use).error.message

"""`--exercise` gives feedback and never raises for a wrong answer. `check` does raise."""

from urllib.parse import unquote

import pytest

from kaio_nb import CompileError, LaunchError
from kaio_nb.cell.record import compare_cells

STATEMENT = """
from kaio_nb import Exercise
doubling = Exercise(
    "Double <it>", sizes=dict(n=[8, 40]), inputs=lambda n: dict(x=np.arange(n, dtype="f4")),
    reference=lambda x: 2 * x, block=32,
)"""
CELL = """%%kernel --exercise doubling --backend sim {}
def twice(x, out):
    i = global_idx.x
    {}"""
RIGHT, WRONG = (f"if i < len(x): out[i] = {factor} * x[i]" for factor in (2, 3))


@pytest.fixture
def lesson(nb):
    nb.run(STATEMENT)
    return nb


@pytest.mark.parametrize(
    ("body", "verdict", "words", "outputs"),
    [
        ("...", "not started", "out, wanted", 1),
        ("out[i] = x[i]", "failed", "out of bounds", 1),
        (WRONG, "failed", "out, yours", 2),
        (RIGHT, "passed", "passes all 2 cases", 2),
    ],
)
def test_the_verdict_comes_first_and_a_sound_run_gets_its_panel(
    lesson, body, verdict, words, outputs
):
    ran = lesson.run(CELL.format("", body))
    assert ran.record == {"version": 2, "kernel": "twice", "verdict": verdict, "reason": ran.text}
    assert words in ran.html
    assert "Double &lt;it&gt;" in ran.html
    assert sum("text/html" in output for output in ran.outputs) == outputs
    assert lesson.names["x"].shape == (1000,)


def test_no_all_clear_stands_under_a_wrong_answer(lesson):
    shown = str(lesson.run(CELL.format("", WRONG)).outputs)
    assert "Not yet" in shown and "class=kn-good" not in shown and "No problems" not in shown


def test_a_returned_result_is_pointed_at(lesson):
    with pytest.raises(CompileError, match="returns a value, but a kernel cannot") as raised:
        lesson.run(CELL.format("", "return 2 * x[i]"))
    assert raised.value.line == 4 and "out[i] =" in raised.value.hint


def test_nbval_compares_the_verdict(lesson):
    saved, fresh = (lesson.run(CELL.format("", body)).record for body in (RIGHT, WRONG))
    (message,) = compare_cells([saved], [fresh]).differences
    assert message.startswith("exercise: saved passed, now failed")
    assert fresh["reason"].splitlines()[0] in message


@pytest.mark.parametrize("body", ["...", WRONG])
def test_check_raises_for_an_untouched_or_wrong_answer(lesson, body):
    lesson.run(CELL.format("", body))
    ran = lesson.attempt("doubling.check(twice)")
    assert type(ran.error) is AssertionError
    assert "<img" in ran.html


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (CELL.format("--block 8", RIGHT), "sets its own launch"),
        (CELL.format("", RIGHT).replace("doubling", "later"), "no exercise called later"),
        (CELL.format("", RIGHT).replace("doubling", "a"), "a is a float, not an Exercise"),
        (CELL.format("", RIGHT) + "\ndef other(out):\n    out[0] = 1", "has twice, other"),
    ],
)
def test_a_cell_that_cannot_be_tried_says_why(lesson, cell, words):
    with pytest.raises(LaunchError, match=words):
        lesson.run(cell)


def test_an_image_is_drawn_a_channel_at_a_time(lesson):
    lesson.run(
        "doubling = Exercise('', sizes=dict(n=[2]), block=2, grid=1, reference=lambda x: 2 * x,"
        "inputs=lambda n: dict(x=np.arange(12).reshape(n, 2, 3)))"
    )
    blank = lesson.run(CELL.format("", "...")).html
    assert all(f'alt="x[:, :, {channel}]"' in blank for channel in range(3))
    body = "for k in range(6): out[i, k // 3, k % 3] = 2 * x[i, k // 3, k % 3] + i * (k // 5)"
    wrong = lesson.run(CELL.format("", body)).html
    assert 'alt="out[:, :, 2], yours"' in wrong and "✗ 23" in unquote(wrong)

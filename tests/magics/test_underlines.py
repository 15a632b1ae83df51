"""Errors and findings say where to underline, in the text that the user ran."""

import zlib

import pytest

RACE = """\
%%kernel --grid 1 --block 64
def shift(y: f32[:]):
    i = thread_idx.x
    before = y[i + 1]
    y[i] = before"""
OVERRUN = "def overrun(y: f32[:]):\n    y[0] = 1\n    y[1000 + thread_idx.x] = 2"


def underlined(nb):
    return {(u["line"], u["text"][u["start"] : u["end"]]) for u in nb.shell.underlines}


def test_a_race_underlines_both_of_its_lines(nb):
    nb.run(RACE)
    assert underlined(nb) == {(4, "y[i + 1]"), (5, "y[i]")}
    for underline in nb.shell.underlines:
        assert underline["own"] and underline["cell"] == zlib.crc32(RACE.encode())
        assert "race" in underline["message"] and "\nhint: " in underline["message"]


def test_a_clean_run_and_a_python_error_underline_nothing(nb):
    nb.saxpy()
    assert not nb.shell.underlines
    assert nb.attempt("1 / 0").error and not nb.shell.underlines


@pytest.mark.parametrize(
    ("cell", "line", "text"),
    [
        ("%%kernel\ndef k(y):\n    y[0] = nothing", 3, "nothing"),
        ("# title\n\n%%kernel\r\ndef k(y):\r\n\ty[0] = nothing\r\n\n", 5, "nothing"),
        ("%%kernel\n```python\ndef k(y):\n\xa0 \xa0 y[0] = nothing\n```", 4, "nothing"),
        ("%%kernel\ndef k(y):\n    y[0] =\u200b nothing", 3, "y[0] =\u200b nothing"),
        ("%%kernel\n%time pass\ndef k(y):\n    y[0] = nothing", 4, "nothing"),
        ("%%kernel\ndef k(y):\n    größe = 1; y[0] = nothing", 3, "nothing"),
        ("%%kernel\nfn k(y: &mut [f32]) {\n    y[0] = nothing;\n}", 3, "nothing"),
        ("# title\n%%kernel --gird 4\ndef k(y):\n    pass", 2, "--gird"),
        ('import kaio_nb\nkaio_nb.compile("""\ndef k(y):\n    y[0] = no\n""")[1, 1](y)', 4, "no"),
        ("\nimport kaio_nb\n@kaio_nb.kernel\ndef k(y):\n    y[0] = no\nk[1, 1](y)", 5, "no"),
    ],
)
def test_an_error_is_underlined_where_the_editor_has_it(nb, cell, line, text):
    assert nb.attempt(cell).error
    assert underlined(nb) == {(line, text)}


def test_a_later_launch_underlines_the_cell_that_defined_the_kernel(nb):
    defining = f"%%kernel --no-launch\n{OVERRUN}"
    nb.run(defining)
    nb.run("# This only quotes a line.\nif 0:\n    y[1000 + thread_idx.x] = 2")
    assert nb.attempt("overrun[1, 4](y)").error
    assert (4, "y[1000 + thread_idx.x]") in underlined(nb)
    cells = {(u["cell"], u["own"]) for u in nb.shell.underlines}
    assert cells == {(zlib.crc32(defining.encode()), False)}


def test_an_exercise_underlines_its_finding(nb):
    nb.run(f"%%kernel --no-launch\n{OVERRUN}")
    nb.run(
        "from kaio_nb import Exercise\n"
        "ones = Exercise('Ones', sizes={'n': [4]}, inputs=lambda n: {'y': np.zeros(n, 'f4')},"
        " block=1, reference=lambda y: {'y': y + 1})"
    )
    assert nb.attempt("ones.check(overrun)").error
    assert underlined(nb) == {(4, "y[1000 + thread_idx.x]")}


def test_a_kernel_from_a_file_underlines_no_cell(nb, tmp_path):
    (path := tmp_path / "kernel.py").write_text(OVERRUN)
    launch = f"import kaio_nb\nkaio_nb.compile(open({str(path)!r}).read())[1, 4](y)"
    assert nb.attempt(launch).error.line == 3
    assert not nb.shell.underlines

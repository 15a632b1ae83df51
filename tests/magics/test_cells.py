"""What a `%%kernel` cell binds, launches, defines and says."""

import re

import numpy as np
import pytest

import kaio_nb
from kaio_nb import BackendUnavailable, CompileError, KernelFault, LaunchError

X = np.arange(1000, dtype="f4")


def test_a_cell_binds_by_name_launches_and_defines_its_kernel(nb):
    ran = nb.saxpy()
    np.testing.assert_array_equal(nb.names["y"], 2 * X + 1)
    assert "4 blocks of 256 threads" in ran.text
    assert all(part in ran.text for part in ("x: f32[1000]", "y: f32[1000]", "a: 2.0"))
    assert "fma" in ran.html
    assert ran.value is None and len(ran.outputs) == 2
    nb.run("saxpy[4, 256](x, y, -2)")
    np.testing.assert_array_equal(nb.names["y"], 1)


def test_bindings_and_shapes_are_notebook_expressions(nb):
    nb.run("out = np.zeros(2000, 'f4'); n = 1000")
    ran = nb.saxpy("y=out[::2] a=n / 100 --grid (n + 63) // 64 --block 64")
    np.testing.assert_array_equal(nb.names["out"].reshape(-1, 2).T, [10 * X, 0 * X])
    assert "y = out[::2]: f32[1000]" in ran.text and "16 blocks of 64 threads" in ran.text


def test_a_binding_sets_a_constant_that_the_shape_can_use(nb):
    nb.run("N = 2")
    ran = nb.run("%%kernel N=8 --block N --grid 1\ndef k(y):\n    y[thread_idx.x] = N")
    np.testing.assert_array_equal(nb.names["y"][:9], [8] * 8 + [1])
    assert "N: 8" in ran.text and nb.names["N"] == 2


def test_a_leftover_variable_is_shown_and_builtins_never_bind(nb):
    nb.run("for k in range(8): pass")
    ran = nb.run("%%kernel\ndef f(input, exit, y, k):\n    y[global_idx.x] = input[k] + exit")
    assert "needs `input`, `exit`, but" in ran.text and "k: 7" in ran.text
    assert "%%kernel input=... exit=..." in ran.text
    np.testing.assert_array_equal(nb.names["y"], 1)


@pytest.mark.parametrize(
    ("body", "flag"),
    [("y[thread_idx.x] = 5", "--block"), ("y[global_idx.x * global_idx.x % 7] = 5", "--grid")],
)
def test_it_never_launches_on_a_guess_but_still_compiles(nb, body, flag):
    ran = nb.run(f"%%kernel\ndef k(y):\n    {body}")
    assert f"pass {flag}" in ran.text and ".global" in ran.html
    np.testing.assert_array_equal(nb.names["y"], 1)


def test_several_kernels_are_all_defined_and_entry_picks_one(nb):
    body = "def one(y):\n    y[global_idx.x] = 11\ndef two(y):\n    y[global_idx.x] = 22\n"
    assert "--entry one" in nb.run(f"%%kernel\n{body}").text
    assert nb.names["y"][0] == 1 and isinstance(nb.names["one"], kaio_nb.Kernel)
    nb.run(f"%%kernel --entry two --block 100\n{body}")
    np.testing.assert_array_equal(nb.names["y"], 22)


def test_other_python_runs_first_and_may_define_the_arguments(nb):
    ran = nb.run("""\
        %%kernel o=data[1:]
        data = np.zeros(5)
        STEP = 3
        def k(o):
            if global_idx.x < len(o):
                o[global_idx.x] = STEP
        STEP + 1
        """)
    np.testing.assert_array_equal(nb.names["data"], [0, 3, 3, 3, 3])
    assert ran.value == 4


def test_line_magics_work_among_the_other_python(nb):
    nb.run("%%kernel\ndef k(y):\n    y[global_idx.x] += 1\n%timeit -q -n 3 -r 1 k[1, 2](y)")
    np.testing.assert_array_equal(nb.names["y"][:3], [4, 4, 1])


def test_a_python_error_shows_the_cells_line_and_none_of_ours(nb, capsys):
    ran = nb.attempt("%%kernel\ndef k(y):\n    y[0] = 1\n\n1 / 0")
    shown = re.sub("\x1b\\[.*?m", "", capsys.readouterr().out)
    assert isinstance(ran.error, ZeroDivisionError)
    assert "> 5 1 / 0" in shown and "magics" not in shown.replace("magics_manager", "")


def test_a_written_launch_replaces_the_automatic_one_and_gets_the_panel(nb):
    ran = nb.run("""\
        %%kernel --backend sim
        def bump(v, by):
            v[global_idx.x] += by
        for _ in range(3):
            bump[2, 5](y, 10)
        first = float(y[0])
        """)
    np.testing.assert_array_equal(nb.names["y"][:11], [31] * 10 + [1])
    assert nb.names["first"] == 31 and len(ran.outputs) == 2
    assert "2 blocks of 5 threads" in ran.text and "v = y" in ran.text and "on sim" in ran.html


def test_helpers_and_constants_are_never_stale(nb):
    nb.run("%%kernel\ndef inner(v):\n    return v * SCALE")
    nb.run("%%kernel\ndef outer(v):\n    return inner(v) + 1")
    nb.run("SCALE = 2")
    ran = nb.run("%%kernel --block 100\ndef k(x, y):\n    y[global_idx.x] = outer(x[global_idx.x])")
    assert "from outside this cell" in ran.html
    nb.run("SCALE = 5; k[10, 100](x, y)")
    np.testing.assert_array_equal(nb.names["y"], 5 * X + 1)
    nb.run("%%kernel\ndef inner(v):\n    return -v")
    nb.run("k[10, 100](x, y)")
    np.testing.assert_array_equal(nb.names["y"], 1 - X)


@pytest.mark.parametrize("cell_id", [None, "one"])
@pytest.mark.parametrize(
    "broken",
    [
        "%%kernel\ndef saxpy(x, y, a:\n    pass",
        "%%kernel\ndef saxpy(x, y, a):\n    y[0] = oops",
        "%%kernel --gird 4\ndef saxpy(x, y, a):\n    y[0] = oops",
    ],
)
def test_after_a_failed_compile_the_old_version_never_runs(nb, broken, cell_id):
    nb.saxpy(cell_id=cell_id)
    old_panel, before = nb.controls.root, nb.names["y"].copy()
    assert isinstance(nb.attempt(broken, cell_id).error, kaio_nb.KernelError)
    assert isinstance(nb.attempt("saxpy[4, 256](x, y, a)").error, CompileError)
    assert old_panel.comm is None
    np.testing.assert_array_equal(nb.names["y"], before)


def test_a_broken_helper_is_not_replaced_by_its_old_version(nb):
    nb.run("%%kernel\ndef helper(v):\n    return v")
    nb.run("%%kernel --grid 1 --block 1\ndef k(y):\n    y[0] = helper(3)")
    nb.attempt("%%kernel\ndef helper(v):\n    return v +")
    assert "helper" in str(nb.attempt("k[1, 1](y)").error)


@pytest.mark.parametrize("above", [0, 2])
def test_error_lines_match_the_gutter_and_show_no_traceback(nb, capsys, above):
    ran = nb.attempt("\n" * above + "%%kernel\n\ndef k(y):\n    y[0] = thread_idz.x")
    assert isinstance(ran.error, CompileError) and ran.error.line == 4 + above
    shown = capsys.readouterr().out
    assert "^^^" in shown and "Traceback" not in shown and ".py" not in shown


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        ("--gird 4", LaunchError, "did you mean --grid"),
        ("--grid", LaunchError, "--grid"),
        ("--quiet 4", LaunchError, "takes no value"),
        ("--grid 1000/256", LaunchError, "divide with //"),
        ("--grid nowhere", LaunchError, "nowhere"),
        ("--block 2048", LaunchError, "1024"),
        ("aa=3", LaunchError, "did you mean a"),
        ("grid=3", LaunchError, "write --grid 3"),
        ("x=np.ones(1000)", LaunchError, "astype"),
        ("x=x[", LaunchError, "brackets"),
        ("--show pxt", CompileError, "the targets are"),
        ("--lang cobol", CompileError, "the languages are"),
        ("--entry axpy", CompileError, "saxpy"),
        ("--backend gpu", BackendUnavailable, "the backends are"),
    ],
)
def test_a_bad_option_raises_and_changes_nothing(nb, line, error, words):
    with pytest.raises(error, match=words):
        nb.saxpy(line)
    np.testing.assert_array_equal(nb.names["y"], 1)


def test_a_backend_asked_for_by_name_never_falls_back(nb):
    with pytest.raises(BackendUnavailable):
        nb.saxpy("--backend cuda:99")
    np.testing.assert_array_equal(nb.names["y"], 1)


def test_the_backend_is_the_flag_then_the_config_then_the_environment(nb, monkeypatch):
    monkeypatch.setenv("KAIO_BACKEND", "sim")
    assert "on sim" in nb.saxpy().html
    nb.run("%config KernelMagics.backend = 'cpu'")
    assert "on cpu" in nb.saxpy().html
    assert kaio_nb.to_device(X).backend == "cpu"
    assert "on sim" in nb.saxpy("--backend sim").html


def test_defaults_come_from_config_and_the_line_overrides_them(nb):
    nb.run("%config KernelMagics.block = 64\n%config KernelMagics.widgets = False")
    ran = nb.saxpy()
    assert "of 64 threads" in ran.text and len(ran.outputs) == 1
    ran = nb.saxpy("--block 32 --widgets")
    assert "of 32 threads" in ran.text and len(ran.outputs) == 2


def test_the_options_that_leave_something_out(nb):
    assert "not launched" in nb.saxpy("--no-launch").text
    np.testing.assert_array_equal(nb.names["y"], 1)
    assert nb.saxpy("--quiet").outputs == []
    np.testing.assert_array_equal(nb.names["y"], 2 * X + 1)
    assert "class=kn-panes" not in nb.saxpy("--show none").html
    assert "--no-compare" in nb.saxpy("--no-compare").entries["y of saxpy"]["left_out"]
    assert "findings" not in nb.saxpy("--no-check").record
    assert "sm_90" in nb.saxpy("--arch sm_90").html
    assert "safety check" in nb.saxpy("--no-launch").html
    assert "safety check" not in nb.saxpy("--no-launch --unchecked").html


def test_quiet_does_not_hide_that_nothing_was_launched(nb):
    del nb.names["a"]
    with pytest.raises(LaunchError, match="needs `a`, but"):
        nb.saxpy("--quiet")


def test_an_empty_grid_says_that_no_thread_ran(nb):
    assert "No thread ran" in nb.saxpy("--grid 0").text
    assert "No thread ran" not in nb.saxpy("x=x[:0] y=y[:0]").text


def test_prints_appear_in_order_in_the_cell(nb, capsys):
    nb.run("%%kernel --grid 2 --block 2\ndef k():\n    print('t', global_idx.x)")
    assert capsys.readouterr().out == "t 0\nt 1\nt 2\nt 3\n"


def test_a_second_run_says_that_it_starts_from_the_first_ones_output(nb):
    assert "last run's output" not in nb.saxpy().text
    assert "started from the last run's output in `y`" in nb.saxpy().text
    nb.run("y[:] = 1")
    assert "last run's output" not in nb.saxpy().text
    overwrite = "%%kernel --block 100\ndef k(y):\n    y[global_idx.x] = 7"
    nb.run(overwrite)
    assert "last run's output" not in nb.run(overwrite).text


def test_a_wild_store_faults_even_unchecked_and_the_next_cell_works(nb):
    for line in ("", "--unchecked"):
        with pytest.raises(KernelFault):
            nb.run(f"%%kernel --grid 1 {line}\ndef k(y):\n    y[global_idx.x + 10**9] = 1")
    nb.saxpy()
    np.testing.assert_array_equal(nb.names["y"], 2 * X + 1)


def test_text_that_looks_like_html_stays_text(nb):
    nb.run("d = {'<img src=x>': y}")
    ran = nb.run("""\
        %%kernel y=d['<img src=x>'] --grid 1 --block 1
        def k(y):
            y[0] = 1  # </pre><script>alert(1)</script>
            assert y[0] == 1, "<script>"
        """)
    assert "<script" not in ran.html and "<img src=x" not in ran.html
    assert "&lt;/pre&gt;&lt;script&gt;" in ran.html

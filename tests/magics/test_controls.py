"""The widgets really launch, on private copies."""

import html
import json
import re
import threading

import numpy as np
import pytest

import kaio_nb
from kaio_nb import LaunchError, codegen
from kaio_nb.measure.time_limit import time_limit

SAME = "Same as the cell's result"
X = np.arange(1000, dtype="f4")


def page(controls):
    return html.unescape(re.sub("<style>.*?</style>|<[^>]*>", "", controls.page.value))


def line_of(controls):
    return html.unescape(re.search("kn-line>%%kernel(.*?)<", controls.page.value)[1])


def test_an_inferred_grid_follows_the_block(nb):
    nb.saxpy("--backend cpu")
    controls = nb.controls
    controls.block.value = "64"
    assert "16 blocks of 64 threads" in page(controls) and SAME in page(controls)
    controls.backend.value = "sim"
    assert "on sim" in page(controls) and line_of(controls) == " --block 64 --backend sim"
    np.testing.assert_array_equal(nb.names["y"], 2 * X + 1)


@pytest.mark.parametrize("on_device", [False, True])
def test_only_keep_and_undo_change_the_notebook(nb, on_device):
    if on_device:
        nb.names["y"] = kaio_nb.to_device(nb.names["y"])
    y, half = nb.names["y"], np.where(X < 512, 2 * X + 1, 1)
    nb.saxpy()
    controls = nb.controls
    assert controls.keep.disabled
    controls.grid.value = "2"
    assert "cell's result. 488 of the 1,000 elements of y differ, by up to 1998" in page(controls)
    line = line_of(controls)
    np.testing.assert_array_equal(np.asarray(y), 2 * X + 1)
    controls.keep.click()
    np.testing.assert_array_equal(np.asarray(y), half)
    controls.undo.click()
    np.testing.assert_array_equal(np.asarray(y), 1)
    nb.saxpy(line)
    np.testing.assert_array_equal(np.asarray(y), half)


def test_a_rerun_sees_the_notebook_as_it_was_before_the_cell(nb):
    nb.run("n, SCALE = 10, 3")
    nb.run("%%kernel --grid n --block 100\ndef k(x, y):\n    y[global_idx.x] += SCALE * x[3]")
    nb.run("n, SCALE = 1, 0; x[:] = 0")
    nb.controls.run.click()
    assert SAME in page(nb.controls)
    nb.controls.keep.click()
    np.testing.assert_array_equal(nb.names["y"], 10)


def test_keep_and_undo_say_when_the_notebook_has_a_new_array(nb):
    nb.saxpy()
    nb.controls.grid.value = "1"
    nb.run("old, y = y, np.zeros(3)")
    for button in (nb.controls.keep, nb.controls.undo):
        button.click()
        assert "y is no longer the array" in page(nb.controls)
    np.testing.assert_array_equal(nb.names["old"], 2 * X + 1)


def test_a_rerun_keeps_aliasing(nb):
    nb.run(
        "%%kernel o=y --block 100\ndef k(o, y):\n    o[global_idx.x] = 4\n    y[global_idx.x] *= 2"
    )
    nb.controls.run.click()
    assert SAME in page(nb.controls)
    np.testing.assert_array_equal(nb.names["y"], 8)


def test_constants_have_controls_and_the_block_follows_them(nb):
    nb.run("TILE, STEP = 4, 1")
    cell = "def k(y, STEP: const):\n    s = shared(TILE, f32)\n    y[thread_idx.x] = len(s) * STEP"
    nb.run(f"%%kernel --grid 1 --block TILE\n{cell}")
    controls = nb.controls
    controls.numbers["TILE"].value = "8"
    controls.numbers["STEP"].value = "10"
    assert line_of(controls) == " STEP=10 TILE=8 --grid 1 --block TILE"
    controls.keep.click()
    np.testing.assert_array_equal(nb.names["y"][:9], [80] * 8 + [1])
    nb.run("k[1, 1](y, 1)")
    assert nb.names["y"][0] == 4


def test_faults_findings_and_prints_of_a_rerun_appear_in_the_panel(nb, capsys):
    nb.run(
        "%%kernel --grid 1 --block 1\ndef k(y):\n    print('<b>', 7)\n"
        "    y[thread_idx.x // 2 * 4] = 1 + thread_idx.x"
    )
    capsys.readouterr()
    controls = nb.controls
    controls.block.value = "8"
    assert "race" in page(controls) and "&lt;b&gt; 7" in controls.page.value
    controls.block.value = "1024"
    assert "out of bounds" in page(controls) and controls.keep.disabled
    controls.grid.value = "1 +"
    assert "cannot evaluate" in page(controls)
    assert capsys.readouterr().out == ""
    np.testing.assert_array_equal(nb.names["y"], 1)


def test_a_tab_is_built_only_when_opened(nb, monkeypatch):
    asked, writer = [], codegen.writer
    monkeypatch.setattr(codegen, "writer", lambda name: asked.append(name) or writer(name))
    nb.saxpy()
    assert set(asked) == {"ptx"}
    nb.controls.target.value = "llvm"
    assert "llvm" in asked and "define" in page(nb.controls)
    nb.controls.tabs.value = "What the threads did"
    assert "<details open>" in nb.controls.page.value


def test_a_kernel_that_was_not_launched_has_tabs_too(nb):
    nb.saxpy("--no-launch")
    nb.controls.target.value = "ptx"
    assert ".entry saxpy" in page(nb.controls)


def test_compare_runs_every_available_backend(nb):
    nb.saxpy()
    nb.controls.tabs.value = "Compare backends"
    rows = re.findall("<tr><td>.*?</tr>", nb.controls.page.value)
    names = [re.search("<b>(.*?)</b>", row)[1] for row in rows]
    ran = {name: "Cannot run" not in row for name, row in zip(names, rows, strict=True)}
    assert ran == {info.name: info.available for info in kaio_nb.backends()}
    assert all("0 (= same)" in rows[names.index(name)] for name in ("cpu", "sim"))
    np.testing.assert_array_equal(nb.names["y"], 2 * X + 1)


def ptx_cell(controls):
    controls.target.value = "ptx"
    arguments = re.search('commandlinker-args="(.*?)"', controls.page.value)[1]
    return json.loads(html.unescape(arguments))["args"]["text"]


def test_the_ptx_to_edit_is_what_was_shown_and_still_faults_and_prints(nb, capsys):
    nb.run("at = np.arange(1000)[::-1].copy()")
    nb.run(
        "%%kernel --grid 10 --block 100\ndef k(x, y, at):\n    v = x[at[global_idx.x]]\n"
        "    while v >= 1:\n        v -= 1.5\n    y[global_idx.x] = v\n"
        "    if global_idx.x == 0:\n        print('v is', v)"
    )
    cell = ptx_cell(nb.controls)
    shown = "".join(page(nb.controls).partition("Edit this PTX")[0].split())
    code = [line for line in cell.splitlines()[1:] if not line.startswith("// kaio_nb")]
    assert "call" in cell and all("".join(line.split()) in shown for line in code)
    nb.run("y[:] = 9")
    capsys.readouterr()
    nb.run(cell)
    np.testing.assert_array_equal(nb.names["y"], (X[::-1] + 0.5) % 1.5 - 0.5)
    assert capsys.readouterr().out == "v is 0.0\n"
    nb.run("at[5] = 1000")
    assert "x[1000] is out of bounds" in nb.attempt(cell).error.message
    unreadable = cell.replace("    ret;", "    wgmma.fence.sync.aligned;\n    ret;", 1)
    assert "emit('ptx')" in nb.attempt(unreadable).error.hint


@pytest.mark.parametrize(
    ("given", "value", "expected"),
    [
        ("(1,2.5)", "p[0] + p[1]", 3.5),
        ("((x,2),3.)", "p[0][0][5] * p[0][1] + p[1]", 13),
        ("2+3j", "p.imag", 3),
        ("np.full(2,4j)", "p[1].imag", 4),
        ("np.array([(1,6.5)],'i4,f8')", "p[0].f1", 6.5),
        ("7", "p; cuda.cg.this_grid().sync()", 7),
    ],
)
def test_the_ptx_to_edit_takes_the_arguments_that_the_kernel_took(nb, given, value, expected):
    nb.run("from kaio_nb import cuda")
    nb.run(f"%%kernel p={given} --grid 4 --block 250\ndef k(p, y):\n    y[global_idx.x] = {value}")
    nb.run("y[:] = 0")
    nb.run(ptx_cell(nb.controls))
    np.testing.assert_array_equal(nb.names["y"], expected)


def test_a_scalar_has_a_control_and_its_line_gives_the_same(nb):
    nb.saxpy()
    nb.controls.numbers["a"].value = "a + 1"
    line = line_of(nb.controls)
    nb.controls.numbers["a"].value = ""
    assert "a has no value" in page(nb.controls)
    nb.controls.undo.click()
    nb.saxpy(line)
    np.testing.assert_array_equal(nb.names["y"], 3 * X + 1)


def test_a_backend_that_cannot_run_is_marked(nb):
    nb.saxpy()
    labels = {name: label for label, name in nb.controls.backend.options}
    for info in kaio_nb.backends():
        if info.available or info.name in ("cuda", "hip"):
            assert ("cannot run" in labels[info.name]) != info.available


def test_a_lesson_shows_only_the_views_that_it_names(nb):
    nb.run("%config KernelMagics.views = ['threads']")
    text = re.sub("<style>.*?</style>|<[^>]*>", "", nb.saxpy().html)
    assert "Which thread did what" in text
    assert not re.search("PTX|[Ww]arp|Which block|Counts", text)
    controls = nb.controls
    assert list(controls.tabs.options) == ["Result", "What the threads did"]
    shown = {widget for row in controls.root.children for widget in getattr(row, "children", ())}
    assert controls.block in shown and not {controls.backend, controls.target} & shown
    assert "st.global" in nb.saxpy("--show ptx").html


def test_the_cell_that_edits_the_ptx_runs(nb):
    nb.saxpy("a=3")
    cell = ptx_cell(nb.controls)
    assert cell.startswith("%%kernel a=3 --grid 4 --block 256\n")
    nb.run(cell)
    np.testing.assert_array_equal(nb.names["y"], 6 * X + 1)


@pytest.mark.timeout(30)
def test_an_endless_rerun_off_the_main_thread_is_stopped(backend):
    kernel = kaio_nb.compile("def k(flag, o):\n    while flag[0] == 0:\n        o[0] += 1")
    kernel.launch(np.ones(1), np.zeros(1), grid=1, block=1, backend=backend)
    errors = []

    def rerun():
        try:
            with time_limit(0.2):
                kernel.launch(np.zeros(1), np.zeros(1), grid=1, block=1, backend=backend)
        except LaunchError as error:
            errors.append(error.message)

    thread = threading.Thread(target=rerun, daemon=True)
    thread.start()
    thread.join(20)
    assert len(errors) == 1

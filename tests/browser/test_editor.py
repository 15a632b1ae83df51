"""The editor extension, in real JupyterLab and Notebook."""

import os
import shutil
import subprocess
import sys
import zipfile
from argparse import ArgumentParser
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from kaio_nb.cell.line import PREAMBLE, split
from kaio_nb.frontends import IN_PYTHON, detect
from kaio_nb.frontends.text import clean
from tests.browser.conftest import serving
from tests.frontends import test_detection as detection

expect = pytest.importorskip("playwright.sync_api").expect

ROOT = Path(__file__).parents[2]
SETUP = "%load_ext kaio_nb\nimport numpy as np\ny = np.zeros(65, 'f4')"
RACE = """\
%%kernel --grid 1 --block 64 --backend sim --no-widgets --show none
def shift(y: f32[:]):
    i = thread_idx.x
    before = y[i + 1]
    y[i] = before"""
# What is typed, with no indentation and no closing brackets or quotes, and what that must give.
TYPED = {
    "cuda": (
        "%%kernel\n// it's CUDA\n__global__ void k(float *y) {\nif (threadIdx.x < 4) {\nputs(\"a",
        "%%kernel\n// it's CUDA\n__global__ void k(float *y) {\n    if (threadIdx.x < 4) {\n"
        '        puts("a")\n    }\n}',
    ),
    "rust": (
        "%%kernel\n// it's Rust\nfn k<'a>(y: &'a mut [f32]) {\nfor i in 0..4 {\ny[i",
        "%%kernel\n// it's Rust\nfn k<'a>(y: &'a mut [f32]) {\n    for i in 0..4 {\n"
        "        y[i]\n    }\n}",
    ),
    "ptx": (
        "%%kernel\n// it's PTX\n.entry k() {\nbra END;\nEND:\nst.global.f32 [%rd1",
        "%%kernel\n// it's PTX\n.entry k() {\n    bra END;\nEND:\n    st.global.f32 [%rd1]\n}",
    ),
    "python": (
        "%%kernel\n# it's Python\ndef k(y):\nif y:\ny[0",
        "%%kernel\n# it's Python\ndef k(y):\n    if y:\n        y[0]",
    ),
}
KEYWORDS = {"cuda": "__global__", "rust": "for", "ptx": "bra", "python": "def"}
CELLS = "jupyterapp.shell.currentWidget.content.widgets"


def notebook(*texts):
    return new_notebook(cells=[new_code_cell(text) for text in texts])


def editor(page, index=0):
    return page.locator(".jp-Cell .cm-content").nth(index)


def source(page, index=0):
    return page.evaluate(f"{CELLS}[{index}].model.sharedModel.getSource()")


def has_colour(token, name):
    colour = token.evaluate(
        """(token, name) => {
            const probe = document.body.appendChild(document.createElement("i"));
            probe.style.color = `var(--jp-mirror-editor-${name}-color)`;
            return getComputedStyle(probe).color;
        }""",
        name,
    )
    expect(token).to_have_css("color", colour)


def type_and_comment(page, language):
    typed, wanted = TYPED[language]
    page.evaluate(f"{CELLS}[0].editor.setOption('autoClosingBrackets', true)")
    editor(page).click()
    page.keyboard.press("Control+a")
    page.keyboard.press("Delete")
    for line in typed.splitlines(keepends=True):
        page.keyboard.type(line.removesuffix("\n"))
        if not line.startswith("%%") and "it's" not in line:
            expect(editor(page)).to_have_attribute("data-language", language)
        if line.endswith("\n"):
            page.keyboard.press("Enter")
    assert source(page) == wanted
    has_colour(editor(page).get_by_text("it's"), "comment")
    has_colour(editor(page).get_by_text(KEYWORDS[language], exact=True), "keyword")

    page.keyboard.press("Control+/")
    last = typed.splitlines()[-1]
    token = "#" if language == "python" else "//"
    assert source(page) == wanted.replace(last, f"{token} {last}")
    page.keyboard.press("Control+/")
    assert source(page) == wanted


def test_each_language_is_coloured_indented_closed_and_commented(lab, page):
    lab.open(page, "typing", notebook(""))
    for language, (_, wanted) in TYPED.items():
        type_and_comment(page, language)
        # All of the kernel, and then all of the cell, can be commented out and brought back.
        for keys in (["Control+Home", "ArrowDown", "Control+Shift+End"], ["Control+a"]):
            for key in [*keys, "Control+/"]:
                page.keyboard.press(key)
            assert source(page).startswith("# %%kernel" if len(keys) == 1 else "%%kernel")
            assert source(page) != wanted
            page.keyboard.press("Control+/")
            assert source(page) == wanted
            expect(editor(page)).to_have_attribute("data-language", language)


def kernel_cells():
    """The samples on which `detect` is tested, other ways to say the language, and the course."""
    bodies = [text for _, text in detection.HELPERS]
    bodies += [f"{line}\n{detection.CUDA}" for line in detection.LIKE_OTHERS]
    for language, kernel in detection.KERNELS.items():
        bodies += [quoted + kernel for quoted in detection.QUOTED[language]]
        bodies += [f"```c++\n{kernel}```", "\ufeff" + kernel.replace(" ", "\xa0")]
        bodies.append(kernel.replace(" k(", " größe("))
    bodies += ["@triton.jit\n" + detection.PYTHON, "  #define N\n  N = 4\n  M = 5"]
    yield from (f"%%kernel\n{body}" for body in bodies)
    lines = ["--lang rust", "--lang=ptx --grid 4", "--lang 'python'", "--lang ptx --lang rust"]
    for line in [*lines, "# --lang rust", "s=' --lang rust'", "--lang triton"]:
        yield f"#@title A\n\n  %%kernel {line}\n{detection.CUDA}"
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        cells = (cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
        yield from (text for text in cells if text.startswith("%%kernel"))


def language_when_run(cell):
    line, _, body = cell[PREAMBLE.match(cell).end() :].lstrip().partition("\n")
    (parser := ArgumentParser(allow_abbrev=False)).add_argument("--lang")
    given = parser.parse_known_args(split(line.removeprefix("%%kernel"))[0])[0].lang
    language = given or detect(clean(body).text)
    return "python" if language in IN_PYTHON else language


def test_the_editor_takes_a_cell_for_the_language_that_it_runs_in(lab, page):
    wanted = {cell: language_when_run(cell) for cell in kernel_cells()} | {
        "%%cuda -c -O3\nint main() {}": "cuda",
        "// Lab 1\n%%kaio_cuda\n": "cuda",
        "%%cuda_group_save -n a.h -g shared\n": "cuda",
        "%%writefile -a 'my sum.cu'\nint main() {}": "cuda",
        "%%writefile cu.py\n__global__ = 1": "python",
        f"%%kernels\n{detection.CUDA}": "python",
        f"x = 1\n%%kernel\n{detection.CUDA}": "python",
        detection.CUDA: "python",
    }
    cells = notebook("", *(f"%%kernel\n{detection.KERNELS[name]}" for name in ("cuda", "rust")))
    cells.cells.append(new_markdown_cell("%%cuda"))
    lab.open(page, "detection", cells)
    for index, language in enumerate(["python", "cuda", "rust", "markdown"]):
        expect(editor(page, index)).to_have_attribute("data-language", language)
    found = page.evaluate(
        f"""async (texts) => {{
            const cell = {CELLS}[0], found = [];
            for (const text of texts.flatMap((text) => ["", text])) {{
                cell.model.sharedModel.setSource(text);
                await new Promise((resolve) => setTimeout(resolve));
                if (text) found.push(cell.editor.editor.contentDOM.dataset.language);
            }}
            return found;
        }}""",
        list(wanted),
    )
    assert dict(zip(wanted, found, strict=True)) == wanted


def run(lab, page, index):
    editor(page, index).click()
    lab.command(page, "notebook:run-cell")


def test_underlines_follow_edits_are_saved_and_go_with_their_output(lab, page):
    pytest.importorskip("notebook")
    lab.open(page, "underlines", notebook(SETUP, RACE))
    lab.command(page, "notebook:run-all-cells")
    marks = page.locator(".kaio-underline")
    expect(marks).to_have_text(["y[i + 1]", "y[i]"])
    marks.last.hover()
    expect(page.locator(".kaio-message")).to_contain_text("race")

    editor(page, 1).get_by_text("thread_idx").click()
    for key in ("End", "Enter", "#", "Control+End", "2"):
        page.keyboard.press(key)
    expect(marks).to_have_text(["y[i + 1]"])
    page.keyboard.press("Backspace")
    expect(marks).to_have_text(["y[i + 1]", "y[i]"])

    lab.command(page, "docmanager:save")
    lab.open(page, "reopened", nbformat.read(lab.folder / "underlines.ipynb", 4), "notebooks")
    expect(marks).to_have_text(["y[i + 1]", "y[i]"])
    lab.command(page, "notebook:clear-all-cell-outputs")
    expect(marks).to_have_count(0)


@pytest.mark.sweep
def test_an_error_and_a_later_launch_underline_the_kernel_until_it_is_mended(lab, page):
    broken = RACE.replace("--grid", "--no-launch --grid").replace("= before", "= after")
    lab.open(page, "later", notebook(SETUP, broken, "shift[1, 64](y)"))
    lab.command(page, "notebook:run-all-cells")
    marks = editor(page, 1).locator(".kaio-underline")
    expect(marks).to_have_text(["after"])
    marks.hover()
    expect(page.locator(".kaio-message")).to_contain_text("`after`")

    def edit(old, new):
        start = source(page, 1).index(old)
        script = f"(change) => {CELLS}[1].model.sharedModel.updateSource(...change)"
        page.evaluate(script, [start, start + len(old), new])

    edit("after", "before")
    lab.command(page, "notebook:run-all-cells")
    expect(marks).to_have_text(["y[i + 1]", "y[i]"])
    expect(editor(page, 2).locator(".kaio-underline")).to_have_count(0)

    edit("    y[i] =", "    sync_threads()\n    y[i] =")
    expect(marks).to_have_text(["y[i + 1]", "y[i]"])
    run(lab, page, 1)
    expect(marks).to_have_count(0)
    expect(page.locator(".jp-Cell").nth(2)).to_contain_text("race")


def test_a_widgets_button_writes_the_line_of_its_own_kernel_cell(lab, page):
    setup = (
        "%load_ext kaio_nb\nimport ipywidgets\ndef button(line):\n"
        "    return ipywidgets.HTML(f'<button data-kaio-line=\"{line}\"><b>Write</b></button>')"
    )
    texts = [
        f"{setup}\nbutton('%%kernel')",
        "%%kernel --quiet\nbutton('import os')",
        "%%kernel --quiet\nbutton('%%kernel&#10;import os')",
        "# title\n%%kernel --quiet\nbutton('%%kernel --grid 4')",
    ]
    lab.open(page, "button", notebook(*texts))
    lab.command(page, "notebook:run-all-cells")
    for index in range(4):
        page.locator("body.kaio-editor button[data-kaio-line]").nth(index).click()
    written = texts[3].replace("--quiet", "--grid 4")
    assert [source(page, index) for index in range(4)] == [*texts[:3], written]
    page.keyboard.press("Control+z")
    assert source(page, 3) == texts[3]


@pytest.mark.sweep
def test_a_wheel_built_without_node_brings_the_extension_to_notebook_7(page, tmp_path_factory):
    pytest.importorskip("notebook")
    folder = tmp_path_factory.mktemp("wheel")
    skipped = shutil.ignore_patterns("__pycache__", "node_modules")
    for name in ("kaio_nb", "magics", "widgets", "editor"):
        shutil.copytree(ROOT / name, folder / name, ignore=skipped)
    for path in (*ROOT.glob("LICENSE-*"), "setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / path, folder)
    build = [sys.executable, "-c", "import setuptools.build_meta as b; b.build_wheel('.')"]
    subprocess.run(build, cwd=folder, env=os.environ | {"PATH": ""}, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "installed")
    (extensions,) = folder.glob("installed/*.data/data/share/jupyter/labextensions")

    only_those = (
        f"--{app}App.labextensions_path={extensions}" for app in ("Lab", "JupyterNotebook")
    )
    with serving(tmp_path_factory, *only_those) as lab:
        lab.open(page, "wheel", notebook("", SETUP, RACE), route="notebooks")
        loaded = page.evaluate("Object.keys(_JUPYTERLAB)")
        assert "kaio-nb-editor" in loaded and "jupyterlab_pygments" not in loaded
        type_and_comment(page, "cuda")
        run(lab, page, 1)
        run(lab, page, 2)
        expect(page.locator(".kaio-underline")).to_have_text(["y[i + 1]", "y[i]"])


def test_a_comment_after_a_directive_is_coloured(lab, page):
    lab.open(page, "macro", notebook('%%cuda\n#define URL "a//b"  // where it is\nint main() {}'))
    has_colour(editor(page).get_by_text("// where it is", exact=True), "comment")

"""Strict nbval, run as a user would, on a saved notebook and on edits of its cells."""

import copy
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest

SAVED = Path(__file__).parent / "saved" / "version_1.ipynb"
LATER = SAVED.with_name("version_2.ipynb")

# The cell to copy with its saved outputs, the edit to its source, and what nbval must then say.
EDITS = {
    "last digits": ("floats", "math.exp(x[i])", "math.exp(x[i]) * 1.0000002", None),
    "other listing": ("integers", "i * i", "(i + 1) * (i - 1) + 1", None),
    "other target": ("integers", "%%kernel", "%%kernel --show ir --no-widgets", None),
    "no compare": (
        "integers",
        "%%kernel\nn = np.zeros(5",
        "%%kernel --no-compare\nn = np.ones(5",
        None,
    ),
    "racy value": ("race", "+= 1", "+= 2", None),
    "one float": ("floats", "exp(x[i])", "exp(x[i]) + 0.01 * f32(i == 54_321)", "53125 to 56249"),
    "one integer": ("integers", "i * i", "i * i + i64(i == 2500)", "n: the values differ"),
    "other block": ("integers", "%%kernel", "%%kernel --block 128", "block: saved [256, 1, 1]"),
    "other name": ("integers", "def integers", "def squares", "kernel: saved integers"),
    "other print": ("prints", '"t"', '"u"', "stdout"),
    "race mended": ("race", "count[0] += 1", "atomic_add(count, 0, 1)", "findings: saved"),
    "not launched": ("integers", "%%kernel", "%%kernel --no-launch", "grid: saved"),
    "no output": ("integers", "%%kernel", "%%kernel --quiet", "the cell no longer shows it"),
    # These cells are of version 2.
    "element": ("large", "exp(x[i])", "exp(x[i]) + 0.01 * f32(i == 54_321)", "y[54321]: saved"),
    "plain cell": ("numba", "range(3)", "range(2)", "d[1]: saved 3.0, now 2.0"),
    "multiset": ("compaction", "= x[i]", "= -x[i]", "in any order"),
    "exercise": ("exercise", "2 * x[i]", "3 * x[i]", "exercise: saved passed, now failed"),
}


def nbval(paths, backend, folder):
    """Each code cell's failure message, or None."""
    report = folder / "report.xml"
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", *paths]
    command += [f"--junitxml={report}", "-p", "no:cacheprovider"]
    subprocess.run(command, cwd=folder, env=os.environ | {"KAIO_BACKEND": backend}, check=False)
    cases = ElementTree.parse(report).iter("testcase")
    return [case.findtext("failure") or case.findtext("error") for case in cases]


def test_saved_notebooks_pass_on_every_backend(backend, tmp_path, capfd):
    assert nbval([SAVED, LATER], backend, tmp_path) == [None] * 16
    summary = capfd.readouterr().out.partition("kaio_nb did not compare")[2]
    assert "version_2.ipynb::Cell 3: the order of `kept`" in summary


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    notebook = nbformat.read(SAVED, as_version=4)
    cells = {cell.id: cell for cell in notebook.cells + nbformat.read(LATER, 4).cells}
    notebook.cells = [cells["imports"]]
    for number, (name, old, new, _) in enumerate(EDITS.values()):
        cell = copy.deepcopy(cells[name])
        assert old in cell.source
        cell.id, cell.source = f"edit-{number}", cell.source.replace(old, new)
        notebook.cells.append(cell)
    folder = tmp_path_factory.mktemp("nbval")
    nbformat.write(notebook, folder / "edited.ipynb")
    return dict(zip(EDITS, nbval(["edited.ipynb"], "sim", folder)[1:], strict=True))


@pytest.mark.parametrize("edit", EDITS)
def test_only_a_change_of_meaning_fails(verdicts, edit):
    expected = EDITS[edit][3]
    if expected is None:
        assert verdicts[edit] is None
    else:
        assert expected in verdicts[edit]


def test_a_sampled_report_that_the_first_release_printed_passes(tmp_path):
    cell = nbformat.v4.new_code_cell(
        "import numpy as np, kaio_nb\n"
        "k = kaio_nb.compile('def k(x):\\n    x[global_idx.x] += 1')\n"
        "print(k.check(np.zeros(2**24, 'u1'), grid=2**16, block=256))",
        execution_count=1,
    )
    text = (
        "No problems found. Checked 3 of 65,536 blocks: the first, its neighbours and the last.\n"
    )
    cell.outputs = [nbformat.v4.new_output("stream", name="stdout", text=text)]
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "printed.ipynb")
    assert nbval(["printed.ipynb"], "cpu", tmp_path) == [None]


def test_folded_prints_are_compared_in_full_and_with_a_saved_stream(tmp_path):
    from nbclient import NotebookClient
    from nbformat.v4 import new_code_cell, new_notebook, new_output

    source = "%%kernel --grid 4 --block 64 --quiet\ndef k():\n    print(global_idx.x)"
    notebook = new_notebook(cells=[new_code_cell("%load_ext kaio_nb"), new_code_cell(source)])
    NotebookClient(notebook).execute()
    folded = notebook.cells[1]
    assert "Show all 256 lines" in folded.outputs[0].data["text/html"]
    stream, edited = copy.deepcopy(folded), copy.deepcopy(folded)
    stream.id, edited.id = "stream", "edited"
    stream.outputs[0] = new_output("stream", text="".join(f"{n}\n" for n in range(256)))
    edited.source = source.replace("x)", "x + i64(global_idx.x == 130))")
    notebook.cells += [stream, edited]
    nbformat.write(notebook, tmp_path / "prints.ipynb")
    *passed, failure = nbval(["prints.ipynb"], "sim", tmp_path)
    assert passed == [None] * 3 and "stdout" in failure

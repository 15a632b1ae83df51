"""`%%cuda`, its groups of files, and what nbval makes of them."""

import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

import kaio_nb
from tests.magics.test_debugger import alone, press, shown

LESSONS = Path(__file__).parents[2] / "notebooks"
PROGRAM = r"""#include <stdio.h>
#include <unistd.h>
__global__ void fill(int *x) {
    x[threadIdx.x] = 7;  // <b>
}
int main(int argc, char **argv) {
    int *x;
    cudaMallocManaged(&x, 8);
    fill<<<1, 2>>>(x);
    if (argc < 2 || argv[1][0] != 'h') cudaDeviceSynchronize();
    printf("x is %d\n", argc > 1 && argv[1][0] == 'p' ? getpid() : x[1]);
    cudaFree(x);
    return argc > 1 && argv[1][0] == 's';
}
"""


def test_output_streams_and_each_kernel_has_its_panel(nb, capsys):
    ran = nb.run(f"%%cuda\n{PROGRAM}")
    assert capsys.readouterr().out == "x is 7\n"
    assert ran.record == {"version": 2, "status": 0, "output": True, "findings": []}
    assert "No problems found" in ran.html and "kn-target" in ran.html.partition("<details>")[2]
    assert "&lt;b&gt;" in ran.html and "cudaFree" not in ran.html


def test_findings_have_the_gutters_lines_and_raise_nothing(nb):
    ran = nb.run(f"# a title\n%%cuda --args hasty\n{PROGRAM}")
    assert ran.record["findings"] == ["unwaited at line 13"]


@pytest.mark.sweep
def test_a_breakpoint_opens_the_debugger_on_memory_with_its_declared_types(nb):
    nb.run("""%%cuda
struct P { int a; float b; };
__device__ int g;
__global__ void k(P *p, float **rows) {
    g = -5, p[1].a = -2, p[1].b = 0.5f, rows[0][1] = 2.5f;
    breakpoint();
}
int main() {
    P *p; float **rows;
    cudaMalloc(&p, 2 * sizeof(P)), cudaMallocManaged(&rows, 8), cudaMalloc(rows, 8);
    k<<<1, 1>>>(p, rows);
    return cudaDeviceSynchronize();
}""")
    assert "is at the breakpoint" in shown(alone(nb))
    said = press(alone(nb), "◀ Back")
    assert all(text in said for text in ("g = -5", "p[1].a = -2", "p[1].b = 0.5", "] = 2.5"))
    own = "int breakpoint() { return 3; }\nint main() { return breakpoint(); }"
    assert nb.run(f"%%cuda\n{own}").record["status"] == 3


def test_groups_are_built_with_the_shared_files(nb, capsys):
    nb.run('%%cuda_group_save -n "n.h" -g "shared"\nconst int N = 40;')
    nb.run('%%cuda_group_save -n f.cu -g g\n#include "n.h"\nint f() { return N + MORE; }')
    nb.run("%%cuda_group_save -n main.cu -g g\nint f();\nint main() { return f(); }")
    assert nb.run('%cuda_group_run -g g -c "-DMORE=2 -arch=sm_75"').record["status"] == 42
    nb.run("%cuda_group_delete -g g")
    assert "has no source file" in str(nb.attempt("%cuda_group_run -g g").error)


@pytest.mark.parametrize("line", ["%%cuda --grid 4", "%%cuda_group_save -g g -n ../up.h"])
def test_a_wrong_line_is_a_real_error(nb, line):
    assert isinstance(nb.attempt(f"{line}\nint main() {{}}").error, kaio_nb.KernelError)


def test_another_extensions_magic_is_left_alone(nb):
    nb.run("%unload_ext kaio_nb")
    nb.shell.register_magic_function(lambda line, cell: "theirs", "cell", "cuda")
    try:
        assert "%%kaio_cuda" in nb.run("%load_ext kaio_nb").text
        assert nb.run("%%cuda\nx").value == "theirs"
        assert nb.run(f"%%kaio_cuda\n{PROGRAM}").record["status"] == 0
    finally:
        del nb.shell.magics_manager.magics["cell"]["cuda"]


def test_a_kernel_cell_that_cannot_launch_points_to_the_program(nb):
    del nb.names["x"]
    assert "`%%cuda`" in nb.run(f"%%kernel\n{PROGRAM}").text


def test_nbval_compares_output_status_and_findings(tmp_path):
    edits = {
        "": "",
        "--no-compare --args pid": "--no-compare --args pid",
        "--args pid": "--args pid",
        "--no-compare": "--no-compare --args status",
        "--args x": "--args hasty",
    }
    cells = [new_code_cell(f"%%cuda {line}\n{PROGRAM}") for line in edits]
    notebook = new_notebook(cells=[new_code_cell("%load_ext kaio_nb"), *cells])
    NotebookClient(notebook, kernel_name="python3").execute()
    for cell, line in zip(notebook.cells[1:], edits.values(), strict=True):
        cell.source = f"%%cuda {line}\n{PROGRAM}"
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "n.ipynb")
    command = [sys.executable, "-m", "pytest", "--nbval", "-v", "n.ipynb"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert [f"Cell {n} PASSED" in out for n in range(6)] == [True] * 3 + [False] * 3, out
    assert "status: saved 0, now 1" in out and "now ['unwaited at line 12']" in out


def test_the_lessons_exercise_has_three_findings_and_its_answer_none(nb, capsys):
    lesson = nbformat.read(LESSONS / "14_whole_programs.ipynb", as_version=4)
    (cell,) = (cell.source for cell in lesson.cells if "void square" in cell.source)
    answer = (LESSONS / "solutions" / "14_whole_programs.md").read_text().splitlines()
    old, new = ("\n".join(line[1:] for line in answer if line[:1] == sign) for sign in "-+")
    assert len(nb.run(cell).record["findings"]) == 3
    assert nb.run(cell.replace(old, new)).record["findings"] == []
    assert capsys.readouterr().out.endswith("y[1000] is 1e+06\n")

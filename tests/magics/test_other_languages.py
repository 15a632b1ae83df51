"""Cells that are not in our own spelling of Python get the same panel."""

import numpy as np
import pytest

X = np.arange(1000, dtype="f4")
COURSE_FILE = """\
#include <stdio.h>
__global__ void scale(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = FACTOR * x[i];
}
int main() { return 0; }
"""


@pytest.fixture
def nvrtc():
    pytest.importorskip("nvidia.cuda_nvrtc", reason="CUDA C needs NVRTC")


def test_a_c_cell_has_its_notes_its_colours_and_a_control_for_its_macro(nb, nvrtc):
    ran = nb.run(f"%%kernel n=len(x) FACTOR=3\n{COURSE_FILE}")
    np.testing.assert_array_equal(nb.names["y"], 3 * X)
    assert "main" in ran.text and "<b>CUDA C</b>" in ran.html and ">float</font>" in ran.html
    nb.controls.numbers["FACTOR"].value = "5"
    nb.controls.keep.click()
    np.testing.assert_array_equal(nb.names["y"], 5 * X)


def test_a_c_template_can_use_an_earlier_cell_and_be_called_by_name(nb, nvrtc):
    nb.run("%%kernel\n__device__ float twice(float v) { return 2 * v; }")
    source = "template <int N> __global__ void k(float* y) { y[threadIdx.x] = twice(N); }"
    nb.run(f"%%kernel --entry 'k<4>' --grid 1 --block 2\n{source}")
    nb.run("k[1, 1](y[5:])")
    np.testing.assert_array_equal(nb.names["y"][:7], [8, 8, 1, 1, 1, 8, 1])


def test_a_numba_cell_runs_with_its_imports_and_its_own_launch(nb):
    ran = nb.run("""\
        %%kernel
        from numba import cuda, float32

        @cuda.jit
        def halve(x, y):
            i = cuda.grid(1)
            if i < x.size:
                y[i] = x[i] * float32(0.5)

        halve[8, 128](cuda.to_device(x), y)
        """)
    np.testing.assert_array_equal(nb.names["y"], X / 2)
    assert "8 blocks of 128 threads" in ran.text


def test_complex_results_are_shown_compared_and_undone(nb):
    nb.run("z = np.arange(100) * 1j")
    ran = nb.run("%%kernel --block 50\ndef k(z):\n    z[global_idx.x] *= z[global_idx.x]")
    np.testing.assert_array_equal(nb.names["z"], -(np.arange(100) ** 2))
    assert [entry["dtype"] for entry in ran.entries.values()] == ["complex128"]
    nb.controls.run.click()
    assert "Same as the cell" in nb.controls.page.value
    nb.controls.undo.click()
    np.testing.assert_array_equal(nb.names["z"], np.arange(100) * 1j)


def test_a_cell_notes_the_line_where_an_index_wrapped(nb):
    ran = nb.run("""\
        %%kernel
        @cuda.jit
        def difference(x, y):
            i = cuda.grid(1)
            if i < len(x):
                y[i] = x[i] - x[i - 1]
        """)
    np.testing.assert_array_equal(nb.names["y"], X - np.roll(X, 1))
    assert ran.record["findings"] == []
    for shown in (ran.text, ran.html):
        assert "computes the index -1, which counts from the end" in shown


def test_a_cuda_c_cell_with_no_kernel_says_what_makes_one(nb, nvrtc):
    assert "__global__" in nb.run("%%kernel --lang cuda\nvoid k(float* y) { y[0] = 1; }").text


def test_an_unset_sum_in_cuda_c_is_a_finding_and_no_missing_store(nb, nvrtc):
    source = "__global__ void k(float *x, float *y) { float s; s += x[0]; y[0] = s; }"
    text = nb.run(f"%%kernel --grid 1 --block 1\n{source}").text
    assert "reads s, which was never written" in text and "writes no array" not in text

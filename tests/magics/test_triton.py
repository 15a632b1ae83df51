"""Triton's kernels in `%%kernel` cells, and in ordinary cells under emulation."""

import html
import re

import numpy as np
import pytest

from kaio_nb import CompileError, KernelFault, LaunchError, backends

X = np.arange(1000, dtype="f4")
SAXPY = """\
import triton
import triton.language as tl

@triton.jit
def scaled(values, factor):
    return values * factor

@triton.jit
def saxpy(x, y, a, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = scaled(tl.load(x + i, i < n), a) + tl.load(y + i, i < n)
    tl.store(y + i, total, i < n)
"""
LINE = "%%kernel n=1000 BLOCK=256 --grid triton.cdiv(n,BLOCK)"


def text_of(markup):
    return html.unescape(re.sub("<style>.*?</style>|<[^>]*>", "", markup))


def test_a_cell_launches_checks_and_lists_what_triton_made(nb, backend):
    ran = nb.run(f"{LINE} --show ttir --backend {backend}\n{SAXPY}")
    np.testing.assert_array_equal(nb.names["y"], 2 * X + 1)
    assert "No problems found" in ran.text and ran.record["block"] == [128, 1, 1]
    assert "tt.load" in text_of(ran.html) and "loc(" not in text_of(ran.html)
    saxpy = nb.names["saxpy"]
    assert [line.span.line for line in saxpy.listing("ttir").lines if "mulf" in line.text] == [7]
    loads = [line.span.line for line in saxpy.listing("ptx").lines if "ld.global" in line.text]
    assert loads == [12] * 4
    nb.run("saxpy[(1,)](x, y, -2.0, 3, BLOCK=256)")
    assert nb.names["y"][:4].tolist() == [1, 1, 1, 7]


def test_unchecked_on_cuda_the_driver_gets_tritons_own_ptx(nb, cuda):
    nb.run(f"{LINE} --backend cuda --unchecked --no-check --quiet\n{SAXPY}")
    np.testing.assert_array_equal(nb.names["y"], 2 * X + 1)


def test_the_controls_compile_again_and_have_tabs_for_tritons_ir(nb):
    nb.run(f"{LINE}\n{SAXPY}")
    controls = nb.controls
    controls.numbers["num_warps"].value = "2"
    page = text_of(controls.page.value)
    assert "of 64 threads" in page and "Same as the cell" in page
    for tab, words in {"ttgir": "warpsPerCTA = [2]", "ptx": ".reqntid 64", "wgsl": "fn"}.items():
        controls.target.value = tab
        assert words in text_of(controls.page.value)
    controls.undo.click()
    np.testing.assert_array_equal(nb.names["y"], 1)


def test_a_written_launch_goes_through_outer_decorators(nb):
    decorator = "@triton.heuristics({'BLOCK': lambda given: 256})\n@triton.jit\ndef saxpy"
    source = SAXPY.replace("@triton.jit\ndef saxpy", decorator)
    ran = nb.run(f"%%kernel\n{source}saxpy[lambda meta: (4,)](x, y, a, len(x));")
    assert ran.record["grid"] == [4, 1, 1]
    np.testing.assert_array_equal(nb.names["y"], 2 * X + 1)


@pytest.mark.parametrize(
    ("line", "old", "new", "error", "words", "number"),
    [
        ("", "x + i, i < n", "x + i, i <= n", KernelFault, "x[1000] is out of bounds", 12),
        ("", "* factor", "* fatcor", CompileError, "fatcor", 7),
        ("--block 64", "", "", LaunchError, "set num_warps", 10),
        ("BLOKC=4", "", "", LaunchError, "did you mean BLOCK", 1),
    ],
)
def test_a_mistake_is_shown_at_its_line(nb, line, old, new, error, words, number):
    ran = nb.attempt(f"{LINE} {line}\n{SAXPY.replace(old, new)}")
    assert isinstance(ran.error, error) and words in str(ran.error) and ran.error.line == number
    np.testing.assert_array_equal(nb.names["y"], 1)


def test_a_kernel_with_no_arguments_is_only_defined(nb):
    assert "no such variables" in nb.run(f"%%kernel\n{SAXPY}").text


def test_under_emulation_an_ordinary_cell_is_checked_and_recorded(nb):
    if backends.describe("cuda").available:
        pytest.skip("with a GPU, Triton makes its own launches")
    nb.run("%load_ext kaio_nb.emulate")
    try:
        nb.run(SAXPY)
        ran = nb.run("saxpy[(4,)](x, y, a, 1000, BLOCK=256);")
        assert "No problems found" in ran.text and ran.entries
        ran = nb.run("saxpy[(4, 2)](x, y, a, 1000, BLOCK=256);")
        assert "between blocks" in ran.text
    finally:
        nb.run("%unload_ext kaio_nb.emulate")


def test_the_language_is_found_whatever_ends_the_lines(nb):
    nb.run(LINE + "\n" + SAXPY.replace("\n", "\r"))
    assert (nb.names["y"] == 2 * X + 1).all()


def test_a_constant_from_the_line_may_be_passed_by_position_too(nb):
    nb.run(f"{LINE} --no-launch\n{SAXPY}")
    nb.run("saxpy[(2,)](x, y, a, 1000, 512)")
    assert (nb.names["y"] == 2 * X + 1).all()

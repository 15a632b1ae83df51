"""Fragments, tiles and inline PTX that are used wrongly say so, at the user's line."""

import numpy as np
import pytest

import kaio_nb

SETUP = """
def k(x: f16[:, :], y: f32[:, :]):
    a, b, c = fragment((16, 16), f16), fragment((16, 8), f16, order="F"), fragment((16, 8), f32)
    tiles = shared_tile((2, 16, 16), f16)
"""


def kernel(*lines):
    return kaio_nb.compile(SETUP + "".join(f"    {line}\n" for line in lines))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fragment((12, 16), f16)", "cannot be 12 by 16"),
        ("fragment((16, 8), i8)", "columns in 16s"),
        ("fragment(16, f16)", "ends with its rows and columns"),
        ("fragment((16, 16), f16, order='X')", '"C" or "F"'),
        ("shared_tile((16, 4), f16)", "columns in 8s"),
        ("shared_tile((4, 256, 256), f16)", "the limit is"),
        ("mma(c, a, a)", "wrong order"),
        ("mma(c, a, a.T)", r"product of \(16, 16\) and \(16, 16\) to \(16, 8\)"),
        ("mma(c, a, fragment((16, 8), bf16, order='F'))", "no product of f16 and bf16"),
        ("mma(c, x, b)", "expected one fragment"),
        ("mma_async(c, a, shared((16, 8), f16))", "expected one whole tile"),
        ("load_fragment(a, x[0], 0, 0)", "expected a 2-D array"),
        ("copy_async(tiles[0], y, 0, 0)", "cannot convert f32 to f16"),
        ("copy_async(tiles[0, :8], x, 0, 0)", "expected one whole tile"),
        ("copy_wait(thread_idx.x)", "known at compile time"),
        ("inline_ptx('ld.global.u32 $0, [$1];', u32, 0)", r"cannot have '\['"),
        ("inline_ptx('trap;', u32)", "cannot have 'trap'"),
        ("inline_ptx('} mov.u32 $0, 1; {', u32)", "braces"),
        ("inline_ptx('mov.u32 $0, $2;', u32, 1)", r"operands are \$0 to \$1"),
    ],
)
def test_misuse_is_a_compile_error(line, message):
    with pytest.raises(kaio_nb.CompileError, match=message) as raised:
        kernel(line)
    assert raised.value.line == 5


def launch(k, block=32):
    x, y = np.ones((16, 16), np.float16), np.zeros((16, 16), np.float32)
    k.launch(x, y, grid=1, block=block, backend="sim")


def test_a_product_needs_a_whole_warp():
    with pytest.raises(kaio_nb.KernelFault, match="needs all 32 lanes of the warp, and has 20"):
        launch(kernel("mma(c, a, b)"), block=20)


def test_a_lane_that_faults_before_a_product_is_the_one_reported():
    with pytest.raises(kaio_nb.KernelFault, match=r"y\[16, 0\] is out of bounds"):
        launch(kernel("y[thread_idx.x, 0] = 1", "mma(c, a, b)"))


def test_a_tile_has_16_rows_for_each_warp():
    with pytest.raises(kaio_nb.KernelFault, match="needs a block of 32 threads, not 64"):
        launch(kernel("mma_async(fragment((16, 16), f32), tiles[0], tiles[1])"), block=64)


def test_a_fragment_starts_on_16_bytes_of_a_tile():
    with pytest.raises(kaio_nb.KernelFault, match="misaligned") as raised:
        launch(kernel("load_fragment(b, tiles[0], 0, 4)"))
    assert raised.value.kind == "misaligned"


def test_an_unknown_instruction_reaches_ptx_but_not_the_simulator():
    k = kernel("y[0, 0] = inline_ptx('frobnicate.f32 $0, $1;', f32, y[1, 1])")
    assert "frobnicate.f32" in k.emit("ptx")
    with pytest.raises(kaio_nb.CompileError, match="frobnicate") as raised:
        launch(k)
    assert raised.value.line == 5

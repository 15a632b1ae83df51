"""Vectors are one instruction and one request, and their misuse is explained."""

import ml_dtypes
import numpy as np
import pytest

import kaio_nb

COPY = """
def copy(a, out):
    i = thread_idx.x * (16 // a.itemsize)
    store_vector(out, i, load_vector(a, i))
"""


@pytest.mark.parametrize(("dtype", "form"), [("f4", "v4.f32"), ("f2", "v4.b32"), ("f8", "v2.f64")])
def test_ptx_has_one_load_and_one_store(dtype, form):
    ptx = kaio_nb.compile(COPY).emit("ptx", np.zeros(256, dtype), np.zeros(256, dtype))
    assert ptx.count("ld.global.nc") == ptx.count(f"ld.global.nc.{form}") == 1
    assert ptx.count(f"st.global.{form}") == 1


@pytest.mark.parametrize(
    ("dtype", "arch", "instruction"),
    [
        (np.float16, "sm_75", "add.rn.f16x2"),
        (ml_dtypes.bfloat16, "sm_80", "fma.rn.bf16x2"),
        (ml_dtypes.bfloat16, "sm_90", "add.rn.bf16x2"),
    ],
)
def test_packed_halves_are_one_instruction_that_reads_back(dtype, arch, instruction):
    kernel = kaio_nb.compile("def k(a): store_vector(a, 0, packed_add(load_vector(a, 0, 2), 3))")
    a = np.array([1, -8], dtype)
    ptx = kernel.emit("ptx", a, arch=arch)
    assert ptx.count(instruction) == 1
    kaio_nb.compile(ptx).launch(a, grid=1, block=1, backend="sim")
    assert a.tolist() == [4, -5]


def test_the_checker_counts_a_vector_as_one_request():
    a = np.zeros(128, np.float32)
    totals = kaio_nb.compile(COPY).check(a, a.copy(), grid=1, block=32).totals
    assert (totals.global_requests, totals.sectors) == (2, 2 * a.nbytes // 32)


def test_an_array_that_starts_misaligned_is_refused_also_after_a_good_launch(backend):
    copy, a = kaio_nb.compile(COPY), kaio_nb.to_device(np.zeros(132, np.float32), backend)
    out = kaio_nb.to_device(np.zeros(128, np.float32), backend)
    copy.launch(a[4:], out, grid=1, block=32, backend=backend)
    with pytest.raises(kaio_nb.LaunchError, match="a is misaligned: it starts 4 bytes past"):
        copy.launch(a[1:129], out, grid=1, block=32, backend=backend)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("load_vector(a, 0, 3)", "a vector of f32 has 1, 2 or 4 elements, and this one has 3"),
        ("load_vector(a, 0, len(a))", "known at compile time"),
        ("load_vector(a[0], 0)", "takes an array and then an index"),
        ("load_vector(a[::2], 0)", "not contiguous"),
        ("store_vector(a, 0, 1.0)", "expected a tuple"),
        ("packed_add(load_vector(a, 0), 1)", "f16 or bf16 numbers of one type, and these are f32"),
        ("packed_add((f16(1),), f16(1))", "one even length"),
    ],
)
def test_misuse_is_explained(line, message):
    with pytest.raises(kaio_nb.CompileError, match=message):
        kaio_nb.compile(f"def k(a: f32[:]):\n    {line}")

"""Signatures, arguments and the parts of numba.cuda that have no counterpart in our spelling."""

import collections
import enum
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kaio_nb
from kaio_nb import cuda, float32, int32
from kaio_nb.cuda.libdevice import sincospif

Mode = enum.Enum("Mode", "up down")


def test_tuples_of_arrays_none_and_enums_are_arguments(backend):
    @cuda.jit
    def add(pair, extra, mode):
        i = cuda.grid(1)
        step = pair.inputs[1] if extra is None else extra[i]
        pair.out[i] = pair.inputs[0][i] + (step if mode == Mode["up"] else -step)

    a = np.arange(4.0)
    pair = collections.namedtuple("Pair", "out inputs")(np.zeros(4), (a, 2))
    add.launch(pair, None, Mode.up, grid=1, block=4, backend=backend)
    assert_array_equal(pair.out, a + 2)
    add.launch(pair, 3 * a, Mode.down, grid=1, block=4, backend=backend)
    assert_array_equal(pair.out, -2 * a)


def test_the_closest_signature_converts_the_numbers():
    @cuda.jit(["void(float64[:], int32)", (kaio_nb.float64[:], float32)])
    def put(o, x):
        o[0] = x

    for given, stored in [(np.int16(3), 3), (np.float32(0.1), np.float32(0.1))]:
        put[1, 1](o := np.zeros(1), given)
        assert o[0] == stored


def test_numbas_own_types_make_signatures():
    numba = pytest.importorskip("numba")
    signature = numba.void(numba.f8[::1], numba.types.UniTuple(numba.f4, 2))

    @cuda.jit(signature)
    def put(o, x):
        o[0] = x[1]

    put[1, 1](o := np.zeros(1), (0, 0.1))
    assert o[0] == np.float32(0.1)


def test_a_kernel_shows_its_overloads():
    @cuda.jit
    def stage(a):
        tile = cuda.shared.array(10, float32)
        tile[0] = a[0]
        a[1] = tile[0]

    stage[1, 1](np.zeros(2, np.int32))
    assert stage.signatures == [("int32[:]",)]
    assert ".entry stage" in stage.inspect_asm((int32[::1],))
    assert stage.specialize(np.zeros(2)).get_shared_mem_per_block() == 40
    stage.inspect_types(text := io.StringIO())
    assert "i32" in text.getvalue()
    assert ".target sm_80" in cuda.compile_ptx(stage.py_func, (float32[:],), cc=(8, 0))[0]


@cuda.jit
def rows(m):
    grid, column = cuda.cg.this_grid(), cuda.grid(1)
    for row in range(1, len(m)):
        m[row, column] = m[row - 1, m.shape[1] - 1 - column] + 1
        grid.sync()


def test_the_grid_synchronises(backend):
    if backend in ("wgpu", "hip"):
        pytest.skip("too few blocks run at once")
    m = np.zeros((3, 128), np.int32)
    m[0] = np.arange(128)
    assert not rows.check(m, grid=4, block=32).findings
    rows.launch(m, grid=4, block=32, backend=backend)
    assert_array_equal(m[1:], [m[0, ::-1] + 1, m[0] + 2])
    with pytest.raises(kaio_nb.LaunchError, match="must run at once"):
        rows.launch(m, grid=4096, block=32, backend=backend)


def test_lanes_match_by_their_bits(backend):
    @cuda.jit
    def match(x, o):
        t = cuda.threadIdx.x
        o[0, t] = cuda.match_any_sync(-1, x[t])
        o[1, t], o[2, t] = cuda.match_all_sync(0xFFFF << (t & 16), x[t])

    x, o = np.float32([0.0, -0.0] * 8 + [np.nan] * 16), np.zeros((3, 32), np.uint32)
    match.launch(x, o, grid=1, block=32, backend=backend)
    high = [0xFFFF0000] * 16
    assert o.tolist() == [[0x5555, 0xAAAA] * 8 + high, [0] * 16 + high, [0] * 16 + [1] * 16]


def test_halves_vectors_and_libdevice(backend):
    @cuda.jit
    def each(h, digits, o):
        o[0] = h[0] * h[1] + h[2]
        o[1] = cuda.fp16.hfma(h[0], h[1], h[2])
        v = cuda.float32x4(cuda.int2(1.5, 2), 0.1, 4)
        o[2], o[3] = v.x, v.z
        o[4], o[5] = sincospif(1.25 + 2 * digits)
        o[6], o[7] = cuda.libdevice.round(-2.5), cuda.libdevice.float2int_ru(1.25)
        o[8], o[9] = cuda.libdevice.rhadd(2**31 - 1, 2**31 - 2), round(1.23456, digits)

    h, o = np.float16([1.001, 1.001, -1]), np.zeros(10)
    each.launch(h, 3, o, grid=1, block=1, backend=backend)
    assert o[0] == h[0] * h[1] + h[2]
    assert o[1] == np.float16(float(h[0]) ** 2 - 1)
    assert_allclose(o[2:], [1, 0.1, -(0.5**0.5), -(0.5**0.5), -3, 2, 2**31 - 1, 1.235], 3e-7)

"""Kernels and host code as numba courses write them."""

import cmath
import math
import sys

import numpy as np
import pytest

import kaio_nb
from kaio_nb import complex64, cuda, float32, int32, void
from kaio_nb.api import load
from kaio_nb.cuda import random
from kaio_nb.cuda.random import xoroshiro128p_normal_float32, xoroshiro128p_uniform_float32

TILE = 4
WEIGHTS = np.array([[1, 2], [3, 4]], np.int16)


def test_tiled_matmul_with_mixed_types_and_device_arrays():
    @cuda.jit(debug=True)
    def matmul(a, b, c, size: int):
        sa = cuda.shared.array(shape=(TILE, TILE), dtype=float32)
        sb = cuda.shared.array((TILE, TILE), np.float32)
        x, y = cuda.grid(2)
        t = cuda.threadIdx
        total = np.float32(0)
        for step in range(math.ceil(size / TILE)):
            sa[t.y, t.x] = a[y, step * TILE + t.x] if max(y, step * TILE + t.x) < size else 0
            sb[t.y, t.x] = b[step * TILE + t.y, x] if max(x, step * TILE + t.y) < size else 0
            cuda.syncthreads()
            for j in range(TILE):
                total += sa[t.y, j] * sb[j, t.x]
            cuda.syncthreads()
        if y < size and x < size:
            c[y, x] = total

    a = np.arange(36).reshape(6, 6)
    stream, c = cuda.stream(), cuda.device_array((6, 6))
    matmul[(2, 2), (TILE, TILE), stream](cuda.to_device(a, stream), a.T, c, 6)
    cuda.synchronize()
    assert np.array_equal(c.copy_to_host(), a @ a.T)
    assert np.array_equal(c[1].copy_to_host(np.empty(6)), (a @ a.T)[1])


def test_as_cuda_array_shares_memory():
    @cuda.jit()
    def double(a):
        a[cuda.grid(1)] *= 2

    for array in (np.arange(4), kaio_nb.to_device(np.arange(4))):
        double[1, 4](cuda.as_cuda_array(array))
        assert np.asarray(array).tolist() == [0, 2, 4, 6]


def test_arithmetic_is_64_bit_and_a_variable_may_be_unset(run):
    body = "x = f[0] + 1.0\nif i[0] < 0:\n    y = 1\no[0] = x - f[0]; o[1] = i[0] * i[0]; o[2] = y"
    arrays = {"f": np.float32([2**24]), "i": np.int32([2**20]), "o": np.ones(3, np.int64)}
    assert run(body, before="@cuda.jit", **arrays).tolist() == [1, 2**40, 0]


@pytest.mark.parametrize(
    "signature",
    [
        "void(float32[:], int32)",
        "(float32[::1], i4)",
        void(float32[:], int32),
        (float32[::1], int32),
        ["void(f4[:], int32)"],
    ],
    ids=range(5),
)
def test_a_signature_types_the_parameters(signature):
    @cuda.jit(float32(float32), device=True)
    def third(x):
        return x / 3

    @cuda.jit(signature)
    def k(o, n):
        o[cuda.grid(1)] = third(n)

    o = np.zeros(1, np.float32)
    k.forall(1, 1)(o, 1)
    assert o[0] == np.float32(1 / 3)
    with pytest.raises(kaio_nb.LaunchError, match="astype"):
        k[1, 1](np.zeros(1), 1)


CELL = """
import numba
from numba import cuda, float32 as F
from numba.cuda.random import create_xoroshiro128p_states
@cuda.jit("int32(int32)", device=True)
def double(x):
    return 2 * x
@numba.cuda.jit(numba.void(F[:]))
def k(o):
    whole = numba.cuda.shared.array(0, numba.types.int32)
    first, second = whole[:4], whole[4:]
    t = cuda.threadIdx.x
    first[t] = t
    second[t] = double(t)
    odd = cuda.syncthreads_count(t % 2)
    o[t] = F(first[3 - t] + second[t]) + 100 * odd + len(second)
"""


def test_a_cell_with_numba_imports_and_dynamic_shared_memory():
    o = np.zeros(4, np.float32)
    kaio_nb.compile(CELL)[1, 4, 0, 32](o)
    assert o.tolist() == [207, 208, 209, 210]


def test_numba_imports_run_without_numba(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    notebook = {}
    exec(load(CELL, notebook)[0].host, notebook)
    assert notebook["cuda"] is notebook["numba"].cuda is cuda
    assert np.dtype(notebook["F"]) == np.float32


def test_warp_operations_and_atomics():
    @cuda.jit()
    def k(o, counts, around):
        t = cuda.laneid
        o[t, 0] = cuda.shfl_down_sync(0xFFFFFFFF, t, 1) + cuda.shfl_sync(-1, t, 3)
        o[t, 1] = cuda.popc(cuda.ballot_sync(0xFFFFFFFF, t % 2) & cuda.lanemask_lt())
        o[t, 2] = cuda.ffs(t) + 10 * cuda.syncthreads_or(t == 5) + cuda.syncthreads_and(t)
        cuda.syncwarp()
        cuda.atomic.add(counts, (t % 2, 0), cuda.const.array_like(WEIGHTS)[t % 2, 1])
        cuda.atomic.max(counts[0], 1, t)
        cuda.atomic.inc(around, 0, 9)
        cuda.atomic.dec(around, 1, 9)

    o, counts, around = np.zeros((32, 3), int), np.zeros((2, 2), int), np.zeros(2, np.uint32)
    k[1, 32](o, counts, around)
    assert o.tolist() == [
        [min(t + 1, 31) + 3, t // 2, (t & -t).bit_length() + 10] for t in range(32)
    ]
    assert (counts.tolist(), around.tolist()) == ([[32, 31], [64, 0]], [32 % 10, -32 % 10])


def test_a_changed_constant_array_is_not_stale():
    table = np.array([1.0])

    @cuda.jit
    def k(o):
        o[0] += table[0]

    o = np.zeros(1)
    for table[0] in (1, 10):
        k[1, 1](o)
    assert o[0] == 11


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_arrays_and_scalars(backend, dtype):
    @cuda.jit
    def k(z, w, o):
        i = cuda.grid(1)
        s = cuda.shared.array(4, z.dtype)
        s[i] = z[i] * w
        cuda.syncthreads()
        o[i, 0] = s[3 - i] / z[i] + 1
        o[i, 1] = cmath.exp(z[i]) + cmath.sqrt(z[i]) - cmath.log(z[i])
        o[i, 2] = z[i] ** 0.3 + cmath.sin(z[i]) * cmath.cos(w)
        cuda.atomic.add(o.imag, (0, 3), z[i].imag)

    z = np.array([1 + 2j, 0, -3 + 0.5j, 0, -0.5 - 4j, 0, 2, 0], dtype)[::2]
    o, w = np.zeros((4, 4), dtype), 0.5 - 1j
    k.launch(z, w, o, grid=1, block=4, backend=backend)
    expected = [
        z[::-1] * w / z + 1,
        np.exp(z) + np.sqrt(z) - np.log(z),
        z**0.3 + np.sin(z) * np.cos(w),
    ]
    np.testing.assert_allclose(o.T[:3], expected, rtol=50 * np.finfo(dtype).eps)
    assert o[0, 3] == -1.5j


def test_a_complex_signature_is_held_to():
    @cuda.jit(void(complex64[:], complex64))
    def k(o, w):
        o[0] = w * 1j

    o = cuda.device_array_like(np.zeros(1, np.complex64))
    k[1, 1](o, 2)
    assert o[0] == 2j
    assert ".entry" in k.emit("ptx")
    with pytest.raises(kaio_nb.LaunchError, match="declared as complex64"):
        k[1, 1](np.zeros(1, np.float32), 2)


def test_the_generator_gives_numbas_numbers():
    """The expected values are from numba 0.68.1."""

    @cuda.jit
    def k(states, o):
        o[0] = xoroshiro128p_uniform_float32(states, 1)
        o[1] = random.xoroshiro128p_uniform_float64(states, 1)
        o[2] = xoroshiro128p_normal_float32(states, 1)
        o[3] = cuda.random.xoroshiro128p_normal_float64(states, 1)

    states, o = random.create_xoroshiro128p_states(1000, seed=42, subsequence_start=3), np.zeros(4)
    assert states[999].numpy().tolist() == [7247291723582075985, 14392294121119928321]
    k[1, 1](states, o)
    assert o[:2].tolist() == [0.3606708347797394, 0.7506058306304371]
    np.testing.assert_allclose(o[2:], [0.7709403038024902, 1.251166635236097], rtol=1e-6)


def test_the_real_numbas_objects_name_the_same_things(run):
    numba = pytest.importorskip("numba")
    real = pytest.importorskip("numba.cuda")

    @numba.njit
    def square(x):
        return x * x

    scope = {"nb": numba, "gpu": real, "F": numba.float32, "barrier": real.syncthreads}
    body = (
        "s = gpu.shared.array(2, F)\ns[gpu.grid(1)] = square(nb.int32(3))\nbarrier()\no[0] = s[1]"
    )
    assert run(body, threads=2, scope=scope | {"square": square}, o=np.zeros(1))[0] == 9


def test_what_we_lack_is_named():
    with pytest.raises(AttributeError, match=r"numba's `cuda\.declare_device`"):
        cuda.declare_device  # noqa: B018
    with pytest.raises(kaio_nb.CompileError, match="`link` option"):
        cuda.jit(link=["a.cu"])
    with pytest.raises(kaio_nb.KernelError, match="only inside a kernel"):
        cuda.atomic.add(np.zeros(1), 0, 1)


@pytest.mark.parametrize("name", ["min", "max", "nanmin", "nanmax"])
@pytest.mark.parametrize("space", ["a", "s"])
def test_only_the_nan_forms_of_an_atomic_extreme_replace_a_nan(backend, name, space):
    kernel = kaio_nb.compile(f"""
@cuda.jit
def k(a, values, old):
    t = cuda.threadIdx.x
    s = cuda.shared.array(2, float32)
    s[t % 2] = a[t % 2]
    cuda.syncthreads()
    old[t] = cuda.atomic.{name}({space}, t % 2, values[t])
    cuda.syncthreads()
    if t < 2:
        a[t] = {space}[t]
""")
    a, values = np.float32([np.nan, 4]), np.float32([np.nan, np.nan, 9, 7, 1, 2, 5, np.nan])
    old, best = np.zeros(8, np.float32), getattr(np, f"nan{name[-3:]}")
    kernel.launch(a, values, old, grid=1, block=8, backend=backend)
    first = best(values[::2]) if "nan" in name else np.nan
    np.testing.assert_array_equal(a, [first, best([4, *values[1::2]])])
    assert "nan" in name or np.isnan(old[::2]).all()


def test_a_ballot_is_signed_as_in_numba_so_a_loop_can_clear_its_bits(run):
    body = "m = cuda.ballot_sync(-1, True) & cuda.lanemask_lt()\n"
    body += "while m:\n    o[cuda.laneid] += 1\n    m &= m - 1"
    assert run(body, "@cuda.jit", 32, o=np.zeros(32, np.int32)).tolist() == list(range(32))

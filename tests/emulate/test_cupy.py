"""The CuPy and cuda.core of courses. What they should give is numpy's, or in their manuals."""

import pickle

import numpy as np
import pytest

from kaio_nb import CompileError, KernelFault, LaunchError, cuda

X = np.random.default_rng(0).normal(size=(5, 7))
SOURCE = r"""
__constant__ float factors[2];
__device__ int calls = 5;
extern "C" __global__ void scale(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * factors[blockIdx.x] + SHIFT;
    if (i == 0) calls++;
}
template <class T> __global__ void negate(T *x) { x[threadIdx.x] = -x[threadIdx.x]; }
"""
TWICE = 'extern "C" __global__ void twice(float *x) { x[threadIdx.x] *= 2; }'


@pytest.fixture(autouse=True)
def _backend(backend, monkeypatch):
    monkeypatch.setenv("KAIO_BACKEND", backend)


pytestmark = pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)


def lesson(xp):
    x = xp.asarray(X)
    y = xp.zeros_like(x.T, dtype=xp.float32) + xp.ones(5, xp.float32) * xp.arange(5)
    xp.fliplr(y)[0, :2] = 9
    xp.split(y, [3])[1][1] += 1
    y[y > 3.5] = -1
    xp.fill_diagonal(y, 7)
    y.ravel()[:3] = 0
    z = xp.full((2, 3), 4)
    z.T.sort()
    z[:, 0].reshape(-1, 1)[:] = 0
    z.T.reshape(6, order="F")[1] = 8
    xp.clip(z, 1, 7, z)
    z.shape = 3, 2
    z[:] += xp.full((3, 2), xp.arange(2))
    return [
        xp.zeros(z.max() + 1), xp.copy(x, "F"), xp.atleast_2d(x[0], x)[0],
        y, z, x.sum(), xp.mean(x, axis=0), x[1, 2], xp.exp(-0.5 * x**2), xp.sqrt(2), x @ y,
        np.median(x), np.where(x > 0, x, 0), xp.linalg.norm(x), xp.sort(x.ravel()), x.T.reshape(-1),
        xp.linalg.svd(x).S, x[xp.argmax(x[:, 0])], xp.concatenate([x, x]), abs(xp.fft.fft(x)).real,
    ]  # fmt: skip


def test_a_lesson_gives_numpys_values_as_device_arrays(cp):
    for found, wanted in zip(lesson(cp), lesson(np), strict=True):
        assert type(found) is cp.ndarray and found.dtype == wanted.dtype
        np.testing.assert_allclose(cp.asnumpy(found), wanted, rtol=1e-12)


def test_arrays_print_convert_and_pickle(cp):
    x = cp.arange(3)
    assert (repr(x), str(x), f"{x.mean():.2f}") == ("array([0, 1, 2])", "[0 1 2]", "1.00")
    assert [int(v) for v in x] == x.tolist() == pickle.loads(pickle.dumps(x)).get().tolist()
    assert cp.get_array_module(x) is cp and cp.get_array_module(X) is np
    assert cp.asarray(x) is x and cp.array(x).data.ptr != x.data.ptr
    with pytest.raises(TypeError, match=r"Unsupported type.*cupy\.asarray"):
        x + np.arange(3)
    with pytest.raises(AssertionError):
        cp.testing.assert_array_equal(x, x + 1)


def test_random_numbers_follow_their_seed(cp):
    def draw():
        cp.random.seed(1)
        return cp.random.rand(4000, dtype=cp.float32), cp.random.randint(3, size=99, dtype=cp.int32)

    (a, b), (again, _) = draw(), draw()
    assert (a.dtype, b.dtype, set(b.tolist())) == (np.float32, np.int32, {0, 1, 2})
    assert (a == again).all() and abs(a.mean() - 0.5) < 0.03
    assert abs(cp.random.normal(5, 2, size=4000).std() - 2) < 0.1


@pytest.mark.parametrize(
    "code",
    [
        "cp.ElementwiseKernel",
        "cp.cuda.Device().mem_info",
        "cp.arange(2).toDlpack",
        "from cupy import ReductionKernel",
        "import cupyx.scipy.fft",
    ],
)
def test_any_other_name_says_that_it_is_not_emulated(cp, code):
    with pytest.raises((AttributeError, ImportError), match="is not emulated"):
        exec(code)


def test_numba_kernels_take_its_arrays_directly_or_by_their_interface(cp):
    x = cp.zeros(4)
    cuda.from_cuda_array_interface(x[1:].__cuda_array_interface__)[:2] = 3
    assert cuda.vectorize("f8(f8)")(lambda v: v + 1)(x, out=x) is x
    assert x.tolist() == [1, 4, 4, 1]


@pytest.mark.not_on("cuda")
def test_tensors_and_arrays_share_memory(cp):
    torch = pytest.importorskip("torch")
    x = cp.asarray(tensor := torch.zeros(2, device="cuda"))
    x += 1
    torch.as_tensor(x, device="cuda")[0] = 5
    assert tensor.tolist() == x.tolist() == torch.tensor(x).tolist() == [5, 1]


def test_benchmark_times_each_repeat(cp):
    from cupyx.profiler import benchmark

    x = cp.zeros(1)
    times = benchmark(x.__iadd__, (1,), n_repeat=4, n_warmup=2)
    assert (x[0], times.cpu_times.shape, times.gpu_times.shape) == (6, (4,), (1, 4))
    assert times.gpu_times.min() > 0 and "GPU-0" in str(times)


def test_cuda_c_module_with_variables_macros_and_templates(cp):
    module = cp.RawModule(code=SOURCE, options=("-DSHIFT=10",), name_expressions=["negate<float>"])
    cp.ndarray(2, cp.float32, module.get_global("factors"))[...] = cp.asarray([2, 3])
    x, y = cp.arange(4, dtype=cp.float32), cp.empty(4, cp.float32)
    for _ in range(2):
        module.get_function("scale")((2,), (2,), (x, y, cp.int32(4)))
    module.get_function("negate<float>")((1,), (3,), (y,))
    assert y.tolist() == [-10, -12, -16, 19]
    assert cp.ndarray(1, cp.int32, module.get_global("calls"))[0] == 7


def test_cuda_c_has_cupys_complex_numbers(cp):
    code = """#include <cupy/complex.cuh>
    extern "C" __global__ void square(complex<float> *z) { *z *= *z; }"""
    cp.RawKernel(code, "square")((1,), (1,), (z := cp.asarray([1 + 2j], cp.complex64),))
    assert z.tolist() == [-3 + 4j]


def test_cuda_c_sees_memory_and_not_strides(cp):
    x = cp.ones(6, cp.float32)
    cp.RawKernel(TWICE, "twice")((1,), (3,), (x[1::2],))
    assert x.tolist() == [1, 2, 2, 2, 1, 1]


def test_cuda_c_by_addresses_is_checked(cp):
    from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch

    stream = Device().create_stream()
    module = Program(TWICE, "c++", ProgramOptions(arch=f"sm_{Device().arch}")).compile("cubin")
    x, doubles, twice = cp.ones(4, cp.float32), cp.ones(4), module.get_kernel("twice")
    start = stream.record()
    launch(stream, LaunchConfig(grid=1, block=2), twice, x.data.ptr + 8)
    assert stream.record() - start > 0 and x.tolist() == [1, 1, 2, 2]
    with pytest.raises(KernelFault, match=r"x\[4\] is out of bounds"):
        launch(stream, LaunchConfig(grid=1, block=5), twice, x.data.ptr)
        stream.sync()
    with pytest.raises(LaunchError, match="float64"):
        launch(stream, LaunchConfig(grid=1, block=1), twice, doubles.data.ptr)
    with pytest.raises(LaunchError, match="address of no array"):
        launch(stream, LaunchConfig(grid=1, block=1), twice, 4)
    with pytest.raises(CompileError, match="it has twice"):
        module.get_kernel("thrice")

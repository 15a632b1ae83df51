"""Too little memory, many threads and forked workers leave a working process."""

import copy
import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kaio_nb
from kaio_nb.lang import global_idx


@kaio_nb.kernel
def scale(x, factor):
    if global_idx.x < len(x):
        x[global_idx.x] *= factor
        assert factor != 13


def scaled(kernel, backend, factor, dtype="f4"):
    x = np.arange(300, dtype=dtype)
    try:
        kernel.launch(x, factor, backend=backend)
    except kaio_nb.KernelError as error:
        return type(error)
    return int(x[-1])


def test_an_array_too_large_for_any_device_is_a_memory_error(backend):
    with pytest.raises(MemoryError):
        kaio_nb.to_device(np.broadcast_to(np.float32(1), 1 << 55), backend)
    assert scaled(scale, backend, 2) == 598


def test_threads_compile_launch_and_fault_at_once_and_each_gets_its_own_outcome(backend):
    kernel = kaio_nb.compile(scale.module.source.text, entry="scale")
    jobs = [(factor, dtype) for factor in range(10, 18) for dtype in ("f4", "i4", "u4")]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            outcomes = list(pool.map(lambda job: scaled(kernel, backend, *job), jobs))
    finally:
        sys.setswitchinterval(interval)
    assert outcomes == [kaio_nb.KernelFault if f == 13 else 299 * f for f, _ in jobs]


def test_a_kernel_is_copied_and_pickled_as_a_function_is():
    assert copy.deepcopy(scale) is scale
    assert pickle.loads(pickle.dumps(scale)) is scale


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_launches_or_is_told_why_not(backend):
    assert scaled(scale, backend, 2) == 598
    with multiprocessing.get_context("fork").Pool(1) as pool:
        outcome = pool.apply_async(scaled, (scale, backend, 3, "i2")).get(timeout=60)
    assert outcome == (897 if backend in ("cpu", "sim") else kaio_nb.BackendUnavailable)
    assert scaled(scale, backend, 4) == 1196


def test_a_flood_of_text_is_cut_and_says_so(capsys):
    kaio_nb.compile(f"def k():\n    print('{'x' * 400_000}')").launch(grid=1, block=32)
    text = capsys.readouterr().out
    assert len(text) < 8_000_100
    assert text.endswith("a launch prints 8,000,000 characters at most\n")

"""The backend says why it cannot start, and works wherever it can."""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kaio_nb
from kaio_nb.backends import cuda as package

FILL = "def fill(o: i32[:], v: i32):\n    o[global_idx.x] = v\n"


def test_macos_is_told_that_it_has_no_cuda(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(kaio_nb.BackendUnavailable, match="macOS"):
        package.create()


def test_a_missing_driver_is_named(monkeypatch):
    def missing(name):
        raise OSError(name)

    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(ctypes, "CDLL", missing)
    with pytest.raises(kaio_nb.BackendUnavailable, match="no NVIDIA driver"):
        package.create()


def test_missing_bindings_are_named(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(ctypes, "CDLL", lambda name: None)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(kaio_nb.BackendUnavailable, match="pip install cuda-bindings"):
        package.create()


def test_a_missing_device_lists_the_others(cuda):
    with pytest.raises(kaio_nb.BackendUnavailable, match="no cuda:99; this machine has cuda:0"):
        kaio_nb.to_device(np.zeros(1), backend="cuda:99")


def test_hidden_devices_are_explained(script):
    said = script("""
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        print(kaio_nb.backends.describe("cuda").reason)
    """)
    assert "CUDA_VISIBLE_DEVICES" in said


def test_any_thread_can_launch(cuda):
    fill = kaio_nb.compile(FILL)

    def work(n):
        d = kaio_nb.to_device(np.zeros(64, np.int32), backend="cuda")
        for _ in range(300):
            fill[1, 64](d, n)
        return d.numpy().tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[n] * 64 for n in range(8)]


def test_another_context_stays_current_and_gets_none_of_our_work(cuda):
    from cuda.bindings import driver

    fill, other = kaio_nb.compile(FILL), ctypes.c_void_p()
    create = cuda.context.entry_point("cuCtxCreate", 3020)
    assert create(ctypes.byref(other), 0, int(cuda.context.device)) == 0
    try:
        d = kaio_nb.to_device(np.zeros(64, np.int32), backend="cuda")
        fill[1, 64](d, 7)
        assert (d.numpy() == 7).all()
        assert int(driver.cuCtxGetCurrent()[1]) == other.value
    finally:
        driver.cuCtxDestroy(other.value)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_child_gets_a_clear_error_and_the_parent_goes_on(script):
    said = script(f"""
        fill = kaio_nb.compile({FILL!r})
        d = kaio_nb.to_device(np.zeros(64, np.int32), backend="cuda")
        fill[1, 64](d, 1)
        if os.fork() == 0:
            for attempt in (lambda: fill[1, 64](d, 1), d.numpy):
                with pytest.raises(kaio_nb.KernelError, match="forked"):
                    attempt()
            del d, fill
            os._exit(0)
        print(os.wait()[1], d.numpy().sum())
    """)
    assert said.split() == ["0", "64"]

"""A launch that faults or is interrupted harms nothing else, and the next one works."""

import signal
import threading

import numpy as np
import pytest

import kaio_nb
from tests.conformance.cases import CASES

ENDLESS = {
    "polling": """
    while flag[0] == 0:
        out[0] += 1
""",
    "counting": """
    x = out[0]
    for j in range(2**62 + len(flag)):
        x = x * x + 1
    out[0] = x
""",
    "nested-short-loops": """
    x = out[0]
    for a in range(1000):
        for b in range(1000):
            for c in range(1000):
                for d in range(1000):
                    x = x * x + 1
    out[0] = x
""",
    "with-barriers": """
    while block_reduce_sum(flag[0]) == 0:
        sync_threads()
    out[0] = 1
""",
    "deadlock": """
    if thread_idx.x % 2:
        while atomic_cas(flag, 0, 1, 2) != 1:
            pass
    sync_threads()
    out[0] = 1
""",
}


def check_that_it_still_works(backend):
    case = CASES["control-saxpy"]
    kernel = kaio_nb.compile(case.source)
    case.verify(lambda arguments: case.launch(kernel, arguments, backend))


@pytest.mark.timeout(30, method="thread")
@pytest.mark.parametrize("name", ENDLESS)
def test_an_interrupt_stops_an_endless_kernel(name, backend):
    kernel = kaio_nb.compile("def kernel(flag, out):\n    if flag[1]: return" + ENDLESS[name])
    flag, out = np.array([0, 1], np.int32), np.zeros(1, np.int32)
    # A launch that ends at once, so that the interrupt does not land in the compiler.
    kernel.launch(flag, out, grid=3, block=64, backend=backend)
    flag[1] = 0
    if kaio_nb.backends.get(backend).target.name == "shader":
        # WebGPU cannot be interrupted, so there the loop's budget has to end it.
        with pytest.raises(kaio_nb.LaunchError, match="was stopped"):
            kernel.launch(flag, out, grid=3, block=64, backend=backend)
        check_that_it_still_works(backend)
        return
    timer = threading.Timer(0.4, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            kernel.launch(flag, out, grid=3, block=64, backend=backend)
    finally:
        timer.cancel()
    check_that_it_still_works(backend)


@pytest.mark.parametrize("shift", [-40, 40, 10**9])
def test_a_fault_touches_nothing_outside_the_array(shift, backend):
    kernel = kaio_nb.compile("""
def kernel(before, middle, after, shift):
    middle[global_idx.x + shift] += before[0] + after[0]
    atomic_add(middle, global_idx.x + shift, 1)
""")
    whole = kaio_nb.to_device(np.ones(192, np.int32), backend=backend)
    with pytest.raises(kaio_nb.KernelFault):
        kernel.launch(
            whole[:64], whole[64:128], whole[128:], shift, grid=1, block=64, backend=backend
        )
        kaio_nb.synchronize()
    assert (np.delete(whole.numpy(), slice(64, 128)) == 1).all()
    check_that_it_still_works(backend)

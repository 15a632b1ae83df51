"""Launches share the process with other threads and with forks, and leave nothing behind."""

import gc
import multiprocessing
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kaio_nb
from kaio_nb import backends
from kaio_nb.backends.cpu.workers import Pool
from kaio_nb.passes.lowering import status
from kaio_nb.runtime.call import plan
from tests.magics.test_any_moment import strike

pytestmark = pytest.mark.timeout(60)

COLLATZ = """
def collatz(out):
    n, steps = global_idx.x + 1, 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    out[global_idx.x] = steps
"""
STEPS = [0, 1, 7, 2, 5, 8, 16, 3, 19, 6, 14, 9]  # OEIS A006577


def steps(kernel):
    out = np.zeros(12, np.int32)
    kernel.launch(out, grid=3, block=4, backend="cpu")
    return out.tolist()


def test_launches_from_several_threads():
    kernel = kaio_nb.compile(COLLATZ)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(steps, [kernel] * 40)) == [STEPS] * 40


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_launch_after_a_fork():
    kernel = kaio_nb.compile(COLLATZ)
    assert steps(kernel) == STEPS
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: sys.exit(steps(kernel) != STEPS), daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_code_and_arrays_are_freed():
    out = np.zeros(12, np.int32)
    call = plan(kaio_nb.compile(COLLATZ), {"out": out}, 3, 4, "cpu")
    call.run()
    references = weakref.ref(call.load().program.code), weakref.ref(out)
    del call, out
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_big_local_arrays_are_not_on_the_stack():
    kernel = kaio_nb.compile("""
def big(out):
    own = local(16384, i32)
    for k in range(16384):
        own[k] = k + thread_idx.x
    sync_threads()
    out[thread_idx.x] = own[thread_idx.x * 64]
""")
    out = np.zeros(256, np.int32)
    kernel.launch(out, grid=1, block=256, backend="cpu")
    assert out.tolist() == list(range(0, 65 * 256, 65))


def test_blocks_can_wait_for_more_blocks_than_there_are_cores():
    kernel = kaio_nb.compile("""
def meet(count, out):
    atomic_add(count, 0, 1)
    while atomic_add(count, 0, 0) < grid_dim.x:
        pass
    out[block_idx.x] = atomic_add(count, 0, 0)
""")
    blocks = backends.get("cpu").pool.size + 5
    out = np.zeros(blocks, np.int32)
    kernel.launch(np.zeros(1, np.int32), out, grid=blocks, block=1, backend="cpu")
    assert out.tolist() == [blocks] * blocks


def test_past_the_limit_the_lowest_blocks_prints_are_kept(capsys):
    kernel = kaio_nb.compile("def talk():\n    print(global_idx.x)")
    kernel.launch(grid=status.MAX_PRINTS // 256 + 40, block=256, backend="cpu")
    numbers = [int(line) for line in capsys.readouterr().out.splitlines() if line.isdecimal()]
    assert len(numbers) > 256
    assert numbers == list(range(len(numbers)))


def test_a_lane_that_has_faulted_touches_nothing_outside_its_array():
    kernel = kaio_nb.compile("""
def bump(a, where):
    j = where[thread_idx.x]
    a[j] += 1
    a[j] *= 2
""")
    whole = np.zeros(64, np.int32)
    with pytest.raises(kaio_nb.KernelFault) as raised:
        kernel.launch(whole[24:40], np.arange(32) - 8, grid=1, block=32, backend="cpu")
    assert raised.value.thread == (0, 0, 0)
    assert not whole[:24].any() and not whole[40:].any()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_moment_leaves_the_workers_usable(monkeypatch):
    monkeypatch.setenv("KAIO_CPU_THREADS", "3")
    monkeypatch.setattr(backends.get("cpu"), "pool", Pool())
    kernel = kaio_nb.compile(COLLATZ)
    assert steps(kernel) == steps(kernel) == STEPS
    for moment in range(1, strike(lambda: steps(kernel)) + 1):
        strike(lambda: steps(kernel), moment)
        assert steps(kernel) == STEPS, moment

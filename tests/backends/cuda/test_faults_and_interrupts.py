"""Whatever a kernel does, the next launch works; where it cannot, the error says so."""

import numpy as np
import pytest

import kaio_nb

COPY = "def copy(a: i32[:], o: i32[:]):\n    o[global_idx.x] = a[global_idx.x]\n"
SCATTER = "def scatter(o: i32[:], shift: i64):\n    o[global_idx.x + shift] = 1\n"
ENDLESS = {
    "while": "while o[0] >= 0:\n        o[1] += 1",
    "for": "for n in range(2**62):\n        o[n & 1] += 1",
    "nested": "for a in range(o[2]):\n        for b in range(o[2]):\n"
    "            for c in range(o[2]):\n                for d in range(o[2]):\n"
    "                    atomic_add(o, 1, 1)",
    "barrier": "while o[0] >= 0:\n        sync_threads()\n        o[1] += shfl_xor(o[1], 1)",
    "lock": "while atomic_cas(o, 2, 0, 1) != 0:\n        pass",
}


def on_gpu(array):
    return kaio_nb.to_device(array, backend="cuda")


def copies():
    a, o = np.arange(64, dtype=np.int32), np.zeros(64, np.int32)
    kaio_nb.compile(COPY).launch(a, o, grid=1, block=64, backend="cuda")
    return (a == o).all()


def test_a_wild_store_faults_and_the_next_launch_works(cuda):
    with pytest.raises(kaio_nb.KernelFault, match=r"o\[1000000000\]"):
        kaio_nb.compile(SCATTER).launch(
            np.zeros(4, np.int32), 10**9, grid=4, block=64, backend="cuda"
        )
    assert copies()


def test_the_lowest_of_many_million_faults_is_reported(cuda, is_real):
    scatter, o = kaio_nb.compile(SCATTER), np.zeros(1000, np.int32)
    for _ in range(10 if is_real else 1):
        with pytest.raises(kaio_nb.KernelFault) as caught:
            scatter.launch(o, 0, grid=200_000, block=256, backend="cuda")
        assert (caught.value.block, caught.value.thread) == ((3, 0, 0), (232, 0, 0))


def test_a_late_fault_in_a_low_block_beats_an_early_one_in_a_high_block(cuda):
    late = kaio_nb.compile(
        "def late(o: i32[:], n: i64):\n"
        "    s = 1\n"
        "    for k in range(n if block_idx.x == 0 else 0):\n"
        "        s = (s * 3 + k) & 1023\n"
        "    o[s + 5] = 1\n"
    )
    with pytest.raises(kaio_nb.KernelFault) as caught:
        late.launch(np.zeros(1, np.int32), 10**6, grid=8, block=32, backend="cuda")
    assert caught.value.block == (0, 0, 0)


def test_the_first_faulting_launch_of_a_queue_is_reported(cuda):
    slow = kaio_nb.compile(
        "def slow(o: i32[:]):\n    for k in range(200_000):\n        o[0] += atomic_add(o, 1, 1)\n"
    )
    scatter, o = kaio_nb.compile(SCATTER), on_gpu(np.zeros(64, np.int32))
    for shift in (1, -5):  # so that nothing is left to compile
        with pytest.raises(kaio_nb.KernelFault):
            scatter[1, 64](o, shift)
            kaio_nb.synchronize()
    with pytest.raises(kaio_nb.KernelFault, match=r"o\[64\]"):
        slow[1, 1](o)
        scatter[1, 64](o, 1)
        scatter[1, 64](o, -5)
        kaio_nb.synchronize()
    kaio_nb.synchronize()


def test_a_fault_frees_the_threads_that_wait_for_its_lock(script):
    source = (
        "def locked(lock: i32[:], o: i32[:]):\n"
        "    while atomic_cas(lock, 0, 0, 1) != 0:\n"
        "        pass\n"
        "    o[lock[1]] += 1\n"
        "    threadfence()\n"
        "    atomic_exch(lock, 0, 0)\n"
    )
    script(f"""
        lock, o = np.array([0, 9], np.int32), np.zeros(1, np.int32)
        with pytest.raises(kaio_nb.KernelFault, match="out of bounds"):
            kaio_nb.compile({source!r}).launch(lock, o, grid=64, block=64, backend="cuda")
    """)


def test_a_fault_or_a_skipped_barrier_hangs_no_warp(script):
    source = (
        "def parted(o: i32[:], n: i64):\n"
        "    t = thread_idx.x\n"
        "    if t % 3 == 0:\n"
        "        sync_threads()\n"
        "    v = warp_reduce_sum(t)\n"
        "    for k in range(t % 4):\n"
        "        sync_threads()\n"
        "    o[t + n] = shfl_xor(v, 1)\n"
        "    o[t] = block_reduce_sum(v)\n"
    )
    whole = "def whole(o: i32[:]):\n    o[thread_idx.x] = 1\n    o[0] = block_reduce_sum(1)\n"
    script(f"""
        parted, o = kaio_nb.compile({source!r}), np.zeros(100, np.int32)
        parted.launch(o, 0, grid=1, block=100, backend="cuda")
        with pytest.raises(kaio_nb.KernelFault):
            parted.launch(o, 50, grid=1, block=100, backend="cuda")
        with pytest.raises(kaio_nb.KernelFault):
            kaio_nb.compile({whole!r}).launch(o, grid=1, block=128, backend="cuda")
    """)


def test_an_interrupt_stops_every_kind_of_endless_loop(script, is_real):
    grid = 300 if is_real else 2
    sources = [f"def endless(o: i32[:]):\n    {body}\n" for body in ENDLESS.values()]
    said = script(f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # A collection may outlast the timer, and Python drops an interrupt that lands in `__del__`.
        __import__("gc").disable()
        for source in {sources!r}:
            endless = kaio_nb.compile(source)
            o = kaio_nb.to_device(np.array([0, 0, 1000], np.int32), backend="cuda")
            endless[{grid}, 64](o)
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            with pytest.raises(KeyboardInterrupt):
                for _ in range(5000):  # more than the driver would queue without blocking
                    endless[{grid}, 64](o)
            a, b = np.arange(64, dtype=np.int32), np.zeros(64, np.int32)
            kaio_nb.compile({COPY!r}).launch(a, b, grid=1, block=64, backend="cuda")
            print((a == b).all())
    """)
    assert said.split() == ["True"] * len(ENDLESS)


def test_a_ruined_context_is_explained_and_other_backends_go_on(script):
    said = script(f"""
        scatter, o = kaio_nb.compile({SCATTER!r}), np.zeros(64, np.int32)
        kept = kaio_nb.to_device(o, backend="cuda")
        with pytest.raises(kaio_nb.KernelFault) as caught:
            scatter.launch(o, 2**28, grid=1, block=64, backend="cuda", checked=False)
        print(caught.value)
        with pytest.raises(kaio_nb.KernelError, match="no longer works.*scatter"):
            scatter.launch(o, 0, grid=1, block=64, backend="cuda")
        with pytest.raises(kaio_nb.BackendUnavailable, match="restart"):
            kept.numpy()
        kaio_nb.synchronize()
        scatter.launch(o, 0, grid=1, block=64, backend="sim")
        assert o.all()
    """)
    assert "scatter touched memory that it does not own" in said
    assert "torch" in said

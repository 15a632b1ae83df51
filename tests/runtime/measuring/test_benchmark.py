"""A benchmark counts what the launch does, and changes nothing of the caller's."""

import numpy as np
import pytest

import kaio_nb
from kaio_nb.runtime import plan
from kaio_nb.runtime.measuring import benchmark, peaks
from kaio_nb.runtime.measuring.work import count_work

SAXPY = """
def saxpy(x, y, a):
    i = global_idx.x
    if i >= len(x):
        return
    y[i] += a * x[i]
"""
TRIANGLE = """
def triangle(x: f64[:], out: f64[:]):
    total = 0.0
    for j in range(len(x)):
        if j == global_idx.x:
            break
        total += math.exp(x[j])
    out[global_idx.x] = total
"""
# A second run on the first one's output would write past the end.
APPEND = "def append(count, out):\n    out[atomic_add(count, 0, 1)] = 1\n    print('appended')"


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(benchmark, "RUNS", 4)
    monkeypatch.setattr(peaks, "bytes_per_second", lambda backend: 1e9)
    monkeypatch.setattr(peaks, "flops_per_second", lambda backend, kind: 1e10)


def test_the_work_is_counted_and_the_arrays_are_left_alone(backend):
    x, y = np.ones((2, 1000), "f4")
    result = kaio_nb.compile(SAXPY).benchmark(x, y, 2.0, backend=backend)
    assert (y == 1).all()
    assert (result.grid, result.block) == ((4, 1, 1), (256, 1, 1))
    assert min(result.samples) <= result.seconds <= max(result.samples)
    assert result.compile_seconds > 0
    assert (result.copy_seconds > 0) == (backend not in ("cpu", "sim"))
    assert (result.resources is not None) == (backend == "cuda")
    if backend == "sim":
        assert (result.flops, result.bytes_per_second) == (None, None)
    else:
        assert (result.flops, result.bytes, result.flop_kind) == (2000, 12000, "f32")
        assert "12 kB at" in repr(result)


def test_loops_are_counted_as_they_run_and_each_element_only_once():
    x, out = np.ones(64), np.zeros(64)
    result = kaio_nb.compile(TRIANGLE).benchmark(x, out, grid=2, block=32, backend="cpu")
    assert (result.flops, result.flop_kind) == (2 * sum(range(64)), "f64")
    assert result.bytes == x.nbytes + out.nbytes


def test_a_large_launch_is_sampled_across_its_whole_grid():
    source = (
        "def k(a):\n    if global_idx.x < global_idx.y:\n        a[global_idx.y, global_idx.x] += 1"
    )
    a = np.zeros((1024, 1024), "f4")
    work = count_work(plan(kaio_nb.compile(source), {"a": a}, backend="cpu"))
    assert work.flops == pytest.approx(a.sum(), rel=0.02)


def test_every_run_starts_from_the_same_arrays_and_prints_nothing(backend, capsys):
    count, out = (kaio_nb.to_device(np.zeros(n, "i4"), backend) for n in (1, 8))
    result = kaio_nb.compile(APPEND).benchmark(count, out, grid=1, block=8, backend=backend)
    assert len(result.samples) >= 3 or result.seconds > 1
    assert (count.numpy()[0], result.copy_seconds, capsys.readouterr().out) == (0, 0, "")


def test_an_unchecked_launch_that_strays_faults_before_it_is_timed():
    with pytest.raises(kaio_nb.KernelFault, match=r"y\[2\]"):
        kaio_nb.compile(SAXPY).benchmark(np.ones(9), np.ones(2), 1, backend="cpu", checked=False)


def test_the_peak_kernels_do_the_work_that_they_are_credited_with(monkeypatch):
    monkeypatch.undo()
    counted = []

    def count(call, repeats):
        counted.append(count_work(call))
        return [1.0]

    monkeypatch.setattr(peaks, "time_launches", count)
    cpu = kaio_nb.backends.get("cpu")
    assert peaks.bytes_per_second.__wrapped__(cpu) == counted[0].bytes
    assert peaks.flops_per_second.__wrapped__(cpu, "f32") == pytest.approx(counted[1].flops, 0.01)

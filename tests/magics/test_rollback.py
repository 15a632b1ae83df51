"""A fault takes back what the cell's launches wrote, whatever the size, and nothing else."""

import shutil
import tracemalloc

import numpy as np
import pytest

import kaio_nb
from kaio_nb import KernelFault, LaunchError
from kaio_nb.cell import copies

ADD = "def add(y, step):\n    y[global_idx.x] += step\n"
NOISY = """\
def k(y):
    if global_idx.x < 2:
        print("before", global_idx.x)
    y[global_idx.x] = 7
    FAULT
"""
FAULTS = {
    "out-of-bounds": "y[global_idx.x + 999] = 7",
    "division-by-zero": "y[global_idx.x] = 7 // (3 - global_idx.x)",
    "assertion": "assert global_idx.x < 3",
}


def fault(nb, cell):
    with pytest.raises(KernelFault) as caught:
        nb.run(cell)
    return caught.value


@pytest.mark.parametrize("kind", FAULTS)
@pytest.mark.parametrize("way", ["automatic", "caught", "direct"])
def test_a_known_fault_prints_and_changes_nothing(nb, backend, capsys, kind, way):
    nb.run(f"%config KernelMagics.backend = '{backend}'\nimport kaio_nb")
    source = NOISY.replace("FAULT", FAULTS[kind])
    if way == "automatic":
        error = fault(nb, f"%%kernel --grid 1 --block 4\n{source}")
        assert "values of y were put back" in str(error)
    elif way == "caught":
        handler = "except kaio_nb.KernelFault as e:\n    error = e"
        nb.run(f"%%kernel\n{source}try:\n    k[1, 4](y)\n{handler}")
        error = nb.names["error"]
    else:
        nb.run(f"%%kernel --no-launch\n{source}")
        error = fault(nb, "k[1, 4](y)")
    assert (error.kind, error.line) == (kind, 6)
    assert capsys.readouterr().out.startswith("before 0\nbefore 1\n")
    np.testing.assert_array_equal(nb.names["y"], 1)


def test_a_direct_call_is_checked_until_it_stops_faulting(nb):
    nb.run(f"%%kernel --no-launch\n{ADD}")
    for _ in range(2):
        fault(nb, "add[4, 256](y, 1)")
    assert "No problems found" in nb.run("add[4, 250](y, 1)").text
    np.testing.assert_array_equal(nb.names["y"], 2)


@pytest.mark.parametrize("dtype", ["f4", "u1", "c8"])
@pytest.mark.parametrize("on_device", [False, True])
def test_pythons_writes_between_launches_stay(nb, backend, dtype, on_device):
    z = np.ones(10, dtype)
    nb.names["z"] = kaio_nb.to_device(z, backend) if on_device else z
    host = "add[1, 10](z, 1)\nz[0] = 42\nadd[1, 4](z[::2], 1)\nz[2] = 9\nadd[1, 11](z, 1)"
    error = fault(nb, f"%%kernel --backend {backend}\n{ADD}{host}")
    assert "other code also wrote to z" in str(error) and "result was kept" not in str(error)
    np.testing.assert_array_equal(np.asarray(nb.names["z"]), [43, 2, 9, 2, 3, 2, 3, 2, 2, 2])


@pytest.mark.parametrize("repeats", [1, 10_000])
@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    ("python", "expected"),
    [("z[:] = 0", [0, 0, 0, 0]), ("z[:] = np.asarray(z) * 2", [0, 12, 0, 16]), ("id(z)", None)],
)
def test_an_array_ends_as_it_once_was(nb, backend, repeats, on_device, python, expected):
    z = np.tile(np.float32([-1, 5, -1, 7]), repeats)
    nb.names["z"] = kaio_nb.to_device(z, backend) if on_device else z.copy()
    host = f"add[1, 4](z, 1)\nadd[1, 4](y, 1)\n{python}\nadd[1, 2](z, 1)\nadd[4, 256](y, 1)"
    error = str(fault(nb, f"%%kernel --quiet --backend {backend}\n{ADD}{host}"))
    np.testing.assert_array_equal(np.asarray(nb.names["z"])[:4], expected or z[:4])
    np.testing.assert_array_equal(nb.names["y"], 1)
    assert ("values of y were put back" if expected else "values of z, y were put back") in error
    assert ("result was kept" in error, "also wrote to z" in error) == (
        not expected,
        bool(expected),
    )


@pytest.mark.parametrize("size", [24, 24_000])
@pytest.mark.parametrize("seed", range(8))
def test_any_mix_of_views_ends_as_python_last_left_it(nb, seed, size):
    rng, now = np.random.default_rng(seed), np.zeros(24)
    expected, lines = now.copy(), ["add[1, 24](z[:24], 0)"]
    for step in range(14):
        view = slice(int(rng.integers(12)), int(rng.integers(12, 25)), int(rng.integers(1, 4)))
        part = f"z[{view.start}:{view.stop}:{view.step}]"
        if rng.random() < 0.3:
            now[view] = -1000 * (step + 1)
            expected = now.copy()
            lines.append(rng.choice([f"{part} = %d", f"{part}.fill(%d)"]) % (-1000 * (step + 1)))
        else:
            times = int(rng.integers(1, 3))
            now[view] += times
            lines.append(f"for _ in range({times}): add[1, len({part})]({part}, 1)")
    nb.names["z"] = np.zeros(size)
    cell = [f"%%kernel --quiet --backend sim\n{ADD}", *lines, "add[1, 25](z[:24], 1)"]
    fault(nb, "\n".join(cell))
    np.testing.assert_array_equal(nb.names["z"][:24], expected)


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_boundary_that_python_sets_keeps_its_interior(nb, size):
    nb.names["z"] = np.zeros(size)
    host = "for n in (1, 2):\n    add[1, 4](z[1:-1], 1)\n    z[0] = n\nadd[1, 5](z[1:5], 1)"
    fault(nb, f"%%kernel --quiet\n{ADD}{host}")
    assert nb.names["z"][:6].tolist() == [2, 2, 2, 2, 2, 0]


@pytest.mark.parametrize("python", ["", "; id(z)"])
def test_a_loop_over_rows_is_taken_back(nb, python):
    nb.run("z = np.ones((40, 500))")
    host = f"for r in range(40): add[1, 4](z[r], 1){python}\nadd[4, 256](y, 1)"
    assert "values of z, y were put back" in str(fault(nb, f"%%kernel\n{ADD}{host}"))
    np.testing.assert_array_equal(nb.names["z"], 1)


def test_views_of_a_tensor_count_as_one_array(nb):
    nb.names["z"] = pytest.importorskip("torch").zeros(8)
    host = "add[1, 4](z[::2], 1)\nadd[1, 2](z[1:5:2], 1)\nz[1] = 9\nadd[1, 9](z, 1)"
    fault(nb, f"%%kernel --quiet\n{ADD}{host}")
    assert nb.names["z"].tolist() == [1, 9, 1, 1, 1, 0, 1, 0]


@pytest.mark.parametrize(
    "step",
    [
        "def step(z):\n    add[1, 4](z, 1)\n    z += 10\n",
        "def bump(z):\n    z.fill(11)\ndef step(z):\n    add[1, 4](z, 1)\n    bump(z)\n",
        "n = 0\ndef step(n):\n    add[1, 4](z, 1)\n    n += 10\n",
    ],
)
def test_a_function_that_writes_between_launches_is_noticed(nb, step):
    nb.run("z = np.zeros(4)")
    fault(nb, f"%%kernel --quiet\n{ADD}{step}step(z)\nadd[1, 5](z, 1)")
    np.testing.assert_array_equal(nb.names["z"], 11)


@pytest.mark.parametrize("other", ["x", "y"])
@pytest.mark.parametrize("is_first", [False, True])
def test_another_threads_launch_stays(nb, other, is_first):
    nb.run("from threading import Thread\nx[:] = 1")
    thread = f"t = Thread(target=lambda: add[1, 2]({other}[500:], 5))\nt.start()\nt.join()\n"
    host = thread + "add[1, 4](y, 1)\n" if is_first else "add[1, 4](y, 1)\n" + thread
    error = fault(nb, f"%%kernel\n{ADD}{host}add[4, 256](y, 1)")
    stands = other == "y" and not is_first  # The cell's launch lies under the other's.
    assert ("also wrote to y" if stands else "values of y were") in str(error)
    expected = [1 + stands] * 4 + [1] * 496 + [6, 6] + [1] * 498
    np.testing.assert_array_equal(nb.names[other], expected)


@pytest.mark.parametrize(
    "host",
    [
        "for n in range(3):\n    add[1, 4](z, n); print(z.max())",
        "def go(w):\n    for n in range(3):\n        add[1, 4](w, math.sqrt(n))\ngo(z)",
    ],
)
def test_a_plain_loop_of_launches_takes_one_copy(nb, host):
    nb.run("import math\nz = np.zeros(2_000_000)")
    cell = f"%%kernel --quiet\n{ADD}{host}"
    nb.run(cell)
    tracemalloc.start()
    nb.run(cell)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * nb.names["z"].nbytes


@pytest.mark.parametrize("line", ["", "--no-check"])
def test_an_array_too_large_for_memory_is_guarded_on_disk(nb, monkeypatch, line):
    monkeypatch.setattr(copies, "available_bytes", lambda: 1000)
    z = nb.names["z"] = np.ones((300, 200)).T
    cell = f"%%kernel y=z {line}\ndef k(y):\n    y[global_idx.y, global_idx.x] = 7"
    fault(nb, cell)
    np.testing.assert_array_equal(z, 1)

    monkeypatch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": 0}))
    with pytest.raises(LaunchError if line else KernelFault, match=r"no room|out of bounds"):
        nb.run(cell)
    np.testing.assert_array_equal(z, 1)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 4096),
        (
            {
                "proc/self/cgroup": "0::/pod/box\n",
                "sys/fs/cgroup/pod/box/memory.max": "max\n",
                "sys/fs/cgroup/pod/box/memory.current": "100\n",
                "sys/fs/cgroup/pod/memory.max": "1000\n",
                "sys/fs/cgroup/pod/memory.current": "700\n",
                "sys/fs/cgroup/pod/memory.stat": "anon 650\ninactive_file 30\nactive_file 20\n",
            },
            350,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/docker/a\n4:memory:/docker/a\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "2000\n",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": "500\n",
            },
            1500,
        ),
    ],
)
def test_available_memory_respects_a_containers_limit(tmp_path, files, expected):
    for name, text in {"proc/meminfo": "MemAvailable:    4 kB\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert copies.available_bytes(tmp_path) == expected

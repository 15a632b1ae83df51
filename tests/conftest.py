"""What every test shares: IR verification, and a fixture that visits each backend.

A test is deselected if this machine lacks its backend or its tool, or by a mark in pyproject.toml.
So a skip is news: something that is here could not run a case.
"""

import functools
import importlib.util
import inspect
import os
import shutil
import zlib
from collections import Counter

import pytest

import kaio_nb
from kaio_nb import backends
from kaio_nb.toolchain import nvcc
from kaio_nb.toolchain.rocm import hiprtc
from tests.backends.cuda import stand_in

os.environ["KAIO_VERIFY"] = "1"

# KAIO_TEST_BACKENDS, as in "cpu,sim", narrows the backends that the fixture visits.
NAMED = os.environ.get("KAIO_TEST_BACKENDS", "").replace(",", " ").split()
IS_SWEEP = bool(os.environ.get("KAIO_TEST_ALL"))
_CASE = "tests/conformance/test_backends.py::test_case[cuda-"
# With no NVIDIA GPU, one in so many of the cuda tests under each path runs on the stand-in.
ON_THE_STAND_IN = {
    "tests/arrays/test_computing.py": 20,
    "tests/arrays/": 1,
    "tests/backends/cuda/": 1,
    # Not warps, atomics or matrices, which our reader makes into very large kernels.
    f"{_CASE}rules-over-2-to-the-31-threads": 0,
    **{_CASE + topic: 2 for topic in ("arrays", "barriers", "faults", "prints", "rules")},
    **{_CASE + topic: 5 for topic in ("arithmetic", "control", "maths", "vectors")},
    "tests/conformance/test_recovery.py": 1,
    "tests/frontends/cuda_c/test_native.py": 1,
    "tests/magics/test_triton.py": 1,
    "tests/measure/": 1,
    "tests/programs/test_calls.py": 3,
    "tests/runtime/": 1,
}
# The tool that the tests under each path need.
TOOLS = {
    "tests/browser/": "chromium",
    "tests/checker/test_cuda_c.py": "NVRTC",
    "tests/checker/test_whole_launch.py::test_cuda_c": "NVRTC",
    "tests/codegen/cpp/test_cuda_by_nvrtc.py": "NVRTC",
    "tests/codegen/cpp/test_hip_by_hiprtc.py": "hiprtc",
    "tests/codegen/shader/test_spirv.py": "spirv-val",
    "tests/conformance/test_ptxas.py": "ptxas",
    "tests/emulate/test_cupy.py::test_cuda_c": "NVRTC",
    "tests/frontends/cuda_c/": "NVRTC",
    "tests/frontends/triton/": "Triton",
    "tests/magics/test_docs.py::test_examples_run[triton.md]": "Triton",
    "tests/magics/test_triton.py": "Triton",
    "tests/magics/test_programs.py": "nvcc",
    "tests/programs/": "nvcc",
}
_DESELECTED = pytest.StashKey[Counter]()


def pytest_generate_tests(metafunc):
    if "backend" not in metafunc.fixturenames:
        return
    if any("backend" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")):
        return
    # vulkan and metal are the wgpu backend again, on an adapter of that kind.
    usual = [name for name in backends.REGISTRY if name not in ("vulkan", "metal")]
    metafunc.parametrize("backend", NAMED or usual, indirect=True)


@functools.cache
def is_here(name):
    """cpu and sim must work everywhere, so their tests fail if they do not."""
    return name in ("cpu", "sim") or backends.describe(name).available


@functools.cache
def _has_tool(name):
    try:
        if name == "NVRTC":
            kaio_nb.compile("__global__ void k() {}")
        elif name == "nvcc":
            nvcc.require()
        elif name == "hiprtc":
            hiprtc.compile_program("__global__ void k() {}", "gfx90a")
        elif name == "Triton":
            return importlib.util.find_spec("triton") is not None
        elif name == "ptxas":
            importlib.import_module("nvidia.cuda_nvcc")
        else:
            others = ("chromium-browser", "google-chrome") * (name == "chromium")
            return any(map(shutil.which, (name, *others)))
    except (kaio_nb.BackendUnavailable, ImportError):
        return False
    return True


def _under(table, item):
    return next((value for path, value in table.items() if item.nodeid.startswith(path)), None)


@pytest.fixture
def cuda():
    """The cuda backend: on the GPU if there is one, and else on a stand-in for the driver."""
    if is_here("cuda"):
        yield backends.get("cuda")
    else:
        with stand_in.as_cuda():
            yield backends.get("cuda")


@pytest.fixture
def backend(request):
    """The name of a backend that works here."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


def _backend_of(item):
    given = item.callspec.params if hasattr(item, "callspec") else {}
    if "route" in given and item.nodeid.startswith("tests/frontends/ptx/"):
        return given["route"].replace("driver", "cuda")
    named = given.get("backend")
    if isinstance(named, str) and named.partition(":")[0] in backends.REGISTRY:
        is_direct = any(
            "backend" in mark.args[0] and not mark.kwargs.get("indirect")
            for mark in item.iter_markers("parametrize")
        )
        return None if is_direct else named
    return "cuda" if "cuda" in getattr(item, "fixturenames", ()) else None


def _reason_to_deselect(item):
    name = _backend_of(item)
    if name == "cuda" and not is_here(name):
        every = _under(ON_THE_STAND_IN, item)
        if not every or item.get_closest_marker("gpu") or not stand_in.is_possible():
            return "need an NVIDIA GPU"
        if not (IS_SWEEP or NAMED) and zlib.crc32(item.name.encode()) % every:
            return "are left to the sweep"
    elif name and not is_here(name):
        return f"need the {name} backend"
    if (tool := _under(TOOLS, item)) and not _has_tool(tool):
        return f"need {tool}"
    if any(_holds(mark, item, name) for mark in item.iter_markers("not_on")):
        return "do not apply to their backend"
    for mark in () if IS_SWEEP else item.iter_markers("sweep"):
        if _holds(mark, item, name) and not (mark.args and backends.get(name).is_gpu):
            return "are left to the sweep"
    return None


def _holds(mark, item, name):
    """`sweep("sim", when=lambda n: n > 9)` holds on sim, where the test's parameter n is large."""
    if mark.args and name not in mark.args:
        return False
    when = mark.kwargs.get("when", lambda: True)
    return when(*(item.callspec.params[wanted] for wanted in inspect.signature(when).parameters))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    reasons = {item: _reason_to_deselect(item) for item in items}
    config.hook.pytest_deselected(items=[item for item in items if reasons[item]])
    items[:] = [item for item in items if not reasons[item]]
    config.stash[_DESELECTED] = counts = Counter(filter(None, reasons.values()))
    if hasattr(config, "workeroutput"):
        config.workeroutput["deselected"] = dict(counts)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist only the workers collect."""
    if counts := getattr(node, "workeroutput", {}).get("deselected"):
        node.config.stash[_DESELECTED] = Counter(counts)


def pytest_terminal_summary(terminalreporter, config):
    if counts := config.stash.get(_DESELECTED, None):
        said = ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())
        terminalreporter.write_line(f"Deselected: {said}.")

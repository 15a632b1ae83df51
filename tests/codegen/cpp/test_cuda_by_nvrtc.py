"""NVRTC compiles the CUDA of every conformance case, and its PTX gives the case's results."""

import pytest

import kaio_nb
from tests.codegen.cpp.nvrtc_route import OnTheGpu, ThroughTheReader, compile_cases
from tests.codegen.cpp.routes import run_case
from tests.conformance.cases import CASES


@pytest.fixture(scope="module")
def compiled(request):
    chosen = (i.callspec.params["name"] for i in request.session.items if i.path == request.path)
    try:
        return compile_cases([CASES[name] for name in dict.fromkeys(chosen)])
    except kaio_nb.BackendUnavailable as error:
        pytest.skip(error.message)


@pytest.mark.parametrize("name", CASES)
def test_through_the_ptx_reader(name, compiled):
    inner = "cpu" if "speed" in CASES[name].needs else "sim"
    run_case(CASES[name], ThroughTheReader(compiled, inner))


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("name", CASES)
def test_on_the_gpu(name, backend, compiled):
    run_case(CASES[name], OnTheGpu(compiled))

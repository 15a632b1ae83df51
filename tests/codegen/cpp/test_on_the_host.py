"""The HIP and Metal of every conformance case give its results, as C++ behind a thin header.

The hip backend launches them, on a stand-in for the HIP runtime.
"""

import functools

import pytest

import kaio_nb
from kaio_nb.codegen.cpp import hip, metal
from tests.codegen.cpp.routes import StandIn, run_case, sample
from tests.conformance.cases import CASES

ROUTES = {"hip64": (hip.DIALECT, 64), "hip32": (hip.DIALECT, 32), "metal": (metal.DIALECT, 32)}


def runs_on(route, name):
    """The width of a wave changes only the code of threads that work together."""
    if "speed" in CASES[name].needs:  # minutes, for unoptimised fibers
        return False
    if route == "metal" and CASES[name].fault and "progress" in CASES[name].needs:
        return False  # nothing tells a waiting thread of the fault
    if route == "hip32":
        return name.startswith(("warps", "barriers")) or "warp32" in CASES[name].needs
    return route != "hip64" or "warp32" not in CASES[name].needs


@pytest.fixture(scope="module")
def backend_for(request, tmp_path_factory):
    stand_in = StandIn(tmp_path_factory.mktemp("rocm"))
    chosen = [i.callspec.params for i in request.session.items if i.path == request.path]

    @functools.cache
    def build(route):
        cases = [CASES[params["name"]] for params in chosen if params["route"] == route]
        return stand_in.loaded_with(cases, *ROUTES[route])

    return build


@pytest.mark.parametrize(
    ("route", "name"),
    [(route, name) for route in ROUTES for name in sample(n for n in CASES if runs_on(route, n))],
)
def test_case(route, name, backend_for, capfd):
    try:
        run_case(CASES[name], backend_for(route))
    except kaio_nb.CompileError as error:
        if route != "metal" or "Metal has" not in error.message:
            raise
        pytest.skip(error.message)
    assert "runtime error" not in capfd.readouterr().err

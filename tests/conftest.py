"""What every test shares: IR verification, and a fixture that visits each backend."""

import os

import pytest

from kaio_nb import backends

os.environ["KAIO_VERIFY"] = "1"


def pytest_generate_tests(metafunc):
    """KAIO_TEST_BACKENDS, as in "cpu,sim", narrows the backends that the fixture visits."""
    if "backend" not in metafunc.fixturenames:
        return
    if any("backend" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")):
        return
    names = os.environ.get("KAIO_TEST_BACKENDS", "").replace(",", " ").split()
    # vulkan and metal are the wgpu backend again, on an adapter of that kind.
    usual = [name for name in backends.REGISTRY if name not in ("vulkan", "metal")]
    metafunc.parametrize("backend", names or usual, indirect=True)


@pytest.fixture
def backend(request):
    """The name of a backend that works here."""
    found = backends.describe(request.param)
    if not found.available:
        pytest.skip(f"{found.name}: {found.reason}")
    return found.name
